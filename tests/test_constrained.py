"""The marginal method under constraints, against cvxpy and the truth."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import elsewise as ew
import scenarios

P = 6
LAGS = np.abs(np.subtract.outer(range(P), range(P)))


def uncentred_rows(n=4000):
    """Real columns of unlike means and scales. No prior touches their couplings."""
    noise = np.random.default_rng(0).normal(size=(n, P))
    return (noise + 0.6 * np.roll(noise, 1, axis=1) + 1) * np.geomspace(0.5, 3, P)


def gaussian_optimum(x, fields, couplings):
    p = x.shape[1]
    field, coupling = cp.Variable(p), cp.Variable((p, p), symmetric=True)
    sizes = cp.abs(cp.multiply(1 - np.eye(p), coupling))
    root = np.linalg.cholesky(np.c_[x, np.ones(len(x))].T @ np.c_[x, np.ones(len(x))] / len(x)).T
    total = sum(
        cp.quad_over_lin(root @ cp.hstack([2 * coupling[t], field[t]]), -4 * coupling[t, t])
        - cp.log(-coupling[t, t]) / 2
        for t in range(p)
    )
    limits = [cp.abs(field) <= (fields.bound or 100), sizes <= (couplings.bound or 100)]
    if isinstance(couplings, ew.RowBall):
        limits.append(cp.sum(sizes, axis=1) <= couplings.radius)
    elif isinstance(couplings, ew.Sparse):
        total += couplings.penalty * cp.sum(sizes) / 2
    else:
        labels = couplings.edge_labels(range(p)) - np.eye(p)
        limits.append(coupling[labels == 0] == 0)
        for label in range(1, int(labels.max()) + 1):
            limits.append(coupling[labels == label] == cp.Variable())
    cp.Problem(cp.Minimize(total), limits).solve(cp.CLARABEL, canon_backend="SCIPY")
    return field.value, coupling.value


@pytest.mark.parametrize("fields", [ew.Shared(), ew.Shared(bound=0.2)], ids=["free", "bounded"])
@pytest.mark.parametrize(
    "couplings",
    [
        ew.RowBall(0.3),
        ew.RowBall(0.3, bound=0.1),
        ew.Sparse(0.3),
        ew.Sparse(0),
        ew.Graph(LAGS == 1, bound=0.1),
        ew.Tied(LAGS * (LAGS < 3), bound=0.03),
    ],
    ids=["ball", "bounded ball", "penalty", "dense", "graph", "tied"],
)
def test_with_nothing_hidden_the_fit_is_the_constrained_optimum(fields, couplings):
    x = uncentred_rows()
    model = ew.fit(x, unit_fields=fields, couplings=couplings)
    field, coupling = gaussian_optimum(x, fields, couplings)
    assert_allclose(model.coupling, coupling, atol=3e-4)
    assert_allclose(model.unit_field[0], field, atol=1e-3)


@pytest.mark.parametrize("loss", ["pseudolikelihood", "screening"])
@pytest.mark.parametrize("couplings", [ew.RowBall(0.4), ew.RowBall(50), ew.MaxDegree(4)])
def test_a_hidden_graph_is_recovered_within_the_set(couplings, loss):
    x, field, coupling = scenarios.hidden_graph()
    model = ew.fit(x, couplings=couplings, loss=loss)
    assert_allclose(couplings.project(model.coupling), model.coupling, atol=1e-12)
    assert np.abs(model.coupling - coupling).max() < 0.05
    assert scenarios.rmse(model.unit_field, field) < 0.26


def test_a_bound_on_the_fields_holds_for_every_unit_and_a_slack_one_changes_nothing():
    x = (scenarios.hidden_graph(1000, 12)[0] + 1) / 2
    free = ew.fit(x, unit_fields=ew.LowRank(2))
    slack = ew.fit(x, unit_fields=ew.LowRank(2, bound=99), couplings=ew.Sparse(bound=99))
    assert_array_equal(slack.unit_field, free.unit_field)
    tight = ew.fit(x, unit_fields=ew.LowRank(2, bound=0.5), couplings=ew.Sparse(bound=0.2))
    assert np.abs(tight.unit_field).max() == pytest.approx(0.5)
    assert np.abs(tight.coupling).max() == pytest.approx(0.2)


def test_a_penalty_spares_an_effect_and_its_interval_takes_in_the_shrinkage():
    study = scenarios.chain(1500, 5)
    plans = {"a": 1}, {"a": -1}
    free = ew.fit(study.x, **study.groups).effect(*plans)
    penalised = ew.fit(study.x, **study.groups, couplings=ew.Sparse(10))
    assert (penalised.coupling[study.role("a"), study.role("y")] > 0.05).all()
    assert np.count_nonzero(penalised.coupling) == 2 * 3 * 5
    emptied = ew.fit(study.x, **study.groups, couplings=ew.RowBall(0)).effect(*plans)
    assert emptied.estimate == 0
    assert emptied.interval()[1] > free.estimate
