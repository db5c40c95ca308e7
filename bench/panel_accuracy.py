"""Bias and coverage of `fit_panel` with its defaults, beside two-way fixed effects.

python bench/panel_accuracy.py [--seeds 400] [--rivals] [WORD ...]

Words narrow the run to the scenarios whose names hold any of them.
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np

import elsewise as ew
import panel_scenarios as scenarios


def on_the_treated(seed, **options):
    return replace(scenarios.staggered(seed, **options), first="observed")


def catalogue():
    real, binary, common = scenarios.feedback, scenarios.binary_feedback, scenarios.common_date
    for periods in (8, 12, 30):
        for gamma in (-0.5, 0, 0.5):
            yield f"real T={periods} γ={gamma}", partial(real, periods=periods, gamma=gamma)
        for gamma in (-0.5, 0.5):
            awkward = partial(real, periods=periods, gamma=gamma)
            yield f"skewed T={periods} γ={gamma}", partial(awkward, skewed=True)
            yield f"delayed T={periods} γ={gamma}", partial(awkward, delay=2)
        for gamma in (-1, 0, 1):
            yield f"binary T={periods} γ={gamma}", partial(binary, periods=periods, gamma=gamma)
    yield "drifting", scenarios.drifting
    for periods in (20, 40):
        for gamma in (-0.5, 0.5):
            combined = partial(real, units=500, periods=periods, gamma=gamma, combined=True)
            yield f"combined T={periods} γ={gamma}", combined
    for gamma in (0, 0.5):
        yield f"staggered γ={gamma}", partial(scenarios.staggered, gamma=gamma)
        yield f"on the treated γ={gamma}", partial(on_the_treated, gamma=gamma)
    for memory in (0, 0.5):
        yield f"spells, memory {memory}", partial(scenarios.spells, memory=memory)
    trends = {"length": 8, "lasting": True, "by_tenure": 2, "by_cohort": 3}
    yield "spells, adoption", partial(scenarios.spells, **trends)
    yield "no effect, real", partial(real, effect=0)
    yield "no effect, binary", partial(binary, effect=0)
    yield "no effect, drifting", partial(scenarios.drifting, effect=0)
    yield "one of 40, plain", partial(common, drifts=False)
    yield "one of 40, drifting", common
    yield "one of 40, autocorrelated", partial(common, drifts=False, memory=0.6)
    yield "one date, 100 of 300", partial(common, units=300, treated=100)
    yield "few units, 12", partial(real, units=12, periods=40)
    yield "gaps, 15% of rows", partial(scenarios.with_gaps, real, 0.15)


def fixed_effects(study):
    """Unit and period effects, with and without a lag, rolled forward like ours."""
    import pyfixest

    frame = study.frame.set_index(["unit", "time"])
    before = frame.y.rename(lambda time: time + 1, level="time")
    frame = frame.assign(lag=before).reset_index()
    plain, lagged = (
        pyfixest.feols(f"y ~ {terms} | unit + time", frame.dropna(), fixef_rm="none").coef()
        for terms in ("a", "a + lag")
    )
    periods = frame.time.max() + 1 - study.start
    return plain["a"], scenarios.accumulated(lagged["a"], lagged["lag"], periods)


def measure(name, simulate, seeds, rivals):
    errors, truths, widths, covered, others = [], [], [], [], []
    for seed in seeds:
        study = simulate(seed)
        model = ew.fit_panel(study.frame, unit="unit", time="time", outcomes="y", interventions="a")
        first = "observed" if study.first == "observed" else {"a": study.first}
        effect = model.effect(first, {"a": 0}, start=study.start)
        lower, upper = effect.interval()
        errors.append(effect.estimate - study.truth)
        truths.append(study.truth)
        widths.append(effect.se)
        covered.append(lower <= study.truth <= upper)
        if rivals and len(others) < 10:
            others.append(np.array(fixed_effects(study)) - study.truth)
    size = np.mean(truths) or 1
    spread = np.std(errors) / size
    beside = "".join(f"{bias / size:>+9.1%}" for bias in np.mean(others, axis=0)) if rivals else ""
    print(
        f"{name:<27}{np.mean(errors) / size:>+7.1%} ±{spread / len(seeds) ** 0.5:<6.1%}"
        f"{spread:>7.1%}{np.mean(widths) / size:>7.1%}{np.mean(covered):>8.1%}{beside}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", type=int, default=400)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rivals", action="store_true", help="add pyfixest's bias, on 10 seeds")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(
        f"{'':<27}{'bias':>7}{'':8}{'sd':>7}{'se':>7}{'covers':>8}"
        + (f"{'FE':>9}{'FE + lag':>9}" if options.rivals else "")
    )
    for name, simulate in catalogue():
        if any(word in name for word in options.words or [""]):
            measure(name, simulate, seeds, options.rivals)


if __name__ == "__main__":
    main()
