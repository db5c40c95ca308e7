"""A unit's true values given its record, in which cells are missing or may be wrong.

The record's density is the model's at the true row, times that of the errors. A missing cell is one
whose record says nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers, Keys
from elsewise.data.rows import Rows
from elsewise.graphical.estimate import Parameters
from elsewise.spec.conditionals import Conditionals, arrange_slots
from elsewise.spec.families import SupportTable

_BURN_INS = (4, 16, 64, 256)
_SUSPECT_BURN_IN = 16
_FORGOTTEN = 0.02  # In standard deviations: how close two chains must come.
_STREAMS = 2**20


@dataclass(frozen=True)
class Posterior:
    """Variable v has the columns from `edges[v]` up to `edges[v + 1]`. In a suspect row it is wrong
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
    def of(cls, conditionals: Conditionals, owners: Integers, seed: int) -> Posterior:
        """With no errors. `owners` numbers each column's variable."""
        edges = np.concatenate([[0], np.cumsum(np.bincount(owners))])
        count = len(edges) - 1
        sizes = np.ones((count, _core.ERROR_BINS))
        tails = np.tile(np.equal(_core.STRETCHES, 1) * 1.0, (count, 1))
        return cls(conditionals, edges, np.zeros(count), sizes, tails, seed)

    def doubt(self, rows: Rows, suspect: Booleans | None = None) -> Doubt:
        """What is open about these rows, which are NaN where missing."""
        suspect = np.zeros(len(rows), bool) if suspect is None else suspect
        gaps = np.isnan(rows.x[:, self.edges[:-1]]).sum(axis=1)
        burn_in = np.where(suspect, _SUSPECT_BURN_IN, np.minimum(gaps, 1))
        doubt = Doubt(self, rows.x, suspect, rows.keys, burn_in)
        # Two chains that share their random numbers meet once they have forgotten their starts.
        unmet = np.flatnonzero(gaps > 1)
        push = 2 * np.cos(np.arange(rows.x.shape[1]))
        for sweeps in _BURN_INS:
            burn_in[unmet] = np.maximum(burn_in[unmet], sweeps)
            if len(unmet) and sweeps < _BURN_INS[-1]:
                some = doubt[unmet]
                starts = (some.start() + side * push * np.isnan(some.recorded) for side in (1, -1))
                first, second = (some.run(start, sweeps, stream=0)["state"] for start in starts)
                unmet = unmet[np.abs(first - second).max(axis=1) > _FORGOTTEN]
        return doubt

    def settle(self, rows: Rows, suspect: Booleans | None = None) -> Rows:
        """The rows at their expected true values, carrying the doubt that is left."""
        if suspect is None and not np.isnan(rows.x.sum()):
            return rows
        doubt = self.doubt(rows, suspect)
        return doubt.attach(rows, doubt.summarise().mean)


@dataclass(frozen=True)
class Summary:
    """Expected true values; each variable's chance of being wrong; expected errors by size."""

    mean: Floats
    chance: Floats
    counts: Floats


@dataclass(frozen=True)
class Doubt:
    """Some rows' records, and the sweeps each one's chain needs: none for a row that is certain."""

    posterior: Posterior
    recorded: Floats
    suspect: Booleans
    keys: Keys
    burn_in: Integers

    def __getitem__(self, rows: Any) -> Doubt:
        parts = self.recorded, self.suspect, self.keys, self.burn_in
        return Doubt(self.posterior, *(part[rows] for part in parts))

    @property
    def open(self) -> Booleans:
        return self.burn_in > 0

    def attach(self, rows: Rows, x: Floats) -> Rows:
        """The rows with the values `x`. A missing cell's own conditional says nothing."""
        weights = ~np.isnan(self.recorded) * (1.0 if rows.weights is None else rows.weights)
        return replace(rows, x=x, weights=weights, doubt=self)

    def start(self) -> Floats:
        """The record, with a column's mean where it is missing and its end where it lies beyond."""
        start = np.where(np.isnan(self.recorded), 0, self.recorded)
        if self.suspect.any():
            low, high = self.posterior.conditionals.supports.ends.T
            start = np.where(low < high, start.clip(low, high), start)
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
        law = self.posterior
        seed = (law.seed * _STREAMS + stream) % 2**64
        suspect = np.multiply(self.suspect, shares)[:, None]
        chains = self.recorded, start, suspect, self.keys, seed, sweeps, averaged
        return _core.posterior(
            law.conditionals, *chains, law.edges, law.rates, law.sizes, law.tails
        )

    def summarise(self) -> Summary:
        """By averaging conditional means, which is exact for a row that lacks just one cell."""
        mean, counts = self.start(), np.zeros_like(self.posterior.sizes)
        chance = np.zeros((len(mean), len(counts)), order="F")
        for sweeps, rows in self._by_burn_in():
            averaged = 1 if sweeps == 1 else max(64, 4 * sweeps)
            found = self[rows].run(mean[rows], sweeps + averaged, stream=1, averaged=averaged)
            mean[rows], chance[rows] = found["mean"], found["chance"]
            counts += found["counts"]
        return Summary(mean, chance, counts)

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
        for sweeps in np.unique(self.burn_in[self.open]).tolist():
            yield sweeps, np.flatnonzero(self.burn_in == sweeps)


def pooled_conditionals(parameters: Parameters, supports: SupportTable) -> Conditionals:
    """Those of a row whose unit field is integrated out, with the coupling Θ + FFᵀ/2."""
    loadings = parameters.loadings
    (p, rank), own = loadings.shape, np.square(loadings).sum(axis=1)
    coupling = parameters.coupling + sparse.diags_array(own / 2)
    plain = replace(parameters, coupling=coupling).conditionals(supports)
    if not rank:
        return plain
    # The scores bring each column's own value into its field, and one more slot takes it out.
    every = np.arange(p)
    targets = np.concatenate([plain.targets, every, np.repeat(every, rank)])
    moved = plain.sources + rank * (plain.sources >= p)
    sources = np.concatenate([moved, every, np.tile(p + np.arange(rank), p)])
    values = np.concatenate([plain.coefficients, -own, loadings.ravel()])
    starts, order = arrange_slots(targets, sources, p)
    return Conditionals(supports, starts, sources[order], values[order], loadings)


def is_proper(parameters: Parameters, supports: SupportTable) -> bool:
    """Whether the pooled model has a density, and so a posterior to draw from."""
    real = supports.gaussian
    loadings = parameters.loadings[real]
    block = parameters.coupling[real][:, real].toarray() + loadings @ loadings.T / 2
    return bool((np.linalg.eigvalsh(block) < 0).all())
