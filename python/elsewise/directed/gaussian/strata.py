"""Period effects of its own for each label of one or more columns, which add up across columns.

They are too many for the baseline's dense equations, so they are found by conjugate gradients and
taken from the data first. A table of them is (labels, cells), and all columns' labels share it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from elsewise.base.arrays import TINY, Booleans, Floats, Integers, Keys
from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid
from elsewise.directed.gaussian.conditioning import Covariance, Patterns

_TOLERANCE = 1e-14  # Of the mean squared step, in standard errors.
_MOST_STEPS = 200


@dataclass(frozen=True)
class Strata:
    labels: Keys
    """In order."""
    effects: Floats
    """(labels, model columns, periods): how far each lies from the period's effect."""
    counts: Floats
    """(labels, outcomes, periods): the weight of the units whose outcomes inform those."""
    concentration: Floats
    """One over their effective number, or zero if there are none."""

    @classmethod
    def learn(
        cls, grids: Blocks[Grid], means: Floats, outcomes: int, columns: Sequence[int]
    ) -> Strata:
        """Of the `columns` by least squares, about their (model columns, periods) `means`."""
        labels = np.unique(np.concatenate(grids.sum(_labels)))
        nothing = np.zeros((len(labels), outcomes, means.shape[1]))
        strata = cls(labels, np.zeros((len(labels), *means.shape)), nothing, nothing)
        if columns:
            effects = least_squares(grids.map(strata._regression, means, list(columns)))
            strata.effects[:, columns] = effects.reshape(len(labels), len(columns), -1)
        return strata

    def for_outcome(self, outcome: int) -> Strata:
        """With that outcome in the place of the first, and as the only one."""
        effects = self.effects.copy()
        effects[:, 0] = effects[:, outcome]
        counts, concentration = self.counts[:, [outcome]], self.concentration[:, [outcome]]
        return Strata(self.labels, effects, counts, concentration)

    def leverage(self, outcome: int, columns: int) -> float:
        """A unit's mean share of its strata, over those with others in them, in so many columns."""
        shared = self.concentration[:, outcome] * (self.concentration[:, outcome] < 1 - 1e-9)
        weights = self.counts[:, outcome] * (shared > 0)
        return min(columns * float(np.vdot(weights, shared) / (weights.sum() + TINY)), 0.9)

    def places(self, grid: Grid) -> Integers:
        """(units, columns of labels)."""
        assert grid.strata is not None
        return np.searchsorted(self.labels, grid.strata.T).clip(max=len(self.labels) - 1)

    def count_unknown(self, grid: Grid) -> int:
        """The units with a label that was not fitted."""
        assert grid.strata is not None
        return int(np.isin(grid.strata, self.labels, invert=True).any(axis=0).sum())

    def at(self, table: Floats, grid: Grid) -> Floats:
        """(columns of labels, ..., periods, units). Later periods keep the last fitted one's."""
        table = table.take(np.arange(grid.periods), axis=-1, mode="clip")
        return np.moveaxis(table[self.places(grid)], 0, -1)

    def offsets(self, grid: Grid, columns: Sequence[int]) -> Floats:
        """(columns, periods, units)."""
        return self.at(self.effects[:, columns], grid).sum(axis=0)

    def removed(self, grid: Grid) -> Grid:
        return replace(grid, values=grid.values - self.offsets(grid, range(len(grid.values))))

    def left_of(self, grid: Grid, means: Floats) -> Floats:
        """Each model column's sum of squares, once these effects and its `means` are taken out."""
        return np.nansum((self.removed(grid).values - means[..., None]) ** 2 * grid.weights, (1, 2))

    def known(self, grid: Grid, outcome: int) -> Booleans:
        """(periods, units): where each of a unit's strata has an outcome to tell its effect."""
        return np.logical_and.reduce(self.at(self.counts[:, outcome], grid) > 0)

    def _regression(self, grid: Grid, means: Floats, columns: list[int]) -> Regression:
        values = (grid.values[columns] - means[columns, :, None]).reshape(-1, grid.units).T
        members = membership(self.places(grid), len(self.labels))
        return Regression(members, grid.weights, Patterns(~np.isnan(values)), np.nan_to_num(values))


class Regression(NamedTuple):
    """Of one block's (units, cells) values on its strata."""

    members: sparse.csr_array
    weights: Floats
    patterns: Patterns
    values: Floats

    def counts(self, power: int = 1) -> Floats:
        return self.members.T @ (self.patterns.seen * self.weights[:, None] ** power)

    def scores(self, covariance: Covariance | None, effects: Floats | None = None) -> Floats:
        """Each label's total, of the values or else of what the `effects` add to them."""
        values = self.values if effects is None else self.members @ effects
        if covariance is None:
            return self.members.T @ (values * self.patterns.seen * self.weights[:, None])
        return self.members.T @ (self.patterns.scores(covariance, values) * self.weights[:, None])


def membership(places: Integers, labels: int) -> sparse.csr_array:
    """(units, labels): a one for each of a unit's strata."""
    starts = np.arange(0, places.size + 1, places.shape[1])
    return sparse.csr_array((np.ones(places.size), places.ravel(), starts), (len(places), labels))


def least_squares(
    blocks: Blocks[Regression], covariance: Covariance | None = None, tolerance: float = _TOLERANCE
) -> Floats:
    """Generalised, if given the cells' covariance.

    Each step is preconditioned by the strata's mean innovations, which are the answer itself for
    one column of labels, if no unit is seen again after a blank.
    """
    counts, left = blocks.sum(Regression.counts), blocks.sum(Regression.scores, covariance)
    counts = np.where(counts > 0, counts, counts.max(axis=1, keepdims=True) + TINY)
    factor = np.eye(counts.shape[1]) if covariance is None else covariance.factor

    def means(scores: Floats) -> Floats:
        return scores @ factor / counts @ factor.T

    effects, direction = np.zeros(counts.shape), means(left)
    size = np.vdot(left, direction)
    for _ in range(_MOST_STEPS):
        if size <= tolerance * counts.size:
            break
        change = blocks.sum(Regression.scores, covariance, direction)
        step = size / np.vdot(direction, change)
        effects += step * direction
        left -= step * change
        before, size = size, np.vdot(left, steepest := means(left))
        direction = steepest + size / before * direction
    return effects


def _labels(grid: Grid) -> list[Keys]:
    assert grid.strata is not None
    return [np.unique(grid.strata)]
