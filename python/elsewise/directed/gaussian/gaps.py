"""Means of treated outcomes less their baselines, by group, with their covariance."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Booleans, Floats, Integers, sum_by
from elsewise.data.blocks import Blocks
from elsewise.directed.gaussian.adoption import Adoption
from elsewise.directed.gaussian.conditioning import Patterns, distinct_rows, pieces, times
from elsewise.directed.gaussian.influences import Influences, rescaled, spread_of_difference
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.series import Series


@dataclass(frozen=True)
class Gaps:
    """One outcome of one block's adopters. Cells are (units, periods)."""

    series: Series
    """Their untreated cells."""
    values: Floats
    """Zero where the cell is not `seen`."""
    seen: Booleans
    """The treated cells with an outcome and a baseline."""
    exposure: Integers
    shifts: Floats
    """(units, traits, periods): the baselines' gradient in `Adoption.traits`."""
    scales: Floats
    freedom: Floats
    features: Floats
    """(units, features) that a unit's effect may vary with."""


class Grouped(NamedTuple):
    gaps: Gaps
    labels: Integers
    """(units, periods): each cell's group, or −1."""


class Means(NamedTuple):
    counts: Floats
    values: Floats
    covariance: Floats
    freedom: Floats


def conditional_variances(gaps: Gaps, weights: Floats, outcome: int, process: Process) -> Floats:
    """Of each unit's weighted sum of gaps, in units of its scale."""
    raw = _on_outcomes(gaps.series.patterns, weights[:, None], outcome, process)[:, 0]
    return np.sum(raw @ process.baseline.covariance.matrix * raw, axis=1) * process.inflation


def group_means(
    blocks: Blocks[Grouped],
    groups: int,
    outcome: int,
    process: Process,
    adoption: Adoption,
    fitted: tuple[Floats, Floats] | None = None,
) -> Means:
    """With `fitted` means and counts by exposure, the gaps are taken from those first."""
    surface, support = fitted or (np.zeros(1), np.full(1, np.inf))
    counts, totals = blocks.sum(_totals, groups, surface)
    share = (counts > 0) / np.maximum(counts, TINY)
    means = totals * share
    treated, traits, (model, model_noise, courses, slopes) = blocks.sum(
        _spread, share, means, surface, support, outcome, process
    )
    controls = process.influences(courses[:, 0], slopes)
    found = spread_of_difference(treated, controls, model, model_noise)
    # The treated differ from the units that the coefficients on the past were fitted to.
    fitting = adoption.distance * controls.products
    fitting += (1 + adoption.distance) * process.course_variance(courses[:, 1:])
    found = found.plus(rescaled(fitting, found.design_effect), process.units - 1)
    found = found.plus(traits @ adoption.covariance @ traits.T)
    return Means(counts, means, found.covariance, found.freedom)


def _at(table: Floats, exposure: Integers) -> Floats:
    return table.take(exposure, mode="clip")


def _totals(block: Grouped, groups: int, surface: Floats) -> tuple[Floats, Floats]:
    gaps, places = block.gaps, block.labels.ravel() + 1
    weights = np.broadcast_to(gaps.series.weights[:, None], gaps.values.shape)
    cells = weights, weights * (gaps.values - _at(surface, gaps.exposure))
    counts, totals = (sum_by(places, each.ravel(), groups + 1)[1:] for each in cells)
    return counts, totals


def _spread(
    block: Grouped,
    share: Floats,
    means: Floats,
    surface: Floats,
    support: Floats,
    outcome: int,
    process: Process,
) -> tuple[Influences, Floats, tuple[Floats, ...]]:
    """The adopters' influences, the means' gradient in the hidden traits, and `_by_design`."""
    (gaps, labels), groups = block, len(share)
    series, (units, _) = gaps.series, labels.shape
    places = (labels + 1 + (groups + 1) * np.arange(units)[:, None]).ravel()

    def by_unit(cells: Floats | Booleans) -> Floats:
        totals = sum_by(places, cells.ravel(), units * (groups + 1))
        return totals.reshape(units, groups + 1)[:, 1:] * share

    weights = series.weights[:, None]
    shares = by_unit(labels >= 0)
    residuals = by_unit(gaps.values - _at(surface, gaps.exposure)) - shares * means
    # A unit's residual is small by its own part in the means that it is taken from.
    by_exposure = by_unit(_at(1 / np.maximum(support, TINY), gaps.exposure))
    leverage = weights * np.maximum(shares, by_exposure / np.maximum(shares, TINY))
    treated = Influences.of(weights * residuals, weights * shares, leverage, series.clusters)
    traits = np.array([series.weights @ by_unit(each) for each in gaps.shifts.swapaxes(0, 1)]).T
    return treated, traits, _by_design(gaps, labels, share, outcome, process)


def _by_design(
    gaps: Gaps, labels: Integers, share: Floats, outcome: int, process: Process
) -> tuple[Floats, Floats, Floats, Floats]:
    """The model's covariance and its noise, and the gradients in the courses and the slopes.

    Units with the same cells in the same groups put the same weights on their outcomes.
    """
    process = process.over(labels.shape[1])
    series, matrix = gaps.series, process.baseline.covariance.matrix
    examples, kinds = distinct_rows(np.hstack([labels, series.patterns.seen]))
    sizes = series.weights**2 * gaps.scales * process.inflation
    varying = series.varying.reshape(len(kinds), series.varying.shape[1] * labels.shape[1])
    columns = [
        sizes,
        sizes**2 / gaps.freedom,
        *series.weights * np.hstack([series.constant, varying]).T,
    ]
    totals = np.array([sum_by(kinds, column, len(examples)) for column in columns])
    sizes, noises, constant, varying = np.split(totals, [1, 2, 2 + series.constant.shape[1]])
    varying = varying.reshape(series.varying.shape[1], labels.shape[1], len(examples))
    sums: list[Floats] = [np.zeros(())] * 4
    for piece in pieces(len(examples), len(share) * len(matrix)):
        chosen = examples[piece]
        weights = (labels[chosen, None] == np.arange(len(share))[:, None]) * share[:, None]
        raw = _on_outcomes(Patterns(series.patterns.seen[chosen]), weights, outcome, process)
        spread = times(raw, matrix)
        by_period = raw.reshape(*weights.shape, process.baseline.outcomes)
        parts = (
            np.tensordot(spread * sizes[0, piece, None, None], raw, ([0, 2], [0, 2])),
            noises[0, piece] @ np.sum(spread * raw, axis=2) ** 2,
            np.tensordot(constant[:, piece], raw, 1).swapaxes(0, 1),
            np.tensordot(varying[..., piece], by_period, ([2, 1], [0, 2])).swapaxes(0, 1),
        )
        sums = [total + part for total, part in zip(sums, parts, strict=True)]
    return sums[0], sums[1], sums[2], sums[3]


def _on_outcomes(patterns: Patterns, weights: Floats, outcome: int, process: Process) -> Floats:
    """From (units, sums, periods) weights on an outcome's gaps to those on the unit's cells."""
    covariance = process.baseline.covariance
    raw = np.zeros((*weights.shape[:2], len(covariance.factor)))
    raw[..., outcome :: process.baseline.outcomes] = weights
    return raw - patterns.scores(covariance, times(raw, covariance.matrix))
