"""Fits a response to its moments, averaged over accounts of the carry-over and of hidden traits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Floats
from elsewise.data.blocks import Blocks
from elsewise.data.grid import from_first
from elsewise.directed.gaussian.averaging import Posterior, Reduced
from elsewise.directed.gaussian.baseline import Baseline, fit_baseline
from elsewise.directed.gaussian.conditioning import Patterns
from elsewise.directed.gaussian.confounding import Confounding, left_open
from elsewise.directed.gaussian.foresight import shown_loadings, squared_slack
from elsewise.directed.gaussian.influences import blended_freedom, trust_in
from elsewise.directed.gaussian.inputs import BlockSample, Inputs
from elsewise.directed.gaussian.modifiers import Curves
from elsewise.directed.gaussian.moments import Instruments, Moments
from elsewise.directed.gaussian.response import Response, Sample
from elsewise.directed.gaussian.series import Series
from elsewise.directed.gaussian.terms import FREE_LAGS, convolution, response_accounts
from elsewise.solve.em import Round, run_em
from elsewise.solve.variance import (
    ClusterSums,
    cluster_freedom,
    cluster_products,
    influence_products,
)

_TOLERANCE = 0.05  # In standard errors.
_CLEAR_STEP = 3
_MOST_ROUNDS = 15
_DAMPING = 1e-4  # Of the instruments' correlations, as some are nearly the same.
_LEAST_NOISE = 1e-8  # Of the signal. A sharper likelihood loses the priors to rounding.
_CHANCE_MISFIT, _MOST_BOUGHT = 2, 10  # In χ²: for each degree of freedom, and in all.
_FIRST_EVIDENCE = 3000  # The most χ² that the first round credits any term with.
_SETTLING_POWER = 8
_NOISE_WIDTH = 2**2  # A squared effect within this many variances of zero may be noise.


class _Solution(NamedTuple):
    instruments: Instruments
    """With the new response, whose covariance is the model's."""
    fixed: Floats
    gain: Floats
    """(coefficients, instruments): the derivative of the coefficients in the moments."""
    sampling: Floats
    """The part of their covariance that is the moments' noise."""


def fit_response(
    samples: Blocks[BlockSample], pilot: Sample, inputs: Inputs
) -> tuple[Response, Baseline]:
    """Alternates with the baseline, on which the moments depend only to second order."""
    rounds = _rounds(samples.map(BlockSample.compressed), pilot, inputs)
    solution = run_em(rounds, _MOST_ROUNDS, failure=None)
    response, baseline = solution.instruments.response, solution.instruments.baseline
    products, (squares, fourths, total, concentration) = samples.sum(_influences, solution)
    # Few units carry the estimate if they hold most of the instrument, or of the noise.
    units = min(total**2 / concentration, 3 * squares**2 / max(fourths, TINY))
    trust, freedom = trust_in(units), blended_freedom(units, baseline.periods)
    if isinstance(products, ClusterSums):  # The model's variance is then no better known.
        leverage = products.totals[:, -1] / total
        products = cluster_products(products.totals[:, :-1], leverage)
        freedom = cluster_freedom(leverage)
    inflation = baseline.prior.inflation(pilot.series.weights.sum(), baseline.periods)
    covariance = response.covariance + trust * (inflation * products - solution.sampling)
    return replace(response, covariance=covariance, freedom=float(freedom)), baseline


def _rounds(samples: Blocks[Sample], pilot: Sample, inputs: Inputs) -> Iterator[Round[_Solution]]:
    spans = inputs.spans
    response = Response.none(pilot, len(spans), inputs.equation.means.shape[1])
    impulses, spreads = _impulses(pilot)
    early = _before_any_change(pilot)
    series = samples.map(Sample.less, response) if early is None else early
    baseline = fit_baseline(series)
    hidden, slack = None, squared_slack(pilot)
    while True:
        residuals = baseline.scores(pilot.less(response)) @ baseline.covariance.matrix
        shown = partial(shown_loadings, pilot, residuals, baseline.covariance)
        confounding = Confounding.of(baseline.covariance, spreads, inputs.confounded_curves, shown)
        traits = confounding.traits
        old = replace(response, design_effect=_design_effect(pilot, response, baseline))
        instruments = Instruments(
            old, baseline, impulses, traits, hidden or traits.combined(np.zeros((1, 1)))
        )
        inflation = baseline.prior.inflation(pilot.series.weights.sum(), baseline.periods)
        noise = _noise(pilot, instruments) * inflation * old.design_effect
        # What the response cannot fit would buy evidence for anything that the data barely shows,
        # such as a carry-over that a trait cancels. So the likelihood is tempered by that misfit.
        misfit, freedom = instruments.misfit(samples)
        noise += max(misfit - _CHANCE_MISFIT * freedom * noise, 0) / _MOST_BOUGHT
        moments, size = instruments.moments(samples), old.coefficients.size
        sizes = moments.instruments.diagonal()[:size]
        noise += _LEAST_NOISE * float(np.square(old.coefficients).ravel() @ sizes)
        noise += np.max(slack * moments.instruments.diagonal()[size :: traits.loadings.shape[1]])
        if hidden is None:
            # The first baseline still holds the response. Many units would see that error clearly,
            # and commit to an account that fits it, which the next baseline would then confirm.
            noise += np.max(moments.residuals[:size] ** 2 / (sizes + TINY)) / _FIRST_EVIDENCE
        # Any misfit could buy a low floor under a carry-over that fades, unless early cells fix
        # the baseline. So otherwise it may settle only as far as it has been seen to last.
        settling = _lasting(old.by_lag) if early is None else np.ones(len(impulses))
        accounts = [response_accounts(old.basis, each) for each in settling]
        solution = _solve(instruments, moments, noise, accounts, confounding, spans)
        response, hidden = solution.instruments.response, solution.instruments.hidden
        change = np.abs(response.coefficients - old.coefficients).ravel()
        errors = np.sqrt(response.covariance.diagonal().clip(TINY))
        yield Round(solution, moved := np.max(change / errors), _TOLERANCE)
        # A baseline that is refitted to each small step favours the next in the same direction,
        # and the two can walk a long way together. So it follows only steps beyond the noise.
        if moved > _CLEAR_STEP or not old.coefficients.any():
            baseline = fit_baseline(samples.map(Sample.less, response), baseline)


def _before_any_change(pilot: Sample) -> Blocks[Series] | None:
    """Those cells, if they are most. The others hold the response, which passes for a factor."""
    given, series = pilot.given[:, :, 0], pilot.series
    before = series.patterns.seen & ~from_first((given != given[..., :1]).any(axis=1).T).T
    if 2 * before.sum() <= series.patterns.seen.sum():
        return None
    early = replace(series, patterns=Patterns(before), outcomes=series.outcomes * before)
    return Blocks([early.compressed()])


def _solve(
    instruments: Instruments,
    moments: Moments,
    noise: float,
    accounts: list[tuple[Floats, Floats]],
    confounding: Confounding,
    spans: list[slice],
) -> _Solution:
    old, products = instruments.response, moments.instruments / noise
    size, (count, width) = old.coefficients.size, old.coefficients.shape
    damped = products + np.diag(_DAMPING * products.diagonal() + 1e-12)
    slopes = moments.regressors / noise
    if old.coefficients.any():
        # The first, long step needs the exact slopes. But with them the traits' many terms serve
        # as instruments, and feedback biases the response.
        slopes = damped[:, :size] @ np.linalg.solve(damped[:size, :size], slopes[:size])
    jacobian = np.hstack([slopes, products[:, size:]])
    at_zero = moments.residuals / noise + jacobian[:, :size] @ old.coefficients.ravel()
    weighting = np.linalg.solve(damped, jacobian).T
    lags, places = np.split(np.arange(size).reshape(count, width), [len(old.basis)], axis=1)
    accounted = np.append(lags, np.arange(size, len(products)))

    now = np.arange(count) * width
    variances = 1 / damped.diagonal()[now]
    effects = _peaks(old.by_lag) if old.coefficients.any() else at_zero[now] * variances
    amplitudes = effects**2 + _NOISE_WIDTH * variances
    priors, chances, centres = _joint_accounts(accounts, amplitudes, confounding)
    every, mixed = priors.reshape(-1, *priors.shape[2:]), np.zeros_like(products)
    squares = every + centres[:, :, None] * centres[:, None]
    mixed[np.ix_(accounted, accounted)] = np.tensordot(chances.ravel(), squares, 1)
    likelihood = weighting @ at_zero, weighting @ jacobian
    curves = Curves([[own[span] for span in spans] for own in places], amplitudes, len(products))
    variations = curves.weigh(*likelihood, mixed, old.variations)
    reduced = Reduced.of(*likelihood, curves.prior(variations), accounted)
    posterior = reduced.averaged(every, chances.ravel(), centres)

    chances = posterior.chances.reshape(chances.shape)
    traits = np.tensordot(chances.sum(axis=0), priors[0, :, lags.size :, lags.size :], 1)
    on_traits: Any = np.linalg.solve(
        np.eye(len(traits)) + traits @ products[size:, size:], traits @ products[size:, :size]
    )
    hidden = instruments.traits.combined(posterior.mean[size:].reshape(count, -1))
    instruments = replace(instruments, hidden=hidden)
    response = _updated(instruments, posterior, on_traits, carry_over=float(chances[1:].sum()))
    response = replace(response, variations=variations)
    gain = posterior.within[:size] @ weighting
    instruments = replace(instruments, response=response)
    return _Solution(instruments, moments.fixed, gain / noise, gain @ products @ gain.T)


def _joint_accounts(
    accounts: list[tuple[Floats, Floats]], amplitudes: Floats, confounding: Confounding
) -> tuple[Floats, Floats, Floats]:
    """The lags' and traits' prior covariance, its chance and its mean, for each pair of accounts.

    `amplitudes` are the squared sizes of the interventions' largest early effects.
    """
    (first, chances), count = accounts[0], len(amplitudes)
    size = count * first.shape[1]
    traits = np.kron(np.eye(count), confounding.priors)
    priors = np.zeros((len(first), len(traits), *2 * [size + traits.shape[1]]))
    for diagonal, (own, _) in zip(np.diag(amplitudes), accounts, strict=True):
        priors[..., :size, :size] += np.kron(np.diag(diagonal), own)[:, None]
    priors[..., size:, size:] = traits
    centres = np.pad(confounding.centres.reshape(len(traits), -1), ((0, 0), (size, 0)))
    return priors, np.outer(chances, confounding.chances), np.tile(centres, (len(first), 1))


def _updated(
    instruments: Instruments, posterior: Posterior, on_traits: Floats, *, carry_over: float
) -> Response:
    """`on_traits` is the regression of the response's instruments on the traits'."""
    old, traits = instruments.response, instruments.traits
    size, (count, width) = old.coefficients.size, old.coefficients.shape
    covariance = posterior.covariance[:size, :size]
    new = replace(old, coefficients=posterior.mean[:size].reshape(count, width))
    # A response that is lost in its noise has no shape to lend to departures from it.
    doubt, now = _NOISE_WIDTH * covariance.diagonal()[::width, None], _peaks(new.by_lag)[:, None]
    shapes = (new.by_lag * now + doubt * np.eye(1, old.basis.shape[1])) / (now**2 + doubt)
    own = np.einsum("kckj->kcj", on_traits.reshape(count, -1, count, width))[..., : len(old.basis)]
    partial = np.einsum("kcj,jk->kc", own, np.linalg.lstsq(old.basis.T, shapes.T)[0])
    spread = instruments.impulses @ convolution(shapes, instruments.baseline.periods)
    return replace(
        new,
        shapes=shapes,
        sway=(now / (now**2 + doubt))[:, 0],
        covariance=covariance,
        carry_over=carry_over,
        confounding=instruments.hidden.shown(),
        instruments=spread - left_open(traits.combined(partial).shown(), traits.covariance),
    )


def _peaks(by_lag: Floats) -> Floats:
    """Each response at the lag where it is largest, which a delayed one's first is not."""
    return by_lag[range(len(by_lag)), np.abs(by_lag[:, :FREE_LAGS]).argmax(axis=1)]


def _lasting(by_lag: Floats) -> Floats:
    """Near 1 for a response that keeps its peak over the free lags, and near 0 if it fades."""
    left = by_lag[:, :FREE_LAGS][:, -1] * (peaks := _peaks(by_lag)) / (peaks**2 + TINY)
    return left.clip(0) ** _SETTLING_POWER


def _impulses(pilot: Sample) -> tuple[Floats, Floats]:
    """Pooled over periods, which keeps the instruments free of the outcomes' later noise.

    Also gives the surprises' standard deviations, in the cells that have one.
    """
    weights, periods = pilot.series.weights, pilot.given.shape[-1]
    terms, spreads = [], []
    for k in range(pilot.given.shape[1]):
        given, surprises = pilot.given[:, k, 0], pilot.surprises[:, k, 0]
        crossed = surprises.T * weights @ (given - np.average(given, 0, weights))
        path = np.array([np.trace(crossed, lag) / (periods - lag + 1) for lag in range(periods)])
        terms.append(convolution(path / max(path[0], TINY), periods))
        squares = np.sum(weights @ surprises**2)
        spreads.append(np.sqrt(squares / (np.sum(weights @ (surprises != 0)) + TINY)) + 1e-9)
    return np.array(terms), np.array(spreads)


def _noise(pilot: Sample, instruments: Instruments) -> float:
    """The innovations' mean square where the instruments are, which uneven units can raise."""
    baseline, series = instruments.baseline, pilot.less(instruments.response)
    spread = np.einsum(
        "ikt,kts->iks", pilot.surprises[:, :, 0], instruments.impulses, optimize=True
    )
    whitened = series.patterns.scores(baseline.covariance, spread) @ baseline.covariance.factor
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


def _influences(sample: BlockSample, solution: _Solution) -> tuple[Floats | ClusterSums, Floats]:
    """Their products, or each cluster's total and information; and for the first coefficient,
    moments of them and of the information.
    """
    series = sample.series
    parts = (
        solution.instruments.influences(each, solution.fixed, solution.gain)
        for each in sample.pieces()
    )
    influences = np.vstack(list(parts))
    squares = np.square(series.weights * influences[:, 0])
    sizes = series.weights * np.sum(sample.reading.surprises[0] ** 2 * series.patterns.seen.T, 0)
    sums = np.array([squares.sum(), squares @ squares, sizes.sum(), sizes @ sizes])
    if series.clusters is None:
        return influence_products(influences, series.weights), sums
    values = np.column_stack([influences * series.weights[:, None], sizes])
    return ClusterSums.of(series.clusters, values), sums
