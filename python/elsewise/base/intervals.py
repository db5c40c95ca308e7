"""From a level of confidence to the ends of an interval."""

from __future__ import annotations

import math
from numbers import Real
from statistics import NormalDist

import numpy as np

from elsewise.base.arrays import Floats

INTERVAL_DRAWS = 1000
"""Behind a predictive interval that has no closed form."""


def tail_of(level: float) -> float:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"`level` must lie between 0 and 1, such as 0.95, but got {level!r}.")
    return (1 - float(level)) / 2


def critical_value(tail: float, freedom: float = math.inf) -> float:
    """The point that Student's t exceeds with chance `tail`."""
    if math.isinf(freedom):
        return -NormalDist().inv_cdf(tail)
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, tail))


def sample_quantiles(draws: Floats, tail: float) -> Floats:
    """Both central quantiles along the first axis. They are draws, so they stay on the support."""
    return np.quantile(draws, [tail, 1 - tail], axis=0, method="inverted_cdf")
