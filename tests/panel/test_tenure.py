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


@pytest.mark.parametrize("last", [12, 99], ids=["units stay", "short spells"])
def test_a_trend_across_cohorts_or_with_tenure_is_no_effect(last):
    plain, trending = (
        spells(0, units=1000, length=12, lasting=True, **options).frame.query(f"time < {last}")
        for options in ({}, {"by_cohort": 6, "by_tenure": 2})
    )
    first, second = (ew.fit_panel(f, **ROLES).effect("observed", NEVER) for f in (plain, trending))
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
