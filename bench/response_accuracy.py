"""Bias and coverage of `fit_panel`'s defaults where responses vary, under rules, and with states.

python bench/response_accuracy.py [--seeds 400] [--first 0] [--units 1500] [WORD ...]

Words narrow the run to the cases whose names start with any of them. Bias is relative to the
largest true effect among a case's questions, ± its own standard error.
"""

import argparse
from collections import defaultdict

import numpy as np

import elsewise as ew
from response_scenarios import MARKERS, START, Log

ROLES = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
NEVER = {"a": 0}


def figures(effect):
    return effect.estimate, *effect.interval()


def overall(log, model):
    always = model.effect({"a": 1}, NEVER, start=START)
    yield "always", figures(always), log.effect(1, 0).mean()


def on_the_treated(log, model):
    counted = np.cumsum(log.a[START:], axis=0) > 0
    found = model.effect("observed", NEVER, start=START)
    yield "observed", figures(found), log.effect(None, 0)[counted].mean()


def rules(log, model):
    name = "marker" if log.case in MARKERS else "y"
    found = model.effect({"a": lambda past: past[name] <= 0}, NEVER, start=START)
    truth = log.effect(lambda t, y, marker: (marker if name == "marker" else y) <= 0, 0)
    yield "threshold rule", figures(found), truth.mean()
    rng = np.random.default_rng(log.seed)
    coins = [log.effect(lambda *_: rng.random(log.units) < 0.3, 0) for _ in range(4)]
    yield (
        "random rule",
        figures(model.effect({"a": lambda _: 0.3}, NEVER, start=START)),
        np.mean(coins),
    )


def by_segment(log, model):
    found, truth = model.effect({"a": 1}, NEVER, start=START).by("segment"), log.effect(1, 0)
    for row in found.itertuples():
        inside = log.segment == row.segment
        yield (
            f"segment {row.segment}",
            (row.estimate, row.lower, row.upper),
            truth[:, inside].mean(),
        )


def by_time(log, model):
    found, truth = model.effect({"a": 1}, NEVER, start=START).by_time, log.effect(1, 0)
    for place, name in ((0, "first period"), (-1, "last period")):
        yield name, tuple(found.iloc[place, 1:]), truth[place].mean()


def alternating(log, model):
    found = model.effect({"a": 1 - np.arange(log.periods) % 2}, NEVER, start=START)
    yield "every other period", figures(found), log.effect(lambda t, *_: 1 - t % 2, 0).mean()


def doses(log, model):
    for dose in (0.5, 2, 3, 4.5):
        found = model.effect({"a": dose}, {"a": 1}, start=START)
        yield f"{dose} against 1", figures(found), log.effect(dose, 1).mean()


SEGMENT = {"covariates": "segment"}
CASES = {
    "constant": ("constant", SEGMENT, [overall, on_the_treated, rules]),
    "segment": ("segment", SEGMENT, [by_segment]),
    "state": ("state", SEGMENT, [overall, on_the_treated, rules]),
    "fatigue": ("fatigue", SEGMENT, [overall, on_the_treated, alternating]),
    "capped": ("capped", SEGMENT, [on_the_treated]),
    "novelty": ("novelty", SEGMENT, [overall, by_time]),
    "dose": ("dose", SEGMENT, [doses]),
    "yes or no in fatigue": ("fatigue", SEGMENT, [overall, alternating]),
    "yes or no in novelty": ("novelty", SEGMENT, [overall]),
    "yes or no in dose": ("dose", SEGMENT, [doses]),
} | {
    f"{case} in {role}": (case, {role: "marker"}, [overall, rules][: 1 + (role == "states")])
    for case in MARKERS
    for role in ("states", "covariates")
}


def measure(name, seeds, units):
    (case, options, questions), found = CASES[name], defaultdict(list)
    for seed in seeds:
        log = Log(case, seed, units, binary=name.startswith("yes or no"))
        model = ew.fit_panel(log.frame, **ROLES, **options)
        for label, answer, truth in (each for ask in questions for each in ask(log, model)):
            found[label].append([*np.subtract(answer, truth), truth])
    size = max(abs(np.mean(rows, axis=0)[-1]) for rows in found.values())
    for label, rows in found.items():
        errors, lower, upper, truths = np.transpose(rows)
        print(
            f"{name:<28}{label:<20}truth {truths.mean():5.2f}  bias {errors.mean() / size:+6.1%} ± "
            f"{errors.std() / size / len(errors) ** 0.5:4.1%}  "
            f"RMSE {np.mean(errors**2) ** 0.5:.3f}  half-width {np.mean(upper - lower) / 2:.3f}  "
            f"covered {np.mean((lower <= 0) & (upper >= 0)):4.0%}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", type=int, default=400)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--units", type=int, default=1500)
    asked = parser.parse_args()
    for name in CASES:
        if not asked.words or name.startswith(tuple(asked.words)):
            measure(name, range(asked.first, asked.first + asked.seeds), asked.units)
