"""Means of treated outcomes less their baselines, by group, with their covariance."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Booleans, Floats, Integers, Keys, sum_by
from elsewise.base.keys import mix
from elsewise.data.blocks import Blocks, add
from elsewise.directed.gaussian.adoption import Adoption, Shifts
from elsewise.directed.gaussian.conditioning import Patterns, pieces, times, totals_by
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
    """Zero where the cell is not seen."""
    kinds: Integers
    """Units are of a kind if they adopt together and see the same cells, before and after."""
    examples: Integers
    seen: Booleans
    """(kinds, periods), as is the exposure: the treated cells with an outcome and a baseline."""
    exposure: Integers
    shifts: Shifts
    """The baselines' gradient in `Adoption.traits`, on this outcome's cells."""
    scales: Floats
    freedom: Floats
    features: Floats
    """(units, features) that a unit's effect may vary with."""
    keys: Keys


class Grouped(NamedTuple):
    """Gaps whose units are of a kind only if their cells fall in the same groups too."""

    gaps: Gaps
    labels: Integers
    """(kinds, periods): each cell's group, or −1."""
    totals: Floats
    """(units, groups): of the gaps."""

    @classmethod
    def of(cls, gaps: Gaps, labels: Integers, groups: int) -> Grouped:
        return cls(gaps, labels, _by_group(labels, groups, gaps.values, gaps.kinds))

    def by_kind(self, cells: Floats | Booleans) -> Floats:
        """From (kinds, periods) cells to their (kinds, groups) totals."""
        return _by_group(self.labels, self.totals.shape[1], cells)

    def parts(self, share: Floats, totals: Floats) -> Floats:
        """From (kinds, groups) totals to each unit's part in means where a cell weighs `share`."""
        return (totals * share).take(self.gaps.kinds, axis=0) * self.gaps.series.weights[:, None]


def _by_group(
    labels: Integers, groups: int, cells: Floats | Booleans, kinds: Integers | None = None
) -> Floats:
    places = labels + 1 if kinds is None else (labels + 1).take(kinds, axis=0)
    places += (groups + 1) * np.arange(len(cells))[:, None]
    totals = sum_by(places.ravel(), cells.ravel(), len(cells) * (groups + 1))
    return totals.reshape(len(cells), groups + 1)[:, 1:]


class Means(NamedTuple):
    counts: Floats
    values: Floats
    covariance: Floats
    freedom: Floats


def conditional_variances(gaps: Gaps, weights: Floats, outcome: int, process: Process) -> Floats:
    """Of each kind's weighted sum of gaps, in units of a unit's scale."""
    patterns = Patterns(gaps.series.patterns.seen[gaps.examples])
    raw = _on_outcomes(patterns, weights[:, None], outcome, process)[:, 0]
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
    traits: Floats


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
        treated, by_cohort, sums = blocks.sum(self._sums, share, totals * share)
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
        found = found.plus(model.traits @ adoption.covariance @ model.traits.T)
        return Means(counts, totals * share, found.covariance, found.freedom)

    def _expected(self, block: Grouped) -> Floats:
        return block.by_kind(self.fitted.means.take(block.gaps.exposure, mode="clip"))

    def _totals(self, block: Grouped) -> tuple[Floats, Floats]:
        weights = block.gaps.series.weights
        sizes = sum_by(block.gaps.kinds, weights, len(block.labels))
        totals = np.dot(weights, block.totals) - sizes @ self._expected(block)
        return sizes @ block.by_kind(block.labels >= 0), totals

    def _sums(
        self, block: Grouped, share: Floats, means: Floats
    ) -> tuple[Influences, Floats, _Modelled]:
        """The adopters' influences, and each cohort's shares."""
        gaps, labels, totals = block
        series, counts = gaps.series, block.by_kind(labels >= 0)
        expected = (self._expected(block) + counts * means).take(gaps.kinds, axis=0)
        residuals = (totals - expected) * np.outer(series.weights, share)
        # A unit has a part in its group's mean, and in the fitted means of its exposures.
        in_fitted = block.by_kind(
            1 / self.fitted.counts.clip(TINY).take(gaps.exposure, mode="clip")
        )
        own = counts * share
        leverage = block.parts(np.ones(1), np.maximum(own, in_fitted / counts.clip(TINY)))
        sizes = (sum_by(gaps.kinds, series.weights**k, len(labels))[:, None] for k in (1, 2))
        return (
            Influences.of(residuals, block.parts(share, counts), leverage, series.clusters),
            (gaps.exposure == 0).T @ np.array([size * own**k for k, size in enumerate(sizes, 1)]),
            self._modelled(block, share, self.process.over(labels.shape[1])),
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
        shares = block.parts(share, block.by_kind(block.labels >= 0))
        own = self.process.baseline.outcomes
        units = block.gaps.keys if series.clusters is None else series.clusters
        concentration = series.strata.concentration[..., self.outcome :: own].swapaxes(0, 1)
        for labels, cells in zip(
            series.strata.places.T.astype(np.uint64), concentration, strict=True
        ):
            totals = _by_group(block.labels, self.groups, cells, block.gaps.kinds)
            values = np.hstack([shares, totals * np.outer(series.weights, share)])
            sums.append(
                (ClusterSums.of(labels, values), ClusterSums.of(units + mix(labels), values))
            )
        return tuple(sums)

    def _modelled(self, block: Grouped, share: Floats, process: Process) -> _Modelled:
        """Units of a kind put the same weights on their outcomes."""
        (gaps, labels, _), baseline = block, process.baseline
        series, matrix, examples = gaps.series, baseline.covariance.matrix, gaps.examples

        def by_kind(values: Floats) -> Floats:
            """From (units, ...) to (..., kinds)."""
            return np.moveaxis(totals_by(gaps.kinds, len(examples), values), 0, -1)

        scales = series.weights**2 * gaps.scales * process.inflation
        sizes, noises = by_kind(np.column_stack([scales, scales**2 / gaps.freedom]))
        constant = by_kind(series.weights[:, None] * series.constant)
        varying = by_kind(series.weights[:, None, None] * series.varying)
        hazards = by_kind(series.weights[:, None] * gaps.shifts.hazards)
        shocks = self.shocks.covariance(process) if self.shocks.excess else None

        def modelled(piece: slice) -> _Modelled:
            chosen = examples[piece]
            weights = (labels[piece, None] == np.arange(self.groups)[:, None]) * share[:, None]
            patterns = Patterns(series.patterns.seen[chosen])
            raw = _on_outcomes(patterns, weights, self.outcome, process)
            spread, sized = times(raw, matrix), raw * sizes[piece, None, None]
            covariance = np.tensordot(spread, sized, ([0, 2], [0, 2]))
            by_period = raw.reshape(*weights.shape, baseline.outcomes)
            shifts = gaps.shifts.unexplained[gaps.shifts.patterns[chosen]]
            shifts *= constant[0, piece, None, None]
            shifts += np.tensordot(hazards[:, piece].T, gaps.shifts.by_hazard, 1)
            return _Modelled(
                covariance,
                noises[piece] @ np.sum(spread * raw, axis=2) ** 2,
                0 * covariance
                if shocks is None
                else np.tensordot(times(raw, shocks), sized, ([0, 2], [0, 2])),
                np.tensordot(constant[:, piece], raw, 1).swapaxes(0, 1),
                np.tensordot(varying[..., piece], by_period, ([2, 1], [0, 2])).swapaxes(0, 1),
                np.tensordot(weights, shifts, ([0, 2], [0, 2])),
            )

        return reduce(add, map(modelled, pieces(len(examples), self.groups * len(matrix))))


def _on_outcomes(patterns: Patterns, weights: Floats, outcome: int, process: Process) -> Floats:
    """From (units, sums, periods) weights on an outcome's gaps to those on the unit's cells."""
    covariance = process.baseline.covariance
    raw = np.zeros((*weights.shape[:2], len(covariance.factor)))
    raw[..., outcome :: process.baseline.outcomes] = weights
    return raw - patterns.scores(covariance, times(raw, covariance.matrix))
