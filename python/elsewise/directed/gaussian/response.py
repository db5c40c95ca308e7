"""One outcome's response to interventions that switch, and the series that it is fitted to."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.directed.gaussian.conditioning import times
from elsewise.directed.gaussian.series import Series
from elsewise.directed.gaussian.terms import EVERY, apply_each, convolution, lag_basis


@dataclass(frozen=True)
class Sample:
    """One outcome of a block, with (units, interventions, 1 + modifiers, periods) series.

    Each is first as it is, and then times each modifier.
    """

    series: Series
    given: Floats
    surprises: Floats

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
    """(interventions, periods, periods): the course of hidden traits that each surprise shows."""
    instruments: Floats
    """Each shape's instrument as a term in the surprises, with the traits' partialled out."""
    sway: Floats
    """(interventions,): the derivative of a shape's later lags in the shared response's."""
    variations: Floats
    """(2, interventions, modifiers): the chance of varying with each, and its prior variance."""
    design_effect: float = 1.0
    """By how much clusters multiply the variance of the same-period effect."""

    @classmethod
    def none(cls, sample: Sample, modifiers: int, periods: int) -> Response:
        _, count, width, _ = sample.given.shape
        basis, nothing = lag_basis(periods), np.zeros((count, periods, periods))
        shapes, coefficients = (
            np.eye(1, periods).repeat(count, 0),
            np.zeros((count, len(basis) + width - 1)),
        )
        rest = nothing, nothing, np.zeros(count), np.zeros((2, count, modifiers))
        return cls(basis, shapes, coefficients, np.empty(0), 0, 0, *rest)

    @property
    def by_lag(self) -> Floats:
        return self.coefficients[:, : len(self.basis)] @ self.basis

    @property
    def slopes(self) -> Floats:
        """(interventions, the modifiers' features)."""
        return self.coefficients[:, len(self.basis) :]

    def kernels(self, periods: int, into: slice = EVERY) -> Floats:
        """(2, interventions, periods, periods): the terms of `by_lag`, and of `shapes`."""
        return np.array([convolution(rows, periods, into) for rows in (self.by_lag, self.shapes)])

    def effects(self, given: Floats, into: slice = EVERY) -> Floats:
        """(units, periods), of series like `Sample.given`."""
        lags, shapes = self.kernels(given.shape[-1], into)
        total = np.zeros((len(given), lags.shape[2]))
        for k, slopes in enumerate(self.slopes):
            total += given[:, k, 0] @ lags[k] + slopes @ given[:, k, 1:] @ shapes[k]
        return total

    def spread(self, given: Floats, modified: Floats) -> Floats:
        """`effects` as (periods, units), from (interventions, periods, units) series as they are,
        and times their modifiers' total."""
        lags, shapes = self.kernels(given.shape[1])
        pairs = zip([*lags, *shapes], [*given, *modified], strict=True)
        return reduce(iadd, (term.T @ series for term, series in pairs))

    def derivatives(
        self, given: Floats, impulses: Floats | None = None, into: slice = EVERY
    ) -> Floats:
        """Of `effects`, as (units, coefficients, periods). What a modifier adds carries over as
        the shared response does, and so depends on its lags too.

        Instruments are the same of surprises that first go through `impulses`. They leave that
        dependence out, or traits that act unevenly would pass for a carry-over.
        """
        periods, parts = given.shape[-1], []
        for k, shape in enumerate(self.shapes):
            terms = convolution(np.vstack([self.basis, shape]), periods, into)
            terms = terms if impulses is None else impulses[k] @ terms
            lags = apply_each(given[:, k, 0], terms[:-1])
            if impulses is None:
                swayed = self.sway[k] * (self.basis - self.basis[:, :1] * shape)
                modified = self.slopes[k] @ given[:, k, 1:]
                lags += apply_each(modified, convolution(swayed, periods, into))
            parts += [lags, times(given[:, k, 1:], terms[-1])]
        return np.concatenate(parts, axis=1)
