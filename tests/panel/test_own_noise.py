"""The dynamic mixed model's own noise, against reruns with the same random numbers."""

from functools import cache

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit, softmax

import elsewise as ew
from elsewise.directed.transport import Move, transport
from panel_scenarios import long_table

ROLES = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
PERIODS, UNITS, START = 8, 600, 3
# Each family's value at a quantile, given its predictor and a second uniform number.
FAMILIES = {
    "real": (ew.Real(), lambda h, q, _: h + stats.norm.ppf(q)),
    "binary": (ew.Levels((0, 1)), lambda h, q, _: q > expit(-h)),
    "levels": (ew.Levels(range(5)), lambda h, q, _: stats.binom.ppf(q, 4, expit(h - 0.5))),
    "bounded": (ew.Interval(-1, 3), lambda h, q, _: stats.truncnorm.ppf(q, -1 - h, 3 - h, h)),
    "count": (ew.Count(), lambda h, q, _: stats.nbinom.ppf(q, 3, 3 / (3 + np.exp(h / 2)))),
    "amount": (
        ew.NonNegative(),
        lambda h, q, r: (r < expit(h + 0.5)) * np.exp(h / 2) * stats.gamma.ppf(q, 3) / 3,
    ),
    "event": (ew.Event(), lambda h, q, _: q < expit(-1.5 - h)),
}


def policy(y, a):
    """What the log follows from `START` on, unless it is `random`."""
    return (y < 0.7) != (a == 1)


def run(family, plan=None):
    rng = np.random.default_rng(0)
    u, chances = rng.normal(size=UNITS), rng.random((3, PERIODS, UNITS))
    y, a = np.zeros((2, PERIODS, UNITS))
    for t in range(PERIODS):
        a[t] = plan(y[t - 1], a[t - 1]) if plan and t >= START else chances[2, t] < 0.5
        h = 0.3 * u + a[t] + 0.3 * (y[t - 1] if family == "real" else y[t - 1] > 0.7)
        y[t] = FAMILIES[family][1](h, *chances[:2, t])
        y[t] = np.maximum(y[t], y[t - 1]) if family == "event" else y[t]
    return y, a


@cache
def fitted(family):
    y, a = run(family)
    frame = long_table(y=y, a=a)
    return frame, ew.fit_panel(frame, **ROLES, support=FAMILIES[family][0], lags=1, factors=0)


RULE = {"a": lambda past: policy(past["y"], past["a"])}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_rule_that_made_the_table_returns_it(family):
    y, a = run(family, policy)
    frame = long_table(y=y, a=a)
    for plan in (RULE, "observed"):
        again = fitted(family)[1].counterfactual(plan, start=START, noise="own", data=frame[:400])
        for cells in (again.mean, *again.interval(), *again.sample(2)):
            assert (cells[:, 0] == frame["y"][:400]).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_rule_follows_the_unit_s_own_path(family):
    (frame, model), truth = fitted(family), run(family, policy)[0].T.ravel()
    own, fresh = (model.counterfactual(RULE, start=START, noise=n) for n in ("own", "fresh"))
    draws = own.sample(40)[..., 0]
    errors = [np.mean((y - truth) ** 2) for y in (draws.mean(0), frame["y"], fresh.mean[:, 0])]
    assert errors[0] < (0.2 if family in ("real", "bounded") else 0.85) * min(errors[1:])
    assert draws.mean() == pytest.approx(truth.mean(), abs=0.03)
    if FAMILIES[family][0].discrete:  # Draws are as far from the truth as from each other.
        assert np.mean(draws != truth) == pytest.approx(np.mean(draws[1:] != draws[:-1]), rel=0.15)


def test_noise_is_fresh_after_an_event():
    frame, model = fitted("event")
    (had, _), (truth, _) = run("event"), run("event", lambda y, a: 1)
    rows = frame[frame.groupby("unit")["y"].cumsum() <= 1]
    what_if = model.counterfactual({"a": 1}, start=START, noise="own", data=rows, until=PERIODS - 1)
    risks = what_if.mean.reshape(UNITS, PERIODS).T
    assert (risks[had == 0] == 0).all()  # The treatment only protects.
    assert (np.diff(risks, axis=0) > -1e-12).all()
    died = had[START + 1] > had[START - 1]
    assert risks[:, died].mean(axis=1) == pytest.approx(truth[:, died].mean(axis=1), abs=0.1)
    assert (risks[-1] - risks[START + 1])[died].mean() > 0.04


def moved(family, shapes, value, before, after, ties=(0.5,)):
    parts = np.broadcast_arrays(float(value), float(before), float(after), ties)
    return transport(family, np.array(shapes, float), Move(*parts))


TIES = (np.arange(2000) + 0.5) / 2000


@pytest.mark.parametrize(("before", "after"), [(0, 0.7), (1, -2), (0, 6), (7, 6.9)])
def test_counts_keep_their_quantile(before, after):
    def law(h):
        return stats.nbinom(2, 2 / (2 + np.exp(h) / (1 - expit(-1))))

    for value in {0, 1, round(3 * np.exp(before))}:
        low, high = expit(-1) + expit(1) * law(before).cdf([value - 1, value])
        quantiles = high - TIES * (high - low * (value > 0))
        truth = law(after).ppf(((quantiles - expit(-1)) / expit(1)).clip(0)).clip(0)
        assert (moved(ew.Count(), [np.log(2), 4], value, before, after, TIES) == truth).all()


def test_levels_carry_one_distribution_to_the_other():
    levels = np.array([-1.0, 0, 2])
    old, new = (softmax(h * levels - 0.3 * levels**2) for h in (-0.4, 0.9))
    found = [moved(ew.Levels(levels), [-0.3], x, -0.4, 0.9, TIES) for x in levels]
    assert old @ (np.array(found)[..., None] == levels).mean(axis=1) == pytest.approx(new, abs=1e-3)
    assert (found >= levels[:, None]).all()


@pytest.mark.parametrize(("curvature", "value"), [(-50, 0.1), (-0.5, 1.5), (0, -0.9), (0.4, 1)])
def test_a_bounded_value_keeps_its_quantile(curvature, value):
    def cdf(x, h):
        ends = x, 2
        below, whole = (
            integrate.quad(lambda x: np.exp(h * x + curvature * x**2), -1, end)[0] for end in ends
        )
        return below / whole

    (found,) = moved(ew.Interval(-1, 2), [curvature], value, 0.3, -1.2)
    assert cdf(found, -1.2) == pytest.approx(cdf(value, 0.3), abs=3e-3)
