"""One column of an array or a dataframe, as numbers or as positions among its labels."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from elsewise.base.arrays import Floats


@dataclass(frozen=True)
class Cells:
    """One column as numbers, NaN where missing. With `labels`, they are positions in it.

    A `categorical` column was declared one by its type, where other labels are merely text.
    """

    values: Floats
    labels: tuple[Hashable, ...] | None = None
    ordered: bool = False
    categorical: bool = False


def array_cells(column: NDArray[Any], name: Hashable) -> Cells:
    if column.dtype.kind in "biuf":
        return Cells(column.astype(float, copy=False))
    if column.dtype.kind not in "OUT":
        raise _unusable(name, column.dtype)
    return _object_cells(column.tolist(), name)


def series_cells(series: nw.Series[Any], name: Hashable) -> Cells:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        # Polars has no NumPy form for its widest integers.
        values = None if dtype in (nw.Int128, nw.UInt128) else series.to_numpy()
        if values is None or values.dtype.kind not in "biuf":
            values = series.cast(nw.Float64).to_numpy()
        return Cells(values.astype(float, copy=False))
    if dtype.is_temporal() or dtype.is_nested():
        raise _unusable(name, dtype)
    objects = series.to_list()
    if (order := ordered_categories(series)) is not None:
        return Cells(_positions(objects, order), order, ordered=True, categorical=True)
    return _object_cells(objects, name, categorical=dtype == nw.Categorical)


def ordered_categories(series: nw.Series[Any]) -> tuple[Hashable, ...] | None:
    """From lowest to highest, or None unless the column's type puts its categories in order."""
    if isinstance(series.dtype, nw.Enum):
        return tuple(series.dtype.categories)
    if series.dtype != nw.Categorical:
        return None
    native = series.to_native()
    arrow = getattr(native, "type", None) if series.implementation.is_pyarrow() else None
    if not getattr(arrow or getattr(native.dtype, "pyarrow_dtype", None), "ordered", False):
        return None
    import pyarrow as pa

    return tuple(pa.table([native], ["values"])[0].combine_chunks().dictionary.to_pylist())


def is_missing(value: object) -> bool:
    """Blank text is missing too: it is how some readers give an empty cell of a file."""
    if isinstance(value, str):
        return not value.strip()
    pandas = nw.dependencies.get_pandas()
    return value is None or (pandas is not None and value is pandas.NA) or value != value


def _object_cells(objects: list[Any], name: Hashable, *, categorical: bool = False) -> Cells:
    try:
        present = [value for value in set(objects) if not is_missing(value)]
        if not categorical and all(isinstance(v, Real | Decimal | np.bool_) for v in present):
            return Cells(_looked_up(objects, {value: float(value) for value in present}))
        if categorical or all(isinstance(value, str) for value in present):
            labels = tuple(sorted(present))
            return Cells(_positions(objects, labels), labels, categorical=categorical)
    except TypeError:  # They cannot be hashed, or cannot be sorted.
        present = objects
    kinds = sorted({type(value).__name__ for value in present} - {"NoneType"})
    raise _unusable(name, " and ".join(kinds))


def _positions(objects: list[Any], labels: Sequence[Hashable]) -> Floats:
    return _looked_up(objects, {label: float(i) for i, label in enumerate(labels)})


def _looked_up(objects: list[Any], numbers: dict[Any, float]) -> Floats:
    return np.fromiter((numbers.get(value, np.nan) for value in objects), float, len(objects))


def _unusable(name: Hashable, kind: object) -> TypeError:
    return TypeError(
        f"Column {name!r} holds {kind}, but a model takes numbers, booleans or categories. "
        "Convert it, or name the covariates so that it is left out."
    )
