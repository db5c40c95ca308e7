import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import elsewise as ew
import twins


def test_levels_agree_with_enumeration(isa):
    rng = np.random.default_rng(0)
    supports = [ew.Levels([-1, 1]), ew.Levels([0, 1, 3]), ew.Levels([0, 1]), ew.Levels([-1, 0, 1])]
    field, coupling = rng.normal(0, 0.3, 4), twins.random_coupling(4, rng, 0.1)
    states, chances = twins.enumerate_states(field, coupling, supports)
    draws = ew.sample(np.tile(field, (40_000, 1)), coupling, supports, sweeps=20)
    counts = [(draws == state).all(axis=1).sum() for state in states]
    assert stats.chisquare(counts, chances * len(draws)).pvalue > 1e-3


@pytest.mark.parametrize(
    ("field", "curvature"),
    [
        (0, 0),
        (2, 0),
        (1, -1),
        (0, -200),
        (30, -9),
        (-900, -50),
        (0.5, 2),
        (-40, 41),
        (5e3, 1),
        (1, -0.3),
        (4, -0.4),
        (0, 0.4),
    ],
)
def test_interval_agrees_with_quadrature(isa, field, curvature):
    draws = ew.sample(np.full((50_000, 1), field), [[curvature]], ew.Interval(-1, 2), sweeps=1)
    points = np.linspace(-1, 2, 600_001)
    energy = field * points + curvature * points**2
    mass = integrate.cumulative_trapezoid(np.exp(energy - energy.max()), initial=0)
    assert stats.kstest(np.interp(draws[:, 0], points, mass / mass[-1]), "uniform").pvalue > 1e-3


def test_real_agrees_with_the_closed_form_when_clamped(isa):
    coupling = np.array([[-1, 0.3, 0.2], [0.3, -0.5, 0.1], [0.2, 0.1, 0]])
    field = np.array([1.0, -2, 0])
    draws = ew.sample(np.tile(field, (50_000, 1)), coupling, ew.Real(), sweeps=20, clamp={2: 3})
    covariance = np.linalg.inv(-2 * coupling[:2, :2])
    mean = covariance @ (field[:2] + 2 * 3 * coupling[:2, 2])
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws[:, :2] - mean).T)
    assert (draws[:, 2] == 3).all()
    assert stats.kstest(white.ravel(), "norm").pvalue > 1e-3
    assert_allclose(np.cov(white), np.eye(2), atol=0.02)


def test_a_chain_does_not_depend_on_its_neighbours(isa):
    rng = np.random.default_rng(0)
    field, coupling = rng.normal(0, 3, (50, 5)), twins.random_coupling(5, rng)
    other = np.vstack([field[:3], -field[3:]])
    first, second = (ew.sample(f, coupling, twins.MIXED, seed=4) for f in (field, other))
    assert np.array_equal(first[:3], second[:3])
    assert not np.array_equal(first, ew.sample(field, coupling, twins.MIXED, seed=5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"support": ew.Real(), "coupling": [[-1, 2], [2, -1]]}, "cannot be normalised"),
        ({"clamp": {0: 0}}, "clamp on column 0 has the value 0"),
        ({"clamp": {0: [1, 1]}}, "a scalar or 3 values"),
        ({"clamp": {2: 1}}, "columns 0 to 1, but got 2"),
        ({"coupling": np.zeros((3, 3))}, r"shape \(2, 2\)"),
        ({"sweeps": 0}, "`sweeps` must be"),
    ],
)
def test_sample_names_bad_input(change, message):
    good = {
        "unit_field": np.zeros((3, 2)),
        "coupling": np.zeros((2, 2)),
        "support": ew.Levels([-1, 1]),
    }
    with pytest.raises(ValueError, match=message):
        ew.sample(**good | change)
