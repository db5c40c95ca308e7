"""The paper's joint estimator, eq. (9): one minimisation over the coupling and every unit's field.

The fields are profiled out. Each evaluation moves them to their optima by Newton's method, which
leaves a smooth function of the shared parameters whose gradient is the loss's own at those fields.
Everything here is in the caller's units, since bases, ties and bounds are.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from elsewise import _core
from elsewise.arrays import Booleans, Floats, Integers
from elsewise.couplings import Couplings, Graph, MaxDegree, RowBall, Sparse, Tied
from elsewise.errors import ConvergenceError
from elsewise.joint_layout import JointLayout
from elsewise.kernel import Loss, Pass
from elsewise.solver.edge_terms import EdgeTerms
from elsewise.solver.proximal import minimise
from elsewise.supports import SupportTable
from elsewise.unit_minimiser import JointFields, UnitOptima, UnitProblems

_TOLERANCE = 1e-6
_ROUGH_TOLERANCE = 1e-2
_MOST_ROUNDS = 200
_NOISE_ROUNDS = 3
_FALSE_EDGES = 0.1  # How many a penalty at the noise level lets through, on average.


@dataclass(frozen=True)
class JointProblem:
    """`possible` marks the pairs that may be coupled, and `required` those that no penalty touches.

    `weights` multiply each cell's loss. `chosen`, if given, fixes each unit's basis vectors.
    """

    x: Floats
    columns: Sequence[Hashable]
    supports: SupportTable
    unit_fields: JointFields
    couplings: Couplings
    diagonal: bool
    loss: Loss
    possible: Booleans
    required: Booleans
    weights: Floats | None = None
    chosen: Integers | None = None


@dataclass(frozen=True)
class JointSolution:
    """`loss` is the mean over units, without any penalty."""

    coupling: Floats
    table_weights: Floats
    units: UnitOptima
    loss: float


def solve_joint(problem: JointProblem) -> JointSolution:
    """Reaches the optimum on convex sets, and a local one on the others."""
    profile, couplings = _Profile(problem), problem.couplings
    if not isinstance(couplings, Sparse) or couplings.penalty is not None:
        return profile.solve()
    optional = profile.optional
    standard_errors = -NormalDist().inv_cdf(_FALSE_EDGES / 2 / max(optional.sum(), 1))
    # What the fit has yet to explain counts as noise, so the level is measured anew each round.
    for _ in range(_NOISE_ROUNDS):
        profile.penalties = optional * standard_errors * profile.gradient_noise()
        selection = profile.solve()
    return _Profile(_on_edges_of(selection, problem)).solve()


def solve_from_elsewhere(problem: JointProblem, solution: JointSolution) -> JointSolution:
    """The same structure, solved from another start. It differs only where the loss is flat."""
    if isinstance(problem.couplings, Sparse | MaxDegree):
        problem = _on_edges_of(solution, problem)
    profile = _Profile(replace(problem, chosen=solution.units.chosen))
    profile.push()
    return profile.solve()


def _on_edges_of(solution: JointSolution, problem: JointProblem) -> JointProblem:
    spared = problem.required & isinstance(problem.couplings, Sparse)
    return replace(problem, possible=problem.possible & ((solution.coupling != 0) | spared))


class _Profile:
    """The mean loss as a function of the shared parameters, and the fields that last reached it."""

    def __init__(self, problem: JointProblem) -> None:
        self.problem, x = problem, problem.x
        couplings = problem.couplings
        graph = couplings if isinstance(couplings, Graph | Tied) else Graph(problem.possible)
        labels = graph.edge_labels(problem.columns) * problem.possible
        self.layout = JointLayout(problem.supports, labels, diagonal=problem.diagonal)
        self.spreads = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
        self.point = self.layout.start(x)
        self.optional = np.where(problem.required[self.layout.pairs], 0.0, 1.0)
        self.penalties: Floats | float = 0.0
        if isinstance(couplings, Sparse) and couplings.penalty:
            self.penalties = self.optional * couplings.penalty
        units = self._units(self.point)
        self.optima = (
            units.solve()
            if problem.chosen is None
            else units.descend(np.zeros_like(x), problem.chosen)
        )

    def push(self) -> None:
        """Moves each coupling up a little, by uneven amounts that no flat direction is blind to."""
        edges = self.layout.edges
        sizes = np.random.default_rng(0).uniform(0, 0.2, edges) / (1 + edges / len(self.spreads))
        self.point[:edges] += sizes / np.sqrt(self._metric()[:edges])

    def solve(self) -> JointSolution:
        """Descends in rounds, between which the metric is renewed and units choose vectors anew."""
        edges = self.layout.edges
        first_metric = metric = self._metric()
        tolerance = _ROUGH_TOLERANCE
        for _ in range(_MOST_ROUNDS):
            self._descend(metric, tolerance)
            used, metric = metric, self._metric()
            self._refuse_runaway(metric[:edges] / first_metric[:edges])
            if self._choose_again():
                continue
            if tolerance == _TOLERANCE and (metric > used / 4).all():
                loss = self._slopes().value / len(self.problem.x)
                return JointSolution(*self.layout.unpack(self.point), self.optima, loss)
            tolerance = _TOLERANCE
        raise ConvergenceError(f"The joint fit had not settled after {_MOST_ROUNDS} rounds.")

    def gradient_noise(self) -> Floats:
        """The standard error of the gradient along each pair's coupling."""
        slope, x = self._slopes().cell_gradient, self.problem.x
        one_way, squares = _core.gram(slope, x), _core.gram(slope**2, x**2)
        total = (one_way + one_way.T)[self.layout.pairs]
        square = (squares + squares.T + 2 * _core.gram(slope * x))[self.layout.pairs]
        return 2 * np.sqrt((square - total**2 / len(x)).clip(min=0)) / len(x)

    def _descend(self, metric: Floats, tolerance: float) -> None:
        problem, layout = self.problem, self.layout
        span = slice(layout.edges)
        terms = EdgeTerms(
            problem.couplings, problem.columns, layout.pairs, span, metric, self.penalties
        )
        try:
            self.point = minimise(
                self._value_and_gradient,
                self.point,
                terms.prox,
                metric,
                penalty=terms.penalty,
                tolerance=tolerance,
            ).point
        except ConvergenceError as error:
            raise ConvergenceError(
                f"{error} The joint method has no intercept, so centre any column whose mean is "
                "far beyond its spread; or lower the bounds."
            ) from None

    def _choose_again(self) -> bool:
        before = self.optima
        if self.problem.chosen is None:
            self.optima = self._units(self.point).choose_again(before)
        return self.optima is not before

    def _units(self, point: Floats) -> UnitProblems:
        problem, conditionals = self.problem, self.layout.conditionals(point)
        return UnitProblems(
            conditionals,
            problem.x,
            problem.unit_fields,
            problem.loss,
            self.spreads,
            problem.weights,
        )

    def _slopes(self) -> Pass:
        return self._units(self.point).evaluate(self.optima.fields)

    def _metric(self) -> Floats:
        # The floor keeps the tolerance above rounding error where the loss is all but flat.
        curvature = self._slopes().cell_curvature + 1e-9 * self.spreads**2
        return self.layout.metric(self.problem.x, curvature, self.spreads)

    def _value_and_gradient(self, point: Floats) -> tuple[float, Floats]:
        units = self._units(point)
        try:
            self.optima = units.descend(self.optima.fields, self.optima.chosen)
        except ConvergenceError:  # Only a wild step leads here, and the solver takes it back.
            return math.inf, point
        total, count = units.evaluate(self.optima.fields), len(units.x)
        return total.value / count, self.layout.gradient(total.gradient) / count

    def _refuse_runaway(self, curvature_left: Floats) -> None:
        """A coupling that has lost all its curvature is on its way to infinity."""
        couplings, columns = self.problem.couplings, self.problem.columns
        flat = (curvature_left < 1e-7)[self.layout.label_of_pair]
        if flat.any() and couplings.bound is None and not isinstance(couplings, RowBall):
            first, second = (columns[ends[flat.argmax()]] for ends in self.layout.pairs)
            raise ConvergenceError(
                f"The coupling of {first!r} and {second!r} has no finite optimum, because the fit "
                "can predict them perfectly. Give the couplings a `bound=`, or lower the fields'."
            )
