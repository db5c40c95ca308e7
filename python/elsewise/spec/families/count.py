"""The family on the whole numbers."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from scipy import special

from elsewise.base.arrays import Booleans, Floats
from elsewise.spec.families.logged import Logged


@dataclass(frozen=True)
class Count(Logged):
    """0, 1, 2 and so on: a negative binomial with a log link, and a learned share of excess zeros.

    Args:
        exposure: A column that the mean is proportional to, such as visits or population.
    """

    exposure: Hashable | None = None

    discrete = True
    concave = False

    @property
    def shape_parameters(self) -> int:
        return 2

    def nearest(self, x: Floats) -> Floats:
        return self.low + self.step * np.rint(self.natural(x))

    def contains(self, x: Floats) -> Booleans:
        return np.abs(x - self.nearest(x)) <= 1e-6 * self.step

    def log_score(self, x: Floats, mean: Floats, shape: float) -> Floats:
        ways = -special.betaln(x + 1, shape) - np.log(x + shape)
        return ways - x * np.log1p(shape / mean) - shape * np.log1p(mean / shape)
