"""The EM loop, on the mean of a Gaussian of which most values are missing."""

import itertools

import numpy as np
import pytest

import elsewise as ew
from elsewise.solve.em import Round, Trend, run_em

SEEN_MEAN, MISSING_SHARE = 3.0, 0.8


def means(noise=0.0):
    rng, mean = np.random.default_rng(0), 0.0
    while True:
        filled = mean + noise * rng.normal()
        mean = (1 - MISSING_SHARE) * SEEN_MEAN + MISSING_SHARE * filled
        yield mean


def exact_rounds():
    return (Round(new, abs(new - old), 1e-9) for old, new in itertools.pairwise(means()))


def test_exact_em_reaches_the_maximum():
    assert run_em(exact_rounds(), 200, failure="") == pytest.approx(SEEN_MEAN, abs=1e-8)


def test_running_out_of_rounds_is_an_error_unless_a_draft_will_do():
    with pytest.raises(ew.ConvergenceError, match=r"after 3 rounds.*Observe more"):
        run_em(exact_rounds(), 3, failure="Observe more.")
    assert run_em(exact_rounds(), 3, failure=None) == pytest.approx(3 * (1 - 0.8**4))


def test_stochastic_em_stops_once_only_noise_is_left():
    trend = Trend(span=8)
    rounds = (Round(mean, trend.after(mean), 0.03) for mean in means(noise=0.02))
    assert run_em(rounds, 200, failure="") == pytest.approx(SEEN_MEAN, abs=0.06)
