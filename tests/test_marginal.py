"""The pooled model's derivatives, optimum and search, against independent calculations."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import elsewise as ew
import scenarios
import twins
from elsewise.graphical.marginal import objective as objective_module
from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.elimination import most_over_wald
from elsewise.graphical.marginal.layout import Layout
from elsewise.graphical.marginal.objective import PooledLoss
from studies import WIDE, wide

SUPPORTS = [*twins.MIXED, ew.Levels(range(5))]


def mixed_objective(loss, diagonal, rank):
    rng = np.random.default_rng(0)
    x = twins.uniform_rows(SUPPORTS, 200, rng)
    design = ew.fit(x, support=dict(enumerate(SUPPORTS)), unit_fields=ew.Shared()).fitted.design
    edges = Edges.singles(design, np.array([0, 1, 2]), np.array([1, 5, 4]))
    edges |= Edges.pools(design, np.array([0, 2, 3]), np.array([1, 3, 5]), np.array([1, 1, 1]))
    layout = Layout(design.supports, diagonal, rng.normal(size=(6, 2)), rank, edges)
    return PooledLoss(design, layout, loss), rng.normal(0, 0.05, layout.size)


@pytest.mark.parametrize("loss", ["pseudolikelihood", "screening"])
@pytest.mark.parametrize("diagonal", [True, False])
def test_derivatives_match_differences(isa, loss, diagonal):
    objective, point = mixed_objective(loss, diagonal, rank=2)
    here = objective.evaluate(point, curvature=True)
    values = twins.differences(lambda v: objective.evaluate(v, curvature=False).value, point)
    slopes = twins.differences(lambda v: objective.evaluate(v, curvature=False).gradient, point)
    assert_allclose(here.gradient, values, atol=1e-7)

    # Gauss-Newton leaves out the loss's slope times d²(LLᵀ), which pairs a factor with itself.
    factor = np.full(len(point), -1)
    factor[objective.layout.spans["loadings"]] = np.repeat([0, 1], 6)
    exact = (factor[:, None] != factor) | (factor < 0)
    assert_allclose(here.hessian[exact], slopes[exact], atol=1e-6)


def test_pooled_loss_is_that_of_the_pooled_coupling():
    objective, point = mixed_objective("pseudolikelihood", True, rank=1)
    layout, design = objective.layout, objective.design
    point[layout.spans["covariance"]], point[layout.spans["tables"]] = [0.02, 0.01, 0.03], 0
    found = layout.parameters(point)
    pooled = found.coupling.toarray() + found.loadings @ found.loadings.T / 2
    x = design.rows.collect()[0].x
    cells = twins.pseudolikelihood_cells(x, found.field, pooled, design.encoder.supports)
    prior = objective.ridge @ point**2 / 2
    assert_allclose(objective.evaluate(point, curvature=False).value, cells.sum() / 200 + prior)


def test_optimum_on_a_graph_matches_cvxpy():
    x, _, coupling = scenarios.hidden_graph(1500, 6, spread=0)
    found, field = cp.Variable((6, 6), symmetric=True), cp.Variable((1, 6))
    states, counts = np.unique(x, axis=0, return_counts=True)
    fields = np.ones((len(states), 1)) @ field + 2 * states @ found
    loss = cp.sum(counts / 1500 @ cp.logistic(-2 * cp.multiply(states, fields)))
    cp.Problem(cp.Minimize(loss), [cp.multiply(coupling == 0, found) == 0]).solve()
    model = ew.fit(x, unit_fields=ew.Shared(), couplings=ew.Graph(coupling != 0))
    assert_allclose(model.coupling, found.value, atol=3e-5)
    assert_allclose(model.unit_field[0], field.value[0], atol=3e-5)


def test_a_full_gaussian_graph_gives_the_inverse_covariance():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 4)) @ rng.normal(size=(4, 4)) * [1, 100, 1e-3, 1] + [0, 5, 1, -3]
    model = ew.fit(x, unit_fields=ew.Shared(), couplings=ew.Graph(np.ones((4, 4))))
    precision = np.linalg.inv(np.cov(x.T, bias=True))
    assert_allclose(model.coupling, -precision / 2, rtol=1e-6)
    assert_allclose(model.unit_field[0], precision @ x.mean(axis=0), rtol=1e-6)


@pytest.mark.parametrize("seed", [3, 35])  # Principal components alone lead these two astray.
def test_a_hidden_graph_is_found_under_two_factors(seed):
    x, field, coupling = scenarios.hidden_graph(seed=seed)
    model = ew.fit(x)
    assert scenarios.largest_row_error(model.coupling, coupling) <= 0.07
    assert scenarios.rmse(model.unit_field, field) <= 0.26


def test_no_factor_is_invented():
    x, _, coupling = scenarios.hidden_graph(spread=0)
    model = ew.fit(x)
    assert np.ptp(model.unit_field, axis=0).max() == 0
    assert ((model.coupling != 0) != (coupling != 0)).sum() <= 4


def test_the_sparse_hessian_finds_the_same_model(monkeypatch):
    x, *_ = scenarios.hidden_graph(p=40, seed=1)
    dense = ew.fit(x, unit_fields=ew.LowRank(2))
    monkeypatch.setattr(objective_module, "MOST_DENSE_PARAMETERS", 0)
    assert_allclose(ew.fit(x, unit_fields=ew.LowRank(2)).coupling, dense.coupling, atol=0.04)


def test_a_diagonal_is_kept_only_where_the_data_show_one():
    support, flat = ew.Interval(-1, 1), scenarios.ring(8, np.random.default_rng(0), [0.3])
    for curvature in (0, -1.5):
        x = ew.sample(np.zeros((4000, 8)), flat + curvature * np.eye(8), support, sweeps=30)
        diagonal = ew.fit(x, support=support, unit_fields=ew.Shared()).coupling.diagonal()
        assert_allclose(diagonal, curvature, rtol=0.15)


def test_the_screening_loss_recovers_the_couplings_too():
    study = scenarios.chain(seed=1)
    model = ew.fit(study.x, **study.known, loss="screening")
    assert np.abs(model.coupling - study.coupling).max() <= 0.015


def test_a_perfectly_predicted_column_still_converges():
    x = np.random.default_rng(0).integers(0, 2, (500, 4))
    x[:, 3] = x[:, 0] & x[:, 1]
    coupling = ew.fit(x, unit_fields=ew.Shared()).coupling
    assert np.isfinite(coupling).all()
    assert coupling[3, :2].min() > 2


def test_a_fit_that_has_not_converged_raises(monkeypatch):
    monkeypatch.setattr("elsewise.solve.smooth.MOST_STEPS", 1)
    with pytest.raises(ew.ConvergenceError, match="did not converge"):
        ew.fit(scenarios.hidden_graph(500, 8)[0])


def test_carrying_a_point_keeps_the_model():
    objective, point = mixed_objective("pseudolikelihood", True, rank=1)
    layout = objective.layout
    more = Edges.singles(objective.design, np.array([3]), np.array([4]))
    wider = replace(layout, rank=2, edges=more | layout.edges)
    before, after = layout.parameters(point), wider.parameters(wider.carry(point, layout))
    assert_allclose(after.coupling.toarray(), before.coupling.toarray())
    assert_allclose(after.loadings, before.loadings, atol=1e-12)


def test_borderline_edges_do_not_flip_with_a_few_rows():
    rng = np.random.default_rng(0)
    weak = twins.random_coupling(14, rng, 0.05) * (1 - np.eye(14))
    x = ew.sample(np.zeros((1500, 14)), weak, scenarios.SPINS)
    whole, *parts = (
        ew.fit(rows, unit_fields=ew.Shared()).coupling for rows in (x, x[75:], x[:-75])
    )
    assert max(np.linalg.norm(part - whole) for part in parts) < 0.12 * np.linalg.norm(whole)
    assert np.linalg.norm(whole - weak) < 0.45 * np.linalg.norm(weak)


def test_rare_columns_that_coincide_by_chance_get_no_edge():
    tables = (np.random.default_rng(seed).random((1000, 30)) < 0.01 for seed in range(10))
    assert np.mean([np.count_nonzero(np.triu(ew.fit(x).coupling, 1)) for x in tables]) <= 1


def test_a_large_table_gives_the_same_fit_from_its_sample(monkeypatch):
    x, _, coupling = scenarios.hidden_graph(12_000, 16, spread=0)
    whole = ew.fit(x)
    monkeypatch.setattr("elsewise.data.design._LEAST_PILOT_ROWS", 2000)
    sampled = ew.fit(x)
    assert 1500 < sampled.fitted.design.pilot.units < 2500
    assert_allclose(sampled.coupling[coupling != 0], whole.coupling[coupling != 0], atol=2e-3)


def test_screening_without_a_pass_over_the_data_finds_the_same_model(monkeypatch):
    x, *_ = scenarios.hidden_graph(p=70, seed=1)
    exact = ew.fit(x)
    monkeypatch.setattr("elsewise.graphical.marginal.trials._MOST_SCREENED_EXACTLY", 0)
    assert_allclose(ew.fit(x).coupling, exact.coupling, atol=0.04)


def test_a_fit_in_a_flat_valley_does_not_depend_on_the_order_of_the_rows():
    """The covariate acts alike on every site, so its factor trades against the groups' own."""
    frame = wide(6000)
    models = [ew.fit(f, **WIDE) for f in (frame, frame[::-1])]
    effects = [model.effect({"a": 1}, {"a": 0}) for model in models]
    assert_allclose(*([e.estimate, e.se, *e.interval()] for e in effects), rtol=0, atol=1e-6)


@pytest.mark.parametrize("chance", [0.51, 0.7, 0.99, 0.99999])
def test_the_likelihood_ratio_stays_within_its_bound_over_walds(chance):
    log_odds = np.log(chance / (1 - chance))
    ratio = 2 * (chance * np.log(2 * chance) + (1 - chance) * np.log(2 - 2 * chance))
    assert ratio <= most_over_wald(np.array(log_odds)) * log_odds**2 * chance * (1 - chance)
