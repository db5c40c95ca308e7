"""A Dask DataFrame as a `Table`, and its per-unit answers as lazy collections."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import is_dask_collection
from dask.delayed import Delayed
from numpy.typing import NDArray

from elsewise.base.caching import cached_property
from elsewise.cluster.frames import as_frame, index_repeats, persisted, unknown_categoricals
from elsewise.cluster.spread import (
    DaskBlocks,
    Partitioning,
    Spread,
    defer,
    keep,
    then,
    total,
)
from elsewise.data.alignment import as_selection, by_row, chosen_rows, no_such_unit
from elsewise.data.blocks import Blocks
from elsewise.data.tables import Table


class DaskTable(Spread, Table):
    """A worker sees its partition as an ordinary `Table`. The driver knows only names and sizes."""

    _ids: tuple[Hashable, ...] = ()

    def __init__(
        self,
        blank: pd.DataFrame,
        partitioning: Partitioning,
        parts: Sequence[Delayed],
        view: Callable[[Any, int], Table],
    ) -> None:
        Table.__init__(self, blank)
        Spread.__init__(self, partitioning, parts, view)
        self.blank, self.rows = blank, sum(partitioning.lengths)

    @classmethod
    def kept(cls, data: Any) -> DaskTable:
        """Persists the frame, so that it is read once and its rows keep their order."""
        if not isinstance(data, dd.DataFrame):
            raise TypeError(f"Expected a Dask DataFrame, but got a Dask {type(data).__name__}.")
        parts, lengths = persisted(data)
        return DaskTable(data._meta, Partitioning(lengths), parts, _Partition)

    def blocks(self) -> Blocks[Table]:
        return DaskBlocks(self.partitioning, self.parts, functools.partial(_split, self.view))

    def require_in_memory(self, what: str) -> NoReturn:
        raise ValueError(
            f"{what} needs every unit in one place, so it cannot work on a Dask DataFrame. "
            "Fit a sample of the units in memory for it."
        )

    def spans(self, given: Any) -> bool:
        return is_dask_collection(given) or super().spans(given)

    def total(self, function: Callable[..., Any], *args: Any) -> Any:
        return total(self.partitioning, function, *args)

    def beside(self, given: Any, what: str, read: Callable[..., Any], *args: Any) -> Any:
        by_index = isinstance(given, dd.Series | dd.DataFrame) and not self._numbered
        shares = self._shares(given, what)
        values = self.keep(_read_share, shares, self, what if by_index else None, read, *args)
        self.total(bool, values)  # Waits, so that a bad value is refused now.
        return values

    def chosen_rows(self, units: Any) -> Any:
        if is_dask_collection(units):
            return self.beside(units, "The mask of `units`", read_mask)
        given = as_selection(units, self)
        if given.dtype == bool:
            return self.beside(chosen_rows(given, self), "The mask of `units`", read_mask)
        self._choose_ids()
        if not (found := self.total(_has_ids, self, given)).all():
            raise no_such_unit(given[found.argmin()])
        return self.keep(_rows_of_ids, self, given)

    def keep(self, function: Callable[..., Any], *args: Any) -> Any:
        return Spread(self.partitioning, keep(self.partitioning, function, *args), _Window)

    def row_array(
        self, shape: Sequence[int], function: Callable[..., Any], *args: Any, dtype: type = float
    ) -> Any:
        axis = shape.index(-1)
        parts = self._by_row(_as_columns, axis, function, *args)
        lengths = self.source.partitioning.lengths
        arrays = [
            da.from_delayed(
                then(_as_array, part, shape=shape),
                (*shape[:axis], length, *shape[axis + 1 :]),
                dtype,
            )
            for part, length in zip(parts, lengths, strict=True)
        ]
        return da.concatenate(arrays, axis)

    def row_frame(
        self, floats: Sequence[Hashable], function: Callable[..., Any], *args: Any
    ) -> Any:
        ids = self._row_labels()
        blank = pd.DataFrame(ids | dict.fromkeys(floats, np.empty(0)))
        starts = zip(self._by_row(function, *args), self.source.partitioning.starts, strict=True)
        parts = [then(_renumbered, part, first_row=start) for part, start in starts]
        return self._frame(parts, blank, ids)

    def unit_frame(
        self,
        types: Mapping[Hashable, type],
        function: Callable[..., Any],
        *args: Any,
        by_period: bool = False,
    ) -> Any:
        ids = self._row_labels() if by_period else self._unit_labels()
        blank = pd.DataFrame(ids | {name: np.empty(0, kind) for name, kind in types.items()})
        return self._frame(defer(self.partitioning, function, *args), blank, ids)

    def rewritten(
        self, types: Mapping[Hashable, Any], function: Callable[..., Any], *args: Any
    ) -> Any:
        """Every partition must agree on a column's type, whatever values it holds."""
        names, types = list(types), {name: kind for name, kind in types.items() if kind}
        source, parts = self.source, self._by_row(_columns, names, types, function, *args)
        replaced = [then(_replaced, *pair) for pair in zip(source.parts, parts, strict=True)]
        ids = [name for name in self._ids if name in source.blank]
        return self._frame(replaced, source.blank.astype(types), ids)

    @property
    def source(self) -> DaskTable:
        return self

    def _frame(self, parts: list[Delayed], blank: pd.DataFrame, ids: Iterable[Hashable]) -> Any:
        """Ids lose categories that Dask has not listed: it could write only 127 to Parquet."""
        if names := unknown_categoricals(blank, ids):
            types = self.total(_category_types, self, self._ids, names)[0]
            parts = [then(pd.DataFrame.astype, part, dtype=types) for part in parts]
            blank = blank.astype(types)
        return as_frame(parts, blank)

    def _by_row(self, function: Callable[..., Any], *args: Any) -> list[Delayed]:
        """The answers, which are frames by row, in the caller's partitions."""
        return defer(self.partitioning, function, *args)

    @cached_property
    def _numbered(self) -> bool:
        """Whether the index is no more than row numbers, which start afresh here and there."""
        index = self.blank.index
        plain = index.name is None and index.dtype.kind in "iu"
        return plain and index_repeats(self.parts, self.rows)

    def _choose_ids(self) -> None:
        """That takes a round, so it waits for the first question that involves ids."""
        if self._numbered:
            self.view = _NumberedPartition

    def _row_labels(self) -> dict[Hashable, Any]:
        self._choose_ids()
        return Table(self.blank).row_labels()

    def _unit_labels(self) -> dict[Hashable, Any]:
        return self._row_labels()

    def _shares(self, given: Any, what: str) -> Spread:
        """Cut as the table is. Dask may have cut another reading of the same files otherwise."""
        if isinstance(given, np.ndarray | list | tuple):
            given = da.from_array(np.asarray(given), chunks={0: max(self.partitioning.lengths)})
        if isinstance(given, da.Array):
            given = dd.from_dask_array(given)
        if not isinstance(given, dd.Series | dd.DataFrame):
            raise TypeError(f"{what} must be a Dask series, but got {type(given).__name__}.")
        parts, lengths = persisted(given)
        self._require_length(sum(lengths), what)
        ends, shares = np.cumsum(lengths), []
        for start, length in zip(self.partitioning.starts, self.partitioning.lengths, strict=True):
            first, last = np.searchsorted(ends, [start, start + length - 1], side="right")
            skipped = int(start - ends[first] + lengths[first])
            shares.append(then(_cut, *parts[first : last + 1], skipped=skipped, length=length))
        return Spread(self.partitioning, shares)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            "This needs the table's rows in one place, but they are a Dask DataFrame's, which stay "
            "on the workers. Give values by unit as Dask series; for a plot, pass a few units as "
            "`data=`."
        )

    cells = series = slices = take = row_labels = replaced = _refuse
    contents = index = property(_refuse)


class _Partition(Table):
    def __init__(self, frame: pd.DataFrame, first_row: int) -> None:
        super().__init__(frame, first_row=first_row)


class _NumberedPartition(_Partition):
    """Files with no index number each partition's rows from zero, which tells no unit apart."""

    def row_labels(self) -> dict[Hashable, Any]:
        return {"unit": np.arange(self.first_row, self.first_row + self.rows)}


@dataclass(frozen=True)
class _Window:
    """One partition's share of an array by row, indexed by position in the whole table."""

    values: NDArray[Any]
    first_row: int

    def __getitem__(self, rows: slice | NDArray[Any]) -> NDArray[Any]:
        if isinstance(rows, slice):
            return self.values[rows.start - self.first_row : rows.stop - self.first_row]
        return self.values[rows - self.first_row]


def read_mask(given: Any, table: Table) -> NDArray[Any]:
    if not pd.api.types.is_bool_dtype(given):
        raise TypeError("A Dask series of `units` must be a mask. Give ids as a list.")
    return as_selection(given, table)


def _split(view: Any, part: Any, first_row: int) -> Blocks[Table]:
    return view(part, first_row).blocks()


def _cut(*parts: Any, skipped: int, length: int) -> Any:
    return pd.concat(parts).iloc[skipped : skipped + length]


def _read_share(
    share: Any, table: Table, what: str | None, read: Callable[..., Any], *args: Any
) -> Any:
    """An index that does more than number each partition's rows must match, as in memory."""
    if what is not None:
        share = by_row(share, table, what)
    return read(share.set_axis(table.index), table, *args)


def _category_types(
    table: Table, columns: Sequence[Hashable], names: list[Hashable]
) -> list[dict[Hashable, Any]]:
    """A panel's ids are `columns`, and one-row units' are the index."""
    labels = {name: table.series(name).to_native() for name in columns} or table.row_labels()
    return [{name: labels[name].dtype.categories.dtype for name in names}]


def _ids(table: Table) -> pd.Index:
    return pd.Index(next(iter(table.row_labels().values())))


def _has_ids(table: Table, ids: NDArray[Any]) -> NDArray[Any]:
    return pd.Index(ids.tolist()).isin(_ids(table))


def _rows_of_ids(table: Table, ids: NDArray[Any]) -> NDArray[Any]:
    return _ids(table).isin(ids.tolist())


def _as_columns(axis: int, function: Callable[..., Any], *args: Any) -> pd.DataFrame:
    by_row = np.moveaxis(np.asarray(function(*args)), axis, 0)
    return pd.DataFrame(by_row.reshape(len(by_row), -1), copy=False)


def _as_array(frame: pd.DataFrame, shape: Sequence[int]) -> NDArray[Any]:
    others = [size for size in shape if size != -1]
    return np.moveaxis(frame.to_numpy().reshape(len(frame), *others), 0, shape.index(-1))


def _renumbered(frame: pd.DataFrame, first_row: int) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame)))


def _columns(
    names: list[Hashable], types: dict[Hashable, Any], function: Callable[..., Any], *args: Any
) -> pd.DataFrame:
    return function(*args)[names].astype(types)


def _replaced(frame: pd.DataFrame, columns: pd.DataFrame) -> pd.DataFrame:
    frame = frame.copy()
    for name, values in columns.items():
        frame[name] = values.array
    return frame
