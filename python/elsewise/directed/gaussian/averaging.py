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

    def averaged(self, priors: Floats, chances: Floats, centres: Floats) -> Posterior:
        """Of all the coefficients, over accounts of what is added."""
        added = average_accounts(self.score, self.information, priors, chances, centres)
        covariance, within = (
            self.covariance + self.lift @ each @ self.lift.T
            for each in (added.covariance, added.within)
        )
        return Posterior(self.mean + self.lift @ added.mean, covariance, added.chances, within)


def average_accounts(
    score: Floats,
    information: Floats,
    priors: Floats,
    chances: Sequence[float] | Floats,
    centres: Floats | None = None,
) -> Posterior:
    """The log likelihood is score·β − βᵀ information β / 2.

    In account k, β ~ N(centres[k], priors[k]), by default about zero. A prior may be singular. The
    covariance includes the accounts' disagreement.
    """
    widened = np.eye(len(score)) + priors @ information
    covariances = np.linalg.solve(widened, priors)
    centres = np.zeros(priors.shape[:2]) if centres is None else centres
    left = score - centres @ information
    means = centres + np.einsum("kij,kj->ki", covariances, left)
    fits = centres @ score + np.sum(means * left, axis=1)
    weights = softmax(np.log(chances) + (fits - np.linalg.slogdet(widened)[1]) / 2)
    mean = weights @ means
    apart = means - mean
    within = np.tensordot(weights, covariances, 1)
    return Posterior(mean, within + weights * apart.T @ apart, weights, within)
