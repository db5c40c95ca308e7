"""What Laplace's method gets wrong, found by a finer integration.

With a few discrete outcomes a unit, it takes the traits for narrower than they are, and the effect
keeps some of their confounding: about 4% of it with eight binary outcomes.
"""

from __future__ import annotations

from statistics import NormalDist

import numpy as np

from elsewise.arrays import Floats
from elsewise.panel.kernel import Inputs
from elsewise.panel.system import System

_PAIRS = 48


def laplace_error(inputs: Inputs, system: System, parameters: Floats) -> tuple[float, Floats]:
    """The log-likelihood and its gradient less Laplace's, by weighted points about each posterior."""
    laplace = inputs.integrate(system, parameters, "position", "covariance", "values")
    root, nodes = covariance_root(laplace.covariance), _nodes(len(system.traits))
    base = np.log(root.diagonal()).sum(axis=1) - laplace.values
    scores, total = np.zeros((system.size, len(base))), np.zeros(len(base))
    for node in nodes:
        position = laplace.position + node @ root
        given = inputs.integrate(system, parameters, "values", "scores", known=position)
        ratio = base + given.values + (node @ node - np.sum(position**2, axis=0)) / 2
        weight = np.exp(np.clip(ratio, -300, 300))
        scores += weight * given.scores
        total += weight
    value = float(np.log(total / len(nodes)) @ inputs.weights)
    return value, scores @ (inputs.weights / total) - laplace.gradient


def covariance_root(covariance: Floats) -> Floats:
    """Cholesky factors of (d, d, units) matrices."""
    padded = covariance.transpose(2, 0, 1) + 1e-12 * np.eye(len(covariance))
    return np.ascontiguousarray(np.linalg.cholesky(padded).transpose(1, 2, 0))


def _nodes(dimension: int) -> Floats:
    """Evenly spread points, with the first three moments of a standard normal exactly."""
    pairs = max(_PAIRS, 4 * dimension)
    quantiles = np.array([NormalDist().inv_cdf((k + 0.5) / pairs) for k in range(pairs)])
    ranks = np.argsort(np.arange(1, pairs + 1)[:, None] * np.sqrt(_primes(dimension)) % 1, axis=0)
    points = quantiles[np.argsort(ranks, axis=0)]
    left, _, right = np.linalg.svd(points, full_matrices=False)
    points = left @ right * np.sqrt(pairs)
    return np.concatenate([points, -points])


def _primes(count: int) -> list[int]:
    numbers = range(2, 10 * count + 3)
    return [n for n in numbers if all(n % k for k in range(2, int(n**0.5) + 1))][:count]
