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
        share, ratio = np.mean(x > 0), x / mean
        scaled, amount = np.where(x > 0, shape * share * ratio, 1), np.where(x > 0, x, 1)
        density = shape * np.log(scaled) - scaled - special.gammaln(shape) - np.log(amount)
        return np.where(x > 0, density, 0) + np.log(np.where(x > 0, share, 1 - share))
