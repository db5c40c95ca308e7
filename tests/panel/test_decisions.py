"""States, rules, own noise, unseen successions and `recommend`, against reruns of a simulation."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

import elsewise as ew
from panel_scenarios import long_table
from response_scenarios import START, Log

ROLES = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
NEVER = {"a": 0}


@cache
def fitted(case, binary=False, **options):
    log = Log(case, 0, units=1000, binary=binary)
    return log, ew.fit_panel(log.frame, **ROLES, **options)


def agrees(effect, truth):
    return abs(effect.estimate - truth) < 3 * effect.se < abs(truth) / 2


@pytest.mark.parametrize("options", [{}, {"lags": 1}])
@pytest.mark.parametrize("case", ["marker", "binary marker", "count marker"])
def test_an_effect_passes_through_a_state(case, options):
    log, model = fitted(case, states="marker", **options)
    assert agrees(model.effect({"a": 1}, NEVER, start=START), log.effect(1, 0).mean())
    rule = model.effect({"a": lambda past: past["marker"] > 0}, NEVER, start=START)
    assert agrees(rule, log.effect(lambda t, y, marker: marker > 0, 0).mean())
    assert model.counterfactual({"a": 1}).mean.shape == (len(log.frame), 1)


def test_a_state_goes_with_blank_interventions():
    log, model = fitted("marker", lags=1, states="marker")
    frame = log.frame.assign(a=log.frame["a"].mask(log.frame.index % 41 == 7))
    effect = ew.fit_panel(frame, **ROLES, lags=1, states="marker").effect(
        {"a": 1}, NEVER, start=START
    )
    assert agrees(effect, model.effect({"a": 1}, NEVER, start=START).estimate)


def test_a_state_does_not_respond_in_its_own_period():
    log, model = fitted("marker", states="marker")
    by_time = model.effect({"a": 1}, NEVER, start=START, outcome="marker").by_time["estimate"]
    truth = (log.run(1)[2] - log.run(0)[2]).mean(axis=1)[START:]
    assert by_time[0] == pytest.approx(0, abs=1e-9)
    assert by_time.to_numpy() == pytest.approx(truth, abs=0.3)


@pytest.mark.parametrize("options", [{}, {"lags": 1}])
def test_a_covariate_that_responds_is_a_state(options):
    (_, given), (_, found) = (
        fitted("marker", **{role: "marker"}, **options) for role in ("states", "covariates")
    )
    assert found.effect({"a": 1}).estimate == given.effect({"a": 1}).estimate
    assert "State marker is rolled forward under a plan. It was given as a cov" in found.summary()


def test_states_need_lags_but_no_intervention():
    frame = Log("marker", 0, units=100).frame
    assert ew.fit_panel(frame, **ROLES | {"interventions": None}, states="marker").lags
    with pytest.raises(ValueError, match="`lags` is 0"):
        ew.fit_panel(frame, **ROLES, states="marker", lags=0)


def test_a_step_that_triggers_adoption_stays_a_covariate():
    rng, shape = np.random.default_rng(0), (12, 5000)
    x = np.maximum.accumulate(rng.random(shape) < 0.08)
    a = np.maximum.accumulate((rng.logistic(size=shape) > 3 - 3 * x) & (np.arange(12) > 2)[:, None])
    frame = long_table(x=x, a=a, y=a + 2.0 * x + rng.normal(size=shape))
    assert "State" not in ew.fit_panel(frame, **ROLES, covariates="x").summary()


def test_a_confounded_covariate_that_does_not_respond_stays_one():
    rng, (units, periods) = np.random.default_rng(0), (2000, 10)
    u, (x, a, y) = rng.normal(size=units), np.zeros((3, periods, units))
    for t in range(periods):
        x[t] = 0.6 * x[t - 1] + u + rng.normal(size=units)
        a[t] = x[t] + u - y[t - 1] / 2 + rng.logistic(size=units) > 0
        y[t] = 0.4 * y[t - 1] + a[t] + x[t] + u + rng.normal(size=units)
    time, unit = np.indices(x.shape).reshape(2, -1)
    frame = pd.DataFrame({"unit": unit, "time": time, "x": x.ravel(), "a": a.ravel()})
    model = ew.fit_panel(frame.assign(y=y.ravel()), **ROLES, covariates="x", lags=1)
    assert "State" not in model.summary()


@pytest.mark.parametrize(
    ("case", "covariates"), [("segment", ["product"]), ("dose", ["segment", "product"])]
)
def test_a_product_made_by_hand_is_refused(case, covariates):
    frame = Log(case, 0, units=200).frame.assign(product=lambda f: f["a"] * f["segment"])
    with pytest.raises(ValueError, match="'product' is 'a' times something else"):
        ew.fit_panel(frame, **ROLES, covariates=covariates)


RULE_MODELS = [{}, {"lags": 1}, {"binary": True}]


@pytest.mark.parametrize("options", RULE_MODELS)
def test_rules_agree_with_a_rerun(options):
    log, model = fitted("constant", **options)
    effect = model.effect({"a": lambda past: past["y"] <= 0}, NEVER, start=START)
    assert agrees(effect, log.effect(lambda t, y, _: y <= 0, 0).mean())
    used = log.run(lambda t, y, _: y <= 0)[1][START:].sum()
    assert effect.treatments == (pytest.approx(used, rel=0.06), 0)
    assert effect.per_treatment.estimate == pytest.approx(effect.total.estimate / used, rel=0.06)
    assert (effect.by("segment")["se"] < 5 * effect.se).all()
    coin = model.effect({"a": lambda past: 0.3}, NEVER, start=START)
    assert coin.treatments[0] == pytest.approx(0.3 * 8000, rel=0.06)
    assert coin.estimate == pytest.approx(
        0.3 * model.effect({"a": 1}, NEVER, start=START).estimate, rel=0.1
    )
    means = model.counterfactual({"a": lambda past: past["y"] <= 0}, start=START).mean
    assert means.mean() == pytest.approx(log.run(lambda t, y, _: y <= 0)[0].mean(), abs=0.06)


def test_a_rule_on_a_real_outcome_is_as_exact_as_many_plain_paths(monkeypatch):
    _, model = fitted("marker", states="marker")
    fixed, ruled = (model.effect({"a": a}, NEVER, start=START) for a in (1, lambda past: 1))
    assert (ruled.estimate, ruled.se) == pytest.approx((fixed.estimate, fixed.se))
    low, high = {"a": lambda past: past["y"] < 0}, {"a": lambda past: past["marker"] > 0}
    questions = [(low, NEVER), (NEVER, high), (low, high), ({"a": lambda past: 0.3}, "observed")]
    found = [model.effect(*plans, start=START) for plans in questions]
    monkeypatch.setattr(type(model.fitted.engine), "_linear_rules", lambda *_: False)
    for effect, plans in zip(found, questions, strict=True):
        plain = model.effect(*plans, start=START)
        assert effect.estimate == pytest.approx(plain.estimate, abs=0.8 * plain.se)
        assert effect.se == pytest.approx(plain.se, rel=0.1 if NEVER in plans else 0.3)


@pytest.mark.parametrize("options", RULE_MODELS)
def test_a_rule_reads_the_table_s_own_values(options):
    log, _ = fitted("constant", **options)
    frame = log.frame.assign(
        time=pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * log.frame["time"], "D"),
        a=np.where(log.frame["a"], "sent", "held"),
    )
    order = {"lags": 1} if "lags" in options else {}
    model, seen = ew.fit_panel(frame, **ROLES, covariates="segment", **order), {}

    def rule(past):
        seen.setdefault(past.time, [past["y"], past.lag("y", 2), past["a"], past["segment"]])
        return np.where(past["a"] == "sent", "held", "sent")

    start = pd.Timestamp("2024-01-29")
    assert model.effect({"a": rule}, {"a": "held"}, start=start).treatments == (4000, 0)
    last, before, given, segment = seen[start]
    assert min(seen) == start
    assert last[:1000] == pytest.approx(log.y[3])
    assert before[:1000] == pytest.approx(log.y[2])
    assert ((given[:1000] == "sent") == log.a[3]).all()
    assert (segment[:1000] == log.segment).all()


@pytest.mark.parametrize("low", [1, -1])
def test_a_rule_s_true_is_the_higher_of_any_two_levels(low):
    frame, rule = Log("constant", 0, units=200).frame, {"a": lambda past: past["y"] < 0}
    expected = ew.fit_panel(frame, **ROLES, lags=1).effect(rule, NEVER, start=START)
    model = ew.fit_panel(frame.assign(a=frame["a"] + low), **ROLES, lags=1)
    effect = model.effect(rule, {"a": low}, start=START)
    assert effect.estimate == pytest.approx(expected.estimate, rel=1e-3)


@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        (lambda past: 1 / (past.time != 6), "at time 6, raised ZeroDivisionError"),
        (lambda past: past["z"], "at time 4, raised ValueError: 'z' is not in the model"),
        (lambda past: past.lag("y", 0), "'y' is not yet known"),
        (lambda past: [0, 1], r"at time 4, returned the shape \(2,\)"),
        (lambda past: 2, "at time 4, returned .* the value 2, which is outside"),
        (lambda past: None, "at time 4, returned .* missing"),
    ],
)
@pytest.mark.parametrize("options", RULE_MODELS)
def test_a_faulty_rule_names_the_period(rule, fault, options):
    with pytest.raises(ValueError, match=fault):
        fitted("constant", **options)[1].effect({"a": rule}, NEVER, start=START)


@pytest.mark.parametrize("options", [{}, {"lags": 1}, {"binary": True}])
def test_own_noise_gives_the_observed_plan_back(options):
    log, model = fitted("constant", **options)
    again = model.counterfactual({"a": log.frame["a"]}, noise="own")
    for cells in (again.mean, *again.interval(), *again.sample(2)):
        assert (cells[:, 0] == log.frame["y"]).all()


@pytest.mark.parametrize("options", [{}, {"lags": 1}])
def test_own_noise_follows_the_unit_s_own_path(options):
    log, model = fitted("constant", **options)
    errors = model.counterfactual({"a": 1}, start=START, noise="own").mean[:, 0]
    errors = errors - log.run(1)[0].T.ravel()
    assert np.sqrt(np.mean(errors**2)) < 0.2


def test_own_noise_gives_calibrated_chances():
    log, model = fitted("constant", binary=True)
    chances = model.counterfactual({"a": 1}, start=START, noise="own").mean[:, 0]
    truth, had = log.run(1)[0].T.ravel(), log.frame["y"].to_numpy()
    assert chances[had == 1].min() > 0.9
    for low, high in [(0, 0.1), (0.1, 0.3), (0.3, 0.9)]:
        inside = (low <= chances) & (chances < high)
        assert chances[inside].mean() == pytest.approx(truth[inside].mean(), abs=0.05)


def test_own_noise_with_one_row_a_unit():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 2000))
    a = 1.0 * (x + rng.normal(size=2000) > 0)
    frame = pd.DataFrame({"x": x, "a": a, "y": x + a + noise})
    frame.loc[0, "y"] = np.nan
    model = ew.fit(frame, interventions="a", outcomes="y", unit_fields=ew.Shared())
    own = model.counterfactual({"a": 1}, noise="own")
    (lower, upper), truth = own.interval(0.999), (x + 1 + noise)[1:, None]
    assert np.abs(own.mean[1:] - truth).max() < 0.15
    assert ((lower[1:] <= truth + 1e-9) & (truth - 1e-9 <= upper[1:])).all()
    assert (upper - lower)[0] > 4 > 4 * (upper - lower)[1:].max()
    lines = own.plot(Figure().subplots(), unit=5).lines
    assert own.mean[5] == pytest.approx(lines[1].get_ydata())
    with pytest.raises(ValueError, match='must be "fresh" or "own"'):
        model.counterfactual({"a": 1}, noise="mine")


@pytest.mark.parametrize("options", [{}, {"lags": 1}])
def test_a_succession_that_was_never_seen_is_refused(options, tmp_path):
    log, model = fitted("capped", **options)
    model.save(tmp_path / "model", keep_data=False)
    for ask in (model.effect, model.counterfactual, ew.load(tmp_path / "model").effect):
        with pytest.raises(ValueError, match="By time 4 a plan needs a = 1, then 1 in"):
            ask({"a": 1}, start=START, data=log.frame)
    assert model.effect("observed", NEVER).estimate > 0
    assert "refused in a plan: a = 1, then 1" in model.summary()
    assert "long-run     not seen" in model.summary()
    assert "what was observed" in str(model.diagnose())


def test_a_longer_succession_is_refused_only_if_chance_cannot_explain_it():
    frame = Log("constant", 0, units=500).frame
    earlier = [frame.groupby("unit")["a"].shift(lag) == 1 for lag in (1, 2)]
    capped = frame.assign(a=frame["a"].mask(earlier[0] & earlier[1], 0))
    with pytest.raises(ValueError, match="a = 1, then 1, then 1 in"):
        ew.fit_panel(capped, **ROLES).effect({"a": 1})
    rare = frame.assign(a=np.random.default_rng(0).random(len(frame)) < 0.1)
    assert ew.fit_panel(rare, **ROLES).effect({"a": 1}).se > 0


@pytest.mark.parametrize("options", [{}, {"lags": 1}, None])
def test_a_dose_far_from_those_seen_is_refused(options, tmp_path):
    frame = Log("dose", 0, units=200).frame
    frame["a"] = 100 + 2 * frame["a"].round()
    if options is None:
        fit = ew.fit(frame[["a", "y"]], interventions="a", outcomes="y", unit_fields=ew.Shared())
    else:
        fit = ew.fit_panel(frame, **ROLES, **options)
    fit.save(tmp_path / "model", keep_data=False)
    model, far = ew.load(tmp_path / "model"), [121, 89, frame["a"].mask(frame.index == 9, 121)]
    for dose in far + [lambda past: np.where(past["y"] > 0, 121, 100)] * (options is not None):
        with pytest.raises(ValueError, match=r"dose of (121|89) for 'a' .* from 100 to 110"):
            model.effect({"a": dose}, data=frame)
    for dose in (0, 90, 120, frame["a"] + 10):
        assert model.effect({"a": dose}, data=frame).se > 0


def test_a_shared_calendar_is_not_taken_for_a_cap():
    rng, frame = np.random.default_rng(0), Log("constant", 0, units=500).frame
    on_offer = np.array([1, 0, 1, 1, 0, 0, 1, 0, 1, 1, 0, 1])[frame["time"]]
    shops = frame.assign(a=on_offer * (rng.random(len(frame)) < 0.9))
    assert "refused" not in ew.fit_panel(shops, **ROLES, lags=1).summary()


@pytest.mark.parametrize("options", [{}, {"lags": 1}])
def test_recommend_picks_those_who_gain_most(options):
    log, model = fitted("segment", covariates="segment", **options)
    chosen = model.recommend("a", budget=200, horizon=3)
    assert list(chosen) == ["unit", "gain", "lower", "upper", "give"]
    assert chosen["give"].sum() == 200
    assert log.segment[chosen["give"]].all()
    assert chosen["gain"][chosen["give"]].mean() == pytest.approx(1.7 * 1.56, rel=0.2)
    assert (model.recommend("a", cost=1)["give"] == log.segment).mean() > 0.99
    assert not model.recommend("a", budget=0)["give"].any()


def test_recommend_picks_an_arm():
    rng, log = np.random.default_rng(0), Log("constant", 0, units=600)
    arm = rng.choice(["call", "email", "none"], len(log.frame))
    gains = np.where(log.frame["segment"], 2 * (arm == "call"), 0) + (arm == "email")
    frame = log.frame.assign(a=arm, y=gains + rng.normal(size=len(arm)))
    model = ew.fit_panel(pl.from_pandas(frame), **ROLES, covariates="segment")
    best = np.where(log.segment, "call", "email")
    assert (model.recommend("a")["give"].to_numpy() == best).mean() > 0.98
    assert set(model.recommend("a", cost={"call": 0.5, "email": 2})["give"]) == {"call", "none"}
    with pytest.raises(ValueError, match="one for each of"):
        model.recommend("a", cost={"call": 1})


def test_recommend_respects_a_cap():
    log, model = fitted("capped")
    chosen = model.recommend("a")
    assert (chosen["give"] == (log.a[-1] == 0)).all()
    assert (chosen["gain"].isna() == (log.a[-1] == 1)).all()


def test_the_coupons_truth_is_their_table_under_no_change():
    shop = ew.datasets.coupons(50)
    assert (shop.truth(1, start=13) == shop.table["spend"]).all()
    gain = (shop.truth(1, start=12) - shop.truth(0, start=12))[11::12]
    assert gain == pytest.approx(2 + 6 * shop.table["member"][::12])


def test_the_clinic_s_truth_is_its_table_under_no_change():
    clinic = ew.datasets.clinic(500)
    last = clinic.table.query("visit == 12")
    assert clinic.truth(0, start=12) == clinic.truth(1, start=12) == last["died"].mean()
    assert clinic.truth(1) < clinic.truth(lambda cd4: cd4 < 350) < clinic.truth(0)


@pytest.mark.parametrize(
    ("case", "named"),
    [
        ("constant", "shows no sign"),
        ("segment", "varies with segment ("),
        ("state", "varies with the last y ("),
        ("fatigue", "varies with the last a ("),
        ("novelty", "varies with time ("),
    ],
)
def test_a_response_that_varies_is_found_and_named(case, named):
    log, model = fitted(case, covariates="segment")
    assert f"Its effect on y {named}" in model.summary()
    assert agrees(model.effect({"a": 1}, NEVER, start=START), log.effect(1, 0).mean())
    own = model.counterfactual({"a": 1}, start=START, noise="own").mean[:, 0]
    assert np.sqrt(np.mean((own - log.run(1)[0].T.ravel()) ** 2)) < 0.35


def test_a_threshold_in_the_last_outcome_stays_sharp():
    log, model = fitted("state")
    last, gains = log.y[-1], model.recommend("a", horizon=1)["gain"].to_numpy()
    near = (np.abs(last) > 0.05) & (np.abs(last) < 0.2)
    assert np.abs(gains - 2 * (last < 0))[near].mean() < 0.2


def test_fresh_noise_goes_through_a_response_to_the_last_outcome():
    log, model = fitted("state", covariates="segment")
    what_if, truth = model.counterfactual({"a": 1}, start=START), log.run(1)[0].T.ravel()
    later, (lower, upper) = log.frame["time"] >= START, what_if.interval(0.8)
    draws = what_if.sample(50)[:, later, 0]
    assert what_if.mean[later].mean() == pytest.approx(truth[later].mean(), abs=0.1)
    assert draws.mean() == pytest.approx(what_if.mean[later].mean(), abs=0.02)
    inside = (lower[later, 0] <= draws) & (draws <= upper[later, 0])
    assert inside.mean() == pytest.approx(0.8, abs=0.03)


def test_a_dose_gets_a_curve():
    log, model = fitted("dose")
    curve = model.dose_response("a", [1, 0.5, 2, 4], start=START)
    truths = [log.effect(dose, 1).mean() for dose in curve["a"]]
    assert curve["estimate"].tolist() == pytest.approx(truths, abs=0.25)
    drawn = ew.plot.dose_response(usual := model.dose_response("a"), Figure().subplots())
    assert drawn.lines[0].get_xydata() == pytest.approx(usual[["a", "estimate"]].to_numpy())


@pytest.mark.parametrize("role", ["states", "covariates"])
def test_a_lasting_intervention_may_start_on_a_state(role):
    log, started = Log("marker", 0, lasting=True), [False]
    model = ew.fit_panel(log.frame, **ROLES, **{role: "marker"})
    assert agrees(model.effect("observed", NEVER), log.effect(None, 0, 0)[log.a > 0].mean())

    def rerun(t, y, marker):
        started[0] |= marker > 1
        return started[0]

    rule = {"a": lambda past: (past["marker"] > 1) | (past["a"] == 1)}
    assert agrees(model.effect(rule, NEVER, start=START), log.effect(rerun, 0).mean())
    with pytest.raises(ValueError, match="a = 1, then 0"):
        model.effect({"a": lambda past: past["marker"] > 1}, NEVER, start=START)


@pytest.mark.parametrize(("case", "role"), [("state", "covariates"), ("marker", "states")])
def test_decisions_survive_blanks_and_a_saved_file(case, role, tmp_path):
    log, rng = Log(case, 1, units=1000), np.random.default_rng(0)
    frame = log.frame.sample(frac=0.95, random_state=0)
    for name in {"y", "marker"} & {*frame}:
        frame[name] = frame[name].mask(rng.random(len(frame)) < 0.05)
    model = ew.fit_panel(frame, **ROLES, **{role: "marker" if case == "marker" else "segment"})
    model.save(tmp_path / "model")
    rule, loaded = {"a": lambda past: past["y"] < 0}, ew.load(tmp_path / "model")
    effect = model.effect(rule, NEVER, start=START)
    assert effect.estimate == pytest.approx(log.effect(lambda t, y, _: y < 0, 0).mean(), rel=0.2)
    assert loaded.effect(rule, NEVER, start=START).estimate == pytest.approx(effect.estimate)
    assert loaded.summary() == model.summary()
    pd.testing.assert_frame_equal(loaded.recommend("a"), model.recommend("a"))
    assert model.counterfactual(rule, start=10, until=14).to_frame().notna().all(axis=None)
    own = model.counterfactual({"a": 1}, noise="own", start=10).to_frame()
    assert own.notna().all(axis=None)
    assert "a = a rule" in str(model.diagnose(rule, NEVER, start=START))


@pytest.mark.parametrize(
    ("case", "named", "doses"),
    [("fatigue", "the last a", (1, 0)), ("novelty", "time", (1, 0)), ("dose", "a", (2, 0.5))],
)
@pytest.mark.parametrize("binary", [True, False])
def test_the_dynamic_model_s_response_varies_too(case, named, doses, binary, tmp_path):
    log = Log(case, 0, units=2000, binary=binary)
    frame = log.frame.assign(idle=np.random.default_rng(0).normal(size=len(log.frame)))
    ew.fit_panel(frame, **ROLES, states=None if binary else "idle").save(tmp_path / "model")
    model, truth = ew.load(tmp_path / "model"), log.effect(*doses).mean()
    assert f"Its effect varies with {named}\n" in model.summary()
    for first in (doses[0], lambda past: doses[0]):
        effect = model.effect({"a": first}, {"a": doses[1]}, start=START)
        assert abs(effect.estimate - truth) < 3 * effect.se < 0.75 * truth
