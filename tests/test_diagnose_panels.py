from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from scipy.optimize import approx_fprime

import elsewise as ew
import panel_scenarios as scenarios
import placebo
from diagnosed import assert_sound, figures
from elsewise.report.diagnostics.adoption import Adoption
from elsewise.report.diagnostics.confounding import confounding
from elsewise.report.diagnostics.distributed_lags import DistributedLags
from elsewise.report.diagnostics.prediction import prediction
from elsewise.report.diagnostics.subject import HeldOut

ROLES = {"unit": "unit", "time": "time", "outcomes": ["y"], "interventions": ["a"]}


def fitted(frame, **options):
    return ew.fit_panel(frame, **ROLES | options)


@cache
def feedback():
    return scenarios.feedback(0, units=300, periods=10).frame


def test_a_right_model_under_feedback_gets_no_warning():
    study = scenarios.feedback(0)
    found = fitted(study.frame).diagnose({"a": 1}, {"a": 0}, start=study.start)
    assert not found.warnings
    assert found.placebo.excused[0].lower > 0.15
    assert "reacts to them" in found.placebo.verdict
    assert found.prediction.rmse == pytest.approx(1.05, abs=0.07)
    assert found.prediction.rmse < min(found.prediction.baselines.values())
    assert found.calibration.coverage[0.8].estimate == pytest.approx(0.8, abs=0.04)
    # Through the lag the confounder adds 2c, of variance 4, beside noise of variance 4/3.
    assert found.confounding.share == pytest.approx(0.75, abs=0.05)
    assert found.confounding.other.estimate == pytest.approx(study.truth, rel=0.08)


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


def test_a_doubled_effect_is_not_said_to_agree():
    """As when persistent noise is taken for carry-over, which leaves the same period's right."""
    rng, noise = np.random.default_rng(0), np.zeros((30, 400))
    for t in range(1, 30):
        noise[t] = 0.8 * noise[t - 1] + rng.normal(size=400)
    a = 1.0 * (rng.random(noise.shape) < 0.5)
    subject = fitted(scenarios.long_table(a=a, y=a + noise)).diagnose()._subject
    doubled = replace(subject.effect.overall, estimates=np.array([2.0]))
    subject.effect.overall = doubled
    found = confounding(subject)
    assert [other.estimate for other in found.others] == pytest.approx([1, 1, 1], abs=0.25)
    assert (found.status, found.agrees) == ("warning", False)
    assert found.estimates["estimate"].tolist()[0] == 2


def test_a_regression_is_rolled_forward_with_the_right_gradient():
    rng = np.random.default_rng(0)
    y, a, v, change = rng.normal(size=(4, 7, 5))
    lags = DistributedLags(y, [a], [change], [v], rng.random(y.shape) < 0.5, 2, 1)
    slopes, gaps = np.array([0.5, -0.2, 1, 0.3, 9]), np.zeros((9, 5))
    for t in range(7):
        gaps[t + 2] = slopes[:4] @ [gaps[t + 1], gaps[t], change[t], change[t - 1] * (t > 0)]
    value, gradient = lags.effect(slopes)
    assert value == pytest.approx(gaps[2:][lags.counted].mean())
    assert gradient == pytest.approx(approx_fprime(slopes, lambda s: lags.effect(s)[0]), abs=1e-6)


@pytest.mark.parametrize("adopters", [1, 40])
def test_the_estimators_for_adoption_cover_when_it_is_at_random(adopters):
    scores = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        since = np.arange(12)[:, None] - np.r_[rng.integers(5, 10, adopters), [99] * 30]
        effects, v = (since + 1).clip(0), rng.normal(size=since.shape)
        y = effects + 3 * v + rng.normal(size=since.shape).cumsum(axis=0) + rng.normal(size=(12, 1))
        y[rng.random(y.shape) < 0.05] = np.nan
        design = Adoption.of(y, since >= 0, since >= 0, [v])
        found = [design.from_last_period(), design.from_all_periods(), design.on_the_past()]
        found += [design.synthetic_control()] if adopters == 1 else []
        truth = effects[design.counted].mean()
        scores.append([1.96 * (f.estimate - truth) / f.reach for f in found])
    assert np.mean(scores, axis=0) == pytest.approx(0, abs=0.3)
    assert np.std(scores, axis=0) == pytest.approx(1, abs=0.25)


def test_one_treated_unit_stands_out_among_the_donors_gaps():
    frame = scenarios.common_date(0, drifts=False).frame
    model = fitted(frame.assign(y=frame.y + 4 * frame.a))
    found, effect = model.diagnose(), model.effect("observed", {"a": 0})
    assert found.confounding.other.label == "synthetic control"
    assert found.confounding.agrees
    assert found.gaps.p_value == 1 / 40
    late = found.gaps.by_row.query("time >= 20")
    assert late["gap"][late["treated"]].tolist() == pytest.approx(effect.by_time["estimate"])
    assert late["gap"][~late["treated"]].mean() == pytest.approx(0, abs=0.3)
    assert len(ew.plot.gaps(found, Figure().subplots()).lines) == 41
    assert fitted(feedback()).diagnose().gaps.status == "skipped"


def test_one_period_before_adoption_leaves_nothing_to_test():
    frame = scenarios.common_date(0, units=200, periods=4, treated=60, before=1).frame
    assert fitted(frame).diagnose().placebo.status == "skipped"


def test_a_few_wild_forecasts_are_a_warning():
    observed, predicted = np.zeros((2, 1, 100))
    predicted[0, 0] = 50
    held_out = HeldOut(observed, predicted, observed, observed, {"the mean": observed + 1})
    assert prediction([held_out], "").status == "warning"
