"""The family on the real line."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.spec.families.family import Family


@dataclass(frozen=True)
class Real(Family):
    """The whole line: a Gaussian conditional."""

    low = -math.inf
    high = math.inf
    gaussian = True

    def clip(self, x: Floats) -> Floats:
        return x

    def contains(self, x: Floats) -> Booleans:
        return np.isfinite(x)

    def rescaled(self, centre: float, scale: float) -> Real:
        return self
