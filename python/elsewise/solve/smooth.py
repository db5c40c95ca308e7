"""Minimising a smooth function: L-BFGS around a curvature that the objective supplies.

With an exact Hessian this is Newton's method that reuses a factorisation while it serves. With an
approximate one, the remembered steps learn what it misses.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Floats
from elsewise.base.errors import ConvergenceError
from elsewise.base.progress import advance
from elsewise.solve.curvature import Curvature
from elsewise.solve.low_rank import Symmetric

MOST_STEPS = 1000
_MEMORY = 20
_FIRST_DAMPING = 1e-4
_MOST_HALVINGS, _MOST_AT_ONCE = 50, 6
_ROOMY, _BLOCKED = 4, 16  # Halvings of a step.
_ROUNDING = 1e-13  # Of the value: a smaller rise is taken for rounding.
_FAR = 1e-2  # A fall in the value after which remembered steps describe another place.


@dataclass(frozen=True)
class Evaluation:
    """The value is infinite outside the domain. `hessian` is there only if it was asked for."""

    value: float
    gradient: Floats
    hessian: Symmetric | sparse.csr_array | None = None


class Objective(Protocol):
    def evaluate(self, point: Floats, *, curvature: bool) -> Evaluation:
        """A mean over units, with a positive semidefinite Hessian or stand-in if `curvature`."""


@dataclass(frozen=True)
class Minimum:
    """`curvature` is the last one computed, at or near `point`."""

    point: Floats
    value: float
    decrement: float
    passes: int
    curvature: Curvature
    ahead: Floats
    """Where the next step would lead: nearer still, but not evaluated."""


def minimise(
    objective: Objective,
    start: Floats,
    *,
    tolerance: float = 1e-16,
    curvature: Curvature | None = None,
    known: Evaluation | None = None,
    enough_steps: int | None = None,
    jumps: bool = False,
) -> Minimum:
    """Descends until the squared Newton decrement, gᵀH⁻¹g, is within `tolerance`.

    That is twice the fall still to come, and it does not depend on the parameters' scales.
    A `curvature` from near `start` saves computing the first one, and with it the `known` value
    and gradient there save a pass. A caller that only compares candidates may accept wherever
    `enough_steps` lead. If the value `jumps` here and there, a descent that runs into a jump ends
    where it last had room to move.
    """
    point, passes = start, 1
    here = known or objective.evaluate(point, curvature=curvature is None)
    if not np.isfinite(here.value):
        raise ConvergenceError("The loss is not finite at the starting parameters.")
    curvature = curvature or Curvature(here.hessian)
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)
    previous, refreshed_value, age, patience = np.inf, here.value, 0, 1.0

    halvings = 0
    for steps in range(MOST_STEPS):
        direction = quasi_newton_direction(here.gradient, curvature.solve, history)
        decrement = -float(here.gradient @ direction)
        if abs(decrement) <= tolerance or steps == enough_steps:
            return Minimum(point, here.value, decrement, passes, curvature, point + direction)
        if halvings <= _ROOMY:
            roomy = Minimum(point, here.value, decrement, passes, curvature, point)
        # A new curvature costs several passes, so each one that fails to help buys a longer wait.
        age += 1
        refresh = age >= patience and decrement > 0.05 * min(previous, 4 * max(abs(here.value), 1))
        allowed = here.value + _ROUNDING * max(abs(here.value), 1)
        halvings = 0
        while halvings < _MOST_HALVINGS:
            step = direction * 0.5**halvings
            there = objective.evaluate(point + step, curvature=refresh and not halvings)
            passes += 1
            advance()
            if there.value <= allowed - 1e-4 * decrement * 0.5**halvings:
                break
            futile = halvings > 1 and decrement * 0.5**halvings < tolerance
            if jumps and (futile or halvings >= _BLOCKED) and decrement < 1:
                return roomy
            halvings += _halvings(there.value - here.value, decrement * 0.5**halvings)
        else:
            break
        change = there.gradient - here.gradient
        if (along := float(step @ change)) > 1e-10 * decrement * 0.5**halvings:
            history.append((step, change, along))
        point, here, previous = point + step, there, decrement
        if halvings > 1:
            # The curvature is too flat somewhere, as in a curved valley: Levenberg's remedy.
            damping = min(max(10 * curvature.damping, _FIRST_DAMPING * 2.0**halvings), 1)
            curvature = Curvature(curvature.matrix, damping)
        elif here.hessian is not None:
            curvature, age = Curvature(here.hessian, curvature.damping / 10), 0
            if refreshed_value - here.value > _FAR:
                history.clear()
            else:
                patience = min(2 * patience, _MEMORY)
            refreshed_value = here.value
    raise ConvergenceError(
        f"The fit did not converge: after {passes} passes over the data the Newton decrement is "
        f"{decrement:.1e}, where {tolerance:.1e} was needed. Look for columns that almost "
        "determine one another, or give the model less freedom."
    )


def _halvings(rise: float, fall: float) -> int:
    """Most of the way, in logs, to the minimum of the parabola through a step that went too far.

    `fall` is what its slope promised. A loss is flatter than the parabola until it turns up.
    """
    if not (0 < rise < np.inf and fall > 0):
        return 1
    return int(np.clip(0.7 * np.log2(2 + 2 * rise / fall), 1, _MOST_AT_ONCE))


def quasi_newton_direction(
    gradient: Floats,
    solve: Callable[[Floats], Floats],
    history: deque[tuple[Floats, Floats, float]],
) -> Floats:
    """The two-loop recursion, around the curvature that `solve` inverts.

    `history` holds each step, the change in the gradient, and their product.
    """
    direction, weights = -gradient, []
    for step, change, along in reversed(history):
        weights.append(step @ direction / along)
        direction -= weights[-1] * change
    direction = solve(direction)
    for (step, change, along), weight in zip(history, reversed(weights), strict=True):
        direction += (weight - change @ direction / along) * step
    return direction
