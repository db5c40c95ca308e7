"""Missing cells in `fit`, `impute` and what-ifs."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit

import elsewise as ew
import scenarios
from elsewise.data import tables

PLAIN = {"interventions": [1], "outcomes": [2], "unit_fields": ew.Shared()}


def hide(x, share, seed=0):
    return np.where(np.random.default_rng(seed).random(x.shape) < share, np.nan, x)


def study(n, seed=0):
    """A covariate, a yes-or-no treatment whose effect is 1, and an outcome."""
    rng = np.random.default_rng(seed)
    v = rng.normal(size=n)
    a = rng.random(n) < expit(0.8 * v)
    return np.column_stack([v, a, a + 1.5 * v + rng.normal(size=n)])


def test_imputations_are_the_gaussian_conditional_means():
    covariance = 0.7 ** np.abs(np.subtract.outer(range(5), range(5)))
    x = hide(np.random.default_rng(0).multivariate_normal([3] * 5, covariance, 6000), 0.25)
    before = x.copy()
    filled = ew.fit(x).impute()
    expected = x.copy()
    for row in expected[:500]:
        gap = np.isnan(row)
        slopes = np.linalg.solve(covariance[~gap][:, ~gap], covariance[~gap][:, gap])
        row[gap] = 3 + (row[~gap] - 3) @ slopes
    assert scenarios.rmse(filled[:500], expected[:500]) < 0.035
    np.testing.assert_array_equal(filled[~np.isnan(x)], x[~np.isnan(x)])
    np.testing.assert_array_equal(x, before)


def test_cells_missing_because_of_the_outcome_do_not_bias_the_effect():
    x = study(20_000)
    x[np.random.default_rng(1).random(len(x)) < expit(2 * x[:, 2] - 2), 0] = np.nan
    whole = x[~np.isnan(x).any(axis=1)]
    assert abs(ew.fit(whole, **PLAIN).effect({1: 1}, {1: 0}).estimate - 1) > 0.15
    assert ew.fit(x, **PLAIN).effect({1: 1}, {1: 0}).estimate == pytest.approx(1, abs=0.07)


def test_standard_errors_match_the_spread_of_estimates():
    fits = (ew.fit(hide(study(500, seed), 0.3, seed + 99), **PLAIN) for seed in range(40))
    effects = [fit.effect({1: 1}, {1: 0}) for fit in fits]
    se = np.mean([effect.se for effect in effects])
    assert se == pytest.approx(np.std([effect.estimate for effect in effects]), rel=0.2)
    assert se > 1.3 * ew.fit(study(500), **PLAIN).effect({1: 1}, {1: 0}).se


def test_the_graph_survives_a_fifth_missing():
    x, _, coupling = scenarios.hidden_graph()
    whole, holed = (
        scenarios.largest_row_error(ew.fit(table).coupling, coupling) for table in (x, hide(x, 0.2))
    )
    assert holed < 1.6 * whole


@pytest.mark.parametrize("support", [None, {2: ew.Interval(-12, 12)}])
def test_intervals_widen_and_cover(support):
    x = study(3000)
    model = ew.fit(hide(x, 0.1), **PLAIN, support=support)
    new = x[:400].copy()
    new[200:, 0] = np.nan
    what_if = model.counterfactual({1: 1}, data=new)
    lower, upper = (end[:, 0] for end in what_if.interval(0.9))
    assert (upper - lower)[200:].mean() > 1.2 * (upper - lower)[:200].mean()
    fresh = 1 + 1.5 * x[200:400, 0] + np.random.default_rng(5).normal(size=(20, 200))
    assert np.mean((lower[200:] < fresh) & (fresh < upper[200:])) == pytest.approx(0.9, abs=0.03)
    draws = what_if.sample(100)
    assert draws.std(axis=0)[200:].mean() > 1.2 * draws.std(axis=0)[:200].mean()


def test_effect_on_the_treated_counts_an_unknown_treatment_by_its_chance():
    x = study(3000)
    x[::2, 1] = np.nan
    model = ew.fit(x, **PLAIN)
    treated, everyone = model.effect("observed", {1: 0}), model.effect({1: 1}, {1: 0})
    assert treated.estimate == pytest.approx(everyone.estimate, rel=0.01)


def test_repeated_rows_get_draws_of_their_own():
    coupling = 0.3 * (1 - np.eye(3))
    x = ew.sample(np.zeros((40_000, 3)), coupling, scenarios.SPINS, sweeps=20)
    found = ew.fit(hide(x, 0.3), unit_fields=ew.Shared()).coupling
    np.testing.assert_allclose(found, coupling, atol=0.015)


def test_faint_edges_are_added_only_where_they_predict():
    rng = np.random.default_rng(0)
    faint = np.triu(rng.normal(0, 0.035, (40, 40)), 1)
    x = ew.sample(np.zeros((1000, 40)), faint + faint.T, scenarios.SPINS)
    holed = hide(x, 0.1, 1)
    model = ew.fit(holed)
    plain = model.fitted.encoder.decode(model.fitted.rows.collect()[0].x, np.arange(40))
    assert scenarios.rmse(model.impute(), x) < 0.99 * scenarios.rmse(plain, x)
    assert (
        ew.fit(hide(scenarios.hidden_graph(n=3000, p=12, spread=0)[0], 0.1)).fitted.imputing is None
    )


def mixed_frame(n=800):
    rng = np.random.default_rng(0)
    kind = rng.integers(0, 3, n)
    frame = pd.DataFrame(
        {
            "kind": np.array(["red", "green", "blue"])[kind],
            "size": 4.0 * kind + rng.normal(size=n),
            "member": np.where(rng.random(n) < expit(kind - 1), "yes", "no"),
            "visits": pd.array(rng.poisson(3 + kind), "Int64"),
            "site": 7.0,
        },
        index=rng.permutation(n),
    )
    return frame, frame.mask(rng.random(frame.shape) < 0.1)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_every_library_gets_the_same_table_back(convert):
    frame, holed = mixed_frame()
    filled = ew.fit(holed).impute()
    assert filled.index.equals(frame.index)
    assert not filled.isna().any(axis=None)
    told = holed["kind"].isna() & holed["size"].notna()
    assert (filled["kind"] == frame["kind"])[told].mean() > 0.9
    assert filled["member"][holed["member"].isna()].between(0.1, 0.9).all()
    assert (filled["site"] == 7).all()
    table = convert(holed.reset_index(drop=True))
    other = ew.fit(table).impute()
    assert type(other) is type(table)
    pd.testing.assert_frame_equal(
        pl.DataFrame(other).to_pandas(), filled.reset_index(drop=True), check_dtype=False
    )


def test_results_do_not_depend_on_order_or_blocks(monkeypatch):
    x = hide(study(900).round(), 0.2)
    order = np.random.default_rng(0).permutation(len(x))
    first = ew.fit(x, **PLAIN)
    monkeypatch.setattr(tables, "_BLOCK_CELLS", 0)
    monkeypatch.setattr(tables, "_LEAST_BLOCK_ROWS", 128)
    second = ew.fit(x[order], **PLAIN)
    np.testing.assert_allclose(second.impute(), first.impute()[order], atol=1e-6)
    one, two = (model.effect({1: 1}, "observed") for model in (first, second))
    np.testing.assert_allclose([one.estimate, one.se], [two.estimate, two.se], atol=1e-6)


def test_a_robust_fit_takes_missing_cells():
    effect = ew.fit(hide(study(3000), 0.1), **PLAIN, robust=True).effect({1: 1}, {1: 0})
    assert effect.estimate == pytest.approx(1, abs=0.15)


def test_what_cannot_be_filled_is_refused_by_name():
    x = hide(study(200), 0.1)
    with pytest.raises(ValueError, match=r"Column 0 is missing in row \d+.*condition_on"):
        ew.fit(x, **PLAIN, condition_on=[0])
    with pytest.raises(ValueError, match="joint method cannot work with missing cells"):
        ew.fit(x, unit_fields=ew.Box(1.0))
    with pytest.raises(ValueError, match="Column 3 has no observed value"):
        ew.fit(np.c_[x, np.full(200, np.nan)])
    with pytest.raises(ValueError, match="Column 3 is a repeated copy of 0"):
        ew.fit(np.c_[x, hide(3 * study(200)[:, :1] + 1, 0.2, 1)])
    x[:100, 1] = x[100:, 2] = np.nan
    with pytest.raises(ValueError, match="never observed together"):
        ew.fit(x, **PLAIN)


@pytest.mark.parametrize("column", [0, 2])
def test_a_column_seen_under_one_intervention_alone_is_refused(column):
    x = np.random.default_rng(0).normal(size=(300, 3))
    x[:, 1] = x[:, 1] > 0
    x[x[:, 1] == 1, column] = np.nan
    with pytest.raises(ValueError, match=f"Intervention 1 never varies where {column} is observed"):
        ew.fit(x, interventions=[1], outcomes=[2], unit_fields=ew.Shared())


def test_one_missing_cell_does_not_move_the_effect_of_a_heavy_tailed_outcome():
    x = study(3000)
    x[:150, 2] += 8 * x[:150, 1]
    slope = np.linalg.lstsq(np.c_[np.ones(3000), x[:, :2]], x[:, 2])[0][2]
    x[-1, 0] = np.nan
    assert ew.fit(x, **PLAIN).effect({1: 1}, {1: 0}).estimate == pytest.approx(slope, abs=0.015)
