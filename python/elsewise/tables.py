"""Arrays and dataframes in, and results out in the same library."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from elsewise import _core
from elsewise.arrays import Floats, Integers


@dataclass(frozen=True)
class Cells:
    """One column as numbers, NaN where missing. With `labels`, they are positions in it."""

    values: Floats
    labels: tuple[Hashable, ...] | None = None
    ordered: bool = False


class Table:
    """A read-only view of a 2-D array, whose columns are named 0 to p − 1, or of a dataframe."""

    def __init__(self, data: Any, *, first_row: int = 0) -> None:
        self.first_row = first_row
        self.array: NDArray[Any] | None = None
        self.frame: nw.DataFrame[Any] | None = None
        if nw.dependencies.is_into_dataframe(data):
            native = data.to_native() if isinstance(data, nw.DataFrame) else data
            names = list(getattr(native, "column_names", None) or native.columns)
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(
                    f"Column {repeated[0]!r} is repeated in the table. Give each its own name."
                )
            self.frame = nw.from_native(data, eager_only=True)
            self.rows = len(self.frame)
        else:
            self.array = _as_matrix(data)
            names, self.rows = list(range(self.array.shape[1])), len(self.array)
        self.names: tuple[Hashable, ...] = tuple(names)
        self._positions = {name: position for position, name in enumerate(names)}

    def position(self, name: Hashable) -> int:
        if isinstance(name, Hashable) and name in self._positions:
            return self._positions[name]
        raise ValueError(f"The table has no column {name!r}. {suggestion(name, self.names)}")

    def cells(self, name: Hashable) -> Cells:
        position = self.position(name)
        if self.array is not None:
            return _from_array(self.array[:, position], name)
        return _from_series(self.series(name), name)

    def series(self, name: Hashable) -> nw.Series[Any]:
        assert self.frame is not None
        return self.frame.get_column(self.names[self.position(name)])  # type: ignore[arg-type]

    def slices(self, rows: int) -> Iterator[Table]:
        """Runs of at most `rows` rows. An array's are copied, so that columns are contiguous."""
        for start in range(0, self.rows, rows):
            if self.array is not None:
                yield Table(_column_major(self.array[start : start + rows]), first_row=start)
            elif self.frame is not None:
                whole = rows >= self.rows
                yield self if whole else Table(self.frame[start : start + rows], first_row=start)

    def take(self, rows: Integers) -> Any:
        """Some rows, of the input's own type."""
        return self.frame[rows].to_native() if self.frame is not None else self.array[rows]  # type: ignore[index]

    def row_labels(self) -> dict[Hashable, Any]:
        """What identifies a row: the levels of a pandas index, or else its position as "unit"."""
        index = None if self.frame is None else nw.maybe_get_index(self.frame)
        if index is None:
            return {"unit": np.arange(self.first_row, self.first_row + self.rows)}
        unnamed = ["unit"] if index.nlevels == 1 else [f"level_{i}" for i in range(index.nlevels)]
        return {
            default if name is None else name: index.get_level_values(level).array
            for level, (name, default) in enumerate(zip(index.names, unnamed, strict=True))
        }

    @property
    def library(self) -> str:
        """Where results go: the library that the table came in, or pandas for an array."""
        return "pandas" if self.frame is None else self.frame.implementation.value

    def replaced(self, columns: Mapping[Any, Any]) -> Any:
        """A copy of the input, of its own type, with these columns changed."""
        if self.array is not None:
            copy = self.array.astype(object if self.array.dtype.kind in "OUS" else float)
            for name, values in columns.items():
                copy[:, self.position(name)] = values
            return copy
        assert self.frame is not None
        backend = self.frame.implementation
        changed = [nw.new_series(name, values, backend=backend) for name, values in columns.items()]
        return self.frame.clone().with_columns(changed).to_native()


def new_frame(columns: Mapping[Any, Any], library: str) -> Any:
    """A dataframe of these columns in the named library."""
    if library != "pandas":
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
            f"but got {type(data).__name__}{shape}."
        )
    return array


def _column_major(array: NDArray[Any]) -> NDArray[Any]:
    if array.strides[0] == array.itemsize or array.dtype.kind not in "biuf":
        return array
    return _core.column_major(np.require(array, float, "A"))


def _from_array(column: NDArray[Any], name: Hashable) -> Cells:
    if column.dtype.kind in "biuf":
        return Cells(column.astype(float, copy=False))
    if column.dtype.kind not in "OUS":
        raise _unusable(name, column.dtype)
    return _from_objects([None if v != v else v for v in column.tolist()], name)


def _from_series(series: nw.Series[Any], name: Hashable) -> Cells:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        values = series.to_numpy()
        if values.dtype.kind not in "biuf":
            values = series.cast(nw.Float64).to_numpy()
        return Cells(values.astype(float, copy=False))
    if dtype.is_temporal() or dtype.is_nested():
        raise _unusable(name, dtype)
    missing = series.is_null().to_list()
    objects = [None if gap else v for v, gap in zip(series.to_list(), missing, strict=True)]
    if isinstance(dtype, nw.Enum):
        labels = tuple(dtype.categories)
        return Cells(_positions(objects, labels), labels, ordered=True)
    return _from_objects(objects, name, categorical=dtype == nw.Categorical)


def _from_objects(objects: list[Any], name: Hashable, *, categorical: bool = False) -> Cells:
    kinds = {type(value) for value in objects} - {type(None)}
    if not categorical and all(issubclass(kind, Number | np.bool_) for kind in kinds):
        return Cells(np.array([np.nan if value is None else value for value in objects], float))
    if not categorical and not all(issubclass(kind, str) for kind in kinds):
        raise _unusable(name, " and ".join(sorted(kind.__name__ for kind in kinds)))
    labels = tuple(sorted(set(objects) - {None}))
    return Cells(_positions(objects, labels), labels)


def _positions(objects: list[Any], labels: tuple[Hashable, ...]) -> Floats:
    position = {None: np.nan} | {label: float(i) for i, label in enumerate(labels)}
    return np.fromiter(map(position.__getitem__, objects), float, len(objects))


def _unusable(name: Hashable, kind: object) -> TypeError:
    return TypeError(
        f"Column {name!r} holds {kind}, but a model takes numbers, booleans or categories. "
        "Convert it, or name the covariates so that it is left out."
    )
