"""A simulated shop, whose coupons go to keen customers: clicks, spend and churn."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

from panel_scenarios import Study, long_table

BURN_IN, PERIODS, START = 6, 12, 4


def _keenness(rng, units, skewed):
    """A gamma of shape 4 has a skewness of 1, and leaves the mean count a finite variance."""
    return (rng.gamma(4, size=units) - 4) / 2 if skewed else rng.normal(size=units)


def _study(rng, u, confounded, outcome):
    """`outcome(t, a, before)` gives a value and its mean. Reruns reuse its random numbers."""
    y, a = np.zeros((2, BURN_IN + PERIODS, len(u)))
    for t in range(len(y)):
        a[t] = rng.random(len(u)) < expit(-0.5 + confounded * (u - 0.8 * (y[t - 1] > 0)))
        y[t] = outcome(t, a[t], y[t - 1])[0]
    totals = np.zeros(2)
    for given in (0, 1):
        last = y[BURN_IN + START - 1]
        for t in range(BURN_IN + START, len(y)):
            last, mean = outcome(t, given, last)
            totals[given] += mean.mean() / (PERIODS - START)
    return Study(long_table(y=y[BURN_IN:], a=a[BURN_IN:]), totals[1] - totals[0], START)


def clicks(seed, *, units=2000, confounded=True, skewed=False, zeros=0.0):
    rng, shape = np.random.default_rng(seed), (BURN_IN + PERIODS, units)
    u = _keenness(rng, units, skewed)
    noise = rng.gamma(1.5, 1 / 1.5, shape) * (rng.random(shape) >= zeros)
    streams = rng.integers(2**32, size=len(noise))

    def outcome(t, a, before):
        mean = noise[t] * np.exp(-0.3 + 0.9 * u + 0.3 * a + 0.2 * np.log1p(before))
        return np.random.default_rng(streams[t]).poisson(mean), mean

    return _study(rng, u, confounded, outcome)


AMOUNTS = {
    "log-normal": stats.lognorm(1),
    "gamma": stats.gamma(2, scale=0.8),
    "Pareto": stats.pareto(2.5),
}


def spend(seed, *, units=2000, confounded=True, skewed=False, amounts="log-normal"):
    rng, shape = np.random.default_rng(seed), (BURN_IN + PERIODS, units)
    u = _keenness(rng, units, skewed)
    buys, sizes = (
        rng.random(shape),
        np.exp(3 + 0.4 * u) * AMOUNTS[amounts].rvs(size=shape, random_state=rng),
    )

    def outcome(t, a, before):
        spent = sizes[t] * (buys[t] < expit(-1.9 + 0.8 * u + 0.5 * a + 0.4 * (before > 0)))
        return spent, spent

    return _study(rng, u, confounded, outcome)


def churn(seed, *, units=2000, confounded=True, skewed=False):
    """The truth is in the chance of churn by the last period, among those still there at START."""
    rng, shape = np.random.default_rng(seed), (PERIODS, units)
    u = _keenness(rng, units, skewed)
    a = rng.random(shape) < expit(confounded * u)
    y = rng.random(shape) < expit(-2.6 - 0.5 * u - 0.6 * a)
    leaves = y | (rng.random(shape) < 0.03)
    present = np.cumsum(leaves, axis=0) == leaves
    never, always = ((1 - expit(-2.6 - 0.5 * u - 0.6 * k)) ** (PERIODS - START) for k in (0, 1))
    frame = long_table(y=1 * y, a=1 * a)[present.T.ravel()].reset_index(drop=True)
    return Study(frame, (never - always)[present[START]].mean(), START)


def static(seed, times, family, *, base=0.0, arms=2):
    """Counts, or yes and no, with no lags. `times` holds each unit's periods.

    Any arm but the first adds 0.3 to the log mean, or the log odds.
    """
    rng, time = np.random.default_rng(seed), np.concatenate(times)
    unit = np.repeat(np.arange(len(times)), [len(each) for each in times])
    u = rng.normal(size=len(times))[unit]
    a = (rng.random(len(u)) < expit(u)) * rng.integers(1, arms, len(u))
    index = base + 0.7 * u + 0.3 * (a > 0) + rng.normal(0, 0.2, time.max() + 1)[time]
    y = rng.poisson(np.exp(index)) if family == "count" else rng.binomial(1, expit(index))
    return pd.DataFrame({"unit": unit, "time": time, "y": y, "a": a})


def thinned(seed, counts):
    """Real (periods, units) counts stand for the treated outcome, so that the lift is 30%.

    The first eight periods are shown only to whoever assigns the intervention.
    """
    rng, level = np.random.default_rng(seed), np.log1p(counts[:8].mean(axis=0))
    a = rng.random(counts[8:].shape) < expit(-0.5 + stats.zscore(level))
    y = np.where(a, counts[8:], rng.binomial(counts[8:], 1 / 1.3))
    return Study(long_table(y=y, a=1 * a), 0.3, START)
