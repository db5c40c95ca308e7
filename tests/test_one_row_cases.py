"""Default fits on studies that the model describes only roughly, or that strain it."""

import contextlib
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import elsewise as ew
import sites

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
    effect, slope = model.effect({0: 1}, {0: 0}), least_squares(y, a, x)
    assert model.coefficients.estimate[0] == pytest.approx(slope, abs=1e-4)
    assert effect.estimate == pytest.approx(slope, abs=0.3 * effect.se)


def test_heavy_tailed_noise_does_not_bias_the_effect_of_a_binary_intervention():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    a = rng.random(len(x)) < expit(x)
    y = 2 * a + x + rng.standard_t(3, len(x))
    model = ew.fit(np.column_stack([a, y, x]), interventions=0, outcomes=1, unit_fields=ew.Shared())
    assert model.effect({0: 1}, {0: 0}).estimate == pytest.approx(least_squares(y, a, x), abs=0.01)


def test_a_yes_or_no_outcome_is_a_logistic_regression_however_skewed_its_covariate():
    rng = np.random.default_rng(0)
    v = rng.lognormal(size=5000)
    x = np.column_stack([rng.random(len(v)) < expit(v - 1.5), v, np.ones(len(v))])
    y = rng.random(len(v)) < expit(x @ [0.5, 0.7, -1.5])
    slopes = optimize.root(lambda b: (y - expit(x @ b)) @ x, np.zeros(3)).x
    chances = expit(x @ slopes)
    influences = np.linalg.solve(x.T * chances * (1 - chances) @ x, x.T * (y - chances))
    found = adjusted(x[:, 0], y, v).coefficients
    assert list(found.estimate) == pytest.approx(slopes[:2], abs=3e-4)
    assert list(found.se) == pytest.approx(np.linalg.norm(influences[:2], axis=1), rel=0.01)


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
@pytest.mark.parametrize("size", [10, 100, 1000, 10_000])
def test_an_effect_far_larger_than_the_noise(size, given):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(1500, 1))
    a = rng.random((1500, SITES)) < expit(hidden)
    y = size * a + hidden + rng.normal(size=a.shape)
    model = ew.fit(np.hstack([a, y]), **GROUPS, condition_on=given)
    assert treatment_effect(model).estimate == pytest.approx(size, abs=0.15)
    errors = model.counterfactual({"a": 1}).mean - (size + hidden)
    assert np.sqrt(np.mean(errors**2)) < 0.45  # The mean of five noises has 0.447.


@pytest.mark.parametrize("size", [30, 1000])
def test_a_very_strong_effect_that_spills_over_beside_a_very_strong_covariate(size):
    rng = np.random.default_rng(0)
    hidden, covariate = rng.normal(size=(2, 1500, 1))
    a = hidden + rng.normal(size=(1500, SITES))
    y = size * (a + 0.5 * np.roll(a, 1, axis=1) + covariate) + hidden + rng.normal(size=a.shape)
    effect = treatment_effect(ew.fit(np.hstack([a, y, covariate]), **GROUPS))
    assert abs(effect.estimate - 1.5 * size) < 3 * effect.se < 0.15


@pytest.mark.parametrize("labels", [0, 2, 3])
@pytest.mark.parametrize("size", [100, 5000])
def test_a_very_strong_effect_beside_proxies_is_as_well_known_as_a_plain_one(
    size, labels, tmp_path
):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=2000)
    a = hidden + rng.normal(size=2000)
    a = np.digitize(a, [0, 1][: labels - 1]) if labels else a
    table = pd.DataFrame(hidden[:, None] + rng.normal(size=(2000, 4)), columns=list("yuvw"))
    table["a"] = np.array(list("pqr"))[a] if labels else a
    plans = [{"a": "q"}, {"a": "p"}] if labels else [{"a": 1}, {"a": 0}]
    roles = {"interventions": "a", "outcomes": "y", "proxies": list("uvw")}
    plain, strong = (ew.fit(table.assign(y=table.y + each * a), **roles) for each in (0, size))
    effect = strong.effect(*plans)
    assert abs(effect.estimate - size) < 3 * effect.se
    assert effect.se == pytest.approx(plain.effect(*plans).se, rel=0.35)
    ends = [np.array(model.counterfactual(plans[1]).interval()) for model in (plain, strong)]
    assert ends[1] == pytest.approx(ends[0], abs=0.15)
    strong.save(tmp_path / "model")
    assert ew.load(tmp_path / "model").effect(*plans).se == effect.se

    # The rest of the joint density is mapped back too: a and y fill each other in.
    table["y"] += size * a
    assert strong.impute(data=table.assign(y=np.nan)).y.to_numpy() == pytest.approx(table.y, abs=6)


def test_a_very_strong_binary_effect_has_the_coupling_and_fields_of_its_density():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(3000, 1))
    a = rng.random((3000, SITES)) < expit(hidden)
    model = ew.fit(np.hstack([a, 1000 * a + hidden + rng.normal(size=a.shape)]), **GROUPS)
    # The density has the term −(y − 1000a − hidden)²/2, and a² = a.
    assert model.coupling[np.ix_([0, SITES], [0, SITES])] == pytest.approx(
        np.array([[0, 500], [500, -0.5]]), rel=0.1
    )
    assert model.unit_field[:, 0] == pytest.approx(-1000 * model.coupling[0, SITES], rel=0.02)


def test_a_very_strong_effect_that_the_hidden_field_can_imitate_is_refused():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(1000, 1))
    a = hidden + rng.normal(size=(1000, SITES))
    y = 1000 * (a + a.sum(axis=1, keepdims=True)) + hidden + rng.normal(size=a.shape)
    with pytest.raises(ValueError, match="not identified"):
        treatment_effect(ew.fit(np.hstack([a, y]), **GROUPS))


def test_a_very_strong_effect_needs_no_complete_table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 1)) + rng.normal(size=(1000, 5))
    x[:, 0] = x[:, 0] > 0
    x[:, 1] += 2000 * x[:, 0]
    x[rng.random(x.shape) < 0.05] = np.nan
    effect = ew.fit(x, interventions=0, outcomes=1, proxies=[2, 3, 4]).effect({0: 1}, {0: 0})
    assert abs(effect.estimate - 2000) < 3 * effect.se < 0.5


def adjusted(a, y, x):
    return ew.fit(np.column_stack([a, y, x]), interventions=0, outcomes=1, unit_fields=ew.Shared())


@pytest.mark.parametrize("direct", [0.25, 1])
@pytest.mark.parametrize("seed", range(3))
def test_more_covariates_than_units_still_adjusts_for_those_that_drive_the_intervention(
    seed, direct
):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(150, 200))
    a = x[:, :4].sum(axis=1) + rng.normal(size=150)
    y = 0.5 * a + direct * x[:, :4].sum(axis=1) + rng.normal(size=150)
    effect = adjusted(a, y, x).effect({0: 1}, {0: 0})
    assert effect.estimate == pytest.approx(least_squares(y, a, x[:, :4]), abs=0.08)
    assert effect.se == pytest.approx(150**-0.5, rel=0.3)


def test_more_faint_confounders_than_units_are_refused_unless_the_intervention_is_random():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 400))
    random, noise, cause = *rng.normal(size=(2, 300)), x.sum(axis=1) / 15
    with pytest.raises(ValueError, match="400 covariates are too many to adjust for with 300"):
        adjusted(random + cause, cause + noise, x).effect({0: 1}, {0: 0})
    answered = []
    for random in rng.normal(size=(12, 300)):
        with contextlib.suppress(ValueError):
            answered.append(adjusted(random, cause + noise, x).effect({0: 1}, {0: 0}))
    assert len(answered) >= 9
    assert all(abs(effect.estimate) < 3 * effect.se for effect in answered)


def test_faint_confounders_are_refused_in_a_small_table_too():
    refused = 0
    for seed in range(20):
        x, roles, _ = sites.faint(np.random.default_rng(seed), 100)
        refused += "too many to adjust for" in ew.fit(x, **roles).summary()
    assert refused >= 15


@pytest.mark.parametrize("dose", [0, 5.5])
def test_predictive_intervals_are_those_of_least_squares_with_a_sandwich(dose):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, 4))
    y = x.sum(axis=1) + rng.normal(size=20)
    terms = np.column_stack([x, np.ones(20)])
    solve, planned = np.linalg.pinv(terms), np.column_stack([np.full(20, dose), terms[:, 1:]])
    squares = (y - terms @ solve @ y) ** 2
    variance = squares.sum() / 15 + (planned @ solve) ** 2 @ squares * 20 / 14
    what_if = adjusted(x[:, 0], y, x[:, 1:]).counterfactual({0: dose})
    reach = what_if.interval(0.95)[1] - what_if.mean
    assert reach[:, 0] == pytest.approx(stats.t.ppf(0.975, 15) * np.sqrt(variance), rel=0.01)
    beyond = np.abs(what_if.sample(20_000) - what_if.mean) > reach
    assert beyond.mean() == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("keep_data", [True, False])
def test_an_array_wider_than_the_fitted_one_is_refused(keep_data, tmp_path):
    x = np.random.default_rng(0).normal(size=(50, 4))
    adjusted(x[:, 0], x[:, 1], x[:, 2]).save(tmp_path / "model", keep_data=keep_data)
    model = ew.load(tmp_path / "model")
    assert model.counterfactual({0: 1}, data=x[:, :3]).mean.shape == (50, 1)
    for ask in (partial(model.counterfactual, {0: 1}), partial(model.effect, {0: 1}), model.impute):
        with pytest.raises(ValueError, match="`data` has 4 columns, but the model knows 3"):
            ask(data=x)


def test_an_array_may_keep_the_columns_that_the_fit_left_unused():
    x = np.random.default_rng(0).normal(size=(50, 4))
    model = ew.fit(x, interventions=0, outcomes=1, covariates=[2], unit_fields=ew.Shared())
    assert model.effect({0: 1}, data=x).estimate == model.effect({0: 1}).estimate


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
