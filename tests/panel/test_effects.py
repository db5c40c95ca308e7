"""Effects against the truth of simulations."""

import numpy as np
import pytest
from scipy.special import expit

import elsewise as ew
import panel_scenarios as scenarios
from elsewise.data import panel as reading
from elsewise.directed import pilot
from panel_scenarios import long_table

ALWAYS, NEVER = {"a": 1}, {"a": 0}


def fit(frame, **options):
    roles = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
    return ew.fit_panel(frame, **roles | options)


@pytest.mark.parametrize(
    ("simulate", "widest"),
    [
        (lambda: scenarios.feedback(0, gamma=-0.5), 0.06),
        (lambda: scenarios.feedback(0, skewed=True, delay=2), 0.05),
        (lambda: scenarios.with_gaps(scenarios.feedback, 0.15, 0), 0.06),
        (lambda: scenarios.binary_feedback(1), 0.07),
        (lambda: scenarios.drifting(0, units=300, periods=26), 0.04),
        (lambda: scenarios.feedback(0, units=500, periods=20, combined=True), 0.15),
        (lambda: scenarios.staggered(0, units=300), 0.25),
        (lambda: scenarios.common_date(0, units=200, treated=70), 0.3),
    ],
)
def test_defaults_find_the_effect(simulate, widest):
    study = simulate()
    model = fit(study.frame)
    effect = model.effect(ALWAYS if study.first == 1 else study.first, NEVER, start=study.start)
    assert abs(effect.estimate - study.truth) < 3 * effect.se < 3 * widest * study.truth


def test_giving_lags_leaves_the_factors_to_be_found():
    study = scenarios.feedback(0, units=500, periods=20, combined=True)
    model = fit(study.frame, lags=1)
    effect = model.effect(ALWAYS, NEVER, start=study.start)
    assert (model.lags, model.factors) == (1, 2)
    assert abs(effect.estimate - study.truth) < 3 * effect.se < 0.18 * study.truth


@pytest.mark.parametrize(
    "simulate",
    [
        lambda seed: scenarios.feedback(seed, units=150, periods=8),
        lambda seed: scenarios.common_date(seed, drifts=False, memory=0.5),
    ],
)
def test_standard_errors_match_the_spread_of_estimates(simulate):
    ratios = []
    for study in map(simulate, range(60)):
        model = fit(study.frame, lags=1, factors=0)
        effect = model.effect(ALWAYS if study.first == 1 else study.first, NEVER, start=study.start)
        ratios.append((effect.estimate - study.truth) / effect.se)
    assert 0.7 < np.sqrt(np.mean(np.square(ratios))) < 1.35


def test_a_simulated_effect_has_the_standard_error_of_the_closed_form():
    """An interval far wider than the data is the real line, but takes the simulated route."""
    frame = scenarios.feedback(0, units=150, periods=12).frame
    exact, simulated = (
        fit(frame, lags=1, factors=0, support=support).effect(ALWAYS, NEVER)
        for support in (ew.Real(), ew.Interval(-30, 30))
    )
    assert simulated.estimate == pytest.approx(exact.estimate, abs=exact.se)
    assert simulated.se == pytest.approx(exact.se, rel=0.25)


def test_effects_by_unit_follow_each_units_own_response():
    rng = np.random.default_rng(0)
    response, a = rng.normal(1, 1, 300), rng.integers(2, size=(20, 300))
    noise = rng.normal(size=a.shape) * np.exp(0.5 * rng.normal(size=300))
    effect = fit(long_table(y=response * a + rng.normal(size=300) + noise, a=a)).effect(
        ALWAYS, NEVER
    )
    units = effect.by_unit
    assert units.estimate.mean() == pytest.approx(effect.estimate, abs=0.01 * effect.se)
    assert np.std(units.estimate - response) < 0.5
    assert 0.9 < np.mean((units.lower < response) & (response < units.upper)) < 0.99


def test_averages_are_over_rows_from_where_the_plans_part():
    frame = scenarios.feedback(0, units=200, periods=8).frame
    model = fit(frame, lags=1, factors=0)
    gap = (model.counterfactual(start=3).mean - model.counterfactual(NEVER, start=3).mean)[:, 0]
    parted = (frame.a * (frame.time >= 3)).groupby(frame.unit).cummax() > 0
    rows = frame.assign(gap=gap, exposure=parted.groupby(frame.unit).cumsum() - 1)[parted]
    effect = model.effect("observed", NEVER, start=3)
    assert effect.estimate == pytest.approx(rows.gap.mean())
    for name in ("unit", "time", "exposure"):
        table, expected = getattr(effect, f"by_{name}"), rows.groupby(name).gap.mean()
        assert table[name].tolist() == expected.index.tolist()
        np.testing.assert_allclose(table.estimate, expected)
    few = rows.unit.unique()[:3]
    for units in (few, frame.unit.isin(few), np.isin(np.arange(200), few)):
        narrowed = model.effect("observed", NEVER, start=3, units=units)
        assert narrowed.estimate == pytest.approx(rows.gap[rows.unit.isin(few)].mean())


def test_noise_that_persists_is_not_taken_for_an_effect_that_does():
    rng = np.random.default_rng(0)
    a, x, noise = rng.integers(2, size=(16, 400)), *rng.normal(size=(2, 16, 400))
    for t in range(1, 16):
        noise[t] += 0.6 * noise[t - 1]
    model = fit(long_table(y=a + x + noise, a=a, x=x), covariates="x")
    effect = model.effect(ALWAYS, NEVER)
    assert abs(effect.estimate - 1) < 3 * effect.se < 0.1


def test_mixed_outcomes_with_a_dose_and_a_category():
    rng, shape = np.random.default_rng(0), (8, 400)
    trait = rng.normal(size=400)
    dose = trait + rng.normal(size=shape)
    arm = np.argmax(np.multiply.outer(trait, [0, 1, -1]) + rng.gumbel(size=(*shape, 3)), axis=-1)
    odds = trait + 0.8 * (arm == 1)
    sold = rng.random(shape) < expit(odds)
    spend = 0.5 * dose - (arm == 2) + 2 * sold + trait + rng.normal(size=shape)
    frame = long_table(sold=sold, spend=spend, dose=dose, arm=np.array(["none", "one", "two"])[arm])
    model = fit(frame, outcomes=["spend", "sold"], interventions=["dose", "arm"], lags=0, factors=0)
    lift = np.mean(expit(trait + 0.8) - expit(trait))
    for outcome, first, second, truth in [
        ("spend", {"dose": 1}, {"dose": 0}, 0.5),
        ("spend", {"arm": "two"}, {"arm": "none"}, -1),
        ("spend", {"arm": "one"}, {"arm": "none"}, 2 * lift),
        ("sold", {"arm": "one"}, {"arm": "none"}, lift),
    ]:
        effect = model.effect(first, second, outcome=outcome)
        assert abs(effect.estimate - truth) < 3 * effect.se < 0.45
    assert model.same_period["spend", "dose"] == pytest.approx(0.5, abs=0.12)


def test_a_sampled_panel_gives_the_whole_ones_answer_in_any_blocks(monkeypatch):
    frame = scenarios.feedback(0, units=3000, periods=8).frame
    monkeypatch.setattr(pilot, "_WHOLE_CELLS", 0)
    monkeypatch.setattr(pilot, "_SAMPLE_CELLS", 8000)
    one = fit(frame, lags=1, factors=0).effect(ALWAYS, NEVER)
    monkeypatch.setattr(reading, "_BLOCK_CELLS", 3000)
    many = fit(frame, lags=1, factors=0).effect(ALWAYS, NEVER)
    assert (many.estimate, many.se) == pytest.approx((one.estimate, one.se), rel=1e-6)
    monkeypatch.setattr(pilot, "_SAMPLE_CELLS", 6000)
    other = fit(frame, lags=1, factors=0).effect(ALWAYS, NEVER)
    assert other.estimate == pytest.approx(one.estimate, abs=0.01 * one.se)
    assert other.se == pytest.approx(one.se, rel=0.1)  # These pilots are a fifth of the usual.


def test_summary_gives_both_effects_and_accounts_for_every_row():
    frame = scenarios.feedback(0, units=300, periods=8).frame.assign(
        born=lambda rows: rows.unit % 7, age=lambda rows: rows.unit % 7 + rows.time
    )
    frame.loc[[3, 11], "y"], frame.loc[21, "a"] = np.nan, np.nan
    model = fit(frame.drop(index=27), covariates=["born", "age"], lags=1, factors=0)
    summary = model.summary()
    long_run = model.same_period / (
        1 - model.fitted.estimate.fit.system.persistence(model.fitted.estimate.fit.parameters, 0)
    )
    for line in (
        "Rows: 2399, of which 2092 used",
        "2 with no outcome",
        "300 in a unit's first periods",
        "1 with a missing intervention",
        "4 after a gap",
        "born is absorbed: it is constant within units",
        "age is absorbed",
        f"same-period  {model.same_period:.4g}",
        f"long-run     {long_run:.4g}",
    ):
        assert line in summary
