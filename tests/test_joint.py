"""The joint estimator against cvxpy and exhaustive search."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import elsewise as ew
import scenarios
from elsewise.base.errors import ConvergenceError
from elsewise.data.blocks import Blocks
from elsewise.paper.joint import JointProblem, solve_joint
from elsewise.paper.joint_units import JointUnits
from elsewise.paper.unit_minimiser import UnitProblems
from elsewise.spec.conditionals import Conditionals
from elsewise.spec.couplings import Graph, MaxDegree, RowBall, Sparse, Tied
from elsewise.spec.families import Interval, Levels, Real, SupportTable
from elsewise.spec.unit_fields import Box, SparseCombination, Subspace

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
            curvature = cp.Variable() if diagonal and not support.binary else 0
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
    data = Blocks([JointUnits(x)]), len(x), x.mean(axis=0), x.std(axis=0), range(p), table
    return solve_joint(JointProblem(*data, fields, couplings, diagonal, loss, possible, required))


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


def unit_problems(x, coupling, fields, loss="screening"):
    conditionals = Conditionals.of(SupportTable.of([SIGNS] * x.shape[1]), coupling)
    return UnitProblems(conditionals, x, fields, loss, np.ones(x.shape[1]))


@pytest.mark.parametrize("loss", ["screening", "pseudolikelihood"])
def test_fields_in_a_box_go_to_its_corners(loss):
    x = simulate([SIGNS] * P)
    assert_array_equal(unit_problems(x, 0.1 * (LAGS == 1), Box(3), loss).solve().fields, 3 * x)


def test_each_unit_takes_its_best_sparse_combination():
    x, coupling = simulate([SIGNS] * P, 8), 0.2 * (LAGS == 1)
    basis = np.random.default_rng(0).normal(size=(P, 5))
    least = []
    for choice in combinations(range(5), 2):
        theta = cp.Variable((8, 2)) @ basis[:, choice].T
        losses = cp.sum(cp.exp(-cp.multiply(theta + 2 * x @ coupling, x)), axis=1)
        cp.Problem(cp.Minimize(cp.sum(losses)), [cp.abs(theta) <= 1]).solve(cp.CLARABEL)
        least.append(losses.value)
    allowed = SparseCombination(basis, 2, bound=1)
    fields = unit_problems(x, coupling, allowed).solve().fields
    assert_allclose(np.exp(-(fields + 2 * x @ coupling) * x).sum(axis=1), np.min(least, 0), 1e-6)
    assert_allclose(allowed.project(fields), fields, atol=1e-10)
    assert_allclose(unit_problems(x[5:6], coupling, allowed).solve().fields, fields[5:6], 1e-12)


@pytest.mark.parametrize("vectors", [4, 14], ids=["all solved", "guided"])
def test_a_sparse_combination_ends_where_neither_part_can_improve(vectors):
    x = simulate([SIGNS] * 12, 150)
    allowed = SparseCombination(np.random.default_rng(0).normal(size=(12, vectors)), 2, bound=0.7)
    solution = solve(x, [SIGNS] * 12, allowed, Sparse(0))
    fields = unit_problems(x, solution.coupling, allowed).solve().fields
    cells = np.exp(-(fields + 2 * x @ solution.coupling) * x)
    slope = (cells * x).T @ x / len(x)
    assert cells.sum() / len(x) == pytest.approx(solution.loss, rel=1e-9 if vectors == 4 else 2e-3)
    assert np.abs(np.triu(slope + slope.T, 1)).max() < (1e-5 if vectors == 4 else 0.05)


@pytest.mark.parametrize("p", [8, 16])
@pytest.mark.parametrize("couplings", [Sparse(), MaxDegree(2)])
def test_a_ring_is_found_and_fitted_without_shrinkage(p, couplings):
    x, fields = simulate([SIGNS] * p, 1500), Subspace(np.ones(p), bound=0.1)
    ring = Graph([(t, (t + 1) % p) for t in range(p)])
    found = solve(x, [SIGNS] * p, fields, couplings).coupling
    on_ring = ring.edge_labels(range(p)) > 0
    assert (found[on_ring] > 0.1).all()
    assert np.abs(found[~on_ring]).max() < 0.06
    assert (found != 0).sum(axis=1).max() <= (2 if isinstance(couplings, MaxDegree) else 4)
    assert_allclose(found, solve(x, [SIGNS] * p, fields, Graph(found != 0)).coupling, atol=1e-5)


@pytest.mark.parametrize("couplings", [Sparse(), Sparse(100)])
def test_required_edges_are_never_penalised(couplings):
    x, fields = np.random.default_rng(0).choice([-1.0, 1.0], (200, P)), Box(0.01)
    found = solve(x, [SIGNS] * P, fields, couplings, required=LAGS == 5).coupling
    assert_array_equal(found != 0, LAGS == 5)
    assert_allclose(found, solve(x, [SIGNS] * P, fields, Graph(LAGS == 5)).coupling, atol=1e-5)


def test_columns_of_any_scale_give_one_answer():
    supports, scales = [Real()] * P, np.geomspace(1e-4, 1e4, P)
    x, options = simulate(supports, 300) + 20, {"loss": "pseudolikelihood", "diagonal": True}
    plain = solve(x, supports, Subspace(BASIS[:, 0], bound=1e9), Graph(LAGS == 1), **options)
    fields = Subspace(BASIS[:, 0] / scales, bound=1e9)
    scaled = solve(x * scales, supports, fields, Graph(LAGS == 1), **options)
    assert_allclose(scaled.coupling * np.outer(scales, scales), plain.coupling, atol=1e-6)


def test_a_coupling_with_no_finite_optimum_is_refused():
    x, fields = simulate([SIGNS] * P), Subspace(BASIS, bound=1)
    x[:, 4] = x[:, 1]
    with pytest.raises(ConvergenceError, match="1 and 4 has no finite optimum"):
        solve(x, [SIGNS] * P, fields, Sparse(0))
    assert solve(x, [SIGNS] * P, fields, Sparse(0, bound=1)).coupling[1, 4] == 1


def fit_chain(study, x=None, **options):
    sets = {"unit_fields": Subspace(study.basis, bound=2), "method": "joint"}
    return ew.fit(study.x if x is None else x, **(study.known | sets | options))


@pytest.mark.parametrize(
    ("columns", "loss"), [("bounded", "screening"), ("mixed", "pseudolikelihood")]
)
def test_fit_answers_in_the_callers_units(columns, loss):
    supports, fields = COLUMNS[columns], Subspace(BASIS * (np.arange(P) < 5)[:, None], bound=0.8)
    x = simulate(supports)
    model = ew.fit(
        x,
        support={t: support for t, support in enumerate(supports) if support},
        condition_on=[5],
        unit_fields=Subspace(BASIS, bound=0.8),
        couplings=RowBall(0.3),
        loss=loss,
        method="joint",
    )
    direct = solve(x, supports, fields, RowBall(0.3), loss=loss, diagonal=True)
    assert_allclose(model.coupling, direct.coupling, atol=1e-5)
    assert_allclose(model.unit_field, direct.units.collect()[0].reached.fields, atol=1e-4)


def test_answers_depend_on_neither_row_order_nor_the_other_units_asked_about():
    study = scenarios.chain(300, 4)
    model, shuffled = fit_chain(study), fit_chain(study, study.x[::-1])
    assert_allclose(shuffled.coupling, model.coupling, atol=1e-9)
    assert shuffled.effect({"a": 1}).se == pytest.approx(model.effect({"a": 1}).se, rel=1e-3)
    few = model.counterfactual({"a": 1}, data=study.x[:7]).mean
    assert_allclose(few, model.counterfactual({"a": 1}).mean[:7], atol=1e-9)
    assert "joint" in model.summary()


def test_the_standard_error_matches_the_spread_over_samples():
    studies = [scenarios.chain(150, 5, seed=seed) for seed in range(20)]
    same_site = Tied(studies[0].labels * (studies[0].labels < 4))
    models = [fit_chain(study, couplings=same_site) for study in studies]
    effects = [model.effect({"a": 1}, {"a": -1}) for model in models]
    spread = np.std([effect.estimate for effect in effects], ddof=1)
    assert 0.65 < np.mean([effect.se for effect in effects]) / spread < 1.5


def test_an_effect_that_the_fields_can_imitate_is_refused():
    rng = np.random.default_rng(0)
    a = rng.choice([-1.0, 1.0], (200, 1))
    x = np.c_[a, a + rng.normal(size=(200, 4))]
    fields = Subspace([0, 1, 1, 1, 1], bound=100)
    star = Graph([(0, t) for t in range(1, 5)])
    roles = {"interventions": [0], "outcomes": [1, 2, 3, 4], "condition_on": [0]}
    model = ew.fit(x, **roles, unit_fields=fields, couplings=star, method="joint")
    with pytest.raises(ValueError, match="not identified"):
        model.effect({0: 1}, {0: -1}, outcome=1)


def test_an_effect_that_a_constraint_assumes_away_is_refused():
    with pytest.raises(ValueError, match="assumed rather than estimated"):
        fit_chain(scenarios.chain(100, 3), couplings=RowBall(0)).effect({"a": 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "joint"}, "cannot work with LowRank"),
        ({"method": "joint", "unit_fields": Subspace(BASIS)}, "finite bound on Subspace"),
        ({"unit_fields": SparseCombination(BASIS, 1)}, "finite bound on SparseCombination"),
        ({"unit_fields": Box(1), "loss": "screening"}, "needs bounded supports"),
        ({"unit_fields": Box(1), "method": "marginal"}, "no marginal form"),
    ],
)
def test_options_that_cannot_work_together_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ew.fit(simulate([Real()] * P), **options)
