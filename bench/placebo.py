"""How often the placebo test rejects, where the model is right and where it is plainly wrong.

python bench/placebo.py --seeds 200 chain feedback
"""

import argparse
from functools import partial

import numpy as np

import elsewise as ew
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


chain, network = partial(one_row, scenarios.chain), partial(one_row, scenarios.network)
RIGHT = {
    "chain": partial(chain, "known"),
    "chain, interval": partial(chain, "known", support=ew.Interval(-1, 1)),
    "chain, strong": partial(chain, "known", n=500, periods=100, strength=2.5),
    "chain, groups only": partial(chain, "groups"),
    "chain, groups only, 600 units": partial(chain, "groups", n=600),
    "network": partial(network, "known"),
    **{f"proxies, case {case}": partial(proxies, case) for case in (1, 2, 3, 4)},
}
WRONG = {
    "wrong: chain with nothing hidden": partial(
        chain, "known", changes={"unit_fields": ew.Shared()}
    ),
    "wrong: a curved covariate": curved,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the scenarios that start with these")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    for name, fitted in (RIGHT | WRONG).items():
        if name.startswith(tuple(given.names) or ""):
            rejected = sum(fitted(seed).diagnose().placebo.rejected for seed in seeds)
            target = "at most 8%" if name in RIGHT else "at least 80%"
            print(
                f"{name:<44}{rejected:>4} of {len(seeds)}{rejected / len(seeds):>8.1%}  ({target})",
                flush=True,
            )


if __name__ == "__main__":
    main()
