"""Least squares on (sites, units) arrays with gaps, always with an intercept for each site."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.base.intervals import critical_value
from elsewise.report.diagnostics.check import SIGNIFICANCE, Figure, Inapplicable

_COLLINEAR = 1e-10
_MOST_PASSES = 200


def seen(*arrays: Floats) -> Booleans:
    return np.logical_and.reduce([np.isfinite(array) for array in arrays])


def mean_of(values: Floats, axis: int, weights: Floats | None = None) -> Floats:
    """Of the values that there are, and zero if there are none. The axis is kept."""
    known = np.isfinite(values)
    weights = known * 1.0 if weights is None else known * weights
    totals = (np.where(known, values, 0) * weights).sum(axis=axis, keepdims=True)
    return totals / np.maximum(weights.sum(axis=axis, keepdims=True), 1e-300)


def centred(values: Floats) -> Floats:
    """Less each site's mean, and zero in the gaps."""
    return np.nan_to_num(values - mean_of(values, -1))


def shifted(values: Floats, by: int) -> Floats:
    """Each site's value from `by` sites earlier."""
    moved, kept = np.full(values.shape, np.nan), max(len(values) - abs(by), 0)
    moved[max(by, 0) :][:kept] = values[max(-by, 0) :][:kept]
    return moved


def partial_out(
    values: Floats, controls: Sequence[Floats], weights: Floats | None = None
) -> Floats:
    """What a weighted regression on the controls leaves: zero in the gaps, or if it is rounding."""
    used = np.isfinite(values)
    weights = used * 1.0 if weights is None else np.where(used, weights, 0)
    target, *columns = (
        np.where(used, np.nan_to_num(each - mean_of(each, 1, weights)), 0).ravel()
        for each in (values, *controls)
    )
    left = target
    if columns:
        design = np.array(columns)
        weighted = design * weights.ravel()
        left = target - solve(weighted @ design.T, weighted @ target) @ design
    meaningful = left @ left > _COLLINEAR * np.nansum(
        np.square(values - mean_of(values.ravel(), 0))
    )
    return left.reshape(values.shape) * meaningful


def solve(products: Floats, right: Floats) -> Floats:
    """Normal equations, whatever the columns' units and however collinear they are."""
    scale = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), np.inf))
    inverse = np.linalg.pinv(products / scale / scale[:, None], rcond=_COLLINEAR, hermitian=True)
    return (inverse / scale / scale[:, None]) @ right


def correlation(first: Floats, second: Floats) -> float:
    """Within sites; zero if either is constant."""
    used = seen(first, second)
    first, second = (centred(np.where(used, each, np.nan)) for each in (first, second))
    spread = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.vdot(first, second) / spread) if spread else 0.0


def slope(
    label: str,
    outcome: Floats,
    regressors: Sequence[Floats],
    *,
    instruments: Sequence[Floats] | None = None,
    combination: Sequence[float] | Callable[[Floats], tuple[float, Floats]] = (1,),
) -> Figure:
    """A combination of the first coefficients, with an interval clustered by unit.

    A `combination` that is not linear gives its value and gradient at the coefficients.
    With `instruments` the fit is by two-stage least squares.
    """
    used = seen(outcome, *regressors, *(instruments or ()))

    def matrix(arrays: Sequence[Floats]) -> Floats:
        return np.array([centred(np.where(used, array, np.nan)).ravel() for array in arrays])

    y, x = matrix([outcome])[0], matrix(regressors)
    fitted = x
    if instruments is not None:
        z = matrix(instruments)
        fitted = solve(z @ z.T, z @ x.T).T @ z
    slopes = solve(products := fitted @ fitted.T, fitted @ y)
    if callable(combination):
        value, wanted = combination(slopes)
    else:
        wanted = np.pad(combination, (0, len(x) - len(combination)))
        value = float(wanted @ slopes)
    weights = (direction := solve(products, wanted)) @ fitted
    spread = np.sqrt(products.diagonal()).clip(1e-300)
    unmet = np.abs((products @ direction - wanted) / spread).max()
    if used.sum() <= len(x) + len(outcome) or unmet > 1e-4 * np.abs(wanted / spread).max():
        raise Inapplicable(f"the data cannot give the estimate {label!r}")
    scores = (weights * (y - slopes @ x)).reshape(used.shape).sum(axis=0)
    # A few units may hold most of the weight, and then the scores show too little of the variance.
    shares = np.square(weights).reshape(used.shape).sum(axis=0)
    freedom = max(shares.sum() ** 2 / (shares @ shares) - 1, 1)
    error = np.sqrt(scores @ scores * (1 + 1 / freedom))
    return Figure.around(label, value, critical_value(SIGNIFICANCE / 2, freedom) * error)


def chances(on: Floats, predictors: Sequence[Floats]) -> Floats:
    """Of a 0/1 array, by a logistic regression whose light ridge keeps it finite."""
    used = np.isfinite(on)
    columns = [centred(np.broadcast_to(predictor, on.shape))[used] for predictor in predictors]
    share = mean_of(on, 1).clip(1e-4, 1 - 1e-4)
    offset = np.broadcast_to(np.log(share / (1 - share)), on.shape)[used]
    design = np.array([np.ones(used.sum()), offset, *(c / c.std() for c in columns if c.any())])
    point = np.eye(len(design))[1]
    prior, result = point.copy(), np.full(on.shape, np.nan)
    for _ in range(_MOST_PASSES):
        result[used] = chance = (1 + np.tanh(point @ design / 2)) / 2
        hessian = (design * (chance * (1 - chance))) @ design.T + np.eye(len(design))
        step = np.linalg.solve(hessian, design @ (on[used] - chance) - (point - prior))
        if np.abs(step).max() < 1e-6:
            break
        point += step / max(np.abs(step).max(), 1)
    return result
