"""Default fits on studies that the model describes only roughly, or that strain it."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import elsewise as ew

SITES = 5
GROUPS = {"interventions": {"a": range(SITES)}, "outcomes": {"y": range(SITES, 2 * SITES)}}


def treatment_effect(model):
    return model.effect({"a": 1}, {"a": 0})


def least_squares(y, *columns):
    return np.linalg.lstsq(np.column_stack([*columns, np.ones(len(y))]), y)[0][0]


@pytest.mark.parametrize(("units", "covariates"), [(500, 40), (400, 120), (60, 20), (30, 8)])
def test_plain_adjustment_is_least_squares_however_many_weak_covariates(units, covariates):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(units, covariates))
    a = 0.15 * x.sum(axis=1) + rng.normal(size=units)
    y = 0.5 * a + 0.15 * x.sum(axis=1) + rng.normal(size=units)
    model = ew.fit(np.column_stack([a, y, x]), interventions=0, outcomes=1, unit_fields=ew.Shared())
    assert model.effect({0: 1}, {0: 0}).estimate == pytest.approx(least_squares(y, a, x), abs=1e-4)


def test_heavy_tailed_noise_does_not_bias_the_effect_of_a_binary_intervention():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    a = rng.random(len(x)) < expit(x)
    y = 2 * a + x + rng.standard_t(3, len(x))
    model = ew.fit(np.column_stack([a, y, x]), interventions=0, outcomes=1, unit_fields=ew.Shared())
    assert model.effect({0: 1}, {0: 0}).estimate == pytest.approx(least_squares(y, a, x), abs=0.01)


def test_plain_adjustment_of_groups_takes_in_every_covariate_of_the_unit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 20))
    total = x.sum(axis=1, keepdims=True)
    a = rng.random((1500, SITES)) < expit(0.2 * total)
    y = a + 0.1 * total + rng.normal(size=a.shape)
    model = ew.fit(np.hstack([a, y, x]), **GROUPS, unit_fields=ew.Shared())
    assert treatment_effect(model).estimate == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_confounded_trend_is_not_taken_for_edges_that_multiply_the_effect(seed):
    rng = np.random.default_rng(seed)
    level, slope = rng.normal(size=(2, 1500, 1))
    hidden = level + 1.5 * slope * np.linspace(-1, 1, SITES)
    a = rng.random(hidden.shape) < expit(hidden)
    y = a + hidden + rng.normal(size=a.shape)
    effect = treatment_effect(ew.fit(np.hstack([a, y]), **GROUPS))
    lower, upper = effect.interval()
    assert effect.estimate == pytest.approx(1, abs=0.2)
    assert lower < 1 < upper


@pytest.mark.parametrize("given", [None, range(SITES)])
@pytest.mark.parametrize("size", [10, 20, 100])
def test_an_effect_far_larger_than_the_noise(size, given):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(1500, 1))
    a = rng.random((1500, SITES)) < expit(hidden)
    y = size * a + hidden + rng.normal(size=a.shape)
    model = ew.fit(np.hstack([a, y]), **GROUPS, condition_on=given)
    assert treatment_effect(model).estimate == pytest.approx(size, abs=0.15)
    errors = model.counterfactual({"a": 1}).mean - (size + hidden)
    assert np.sqrt(np.mean(errors**2)) < 0.45  # The mean of five noises has 0.447.


def proxied(units):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(units, 1))
    x = 0.5 * hidden + rng.normal(size=(units, 2))
    cause = hidden + 0.5 * x.sum(axis=1, keepdims=True)
    a = cause + rng.normal(size=cause.shape)
    y = 0.5 * a + cause + rng.normal(size=cause.shape)
    return np.hstack([a, y, x, hidden + rng.normal(size=(units, 3))])


def test_conditioning_on_covariates_leaves_proxies_their_meaning():
    roles = {"interventions": 0, "outcomes": 1, "proxies": [4, 5, 6]}
    plain, given = (ew.fit(proxied(12_000), **roles, condition_on=each) for each in (None, [2, 3]))
    estimates = [model.effect({0: 1}, {0: 0}).estimate for model in (plain, given)]
    assert estimates[1] == pytest.approx(estimates[0], abs=0.025)
    assert estimates[1] == pytest.approx(0.5, abs=0.06)


def test_proxies_need_the_conditional_of_the_intervention():
    with pytest.raises(ValueError, match="Intervention 0 is in `condition_on`"):
        ew.fit(proxied(50), interventions=0, outcomes=1, proxies=[4, 5, 6], condition_on=0)


def test_an_intervention_that_a_category_decides_is_refused():
    rng = np.random.default_rng(0)
    region = rng.integers(3, size=300)
    y = region + rng.normal(size=300)
    table = pd.DataFrame({"a": region > 0, "region": np.array(list("xyz"))[region], "y": y})
    model = ew.fit(table, interventions="a", outcomes="y", unit_fields=ew.Shared())
    with pytest.raises(ValueError, match="'a' is an exact function of the covariates"):
        treatment_effect(model)


@pytest.mark.parametrize("high", [1e3, 1e9, 1e30])
def test_a_far_end_of_an_interval_changes_nothing(high):
    x = np.random.default_rng(0).normal(20, 1, (300, 2)) @ [[1, 0.5], [0, 1]]
    support = ew.Interval(0, high)
    assert ew.fit(x, support=support).coupling == pytest.approx(ew.fit(x).coupling, rel=1e-4)
    x[7, 0] = -0.01
    with pytest.raises(ValueError, match="in row 7, which is outside its support"):
        ew.fit(x, support=support)


def test_the_summary_says_when_an_effect_leaves_out_constant_sites():
    rng = np.random.default_rng(0)
    a = (rng.random((200, SITES)) < 0.5) * (np.arange(SITES) > 1)
    model = ew.fit(np.hstack([a, a + rng.normal(size=a.shape)]), **GROUPS)
    assert "set only at the 3 sites where it varies" in model.summary()
