"""Means of treated outcomes less their baselines, by group, with their covariance."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Booleans, Floats, Integers, Keys, sum_by
from elsewise.base.keys import mix
from elsewise.data.blocks import Blocks, add
from elsewise.directed.gaussian.adoption import Adoption
from elsewise.directed.gaussian.conditioning import Patterns, distinct_rows, pieces, times
from elsewise.directed.gaussian.influences import Influences, rescaled, spread_of_difference
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.series import Series
from elsewise.directed.gaussian.shocks import Shocks
from elsewise.solve.variance import ClusterSums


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
    keys: Keys


class Grouped(NamedTuple):
    gaps: Gaps
    labels: Integers
    """(units, periods): each cell's group, or −1."""

    def by_unit(self, share: Floats, cells: Floats | Booleans) -> Floats:
        """(units, groups): each unit's part in the cells' means, where one weighs a `share`."""
        units, width = len(self.labels), len(share) + 1
        places = self.labels + 1 + width * np.arange(units)[:, None]
        totals = sum_by(places.ravel(), cells.ravel(), units * width).reshape(units, width)
        return totals[:, 1:] * share * self.gaps.series.weights[:, None]


class Means(NamedTuple):
    counts: Floats
    values: Floats
    covariance: Floats
    freedom: Floats


def conditional_variances(gaps: Gaps, weights: Floats, outcome: int, process: Process) -> Floats:
    """Of each unit's weighted sum of gaps, in units of its scale."""
    raw = _on_outcomes(gaps.series.patterns, weights[:, None], outcome, process)[:, 0]
    return np.sum(raw @ process.baseline.covariance.matrix * raw, axis=1) * process.inflation


class Fitted(NamedTuple):
    """Means by exposure that are taken from the gaps first, and the counts behind them."""

    means: Floats
    counts: Floats


UNFITTED = Fitted(np.zeros(1), np.full(1, np.inf))


class _Modelled(NamedTuple):
    """What follows for the means from the weights that they put on the adopters' outcomes."""

    covariance: Floats
    noise: Floats
    shared: Floats
    """The covariance, had each unit the shocks of a cohort."""
    courses: Floats
    """The gradient in those, and then in the slopes."""
    slopes: Floats


@dataclass(frozen=True)
class GroupMeans:
    groups: int
    outcome: int
    process: Process
    adoption: Adoption
    shocks: Shocks
    fitted: Fitted

    def of(self, blocks: Blocks[Grouped]) -> Means:
        process, adoption = self.process, self.adoption
        counts, totals = blocks.sum(self._totals)
        share = (counts > 0) / np.maximum(counts, TINY)
        treated, traits, by_cohort, sums = blocks.sum(self._sums, share, totals * share)
        model = _Modelled(*sums)
        controls = process.influences(model.courses[:, 0], model.slopes)
        found = spread_of_difference(treated, controls, model.covariance, model.noise)
        # The treated differ from the units that the coefficients on the past were fitted to.
        fitting = adoption.distance * controls.products
        fitting += (1 + adoption.distance) * process.course_variance(model.courses[:, 1:])
        found = found.plus(rescaled(fitting, found.design_effect), process.units - 1)
        # The rest is in proportion to the adopters' variance. The controls have shocks too.
        others = controls.products.diagonal() / model.covariance.diagonal().clip(TINY)
        if process.covariates.strata:
            by_strata = self._by_strata(blocks, share, found.trust) / treated.concentration.clip(
                TINY
            )
            # Each column's effects hold the period effects, which have been counted.
            more = (by_strata - others).clip(0).sum(axis=0) * found.design_effect
            found = found.plus(rescaled(model.covariance, more), process.units - 1)
        shared = rescaled(model.shared, self.shocks.reach(*by_cohort) * (1 + others))
        found = found.plus(shared, self.shocks.freedom)
        found = found.plus(traits @ adoption.covariance @ traits.T)
        return Means(counts, totals * share, found.covariance, found.freedom)

    def _residuals(self, gaps: Gaps) -> Floats:
        return gaps.values - self.fitted.means.take(gaps.exposure, mode="clip")

    def _totals(self, block: Grouped) -> tuple[Floats, Floats]:
        gaps, places = block.gaps, block.labels.ravel() + 1
        weights = np.broadcast_to(gaps.series.weights[:, None], gaps.values.shape)
        cells = weights, weights * self._residuals(gaps)
        counts, totals = (sum_by(places, each.ravel(), self.groups + 1)[1:] for each in cells)
        return counts, totals

    def _sums(
        self, block: Grouped, share: Floats, means: Floats
    ) -> tuple[Influences, Floats, Floats, _Modelled]:
        """The adopters' influences, the gradient in the hidden traits, and each cohort's shares."""
        (gaps, labels), by_unit = block, partial(block.by_unit, share)
        series, periods = gaps.series, labels.shape[1]
        shares = by_unit(labels >= 0)
        residuals = by_unit(self._residuals(gaps)) - shares * means
        # A unit has a part in its group's mean, and in the fitted means of its exposures.
        in_fitted = by_unit(1 / self.fitted.counts.clip(TINY).take(gaps.exposure, mode="clip"))
        leverage = np.maximum(shares, series.weights[:, None] * in_fitted / shares.clip(TINY))
        cohorts = 1.0 * (gaps.exposure == 0).T
        return (
            Influences.of(residuals, shares, leverage, series.clusters),
            np.array([by_unit(each).sum(axis=0) for each in gaps.shifts.swapaxes(0, 1)]).T,
            cohorts @ np.array([shares, shares**2]),
            self._modelled(block, share, self.process.over(periods)),
        )

    def _by_strata(self, blocks: Blocks[Grouped], share: Floats, trust: Floats) -> Floats:
        """(columns of labels, groups): the variance from their effects, in that of one unit's gap.

        An adopter's residual holds its own stratum's error, so a sandwich has that part already.
        """

        def products(sums: ClusterSums) -> Floats:
            return np.einsum("ij,ij->j", *np.split(sums.totals, 2, axis=1))

        columns = blocks.sum(self._stratum_sums, share)
        return np.array([products(whole) - trust * products(own) for whole, own in columns])

    def _stratum_sums(
        self, block: Grouped, share: Floats
    ) -> tuple[tuple[ClusterSums, ClusterSums], ...]:
        """For each column, the shares beside those times their controls' concentration.

        They are summed by stratum, and by stratum and independent unit.
        """
        series, sums = block.gaps.series, []
        assert series.strata is not None
        shares, own = block.by_unit(share, block.labels >= 0), self.process.baseline.outcomes
        units = block.gaps.keys if series.clusters is None else series.clusters
        concentration = series.strata.concentration[..., self.outcome :: own].swapaxes(0, 1)
        for labels, cells in zip(
            series.strata.places.T.astype(np.uint64), concentration, strict=True
        ):
            values = np.hstack([shares, block.by_unit(share, cells)])
            sums.append(
                (ClusterSums.of(labels, values), ClusterSums.of(units + mix(labels), values))
            )
        return tuple(sums)

    def _modelled(self, block: Grouped, share: Floats, process: Process) -> _Modelled:
        """Units with the same cells in the same groups put the same weights on their outcomes."""
        (gaps, labels), baseline = block, process.baseline
        series, matrix = gaps.series, baseline.covariance.matrix
        examples, kinds = distinct_rows(np.hstack([labels, series.patterns.seen]))

        def by_kind(values: Floats) -> Floats:
            """From (units, ...) to (..., kinds)."""
            columns = values.reshape(len(kinds), math.prod(values.shape[1:])).T
            totals = [sum_by(kinds, column, len(examples)) for column in columns]
            return np.reshape(totals, (*values.shape[1:], len(examples)))

        scales = series.weights**2 * gaps.scales * process.inflation
        sizes, noises = by_kind(scales), by_kind(scales**2 / gaps.freedom)
        constant = by_kind(series.weights[:, None] * series.constant)
        varying = by_kind(series.weights[:, None, None] * series.varying)
        shocks = self.shocks.covariance(process) if self.shocks.excess else None

        def modelled(piece: slice) -> _Modelled:
            chosen = examples[piece]
            weights = (labels[chosen, None] == np.arange(self.groups)[:, None]) * share[:, None]
            patterns = Patterns(series.patterns.seen[chosen])
            raw = _on_outcomes(patterns, weights, self.outcome, process)
            spread, sized = times(raw, matrix), raw * sizes[piece, None, None]
            covariance = np.tensordot(spread, sized, ([0, 2], [0, 2]))
            by_period = raw.reshape(*weights.shape, baseline.outcomes)
            return _Modelled(
                covariance,
                noises[piece] @ np.sum(spread * raw, axis=2) ** 2,
                0 * covariance
                if shocks is None
                else np.tensordot(times(raw, shocks), sized, ([0, 2], [0, 2])),
                np.tensordot(constant[:, piece], raw, 1).swapaxes(0, 1),
                np.tensordot(varying[..., piece], by_period, ([2, 1], [0, 2])).swapaxes(0, 1),
            )

        return reduce(add, map(modelled, pieces(len(examples), self.groups * len(matrix))))


def _on_outcomes(patterns: Patterns, weights: Floats, outcome: int, process: Process) -> Floats:
    """From (units, sums, periods) weights on an outcome's gaps to those on the unit's cells."""
    covariance = process.baseline.covariance
    raw = np.zeros((*weights.shape[:2], len(covariance.factor)))
    raw[..., outcome :: process.baseline.outcomes] = weights
    return raw - patterns.scores(covariance, times(raw, covariance.matrix))
