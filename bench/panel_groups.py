"""Averages by group, period and exposure, for a real outcome or for a yes or no.

python bench/panel_groups.py {real,binary} [--seeds 400] [--first 0]
"""

import argparse
from collections import defaultdict

import numpy as np
from scipy.special import expit

import elsewise as ew
import panel_scenarios as scenarios
from panel_scenarios import long_table

BURN_IN, PERIODS, START, UNITS = 6, 12, 4, 2000
ALWAYS, NEVER = {"a": 1}, {"a": 0}
ROLES = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
COLUMNS = ["estimate", "lower", "upper"]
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


def by_segment(design, frame, truths, first, start):
    """Each question's name, its estimates with their interval's ends, and the truths."""
    for name, covariates in (("unnamed", None), ("named", "segment")):
        model = ew.fit_panel(frame, **ROLES, covariates=covariates)
        by = model.effect(first, NEVER, start=start).by("segment")
        yield f"{design}by(segment), {name}", by[COLUMNS].to_numpy(), truths
        each = (model.effect(first, NEVER, start=start, units=frame.segment == k) for k in (0, 1))
        yield f"{design}units=, {name}", [[e.estimate, *e.interval()] for e in each], truths


def real(seed):
    for design in (scenarios.adopting, scenarios.switching):
        frame, _, truths = design(seed, np.ones_like, segments=(0, 1))
        yield from by_segment(f"{design.__name__}: ", frame, truths, "observed", 0)
    for name, shape in scenarios.SHAPES.items():
        frame, truths, _ = scenarios.adopting(seed, shape)
        path = ew.fit_panel(frame, **ROLES).effect("observed", NEVER).by_exposure
        yield f"adopting: by_exposure, {name}", path[COLUMNS].to_numpy(), truths
        frame = scenarios.switching(seed, lambda t, shape=shape: shape(max(t - START, 0)))[0]
        path = ew.fit_panel(frame, **ROLES).effect(ALWAYS, NEVER, start=START).by_time
        yield f"switching: by_time, {name}", path[COLUMNS].to_numpy(), shape(np.arange(len(path)))


def binary(seed):
    frame, effects, segment = simulate(seed, lambda _, segment: 1.5 * segment)
    truths = [effects[:, segment == label].mean() for label in (0, 1)]
    yield from by_segment("", frame, truths, ALWAYS, START)
    for name, shape in SHAPES.items():
        frame, effects, _ = simulate(seed, lambda t, _, shape=shape: shape(t))
        effect = ew.fit_panel(frame, **ROLES).effect(ALWAYS, NEVER, start=START)
        yield f"by_time, {name}", effect.by_time[COLUMNS].to_numpy(), effects.mean(axis=1)
        yield f"by_exposure, {name}", effect.by_exposure[COLUMNS].to_numpy(), effects.mean(axis=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outcome", choices=["real", "binary"])
    parser.add_argument("--seeds", type=int, default=400)
    parser.add_argument("--first", type=int, default=0)
    asked, found = parser.parse_args(), defaultdict(list)
    for seed in range(asked.first, asked.first + asked.seeds):
        for name, figures, truths in {"real": real, "binary": binary}[asked.outcome](seed):
            found[name].append(np.column_stack([figures, truths]))
    for name, rows in found.items():
        estimates, lower, upper, truths = np.transpose(rows, (2, 0, 1))
        errors = (estimates - truths) / np.abs(truths.mean(axis=0)).max()
        covered = np.mean((lower <= truths) & (truths <= upper), axis=0)
        print(
            f"{name:<34}worst bias {np.abs(errors.mean(axis=0)).max():5.1%} "
            f"± {errors.std(axis=0).max() / len(rows) ** 0.5:4.1%} of the largest effect  "
            f"covered {covered.mean():4.0%}, and {covered.min():4.0%} in the worst group"
        )
