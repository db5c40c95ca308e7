"""What the default estimator promises of effects, on tables that a fixed shape gets wrong."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.special import expit

import elsewise as ew
import panel_scenarios as scenarios
from elsewise.data import panel as reading
from panel_scenarios import long_table

CASES = Path(__file__).parents[1] / "cases"
ALWAYS, NEVER = {"a": 1}, {"a": 0}


def fit(frame, **options):
    roles = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
    return ew.fit_panel(frame, **roles | options)


def assert_finds(effect, truth, widest):
    assert abs(effect.estimate - truth) < 3 * effect.se < 3 * widest


@pytest.mark.parametrize(
    ("name", "truth", "widest", "reason"),
    [
        ("growing_effect", 1.31, 0.12, None),
        ("everyone_adopts", 0.85, 0.09, "no untreated unit"),
        ("always_treated", 1, 0.1, "never seen untreated"),
    ],
)
def test_known_cases(name, truth, widest, reason):
    model = fit(pd.read_csv(CASES / f"{name}.csv"))
    effect = model.effect("observed", NEVER)
    assert abs(effect.estimate - truth) < 1.5 * effect.se < 1.5 * widest
    assert bool(len(effect.left_out)) == bool(reason)
    if reason:
        assert effect.left_out.reason.str.contains(reason).all()
        assert reason in repr(effect)
        assert reason in model.summary()


@pytest.mark.parametrize("shape", scenarios.SHAPES)
def test_an_effects_shape_over_exposure_is_learned(shape):
    frame, truths, _ = scenarios.adopting(0, scenarios.SHAPES[shape], units=2000)
    path = fit(frame).effect("observed", NEVER).by_exposure
    assert_allclose(path.estimate, truths, atol=0.12 * truths.max())
    assert np.mean((path.lower < truths) & (truths < path.upper)) > 0.7


@pytest.mark.parametrize("covariates", [None, "segment"])
@pytest.mark.parametrize("simulate", [scenarios.adopting, scenarios.switching])
def test_each_subgroup_gets_its_own_effect(simulate, covariates):
    frame, _, truths = simulate(1, np.ones_like, segments=(0, 1))
    model = fit(frame, covariates=covariates)
    groups = model.effect("observed", NEVER).by("segment")
    for label, truth in enumerate(truths):
        alone = model.effect("observed", NEVER, units=frame.segment == label)
        assert_finds(alone, truth, 0.12)
        assert groups.estimate[label] == pytest.approx(alone.estimate, abs=alone.se / 2)


def test_an_effect_a_what_if_and_an_imputation_agree():
    study = scenarios.common_date(0, treated=3)
    frame, treated = study.frame, study.frame.a.to_numpy() == 1
    model = fit(frame)
    effect = model.effect("observed", NEVER)
    what_if = model.counterfactual(NEVER, start=study.start).mean[:, 0]
    blanked = frame.assign(y=frame.y.mask(treated))
    imputed = fit(blanked, interventions=None).impute().y
    for baseline in (what_if, imputed):
        assert (frame.y - baseline)[treated].mean() == pytest.approx(effect.estimate, rel=1e-3)


def test_treated_outcomes_do_not_move_the_baseline():
    frame = scenarios.staggered(0, units=100, periods=20).frame
    treated = frame.a.to_numpy() == 1
    changed = frame.assign(y=frame.y + treated * np.random.default_rng(0).normal(3, 5, len(frame)))
    first, second = (fit(each).counterfactual(NEVER).mean[treated] for each in (frame, changed))
    assert_allclose(first, second, atol=2e-3)


def test_units_picked_on_a_dip_are_not_credited_with_their_rebound():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(12, 1500))
    for t in range(1, 12):
        y[t] += 0.6 * y[t - 1]
    a = np.outer(np.arange(12) >= 8, rng.random(1500) < expit(-2 - 1.5 * (y[7] - y[:7].mean(0))))
    effect = fit(long_table(y=y + 2 * rng.normal(size=1500), a=1 * a)).effect("observed", NEVER)
    assert_finds(effect, 0, 0.1)


def test_selection_on_a_hidden_trend_is_allowed_for():
    """Conditioning on the past alone gives 1.65 here."""
    frame = scenarios.staggered(0, units=10_000, periods=20, gamma=0).frame
    assert_finds(fit(frame).effect("observed", NEVER), 1, 0.05)


def test_more_units_do_not_turn_drifting_traits_into_carry_over():
    study = scenarios.feedback(0, units=6000, periods=20, gamma=0, combined=True)
    effect = fit(study.frame).effect(ALWAYS, NEVER, start=study.start)
    assert effect.estimate == pytest.approx(study.truth, rel=0.08)


@pytest.mark.parametrize("shape", [lambda t: 1.5 * (t >= 7), lambda t: 1 + 0.5 * (t % 4 == 0)])
def test_an_effect_that_jumps_about_in_time_is_not_taken_for_carry_over(shape):
    frame = scenarios.switching(0, shape, units=5000)[0]
    path = fit(frame).effect(ALWAYS, NEVER, start=4).by_time
    assert_allclose(path.estimate, shape(np.arange(4, 14)), atol=0.2)


@pytest.mark.parametrize("shape", ["growing", "delayed"])
def test_one_cell_that_switches_back_leaves_an_adoptions_effect_alone(shape):
    frame = scenarios.adopting(0, scenarios.SHAPES[shape])[0]
    before = fit(frame).effect("observed", NEVER)
    frame.loc[frame.query("time == 13 and a.shift() == 1").index[0], "a"] = 0
    after = fit(frame).effect("observed", NEVER)
    assert after.estimate == pytest.approx(before.estimate, abs=2 * np.hypot(before.se, after.se))
    assert after.se < 0.3 * before.estimate


def test_a_period_in_which_all_units_agree_leaves_forecasts_their_width():
    frame = scenarios.adopting(0, np.zeros_like)[0]
    shut = frame.assign(y=frame.y * (frame.time != 2))
    model, later = fit(shut.query("time < 12"), interventions=None), frame.time.to_numpy() >= 12
    what_if = model.counterfactual(start=12, data=shut.assign(y=shut.y.mask(later))).to_frame()
    assert frame.y.between(what_if.y_lower, what_if.y_upper)[later].mean() > 0.85


def test_a_panel_too_long_for_the_baseline_still_has_subgroups():
    frame, _, truths = scenarios.switching(0, np.ones_like, units=20, periods=520, segments=(0, 1))
    groups = fit(frame).effect("observed", NEVER).by("segment")
    assert (np.abs(groups.estimate - truths) < 2 * groups.se).all()
    assert groups.upper[0] < groups.lower[1]


def test_a_what_if_keeps_a_units_level_but_not_its_noise():
    rng = np.random.default_rng(0)
    level, noise, a = (
        rng.normal(size=800),
        rng.normal(size=(12, 800)),
        rng.integers(2, size=(12, 800)),
    )
    for t in range(1, 12):
        noise[t] += 0.4 * noise[t - 1]
    frame = long_table(y=level + a + noise, a=a)
    means = fit(frame).counterfactual(NEVER).mean[:, 0]
    assert np.std(means - level[frame.unit]) < 0.5  # The best possible is about 0.42.


@pytest.mark.parametrize("seed", [15, 31])
def test_uneven_responses_do_not_put_a_floor_under_the_carry_over(seed):
    study = scenarios.feedback(seed, units=500, periods=40, gamma=-0.5, combined=True)
    effect = fit(study.frame).effect(ALWAYS, NEVER, start=study.start)
    assert effect.estimate == pytest.approx(study.truth, rel=0.25)


def accumulating(seed, kept=0.0, spread=0.5, units=400, periods=20):
    """A random walk, to which a dose that is partly `kept` adds each unit's own amount."""
    rng = np.random.default_rng(seed)
    slopes = 1 + rng.normal(0, spread, units)
    a = 1.0 * (rng.random((periods, units)) < 0.5) * (np.arange(periods) > 0)[:, None]
    steps = slopes * lfilter([1], [1, -kept], a, axis=0) + rng.normal(0, 0.1, a.shape)
    return rng.normal(0, 3, units) + steps.cumsum(axis=0), a, slopes


def test_a_response_may_build_up_and_stay():
    y, a, slopes = accumulating(0, kept=0.4, spread=0, periods=40)
    effect = fit(long_table(y=y, a=a)).effect(ALWAYS, NEVER, start=1)
    truth = slopes.mean() * np.cumsum(0.4 ** np.arange(39)).cumsum().mean()
    assert effect.estimate == pytest.approx(truth, rel=0.05)


def test_a_forecast_learns_a_units_own_response():
    y, a, _ = accumulating(0)
    model, (y, a, slopes) = fit(long_table(y=y, a=a)), accumulating(1)
    frame = long_table(y=np.where(np.arange(20)[:, None] < 8, y, np.nan), a=a)
    found, asked = model.counterfactual("observed", start=19, data=frame), frame.time == 11
    lower, upper = (end[asked, 0] for end in found.interval())
    assert np.std(found.mean[asked, 0] - y[11]) < 0.35  # Known slopes would leave 0.2.
    assert np.mean((lower < y[11]) & (y[11] < upper)) > 0.88
    own = model.effect(ALWAYS, NEVER, start=19, data=long_table(y=y, a=a)).by_unit
    assert np.std(own.estimate - slopes) < 0.1


def test_a_constant_covariate_informs_the_trend():
    rng = np.random.default_rng(0)
    size, t = rng.normal(size=1000), np.arange(4)[:, None]
    a = (t >= 1) * (rng.random(1000) < expit(2 * size))
    y = a + size * t + rng.normal(size=1000) + rng.normal(size=a.shape)
    model = fit(long_table(y=y, a=1 * a, size=size + 0 * t), covariates="size")
    assert_finds(model.effect("observed", NEVER), 1, 0.2)


def test_a_new_unit_with_an_unusual_history_gets_a_sane_forecast():
    frame = scenarios.feedback(0, units=300, periods=20).frame
    new = pd.DataFrame({"unit": -1, "time": range(20), "a": 1, "y": [8, -6] + 18 * [np.nan]})
    assert fit(frame).impute(data=new).y.abs().max() <= frame.y.abs().max()


@pytest.mark.parametrize("simulate", [scenarios.adopting, scenarios.switching])
def test_several_outcomes_each_get_their_own_effect(simulate):
    frame = simulate(0, np.ones_like)[0]
    frame["z"] = 0.5 * frame.y - frame.a + np.random.default_rng(1).normal(size=len(frame))
    model = fit(frame, outcomes=["y", "z"])
    for outcome, truth in (("y", 1), ("z", -0.5)):
        assert_finds(model.effect(ALWAYS, NEVER, start=8, outcome=outcome), truth, 0.15)


@pytest.mark.parametrize("cuts", [[0.5], [-1, 0, 1, 2]], ids=["binary", "ordered"])
def test_a_discrete_outcome_keeps_its_range(cuts):
    frame = scenarios.adopting(0, np.ones_like, units=2000)[0]
    y, untreated = (np.digitize(frame.y - effect, cuts) for effect in (0, frame.a))
    model = fit(frame.assign(y=y), support=ew.Levels(range(len(cuts) + 1)))
    truth = (y - untreated)[frame.a == 1].mean()
    assert_finds(model.effect("observed", NEVER), truth, 0.12 * truth)
    what_if = model.counterfactual(NEVER)
    assert 0 <= what_if.mean.min() <= what_if.mean.max() <= len(cuts)
    assert set(np.unique(what_if.sample(3))) <= set(range(len(cuts) + 1))


@pytest.mark.parametrize("simulate", [scenarios.adopting, scenarios.switching])
def test_blocks_do_not_change_an_answer(simulate, monkeypatch):
    frame = simulate(0, np.sqrt, units=200)[0].sample(frac=0.9, random_state=0)

    def answers():
        model = fit(frame)
        effects = (model.effect(ALWAYS, NEVER, start=8, units=u) for u in (None, [3, 4]))
        return [(effect.estimate, effect.se) for effect in effects]

    whole = answers()
    monkeypatch.setattr(reading, "_BLOCK_CELLS", 500)
    assert_allclose(answers(), whole, rtol=1e-4)


def test_a_rare_outcome_may_have_a_period_with_no_case():
    rng = np.random.default_rng(0)
    unit, time = np.indices((2000, 12)).reshape(2, -1)
    a = time >= rng.integers(4, 20, 2000)[unit]
    y = (rng.random(len(a)) < 0.02 + 0.1 * a) & (time != 2)
    frame = pd.DataFrame({"unit": unit, "time": time, "a": a, "y": y})
    assert_finds(fit(frame).effect("observed", NEVER), 0.1, 0.01)


def sign_ups(seed, periods, length, units=1200):
    """A hidden level drives the treatment, whose effect is 0.3 in its own period alone."""
    rng, unit = np.random.default_rng(seed), np.arange(units).repeat(length)
    time = rng.integers(periods - length + 1, size=units)[unit] + np.tile(range(length), units)
    level = rng.normal(size=units)[unit]
    a = 1 * (rng.random(len(unit)) < expit(level))
    return pd.DataFrame(
        {"unit": unit, "time": time, "a": a, "y": rng.normal(0.7 * level + 0.3 * a)}
    )


def test_a_late_entrants_level_does_not_pass_for_a_carry_over():
    effects = [fit(sign_ups(seed, 40, 10)).effect(ALWAYS, NEVER) for seed in range(3)]
    for effect in effects:
        assert_finds(effect, 0.3, 0.06)


def test_a_plan_begins_when_a_unit_enters():
    frame = sign_ups(0, 20, 8)
    frame["y"] += frame.groupby("unit")["a"].shift().fillna(frame["a"])
    model = fit(frame)
    first = frame.drop_duplicates("unit").query("time == 12")["unit"]
    gaps = (
        model.counterfactual(ALWAYS)
        .to_frame()
        .merge(model.counterfactual(NEVER).to_frame(), on=["unit", "time"])
    )
    gaps = gaps[gaps["unit"].isin(first)].eval("gap = y_x - y_y").groupby("time")["gap"].mean()
    assert_allclose(gaps[[12, 13]], [0.3, 1.3], atol=0.3)


def test_a_level_that_decides_who_gets_any_dose_does_not_bend_its_curve():
    errors = []
    for seed in range(6):
        frame = sign_ups(seed, 10, 10)
        doses = frame["a"] * np.random.default_rng(100 + seed).uniform(0, 2, len(frame))
        frame = frame.assign(a=doses, y=frame["y"] + 0.3 * (doses - frame["a"]))
        errors.append(fit(frame).effect(ALWAYS, NEVER).estimate - 0.3)
    assert abs(np.mean(errors)) < 0.02


def test_treatments_before_the_first_outcome_still_show_the_level():
    frame = sign_ups(0, 30, 30, units=3000)
    age = frame["time"] - frame["unit"] % 25
    frame["y"] = frame["y"].where(age.between(0, 5))
    assert_finds(fit(frame).effect(ALWAYS, NEVER), 0.3, 0.1)


def test_a_late_entrants_level_does_not_pass_for_an_effect_of_tenure():
    frame = sign_ups(0, 20, 8, units=20_000)
    frame["new"] = frame.groupby("unit").cumcount() < 3
    groups = fit(frame).effect(ALWAYS, NEVER).by("new")
    assert np.ptp(groups["estimate"]) < 0.03


def reacting(seed, units, memory, burn_in):
    """Ten periods of an autoregression from zero, whose treatment follows it and a hidden level."""
    rng = np.random.default_rng(seed)
    level, (y, a) = rng.normal(size=units), np.zeros((2, 11 + burn_in, units))
    for t in range(1, len(y)):
        a[t] = 0.7 * level + 0.5 * y[t - 1] + rng.logistic(size=units) > 0
        y[t] = memory * y[t - 1] + a[t] + level + rng.normal(size=units)
    return long_table(y=y[-10:], a=a[-10:]), scenarios.accumulated(1, memory, 10)


@pytest.mark.parametrize(
    ("seed", "units", "memory", "burn_in"),
    [(0, 16_000, 0.5, 0), (2, 30_000, 0.5, 20), (0, 100_000, 0.3, 20)],
    ids=["the level is still building up", "many units", "more units"],
)
def test_many_units_do_not_commit_to_a_wrong_carry_over(seed, units, memory, burn_in):
    frame, truth = reacting(seed, units, memory, burn_in)
    assert_finds(fit(frame).effect(ALWAYS, NEVER), truth, 0.06)


@pytest.mark.parametrize(("seed", "periods", "persistence"), [(3, 5, 0), (1, 5, 0.5), (1, 4, 0)])
def test_a_short_panel_finds_no_carry_over_in_a_level(seed, periods, persistence):
    rng, units = np.random.default_rng(seed), 40_000
    level, (y, a, noise) = rng.exponential(size=units) - 1, np.zeros((3, periods + 20, units))
    for t in range(1, len(y)):
        a[t] = level + 0.5 * y[t - 1] + rng.logistic(size=units) > 0
        noise[t] = persistence * noise[t - 1] + rng.normal(size=units)
        y[t] = a[t] + level + noise[t]
    assert_finds(fit(long_table(y=y[-periods:], a=a[-periods:])).effect(ALWAYS, NEVER), 1, 0.25)


@pytest.mark.parametrize(("seed", "gamma"), [(42, 0.5), (51, -0.5)])
def test_a_skewed_level_does_not_pass_for_a_carry_over(seed, gamma):
    study = scenarios.feedback(seed, periods=8, gamma=gamma, skewed=True)
    effect = fit(study.frame).effect(ALWAYS, NEVER, start=study.start)
    assert abs(effect.estimate - study.truth) < min(3 * effect.se, 0.3)  # Such a carry-over adds 1.
