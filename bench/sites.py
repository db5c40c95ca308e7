"""How often `fit` covers or refuses on tables that strain it, with its error.

python bench/sites.py [--seeds 400] [--first-seed 0] [parts of the cases' names ...]
"""

import argparse
from functools import partial

import numpy as np
from scipy.special import expit

import elsewise as ew


def grouped(a, y, truth):
    count = a.shape[1]
    roles = {"interventions": {"a": range(count)}, "outcomes": {"y": range(count, 2 * count)}}
    return np.hstack([a, y]), roles, truth


def sites(
    rng,
    count=6,
    n=1500,
    *,
    noise=0.0,
    spill=0.0,
    pull=0.0,
    links="line",
    shuffled=False,
    binary=False,
    size=1.0,
):
    """`noise` is autocorrelation along the sites, and `pull` couples linked outcomes."""
    every = np.arange(count)
    apart = np.abs(every - every[:, None])
    linked = {
        "line": apart == 1,
        "ring": (apart == 1) | (apart == count - 1),
        "onward": every[:, None] == (every - 1) % count,
    }[links]
    u = rng.normal(size=(n, 1))
    a = 1.0 * (rng.random((n, count)) < expit(u))
    direct = size * np.eye(count) + spill * linked
    spread = np.linalg.inv(np.eye(count) - pull * linked)
    if binary:
        y = rng.random(a.shape) < expit(a @ direct + u - 1)
        truth = (expit(direct.sum(axis=0) + u - 1) - expit(u - 1)).mean()
    else:
        root = np.linalg.cholesky(spread if pull else noise**apart)
        y = (a @ direct + u) @ spread + rng.normal(size=a.shape) @ root.T
        truth = (direct @ spread).sum() / count
    order = rng.permutation(count) if shuffled else every
    return grouped(a[:, order], y[:, order], truth)


def spreading(rng, size=3.0, count=8, n=3000):
    spread = np.linalg.inv(np.eye(count) - 0.4 * (np.eye(count, k=1) + np.eye(count, k=-1)))
    hidden = 0.4 * rng.normal(size=(n, 1))
    a = hidden + rng.normal(size=(n, count))
    y = (size * a - hidden) @ spread + rng.normal(size=a.shape) @ np.linalg.cholesky(spread).T
    return grouped(a, y, size * spread.sum() / count)


def trend(rng, count=5, n=1500):
    level, slope = rng.normal(size=(2, n, 1))
    hidden = level + 1.5 * slope * np.linspace(-1, 1, count)
    a = rng.random(hidden.shape) < expit(hidden)
    return grouped(a, a + hidden + rng.normal(size=a.shape), 1.0)


def feedback(rng, reaction, periods=8, n=1500, *, binary=False):
    """A panel, pivoted wide. Only the real one has its truth worked out."""
    c, (a, y) = rng.normal(size=n), np.zeros((2, 20 + periods, n))
    for t in range(1, len(a)):
        surprise = y[t - 1] - (0.5 if binary else 2 * c + 1)
        a[t] = rng.random(n) < expit(-0.5 + c + a[t - 1] + reaction * surprise)
        if binary:
            y[t] = rng.random(n) < expit(-1 + y[t - 1] + 0.8 * a[t] + c)
        else:
            y[t] = 0.5 * y[t - 1] + a[t] + c + rng.normal(size=n)
    truth = np.nan if binary else np.cumsum(0.5 ** np.arange(periods)).mean()
    return grouped(a[20:].T, y[20:].T, truth)


def proxies(rng, loading, other=0.0, n=5000):
    """The proxies load so much on the confounder, and so much on another factor."""
    u, idle = rng.normal(size=(2, n, 1))
    a = u + rng.normal(size=(n, 1))
    v = loading * u + other * idle + rng.normal(size=(n, 3))
    x = np.hstack([a, 0.5 * a + u + rng.normal(size=(n, 1)), v])
    return x, {"interventions": {"a": [0]}, "outcomes": [1], "proxies": [2, 3, 4]}, 0.5


def skewed(rng, cause, n=5000):
    """A log-normal confounder, blank in 30% of the rows, by a chance that may follow a column."""
    v = rng.lognormal(size=n)
    a = rng.random(n) < expit(v - 1.5)
    x = np.column_stack([a, a + v + rng.normal(size=n), v])
    ranks = 0.5 if cause is None else x[:, cause].argsort().argsort() / n
    x[rng.random(n) < 0.6 * ranks, 2] = np.nan
    return x, {"interventions": {"a": [0]}, "outcomes": [1], "unit_fields": ew.Shared()}, 1.0


def faint(rng, n):
    """Half as many covariates again as units, each of which confounds a little."""
    v = rng.normal(size=(n, 3 * n // 2))
    a, noise = v.sum(axis=1) / np.sqrt(v.shape[1]) + rng.normal(size=(2, n))
    roles = {"interventions": {"a": [0]}, "outcomes": [1], "unit_fields": ew.Shared()}
    return np.column_stack([a, 0.5 * a + noise, v]), roles, 0.5


def segments(rng, design, family=None, n=3000):
    """The effect is −0.2 or +0.5 by a segment, which also decides who is treated.

    It is on a real outcome, the log odds of a yes, or the log of the mean of a `family`.
    """
    count = 6 if "groups" in design else 1
    segment, v, u = 1.0 * (rng.random((n, 1)) < 0.3), *rng.normal(size=(2, n, 1))
    u = u * (design != "shared")
    a = 1.0 * (rng.random((n, count)) < expit(u + 0.5 * v + 2.5 * segment - 0.3))
    spill = 0.2 * (np.eye(count, k=1) + np.eye(count, k=-1)) * ("spillover" in design)
    slope = -0.2 + 0.7 * segment if "even" not in design else 0.3

    def mean(a):
        linear = slope * a + a @ spill + 0.4 * v + 0.8 * u - 0.3
        return linear if family is None else (expit if family == "binary" else np.exp)(linear)

    if family is None:
        y = mean(a) + rng.normal(size=a.shape)
    elif family == "binary":
        y = rng.random(a.shape) < mean(a)
    elif family == ew.Count():
        y = rng.poisson(mean(a) * rng.gamma(1.5, 1 / 1.5, a.shape))
    else:
        chance = expit(np.log(mean(a)) - 0.5)
        y = (rng.random(a.shape) < chance) * mean(a) / chance * rng.lognormal(-0.5, 1, a.shape)
    x, roles, truth = grouped(a, y, (mean(0 * a + 1) - mean(0 * a)).mean())
    x = np.hstack([x, segment, v])
    if design.startswith("proxies"):
        x, roles["proxies"] = np.hstack([x, u + rng.normal(size=(n, 3))]), [4, 5, 6]
    roles |= {"unit_fields": ew.Shared()} if design == "shared" else {}
    return x, roles | ({} if family in (None, "binary") else {"support": {"y": family}}), truth


def blanked(simulate, share, rng):
    x, roles, truth = simulate(rng)
    return np.where(rng.random(x.shape) < share, np.nan, x), roles, truth


CASES = {
    "plain": sites,
    "plain, a fifth blank": partial(blanked, sites, 0.2),
    "correlated noise": partial(sites, noise=0.6),
    "correlated noise, shuffled": partial(sites, noise=0.6, shuffled=True),
    **{f"spreading {size}": partial(spreading, size=size) for size in (0.3, 3, 1000)},
    "confounded trend": trend,
    **{
        f"20 sites, spillover {spill}, shuffled": partial(
            sites, count=20, spill=spill, shuffled=True
        )
        for spill in (0, 0.05, 0.1, 0.15, 0.3)
    },
    **{f"faint confounders, n = {n}": partial(faint, n=n) for n in (100, 300)},
    **{
        f"{count} sites, {name}{', shuffled' * shuffled}": partial(
            sites, count=count, shuffled=shuffled, **options
        )
        for count in (2, 3, 4, 6, 12)
        for shuffled in (False, True)
        for name, options in {
            "spillover on a line": {"spill": 0.5},
            "spillover onward": {"spill": 0.5, "links": "onward"},
            "spillover on a ring": {"spill": 0.5, "links": "ring"},
            "coupled": {"pull": 0.3},
            "coupled on a ring": {"pull": 0.3, "links": "ring"},
            "no links": {},
            "binary spillover": {"spill": 0.5, "binary": True},
            "binary spillover on a ring": {"spill": 0.5, "binary": True, "links": "ring"},
            "binary spillover onward": {"spill": 0.5, "binary": True, "links": "onward"},
            "weak spillover": {"spill": 0.15},
        }.items()
    },
    **{f"feedback {g}": partial(feedback, reaction=g) for g in (-0.5, 0, 0.5)},
    **{f"feedback {g}, binary": partial(feedback, reaction=g, binary=True) for g in (-1, 1)},
    **{f"proxies {k}": partial(proxies, loading=k) for k in (0, 0.1, 0.2, 0.3, 0.4, 1)},
    "proxies of something else": partial(proxies, loading=0, other=1),
    "proxies, a fifth blank": partial(blanked, partial(proxies, loading=1), 0.2),
    "log-normal, blank by chance": partial(skewed, cause=None),
    "log-normal, blank by intervention": partial(skewed, cause=0),
    "log-normal, blank by outcome": partial(skewed, cause=1),
    "segments, yes or no, shared": partial(segments, design="shared", family="binary"),
    **{
        f"segments, {name}, {design}{', a tenth blank' * blank}": partial(
            blanked, partial(segments, design=design, family=family), 0.1 * blank
        )
        for name, family in {"real": None, "count": ew.Count(), "amount": ew.NonNegative()}.items()
        for design in ("shared", "proxies", "groups", "groups, even", "groups with a spillover")
        for blank in (False, True)
    },
}


def run(name, seeds):
    found = []
    for seed in seeds:
        x, roles, truth = CASES[name](np.random.default_rng(seed))
        try:
            effect = ew.fit(x, **roles).effect({"a": 1}, {"a": 0})
            found.append(np.array([effect.estimate, *effect.interval()]) - truth)
        except ValueError as refusal:
            if isinstance(refusal, np.linalg.LinAlgError):
                raise
    line = f"{name:<56} refused {1 - len(found) / len(seeds):4.0%}"
    if found:
        errors, lower, upper = np.transpose(found)
        wrong = np.sum((lower > 0) | (upper < 0)) / len(seeds)
        line += f"  missed {wrong:5.1%}  bias {errors.mean():6.3f}"
        line += f"  RMSE {np.mean(errors**2) ** 0.5:.3f}  width {np.mean(upper - lower):.3f}"
    print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""])
    parser.add_argument("--seeds", type=int, default=400)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    for case in CASES:
        if any(part in case for part in arguments.parts):
            run(case, range(arguments.first_seed, arguments.first_seed + arguments.seeds))
