"""Arrays and dataframes in, and results out in the same library."""

from __future__ import annotations

import difflib
import json
import zlib
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Integers
from elsewise.data.alignment import by_row, chosen_rows
from elsewise.data.blocks import Blocks
from elsewise.data.cells import Cells, array_cells, series_cells

MOST_COPIED_CELLS = 2**24
_BLOCK_CELLS = 2**22
_LEAST_BLOCK_ROWS = 2**14
_LIBRARIES = ("pandas", "polars", "pyarrow")


class Table:
    """A read-only view of a 2-D array, whose columns are named 0 to p − 1, or of a dataframe.

    A subclass may hold its rows elsewhere, in parts. So whatever has a value for each row is made
    by passing a function to a method here, which such a table calls on each part, lazily.
    """

    def __init__(self, data: Any, *, first_row: int = 0) -> None:
        self.first_row = first_row
        self.array: NDArray[Any] | None = None
        self.frame: nw.DataFrame[Any] | None = None
        self._checksum: int | None = None
        if nw.dependencies.is_into_dataframe(data):
            native = nw.to_native(data, pass_through=True)
            names = list(getattr(native, "column_names", None) or native.columns)
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(
                    f"Column {repeated[0]!r} is repeated in the table. Give each its own name."
                )
            if nw.dependencies.is_pyarrow_table(native):
                data = _without_string_views(native)
            self.frame = nw.from_native(data, eager_only=True)
            self.rows = len(self.frame)
        else:
            self.array = _as_matrix(data)
            names, self.rows = list(range(self.array.shape[1])), len(self.array)
        self.names: tuple[Hashable, ...] = tuple(names)
        self._positions = {name: position for position, name in enumerate(names)}

    @classmethod
    def kept(cls, data: Any) -> Table:
        """A table to hold on to, which the caller's later edits do not reach.

        A copy of a large array would double a fit's memory. So that alone is borrowed, and
        whatever needs its cells again is refused once they have changed.
        """
        table = cls(data)
        large = table.rows * len(table.names) > MOST_COPIED_CELLS
        if table.array is None:
            return cls(_frame_copy(table.contents, large=large))
        if not large or table.array.dtype.kind not in "biuf":
            # Column-major, since that is how every later pass wants it.
            plain = table.array.dtype == float and not table.array.flags.f_contiguous
            return cls(_core.column_major(table.array) if plain else table.array.copy(order="K"))
        table._checksum = _checksum(table.array)
        return table

    @property
    def contents(self) -> Any:
        """The array, or the narwhals frame."""
        if self.array is None:
            return self.frame
        if self._checksum is not None and self._checksum != _checksum(self.array):
            raise ValueError(
                "This needs the array that the model was given, which has been changed since. An "
                f"array of over {MOST_COPIED_CELLS} cells is not copied: pass a copy of your own."
            )
        return self.array

    def position(self, name: Hashable) -> int:
        if isinstance(name, Hashable) and name in self._positions:
            return self._positions[name]
        raise ValueError(f"The table has no column {name!r}. {suggestion(name, self.names)}")

    def cells(self, name: Hashable) -> Cells:
        position = self.position(name)
        if self.array is not None:
            return array_cells(self.array[:, position], name)
        return series_cells(self.series(name), name)

    def series(self, name: Hashable) -> nw.Series[Any]:
        assert self.frame is not None
        return self.frame.get_column(self.names[self.position(name)])  # type: ignore[arg-type]

    def slices(self, rows: int) -> Iterator[Table]:
        """Runs of at most `rows` rows. An array's are copied, so that columns are contiguous."""
        contents = self.contents
        for start in range(0, self.rows, rows):
            first_row = self.first_row + start
            if self.array is not None:
                yield Table(_column_major(contents[start : start + rows]), first_row=first_row)
            else:
                whole = rows >= self.rows
                yield self if whole else Table(contents[start : start + rows], first_row=first_row)

    def blocks(self) -> Blocks[Table]:
        """Runs of rows, whose size depends on the table's shape alone."""
        return Blocks(_Slices(self))

    def take(self, rows: Integers) -> Any:
        """Some rows, of the input's own type."""
        return nw.to_native(self.contents[rows], pass_through=True)

    @property
    def index(self) -> Any:
        """A pandas frame's index, or None."""
        return None if self.frame is None else nw.maybe_get_index(self.frame)

    def row_number(self, row: int) -> int:
        """Where a row stands in the table that the caller gave, for errors to name it."""
        return self.first_row + row

    def row_labels(self) -> dict[Hashable, Any]:
        """What identifies a row: the levels of a pandas index, or else its position as "unit"."""
        if (index := self.index) is None:
            return {"unit": np.arange(self.first_row, self.first_row + self.rows)}
        unnamed = ["unit"] if index.nlevels == 1 else [f"level_{i}" for i in range(index.nlevels)]
        return {
            default if name is None else name: index.get_level_values(level).array
            for level, (name, default) in enumerate(zip(index.names, unnamed, strict=True))
        }

    @property
    def library(self) -> str:
        """Where results go: the table's own library, or for an array the first one installed."""
        if self.frame is not None:
            return self.frame.implementation.value
        return next(filter(find_spec, _LIBRARIES), "pandas")

    def replaced(self, columns: Mapping[Any, Any]) -> Any:
        """A copy of the input, of its own type, with these columns changed."""
        if self.array is not None:
            copy = self.contents.astype(float if self.array.dtype.kind in "biuf" else object)
            for name, values in columns.items():
                copy[:, self.position(name)] = values
            return copy
        assert self.frame is not None
        backend = self.frame.implementation
        changed = [nw.new_series(name, values, backend=backend) for name, values in columns.items()]
        result = self.frame.clone().with_columns(changed).to_native()
        return _without_pandas_types(result, columns) if backend.is_pyarrow() else result

    def require_in_memory(self, what: str) -> None:
        """Refuses `what`, which needs every unit at once, if the rows are held elsewhere."""

    def spans(self, given: Any) -> bool:
        """Whether a caller's values have an entry for each row."""
        return np.shape(given)[:1] == (self.rows,)

    def beside(self, given: Any, what: str, read: Callable[..., Any], *args: Any) -> Any:
        """The array by row that `read(values, table, *args)` makes of a caller's values by row."""
        given = by_row(given, self, what)
        self._require_length(len(given), what)
        return read(given, self, *args)

    def chosen_rows(self, units: Any) -> Booleans:
        """A mask of one-row units, from a mask or from the ids that `by_unit` shows."""
        return chosen_rows(units, self)

    def keep(self, function: Callable[..., Any], *args: Any) -> Any:
        """An array by row, for blocks to index by their rows' positions."""
        return function(*args)

    @property
    def source(self) -> Table:
        """The table as the caller gave it, if this one holds some of its columns rearranged."""
        return self

    def following(self, values: Any) -> Any:
        """What `source.keep` made, for the rows of this table."""
        return values

    def row_array(
        self, shape: Sequence[int], function: Callable[..., Any], *args: Any, dtype: type = float
    ) -> Any:
        """An array for the caller. `shape` has −1 along the rows."""
        return function(*args)

    def row_frame(
        self, floats: Sequence[Hashable], function: Callable[..., Any], *args: Any
    ) -> Any:
        """A frame with a row for each of the table's: its labels, and then `floats`."""
        return function(*args)

    def unit_frame(
        self,
        types: Mapping[Hashable, type],
        function: Callable[..., Any],
        *args: Any,
        by_period: bool = False,
    ) -> Any:
        """A frame with a row for some units, or periods of them: its ids, and then `types`."""
        return function(*args)

    def rewritten(
        self, types: Mapping[Hashable, Any], function: Callable[..., Any], *args: Any
    ) -> Any:
        """The caller's table with new values in the columns of `types`. None keeps a type."""
        return function(*args)

    def _require_length(self, length: int, what: str) -> None:
        if length != self.rows:
            raise ValueError(
                f"{what} has the wrong length: expected {self.rows} values, one a row, but got "
                f"{length}."
            )


class _Slices:
    """Cut afresh on each pass, so that no copy of the whole table is ever held."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __iter__(self) -> Iterator[Table]:
        rows = max(_LEAST_BLOCK_ROWS, _BLOCK_CELLS // max(len(self._table.names), 1))
        # An odd number of the core's tiles, or all the columns would compete for a few cache sets.
        return self._table.slices(rows // 256 * 256 + 128)


def side_by_side(*parts: Mapping[Any, Any]) -> dict[Any, Any]:
    """A result's columns, none of which may take another's place."""
    names = Counter(name for part in parts for name in part)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ValueError(
            f"This result would have two columns named {repeated[0]!r}, your table's and its own. "
            "Rename that column or index level in your table."
        )
    return {name: values for part in parts for name, values in part.items()}


def new_frame(columns: Mapping[Any, Any], library: str) -> Any:
    """A dataframe of these columns in the named library."""
    if not find_spec(library):
        raise ImportError("A result as a table needs pandas, Polars or PyArrow. Install one.")
    columns = {name: nw.to_native(values, pass_through=True) for name, values in columns.items()}
    if library == "pandas":  # Directly, as narwhals would drop a series' time zone.
        import pandas as pd

        return pd.DataFrame(columns)
    columns = {str(name): values for name, values in columns.items()}
    return nw.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]


def suggestion(name: object, known: Iterable[Hashable]) -> str:
    """The end of an error about an unknown name."""
    spelled = {str(choice): choice for choice in known}
    if close := difflib.get_close_matches(str(name), spelled, n=1):
        return f"Did you mean {spelled[close[0]]!r}?"
    shown = ", ".join(repr(choice) for choice in list(spelled.values())[:8])
    return f"The choices are {shown}{', ...' if len(spelled) > 8 else '.'}"


def _as_matrix(data: Any) -> NDArray[Any]:
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    array = np.asarray(data) if isinstance(data, np.ndarray | list | tuple) else None
    if array is None or array.ndim != 2:
        shape = "" if array is None else f" of shape {array.shape}"
        raise TypeError(
            "Expected a 2-D array or an eager pandas, Polars or PyArrow table, "
            f"or a Dask DataFrame, but got {type(data).__name__}{shape}. "
            "Run a lazy query first, as with `.collect()` in Polars or `.pl()` in DuckDB."
        )
    return array


def _frame_copy(frame: nw.DataFrame[Any], *, large: bool) -> Any:
    """Polars and PyArrow never write to shared memory, nor does pandas from version 3."""
    native = frame.to_native()
    if large and frame.implementation.is_pandas():
        return native.copy(deep=nw.dependencies.get_pandas().__version__.startswith("2."))
    return frame.clone()


def _without_string_views(table: Any) -> Any:
    """PyArrow cannot take rows from that kind of text, which Polars exports."""
    for position, field in enumerate(table.schema):
        if field.type == "string_view":
            table = table.set_column(position, field.name, table[position].cast("large_string"))
    return table


def _without_pandas_types(table: Any, names: Container[Hashable]) -> Any:
    """A PyArrow table remembers the types it had in pandas, which changed columns may not fit."""
    if (notes := table.schema.pandas_metadata) is None:
        return table
    notes["columns"] = [column for column in notes["columns"] if column["name"] not in names]
    return table.replace_schema_metadata(table.schema.metadata | {b"pandas": json.dumps(notes)})


def _checksum(array: NDArray[Any]) -> int:
    lines = array.T if array.flags.f_contiguous else array
    checksum, step = 0, max(2**18 // lines.shape[1], 1)
    for start in range(0, len(lines), step):
        checksum = zlib.crc32(np.ascontiguousarray(lines[start : start + step]).data, checksum)
    return checksum


def _column_major(array: NDArray[Any]) -> NDArray[Any]:
    if array.strides[0] == array.itemsize or array.dtype.kind not in "biuf":
        return array
    return _core.column_major(np.require(array, float, "A"))
