"""Coverage with `cluster=`, `weights=` and `strata=`, when policies and shocks are set by cluster.

python bench/clusters.py [--seeds 400] [--first-seed 0] [--mpdta CSV] [WORD ...]

`--mpdta` adds placebo laws on Callaway and Sant'Anna's counties: unit, time, y, a and state.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd

import elsewise as ew
from panel_scenarios import long_table

ROLES = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
PERIODS, UNITS = 8, 480


def by_state(seed, *, clusters=24, unequal=False, switching=False, binary=False):
    """States have persistent shocks, and half adopt. The effect is 1, or none on a yes or no."""
    rng = np.random.default_rng(seed)
    sizes = np.exp(4 * np.arange(clusters) / clusters * unequal)  # Up to 50 to 1.
    state = np.repeat(rng.permutation(clusters), np.ceil(UNITS * sizes / sizes.sum()).astype(int))
    shocks = rng.normal(0, 0.4, (PERIODS, clusters))
    for t in range(1, PERIODS):
        shocks[t] += 0.7 * shocks[t - 1]
    first = np.where(np.arange(clusters) % 2, rng.integers(3, PERIODS - 1, clusters), PERIODS)
    a = rng.random(shocks.shape) < 0.5 if switching else np.arange(PERIODS)[:, None] >= first
    a[:, 0] = False  # Or a few switching clusters may never show a long untreated run.
    y = shocks[:, state] + rng.normal(size=len(state)) + rng.normal(size=(PERIODS, len(state)))
    columns = {"y": 1 * (y > 0) if binary else y + a[:, state], "a": 1 * a[:, state]}
    return long_table(**columns, state=np.broadcast_to(state, y.shape)), 1.0 * (not binary)


def weighted(seed, *, units=300, switching=False):
    """Heavier units respond more. The truth is the weighted mean effect on the treated."""
    rng = np.random.default_rng(seed)
    weights = np.ceil(np.exp(rng.normal(size=units)))
    a = np.arange(PERIODS)[:, None] >= rng.integers(3, 2 * PERIODS, units)
    a = rng.random(a.shape) < 0.5 if switching else a
    effects = a * (1 + np.log(weights) / 4)
    y = effects + rng.normal(size=units) + rng.normal(size=a.shape)
    frame = long_table(y=y, a=1 * a, size=np.broadcast_to(weights, y.shape))
    return frame, (effects @ weights).sum() / (a @ weights).sum()


def stratified(seed, *, size=10, crossed=False, switching=False, units=400):
    """Each stratum drifts, and adopts more the faster it does. The effect is 1."""
    rng = np.random.default_rng(seed)
    labels = {"row": np.arange(units) // size, "column": rng.permutation(units) // size}
    times, shared, pull = np.arange(PERIODS)[:, None], 0.0, 0.0
    for name in ["row", "column"][: 1 + crossed]:
        slopes = rng.normal(size=units // size)
        shared += (0.5 * times * slopes + rng.normal(size=(PERIODS, len(slopes))))[:, labels[name]]
        pull += 0.5 * slopes[labels[name]]
    first = np.where(
        rng.logistic(size=units) < pull - 0.5, rng.integers(3, PERIODS, units), PERIODS
    )
    a = rng.logistic(size=shared.shape) < shared / 2 - 0.5 if switching else times >= first
    y = a + shared + rng.normal(size=units) + rng.normal(size=a.shape)
    columns = {name: np.broadcast_to(each, y.shape) for name, each in labels.items()}
    return long_table(y=y, a=1 * a, **columns), 1.0


def placebo_laws(seed, *, counties):
    """Half the states that never had a law are given one, on the real laws' dates."""
    rng = np.random.default_rng(seed)
    frame = counties[counties.groupby("unit")["a"].transform("max") == 0]
    states = rng.permutation(frame["state"].unique())[::2]
    first = dict(zip(states, rng.choice([2004, 2006, 2007], len(states)), strict=True))
    return frame.assign(a=1 * (frame["time"] >= frame["state"].map(first))), 0.0


def catalogue(mpdta):
    if mpdta:
        simulate = partial(placebo_laws, counties=pd.read_csv(mpdta))
        yield "placebo laws, by state", simulate, {"cluster": "state"}
        yield "placebo laws, not told", simulate, {}
    yield "24 clusters, not told", by_state, {}
    for clusters in (12, 24, 50):
        for unequal in (False, True):
            name = f"{clusters} {'unequal' if unequal else 'equal'} clusters"
            simulate = partial(by_state, clusters=clusters, unequal=unequal)
            yield f"{name}, adoption", simulate, {"cluster": "state"}
            yield f"{name}, switching", partial(simulate, switching=True), {"cluster": "state"}
    yield (
        "24 clusters, yes or no",
        partial(by_state, switching=True, binary=True),
        {"cluster": "state"},
    )
    for kind in ("adoption", "switching"):
        simulate = partial(stratified, switching=kind == "switching")
        for size in (2, 10, 100):
            yield f"strata of {size}, {kind}", partial(simulate, size=size), {"strata": "row"}
        told = {"strata": ["row", "column"]}
        yield f"crossed strata, {kind}", partial(simulate, crossed=True), told
        yield f"strata as clusters, {kind}", simulate, {"strata": "row", "cluster": "row"}
    for units in (50, 300):
        simulate = partial(weighted, units=units)
        yield f"weights, {units} units, adoption", simulate, {"weights": "size"}
        yield (
            f"weights, {units} units, switching",
            partial(simulate, switching=True),
            {"weights": "size"},
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", type=int, default=400)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--mpdta")
    options = parser.parse_args()
    print(f"{'':34}{'bias':>7}{'rmse':>7}{'half-width':>12}{'covers':>8}")
    for name, simulate, told in catalogue(options.mpdta):
        if not any(word in name for word in options.words or [""]):
            continue
        found = []
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            frame, truth = simulate(seed)
            effect = ew.fit_panel(frame, **ROLES, **told).effect("observed", {"a": 0})
            figure = effect.per_treatment
            found.append(np.subtract([figure.estimate, *figure.interval()], truth))
        errors, lower, upper = np.transpose(found)
        print(
            f"{name:34}{errors.mean():>+7.3f}{np.sqrt(np.mean(errors**2)):>7.3f}"
            f"{np.mean(upper - lower) / 2:>12.3f}{np.mean((lower <= 0) & (upper >= 0)):>8.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
