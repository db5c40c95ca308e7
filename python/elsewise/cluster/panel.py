"""A long Dask table, shuffled once so that each partition is a panel of whole units."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from numpy.typing import NDArray

from elsewise.alignment import as_selection, no_such_unit
from elsewise.arrays import Keys
from elsewise.blocks import Blocks
from elsewise.cluster.frames import as_frame, persisted
from elsewise.cluster.spread import Composite, DaskBlocks, Partitioning, Spread, defer, keep
from elsewise.cluster.table import DaskTable, read_mask
from elsewise.encoding import Encoder
from elsewise.panel.grid import Grid
from elsewise.panel.reading import NO_UNIT_PICKED, Labels, Panel, Roles, column_or_level
from elsewise.panel.timeline import MOST_PERIODS, Timeline
from elsewise.storage.absent import Absent
from elsewise.tables import Table, is_dask

_ROW = "__row__"
_MOST_PAIRED_PARTITIONS = 32


def distinct_times(table: DaskTable, name: Hashable) -> Labels:
    """Those of a table with one row for each time."""
    return Labels.of(Table(table.total(_Times.of, table, name).frame), name)


@dataclass(frozen=True)
class _Times:
    frame: pd.DataFrame

    @classmethod
    def of(cls, table: Table, name: Hashable) -> _Times:
        times = Labels.of(table, name)
        return cls(times.at(times.examples).to_native().to_frame(name))

    def __add__(self, other: _Times) -> _Times:
        """Far too many times are cut short: the timeline refuses them all the same."""
        both = dd.dispatch.concat([self.frame, other.frame], ignore_index=True)
        return _Times(both.drop_duplicates().head(10 * MOST_PERIODS))


class UnitTable(DaskTable):
    """The model's columns, by unit. A partition's index holds its rows' positions in `source`."""

    def __init__(self, source: DaskTable, roles: Roles) -> None:
        self._source, self._ids = source, (roles.unit, roles.time)
        names = (*self._ids, *roles.outcomes, *roles.interventions, *roles.covariates)
        blank = _positioned(Table(source.blank), names)
        parts, lengths = self._shuffled(blank, _positioned, source, names)
        super().__init__(blank, Partitioning(lengths), parts, _UnitPartition)

    @property
    def source(self) -> DaskTable:
        return self._source

    def beside(self, given: Any, what: str, read: Callable[..., Any], *args: Any) -> Any:
        """`read` gives (columns, rows) on a partition of `source`. Its values follow the rows."""
        source, unit = self.source, self._ids[0]
        values = source.beside(given, what, read, *args)
        blank = _positioned(Table(source.blank), [unit])
        width = max(source.total(_width, values))
        blank[[f"{unit}{k}" for k in range(width)]] = np.empty((0, width))
        parts, _ = self._shuffled(blank, _with_values, source, unit, values)
        return Spread(self.partitioning, parts, _values)

    def _shuffled(
        self, blank: pd.DataFrame, function: Callable[..., Any], *args: Any
    ) -> tuple[list[Delayed], tuple[int, ...]]:
        parts = defer(self.source.partitioning, function, *args)
        frame = as_frame(parts, blank).shuffle(on=[self._ids[0]], shuffle_method=self._method)
        # Rows arrive in any order, and a partition that is made again must come out the same.
        frame = frame.map_partitions(pd.DataFrame.sort_index, kind="stable", meta=frame._meta)
        return persisted(frame)[:2]

    @property
    def _method(self) -> str | None:
        """A task for each pair of partitions is several times cheaper, while they are few."""
        return "tasks" if len(self.source.parts) <= _MOST_PAIRED_PARTITIONS else None

    def _by_row(
        self, blank: pd.DataFrame, function: Callable[..., Any], *args: Any
    ) -> list[Delayed]:
        parts = defer(self.partitioning, _with_positions, self, function, *args)
        frame = as_frame(parts, blank.assign(**{_ROW: 0}))
        divisions = [*self.source.partitioning.starts, self.rows]
        return frame.set_index(_ROW, divisions=divisions).to_delayed(optimize_graph=False)

    def _row_labels(self) -> dict[Hashable, Any]:
        return {name: self.blank[name].array for name in self._ids}

    def _unit_labels(self) -> dict[Hashable, Any]:
        return {self._ids[0]: self.blank[self._ids[0]].array}


class _UnitPartition(Table):
    def __init__(self, frame: pd.DataFrame, _: int) -> None:
        super().__init__(frame)

    def row_number(self, row: int) -> int:
        return int(self.index[row])


@dataclass(frozen=True)
class DaskPanel(Composite, Panel):
    """A worker sees an ordinary `Panel` of its units. The driver has `times`, but no `units`."""

    table: UnitTable
    roles: Roles
    timeline: Timeline
    count: int

    @classmethod
    def shuffle(
        cls, source: DaskTable, times: Labels, roles: Roles, timeline: Timeline, encoder: Encoder
    ) -> DaskPanel:
        periods = timeline.periods(times.distinct())
        length = max(len(timeline), int(periods.max()) + 1)
        table = UnitTable(source, roles)
        parts = keep(table.partitioning, _grids, table, roles, timeline, encoder, length)
        grids = DaskBlocks(table.partitioning, parts)
        try:
            count = grids.sum(_count)
        except ValueError as error:
            fault = error
        else:
            units: Any = Absent()
            return cls(table, units, times, periods, length, grids, roles, timeline, count)
        source.total(_check, source, roles, encoder)  # Names a bad cell by the caller's row.
        raise fault

    @property
    def size(self) -> int:
        return self.count

    def keys_of(self, units: Any) -> Any:
        table = self.table
        given = units if is_dask(units) else as_selection(units, table)
        if given.dtype == object and isinstance(given, np.ndarray):
            if not (found := self.grids.sum(_has_ids, given)).all():
                raise no_such_unit(given[found.argmin()])
            parts = keep(table.partitioning, Blocks.collect, self.grids.map(_keys_of_ids, given))
        else:
            mask = table.beside(given, "The mask of `units`", _mask_as_row)
            parts = keep(table.partitioning, Blocks.collect, self.grids.map(_keys_of_rows, mask))
        keys = _ChosenKeys(table.partitioning, parts, _joined)
        keys.count = table.total(len, keys)
        if not keys.count:
            raise ValueError(NO_UNIT_PICKED)
        return keys

    def on_worker(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _panel, (self.table, self.grids, self.roles, self.timeline, self.length)


class _ChosenKeys(Spread):
    count: int

    def __len__(self) -> int:
        return self.count


def _panel(
    table: Table, grids: Blocks[Grid], roles: Roles, timeline: Timeline, length: int
) -> Panel | Absent:
    if isinstance(table, Absent):
        return table
    units, times = Labels.of(table, roles.unit), Labels.of(table, roles.time)
    return Panel(table, units, times, timeline.periods(times.distinct()), length, grids)


def _grids(
    table: Table, roles: Roles, timeline: Timeline, encoder: Encoder, length: int
) -> Blocks[Grid]:
    padded = replace(timeline, labels=timeline.labels + ("",) * (length - len(timeline)))
    return Panel.read(table, Labels.of(table, roles.time), roles, padded, encoder).grids


def _check(table: Table, roles: Roles, encoder: Encoder) -> int:
    Labels.of(table, roles.unit)
    return len(encoder.encode(table))


def _count(grid: Grid) -> int:
    return grid.units


def _positioned(table: Table, names: Sequence[Hashable]) -> pd.DataFrame:
    columns = {name: column_or_level(table, name).to_native().array for name in names}
    return pd.DataFrame(columns, np.arange(table.rows) + table.first_row)


def _with_positions(table: Table, function: Callable[..., Any], *args: Any) -> pd.DataFrame:
    return function(*args).assign(**{_ROW: table.index.to_numpy()})


def _width(window: Any) -> list[int]:
    return [len(window.values)]


def _with_values(table: Table, unit: Hashable, window: Any) -> pd.DataFrame:
    frame = _positioned(table, [unit])
    return frame.assign(**{f"{unit}{k}": values for k, values in enumerate(window.values)})


def _values(frame: pd.DataFrame, _: int) -> NDArray[Any]:
    return frame.iloc[:, 1:].to_numpy().T


def _mask_as_row(given: Any, table: Table) -> NDArray[Any]:
    return read_mask(given, table)[None].astype(float)


def _has_ids(grid: Grid, ids: NDArray[Any]) -> NDArray[Any]:
    return pd.Index(ids.tolist()).isin(grid.ids)


def _keys_of_ids(grid: Grid, ids: NDArray[Any]) -> Keys:
    return grid.keys[pd.Index(grid.ids).isin(ids.tolist())]


def _keys_of_rows(grid: Grid, mask: NDArray[Any]) -> Keys:
    return grid.keys[((mask[0, grid.rows] > 0) & (grid.rows >= 0)).any(axis=0)]


def _joined(keys: list[Keys], _: int) -> Keys:
    return np.concatenate(keys)
