"""Counterfactual paths and imputations."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import elsewise as ew
import panel_scenarios as scenarios

ROLES = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
SIMULATIONS = {"real": scenarios.feedback, "binary": scenarios.binary_feedback}


@pytest.fixture(scope="module", params=SIMULATIONS)
def fitted(request):
    frame = SIMULATIONS[request.param](0, units=100, periods=8).frame
    return frame, ew.fit_panel(frame, **ROLES, lags=1, factors=0)


@given(
    plan=st.lists(st.integers(0, 1), min_size=8, max_size=8),
    start=st.integers(1, 6),
    data=st.data(),
)
def test_the_future_never_moves_the_past(fitted, plan, start, data):
    frame, model = fitted
    frame, period = frame[:40], data.draw(st.integers(start, 7))
    other = [1 - value if t == period else value for t, value in enumerate(plan)]
    one, two = (
        model.counterfactual({"a": p}, start=start, data=frame).mean[:, 0] for p in (plan, other)
    )
    np.testing.assert_array_equal(one[frame.time < start], frame.y[frame.time < start])
    np.testing.assert_array_equal(one[frame.time < period], two[frame.time < period])
    assert np.any(one[frame.time == period] != two[frame.time == period])


def test_samples_agree_with_the_mean_and_the_intervals(fitted):
    frame, model = fitted
    what_if = model.counterfactual({"a": 1}, start=3, data=frame[:80])
    draws, (lower, upper) = what_if.sample(3000, seed=1), what_if.interval(0.8)
    assert draws.shape == (3000, 80, 1)
    np.testing.assert_array_equal(what_if.sample(5, seed=1), draws[:5])
    np.testing.assert_allclose(draws.mean(axis=0), what_if.mean, atol=0.1)
    inside = np.mean((lower <= draws) & (draws <= upper), axis=0)[frame.time[:80] >= 3]
    if frame.y.nunique() == 2:
        assert set(draws.flat) == {0, 1}
        assert 0 <= what_if.mean.min() <= what_if.mean.max() <= 1
        assert inside.min() > 0.77
    else:
        np.testing.assert_allclose(inside, 0.8, atol=0.03)


def test_each_way_to_write_a_plan_agrees(fitted):
    frame, model = fitted
    by_period = np.arange(8) % 2
    by_row = pd.Series(by_period[frame.time])
    expected = model.counterfactual({"a": by_period}, start=2).mean
    for plan in (by_row.to_numpy(), by_row[::-1], by_period[2:], dict(enumerate(by_period))):
        np.testing.assert_array_equal(model.counterfactual({"a": plan}, start=2).mean, expected)


def test_a_units_answer_depends_on_its_own_rows_alone(fitted):
    frame, model = fitted
    few = frame[frame.unit.isin([5, 77])][::-1]
    alone = pickle.loads(pickle.dumps(model)).counterfactual({"a": 1}, data=few).to_frame()
    among = model.counterfactual({"a": 1}).to_frame().loc[few.index]
    np.testing.assert_allclose(alone, among, atol=1e-9)


def test_a_late_unit_begins_once_it_has_a_history(fitted):
    frame, model = fitted
    late = frame[(frame.unit == 0) & (frame.time >= 4)]
    assert model.counterfactual({"a": 1}, data=late).mean[0, 0] == late.y.iloc[0]
    assert model.effect({"a": 1}, {"a": 0}, data=late).by_time.time.tolist() == [5, 6, 7]


def test_periods_after_the_fit_are_forecast(fitted):
    frame, model = fitted
    future = pd.DataFrame({"unit": [0, 0, 1, 1], "time": [8, 9, 8, 9], "a": [1, 1, 0, 0]})
    longer = pd.concat([frame[:16], future], ignore_index=True)
    filled = model.impute(data=longer)
    pd.testing.assert_frame_equal(filled[:16], longer[:16])
    rolled = model.counterfactual(start=8, data=longer).mean[16:, 0]
    np.testing.assert_allclose(filled.y[16:], rolled, atol=1e-9)
    effects = model.effect({"a": 1}, {"a": 0}, start=8, data=longer).by_time
    assert effects.time.tolist() == [8, 9]
    assert (effects.estimate > 0).all()


def test_an_outcome_inside_a_series_is_imputed_from_both_sides():
    rng, memory = np.random.default_rng(0), 0.8
    y = rng.normal(size=(30, 400))
    for t in range(1, 30):
        y[t] += memory * y[t - 1]
    gaps = np.zeros(y.shape, bool)
    gaps[15, :100] = gaps[29, 100:200] = True
    frame = scenarios.long_table(y=np.where(gaps, np.nan, y))
    filled = ew.fit_panel(frame, unit="unit", time="time", outcomes="y").impute()
    cells = filled.y.to_numpy().reshape(400, 30).T
    assert np.std(cells[15, :100] - memory / (1 + memory**2) * (y[14] + y[16])[:100]) < 0.05
    assert np.std(cells[29, 100:200] - memory * y[28, 100:200]) < 0.1
    np.testing.assert_array_equal(cells[~gaps], y[~gaps])


def test_a_binary_outcome_inside_a_series_is_imputed_from_both_sides():
    y = np.cumsum(np.random.default_rng(0).random((12, 600)) < 0.15, axis=0) % 2.0
    frame = scenarios.long_table(y=y)
    frame.loc[(frame.time == 6) & (frame.unit < 70), "y"] = np.nan
    model = ew.fit_panel(frame, unit="unit", time="time", outcomes="y", lags=1, factors=0)
    exact = np.array([0.15**2, 0.745 / 2, 0.85**2])[(y[5] + y[7])[:70].astype(int)] / 0.745
    np.testing.assert_allclose(model.impute().y[frame.y.isna()], exact, atol=0.17)


def test_hidden_last_periods_follow_the_units_drift():
    frame = scenarios.drifting(0, units=40, periods=30, effect=0).frame
    hidden = (frame.unit < 8) & (frame.time >= 23)
    model = ew.fit_panel(
        frame.assign(y=frame.y.mask(hidden)), unit="unit", time="time", outcomes="y"
    )
    assert np.std((model.impute().y - frame.y)[hidden]) < 1.3  # The noise alone gives 1.
