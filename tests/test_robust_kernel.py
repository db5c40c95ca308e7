"""The core's pattern kernels against NumPy."""

import numpy as np
import pytest

from elsewise.base import _core
from elsewise.robust.patterns import BINS, Binning, Regression


@pytest.mark.parametrize("components", [1, 4, 7])
def test_tallies_and_totals(components):
    rng = np.random.default_rng(0)
    places = rng.integers(9, size=(2500, 5), dtype=np.uint16)
    weights, tables = rng.random((2500, components)).round(1), rng.normal(size=(5, 9, components))
    hot = np.eye(9)[places]
    counts, totals = np.einsum("itc,ik->ktc", hot, weights), np.einsum("itc,tck->ik", hot, tables)
    np.testing.assert_allclose(_core.tally_places(places, weights, 9), counts)
    np.testing.assert_allclose(_core.total_places(places, tables), totals)
    with pytest.raises(ValueError, match="outside"):
        _core.total_places(places, tables[:, :8])


def test_places_are_those_of_a_fit_without_the_row():
    rng = np.random.default_rng(0)
    x, ones = 1.0 * (rng.normal(size=(200, 100)) + rng.normal(size=(200, 1)) > 0), np.ones(200)
    patterns = Binning.learn(x, ones, np.arange(100)).patterns(x)
    regression = Regression.fit(patterns, ones)
    z, exact = patterns.scores - regression.centre, []
    for i in range(200):
        rest = np.delete(z, i, axis=0)
        gram = rest[:, :-1].T @ rest[:, :-1] + 100 * np.eye(99)
        exact.append(z[i, :-1] @ np.linalg.solve(gram, rest[:, :-1].T @ rest[:, -1]))
    bins = np.floor(np.array(exact) * regression.bins_per_unit[-1] + BINS / 2)
    left_out, left_in = (regression.places(patterns, w)[:, -1] for w in (ones, 0 * ones))
    assert np.array_equal(left_out % patterns.width, x[:, -1])
    assert np.abs(left_out // patterns.width - bins).mean() < 0.25
    assert np.abs(left_in // patterns.width - bins).mean() > 1
