"""Expectation-maximisation, exact or stochastic: the loop, and ways to tell how far it has to go.

A model writes its E-step and M-step as an endless generator of `Round`s, for `run_em` to stop.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.base.errors import ConvergenceError

State = TypeVar("State")


@dataclass(frozen=True)
class Round(Generic[State]):
    """Converged if `change`, which is infinite while it is too soon to tell, is in `tolerance`."""

    state: State
    change: float
    tolerance: float


def run_em(rounds: Iterable[Round[State]], most: int, *, failure: str | None) -> State:
    """The state of the first round that has converged.

    After `most` rounds it raises `ConvergenceError`, ending with the advice in `failure`. Where
    that is None the last state will do, as for a draft or a candidate in a search.
    """
    left = most
    for latest in rounds:
        left -= 1
        if latest.change <= latest.tolerance or (not left and failure is None):
            return latest.state
        if not left:
            raise ConvergenceError(
                f"The fit did not converge: after {most} rounds of EM it still moves by "
                f"{latest.change:.2g}, and may move by {latest.tolerance:.2g}. {failure}"
            )
        del latest  # A state may hold copies of the table, which the next round makes anew.
    raise ValueError("The rounds of EM ended before they converged.")


class Trend:
    """How far some statistics have moved in the last `span` rounds.

    Stochastic EM with fresh draws never stands still, and a single step is mostly noise. Over a
    span a trend adds up, and the noise does not. The first span is burn-in.
    """

    def __init__(self, span: int) -> None:
        self._span = span
        self._values: deque[Floats | float] = deque(maxlen=2 * span)

    def after(self, values: Floats | float, scale: Floats | float = 1.0) -> float:
        """Records a round's values, and gives the largest move as a multiple of `scale`."""
        self._values.append(values)
        if len(self._values) < 2 * self._span:
            return math.inf
        return float(np.max(np.abs(values - self._values[-1 - self._span]) / scale))


class Anderson:
    """Extrapolates a slow fixed-point iteration from its last few rounds."""

    def __init__(self, memory: int = 6) -> None:
        self._images: deque[Floats] = deque(maxlen=memory)
        self._changes: deque[Floats] = deque(maxlen=memory)

    def step(self, image: Floats, change: Floats) -> Floats:
        """How far to go beyond the `image` that a round ended at, given its scaled `change`."""
        if self._changes and change @ change > 2 * self._changes[-1] @ self._changes[-1]:
            self._images.clear()
            self._changes.clear()
        self._images.append(image)
        self._changes.append(change)
        changes = np.array(self._changes)
        products = changes @ changes.T
        ridge = np.diag(1e-4 * products.diagonal() + np.finfo(float).tiny)
        shares = np.linalg.solve(products + ridge, np.ones(len(changes)))
        return shares / shares.sum() @ (np.array(self._images) - image)
