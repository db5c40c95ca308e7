"""The usual estimators, on (periods, units) arrays in which a missing outcome is NaN.

Each returns its estimate of every cell's effect.
"""

import numpy as np
from scipy.optimize import nnls


def additive_fit(values, used):
    """Unit and period effects, by least squares on the used cells."""
    weights, cells = used.astype(float), np.where(used, values, 0)
    spread = weights / weights.sum(axis=0).clip(1)
    normal = np.diag(weights.sum(axis=1)) - spread @ weights.T
    by_period = np.linalg.pinv(normal, rcond=1e-10) @ (cells.sum(1) - spread @ cells.sum(0))
    return by_period[:, None] + np.sum(spread * (cells - by_period[:, None]), axis=0)


def shifted(cells, lag):
    return np.pad(cells, ((lag, 0), (0, 0)), constant_values=np.nan)[: len(cells)]


def dynamic_regression(y, a, changed, *, own_lags=0, lags=0):
    """Two-way fixed effects with lags, and its response to the `changed` interventions."""
    stack = [y, *(shifted(a, k) for k in range(lags + 1))]
    stack += [shifted(y, k) for k in range(1, own_lags + 1)]
    used = np.isfinite(stack).all(axis=0)
    within = np.column_stack([(each - additive_fit(each, used))[used] for each in stack])
    slopes = np.linalg.lstsq(within[:, 1:], within[:, 0])[0]
    effects = sum(b * np.nan_to_num(shifted(changed, k)) for k, b in enumerate(slopes[: lags + 1]))
    for t in range(len(y)):
        for k, b in enumerate(slopes[lags + 1 :][:t], 1):
            effects[t] += b * effects[t - k]
    return effects


def imputation(y, a, _):
    return y - additive_fit(y, (a == 0) & np.isfinite(y))


def by_cohort(y, a, _, *, forecast):
    """Each cohort against the never treated, with blanks filled by the additive fit."""
    untreated, effects = (a == 0) & np.isfinite(y), np.full(y.shape, np.nan)
    whole, dates = np.where(untreated, y, additive_fit(y, untreated)), a.argmax(axis=0)
    controls = whole[:, ~a.any(axis=0)]
    for date in set(dates) - {0}:
        own = dates == date
        baseline = forecast(whole[:date, own], controls[:date], controls[date:])
        effects[date:, own] = y[date:, own] - baseline
    return effects


def last_period(own, before, after):
    return own[-1] + (after - before[-1]).mean(axis=1, keepdims=True)


def on_the_past(own, before, after):
    """A regression on the past mean and the last two periods."""
    fitted, asked = (np.array([x[0] ** 0, x.mean(axis=0), x[-1], x[-2]]) for x in (before, own))
    return after @ np.linalg.pinv(fitted) @ asked


def synthetic_did(own, before, after):
    """Arkhangelsky et al. (2021), with their penalties."""
    (periods, units), noise = before.shape, np.diff(before, axis=0).std()
    penalty = noise * (own.shape[1] * len(after)) ** 0.25 * periods**0.5
    on_units = _convex_weights(before, own.mean(axis=1), penalty)
    on_periods = _convex_weights(before.T, after.mean(axis=0), 1e-6 * noise * units**0.5)
    return (after @ on_units)[:, None] + on_periods @ (own - (before @ on_units)[:, None])


def _convex_weights(candidates, target, penalty):
    """The point of least norm in a convex hull solves a non-negative least squares, rescaled."""
    gaps = candidates - target[:, None]
    gaps = np.vstack([gaps - gaps.mean(axis=0), penalty * np.eye(gaps.shape[1])])
    system = np.vstack([gaps / np.abs(gaps).max(), np.ones(gaps.shape[1])])
    weights = nnls(system, np.eye(len(system))[-1], maxiter=100 * gaps.shape[1])[0]
    return weights / weights.sum()
