"""Accelerated proximal gradient descent on f(x) + r(x), over a flat vector x."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from elsewise.errors import ConvergenceError

Vector: TypeAlias = NDArray[np.float64]
Objective: TypeAlias = Callable[[Vector], tuple[float, Vector]]
Prox: TypeAlias = Callable[[Vector, float], Vector]

_GROWTH = 1.1
_SHRINKAGE = 0.5
_SHORTEST_STEP = 1e-30
_LONGEST_STEP = 1e6
# Relative differences of the objective below this may be rounding error.
_RESOLUTION = 1e-12


@dataclass(frozen=True)
class Minimum:
    """`value` is f + r at `point`, and `gradient` is that of f alone."""

    point: Vector
    value: float
    gradient: Vector
    residual: float
    iterations: int


@dataclass(frozen=True)
class _Probe:
    point: Vector
    value: float
    gradient: Vector

    @property
    def in_domain(self) -> bool:
        return math.isfinite(self.value)


def minimise(
    value_and_gradient: Objective,
    start: Vector,
    prox: Prox,
    metric: Vector | float = 1.0,
    *,
    penalty: Callable[[Vector], float] = lambda _: 0.0,
    tolerance: float = 1e-7,
    max_iterations: int = 50_000,
    on_iteration: Callable[[float], object] = lambda _: None,
) -> Minimum:
    """Descends from `start` to a stationary point, or raises `ConvergenceError`.

    `value_and_gradient` gives f, which may be +inf outside its domain; the gradient is then
    ignored. `metric` is a positive guess at the diagonal of the Hessian of f. Its overall size
    matters only to the tolerance, since the step adapts.

    `prox(v, step)` returns the x that minimises r(x) + Σ metric·(x − v)² / (2·step). For a
    constraint that is a projection, and `penalty`, the value of r, is zero. It need not be convex,
    and need be exact only for short steps, because no step is taken that raises f + r.

    The residual is the length of a subgradient of f + r in the inverse metric, so its square is
    about twice what a Newton step would gain. `on_iteration` is told each one.
    """

    def probe(point: Vector) -> _Probe:
        return _Probe(point, *value_and_gradient(point))

    current = probe(prox(start, _SHORTEST_STEP))
    if not current.in_domain:
        raise ConvergenceError(f"The objective is {current.value} at the starting point.")
    total = current.value + penalty(current.point)
    inverse_metric = 1 / metric
    anchor, step, momentum, residual = current, 1.0, 1.0, math.inf

    iteration = 0
    while iteration < max_iterations and step >= _SHORTEST_STEP:
        iteration += 1
        trial = probe(prox(anchor.point - step * inverse_metric * anchor.gradient, step))
        move = trial.point - anchor.point
        pull = metric / step * move
        if not _under_model(anchor, trial, move, float(pull @ move)):
            step *= _SHRINKAGE
            continue

        trial_total = trial.value + penalty(trial.point)
        if trial_total > total + _RESOLUTION * max(abs(total), 1):
            # Either the momentum overshot, or an inexact prox needs a shorter step.
            if anchor is current:
                step *= _SHRINKAGE
            anchor, momentum = current, 1.0
            continue

        subgradient = trial.gradient - anchor.gradient - pull
        # A step too short to change the point in floating point proves nothing.
        rounding = np.finfo(float).eps / step * _length(trial.point, metric)
        residual = _length(subgradient, inverse_metric) + rounding
        on_iteration(residual)
        if residual <= tolerance:
            return Minimum(trial.point, trial_total, trial.gradient, residual, iteration)

        advance = trial.point - current.point
        if pull @ advance < 0:  # The momentum points uphill.
            momentum = 1.0
        next_momentum = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        anchor = current = trial
        if momentum > 1:
            anchor = probe(trial.point + (momentum - 1) / next_momentum * advance)
            if not anchor.in_domain:
                anchor, next_momentum = trial, 1.0
        total, momentum, step = trial_total, next_momentum, min(step * _GROWTH, _LONGEST_STEP)

    raise ConvergenceError(
        f"The solver did not converge: after {iteration} iterations its optimality residual is "
        f"{residual:.2g}, and must be at most {tolerance:.2g}."
    )


def _length(vector: Vector, metric: Vector | float) -> float:
    return math.sqrt(vector @ (metric * vector))


def _under_model(anchor: _Probe, trial: _Probe, move: Vector, allowance: float) -> bool:
    """Whether f bends along `move` by no more than the step assumed."""
    if not trial.in_domain:
        return False
    if allowance > _RESOLUTION * max(abs(anchor.value), 1) * 100:
        return bool(trial.value - anchor.value - anchor.gradient @ move <= allowance / 2)
    # Near the optimum values cancel, and gradients measure the same curvature without doing so.
    return bool((trial.gradient - anchor.gradient) @ move <= allowance)
