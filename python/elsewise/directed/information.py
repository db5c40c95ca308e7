"""A positive semidefinite stand-in for the Hessian of minus the log-likelihood.

It is Gauss-Newton for a linear mixed model: Jᵀ V⁻¹ J, where J is the Jacobian of the fields at a
unit's posterior mode, and V⁻¹ = W − W Z C Zᵀ W discounts what its random effects could absorb.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Floats, sum_by
from elsewise.base.errors import ConvergenceError
from elsewise.directed.kernel import Inputs, Integral, Wanted
from elsewise.directed.system import System, is_real
from elsewise.solve.arrow import Arrow
from elsewise.solve.low_rank import ArrowPlusLowRank, Symmetric, plus_diagonal

_DENSE_SIZE = 300


def information(inputs: Inputs, system: System, parameters: Floats) -> tuple[Integral, Symmetric]:
    """The log-likelihood, and the matrix."""
    wanted: list[Wanted] = ["standardised", "prior_score", "mode_score", "linearisation"]
    if any(system.lengths["shape", e] and not is_real(system, e) for e in system.equations):
        wanted.append("scores")
    integral = inputs.integrate(system, parameters, *wanted)
    if not np.isfinite(integral.value + integral.gradient.sum()):
        raise ConvergenceError("The likelihood is not finite at the starting parameters.")
    root, weights = system.root(parameters), inputs.weights
    predictors = np.concatenate([inputs.regressors, integral.standardised])

    # The rows of `System.random_effect_map`, which are the first parameters.
    size, first = system.size, system.places["random effects",].stop
    count = len(inputs.regressors)
    weighted = predictors * weights
    border = (integral.net_cross.reshape(-1, len(weights)) @ weighted.T).reshape(size, first).T
    block = _kronecker_sum(integral.net_information, weighted[:, None] * predictors)
    block[:, count:, :, count:] += _variance_terms(weights, root, integral)
    border[:, :first] = block.reshape(first, first) / 2

    absorbed = integral.absorbed
    (rows, columns), expanded = integral.places.T, size + len(system.products) + 1
    matrix: Symmetric
    # With many periods, and few units to couple them, the matrix is best left unformed.
    if size > max(_DENSE_SIZE, 3 * absorbed[0].size):
        absorbed = (absorbed * np.sqrt(weights)).reshape(size, -1)
        jacobian, edge = system.jacobian(parameters), sparse.csr_array(border)
        edge.resize(size, size)
        products = sparse.coo_array((integral.products, (rows, columns)), (expanded, expanded))
        base = Arrow.of(sparse.csr_array(jacobian.T @ products @ jacobian + edge), system.by_period)
        matrix = ArrowPlusLowRank(base, absorbed, -np.ones(absorbed.shape[1]))
    else:
        dense = sum_by(rows * expanded + columns, integral.products, expanded**2)
        dense = system.contract(
            system.contract(dense.reshape(expanded, -1), parameters).T, parameters
        )
        dense[:first] += border
        matrix = dense + dense.T - _products(absorbed, inputs, system)
    return integral, plus_diagonal(matrix, _shape_curvature(inputs, system, integral))


def _products(absorbed: Floats, inputs: Inputs, system: System) -> Floats:
    """Σ over units of weight × AAᵀ. A unit's A is zero in the periods that it does not span."""
    size, roots = system.size, np.sqrt(inputs.weights)
    if inputs.spans.order is None or size <= _DENSE_SIZE:
        absorbed *= roots
        return absorbed.reshape(size, -1) @ absorbed.reshape(size, -1).T
    total, timeless = np.zeros((size, size)), np.delete(np.arange(size), system.by_period.ravel())
    for units, periods in inputs.spans.bands():
        rows = np.append(timeless, system.by_period[periods])
        band = (absorbed[rows[:, None], :, units] * roots[units, None]).reshape(len(rows), -1)
        total[np.ix_(rows, rows)] += band @ band.T
    return total


def _shape_curvature(inputs: Inputs, system: System, integral: Integral) -> Floats:
    diagonal, counts = np.zeros(system.size), inputs.counts @ inputs.weights
    for equation, count in zip(system.equations, counts, strict=True):
        shape = system.places["shape", equation]
        gradient = integral.gradient[shape]
        if is_real(system, equation):  # A log precision steps straight to where residuals put it.
            step = np.log(np.maximum(1 - 2 * gradient / max(count, 1), 1e-9)) + 1e-100
            diagonal[shape] = count / 2 * np.expm1(step) / step
        elif len(gradient):  # The scores' variance, and enough more to keep a step below 1.
            centred = integral.scores[shape] - gradient[:, None] / inputs.weights.sum()
            diagonal[shape] = centred**2 @ inputs.weights + np.abs(gradient)
    return diagonal


def _kronecker_sum(left: Floats, right: Floats) -> Floats:
    """Σ over units of left[j, l] · right[k, m], as (j, k, l, m)."""
    total = left.reshape(-1, left.shape[2]) @ right.reshape(-1, right.shape[2]).T
    return total.reshape(*left.shape[:2], *right.shape[:2]).transpose(0, 2, 1, 3).copy()


def _variance_terms(weights: Floats, root: Floats, integral: Integral) -> Floats:
    """What Gauss-Newton misses for the root of the random effects' covariance.

    It has only half the information about a variance, and none where a variance is zero: there
    the curvature is the log-likelihood's slope in the variance.
    """
    rooted, weighted = root.T @ integral.net_information, integral.net_information * weights
    swapped = _kronecker_sum(rooted * weights, rooted.swapaxes(0, 1)).swapaxes(2, 3)
    half = (_kronecker_sum(weighted, root.T @ rooted.swapaxes(0, 1)) + swapped) / 2

    total, skew = weighted.sum(axis=2), integral.prior_score - integral.mode_score
    slope = (
        total
        - (integral.prior_score * weights) @ integral.prior_score.T
        + (skew * weights) @ skew.T
    )
    scale = np.sqrt(np.maximum(total.diagonal(), 1e-12))
    values, vectors = np.linalg.eigh(slope / np.outer(scale, scale))
    vectors *= scale[:, None]
    size = (vectors * (np.abs(values) + 0.3 / np.sqrt(weights.sum()))) @ vectors.T
    return half + size[:, None, :, None] * np.eye(len(root))[:, None, :]
