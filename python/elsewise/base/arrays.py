"""Names for the kinds of array that cross module boundaries, and two typed helpers."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Booleans: TypeAlias = NDArray[np.bool_]
Keys: TypeAlias = NDArray[np.uint64]

TINY = 1e-100
"""A floor for a divisor whose numerator is zero whenever it is. Its square is still a number."""


def sum_by(groups: Integers, values: Floats | Booleans, count: int = 0) -> Floats:
    """The total of `values` in each of at least `count` groups."""
    return np.bincount(groups, values, count).astype(float, copy=False)


def no_values() -> Floats:
    """The default of a result that was not asked for."""
    return np.empty(0)
