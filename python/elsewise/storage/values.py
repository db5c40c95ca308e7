"""A model as a JSON document and a list of arrays, and back.

None, booleans, integers, finite floats and text stand for themselves. Any other value is a list
of its kind and its parts, such as ["tuple", 1, ["date", "2020-01-31"]].
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from elsewise.data.blocks import Blocks
from elsewise.data.tables import Table
from elsewise.storage.absent import Absent, Elsewhere
from elsewise.storage.frames import join_frame, split_frame
from elsewise.storage.labels import JOIN_LABEL, split_label
from elsewise.storage.schema import CLASSES, PER_UNIT, Record

_NAMES = {kind: name for name, kind in CLASSES.items()}


class Packer:
    """Each object becomes one of `records`, after all those that it refers to."""

    def __init__(self, *, keep_data: bool) -> None:
        self.records: list[Record] = []
        self.arrays: list[NDArray[Any]] = []
        self._keep_data = keep_data
        self._packed: dict[int, tuple[object, Any]] = {}  # Holds each value, or its id could recur.

    def pack(self, value: Any) -> Any:
        if isinstance(value, Elsewhere):
            return self.pack(Absent())
        if value is None or isinstance(value, int | str):
            return value
        if type(value) is float and math.isfinite(value):
            return value
        if id(value) not in self._packed:
            self._packed[id(value)] = value, self._pack(value)
        return self._packed[id(value)][1]

    def _pack(self, value: Any) -> list[Any]:
        if type(value) in _NAMES:
            self.records.append({"class": _NAMES[type(value)], "fields": self._fields(value)})
            return ["record", len(self.records) - 1]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            # Matrix products round differently by layout, so the axes keep their order in memory.
            axes = np.argsort([-abs(stride) for stride in value.strides], kind="stable")
            self.arrays.append(value.transpose(axes))
            return ["array", len(self.arrays) - 1, *np.argsort(axes).tolist()]
        kind, parts = _split(value)
        return [kind, *map(self.pack, parts)]

    def _fields(self, value: Any) -> dict[str, Any]:
        dropped = () if self._keep_data else PER_UNIT.get(type(value), ())
        return {
            field.name: self.pack(Absent() if field.name in dropped else getattr(value, field.name))
            for field in dataclasses.fields(value)
        }


def unpack(records: list[Record], arrays: list[NDArray[Any]]) -> object:
    """The last record's object. Only `CLASSES` are built, and none of their code runs."""
    built: list[object] = []
    joins: dict[str, Callable[..., Any]] = _JOIN | {
        "record": built.__getitem__,
        "array": lambda number, *axes: arrays[number].transpose(axes),
    }

    def value(packed: Any) -> Any:
        if not isinstance(packed, list):
            return packed
        if packed[0] not in joins:
            raise ValueError(f"there is no kind of value {packed[0]!r}")
        return joins[packed[0]](*map(value, packed[1:]))

    for record in records:
        name, fields = record["class"], record["fields"]
        if name not in CLASSES:
            raise ValueError(f"{name!r} is not one of a model's classes")
        if odd := fields.keys() ^ {field.name for field in dataclasses.fields(CLASSES[name])}:
            raise ValueError(f"its {name} lacks or adds the fields {sorted(odd)}")
        instance: object = object.__new__(CLASSES[name])
        vars(instance).update((field, value(packed)) for field, packed in fields.items())
        built.append(instance)
    return built[-1]


def _split(value: object) -> tuple[str, list[Any]]:
    match value:
        case tuple():
            return "tuple", list(value)
        case list():
            return "list", value
        case dict():
            return "dict", list(value.items())
        case np.ndarray():
            return "objects", [value.shape, *value.flat]
        case sparse.csr_array():
            return "csr", [value.shape, value.data, value.indices, value.indptr]
        case Blocks():
            return "blocks", value.collect()
        case Table():
            return "table", [value.contents]
        case nw.DataFrame():
            return "frame", split_frame(value)
        case nw.Series():
            return "series", [value.alias("values").to_frame(), value.name]
    return split_label(value)


def _csr(shape: tuple[int, int], *parts: NDArray[Any]) -> sparse.csr_array:
    matrix = sparse.csr_array(parts, shape)
    matrix.check_format(full_check=True)
    return matrix


_JOIN: dict[str, Callable[..., Any]] = JOIN_LABEL | {
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "dict": lambda *items: dict(items),
    "objects": lambda shape, *items: np.fromiter(items, object, len(items)).reshape(shape),
    "csr": _csr,
    "blocks": lambda *blocks: Blocks(list(blocks)),
    "table": Table,
    "frame": join_frame,
    "series": lambda frame, name: frame.get_column("values").alias(name),
}
