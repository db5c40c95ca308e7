"""The families of a model's columns, as arrays."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.spec.families.family import Family


@dataclass(frozen=True)
class SupportTable:
    """`None` marks a column that is taken as given, with no conditional of its own."""

    families: tuple[Family | None, ...]

    @classmethod
    def of(cls, families: Iterable[Family | None]) -> SupportTable:
        return cls(tuple(families))

    def __len__(self) -> int:
        return len(self.families)

    @cached_property
    def modelled(self) -> Booleans:
        return np.array([each is not None for each in self.families], bool)

    @cached_property
    def gaussian(self) -> Booleans:
        return np.array([each and each.gaussian for each in self.families], bool)

    @cached_property
    def binary(self) -> Booleans:
        return np.array([each and each.binary for each in self.families], bool)

    @cached_property
    def ends(self) -> Floats:
        """(p, 2): the lowest and highest value of each bounded support, and zeros for the rest."""
        ends = [
            (each.low, each.high) if each and each.bounded else (0, 0) for each in self.families
        ]
        return np.array(ends, float).reshape(-1, 2)

    @cached_property
    def midpoints(self) -> Floats:
        return self.ends.mean(axis=1)

    @property
    def tables(self) -> Integers:
        """How many tabulated statistics each column has."""
        return self.layout[:, 2]

    # The core reads the next three. See `cpp/bindings/conditionals.hpp`.

    @cached_property
    def names(self) -> tuple[str | None, ...]:
        """Those of the families' conditionals, once each."""
        return tuple(dict.fromkeys(map(_name, self.families)))

    @cached_property
    def layout(self) -> Integers:
        """(p, 3): the place of a column's name in `names`, and its counts of knots and tables."""
        rows = [
            (self.names.index(_name(each)), block.shape[1], len(block) - 1)
            for each, block in zip(self.families, self._blocks, strict=True)
        ]
        return np.array(rows, np.int64).reshape(-1, 3)

    @cached_property
    def values(self) -> Floats:
        """Each column's knots and then its tables, one column after another."""
        return np.concatenate([np.empty(0), *self._blocks], axis=None)

    @cached_property
    def _blocks(self) -> list[Floats]:
        distinct = {
            each: np.array([each.knots, *each.tables()] if each else [()], float)
            for each in set(self.families)
        }
        return [distinct[each] for each in self.families]


def _name(family: Family | None) -> str | None:
    return None if family is None else family.conditional
