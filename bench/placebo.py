"""How often the placebo test rejects, where the model is right and where it is plainly wrong.

python bench/placebo.py --seeds 200 chain feedback
"""

import argparse
from functools import partial

import numpy as np

import elsewise as ew
import panel_scenarios
import scenarios


def one_row(simulate, arguments, seed, changes=None, **options):
    study = simulate(seed=seed, **options)
    return ew.fit(study.x, **getattr(study, arguments) | (changes or {}))


def proxies(case, seed):
    x, arguments = scenarios.proxies(case, seed=seed)
    return ew.fit(x, **arguments)


def curved(seed, units=5000):
    """The covariate acts through its square, and the model is linear."""
    rng = np.random.default_rng(seed)
    v = rng.normal(size=units)
    a = v + rng.logistic(size=units) > 0
    x = np.column_stack([a, a + v + v**2 / 2 + rng.normal(size=units), v])
    return ew.fit(x, interventions=[0], outcomes=[1], unit_fields=ew.Shared())


def panel(simulate, seed, changes=None, **options):
    frame = simulate(seed, **options).frame
    roles = {"unit": "unit", "time": "time", "outcomes": ["y"], "interventions": ["a"]}
    return ew.fit_panel(frame, **roles, **(changes or {}))


def anticipated(simulate, seed, *, periods=4, **options):
    """The effect begins some periods before the intervention is recorded."""
    study = simulate(seed, **options)
    frame = study.frame
    frame["y"] += frame.groupby("unit")["a"].shift(-periods).fillna(frame["a"]) - frame["a"]
    return study


feedback, binary, drifting, staggered, common_date = (
    partial(panel, getattr(panel_scenarios, name))
    for name in ("feedback", "binary_feedback", "drifting", "staggered", "common_date")
)
chain, network = partial(one_row, scenarios.chain), partial(one_row, scenarios.network)
RIGHT = {
    "chain": partial(chain, "known"),
    "chain, interval": partial(chain, "known", support=ew.Interval(-1, 1)),
    "chain, strong": partial(chain, "known", n=500, periods=100, strength=2.5),
    "chain, groups only": partial(chain, "groups"),
    "chain, groups only, 600 units": partial(chain, "groups", n=600),
    "network": partial(network, "known"),
    **{f"proxies, case {case}": partial(proxies, case) for case in (1, 2, 3, 4)},
    **{
        f"feedback, γ = {gamma}, T = {periods}": partial(feedback, gamma=gamma, periods=periods)
        for gamma, periods in [(0.5, 8), (0, 12), (-0.5, 12), (0.5, 30)]
    },
    "feedback, skewed confounder": partial(feedback, skewed=True),
    "feedback, two periods late": partial(feedback, delay=2),
    "binary feedback, γ = 1, T = 12": binary,
    "binary feedback, γ = -1, T = 8": partial(binary, gamma=-1, periods=8),
    "drifting confounder": drifting,
    "combined": partial(feedback, units=500, periods=20, combined=True),
    "staggered, γ = 0": partial(staggered, gamma=0),
    "staggered, γ = 0.5": staggered,
    "common date, 1 treated of 40": common_date,
    "common date, 10 treated of 40": partial(common_date, treated=10),
    "common date, 150 treated of 500": partial(common_date, units=500, treated=150),
}
WRONG = {
    "wrong: chain with nothing hidden": partial(
        chain, "known", changes={"unit_fields": ew.Shared()}
    ),
    "wrong: a curved covariate": curved,
    "wrong: drifting, with factors=0": partial(drifting, changes={"factors": 0}),
    "wrong: staggered, seen 4 periods ahead": partial(
        panel, partial(anticipated, panel_scenarios.staggered)
    ),
    "wrong: common date, seen 2 periods ahead": partial(
        panel, partial(anticipated, panel_scenarios.common_date, periods=2), units=200, treated=50
    ),
}

# Drift ahead of a lasting intervention looks like feedback, which the placebo has to allow.
HARD = {"hard: staggered, with factors=0": partial(staggered, changes={"factors": 0})}
TARGETS = {"at most 8%": RIGHT, "at least 80%": WRONG, "no target": HARD}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the scenarios that start with these")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    for target, group in TARGETS.items():
        for name, fitted in group.items():
            if name.startswith(tuple(given.names) or ""):
                share = np.mean([fitted(seed).diagnose().placebo.rejected for seed in seeds])
                print(f"{name:<42}{share:>7.1%} of {len(seeds)} ({target})", flush=True)


if __name__ == "__main__":
    main()
