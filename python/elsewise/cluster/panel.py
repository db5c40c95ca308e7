"""A long Dask table, arranged so that each partition is a panel of whole units."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import is_dask_collection
from dask.delayed import Delayed
from numpy.typing import NDArray

from elsewise.base.absent import Absent
from elsewise.base.arrays import Booleans, Integers, Keys
from elsewise.cluster.balance import balanced
from elsewise.cluster.exchange import Stage, all_to_all, exchange
from elsewise.cluster.frames import started
from elsewise.cluster.routes import route_by_unit
from elsewise.cluster.spread import (
    Composite,
    DaskBlocks,
    Partitioning,
    Spread,
    as_delayed,
    defer,
    keep,
    then,
    total,
)
from elsewise.cluster.table import DaskTable, read_mask
from elsewise.data.alignment import as_selection, no_such_unit
from elsewise.data.blocks import Blocks
from elsewise.data.encoding import Encoder
from elsewise.data.grid import Grid
from elsewise.data.panel import NO_UNIT_PICKED, Ids, Labels, Panel, column_or_level
from elsewise.data.roles import Names, Roles
from elsewise.data.tables import Table, new_frame, side_by_side
from elsewise.data.timeline import MOST_PERIODS, Timeline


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


@dataclass(frozen=True)
class _Arrangement:
    """How rows get from `source` to their unit's partition, where `lengths` of them arrive."""

    source: DaskTable
    stages: Sequence[Stage]
    lengths: Sequence[int]

    def moved(self, function: Callable[..., pd.DataFrame], *args: Any) -> list[Delayed]:
        """The rows of `function(*args)`, which is a frame with the ids on each of `source`."""
        parts = defer(self.source.partitioning, function, *args)
        graph, keys = exchange(parts, self.stages, len(parts))
        return started(graph, list(compress(keys, self.lengths)))


class UnitTable(DaskTable):
    """The model's columns, by unit. A partition's index holds its rows' positions in `source`."""

    def __init__(self, arrangement: _Arrangement, roles: Roles, rows: Spread) -> None:
        self._arrangement, self._ids = arrangement, (*roles.unit, roles.time)
        assert rows.view is not None
        blank = _positioned(Table(self.source.blank), _columns(roles))
        super().__init__(blank, rows.partitioning, rows.parts, rows.view)

    @property
    def source(self) -> DaskTable:
        return self._arrangement.source

    def beside(self, given: Any, what: str, read: Callable[..., Any], *args: Any) -> Any:
        """`read` gives (rows, columns) on a partition of `source`. Its values follow the rows."""
        return self.following(self.source.beside(given, what, read, *args))

    def following(self, values: Any) -> Any:
        parts = self._arrangement.moved(_with_values, self.source, self._ids[:-1], values)
        return Spread(self.partitioning, parts, partial(_values, len(self._ids) - 1))

    def _by_row(self, function: Callable[..., Any], *args: Any) -> list[Delayed]:
        if not self._arrangement.stages:
            return defer(self.partitioning, function, *args)
        parts = defer(self.partitioning, _with_positions, self, function, *args)
        starts = np.array(self.source.partitioning.starts)
        stages = all_to_all(len(parts), len(starts), partial(_origin, starts))
        returned = as_delayed(*exchange(parts, stages, len(starts)))
        return [then(pd.DataFrame.sort_index, each) for each in returned]

    def _row_labels(self) -> dict[Hashable, Any]:
        return {name: self.blank[name].array for name in self._ids}

    def _unit_labels(self) -> dict[Hashable, Any]:
        return {name: self.blank[name].array for name in self._ids[:-1]}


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

    @staticmethod
    def times_of(table: Table, name: Hashable) -> Labels:
        assert isinstance(table, DaskTable)
        return Labels.of(Table(table.total(_Times.of, table, name).frame), name)

    @classmethod
    def arranged(
        cls, source: Table, times: Labels, roles: Roles, timeline: Timeline, encoder: Encoder
    ) -> DaskPanel:
        assert isinstance(source, DaskTable)
        periods = timeline.periods(times.distinct())
        length = max(len(timeline), int(periods.max()) + 1)
        arrangement, rows = _by_unit(source, roles)
        over = rows.partitioning
        grids = DaskBlocks(over, keep(over, _grids, rows, roles, timeline, encoder, length))
        try:
            filled, count = total(over, _sizes, grids)
        except ValueError as error:
            fault = error
        else:
            lengths, parts = list(filter(None, filled)), list(compress(grids.parts, filled))
            if arrangement.stages:
                over, parts = Partitioning(tuple(lengths)), balanced(parts, lengths)
            rows = Spread(over, list(compress(rows.parts, filled)), rows.view)
            table = UnitTable(replace(arrangement, lengths=filled), roles, rows)
            units: Any = Absent()
            grids = DaskBlocks(over, parts)
            return cls(table, units, times, periods, length, grids, roles, timeline, count)
        source.total(_check, source, roles, encoder)  # Names a bad cell by the caller's row.
        raise fault

    @property
    def size(self) -> int:
        return self.count

    def keys_of(self, units: Any) -> Any:
        table = self.table
        ids: Any = {"column": self.roles.unit[0], "count": self.count}
        given = units if is_dask_collection(units) else as_selection(units, table, **ids)
        if given.dtype == object and isinstance(given, np.ndarray):
            if not (found := self.grids.sum(_has_ids, given)).all():
                raise no_such_unit(given[found.argmin()])
            parts = keep(table.partitioning, Blocks.collect, self.grids.map(_keys_of_ids, given))
        else:
            mask = table.beside(given, "The mask of `units`", _mask_as_column)
            parts = keep(table.partitioning, Blocks.collect, self.grids.map(_keys_of_rows, mask))
        keys = _ChosenKeys(table.partitioning, parts, _joined)
        keys.count = table.total(len, keys)
        if not keys.count:
            raise ValueError(NO_UNIT_PICKED)
        return keys

    def flags(self, name: str, flag: Callable[[Grid], Booleans]) -> Any:
        """The ids have no order, so they come with their flags in a frame."""
        return self.table.unit_frame({name: bool}, _flagged, self, name, flag)

    def on_worker(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _panel, (self.table, self.grids, self.roles, self.timeline, self.length)


class _ChosenKeys(Spread):
    count: int

    def __len__(self) -> int:
        return self.count


def _by_unit(source: DaskTable, roles: Roles) -> tuple[_Arrangement, Spread]:
    """Where no row has to move, the partitions are the source's own, and nothing is copied."""
    names, count = _columns(roles), len(source.parts)
    _positioned(Table(source.blank), names)  # Refuses an unknown column before any work.
    arrangement = _Arrangement(source, route_by_unit(source, roles.unit), [1] * count)
    if not arrangement.stages:
        return arrangement, Spread(source.partitioning, source.parts, partial(_in_place, names))
    parts = arrangement.moved(_positioned, source, names)
    return arrangement, Spread(Partitioning((0,) * count), parts, _UnitPartition)


def _columns(roles: Roles) -> tuple[Hashable, ...]:
    return *roles.unit, roles.time, *roles.used, *roles.sampling


def _in_place(names: Sequence[Hashable], frame: pd.DataFrame, first_row: int) -> Table:
    return _UnitPartition(_positioned(Table(frame, first_row=first_row), names), first_row)


def _panel(
    table: Table, grids: Blocks[Grid], roles: Roles, timeline: Timeline, length: int
) -> Panel | Absent:
    if isinstance(table, Absent):
        return table
    units, times = Ids.of(table, roles.unit), Labels.of(table, roles.time)
    return Panel(table, units, times, timeline.periods(times.distinct()), length, grids)


def _grids(
    table: Table, roles: Roles, timeline: Timeline, encoder: Encoder, length: int
) -> Blocks[Grid]:
    if not table.rows:
        return Blocks([])
    padded = replace(timeline, labels=timeline.labels + ("",) * (length - len(timeline)))
    return Panel.arranged(table, Labels.of(table, roles.time), roles, padded, encoder).grids


def _flagged(panel: Panel, name: str, flag: Callable[[Grid], Booleans]) -> Any:
    ids = panel.units.at(panel.units.examples)
    return new_frame(side_by_side(ids, {name: panel.flags(name, flag)}), "pandas")


def _check(table: Table, roles: Roles, encoder: Encoder) -> int:
    Ids.of(table, roles.unit)
    return len(encoder.encode(table))


def _sizes(grids: Blocks[Grid]) -> tuple[list[int], int]:
    """A partition's rows, and its units."""
    held = grids.collect()
    return [sum(int((g.rows >= 0).sum()) for g in held)], sum(g.units for g in held)


def _positioned(table: Table, names: Sequence[Hashable]) -> pd.DataFrame:
    columns = {name: column_or_level(table, name).to_native().array for name in names}
    positions = pd.RangeIndex(table.first_row, table.first_row + table.rows)
    return pd.DataFrame(columns, positions, copy=False)


def _with_positions(table: Table, function: Callable[..., Any], *args: Any) -> pd.DataFrame:
    return function(*args).set_axis(table.index)


def _origin(starts: Integers, frame: pd.DataFrame) -> Integers:
    return np.searchsorted(starts, frame.index, side="right") - 1


def _with_values(table: Table, unit: Names, window: Any) -> pd.DataFrame:
    frame = _positioned(table, unit)
    return frame.assign(**{f"{unit}{k}": values for k, values in enumerate(window.values.T)})


def _values(ids: int, frame: pd.DataFrame, _: int) -> NDArray[Any]:
    return frame.iloc[:, ids:].to_numpy()


def _mask_as_column(given: Any, table: Table) -> NDArray[Any]:
    return read_mask(given, table)[:, None].astype(float)


def _has_ids(grid: Grid, ids: NDArray[Any]) -> NDArray[Any]:
    return pd.Index(ids.tolist(), tupleize_cols=False).isin(grid.ids)


def _keys_of_ids(grid: Grid, ids: NDArray[Any]) -> Keys:
    return grid.keys[pd.Index(grid.ids).isin(ids.tolist())]


def _keys_of_rows(grid: Grid, mask: NDArray[Any]) -> Keys:
    return grid.keys[((mask[grid.rows, 0] > 0) & (grid.rows >= 0)).any(axis=0)]


def _joined(keys: list[Keys], _: int) -> Keys:
    return np.concatenate(keys)
