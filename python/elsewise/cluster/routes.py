"""The least moving of rows that leaves every unit whole in one partition."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from elsewise.base.arrays import Integers
from elsewise.cluster.exchange import Stage, all_to_all
from elsewise.cluster.table import DaskTable
from elsewise.data.panel import column_or_level
from elsewise.data.roles import Names
from elsewise.data.tables import Table


def route_by_unit(source: DaskTable, unit: Names) -> list[Stage]:
    """No stage at all if the partitions' ranges of ids, in their first column, lie apart."""
    ranges, count = source.total(_id_range, source, unit[0]), len(source.parts)
    homes = [0] if count == 1 else _homes_of_least(ranges)
    if homes is None:
        return all_to_all(count, count, partial(_hashed, unit, count))
    if homes == list(range(count)):
        return []
    targets: dict[int, Sequence[int]] = {
        number: [number] if home == number else [number, home] for number, home in enumerate(homes)
    }
    return [Stage(targets, partial(_is_least, unit[0]))]


@dataclass(frozen=True, order=True)
class _Range:
    least: Any
    most: Any


def _id_range(table: Table, unit: Hashable) -> list[_Range | None]:
    """None where ids are missing or have no order, which reading the panel will report."""
    ids = _plain(column_or_level(table, unit).to_native())
    try:
        return [None if ids.hasnans else _Range(ids.min(), ids.max())]
    except TypeError:
        return [None]


def _homes_of_least(ranges: list[Any]) -> list[int] | None:
    """Where each partition's least id belongs, or None if ranges overlap by more than an end.

    A table sorted by id is cut inside a unit here and there. That unit goes where it began.
    """
    if None in ranges:
        return None
    try:
        order = sorted(range(len(ranges)), key=ranges.__getitem__)
    except TypeError:
        return None
    homes = list(range(len(ranges)))
    for before, number in pairwise(order):
        earlier = ranges[before]
        if ranges[number].least < earlier.most:
            return None
        if ranges[number].least == earlier.most:
            homes[number] = homes[before] if earlier.least == earlier.most else before
    return homes


def _plain(ids: pd.Series) -> pd.Series:
    """Each partition of a categorical may order its categories in its own way."""
    return pd.Series(np.asarray(ids)) if isinstance(ids.dtype, pd.CategoricalDtype) else ids


def _is_least(unit: Hashable, frame: pd.DataFrame, _: int) -> Integers:
    ids = _plain(frame[unit])
    return (ids == ids.min()).to_numpy(np.int64)


def _hashed(unit: Names, count: int, frame: pd.DataFrame) -> Integers:
    """Numbers go as floats, because one partition may hold 7 where another holds 7.0."""
    ids = frame[list(unit)].copy()
    for name in unit:
        if pd.api.types.is_numeric_dtype(getattr(ids[name].dtype, "categories", ids[name])):
            ids[name] = ids[name].astype(float) + 0.0
    return (pd.util.hash_pandas_object(ids, index=False).to_numpy() % count).astype(np.int64)
