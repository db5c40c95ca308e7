"""The values a column can take, and so the form of its distribution given the other columns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers

MOST_LEVELS = 1000
MOST_WEIGHTED_LEVELS = 12
_REACH = 1e5  # In standard deviations. An end further off holds no mass, and only costs digits.
_ROUNDING = 1e-7  # A level of 0.1 must still match after a trip through float32.


@dataclass(frozen=True, init=False)
class Levels:
    """A finite set of numbers. Two give a logistic conditional.

    With 4 to 12 levels a fit learns a base weight for each, unless `diagonal=False`.
    """

    values: tuple[float, ...]

    def __init__(self, values: Iterable[float]) -> None:
        given = list(values)
        try:
            levels = sorted({float(value) for value in given})
        except (TypeError, ValueError):
            raise TypeError(
                f"Levels takes numbers, but got {given!r}. For labels, make the column an "
                "ordered categorical and leave its support out."
            ) from None
        if not 2 <= len(levels) <= MOST_LEVELS or not all(map(math.isfinite, levels)):
            raise ValueError(
                f"Levels needs 2 to {MOST_LEVELS} distinct finite values, but got {len(levels)}: "
                f"{levels[:5]}. Use Interval or Real for a column with more."
            )
        object.__setattr__(self, "values", tuple(levels))

    @property
    def low(self) -> float:
        return self.values[0]

    @property
    def high(self) -> float:
        return self.values[-1]

    def nearest(self, x: Floats) -> Floats:
        """The level closest to each value."""
        levels = np.array(self.values)
        return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, x)]

    def contains(self, x: Floats) -> Booleans:
        if len(self.values) == 2 and (exact := (x == self.low) | (x == self.high)).all():
            return exact
        return np.abs(x - self.nearest(x)) <= _ROUNDING * (self.high - self.low)

    def rescaled(self, centre: float, scale: float) -> Levels:
        return Levels((value - centre) / scale for value in self.values)

    def tables(self) -> Floats:
        """Statistics that, with 1, x and x², span every function of the level: (tables, levels)."""
        count = len(self.values)
        if not 3 < count <= MOST_WEIGHTED_LEVELS:
            return np.empty((0, count))
        powers = np.vander((np.array(self.values) - self.low) / (self.high - self.low), 3)
        return np.linalg.qr(powers, mode="complete").Q[:, 3:].T * math.sqrt(count)


@dataclass(frozen=True)
class Interval:
    """The numbers from `low` to `high`: a truncated Gaussian, exponential or convex conditional."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not (math.isfinite(self.low) and math.isfinite(self.high) and self.low < self.high):
            raise ValueError(
                f"Interval needs finite ends with low < high, but got {self.low} and {self.high}. "
                "Use Real() for an unbounded column."
            )

    def nearest(self, x: Floats) -> Floats:
        return np.clip(x, self.low, self.high)

    def contains(self, x: Floats) -> Booleans:
        # A far end must not loosen a near one.
        width = self.high - self.low
        below, above = (_ROUNDING * min(width, max(abs(end), 1)) for end in (self.low, self.high))
        return (x >= self.low - below) & (x <= self.high + above)

    def rescaled(self, centre: float, scale: float) -> Interval:
        low, high = (self.low - centre) / scale, (self.high - centre) / scale
        return Interval(max(low, min(high, 0) - _REACH), min(high, max(low, 0) + _REACH))


@dataclass(frozen=True)
class Real:
    """The whole line: a Gaussian conditional."""

    def nearest(self, x: Floats) -> Floats:
        return x

    def contains(self, x: Floats) -> Booleans:
        return np.isfinite(x)

    def rescaled(self, centre: float, scale: float) -> Real:
        return self


Support: TypeAlias = Levels | Interval | Real


def is_binary(support: Support | None) -> bool:
    return isinstance(support, Levels) and len(support.values) == 2


def _packed(support: Support | None) -> tuple[tuple[int, int, int], list[float]]:
    if isinstance(support, Levels):
        tables = support.tables()
        return (1, len(support.values), len(tables)), [*support.values, *tables.flat]
    if isinstance(support, Interval):
        return (2, 2, 0), [support.low, support.high]
    return (0 if support is None else 3, 0, 0), []


@dataclass(frozen=True)
class SupportTable:
    """Supports as the core reads them: a kind, a count of values and a count of tables for each."""

    layout: Integers
    values: Floats

    @classmethod
    def of(cls, supports: Sequence[Support | None]) -> SupportTable:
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
    def real(self) -> Booleans:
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
