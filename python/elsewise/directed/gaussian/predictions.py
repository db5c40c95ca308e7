"""A block's outcomes under a plan: (..., outcomes, periods, units).

A cell that was seen is predicted as it would be on a second run from the plan's start, with the
unit's own random effects and fresh noise. Any other gets its distribution given the seen ones.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import beta, chdtri, ndtri, stdtr, stdtrit

from elsewise.base.arrays import TINY, Booleans, Floats
from elsewise.base.caching import cached_property
from elsewise.base.keys import mix, uniform
from elsewise.data.grid import Grid
from elsewise.data.plans import Plan
from elsewise.directed.gaussian.conditioning import Patterns, distinct_rows, pieces, times
from elsewise.directed.gaussian.confounding import by_entry
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.series import Series, by_outcome, by_unit

_LEAST_MEAN, _TOLERANCE = 1e-3, 1e-4  # In a cell's deviations.
_MOST_STEPS = 50


class Separated(NamedTuple):
    """The interventions' part in (outcomes, periods, units) cells."""

    seen: Booleans
    """The cells that inform the rest."""
    observed: Floats
    planned: Floats
    spread: Floats
    """(sources, ...): what a standard deviation of doubt in the unit's response adds."""
    widening: Floats | float = 1.0
    """What multiplies a cell's standard deviation, where the plan's part depends on the noise."""
    feedback: Callable[[Floats, int], Floats] | None = None
    """From draws of that noise and a seed, to how far each takes the plan's part from `planned`."""


@dataclass(frozen=True)
class Prediction:
    process: Process
    grid: Grid
    parts: Separated
    start: int

    @cached_property
    def series(self) -> Series:
        outcomes = self.grid.values[: self.grid.outcomes] - self.parts.observed
        return self.process.covariates.series(self.grid, outcomes, self.parts.seen)

    @cached_property
    def scores(self) -> Floats:
        return self.process.baseline.scores(self.series)

    @cached_property
    def rerun(self) -> Floats:
        """The covariance of a second run's cells with the first's."""
        lasting = self.process.lasting
        noise = self.process.baseline.covariance.matrix - lasting
        past = slice(self.start * self.grid.outcomes)
        return lasting + noise[:, past] @ np.linalg.solve(noise[past, past], noise[past])

    def means(self) -> Floats:
        cells = self.process.baseline.mean(self.series) + self._predicted(self.scores)
        return by_outcome(cells + self.series.offsets, self.grid.outcomes) + self.parts.planned

    def followed(self, changes: Floats) -> Floats:
        """How far the means move with these changes in the seen cells."""
        scores = Patterns(by_unit(self.parts.seen)).scores(
            self.process.baseline.covariance, by_unit(changes)
        )
        return by_outcome(self._predicted(scores), self.grid.outcomes)

    def _predicted(self, scores: Floats) -> Floats:
        own = scores @ self.process.baseline.covariance.matrix
        return np.where(by_unit(self.parts.seen), scores @ self.rerun, own)

    def deviations(self) -> Floats:
        """The scale of each cell's Student's t."""
        covariance, seen = self.process.baseline.covariance, self.series.patterns.seen
        examples, kinds = distinct_rows(seen)
        explained = np.empty((len(examples), seen.shape[1]))
        for piece in pieces(len(examples), covariance.matrix.size):
            patterns = Patterns(seen[examples[piece]])
            rows = np.where(patterns.seen[:, :, None], self.rerun, covariance.matrix)
            explained[piece] = np.sum(rows * patterns.scores(covariance, rows), axis=2)
        left = by_outcome(
            (covariance.matrix.diagonal() - explained).clip(0)[kinds], self.grid.outcomes
        )
        left = left * self.parts.widening**2
        return np.sqrt(left * self._scales[0][:, None] + np.square(self.parts.spread).sum(axis=0))

    def quantiles(self, tail: float) -> Floats:
        distinct, places = np.unique(self._scales[1], return_inverse=True)
        reach = (
            stdtrit(distinct, tail)[places].reshape(self.grid.outcomes, 1, -1) * self.deviations()
        )
        return self.means() + np.array([reach, -reach])

    def censoring_shift(self, outcome: int, floor: float) -> Floats:
        """What to add to cells that will be cut off at a floor, for their means to be kept."""
        scale = self.deviations()[outcome].clip(TINY)
        above = (self.means()[outcome] - floor) / scale
        freedom = self._scales[1][outcome].clip(2, 1 / _TOLERANCE)
        return (_censored_centre(above.clip(_LEAST_MEAN), freedom) - above) * scale

    def noise_quantiles(self, chances: Floats, outcome: int) -> Floats:
        return (
            stdtrit(self._scales[1][outcome], chances.clip(1e-12, 1 - 1e-12))
            * self.deviations()[outcome]
        )

    def noise(self, count: int, seed: int) -> Floats:
        """Draws less their means. By Matheron's rule, a prior draw less its own prediction."""
        covariance, grid = self.process.baseline.covariance, self.grid
        cells, patterns = len(covariance.factor), self.series.patterns
        whitened = self.rerun @ covariance.whitener.T
        squares, axes = np.linalg.eigh(covariance.matrix - whitened @ whitened.T)
        fresh = (axes * np.sqrt(np.abs(squares))) @ axes.T
        ends = np.cumsum([cells, cells, grid.outcomes])
        width = ends[-1] + len(self.parts.spread) * grid.outcomes
        keys = mix(grid.keys ^ mix(np.array([seed], np.uint64)))[:, None, None]
        counters = mix(np.arange(count * width, dtype=np.uint64)).reshape(count, width)
        scales, freedom = (each.T[:, None] for each in self._scales)
        found = np.empty((count, grid.outcomes, grid.periods, grid.units))
        for piece in pieces(count, grid.units * width):
            chances = uniform(keys ^ counters[piece]).clip(1e-17)
            first, second, sizes, responses = np.split(chances, ends, axis=2)
            first = ndtri(first)
            prior = times(first, covariance.factor.T)
            scores = patterns.scores(covariance, prior)
            again = (
                times(first, whitened.T) + times(ndtri(second), fresh) - times(scores, self.rerun)
            )
            own = prior - times(scores, covariance.matrix)
            draws = np.where(patterns.seen[:, None], again, own)
            draws *= np.tile(np.sqrt(scales * freedom / chdtri(freedom, sizes)), grid.periods)
            responses = ndtri(responses).reshape(
                *responses.shape[:2], len(self.parts.spread), grid.outcomes
            )
            found[piece] = by_outcome(draws.swapaxes(0, 1), grid.outcomes)
            found[piece] += np.einsum("ndjk,jktn->dktn", responses, self.parts.spread)
        return found + self.parts.feedback(found, seed) if self.parts.feedback else found

    def innovations(self) -> Floats:
        """Each seen cell less its mean given the unit's earlier ones, as if it had no gaps."""
        matrix, seen = self.process.baseline.covariance.matrix, self.series.patterns.seen
        rows = self.scores @ matrix
        for units, cells, own in by_entry(matrix, seen):
            rows[units, cells] = rows[units, cells] @ own.whitener.T * own.factor.diagonal()
        return np.where(self.parts.seen, by_outcome(rows, self.grid.outcomes), np.nan)

    def random_effects(self) -> Floats:
        """What they are expected to add to each cell."""
        return by_outcome(self.scores @ self.process.lasting, self.grid.outcomes)

    @cached_property
    def _scales(self) -> tuple[Floats, Floats]:
        scales, freedom = self.process.scales(
            self.series, self.scores @ self.process.baseline.covariance.factor
        )
        return scales * self.process.inflation, freedom


def completed(
    process: Process, grid: Grid, observed: Callable[[], Separated], *plans: Plan
) -> Floats:
    """The outcomes with their blanks filled, which needs the `observed` plan's parts.

    A rule's threshold needs a draw. Other `plans` take the mean, which does not depend on ids.
    """
    if (seen := grid.seen[: grid.outcomes]).all():
        return grid.values[: grid.outcomes]
    blanks = Prediction(process.over(grid.periods), grid, observed(), grid.periods)
    noise = blanks.noise(1, 0)[0] if any(plan.rules for plan in plans) else 0
    return np.where(seen, grid.values[: grid.outcomes], blanks.means() + noise)


def _censored_centre(means: Floats, freedom: Floats) -> Floats:
    """The z at which max(z + Student's t, 0) has those means. That is convex, so Newton is safe."""
    z, height = means.copy(), np.sqrt(freedom) / beta(0.5, freedom / 2) / (freedom - 1)
    for _ in range(_MOST_STEPS):
        chance = stdtr(freedom, z)
        excess = z * chance + height * (1 + z**2 / freedom) ** ((1 - freedom) / 2) - means
        z -= excess / chance
        if not (excess > _TOLERANCE).any():
            break
    return z
