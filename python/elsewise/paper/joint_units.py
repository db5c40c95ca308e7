"""A block of units in a joint fit, with the fields it has reached, in the caller's units."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Floats, Keys
from elsewise.base.keys import uniform
from elsewise.paper.unit_minimiser import JointFields, UnitOptima, UnitProblems
from elsewise.spec.conditionals import Conditionals, Loss, Pass

# A unit's last Newton step leaves an error in the gradient of about its gain, at most this.
_LAST_GAIN = 1e-9


@dataclass(frozen=True)
class Setting:
    """What every unit's problem has in common."""

    conditionals: Conditionals
    allowed: JointFields
    loss: Loss
    spreads: Floats


@dataclass(frozen=True)
class JointUnits:
    """`weights` multiply each cell's loss. `keys` name the units' random numbers, and `copies` says
    how many units of the table share each. In a refit, `first` has the fields of the fit itself.
    """

    x: Floats
    weights: Floats | None = None
    keys: Keys | None = None
    copies: Floats | float = 1.0
    optima: UnitOptima | None = None
    first: UnitOptima | None = None
    moved: bool = False

    @property
    def reached(self) -> UnitOptima:
        assert self.optima is not None
        return self.optima

    def started(self, setting: Setting) -> JointUnits:
        """A refit keeps each unit's basis vectors."""
        problems = self._problems(setting)
        if self.first is None or self.first.chosen is None:
            return replace(self, optima=problems.solve())
        return replace(self, optima=problems.descend(np.zeros_like(self.x), self.first.chosen))

    def descended(self, setting: Setting) -> JointUnits:
        problems, reached = self._problems(setting), self.reached
        if problems.cornered(reached.fields):
            return self
        return replace(self, optima=problems.descend(reached.fields, reached.chosen, _LAST_GAIN))

    def chosen_again(self, setting: Setting, quick: bool) -> JointUnits:
        optima = self.reached
        if self.first is None:
            optima = self._problems(setting).choose_again(optima, quick=quick)
        return replace(self, optima=optima, moved=optima is not self.optima)

    def for_refit(self, draw: Keys | None = None) -> JointUnits:
        """With random weights of mean one, if there is a `draw` to key them.

        Exponential weights vary the fit as resampling would, but lose no unit, so a rare value
        cannot vanish and send its coupling to infinity. Copies share one, scaled so that their
        total varies as a sum of independent weights does.
        """
        if draw is None:
            return replace(self, first=self.optima)
        assert self.keys is not None
        exponential = -np.log1p(-uniform(self.keys ^ draw))
        weights = (1 + (exponential - 1) / np.sqrt(self.copies))[:, None]
        cells = np.ones(self.x.shape) if self.weights is None else self.weights
        return replace(self, weights=cells * weights, first=self.optima)

    def value_and_gradient(self, setting: Setting) -> tuple[float, Floats]:
        sums = self._problems(setting).evaluate(self.reached.fields, wanted=())
        return sums.value, sums.gradient

    def curvature_sums(self, setting: Setting) -> tuple[Floats, Floats]:
        """Of each column's curvature, and of that times each column's square."""
        # The floor keeps the tolerance above rounding error where the loss is all but flat.
        curvature = self._slopes(setting).cell_curvature + 1e-9 * setting.spreads**2
        return curvature.sum(axis=0), _core.gram(curvature, self.x**2)

    def gradient_sums(self, setting: Setting) -> tuple[Floats, Floats]:
        """Of half the gradient along each pair's coupling, and of its square."""
        slope, x = self._slopes(setting).cell_gradient, self.x
        one_way, squares = _core.gram(slope, x), _core.gram(slope**2, x**2)
        return one_way + one_way.T, squares + squares.T + 2 * _core.gram(slope * x)

    def _slopes(self, setting: Setting) -> Pass:
        return self._problems(setting).evaluate(self.reached.fields)

    def _problems(self, setting: Setting) -> UnitProblems:
        return UnitProblems(
            setting.conditionals,
            self.x,
            setting.allowed,
            setting.loss,
            setting.spreads,
            self.weights,
        )
