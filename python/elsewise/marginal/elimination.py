"""Dropping the edges that are not worth their price, on a quadratic model of the loss."""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse

from elsewise.arrays import Booleans, Floats
from elsewise.marginal.objective import PooledLoss
from elsewise.solver.curvature import Curvature


def worth_keeping(
    objective: PooledLoss, curvature: Curvature, minimum: Floats, prices: Floats, fixed: int
) -> Booleans:
    """A mask of the objective's edges, of which the first `fixed` always stay."""
    free = objective.layout.indices("edges")[fixed:]
    needed = 2 * prices[fixed:] / objective.design.units
    kept = np.ones(len(prices), bool)
    if not objective.dense:
        block = sparse.csr_array(curvature.matrix)[free][:, free]
        kept[fixed:] = minimum[free] ** 2 > needed * _local_variances(block)
    elif len(free):
        covariance = curvature.inverse()[np.ix_(free, free)]
        kept[fixed:] = _drop_in_turn(minimum[free], covariance, needed)
    return kept


def _drop_in_turn(values: Floats, covariance: Floats, needed: Floats) -> Booleans:
    """Backward elimination. Conditioning on each zero is one step of a pivoted Cholesky."""
    kept, variances = np.ones(len(values), bool), covariance.diagonal().copy()
    factor = np.empty_like(covariance)
    for dropped in range(len(values)):
        worth = np.where(kept & (variances > 0), values**2, np.inf) / (
            needed * variances.clip(1e-100)
        )
        weakest = int(worth.argmin())
        if worth[weakest] >= 1:
            break
        deviation = math.sqrt(variances[weakest])
        explained = factor[:dropped, weakest] @ factor[:dropped]
        factor[dropped] = (covariance[weakest] - explained) / deviation
        values = values - factor[dropped] * (values[weakest] / deviation)
        variances -= factor[dropped] ** 2
        kept[weakest] = False
    return kept


def _local_variances(hessian: sparse.csr_array) -> Floats:
    """The diagonal of the inverse, to second order in the correlations between edges."""
    inverse_diagonal = 1 / hessian.diagonal()
    return (hessian.power(2) @ inverse_diagonal) * inverse_diagonal**2
