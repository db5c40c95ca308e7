"""The untreated process: y = courses·(1, constant covariates) + slopes·covariates + N(0, Σ).

A unit's cells are its outcomes by period, and in a period by outcome. The fit is EM, in which the
cells that are blank or treated are missing data.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Floats
from elsewise.data.blocks import Blocks
from elsewise.directed.gaussian.conditioning import Covariance
from elsewise.directed.gaussian.prior import Prior, kernels
from elsewise.directed.gaussian.series import Series
from elsewise.solve.em import Anderson, Round, run_em

_TOLERANCE = 3e-3  # Of a round's change, in standard errors.
_MOST_ROUNDS = 200
_LEAST_NOISE = 1e-8  # Of the variance. Rounding would leave a noiseless table with less than none.


@dataclass(frozen=True)
class Baseline:
    courses: Floats
    """(1 + covariates, cells). The first holds the period effects."""
    slopes: Floats
    """(covariates, outcomes)."""
    covariance: Covariance
    prior: Prior
    penalties: Floats
    """A covariate's course has the prior N(0, Σ / penalty)."""

    @property
    def outcomes(self) -> int:
        return len(self.prior.weights)

    @property
    def periods(self) -> int:
        return self.courses.shape[1] // self.outcomes

    def within(self, cells: slice) -> Baseline:
        """For series of those cells alone."""
        if cells.stop - cells.start == self.courses.shape[1]:
            return self
        covariance = Covariance.of(self.covariance.matrix[cells, cells])
        return replace(self, courses=self.courses[:, cells], covariance=covariance)

    def mean(self, series: Series) -> Floats:
        mean = np.dot(series.constant, self.courses)  # `@` is slow with a single course.
        if len(self.slopes):
            mean += (series.varying.swapaxes(1, 2) @ self.slopes).reshape(mean.shape)
        return mean

    def scores(self, series: Series) -> Floats:
        return series.patterns.scores(self.covariance, series.outcomes - self.mean(series))

    def innovations(self, series: Series) -> Floats:
        return series.patterns.innovations(self.covariance, series.outcomes - self.mean(series))


class Sums(NamedTuple):
    """Over units. The fixed effects are the period effects, then the slopes."""

    units: float
    information: Floats
    """Of the fixed effects."""
    score: Floats
    products: Floats
    """Of the residuals, with unseen cells at their conditional means."""
    course_scores: Floats
    constant_products: Floats


def baseline_sums(series: Series, baseline: Baseline) -> Sums:
    """Of compressed series."""
    count, traits = series.outcomes.shape[1], series.constant[:, 1:]
    size, slopes = count + baseline.slopes.size, slice(count, None)
    information, score = np.zeros((size, size)), np.zeros(size)
    squares, course_scores = np.zeros((count, count)), np.zeros((traits.shape[1], count))
    for _, cells, band in series.bands:
        own, regressors, constant = baseline.within(cells), band.regressors(), band.constant
        columns = np.concatenate([(band.outcomes - own.mean(band))[:, None], regressors], 1)
        solved, periods = band.patterns.solve(own.covariance, columns, band.weights)
        products = np.tensordot(regressors, solved, ([0, 2], [0, 2]))
        totals = (constant[:, 0] @ solved.reshape(len(solved), -1)).reshape(solved.shape[1:])
        information[cells, cells] += periods
        information[slopes, cells] += totals[1:]
        information[slopes, slopes] += products[:, 1:]
        score[cells] += totals[0]
        score[slopes] += products[:, 0]
        course_scores[:, cells] += constant[:, 1:].T @ solved[:, 0]
        innovations = solved[:, 0] @ own.covariance.factor
        spread = own.covariance.whitener @ baseline.covariance.matrix[cells]
        squares += spread.T @ (innovations.T @ innovations) @ spread
    information[:count, slopes] = information[slopes, :count].T
    return Sums(series.weights.sum(), information, score, squares, course_scores, traits.T @ traits)


def start_baseline(series: Blocks[Series]) -> Baseline:
    """From the period means of compressed series."""
    units, counts, totals, squares, slopes = series.sum(_moments)
    outcomes = slopes.shape[1]
    courses = np.zeros_like(totals)
    courses[0] = totals[0] / np.maximum(counts, TINY)
    scatter = (squares - courses[0] * totals[0]).reshape(-1, outcomes).sum(axis=0).clip(0)
    prior = Prior.start(scatter / np.maximum(counts.reshape(-1, outcomes).sum(axis=0), 1), units)
    periods = len(counts) // outcomes
    covariance = Covariance.of(prior.centre(kernels(periods, periods)))
    penalties = np.full(len(courses) - 1, units)
    return Baseline(courses, slopes, covariance, prior, penalties)


def fit_baseline(series: Blocks[Series], start: Baseline | None = None) -> Baseline:
    """To compressed series. Σ only weighs the cells, so a last round short of its limit will do."""
    return run_em(_rounds(series, start or start_baseline(series)), _MOST_ROUNDS, failure=None)


def refit_mean(series: Blocks[Series], baseline: Baseline) -> Baseline:
    """To these compressed series, with the covariance as it is."""
    return _with_mean(baseline, Sums(*series.sum(baseline_sums, baseline)))


def _rounds(series: Blocks[Series], baseline: Baseline) -> Iterator[Round[Baseline]]:
    bases, mixer = kernels(baseline.periods, baseline.periods), Anderson()
    while True:
        sums = Sums(*series.sum(baseline_sums, baseline))
        updated = _with_covariance(_with_mean(baseline, sums), sums, bases)
        change = _standardised_change(baseline, updated, sums)
        yield Round(updated, np.sqrt(np.mean(change**2)), _TOLERANCE)
        baseline = _moved(updated, mixer.step(_flat(updated), change))


def _flat(baseline: Baseline) -> Floats:
    parts = baseline.covariance.factor, baseline.courses, baseline.slopes
    return np.concatenate([part.ravel() for part in parts])


def _moved(baseline: Baseline, step: Floats) -> Baseline:
    """The step is cut to one that cannot make the covariance singular."""
    covariance, cells = baseline.covariance, baseline.courses.shape[1]
    size = np.linalg.norm(covariance.whitener @ step[: cells**2].reshape(cells, cells))
    moved = _flat(baseline) + step / max(2 * size, 1)
    factor, courses, slopes = np.split(moved, [cells**2, cells**2 + baseline.courses.size])
    return replace(
        baseline,
        courses=courses.reshape(-1, cells),
        slopes=slopes.reshape(baseline.slopes.shape),
        covariance=Covariance(factor.reshape(cells, cells)),
    )


def _with_mean(baseline: Baseline, sums: Sums) -> Baseline:
    """Generalised least squares for the fixed effects, and EM's step for the courses."""
    covariance, cells = baseline.covariance, len(sums.products)
    step = inverse_information(sums.information) @ sums.score
    inverse = np.linalg.inv(sums.constant_products + np.diag(baseline.penalties))
    totals = sums.course_scores @ covariance.matrix + sums.constant_products @ baseline.courses[1:]
    courses = inverse @ totals
    # MacKay's update: the prior's variance is the course's size per parameter that it uses.
    used = cells * (1 - baseline.penalties * inverse.diagonal())
    sizes = np.square(courses @ covariance.whitener.T).sum(axis=1)
    return replace(
        baseline,
        courses=np.vstack([baseline.courses[0] + step[:cells], courses]),
        slopes=baseline.slopes + step[cells:].reshape(baseline.slopes.shape),
        penalties=(used + 1) / (sizes + 1 / sums.units),
    )


def _with_covariance(baseline: Baseline, sums: Sums, bases: Floats) -> Baseline:
    """EM's step."""
    factor, cells = baseline.covariance.factor, len(sums.products)
    units = max(sums.units - 1, 1)  # The period effects take one unit's worth of information.
    seen = factor.T @ sums.information[:cells, :cells] @ factor  # Units, by innovation.
    # That unit is one of those seen, if any is. Else a lone control would show there is no noise.
    unseen = np.diag(sums.units - (1 - seen.diagonal()).clip(0)) - seen
    products = sums.products + factor @ unseen @ factor.T
    # Of each outcome's mean variance, as a period in which all units agree has none of its own.
    typical = products.diagonal().reshape(-1, baseline.outcomes).mean(axis=0)
    products += _LEAST_NOISE * np.diag(np.tile(typical, baseline.periods))
    prior, covariance = baseline.prior.updated(bases, products, units)
    return replace(baseline, covariance=covariance, prior=prior)


def _standardised_change(old: Baseline, new: Baseline, sums: Sums) -> Floats:
    cells, whitener = len(sums.products), old.covariance.whitener
    rows = np.vstack([new.covariance.factor.T, new.courses])
    rows -= np.vstack([old.covariance.factor.T, old.courses])
    slopes = (new.slopes - old.slopes).ravel() * np.sqrt(
        sums.information.diagonal()[cells:].clip(0)
    )
    return np.concatenate([np.sqrt(sums.units) * (rows @ whitener.T).ravel(), slopes])


def inverse_information(information: Floats) -> Floats:
    """With next to nothing in the directions that no cell informs, which then stay as they are."""
    diagonal = information.diagonal()
    scale = np.where(diagonal > 1e-10 * diagonal.max(), diagonal, np.inf) ** -0.5
    scales = np.outer(scale, scale)
    return np.linalg.inv(information * scales + 1e-12 * np.eye(len(scale))) * scales


def _moments(series: Series) -> tuple[float, Floats, Floats, Floats, Floats]:
    """The last is a zero for each slope."""
    seen, weights = series.patterns.seen, series.weights
    outcomes = series.outcomes * seen
    _, varying, periods = series.varying.shape
    sums = weights.sum(), weights @ seen, series.constant.T @ outcomes, (outcomes**2).sum(axis=0)
    return *sums, np.zeros((varying, seen.shape[1] // periods))
