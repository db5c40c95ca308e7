"""Bias and coverage of `fit_panel`'s defaults on counts, amounts and events.

python bench/shop_accuracy.py [--seeds 400] [--first 0] [--units 2000] [WORD ...]

Words narrow the run to the scenarios whose names hold any of them.
"""

import argparse
from collections import Counter
from functools import partial

import numpy as np

import elsewise as ew
from shop_scenarios import churn, clicks, spend

PLAIN = {
    "clicks": clicks,
    "log-normal spend": spend,
    "gamma spend": partial(spend, amounts="gamma"),
    "churn": churn,
}


def catalogue():
    for name, simulate in PLAIN.items():
        yield f"{name}, confounded", simulate
        yield f"{name}, randomised", partial(simulate, confounded=False)
        yield f"{name}, skewed", partial(simulate, skewed=True)
    yield "clicks, extra zeros", partial(clicks, zeros=0.3)
    yield "Pareto spend", partial(spend, amounts="Pareto")


def measure(name, simulate, seeds):
    errors, truths, ses, covered, chosen = [], [], [], [], Counter()
    for seed in seeds:
        study = simulate(seed)
        model = ew.fit_panel(study.frame, unit="unit", time="time", outcomes="y", interventions="a")
        effect = model.effect({"a": 1}, {"a": 0}, start=study.start)
        lower, upper = effect.interval()
        errors.append(effect.estimate - study.truth)
        truths.append(study.truth)
        ses.append(effect.se)
        covered.append(lower <= study.truth <= upper)
        family = type(model.fitted.encoder.variable("y").support).__name__
        chosen[family, model.lags, model.factors] += 1
    size = np.mean(truths)
    spread = np.std(errors) / abs(size)
    print(
        f"{name:<30}bias {np.mean(errors) / size:+6.1%} ± {spread / len(errors) ** 0.5:4.1%}  "
        f"sd {spread:5.1%}  se {np.mean(ses) / abs(size):5.1%}  covered {np.mean(covered):4.0%}  "
        f"(family, lags, factors): {dict(chosen)}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", type=int, default=400)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--units", type=int, default=2000)
    asked = parser.parse_args()
    for name, simulate in catalogue():
        if not asked.words or any(word in name for word in asked.words):
            seeds = range(asked.first, asked.first + asked.seeds)
            measure(name, partial(simulate, units=asked.units), seeds)
