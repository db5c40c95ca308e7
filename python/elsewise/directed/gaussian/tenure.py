"""Units lined up by the time since their entry, in a panel of which each spans only a small part.

Such a panel says nothing of how distant dates covary, while a level builds up, and a past grows,
from each unit's own entry. So what depends on those is fitted over tenure, and carried back to the
calendar. Each date's means stand in for its period effects, as in Mundlak's regression.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import toeplitz

from elsewise.base.arrays import TINY, Floats, Integers
from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid
from elsewise.directed.gaussian.adoption import Adoption, Histories, adoption_rates
from elsewise.directed.gaussian.baseline import Baseline, refit_mean
from elsewise.directed.gaussian.conditioning import Covariance, Patterns
from elsewise.directed.gaussian.g_estimation import fit_response
from elsewise.directed.gaussian.inputs import BlockSample
from elsewise.directed.gaussian.prior import kernels
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.response import Response
from elsewise.directed.gaussian.series import Covariates, Series, by_outcome, by_unit
from elsewise.directed.spans import Spans

_MOST_SPANNED = 0.5  # Of the periods, by any one unit.


@dataclass(frozen=True)
class Tenure:
    span: int
    """The most periods that a unit has, from its first row to its last."""
    periods: int
    varying: int
    """How many of a series' covariates vary, not counting the curves in tenure that follow."""

    @classmethod
    def learn(cls, grids: Blocks[Grid], covariates: Covariates) -> Tenure | None:
        """None if some unit spans enough of the calendar, or if none has a past."""
        counts = grids.sum(_count_spans)
        span, periods = int(np.flatnonzero(counts)[-1]), len(counts) - 1
        if not 1 < span <= _MOST_SPANNED * periods:
            return None
        return cls(span, periods, len(covariates.varying))

    def baseline(
        self,
        series: Blocks[Series],
        compact: Blocks[Series],
        fit: Callable[[Blocks[Series]], Baseline],
    ) -> Baseline:
        """A stationary one, like that which `fit` finds over tenure. `compact` is `series` too."""
        weights, totals, _ = series.sum(self._period_sums)
        fitted = fit(series.map(self._aligned, totals / (weights + TINY)))
        prior = fitted.prior.stationary(fitted.covariance.matrix)
        centre = Covariance.of(prior.centre(kernels(self.periods, self.periods)))
        courses = np.tile(by_outcome(fitted.courses, fitted.outcomes).mean(axis=1).T, self.periods)
        slopes = np.zeros((len(totals) - fitted.outcomes, fitted.outcomes))
        start = Baseline(courses, slopes, _recoloured(centre, fitted), prior, fitted.penalties)
        found = refit_mean(compact, start)
        courses = np.vstack([found.courses[0], courses[1:]])
        return replace(start, courses=courses, slopes=found.slopes)

    def response(self, samples: Blocks[BlockSample], pilot: BlockSample) -> Response:
        weights, totals, rows = samples.sum(self._sample_sums)
        means = totals / (weights + TINY)
        few = self._aligned_sample(pilot, means).take(slice(None))
        response, _ = fit_response(samples.map(self._aligned_sample, means), few, pilot.inputs)
        left = 1 - np.count_nonzero(rows) / (rows.sum() + 1)  # The dates' means take the rest.
        return replace(
            response,
            covariance=response.covariance / left,
            # These serve only to compare groups, so a term's mean at each lag will do.
            confounding=np.array([self._by_lag(term) for term in response.confounding]),
            instruments=np.array([self._by_lag(term) for term in response.instruments]),
        )

    def adoption(
        self, process: Process, histories: Blocks[Histories], design_effect: float = 1
    ) -> Adoption:
        """As `Adoption.learn`, but that units which stay are given their date's mean hazard."""
        whole = process.baseline
        own = whole.within(slice(0, self.span * whole.outcomes))
        own = replace(own, courses=0 * own.courses, slopes=0 * own.slopes[: self.varying])
        aligned = histories.map(self._aligned_histories, whole)
        found = Adoption.learn(replace(process, baseline=own), aligned, design_effect)
        index = np.zeros((whole.courses.shape[1], self.periods))
        return replace(found, rates=adoption_rates(histories), index=index, centre=index[0])

    def _aligned(self, series: Series, means: Floats, entry: Integers | None = None) -> Series:
        """From each unit's `entry`, or else its first cell. The `means` become covariates."""
        count = series.outcomes.shape[1] // self.periods
        seen, outcomes = (by_outcome(x, count) for x in (series.patterns.seen, series.outcomes))
        entry = seen.any(axis=0).argmax(axis=0) if entry is None else entry
        varying = series.varying.transpose(1, 2, 0)[: self.varying], means[..., None]
        return Series(
            Patterns(by_unit(self._from(entry, seen))),
            series.weights,
            by_unit(self._from(entry, outcomes)),
            np.concatenate([self._from(entry, each) for each in varying]).transpose(2, 0, 1),
            series.constant,
            clusters=series.clusters,
        )

    def _aligned_sample(self, sample: BlockSample, means: Floats) -> BlockSample:
        reading, factors, entry = sample.reading, sample.reading.factors, sample.reading.grid.entry
        numbers = tuple(self._from(entry, each) for each in factors.numbers)
        reading = reading._replace(
            given=self._from(entry, reading.given),
            surprises=self._from(entry, reading.surprises),
            factors=replace(factors, numbers=numbers, traits=self._from(entry, factors.traits)),
        )
        return replace(sample, reading=reading, series=self._aligned(sample.series, means, entry))

    def _aligned_histories(self, histories: Histories, baseline: Baseline) -> Histories:
        """Less the baseline's mean."""
        series, entry = histories.series, histories.present.argmax(axis=1)
        residuals = (series.outcomes - baseline.mean(series)) * series.patterns.seen
        series = self._aligned(
            replace(series, outcomes=residuals), np.empty((0, self.periods)), entry
        )
        exits = (histories.exits - entry).clip(0, self.span)
        return Histories(series, exits, self._from(entry, histories.present.T).T)

    def _from(self, entry: Integers, cells: NDArray[Any]) -> NDArray[Any]:
        """Of (..., periods, units) cells, with zeros past the last period."""
        dates = entry + np.arange(self.span)[:, None]
        places = dates.clip(max=self.periods - 1)[(None,) * (cells.ndim - 2)]
        return np.take_along_axis(cells, places, axis=-2) * (dates < self.periods)

    def _by_lag(self, term: Floats) -> Floats:
        means = np.zeros((2, self.periods))
        for lag in range(self.span):
            means[:, lag] = term.diagonal(-lag).mean(), term.diagonal(lag).mean()
        return toeplitz(*means)

    def _period_sums(self, series: Series, *others: Floats) -> tuple[Floats, Floats, Integers]:
        """(columns, periods) weights and totals, of the outcomes, the covariates that vary and any
        other (periods, units) cells. Also gives each period's number of rows.
        """
        count = series.outcomes.shape[1] // self.periods
        seen, outcomes = (by_outcome(x, count) for x in (series.patterns.seen, series.outcomes))
        rows, given = seen.any(axis=0), [*series.varying.transpose(1, 2, 0), *others]
        weights = np.array([*seen, *[rows] * len(given)]) * series.weights
        totals = [
            np.einsum("tn,tn->t", *pair) for pair in zip([*outcomes, *given], weights, strict=True)
        ]
        return weights.sum(axis=2), np.array(totals), np.count_nonzero(rows, axis=1)

    def _sample_sums(self, sample: BlockSample) -> tuple[Floats, Floats, Integers]:
        return self._period_sums(sample.series, *sample.reading.given)


def _count_spans(grid: Grid) -> Integers:
    first, last = Spans.of(grid.rows >= 0).ends
    return np.bincount((last - first).clip(0), minlength=grid.periods + 1)


def _recoloured(centre: Covariance, fitted: Baseline) -> Covariance:
    """The stationary `centre`, with what it leaves of a covariance over fewer periods.

    That is averaged along the diagonal, so it stays positive definite (Andrews and Monahan).
    """
    cells, size = len(fitted.covariance.factor), len(centre.factor)
    left = Covariance(centre.factor[:cells, :cells]).whiten(fitted.covariance.matrix)
    band = np.zeros((size + 2 * cells, size + 2 * cells))
    for first in range(fitted.outcomes, size + cells, fitted.outcomes):
        band[first : first + cells, first : first + cells] += left / fitted.periods
    return Covariance(centre.factor @ np.linalg.cholesky(band[cells:-cells, cells:-cells]))
