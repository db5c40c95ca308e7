"""What-ifs that keep each unit's own noise, from any engine.

An engine's draws under two plans share their noise. A real outcome moves by their difference. Any
other moves by the difference in those draws that came out as the cell did, under the observed plan.
The dynamic mixed model, in which one cell's noise bears on the next, keeps the noise as it draws.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from elsewise.answers.units import Units
from elsewise.base.arrays import TINY, Booleans, Floats, Integers
from elsewise.base.intervals import sample_quantiles
from elsewise.base.keys import mix, uniform
from elsewise.data.contrasts import OVERALL, Contrast
from elsewise.data.engines import Engine
from elsewise.data.grid import Grid
from elsewise.data.plans import Plan
from elsewise.data.rows import Rows
from elsewise.directed.answers.engine import DynamicEngine
from elsewise.spec.families import Family

_DRAWS = 512
_NEIGHBOURS = 16  # The draws that stand in for a value which none of them hit.
_PIECE_CELLS = 2**12
_UNMOVED = 1e-12


@dataclass(frozen=True)
class OwnNoise:
    """Stands in for an engine's `means`, `quantiles` and `draws`. A blank has no noise to keep."""

    engine: Engine[Any]
    columns: Integers
    supports: tuple[Family, ...]
    doubts: Floats
    """The relative error that the shared parameters leave in a change of each real outcome."""
    kept: bool
    """Whether the engine's own predictions have kept the noise."""

    @classmethod
    def of(cls, units: Units, plan: Plan) -> OwnNoise:
        encoder, blocks = units.encoder, units.blocks
        columns = units.modelled
        supports, doubts = tuple(encoder.supports[c] for c in columns), np.zeros(len(columns))
        # After an event an outcome is zero, which is no multiple of a response.
        scalable = plan.changed and not any(support.terminal for support in supports)
        for k, column in enumerate(columns.tolist() if scalable else ()):
            if supports[k].gaussian and not encoder.constant[column]:
                contrast = Contrast(plan, _observed(plan), (column,), until=units.until)
                found = units.engine.averages(blocks, contrast, OVERALL)  # type: ignore[arg-type]
                doubts[k] = np.sum(found.errors / np.hypot(found.estimates, found.errors + TINY))
        kept = isinstance(units.engine, DynamicEngine) and units.engine.keeps_noise(plan)
        return cls(units.engine, columns, supports, doubts, kept)

    def means(self, block: Any, plan: Plan) -> Floats:
        return self._joined(block, [self._means(piece, plan) for piece in self._pieces(block)])

    def quantiles(self, block: Any, plan: Plan, tail: float) -> Floats:
        draws = (self._draws(piece, plan, _DRAWS, 0) for piece in self._pieces(block))
        return self._joined(block, [sample_quantiles(each, tail) for each in draws])

    def draws(self, block: Any, plan: Plan, count: int, seed: int) -> Floats:
        draws = [self._draws(piece, plan, count, seed) for piece in self._pieces(block)]
        return self._joined(block, draws)

    def _means(self, block: Any, plan: Plan) -> Floats:
        """(outcomes, ...), as is all that follows."""
        if self.kept:
            return self.engine.means(block, plan)
        values, seen = self._cells(block)
        fresh, again = self._both(block, plan, self.engine.means)
        changes = fresh - again
        if others := [k for k, support in enumerate(self.supports) if not support.gaussian]:
            planned, observed = self._both(block, plan, self.engine.draws, _DRAWS, 0)
            for k in others:
                like = _alike(observed[:, k], values[k])
                moved = self.supports[k].clip(values[k] + planned[:, k] - observed[:, k])
                changes[k] = np.sum((moved - values[k]) * like, axis=0) / like.sum(axis=0)
        return np.where(seen, values + np.nan_to_num(changes), fresh)

    def _draws(self, block: Any, plan: Plan, count: int, seed: int) -> Floats:
        values, seen = self._cells(block)
        paired = [self.kept or support.gaussian for support in self.supports]
        if self.kept:
            planned, observed = self.engine.draws(block, plan, count, seed), values
        else:
            size = count if all(paired) else max(count, _DRAWS)
            planned, observed = self._both(block, plan, self.engine.draws, size, seed)
        changes = np.nan_to_num(planned - observed)
        keys = mix(block.keys ^ mix(np.array([seed], np.uint64)))
        chances = uniform(keys ^ mix(np.arange(count, dtype=np.uint64))[:, None]).clip(1e-17)
        chances = chances.reshape(count, *[1] * (values.ndim - 2), -1)
        found = np.empty((count, *values.shape))
        for k, each in enumerate(paired):
            if each:
                found[:, k] = changes[:count, k] * (1 + self.doubts[k] * ndtri(chances))
                continue
            like = _alike(observed[:, k], values[k])
            ranked = np.sort(np.where(like, changes[:, k], np.inf), axis=0)
            found[:, k] = np.take_along_axis(ranked, (chances * like.sum(axis=0)).astype(int), 0)
        return np.where(seen, values + found, planned[:count])

    def _both(self, block: Any, plan: Plan, predict: Any, *args: int) -> list[Floats]:
        """Under the plan, and under what was observed."""
        found = [predict(block, each, *args) for each in (plan, _observed(plan))]
        return found if isinstance(block, Grid) else [each.swapaxes(-1, -2) for each in found]

    def _cells(self, block: Grid | Rows) -> tuple[Floats, Booleans]:
        """The outcomes, and which were seen."""
        if isinstance(block, Grid):
            return block.values[self.columns], block.seen[self.columns]
        seen = (block.cell_weights > 0) | (block.posterior is None)
        return block.x.T[self.columns], seen.T[self.columns]

    def _pieces(self, block: Grid | Rows) -> Iterator[Grid | Rows]:
        if isinstance(block, Rows):
            return block.with_distinct_keys().pieces(_PIECE_CELLS // len(self.columns))
        pieces = -(-block.rows.size * len(self.columns) // _PIECE_CELLS)
        return map(block.take, np.array_split(np.arange(block.units), min(pieces, block.units)))

    def _joined(self, block: Grid | Rows, parts: list[Floats]) -> Floats:
        """In the engine's layout, with NaN for a cell that stays exactly as it was observed."""
        cells, (values, seen) = np.concatenate(parts, axis=-1), self._cells(block)
        cells[seen & (np.abs(cells - values) <= _UNMOVED)] = np.nan
        return cells if isinstance(block, Grid) else cells.swapaxes(-1, -2)


def _observed(plan: Plan) -> Plan:
    return replace(plan, settings=(), rules=())


def _alike(draws: Floats, values: Floats) -> Booleans:
    """The draws that equal each cell's value, or if there are none the nearest few."""
    distances = np.nan_to_num(np.abs(draws - values))
    hits = distances <= 1e-9
    nearest = distances <= np.partition(distances, _NEIGHBOURS, axis=0)[_NEIGHBOURS]
    return np.where(hits.any(axis=0), hits, nearest)
