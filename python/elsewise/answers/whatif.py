"""Counterfactuals for one-row units."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from elsewise.answers.outcomes import Clamped, OutcomeLaw
from elsewise.answers.plans import Plan
from elsewise.answers.results import (
    INTERVAL_DRAWS,
    Counterfactual,
    critical_value,
    sample_quantiles,
)
from elsewise.base.arrays import Floats
from elsewise.base.progress import advance, progress
from elsewise.base.threads import serial_blas
from elsewise.data.blocks import Blocks
from elsewise.data.encoding import Encoder
from elsewise.data.roles import Roles
from elsewise.data.rows import Rows
from elsewise.data.tables import Table

PIECE_CELLS = 2**20


class UnitCounterfactual(Counterfactual):
    def __init__(
        self,
        law: OutcomeLaw,
        plan: Plan,
        encoder: Encoder,
        roles: Roles,
        table: Table,
        rows: Blocks[Rows],
    ) -> None:
        self.outcomes = tuple(encoder.columns[t] for t in law.outcomes)
        self._law, self._plan, self._encoder = law, plan, encoder
        self._roles, self._table, self._rows = roles, table, rows

    @serial_blas
    def _means(self) -> Floats:
        with progress("Counterfactual", total=self._table.rows, unit="units"):
            means = np.vstack(self._rows.map(_means, self._law, self._plan).collect())
        return self._decode(means, draws=False)

    @serial_blas
    def _quantiles(self, tail: float) -> tuple[Floats, Floats]:
        if self._law.gaussian:
            deviations = np.vstack(self._rows.map(_deviations, self._law, self._plan).collect())
            deviations *= self._encoder.scale[self._law.outcomes]
            reach = critical_value(tail, self._law.freedom) * deviations
            return self.mean - reach, self.mean + reach
        with progress("Intervals", total=self._table.rows, unit="units"):
            ends = self._rows.map(_quantiles, self._law, self._plan, tail).collect()
        lower, upper = self._decode(np.concatenate(ends, axis=1), draws=True)
        return lower, upper

    @serial_blas
    def _sample(self, draws: int, seed: int) -> Floats:
        with progress("Sampling", total=self._table.rows, unit="units"):
            samples = self._rows.map(_samples, self._law, self._plan, draws, seed).collect()
        return self._decode(np.concatenate(samples, axis=1), draws=True)

    def _row_labels(self) -> dict[Hashable, Any]:
        return self._table.row_labels()

    def _decode(self, x: Floats, *, draws: bool) -> Floats:
        """Unscales, and undoes the rounding that would leave a value just off its support."""
        values = self._encoder.decode(x, self._law.outcomes)
        for position, name in enumerate(self.outcomes):
            support, column = self._encoder.variable(name).support, values[..., position]
            column[...] = support.nearest(column) if draws else support.clip(column)
        return values


def _clamped(rows: Rows, law: OutcomeLaw, plan: Plan, draws: int = 1) -> Iterator[Clamped]:
    for piece in rows.pieces(PIECE_CELLS // max(rows.x.shape[1], draws * len(law.outcomes))):
        yield law.clamp(piece, plan.apply(piece))[0]
        advance(len(piece))


def _means(rows: Rows, law: OutcomeLaw, plan: Plan) -> Floats:
    return np.vstack([law.means(units) for units in _clamped(rows, law, plan)])


def _deviations(rows: Rows, law: OutcomeLaw, plan: Plan) -> Floats:
    pieces = _clamped(rows, law, plan, law.axes)
    return np.vstack([law.gaussian_deviations(units) for units in pieces])


def _samples(rows: Rows, law: OutcomeLaw, plan: Plan, draws: int, seed: int) -> Floats:
    pieces = _clamped(rows.with_distinct_keys(), law, plan, max(draws, law.axes))
    return np.hstack([law.sample(units, draws, seed) for units in pieces])


def _quantiles(rows: Rows, law: OutcomeLaw, plan: Plan, tail: float) -> Floats:
    pieces = _clamped(rows, law, plan, INTERVAL_DRAWS)
    draws = (law.sample(units, INTERVAL_DRAWS, law.seed) for units in pieces)
    return np.hstack([np.stack(sample_quantiles(each, tail)) for each in draws])
