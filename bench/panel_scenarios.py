"""Simulated panels whose true effect is known."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit

BURN_IN = 20


@dataclass(frozen=True)
class Study:
    """`truth` is the mean effect, from period `start` on, of plan `first` against never."""

    frame: pd.DataFrame
    truth: float
    start: int
    first: object = 1


def long_table(**columns):
    """(periods, units) arrays as one row a unit and period."""
    periods, units = next(iter(columns.values())).shape
    ids = {"unit": np.repeat(np.arange(units), periods), "time": np.tile(np.arange(periods), units)}
    return pd.DataFrame(ids | {name: cells.T.ravel() for name, cells in columns.items()})


def accumulated(effect, memory, periods):
    """The mean over `periods` of a lasting intervention's effect on an autoregressive outcome."""
    return effect * np.mean(np.cumsum(memory ** np.arange(periods)))


def drift(rng, units, periods):
    """A confounder that trends and cycles, from before the burn-in; and its loadings."""
    t = np.arange(-BURN_IN, periods)
    factors = np.array([np.maximum(t, 0) / periods * 2 - 1, np.sin(2 * np.pi * t / 13)])
    loadings = rng.normal(size=(2, units))
    return factors.T @ loadings, loadings


def feedback(
    seed, *, units=2000, periods=12, gamma=0.5, effect=1.0, start=5, skewed=False, delay=1,
    combined=False,
):  # fmt: skip
    """A real outcome, and an intervention that reacts to it `delay` periods later."""
    rng = np.random.default_rng(seed)
    c = rng.exponential(size=units) - 1 if skewed else rng.normal(size=units)
    y, a, u = np.zeros((3, BURN_IN + periods, units))
    if combined:
        u = 1.5 * drift(rng, units, periods)[0]
        effect = effect + 0.3 * c + 0.4 * rng.normal(size=units)
    for t in range(2, len(y)):
        odds = -0.5 + c + a[t - 1] + gamma * (y[t - delay] - 2 * c - 1) + u[t]
        a[t] = rng.random(units) < expit(odds)
        y[t] = 0.5 * y[t - 1] + effect * a[t] + c + u[t] + rng.normal(size=units)
    truth = accumulated(np.mean(effect), 0.5, periods - start)
    return Study(long_table(y=y[BURN_IN:], a=a[BURN_IN:]), truth, start)


def binary_feedback(seed, *, units=2000, periods=12, gamma=1.0, effect=0.8, start=5):
    rng = np.random.default_rng(seed)
    c = rng.normal(size=units)
    y, a = np.zeros((2, BURN_IN + periods, units))
    for t in range(1, len(y)):
        a[t] = rng.random(units) < expit(-0.5 + c + a[t - 1] + gamma * (y[t - 1] - 0.5))
        y[t] = rng.random(units) < expit(-1 + y[t - 1] + effect * a[t] + c)
    y, a = y[BURN_IN:], a[BURN_IN:]
    field, chance, gaps = -1 + c + np.array([[effect], [0]]), y[start - 1], []
    for _ in range(start, periods):
        chance = chance * expit(field + 1) + (1 - chance) * expit(field)
        gaps.append(np.mean(chance[0] - chance[1]))
    return Study(long_table(y=y, a=a), np.mean(gaps), start)


def drifting(seed, *, units=500, periods=40, effect=1.0, start=5):
    rng = np.random.default_rng(seed)
    u = 1.5 * drift(rng, units, periods)[0][BURN_IN:]
    a = (rng.random(u.shape) < expit(u)).astype(float)
    return Study(long_table(y=effect * a + u + rng.normal(size=u.shape), a=a), effect, start)


def staggered(seed, *, units=500, periods=40, gamma=0.5, start=5):
    """Units adopt for good from the eleventh period, by their traits and their last outcome."""
    rng = np.random.default_rng(seed)
    u, loadings = drift(rng, units, periods)
    c = rng.normal(size=units)
    y, a = c + 1.5 * u[BURN_IN:] + rng.normal(size=(periods, units)), np.zeros((periods, units))
    for t in range(10, periods):
        odds = -3.5 + 0.7 * c + 0.7 * loadings[0] + gamma * (y[t - 1] - c)
        a[t] = np.maximum(a[t - 1], rng.random(units) < expit(odds))
        y[t] += a[t]
    return Study(long_table(y=y, a=a), 1.0, start)


def common_date(seed, *, units=40, periods=30, treated=1, memory=0.0, drifts=True, before=20):
    """The units with the highest traits, give or take, adopt together after `before` periods."""
    rng = np.random.default_rng(seed)
    u, loadings = drift(rng, units, periods)
    c, noise = rng.normal(size=units), rng.normal(size=u.shape)
    for t in range(1, len(noise)):
        noise[t] += memory * noise[t - 1]
    a = np.zeros((periods, units))
    a[before:, np.argsort(c + loadings[0] + rng.normal(size=units))[-treated:]] = 1
    y = a + c + (1.5 * drifts * u + noise)[BURN_IN:] + rng.normal(size=(periods, 1))
    return Study(long_table(y=y, a=a), 1.0, before, "observed")


def spells(
    seed, *, units=2000, dates=30, length=5, memory=0.0, gamma=0.0, lasting=False, by_tenure=0.0,
    by_cohort=0.0,
):  # fmt: skip
    """Units sign up on one of `dates` and stay for `length` periods. A level drives the treatment.

    Its effect is 0.3. Outcomes start from zero, and may fade with tenure or rise with the cohort.
    """
    rng = np.random.default_rng(seed)
    entry, level = rng.integers(dates, size=units), rng.normal(size=units)
    times, (y, a) = entry + np.arange(length)[:, None], np.zeros((2, length, units))
    shifts = rng.normal(0, 0.3, dates + length)[times] + by_cohort * entry / dates
    for age in range(length):
        chosen = rng.logistic(size=units) < level + gamma * y[age - 1] - 2 * lasting
        a[age] = np.maximum(a[age - 1], chosen * (age > 1)) if lasting else chosen
        y[age] = memory * y[age - 1] + 0.7 * level + 0.3 * a[age] + rng.normal(size=units)
        y[age] += shifts[age] + by_tenure * 0.6**age
    frame = long_table(y=y, a=a, time=times)
    return Study(frame, accumulated(0.3, memory, length), None, "observed" if lasting else 1)


def with_gaps(simulate, share, seed, **options):
    """Drops rows at random, which leaves the mean effect as it was."""
    study = simulate(seed, **options)
    kept = np.random.default_rng([seed, 1]).random(len(study.frame)) >= share
    return replace(study, frame=study.frame[kept])


SHAPES = {
    "growing": lambda exposure: 0.3 * (exposure + 1),
    "fading": lambda exposure: 2 * 0.6**exposure,
    "delayed": lambda exposure: 1.5 * (exposure >= 3),
    "humped": lambda exposure: 2 * np.exp(-((exposure - 3) ** 2) / 4),
}


def _uneven_series(rng, units, periods):
    """Levels and persistent noise, in units of unlike size; each one's level, and its segment."""
    segment = 1 * (rng.random(units) < 0.3)
    level, noise = rng.normal(size=units) + segment / 2, rng.normal(size=(periods, units))
    for t in range(1, periods):
        noise[t] += 0.4 * noise[t - 1]
    return level + 0.7 * noise * np.exp(0.3 * rng.normal(size=units)), level, segment


def _with_truths(y, a, effects, segment, exposure):
    """The table, and the mean effect on the treated by exposure and by segment."""
    frame = long_table(y=y + effects, a=1 * a, segment=segment + 0 * exposure)
    by_exposure = [effects[exposure == k].mean() for k in range(exposure.max() + 1)]
    by_segment = [effects[(exposure >= 0) & (segment == k)].mean() for k in (0, 1)]
    return frame, np.array(by_exposure), np.array(by_segment)


def adopting(seed, shape, *, units=1000, periods=14, segments=(1, 1)):
    """Units adopt for good by their level and last outcome. Each segment scales the effect."""
    rng = np.random.default_rng(seed)
    y, level, segment = _uneven_series(rng, units, periods)
    a = np.zeros(y.shape, bool)
    for t in range(6, periods):
        a[t] = a[t - 1] | (rng.random(units) < expit(-2.5 + level - 0.4 * y[t - 1]))
    exposure = a.cumsum(axis=0) - 1
    effects = a * shape(exposure.clip(0)) * np.take(segments, segment)
    return _with_truths(y, a, effects, segment, exposure)


def switching(seed, shape, *, units=1000, periods=14, segments=(1, 1)):
    """The same with an intervention that comes and goes, whose `shape` is over calendar time."""
    rng = np.random.default_rng(seed)
    y, level, segment = _uneven_series(rng, units, periods)
    a, effects = np.zeros(y.shape, bool), np.zeros(y.shape)
    for t in range(periods):
        last = (y + effects)[t - 1] * (t > 0)
        a[t] = rng.random(units) < expit(-1 + level + a[t - 1] - 0.4 * last)
        effects[t] = a[t] * shape(t) * np.take(segments, segment)
    return _with_truths(y, a, effects, segment, (a.cumsum(axis=0) > 0).cumsum(axis=0) - 1)
