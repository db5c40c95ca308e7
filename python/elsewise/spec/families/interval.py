"""The family on a bounded interval."""

from __future__ import annotations

import math
from dataclasses import dataclass

from elsewise.base.arrays import Booleans, Floats
from elsewise.spec.families.family import ROUNDING, Family

_REACH = 1e5  # In standard deviations. An end further off holds no mass, and only costs digits.


@dataclass(frozen=True)
class Interval(Family):
    """The numbers from `low` to `high`: a truncated Gaussian, exponential or convex conditional."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not (math.isfinite(self.low) and math.isfinite(self.high) and self.low < self.high):
            raise ValueError(
                f"Interval needs finite ends with low < high, but got {self.low} and {self.high}. "
                "Use Real() for an unbounded column."
            )

    def contains(self, x: Floats) -> Booleans:
        # A far end must not loosen a near one.
        width = self.high - self.low
        below, above = (ROUNDING * min(width, max(abs(end), 1)) for end in (self.low, self.high))
        return (x >= self.low - below) & (x <= self.high + above)

    def rescaled(self, centre: float, scale: float) -> Interval:
        low, high = (self.low - centre) / scale, (self.high - centre) / scale
        return type(self)(max(low, min(high, 0) - _REACH), min(high, max(low, 0) + _REACH))


@dataclass(frozen=True)
class Clipped(Interval):
    """A Gaussian whose predictions are held to the interval, for values that pile up at an end.

    A truncated density could only explain those by growing without bound.
    """

    gaussian = True
    undirected = False

    @property
    def conditional(self) -> str:
        return "Real"

    @property
    def knots(self) -> tuple[float, ...]:
        return ()
