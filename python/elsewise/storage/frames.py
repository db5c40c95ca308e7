"""Dataframes as arrays and labels, with their types, each through its own library alone."""

from __future__ import annotations

import io
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray


def split_frame(frame: nw.DataFrame[Any]) -> list[Any]:
    """The library's name, and what `join_frame` takes after it."""
    native, library = frame.to_native(), frame.implementation.value
    if library == "pyarrow":
        return [library, _to_stream(native)]
    if library == "polars":
        if objects := [name for name, dtype in frame.schema.items() if dtype == nw.Object]:
            raise TypeError(f"column {objects[0]!r} holds Python objects")
        return [library, np.frombuffer(native.write_ipc_stream(None).getbuffer(), np.uint8)]
    if library != "pandas":
        raise TypeError(f"a file cannot hold a {library} table")
    columns = [_split_column(column) for _, column in native.items()]
    return [library, _split_index(native.index), _split_index(native.columns), *columns]


def join_frame(library: str, *parts: Any) -> nw.DataFrame[Any]:
    if library == "pyarrow":
        native = _from_stream(*parts)
    elif library == "polars":
        import polars as pl

        native = pl.read_ipc_stream(io.BytesIO(*parts))
    else:
        import pandas as pd

        index, names, *columns = parts
        native = pd.DataFrame({t: _join_column(*column) for t, column in enumerate(columns)})
        native.index, native.columns = _join_index(*index), _join_index(*names)
    return nw.from_native(native, eager_only=True)


def _to_stream(table: Any) -> NDArray[np.uint8]:
    import pyarrow as pa

    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getbuffer(), np.uint8)


def _from_stream(stream: NDArray[np.uint8]) -> Any:
    import pyarrow as pa

    table = pa.ipc.open_stream(pa.py_buffer(stream)).read_all()
    table.validate(full=True)
    return table


def _split_column(column: Any) -> list[Any]:
    """Of a pandas series or a flat index."""
    import pandas as pd

    dtype, array = column.dtype, column.array
    match dtype:
        case np.dtype():
            return ["numpy", column.to_numpy()]
        case pd.CategoricalDtype():
            return ["categorical", array.codes, _split_index(dtype.categories), dtype.ordered]
        case pd.StringDtype():
            name = "str" if dtype.name == "str" else f"string[{dtype.storage}]"
            return ["text", array.to_numpy(object, na_value=None), name]
        case pd.DatetimeTZDtype():
            return ["zoned", array.tz_convert(None).to_numpy(), dtype.tz]
        case pd.PeriodDtype():
            return ["period", array.asi8, array.freqstr]
        case pd.IntervalDtype():
            return ["interval", _split_column(array.left), _split_column(array.right), array.closed]
        case pd.SparseDtype():
            return ["sparse", array.to_dense(), dtype.fill_value]
        case pd.ArrowDtype():
            import pyarrow as pa

            return ["arrow", _to_stream(pa.table({"values": array}))]
    if isinstance(array, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        return ["nullable", array.to_numpy(dtype.numpy_dtype, na_value=0), array.isna()]
    raise TypeError(f"column {column.name!r} has the type {dtype}")


def _join_column(kind: str, values: Any, *details: Any) -> Any:
    import pandas as pd

    match kind, *details:
        case ["numpy"]:
            array = values
        case "categorical", categories, ordered:
            array = pd.Categorical.from_codes(values, _join_index(*categories), ordered)
        case "text", name:
            return pd.Series(values, dtype=name)
        case "zoned", zone:
            array = pd.DatetimeIndex(values).tz_localize("UTC").tz_convert(zone)
        case "period", step:
            array = pd.PeriodIndex.from_ordinals(values, freq=step)
        case "interval", right, closed:
            ends = _join_column(*values), _join_column(*right)
            array = pd.arrays.IntervalArray.from_arrays(*ends, closed=closed)
        case "sparse", fill:
            array = pd.arrays.SparseArray(values, fill_value=fill)
        case ["arrow"]:
            array = pd.arrays.ArrowExtensionArray(_from_stream(values).column(0))
        case "nullable", missing:
            array = pd.array(values)
            array[missing] = pd.NA
        case _:
            raise ValueError(f"there is no kind of column {kind!r}")
    return pd.Series(array, dtype=array.dtype)  # Or pandas would infer a type for objects.


def _split_index(index: Any) -> list[Any]:
    import pandas as pd

    if isinstance(index, pd.RangeIndex):
        return ["range", index.name, index.start, index.stop, index.step]
    if isinstance(index, pd.MultiIndex):
        levels = [_split_index(level) for level in index.levels]
        return ["levels", list(index.names), levels, list(index.codes)]
    # Only a frequency that the values themselves show: one with holidays has no name.
    regular = getattr(index, "freq", None) is not None and index.dtype.kind in "mM"
    return ["flat", index.name, _split_column(index), regular]


def _join_index(kind: str, name: Any, *parts: Any) -> Any:
    import pandas as pd

    if kind == "range":
        return pd.RangeIndex(*parts, name=name)
    if kind == "levels":
        levels, codes = parts
        return pd.MultiIndex(
            [_join_index(*level) for level in levels], list(codes), names=list(name)
        )
    column, regular = _join_column(*parts[0]), parts[1]
    index = pd.Index(column, dtype=column.dtype, name=name, tupleize_cols=False)
    return type(index)(index, freq="infer") if regular else index
