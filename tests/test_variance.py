"""The sandwich, against the textbook variance of a mean and against repeated sampling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from elsewise.solve.variance import influence_products, sandwich


def test_a_mean_has_the_textbook_covariance_from_influences_or_from_scores():
    x = np.random.default_rng(0).normal(size=(50, 3))
    scores, expected = x - x.mean(axis=0), np.cov(x.T) / 50
    by_block = sum(influence_products(block / 50) for block in np.array_split(scores, 4))
    assert_allclose(sandwich(by_block, 50), expected)
    assert_allclose(sandwich(influence_products(scores), 50, bread=np.eye(3) / 50), expected)


def test_sampling_weights_count_by_their_squares():
    rng = np.random.default_rng(0)
    weights, x = rng.lognormal(size=2000), rng.normal(size=(2000, 200))
    influences = (x - weights @ x / weights.sum()) / weights.sum()
    variances = sandwich(influence_products(influences, weights), 2000).diagonal()
    assert variances.mean() == pytest.approx(weights @ weights / weights.sum() ** 2, rel=0.05)
