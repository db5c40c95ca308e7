"""The Gaussian baseline's parts against plain twins."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from elsewise.data.blocks import Blocks
from elsewise.directed.gaussian.averaging import Reduced, average_accounts
from elsewise.directed.gaussian.baseline import (
    Baseline,
    baseline_sums,
    fit_baseline,
)
from elsewise.directed.gaussian.conditioning import Covariance, Patterns, distinct_rows
from elsewise.directed.gaussian.confounding import Confounding, left_open, predicted
from elsewise.directed.gaussian.series import Series


def some_covariance(rng, cells):
    root = rng.normal(size=(cells, cells + 2))
    return root @ root.T + np.eye(cells)


def inverse_on(matrix, seen):
    inverse = np.zeros(matrix.shape)
    inverse[np.ix_(seen, seen)] = np.linalg.inv(matrix[np.ix_(seen, seen)])
    return inverse


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(1, 12), st.sampled_from([0, 0.2, 0.5, 0.8, 1]))
def test_scores_invert_each_units_own_submatrix(seed, cells, share):
    rng = np.random.default_rng(seed)
    matrix, seen = some_covariance(rng, cells), rng.random((9, cells)) < share
    values, weights = rng.normal(size=(9, 2, cells)), rng.random(9)
    scores, information = Patterns(seen).solve(Covariance.of(matrix), values, weights)
    inverses = np.array([inverse_on(matrix, each) for each in seen])
    assert_allclose(scores, values @ inverses, atol=1e-9)
    assert_allclose(information, np.tensordot(weights, inverses, 1), atol=1e-9)


def test_compressed_rows_keep_each_patterns_cross_products():
    rng = np.random.default_rng(0)
    seen = np.vstack([np.ones((60, 4), bool), rng.random((10, 4)) < 0.6])
    values, weights = rng.normal(size=(70, 4)), rng.random(70)
    patterns, counts, (rows,) = Patterns(seen).compress(weights, lambda units: [values[units]])
    assert len(rows) < 20
    for pattern in np.unique(seen, axis=0):
        old, new = (seen == pattern).all(axis=1), (patterns.seen == pattern).all(axis=1)
        assert_allclose(rows[new].T @ rows[new], values[old].T * weights[old] @ values[old])
        assert counts[new].sum() == pytest.approx(weights[old].sum())


def test_many_units_get_the_maximum_likelihood_baseline_though_they_leave_on_their_past():
    rng = np.random.default_rng(0)
    y = rng.multivariate_normal([0, 1, -1], some_covariance(rng, 3), 4000)
    seen = np.column_stack([np.ones((4000, 2), bool), y[:, 1] < 1.5])
    series = Series(Patterns(seen), np.ones(4000), y * seen, np.empty((4000, 0, 3)), y[:, :1] ** 0)
    blocks = Blocks([series.compressed()])
    baseline = fit_baseline(blocks)

    def unpack(x):
        root = np.zeros((3, 3))
        root[np.tril_indices(3)] = x[3:]
        return x[:3], root @ root.T

    def loss(x):
        (mean, matrix), stays = unpack(x), seen[:, 2]
        whole = stats.multivariate_normal.logpdf(y[stays], mean, matrix)
        short = stats.multivariate_normal.logpdf(y[~stays, :2], mean[:2], matrix[:2, :2])
        return -(whole.sum() + short.sum()) / 4000

    mean, matrix = unpack(optimize.minimize(loss, [0, 0, 0, 2, 0, 2, 0, 0, 2]).x)
    assert_allclose(baseline.courses[0], mean, atol=0.02)
    assert_allclose(baseline.covariance.matrix, matrix, atol=0.01 * matrix.max())


def test_averaged_accounts_match_quadrature():
    score, information, variances, chances = 3.0, 2.0, np.array([0.1, 4.0]), np.array([0.7, 0.3])
    centres, likelihood = np.array([0.8, 0]), (np.array([score]), np.array([[information]]))
    found = average_accounts(*likelihood, variances[:, None, None], chances, centres[:, None])
    x = np.linspace(-12, 12, 20_001)
    density = stats.norm.pdf(x[:, None], centres, np.sqrt(variances)) @ chances
    density *= np.exp(score * x - information * x**2 / 2)
    mean = np.average(x, weights=density)
    assert found.mean.item() == pytest.approx(mean)
    assert found.covariance.item() == pytest.approx(np.average((x - mean) ** 2, weights=density))


@given(st.integers(0, 1000))
def test_a_prior_that_all_accounts_share_may_be_integrated_out_first(seed):
    rng, places, chances = np.random.default_rng(seed), np.array([0, 2, 5]), np.array([0.4, 0.6])
    likelihood, shared = (rng.normal(size=6), some_covariance(rng, 6)), np.diag([0, 2, 1, 0, 3, 0])
    added, priors = np.array([some_covariance(rng, 3) for _ in chances]), np.zeros((2, 6, 6))
    priors[:, places[:, None], places] = added
    found = Reduced.of(*likelihood, shared, places).averaged(added, chances, np.zeros((2, 3)))
    for part, whole in zip(
        found, average_accounts(*likelihood, priors + shared, chances), strict=True
    ):
        assert_allclose(part, whole, atol=1e-10)


def test_a_traits_term_is_what_the_past_leaves_of_its_course():
    matrix = some_covariance(np.random.default_rng(0), 6)
    level = left_open(np.ones((6, 6)), Covariance.of(matrix))
    for t, row in enumerate(level):
        left = 1 - matrix @ inverse_on(matrix, np.arange(6) < t).sum(axis=1)
        assert_allclose(row / level[0, 0], left, atol=1e-9)


def test_a_late_entrants_term_is_what_its_own_past_leaves():
    matrix, periods = some_covariance(np.random.default_rng(0), 6), np.arange(6)
    traits = Confounding.of(Covariance.of(matrix), np.ones(1), {}, np.sum).traits
    for entry, t in [(2, 3), (2, 5), (4, 4), (3, 1)]:
        seen = np.array([periods >= entry, periods >= 0])
        term = traits.apply(np.eye(6)[[t, t], None, None], seen)[0, 0, 0]
        left = 1 - matrix @ inverse_on(matrix, seen[0] & (periods < t)).sum(axis=1)
        assert_allclose(term[entry:], traits.courses[0, 0] * left[entry:], atol=1e-9)
        added = predicted(np.ones((1, 6, 6)), np.eye(6)[None, :, [t, t]], matrix, seen)
        assert_allclose(added[0, entry:], left[entry:], atol=1e-9)


@pytest.mark.parametrize("outcomes", [1, 2])
def test_sums_band_by_band_are_those_unit_by_unit(outcomes):
    rng, units, periods = np.random.default_rng(0), 400, 60
    cells, first = outcomes * periods, rng.integers(periods, size=(units, 1))
    seen = ((first <= range(periods)) & (first + 4 > range(periods))).repeat(outcomes, axis=1)
    seen &= rng.random(seen.shape) < 0.8
    varying, constant = rng.normal(size=(units, 2, periods)), np.ones((units, 1))
    values, ones = rng.normal(size=seen.shape) * seen, np.ones(units)
    series, matrix = (
        Series(Patterns(seen), ones, values, varying, constant),
        some_covariance(rng, cells),
    )
    baseline = Baseline(
        np.zeros((1, cells)), np.zeros((2, outcomes)), Covariance.of(matrix), None, []
    )
    sums = baseline_sums(series, baseline)
    assert len(series.bands) > 1

    information = score = products = 0
    for own, regressors, y in zip(seen, series.regressors(), values, strict=True):
        design, inverse = np.vstack([np.eye(cells), regressors]), inverse_on(matrix, own)
        information, score = information + design @ inverse @ design.T, score + design @ inverse @ y
        products = products + np.outer(*2 * [matrix @ inverse @ y])
    for found, expected in zip(sums[1:], [information, score, products], strict=False):
        assert_allclose(found, expected, atol=1e-8)


@given(st.integers(0, 1000), st.integers(1, 200))
def test_distinct_rows_are_numbered_as_they_first_appear(seed, count):
    rows = np.random.default_rng(seed).integers(2, size=(count, 4))
    examples, labels = distinct_rows(rows)
    assert np.array_equal(examples, np.sort(np.unique(rows, axis=0, return_index=True)[1]))
    assert np.array_equal(rows[examples[labels]], rows)
