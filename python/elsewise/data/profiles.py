"""What a column holds, in a form that adds up over the parts of a table."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from elsewise.base import _core
from elsewise.data.cells import Cells
from elsewise.data.tables import Table

MOST_CATEGORIES = 100
LARGEST_VALUE = 1e100  # Squares, and products of two columns' scales, must stay finite.


@dataclass(frozen=True)
class Profile:
    """Moments and range of the observed numbers, or the count of each label."""

    count: int = 0
    missing: int = 0
    mean: float = 0.0
    squares: float = 0.0  # About the mean.
    low: float = math.inf
    high: float = -math.inf
    has_middle: bool = False  # Whether any value lies strictly between `low` and `high`.
    labels: dict[Hashable, int] = field(default_factory=dict)
    orders: frozenset[tuple[Hashable, ...]] = frozenset()  # Of an ordered type, in each part.
    categorical: bool = False

    def __add__(self, other: Profile) -> Profile:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        ends = {end for end in (self.low, self.high, other.low, other.high) if math.isfinite(end)}
        labels = Counter(self.labels)
        labels.update(other.labels)
        return Profile(
            count,
            self.missing + other.missing,
            self.mean + gap * share,
            self.squares + other.squares + gap * gap * self.count * share,
            min(self.low, other.low),
            max(self.high, other.high),
            self.has_middle or other.has_middle or len(ends) > 2,
            dict(labels),
            self.orders | other.orders,
            self.categorical or other.categorical,
        )

    def labels_in_order(self, name: Hashable) -> tuple[Hashable, ...]:
        """Parts may leave out labels of an ordered category, if one part has them all."""
        if not self.orders:
            return tuple(sorted(self.labels))  # type: ignore[type-var]
        longest = max(self.orders, key=len)
        if len(longest) < len(self.labels) or any(
            tuple(label for label in longest if label in order) != order for order in self.orders
        ):
            raise ValueError(
                f"Column {name!r} is an ordered category, but the table's partitions do not agree "
                "on its labels and their order. Give them all one `CategoricalDtype`."
            )
        return longest


def profile_columns(table: Table, names: Sequence[Hashable]) -> tuple[Profile, ...]:
    columns = [table.cells(name) for name in names]
    sums = _core.profile_columns([cells.values for cells in columns], table.rows)
    profiles = []
    for name, cells, (count, *rest) in zip(names, columns, sums, strict=True):
        profile = Profile(count, table.rows - count, *rest)  # type: ignore[arg-type]
        if max(-profile.low, profile.high) > LARGEST_VALUE:
            row = int(np.argmax(np.abs(cells.values) > LARGEST_VALUE))
            raise ValueError(
                f"Column {name!r} holds {cells.values[row]} in row {table.first_row + row}, but "
                f"values must be finite and at most {LARGEST_VALUE:g} in size. Fix or rescale it."
            )
        profiles.append(profile if cells.labels is None else _of_labels(cells))
    return tuple(profiles)


def _of_labels(cells: Cells) -> Profile:
    assert cells.labels is not None
    positions = cells.values[~np.isnan(cells.values)].astype(int)
    counts = np.bincount(positions, minlength=len(cells.labels)).tolist()
    labels = dict(zip(cells.labels, counts, strict=True))
    orders = frozenset([tuple(labels)] if cells.ordered else [])
    count, missing = len(positions), len(cells.values) - len(positions)
    return Profile(count, missing, labels=labels, orders=orders, categorical=cells.categorical)
