"""Effects that reach every site through coupled real outcomes."""

import numpy as np
import pytest

import elsewise as ew

SITES = 8
GROUPS = {"interventions": {"a": range(SITES)}, "outcomes": {"y": range(SITES, 2 * SITES)}}
PLANS = {"a": 1}, {"a": 0}


def coupled(size, seed, *, pull=0.4, units=3000):
    """Rows and the true effect, where each outcome follows its own cause and its neighbours."""
    rng = np.random.default_rng(seed)
    spread = np.linalg.inv(np.eye(SITES) - pull * (np.eye(SITES, k=1) + np.eye(SITES, k=-1)))
    hidden = 0.4 * rng.normal(size=(units, 1))
    a = hidden + rng.normal(size=(units, SITES))
    y = (size * a - hidden) @ spread + rng.normal(size=a.shape) @ np.linalg.cholesky(spread).T
    return np.hstack([a, y]), size * spread.sum() / SITES


@pytest.mark.parametrize("size", [3, 10, 1000])
@pytest.mark.parametrize("seed", range(2))
def test_a_strong_effect_that_spreads_is_as_well_known_as_the_noise_allows(size, seed):
    x, truth = coupled(size, seed)
    effect = ew.fit(x, **GROUPS).effect(*PLANS)
    assert abs(effect.estimate - truth) < 3 * effect.se < 0.3


@pytest.mark.parametrize("seed", range(6))
def test_couplings_found_one_by_one_do_not_lose_to_their_pooled_mirror_image(seed):
    x, truth = coupled(0.3, seed)
    assert ew.fit(x, **GROUPS).effect(*PLANS).estimate == pytest.approx(truth, rel=0.15)


def test_uneven_noise_is_not_taken_for_spreading():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(2000, 1))
    a = hidden + rng.normal(size=(2000, SITES))
    y = 3 * a + hidden + rng.normal(size=a.shape) * np.linspace(0.6, 1.6, SITES)
    effect = ew.fit(np.hstack([a, y]), **GROUPS).effect(*PLANS)
    assert abs(effect.estimate - 3) < 3 * effect.se < 0.055


def test_a_spreading_effect_survives_saving(tmp_path):
    model = ew.fit(coupled(10, 0, units=1000)[0], **GROUPS)
    model.save(tmp_path / "model")
    assert ew.load(tmp_path / "model").effect(*PLANS).se == model.effect(*PLANS).se


def test_a_narrow_interval_far_from_zero_prints_with_its_width():
    effect = ew.fit(coupled(1000, 0, pull=0)[0], **GROUPS).effect(*PLANS)
    shown = repr(effect).rpartition("(")[2].rstrip(")").split(", ")
    assert [float(end) for end in shown] == pytest.approx(effect.interval(), abs=effect.se / 4)
    assert all(end in effect._repr_html_() for end in shown)
