"""How units' effects differ: a regression on what is known of them, and a random part.

Each unit has a noisy estimate of how far its effect lies from the shared one (Fay and Herriot).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from elsewise.base.arrays import TINY, Floats
from elsewise.data.blocks import Blocks

_SPREADS = np.r_[0, np.geomspace(1e-3, 4, 15)]  # Variances, over the effects' mean square.
_SLOPE_PRIOR = 0.25  # The same, for a standard deviation of a feature.


class Deviations(NamedTuple):
    """One block's units. A precision of zero says that a unit shows no effect of its own."""

    estimates: Floats
    precisions: Floats
    features: Floats
    """(units, features)."""
    weights: Floats


@dataclass(frozen=True)
class Heterogeneity:
    centre: Floats
    """The features' mean among the units that show an effect."""
    offset: float
    slopes: Floats
    slope_covariance: Floats
    variance: float

    @classmethod
    def learn(cls, units: Blocks[Deviations], effect: float) -> Heterogeneity:
        """Averages over the variance of the random part. The shared `effect` sets its scale."""
        totals, precision, squares = units.sum(_first_sums)
        count = max(totals[0], TINY)
        centre, size = totals[1:] / count, effect**2 + (squares + 1) / (precision + 1e-12)
        products, logs = units.sum(_weighted_sums, centre, size * _SPREADS)
        priors = size * np.r_[1e4, np.full(len(centre), _SLOPE_PRIOR)]
        information = products[:, 1:, 1:] + np.diag(1 / priors)
        covariances = np.linalg.inv(information)
        means = np.einsum("kij,kj->ki", covariances, products[:, 0, 1:])
        misfit = products[:, 0, 0] - np.sum(means * products[:, 0, 1:], axis=1)
        chances = softmax(-(misfit + logs + np.linalg.slogdet(information)[1]) / 2)
        mean, covariance = chances @ means, np.tensordot(chances, covariances, 1)
        variance = size * chances @ _SPREADS
        return cls(centre, float(mean[0]), mean[1:], covariance[1:, 1:], float(variance))

    def expected(self, features: Floats) -> Floats:
        return (features - self.centre) @ self.slopes

    def posterior(self, units: Deviations) -> tuple[Floats, Floats]:
        """The mean and variance of each unit's deviation."""
        expected, apart = self.expected(units.features), units.features - self.centre
        kept = 1 / (1 + self.variance * units.precisions)
        mean = expected + (1 - kept) * (units.estimates - self.offset - expected)
        by_slopes = np.sum(apart @ self.slope_covariance * apart, axis=1)
        return mean, kept * self.variance + kept**2 * by_slopes


def _first_sums(units: Deviations) -> tuple[Floats, float, float]:
    weights, precisions = units.weights * (units.precisions > 0), units.weights * units.precisions
    totals = np.r_[weights.sum(), weights @ units.features]
    return totals, precisions.sum(), float(precisions @ units.estimates**2)


def _weighted_sums(units: Deviations, centre: Floats, variances: Floats) -> tuple[Floats, Floats]:
    columns = np.vstack([units.estimates, np.ones(len(units.weights)), (units.features - centre).T])
    widened = 1 + np.outer(variances, units.precisions)
    weights = units.weights * units.precisions / widened
    return np.array([columns * each @ columns.T for each in weights]), np.log(
        widened
    ) @ units.weights
