"""Two-way demeaning, against least squares on dummy variables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from elsewise.data.demeaning import PeriodEquations, demean, less_unit_means

PATTERNS = {
    "complete": lambda t, i: t + i >= 0,
    "scattered": lambda t, i: (7 * t + 3 * i * i) % 5 > 1,
    "rotating": lambda t, i: np.abs(t - i % len(t)) <= 1,
    "disconnected": lambda t, i: (t < 4) == (i < 5),
    "an empty period and an empty unit": lambda t, i: (t > 0) & (i > 0),
}


def dummy_residuals(cells, used, weights):
    t, i = np.nonzero(used)
    dummies, root = np.hstack([np.eye(len(used))[t], np.eye(used.shape[1])[i]]), weights[i] ** 0.5
    effects = np.linalg.lstsq(dummies * root[:, None], cells[used] * root)[0]
    residuals = np.zeros(used.shape)
    residuals[used] = cells[used] - dummies @ effects
    return residuals


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("periods", "units"), [(12, 30), (30, 12)])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_it_is_least_squares(pattern, periods, units, weighted):
    rng = np.random.default_rng(0)
    used = PATTERNS[pattern](*np.ogrid[:periods, :units])
    cells = np.where(used, rng.normal(size=(2, periods, units)), np.nan)
    weights = rng.uniform(0.1, 3, units) if weighted else np.ones(units)
    residuals, effects = demean(cells, used, weights if weighted else None)
    assert_allclose(residuals, [dummy_residuals(each, used, weights) for each in cells], atol=1e-11)
    assert_allclose(less_unit_means(cells - effects[..., None], used)[0], residuals, atol=1e-11)
    assert_allclose(effects.sum(axis=1), 0, atol=1e-11)


def test_blocks_with_and_without_gaps_add_up():
    rng = np.random.default_rng(0)
    cells, weights = rng.normal(size=(2, 6, 20)), rng.uniform(0.1, 3, 20)
    used = (rng.random((6, 20)) < 0.7) | (np.arange(20) < 10)
    within = less_unit_means(cells, used)[0]
    first, second = (
        PeriodEquations.of(within[..., part] @ weights[part], used[:, part], weights[part])
        for part in (slice(10), slice(10, None))
    )
    assert_allclose((first + second).solve(), demean(cells, used, weights)[1], atol=1e-12)
