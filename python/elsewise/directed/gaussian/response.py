"""One outcome's response to interventions that switch, and the series that it is fitted to."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.directed.gaussian.series import Series
from elsewise.directed.gaussian.terms import convolution, lag_basis


@dataclass(frozen=True)
class Sample:
    """One outcome of a block, with (units, interventions, 1 + modifiers, periods) series.

    Each is first as it is, and then times each modifier.
    """

    series: Series
    given: Floats
    surprises: Floats

    def compressed(self) -> Sample:
        series = self.series
        arrays = series.outcomes, series.varying, series.constant, self.given, self.surprises
        patterns, counts, (*own, given, surprises) = series.patterns.compress(
            series.weights, *arrays
        )
        return Sample(Series(patterns, counts, *own), given, surprises)

    def take(self, units: slice) -> Sample:
        return Sample(self.series.take(units), self.given[units], self.surprises[units])

    def less(self, response: Response) -> Series:
        return replace(self.series, outcomes=self.series.outcomes - response.effects(self.given))


@dataclass(frozen=True)
class Response:
    basis: Floats
    """(terms, lags)."""
    shapes: Floats
    """(interventions, lags): how a departure from the shared response carries over."""
    coefficients: Floats
    """(interventions, terms + modifiers)."""
    covariance: Floats
    freedom: float
    carry_over: float
    """The chance that there is any."""
    confounding: Floats
    """(interventions, periods, periods): what hidden traits add, as a term in the surprises."""
    instruments: Floats
    """The same for the instrument of each shape, once the traits' terms are partialled out."""
    design_effect: float = 1.0
    """By how much clusters multiply the variance of the same-period effect."""

    @classmethod
    def none(cls, sample: Sample) -> Response:
        _, count, width, periods = sample.given.shape
        basis, nothing = lag_basis(periods), np.zeros((count, periods, periods))
        shapes, coefficients = (
            np.eye(1, periods).repeat(count, 0),
            np.zeros((count, len(basis) + width - 1)),
        )
        return cls(basis, shapes, coefficients, np.empty(0), 0, 0, nothing, nothing)

    @property
    def by_lag(self) -> Floats:
        return self.coefficients[:, : len(self.basis)] @ self.basis

    def effects(self, given: Floats) -> Floats:
        """(units, periods), of series like `Sample.given`."""
        periods, total = given.shape[-1], np.zeros((len(given), given.shape[-1]))
        for k, (lags, shape) in enumerate(zip(self.by_lag, self.shapes, strict=True)):
            total += given[:, k, 0] @ convolution(lags, periods)
            modified = self.coefficients[k, len(self.basis) :] @ given[:, k, 1:]
            total += modified @ convolution(shape, periods)
        return total

    def terms(self, periods: int) -> tuple[Floats, Floats]:
        """For `apply_terms`."""
        lags, shapes = (
            np.array([convolution(r, periods) for r in rows]) for rows in (self.basis, self.shapes)
        )
        return np.broadcast_to(lags, (len(shapes), *lags.shape)), shapes
