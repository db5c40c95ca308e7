"""From each unit's log-odds of contamination to its weight, within what the caller allows."""

from __future__ import annotations

import math
import warnings

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.design import LEAST_UNITS

CERTAIN = 60.0  # Beyond any log-odds that the mixture gives.
NOT_ROBUST = "This fit was not robust, so it judged no unit. Fit again with robust=True."
_SLIGHT = 1e-3


def clean_chances(log_odds: Floats) -> Floats:
    """Rounded at both ends, so that clear cases leave a table with no weights at all."""
    chances = 1 / (1 + np.exp(np.minimum(log_odds, CERTAIN)))
    return np.where(chances < _SLIGHT, 0, np.where(chances > 1 - _SLIGHT, 1, chances))


def held_to_bound(
    log_odds: Floats, counts: Floats, robust: bool | float, units: int, *, least: int = LEAST_UNITS
) -> float:
    """The log-odds below which units are kept whole. `counts` weighs a sample of the `units`."""
    order, size = np.argsort(-log_odds, kind="stable"), counts.sum()
    shares = np.cumsum((counts * (1 - clean_chances(log_odds)))[order]) / size
    if shares[-1] >= 0.5 or round((1 - shares[-1]) * units) < least:
        raise ValueError(
            f"Most of the data would be set aside, or too little left: {shares[-1]:.0%} of the "
            f"{units} units look contaminated, where a robust fit needs more than half, and "
            f"{least} or more, to be genuine. Remove repeated rows, transform skewed columns "
            "or split unlike groups, or fit with robust=False."
        )
    if isinstance(robust, bool | np.bool_):
        return -math.inf
    allowed = robust + 2 * math.sqrt(robust * (1 - robust) / size)  # The share in a sample varies.
    if shares[-1] <= allowed:
        return -math.inf
    if shares[-1] > 1.25 * allowed:
        warnings.warn(
            f"About {shares[-1]:.1%} of the units look contaminated, but robust={robust:g} lets "
            "only the worst be set aside. Raise the bound, or pass robust=True.",
            stacklevel=5,
        )
    last = log_odds[order[max(int(np.searchsorted(shares, allowed)) - 1, 0)]]
    return float(last - 1e-9 * abs(last))  # Equal rows stay together, whatever the rounding.
