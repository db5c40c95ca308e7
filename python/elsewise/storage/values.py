"""A description as JSON and a list of arrays, and back.

A description is made of dicts with text keys, sequences, NumPy arrays, dataframes and labels.
Whatever JSON lacks becomes an object with the one key "$kind", which holds the value's parts, such
as {"$date": ["2020-01-31"]}. Sequences come back as tuples.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from elsewise.storage.frames import join_frame, split_frame
from elsewise.storage.labels import JOIN_LABEL, split_label


def pack(value: Any, arrays: list[NDArray[Any]], *, cell: bool = False) -> Any:
    """Appends to `arrays`. Within a `cell` of a table, lists and dicts are the user's own."""
    if value is None or isinstance(value, int | str):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, tuple) or (isinstance(value, list) and not cell):
        return [pack(item, arrays, cell=cell) for item in value]
    if isinstance(value, dict) and not cell:
        return {key: pack(item, arrays) for key, item in value.items()}
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        # Matrix products round differently by layout, so the axes keep their order in memory.
        axes = np.argsort([-abs(stride) for stride in value.strides], kind="stable")
        arrays.append(value.transpose(axes))
        return {"$array": [len(arrays) - 1, *np.argsort(axes).tolist()]}
    kind, parts = _split(value)
    return {f"${kind}": pack(tuple(parts), arrays, cell=cell or kind == "objects")}


def unpack(packed: Any, arrays: list[NDArray[Any]]) -> Any:
    if isinstance(packed, list | tuple):
        return tuple(unpack(item, arrays) for item in packed)
    if not isinstance(packed, dict):
        return packed
    items = {key: unpack(item, arrays) for key, item in packed.items()}
    tag = next(iter(items), "")
    if not tag.startswith("$"):
        return items
    if tag == "$array":
        number, *axes = items[tag]
        return arrays[number].transpose(axes)
    if tag[1:] not in _JOIN:
        raise ValueError(f"there is no kind of value {tag!r}")
    return _JOIN[tag[1:]](*items[tag])


def _split(value: object) -> tuple[str, list[Any]]:
    match value:
        case list():
            return "list", value
        case dict():
            return "dict", list(value.items())
        case np.ndarray():
            return "objects", [value.shape, *value.flat]
        case sparse.csr_array():
            return "csr", [value.shape, value.data, value.indices, value.indptr]
        case nw.DataFrame():
            return "frame", split_frame(value)
    return split_label(value)


def _csr(shape: tuple[int, int], *parts: NDArray[Any]) -> sparse.csr_array:
    matrix = sparse.csr_array(parts, shape)
    matrix.check_format(full_check=True)
    return matrix


_JOIN: dict[str, Callable[..., Any]] = JOIN_LABEL | {
    "list": lambda *items: list(items),
    "dict": lambda *items: dict(items),
    "objects": lambda shape, *items: np.fromiter(items, object, len(items)).reshape(shape),
    "csr": _csr,
    "frame": join_frame,
}
