from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

import elsewise as ew
import panel_scenarios as scenarios
import placebo
from diagnosed import assert_sound, figures

ROLES = {"unit": "unit", "time": "time", "outcomes": ["y"], "interventions": ["a"]}


def fitted(frame, **options):
    return ew.fit_panel(frame, **ROLES | options)


@cache
def feedback():
    return scenarios.feedback(0, units=300, periods=10).frame


def test_a_right_model_under_feedback_gets_no_warning():
    found = fitted(scenarios.feedback(0).frame).diagnose()
    assert not found.warnings
    assert found.placebo.excused[0].lower > 0.3
    assert "reacts to them" in found.placebo.verdict
    assert found.prediction.rmse == pytest.approx(1.05, abs=0.07)
    assert found.prediction.rmse < min(found.prediction.baselines.values())
    assert found.calibration.coverage[0.8].estimate == pytest.approx(0.8, abs=0.04)
    assert found.confounding.share == pytest.approx(0.5, abs=0.05)
    assert found.confounding.other.estimate == pytest.approx(1, abs=0.08)


def test_drift_that_is_found_moves_the_effect():
    found = fitted(scenarios.drifting(0, units=200, periods=30).frame).diagnose()
    assert not [check for check in found.warnings if check is not found.overlap]
    assert found.confounding.unadjusted.lower > 2
    assert found.confounding.other.estimate == pytest.approx(1, abs=0.1)


def test_drift_that_is_missed_is_caught():
    frame = scenarios.drifting(0, units=300, periods=30).frame
    found = fitted(frame, factors=0).diagnose()
    assert found.placebo.rejected
    assert found.dependence.status == "warning"


def test_a_missed_lag_is_left_in_the_residuals_and_loses_to_the_last_value():
    y = np.random.default_rng(0).normal(size=(16, 200)).cumsum(axis=0)
    model = fitted(scenarios.long_table(y=y), interventions=None, lags=0, factors=0)
    found = model.diagnose()
    assert found.dependence.correlations[0].lower > 0.5
    assert found.prediction.baselines["the last value plus the others' change"] < 1.15
    assert {found.prediction.status, found.calibration.status} == {"warning"}
    assert "no interventions" in found.placebo.verdict


def test_an_early_effect_is_found_at_its_size():
    options = {"units": 1500, "treated": 300, "drifts": False}
    study = placebo.anticipated(scenarios.common_date, 0, periods=2, **options)
    found = fitted(study.frame, lags=0, factors=0).diagnose().placebo
    assert found.rejected
    assert [f.estimate for f in found.effects] == pytest.approx([0.9, 0.9, -0.1], abs=0.2)


def test_one_treated_unit_is_judged_by_its_rank_among_the_others():
    frame = scenarios.common_date(0, drifts=False).frame
    unit = frame.unit[frame.a == 1].iloc[0]
    frame.loc[(frame.unit == unit) & frame.time.between(17, 19), "y"] += 5
    found = fitted(frame, lags=0, factors=0).diagnose()
    assert found.placebo.p_value == pytest.approx(1 / 40, abs=0.015)
    assert found.overlap.by_unit.unit.tolist() == [unit]


def test_the_placebo_keeps_its_size_under_feedback():
    models = (placebo.feedback(seed, {"lags": 1, "factors": 0}, units=200) for seed in range(40))
    p_values = np.array([model.diagnose().placebo.p_value for model in models])
    assert (p_values <= 0.05).sum() <= 5
    assert 0.35 < p_values.mean() < 0.7


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_order_library_and_units_change_nothing(convert):
    frame = feedback().sample(frac=1, random_state=0).reset_index(drop=True)
    found = fitted(convert(frame.assign(y=frame.y * 1000 + 5e6)), lags=1, factors=0).diagnose()
    plain = fitted(feedback(), lags=1, factors=0).diagnose()
    assert figures(found, 1000) == pytest.approx(figures(plain), rel=2e-3, abs=1e-4)
    assert type(found.overlap.by_unit) is type(convert(frame))


def awkward_panels():
    rng, frame = np.random.default_rng(0), feedback()[:1200]
    noise = rng.normal(size=len(frame))
    gaps = frame.assign(y=frame.y.mask(noise > 1.3), a=frame.a.mask(noise < -2))
    yield "gaps", gaps.sample(frac=0.9, random_state=0), {}
    yield "binary", frame.assign(y=np.where(frame.y > 1, "yes", "no")), {}
    ordered = pd.cut(frame.y, [-99, 0, 1, 2, 99], labels=list("dcba"))
    yield "ordered", frame.assign(y=ordered), {"factors": 0}
    yield "dose", frame.assign(a=frame.a + noise), {}
    yield "category", frame.assign(a=np.where(noise > 0.5, "c", frame.a.map({0: "a", 1: "b"}))), {}
    several = frame.assign(
        z=frame.y + noise > 0, b=rng.random(len(frame)), v=rng.choice(list("xyz"), len(frame))
    )
    yield (
        "several",
        several,
        {"outcomes": ["y", "z"], "interventions": ["b", "a"], "covariates": ["v"], "factors": 0},
    )
    yield "five units", frame[:50], {}
    yield "two units", frame[:20], {}
    yield "two periods", frame[frame.time < 2], {}
    yield "four periods", frame[frame.time < 4], {}
    yield "future rows", frame.assign(y=frame.y.mask(frame.time > 7)), {}
    yield "index", frame.set_index(["unit", "time"]), {}
    stops = scenarios.staggered(0, units=80, periods=20).frame
    yield "stops for good", stops.assign(a=1 - stops.a), {}


@pytest.mark.parametrize(
    ("frame", "options"), [pytest.param(f, o, id=n) for n, f, o in awkward_panels()]
)
def test_every_check_answers_or_says_why_not(frame, options):
    assert_sound(fitted(frame, **options).diagnose())


def test_a_short_panel_says_why_it_has_no_placebo():
    found = fitted(feedback()[feedback().time < 3]).diagnose().placebo
    assert found.status == "skipped"
    assert "further back" in found.verdict


def test_bad_arguments_are_refused():
    model = fitted(feedback(), lags=1, factors=0)
    with pytest.raises(ValueError, match="not an outcome"):
        model.diagnose(outcome="z")
    with pytest.raises(ValueError, match="not an intervention"):
        model.diagnose({"b": 1})
    with pytest.raises(ValueError, match="needs a first"):
        model.diagnose(second={"a": 1})


def test_contaminated_units_are_left_out_of_the_checks():
    frame = feedback().copy()
    frame.loc[frame.unit < 10, "y"] = np.random.default_rng(0).normal(0, 100, 100)
    model = fitted(frame, lags=1, factors=0, robust=True)
    found = model.diagnose()
    assert_sound(found)
    assert found.prediction.rmse < 1.2
    assert found.overlap.by_unit.unit.tolist() == np.flatnonzero(~model.outliers).tolist()
    assert model.counterfactual({"a": 0}).plot(Figure().subplots(), unit=0).has_data()


def test_a_loaded_model_gets_the_same_verdicts(tmp_path):
    model, path = fitted(feedback(), lags=1, factors=0), tmp_path / "model"
    model.save(path)
    assert str(ew.load(path).diagnose()) == str(model.diagnose())
    model.save(path, keep_data=False)
    assert "PanelModel" in ew.load(path)._repr_html_()
    with pytest.raises(ValueError, match="saved without"):
        ew.load(path).diagnose()


def test_overlap_gives_each_label_of_a_category_its_own_chance():
    frame = feedback()
    labels = np.random.default_rng(0).choice(["none", "u", "v"], len(frame), p=[0.2, 0.3, 0.5])
    found = fitted(frame.assign(a=labels)).diagnose().overlap
    assert found.rare == (0, 0)
    assert found.by_unit.chance.mean() == pytest.approx(0.2, abs=0.02)


def test_the_checks_compare_the_labels_asked_about_whichever_sorts_first():
    frame = feedback()
    labels = np.random.default_rng(0).choice(["none", "u", "v"], len(frame))
    noise = np.random.default_rng(1).normal(size=len(frame))
    frame = frame.assign(a=labels, y=2 * (labels != "none") + 0.5 * (labels == "u") + noise)
    found = fitted(frame).diagnose({"a": "u"}, {"a": "v"})
    first = fitted(frame.replace({"a": {"v": "a"}})).diagnose({"a": "u"}, {"a": "a"})
    for figure in found.confounding.model, found.confounding.unadjusted, found.confounding.other:
        assert figure.estimate == pytest.approx(0.5, abs=0.15)
    assert found.confounding.model.reach == pytest.approx(first.confounding.model.reach, rel=0.15)
    assert found.sensitivity.to_erase == pytest.approx(first.sensitivity.to_erase, abs=0.01)
