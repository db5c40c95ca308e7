from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import elsewise as ew
import placebo
import scenarios
from diagnosed import assert_sound, figures
from elsewise.report.diagnostics import prediction, regression
from elsewise.report.diagnostics.subject import DRAWS, HeldOut

PLAIN = {"interventions": ["a"], "outcomes": ["y"], "unit_fields": ew.Shared()}


@cache
def chain():
    return scenarios.chain(3000, seed=1)


def table(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    v = rng.normal(size=n)
    a = rng.random(n) < expit(2 * v)
    return pd.DataFrame({"v": v, "a": a, "y": a + v + rng.normal(size=n)})


def test_a_right_model_gets_no_warning_and_a_wrong_one_several():
    right = ew.fit(chain().x, **chain().known).diagnose()
    wrong = ew.fit(chain().x, **chain().known | {"unit_fields": ew.Shared()}).diagnose()
    truth = (chain().true_means(1) - chain().true_means(-1)).mean()
    assert not right.warnings
    assert "No check gives a warning" in str(right)
    assert right.confounding.other.estimate == pytest.approx(truth, abs=0.08)
    assert right.confounding.unadjusted.upper < 0.8 * truth
    assert right.convergence.burn_in >= 4 * right.convergence.relaxation > 0
    assert wrong.warnings == [wrong.placebo, wrong.dependence, wrong.confounding]


def test_proxies_give_the_confounders_true_share_and_a_second_opinion():
    x, arguments = scenarios.proxies(1, n=20_000)
    found = ew.fit(x, **arguments).diagnose({0: 1}, {0: 0})
    assert found.confounding.share == pytest.approx(0.5, abs=0.03)
    assert found.confounding.correlation == pytest.approx(0.5**0.5, abs=0.02)
    assert found.confounding.unadjusted.estimate == pytest.approx(0.7, abs=0.02)
    assert found.confounding.other.estimate == pytest.approx(0.5, abs=0.04)
    assert found.prediction.rmse == pytest.approx(1.2**0.5, abs=0.05)
    assert found.sensitivity.found == pytest.approx((0.5, 0.5), abs=0.03)


def test_a_confounder_of_the_stated_strength_does_make_the_whole_effect():
    z, *noise = np.random.default_rng(0).normal(size=(3, 20_000))
    a, y = np.sqrt(0.3) * z + np.sqrt(0.7) * np.array(noise)
    found = ew.fit(pd.DataFrame({"a": a, "y": y}), **PLAIN).diagnose().sensitivity
    # z explains 30% of a, and this share of what a leaves of y.
    of_outcome = 0.3 * 0.7 / (1 - 0.3**2)
    assert found.to_erase**2 / (1 - found.to_erase) == pytest.approx(
        0.3 * of_outcome / 0.7, rel=0.1
    )
    assert 0 < found.to_doubt < found.to_erase


def test_overlap_names_the_units_with_extreme_propensities():
    frame = table().set_axis([f"u{i}" for i in range(2000)])
    found = ew.fit(frame, **PLAIN).diagnose().overlap
    truth = expit(2 * frame.v * np.where(frame.a, -1, 1))
    assert found.by_unit.unit.tolist() == frame.index.tolist()
    np.testing.assert_allclose(found.by_unit.chance, truth, atol=0.04)
    assert found.extrapolated == pytest.approx((truth < 0.05).mean(), abs=0.03)


def test_a_plan_beyond_the_data_is_called_out():
    x, arguments = scenarios.proxies(4, n=500)
    dose = x[:, 0].max() + 0.9 * np.ptp(x[:, 0])
    found = ew.fit(x, **arguments).diagnose({0: dose}).overlap
    assert (found.status, found.outside, found.extrapolated) == ("warning", (1, 0), 1)


def test_heavy_tails_and_a_curved_covariate_are_caught():
    frame = table(4000)
    frame["y"] += np.random.default_rng(1).standard_t(2, 4000) ** 3
    assert "too wide" in ew.fit(frame, **PLAIN).diagnose().calibration.verdict
    assert placebo.curved(0).diagnose().placebo.rejected


def test_a_log_with_feedback_is_sent_to_fit_panel():
    rng, (y, a) = np.random.default_rng(0), np.zeros((2, 9, 2000))
    c = rng.normal(size=2000)
    for t in range(1, 9):
        a[t] = c / 2 + y[t - 1] / 2 + rng.normal(size=2000)
        y[t] = c + a[t] + rng.normal(size=2000)
    groups = {"interventions": {"a": range(8)}, "outcomes": {"y": range(8, 16)}}
    assert "fit_panel" in ew.fit(np.vstack([a[1:], y[1:]]).T, **groups).diagnose().placebo.verdict


def test_the_placebo_keeps_its_size_with_proxies():
    studies = (scenarios.proxies(1, n=500, seed=seed) for seed in range(40))
    p_values = np.array([ew.fit(x, **told).diagnose().placebo.p_value for x, told in studies])
    assert (p_values <= 0.05).sum() <= 5
    assert 0.35 < p_values.mean() < 0.75


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_order_and_library_change_nothing(convert):
    frame = table(500).assign(v=lambda frame: (frame.v * 8).round())
    shuffled = convert(frame.sample(frac=1, random_state=0).reset_index(drop=True))
    found, plain = (ew.fit(each, **PLAIN).diagnose() for each in (shuffled, frame))
    assert figures(found) == pytest.approx(figures(plain), abs=1e-6)
    assert type(found.overlap.by_unit) is type(shuffled)


def test_outliers_are_left_out_of_the_checks():
    frame = table()
    frame.loc[:99, "y"] = 60.0
    model = ew.fit(frame, **PLAIN, robust=True)
    found = model.diagnose()
    assert found.prediction.rmse == pytest.approx(1, abs=0.1)
    assert found.overlap.by_unit.unit.tolist() == np.flatnonzero(~model.outliers).tolist()


def test_missing_cells_give_nothing_away():
    x, arguments = scenarios.proxies(1, n=3000)
    x[np.random.default_rng(0).random(x.shape) < 0.2] = np.nan
    found = ew.fit(x, **arguments).diagnose()
    assert found.prediction.rmse == pytest.approx(1.2**0.5, abs=0.1)
    assert {found.placebo.status, found.calibration.status, found.dependence.status} == {"ok"}
    assert found.confounding.agrees


def awkward_fits():
    rng, frame, study = np.random.default_rng(0), table(300), scenarios.chain(300, periods=4)
    yield "ten units", frame[:10], PLAIN
    yield "no covariates", frame[["a", "y"]], PLAIN
    yield "two yes-or-no columns", (frame[["a", "y"]] > 0.5), PLAIN
    yield "category", frame.assign(a=rng.choice(list("xyz"), 300)), PLAIN
    yield "rare label", frame.assign(w=["z"] + ["x", "y"] * 149 + ["x"]), PLAIN
    yield "ordered", frame.assign(y=pd.qcut(frame.y, 5, labels=list("edcba"))), PLAIN
    yield "conditioned", frame.assign(k=1), PLAIN | {"condition_on": ["a", "v"]}
    two = frame.assign(z=frame.y + rng.normal(size=300), b=rng.random(300))
    yield "several", two, PLAIN | {"outcomes": ["z", "y"], "interventions": ["b", "a"]}
    yield "constant intervention", frame.assign(a=1), PLAIN
    yield "graphical", frame.assign(w=rng.choice(list("xyz"), 300)), {}
    yield "one column", frame[["y"]], {}
    yield "groups", study.x, study.groups
    gaps = np.where(rng.random(study.x.shape) < 0.1, np.nan, study.x)
    yield "gaps", gaps, study.groups
    stuck = study.x.copy()
    stuck[:, [1, 5]] = 1
    yield "constant sites", stuck, study.groups
    lists = {"interventions": study.role("a"), "outcomes": study.role("y")}
    yield "lists", study.x, lists | {"unit_fields": ew.Subspace(study.basis)}
    yield "one outcome", study.x, study.groups | {"outcomes": [11], "unit_fields": ew.Shared()}
    joint = {"unit_fields": ew.Subspace(study.basis, bound=1), "method": "joint"}
    yield "joint", study.x[:100], study.known | joint


@pytest.mark.parametrize(
    ("data", "arguments"), [pytest.param(d, a, id=n) for n, d, a in awkward_fits()]
)
def test_every_check_answers_or_says_why_not(data, arguments):
    assert_sound(ew.fit(data, **arguments).diagnose())


def test_an_effect_that_nothing_identifies_is_not_checked():
    model = ew.fit(table(), interventions=["a"], outcomes=["y"])
    found = model.diagnose()
    assert "not identified" in found.placebo.verdict
    assert found.prediction.status == "ok"
    with pytest.raises(ValueError, match="not identified"):
        model.diagnose({"a": 1})


@given(st.integers(0, 1000), st.integers(1, 4), st.floats(-8, 8))
def test_slopes_match_least_squares_with_a_dummy_for_each_site(seed, sites, power):
    y, a, v = np.random.default_rng(seed).normal(size=(3, sites, 30))
    y[a > 1.5] = np.nan
    used, dummies = np.isfinite(y).ravel(), np.eye(sites).repeat(30, axis=0)
    design = np.column_stack([a.ravel(), v.ravel(), dummies])[used]
    expected = np.linalg.lstsq(design, y.ravel()[used])[0][0]
    assert regression.slope("", y, [a, v * 10**power, v]).estimate == pytest.approx(expected)


def test_a_loaded_model_gets_the_same_verdicts(tmp_path):
    model, path = ew.fit(table(300), **PLAIN), tmp_path / "model"
    model.save(path)
    assert str(ew.load(path).diagnose()) == str(model.diagnose())
    model.save(path, keep_data=False)
    assert "Model" in ew.load(path)._repr_html_()
    with pytest.raises(ValueError, match="saved without"):
        ew.load(path).diagnose()


def test_slow_mixing_is_reported_with_what_was_done_about_it():
    rng = np.random.default_rng(0)
    a = rng.random((1500, 1)) < 0.5
    agreeing = (rng.random((1500, 1)) < 0.3 + 0.4 * a) ^ (rng.random((1500, 6)) < 0.02)
    roles = {"interventions": [0], "outcomes": {"y": range(1, 7)}, "unit_fields": ew.Shared()}
    model = ew.fit(np.hstack([a, agreeing]), **roles)
    assert "exact sums over 64 states" in model.diagnose().convergence.verdict
    assert model.effect({0: 1}, {0: 0}).estimate == pytest.approx(0.384, abs=0.06)


def test_overlap_gives_each_label_of_a_category_its_own_chance():
    rng, shares = np.random.default_rng(0), {"none": 0.1, "u": 0.3, "v": 0.6}
    frame = table().assign(a=rng.choice(list(shares), 2000, p=list(shares.values())))
    found = ew.fit(frame, **PLAIN).diagnose({"a": "u"}, {"a": "none"}).overlap
    assert found.status == "ok"
    np.testing.assert_allclose(found.by_unit.chance, 0.1 + 0.2 * (frame.a == "none"), atol=0.06)


def test_a_few_cells_that_are_all_covered_are_no_sign_of_wide_intervals():
    zeros = np.zeros((2, 12))
    found = prediction.calibration([HeldOut(zeros, zeros, zeros + DRAWS // 2, zeros, {})])
    assert found.coverage[0.95].estimate == 1
    assert found.coverage[0.95].reach == pytest.approx(1.96 * np.sqrt(0.95 * 0.05 / 24), 1e-3)
    assert "95% intervals are too wide" not in found.verdict


def test_the_checks_compare_the_labels_asked_about_whichever_sorts_first():
    frame = table().assign(a=np.random.default_rng(1).choice(["none", "u", "v"], 2000))
    frame["y"] += 2 * (frame.a != "none") + 0.5 * (frame.a == "u")
    found = ew.fit(frame, **PLAIN).diagnose({"a": "u"}, {"a": "v"})
    first = ew.fit(frame.replace({"a": {"v": "a"}}), **PLAIN).diagnose({"a": "u"}, {"a": "a"})
    assert found.confounding.other.estimate == pytest.approx(0.5, abs=0.15)
    assert found.confounding.other.estimate == pytest.approx(first.confounding.other.estimate)
    assert found.sensitivity.to_erase == pytest.approx(first.sensitivity.to_erase, rel=0.01)
