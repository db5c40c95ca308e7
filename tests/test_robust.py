"""`fit(robust=...)` on tables whose bad rows are known."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import elsewise as ew
import scenarios
from elsewise.data import tables
from elsewise.robust import sample
from robust_scenarios import FIXABLE, contaminated
from scenarios import SPINS, largest_row_error, rmse

SHARED = {"unit_fields": ew.Shared()}


@pytest.mark.parametrize("kind", FIXABLE)
def test_bad_rows_cost_little_more_than_losing_them(kind):
    case = contaminated(kind, 0.15, seed=20)
    model = ew.fit(case.x, robust=True)
    alone = ew.fit(case.x[~case.bad])
    errors = [largest_row_error(each.coupling, case.coupling) for each in (model, alone)]
    assert errors[0] <= 1.5 * errors[1]
    assert model.outliers[case.bad].mean() > (0.3 if kind == "uniform" else 0.8)
    assert model.outliers[~case.bad].mean() < 0.05
    assert f"Outliers: {model.outliers.sum()} of 10000 units" in str(model.summary())


@pytest.mark.parametrize("kind", ["none", "forced pair", "clique of 4"])
def test_what_cannot_be_seen_leaves_the_plain_fit(kind):
    x = contaminated(kind, 0.1 * (kind != "none"), n=4000, p=20).x
    model = ew.fit(x, robust=True)
    assert not model.outliers.any()
    np.testing.assert_allclose(model.coupling, ew.fit(x).coupling, atol=1e-7)


@pytest.mark.parametrize(
    ("support", "strength"),
    [
        (ew.Interval(-1, 1), 0.3),
        (ew.Levels([-1, 0, 1]), 0.15),
        (ew.Levels(np.linspace(-1, 1, 11)), 0.3),
    ],
)
@pytest.mark.parametrize("kind", ["five rows", "reversed"])
def test_other_bounded_supports(support, strength, kind):
    case = contaminated(kind, 0.15, n=5000, p=20, support=support, strength=strength)
    given = {"support": support, "couplings": ew.Graph(case.coupling != 0), "diagonal": False}
    robust, alone, plain = (
        largest_row_error(ew.fit(x, **given, **SHARED, robust=flag).coupling, case.coupling)
        for x, flag in ((case.x, True), (case.x[~case.bad], False), (case.x, False))
    )
    assert robust < min(1.5 * alone, 0.7 * plain)


@pytest.mark.parametrize("size", [15, 1e4, 1e30])
@pytest.mark.parametrize("columns", [[1], [0, 1], [0, 1, 2, 3, 4]])
def test_wild_real_values_touch_neither_the_scale_nor_the_effect(size, columns):
    x, given = scenarios.proxies(1, n=3000)
    bad = np.arange(len(x)) < 300
    alone = ew.fit(x[~bad], **given).effect({0: 1}, {0: 0})
    x[np.ix_(bad, columns)] += size * (-1) ** np.array(columns)
    model = ew.fit(x, **given, robust=True)
    effect = model.effect({0: 1}, {0: 0})
    assert model.outliers[bad].all()
    assert model.outliers[~bad].mean() < 0.003
    assert effect.estimate == pytest.approx(alone.estimate, abs=0.01)
    assert effect.se == pytest.approx(alone.se, rel=0.1)
    assert np.isfinite(model.counterfactual({0: 1}).mean).all()


def test_a_large_confounder_is_no_outlier():
    x, given = scenarios.proxies(1)
    x[:20] += np.linspace(-15, 15, 20)[:, None] * [1, 1.5, 1, 1, 1]
    x[20, 1] += 15
    assert ew.fit(x, **given, robust=True).outliers[:21].tolist() == [False] * 20 + [True]


@pytest.mark.parametrize(("n", "p", "most"), [(30_000, 12, 0), (2000, 40, 0.005)])
@pytest.mark.parametrize(
    "draw", [lambda r, n: 3 * r.normal(size=n), lambda r, n: r.choice([-1, 1.5], n)]
)
def test_peaks_and_classes_that_a_confounder_makes_are_kept(draw, n, p, most):
    rng = np.random.default_rng(0)
    x = rng.logistic(size=(n, p)) < draw(rng, n)[:, None]
    marked = ew.fit(x, unit_fields=ew.Subspace(np.ones((p, 1))), robust=True).outliers
    assert marked.mean() <= most


def test_a_rare_intervention_with_a_huge_effect_is_no_outlier():
    rng = np.random.default_rng(0)
    v, a = rng.normal(size=3000), rng.random(3000) < 0.05
    frame = pd.DataFrame({"v": v, "a": a, "y": 200 * a + v + rng.normal(size=3000)})
    frame.loc[:29, "y"] += 50
    model = ew.fit(frame, interventions=["a"], outcomes=["y"], **SHARED, robust=True)
    assert model.outliers[:30].all()
    assert model.outliers[30:].sum() < 5
    assert model.effect({"a": 1}, {"a": 0}).estimate == pytest.approx(200, abs=0.3)


def test_clean_units_keep_their_counterfactuals():
    study = scenarios.chain(1500, support=ew.Interval(-1, 1))
    x, rng = study.x.copy(), np.random.default_rng(0)
    x[:150] = rng.uniform(-1, 1, (3, 24))[rng.integers(3, size=150)]
    truth, model = study.true_means(1, chains=8)[150:], ew.fit(x, **study.known, robust=True)
    errors = [
        rmse(each.counterfactual({"a": 1}).mean[150:], truth)
        for each in (model, ew.fit(study.x, **study.known))
    ]
    assert errors[0] < 1.03 * errors[1]
    assert np.array_equal(model.outliers, np.arange(1500) < 150)
    assert model.unit_field.shape == x.shape
    assert len(model.effect({"a": 1}, {"a": -1}).by_unit) == 1350


def mixed_table(n=3000):
    rng = np.random.default_rng(1)
    region, age = rng.choice(list("abcd"), n), rng.normal(40, 9, n)
    dose = rng.random(n) < expit((age - 40) / 9 + (region == "a"))
    spend = 2 * dose + age / 10 + (region == "b") + rng.normal(size=n)
    visits = rng.poisson(1, n) * (rng.random(n) < 0.4)
    frame = pd.DataFrame(
        {"region": region, "age": age, "visits": visits, "dose": dose, "spend": spend}
    )
    frame.loc[:99, "spend"] = 999
    frame.iloc[100:200] = frame.iloc[[200] * 100]
    return frame, {"interventions": ["dose"], "outcomes": ["spend"], **SHARED, "robust": True}


def test_categories_counts_and_missing_cells():
    frame, given = mixed_table()
    frame.loc[::10, "age"] = np.nan
    frame.loc[5::20, "region"] = None
    model = ew.fit(frame, **given)
    assert model.outliers[:100].all()
    assert model.outliers[100:200].mean() > 0.8
    assert model.outliers[201:].mean() < 0.01
    assert model.effect({"dose": 1}, {"dose": 0}).estimate == pytest.approx(2, abs=0.15)
    assert model.impute()["age"].notna().all()


def test_the_users_units_change_nothing():
    frame, given = mixed_table()
    model = ew.fit(frame, **given)
    other = ew.fit(frame.assign(spend=frame.spend * 100 + 1e6, age=frame.age / 365), **given)
    assert np.array_equal(model.outliers, other.outliers)
    effects = [each.effect({"dose": 1}, {"dose": 0}).estimate for each in (model, other)]
    assert 100 * effects[0] == pytest.approx(effects[1], rel=1e-6)


@pytest.mark.parametrize("most_rows", [50_000, 4000])
def test_neither_order_nor_partition_matters(most_rows, monkeypatch):
    monkeypatch.setattr(sample, "_MOST_ROWS", most_rows)
    x = contaminated("reversed", 0.1, n=8000, p=24).x
    x[:400] = x[0]
    model, order = ew.fit(x, robust=True), np.random.default_rng(0).permutation(len(x))
    monkeypatch.setattr(tables, "_LEAST_BLOCK_ROWS", 777)
    monkeypatch.setattr(tables, "_BLOCK_CELLS", 1)
    other = pickle.loads(pickle.dumps(ew.fit(x[order], robust=True)))
    assert model.outliers[:400].all()
    assert 0.12 < model.fitted.contamination.set_aside / len(x) < 0.19
    assert np.array_equal(model.outliers[order], other.outliers)
    np.testing.assert_allclose(model.coupling, other.coupling, atol=1e-7)


def test_the_joint_method_and_the_screening_loss():
    study = scenarios.chain(400, periods=5)
    x = np.vstack([study.x, np.tile(np.arange(15) % 2 * 2 - 1, (40, 1))])
    given = study.known | {"unit_fields": ew.Subspace(study.basis, bound=1), "loss": "screening"}
    model = ew.fit(x, **given, method="joint", robust=True)
    assert np.array_equal(model.outliers, np.arange(440) >= 400)
    np.testing.assert_allclose(
        model.coupling, ew.fit(study.x, **given, method="joint").coupling, atol=1e-4
    )


def test_a_bound_limits_what_is_set_aside():
    x = np.random.default_rng(0).normal(size=(2000, 3))
    x[:200, 0] = np.geomspace(20, 1e4, 200)
    assert ew.fit(x, robust=0.1).outliers[:200].all()
    with pytest.warns(UserWarning, match="Raise the bound"):
        model = ew.fit(x, robust=0.05)
    assert model.outliers[100:200].all()
    assert model.outliers.sum() <= 120
    assert "bound" in str(model.summary())


@pytest.mark.parametrize("share", [0.55, 0.7, 0.95])
@pytest.mark.parametrize("support", [SPINS, ew.Interval(-1, 1)])
def test_most_of_the_data_cannot_be_set_aside(share, support):
    x = contaminated("all ones", share, n=3000, p=20, support=support).x
    with pytest.raises(ValueError, match="Most of the data"):
        ew.fit(x, robust=True)


def test_refusals():
    x = np.random.default_rng(0).normal(size=(50, 3))
    for robust in (0.5, 1, -0.1, np.nan):
        with pytest.raises(ValueError, match="one half"):
            ew.fit(x, robust=robust)
    with pytest.raises(TypeError, match="robust"):
        ew.fit(x, robust="yes")
    with pytest.raises(ValueError, match="robust=True"):
        _ = ew.fit(x).outliers
    with pytest.raises(ValueError, match="2000 columns"):
        ew.fit(np.random.default_rng(0).normal(size=(10, 2001)), robust=True)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(20, 300), st.integers(1, 12), st.integers(0, 999))
def test_small_clean_tables_of_any_shape_are_left_nearly_whole(n, p, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    x = np.where(rng.random(p) < 0.4, x > 0, x)
    model = ew.fit(np.c_[x, np.ones(n)], **SHARED, robust=True)
    assert model.outliers.sum() <= 1 + 0.02 * n


@pytest.mark.parametrize(("strength", "verdict"), [(0.1, "meets"), (0.17, "does not meet")])
def test_width_is_on_the_unit_interval_whatever_the_coding(strength, verdict):
    case = contaminated("none", 0, n=5000, p=10, strength=strength)
    spins, coded = ew.fit(case.x, **SHARED), ew.fit(3 + 5 * (case.x > 0), **SHARED)
    assert spins.width == pytest.approx(2 * np.abs(spins.coupling).sum(axis=1).max())
    assert coded.width == pytest.approx(spins.width)
    assert f"{verdict} Dobrushin" in str(coded.summary())


def test_an_unbounded_model_has_no_finite_width():
    model = ew.fit(scenarios.proxies(1, n=300)[0], **SHARED)
    assert model.width == np.inf
    assert "Dobrushin" not in str(model.summary())


def adjusted_table(shape=lambda z: z, noise=lambda rng, n: rng.normal(size=n), n=3000):
    """Five covariates of some shape, a treatment, and an outcome that it raises by one."""
    rng = np.random.default_rng(0)
    v = shape(0.8 * rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, 5)))
    a = rng.random(n) < expit(v[:, 0] - v[:, 0].mean())
    x = np.column_stack([v, a, a + v[:, 0] + v[:, 1] + noise(rng, n)])
    return x, {"interventions": [5], "outcomes": [6], **SHARED}


@pytest.mark.parametrize(
    "tails",
    [
        {"shape": np.exp},
        {"shape": lambda z: np.floor(np.exp(z))},
        {"noise": lambda rng, n: rng.lognormal(size=n)},
        {"noise": lambda rng, n: rng.standard_t(3, n)},
    ],
)
def test_a_long_tail_is_kept_and_a_heap_beyond_it_is_not(tails):
    x, given = adjusted_table(**tails)
    assert ew.fit(x, **given, robust=True).outliers.mean() < 0.02
    x[:150, 0] = x[150:300, 6] = 999
    marked = ew.fit(x, **given, robust=True).outliers
    assert marked[:300].all()
    assert marked[300:].mean() < 0.02


def test_point_masses_and_the_people_at_them_are_kept():
    rng, n = np.random.default_rng(0), 2500
    skill = rng.normal(size=n)
    idle = skill[:, None] + 0.5 * rng.normal(size=(n, 3)) < -1.3
    pay = np.exp(skill[:, None] / 2 + rng.normal(0, 0.3, (n, 3))) * ~idle
    trained = rng.random(n) < np.where(idle[:, :2].all(axis=1), 0.7, 0.02)
    x = np.column_stack([trained, pay, idle[:, :2], skill + rng.normal(size=n)])
    model = ew.fit(x, interventions=[0], outcomes=[3], **SHARED, robust=True)
    assert model.outliers[trained].mean() < 0.02
    assert model.outliers.mean() < 0.02


@pytest.mark.parametrize("described", [True, False])
def test_a_heap_is_kept_only_if_other_columns_predict_it(described):
    x, given = adjusted_table()
    heap = x[:, 3] + x[:, 4] > 2 if described else np.arange(3000) < 400
    x[heap, 2] = 15
    marked = ew.fit(x, **given, robust=True).outliers
    assert marked[heap].mean() == pytest.approx(1 - described, abs=0.01)
    assert marked[~heap].mean() < 0.01


def test_wild_values_among_the_treated_alone_are_found_and_summarised():
    x, given = adjusted_table()
    bad = (x[:, 5] == 1) & (np.arange(3000) < 600)
    x[bad, 6] += 12
    summary = str(ew.fit(x, **given, robust=True).summary())
    marked, treated = map(int, re.search(r"(\d+) of the (\d+) with 5 = 1, and", summary).groups())
    assert treated == x[:, 5].sum()
    assert marked == pytest.approx(bad.sum(), abs=5)
    plain = ew.fit(x, **given).effect({5: 1}, {5: 0}).estimate
    assert re.search(f"unscreened +{plain:.4g} ", summary)


def test_a_missing_cell_does_not_hide_a_wild_outcome():
    x, given = adjusted_table()
    x[:, 2:5][np.random.default_rng(1).random((3000, 3)) < 0.4] = np.nan
    x[:150, 6] += 8 * x[:150, 5]
    model, bad = ew.fit(x, **given, robust=True), (np.arange(3000) < 150) & (x[:, 5] == 1)
    assert model.outliers[bad].mean() > 0.95
    assert model.outliers[~bad].mean() < 0.005
    assert model.effect({5: 1}, {5: 0}).estimate == pytest.approx(1, abs=0.12)
