"""Projections against cvxpy and exhaustive search, and the checks of each set's arguments."""

import dataclasses
from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint, linprog, milp
from threadpoolctl import threadpool_limits

from elsewise.spec.couplings import Graph, MaxDegree, RowBall, Sparse, Tied
from elsewise.spec.unit_fields import Box, LowRank, Shared, SparseCombination, Subspace

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
seeds = st.integers(0, 2**32 - 1)


def solve(objective, constraints):
    problem = cp.Problem(cp.Minimize(objective), constraints)
    return problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)


def nearest_in_span(fields, basis, bound):
    basis = scipy.linalg.orth(basis)  # Clarabel loses accuracy on redundant variables.
    theta = cp.Variable((len(fields), basis.shape[1])) @ basis.T
    solve(cp.sum_squares(theta - fields), [cp.abs(theta) <= bound])
    return theta.value


def symmetric(matrix):
    return (matrix + matrix.T) / 2


def off_diagonal(matrix):
    return matrix - np.diag(np.diag(matrix))


def awkward_matrix(rng, p, kind):
    """Plain, full of ties, bipartite or nearly constant: the last three have singular duals."""
    matrix = rng.normal(size=(p, p))
    side = np.arange(p) < p // 2
    kinds = [matrix, matrix.round(), matrix * (side[:, None] != side), 1 + 1e-3 * matrix]
    return off_diagonal(symmetric(kinds[kind]))


def test_box_shared_and_low_rank():
    fields = np.array([[3.0, -0.5], [1.0, 0.25]])
    assert_array_equal(Box(1).project(fields), [[1, -0.5], [1, 0.25]])
    assert_array_equal(Box(1).project([-2, 0]), [-1, 0])
    assert_array_equal(Shared(bound=1.5).project(fields), [[1.5, -0.125]] * 2)
    cross = np.array([[2.0, 0], [-2, 0], [0, 1], [0, -1]])
    assert_allclose(LowRank(1).project(cross + 1), cross * [1, 0] + 1, atol=1e-14)
    assert np.abs(LowRank(1, bound=0.5).project(cross + 1)).max() == 0.5


@pytest.mark.parametrize("kind", ["dense", "dependent", "indicators", "signs", "wide"])
@pytest.mark.parametrize("bound", [0.05, 0.7, 100])
def test_subspace_agrees_with_cvxpy(kind, bound):
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(12, 4))
    basis = {
        "dense": dense,
        "dependent": np.c_[dense, dense @ rng.normal(size=(4, 2)), np.zeros(12)],
        "indicators": np.c_[np.tile(np.eye(3), (4, 1)), np.ones(12)],
        "signs": np.sign(dense),
        "wide": rng.normal(size=(12, 15)),
    }[kind]
    fields = 2 * rng.normal(size=(20, 12))
    projected = Subspace(basis, bound=bound).project(fields)
    assert_allclose(projected, nearest_in_span(fields, basis, bound), atol=1e-6)
    rescaled = basis * np.geomspace(1e-9, 1e9, basis.shape[1])
    assert_allclose(Subspace(rescaled, bound=bound).project(fields), projected, atol=1e-10)


@seeded
@given(
    seeds, st.integers(1, 30), st.integers(1, 12), st.sampled_from([1e-6, 0.1, 1]), st.booleans()
)
def test_subspace_projection_is_feasible_and_optimal(seed, p, k, bound, degenerate):
    rng = np.random.default_rng(seed)
    basis = rng.choice([-1.0, 1.0], (p, k)) if degenerate else rng.normal(size=(p, k))
    field = rng.normal(size=p)
    projected = Subspace(basis, bound=bound).project(field) / bound
    assert np.abs(projected).max() <= 1
    assert_allclose(Subspace(basis).project(projected), projected, atol=1e-8)
    # No point of the set lies further along the residual.
    residual = field - bound * projected
    best = linprog(-residual @ basis, np.r_[basis, -basis], np.ones(2 * p), bounds=(None, None))
    assert -best.fun <= residual @ projected + 1e-6


@pytest.mark.parametrize("bound", [None, 0.3])
@pytest.mark.parametrize("nonzeros", [1, 2, 3, 7])
def test_sparse_combination_agrees_with_exhaustive_search(bound, nonzeros):
    rng = np.random.default_rng(nonzeros)
    basis = rng.normal(size=(9, 7)) + rng.normal(size=(9, 1))
    basis[:, 4] = -2 * basis[:, 1]
    fields = rng.normal(size=(200, 9))
    choices = combinations(range(7), nonzeros)
    each = np.array([Subspace(basis[:, c], bound=bound).project(fields) for c in choices])
    best = each[((each - fields) ** 2).sum(axis=2).argmin(axis=0), np.arange(200)]
    assert_allclose(
        SparseCombination(basis, nonzeros, bound=bound).project(fields), best, atol=1e-6
    )


def test_sparse_combination_is_feasible_past_its_limit():
    fields = np.random.default_rng(0).normal(size=(5, 60))
    largest = np.abs(fields) >= np.sort(np.abs(fields))[:, [-10]]
    projected = SparseCombination(np.eye(60), 10, bound=1.5).project(fields)
    assert_allclose(projected, largest * fields.clip(-1.5, 1.5), atol=1e-12)


def test_a_unit_depends_on_neither_its_position_nor_the_threads():
    rng = np.random.default_rng(0)
    basis, fields = rng.normal(size=(10, 5)), rng.normal(size=(700, 10))
    for fields_set in Subspace(basis, bound=0.5), SparseCombination(basis, 2, bound=0.5):
        with threadpool_limits(3):
            backwards = fields_set.project(fields[::-1])
        assert_array_equal(backwards[::-1], fields_set.project(fields))
        assert_array_equal(backwards[0], fields_set.project(fields[-1]))


@pytest.mark.parametrize("kind", range(4))
@pytest.mark.parametrize(("radius", "bound"), [(0.1, None), (1.5, None), (1.5, 0.3), (50, 0.3)])
def test_row_ball_agrees_with_cvxpy(kind, radius, bound):
    rng = np.random.default_rng(kind)
    matrix = awkward_matrix(rng, 9, kind) + np.triu(rng.normal(size=(9, 9))) * (kind == 0)
    for weights in np.ones((9, 9)), np.exp(rng.normal(size=(9, 9))):
        coupling = cp.Variable((9, 9), symmetric=True)
        sizes = cp.abs(cp.multiply(1 - np.eye(9), coupling))
        distance = cp.sum(cp.multiply(weights, cp.square(coupling - matrix)))
        least = solve(distance, [cp.sum(sizes, axis=1) <= radius, sizes <= (bound or radius)])
        projected = RowBall(radius, bound=bound).project(matrix, weights=weights)
        assert_allclose(projected, coupling.value, atol=2e-5)
        assert (weights * (projected - matrix) ** 2).sum() == pytest.approx(least, rel=1e-9)


@seeded
@given(seeds, st.integers(2, 40), st.integers(0, 3), st.floats(-7, 1.5), st.floats(0.05, 2))
def test_row_ball_projection_is_feasible_and_optimal(seed, p, kind, log_radius, share):
    matrix, radius = awkward_matrix(np.random.default_rng(seed), p, kind), 10**log_radius
    ball = RowBall(radius, bound=share * radius)
    projected = ball.project(matrix)
    assert_array_equal(projected, projected.T)
    assert np.abs(projected).sum(axis=1).max() <= radius
    assert np.abs(projected).max() <= ball.bound
    assert_allclose(ball.project(projected), projected, rtol=1e-12)
    upper = np.triu_indices(p, 1)
    residual = (matrix - projected)[upper]
    best = linprog(-np.abs(residual), incidence(p), np.ones(p), bounds=(0, share))
    assert -best.fun <= residual @ projected[upper] / radius + 1e-6


def incidence(p):
    first, second = np.triu_indices(p, 1)
    return np.eye(p)[:, first] + np.eye(p)[:, second]


@seeded
@given(seeds, st.integers(2, 14), st.integers(0, 3), st.integers(0, 9), st.sampled_from([0.5, 9]))
def test_max_degree_agrees_with_integer_programming(seed, p, kind, degree, bound):
    matrix = awkward_matrix(np.random.default_rng(seed), p, kind)
    projected = MaxDegree(degree, bound=bound).project(matrix)
    assert_array_equal(projected, projected.T)
    assert_array_equal(projected, (projected != 0) * matrix.clip(-bound, bound))
    assert (projected != 0).sum(axis=1).max() <= degree
    upper = np.triu_indices(p, 1)
    gains = (matrix**2 - (matrix - matrix.clip(-bound, bound)) ** 2)[upper]
    degrees = LinearConstraint(incidence(p), ub=degree)
    exact = {"mip_rel_gap": 0}
    best = -milp(-gains, integrality=1, bounds=(0, 1), constraints=degrees, options=exact).fun
    assert gains @ (projected[upper] != 0) >= (best if p <= 10 else best / 2) - 1e-9


def test_graph_and_ties():
    matrix = np.array([[7.0, 1, 2], [3, 8, -6], [2, -4, 9]])
    expected = [[7, 2, 0], [2, 8, -3], [0, -3, 9]]
    mask = np.array([[1, 1, 0], [1, 0, 1], [0, 1, 0]])
    pairs = [(1, 0), (1, 2), (0, 1)]
    for edges in mask, mask.tolist(), scipy.sparse.csr_array(mask), pairs, np.array(pairs[:2]):
        assert_array_equal(Graph(edges, bound=3).project(matrix), expected)
        assert_array_equal(Graph(edges).edge_labels("abc"), [[0, 1, 0], [1, 0, 2], [0, 2, 0]])
    named = Graph([("a", "b"), ("c", "b")], bound=3)
    assert_array_equal(named.project(matrix, columns="abc"), expected)
    assert_array_equal(Sparse(bound=3).project(matrix), [[7, 2, 2], [2, 8, -3], [2, -3, 9]])

    tied = Tied([[4, 70, 9], [70, 0, 70], [9, 70, 0]])
    assert_array_equal(tied.edge_labels("abc"), [[0, 2, 1], [2, 0, 2], [1, 2, 0]])
    assert_array_equal(tied.project(matrix), [[7, -1.5, 2], [-1.5, 8, -1.5], [2, -1.5, 9]])
    assert tied.project(matrix, weights=[[1, 6, 1], [6, 1, 1], [1, 1, 1]])[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("couplings", [RowBall(0), MaxDegree(0), Graph([])])
def test_the_diagonal_passes_through(couplings):
    matrix = np.arange(9.0).reshape(3, 3)
    assert_array_equal(couplings.project(matrix), np.diag([0, 4, 8]))
    assert_array_equal(matrix.ravel(), np.arange(9))


def test_sets_are_frozen_and_keep_their_own_copy():
    basis = np.ones((3, 1))
    subspace = Subspace(basis, bound=np.inf)
    basis[0] = 5
    assert subspace.bound is None
    assert_allclose(subspace.project([3, 0, 0]), 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        subspace.bound = 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Box(np.inf), ValueError, "finite number above 0"),
        (lambda: Box(None), TypeError, "`bound`"),
        (lambda: Shared(bound=0), ValueError, "`bound`"),
        (lambda: LowRank(1.5), TypeError, "whole number"),
        (lambda: LowRank(4).check_columns(3), ValueError, "at most the number of columns"),
        (lambda: Subspace([[1, np.nan]]), ValueError, r"nan at \(0, 1\)"),
        (lambda: Subspace([["a"]]), TypeError, "real numbers"),
        (lambda: Subspace(np.zeros((3, 1))), ValueError, "Shared"),
        (lambda: Subspace(np.ones((2, 3))).project(np.ones(3)), ValueError, "Transpose"),
        (lambda: SparseCombination(np.eye(3), 4), ValueError, "basis vectors, 3"),
        (lambda: Box(1).project(np.ones((2, 2, 2))), ValueError, r"\(n, p\)"),
        (lambda: Sparse(-1), ValueError, "`penalty`"),
        (lambda: RowBall(np.nan), ValueError, "`radius`"),
        (lambda: RowBall(1).project(np.ones((2, 3))), ValueError, r"\(p, p\)"),
        (lambda: RowBall(1).project(np.eye(2), weights=0), ValueError, "positive"),
        (lambda: MaxDegree(True), TypeError, "`degree`"),
        (lambda: Graph(np.triu(np.ones((3, 3)))), ValueError, "symmetric"),
        (lambda: Graph(np.eye(3)).edge_labels("ab"), ValueError, "each of the 2 columns"),
        (lambda: Graph([("a", "z")]).edge_labels("ab"), ValueError, "names 'z'"),
        (lambda: Graph([("a", "a")]), ValueError, "two different columns"),
        (lambda: Graph(["ab"]), TypeError, "pairs of columns"),
        (lambda: Tied([[0, 0.5], [0.5, 0]]), ValueError, "whole numbers"),
        (lambda: Tied([[0, 1], [2, 0]]), ValueError, "symmetric"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
