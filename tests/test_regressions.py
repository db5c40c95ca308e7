"""Counts and amounts in `fit`, and effects that vary with covariates."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import elsewise as ew
import sites

PLANS = {"a": 1}, {"a": 0}
PLAIN = {"interventions": "a", "outcomes": "y", "unit_fields": ew.Shared()}
FAMILIES = {"real": None, "count": ew.Count(), "amount": ew.NonNegative()}


def clicks(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    v, visits = rng.normal(size=n), rng.integers(1, 30, n)
    a = rng.random(n) < 1 / (1 + np.exp(-v))
    mean = 0.2 * visits * np.exp(0.4 * a + 0.5 * v)
    y, fresh = rng.poisson(mean * rng.gamma(2, 0.5, (2, n)))
    return pd.DataFrame({"a": a, "y": y, "v": v, "visits": visits}), mean, fresh


def test_a_count_is_fitted_by_poisson_regression_with_its_sandwich():
    frame = clicks()[0].assign(v=0)
    x, y, visits = np.c_[frame.a, np.ones(len(frame))], frame.y.to_numpy(), frame.visits.to_numpy()
    slopes = optimize.root(lambda b: (y - visits * np.exp(x @ b)) @ x, [0, 0]).x
    means = visits * np.exp(x @ slopes)
    influence = np.linalg.solve(x.T * means @ x, x.T * (y - means))[0]
    model = ew.fit(frame, **PLAIN, covariates="v", support={"y": ew.Count(exposure="visits")})
    assert_allclose(model.coefficients.estimate, slopes[0], rtol=1e-4)
    assert_allclose(model.coefficients.se, np.linalg.norm(influence), rtol=0.01)
    assert_allclose(model.counterfactual("observed").mean[:, 0], means, rtol=1e-4)
    assert_allclose(model.effect(*PLANS).lift.estimate, np.expm1(slopes[0]), rtol=1e-3)


def test_coefficients_stay_those_of_poisson_regression_where_the_mean_bends():
    rng = np.random.default_rng(0)
    a, v = rng.random(2000) < 0.5, rng.exponential(size=2000)
    x, y = np.c_[a, v, np.ones(2000)], rng.poisson(np.exp(a * (v > 1) + 1 - np.abs(v - 1)))
    slopes = optimize.root(lambda b: (y - np.exp(x @ b)) @ x, [0, 0, 0]).x
    means = np.exp(x @ slopes)
    influence = np.linalg.solve(x.T * means @ x, x.T * (y - means))
    model = ew.fit(pd.DataFrame({"a": a, "v": v, "y": y}), **PLAIN, support={"y": ew.Count()})
    assert_allclose(model.coefficients.estimate, slopes[:2], rtol=1e-4)
    assert_allclose(model.coefficients.se, np.linalg.norm(influence[:2], axis=1), rtol=0.01)


@pytest.mark.parametrize("family", ["count", "amount"])
def test_the_loss_has_the_derivatives_that_it_claims(family):
    x, roles, _ = sites.segments(np.random.default_rng(0), "groups", FAMILIES[family], n=300)
    fitted = ew.fit(x, **roles).fitted
    regression, (rows,) = fitted.log_linear[0].fits[0].regression, fitted.rows.collect()
    step = np.random.default_rng(1).normal(size=len(regression.coefficients))
    below, here, above = (
        replace(regression, coefficients=regression.coefficients + size * step)
        for size in (0.05 - 1e-6, 0.05, 0.05 + 1e-6)
    )
    assert regression.frailty > 0
    for order in (0, 1):
        change = above.sums(rows, False)[order] - below.sums(rows, False)[order]
        assert_allclose(here.sums(rows, True)[order + 1] @ step, change / 2e-6, 1e-5, 1e-4)
    logs = [np.log(each.means(rows, 0 * rows.x)[0]) for each in (above, below)]
    slopes = np.tensordot(step, here.means(rows, 0 * rows.x)[1], 1)
    assert_allclose(slopes, (logs[0] - logs[1]) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("design", ["shared", "proxies", "groups with a spillover"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_segment_gets_its_own_effect(family, design):
    n = 4000 if "groups" in design else 30_000
    x, roles, truth = sites.segments(np.random.default_rng(3), design, FAMILIES[family], n)
    model, segment = ew.fit(x, **roles), x[:, 2 * len(roles["outcomes"]["y"])] > 0
    effect = model.effect(*PLANS)
    assert abs(effect.estimate - truth) < 3 * effect.se
    by_unit, whole = effect.by_unit.estimate, model.effect(*PLANS, units=np.ones(n, bool))
    assert abs(whole.estimate - effect.estimate) < 0.05 * effect.se
    change = (model.counterfactual(PLANS[0]).mean - model.counterfactual(PLANS[1]).mean).mean(1)
    assert_allclose(by_unit, change, atol=1e-8)
    assert by_unit[segment].mean() - by_unit[~segment].mean() > 0.5
    for chosen in (segment, ~segment):
        own = model.effect(*PLANS, units=chosen)
        assert abs(own.estimate - by_unit[chosen].mean()) < 2 * own.se


def test_a_yes_or_no_outcome_has_an_effect_for_each_segment():
    x, roles, _ = sites.segments(np.random.default_rng(0), "shared", "binary", 40_000)
    model = ew.fit(x, **roles)
    for label, slope in ((0, -0.2), (1, 0.5)):
        chosen = x[:, 2] == label
        chances = (1 / (1 + np.exp(0.3 - 0.4 * x[chosen, 3] - each)) for each in (slope, 0))
        truth, own = np.subtract(*chances).mean(), model.effect(*PLANS, units=chosen)
        assert abs(own.estimate - truth) < 3 * own.se
        assert abs(model.effect(*PLANS).by_unit.estimate[chosen].mean() - own.estimate) < own.se


def test_chosen_units_have_a_response_of_their_own_though_no_covariate_names_them():
    frame, _, _ = clicks(8000)
    chosen = np.arange(8000) < 2000
    frame.loc[chosen & frame.a, "y"] *= 2
    model = ew.fit(frame, **PLAIN, support={"y": ew.Count(exposure="visits")})
    lifts = [model.effect(*PLANS, units=each).lift.estimate for each in (chosen, ~chosen)]
    assert_allclose(lifts, [2 * np.exp(0.4) - 1, np.exp(0.4) - 1], rtol=0.25)


@pytest.mark.parametrize("family", [ew.Count(exposure="visits"), ew.NonNegative()])
def test_draws_and_intervals_suit_fresh_outcomes(family):
    frame, mean, fresh = clicks()
    what_if = ew.fit(frame, **PLAIN, support={"y": family}).counterfactual("observed")
    (lower, upper), draws = what_if.interval(0.8), what_if.sample(20)[..., 0]
    assert np.mean((lower[:, 0] <= fresh) & (fresh <= upper[:, 0])) == pytest.approx(0.85, abs=0.07)
    assert draws.mean() == pytest.approx(mean.mean(), rel=0.06)
    assert np.mean(draws == 0) == pytest.approx(np.mean(fresh == 0), abs=0.03)
    assert (draws % 1 == 0).all() == family.discrete


@pytest.mark.parametrize("family", [None, ew.Count(exposure="visits")])
@pytest.mark.parametrize("way", ["polars", "dask", "saved", "shuffled", "robust"])
def test_every_kind_of_table_agrees(way, family, tmp_path):
    frame = clicks(600)[0].astype({"y": float})
    frame.loc[:20, "y"], frame.loc[15:40, "v"] = np.nan, np.nan
    options = PLAIN | {"support": {"y": family}}
    model = ew.fit(frame, **options)
    if way == "saved":
        model.save(tmp_path / "model")
        other = ew.load(tmp_path / "model")
        assert other.summary() == model.summary()
        assert list(other.diagnose())
        assert family is None or other.impute().y.min() >= 0
    elif way == "robust":
        other = ew.fit(frame, **options, robust=True)
        assert "unscreened" in other.summary()
    else:
        tables = {"polars": pl.from_pandas(frame), "dask": dd.from_pandas(frame, 3)}
        other = ew.fit(tables.get(way, frame.sample(frac=1, random_state=0)), **options)
    for units in (None, "a")[: 1 + (way == "saved")]:
        first, second = (m.effect(*PLANS, units=units and frame.visits > 9) for m in (model, other))
        assert_allclose(
            second.interval(), first.interval(), atol=1e-4 + (way == "robust") * first.se
        )


def test_outcomes_of_several_families_are_fitted_together():
    frame = clicks()[0]
    frame["bought"] = np.random.default_rng(1).random(len(frame)) < 0.3 + 0.2 * frame.a
    support = {"y": ew.Count(exposure="visits")}
    both = ew.fit(frame, **PLAIN | {"outcomes": ["y", "bought"]}, support=support)
    alone = ew.fit(frame.drop(columns="bought"), **PLAIN, support=support).effect(*PLANS)
    assert both.effect(*PLANS, outcome="y").estimate == pytest.approx(alone.estimate)
    assert both.effect(*PLANS, outcome="bought").estimate == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": lambda f: f.y + 0.5}, {}, "'y' has the value .* outside its support"),
        ({"y": 0}, {}, "'y' never varies"),
        ({"visits": lambda f: f.visits - 5}, {}, "exposure 'visits' is"),
        ({"visits": lambda f: f.visits.mask(f.index == 7)}, {}, "is nan in row 7"),
        ({}, {"support": {"y": ew.Count(exposure="a")}}, "has another role"),
        ({}, {"support": {"y": ew.Count(exposure="vists")}}, "not a column"),
        ({}, {"support": {"visits": ew.Count()}}, "serves only for an outcome"),
        ({}, {"unit_fields": ew.LowRank()}, "needs either groups, proxies or Shared"),
    ],
)
def test_bad_counts_are_refused(change, options, message):
    options = PLAIN | {"support": {"y": ew.Count(exposure="visits")}} | options
    with pytest.raises(ValueError, match=message):
        ew.fit(clicks(200)[0].assign(**change), **options)
