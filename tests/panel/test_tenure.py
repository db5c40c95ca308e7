"""Panels whose units enter at different dates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elsewise as ew
from panel_scenarios import spells

ROLES = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
ALWAYS, NEVER = {"a": 1}, {"a": 0}


def mean_error(seeds, **options):
    errors = []
    for study in (spells(seed, **options) for seed in range(seeds)):
        first = study.first if study.first == "observed" else ALWAYS
        errors.append(
            ew.fit_panel(study.frame, **ROLES).effect(first, NEVER).estimate - study.truth
        )
    return np.mean(errors)


def test_a_long_calendar_does_not_hide_a_level():
    assert abs(mean_error(3, dates=100)) < 0.06


def test_a_level_that_builds_up_from_entry_does_not_pass_for_a_carry_over():
    assert abs(mean_error(6, memory=0.5)) < 0.2  # Over the calendar, it is 0.5.


def test_adoption_on_a_level_is_judged_from_each_units_own_past():
    assert abs(mean_error(6, units=4000, length=8, lasting=True)) < 0.06


@pytest.mark.parametrize("strata", [{}, {"strata": "region"}], ids=["plain", "strata"])
@pytest.mark.parametrize("last", [12, 99], ids=["units stay", "short spells"])
def test_a_trend_across_cohorts_or_with_tenure_is_no_effect(last, strata):
    plain, trending = (
        spells(0, units=1000, length=12, lasting=True, **options).frame.query(f"time < {last}")
        for options in ({}, {"by_cohort": 6, "by_tenure": 2})
    )
    first, second = (
        ew.fit_panel(f.assign(region=f["unit"] % 3), **ROLES, **strata).effect("observed", NEVER)
        for f in (plain, trending)
    )
    assert abs(first.estimate - second.estimate) < 0.3 * first.se


def test_dates_on_which_most_units_are_treated_add_no_noise():
    frame, rng = spells(0).frame, np.random.default_rng(1)
    given = 1 * (rng.logistic(size=len(frame)) < rng.normal(0, 1.5, 99)[frame["time"]])
    y = frame["y"] - 0.3 * frame["a"] + 20 * given + rng.normal(0, 10, 99)[frame["time"]]
    effect = ew.fit_panel(frame.assign(a=given, y=y), **ROLES).effect(ALWAYS, NEVER)
    assert abs(effect.estimate - 20) < 3 * effect.se < 0.3


@pytest.fixture(scope="module")
def rich():
    """Two outcomes, a covariate with a trend, a constant one, and blanks."""
    frame, rng = spells(0, units=800, length=6).frame, np.random.default_rng(1)
    frame = frame.assign(x=rng.normal(frame["time"] / 10), member=frame["unit"] % 2)
    frame["y"] += 0.5 * frame["x"] + frame["member"]
    frame["z"] = rng.normal(frame["y"])
    whole, frame["y"] = frame["y"].copy(), frame["y"].mask(rng.random(len(frame)) < 0.1)
    roles = ROLES | {"outcomes": ["y", "z"], "covariates": ["x", "member"]}
    return frame, whole, ew.fit_panel(frame, **roles)


def test_short_spells_give_slopes_unit_effects_and_blanks(rich):
    frame, whole, model = rich
    slopes = model.coefficients.query("term == 'x'")
    assert_allclose(slopes["estimate"], [0.5, 0.5], atol=0.05)
    by_unit = model.effect(ALWAYS, NEVER, outcome="y").by_unit["estimate"]
    assert np.sqrt(np.mean((by_unit - 0.3) ** 2)) < 0.15
    errors = (model.impute()["y"] - whole)[frame["y"].isna()]
    assert errors.std() < 0.8  # The other outcome halves the noise's variance.


def test_short_spells_answer_alike_after_loading_and_for_later_dates(rich, tmp_path):
    frame, _, model = rich
    model.save(tmp_path / "model.ew")
    last = frame[frame["time"] == frame["time"].max()]
    data = pd.concat([frame, last.assign(time=last["time"] + 1, y=np.nan)], ignore_index=True)
    filled = [each.impute(data=data)["y"] for each in (model, ew.load(tmp_path / "model.ew"))]
    assert_allclose(*filled)
    assert abs(filled[0][len(frame) :].mean() - last["y"].mean()) < 1


@pytest.mark.parametrize("family", ["real", "yes or no", "count"])
def test_the_mixed_model_does_not_credit_a_welcome_offer_with_the_novelty(family):
    frame, rng = spells(0, units=4000, dates=12, length=16).frame, np.random.default_rng(1)
    frame = frame[frame["time"] < 16]
    age, level = frame.groupby("unit").cumcount(), rng.normal(size=4000)[frame["unit"]]
    given = 1 * (rng.logistic(size=len(frame)) < level - 1 + 3 * 0.7**age)
    index = 0.7 * level + 2 * 0.6**age + 0.4 * given
    draws = rng.normal(index), 1 * (rng.logistic(index) > 0), rng.poisson(np.exp(index))
    y = dict(zip(["real", "yes or no", "count"], draws, strict=True))[family]
    model = ew.fit_panel(
        frame.assign(a=given, y=y), **ROLES, lags=1 if family == "real" else "auto"
    )
    found = model.coefficients.set_index("term").loc["a"]
    assert abs(found["estimate"] - 0.4) < max(3 * found["se"], 0.05) < 0.12
    assert np.isfinite(model.same_period)


@pytest.mark.parametrize("layout", ["three rows", "waves", "a covariate of tenure"])
def test_tenure_that_the_dates_or_covariates_determine_is_left_to_them(layout):
    frame = spells(0, length=3 if layout == "three rows" else 6, lasting=True).frame
    age, options = frame.groupby("unit").cumcount(), {}
    if layout == "waves":
        frame["time"] = (frame["time"] - age) // 10 * 12 + age
    if layout == "a covariate of tenure":
        frame["age"], options = pd.Categorical(age), {"covariates": "age"}
    effect = ew.fit_panel(frame, **ROLES, **options).effect("observed", NEVER)
    assert abs(effect.estimate - 0.3) < 3 * effect.se < 0.6


@pytest.mark.parametrize("options", [{}, {"lags": 1}], ids=["baseline", "mixed"])
def test_a_forecast_does_not_follow_a_curve_past_the_tenures_that_were_seen(options):
    frame = spells(0, units=1000, length=4).frame
    last = frame[frame["time"] == frame["time"].max()]
    data = pd.concat([frame, last.assign(time=last["time"] + 12, y=np.nan)], ignore_index=True)
    forecasts = ew.fit_panel(frame, **ROLES, **options).impute(data=data)["y"][len(frame) :]
    assert abs(forecasts.mean() - frame["y"].mean()) < 0.8


def test_a_plan_s_exposure_counts_from_a_units_entry():
    frame = spells(0, length=8, lasting=True).frame
    frame["y"] += 0.5 * frame.groupby("unit")["a"].cumsum()
    effect = ew.fit_panel(frame, **ROLES).effect(ALWAYS, NEVER)
    assert len(effect.left_out) == 2 * 2000  # No unit was seen at the last two exposures.
    assert abs(effect.estimate - (0.3 + 0.5 * 3.5)) < 3 * effect.se < 0.25


def test_late_entry_alone_is_no_residual_dependence():
    frame = spells(0, units=3000, length=6).frame
    model = ew.fit_panel(frame.assign(y=frame["y"] - 0.3 * frame["a"]), **ROLES)
    assert "Residual dependence: ok" in str(model.diagnose())
