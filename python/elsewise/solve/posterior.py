"""A unit's true values given its record, in which cells are missing or may be wrong.

The record's density is the model's at the true row, times that of the errors. A missing cell is one
whose record says nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers, Keys
from elsewise.spec.conditionals import Conditionals

_BURN_INS = (4, 16, 64, 256)
_SUSPECT_BURN_IN = 16
_FORGOTTEN = 0.02  # In standard deviations: how close two chains must come.
_STREAMS = 2**20


@dataclass(frozen=True)
class MeasurementModel:
    """The distribution of true rows, and of their records given them.

    Variable v has the columns from `edges[v]` up to `edges[v + 1]`. In a suspect row it is wrong
    with the chance `rates[v]`, and by an amount whose density over the core's bins is `sizes[v]`.
    If it is real and right, its noise mixes the core's stretched Gaussians by `tails[v]`.
    """

    conditionals: Conditionals
    edges: Integers
    rates: Floats
    sizes: Floats
    tails: Floats
    seed: int

    @classmethod
    def of(cls, conditionals: Conditionals, owners: Integers, seed: int) -> MeasurementModel:
        """With no errors. `owners` numbers each column's variable."""
        edges = np.concatenate([[0], np.cumsum(np.bincount(owners))])
        count = len(edges) - 1
        sizes = np.ones((count, _core.ERROR_BINS))
        tails = np.tile(np.equal(_core.STRETCHES, 1) * 1.0, (count, 1))
        return cls(conditionals, edges, np.zeros(count), sizes, tails, seed)

    def posterior(self, x: Floats, keys: Keys, suspect: Booleans | None = None) -> RowPosterior:
        """Given the records `x`, which are NaN where missing."""
        suspect = np.zeros(len(x), bool) if suspect is None else suspect
        gaps = np.isnan(x[:, self.edges[:-1]]).sum(axis=1)
        burn_in = np.where(suspect, _SUSPECT_BURN_IN, np.minimum(gaps, 1))
        posterior = RowPosterior(self, x, suspect, keys, burn_in)
        # Two chains that share their random numbers meet once they have forgotten their starts.
        unmet = np.flatnonzero(gaps > 1)
        push = 2 * np.cos(np.arange(x.shape[1]))
        for sweeps in _BURN_INS:
            burn_in[unmet] = np.maximum(burn_in[unmet], sweeps)
            if len(unmet) and sweeps < _BURN_INS[-1]:
                some = posterior[unmet]
                starts = (some.start() + side * push * np.isnan(some.recorded) for side in (1, -1))
                first, second = (some.run(start, sweeps, stream=0)["state"] for start in starts)
                unmet = unmet[np.abs(first - second).max(axis=1) > _FORGOTTEN]
        return posterior


@dataclass(frozen=True)
class Expectations:
    """Expected true values; each variable's chance of being wrong; expected errors by size."""

    mean: Floats
    chance: Floats
    counts: Floats


@dataclass(frozen=True)
class RowPosterior:
    """The posterior of some rows' true values. A row that is certain has no `burn_in`."""

    model: MeasurementModel
    recorded: Floats
    suspect: Booleans
    keys: Keys
    burn_in: Integers

    def __getitem__(self, rows: Any) -> RowPosterior:
        parts = self.recorded, self.suspect, self.keys, self.burn_in
        return RowPosterior(self.model, *(part[rows] for part in parts))

    @property
    def uncertain(self) -> Booleans:
        return self.burn_in > 0

    def start(self) -> Floats:
        """The record, with a column's mean where it is missing and its end where it lies beyond."""
        start = np.where(np.isnan(self.recorded), 0, self.recorded)
        if self.suspect.any():
            low, high = self.model.conditionals.supports.ends.T
            start = np.where(self.suspect[:, None] & (low < high), start.clip(low, high), start)
        return np.asfortranarray(start)

    def run(
        self,
        start: Floats,
        sweeps: int,
        *,
        stream: int,
        averaged: int = 0,
        shares: Floats | float = 1.0,
    ) -> dict[str, Floats]:
        """The core's state and averages. `shares` weigh each row's errors in the counts."""
        model = self.model
        seed = (model.seed * _STREAMS + stream) % 2**64
        suspect = np.multiply(self.suspect, shares)[:, None]
        chains = self.recorded, start, suspect, self.keys, seed, sweeps, averaged
        return _core.posterior(
            model.conditionals, *chains, model.edges, model.rates, model.sizes, model.tails
        )

    def expectations(self) -> Expectations:
        """By averaging conditional means, which is exact for a row that lacks just one cell."""
        mean, counts = self.start(), np.zeros_like(self.model.sizes)
        chance = np.zeros((len(mean), len(counts)), order="F")
        for sweeps, rows in self._by_burn_in():
            averaged = 1 if sweeps == 1 else max(64, 4 * sweeps)
            found = self[rows].run(mean[rows], sweeps + averaged, stream=1, averaged=averaged)
            mean[rows], chance[rows] = found["mean"], found["chance"]
            counts += found["counts"]
        return Expectations(mean, chance, counts)

    def draws(self, count: int, *, seed: int = 0) -> Iterator[Floats]:
        """True rows, from one chain a row, far enough apart to be nearly independent."""
        state = self.start()
        groups = [(sweeps, rows, self[rows]) for sweeps, rows in self._by_burn_in()]
        for draw in range(count):
            state = state.copy(order="F")
            for sweeps, rows, some in groups:
                apart = max(sweeps // 4, 1) if draw else sweeps
                stream = 2 + draw + seed * 2**10
                state[rows] = some.run(state[rows], apart, stream=stream)["state"]
            yield state

    def _by_burn_in(self) -> Iterator[tuple[int, Integers]]:
        for sweeps in np.unique(self.burn_in[self.uncertain]).tolist():
            yield sweeps, np.flatnonzero(self.burn_in == sweeps)
