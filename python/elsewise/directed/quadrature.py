"""What Laplace's method gets wrong, found by a finer integration.

With a few discrete outcomes a unit, it takes the random effects for narrower than they are, and the
effect keeps some of their confounding: about 4% of it with eight binary outcomes.
"""

from __future__ import annotations

import functools
from statistics import NormalDist

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.directed.kernel import Inputs
from elsewise.directed.system import System

_PAIRS = 48


def laplace_error(inputs: Inputs, system: System, parameters: Floats) -> tuple[float, Floats]:
    """The log-likelihood and its gradient less Laplace's."""
    laplace = inputs.integrate(system, parameters, "gradient")
    fine = inputs.integrate(system, parameters, "gradient", rule=fine_rule(system))
    return fine.value - laplace.value, fine.gradient - laplace.gradient


def fine_rule(system: System) -> Floats:
    """For `Inputs.integrate`: a row for each point, with its weight first."""
    return _rule(len(system.random_effects))


def covariance_root(covariance: Floats) -> Floats:
    """Cholesky factors of (d, d, units) matrices."""
    padded = covariance.transpose(2, 0, 1) + 1e-12 * np.eye(len(covariance))
    return np.ascontiguousarray(np.linalg.cholesky(padded).transpose(1, 2, 0))


@functools.cache
def _rule(dimension: int) -> Floats:
    """Evenly spread points and their weights, with a standard normal's first three moments.

    They are spread wider than a normal sample, since a posterior has heavier tails.
    """
    pairs, width = max(_PAIRS, 4 * dimension), 1 + 0.6 / np.sqrt(dimension)
    quantiles = np.array([NormalDist().inv_cdf((k + 0.25) / pairs) for k in range(pairs)])
    ranks = np.argsort(np.arange(1, pairs + 1)[:, None] * np.sqrt(_primes(dimension)) % 1, axis=0)
    points = quantiles[np.argsort(ranks, axis=0)]
    weights = np.exp(np.sum(points**2, axis=1, keepdims=True) * (1 - width**2) / 2)
    weights /= weights.sum()
    left, _, right = np.linalg.svd(points * np.sqrt(weights), full_matrices=False)
    points = left @ right / np.sqrt(weights)
    return np.block([[weights / 2, points], [weights / 2, -points]])


def _primes(count: int) -> list[int]:
    numbers = range(2, 10 * count + 3)
    return [n for n in numbers if all(n % k for k in range(2, int(n**0.5) + 1))][:count]
