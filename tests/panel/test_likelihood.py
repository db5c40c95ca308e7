"""The marginal likelihood against closed forms, quadrature and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

import elsewise as ew
from elsewise.data.blocks import Blocks
from elsewise.directed import information
from elsewise.directed.equations import build_system
from elsewise.directed.kernel import prepare
from elsewise.directed.likelihood import PanelObjective, prior_precisions
from elsewise.directed.quadrature import laplace_error
from elsewise.directed.system import Order
from elsewise.solve.curvature import Curvature
from elsewise.solve.low_rank import ArrowPlusLowRank
from panel_scenarios import binary_feedback, feedback, long_table, staggered

ROLES = {"unit": "unit", "time": "time"}


def at_random(frame, order, **options):
    """A system of this order on the frame's grid, and parameters that fit nothing."""
    model = ew.fit_panel(frame, **ROLES, lags=0, factors=0, **options)
    system = build_system(model.fitted.estimate.fit.design, order)
    (grid,) = model.fitted.panel.grids.collect()
    return system.design.read(grid), system, 0.3 * np.random.default_rng(0).normal(size=system.size)


def mixed_frame():
    rng = np.random.default_rng(0)
    real, shape = rng.normal(size=(9, 43)), (9, 43)
    return long_table(
        y=np.where(rng.random(shape) < 0.1, np.nan, real),
        grade=rng.integers(5, size=shape),
        share=rng.random(shape),
        a=rng.integers(2, size=shape),
        dose=rng.normal(size=shape),
        x=rng.normal(size=shape),
        clicks=rng.poisson(2, shape) * (rng.random(shape) < 0.7),
        visits=rng.integers(1, 9, size=shape),
        spend=rng.gamma(2, size=shape) * (rng.random(shape) < 0.5),
        left=np.where(np.arange(9)[:, None] == 8, rng.integers(2, size=shape), 0),
    )


CASES = {
    "every support": (
        mixed_frame,
        Order(1, 1, 1, 1, restarts=True),
        {
            "outcomes": ["y", "grade", "share"],
            "interventions": ["a", "dose"],
            "covariates": "x",
            "support": {"grade": ew.Levels(range(5)), "share": ew.Interval(0, 1)},
        },
    ),
    "counts, amounts and events": (
        mixed_frame,
        Order(1, 1, 0, 1),
        {
            "outcomes": ["clicks", "spend", "left"],
            "interventions": "a",
            "support": {"clicks": ew.Count(exposure="visits"), "spend": ew.NonNegative()},
        },
    ),
    "adoption": (
        lambda: staggered(0, units=61, periods=20).frame,
        Order(1, 0, 2, 1),
        {"outcomes": "y", "interventions": "a"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_gradient_matches_differences(isa, case):
    frame, order, options = CASES[case]
    grid, system, point = at_random(frame(), order, **options)
    free = prior_precisions(system) < 1e9  # Some are pinned at zero.
    objective, point = PanelObjective(Blocks([prepare(grid, system)]), system), point * free
    gradient, rng = objective.at(point).gradient, np.random.default_rng(1)
    for place in system.places.values():
        step = np.zeros(system.size)
        step[place] = 1e-5 * rng.normal(size=place.stop - place.start) * free[place]
        change = objective.at(point + step).value - objective.at(point - step).value
        assert change / 2 == pytest.approx(gradient @ step, rel=1e-5, abs=1e-11)


def test_real_outcomes_have_the_gaussian_likelihood(isa):
    frame = feedback(0, units=13, periods=7).frame
    grid, system, point = at_random(frame, Order(1, 0, 1, 1), outcomes="y")
    inputs, (outcome,), y = prepare(grid, system), system.equations, grid.values[0]
    design = np.column_stack([np.ones(6), point[system.places["factor", 0]][1:]])
    loadings = design @ system.root(point)
    noise = np.exp(-point[system.places["shape", outcome]][0])
    means = (
        point[system.places["period", outcome]][1:, None]
        + system.persistence(point, 0) * y[:-1]
        + design @ system.random_effect_map(point)[:, :1] @ inputs.regressors
    )
    law = stats.multivariate_normal(cov=loadings @ loadings.T + noise * np.eye(6))
    integral = inputs.integrate(system, point, "values", "standardised")
    np.testing.assert_allclose(integral.values, law.logpdf((y[1:] - means).T), atol=1e-6)
    expected = loadings.T @ np.linalg.solve(law.cov, y[1:] - means)
    np.testing.assert_allclose(integral.standardised, expected, atol=1e-10)


def test_the_information_is_the_hessian_in_a_real_outcomes_mean(isa):
    frame = feedback(0, units=13, periods=7).frame
    grid, system, point = at_random(frame, Order(2, 0, 1, 2), outcomes="y")
    inputs = replace(prepare(grid, system), weights=np.random.default_rng(1).random(13))
    linear = np.zeros(system.size, bool)
    system.random_effect_map(linear)[:, : len(system.regressors)] = True
    for name, place in system.places.items():
        linear[place] |= name[0] in ("period", "coupling")
    integral, matrix = information.information(inputs, system, point)
    steps = np.eye(system.size)[linear]
    moved = [inputs.integrate(system, point + step, "gradient").gradient for step in steps]
    hessian = (integral.gradient - moved)[:, linear]
    np.testing.assert_allclose(matrix[np.ix_(linear, linear)], hessian, atol=1e-9)


@pytest.mark.parametrize("deviation", [0, 0.5, 30])
def test_a_yes_no_level_is_integrated_about_its_mode(isa, deviation):
    frame = binary_feedback(0, units=40, periods=6).frame
    grid, system, point = at_random(frame, Order(), outcomes="y")
    system.root(point)[:] = deviation
    support, effects = (
        system.design.supports[0],
        point[system.places["period", system.equations[0]]],
    )
    gap, expected = support.high - support.low, []
    for yes in grid.values[0].T > 0:

        def chances(position):
            return special.expit(gap * (effects + deviation * position))

        def slope(position, yes=yes):
            return gap * deviation * np.sum(yes - chances(position)) - position

        mode = optimize.brentq(slope, -50, 50, xtol=1e-14)
        at_mode = chances(mode)
        precision = 1 + (gap * deviation) ** 2 * at_mode @ (1 - at_mode)
        expected.append(
            stats.bernoulli.logpmf(yes, at_mode).sum() - (mode**2 + np.log(precision)) / 2
        )
    found = prepare(grid, system).integrate(system, point, "values").values
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_the_finer_integration_removes_most_of_laplaces_error():
    frame = binary_feedback(0, units=200, periods=6).frame
    grid, system, point = at_random(frame, Order(), outcomes="y")
    inputs, y, support = prepare(grid, system), grid.values[0], system.design.supports[0]
    system.root(point)[:] = 0.8
    nodes, weights = special.roots_hermitenorm(80)

    def exact(parameters):
        effects = parameters[system.places["period", system.equations[0]]]
        odds = (effects[:, None] + parameters[0] * nodes) * (support.high - support.low)
        cells = special.log_expit(np.sign(y)[:, :, None] * odds[:, None])
        return special.logsumexp(cells.sum(axis=0), b=weights / weights.sum(), axis=1).sum()

    laplace, (value, gradient) = (
        inputs.integrate(system, point, "gradient"),
        laplace_error(inputs, system, point),
    )
    step = 1e-5 * np.eye(system.size)[0]
    slope = (exact(point + step) - exact(point - step)) / 2e-5
    assert value == pytest.approx(exact(point) - laplace.value, rel=0.25)
    assert gradient[0] == pytest.approx(slope - laplace.gradient[0], rel=0.25)


def test_sums_are_of_weighted_units_that_ignore_their_neighbours():
    frame, order, options = CASES["every support"]
    grid, system, point = at_random(frame(), order, **options)
    weights = np.random.default_rng(0).integers(3, size=grid.units) / 2
    whole = prepare(replace(grid, sampling_weights=weights), system).integrate(
        system, point, "values", "scores"
    )
    assert whole.value == pytest.approx(whole.values @ weights)
    np.testing.assert_allclose(whole.gradient, whole.scores @ weights, atol=1e-10)
    few = np.array([40, 3, 17])
    alone = prepare(grid.take(few), system).integrate(system, point, "scores")
    np.testing.assert_allclose(alone.scores, whole.scores[:, few], atol=1e-11)


def test_a_unit_with_no_likelihood_leaves_its_neighbours_alone(isa):
    frame, order, options = CASES["adoption"]
    grid, system, point = at_random(frame(), order, **options)
    inputs = prepare(grid, system)
    features = inputs.regressors.copy()
    features[:, 20] = np.nan
    sound, spoilt = (
        each.integrate(system, point, "standardised").standardised
        for each in (
            replace(inputs, regressors=r, modes=None) for r in (inputs.regressors, features)
        )
    )
    assert np.isnan(spoilt[:, 20]).all()
    assert np.array_equal(np.delete(spoilt, 20, axis=1), np.delete(sound, 20, axis=1))


@pytest.mark.parametrize("case", CASES)
def test_a_long_panels_curvature_is_the_dense_one_unformed(case, monkeypatch):
    frame, order, options = CASES[case]
    grid, system, point = at_random(frame(), order, **options)
    units = (prepare(grid.take(np.array([k])), system) for k in range(3))
    blocks = Blocks([replace(each, modes=None) for each in units])  # Both from the same start.
    monkeypatch.setattr(information, "_DENSE_SIZE", np.inf)
    dense = PanelObjective(blocks, system).at(point, curvature=True).hessian
    monkeypatch.setattr(information, "_DENSE_SIZE", 0)
    unformed = PanelObjective(blocks, system).at(point, curvature=True).hessian
    assert isinstance(unformed, ArrowPlusLowRank)
    np.testing.assert_allclose(unformed @ np.eye(system.size), dense, atol=1e-9)
    right = dense @ point
    solutions = [Curvature(matrix, 1e-4).solve(right) for matrix in (unformed, dense)]
    np.testing.assert_allclose(*solutions, atol=1e-6)
