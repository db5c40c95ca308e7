"""Event studies, and the shocks that a cohort shares."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import elsewise as ew
import panel_scenarios as scenarios
from clusters import ROLES, by_state
from elsewise.solve.simultaneous import effective_tests
from event_study import adoption

ENGINES = pytest.mark.parametrize("order", [{}, {"lags": 0, "factors": 0}], ids=["auto", "fixed"])


def study(frame, **options):
    return ew.fit_panel(frame, **ROLES | options).event_study()


@ENGINES
def test_the_lags_are_the_gaps_by_exposure(order):
    frame, truth = adoption(1, units=600)
    path = study(frame, **order).to_frame()
    effect = ew.fit_panel(frame, **ROLES).effect("observed", {"a": 0})
    assert path["exposure"].tolist() == list(range(-9, 6))
    lags = path.query("exposure >= 0")
    assert_allclose(lags[effect.by_exposure.columns], effect.by_exposure)
    assert truth(path["exposure"]).between(path["band_lower"], path["band_upper"]).all()
    assert (lags["band_upper"] > lags["upper"] + 0.7 * lags["se"]).all()
    first = frame.query("a == 1").groupby("unit")["time"].min()
    assert path["units"].tolist() == [(first + e).between(0, 11).sum() for e in range(-9, 6)]


def test_with_white_noise_the_leads_are_differences_in_differences():
    frame = adoption(0, units=4000, dates=[6], trend=0.05)[0]
    wide = frame.pivot(index="unit", columns="time", values="y")
    gaps = wide.groupby(frame.groupby("unit")["a"].max()).mean().diff().iloc[1, :5]
    found = study(frame)
    assert_allclose(found.to_frame()["estimate"][:5], gaps - gaps.mean(), atol=0.02)
    assert found.p_value < 0.01


def test_bands_cover_and_the_test_keeps_its_size_under_feedback():
    covered, p_values = 0, []
    for seed in range(40):
        frame, truth = adoption(seed, feedback=1.0, memory=0.5)
        found = study(frame)
        path = found.to_frame()
        covered += truth(path["exposure"]).between(path["band_lower"], path["band_upper"]).all()
        p_values.append(found.p_value)
        assert found.reaction.interval()[0] > 0
    assert covered >= 35
    assert np.less(p_values, 0.05).sum() <= 4
    assert np.less(p_values, 0.5).sum() >= 10


def test_an_early_effect_shows_until_anticipation_moves_the_start():
    frame = adoption(0, units=600)[0]
    frame["y"] += frame.groupby("unit")["a"].shift(-2).fillna(frame["a"]) * 0.8
    assert study(frame).p_value < 1e-3
    moved = study(frame, anticipation=2)
    assert moved.p_value > 0.05
    assert moved.to_frame().set_index("exposure")["estimate"][0] == pytest.approx(0.8, abs=0.15)


def test_the_breakdown_drift_brings_the_interval_to_zero():
    frame = adoption(0)[0]
    found = study(frame)
    since = frame.groupby("unit")["a"].cumsum()
    for bias in found.breakdown.drift * since, found.breakdown.shift * frame["a"]:
        lower = study(frame.assign(y=frame["y"] - bias)).average.interval()[0]
        assert lower == pytest.approx(0, abs=0.01)
    assert study(frame.assign(y=frame["y"] - 0.34 * since)).breakdown[:2] == (0, 0)


def test_tables_labels_and_files_agree(tmp_path):
    frame = by_state(0)[0].sample(frac=0.9, random_state=0)
    frame["size"], told = 1 + frame["unit"] % 3, {"cluster": "state", "weights": "size"}
    model = ew.fit_panel(frame, **ROLES, **told)
    model.save(tmp_path / "model")
    expected = model.event_study()
    tables = [pl.from_pandas(frame), pa.Table.from_pandas(frame), dd.from_pandas(frame, 3)]
    tables += [frame.assign(a=a) for a in (frame["a"] == 0, frame["a"].map({0: "x", 1: "b"}))]
    others = [study(table, **told) for table in tables]
    for found in *others, ew.load(tmp_path / "model").event_study():
        assert found.p_value == pytest.approx(expected.p_value, rel=1e-3)
        figures = pd.DataFrame(found.columns())
        assert_allclose(figures, expected.to_frame(), rtol=1e-3, atol=1e-4)
    assert isinstance(others[0].to_frame(), pl.DataFrame)


def test_a_switching_intervention_is_timed_from_its_first_switch():
    frame = scenarios.feedback(0, units=1000).frame
    found = study(frame)
    assert found.p_value > 0.01
    assert found.to_frame().set_index("exposure")["estimate"][0] == pytest.approx(1, abs=0.15)


def test_a_short_past_has_no_leads():
    found = study(adoption(0, periods=4, dates=[2])[0])
    assert (found.p_value, found.reaction, found.breakdown.relative) == (None, None, None)
    assert found.to_frame()["exposure"].tolist() == [0, 1]
    assert "no leads" in repr(found)
    assert found.plot(Figure().subplots()).has_data()


def test_the_plot_counts_the_units_and_names_stay_text():
    frame = adoption(0)[0].rename(columns={"y": "<b>$y$"})
    found = study(frame, outcomes="<b>$y$")
    ax = found.plot(Figure().subplots())
    assert [int(text.get_text()) for text in ax.texts] == found.to_frame()["units"][1::2].tolist()
    assert ax.get_ylabel() == r"effect on <b>\$y\$"
    assert "band_lower" in found._repr_html_()


def test_a_window_shows_only_its_exposures():
    found = study(adoption(0)[0])
    ax = ew.plot.event_study(found, Figure().subplots(), window=(-2, 1))
    points = {line.get_label(): list(line.get_xdata()) for line in ax.lines}
    assert (points["leads"], points["effects"]) == ([-2, -1], [0, 1])
    with pytest.raises(ValueError, match="No exposure lies"):
        ew.plot.event_study(found, window=(90, 99))
    with pytest.raises(TypeError, match="first and last"):
        ew.plot.event_study(found, window=5)


def test_what_has_no_event_is_refused():
    frame = adoption(0)[0].assign(b=lambda f: np.random.default_rng(0).random(len(f)))
    model = ew.fit_panel(frame, **ROLES | {"interventions": ["a", "b"]})
    assert model.event_study(intervention="a").p_value > 0.01
    for name, message in {None: "pick one", "b": "more than two", "c": "not an interv"}.items():
        with pytest.raises(ValueError, match=message):
            model.event_study(intervention=name)
    with pytest.raises(ValueError, match="needs an intervention"):
        study(frame, interventions=None)


def test_copies_of_a_test_count_once():
    assert effective_tests(np.ones((5, 5))) == pytest.approx(1, abs=0.1)
    assert effective_tests(np.kron(np.eye(6), np.ones((3, 3)))) == pytest.approx(6, rel=0.1)


def test_default_intervals_widen_for_a_cohorts_shocks():
    frame = pd.read_csv(Path(__file__).parents[1] / "cases" / "policy_by_state.csv")
    model, alone = (ew.fit_panel(frame, **ROLES, cluster=name) for name in (None, "unit"))
    assert model.effect("observed", {"a": 0}).se > 1.5 * alone.effect("observed", {"a": 0}).se
    assert "share shocks" in model.summary()
    one = {"units": frame.query("a == 1")["unit"][:1].tolist()}
    errors = [each.effect("observed", {"a": 0}, **one).se for each in (model, alone)]
    assert errors[0] == pytest.approx(errors[1], rel=0.15)


def test_feedback_is_not_taken_for_shocks():
    frame = adoption(0, units=3000, feedback=-1.0)[0]
    assert "share shocks" not in ew.fit_panel(frame, **ROLES).summary()


def test_periods_with_no_untreated_unit_bias_no_prediction(tmp_path):
    rng, time = np.random.default_rng(0), np.arange(12)[:, None]
    a = time >= rng.choice([3, 5, 8], 400)
    y = rng.normal(size=400) + 3 * (time > 8) + a + rng.normal(0, 0.5, a.shape)
    frame = scenarios.long_table(y=y, a=a)
    blank = rng.random(len(frame)) < 0.1
    ew.fit_panel(frame.assign(y=frame.y.mask(blank)), **ROLES).save(tmp_path / "model")
    model = ew.load(tmp_path / "model")
    errors = (model.impute().y - frame.y)[blank]
    assert errors.groupby(frame.time // 4).mean().abs().max() < 0.15
    assert model.diagnose().prediction.status == "ok"
