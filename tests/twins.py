"""Slow and obvious versions of what the core does."""

import itertools

import numpy as np
from scipy.special import logsumexp

import elsewise as ew

MIXED = [
    ew.Levels([-1, 1]),
    ew.Levels([0, 1, 3]),
    ew.Interval(-1, 2),
    ew.Levels([0, 1]),
    ew.Interval(-1, 1),
]


def grid(support):
    """Points and weights that integrate over the support."""
    if isinstance(support, ew.Levels):
        return np.array(support.values), np.ones(len(support.values))
    low, high = (-25, 25) if isinstance(support, ew.Real) else (support.low, support.high)
    nodes, weights = np.polynomial.legendre.leggauss(300)
    return low + (nodes + 1) * (high - low) / 2, weights * (high - low) / 2


def uniform_rows(supports, n, rng):
    return np.column_stack(
        [rng.normal(size=n) if s == ew.Real() else rng.choice(grid(s)[0], n) for s in supports]
    )


def random_coupling(p, rng, scale=0.2, density=1.0):
    upper = np.triu(rng.normal(0, scale, (p, p)) * (rng.random((p, p)) < density))
    return upper + np.triu(upper, 1).T


def fields(x, unit_field, coupling):
    return unit_field + 2 * x @ (coupling - np.diag(np.diag(coupling)))


def screening_cells(x, unit_field, coupling, supports):
    first, second = np.array(
        [[np.average(v**k, weights=w) for k in (1, 2)] for v, w in map(grid, supports)]
    ).T
    h = fields(x, unit_field, coupling)
    return np.exp(-h * (x - first) - np.diag(coupling) * (x**2 - second))


def pseudolikelihood_cells(x, unit_field, coupling, supports):
    h, cells = fields(x, unit_field, coupling), np.empty(x.shape)
    for t, (points, weights) in enumerate(map(grid, supports)):
        energy = h[:, [t]] * points + coupling[t, t] * points**2
        own = h[:, t] * x[:, t] + coupling[t, t] * x[:, t] ** 2
        cells[:, t] = logsumexp(energy, b=weights, axis=1) - own
    return cells


def enumerate_states(field, coupling, supports):
    """Every state of columns on finite supports, and its probability."""
    states = np.array(list(itertools.product(*(s.values for s in supports))))
    energy = states @ field + np.einsum("it,tu,iu->i", states, coupling, states)
    return states, np.exp(energy - logsumexp(energy))


def differences(function, point, step=1e-5):
    """Central differences; the last axis is the parameter's."""
    return np.stack(
        [
            (function(point + e) - function(point - e)) / (2 * step)
            for e in step * np.eye(len(point))
        ],
        axis=-1,
    )
