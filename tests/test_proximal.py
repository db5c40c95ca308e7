"""The proximal gradient solver on problems whose answers are known."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from elsewise.base.errors import ConvergenceError
from elsewise.solve.proximal import minimise
from elsewise.spec.couplings import MaxDegree


def unconstrained(point, step):
    return point


def least_squares(design, target):
    def value_and_gradient(point):
        residual = design @ point - target
        return residual @ residual / 2, design.T @ residual

    return value_and_gradient


def test_lasso_on_badly_scaled_columns_agrees_with_cvxpy():
    rng = np.random.default_rng(0)
    design, target = rng.normal(size=(40, 20)) * np.geomspace(1e-2, 1e3, 20), rng.normal(size=40)
    metric = (design**2).sum(axis=0)
    minimum = minimise(
        least_squares(design, target),
        np.zeros(20),
        lambda v, step: v - v.clip(-3 * step / metric, 3 * step / metric),
        metric,
        penalty=lambda point: 3 * np.abs(point).sum(),
    )
    point = cp.Variable(20)
    objective = cp.sum_squares(design @ point - target) / 2 + 3 * cp.norm1(point)
    assert minimum.value == pytest.approx(cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL))
    assert_allclose(minimum.point, point.value, atol=1e-6)
    assert minimum.iterations < 150


@pytest.mark.parametrize("metric", [1e-4, 1.0, 1e4])
def test_the_step_adapts_and_acceleration_pays(metric):
    roots = np.geomspace(0.01, 1, 30)
    objective = least_squares(np.diag(roots), roots)
    minimum = minimise(objective, np.zeros(30), unconstrained, metric, tolerance=1e-9 / metric**0.5)
    assert_allclose(minimum.point, 1, atol=1e-5)
    assert minimum.iterations < 1000  # Plain descent takes about 50,000.


def test_steps_outside_the_domain_are_taken_back():
    rates = np.array([0.1, 1, 300])

    def barrier(point):
        if (point <= 0).any():
            return np.inf, np.full(3, np.nan)
        return rates @ point - np.log(point).sum(), rates - 1 / point

    assert_allclose(minimise(barrier, np.ones(3), unconstrained, rates**2).point, 1 / rates, 1e-6)
    with pytest.raises(ConvergenceError, match="starting point"):
        minimise(barrier, -np.ones(3), unconstrained)


def test_an_inexact_projection_on_a_non_convex_set_still_settles():
    rng = np.random.default_rng(0)
    objective = least_squares(rng.normal(size=(300, 196)) / 17, rng.normal(size=300))

    def project(point, step):
        return MaxDegree(2).project(point.reshape(14, 14)).ravel()

    minimum = minimise(objective, np.zeros(196), project)
    gradient = minimum.gradient.reshape(14, 14)
    assert_allclose((gradient + gradient.T)[minimum.point.reshape(14, 14) != 0], 0, atol=1e-6)


@pytest.mark.parametrize(
    "objective",
    [
        lambda x: (x.sum(), np.ones(2)),
        lambda x: (x @ x, -2 * x),
        lambda x: (x @ x, np.full(2, np.nan)),
        lambda x: (x.sum() if (x >= 1).all() else np.inf, np.ones(2)),
    ],
    ids=["unbounded", "wrong gradient", "no gradient", "stuck at a wall"],
)
def test_failure_never_passes_for_convergence(objective):
    with pytest.raises(ConvergenceError, match="did not converge"):
        minimise(objective, np.ones(2), unconstrained, max_iterations=500)
