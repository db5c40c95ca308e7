"""The family of amounts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from elsewise.base.arrays import Booleans, Floats
from elsewise.spec.families.logged import Logged


@dataclass(frozen=True)
class NonNegative(Logged):
    """Zero or more: a logistic chance of any amount, and then a gamma amount with a log link."""

    def contains(self, x: Floats) -> Booleans:
        return x >= self.low

    def log_score(self, x: Floats, mean: Floats, shape: float) -> Floats:
        scaled = shape * x / mean
        return shape * np.log(scaled) - scaled - special.gammaln(shape) - np.log(x)
