"""How far groups of cells depart from the shared response, by one step of g-estimation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Floats, Integers, sum_by
from elsewise.data.blocks import Blocks
from elsewise.directed.gaussian.conditioning import Patterns
from elsewise.directed.gaussian.influences import blended_freedom, trust_in
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.response import Response
from elsewise.directed.gaussian.series import Series
from elsewise.solve.variance import ClusterSums

_PRIOR_UNITS = 5  # A group's own mean surprise in a period counts fully once it has many more.


class Shown(NamedTuple):
    """One block less its shared responses, with series as `Response.split` gives them."""

    series: Series
    given: Floats
    surprises: Floats
    labels: Integers
    """(units, periods)."""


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
    periods, weights = block.labels.shape[1], block.series.weights[:, None]
    places = (block.labels * periods + np.arange(periods)).ravel()

    def tally(cells: Floats) -> Floats:
        totals = [
            sum_by(places, (weights * c).ravel(), groups * periods) for c in cells.swapaxes(0, 1)
        ]
        return np.reshape(totals, (-1, groups, periods))

    return tally(1.0 * (block.surprises != 0)), tally(block.surprises)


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
    outcomes[:, own] -= np.tensordot(
        surprises[:, : count // 2], np.pad(response.confounding, later), 2
    )
    scores = baseline.scores(replace(series, outcomes=outcomes))
    scales = (
        process.scales(series, scores @ process.baseline.covariance.factor)[0][outcome]
        * process.inflation
    )
    surprises = (surprises - means[:, labels, np.arange(periods)].swapaxes(0, 1)) * (surprises != 0)
    moments, (jacobian, model) = (
        np.zeros((groups, count)),
        np.zeros((2, groups, count, groups, count)),
    )
    parts = np.zeros((len(labels), 2, groups, count))  # Of each moment, and of its Jacobian.
    for label in np.unique(labels):
        units = np.flatnonzero((inside := labels == label).any(axis=1))
        patterns, weights, places = (
            Patterns(series.patterns.seen[units]),
            series.weights[units],
            labels[units].ravel(),
        )
        for k in range(count):
            instrument = np.zeros((len(units), scores.shape[1]))
            instrument[:, own] = surprises[units, k] * inside[units] @ instruments[k]
            solved = patterns.scores(baseline.covariance, instrument)[:, own] * weights[:, None]
            for j in range(count):
                cells = solved @ shapes[j].T * given[units, j]
                jacobian[label, k, :, j] = sum_by(places, cells.ravel(), groups)
                noise = (
                    solved
                    @ instruments[j].T
                    * surprises[units, j]
                    * (weights * scales[units])[:, None]
                )
                model[label, k, :, j] = sum_by(places, noise.ravel(), groups)
                if j == k:
                    sizes = np.sum(cells * inside[units], axis=1)
            each = weights * np.sum(instrument * scores[units], axis=1)
            moments[label, k] = each.sum()
            parts[units, 0, label, k], parts[units, 1, label, k] = each, sizes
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
