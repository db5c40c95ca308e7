"""A what-if, as encoded values for some of the model's columns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.data.grid import Grid, carry_forward
from elsewise.data.rows import Rows
from elsewise.data.rules import Rule


@dataclass(frozen=True)
class Setting:
    """Values for some model columns. In a panel, NaN leaves a cell as observed."""

    columns: Integers
    values: Floats
    """(1, columns), (periods, columns), or (rows of the table, columns) if `by_row`."""
    by_row: bool = False
    added: bool = False
    """Whether the values are added to the observed ones."""

    def cells(self, grid: Grid) -> Floats:
        """(columns, periods or 1, units or 1)."""
        values = self.values.T
        cells = _core.gather_cells(values, grid.rows) if self.by_row else values[:, :, None]
        if self.added:
            return grid.filled[self.columns] + cells
        if self.by_row and not grid.complete:
            cells = np.where(grid.rows < 0, carry_forward(cells), cells)
        unset = np.isnan(cells)
        return np.where(unset, grid.filled[self.columns], cells) if unset.any() else cells


@dataclass(frozen=True)
class Plan:
    """With no settings or rules, it is what was observed."""

    settings: tuple[Setting, ...] = ()
    start: int = 0
    """In a panel, the first period in which it is followed."""
    rules: tuple[Rule, ...] = ()
    follow: Callable[[Grid, Plan], dict[int, Floats]] | None = None
    """With rules, `PanelEngine.follow`: only an engine can say what they come to."""
    own_noise: bool = False

    @property
    def changed(self) -> set[int]:
        return {int(c) for each in self.settings + self.rules for c in each.columns}

    @property
    def fixed(self) -> Plan:
        """Without its rules."""
        return replace(self, rules=())

    def take(self, rows: Integers) -> Plan:
        """For a table of just these rows."""
        settings = (replace(s, values=s.values[rows]) if s.by_row else s for s in self.settings)
        return replace(self, settings=tuple(settings))

    def apply(self, rows: Rows) -> Floats:
        """One-row units as planned: (units, model columns)."""
        planned, span = rows.x.copy(order="F"), slice(rows.first_row, rows.first_row + len(rows))
        for setting in self.settings:
            planned[:, setting.columns] = setting.values[span] if setting.by_row else setting.values
        return planned

    def begun(self, grid: Grid, lags: int) -> Booleans:
        """(periods, units): where it is followed. A late entrant begins once it has its lags."""
        first = grid.origin + lags if lags else grid.entry
        late = first.max(initial=0) > lags
        begun = (
            np.arange(grid.periods)[:, None] >= first if late else np.ones(grid.rows.shape, bool)
        )
        begun[: max(self.start, lags)] = False
        return begun

    def names(self, column: int) -> Booleans:
        """(periods or 1, 1): where it has a value for a column, even if a unit has no row."""
        for setting in self.settings:
            if column in setting.columns and not setting.by_row:
                return ~np.isnan(setting.values[:, :1])
        return np.full((1, 1), any(column in rule.columns for rule in self.rules))

    def ruled(self, grid: Grid, lags: int) -> Booleans:
        """Where its rules decide. A unit's first row has no past to decide by."""
        return self.begun(grid, max(lags, 1))

    def columns(self, grid: Grid, begun: Booleans) -> list[Floats]:
        """Every model column of a panel with its gaps filled, as planned in the `begun` cells."""
        cells = self.cells(grid)
        return [
            np.where(begun, cells[column], observed) if column in cells else observed
            for column, observed in enumerate(grid.filled)
        ]

    def cells(self, grid: Grid) -> dict[int, Floats]:
        """Of each model column that it sets. A rule's are those of one path for each unit."""
        ruled = self.follow(grid, self) if self.rules and self.follow else {}
        return ruled | {
            column: cells
            for setting in self.settings
            for column, cells in zip(setting.columns.tolist(), setting.cells(grid), strict=True)
        }
