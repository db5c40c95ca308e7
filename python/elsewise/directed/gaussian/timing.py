"""Which of a grid's cells come before a yes or no first switches, and which after."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.data.grid import Grid, count_along_periods, from_first, lagged, total_before
from elsewise.data.plans import Plan
from elsewise.directed.gaussian.adoption import Histories
from elsewise.directed.gaussian.series import Covariates, Series


@dataclass(frozen=True)
class Timing:
    """Treated means switched, which for an intervention that only ever ends is having it off."""

    column: int
    direction: int
    states: int = 0
    """How many of the leading outcomes are measured before their period's intervention."""

    def treated(self, grid: Grid, plan: Plan | None = None) -> Booleans:
        """(periods, units). A blank is treated only once the unit is known to be."""
        observed = from_first(self._is_on(grid.values[self.column]))
        if plan is None or self.column not in plan.changed:
            return observed
        planned = self._is_on(plan.cells(grid)[self.column])
        begun = plan.begun(grid, 0)
        return begun & planned | ~begun & observed

    def untreated(self, grid: Grid) -> Booleans:
        """Until the first switch. A blank is untreated if the unit is later seen to be."""
        before = grid.seen[self.column] & ~self.treated(grid)
        return from_first(before[::-1])[::-1]

    def unaffected(self, grid: Grid) -> Booleans:
        """(outcomes, periods, units): the cells that are seen before the intervention can act."""
        untreated = self.untreated(grid)
        early = np.arange(grid.outcomes)[:, None, None] < self.states
        return grid.seen[: grid.outcomes] & (untreated | early & lagged(untreated, 1))

    def series(self, grid: Grid, covariates: Covariates) -> Series:
        return covariates.series(grid, grid.values[: grid.outcomes], self.unaffected(grid))

    def histories(self, grid: Grid, covariates: Covariates) -> Histories:
        exits = grid.periods - count_along_periods(self.treated(grid))
        return Histories(self.series(grid, covariates), exits, grid.seen[self.column].T)

    def _is_on(self, cells: Floats) -> Booleans:
        return cells > 0 if self.direction > 0 else cells < 0


def exposures(treated: Booleans) -> Integers:
    """(periods, units): how many treated periods came before each."""
    return total_before(treated)
