"""The core's counts and amounts against SciPy and finite differences, far tails included."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

import elsewise as ew
from elsewise.base import _core
from elsewise.directed.spans import Spans
from elsewise.spec.families import SupportTable

FEW_ZEROS = -5


def cells(family, x, h, shape):
    """A unit for each value, whose one cell has the predictor h plus the first parameter."""
    system = SimpleNamespace(
        supports=SupportTable.of([family]),
        random_effects=[],
        averaged=[],
        rolling_order=[0],
        equation_table=np.array([[0, 1, -1, -1]]),
        log_table=np.ones((1, 3)),
        term_table=np.array([[0, -1, 0, 0, 0, -1], [0, 1, 0, 1 + len(shape), 0, -1]]),
    )
    inputs = SimpleNamespace(
        columns=[x[None], h[None]],
        active=np.ones((1, 1, len(x)), bool),
        regressors=np.empty((0, len(x))),
        weights=None,
        precision=None,
        modes=None,
    )
    return system, np.array([0, *shape, 1.0]), inputs, Spans.of(inputs.active[0])


def count_law(h, shape):
    size, excess = np.exp(shape[0]), special.expit(shape[1] + FEW_ZEROS)
    return stats.nbinom(size, size / (size + np.exp(h) / (1 - excess))), excess


def count_density(x, h, shape):
    law, excess = count_law(h, shape)
    return np.logaddexp(np.log1p(-excess) + law.logpmf(x), np.where(x, -np.inf, np.log(excess)))


def amount_law(h, shape):
    return stats.gamma(np.exp(shape[0]), scale=np.exp(h - shape[0]))


CASES = [
    *((ew.Count(), shape) for shape in [(0.4, 4), (-3, -6), (7, 0), (2, 7)]),
    *((ew.NonNegative(), (shape,)) for shape in (-2, 0.3, 8)),
]


@pytest.mark.parametrize(("family", "shape"), CASES)
def test_densities_and_their_derivatives(isa, family, shape):
    values = [0, 1, 2, 7, 40, 1e3, 1e6] if family.discrete else [1e-9, 0.01, 1, 30, 1e6]
    x, h = (each.ravel() for each in np.meshgrid(values, [-8.0, -2, 0, 1.5, 4, 13]))

    def density(step):
        moved = h + step[0], shape + step[1:]
        return count_density(x, *moved) if family.discrete else amount_law(*moved).logpdf(x)

    wanted, steps = ["values", "scores", "curvature", "means"], 1e-3 * np.eye(1 + len(shape))
    found = _core.integrate_panel(*cells(family, x, h, shape), None, wanted)
    exact = density(0 * steps[0])
    np.testing.assert_allclose(found["values"], exact, rtol=1e-8, atol=1e-9)
    np.testing.assert_allclose(found["means"][0, 0], np.exp(h), rtol=1e-14)
    noise = 1e-3 + 1e-5 * np.abs(exact)
    for score, step in zip(found["scores"], steps, strict=False):
        assert (np.abs(score - (density(step) - density(-step)) / 2e-3) < noise).all()
    lower, upper = (
        _core.integrate_panel(*cells(family, x, h + step, shape), None, wanted)["scores"][0]
        for step in (-1e-5, 1e-5)
    )
    curvature, second = found["curvature"][0, 0], (lower - upper) / 2e-5
    np.testing.assert_allclose(curvature[x > 0], second[x > 0], 1e-5, 1e-5)
    assert (curvature >= np.maximum(second - 1e-5 * (1 + second), 0)).all()  # Softened at a zero.


@pytest.mark.parametrize("h", [-2, 1, 2.4, 6, 15])
@pytest.mark.parametrize(("family", "shape"), CASES)
def test_draws_have_the_right_quantiles(isa, family, shape, h):
    n = 40_000
    model = cells(family, np.zeros(n), np.full(n, float(h)), shape)
    keys = np.arange(n, dtype=np.uint64)
    draws = _core.roll_panel(*model, np.empty((0, n)), keys, 0, False)["values"].ravel()
    law, excess = count_law(h, shape) if family.discrete else (amount_law(h, shape), 0)
    points = law.ppf([0.001, 0.02, 0.2, 0.5, 0.8, 0.98, 0.999])
    expected = excess + (1 - excess) * law.cdf(points)
    errors = np.mean(draws[:, None] <= points, axis=0) - expected
    assert (np.abs(errors) < 4.5 * np.sqrt(expected * (1 - expected) / n) + 2 / n).all()
    assert family.contains(draws).all()
