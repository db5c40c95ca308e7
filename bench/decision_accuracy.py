"""Own noise against reruns, and `recommend` against an oracle and an uplift model.

python bench/decision_accuracy.py [--seeds 20] [--first 0] [own] [recommend]
"""

import argparse
from collections import defaultdict

import numpy as np
from scipy import stats
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor

import elsewise as ew
from panel_scenarios import long_table
from response_scenarios import BURN_IN, PERIODS, START, Log

ROLES = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
HORIZON, BUDGET = 4, 300


def counts(seed, units=1500):
    """A log of negative binomial clicks, and the clicks at the same quantiles if always treated."""
    rng = np.random.default_rng(seed)
    u, (ranks, chances) = rng.normal(size=units), rng.random((2, BURN_IN + PERIODS, units))
    y, a = np.zeros((2, 2, *ranks.shape))
    for always, t in np.ndindex(2, len(ranks)):
        last = y[always, t - 1]
        a[always, t] = chances[t] < expit(-0.5 + u - 0.8 * (last > 0))
        a[always, t] += (1 - a[always, t]) * (always and t >= BURN_IN + START)
        mean = np.exp(-0.3 + 0.9 * u + 0.3 * a[always, t] + 0.2 * np.log1p(last))
        y[always, t] = stats.nbinom.ppf(ranks[t], 1.5, 1.5 / (1.5 + mean))
    return long_table(y=y[0, BURN_IN:], a=a[0, BURN_IN:]), y[1, BURN_IN:]


def own(seed):
    logs = {"real": Log("constant", seed), "yes or no": Log("constant", seed, binary=True)}
    cases = {name: (log.frame, log.run(1)[0]) for name, log in logs.items()}
    for name, (frame, truth) in (cases | {"count": counts(seed)}).items():
        model, later = ew.fit_panel(frame, **ROLES), frame["time"].to_numpy() >= START
        truth, had = truth.T.ravel()[later], frame["y"].to_numpy()[later]
        kept, fresh = (
            model.counterfactual({"a": 1}, start=START, noise=n) for n in ("own", "fresh")
        )
        for label, guess in (("own", kept.mean), ("fresh", fresh.mean)):
            yield f"{name}: RMSE, {label}", np.sqrt(np.mean((guess[later, 0] - truth) ** 2))
        yield f"{name}: RMSE, observed", np.sqrt(np.mean((had - truth) ** 2))
        draws, jitter = (
            kept.sample(200)[:, later, 0],
            np.random.default_rng(seed).random(len(truth)),
        )
        # With ties broken at random, ranks are uniform if and only if draws are calibrated.
        below, ties = np.mean(draws < truth - 1e-9, 0), np.mean(np.abs(draws - truth) <= 1e-9, 0)
        for level in (0.5, 0.8, 0.95):
            yield (
                f"{name}: held by {level:.0%}",
                np.mean(np.abs(below + jitter * ties - 0.5) < level / 2),
            )


def uplift(log):
    """A T-learner, on each unit's segment, last values and running means."""
    steps = np.arange(1, PERIODS + 1)[:, None]
    pasts = log.y, log.a, log.y.cumsum(axis=0) / steps, log.a.cumsum(axis=0) / steps
    x = np.stack([np.broadcast_to(log.segment, log.y.shape), *pasts], axis=-1)
    starts = range(1, PERIODS - HORIZON + 1)
    totals = np.concatenate([log.y[t : t + HORIZON].sum(axis=0) for t in starts])
    rows, given = np.concatenate([x[t - 1] for t in starts]), log.a[list(starts)].ravel() == 1
    on, off = (
        HistGradientBoostingRegressor(random_state=0).fit(rows[side], totals[side]).predict(x[-1])
        for side in (given, ~given)
    )
    return on - off


def recommend(seed):
    for case in ("segment", "state", "constant"):
        log = Log(case, seed)
        once, never = (
            log.run(plan, PERIODS, PERIODS + HORIZON)[0] for plan in (lambda t, *_: t == PERIODS, 0)
        )
        gains, rival = (once - never)[PERIODS:].sum(axis=0), uplift(log)
        model = ew.fit_panel(log.frame, **ROLES, covariates="segment")
        for name, terms in (("budget", {"budget": BUDGET}), ("cost", {"cost": 1.0})):
            cost, most = terms.get("cost", 0), terms.get("budget", log.units)

            def profit(scores, cost=cost, most=most, gains=gains):
                best = np.argsort(-scores, kind="stable")[:most]
                return np.sum((gains - cost)[best] * (scores[best] > cost))

            found = model.recommend("a", horizon=HORIZON, **terms)
            give = found["give"].to_numpy()
            yield f"{case}, {name}: of the oracle's", (gains - cost)[give].sum() / profit(gains)
            yield f"{case}, {name}: uplift model's", profit(rival) / profit(gains)
            yield (
                f"{case}, {name}: claimed over true",
                found["gain"][give].sum() / gains[give].sum(),
            )
        yield f"{case}: gains covered", np.mean((found["lower"] < gains) & (gains < found["upper"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["own", "recommend"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=0)
    asked, figures = parser.parse_args(), defaultdict(list)
    for part in asked.parts:
        for seed in range(asked.first, asked.first + asked.seeds):
            for name, value in {"own": own, "recommend": recommend}[part](seed):
                figures[name].append(value)
    for name, values in figures.items():
        print(f"{name:<40}{np.mean(values):.3f} ± {np.std(values) / len(values) ** 0.5:.3f}")
