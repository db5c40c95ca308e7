"""Which of a unit's periods an equation models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from elsewise.base.arrays import Booleans
from elsewise.data.grid import Grid, lagged


class Condition(NamedTuple):
    """That each of the model's `columns` was in a state, at each of the `lags`.

    A yes-or-no column is "on" or "off" by the last value that was seen of it.
    """

    state: Literal["seen", "on", "off"]
    columns: tuple[int, ...]
    lags: tuple[int, ...] = (0,)

    def narrow(self, cells: Booleans, grid: Grid) -> None:
        """Clears, in place, the (periods, units) cells in which it fails."""
        if not (self.columns and self.lags):
            return
        if self.state == "seen" and grid.complete:
            cells[: max(self.lags)] = False
            return
        if self.state == "seen":
            holds = grid.seen[list(self.columns)]
        else:
            compare = np.greater if self.state == "on" else np.less
            holds = np.array([compare(grid.carried[column], 0) for column in self.columns])
        together = np.logical_and.reduce(holds)
        for lag in self.lags:
            cells &= lagged(together, lag)


@dataclass(frozen=True)
class AtRisk:
    """A cell is at risk in the listed `periods`, from `age` periods after the unit's entry, where
    all of `when` hold, and provided that `unless`, if there are any, do not all hold.
    """

    periods: tuple[int, ...]
    age: int
    when: tuple[Condition, ...]
    unless: tuple[Condition, ...] = ()

    def cells(self, grid: Grid) -> Booleans:
        """(periods, units)."""
        cells = np.zeros(grid.rows.shape, bool)
        cells[list(self.periods)] = True  # Far faster than broadcasting a mask.
        cells[: self.age] = False
        if grid.origin.any():
            cells &= grid.age >= self.age
        for condition in self.when:
            condition.narrow(cells, grid)
        if self.unless:
            excepted = cells.copy()
            for condition in self.unless:
                condition.narrow(excepted, grid)
            cells &= ~excepted
        return cells
