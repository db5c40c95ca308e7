"""A grid as the baseline reads it: a row a unit, whose cells are its outcomes period by period."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from elsewise.base.arrays import TINY, Booleans, Floats, Integers, Keys
from elsewise.base.caching import cached_property
from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid
from elsewise.directed.gaussian.conditioning import Patterns
from elsewise.directed.gaussian.strata import Strata
from elsewise.directed.spans import Spans
from elsewise.directed.tenure_curves import at_ages

_LEAST_SPREAD = 1e-6  # Of a covariate's unit means, in its standard deviations.
_FEW_CELLS = 2**16


def by_unit(cells: NDArray[Any]) -> NDArray[Any]:
    """From (outcomes, periods, units) to (units, cells)."""
    return cells.T.reshape(cells.shape[2], cells.shape[0] * cells.shape[1]).copy()


def by_outcome(rows: NDArray[Any], outcomes: int) -> NDArray[Any]:
    """From (..., units, cells) to (..., outcomes, periods, units)."""
    return rows.reshape(*rows.shape[:-1], rows.shape[-1] // outcomes, outcomes).swapaxes(-1, -3)


class Stratified(NamedTuple):
    """The strata of a block's units."""

    places: Integers
    """(units, columns of labels)."""
    offsets: Floats
    """(units, cells), as is the leverage."""
    leverage: Floats
    concentration: Floats
    """(units, columns of labels, cells)."""

    @classmethod
    def of(cls, strata: Strata, grid: Grid, seen: Booleans) -> Stratified:
        shares = np.sum(grid.weights / strata.at(strata.counts, grid).clip(TINY), axis=0)
        return cls(
            strata.places(grid),
            by_unit(strata.offsets(grid, range(len(seen)))),
            by_unit(shares.clip(max=1) * seen),
            np.stack([by_unit(each) for each in strata.at(strata.concentration, grid)], axis=1),
        )


class Band(NamedTuple):
    units: Integers
    cells: slice
    series: Series
    """Of those units and cells alone."""


@dataclass(frozen=True)
class Series:
    """One block's units, a row each."""

    patterns: Patterns
    weights: Floats
    outcomes: Floats
    """(units, cells), zero where they are unseen."""
    varying: Floats
    """(units, covariates, periods)."""
    constant: Floats
    """(units, 1 + covariates): a one, and the unit's standardised mean of each covariate."""
    clusters: Keys | None = field(default=None, kw_only=True)
    strata: Stratified | None = field(default=None, kw_only=True)
    """Their effects have been taken from the outcomes and the varying covariates."""

    @property
    def offsets(self) -> Floats | float:
        """What the strata add to each cell."""
        return 0.0 if self.strata is None else self.strata.offsets

    def counts(self, outcomes: int) -> Floats:
        """(outcomes, units): how many cells are seen."""
        examples, labels = self.patterns.distinct
        return by_outcome(self.patterns.seen[examples], outcomes).sum(axis=1, dtype=float)[
            :, labels
        ]

    def leverage(self, outcomes: int) -> Floats:
        """(outcomes, units): the share of a unit's variance that its strata's effects take."""
        if self.strata is None:
            return np.zeros((outcomes, len(self.weights)))
        taken, seen = (by_outcome(c, outcomes) for c in (self.strata.leverage, self.patterns.seen))
        return taken.sum(axis=1) / seen.sum(axis=1).clip(1)

    def compressed(self) -> Series:
        """Serves for sums of products, with the weights already applied."""
        arrays = self.outcomes, self.varying, self.constant
        patterns, counts, rows = self.patterns.compress(
            self.weights, lambda units: [array[units] for array in arrays]
        )
        return Series(patterns, counts, *rows)

    def take(self, units: Any) -> Series:
        arrays = self.weights, self.outcomes, self.varying, self.constant
        clusters = None if self.clusters is None else self.clusters[units]
        patterns = Patterns(self.patterns.seen[units])
        strata = self.strata and Stratified(*(array[units] for array in self.strata))
        return Series(patterns, *(a[units] for a in arrays), clusters=clusters, strata=strata)

    @cached_property
    def bands(self) -> list[Band]:
        """So that sums over a ragged panel skip the periods in which a set of units has no cell."""
        units, _, periods = self.varying.shape
        outcomes = self.outcomes.shape[1] // periods
        spans = Spans.of(np.logical_or.reduce(by_outcome(self.patterns.seen, outcomes)))
        if spans.order is None:
            return [Band(np.arange(units), slice(0, periods * outcomes), replace(self))]
        bands = []
        for members, span in (each for each in spans.bands() if each[1].start < each[1].stop):
            cells = slice(span.start * outcomes, span.stop * outcomes)
            own = self.outcomes[members, cells], self.varying[members, :, span]
            patterns, weights = Patterns(self.patterns.seen[members, cells]), self.weights[members]
            series = Series(patterns, weights, *own, self.constant[members])
            bands.append(Band(members, cells, series))
        return bands

    def regressors(self) -> Floats:
        """(units, covariates × outcomes, cells): each covariate in each outcome's cells."""
        units, covariates, periods = self.varying.shape
        outcomes = self.outcomes.shape[1] // periods
        spread = self.varying[:, :, None, :, None] * np.eye(outcomes)[:, None]
        return spread.reshape(units, covariates * outcomes, periods * outcomes)


def compressed(series: Blocks[Series]) -> Blocks[Series]:
    """In one block if that leaves little, as a round of EM then costs by the block."""
    return series.map(Series.compressed).regrouped(_joined_if_small)


def _joined_if_small(blocks: list[Series]) -> list[Series]:
    if len(blocks) < 2 or sum(each.outcomes.size for each in blocks) > _FEW_CELLS:
        return blocks
    arrays = ((s.patterns.seen, s.weights, s.outcomes, s.varying, s.constant) for s in blocks)
    seen, *rest = map(np.concatenate, zip(*arrays, strict=True))
    return [Series(Patterns(seen), *rest)]


@dataclass(frozen=True)
class Covariates:
    """Model columns. One that varies within units has a slope, and its unit means a course."""

    varying: tuple[int, ...]
    constant: tuple[int, ...]
    centre: Floats
    scale: Floats
    strata: Strata | None = None
    tenure_curves: Floats | None = None
    """If units enter late. In a series they come after the covariates that vary."""

    @classmethod
    def learn(cls, pilot: Grid, varying: tuple[int, ...], columns: range) -> Covariates:
        means = _unit_means(pilot, tuple(columns))
        centre = np.average(means, 0, pilot.weights) if len(columns) else np.empty(0)
        scale = np.sqrt(pilot.weights @ (means - centre) ** 2 / pilot.weights.sum())
        kept = scale > _LEAST_SPREAD
        return cls(varying, tuple(np.compress(kept, columns).tolist()), centre[kept], scale[kept])

    def series(self, grid: Grid, outcomes: Floats, seen: Booleans) -> Series:
        """With these (outcomes, periods, units) cells."""
        constant = (_unit_means(grid, self.constant) - self.centre) / self.scale
        varying = grid.filled[list(self.varying)] if self.varying else grid.values[:0]
        strata = None
        if self.strata:
            strata = Stratified.of(self.strata, grid, seen)
            outcomes = outcomes - by_outcome(strata.offsets, len(seen))
            varying = varying - self.strata.offsets(grid, list(self.varying))
        if self.tenure_curves is not None:
            varying = np.concatenate([varying, at_ages(self.tenure_curves, grid.age)])
        return Series(
            Patterns(by_unit(seen)),
            grid.weights,
            by_unit(np.where(seen, outcomes, 0.0)),
            varying.transpose(2, 0, 1),
            np.column_stack([np.ones(grid.units), constant]),
            clusters=grid.clusters,
            strata=strata,
        )

    def for_outcome(self, outcome: int) -> Covariates:
        """For series of that outcome alone."""
        return replace(self, strata=self.strata and self.strata.for_outcome(outcome))


def _unit_means(grid: Grid, columns: tuple[int, ...]) -> Floats:
    return np.reshape([grid.unit_mean(c) for c in columns], (len(columns), grid.units)).T
