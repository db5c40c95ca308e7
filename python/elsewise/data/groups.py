"""Any column of a table as labels of groups, for effects by group."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from elsewise.base.arrays import Integers
from elsewise.data.cells import is_missing, ordered_categories
from elsewise.data.panel import column_or_level
from elsewise.data.tables import Table

MOST_GROUPS = 1000


def read_groups(table: Table, name: Hashable) -> tuple[list[Any], Any]:
    """The labels in order, with None last for blanks; and each row's place, as (rows, 1)."""
    source = table.source
    parts = source.blocks().sum(_distinct, name)
    found = {label for labels, _ in parts for label in labels}
    if len(found) > MOST_GROUPS:
        raise ValueError(
            f"Column {name!r} has over {MOST_GROUPS} different values, which are too many groups. "
            "Put them in bins, or use `by_unit`."
        )
    order = {label: place for place, label in enumerate(parts[0][1])}
    try:
        labels = sorted(found - {None}, key=lambda label: order.get(label, label))
    except TypeError:
        labels = sorted(found - {None}, key=str)
    labels += [None] * (None in found)
    return labels, table.following(source.keep(_places, source, name, labels))


def _values(table: Table, name: Hashable) -> list[Any]:
    if table.array is not None:
        return table.contents[:, table.position(name)].tolist()
    return column_or_level(table, name).to_list()


def _distinct(table: Table, name: Hashable) -> list[tuple[list[Any], tuple[Hashable, ...]]]:
    """A block's labels, or enough to show that they are too many; and their declared order."""
    try:
        labels = {None if is_missing(value) else value for value in set(_values(table, name))}
    except TypeError:
        raise TypeError(f"Column {name!r} holds lists or the like, which label no group.") from None
    order = None if table.frame is None else ordered_categories(column_or_level(table, name))
    return [(list(labels)[: MOST_GROUPS + 1], order or ())]


def _places(table: Table, name: Hashable, labels: list[Any]) -> Integers:
    places = {label: place for place, label in enumerate(labels) if label is not None}
    return np.array([places.get(value, len(places)) for value in _values(table, name)])[:, None]
