"""Rolling every unit to a horizon, against the same table with its blank rows written out."""

import datetime as dt

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import elsewise as ew
import shop_scenarios
from diagnosed import assert_sound
from studies import LONG, long

ON, OFF = {"a": 1}, {"a": 0}
SHOP = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}


@pytest.fixture(scope="module")
def frame():
    frame = long(80)
    return frame[(frame["t"] < 2 + frame["id"] % 6) & (frame.index != 31)].reset_index(drop=True)


@pytest.fixture(scope="module")
def model(frame):
    return ew.fit_panel(frame, **LONG, lags=1, factors=0)


def written_out(frame, periods):
    cells = pd.MultiIndex.from_product([range(80), range(periods)], names=["id", "t"])
    return frame.set_index(["id", "t"]).reindex(cells).reset_index()


def in_parts(frame):
    return dd.from_pandas(frame.sample(frac=1, random_state=0), npartitions=3)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas, in_parts])
@pytest.mark.parametrize("until", [3, 8])
def test_it_is_the_table_with_blank_rows(convert, until, model, frame):
    whole, data = written_out(frame, max(until + 1, 6)), convert(frame)
    found = model.counterfactual(ON, start=2, until=until, data=data).to_frame()
    found = pl.DataFrame(found.compute() if convert is in_parts else found).sort("id", "t")
    expected = model.counterfactual(ON, start=2, data=whole).to_frame().query("t <= @until")
    assert_allclose(found, expected, atol=1e-9)
    effect = model.effect(ON, OFF, start=2, until=until, data=data)
    expected = model.effect(ON, OFF, start=2, data=whole).by_time.query("t <= @until")
    assert_allclose(pl.DataFrame(effect.by_time), expected, atol=1e-9)
    assert effect.estimate == pytest.approx(expected["estimate"].mean())
    assert effect.total.estimate == pytest.approx(80 * expected["estimate"].sum())


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020-03-01", periods=9, freq="4D", tz="Europe/Paris"),
        pd.date_range("2019-07-31", periods=9, freq="ME"),
        pd.date_range("2020-01-15", periods=9, freq=pd.DateOffset(months=3)),
        pd.date_range("2020-03-28 18:00", periods=9, freq="h", tz="Europe/Paris"),
        pd.Index([dt.date(2020, 1, 1) + dt.timedelta(7 * k) for k in range(9)]),
        pd.Index(np.arange(9) / 2),
    ],
)
def test_times_go_on_past_the_tables_end(times, library, frame):
    model = ew.fit_panel(library(frame.assign(t=times[frame["t"]])), **LONG, lags=1, factors=0)
    found = pl.DataFrame(model.effect(ON, OFF, until=times[-1]).by_time)["t"].to_list()
    assert found == list(times[1:])


def test_a_horizon_that_cannot_be_used_is_refused(model, frame):
    with pytest.raises(ValueError, match="before the plan starts"):
        model.effect(ON, start=4, until=3)
    with pytest.raises(ValueError, match="in place of `to_frame"):
        _ = model.counterfactual(ON, until=4, data=in_parts(frame)).mean
    text = ew.fit_panel(frame.assign(t=(2000 + frame["t"]).astype(str)), **LONG, lags=1)
    with pytest.raises(ValueError, match="numbers or dates"):
        _ = text.effect(ON, until="2008").by_time


def test_a_path_runs_to_the_horizon(model):
    observed, mean = model.counterfactual(ON, until=8).plot(Figure().subplots(), unit=0).lines[:2]
    assert np.isfinite(observed.get_ydata()).tolist() == [True] * 2 + [False] * 7
    assert_allclose(mean.get_ydata(), model.counterfactual(ON, until=8).mean[:9, 0])


@pytest.mark.parametrize("convert", [pd.DataFrame, in_parts])
def test_survival_curves_differ_by_the_effect(convert):
    model = ew.fit_panel(convert(shop_scenarios.churn(0, units=500).frame), **SHOP)
    plans = {name: model.counterfactual(p, start=4, until=7) for name, p in ((1, ON), (0, OFF))}
    on, off = ew.plot.survival(plans, Figure().subplots()).lines
    effect = model.effect(ON, OFF, start=4, until=7)
    assert list(on.get_xdata()) == effect.by_time["time"].tolist() == [4, 5, 6, 7]
    assert off.get_ydata()[-1] - on.get_ydata()[-1] == pytest.approx(effect.estimate, abs=effect.se)
    assert effect.estimate == pytest.approx(effect.by_time["estimate"].iloc[-1])


@pytest.mark.parametrize(
    "simulate", [shop_scenarios.clicks, shop_scenarios.spend, shop_scenarios.churn]
)
def test_every_family_has_its_plots_and_checks_and_works_on_dask(simulate):
    frame = simulate(0, units=300).frame
    model = ew.fit_panel(frame, **SHOP)
    effect = model.effect(ON, OFF, start=4)
    plots = model.plot, effect.plot, model.counterfactual(ON, start=4).plot
    assert all(plot(Figure().subplots()).has_data() for plot in plots)
    assert ew.plot.unit_effects(effect, Figure().subplots()).has_data()
    assert ew.plot.coupling(model, Figure().subplots()).has_data()
    assert_sound(model.diagnose())
    spread = ew.fit_panel(in_parts(frame), **SHOP).effect(ON, OFF, start=4)
    assert_allclose([spread.estimate, spread.se], [effect.estimate, effect.se], 1e-4)
