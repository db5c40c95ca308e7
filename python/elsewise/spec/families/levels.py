"""The family on a finite set."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.spec.families.family import ROUNDING, Family

MOST_LEVELS = 1000
MOST_WEIGHTED_LEVELS = 12


@dataclass(frozen=True, init=False)
class Levels(Family):
    """A finite set of numbers. Two give a logistic conditional.

    With 4 to 12 levels a fit learns a base weight for each, unless `diagonal=False`.
    """

    values: tuple[float, ...]

    discrete = True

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

    @property
    def levels(self) -> tuple[float, ...]:
        return self.values

    @property
    def shape_parameters(self) -> int:
        """On two levels x² is linear in x, so a curvature would repeat the intercept."""
        return 0 if self.binary else 1 + len(self.tables())

    def nearest(self, x: Floats) -> Floats:
        levels = np.array(self.values)
        return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, x)]

    def contains(self, x: Floats) -> Booleans:
        if self.binary and (exact := (x == self.low) | (x == self.high)).all():
            return exact
        return np.abs(x - self.nearest(x)) <= ROUNDING * (self.high - self.low)

    def rescaled(self, centre: float, scale: float) -> Levels:
        return Levels((value - centre) / scale for value in self.values)

    def tables(self) -> Floats:
        """Statistics that, with 1, x and x², span every function of the level: (tables, levels)."""
        count = len(self.values)
        if not 3 < count <= MOST_WEIGHTED_LEVELS:
            return super().tables()
        powers = np.vander((np.array(self.values) - self.low) / (self.high - self.low), 3)
        return np.linalg.qr(powers, mode="complete").Q[:, 3:].T * math.sqrt(count)
