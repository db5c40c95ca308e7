"""Minimising over many units in few passes, by taking the steps on the pilot.

A weak factor trades against edges along a curved valley, which costs a solver hundreds of steps.
The pilot's loss has the same valley, and differs from the whole table's by little more than a term
that is linear in the pooled coupling. One pass measures that term, at an anchor.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from elsewise.base import _core
from elsewise.base.arrays import Floats
from elsewise.base.errors import ConvergenceError
from elsewise.data.design import Design
from elsewise.data.rows import Rows
from elsewise.graphical.marginal.objective import PooledLoss, cell_weights
from elsewise.solve.curvature import Curvature
from elsewise.solve.smooth import Evaluation, Minimum, minimise
from elsewise.spec.conditionals import Conditionals

_MOST_COLUMNS = 200  # A pass also takes the products of every pair.
_MOST_ANCHORS = 12
_MOST_UNFINISHED = 2
_ROUNDING = 1e-13


def minimise_pooled(
    objective: PooledLoss,
    start: Floats,
    *,
    tolerance: float,
    curvature: Curvature | None = None,
    enough_steps: Callable[[Design], int | None] = lambda design: None,
) -> Minimum:
    """As `minimise`. The value and the decrement are always those of the whole table.

    `enough_steps` is asked about the design that the steps are taken on: the pilot, or the whole.
    """
    layout = objective.layout
    suits = objective.loss == "pseudolikelihood" and len(layout.supports) <= _MOST_COLUMNS
    if suits and layout.rank and objective.design.pilot is not None:
        anchored, unfinished = _Anchored.at(objective, start), 0
        for _ in range(_MOST_ANCHORS):
            steps = 0 if unfinished == _MOST_UNFINISHED else enough_steps(objective.design.pilot)
            try:
                found = minimise(
                    anchored, start, tolerance=tolerance, curvature=curvature, enough_steps=steps
                )
            except ConvergenceError:
                break
            if found.passes == 1:
                return found
            moved = _Anchored.at(objective, found.point)
            if not moved.value <= anchored.value + _ROUNDING * max(abs(anchored.value), 1):
                break  # The pilot is no guide here.
            anchored, start, curvature = moved, found.point, found.curvature
            unfinished += found.decrement > tolerance
    steps = enough_steps(objective.design)
    return minimise(objective, start, tolerance=tolerance, curvature=curvature, enough_steps=steps)


@dataclass(frozen=True)
class _Anchored:
    """The pilot's loss, corrected to have the whole table's `value` and gradient at `anchor`."""

    sampled: PooledLoss
    prior_change: Floats
    """Takes the pilot's prior back to the whole table's."""
    anchor: Floats
    value: float
    offset: float
    slope: Floats
    second: Floats
    """The correction's Hessian in each factor's loadings, in which the coupling is quadratic."""

    @classmethod
    def at(cls, objective: PooledLoss, anchor: Floats) -> _Anchored:
        design, modelled = objective.design, objective.layout.modelled
        assert design.pilot is not None
        sampled = replace(objective, design=design.pilot)
        whole, part = _slopes(objective, anchor), _slopes(sampled, anchor)
        offset, slope, products = (a - b for a, b in zip(whole, part, strict=True))
        second = (products + products.T)[np.ix_(modelled, modelled)]
        np.fill_diagonal(second, 0)
        value = whole[0] + float(objective.ridge @ anchor**2) / 2
        return cls(sampled, objective.ridge - sampled.ridge, anchor, value, offset, slope, second)

    def evaluate(self, point: Floats, *, curvature: bool) -> Evaluation:
        here, step = self.sampled.evaluate(point, curvature=curvature), point - self.anchor
        if not np.isfinite(here.value):
            return here
        span, quadratic = self.sampled.layout.spans["loadings"], np.zeros_like(step)
        quadratic[span] = (step[span].reshape(-1, len(self.second)) @ self.second).ravel()
        prior_score = self.prior_change * point
        return Evaluation(
            here.value
            + self.offset
            + float(step @ (self.slope + quadratic / 2) + prior_score @ point / 2),
            here.gradient + self.slope + quadratic + prior_score,
            here.hessian + sparse.diags_array(self.prior_change) if curvature else None,
        )


def _slopes(objective: PooledLoss, point: Floats) -> tuple[Any, ...]:
    """Means of the loss, of its gradient, and of each column's residual times each column."""
    layout, design = objective.layout, objective.design
    conditionals = layout.conditionals(point)
    value, gradient, products = design.loss_rows.sum(
        _sums, conditionals, layout.rank, objective.emphasis
    )
    return tuple(each / design.units for each in (value, layout.chain(point, gradient), products))


def _sums(
    rows: Rows, conditionals: Conditionals, learned: int, emphasis: Floats | None
) -> tuple[float, Floats, Floats]:
    weights = cell_weights(rows, emphasis)
    found = conditionals.evaluate(
        rows.x, weights=weights, learned=learned, wanted=["cell_gradient"]
    )
    return found.value, found.gradient, _core.gram(found.cell_gradient, rows.x)
