"""Averages by group, period and exposure, for a yes/no outcome whose intervention switches.

python bench/panel_groups.py [--seeds 400] [--first 0]
"""

import argparse
from collections import defaultdict

import numpy as np
from scipy.special import expit

import elsewise as ew
from panel_scenarios import long_table

BURN_IN, PERIODS, START, UNITS = 6, 12, 4, 2000
ALWAYS, NEVER = {"a": 1}, {"a": 0}
SHAPES = {
    "growing": lambda t: 0.15 * np.maximum(t, 0),
    "fading": lambda t: 2.5 * np.exp(-np.maximum(t, 0) / 5),
    "delayed": lambda t: 1.2 * (t >= 8),
    "humped": lambda t: 1.5 * np.exp(-((t - 7) ** 2) / 6),
}


def simulate(seed, response, units=UNITS):
    """The table, and each cell's effect of always against never from START on.

    `response(t, segment)` is on the log odds. The segment also shifts outcome and intervention.
    """
    rng = np.random.default_rng(seed)
    segment = 1 * (rng.random(units) < 0.3)
    c = rng.normal(size=units) + 0.5 * segment

    def chance(t, a, before):
        return expit(-1 + before + response(t - BURN_IN, segment) * a + c)

    y, a, effects = np.zeros((3, BURN_IN + PERIODS, units))
    for t in range(len(y)):
        a[t] = rng.random(units) < expit(-0.5 + c + a[t - 1] - (y[t - 1] - 0.5))
        y[t] = rng.random(units) < chance(t, a[t], y[t - 1])
    for given in (0, 1):
        mean = y[BURN_IN + START - 1]
        for t in range(BURN_IN + START, len(y)):
            mean = mean * chance(t, given, 1) + (1 - mean) * chance(t, given, 0)
            effects[t] += (2 * given - 1) * mean
    frame = long_table(y=y[BURN_IN:], a=a[BURN_IN:], segment=segment * np.ones((PERIODS, 1), int))
    return frame, effects[BURN_IN + START :], segment


def answers(seed):
    """Each question's name, its estimates with their interval's ends, and the truths."""
    roles = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
    columns = ["estimate", "lower", "upper"]
    frame, effects, segment = simulate(seed, lambda _, segment: 1.5 * segment)
    truths = [effects[:, segment == label].mean() for label in (0, 1)]
    for name, covariates in (("unnamed", None), ("named", "segment")):
        model = ew.fit_panel(frame, **roles, covariates=covariates)
        by = model.effect(ALWAYS, NEVER, start=START).by("segment")
        yield f"by(segment), {name}", by[columns].to_numpy(), truths
        each = (model.effect(ALWAYS, NEVER, start=START, units=segment == k) for k in (0, 1))
        yield f"units=, {name}", [[e.estimate, *e.interval()] for e in each], truths
    for name, shape in SHAPES.items():
        frame, effects, _ = simulate(seed, lambda t, _, shape=shape: shape(t))
        effect = ew.fit_panel(frame, **roles).effect(ALWAYS, NEVER, start=START)
        yield f"by_time, {name}", effect.by_time[columns].to_numpy(), effects.mean(axis=1)
        yield f"by_exposure, {name}", effect.by_exposure[columns].to_numpy(), effects.mean(axis=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=400)
    parser.add_argument("--first", type=int, default=0)
    asked, found = parser.parse_args(), defaultdict(list)
    for seed in range(asked.first, asked.first + asked.seeds):
        for name, figures, truths in answers(seed):
            found[name].append(np.column_stack([figures, truths]))
    for name, rows in found.items():
        estimates, lower, upper, truths = np.transpose(rows, (2, 0, 1))
        errors = (estimates - truths) / np.abs(truths.mean(axis=0)).max()
        covered = np.mean((lower <= truths) & (truths <= upper), axis=0)
        print(
            f"{name:<24}worst bias {np.abs(errors.mean(axis=0)).max():5.1%} "
            f"± {errors.std(axis=0).max() / len(rows) ** 0.5:4.1%} of the largest effect  "
            f"covered {covered.mean():4.0%}, and {covered.min():4.0%} in the worst group"
        )
