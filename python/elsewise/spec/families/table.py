"""The families of a model's columns, as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.spec.families.family import Family

_KINDS = {"Levels": 1, "Interval": 2, "Real": 3}


def _packed(family: Family | None) -> tuple[tuple[int, int, int], list[float]]:
    if family is None:
        return (0, 0, 0), []
    knots, tables = family.knots, family.tables()
    return (_KINDS[type(family).__name__], len(knots), len(tables)), [*knots, *tables.flat]


@dataclass(frozen=True)
class SupportTable:
    """Supports as the core reads them: a kind, a count of values and a count of tables for each."""

    layout: Integers
    values: Floats

    @classmethod
    def of(cls, supports: Sequence[Family | None]) -> SupportTable:
        """`None` marks a column that is taken as given, with no conditional of its own."""
        packed = {support: _packed(support) for support in set(supports)}
        columns = [packed[support] for support in supports]
        layout = np.array([row for row, _ in columns], dtype=np.int64).reshape(-1, 3)
        return cls(layout, np.array([value for _, values in columns for value in values], float))

    def __len__(self) -> int:
        return len(self.layout)

    @property
    def modelled(self) -> Booleans:
        return self.layout[:, 0] != 0

    @property
    def gaussian(self) -> Booleans:
        return self.layout[:, 0] == 3

    @property
    def binary(self) -> Booleans:
        return (self.layout[:, 0] == 1) & (self.layout[:, 1] == 2)

    @property
    def tables(self) -> Integers:
        return self.layout[:, 2]

    @cached_property
    def midpoints(self) -> Floats:
        """Halfway between the ends of each bounded support, and zero for the rest."""
        return self.ends.mean(axis=1)

    @cached_property
    def ends(self) -> Floats:
        """(p, 2): the lowest and highest value of each bounded support, and zeros for the rest."""
        counts = self.layout[:, 1]
        sizes = counts * (1 + self.tables)
        first = (np.cumsum(sizes) - sizes)[counts > 0]
        ends = np.zeros((len(self), 2))
        ends[counts > 0] = self.values[np.column_stack([first, first + counts[counts > 0] - 1])]
        return ends
