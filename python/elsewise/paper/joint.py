"""The paper's joint estimator, eq. (9): one minimisation over the coupling and every unit's field.

The fields are profiled out. Each evaluation moves them to their optima by Newton's method, which
leaves a smooth function of the shared parameters whose gradient is the loss's own at those fields.
Everything here is in the caller's units, since bases, ties and bounds are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from statistics import NormalDist
from typing import Any

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.base.errors import ConvergenceError
from elsewise.data.blocks import Blocks
from elsewise.paper.joint_layout import JointLayout
from elsewise.paper.joint_units import JointUnits, Setting
from elsewise.paper.unit_minimiser import JointFields
from elsewise.solve.edge_terms import EdgeTerms
from elsewise.solve.proximal import minimise
from elsewise.spec.conditionals import Loss
from elsewise.spec.couplings import Couplings, Graph, MaxDegree, RowBall, Sparse, Tied
from elsewise.spec.families import SupportTable
from elsewise.spec.unit_fields import SparseCombination

_TOLERANCE = 1e-6
_ROUGH_TOLERANCE = 1e-2
_SELECTION_TOLERANCE = 0.1  # In standard errors of the gradient, over all edges together.
_MOST_ROUNDS = 200
_NOISE_ROUNDS = 3
_FALSE_EDGES = 0.1  # How many a penalty at the noise level lets through, on average.


@dataclass(frozen=True)
class JointProblem:
    """`possible` marks the pairs that may be coupled, and `required` those that no penalty touches.

    `means` and `deviations` are those of the columns over the `count` units.
    """

    units: Blocks[JointUnits]
    count: int
    means: Floats
    deviations: Floats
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
    """`loss` is the mean over units, without any penalty."""

    coupling: Floats
    table_weights: Floats
    units: Blocks[JointUnits]
    loss: float


def solve_joint(problem: JointProblem) -> JointSolution:
    """Reaches the optimum on convex sets, and a local one on the others."""
    profile = _Profile(problem)
    if _selects(problem.couplings):
        profile.select()
    return profile.solve()


def solve_again(problem: JointProblem, solution: JointSolution) -> JointSolution:
    """A refit of reweighted units, which starts from `solution` unless it must choose edges."""
    if _selects(problem.couplings) or isinstance(problem.couplings, MaxDegree):
        return solve_joint(problem)  # A warm start would favour the edges it has.
    return _Profile(problem, solution).solve()


def solve_from_elsewhere(problem: JointProblem, solution: JointSolution) -> JointSolution:
    """The same structure, solved from another start. It differs only where the loss is flat."""
    if isinstance(problem.couplings, Sparse | MaxDegree):
        problem = _on_edges_of(solution.coupling, problem)
    profile = _Profile(replace(problem, units=solution.units.map(JointUnits.for_refit)))
    profile.push()
    return profile.solve()


def _selects(couplings: Couplings) -> bool:
    return isinstance(couplings, Sparse) and couplings.penalty is None


def _on_edges_of(coupling: Floats, problem: JointProblem) -> JointProblem:
    spared = problem.required & isinstance(problem.couplings, Sparse)
    return replace(problem, possible=problem.possible & ((coupling != 0) | spared))


class _Profile:
    """The mean loss as a function of the shared parameters, and the fields that last reached it."""

    def __init__(self, problem: JointProblem, start: JointSolution | None = None) -> None:
        self._pose(problem)
        self.spreads = np.where(problem.deviations > 0, problem.deviations, 1.0)
        if start is None:
            self.point = self.layout.start(problem.means**2 + problem.deviations**2)
        else:
            self.point = self.layout.pack(start.coupling, start.table_weights)
        begin = JointUnits.started if start is None else JointUnits.descended
        self.units = problem.units.map(begin, self._setting(self.point))
        self.curvatures = self.first_curvatures = self._means(JointUnits.curvature_sums)

    def _pose(self, problem: JointProblem) -> None:
        self.problem, couplings = problem, problem.couplings
        graph = couplings if isinstance(couplings, Graph | Tied) else Graph(problem.possible)
        labels = graph.edge_labels(problem.columns) * problem.possible
        self.layout = JointLayout(problem.supports, labels, diagonal=problem.diagonal)
        self.optional = np.where(problem.required[self.layout.pairs], 0.0, 1.0)
        self.penalties: Floats | float = 0.0
        if isinstance(couplings, Sparse) and couplings.penalty:
            self.penalties = self.optional * couplings.penalty

    def push(self) -> None:
        """Moves each coupling up a little, by uneven amounts that have a part in any null space."""
        edges = self.layout.edges
        sizes = np.random.default_rng(0).uniform(0, 0.2, edges) / (1 + edges / len(self.spreads))
        self.point[:edges] += sizes / np.sqrt(self._metric()[:edges])

    def select(self) -> None:
        """Keeps the edges that survive a penalty at the noise level, and then lifts the penalty."""
        standard_errors = -NormalDist().inv_cdf(_FALSE_EDGES / 2 / max(self.optional.sum(), 1))
        last = _SELECTION_TOLERANCE / math.sqrt(self.problem.count)
        # What the fit has yet to explain counts as noise, so the level is measured anew each round.
        for tolerance in [_ROUGH_TOLERANCE] * (_NOISE_ROUNDS - 1) + [last]:
            self.penalties = self.optional * standard_errors * self._gradient_noise()
            self._converge(tolerance, every_choice=False)
        coupling, table_weights = self.layout.unpack(self.point)
        self._pose(_on_edges_of(coupling, self.problem))
        self.point = self.layout.pack(coupling, table_weights)

    def solve(self) -> JointSolution:
        self._converge(_TOLERANCE, every_choice=True)
        loss, _ = self._means(JointUnits.value_and_gradient)
        return JointSolution(*self.layout.unpack(self.point), self.units, loss)

    def _converge(self, tolerance: float, *, every_choice: bool) -> None:
        """Descends in rounds, between which the metric is renewed and units choose vectors anew.

        Short of `every_choice`, they stop choosing once that no longer moves the parameters.
        """
        edges, choosing = self.layout.edges, True
        first = self.layout.metric(*self.first_curvatures, self.spreads)
        aim = max(tolerance, _ROUGH_TOLERANCE)
        for _ in range(_MOST_ROUNDS):
            used = self._metric()
            iterations = self._descend(used, aim)
            self.curvatures = self._means(JointUnits.curvature_sums)
            metric = self._metric()
            self._refuse_runaway(metric[:edges] / first[:edges])
            choosing = every_choice or (choosing and iterations > 1)
            if choosing and self._choose_again():
                continue
            if aim == tolerance and (metric > used / 4).all():
                return
            aim = tolerance
        raise ConvergenceError(f"The joint fit had not converged after {_MOST_ROUNDS} rounds.")

    def _gradient_noise(self) -> Floats:
        """The standard error of the gradient along each pair's coupling."""
        mean, square = (each[self.layout.pairs] for each in self._means(JointUnits.gradient_sums))
        return 2 * np.sqrt((square - mean**2).clip(min=0) / self.problem.count)

    def _descend(self, metric: Floats, tolerance: float) -> int:
        """Returns how many iterations it took."""
        problem, layout = self.problem, self.layout
        span = slice(layout.edges)
        terms = EdgeTerms(
            problem.couplings, problem.columns, layout.pairs, span, metric, self.penalties
        )
        try:
            minimum = minimise(
                self._value_and_gradient,
                self.point,
                terms.prox,
                metric,
                penalty=terms.penalty,
                tolerance=tolerance,
            )
        except ConvergenceError as error:
            raise ConvergenceError(
                f"{error} The joint method has no intercept, so centre any column whose mean is "
                "far beyond its spread; or lower the bounds."
            ) from None
        self.point = minimum.point
        return minimum.iterations

    def _choose_again(self) -> bool:
        if not isinstance(self.problem.unit_fields, SparseCombination):
            return False
        # Solving every choice costs many passes, so it waits until the quick way finds nothing.
        for quick in (True, False):
            self.units = self.units.map(JointUnits.chosen_again, self._setting(self.point), quick)
            if self.units.sum(attrgetter("moved")):
                return True
        return False

    def _setting(self, point: Floats) -> Setting:
        problem = self.problem
        return Setting(
            self.layout.conditionals(point), problem.unit_fields, problem.loss, self.spreads
        )

    def _means(self, sums: Callable[[JointUnits, Setting], tuple[Any, Any]]) -> tuple[Any, Any]:
        first, second = self.units.sum(sums, self._setting(self.point))
        return first / self.problem.count, second / self.problem.count

    def _metric(self) -> Floats:
        return self.layout.metric(*self.curvatures, self.spreads)

    def _value_and_gradient(self, point: Floats) -> tuple[float, Floats]:
        setting, count = self._setting(point), self.problem.count
        try:
            units = self.units.map(JointUnits.descended, setting)
            value, gradient = units.sum(JointUnits.value_and_gradient, setting)
        except ConvergenceError:  # Only a wild step leads here, and the solver takes it back.
            return math.inf, point
        self.units = units
        return value / count, self.layout.gradient(gradient) / count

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
