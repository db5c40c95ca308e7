"""One outcome's response to interventions that switch, by g-estimation.

The outcome less its response follows the baseline, so its innovations are uncorrelated with the
interventions' earlier surprises, but for what hidden traits add. Those moments are linear in the
response, which is averaged over accounts of the carry-over and of the traits.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Floats
from elsewise.data.blocks import Blocks
from elsewise.directed.gaussian.averaging import Posterior, average_accounts
from elsewise.directed.gaussian.baseline import (
    Baseline,
    fit_baseline,
    inverse_information,
    start_baseline,
)
from elsewise.directed.gaussian.conditioning import pieces
from elsewise.directed.gaussian.influences import MODEL_FREEDOM
from elsewise.directed.gaussian.series import Series
from elsewise.directed.gaussian.terms import (
    Confounding,
    accounts,
    apply_each,
    apply_terms,
    convolution,
    lag_basis,
)
from elsewise.solve.em import Round, run_em
from elsewise.solve.variance import (
    ClusterSums,
    cluster_freedom,
    cluster_products,
    influence_products,
)

_TOLERANCE = 0.05  # In standard errors.
_MOST_ROUNDS = 15
_DAMPING = 1e-4  # Of the instruments' correlations, as some are nearly the same.


@dataclass(frozen=True)
class Sample:
    """One outcome of a block, with (units, interventions, 1 + modifiers, periods) series.

    Each is first as it is, and then times each modifier.
    """

    series: Series
    given: Floats
    surprises: Floats

    def compressed(self) -> Sample:
        series = self.series
        arrays = series.outcomes, series.varying, series.constant, self.given, self.surprises
        patterns, counts, (*own, given, surprises) = series.patterns.compress(
            series.weights, *arrays
        )
        return Sample(Series(patterns, counts, *own), given, surprises)

    def take(self, units: slice) -> Sample:
        return Sample(self.series.take(units), self.given[units], self.surprises[units])

    def less(self, response: Response) -> Series:
        return replace(self.series, outcomes=self.series.outcomes - response.effects(self.given))


@dataclass(frozen=True)
class Response:
    basis: Floats
    """(terms, lags)."""
    shapes: Floats
    """(interventions, lags): how a departure from the shared response carries over."""
    coefficients: Floats
    """(interventions, terms + modifiers)."""
    covariance: Floats
    freedom: float
    carry_over: float
    """The chance that there is any."""
    confounding: Floats
    """(interventions, periods, periods): what hidden traits add, as a term in the surprises."""
    instruments: Floats
    """The same for the instrument of each shape, once the traits' terms are partialled out."""
    design_effect: float = 1.0
    """By how much clusters multiply the variance of the same-period effect."""

    @property
    def by_lag(self) -> Floats:
        return self.coefficients[:, : len(self.basis)] @ self.basis

    def effects(self, given: Floats) -> Floats:
        """(units, periods), of series like `Sample.given`."""
        periods, total = given.shape[-1], np.zeros((len(given), given.shape[-1]))
        for k, (lags, shape) in enumerate(zip(self.by_lag, self.shapes, strict=True)):
            total += given[:, k, 0] @ convolution(lags, periods)
            total += (
                self.coefficients[k, len(self.basis) :]
                @ given[:, k, 1:]
                @ convolution(shape, periods)
            )
        return total

    def terms(self, periods: int) -> tuple[Floats, Floats]:
        """For `apply_terms`."""
        lags, shapes = (
            np.array([convolution(r, periods) for r in rows]) for rows in (self.basis, self.shapes)
        )
        return np.broadcast_to(lags, (len(shapes), *lags.shape)), shapes


class _Moments(NamedTuple):
    """The instruments of one round: the response's terms in the surprises, then the traits'."""

    response: Response
    baseline: Baseline
    impulses: Floats
    """(interventions, periods, periods): how a surprise goes on in the intervention itself."""
    traits: Floats
    """(interventions, terms, periods, periods)."""

    def instruments(self, sample: Sample) -> Floats:
        lags, shapes = self.response.terms(self.baseline.periods)
        own = apply_terms(sample.surprises, self.impulses[:, None] @ lags, self.impulses @ shapes)
        hidden = [
            apply_each(sample.surprises[:, k, 0], terms) for k, terms in enumerate(self.traits)
        ]
        return np.concatenate([own, *hidden], axis=1)


class _Solution(NamedTuple):
    moments: _Moments
    posterior: Posterior
    gain: Floats
    """(coefficients, instruments): the derivative of the posterior mean in the moments."""
    products: Floats
    """The moments' covariance by the model."""
    fixed: Floats
    """(instruments, fixed effects): their regression on those."""


def fit_response(samples: Blocks[Sample], pilot: Sample) -> tuple[Response, Baseline]:
    """Alternates with the baseline, on which the moments depend only to second order."""
    compact = samples.map(Sample.compressed)
    solution = run_em(_rounds(compact, pilot), _MOST_ROUNDS, failure=None)
    moments, gain = solution.moments, solution.gain
    products, (squares, fourths, total, concentration) = samples.sum(_influences, solution)
    # Few units carry the estimate if they hold most of the instrument, or of the noise.
    units = min(total**2 / concentration, 3 * squares**2 / max(fourths, TINY))
    trust = max(units - 1, 0) / (units - 1 + MODEL_FREEDOM)
    size, cells = len(gain), moments.baseline.periods
    freedom = 1 / (trust**2 / max(units - 1, 1e-9) + (1 - trust) ** 2 / (units * cells))
    if isinstance(products, ClusterSums):  # The model's variance is then no better known.
        leverage = products.totals[:, -1] / total
        products = cluster_products(products.totals[:, :-1], leverage)
        freedom = float(cluster_freedom(leverage))
    inflation = moments.baseline.prior.inflation(pilot.series.weights.sum(), cells)
    excess = inflation * products - gain @ solution.products @ gain.T
    covariance = solution.posterior.covariance[:size, :size] + trust * excess
    response = replace(moments.response, covariance=covariance, freedom=float(freedom))
    return response, moments.baseline


def _rounds(samples: Blocks[Sample], pilot: Sample) -> Iterator[Round[_Solution]]:
    _, count, width, periods = pilot.given.shape
    basis, now, weights = lag_basis(periods), np.eye(1, periods), pilot.series.weights
    nothing = np.zeros((count, periods, periods))
    coefficients = np.zeros((count, len(basis) + width - 1))
    response = Response(
        basis, now.repeat(count, 0), coefficients, np.empty(0), 0, 0, nothing, nothing
    )
    impulses, spreads = _impulses(pilot)
    series = samples.map(Sample.less, response)
    baseline = start_baseline(series, 1, pilot.series.varying.shape[1])
    while True:
        baseline = fit_baseline(series, baseline)
        confounding = Confounding.of(baseline.covariance)
        traits = confounding.terms / spreads[:, None, None, None]
        response = replace(response, design_effect=_design_effect(pilot, response, baseline))
        moments = _Moments(response, baseline, impulses, traits)
        noise = _noise(pilot, moments) * baseline.prior.inflation(weights.sum(), periods)
        noise *= response.design_effect
        solution = _solve(moments, samples, noise, confounding)
        old, response = response, solution.moments.response
        errors = np.sqrt(solution.posterior.covariance.diagonal()[: coefficients.size])
        change = np.abs(response.coefficients - old.coefficients).ravel() / (errors + TINY)
        yield Round(solution, change.max(), _TOLERANCE)
        series = samples.map(Sample.less, response)


def _impulses(pilot: Sample) -> tuple[Floats, Floats]:
    """Pooled over periods, which keeps the instruments free of the outcomes' later noise.

    Also gives the surprises' standard deviations.
    """
    weights, periods = pilot.series.weights, pilot.given.shape[-1]
    terms, spreads = [], []
    for given, surprises in zip(
        *(s[:, :, 0].swapaxes(0, 1) for s in (pilot.given, pilot.surprises)), strict=True
    ):
        crossed = surprises.T * weights @ (given - np.average(given, 0, weights))
        path = np.array([np.trace(crossed, lag) / (periods - lag + 1) for lag in range(periods)])
        terms.append(convolution(path / max(path[0], TINY), periods))
        spreads.append(np.sqrt(np.average(surprises**2, 0, weights).mean()) + 1e-9)
    return np.array(terms), np.array(spreads)


def _noise(pilot: Sample, moments: _Moments) -> float:
    """The innovations' mean square where the instruments are, which uneven units can raise."""
    baseline, series = moments.baseline, pilot.less(moments.response)
    instruments = np.einsum(
        "ikt,kts->iks", pilot.surprises[:, :, 0], moments.impulses, optimize=True
    )
    whitened = series.patterns.scores(baseline.covariance, instruments) @ baseline.covariance.factor
    shares = np.square(whitened).sum(axis=1) * series.weights[:, None]
    squares = np.square(baseline.scores(series) @ baseline.covariance.factor)
    # One typical cell keeps this positive where the fit leaves no residual.
    return float((np.sum(shares * squares) + shares.mean()) / (shares.sum() + TINY))


def _design_effect(pilot: Sample, response: Response, baseline: Baseline) -> float:
    """Without it, a cluster's shocks would pass for evidence of carry-over or of a trait."""
    if (clusters := pilot.series.clusters) is None:
        return 1.0
    scores = baseline.scores(pilot.less(response))[:, None] * pilot.series.weights[:, None, None]
    # Each cell's part counts apart, which leaves many more degrees of freedom than clusters.
    parts = (pilot.surprises[:, :, 0] * scores).reshape(len(scores), -1)
    totals = ClusterSums.of(clusters, parts).totals
    return max(float(np.square(totals).sum() / (np.square(parts).sum() + TINY)), 1.0)


def _moment_sums(sample: Sample, moments: _Moments) -> tuple[Floats, ...]:
    """Products of the instruments and covariates with the residuals, regressors and themselves."""
    baseline, parts = moments.baseline, []
    for piece in pieces(len(sample.given), 8 * sample.given[0].size):
        part = sample.take(piece)
        series = part.less(moments.response)
        columns = np.concatenate([moments.instruments(part), series.varying], axis=1)
        scores, periods = series.patterns.solve(baseline.covariance, columns, series.weights)
        others = np.concatenate(
            [
                (series.outcomes - baseline.mean(series))[:, None],
                apply_terms(part.given, *moments.response.terms(baseline.periods)),
            ],
            axis=1,
        )
        ones = series.constant[:, 0]
        sums = (
            np.tensordot(scores, np.concatenate([others, columns], axis=1), ([0, 2], [0, 2])),
            np.tensordot(
                ones,
                np.concatenate(
                    [series.patterns.scores(baseline.covariance, others), scores], axis=1
                ),
                1,
            ),
            periods,
        )
        parts.append(sums)
    return tuple(np.sum(each, axis=0) for each in zip(*parts, strict=True))


def _solve(
    moments: _Moments, samples: Blocks[Sample], noise: float, confounding: Confounding
) -> _Solution:
    response = moments.response
    products, totals, periods = samples.sum(_moment_sums, moments)
    size, (count, width) = response.coefficients.size, response.coefficients.shape
    every = size + count * moments.traits.shape[1]
    # The period effects and the covariates' slopes are partialled out.
    with_fixed = np.vstack([totals.T, products[every:]])
    fixed_products = np.hstack(
        [np.vstack([periods, totals[1 + size + every :]]), with_fixed[:, 1 + size + every :]]
    )
    fixed = with_fixed[:, 1 + size : 1 + size + every].T @ inverse_information(fixed_products)
    products = (products[:every] - fixed @ with_fixed)[:, : 1 + size + every] / noise
    own = products[:, 1 + size :]
    jacobian = np.hstack([products[:, 1 : 1 + size], own[:, size:]])
    moment = products[:, 0] + jacobian[:, :size] @ response.coefficients.ravel()
    weighting = np.linalg.solve(own + np.diag(_DAMPING * own.diagonal() + 1e-12), jacobian).T
    score, information = weighting @ moment, weighting @ jacobian

    first = np.arange(count) * width
    variances = 1 / np.maximum(own.diagonal()[first], 1e-12)
    effects = (
        response.coefficients[:, 0] if response.coefficients.any() else moment[first] * variances
    )
    modifiers = width - len(response.basis)
    priors, chances, lasts = accounts(
        response.basis, modifiers, effects**2 + 4 * variances, confounding
    )
    posterior = average_accounts(score, information, priors, chances)

    coefficients = posterior.mean[:size].reshape(count, width)
    by_lag = coefficients[:, : len(response.basis)] @ response.basis
    # A response that is lost in its noise has no shape to lend to departures from it.
    doubt = 4 * posterior.covariance.diagonal()[first, None]
    shapes = (by_lag * by_lag[:, :1] + doubt * np.eye(1, by_lag.shape[1])) / (
        by_lag[:, :1] ** 2 + doubt
    )
    prior = np.tensordot(posterior.chances, priors, 1)[size:, size:]
    partial = np.linalg.solve(
        np.eye(len(prior)) + prior @ own[size:, size:], prior @ own[size:, :size]
    )
    partial = partial.reshape(count, -1, count, width)[
        range(count), :, range(count), : len(response.basis)
    ]
    partial = np.einsum("kcj,jk->kc", partial, np.linalg.lstsq(response.basis.T, shapes.T)[0])
    spread = np.array([convolution(shape, len(shape)) for shape in shapes])
    response = replace(
        response,
        shapes=shapes,
        coefficients=coefficients,
        carry_over=float(posterior.chances @ lasts),
        confounding=np.einsum(
            "kc,kcts->kts", posterior.mean[size:].reshape(count, -1), moments.traits
        ),
        instruments=moments.impulses @ spread - np.einsum("kc,kcts->kts", partial, moments.traits),
    )
    gain = posterior.within[:size] @ weighting / noise
    return _Solution(moments._replace(response=response), posterior, gain, own * noise**2, fixed)


def _influences(sample: Sample, solution: _Solution) -> tuple[Floats | ClusterSums, Floats]:
    """Their products, or each cluster's total and information; and for the first coefficient,
    moments of them and of the information.
    """
    response, baseline = solution.moments[:2]
    series = sample.less(response)
    hidden = np.tensordot(sample.surprises[:, :, 0], response.confounding, 2)
    scores = baseline.scores(replace(series, outcomes=series.outcomes - hidden))
    fixed = np.hstack([scores, np.einsum("ijt,it->ij", series.varying, scores)])
    moments = np.concatenate(
        [
            np.einsum("ijt,it->ij", solution.moments.instruments(sample.take(piece)), scores[piece])
            for piece in pieces(len(scores), 4 * sample.given[0].size)
        ]
    )
    influences = (moments - fixed @ solution.fixed.T) @ solution.gain.T
    squares = np.square(series.weights * influences[:, 0])
    sizes = series.weights * np.sum(sample.surprises[:, 0, 0] ** 2 * series.patterns.seen, axis=1)
    sums = np.array([squares.sum(), squares @ squares, sizes.sum(), sizes @ sizes])
    if series.clusters is None:
        return influence_products(influences, series.weights), sums
    values = np.column_stack([influences * series.weights[:, None], sizes])
    return ClusterSums.of(series.clusters, values), sums
