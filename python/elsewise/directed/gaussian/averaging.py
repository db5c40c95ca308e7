"""Bayesian model averaging for coefficients whose likelihood is Gaussian."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from elsewise.base.arrays import Floats, Integers


class Posterior(NamedTuple):
    mean: Floats
    covariance: Floats
    chances: Floats
    """Of each account."""
    within: Floats
    """The accounts' mean covariance, which is the derivative of `mean` in the score."""


class Reduced(NamedTuple):
    """The likelihood of what is added at some places, to coefficients with a Gaussian prior."""

    score: Floats
    information: Floats
    mean: Floats
    covariance: Floats
    """Like `mean`, of all the coefficients when nothing is added."""
    lift: Floats
    """(coefficients, places): how their mean moves with what is."""

    @classmethod
    def of(cls, score: Floats, information: Floats, prior: Floats, places: Integers) -> Reduced:
        identity, crossed = np.eye(len(score)), information[:, places]
        covariance = np.asarray(np.linalg.solve(identity + prior @ information, prior), float)
        lift = identity[:, places] - covariance @ crossed
        return cls(score @ lift, lift.T @ crossed, covariance @ score, covariance, lift)

    def averaged(self, priors: Floats, chances: Floats) -> Posterior:
        """Of all the coefficients, over accounts of what is added."""
        added = average_accounts(self.score, self.information, priors, chances)
        covariance, within = (
            self.covariance + self.lift @ each @ self.lift.T
            for each in (added.covariance, added.within)
        )
        return Posterior(self.mean + self.lift @ added.mean, covariance, added.chances, within)


def average_accounts(
    score: Floats, information: Floats, priors: Floats, chances: Sequence[float] | Floats
) -> Posterior:
    """The log likelihood is score·β − βᵀ information β / 2, and in account k, β ~ N(0, priors[k]).

    A prior may be singular. The covariance includes the accounts' disagreement.
    """
    widened = np.eye(len(score)) + priors @ information
    covariances = np.linalg.solve(widened, priors)
    means = covariances @ score
    weights = softmax(np.log(chances) + (means @ score - np.linalg.slogdet(widened)[1]) / 2)
    mean = weights @ means
    apart = means - mean
    within = np.tensordot(weights, covariances, 1)
    return Posterior(mean, within + weights * apart.T @ apart, weights, within)
