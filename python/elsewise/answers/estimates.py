"""Single figures with their uncertainty: an average effect, and what is derived from it."""

from __future__ import annotations

import math

from elsewise.base.digits import significant
from elsewise.base.intervals import tail_of
from elsewise.data.contrasts import Averages


class Estimate:
    """A multiple of an average effect."""

    estimate: float
    se: float
    """The standard error of `estimate`."""

    def __init__(self, overall: Averages, factor: float = 1.0) -> None:
        self.overall, self._factor = overall, factor
        self.estimate = overall.estimates.item() * factor
        self.se = overall.errors.item() * abs(factor)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval for `estimate`."""
        ends = [end.item() * self._factor for end in self.overall.interval(tail_of(level))]
        return min(ends), max(ends)

    def __repr__(self) -> str:
        return "Estimate(estimate={}, se={}, 95% interval=({}, {}))".format(*self._printed())

    def _printed(self) -> tuple[str, ...]:
        """The estimate, standard error and ends: four digits, or more to show two of the width."""
        lower, upper = self.interval()
        size, width, digits = max(abs(lower), abs(upper)), upper - lower, 4
        if 1e-12 * size < width < math.inf:
            digits = max(digits, math.floor(math.log10(size)) - math.floor(math.log10(width)) + 2)
        estimate, *ends = (significant(value, digits) for value in (self.estimate, lower, upper))
        return estimate, significant(self.se, 3), *ends


class Ratio(Estimate):
    """An average effect over a mean that is estimated too, with Fieller's interval.

    That is unbounded when the data cannot tell the mean from zero.
    """

    def __init__(self, overall: Averages, mean: float, variance: float, covariance: float) -> None:
        super().__init__(overall, 1 / mean)
        own = overall.errors.item() ** 2
        # The variance of (effect − r × mean) / mean is a quadratic in r, with these coefficients.
        self._terms = own / mean**2, covariance / mean**2, variance / mean**2
        constant, cross, square = self._terms
        self.se = max(constant - 2 * self.estimate * cross + self.estimate**2 * square, 0) ** 0.5

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        (lower, upper), (constant, cross, square) = super().interval(level), self._terms
        critical = (upper - lower) ** 2 / 4 / constant if constant else 0.0  # Squared.
        if (leading := 1 - critical * square) <= 0:
            return -math.inf, math.inf
        centre = (lower + upper) / 2
        middle = centre - critical * cross
        reach = max(middle**2 - leading * (centre**2 - critical * constant), 0) ** 0.5
        return (middle - reach) / leading, (middle + reach) / leading
