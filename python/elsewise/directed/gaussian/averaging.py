"""Bayesian model averaging for coefficients whose likelihood is Gaussian."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from elsewise.base.arrays import Floats


class Posterior(NamedTuple):
    mean: Floats
    covariance: Floats
    chances: Floats
    """Of each account."""
    within: Floats
    """The accounts' mean covariance, which is the derivative of `mean` in the score."""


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
