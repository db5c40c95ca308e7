"""Curves in the time since a unit's entry, as many as a table can tell from its period effects.

Without them, what changes with tenure, or differs by cohort, passes for a treatment's effect.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from elsewise.base.arrays import TINY, Booleans, Floats, Integers, sum_by
from elsewise.data.grid import Grid

_DECAYS = 0.5, 0.85
_LEAST_CELLS = 10  # That a curve's whole swing must be worth, and that the longest tenure needs.


def learn_curves(pilot: Grid, fitted: Booleans, covariates: Sequence[int]) -> Floats:
    """(curves, 1 + periods), for a fit to those (periods, units) cells.

    The first is a line, or zero if that cannot be told. The rest bend away from it, and keep their
    last value past the tenures that are seen. So a forecast goes on along the mean slope alone.
    """
    periods, units = np.nonzero(fitted & (pilot.weights > 0))
    ages, every = pilot.age[periods, units].clip(0), np.arange(pilot.periods + 1.0)
    counts = np.bincount(ages, minlength=len(every))
    longest = max(int(np.count_nonzero(counts[::-1].cumsum() >= _LEAST_CELLS)) - 1, 0)
    held = np.minimum(every, longest)

    def within_periods(cells: Floats) -> Floats:
        sizes = np.bincount(periods, minlength=pilot.periods)
        return cells - (sum_by(periods, cells, pilot.periods) / (sizes + TINY))[periods]

    others = [within_periods(pilot.filled[column, periods, units]) for column in covariates]
    shapes, curves = [every**0, held], np.zeros((1 + len(_DECAYS), len(every)))
    for k, shape in enumerate([every, *(rate**held for rate in _DECAYS)]):
        curve = _left(shape, shapes, counts) if k else shape
        swing, cells = np.ptp(curve[: longest + 1]), within_periods(curve[ages])
        shown = np.square(_left(cells, others, np.ones(len(cells)))).sum()
        if swing > 1e-9 and shown >= _LEAST_CELLS * swing**2:
            curves[k] = curve / swing
            shapes.append(curve if k else held)
            others.append(cells)
    return np.vstack([curves[0], curves[1:][curves[1:].any(axis=1)]])


def at_ages(curves: Floats, ages: Integers) -> Floats:
    """(curves, ...). Each goes straight on past its end."""
    beyond = (ages - curves.shape[1] + 1).clip(0)
    return curves.take(ages, 1, mode="clip") + np.multiply.outer(np.diff(curves)[:, -1], beyond)


def _left(values: Floats, regressors: Sequence[Floats], weights: Floats | Integers) -> Floats:
    """By weighted least squares."""
    rows = np.reshape(regressors, (len(regressors), len(values)))
    return values - np.linalg.lstsq(rows * weights @ rows.T, rows * weights @ values)[0] @ rows
