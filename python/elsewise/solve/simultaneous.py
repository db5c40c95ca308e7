"""Inference on the largest of several t statistics, by Šidák's rule for an effective number."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr, stdtr

from elsewise.base.arrays import TINY, Floats

_DRAWS = 20_000
_LEVEL = 0.95


def effective_tests(covariance: Floats) -> float:
    """How many independent Gaussians have a largest size with the same 95th percentile."""
    scale = np.sqrt(covariance.diagonal().clip(TINY))
    squares, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    root = (axes * np.sqrt(squares.clip(0))) @ axes.T  # The one root that is continuous.
    draws = np.random.default_rng(0).standard_normal((_DRAWS, len(root))) @ root
    reach = np.quantile(np.abs(draws).max(axis=1), _LEVEL)
    return float(np.clip(np.log(_LEVEL) / np.log(max(2 * ndtr(reach) - 1, TINY)), 1, len(root)))


def simultaneous_tail(tail: float, tests: float) -> float:
    """The tail of each interval, for all to hold together at the level that `tail` gives one."""
    return float(-np.expm1(np.log1p(-2 * tail) / tests) / 2)


def largest_t_test(estimates: Floats, covariance: Floats, freedom: Floats) -> float:
    """The p-value of all being zero."""
    least = 2 * stdtr(freedom, -np.abs(estimates) / np.sqrt(covariance.diagonal().clip(TINY))).min()
    return float(-np.expm1(effective_tests(covariance) * np.log1p(-min(least, 1 - 1e-12))))
