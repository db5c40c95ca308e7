"""Tables as people hold them, and bad input."""

import datetime as dt
from pathlib import Path

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import elsewise as ew
import panel_scenarios as scenarios
from elsewise.data.timeline import Timeline

FRAME = scenarios.feedback(0, units=60, periods=8).frame


def fit(frame, **options):
    roles = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
    return ew.fit_panel(frame, **roles | {"lags": 1, "factors": 0} | options)


@pytest.fixture(scope="module")
def clean():
    return fit(FRAME)


def timed(times):
    return FRAME.assign(time=pd.Index(times)[FRAME.time]), times[3]


FORMS = {
    "shuffled": (FRAME.sample(frac=1, random_state=0), 3),
    "index": (FRAME.set_index(["unit", "time"]), 3),
    "text ids": (FRAME.assign(unit="u" + FRAME.unit.astype(str)), 3),
    "huge unsigned ids": (FRAME.assign(unit=FRAME.unit.astype("u8") + np.uint64(2**63 - 30)), 3),
    "the lowest ids": (FRAME.assign(unit=FRAME.unit + -(2**63)), 3),
    "narrow negative ids": (FRAME.assign(unit=(4 * FRAME.unit - 120).astype("i1")), 3),
    "categorical ids": (FRAME.astype({"unit": "category", "time": "category"}), 3),
    "yes and no": (FRAME.assign(a=np.where(FRAME.a, "yes", "no")), 3),
    "nullable": (FRAME.convert_dtypes(), 3),
    "polars": (pl.from_pandas(FRAME.assign(a=FRAME.a > 0)), 3),
    "polars dates": (
        pl.from_pandas(FRAME).with_columns(time=pl.date(2000 + pl.col("time"), 1, 1)),
        dt.date(2003, 1, 1),
    ),
    "128-bit ids and times": (
        pl.from_pandas(FRAME).cast({"unit": pl.Int128, "time": pl.Int128}),
        3,
    ),
    "arrow": (pa.table(FRAME), 3),
    "every fifth year": timed(np.arange(1960, 2000, 5)),
    "fractions": timed(np.round(2020 + np.arange(8) / 12, 3)),
    "month ends": timed(pd.date_range("2020-01-31", periods=8, freq="ME")),
    "weeks": timed(pd.date_range("2020-01-05", periods=8, freq="W")),
    "summer time": timed(pd.date_range("2020-03-26", periods=8, freq="D", tz="Europe/Paris")),
    "hours": timed(pd.date_range("2020-03-29", periods=8, freq="h", tz="Europe/Paris")),
    "quarters": timed(pd.period_range("2020Q1", periods=8, freq="Q")),
    "ISO text": timed([f"2020-{month:02}" for month in range(3, 11)]),
    "durations": timed(pd.to_timedelta(np.arange(8), "D")),
    "ordered labels": (
        FRAME.assign(time=pd.Categorical.from_codes(FRAME.time, list("hgfedcba"), ordered=True)),
        "e",
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_table_gives_the_same_answer(clean, form):
    frame, start = FORMS[form]
    model, expected = fit(frame), clean.effect({"a": 1}, {"a": 0}, start=3)
    effect = model.effect({"a": 1}, {"a": 0}, start=start)
    assert (effect.estimate, effect.se) == pytest.approx((expected.estimate, expected.se), rel=1e-4)
    what_if = model.counterfactual({"a": 1}).to_frame()
    for table in (effect.by_unit, effect.by_time, what_if, model.impute()):
        assert type(table) is type(frame)
    assert nw.from_native(effect.by_time)["time"].to_list()[0] == start


def test_the_units_of_a_column_do_not_matter(clean):
    scaled = fit(FRAME.assign(y=1e9 * FRAME.y + 1e12, a=100 * FRAME.a - 7))
    assert scaled.same_period == pytest.approx(clean.same_period * 1e7, rel=1e-5)


def test_a_missing_row_is_a_row_of_missing_cells():
    gone = (FRAME.time == 4) & (FRAME.unit % 3 == 0)
    blanked = FRAME.assign(y=FRAME.y.mask(gone), a=FRAME.a.mask(gone))
    assert fit(FRAME[~gone]).same_period == pytest.approx(fit(blanked).same_period)
    assert "60 after a gap" in fit(FRAME[FRAME.time != 4]).summary()


@given(
    places=st.sets(st.integers(2, 9), min_size=3).map(lambda later: [0, 1, *sorted(later)]),
    frequency=st.sampled_from(["D", "3D", "W", "MS", "ME", "QS", "YE", "15min"]),
    first=st.dates(dt.date(1900, 1, 1), dt.date(2100, 1, 1)),
)
def test_dates_keep_their_gaps(places, frequency, first):
    times = pd.date_range(first, periods=10, freq=frequency)[places].tolist()
    assert Timeline.learn("time", times).periods(times).tolist() == places


@pytest.mark.parametrize(
    "codes",
    [
        [*range(201831, 201852), *range(201902, 201939)],
        [*range(1801, 1853), *range(1901, 1953)],
        [*range(900, 960), *range(1000, 1060)],
        [*range(2018001, 2018366), *range(2019001, 2019366)],
        [20181, 20182, 20183, 20184, 20191, 20192, 20193, 20194],
        [2018.1, 2018.2, 2018.3, 2018.4, 2019.1, 2019.2, 2019.3, 2019.4],
        [f"{year}.{week:02}" for year in (2018, 2019) for week in range(1, 53)],
        [20180130, 20180131, 20180201],
    ],
)
def test_calendar_codes_are_refused(codes):
    with pytest.raises(ValueError, match="calendar codes"):
        Timeline.learn("time", codes)


def test_calendar_codes_are_refused_in_a_table_and_in_later_rows():
    frame = pd.read_csv(Path(__file__).parents[1] / "cases" / "year_week_codes.csv")
    with pytest.raises(ValueError, match="from 201852 to 201901, like calendar codes"):
        fit(frame)
    with pytest.raises(ValueError, match="calendar codes"):
        fit(frame[frame.time < 201900]).counterfactual({"a": 1}, data=frame)


@pytest.mark.parametrize(
    "times",
    [
        [*range(1990, 1999), *range(2003, 2010)],
        [*range(90), *range(110, 200)],
        [2018, 2018.5, 2019, 2019.5],
        [201801, 201901, 202001],
    ],
)
def test_an_ordinary_gap_is_no_calendar_code(times):
    assert Timeline.learn("time", times).labels[-1] == str(times[-1])


def test_units_are_read_as_meant_or_refused(clean):
    def effect(units):
        return clean.effect({"a": 1}, {"a": 0}, units=units).estimate

    member = FRAME.unit % 3 == 0
    by_id = member.groupby(FRAME.unit).any()
    for units in (member * 1, member[::-1] * 1.0, by_id[::-1], by_id * 1, FRAME.unit[member]):
        assert effect(units) == effect(range(0, 60, 3))
    assert effect(FRAME.unit[FRAME.unit < 2]) == effect([0, 1])
    for labels in (FRAME.unit % 3, np.arange(60) % 3):
        with pytest.raises(ValueError, match="column of labels"):
            effect(labels)


@pytest.mark.parametrize("frequency", ["D", "MS"])
def test_local_days_stored_as_utc_are_refused_with_the_remedy(frequency):
    times = pd.date_range("2020-03-01", periods=40, freq=frequency, tz="Europe/Paris")
    with pytest.raises(ValueError, match="their own time zone"):
        Timeline.learn("time", times.tz_convert("UTC").tolist())


def test_weekends_are_no_gap_among_weekdays():
    times = pd.bdate_range("2024-01-01", periods=20).delete(7).tolist()
    assert Timeline.learn("time", times).periods(times).tolist() == [*range(7), *range(8, 20)]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (pd.concat([FRAME, FRAME[9:10]]), {}, "Unit 1 is repeated in period 1"),
        (timed([0, 2, 4, 7, 9, 11, 13, 15])[0], {}, "irregular.*4 to 7"),
        (timed([*range(202009, 202013), *range(202101, 202105)])[0], {}, "irregular"),
        (timed([f"03/0{day}/2020" for day in range(1, 9)])[0], {}, "ambiguous"),
        (pl.from_pandas(FRAME).with_columns(unit=pl.struct("unit")), {}, "'unit' holds Struct"),
        (FRAME[FRAME.time == 0], {}, "only one period"),
        (FRAME[FRAME.unit == 0], {}, "two units"),
        (FRAME.assign(time=FRAME.time.mask(FRAME.index == 5)), {}, "missing in row 5"),
        (FRAME.assign(a=FRAME.unit % 2), {}, "'a' varies within no unit"),
        (FRAME.assign(a=1), {}, "'a' varies within no unit"),
        (FRAME.assign(a=FRAME.time > 3), {}, "Every unit gets 'a' at the same time"),
        (FRAME.assign(x=2 - 3 * FRAME.a), {"covariates": "x"}, "'x' is a copy of .* 'a'"),
        (FRAME.assign(b=FRAME.a), {"interventions": ["a", "b"]}, "'b' is a copy of .* 'a'"),
        (FRAME.assign(y=0.0), {}, "'y' never varies"),
        (FRAME.assign(y=FRAME.unit * 1.0), {}, "'y' varies within no unit"),
        (FRAME.assign(y=FRAME.y.mask(FRAME.index == 5, np.inf)), {}, "inf in row 5"),
        (FRAME.assign(y=np.array(list("abc"))[FRAME.index % 3]), {}, "categories in no order"),
        (FRAME, {"covariates": "a"}, "'a' is repeated"),
        (FRAME, {"unit": "id"}, "no column 'id'"),
        (FRAME, {"lags": 7}, "too few periods"),
        (FRAME, {"factors": 7}, "too few periods"),
        (FRAME, {"lags": "best"}, "whole number"),
        (FRAME[:0], {}, "no rows"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(frame, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(frame, **options)


@pytest.mark.parametrize(
    ("plan", "options", "message"),
    [
        ({"b": 1}, {}, "'b' is not an intervention"),
        ({"a": 2}, {}, "outside its support"),
        ({"a": np.nan}, {}, "has no value"),
        ({"a": [1, 0]}, {}, "wrong length"),
        ({"a": 0}, {}, "differ in no row"),
        ({"a": 1}, {"start": 0}, "must be 1 or later"),
        ({"a": 1}, {"start": 2.5}, "not a period"),
        ({"a": 1}, {"start": 8}, "after the last period"),
        ({"a": 1}, {"units": [60]}, "no unit 60"),
        ({"a": 1}, {"outcome": "z"}, "not an outcome"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(clean, plan, options, message):
    with pytest.raises(ValueError, match=message):
        clean.effect(plan, {"a": 0}, **options)


@pytest.mark.parametrize(("units", "periods"), [(200, 2), (200, 3), (3, 30), (2, 12)])
def test_the_smallest_panels_give_differences_in_differences(units, periods):
    rng = np.random.default_rng(0)
    treated, after = np.arange(units) % 2, np.arange(periods) >= periods // 2
    a = np.outer(after, treated)
    y = a + 2 * treated + rng.normal(size=units) + 0.2 * rng.normal(size=a.shape)
    change = y[after].mean(axis=0) - y[~after].mean(axis=0)
    model = fit(scenarios.long_table(y=y, a=a), lags="auto", factors="auto")
    effect = model.effect("observed", {"a": 0})
    expected = change[treated == 1].mean() - change[treated == 0].mean()
    assert effect.estimate == pytest.approx(expected, abs=effect.se)
    assert effect.interval()[0] < 1 < effect.interval()[1]


@pytest.mark.parametrize("units", [60, 2000])
def test_an_outcome_with_no_noise_is_fitted_exactly(units):
    exact = scenarios.feedback(0, units=units).frame.eval("y = 2 * a + unit % 5 + time**2")
    assert fit(exact, lags="auto", factors="auto").same_period == pytest.approx(2, abs=1e-3)
