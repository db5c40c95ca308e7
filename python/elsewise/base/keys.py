"""Random numbers named by 64-bit keys."""

import numpy as np

from elsewise.base.arrays import Floats, Keys


def mix(keys: Keys) -> Keys:
    """SplitMix64's output function."""
    keys = keys + 0x9E3779B97F4A7C15
    keys = (keys ^ (keys >> 30)) * 0xBF58476D1CE4E5B9
    keys = (keys ^ (keys >> 27)) * 0x94D049BB133111EB
    return np.bitwise_xor(keys, keys >> 31)


def uniform(keys: Keys) -> Floats:
    """A number in [0, 1) for each key."""
    return (mix(keys) >> 11) * 2.0**-53
