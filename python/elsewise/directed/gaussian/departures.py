"""How far groups of cells depart from the shared response, by one step of g-estimation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Booleans, Floats, Integers, sum_by
from elsewise.data.blocks import Blocks
from elsewise.directed.gaussian.conditioning import Patterns
from elsewise.directed.gaussian.confounding import predicted
from elsewise.directed.gaussian.influences import blended_freedom, trust_in
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.response import Response
from elsewise.directed.gaussian.series import Series
from elsewise.solve.variance import ClusterSums

_PRIOR_UNITS = 5  # A group's own mean surprise in a period counts fully once it has many more.


class Shown(NamedTuple):
    """One block less its shared responses.

    Series are (2 × interventions, periods, units): as they are, and times their modifiers' total.
    """

    series: Series
    given: Floats
    surprises: Floats
    labels: Integers
    """(periods, units), where either may have length 1."""


@dataclass(frozen=True)
class Departures:
    """A multiple of the response's shape, for each group and in it for each of those series."""

    values: Floats
    covariance: Floats
    freedom: Floats


def departures(
    blocks: Blocks[Shown],
    groups: int,
    outcome: int,
    response: Response,
    process: Process,
    prior: Floats,
    pooled: Departures | None = None,
) -> Departures:
    """From the `pooled` step, if given. The `prior` variances hold a group that shows nothing."""
    counts, totals = blocks.sum(_mean_surprises, groups)
    means = totals / (counts + _PRIOR_UNITS)
    moments, jacobian, model, spread = blocks.sum(_sums, means, outcome, response, process)
    squares, crossed, sizes, total = (
        _products(spread.totals) if isinstance(spread, ClusterSums) else spread
    )
    model = model * response.design_effect
    centre = 0 if pooled is None else np.tile(pooled.values, groups)
    penalty = np.diag(1 / np.tile(prior, groups))
    inverse = np.linalg.pinv(jacobian + penalty)
    values = inverse @ (moments - np.dot(jacobian, centre * np.ones(len(moments))))
    units = total**2 / np.maximum(sizes, TINY)
    trust = trust_in(units)
    step = values + centre
    robust = (squares - 2 * step * crossed + step**2 * sizes) * units / np.maximum(units - 1, 1e-9)
    scale = np.sqrt(trust * robust.clip(0) / np.maximum(model.diagonal(), TINY) + 1 - trust)
    covariance = inverse @ (model * np.outer(scale, scale) + penalty) @ inverse.T
    if pooled is not None:  # That much of each group's noise is in the shared response already.
        covariance -= np.tile(pooled.covariance, (groups, groups))
    return Departures(values, covariance, blended_freedom(units, process.baseline.periods))


def _mean_surprises(block: Shown, groups: int) -> tuple[Floats, Floats]:
    """(interventions, groups, periods) counts and totals, over the fitted periods or more."""
    periods, weights = block.surprises.shape[1], block.series.weights
    places = block.labels * periods + np.arange(periods)[:, None]

    def tally(cells: Floats | Booleans) -> Floats:
        totals = [_total_by(places, each, weights, groups * periods) for each in cells]
        return np.reshape(totals, (-1, groups, periods))

    return tally(block.surprises != 0), tally(block.surprises)


def _total_by(labels: Integers, cells: Floats | Booleans, weights: Floats, count: int) -> Floats:
    """Of (periods, units) cells. Along an axis where labels do not vary, BLAS sums first."""
    cells = (cells @ weights)[:, None] if labels.shape[1] == 1 else cells * weights
    return sum_by(labels.ravel(), (cells.sum(axis=0) if len(labels) == 1 else cells).ravel(), count)


def _sums(
    block: Shown, means: Floats, outcome: int, response: Response, process: Process
) -> tuple[Floats, Floats, Floats, Floats | ClusterSums]:
    series, given, surprises, labels = block
    count, groups, periods = means.shape
    process = process.over(periods)
    baseline, own = process.baseline, slice(outcome, None, process.baseline.outcomes)
    later = ((0, 0), *2 * [(0, periods - response.instruments.shape[1])])
    kernels = np.pad(response.instruments, later), response.kernels(periods)[1]
    instruments, shapes = np.tile(kernels, (1, 2, 1, 1))
    outcomes = series.outcomes.copy()
    fitted = slice(outcome, process.known.size, baseline.outcomes)
    matrix, seen = baseline.covariance.matrix[fitted, fitted], series.patterns.seen[:, fitted]
    outcomes[:, fitted] -= predicted(response.confounding, surprises, matrix, seen)
    innovations = baseline.innovations(replace(series, outcomes=outcomes))
    scales = process.scales(series, innovations)[0][outcome] * process.inflation
    surprises = (surprises - means[:, labels, np.arange(periods)[:, None]]) * (surprises != 0)
    scores = baseline.covariance.whitener.T[own] @ innovations.T
    moments, (jacobian, model) = (
        np.zeros((groups, count)),
        np.zeros((2, groups, count, groups, count)),
    )
    parts = np.zeros((len(outcomes), 2, groups, count))  # Of each moment, and of its Jacobian.
    for label in np.unique(labels):
        alike = labels.shape[1] == 1
        units = slice(None) if alike else np.flatnonzero((labels == label).any(axis=0))
        patterns, weights = Patterns(series.patterns.seen[units]), series.weights[units]
        places, their_given = labels[:, units], given[..., units]
        their_surprises = surprises[..., units]
        inside, noisy = places == label, weights**2 * scales[units]
        for k in range(count):
            instrument = np.zeros((len(baseline.covariance.factor), len(weights)))
            instrument[own] = instruments[k].T @ (their_surprises[k] * inside)
            solved = patterns.scores(baseline.covariance, instrument.T)[:, own].T
            for j in range(count):
                cells = shapes[j] @ solved * their_given[j]
                jacobian[label, k, :, j] = _total_by(places, cells, weights, groups)
                noise = instruments[j] @ solved * their_surprises[j]
                model[label, k, :, j] = _total_by(places, noise, noisy, groups)
                if j == k:
                    parts[units, 1, label, k] = weights * np.sum(cells * inside, axis=0)
            each = weights * np.einsum("tn,tn->n", instrument[own], scores[:, units])
            moments[label, k], parts[units, 0, label, k] = each.sum(), each
    size = groups * count
    flat = parts.reshape(len(parts), 2 * size)
    return (
        moments.ravel(),
        jacobian.reshape(size, size),
        model.reshape(size, size),
        _products(flat) if series.clusters is None else ClusterSums.of(series.clusters, flat),
    )


def _products(parts: Floats) -> Floats:
    """From units' or clusters' parts of the moments, beside those of the Jacobian."""
    each, sizes = np.split(parts, 2, axis=1)
    return np.sum([each**2, each * sizes, sizes**2, sizes], axis=1)
