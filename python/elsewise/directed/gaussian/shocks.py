"""Shocks that a cohort shares, as counties share their state's, judged by its untreated periods.

A cohort's mean innovations then vary by more than its size implies: the excess is a multiple of
their sampling variance, and it persists. Selection on the past moves them too, but only along a few
directions, so the excess is averaged over accounts of which of those are in play.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.fft import dct
from scipy.special import logsumexp, softmax

from elsewise.base.arrays import TINY, Floats
from elsewise.data.blocks import Blocks
from elsewise.directed.gaussian.adoption import Histories, feedback
from elsewise.directed.gaussian.cohorts import Cohorts, Pasts
from elsewise.directed.gaussian.process import Process
from elsewise.solve.variance import ClusterSums

_PERSISTENCE = 0.5  # The correlation of a shared shock's innovations, one period apart.
_LOG_FACTORS = np.linspace(0, 7, 22)  # Candidates for log(1 + excess).
_NO_SHOCKS = 0.5  # The prior chance. Otherwise the density of 1 + excess falls as its 3/2 power.
_SELECTIONS = 0.5, 0.25, 0.25  # The prior chances of none, of feedback, and of any.


@dataclass(frozen=True)
class Shocks:
    """Of one outcome."""

    excess: float
    """Its posterior median, which is zero unless the cohorts' pasts speak for more."""
    freedom: float
    concentration: Floats
    """For each period's cohort, one over its effective number of units."""
    design_effect: float
    """By how much they multiply the variance of a cohort's mean."""

    @classmethod
    def learn(cls, cohorts: Cohorts, histories: Blocks[Histories]) -> Shocks:
        """Clusters that were named hold all such shocks, and leave no excess."""
        pasts = histories.map(cohorts.pasts)
        if cohorts.process.clusters:
            return cls(0.0, 1.0, np.zeros(0), _cluster_design_effect(pasts))
        totals, noise, sizes, squares = pasts.sum(Pasts.contrasts)
        concentration = squares / np.maximum(sizes, TINY) ** 2
        evidence = np.zeros((len(_SELECTIONS), len(_LOG_FACTORS)))
        for date in (2 + np.flatnonzero((sizes * (1 - concentration))[2:] > 1e-9)).tolist():
            error, shared = np.sqrt(noise[date]), 1 - concentration[date]
            directions, used = _selections(cohorts, date)
            directions = directions[:, 1:] * sizes[date] / error
            evidence += _evidence(totals[date, 1:date] / error, directions, used, shared)
        prior = np.exp(-_LOG_FACTORS[1:] / 2)
        prior = np.r_[_NO_SHOCKS, (1 - _NO_SHOCKS) * prior / prior.sum()]
        chances = softmax(np.log(prior) + logsumexp(evidence.T + np.log(_SELECTIONS), axis=1))
        median = np.interp(0.5, chances.cumsum(), _LOG_FACTORS)
        # The log of a variance with ν degrees of freedom has a variance near 2 / ν.
        doubt = chances @ (_LOG_FACTORS - chances @ _LOG_FACTORS) ** 2
        excess, freedom = float(np.expm1(median)), float(2 / max(doubt, 1e-6))
        return cls(excess, freedom, concentration, 1 + excess)

    def covariance(self, process: Process) -> Floats:
        """Over a unit's cells, in the place of Σ."""
        baseline, periods = process.baseline, np.arange(process.baseline.periods)
        lasting = _PERSISTENCE ** np.abs(periods[:, None] - periods)
        factor = baseline.covariance.factor
        return self.excess * factor @ np.kron(lasting, np.eye(baseline.outcomes)) @ factor.T

    def reach(self, shares: Floats, squares: Floats) -> Floats:
        """The part of `covariance` that some means bear: 1 for whole cohorts, 0 for one unit.

        From (cohorts, means) totals of the units' shares of each, and of their squares.
        """
        concentration = np.pad(self.concentration, (0, len(shares) - len(self.concentration)))
        return (concentration @ (shares**2 - squares)).clip(0) / squares.sum(axis=0).clip(TINY)


def _cluster_design_effect(pasts: Blocks[Pasts]) -> float:
    """By how much clusters multiply the variance of adopters' mean innovations before adoption."""
    sums, independent = pasts.sum(_cluster_sums)
    totals, sizes = np.split(sums.totals, 2, axis=1)
    apart = totals - sizes * totals.sum(axis=0) / sizes.sum(axis=0).clip(TINY)
    return max(float(np.square(apart).sum() / (independent + TINY)), 1.0)


def _cluster_sums(pasts: Pasts) -> tuple[ClusterSums, float]:
    assert pasts.clusters is not None
    surprises = pasts.surprises
    later = surprises.sum(axis=1, keepdims=True) - surprises.cumsum(axis=1)
    parts = later * pasts.innovations
    sums = ClusterSums.of(pasts.clusters, np.hstack([parts, later**2]))
    return sums, float(np.square(parts).sum())


def _selections(cohorts: Cohorts, date: int) -> tuple[Floats, Floats]:
    """(directions, date) innovations, and for each account which of them it allows."""
    periods = np.arange(date)
    reactions = cohorts.selection(feedback(date))
    features = np.array([periods == date - 2, periods == 0, periods - periods.mean()])
    slope = cohorts.course(periods)
    directions = np.vstack([reactions, cohorts.selection(features), slope / np.linalg.norm(slope)])
    counts = np.array([0, len(reactions), len(directions)])
    return directions, (np.arange(len(directions)) < counts[:, None]).astype(float)


def _evidence(contrast: Floats, directions: Floats, used: Floats, shared: float) -> Floats:
    """(accounts, candidates): the log density of one cohort's standardised contrast.

    The cosine transform all but diagonalises an autoregression, and selection adds a low rank.
    """
    rows = dct(np.vstack([contrast, directions]), norm="ortho")
    cosines = np.cos(np.pi * np.arange(len(contrast)) / len(contrast))
    spectrum = 1 / (1 + _PERSISTENCE**2 - 2 * _PERSISTENCE * cosines)
    variances = 1 + np.outer(shared * np.expm1(_LOG_FACTORS), spectrum / spectrum.mean())
    products = rows / variances[:, None] @ rows.T
    scores = used[:, None] * products[:, 0, 1:]
    widened = (
        np.eye(len(directions)) + products[:, 1:, 1:] * (used[:, None] * used[..., None])[:, None]
    )
    explained = np.sum(scores * np.linalg.solve(widened, scores[..., None])[..., 0], axis=2)
    logs = np.log(variances).sum(axis=1) + np.linalg.slogdet(widened)[1]
    return (explained - products[:, 0, 0] - logs) / 2
