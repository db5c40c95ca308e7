"""Coefficients against least squares, logistic regression and known truths, and in tables."""

import dask.dataframe as dd
import maketables
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import elsewise as ew
import panel_scenarios
from studies import LONG, long

PLAIN = {"interventions": "a", "outcomes": "y", "unit_fields": ew.Shared()}


def table(n=4000):
    rng = np.random.default_rng(0)
    v = rng.normal(size=n)
    a = 1.0 * (rng.random(n) < expit(v))
    return pd.DataFrame({"v": 10 * v, "a": a, "y": 3 * (a - v + rng.normal(size=n) * (1 + a))})


def test_plain_adjustment_has_the_coefficients_and_robust_errors_of_least_squares():
    frame = table()
    found = ew.fit(frame, **PLAIN).coefficients
    assert list(found.columns) == ["outcome", "term", "estimate", "se", "lower", "upper"]
    assert list(found["term"]) == ["v", "a"]
    design = frame[["v", "a"]].assign(constant=1).to_numpy()
    weights = np.linalg.pinv(design)
    slopes = weights @ frame["y"]
    errors = np.linalg.norm(weights * (frame["y"] - design @ slopes).to_numpy(), axis=1)
    assert_allclose(found["estimate"], slopes[:2], rtol=0.02)
    assert_allclose(found["se"], errors[:2], rtol=0.05)


def test_a_yes_or_no_has_log_odds():
    frame = table(20_000)
    chance = expit(frame["a"] - frame["v"] / 20)
    found = ew.fit(frame.assign(y=np.random.default_rng(1).random(20_000) < chance), **PLAIN)
    rows = found.coefficients
    assert (np.abs(rows["estimate"] - [-0.05, 1]) < 3 * rows["se"]).all()
    assert (rows["se"] < [0.003, 0.05]).all()


def test_a_model_with_no_identified_effect_has_none():
    with pytest.raises(ValueError, match="not identified"):
        _ = ew.fit(table(300), interventions="a", outcomes="y").coefficients
    with pytest.raises(ValueError, match="see `coupling`"):
        _ = ew.fit(table(300)).coefficients


@pytest.mark.parametrize("binary", [False, True])
def test_a_panels_intervals_cover(binary):
    simulate = panel_scenarios.binary_feedback if binary else panel_scenarios.feedback
    scores = []
    for seed in range(30):
        frame = simulate(seed, units=300, periods=8).frame
        frame["v"] = 5 * np.random.default_rng([1, seed]).normal(size=len(frame))
        roles = LONG | {"unit": "unit", "time": "time", "lags": 1, "factors": 0}
        found = ew.fit_panel(frame, **roles).coefficients.set_index("term").loc[["a", "v"]]
        scores.append((found["estimate"] - [0.8 if binary else 1, 0]) / found["se"])
    assert (np.abs(np.mean(scores, axis=0)) < 1).all()
    assert_allclose(np.std(scores, axis=0), 1, atol=0.35)


def test_a_panels_are_the_same_from_any_table_or_file(tmp_path):
    frame, roles = long(200), LONG | {"lags": 1, "factors": 0}
    model = ew.fit_panel(frame, **roles)
    expected = model.coefficients.set_index("term")
    assert expected.loc["v", "estimate"] == pytest.approx(0.5, abs=0.1)
    model.save(tmp_path / "model", keep_data=False)
    others = [ew.fit_panel(f, **roles) for f in (pl.from_pandas(frame), dd.from_pandas(frame, 2))]
    assert isinstance(others[0].coefficients, pl.DataFrame)
    for other in *others, ew.load(tmp_path / "model"):
        assert_allclose(other.coefficients["se"], expected["se"], rtol=1e-4)


@pytest.mark.parametrize("kind", ["tex", "gt", "docx"])
def test_models_and_effects_share_a_table(kind):
    panel, model = ew.fit_panel(long(), **LONG), ew.fit(table(300), **PLAIN)
    effect = model.effect({"a": 1}, {"a": 0})
    found = maketables.ETable([panel, model, effect], coef_fmt="b:.3f (se:.3f)", model_stats=["N"])
    written = found.make(type=kind)
    if kind == "docx":
        written = " ".join(cell.text for row in written.tables[0].rows for cell in row.cells)
    text = written.as_raw_html() if kind == "gt" else written
    row = panel.coefficients.set_index("term").loc["a"]
    for figure in row["estimate"], row["se"], effect.estimate, effect.se:
        assert f"{figure:.3f}" in text
    assert "300" in text


def test_a_table_s_own_words_survive_latex_and_labels_reach_every_name():
    frame = long(100).rename(columns={"a": "R&D"})
    frame["half"], frame["z"] = frame["id"] % 2, np.random.default_rng(1).normal(size=len(frame))
    roles = LONG | {"interventions": "R&D", "outcomes": ["y", "z"], "strata": "half"}
    model = ew.fit_panel(frame, **roles)
    names = model.__maketables_coef_table__.index
    labels = {name: name.replace("&", r"\&") for name in names}
    text = maketables.ETable([model], labels=labels).make(type="tex")
    assert r"R\&D (on z) &" in text
    assert r"half $\times$ t &" in text
    assert "R&D" not in text
