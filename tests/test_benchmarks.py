"""The benchmarks still run, and the rival that we wrote ourselves computes the same thing."""

import numpy as np
import pytest

import elsewise as ew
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


def numbers(answer):
    """The main figures of whatever a measured call returns."""
    if isinstance(answer, ew.Model):
        return answer.coupling
    if isinstance(answer, ew.PanelModel):
        return answer.effect({"a": 1}, {"a": 0}).estimate
    return np.asarray(answer, float)


@pytest.mark.parametrize("name", calls.ONE_ROW | calls.PANEL)
def test_a_measured_call_gives_the_same_finite_answer_from_any_library(name):
    size = (calls.ONE_ROW_SIZES if name in calls.ONE_ROW else calls.PANEL_SIZES)["long"][0]
    measured = (calls.ONE_ROW | calls.PANEL)[name]
    first, second = (numbers(measured(size, library)()) for library in ("polars", "pandas"))
    assert np.isfinite(first).all()
    assert np.any(first)
    np.testing.assert_allclose(first, second, atol=1e-6)
