"""How often errors occur and how large they are, learned by stochastic EM.

An error's size, in standard deviations of its column, follows a mixture of fixed Gaussians: narrow
ones on a ladder to either side, which can take any shape, and a few wide ones about zero.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from elsewise import _core
from elsewise.arrays import Booleans, Floats
from elsewise.blocks import Blocks
from elsewise.design import Design
from elsewise.missing.completion import Gaps
from elsewise.posterior import Doubt, Posterior
from elsewise.rows import Rows

_RUNGS = 0.25 * 1.3 ** np.arange(34)
_RUNG_WIDTH = 0.15
_SPREADS = 0.25 * 2.0 ** np.arange(6)
_FIRST_RATE = 0.03
_LEAST_RATE, _MOST_RATE = 1e-7, 0.49
_RATE_PRIOR = 2.0  # In errors: how far a column's rate leans on that of the others.
_SIZE_PRIOR = 100.0  # Likewise for its sizes.


@dataclass(frozen=True)
class Tally:
    """By variable: the recorded cells of suspect units, and the errors expected, also by size."""

    cells: Floats
    errors: Floats
    counts: Floats

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.cells + other.cells, self.errors + other.errors, self.counts + other.counts
        )


@dataclass(frozen=True)
class ErrorLaw:
    """Each variable's chance of an error, and its weights over the Gaussians that it is `allowed`."""

    rates: Floats
    weights: Floats
    allowed: Booleans

    @classmethod
    def vague(
        cls, design: Design, doubted: Sequence[Hashable], least: float, *, centred: bool
    ) -> ErrorLaw:
        """Allows Gaussians of at least `least` times a column's conditional standard deviation."""
        encoder = design.encoder
        first = np.searchsorted(encoder.owners, np.arange(len(encoder.variables)))
        varies = [
            variable.name in doubted and any(variable.deviations) for variable in encoder.variables
        ]
        sizes = np.r_[_RUNGS, _RUNGS, _SPREADS]
        about_zero = np.arange(len(sizes)) >= 2 * len(_RUNGS)
        allowed = (sizes >= least * design.steps[first, None]) & (centred | ~about_zero)
        weights = allowed * np.where(about_zero, 10, 1) / (1 + sizes / 2)
        return cls(np.array(varies) * _FIRST_RATE, _normalised(weights), allowed)

    def applied_to(self, posterior: Posterior) -> Posterior:
        return replace(posterior, rates=self.rates, sizes=self.weights @ _densities())

    def updated(self, tally: Tally, leap: float = 1.0) -> ErrorLaw:
        """One step of EM, taken `leap` times over on the log scale."""
        doubted = self.rates > 0
        pooled = max(tally.errors[doubted].sum() / max(tally.cells[doubted].sum(), 1), _LEAST_RATE)
        rates = (tally.errors + _RATE_PRIOR) / (tally.cells + _RATE_PRIOR / pooled)
        found = self.weights * ((tally.counts / (self.weights @ _densities())) @ _densities().T)
        # The last term keeps every size possible, so that a lone gross error is still understood.
        common = _normalised(self.allowed * (found.sum(axis=0) + 1e-2))
        weights = _normalised(found + _SIZE_PRIOR * common)
        rates = _leapt(self.rates, rates, leap).clip(_LEAST_RATE, _MOST_RATE) * doubted
        return ErrorLaw(rates, _normalised(_leapt(self.weights, weights, leap)), self.allowed)


@dataclass(frozen=True)
class Chains:
    """A block of suspect units, each with a draw of its true row that is kept from round to round."""

    gaps: Gaps
    state: Floats
    tally: Tally | None = None

    def advanced(self, posterior: Posterior, sweeps: int, done: int) -> Chains:
        rows, shares = self.gaps.partial, self.gaps.shares
        doubt = Doubt(
            posterior, rows.x, np.ones(len(rows), bool), rows.keys, np.ones(len(rows), int)
        )
        found = doubt.run(self.state, sweeps, stream=-1 - done, averaged=sweeps, shares=shares)
        cells = shares @ ~np.isnan(doubt.recorded[:, posterior.edges[:-1]])
        tally = Tally(cells, shares @ found["chance"], found["counts"])
        return Chains(self.gaps, found["state"], tally)

    def rows(self) -> Rows:
        """The draws as data."""
        return self.gaps.holding([self.state])


def start_chains(gaps: Gaps, posterior: Posterior) -> Chains:
    return Chains(gaps, next(gaps.with_doubt(posterior).doubt(posterior).draws(1)))


def tally_of(chains: Chains) -> Tally:
    assert chains.tally is not None
    return chains.tally


def learn_law(law: ErrorLaw, posterior: Posterior, gaps: Blocks[Gaps]) -> ErrorLaw:
    """Long leaps to cross the likelihood's flat stretches, then plain steps to shed their noise."""
    chains = gaps.map(start_chains, posterior)
    for done, leap in enumerate(LEAPS):
        chains = chains.map(Chains.advanced, law.applied_to(posterior), 2, done)
        law = law.updated(chains.sum(tally_of), leap)
    return law


LEAPS = (1.0,) * 3 + (1.9,) * 50 + (1.0,) * 7


def _leapt(old: Floats, new: Floats, leap: float) -> Floats:
    return new * (new / np.maximum(old, 1e-300)).clip(0.5, 2) ** (leap - 1)


def _normalised(weights: Floats) -> Floats:
    return weights / weights.sum(axis=1, keepdims=True)


@cache
def _densities() -> Floats:
    """(Gaussians, bins): each one's mean density in each of the core's bins."""
    half = _core.ERROR_BINS // 2
    ends = np.sinh(np.arange(-half, half + 1) / _core.BINS_PER_FOLD)
    means = np.r_[-_RUNGS, _RUNGS, 0 * _SPREADS][:, None]
    deviations = np.r_[_RUNG_WIDTH * _RUNGS, _RUNG_WIDTH * _RUNGS, _SPREADS][:, None]
    below = np.vectorize(math.erf)((ends - means) / deviations / math.sqrt(2)) / 2
    return (np.diff(below) + 1e-12) / np.diff(ends)
