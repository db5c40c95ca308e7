"""`fit_panel(robust=...)` on panels whose bad units are known."""

import numpy as np
import pytest

import elsewise as ew
import panel_scenarios
from elsewise.data import panel as reading
from elsewise.robust import panel as screening
from robust_scenarios import WILD, wild_while_treated

ROLES = {"unit": "unit", "time": "time", "outcomes": ["y"], "interventions": ["a"]}
STUDY = panel_scenarios.feedback(0, units=1000)


def fit(frame, **given):
    return ew.fit_panel(frame, **ROLES, **{"lags": 1, "factors": 0, "robust": True} | given)


def effect(model, **given):
    return model.effect({"a": 1}, {"a": 0}, start=5, **given).estimate


@pytest.mark.parametrize("kind", WILD)
def test_wild_outcomes_while_treated(kind):
    frame, bad = wild_while_treated(STUDY.frame, kind)
    model, alone = fit(frame), fit(frame[~bad[frame["unit"]]], robust=False)
    assert effect(model) == pytest.approx(effect(alone), rel=0.03)
    assert effect(model, data=frame) == pytest.approx(effect(model))
    assert model.outliers[bad].mean() > 0.8
    assert model.outliers[~bad].sum() <= 2
    assert f"Outliers: {model.outliers.sum()} of 1000 units" in str(model.summary())
    assert np.isfinite(model.counterfactual({"a": 1}).mean).all()


@pytest.mark.parametrize(
    "study",
    [
        STUDY,
        panel_scenarios.feedback(1, units=500, periods=20, combined=True),
        panel_scenarios.staggered(1, units=200),
        panel_scenarios.binary_feedback(1, units=1000),
        panel_scenarios.common_date(1),
    ],
)
def test_clean_panels_are_left_whole(study):
    model = fit(study.frame)
    assert not model.outliers.any()
    assert model.same_period == pytest.approx(fit(study.frame, robust=False).same_period, rel=1e-3)


def test_a_large_confounder_or_a_lone_strong_effect_is_no_outlier():
    frame = STUDY.frame.copy()
    frame.loc[frame["unit"] == 0, "y"] += 25
    assert not fit(frame).outliers.any()
    frame = panel_scenarios.common_date(1).frame
    frame["y"] += 3 * frame["a"] * (frame["time"] - 19)
    assert not fit(frame).outliers.any()


def adopters(treated=60, units=200, periods=14):
    rng = np.random.default_rng(0)
    a = np.arange(periods)[:, None] >= np.where(
        np.arange(units) < treated, rng.integers(5, 11, units), periods
    )
    y = a + rng.normal(size=units) + rng.normal(size=a.shape)
    return panel_scenarios.long_table(y=y, a=a * 1.0)


@pytest.mark.parametrize(("treated", "effect"), [(1, 1e4), (60, 15)])
def test_a_large_lasting_effect_is_no_outlier(treated, effect):
    frame = adopters(treated)
    frame["y"] += effect * frame["a"] * (frame["unit"] == 0)
    assert not fit(frame).outliers.any()


def test_a_lone_treated_unit_is_kept_though_the_screen_s_sample_misses_it(monkeypatch):
    monkeypatch.setattr(screening, "_SAMPLE_CELLS", 0)
    monkeypatch.setattr(screening, "_LEAST_SAMPLE", 40)
    frame = adopters(1)
    assert not fit(frame.assign(y=frame["y"] + 100 * frame["a"])).outliers[0]


def test_wild_treated_outcomes_mark_a_unit_and_leave_the_untreated_cells_to_the_fit():
    frame = adopters()
    frame.loc[frame["unit"] == 199, "y"] *= 30
    wild = frame["a"] * (frame["unit"] < 4) * np.random.default_rng(1).normal(0, 50, len(frame))
    models = fit(frame), fit(frame.assign(y=frame["y"] + wild))
    assert [np.flatnonzero(m.outliers).tolist() for m in models] == [[199], [0, 1, 2, 3, 199]]
    seen = []
    for fitted in (model.fitted for model in models):
        (grid,) = fitted.panel.grids.map(fitted.screen.weighed).collect()
        assert np.nanmax(np.abs(grid.values[0])) < 5
        seen.append(fitted.encoder.decode(grid.values[0][grid.values[1] < 0], np.array([0])))
    np.testing.assert_allclose(*seen, atol=1e-9)
    summary = str(models[1].summary())
    assert "4 of the 60 with a = 1 at some time, and 1 of the other 140" in summary
    plain = fit(frame.assign(y=frame["y"] + wild), robust=False).same_period
    assert float(summary.split("unscreened")[1].split()[0]) == pytest.approx(plain, rel=0.01)


def test_units_of_very_unequal_size_are_all_fitted():
    frame = adopters()
    frame["y"] += 5 * np.random.default_rng(2).lognormal(0, 1.3, 200)[frame["unit"]]
    assert fit(frame).fitted.engine.units >= 198


def test_stuck_sensors_pasted_units_and_wild_covariates():
    frame = STUDY.frame.assign(v=np.random.default_rng(0).normal(size=len(STUDY.frame)))
    frame.loc[frame["unit"] < 20, "y"] = 1.5
    frame.loc[frame["unit"].between(20, 39), "y"] = np.tile(frame["y"][-12:], 20)
    frame.loc[12 * 40, "v"] = 1e9
    marked = np.flatnonzero(fit(frame, covariates=["v"]).outliers)
    assert marked.tolist() == [*range(41), 999]


@pytest.mark.parametrize("bots", [50, 200])
def test_bots_among_binary_outcomes(bots):
    frame = panel_scenarios.binary_feedback(0, units=1000).frame
    rows = frame["unit"] < bots
    frame.loc[rows, "y"] = frame.loc[rows, "a"] = frame["time"][rows] % 2
    model = fit(frame)
    assert model.outliers[:bots].all()
    assert model.outliers[bots:].mean() < 0.01
    assert effect(model) == pytest.approx(effect(fit(frame[~rows], robust=False)), rel=0.03)


def test_neither_order_nor_partition_nor_units_matter(monkeypatch):
    frame, _ = wild_while_treated(STUDY.frame, "plus 10")
    frame = frame[frame["unit"] <= 768].sample(frac=0.9, random_state=0)
    frame.loc[frame["unit"] == 768, "y"] = 1e9  # Alone in the last of the small blocks.
    model = fit(frame)
    monkeypatch.setattr(reading, "_BLOCK_CELLS", 1)
    other = fit(frame.assign(y=100 * frame["y"] - 7).sort_index())
    assert np.array_equal(model.outliers, other.outliers)
    assert effect(other) == pytest.approx(100 * effect(model), rel=1e-6)


def test_refusals():
    with pytest.raises(ValueError, match="one half"):
        fit(STUDY.frame, robust=0.5)
    with pytest.raises(ValueError, match="robust=True"):
        _ = fit(STUDY.frame, robust=False).outliers
    frame = STUDY.frame.copy()
    frame.loc[frame["unit"] < 600, "y"] = 0.0
    with pytest.raises(ValueError, match="Most of the data"):
        fit(frame)


def test_a_long_tail_of_responses_is_no_contamination():
    frame = STUDY.frame.copy()
    frame["y"] += 3 * frame["a"] * np.random.default_rng(0).lognormal(size=1000)[frame["unit"]]
    model = fit(frame)
    assert model.outliers.mean() < 0.01
    assert model.same_period == pytest.approx(fit(frame, robust=False).same_period, rel=0.1)
