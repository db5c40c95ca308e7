"""The joint estimator against cvxpy and exhaustive search."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from elsewise.couplings import Graph, MaxDegree, RowBall, Sparse, Tied
from elsewise.errors import ConvergenceError
from elsewise.joint import JointModel, fit_joint
from elsewise.supports import Interval, Levels, Real, SupportTable, is_binary
from elsewise.unit_fields import Box, SparseCombination, Subspace

P = 6
SIGNS = Levels([-1, 1])
BASIS = np.c_[np.ones(P), np.linspace(-1, 2, P)]
LAGS = np.abs(np.subtract.outer(range(P), range(P)))
COLUMNS = {
    "signs": [SIGNS] * P,
    "bounded": [Levels([0, 1]), Interval(-1, 1), Interval(2, 5), Levels([0, 1, 3]), SIGNS, None],
    "mixed": [Real(), Levels([0, 1]), Real(), Levels([1, 2, 3, 4, 6]), SIGNS, None],
}


def simulate(supports, n=60, seed=0):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(n, len(supports)))
    latent = noise + 0.5 * np.roll(noise, 1, axis=1) + 0.5 * rng.normal(size=(n, 1))
    for column, support in zip(latent.T, supports, strict=True):
        if isinstance(support, Levels | Interval):
            share = 1 / (1 + np.exp(-1.5 * column))
            column[:] = support.nearest(support.low + share * (support.high - support.low))
        else:
            column[:] = 3 * column + 2
    return latent


def cell_losses(x, field, curvature, weights, support, loss):
    """One column's losses, written from the definitions."""
    if isinstance(support, Real):
        squares = cp.quad_over_lin(field + 2 * curvature * x, -4 * curvature)
        return squares + len(x) * (np.log(np.pi) - cp.log(-curvature)) / 2
    if isinstance(support, Interval):
        mean = (support.low + support.high) / 2
        square = mean**2 + (support.high - support.low) ** 2 / 12
        return cp.sum(cp.exp(-cp.multiply(field, x - mean) - curvature * (x**2 - square)))
    levels = np.array(support.values)
    base = curvature * levels**2 + (support.tables().T @ weights if weights is not None else 0)
    energy = cp.outer(field, levels) + cp.outer(np.ones(len(x)), base)
    observed = cp.sum(cp.multiply(energy, x[:, None] == levels), axis=1)
    if loss == "screening":
        return cp.sum(cp.exp(cp.mean(energy, axis=1) - observed))
    return cp.sum(cp.log_sum_exp(energy, axis=1) - observed)


def cvxpy_optimum(x, supports, fields, couplings, *, loss, diagonal):
    n, p = x.shape
    basis = np.eye(p) if isinstance(fields, Box) else fields.basis
    theta = cp.Variable((n, basis.shape[1])) @ basis.T
    coupling = cp.Variable((p, p), symmetric=True)
    limits, total = [cp.abs(theta) <= fields.bound, cp.diag(coupling) == 0], 0
    if isinstance(couplings, Graph | Tied):
        labels = couplings.edge_labels(range(p))
        coupling = sum(cp.Variable() * (labels == k) for k in range(1, labels.max() + 1))
    if isinstance(couplings, RowBall):
        limits.append(cp.sum(cp.abs(coupling), axis=1) <= couplings.radius)
    if isinstance(couplings, Sparse):
        total += couplings.penalty * cp.sum(cp.abs(coupling)) / 2
    if couplings.bound:
        limits.append(cp.abs(coupling) <= couplings.bound)
    for t, support in enumerate(supports):
        if support is not None:
            curvature = cp.Variable() if diagonal and not is_binary(support) else 0
            tables = len(support.tables()) if diagonal and isinstance(support, Levels) else 0
            weights = cp.Variable(tables) if tables else None
            field = theta[:, t] + 2 * x @ coupling[t]
            total += cell_losses(x[:, t], field, curvature, weights, support, loss) / n
    least = cp.Problem(cp.Minimize(total), limits).solve(cp.CLARABEL, canon_backend="SCIPY")
    return least, coupling.value


def solve(x, supports, fields, couplings, *, loss="screening", diagonal=False, required=None):
    p = len(supports)
    table, possible = SupportTable.of(supports), ~np.eye(p, dtype=bool)
    required = np.zeros((p, p), bool) if required is None else required
    return fit_joint(
        x, JointModel(range(p), table, fields, couplings, diagonal, loss, possible, required)
    )


@pytest.mark.parametrize(
    ("columns", "loss", "diagonal"),
    [
        ("signs", "screening", False),
        ("signs", "pseudolikelihood", False),
        ("bounded", "screening", False),
        ("bounded", "screening", True),
        ("mixed", "pseudolikelihood", True),
    ],
)
@pytest.mark.parametrize(
    ("fields", "couplings"),
    [
        (Subspace(BASIS, bound=0.8), RowBall(0.3)),
        (Subspace(np.c_[BASIS, BASIS.sum(axis=1)], bound=3), Tied(LAGS * (LAGS < 3))),
        (Subspace(BASIS, bound=0.5), Sparse(0.05, bound=0.1)),
        (Box(0.4), Graph(LAGS == 1, bound=0.2)),
    ],
    ids=["row ball", "tied", "penalised", "box"],
)
def test_convex_sets_reach_the_optimum(columns, loss, diagonal, fields, couplings):
    supports, options = COLUMNS[columns], {"loss": loss, "diagonal": diagonal}
    x = simulate(supports)
    solution = solve(x, supports, fields, couplings, **options)
    least, coupling = cvxpy_optimum(x, supports, fields, couplings, **options)
    edges = solution.coupling * (LAGS > 0)
    penalty = couplings.penalty * np.abs(edges).sum() / 2 if isinstance(couplings, Sparse) else 0
    assert solution.loss + penalty == pytest.approx(least, rel=1e-7)
    assert_allclose(edges, coupling, atol=1e-3)
    assert_allclose(couplings.project(solution.coupling), solution.coupling, atol=1e-14)
