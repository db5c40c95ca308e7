"""How often errors occur and how large they are, learned by stochastic EM.

An error's size, in standard deviations of its column, follows a mixture of fixed Gaussians: narrow
ones on a ladder to either side, which can take any shape, and a few wide ones about zero.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import erf

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats
from elsewise.base.progress import advance
from elsewise.correction.scales import Scales
from elsewise.correction.tails import (
    count_residuals,
    count_values,
    learn_tails,
    long_tailed,
    no_wilder,
)
from elsewise.data.blocks import Blocks
from elsewise.data.design import Design
from elsewise.data.rows import Rows
from elsewise.graphical.missing.completion import Gaps, find_gaps
from elsewise.solve.em import Round, Trend, run_em
from elsewise.solve.posterior import MeasurementModel, RowPosterior

_OVER_RELAXATION = 1.9  # Past 2, a step that EM had right would swing ever wider.
_SWEEPS = 2
_PLAIN_FIRST, _PLAIN_LAST = 3, 7  # Rounds without over-relaxation: the last ones shed its noise.
_MOST_ROUNDS = 200
_SPAN = 10
_RECHECK = 10  # The round by which other columns' errors no longer swell a column's residuals.
_RUNGS = 0.25 * 1.3 ** np.arange(34)
_RUNG_WIDTH = 0.15
_SPREADS = 0.25 * 2.0 ** np.arange(6)
_CENTRED_WEIGHT = 10
_LEAST_SIZE, _LEAST_UNVALIDATED_SIZE = 1.5, 2.0  # In conditional standard deviations.
_BEYOND_ENDS = 1.5  # The least error, as a multiple of how far true values reach.
_NEVER = 1e-280  # A density that yields only to a record whose own has underflowed.
_FIRST_RATE = 0.03
_LEAST_RATE, _MOST_RATE = 1e-7, 0.49
_RATE_PRIOR = 2.0  # In errors: how far a column's rate leans on that of the others.
_SIZE_PRIOR = 100.0  # Likewise for its sizes.
_POOLED_PRIOR = 4.0  # Both, as a multiple of a typical column's errors.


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
    """Each variable's chance of an error, and its weights over the Gaussians it is `allowed`.

    The errors of `pooled` variables are as likely up as down, and much alike in all of them.
    """

    rates: Floats
    weights: Floats
    allowed: Booleans
    pooled: Booleans
    ruled_out: Booleans
    """(variables, bins): the sizes that a variable's own tail reaches."""

    @classmethod
    def vague(
        cls, design: Design, fallible: Sequence[Hashable], scales: Scales | None = None
    ) -> ErrorLaw:
        """`scales` are given when no unit is known to be clean."""
        variables, unvalidated = design.encoder.variables, scales is not None
        first = np.searchsorted(design.encoder.owners, np.arange(len(variables)))
        least = design.steps * (_LEAST_UNVALIDATED_SIZE if unvalidated else _LEAST_SIZE)
        # An error that is a fair part of a support's width gives itself away by leaving it.
        widths = np.ptp(design.supports.ends, axis=1)
        least = np.where(widths > 0, np.minimum(least, widths / 5), least)[first]
        own, pooled = np.zeros(len(first)), np.zeros(len(first), bool)
        if scales is not None:
            own = np.where(scales.erring, 0, _BEYOND_ENDS * scales.ends.clip(3))[first]
            pooled = scales.pooled[first]
        ruled_out = np.abs(_ends()[1:] + _ends()[:-1]) / 2 < own[:, None]
        sizes = np.r_[_RUNGS, _RUNGS, _SPREADS]
        centred = np.arange(len(sizes)) >= 2 * len(_RUNGS)
        allowed = sizes >= np.maximum(least, own).clip(max=_RUNGS[-1])[:, None]
        allowed &= ~(centred & unvalidated)
        weights = _normalised(allowed * np.where(centred, _CENTRED_WEIGHT, 1) / (1 + sizes / 2))
        may_err = np.array([v.name in fallible and any(v.deviations) for v in variables])
        return cls(may_err * _FIRST_RATE, weights, allowed, pooled, ruled_out)

    def applied_to(self, model: MeasurementModel, tails: Floats) -> MeasurementModel:
        sizes = np.where(self.ruled_out, _NEVER, self.weights @ _densities())
        return replace(model, rates=self.rates, sizes=sizes, tails=tails)

    def suppressed(self, exempt: Booleans) -> ErrorLaw:
        """With errors as rare as can be in these variables, where a gross one is still found."""
        return replace(self, rates=np.where(exempt, self.rates.clip(max=_LEAST_RATE), self.rates))

    def updated(self, tally: Tally, relaxation: float = _OVER_RELAXATION) -> ErrorLaw:
        """An M-step, lengthened on the log scale by the factor `relaxation`."""
        fallible, densities = self.rates > 0, _densities()
        alike = fallible & self.pooled if (fallible & self.pooled).any() else fallible
        total = tally.errors[alike].sum()
        strong = max(_POOLED_PRIOR * total / max(alike.sum(), 1), _SIZE_PRIOR)
        rate_prior, size_prior = np.where(self.pooled, strong, [[_RATE_PRIOR], [_SIZE_PRIOR]])
        shared = max(total / max(tally.cells[alike].sum(), 1), _LEAST_RATE)
        rates = (tally.errors + rate_prior) / (
            tally.cells + rate_prior / np.where(alike, shared, _FIRST_RATE)
        )
        rates = _over_relaxed(self.rates, rates, relaxation).clip(_LEAST_RATE, _MOST_RATE)
        mirrored = (tally.counts + tally.counts[:, ::-1]) / 2
        counts = np.where(self.pooled[:, None], mirrored, tally.counts)
        found = self.weights * ((counts / (self.weights @ densities)) @ densities.T)
        # The last term keeps every size possible, so that a lone gross error is still understood.
        common = _normalised(self.allowed * (found.sum(axis=0) + 1e-2))
        weights = _normalised(found + size_prior[:, None] * common)
        weights = _normalised(_over_relaxed(self.weights, weights, relaxation))
        return replace(self, rates=rates * fallible, weights=weights)


@dataclass(frozen=True)
class Chains:
    """A block of suspect units, each with a draw of its true row, kept from round to round."""

    gaps: Gaps
    state: Floats
    tally: Tally | None = None

    def advanced(self, model: MeasurementModel, done: int) -> Chains:
        rows, shares = self.gaps.partial, self.gaps.shares
        posterior = RowPosterior(
            model, rows.x, np.ones(len(rows), bool), rows.keys, np.ones(len(rows), int)
        )
        found = posterior.run(
            self.state, _SWEEPS, stream=-1 - done, averaged=_SWEEPS, shares=shares
        )
        cells = shares @ ~np.isnan(posterior.recorded[:, model.edges[:-1]])
        tally = Tally(cells, shares @ found["chance"], found["counts"])
        return Chains(self.gaps, found["state"], tally)

    def rows(self) -> Rows:
        """The draws as data."""
        return self.gaps.holding([self.state])


def start_chains(gaps: Gaps, model: MeasurementModel) -> Chains:
    return Chains(gaps, next(gaps.with_posterior(model).posterior(model).draws(1)))


def tally_of(chains: Chains) -> Tally:
    assert chains.tally is not None
    return chains.tally


def change_in_errors(errors: Floats, trend: Trend) -> float:
    """How far the expected count of errors has moved, as a multiple of its own noise or of 2%."""
    total = float(errors.sum())
    return trend.after(total, max(0.02 * total, math.sqrt(total), 1))


def learn_law(
    design: Design, plain: MeasurementModel, suspects: Blocks[Rows], fallible: Sequence[Hashable]
) -> MeasurementModel:
    """The model of the suspects' records, given the `plain` one of the clean units in `design`."""
    law = ErrorLaw.vague(design, fallible)
    clean = design.rows.map(Rows.expected, plain) if design.missing else design.rows
    residuals = clean.sum(count_residuals, plain)
    tails = learn_tails(residuals)
    # The noise's model is symmetric, so the law would claim one side of a skewed tail. A column
    # with a long tail is left alone unless the suspects' values, or residuals, outrun the clean.
    values = (rows.sum(count_values, plain) for rows in (clean, suspects))
    exempt = long_tailed(residuals) & no_wilder(*values)
    chains = find_gaps(suspects, all_suspect=design.encoder).map(start_chains, plain)
    numbers = itertools.count()

    def step(relaxation: float) -> Tally:
        nonlocal chains, law, exempt
        done = next(numbers)
        chains = chains.map(Chains.advanced, law.suppressed(exempt).applied_to(plain, tails), done)
        learned = law.updated(tally := chains.sum(tally_of), relaxation)
        law = replace(learned, rates=np.where(exempt, law.rates, learned.rates))
        if done == _RECHECK and exempt.any():
            exempt &= no_wilder(residuals, chains.map(Chains.rows).sum(count_residuals, plain))
        advance()
        return tally

    def rounds() -> Iterator[Round[None]]:
        trend = Trend(_SPAN)
        while True:
            yield Round(None, change_in_errors(step(_OVER_RELAXATION).errors, trend), 1)

    for _ in range(_PLAIN_FIRST):
        step(1.0)
    run_em(rounds(), _MOST_ROUNDS, failure="Mark more units as `clean`.")
    for _ in range(_PLAIN_LAST):
        step(1.0)
    return law.suppressed(exempt).applied_to(plain, tails)


def _over_relaxed(old: Floats, new: Floats, relaxation: float) -> Floats:
    return new * (new / np.maximum(old, 1e-300)).clip(0.5, 2) ** (relaxation - 1)


def _normalised(weights: Floats) -> Floats:
    return weights / weights.sum(axis=1, keepdims=True)


def _ends() -> Floats:
    half = _core.ERROR_BINS // 2
    return np.sinh(np.arange(-half, half + 1) / _core.BINS_PER_FOLD)


@cache
def _densities() -> Floats:
    """(Gaussians, bins): each one's mean density in each of the core's bins."""
    ends = _ends()
    means = np.r_[-_RUNGS, _RUNGS, 0 * _SPREADS][:, None]
    deviations = np.r_[_RUNG_WIDTH * _RUNGS, _RUNG_WIDTH * _RUNGS, _SPREADS][:, None]
    below = erf((ends - means) / deviations / math.sqrt(2)) / 2
    return (np.diff(below) + 1e-12) / np.diff(ends)
