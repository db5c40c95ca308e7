"""A pooled model at its optimum, with the sandwich covariance of its parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Floats, Integers
from elsewise.data.options import Options
from elsewise.data.rows import Rows
from elsewise.graphical.estimate import Estimate, FieldErrors, OutcomeGradient, Parameters
from elsewise.graphical.marginal.layout import Layout
from elsewise.graphical.marginal.objective import PooledLoss
from elsewise.graphical.marginal.unit_fields import UnitStep, shrink_to_span
from elsewise.graphical.scores import ScoreTotals
from elsewise.solve.curvature import Curvature
from elsewise.spec.conditionals import Conditionals, Loss
from elsewise.spec.unit_fields import Subspace

MOST_PARAMETERS = 5000
_FLAT = 1e-11  # An eigenvalue of the Hessian, scaled to a unit diagonal, that is only rounding.
_PIECE_CELLS = 2**19
_SHIFT_CELLS, _LEAST_SHIFTS, _MOST_SHIFTS = 2**22, 16, 512
_NUDGE, _STEP = 1e-3, 0.1  # In standard errors, for first and for second differences.


@dataclass(frozen=True)
class Scores:
    """The gradient of a row's loss in the parameters, at one point."""

    conditionals: Conditionals
    loss: Loss
    rank: int
    jacobian: sparse.csr_array
    """(parameters, entries of the kernel's gradient)."""
    counted: sparse.csr_array
    """The same, without the conditionals that have no say in a parameter."""

    @classmethod
    def at(cls, objective: PooledLoss, point: Floats) -> Scores:
        layout, p = objective.layout, len(objective.layout.supports)
        learned = (np.arange(layout.rank)[:, None] * p + layout.modelled).ravel()
        direct = sparse.csr_array(
            (np.ones(len(learned)), (layout.indices("loadings"), learned)),
            (layout.size, layout.rank * p),
        )
        jacobian = sparse.hstack([layout.slot_jacobian(point), direct], format="csr")
        counted = jacobian
        if objective.directed:
            counted, elsewhere = jacobian.copy(), ~objective.is_outcome[layout.slots.targets]
            own = np.repeat(objective.in_outcomes, np.diff(counted.indptr))
            counted.data[own & elsewhere[counted.indices]] = 0
        return cls(layout.conditionals(point), objective.loss, layout.rank, jacobian, counted)

    def of(self, rows: Rows) -> Floats:
        """(rows, parameters)."""
        found = self.conditionals.evaluate(
            rows.x, loss=self.loss, weights=rows.weights, learned=self.rank, wanted=["row_gradient"]
        )
        return (self.counted @ found.row_gradient.T).T

    def sums(self, rows: Rows, moved: Integers) -> ScoreTotals:
        pieces = rows.pieces(max(_PIECE_CELLS // self.jacobian.shape[1], 512))
        return sum(
            (ScoreTotals.of(self.of(piece), piece, moved) for piece in pieces), ScoreTotals()
        )


ScoreSums: TypeAlias = Callable[[Scores], tuple[ScoreTotals, Floats]]
"""For rows that were drawn: the totals of their mean scores, and of what the draws
add to its derivative."""


@dataclass(frozen=True)
class SandwichCovariance:
    """The parameters' covariance, and the null space of the Hessian once `scale` scales it."""

    matrix: Floats
    scale: Floats
    null_space: Floats
    freedom: float = np.inf

    @classmethod
    def at(
        cls, objective: PooledLoss, point: Floats, drawn: ScoreSums | None
    ) -> SandwichCovariance | None:
        """None if there are too many parameters."""
        units, layout = objective.design.units, objective.layout
        if layout.size > MOST_PARAMETERS:
            return None
        exact = replace(objective, exact=True)
        slopes, hessian = np.zeros((layout.size,) * 2), np.zeros((layout.size,) * 2)
        for loss, free in exact.parts():
            slopes[free] = np.asarray(loss.evaluate(point, curvature=True).hessian)[free]
            hessian[np.ix_(free, free)] = slopes[np.ix_(free, free)]
        scale, null_space = hessian.diagonal() ** -0.5, np.empty((layout.size, 0))
        if layout.rank or layout.basis.size:
            values, vectors = np.linalg.eigh(
                (hessian - np.diag(exact.ridge)) * scale * scale[:, None]
            )
            null_space = vectors[:, values < _FLAT]
        # No identified quantity varies along the null space, so curvature can be added there.
        flat = (null_space / scale[:, None]) @ (null_space / scale[:, None]).T
        scores = Scores.at(objective, point)
        if drawn is None:
            design = objective.design
            meat = design.rows.sum(scores.sums, design.varying(design.roles.interventions.names))
            # No other parameter moves the outcomes', so effects need only the diagonal blocks.
            bread = Curvature(hessian + flat).inverse()
        else:
            meat, added = drawn(scores)
            bread = np.linalg.inv(slopes + flat + added / units).astype(float)
        widest = int(np.diff(layout.slots.starts).max())
        matrix, freedom = meat.covariance(bread / units, units, widest)
        return cls(matrix, scale, null_space, freedom)

    def axes(self, size: int) -> Floats:
        """Rows whose outer products sum to the covariance.

        They do so only on average, if all of them would take too much memory at `size` cells each.
        """
        most = min(max(_SHIFT_CELLS // size, _LEAST_SHIFTS), _MOST_SHIFTS)
        deviations = np.sqrt(self.matrix.diagonal().clip(1e-100))
        values, vectors = np.linalg.eigh(self.matrix / deviations / deviations[:, None])
        root = (vectors * np.sqrt(values.clip(0))) @ vectors.T * deviations
        if len(root) <= most:
            return root
        return np.random.default_rng(0).choice([-1, 1], (most, len(root))) @ root / np.sqrt(most)

    def variance(self, gradient: Floats) -> float:
        scaled = gradient * self.scale
        if np.linalg.norm(scaled @ self.null_space) > 1e-3 * np.linalg.norm(scaled):
            return np.inf
        return max(float(gradient @ self.matrix @ gradient), 0.0)


@dataclass(frozen=True)
class MarginalEstimate(Estimate):
    layout: Layout
    point: Floats
    parameters: Parameters
    unit_step: UnitStep | None
    covariance: SandwichCovariance | None
    notes: tuple[str, ...]

    @classmethod
    def at(
        cls,
        objective: PooledLoss,
        point: Floats,
        options: Options,
        notes: Iterable[str],
        drawn: ScoreSums | None = None,
    ) -> MarginalEstimate:
        design, layout = objective.design, objective.layout
        parameters = layout.parameters(point)
        if isinstance(options.unit_fields, Subspace):
            hessian = objective.evaluate(point, curvature=True).hessian
            information = design.units * hessian.diagonal()[layout.spans["field"]]  # type: ignore[union-attr]
            parameters = shrink_to_span(design, parameters, layout.basis, information)
        identified = options.identifies(design.roles)
        covariance = SandwichCovariance.at(objective, point, drawn) if identified else None
        unit_step = UnitStep.if_useful(design, parameters)
        return cls(layout, point, parameters, unit_step, covariance, tuple(filter(None, notes)))

    @property
    def freedom(self) -> float:
        return self.covariance.freedom if self.covariance else np.inf

    def unit_fields(self, rows: Rows, columns: Integers) -> Floats:
        loadings = self.parameters.loadings
        scores = rows.x @ loadings
        if self.unit_step is not None:
            scores = self.unit_step.solve(rows, scores)
        return self.parameters.field[columns] + scores @ loadings[columns].T

    def variance(self, sensitivity: OutcomeGradient) -> float:
        if self.covariance is None:
            raise ValueError(
                f"A standard error needs at most {MOST_PARAMETERS} parameters, but this model has "
                f"{self.layout.size}. Tie couplings together, or use fewer columns."
            )
        return self.covariance.variance(self.layout.pull_back(self.point, sensitivity))

    def field_errors(self, outcomes: Integers) -> FieldErrors | None:
        if self.covariance is None:
            return None
        layout, edges = self.layout, self.layout.edges
        here = layout.field_slopes(self.point, outcomes)
        axes = self.covariance.axes(here.size)
        nudged = [layout.field_slopes(self.point + _NUDGE * axis, outcomes) for axis in axes]
        shifts = (np.stack(nudged, axis=1) - here[:, None]) / _NUDGE
        ends = np.isin([edges.t, edges.u], outcomes).sum(axis=0)
        slopes = (edges.total(ends) / edges.sizes).sum() / len(outcomes)
        return FieldErrors(shifts, 1 + slopes + layout.rank)

    def influences(self, rows: Rows, sensitivity: OutcomeGradient) -> tuple[Floats, Floats]:
        """By differences of the outcomes' own conditionals."""
        assert self.covariance is not None
        gradient = self.layout.pull_back(self.point, sensitivity)
        error = np.sqrt(gradient @ self.covariance.matrix @ gradient)
        step = self.covariance.matrix @ gradient / error * _STEP
        weights = rows.cell_weights * np.isin(np.arange(rows.x.shape[1]), sensitivity.outcomes)
        below, here, above = (
            self.layout.conditionals(self.point + k * step)
            .evaluate(rows.x, weights=weights, wanted=["row_value"])
            .row_value
            for k in (-1, 0, 1)
        )
        return (below - above) / 2 * error * _STEP, below + above - 2 * here

    def describe(self) -> list[str]:
        return list(self.notes)
