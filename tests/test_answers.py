"""Counterfactuals and effects of one-row models, against known truths."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import elsewise as ew
import scenarios
import twins

ALL, NONE = {"a": 1}, {"a": -1}
PLAIN = {"interventions": ["a"], "outcomes": ["y"], "unit_fields": ew.Shared()}


@pytest.fixture(scope="module")
def study():
    return scenarios.chain(3000, seed=7)


@pytest.fixture(scope="module")
def model(study):
    return ew.fit(study.x, **study.groups)


def linear_table(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    v = rng.normal(size=n)
    a = v + rng.normal(size=n)
    return pd.DataFrame({"v": v, "a": a, "y": 2 * a - v + rng.normal(size=n) * (1 + np.abs(a))})


@pytest.mark.parametrize(
    ("simulate", "options", "coupling_error", "error"),
    [
        (scenarios.chain, {}, 0.015, 0.27),
        (scenarios.chain, {"support": ew.Interval(-1, 1)}, 0.035, 0.14),
        (scenarios.chain, {"n": 500, "periods": 100, "strength": 2.5}, 0.015, 0.095),
        (scenarios.network, {}, 0.015, 0.18),
    ],
)
def test_known_structure_meets_its_targets(simulate, options, coupling_error, error):
    errors = []
    # With 500 units the error varies by 5% between seeds, so small studies are averaged.
    for seed in range(4 if "n" in options else 1):
        study = simulate(seed=seed, **options)
        model = ew.fit(study.x, **study.known)
        assert np.abs(model.coupling - study.coupling).max() <= coupling_error
        errors.append(scenarios.rmse(model.counterfactual(ALL).mean, study.true_means(1, 100)))
    assert np.mean(errors) <= error


def test_groups_alone_identify_the_effect(study, model):
    truth = study.true_means(1) - study.true_means(-1)
    effect = model.effect(ALL, NONE)
    assert abs(effect.estimate - truth.mean()) < 3 * effect.se < 0.15
    units, sites = effect.by_unit, effect.by_time
    assert ((units.lower < truth.mean(axis=1)) & (truth.mean(axis=1) < units.upper)).mean() > 0.9
    assert ((sites.lower < truth.mean(axis=0)) & (truth.mean(axis=0) < sites.upper)).sum() >= 7
    difference = model.counterfactual(ALL).mean - model.counterfactual(NONE).mean
    assert_allclose(
        [units.estimate.mean(), sites.estimate.mean(), effect.estimate], difference.mean()
    )


def test_means_and_draws_agree_with_enumeration_at_the_fit():
    study = scenarios.chain(200, 4, seed=2)
    model = ew.fit(study.x, **study.known | {"unit_fields": ew.Shared()})
    y, planned = study.role("y"), study.x.copy()
    planned[:, study.role("a")], planned[:, y] = 1, 0
    fields = model.unit_field[:, y] + 2 * planned @ model.coupling[:, y]
    block, supports = model.coupling[np.ix_(y, y)], [scenarios.SPINS] * 4
    laws = [twins.enumerate_states(field, block, supports) for field in fields]
    what_if = model.counterfactual(ALL)
    assert_allclose(what_if.mean, [chances @ states for states, chances in laws], atol=0.025)
    draws = what_if.sample(4000)[:, 0]
    counts = [(draws == state).all(axis=1).sum() for state in laws[0][0]]
    assert stats.chisquare(counts, 4000 * laws[0][1]).pvalue > 1e-3


def test_plain_adjustment_is_least_squares_with_a_robust_error():
    table = linear_table()
    design = np.column_stack([np.ones(len(table)), table.a, table.v])
    weights = np.linalg.pinv(design)
    residuals = table.y - design @ weights @ table.y
    effect = ew.fit(table, **PLAIN).effect({"a": 1}, {"a": 0})
    assert_allclose(effect.estimate, weights[1] @ table.y, rtol=1e-7)
    assert_allclose(effect.se, np.linalg.norm(weights[1] * residuals), rtol=0.005)


def test_standard_errors_match_the_spread_over_samples():
    studies = (scenarios.chain(800, 4, seed=seed) for seed in range(60))
    effects = [ew.fit(study.x, **study.known).effect(ALL, NONE) for study in studies]
    spread = np.std([effect.estimate for effect in effects])
    assert_allclose(np.mean([effect.se for effect in effects]), spread, rtol=0.25)


@pytest.mark.parametrize("case", [1, 2, 3, 4])
def test_proxies_cover_the_effect(case):
    x, told = scenarios.proxies(case, seed=2)
    lower, upper = ew.fit(x, **told).effect({0: 1}, {0: 0}).interval(0.99)
    assert lower < 0.5 < upper
    assert (upper - lower > 0.4) if case == 3 else (upper - lower < 0.16)


def test_predictive_intervals_cover_fresh_outcomes():
    rng = np.random.default_rng(0)
    z, noise = rng.normal(size=4000), rng.normal(size=(6, 4000))
    a = z + noise[0]
    x = np.column_stack([a, 0.5 * a + z + noise[1], *(z + noise[2:5])])
    what_if = ew.fit(x, interventions=[0], outcomes=[1], proxies=[2, 3, 4]).counterfactual({0: 2})
    (lower, upper), fresh = what_if.interval(0.9), (1 + z + noise[5])[:, None]
    draws = what_if.sample(50)
    assert_allclose(np.mean((lower < fresh) & (fresh < upper)), 0.9, atol=0.02)
    assert_allclose(np.mean((lower < draws) & (draws < upper)), 0.9, atol=0.005)


def test_identical_units_get_independent_draws():
    x = np.random.default_rng(0).integers(0, 2, (4000, 2))
    model = ew.fit(x, interventions=[0], outcomes=[1], unit_fields=ew.Shared())
    draw = model.counterfactual({0: 1}).sample(1)
    assert set(draw.flat) == {0, 1}
    assert_allclose(draw.mean(), x[x[:, 0] == 1, 1].mean(), atol=0.03)


def test_a_categorical_intervention_gives_the_differences_of_means():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.choice(["low", "mid", "top"], 3000, p=[0.2, 0.3, 0.5])})
    table["y"] = table.a.map({"low": 0, "mid": 1, "top": 3}) + rng.normal(size=3000)
    means, model = table.groupby("a").y.mean(), ew.fit(table, **PLAIN)
    assert model.columns == ["a=mid", "a=top", "y"]
    found = model.effect({"a": "top"}, {"a": "mid"})
    assert abs(found.estimate - (means["top"] - means["mid"])) < found.se / 2 < 0.03


def test_an_ordered_outcome_learns_its_base_weights():
    rng = np.random.default_rng(0)
    a = rng.integers(0, 2, 20_000)
    chances = np.array([0.4, 0.05, 0.3, 0.05, 0.2]) * np.exp(0.3 * np.outer([0, 1], range(5)))
    chances /= chances.sum(axis=1, keepdims=True)
    y = (rng.random((len(a), 1)) > chances.cumsum(axis=1)[a]).sum(axis=1)
    model = ew.fit(pd.DataFrame({"a": a, "y": pd.Categorical(y, ordered=True)}), **PLAIN)
    draws = model.counterfactual({"a": 1}).sample(2).astype(int).ravel()
    assert_allclose(np.bincount(draws) / len(draws), chances[1], atol=0.015)


def test_conditioning_on_a_column_changes_no_linear_effect():
    table = linear_table()
    free, given = (ew.fit(table, **PLAIN, condition_on=c) for c in ([], ["v", "a"]))
    assert_allclose(*(each.effect({"a": 1}, {"a": 0}).estimate for each in (free, given)))
    assert given.coupling[0, 1] == 0 != free.coupling[0, 1]


def test_plans_take_values_by_unit_and_by_site(study, model):
    observed, first = study.x[:, study.role("a")], study.role("a")[0]
    same = [{"a": observed}, {}, "observed", {first: observed[:, 0]}]
    means = [model.counterfactual(plan).mean for plan in same]
    assert all(np.array_equal(mean, means[0]) for mean in means)
    by_site = model.counterfactual({"a": [-1] + [1] * 7}).mean
    assert np.array_equal(by_site, model.counterfactual({first: -1, "a": 1}).mean)


def test_effects_average_over_units_whose_plans_differ(study, model):
    first = study.role("a")[0]
    treated = model.effect("observed", {first: -1}).by_unit
    assert np.array_equal(treated.unit, np.flatnonzero(study.x[:, first] == 1))
    some = model.effect("observed", {first: -1}, units=treated.unit[:5])
    assert np.array_equal(some.by_unit.estimate, treated.estimate[:5])
    assert abs(some.estimate - treated.estimate[:5].mean()) < 2 * some.se


def test_a_unit_is_answered_from_its_own_row(study, model):
    assert_allclose(
        model.counterfactual(ALL, data=study.x[[70, 3]]).mean,
        model.counterfactual(ALL).mean[[70, 3]],
        atol=1e-12,
    )


@settings(max_examples=5)
@given(st.integers(0, 999), st.floats(-6, 9), st.floats(-1e3, 1e3))
def test_order_and_units_of_measure_change_nothing(seed, exponent, shift):
    study = scenarios.chain(300, 4, seed=seed)
    order, moved = np.random.default_rng(seed).permutation(300), study.x.copy()
    moved[:, study.role("y")] = (moved[:, study.role("y")] + shift) * 10**exponent
    before, after = (ew.fit(x, **study.groups) for x in (study.x, moved[order]))
    mean = after.counterfactual(ALL).mean / 10**exponent - shift
    assert_allclose(mean, before.counterfactual(ALL).mean[order], atol=1e-6)
    assert_allclose(after.effect(ALL, NONE).se / 10**exponent, before.effect(ALL, NONE).se, 1e-5)


def test_the_summary_shows_plain_adjustment_and_constants():
    x, told = scenarios.proxies(1)
    summary = ew.fit(np.column_stack([x, np.full(len(x), 0.1)]), **told).summary()
    ours, plain = (
        float(summary.split(title)[1].split()[0]) for title in ("this model", "adjustment")
    )
    assert_allclose([ours, plain], [0.5, 0.7], atol=0.05)
    assert "Constant, so given no couplings: 5" in summary


def test_an_effect_with_no_edge_to_carry_it_is_not_certainly_zero():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(1000, 1))
    a = hidden + rng.normal(size=(1000, 6))
    x = np.hstack([a, a + hidden + rng.normal(size=(1000, 6))])
    model = ew.fit(x, interventions={"a": range(6)}, outcomes={"y": range(6, 12)})
    near, far = (model.effect({0: 1}, {0: 0}, outcome=site) for site in (6, 10))
    assert far.estimate == pytest.approx(0, abs=1e-12)
    assert_allclose(far.se, near.se, rtol=0.3)
