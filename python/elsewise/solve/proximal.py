"""Accelerated proximal gradient descent on f(x) + r(x), over a flat vector x.

Each iteration extrapolates, then takes a proximal gradient step, which counts only if it ends no
higher than the last. The extrapolation is L-BFGS on the gradient mapping, as in PANOC. On
correlated or uncentred columns that takes several times fewer passes than Nesterov's momentum.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.base.errors import ConvergenceError
from elsewise.base.progress import advance
from elsewise.solve.smooth import quasi_newton_direction

Objective: TypeAlias = Callable[[Floats], tuple[float, Floats]]
Prox: TypeAlias = Callable[[Floats, float], Floats]

_MEMORY = 30
_BACKTRACKING = (1.0, 1 / 4, 1 / 16, 1 / 64)
_SHORTEST_STEP = 1e-30
_LONGEST_STEP = 1e6
_ROUNDING = 1e-12  # Of the objective: a smaller rise is taken for rounding.


@dataclass(frozen=True)
class Minimum:
    """`value` is f + r at `point`, and `gradient` is that of f alone."""

    point: Floats
    value: float
    gradient: Floats
    residual: float
    iterations: int


@dataclass(frozen=True)
class _Probe:
    point: Floats
    value: float
    gradient: Floats


def minimise(
    value_and_gradient: Objective,
    start: Floats,
    prox: Prox,
    metric: Floats | float = 1.0,
    *,
    penalty: Callable[[Floats], float] = lambda _: 0.0,
    tolerance: float = 1e-7,
    max_iterations: int = 10_000,
) -> Minimum:
    """Descends from `start` to a stationary point, or raises `ConvergenceError`.

    `value_and_gradient` gives f, which may be +inf outside its domain; the gradient is then
    ignored. `metric` is a positive guess at the diagonal of the Hessian of f. Its overall size
    matters only to the tolerance, since the step adapts.

    `prox(v, step)` returns the x that minimises r(x) + Σ metric·(x − v)² / (2·step). For a
    constraint that is a projection, and `penalty`, the value of r, is zero. It need not be convex,
    and need be exact only for short steps, because no step is taken that raises f + r.

    The residual is the length of a subgradient of f + r in the inverse metric, so its square is
    about twice what a Newton step would gain.
    """

    def probe(point: Floats) -> _Probe:
        advance()
        return _Probe(point, *value_and_gradient(point))

    current = probe(prox(start, _SHORTEST_STEP))
    if not math.isfinite(current.value):
        raise ConvergenceError(f"The objective is {current.value} at the starting point.")
    total = current.value + penalty(current.point)
    secants, extrapolations = _Secants(metric), deque[Floats]()
    step, residual, iteration = 1.0, math.inf, 0

    while iteration < max_iterations and step >= _SHORTEST_STEP:
        iteration += 1
        anchor = probe(current.point + extrapolations.popleft()) if extrapolations else current
        if not math.isfinite(anchor.value):
            continue
        trial = probe(prox(anchor.point - step / metric * anchor.gradient, step))
        trial_total = trial.value + penalty(trial.point)
        if not trial_total <= total + _ROUNDING * max(abs(total), 1):
            if anchor is current:
                step /= 2
                secants.restart()
            continue

        move, change = trial.point - anchor.point, trial.gradient - anchor.gradient
        predicted = metric / step * move
        # A step too short to change the point in floating point proves nothing.
        rounding = np.finfo(float).eps / step * _length(trial.point, metric)
        residual = _length(change - predicted, 1 / metric) + rounding
        if residual <= tolerance:
            return Minimum(trial.point, trial_total, trial.gradient, residual, iteration)

        current, total = trial, trial_total
        # Both probes teach the secants: the mapping at the trial costs no pass.
        onward = prox(trial.point - step / metric * trial.gradient, step) - trial.point
        secants.record(anchor.point, -predicted)
        secants.record(trial.point, -metric / step * onward)
        direction = secants.direction(step)
        extrapolations = deque(share * direction for share in _BACKTRACKING)
        # Gradients show f's curvature along the move without the cancellation that values suffer.
        if change @ move > predicted @ move:
            step /= 2
        elif change @ move <= predicted @ move / 10:
            step = min(2 * step, _LONGEST_STEP)

    raise ConvergenceError(
        f"The solver did not converge: after {iteration} iterations its optimality residual is "
        f"{residual:.2g}, and must be at most {tolerance:.2g}."
    )


class _Secants:
    """What the last few probes show of how the gradient mapping changes."""

    def __init__(self, metric: Floats | float) -> None:
        self._metric = metric
        self.restart()

    def restart(self) -> None:
        self._history: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)
        self._last: tuple[Floats, Floats] | None = None

    def record(self, point: Floats, mapping: Floats) -> None:
        metric = self._metric
        if self._last is not None:
            shift, change = point - self._last[0], mapping - self._last[1]
            along = float(shift @ change)
            if along > 1e-10 * _length(shift, metric) * _length(change, 1 / metric):
                self._history.append((shift, change, along))
        self._last = point, mapping

    def direction(self, step: float) -> Floats:
        """The quasi-Newton step from the last point recorded."""
        assert self._last is not None
        metric, mapping = self._metric, self._last[1]
        if self._history:
            _, change, along = self._history[-1]
            step = along / _length(change, 1 / metric) ** 2
        return quasi_newton_direction(mapping, lambda right: step / metric * right, self._history)


def _length(vector: Floats, metric: Floats | float) -> float:
    return math.sqrt(vector @ (metric * vector))
