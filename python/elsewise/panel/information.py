"""A positive semidefinite stand-in for the Hessian of minus the log-likelihood.

It is Gauss-Newton for a linear mixed model: Jᵀ V⁻¹ J, where J is the Jacobian of the fields at the
units' posterior means, and V⁻¹ = W − W Z C Zᵀ W discounts what a unit's own traits could absorb.
"""

from __future__ import annotations

import numpy as np

from elsewise.arrays import Floats
from elsewise.panel.grid import lagged
from elsewise.panel.kernel import Inputs, Integral
from elsewise.panel.system import NONE, System, is_real


def information(inputs: Inputs, system: System, parameters: Floats) -> tuple[Integral, Floats]:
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
        return integral, np.zeros((system.size, system.size))
    root, weights = system.root(parameters), inputs.weights
    inner = np.concatenate([inputs.features, integral.position])
    traits = system.trait_map(parameters) @ inner
    gram, cross = _field_products(inputs, system, parameters, integral.curvature, traits)

    # Per unit: own = ZᵀWZ, covariance = C, cross = ZᵀWJ. The leading axis is now the unit.
    own = integral.information.transpose(2, 0, 1)
    covariance = root @ integral.covariance.transpose(2, 0, 1) @ root.T
    first = system.places["traits",].stop
    cross = np.ascontiguousarray(cross[first:].transpose(2, 1, 0))
    absorbed = covariance @ cross
    net_cross, net_own = cross - own @ absorbed, own - own @ covariance @ own

    units, d, rest = cross.shape
    weighted = inner * weights
    matrix = np.empty((system.size, system.size))
    absorbed *= weights[:, None, None]
    matrix[first:, first:] = gram[first:, first:]
    matrix[first:, first:] -= cross.reshape(-1, rest).T @ absorbed.reshape(-1, rest)
    mixed = (weighted @ net_cross.reshape(units, -1)).reshape(-1, d, rest)
    matrix[:first, first:] = mixed.swapaxes(0, 1).reshape(first, rest)
    matrix[first:, :first] = matrix[:first, first:].T
    block = _kronecker_sum(net_own, weighted.T[:, :, None] * inner.T[:, None, :])
    features = len(inputs.features)
    block[:, features:, :, features:] += _variance_terms(net_own, weights, root, integral)
    matrix[:first, :first] = block.reshape(first, first)

    counts = inputs.active.sum(axis=1) @ weights
    for equation, count in zip(system.equations, counts, strict=True):
        shape = np.arange(system.size)[system.places["shape", equation]]
        # A log precision then steps straight to where the residuals would put it.
        surplus = 2 * integral.gradient[shape] / max(count, 1) if is_real(system, equation) else 0
        step = np.log(np.maximum(1 - surplus, 1e-9)) + 1e-100
        matrix[shape, shape] += count / 2 * np.expm1(step) / step
    return integral, matrix


def _field_products(
    inputs: Inputs, system: System, parameters: Floats, curvature: Floats, traits: Floats
) -> tuple[Floats, Floats]:
    """JᵀWJ summed over units, and JᵀWZ for each: (parameters, traits, units)."""
    expanded = system.expand(parameters)
    _, periods, units = curvature.shape
    gram = np.zeros((len(expanded), len(expanded)))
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
        np.add.at(gram, (places.T[:, :, None], places.T[:, None, :]), products)
        for trait, cells in design.items():
            weighted = cells * cell_weights
            for term, derivative in zip(terms, jacobian, strict=True):
                if term.step:
                    cross[term.parameter : term.parameter + periods, trait] += derivative * weighted
                else:
                    cross[term.parameter, trait] += np.einsum("tn,tn->n", derivative, weighted)
    gram = system.contract(system.contract(gram, parameters).T, parameters)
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
