"""Counts, amounts and events in `fit_panel`."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy import optimize, special

import elsewise as ew
from panel_groups import simulate
from panel_scenarios import feedback, long_table
from shop_scenarios import churn, clicks, spend, static

ROLES = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
ALWAYS, NEVER = {"a": 1}, {"a": 0}
SHOP = {"Count": clicks, "NonNegative": spend, "Event": churn}


def fit(frame, **options):
    return ew.fit_panel(frame, **ROLES | options)


def family_of(model, name="y"):
    return type(model.fitted.encoder.variable(name).support).__name__


def coefficient(model, term, outcome="y"):
    return model.coefficients.set_index(["outcome", "term"]).loc[outcome, term]


@pytest.fixture(scope="module", params=SHOP)
def shop(request):
    study = SHOP[request.param](1, units=2000)
    blank = np.random.default_rng(0).random(len(study.frame)) < 0.02
    frame = study.frame.assign(y=study.frame.y.mask(blank))
    return request.param, study, frame, fit(frame)


def test_defaults_find_the_family_and_the_effect(shop):
    family, study, _, model = shop
    assert f"Outcome y is modelled as {family}(" in str(model.summary())
    effect = model.effect(ALWAYS, NEVER, start=study.start)
    assert abs(effect.estimate - study.truth) < 2.5 * effect.se < abs(study.truth)


def test_what_ifs_stay_in_range_and_agree_with_the_effect(shop):
    family, _, frame, model = shop
    few = frame[frame.unit < 300]
    high, low = (model.counterfactual(plan, start=4, data=few) for plan in (ALWAYS, NEVER))
    later, support = (few.time >= 4).to_numpy(), getattr(ew, family)()
    assert support.contains(high.sample(20)[:, later]).all()
    assert support.contains(np.array(high.interval())[:, later]).all()
    assert (model.impute().y >= 0).all()
    if family != "Event":
        effect = model.effect(ALWAYS, NEVER, start=4, data=few)
        assert (high.mean - low.mean)[later].mean() == pytest.approx(effect.estimate, rel=0.02)
        assert effect.by_unit.estimate.mean() == pytest.approx(effect.estimate, rel=0.02)


def test_a_fit_is_diagnosed_and_plotted(shop):
    family, _, frame, model = shop
    diagnosis = model.diagnose(ALWAYS, NEVER, start=4)
    assert "nan" not in str(diagnosis)
    what_if = model.counterfactual(NEVER, start=4, data=frame[frame.unit < 50])
    drawings = [model.plot, what_if.plot, model.effect(ALWAYS, NEVER, start=4).plot]
    if family == "Event":
        drawings.append(lambda axes: ew.plot.survival(what_if, ax=axes))
    for draw in drawings:
        assert draw(Figure().subplots()).has_data()


def test_a_loaded_model_and_another_library_give_the_same_answers(shop, tmp_path):
    *_, frame, model = shop
    model.save(tmp_path / "model")
    expected = model.effect(ALWAYS, NEVER, start=4).by_time.to_numpy(float)
    for other in (ew.load(tmp_path / "model"), fit(pl.from_pandas(frame[::-1]))):
        found = other.effect(ALWAYS, NEVER, start=4).by_time.to_numpy()
        np.testing.assert_allclose(found, expected, atol=2e-3 * np.ptp(expected[0, 2:]))


@pytest.mark.parametrize(
    "change", [lambda y: y, lambda y: y - y.min(), lambda y: np.rint(3 * y + 100)]
)
def test_an_additive_outcome_stays_real(change):
    frame = feedback(0, units=300).frame
    assert family_of(fit(frame.assign(y=change(frame.y)), lags=0, factors=0)) == "Real"


def unequal(rng, shape=(12, 400)):
    """Amounts with many zeros, from units of very different sizes."""
    size = rng.lognormal(size=shape[1])
    return size, size * rng.gamma(4, 1 / 4, shape) * (rng.random(shape) < 0.7)


def test_an_amount_stays_real_if_the_intervention_does_not_multiply_it():
    rng = np.random.default_rng(0)
    size, y = unequal(rng)
    a = rng.integers(2, size=y.shape)
    assert family_of(fit(long_table(y=y * 1.5**a, a=a))) == "NonNegative"
    assert family_of(fit(long_table(y=y + 2 * a * size / (1 + size), a=a))) == "Real"


def test_a_share_that_reaches_its_whole_gets_no_log_link():
    rng = np.random.default_rng(0)
    y, a = np.minimum(unequal(rng)[1] / 10, 1), rng.integers(2, size=(12, 400))
    assert family_of(fit(long_table(y=y, a=a))) == "Real"


@pytest.mark.parametrize("family", [ew.NonNegative(), ew.Count(), ew.Levels([0, 1])], ids=repr)
def test_under_one_adoption_gaps_give_the_effect_and_what_ifs_stay_in_range(family):
    rng = np.random.default_rng(0)
    plain, a = unequal(rng)[1], np.arange(12)[:, None] >= rng.integers(3, 20, 400)
    plain = rng.poisson(plain) if family.discrete else plain
    given, never = family.nearest(plain + 0.6), family.nearest(plain)
    model = fit(frame := long_table(y=np.where(a, given, never), a=1 * a))
    assert family_of(model) == type(family).__name__
    effect = model.effect("observed", NEVER)
    assert abs(effect.estimate - (given - never)[a].mean()) < 3 * effect.se < 0.4
    for noise, units in [("fresh", 400), ("own", 20)]:
        what_if = model.counterfactual(NEVER, noise=noise, data=frame[frame.unit < units])
        assert family.contains(np.array([*what_if.interval(), *what_if.sample(10)])).all()
        assert (family.clip(what_if.mean) == what_if.mean).all()
        assert what_if.sample(8000 // units).mean() == pytest.approx(what_if.mean.mean(), rel=0.04)


def test_amounts_serve_very_unequal_units():
    rng = np.random.default_rng(0)
    size, a = np.exp(rng.normal(10, 2.5, 200)), rng.integers(2, size=(10, 200))
    model = fit(long_table(y=size * 1.2**a * rng.lognormal(0, 0.2, a.shape), a=a))
    assert family_of(model) == "NonNegative"
    assert model.effect(ALWAYS, NEVER).lift.estimate == pytest.approx(0.2, abs=0.04)


def with_visits(seed=0):
    rng, shape = np.random.default_rng(seed), (8, 600)
    u, x = rng.normal(size=shape[1]), rng.normal(size=shape)
    visits, a = rng.poisson(np.exp(2 + u), shape), rng.random(shape) < special.expit(u)
    y = rng.poisson(visits * np.exp(-1.5 + 0.5 * u + 0.3 * a - 0.2 * x))
    return long_table(y=y, a=1 * a, x=x, visits=visits)


def test_counts_agree_with_poisson_fixed_effects():
    frame = with_visits()
    model = fit(frame, covariates="x", support=ew.Count(exposure="visits"), lags=0, factors=0)
    design = np.column_stack([frame.a, frame.x, pd.get_dummies(frame.time, drop_first=True)])

    def conditional_deviance(point):  # Given each unit's total, its counts are multinomial.
        rates = frame.visits * np.exp(design.astype(float) @ point) + 1e-300
        return -frame.y @ np.log(rates / rates.groupby(frame.unit).transform("sum"))

    expected = optimize.minimize(conditional_deviance, np.zeros(9)).x
    for term, value in zip("ax", expected, strict=False):
        found = coefficient(model, term)
        assert abs(found.estimate - value) < found.se
    assert model.counterfactual(ALWAYS).mean[frame.visits == 0].max() < 1e-9


@pytest.mark.parametrize("share", [0, 0.4])
def test_excess_zeros_are_learned(share):
    """Where the mean is high, only they can give a zero."""
    rng, shape = np.random.default_rng(0), (8, 300)
    a = rng.integers(2, size=shape)
    y = rng.poisson(np.exp(4 + 0.3 * a + rng.normal(0, 0.5, 300))) * (rng.random(shape) >= share)
    model = fit(long_table(y=y, a=a))
    assert np.mean(model.counterfactual(NEVER).sample(10) == 0) == pytest.approx(share, abs=0.02)
    assert model.effect(ALWAYS, NEVER).lift.estimate == pytest.approx(np.expm1(0.3), abs=0.04)


def hazards(seed=0, units=3000):
    """Late entry, a constant covariate, adoption for good, and two events that compete."""
    rng, shape = np.random.default_rng(seed), (10, units)
    periods, x = np.arange(10)[:, None], rng.normal(size=units) * np.ones(shape)
    a, entered = periods >= rng.integers(1, 16, units), periods >= rng.integers(-4, 4, units)
    y = entered & (rng.random(shape) < special.expit(-2.5 + 0.5 * x - 0.7 * a))
    z = entered & ~y & (rng.random(shape) < 0.05)
    present = entered & (np.cumsum(y | z, axis=0) == (y | z))
    return long_table(y=1 * y, z=1 * z, a=1 * a, x=x)[present.T.ravel()]


def test_events_agree_with_a_hazard_regression():
    frame = hazards()
    model = fit(frame, covariates="x")
    design = np.column_stack([frame.a, frame.x, pd.get_dummies(frame.time)]).astype(float)
    signs = 1 - 2 * frame.y.to_numpy()
    expected = optimize.minimize(
        lambda b: np.logaddexp(0, signs * (design @ b)).sum(), np.zeros(12)
    )
    for term, value in zip("ax", expected.x, strict=False):
        found = coefficient(model, term)
        assert abs(found.estimate - value) < 0.3 * found.se


def test_a_competing_event_lowers_the_chance_of_the_other():
    frame = hazards()
    first = frame[frame.groupby("unit").time.transform("min") == 0]
    model = fit(frame, outcomes=["y", "z"], covariates="x", lags=0)
    effect = model.effect(ALWAYS, NEVER, start=2, outcome="y", data=first)
    x = first.x[first.time == 2].to_numpy()
    chances = []
    for a in (1, 0):
        hazard = special.expit(-2.5 + 0.5 * x - 0.7 * a)
        chances.append(np.mean(sum(hazard * (0.95 * (1 - hazard)) ** k for k in range(8))))
    assert abs(effect.estimate - (chances[0] - chances[1])) < 2 * effect.se
    assert abs(effect.lift.estimate - (chances[0] / chances[1] - 1)) < 2 * effect.lift.se
    both = model.counterfactual(NEVER, start=2, data=first).sample(20)
    assert both.sum(axis=-1).max() == 1


def test_rows_that_end_at_an_event():
    frame = pd.read_csv(Path(__file__).parents[1] / "cases" / "rows_end_at_event.csv")
    effect = fit(frame).effect(ALWAYS, NEVER)
    assert effect.estimate == pytest.approx(-0.2, abs=0.05)
    assert effect.se < 0.06
    assert effect.by_time.estimate.iloc[-1] == pytest.approx(effect.estimate)


def test_an_outcome_that_stays_yes_is_the_same_event():
    short = churn(0, units=600).frame
    padded = short.set_index(["unit", "time"]).unstack().stack(future_stack=True)
    padded["y"] = padded.y.mask(padded.groupby("unit").y.ffill() == 1, 1)
    padded = padded.dropna(subset="y").reset_index().assign(y=lambda f: f.y == 1)
    first, second = (fit(each).effect(ALWAYS, NEVER, start=4) for each in (short, padded))
    assert second.estimate == pytest.approx(first.estimate, abs=0.1 * first.se)


def test_revenue_includes_retention():
    """The coupon changes nothing but how long customers stay."""
    study = churn(0, units=4000, confounded=False)
    paid = np.random.default_rng(0).normal(10, 1, len(study.frame)) * (1 - study.frame.y)
    model = fit(study.frame.assign(paid=paid), outcomes=["paid", "y"], support={"paid": ew.Real()})
    revenue, left = (model.effect(ALWAYS, NEVER, start=4, outcome=y) for y in ("paid", "y"))
    expected = -10 * left.by_time.estimate.mean()
    assert revenue.estimate == pytest.approx(expected, abs=0.3 * revenue.se)


def test_an_amount_that_is_zero_only_at_the_event_leaves_its_hazard_alone():
    frame = churn(1).frame
    paid = np.random.default_rng(0).gamma(2, size=len(frame))
    found = [
        coefficient(fit(frame.assign(paid=each), outcomes=["paid", "y"]), "a")
        for each in (paid, paid * (1 - frame.y))
    ]
    assert found[1].estimate == pytest.approx(found[0].estimate, abs=0.1 * found[0].se)


def test_an_event_needs_no_intervention():
    frame = churn(0, units=400).frame
    last = frame.time == frame.groupby("unit").time.transform("max")
    hidden = last & (frame.unit % 10 == 0)
    model = fit(frame.assign(y=frame.y.mask(hidden)), interventions=None)
    assert model.impute().y[hidden & (frame.time > 0)].between(0.01, 0.2).all()


@pytest.mark.parametrize(
    ("column", "value", "support", "message"),
    [
        ("y", -1, ew.Count(), "'y' has the value -1 in row 3"),
        ("y", 2.5, ew.Count(), "'y' has the value 2.5 in row 3"),
        ("y", -0.5, ew.NonNegative(), "'y' has the value -0.5 in row 3"),
        ("visits", -2, ew.Count(exposure="visits"), "'visits' has the value -2 in row 3"),
        (
            "visits",
            0,
            ew.Count(exposure="visits"),
            "'y' has the value 4 for unit 0, .*'visits' is 0",
        ),
        ("y", 4, ew.Count(exposure="visit"), "exposure 'visit' is not a column"),
        ("y", 4, ew.Count(exposure="a"), "exposure 'a' has another role"),
        ("y", 4, {"a": ew.Count()}, "only for an outcome"),
    ],
)
def test_bad_counts_and_amounts_are_named(column, value, support, message):
    frame = with_visits().astype({"y": float})
    frame.loc[3, "y"] = 4
    frame.loc[3, column] = value
    with pytest.raises(ValueError, match=message):
        fit(frame, support=support)


@pytest.mark.parametrize("labels", [["few"], ["few", "many"], ["few", "some", "many"]])
def test_an_exposure_of_labels_is_refused(labels):
    frame = with_visits()
    frame["visits"] = np.resize(labels, len(frame))
    with pytest.raises(TypeError, match="exposure 'visits' must be numbers"):
        fit(frame, support=ew.Count(exposure="visits"))


def test_an_event_under_a_lasting_intervention_is_diagnosed_without_a_placebo():
    rng, shape = np.random.default_rng(0), (8, 300)
    a = np.arange(8)[:, None] >= rng.choice([3, 5, 99], 300)
    frame = long_table(y=rng.random(shape) < 0.1, a=a)
    frame = frame[frame.groupby("unit").y.cumsum() == frame.y]
    diagnosis = fit(frame).diagnose()
    assert diagnosis.placebo.status == "skipped"
    assert diagnosis.dependence.status == "ok"


def test_bad_events_are_named():
    frame = churn(0, units=200).frame
    with pytest.raises(ValueError, match="'y' never happens: it is 0 in every row"):
        fit(frame.assign(y=0), support=ew.Event())
    unit = frame.unit[(frame.time == 5) & (frame.y == 1)].iloc[0]
    twice = frame.assign(y=frame.y.mask((frame.unit == unit) & (frame.time == 1), 1))
    with pytest.raises(ValueError, match=f"'y' has the value 1 for unit {unit}, .*second event"):
        fit(twice, support=ew.Event())


def test_an_interval_with_a_pile_at_one_end_is_fitted_and_respected():
    rng, shape = np.random.default_rng(0), (15, 60)
    a, level = rng.integers(2, size=shape), rng.normal(-1, 4, 60)
    high, low = np.clip(level + rng.normal(0, 3, shape) + np.array([2, 0])[:, None, None], 0, 100)
    model = fit(long_table(y=np.where(a, high, low), a=a), support=ew.Interval(0, 100))
    effect = model.effect(ALWAYS, NEVER)
    assert abs(effect.estimate - np.mean(high - low)) < 2.5 * effect.se < 0.7
    assert np.min(model.counterfactual(NEVER).interval()) == 0


def test_a_robust_fit_keeps_a_long_tail_and_drops_wild_units():
    frame = clicks(0, units=800).frame
    wild = frame.assign(y=frame.y.mask(frame.unit < 16, 300 * frame.a + frame.time))
    assert not fit(frame, robust=True).outliers.any()
    for support in (None, ew.Count()):
        found = fit(wild, robust=True, support=support).outliers
        assert found[:16].sum() >= 14
        assert not found[16:].any()


@pytest.mark.parametrize("simulate", [spend, churn])
def test_a_robust_fit_of_clean_amounts_or_events_changes_little(simulate):
    frame = simulate(0, units=800).frame
    plain, robust = (fit(frame, robust=r).effect(ALWAYS, NEVER, start=4) for r in (False, True))
    assert robust.estimate == pytest.approx(plain.estimate, abs=0.3 * plain.se)


def test_few_rows_a_period_raise_the_standard_error_little():
    """Rows a unit are as in the balanced panel, but they are spread over a long calendar."""
    entries = np.random.default_rng(0).integers(100, size=1400)
    errors = [
        fit(static(0, [t + np.arange(5) for t in first], "yes"), lags=0).effect(ALWAYS, NEVER).se
        for first in (entries, 0 * entries)
    ]
    assert errors[1] < errors[0] < 1.4 * errors[1]


def test_a_group_has_its_own_effect():
    frame, effects, segment = simulate(0, lambda _, segment: 1.5 * segment)
    model = fit(frame, lags=1, factors=0)
    by = model.effect(ALWAYS, NEVER, start=4).by("segment")
    for label in (0, 1):
        effect = model.effect(ALWAYS, NEVER, start=4, units=segment == label)
        assert abs(effect.estimate - effects[:, segment == label].mean()) < 2.5 * effect.se < 0.08
        assert by.estimate[label] == pytest.approx(effect.estimate, abs=0.2 * effect.se)


def test_a_period_has_its_own_effect():
    frame, effects, _ = simulate(0, lambda t, _: 1.2 * (t >= 8))
    effect = fit(frame, lags=1, factors=0).effect(ALWAYS, NEVER, start=4)
    for found in (effect.by_time, effect.by_exposure):
        np.testing.assert_allclose(found.estimate, effects.mean(axis=1), atol=0.07)


def test_a_constant_covariate_informs_each_units_response():
    frame, effects, _ = simulate(0, lambda _, segment: 1.5 * segment, units=1000)
    errors = []
    for covariates in (None, "segment"):
        effect = fit(frame, covariates=covariates).effect(ALWAYS, NEVER, start=4)
        errors.append(np.std(effect.by_unit.estimate - effects.mean(axis=0)))
    assert errors[1] < 0.6 * errors[0]


def test_units_seen_only_after_adoption_leave_the_coefficient_alone():
    """Nothing identifies their response, and here they differ greatly in level."""
    rng, shape = np.random.default_rng(0), (6, 1500)
    a, level = np.arange(6)[:, None] >= rng.integers(-2, 14, 1500), rng.normal(0, 3, 1500)
    y = level + 4 * a[0] + rng.normal(0.5, 0.3, 1500) * a + rng.normal(size=shape)
    y[(np.arange(6)[:, None] < 3) & (level < -2)] = np.nan
    model = fit(long_table(y=y, a=1 * a), lags=0, factors=0)
    assert coefficient(model, "a").estimate == pytest.approx(0.5, abs=0.12)
    assert coefficient(model, "a").se < 0.07
    assert "never seen untreated" in set(model.effect("observed", NEVER).left_out.reason).pop()


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_intervention_does_not_blow_up_a_log_mean(seed):
    """A few units have it at first, with no amount to show how they respond."""
    rng, shape = np.random.default_rng(seed), (12, 400)
    a = rng.random(shape) < 0.1 * (np.arange(400) < 60)
    y = rng.lognormal(rng.normal(size=400) + a, 1) * (rng.random(shape) < 0.6)
    lift = fit(long_table(y=y, a=1 * a), lags=2).effect(ALWAYS, NEVER).lift
    assert 0 < lift.estimate < 10
