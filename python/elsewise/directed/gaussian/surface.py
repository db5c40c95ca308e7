"""The effect at each exposure, and the averages of it that two plans ask for."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Floats, Integers
from elsewise.data.contrasts import Averages
from elsewise.directed.gaussian.gaps import Means
from elsewise.directed.gaussian.heterogeneity import Heterogeneity


@dataclass(frozen=True)
class Surface:
    """One outcome's mean gap at each exposure, up to the longest seen."""

    counts: Floats
    means: Floats
    covariance: Floats
    """Exposures with no cell are interpolated, here and in `means`."""
    freedom: Floats
    heterogeneity: Heterogeneity

    def at(self, exposure: Integers) -> Floats:
        return self.means.take(exposure, mode="clip")

    def averages(self, tally: Tally, own: Means) -> Averages:
        """Of the groups that have a row, given the mean residuals of their `own` treated cells."""
        spread, rows = self.heterogeneity, tally.rows.clip(TINY)
        planned = tally.planned / rows[:, None]
        net = planned.sum(axis=1)
        # The observed cells are scaled to as many treatments as the plans differ by.
        scale = (net / own.counts.clip(TINY))[:, None]
        observed = tally.observed * scale
        features = tally.planned_features / rows[:, None] - tally.observed_features * scale
        estimates = planned @ self.means + net * own.values + features @ spread.slopes
        # A group's own mean stands in for the surface's over the same exposures.
        shared = _quadratic(planned, self.covariance) - _quadratic(observed, self.covariance)
        variances = np.maximum(net**2 * own.covariance.diagonal() + shared, 0)
        # One with no treated cell has units whose own effects are unknown.
        variances += (own.counts == 0) * net**2 * tally.squares / rows**2 * spread.variance
        variances += _quadratic(features, spread.slope_covariance)
        borrowed = np.abs(planned) @ self.freedom / np.abs(planned).sum(axis=1).clip(TINY)
        freedom = np.where(own.counts > 0, own.freedom, borrowed.clip(1))
        groups = np.flatnonzero(tally.rows)
        rows, estimates, variances, freedom = np.take(
            [rows, estimates, variances, freedom], groups, 1
        )
        return Averages(
            groups, rows, estimates, variances, freedom, variances, left_out=tally.omitted
        )


class Tally(NamedTuple):
    """Weighted totals over each group's cells."""

    rows: Floats
    squares: Floats
    """Of each unit's rows."""
    omitted: Counter[str]
    planned: Floats
    """(groups, exposures): the first plan's treated cells, less the second's."""
    planned_features: Floats
    """(groups, features): the same, with each cell at its unit's features."""
    observed: Floats
    """These two are of the cells that have a gap."""
    observed_features: Floats


def _quadratic(rows: Floats, matrix: Floats) -> Floats:
    return np.sum(rows @ matrix * rows, axis=1)
