"""The benchmarks still run, and the rival that we wrote ourselves computes the same thing."""

import numpy as np
import pytest

import scenarios
from growth import calls
from speed.tools import elsewise as ours
from speed.tools import numpy as theirs


@pytest.mark.parametrize("name", ["sparse_screening", "dense_screening"])
def test_numpy_rival_agrees(name):
    rng = np.random.default_rng(0)
    x = rng.choice([-1.0, 1.0], (700, 12))
    inputs = x, rng.normal(size=x.shape), scenarios.ring(12, rng)
    answers = (getattr(tool, name)(*inputs)() for tool in (ours, theirs))
    for mine, other in zip(*answers, strict=True):
        if np.shape(other) == (12, 12):
            np.fill_diagonal(other, 0)  # It leaves the diagonal out of the model.
        np.testing.assert_allclose(mine, other, atol=1e-12)


@pytest.mark.parametrize("name", calls.ONE_ROW | calls.PANEL)
def test_measured_call_answers(name):
    sizes = calls.ONE_ROW_SIZES if name in calls.ONE_ROW else calls.PANEL_SIZES
    assert (calls.ONE_ROW | calls.PANEL)[name](sizes["long"][0], "polars")() is not None
