"""Panels whose scales, rates or calendars are far from the usual."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import elsewise as ew
import panel_scenarios as scenarios

FRAME = scenarios.feedback(0, units=400, periods=8).frame
LEVELS = np.random.default_rng(1).normal(size=400)[FRAME.unit]


def fit(frame, **options):
    roles = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
    return ew.fit_panel(frame, **roles | options)


def effect_of(frame, start=2):
    return fit(frame, lags=1, factors=0).effect({"a": 1}, {"a": 0}, start=start)


@pytest.fixture(scope="module")
def plain():
    return effect_of(FRAME)


def purchases(base, *, dose=False):
    """A yes-or-no outcome that the intervention reacts to, and the mean same-period effect."""
    rng = np.random.default_rng(2)
    hidden, y, rows = rng.normal(size=800), np.zeros(800), []
    for _ in range(14):
        push = 0.6 * hidden - 0.5 * y
        a = push + rng.normal(size=800) if dose else 1.0 * (rng.random(800) < expit(push))
        field = base + 0.8 * hidden + 0.6 * y
        chance = expit(field + 0.8 * a)
        y = 1.0 * (rng.random(800) < chance)
        rows.append(
            (y, a, 0.8 * chance * (1 - chance) if dose else expit(field + 0.8) - expit(field))
        )
    y, a, effects = np.array(rows[6:]).swapaxes(0, 1)
    return scenarios.long_table(y=y, a=a), effects.mean()


@pytest.mark.parametrize(
    ("mild", "strong"),
    [(0, 1e6 + 100 * FRAME.time), (15 * LEVELS, 300 * LEVELS)],
    ids=["trend", "levels"],
)
def test_a_steep_trend_or_unlike_units_leave_the_effect_alone(mild, strong):
    plain, effect = (effect_of(FRAME.assign(y=FRAME.y + shift)) for shift in (mild, strong))
    assert effect.estimate == pytest.approx(plain.estimate, abs=0.25 * plain.se)
    assert effect.se == pytest.approx(plain.se, rel=0.1)


def test_a_dose_may_differ_far_more_between_units_than_within():
    frame, truth = purchases(-0.5, dose=True)
    usual = 100 * np.random.default_rng(3).normal(size=800)[frame.unit]
    model = fit(frame.assign(a=frame.a + usual), lags=1, factors=0)
    assert model.same_period == pytest.approx(truth, rel=0.12)


def test_a_rare_outcome_keeps_its_rate_and_its_effect():
    frame, truth = purchases(-4.2)
    model = fit(frame, lags=1, factors=0)
    later = (frame.time > 0).to_numpy()
    assert model.counterfactual().mean[later].mean() == pytest.approx(
        frame.y[later].mean(), rel=0.06
    )
    (step,) = model.fitted.steps.values()
    lower, upper = step.interval()
    assert 0 < lower < truth < upper < 0.05


@pytest.mark.parametrize(
    ("times", "start"),
    [
        (pd.date_range("2020-01-01", periods=8, freq="BME"), "2020-03-31"),
        (pd.date_range("2020-01-01", periods=8, freq="BMS"), "2020-03-02"),
        (pd.period_range("2020", periods=8, freq="Y"), 2022),
        (pd.date_range("2020", periods=8, freq="YE"), "2022"),
        (pd.date_range("2020", periods=8, freq="h", tz="Europe/Paris"), "2020-01-01 02:00+01:00"),
    ],
)
def test_working_days_of_months_and_bare_years_are_periods(plain, times, start):
    effect = effect_of(FRAME.assign(time=times[FRAME.time]), start)
    assert effect.estimate == pytest.approx(plain.estimate)


def test_the_time_zone_of_a_start_is_not_guessed():
    hours = pd.date_range("2020", periods=8, freq="h", tz="Europe/Paris")
    with pytest.raises(ValueError, match="time zone to both"):
        effect_of(FRAME.assign(time=hours[FRAME.time]), "2020-01-01 02:00")


@pytest.mark.parametrize(("column", "lag"), [("y", 0), ("y", 1), ("a", 2)])
def test_a_lag_made_by_hand_is_no_covariate(column, lag):
    frame = FRAME.assign(x=3 * FRAME.groupby("unit")[column].shift(lag))
    with pytest.raises(ValueError, match=f"'x' is a copy of '{column}'"):
        fit(frame, covariates="x")


def test_a_rare_outcome_may_stand_beside_a_real_one():
    frame, truth = purchases(-4.2)
    frame["spend"] = frame.y + frame.a + np.random.default_rng(4).normal(size=len(frame))
    bought, spend = fit(frame, outcomes=["y", "spend"], lags=1, factors=0).fitted.steps.values()
    lower, upper = bought.interval()
    assert 0 < lower < truth < upper < 0.05
    assert spend.estimates.item() == pytest.approx(1 + truth, abs=0.08)


@pytest.mark.parametrize("swamping", [1e4 * FRAME.time, 1e5 * LEVELS])
def test_an_outcome_swamped_by_its_trend_or_levels_is_refused(swamping):
    with pytest.raises(ValueError, match="of outcome 'y', which is too little"):
        fit(FRAME.assign(y=FRAME.y + swamping))
