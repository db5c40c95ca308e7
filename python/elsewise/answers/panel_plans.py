"""A caller's what-if, as values for each period or row of a panel."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from elsewise.answers.plans import GivenPlan, as_mapping
from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.data import alignment
from elsewise.data.encoding import Encoder
from elsewise.data.grid import Grid, carry_forward
from elsewise.data.panel import Panel
from elsewise.data.tables import Table, is_dask, on_dask, suggestion
from elsewise.data.timeline import Timeline


@dataclass(frozen=True)
class Setting:
    """Encoded values of one intervention's model columns. NaN leaves a cell as observed."""

    columns: Integers
    values: Floats
    """(columns, 1), (columns, periods), or (columns, rows) if `by_row`."""
    by_row: bool = False
    added: bool = False
    """Whether the values are added to the observed ones."""

    def cells(self, grid: Grid) -> Floats:
        if self.added:
            return grid.filled[self.columns] + self.values[:, :, None]
        cells = (
            _core.gather_cells(self.values, grid.rows) if self.by_row else self.values[:, :, None]
        )
        if self.by_row and not grid.complete:
            cells = np.where(grid.rows < 0, carry_forward(cells), cells)
        unset = np.isnan(cells)
        return np.where(unset, grid.filled[self.columns], cells) if unset.any() else cells


@dataclass(frozen=True)
class Plan:
    settings: tuple[Setting, ...]

    def columns(self, grid: Grid, begun: Booleans) -> list[Floats]:
        """Every model column with its gaps filled, following the plan in the `begun` cells."""
        cells = self._cells(grid)
        return [
            np.where(begun, cells[column], observed) if column in cells else observed
            for column, observed in enumerate(grid.filled)
        ]

    def less(self, other: Plan, grid: Grid, begun: Booleans) -> dict[int, Floats]:
        """The difference in each column that either sets, which is no wider than it must be."""
        own, others = self._cells(grid), other._cells(grid)
        return {
            c: (own.get(c, grid.filled[c]) - others.get(c, grid.filled[c])) * begun
            for c in sorted(own.keys() | others.keys())
        }

    def _cells(self, grid: Grid) -> dict[int, Floats]:
        pairs = (
            zip(each.columns.tolist(), each.cells(grid), strict=True) for each in self.settings
        )
        return dict(itertools.chain.from_iterable(pairs))

    @property
    def changed(self) -> set[int]:
        return {int(column) for setting in self.settings for column in setting.columns}


@dataclass(frozen=True)
class PlanReader:
    interventions: tuple[Hashable, ...]
    encoder: Encoder
    timeline: Timeline
    panel: Panel
    start: int

    def read(self, given: GivenPlan) -> Plan:
        return Plan(tuple(self._setting(*item) for item in as_mapping(given).items()))

    def _setting(self, name: Hashable, given: Any) -> Setting:
        if name not in self.interventions:
            known = suggestion(name, self.interventions) if self.interventions else "There is none."
            raise ValueError(f"{name!r} is not an intervention of this model. {known}")
        table, columns = self.panel.table, self.encoder.positions([name])
        if on_dask(table) and (is_dask(given) or np.shape(given)[:1] == (table.rows,)):
            what = f"The plan for {name!r}"
            return Setting(columns, table.beside(given, what, _by_row, name, self.encoder), True)
        given, periods = self._align(name, given)
        values = np.asarray(given)
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if periods is None and values.shape == (table.rows,):
            return Setting(columns, _by_row(values, table, name, self.encoder), by_row=True)
        if periods is None and values.ndim:
            periods = self._periods(name, values.shape)
        encoded = _encode(values, name, self.encoder)
        if periods is None:
            return Setting(columns, encoded)
        by_period = np.full((len(columns), self.panel.length), np.nan)
        by_period[:, periods] = encoded
        return Setting(columns, by_period)

    def _align(self, name: Hashable, given: Any) -> tuple[Any, Integers | None]:
        """Values that carry labels go by them: to the table's rows, or else to periods."""
        if len(getattr(given, "shape", ())) and len(given) >= self.panel.table.rows:
            return alignment.by_row(given, self.panel.table, f"The plan for {name!r}"), None
        if nw.dependencies.is_pandas_series(given) and list(given.index) != [*range(len(given))]:
            given = given.to_dict()
        if not isinstance(given, Mapping):
            return given, None
        periods = np.array([self.panel.period_of(time, self.timeline) for time in given], np.int64)
        return list(given.values()), periods

    def _periods(self, name: Hashable, shape: tuple[int, ...]) -> Integers:
        present, every = np.unique(self.panel.periods), np.arange(self.panel.length)
        for periods in (present, every, present[present >= self.start]):
            if shape == periods.shape:
                return periods
        raise ValueError(
            f"The plan for {name!r} has the wrong length: expected a scalar, {len(present)} values "
            f"(one a period) or {self.panel.table.rows} (one a row), but got shape {shape}."
        )


def _by_row(values: Any, table: Table, name: Hashable, encoder: Encoder) -> Floats:
    """A copy of the table's own column may have its gaps."""
    return _encode(values, name, encoder, np.isnan(table.cells(name).values), table.first_row)


def _encode(
    values: Any, name: Hashable, encoder: Encoder, gaps: Any = np.False_, first_row: int = 0
) -> Floats:
    cells = Table(np.asarray(values).reshape(-1, 1)).cells(0)
    encoded = encoder.encode_cells(name, cells, first_row=first_row).T
    if (missing := np.isnan(cells.values) & ~gaps).any():
        position = first_row + missing.argmax()
        raise ValueError(f"The plan for {name!r} has no value at position {position}. Give it one.")
    return encoded
