"""The family of what happens once."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.spec.families.family import Family
from elsewise.spec.families.levels import Levels


@dataclass(frozen=True, kw_only=True)
class Event(Family):
    """A yes or no that happens once, with a logistic hazard, and ends its unit's other outcomes.

    `low` and `high` stand for no and yes.
    """

    low: float = field(default=0.0, repr=False)
    high: float = field(default=1.0, repr=False)

    discrete = terminal = True
    undirected = False

    @property
    def conditional(self) -> str:
        return "Levels"

    @property
    def levels(self) -> tuple[float, ...]:
        return self.low, self.high

    @property
    def shape_parameters(self) -> int:
        return 0

    def nearest(self, x: Floats) -> Floats:
        return np.where(x > (self.low + self.high) / 2, self.high, self.low)

    def contains(self, x: Floats) -> Booleans:
        return Levels(self.levels).contains(x)

    def rescaled(self, centre: float, scale: float) -> Event:
        return Event(low=(self.low - centre) / scale, high=(self.high - centre) / scale)
