"""The paper's joint estimator, eq. (9): one minimisation over the coupling and every unit's field.

The fields are profiled out. Each evaluation moves them to their optima by Newton's method, which
leaves a smooth function of the shared parameters whose gradient is the loss's own at those fields.
Everything here is in the caller's units, since bases, ties and bounds are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from elsewise.arrays import Booleans, Floats, Integers
from elsewise.couplings import Couplings, Graph, MaxDegree, RowBall, Sparse, Tied
from elsewise.errors import ConvergenceError
from elsewise.joint_layout import JointLayout
from elsewise.kernel import Loss, Pass
from elsewise.solver.proximal import minimise
from elsewise.supports import SupportTable
from elsewise.unit_minimiser import JointFields, UnitOptima, UnitProblems

_TOLERANCE = 1e-6
_ROUGH_TOLERANCE = 1e-2
_MOST_ROUNDS = 200
_FALSE_EDGES = 0.1  # How many a penalty at the noise level lets through, on average.


@dataclass(frozen=True)
class JointModel:
    """What is estimated. `possible` marks the pairs that may be coupled; the penalty of `Sparse`
    spares those in `required`."""

    columns: Sequence[Hashable]
    supports: SupportTable
    unit_fields: JointFields
    couplings: Couplings
    diagonal: bool
    loss: Loss
    possible: Booleans
    required: Booleans


@dataclass(frozen=True)
class JointSolution:
    """The shared parameters, and the mean loss that they reach with the units' fields."""

    coupling: Floats
    table_weights: Floats
    loss: float


def fit_joint(x: Floats, model: JointModel) -> JointSolution:
    """Solves eq. (9): exactly on convex sets, and to a local optimum on the others."""
    couplings = model.couplings
    if isinstance(couplings, Graph | Tied):
        return _Profile(x, model, couplings.edge_labels(model.columns)).solve()
    every_edge = Graph(model.possible).edge_labels(model.columns)
    if not isinstance(couplings, Sparse) or couplings.penalty == 0:
        return _Profile(x, model, every_edge).solve()

    profile = _Profile(x, model, every_edge)
    optional = np.where(model.required[profile.layout.pairs], 0.0, 1.0)
    if couplings.penalty is not None:
        return profile.solve(optional * couplings.penalty)
    standard_errors = -ndtri(_FALSE_EDGES / 2 / max(optional.sum(), 1))
    selection = profile.solve(optional * standard_errors * profile.gradient_noise())
    kept = (selection.coupling != 0) | model.required
    return _Profile(x, model, every_edge * kept).solve()


class _Profile:
    """The mean loss as a function of the shared parameters, and the fields that last reached it."""

    def __init__(self, x: Floats, model: JointModel, labels: Integers) -> None:
        self.x, self.model = x, model
        self.layout = JointLayout(model.supports, labels * model.possible, diagonal=model.diagonal)
        self.spreads = column_spreads(x)
        self.point = np.zeros(self.layout.size)
        # Real columns start wide enough to reach their values with no help from a field.
        real = np.flatnonzero(model.supports.real[self.layout.curved])
        self.point[self.layout.edges + real] = -0.5 / np.mean(
            x[:, model.supports.real] ** 2, axis=0
        )
        self.optima: UnitOptima = self._problems(self.point).solve()

    def solve(self, penalties: Floats | float = 0.0) -> JointSolution:
        """Descends in rounds, between which the metric is renewed and units choose vectors anew."""
        edges = self.layout.edges
        first_metric = metric = self._metric()
        tolerance = _ROUGH_TOLERANCE
        for _ in range(_MOST_ROUNDS):
            self.point = minimise(
                self._value_and_gradient,
                self.point,
                self._prox(metric, penalties),
                metric,
                penalty=lambda point: float(np.sum(penalties * np.abs(point[:edges]))),
                tolerance=tolerance,
            ).point
            used, metric = metric, self._metric()
            self._refuse_runaway(metric[:edges] / first_metric[:edges])
            optima, self.optima = self.optima, self._problems(self.point).choose_again(self.optima)
            if self.optima is optima:
                if tolerance == _TOLERANCE and (metric > used / 4).all():
                    return JointSolution(
                        *self.layout.unpack(self.point), self._slopes().value / len(self.x)
                    )
                tolerance = _TOLERANCE
        raise ConvergenceError(f"The joint fit had not settled after {_MOST_ROUNDS} rounds.")

    def gradient_noise(self) -> Floats:
        """The standard error of the gradient along each pair's coupling."""
        slope, x = self._slopes().cell_gradient, self.x
        one_way, squares, own = slope.T @ x, (slope**2).T @ x**2, slope * x
        total = (one_way + one_way.T)[self.layout.pairs]
        square = (squares + squares.T + 2 * own.T @ own)[self.layout.pairs]
        return 2 * np.sqrt((square - total**2 / len(x)).clip(min=0)) / len(x)

    def _problems(self, point: Floats) -> UnitProblems:
        conditionals = self.layout.conditionals(point)
        return UnitProblems(
            conditionals, self.x, self.model.unit_fields, self.model.loss, self.spreads
        )

    def _slopes(self) -> Pass:
        return self._problems(self.point).evaluate(self.optima.fields)

    def _metric(self) -> Floats:
        # The floor keeps the tolerance above rounding error where the loss is all but flat.
        curvature = self._slopes().cell_curvature + 1e-9 * self.spreads**2
        return self.layout.metric(self.x, curvature, self.spreads)

    def _value_and_gradient(self, point: Floats) -> tuple[float, Floats]:
        problems = self._problems(point)
        try:
            self.optima = problems.descend(self.optima.fields, self.optima.chosen)
        except ConvergenceError:  # Only a wild step leads here, and the solver takes it back.
            return math.inf, point
        total = problems.conditionals.evaluate(
            self.x, loss=self.model.loss, offset=self.optima.fields
        )
        return total.value / len(self.x), self.layout.gradient(total.gradient) / len(self.x)

    def _prox(self, metric: Floats, penalties: Floats | float) -> Callable[[Floats, float], Floats]:
        layout, couplings = self.layout, self.model.couplings
        weights = layout.off_diagonal(metric, elsewhere=1.0)
        project = couplings.projector(self.model.columns)

        def prox(point: Floats, step: float) -> Floats:
            if isinstance(couplings, RowBall | MaxDegree):
                edges = project(layout.off_diagonal(point), weights)[layout.pairs]
            else:
                edges, threshold = point[: layout.edges], step * penalties / metric[: layout.edges]
                edges = (edges - edges.clip(-threshold, threshold)).clip(
                    -couplings.limit, couplings.limit
                )
            return np.concatenate([edges, point[layout.edges :]])

        return prox

    def _refuse_runaway(self, curvature_left: Floats) -> None:
        """A coupling that has lost all its curvature is on its way to infinity."""
        couplings = self.model.couplings
        flat = (curvature_left < 1e-7)[self.layout.label_of_pair]
        if flat.any() and couplings.bound is None and not isinstance(couplings, RowBall):
            first, second = (self.model.columns[ends[flat.argmax()]] for ends in self.layout.pairs)
            raise ConvergenceError(
                f"The coupling of {first!r} and {second!r} has no finite optimum, because the fit "
                "can predict them perfectly. Give the couplings a `bound=`, or lower the fields'."
            )


def column_spreads(x: Floats) -> Floats:
    spreads = x.std(axis=0)
    return np.where(np.ptp(x, axis=0) > 0, spreads, 1.0)
