"""Counts, amounts and events: predictive intervals, real counts, and other tools' coefficients.

python bench/shop_checks.py [--seeds 100] [--counts detailing.csv] [--rivals]

The file is a complete long table of `unit`, `time` and a count `y`, such as the prescriptions in
CRAN's bayesm. `--rivals` needs pyfixest.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

import elsewise as ew
from panel_scenarios import long_table
from shop_accuracy import catalogue
from shop_scenarios import churn, thinned

ROLES = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
LEVELS = np.array([0.5, 0.8, 0.9, 0.95])


def held_out(name, frame):
    """Forecasts the last two periods of half the units.

    An interval of whole numbers holds more than its level, so the first figures break ties at
    random, and the second are those of `interval` as it stands.
    """
    first = frame.time.max() - 1
    hidden = ((frame.time >= first) & (frame.unit % 2 == 0)).to_numpy()
    model = ew.fit_panel(frame.assign(y=frame.y.mask(hidden)), **ROLES)
    rows = frame.unit % 2 == 0
    future = frame.assign(y=frame.y.mask(hidden))[rows]
    forecast, hidden = model.counterfactual("observed", start=first, data=future), hidden[rows]
    y, draws = frame.y[rows].to_numpy()[hidden], forecast.sample(400)[:, hidden, 0]
    ties = np.random.default_rng(0).random(len(y))
    ranks = np.mean(draws < y, axis=0) + ties * np.mean(draws == y, axis=0)
    exact = np.mean(np.abs(ranks - 0.5)[:, None] <= LEVELS / 2, axis=0)
    ends = np.array([forecast.interval(level) for level in LEVELS])[:, :, hidden, 0]
    plain = np.mean((ends[:, 0] <= y) & (y <= ends[:, 1]), axis=1)
    print(f"{name:<30}{np.round(100 * exact)}  {np.round(100 * plain)}  lowest {ends.min():g}")


def lifts(counts, seeds):
    found = []
    for seed in seeds:
        study = thinned(seed, counts)
        lift = ew.fit_panel(study.frame, **ROLES).effect({"a": 1}, {"a": 0}, start=study.start).lift
        found.append([lift.estimate, lift.se, *lift.interval()])
    estimates, errors, lower, upper = np.transpose(found)
    print(
        f"thinned: lift {estimates.mean():.3f}, sd {estimates.std():.3f}, se {errors.mean():.3f}, "
        f"covered {np.mean((lower <= 0.3) & (upper >= 0.3)):.0%}"
    )


def poisson(seed):
    rng = np.random.default_rng(seed)
    u, periods = rng.normal(size=2000), rng.normal(0, 0.2, (12, 1))
    a = rng.random((12, 2000)) < expit(u)
    return long_table(y=rng.poisson(np.exp(0.7 * u + 0.3 * a + periods)), a=1 * a)


def coefficients(seeds):
    """Our coefficient less the other tool's, in its standard errors."""
    import pyfixest

    gaps = {"fepois": [], "hazard regression": []}
    for seed in seeds:
        counts, events = poisson(seed), churn(seed, confounded=False).frame
        others = (
            pyfixest.fepois("y ~ a | unit + time", counts),
            pyfixest.feglm("y ~ a + C(time)", events, family="logit"),
        )
        for found, frame, other in zip(gaps.values(), (counts, events), others, strict=True):
            ours = ew.fit_panel(frame, **ROLES).coefficients.set_index("term").estimate["a"]
            found.append((ours - other.coef()["a"]) / other.se()["a"])
    for name, found in gaps.items():
        print(f"{name}: mean gap {np.mean(found):+.2f}, largest {np.abs(found).max():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--counts")
    parser.add_argument("--rivals", action="store_true")
    asked = parser.parse_args()
    print(f"{'levels':<30}{100 * LEVELS}")
    for name, simulate in catalogue():
        if "churn" not in name and "randomised" not in name:
            held_out(name, simulate(0).frame)
    if asked.counts:
        table = pd.read_csv(asked.counts)
        counts = table.pivot(index="time", columns="unit", values="y").to_numpy(int)
        held_out("real counts", table)
        held_out("thinned", thinned(0, counts).frame)
        lifts(counts, range(asked.seeds))
    if asked.rivals:
        coefficients(range(asked.seeds))
