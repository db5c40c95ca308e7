"""Counts, amounts and events: predictive intervals, real counts, and other tools' coefficients.

python bench/shop_checks.py [--seeds 100] [--counts detailing.csv] [--rivals]

The file is a complete long table of `unit`, `time` and a count `y`, such as the prescriptions in
CRAN's bayesm. `--rivals` needs pyfixest.
"""

import argparse

import numpy as np
import pandas as pd

import elsewise as ew
from shop_accuracy import catalogue
from shop_scenarios import churn, static, thinned

ROLES = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
LEVELS = np.array([0.5, 0.8, 0.9, 0.95])


def held_out(name, frame):
    """Forecasts the last two periods of each half of the units in turn."""
    exact, plain, lowest = zip(*(_forecast(frame, half) for half in (0, 1)), strict=True)
    exact, plain = (np.round(100 * np.mean(each, axis=0), 1) for each in (exact, plain))
    print(f"{name:<30}{exact}  {plain}  lowest {min(lowest):g}")


def _forecast(frame, half):
    """The shares covered with ties broken at random, and by `interval`; and the lowest end.

    An interval of whole numbers, or one that starts at a point mass, holds more than its level.
    """
    first, rows = frame.time.max() - 1, frame.unit % 2 == half
    hidden = ((frame.time >= first) & rows).to_numpy()
    known = frame.assign(y=frame.y.mask(hidden))
    forecast = ew.fit_panel(known, **ROLES).counterfactual(
        "observed", start=first, data=known[rows]
    )
    hidden = hidden[rows]
    y, draws = frame.y[rows].to_numpy()[hidden], forecast.sample(400)[:, hidden, 0]
    ties = np.random.default_rng(0).random(len(y))
    ranks = np.mean(draws < y, axis=0) + ties * np.mean(draws == y, axis=0)
    exact = np.mean(np.abs(ranks - 0.5)[:, None] <= LEVELS / 2, axis=0)
    ends = np.array([forecast.interval(level) for level in LEVELS])[:, :, hidden, 0]
    plain = np.mean((ends[:, 0] <= y) & (y <= ends[:, 1]), axis=1)
    return exact, plain, ends.min()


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


def coefficients(seeds):
    """Our coefficient less the other tool's, in its standard errors."""
    import pyfixest

    gaps = {"fepois": [], "hazard regression": []}
    for seed in seeds:
        counts = static(seed, [np.arange(12)] * 2000, "count")
        events = churn(seed, confounded=False).frame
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
