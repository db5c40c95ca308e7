"""Doses so far from those in a table that it says nothing of their effect."""

from __future__ import annotations

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.data.variables import Variable
from elsewise.spec.families.family import ROUNDING


def out_of_reach(variable: Variable, doses: Floats) -> Booleans:
    """Further outside the range seen than that is wide. Zero, which stands for none, never is.

    So any dose may be shifted by any difference between two that were given.
    """
    low, high = variable.seen
    reach, slack = high - low, ROUNDING * (high - low)
    far = (doses < low - reach - slack) | (doses > high + reach + slack)
    return far & (np.abs(doses) > slack)


def require_within_reach(variable: Variable, doses: Floats) -> None:
    if (far := out_of_reach(variable, doses)).any():
        low, high = variable.seen
        raise ValueError(
            f"A dose of {doses[far][0]:.6g} for {variable.name!r} is too far from those in the "
            f"table, which run from {low:.6g} to {high:.6g}, for it to say anything of the effect. "
            f"Keep between {2 * low - high:.6g} and {2 * high - low:.6g}, or give 0 for none."
        )
