"""Work within the periods that units span, against the same work over every period."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from elsewise.data.grid import carry_forward
from elsewise.directed.equations import build_system
from elsewise.directed.information import information
from elsewise.directed.kernel import prepare
from elsewise.directed.quadrature import fine_rule
from elsewise.directed.spans import Spans
from elsewise.directed.system import Order

SUPPORTS = {"grade": ew.Levels(range(4)), "share": ew.Interval(0, 1), "spend": ew.NonNegative()}


@pytest.fixture(scope="module")
def ragged():
    """Units of 4 to 9 rows that enter over 50 periods, with an outcome of every family."""
    rng, units = np.random.default_rng(0), 301
    lengths = rng.integers(4, 10, units)
    time = np.concatenate([rng.integers(50) + np.arange(length) for length in lengths])
    n = len(time)
    frame = pd.DataFrame(
        {
            "unit": np.repeat(np.arange(units), lengths),
            "time": time,
            "y": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "yes": rng.integers(2, size=n),
            "grade": rng.integers(4, size=n),
            "share": rng.random(n),
            "clicks": rng.poisson(rng.choice([2, 300], n)),
            "spend": rng.gamma(2, size=n) * (rng.random(n) < 0.5),
            "a": rng.integers(2, size=n),
        }
    )
    roles = {"unit": "unit", "time": "time", "outcomes": list(frame)[2:-1], "interventions": "a"}
    support = SUPPORTS | {"clicks": ew.Count()}
    fitted = ew.fit_panel(frame, **roles, support=support, lags=0, factors=0).fitted
    system = build_system(fitted.estimate.fit.design, Order(1, 1, 1, 1))
    (grid,) = fitted.panel.grids.collect()
    return system.design.read(grid), system, 0.1 * rng.normal(size=system.size)


def both(grid, system):
    spanned, whole = prepare(grid, system), prepare(grid, system)
    assert spanned.spans.order is not None
    vars(whole)["spans"] = Spans.of(np.ones(grid.rows.shape, bool))
    return spanned, whole


def test_each_units_results_have_the_same_bits(isa, ragged):
    grid, system, point = ragged
    wanted = "values", "scores", "standardised", "covariance", "residual", "curvature"
    spanned, whole = (each.integrate(system, point, *wanted) for each in both(grid, system))
    for name in wanted:
        assert np.array_equal(getattr(spanned, name), getattr(whole, name)), name


def test_the_curvature_and_the_quadrature_are_the_same(isa, ragged):
    grid, system, point = ragged
    spanned, whole = (information(each, system, point)[1] for each in both(grid, system))
    np.testing.assert_allclose(spanned, whole, atol=1e-9 * np.abs(whole).max())
    spanned, whole = (
        each.integrate(system, point, "gradient", rule=fine_rule(system)).gradient
        for each in both(grid, system)
    )
    np.testing.assert_allclose(spanned, whole, atol=1e-8)


def test_a_unit_draws_the_same_noise_whenever_its_neighbours_start(isa, ragged):
    grid, system, point = ragged
    system, effects = system.outcomes_only, np.zeros((len(system.random_effects), grid.units))
    spanned, whole = (each.roll(system, point, effects, grid.keys) for each in both(grid, system))
    assert np.array_equal(spanned.values, whole.values)
    assert np.array_equal(spanned.means, whole.means)


def test_a_search_from_other_modes_ends_at_the_same_one(isa, ragged):
    grid, system, point = ragged
    inputs = prepare(grid, system)
    cold = replace(inputs, modes=None).integrate(system, point, "gradient")
    inputs.integrate(system, 0.5 * point)
    assert np.isfinite(inputs.modes).all()
    warm = inputs.integrate(system, point, "gradient")
    assert warm.value == pytest.approx(cold.value, rel=1e-10)
    np.testing.assert_allclose(warm.gradient, cold.gradient, atol=1e-6 * abs(cold.gradient).max())


def test_gaps_are_filled_as_pandas_fills_them(ragged):
    grid = ragged[0]
    for values, filled in zip(grid.values, grid.filled, strict=True):
        forward = pd.DataFrame(values).ffill()
        np.testing.assert_array_equal(carry_forward(values), forward)
        np.testing.assert_array_equal(filled, forward.bfill().fillna(0))
