"""Taking unit and period effects out of a panel by least squares, whatever its pattern of gaps.

Cells are (..., periods, units), and `used` is a (periods, units) mask. Others may hold anything.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from elsewise.base.arrays import Booleans, Floats, Integers, sum_by


def demean(cells: Floats, used: Booleans, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """The residuals, which are zero where unused, and the (..., periods) period effects.

    `weights` are the units'. The period effects have a mean of zero.
    """
    rows, residuals = Rows.of(used), np.zeros(cells.shape)
    residuals[..., used], effects = rows.demean(rows.take(cells), weights)
    return residuals, effects


@dataclass(frozen=True)
class Rows:
    """The used cells alone, so that work follows their number. Values are (..., rows)."""

    used: Booleans
    periods: Integers
    units: Integers

    @classmethod
    def of(cls, used: Booleans) -> Rows:
        return cls(used, *np.nonzero(used))

    @property
    def transposed(self) -> Rows:
        """With the units for periods, and the periods for units."""
        return Rows(self.used.T, self.units, self.periods)

    def take(self, cells: Floats, lag: int = 0) -> Floats:
        return cells[..., self.periods - lag, self.units]

    def by_unit(self, values: Floats) -> Floats:
        """(..., units) totals."""
        units, shape = self.used.shape[1], values.shape[:-1]
        totals = [sum_by(self.units, values[place], units) for place in np.ndindex(shape)]
        return np.reshape(totals, (*shape, units))

    def unit_means(self, values: Floats) -> Floats:
        return self.by_unit(values) / np.bincount(self.units, minlength=self.used.shape[1]).clip(1)

    def within_units(self, values: Floats) -> Floats:
        return values - self.unit_means(values).take(self.units, axis=-1)

    def demean(self, values: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        used, other = self.used, self.transposed
        if weights is None and len(used) > used.shape[1]:  # Solves for the shorter side's effects.
            residuals, units = other.demean(values)
            effects = other.unit_means(values - units.take(self.units, axis=-1))
            present = used.any(axis=1)
            effects -= effects.sum(axis=-1, keepdims=True) / max(present.sum(), 1)
            return residuals, effects * present
        weights = np.ones(used.shape[1]) if weights is None else weights
        totals = other.by_unit(self.within_units(values) * weights[self.units])
        effects = PeriodEquations.of(totals, used, weights).solve()
        return self.within_units(values - effects.take(self.periods, axis=-1)), effects


def less_unit_means(cells: Floats, used: Booleans) -> tuple[Floats, Floats]:
    """The cells less their unit's mean, and zero where unused; and the (..., units) means."""
    if used.all():
        means = cells.mean(axis=-2)
        return cells - means[..., None, :], means
    within = np.where(used, cells, 0.0)
    means = within.sum(axis=-2) / used.sum(axis=0).clip(1)
    within -= means[..., None, :]
    within *= used
    return within, means


@dataclass(frozen=True)
class PeriodEquations:
    """The period effects' normal equations, with the unit effects eliminated. Blocks' add up.

    The columns' cross-products after demeaning are those within units less `solve() @ totals.T`.
    """

    totals: Floats
    """(..., periods): the weighted sums of the cells less their unit's mean."""
    balanced: float
    """The weight of the blocks without gaps, whose part of the matrix is a multiple of I − 1/T."""
    matrix: Floats | float
    """The other blocks' part, or zero if there are none."""

    @classmethod
    def of(cls, totals: Floats, used: Booleans, weights: Floats) -> PeriodEquations:
        if used.all():
            return cls(totals, float(weights.sum()), 0.0)
        root = used * np.sqrt(weights / used.sum(axis=0).clip(1))
        return cls(totals, 0.0, np.diag(used @ weights) - root @ root.T)

    def __add__(self, other: PeriodEquations) -> PeriodEquations:
        return PeriodEquations(
            self.totals + other.totals, self.balanced + other.balanced, self.matrix + other.matrix
        )

    def solve(self) -> Floats:
        """The period effects, which sum to zero over each set of periods that units connect."""
        if not isinstance(self.matrix, np.ndarray):
            return self.totals / self.balanced
        periods = len(self.matrix)
        matrix = self.matrix + self.balanced * (np.eye(periods) - 1 / periods)
        # The matrix is a graph's Laplacian, whose null space is constant on each component.
        component = sparse.csgraph.connected_components(matrix != 0, directed=False)[1]
        matrix += (component[:, None] == component) * max(matrix.max(), 1) / periods
        right = self.totals.reshape(-1, periods).T
        return linalg.cho_solve(linalg.cho_factor(matrix), right).T.reshape(self.totals.shape)
