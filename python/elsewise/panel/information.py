"""A positive semidefinite stand-in for the Hessian of minus the log-likelihood.

It is Gauss-Newton for a linear mixed model: Jᵀ V⁻¹ J, where J is the Jacobian of the fields at the
units' posterior means, and V⁻¹ = W − W Z C Zᵀ W discounts what a unit's own traits could absorb.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from elsewise.arrays import Floats
from elsewise.errors import ConvergenceError
from elsewise.panel.grid import lagged
from elsewise.panel.kernel import Inputs, Integral
from elsewise.panel.quadrature import covariance_root
from elsewise.panel.system import NONE, System, is_real
from elsewise.solver.low_rank import SparsePlusLowRank, Symmetric, plus_diagonal

_DENSE_SIZE = 300


def information(inputs: Inputs, system: System, parameters: Floats) -> tuple[Integral, Symmetric]:
    """The log-likelihood, and the matrix."""
    integral = inputs.integrate(
        system,
        parameters,
        "position",
        "covariance",
        "information",
        "pull",
        "mode_pull",
        "curvature",
    )
    if not np.isfinite(integral.value + integral.gradient.sum()):
        raise ConvergenceError("The likelihood is not finite at the starting parameters.")
    root, weights = system.root(parameters), inputs.weights
    inner = np.concatenate([inputs.features, integral.position])
    traits = system.trait_map(parameters) @ inner
    gram, cross = _field_products(inputs, system, parameters, integral.curvature, traits)

    # Per unit: own = ZᵀWZ, cross = ZᵀWJ and C = half · halfᵀ. The leading axis is now the unit.
    own = integral.information.transpose(2, 0, 1)
    half = root @ covariance_root(integral.covariance).transpose(2, 0, 1)
    cross = np.ascontiguousarray(cross.transpose(2, 1, 0))
    absorbed, reach = half.swapaxes(1, 2) @ cross, own @ half
    net_cross, net_own = cross - reach @ absorbed, own - reach @ reach.swapaxes(1, 2)

    # The rows of the map from features and positions to traits, which are the first parameters.
    (units, d, size), first = cross.shape, system.places["traits",].stop
    weighted = inner * weights
    mixed = (weighted @ net_cross.reshape(units, -1)).reshape(-1, d, size)
    border = mixed.swapaxes(0, 1).reshape(first, size)
    block = _kronecker_sum(net_own, weighted.T[:, :, None] * inner.T[:, None, :])
    features = len(inputs.features)
    block[:, features:, :, features:] += _variance_terms(net_own, weights, root, integral)
    border[:, :first] = block.reshape(first, first) / 2

    absorbed = (absorbed * np.sqrt(weights)[:, None, None]).reshape(-1, size)
    matrix: Symmetric
    if size > max(_DENSE_SIZE, 3 * len(absorbed)):  # Many periods, and few units to couple them.
        jacobian, rows = system.jacobian(parameters), sparse.csr_array(border)
        rows.resize(size, size)
        base = sparse.csr_array(jacobian.T @ gram @ jacobian + rows + rows.T)
        matrix = SparsePlusLowRank(base, absorbed.T, -np.ones(len(absorbed)))
    else:
        dense = system.contract(system.contract(gram.toarray(), parameters).T, parameters)
        dense = dense - absorbed.T @ absorbed
        dense[:first] += border
        dense[:, :first] += border.T
        matrix = dense
    return integral, plus_diagonal(matrix, _shape_curvature(inputs, system, integral))


def _shape_curvature(inputs: Inputs, system: System, integral: Integral) -> Floats:
    diagonal, counts = np.zeros(system.size), inputs.active.sum(axis=1) @ inputs.weights
    for equation, count in zip(system.equations, counts, strict=True):
        shape = system.places["shape", equation]
        # A log precision then steps straight to where the residuals would put it.
        surplus = 2 * integral.gradient[shape] / max(count, 1) if is_real(system, equation) else 0
        step = np.log(np.maximum(1 - surplus, 1e-9)) + 1e-100
        diagonal[shape] = count / 2 * np.expm1(step) / step
    return diagonal


def _field_products(
    inputs: Inputs, system: System, parameters: Floats, curvature: Floats, traits: Floats
) -> tuple[sparse.coo_array, Floats]:
    """JᵀWJ in the expanded parameters; and each unit's JᵀWZ: (parameters, traits, units)."""
    expanded = system.expand(parameters)
    _, periods, units = curvature.shape
    entries = []
    cross = np.zeros((len(expanded), len(traits), units))
    columns = [np.where(np.isnan(column), 0.0, column) for column in inputs.columns]
    columns.append(np.ones((periods, units)))  # What `NONE` picks.
    for equation, cell_weights in enumerate(curvature):
        terms = [term for term in system.terms if term.equation == equation]
        places = np.array([term.parameter + term.step * np.arange(periods) for term in terms])
        jacobian = np.array([lagged(columns[term.source], term.lag) for term in terms])
        design: dict[int, Floats] = {}
        for term, cells, place in zip(terms, jacobian, places, strict=True):
            if term.trait != NONE:
                design[term.trait] = design.get(term.trait, 0.0) + cells * expanded[place, None]
                cells *= traits[term.trait]
        by_period = jacobian.swapaxes(0, 1)
        products = (by_period * (cell_weights * inputs.weights)[:, None]) @ by_period.swapaxes(1, 2)
        entries.append(np.broadcast_arrays(products, places.T[:, :, None], places.T[:, None, :]))
        for trait, cells in design.items():
            weighted = cells * cell_weights
            for term, derivative in zip(terms, jacobian, strict=True):
                if term.step:
                    cross[term.parameter : term.parameter + periods, trait] += derivative * weighted
                else:
                    cross[term.parameter, trait] += np.einsum("tn,tn->n", derivative, weighted)
    values, *where = (np.concatenate(part, axis=None) for part in zip(*entries, strict=True))
    gram = sparse.coo_array((values, where), shape=(len(expanded),) * 2)
    return gram, system.contract(cross, parameters)


def _kronecker_sum(left: Floats, right: Floats) -> Floats:
    """Σ over units of left[j, l] · right[k, m], as (j, k, l, m)."""
    total = left.reshape(len(left), -1).T @ right.reshape(len(right), -1)
    return total.reshape(*left.shape[1:], *right.shape[1:]).transpose(0, 2, 1, 3).copy()


def _variance_terms(net: Floats, weights: Floats, root: Floats, integral: Integral) -> Floats:
    """What Gauss-Newton misses for the root of the traits' covariance.

    It has only half the information about a variance, and none where a variance is zero: there
    the curvature is the log-likelihood's slope in the variance.
    """
    rooted, weighted = net @ root, net * weights[:, None, None]
    swapped = _kronecker_sum(weighted @ root, rooted.swapaxes(1, 2)).swapaxes(2, 3)
    half = (_kronecker_sum(weighted, root.T @ rooted) + swapped) / 2

    total, skew = weighted.sum(axis=0), integral.pull - integral.mode_pull
    slope = total - (integral.pull * weights) @ integral.pull.T + (skew * weights) @ skew.T
    scale = np.sqrt(np.maximum(total.diagonal(), 1e-12))
    values, vectors = np.linalg.eigh(slope / np.outer(scale, scale))
    vectors *= scale[:, None]
    size = (vectors * (np.abs(values) + 0.3 / np.sqrt(weights.sum()))) @ vectors.T
    return half + size[:, None, :, None] * np.eye(len(root))[:, None, :]
