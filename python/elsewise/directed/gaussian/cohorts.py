"""How each cohort's past differs from that of the units which were still untreated beside it.

Pasts are compared by their innovations once each unit has a level of its own, so that adoption by
level shows in none of them. In each period, adopters count for 1 − rate and the others for −rate.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Booleans, Floats, Integers, Keys
from elsewise.data.blocks import Blocks
from elsewise.directed.gaussian.adoption import Histories, adoption_rates
from elsewise.directed.gaussian.conditioning import Covariance
from elsewise.directed.gaussian.process import Process

_DIFFUSE = 100  # The variance of a unit's free level, over the outcome's.


class Contrasts(NamedTuple):
    """For each date of adoption."""

    totals: Floats
    """(dates, periods): of the innovations, times the units' surprises."""
    noise: Floats
    """The variance of each of those."""
    sizes: Floats
    """The sum of the adopters' surprises, and then of their squares."""
    squares: Floats


class Pasts(NamedTuple):
    """One outcome of one block, in (units, periods) arrays."""

    innovations: Floats
    seen: Booleans
    adopters: Floats
    """A unit's weight times 1 − rate, in the period in which it adopts."""
    others: Floats
    """Its weight times the rate, in each period in which it could have and did not."""
    scales: Floats
    freedom: Floats
    """Of each unit's scale."""
    leverage: Floats
    """Each unit's, in its strata."""
    clusters: Keys | None

    @property
    def surprises(self) -> Floats:
        return self.adopters - self.others

    def contrasts(self) -> Contrasts:
        surprises = self.surprises
        sizes, squares = self.adopters.sum(axis=0), np.square(self.adopters).sum(axis=0)
        return Contrasts(surprises.T @ self.innovations, self.scales @ surprises**2, sizes, squares)


@dataclass(frozen=True)
class Cohorts:
    """Of one outcome."""

    process: Process
    outcome: int
    covariance: Covariance
    """The baseline's, with a diffuse level."""
    rates: Floats

    @classmethod
    def of(cls, process: Process, outcome: int, histories: Blocks[Histories]) -> Cohorts:
        matrix, count = process.baseline.covariance.matrix, process.baseline.outcomes
        variances = matrix.diagonal().reshape(-1, count).mean(axis=0)
        levels = np.kron(np.ones(2 * [process.baseline.periods]), np.diag(variances))
        rates = adoption_rates(histories)
        return cls(process, outcome, Covariance.of(matrix + _DIFFUSE * levels), rates)

    @property
    def own(self) -> slice:
        """The outcome's cells."""
        return slice(self.outcome, None, self.process.baseline.outcomes)

    def pasts(self, histories: Histories) -> Pasts:
        series, baseline = histories.series, self.process.baseline
        cells = series.patterns.innovations(
            self.covariance, series.outcomes - baseline.mean(series)
        )
        undiffused = cells @ (self.covariance.whitener @ baseline.covariance.factor)
        scales, freedom = (s[self.outcome] for s in self.process.scales(series, undiffused, lost=1))
        innovations = cells[:, self.own]
        innovations[:, 0] = 0  # It holds the level.
        at_risk, adopts = histories.at_risk, histories.exits == np.arange(len(self.rates))[:, None]
        return Pasts(
            innovations,
            series.patterns.seen[:, self.own],
            (np.outer(1 - self.rates, series.weights) * (at_risk & adopts)).T,
            (np.outer(self.rates, series.weights) * (at_risk & ~adopts)).T,
            scales * self.process.inflation,
            freedom,
            series.leverage(baseline.outcomes)[self.outcome],
            series.clusters,
        )

    def course(self, values: Floats | Integers) -> Floats:
        """The innovations of a path that only this outcome takes, from the first period on."""
        known = slice(values.shape[-1])
        innovations = values @ self.covariance.whitener[self.own, self.own][known, known].T
        innovations[..., 0] = 0
        return innovations

    def selection(self, features: Floats) -> Floats:
        """How adopters' innovations differ if they lie a standard deviation up on some features.

        Those are (features, date) weights on the periods before a date, taken of each outcome.
        """
        count, date = self.process.baseline.outcomes, features.shape[1]
        weights, past = np.kron(features, np.eye(count)), slice(date * count)
        moved = weights @ self.process.baseline.covariance.matrix[past, past]
        moved /= np.sqrt(np.sum(moved * weights, axis=1, keepdims=True).clip(TINY))
        innovations = moved @ self.covariance.whitener[past, past][self.own].T
        innovations[:, 0] = 0
        return innovations
