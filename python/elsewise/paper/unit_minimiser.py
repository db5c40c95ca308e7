"""Each unit's own best field, given the shared parameters: eq. (18) of the paper.

A unit's loss is a sum of one convex function for each entry of its field, so a projection weighted
by their curvatures is a full Newton step under the constraint.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from elsewise.base import _core
from elsewise.base.arrays import Floats, Integers
from elsewise.base.errors import ConvergenceError
from elsewise.spec.conditionals import Conditionals, Loss, Pass, Wanted
from elsewise.spec.unit_fields import Box, SparseCombination, Subspace

JointFields: TypeAlias = Box | Subspace | SparseCombination

_MOST_STEPS = 200
_MOST_SOLVED_CHOICES = 50
_NEGLIGIBLE_GAIN = 1e-12  # Of a unit's loss, relative.
_FLATTEST = 1e-10  # The least weight of a cell in a Newton step, beside its unit's greatest.


@dataclass(frozen=True)
class UnitOptima:
    """A row for each unit. `chosen` lists the basis vectors of a `SparseCombination`."""

    fields: Floats
    losses: Floats
    chosen: Integers | None


@dataclass(frozen=True)
class UnitProblems:
    """The losses of the rows of `x` as functions of their fields, which lie in `allowed`.

    `spreads` holds the rough scale of each column, to compare their curvatures by. `weights`
    multiply the loss of each cell.
    """

    conditionals: Conditionals
    x: Floats
    allowed: JointFields
    loss: Loss
    spreads: Floats
    weights: Floats | None = None

    def solve(self) -> UnitOptima:
        """The best field of each unit, from nothing but its own row."""
        origin = np.zeros_like(self.x)
        if not isinstance(self.allowed, SparseCombination):
            return self.descend(origin, None)
        chosen = self._promising_choice(self.allowed, origin)
        return self.choose_again(self.descend(origin, chosen))

    def evaluate(
        self,
        fields: Floats,
        rows: Integers | slice = slice(None),
        *,
        wanted: Sequence[Wanted] = ("row_value", "cell_gradient", "cell_curvature"),
    ) -> Pass:
        return self.conditionals.evaluate(
            self.x[rows],
            loss=self.loss,
            offset=fields,
            weights=_take(self.weights, rows),
            wanted=wanted,
        )

    def cornered(self, fields: Floats) -> bool:
        """Whether fields that were once optimal lie in a box's corners whatever the coupling.

        The screening loss, and that of a column with two levels, fall all the way to the bound.
        """
        supports = self.conditionals.supports
        monotone = self.loss == "screening" or (supports.binary == supports.modelled).all()
        if not (monotone and isinstance(self.allowed, Box)):
            return False
        return bool((np.abs(fields) == self.allowed.limit).all(axis=0)[supports.modelled].all())

    def descend(
        self, start: Floats, chosen: Integers | None, last_gain: float = _NEGLIGIBLE_GAIN
    ) -> UnitOptima:
        """Damped Newton steps from feasible fields, with each unit's basis vectors held fixed."""
        first = self.evaluate(start)
        if not math.isfinite(first.value):
            raise ConvergenceError("A unit's loss is not finite, so its field cannot be found.")
        fields, losses = start.copy(), first.row_value
        gradient, curvature = first.cell_gradient, first.cell_curvature
        rows, steps = np.arange(len(fields)), np.ones((len(fields), 1))
        for _ in range(_MOST_STEPS):
            weights, here = self._step_weights(curvature), fields[rows]
            target = self._project(here - gradient / weights, weights, _take(chosen, rows))
            gains = np.einsum("it,it->i", gradient, here - target)
            moving = gains > last_gain * np.maximum(np.abs(losses[rows]), 1)
            fields[rows[~moving]] = target[~moving]
            if not moving.any():
                return UnitOptima(fields, losses, chosen)

            proposal = target + (1 - steps) * (here - target)
            if not moving.all():
                rows, steps, gains, proposal, gradient, curvature = (
                    part[moving] for part in (rows, steps, gains, proposal, gradient, curvature)
                )
            trial = self.evaluate(proposal, rows)
            better = trial.row_value <= losses[rows] - 1e-4 * steps[:, 0] * gains
            fields[rows[better]], losses[rows[better]] = proposal[better], trial.row_value[better]
            gradient = np.where(better[:, None], trial.cell_gradient, gradient)
            curvature = np.where(better[:, None], trial.cell_curvature, curvature)
            steps = np.where(better[:, None], np.minimum(2 * steps, 1), steps / 4)
        raise ConvergenceError(f"The field of row {rows[0]} did not converge.")

    def choose_again(self, optima: UnitOptima, *, quick: bool = False) -> UnitOptima:
        """Moves units to better basis vectors. Returns `optima` itself if there are none.

        Few choices are all solved. Of many, or if `quick`, each unit tries the one that its
        quadratic model prefers, for as long as that helps.
        """
        if not isinstance(allowed := self.allowed, SparseCombination):
            return optima
        vectors, nonzeros = allowed.basis.shape[1], allowed.nonzeros
        if not quick and math.comb(vectors, nonzeros) <= _MOST_SOLVED_CHOICES:
            for choice in combinations(range(vectors), nonzeros):
                optima = self._try(optima, np.tile(choice, (len(self.x), 1)))
            return optima
        while (
            tried := self._try(optima, self._promising_choice(allowed, optima.fields))
        ) is not optima:
            optima = tried
        return optima

    def _try(self, optima: UnitOptima, chosen: Integers) -> UnitOptima:
        assert optima.chosen is not None
        rows = np.flatnonzero((chosen != optima.chosen).any(axis=1))
        if not len(rows):
            return optima
        x = self.x[rows]
        candidate = replace(self, x=x, weights=_take(self.weights, rows)).descend(
            np.zeros_like(x), chosen[rows]
        )
        margin = 100 * _NEGLIGIBLE_GAIN * np.maximum(np.abs(candidate.losses), 1)
        wins = candidate.losses < optima.losses[rows] - margin
        if not wins.any():
            return optima
        fields, losses, kept = optima.fields.copy(), optima.losses.copy(), optima.chosen.copy()
        rows = rows[wins]
        fields[rows], losses[rows], kept[rows] = (
            candidate.fields[wins],
            candidate.losses[wins],
            chosen[rows],
        )
        return UnitOptima(fields, losses, kept)

    def _promising_choice(self, allowed: SparseCombination, fields: Floats) -> Integers:
        slopes = self.evaluate(fields)
        weights = self._step_weights(slopes.cell_curvature)
        target = fields - slopes.cell_gradient / weights
        chosen = _core.choose_vectors(
            target, weights, allowed.basis, allowed.nonzeros, allowed.limit
        )
        return np.sort(chosen, axis=1)

    def _step_weights(self, curvature: Floats) -> Floats:
        variances = self.spreads**2
        greatest = (curvature / variances).max(axis=1, keepdims=True, initial=1e-30)
        return np.maximum(curvature, _FLATTEST * variances * greatest)

    def _project(self, fields: Floats, weights: Floats, chosen: Integers | None) -> Floats:
        if isinstance(self.allowed, Box):
            return _core.project_on_box(fields, self.allowed.limit)
        return _core.project_on_span(
            fields, weights, self.allowed.basis, chosen, self.allowed.limit
        )


def _take(array: NDArray[Any] | None, rows: Integers | slice) -> NDArray[Any] | None:
    return None if array is None else array[rows]
