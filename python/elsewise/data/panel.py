"""From a long table to blocks of whole units."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers, Keys
from elsewise.base.keys import mix
from elsewise.data.alignment import as_selection
from elsewise.data.blocks import Blocks, ThreadedBlocks
from elsewise.data.cells import ordered_categories
from elsewise.data.encoding import Encoder
from elsewise.data.grid import Grid
from elsewise.data.roles import Names, Roles
from elsewise.data.tables import Table, suggestion
from elsewise.data.timeline import Timeline

_BLOCK_CELLS = 2**18  # Fewer would leave the time to Python, and more to memory.
MOST_EMPTY_CELLS = 2**26
NO_UNIT_PICKED = "`units` picks no unit. Name at least one, or leave it out."


@dataclass(frozen=True)
class Labels:
    """A column of ids or times: its distinct values in order, and each row's place among them."""

    series: nw.Series[Any]
    codes: Integers
    examples: Integers
    """A row that holds each distinct value."""

    @classmethod
    def of(cls, table: Table, name: Hashable) -> Labels:
        series = column_or_level(table, name)
        if series.dtype.is_nested():
            raise TypeError(
                f"Column {name!r} holds {series.dtype}, but a unit or a time is one plain value. "
                "Join the parts into text, or number the distinct values."
            )
        missing = series.is_null()
        if series.dtype.is_float():
            missing |= series.is_nan()
        if missing.any():
            raise ValueError(
                f"Every row needs a unit, a time and any cluster or stratum, but {name!r} is "
                f"missing in row {table.row_number(missing.arg_true()[0])}. Fill it in, or "
                "drop the row."
            )
        return cls(series, *_rank(series, name))

    def distinct(self) -> list[Any]:
        return self.series[self.examples].to_list()

    def categories(self) -> list[Any]:
        return list(ordered_categories(self.series) or ())

    def at(self, rows: Integers) -> Any:
        """The values in these rows, of the column's own type and free of any index."""
        return nw.maybe_reset_index(self.series[rows])


@dataclass(frozen=True)
class Ids:
    """The columns that identify a unit, as `Labels`. With several, an id is a tuple."""

    columns: dict[Hashable, Labels]
    codes: Integers
    examples: Integers

    @classmethod
    def of(cls, table: Table, names: Names) -> Ids:
        first, *others = columns = [Labels.of(table, name) for name in names]
        codes, examples = first.codes, first.examples
        for other in others:
            pairs = codes * len(other.examples) + other.codes
            _, examples, codes = np.unique(pairs, return_index=True, return_inverse=True)
        return cls(dict(zip(names, columns, strict=True)), codes, examples)

    def distinct(self) -> list[Any]:
        parts = [column.series[self.examples].to_list() for column in self.columns.values()]
        return list(zip(*parts, strict=True)) if len(parts) > 1 else parts[0]

    def at(self, rows: Integers) -> dict[Hashable, Any]:
        return {name: column.at(rows) for name, column in self.columns.items()}

    def own(self, values: NDArray[Any], *names: Hashable) -> NDArray[Any]:
        """Each unit's one value, from the values by row of the named columns."""
        if (differs := values != values[self.examples][self.codes]).any():
            unit = self.distinct()[self.codes[differs.argmax()]]
            raise ValueError(
                f"{' with '.join(map(repr, names))} changes within unit {unit!r}, but a unit has "
                "one weight, cluster and stratum. Give all its rows one value, such as its first."
            )
        return values[self.examples]

    def labelled(self, table: Table, *names: Hashable) -> Keys:
        """The key of each unit's one label in the named columns."""
        groups = Ids.of(table, names)
        return self.own(groups.keyed()[1][groups.codes], *names)

    def keyed(self) -> tuple[NDArray[Any], Keys]:
        """The distinct ids as an array, and the key of each."""
        parts = [_as_array(column.series[self.examples]) for column in self.columns.values()]
        keys = functools.reduce(lambda first, second: mix(first) + second, map(_keys, parts))
        return np.fromiter(self.distinct(), object) if len(parts) > 1 else parts[0], keys


@dataclass(frozen=True)
class Panel:
    """A table, and the same values as grids."""

    table: Table
    units: Ids
    times: Labels
    periods: Integers
    """The period of each distinct time."""
    length: int
    """The number of periods in each grid."""
    grids: Blocks[Grid]
    mean_weight: float = field(default=1.0, kw_only=True)
    """Of the caller's weights. The grids hold them over this, so that they add up to the units."""

    @staticmethod
    def times_of(table: Table, name: Hashable) -> Labels:
        """Labels whose distinct values are the table's times."""
        return Labels.of(table, name)

    @classmethod
    def read(
        cls, table: Table, times: Labels, roles: Roles, timeline: Timeline, encoder: Encoder
    ) -> Panel:
        """The grids run past the timeline's end if the table does."""
        panel = cls.arranged(table, times, roles, timeline, encoder)
        if roles.anticipation:
            columns = encoder.positions(roles.interventions.names)
            grids = panel.grids.map(Grid.anticipated, roles.anticipation, columns)
            panel = replace(panel, grids=grids)
        if roles.weights is None:
            return panel
        total, count = panel.grids.sum(_weight_sums)
        if not total:
            raise ValueError(f"Every weight in {roles.weights!r} is zero. Some must be positive.")
        grids = panel.grids.map(_scaled, count / total)
        return replace(panel, grids=grids, mean_weight=total / count)

    @classmethod
    def arranged(
        cls, table: Table, times: Labels, roles: Roles, timeline: Timeline, encoder: Encoder
    ) -> Panel:
        """With the values as the table has them."""
        units = Ids.of(table, roles.unit)
        periods = timeline.periods(times.distinct())
        rows = _arrange(table, units, times, periods, max(len(timeline), int(periods.max()) + 1))
        (ids, keys), x = units.keyed(), encoder.encode(table)
        weights, clusters, strata = np.ones(len(ids)), None, None
        if roles.weights is not None:
            weights = units.own(read_weights(table, roles.weights), roles.weights)
        if roles.cluster:
            clusters = units.labelled(table, *roles.cluster)
        if roles.strata:  # Mixed with their place, as two columns may hold the same labels.
            keys_by_column = (units.labelled(table, name) for name in roles.strata)
            strata = np.array([mix(each + k) for k, each in enumerate(keys_by_column)])
        blocks = 1 << (rows.size // _BLOCK_CELLS).bit_length()  # So that threads share them evenly.
        width, grids = max(math.ceil(len(ids) / blocks / 8), 32) * 8, []
        for part in (slice(first, first + width) for first in range(0, len(ids), width)):
            held, outcomes = rows[:, part], len(roles.modelled)
            by_unit = ids[part], keys[part], weights[part], np.ones(held.shape[1], bool)
            own = (None if each is None else each[..., part] for each in (clusters, strata))
            grids.append(Grid(_core.gather_cells(x.T, held), held, *by_unit, outcomes, *own))
        return cls(table, units, times, periods, len(rows), ThreadedBlocks(grids))

    @property
    def size(self) -> int:
        """The number of units."""
        return len(self.units.examples)

    def period_of(self, time: Any, timeline: Timeline) -> int:
        period = int(timeline.periods([time])[0])
        if period >= self.length:
            raise ValueError(
                f"{time!r} is after the last period of the table. Add rows for it, with their "
                "outcomes missing, or name an earlier time."
            )
        return period

    def times_at(self, periods: Integers, timeline: Timeline) -> Any:
        """As the table writes them, also where it has no row."""
        rows = np.full(self.length, -1)
        rows[self.periods] = self.times.examples
        if (rows[periods] >= 0).all():
            return self.times.at(rows[periods])
        known = dict(zip(self.periods.tolist(), self.times.distinct(), strict=True))
        (wanted, places), last = np.unique(periods, return_inverse=True), max(known)
        times = [
            known[t] if t in known else timeline.later(known[last], t - last)
            for t in wanted.tolist()
        ]
        own = self.times.series
        dtype = own.dtype if own.dtype.is_numeric() or own.dtype.is_temporal() else None
        return nw.maybe_reset_index(
            nw.new_series("", times, dtype, backend=own.implementation)[places]
        )

    def keys_of(self, units: Any) -> Keys:
        """Of the units named by their ids, or by a mask over the rows or over the sorted ids."""
        ids, column = self.units.distinct(), next(iter(self.units.columns))
        known = {value: place for place, value in enumerate(ids)}
        if nw.dependencies.is_pandas_series(units) and len(units) == len(ids):
            index = units.index
            if set(index) == set(known) and (index.name or list(index) != [*range(len(ids))]):
                units = units.loc[list(known)].to_numpy()
        given = as_selection(units, self.table, column=column, count=len(ids))
        if given.dtype == bool and given.shape == (self.table.rows,):
            places = self.units.codes[given]
        elif given.dtype == bool and given.shape == (len(ids),):
            places = np.flatnonzero(given)
        elif given.dtype == bool:
            raise ValueError(
                f"`units` takes ids, or a mask over the {self.table.rows} rows or the {len(ids)} "
                f"units, but got {given.dtype} values of shape {given.shape}."
            )
        else:
            names = given.tolist()
            if unknown := [name for name in names if name not in known]:
                raise ValueError(
                    f"There is no unit {unknown[0]!r}. {suggestion(unknown[0], known)}"
                )
            places = np.array([known[name] for name in names], np.int64)
        if not len(places):
            raise ValueError(NO_UNIT_PICKED)
        return self.units.keyed()[1][np.unique(places)]

    def flags(self, name: str, flag: Callable[[Grid], Booleans]) -> Any:
        """`flag` for every unit, in the order of the sorted ids. `name` labels it in a frame."""
        return np.concatenate(self.grids.map(flag).collect())

    def by_row(self, parts: Blocks[Floats]) -> Floats:
        """Each grid's (..., columns, periods, units) cells as (..., rows, columns)."""
        collected = parts.collect()
        *leading, columns, _, _ = collected[0].shape
        result = np.empty((*leading, self.table.rows, columns))
        for grid, cells in zip(self.grids.collect(), collected, strict=True):
            present = grid.rows >= 0
            result[..., grid.rows[present], :] = cells[..., present].swapaxes(-1, -2)
        return result


def read_weights(table: Table, name: Hashable) -> Floats:
    """A sampling weight for each row."""
    cells = table.cells(name)
    if cells.labels is not None:
        raise TypeError(f"The weights in {name!r} must be numbers, but they are labels.")
    if not (valid := np.isfinite(cells.values) & (cells.values >= 0)).all():
        value = cells.values[row := int(valid.argmin())]
        raise ValueError(
            f"The weight in {name!r} is {'missing' if np.isnan(value) else f'{value:g}'} in row "
            f"{table.row_number(row)}. Give every row a finite weight of zero or more."
        )
    return cells.values


def _weight_sums(grid: Grid) -> tuple[float, int]:
    return float(grid.sampling_weights.sum()), int(np.count_nonzero(grid.sampling_weights))


def _scaled(grid: Grid, factor: float) -> Grid:
    return replace(grid, sampling_weights=grid.sampling_weights * factor)


def column_or_level(table: Table, name: Hashable) -> nw.Series[Any]:
    assert table.frame is not None
    index = nw.maybe_get_index(table.frame)
    if index is not None and name in index.names and name not in table.names:
        level = index.get_level_values(name).to_series(index=range(table.rows))
        return nw.from_native(level, series_only=True)
    return table.series(name)


def _as_array(series: nw.Series[Any]) -> NDArray[Any]:
    wide = series.dtype in (nw.Int128, nw.UInt128)  # NumPy has no such integers.
    return np.array(series.to_list(), object) if wide else series.to_numpy()


def _rank(series: nw.Series[Any], name: Hashable) -> tuple[Integers, Integers]:
    """Each value's place among the distinct ones, and a row that holds each of those."""
    values = _as_array(series)
    if values.dtype.kind in "iu" and np.can_cast(values.dtype, np.int64):
        low = int(values.min())
        if (span := int(values.max()) - low + 1) <= 4 * len(values):
            return _core.rank_integers(values, low, span)
    places = _places(values, name)
    return _core.rank_integers(places, 0, int(places.max()) + 1)


def _places(values: NDArray[Any], name: Hashable) -> Integers:
    if values.dtype.kind in "biufmM":
        return np.searchsorted(np.unique(values), values)
    objects = values.tolist()
    try:
        places = {value: place for place, value in enumerate(sorted(set(objects)))}
    except TypeError:
        kinds = " and ".join(sorted({type(value).__name__ for value in objects}))
        raise TypeError(
            f"Column {name!r} holds {kinds}, which is ambiguous. Convert it to one plain type."
        ) from None
    return np.fromiter(map(places.__getitem__, objects), np.int64, len(objects))


def _arrange(table: Table, units: Ids, times: Labels, periods: Integers, length: int) -> Integers:
    """The table's row for each period and unit, or −1."""
    count, width = len(units.codes), len(units.examples)
    if length * width > max(MOST_EMPTY_CELLS, 10 * count):
        raise ValueError(
            f"{width} units over {length} periods make {length * width} cells, of which only "
            f"{count} have a row. Past {MOST_EMPTY_CELLS} cells, a tenth must have one. Use "
            "coarser periods, or count time from each unit's first row."
        )
    rows, row = _core.arrange_rows(units.codes, times.codes, periods, length, width)
    if row >= 0:
        earlier = rows[periods[times.codes[row]], units.codes[row]]
        raise ValueError(
            f"Unit {units.distinct()[units.codes[row]]!r} is repeated in period "
            f"{times.series[[row]].to_list()[0]}, in rows {table.row_number(earlier)} and "
            f"{table.row_number(row)}. A panel "
            "has one row a unit and period: drop the duplicates, or average them."
        )
    return rows


def _keys(ids: NDArray[Any]) -> Keys:
    """Well-mixed bits that depend on the id alone; 7, 7.0 and "7" agree."""
    if ids.dtype.kind in "iu":
        return mix(ids.astype(np.uint64))
    return mix(np.array([_number(value) for value in ids.tolist()], np.uint64))


def _number(value: object) -> int:
    text = str(value).removesuffix(".0")
    if text.removeprefix("-").isdecimal() and len(text) < 21:
        return int(text) % 2**64
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
