"""What the families with a log link share."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.spec.families.family import Family

_ENCODING_ERROR = 1e-15  # Of the distance from the mean to zero.


@dataclass(frozen=True, kw_only=True)
class Logged(Family):
    """From zero up, with the log of the mean for a linear predictor.

    `low` and `step` are where 0 lies and how long 1 is, which change when a column is rescaled.
    """

    low: float = field(default=0.0, repr=False)
    step: float = field(default=1.0, repr=False)

    high = math.inf
    undirected = False

    def natural(self, x: Floats) -> Floats:
        """Values in the user's units, which are what the core's conditional takes."""
        above = x - self.low
        return np.where(above <= _ENCODING_ERROR * abs(self.low), 0.0, above / self.step)

    def rescaled(self, centre: float, scale: float) -> Self:
        return replace(self, low=(self.low - centre) / scale, step=self.step / scale)

    @abstractmethod
    def log_score(self, x: Floats, mean: Floats, shape: float) -> Floats:
        """The log density of natural values about a predicted mean; `shape` is its precision."""
