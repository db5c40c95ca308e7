"""A pooled model at its optimum, with the sandwich covariance of its parameters."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Floats, Integers
from elsewise.data.options import Options
from elsewise.data.rows import Rows
from elsewise.graphical.estimate import Estimate, FieldErrors, Parameters, Sensitivity
from elsewise.graphical.marginal.layout import Layout
from elsewise.graphical.marginal.objective import PooledLoss, cell_weights
from elsewise.graphical.marginal.unit_fields import UnitStep, shrink_to_span
from elsewise.solve.curvature import Curvature
from elsewise.solve.variance import influence_products, sandwich
from elsewise.spec.conditionals import Conditionals, Loss
from elsewise.spec.unit_fields import Subspace

MOST_PARAMETERS = 5000
_FLAT = 1e-11  # An eigenvalue of the Hessian, scaled to a unit diagonal, that is only rounding.
_PIECE_CELLS = 2**19
_SHIFT_CELLS, _LEAST_SHIFTS, _MOST_SHIFTS = 2**22, 16, 512
_NUDGE = 1e-3  # In standard errors.


@dataclass(frozen=True)
class Uncertainty:
    """The parameters' covariance, and the directions, one a column, that the loss cannot see."""

    covariance: Floats
    scale: Floats
    blind: Floats

    @classmethod
    def at(cls, objective: PooledLoss, point: Floats) -> Uncertainty | None:
        """None if there are too many parameters."""
        design, layout = objective.design, objective.layout
        if layout.size > MOST_PARAMETERS:
            return None
        exact = replace(objective, exact=True)
        hessian = np.asarray(exact.evaluate(point, curvature=True).hessian)
        scale, blind = hessian.diagonal() ** -0.5, np.empty((layout.size, 0))
        if layout.rank or layout.basis.size:
            values, vectors = np.linalg.eigh(
                (hessian - np.diag(exact.ridge)) * scale * scale[:, None]
            )
            blind = vectors[:, values < _FLAT]
        # Turning the factors changes nothing, so what is stiffened here never reaches an answer.
        hessian += (blind / scale[:, None]) @ (blind / scale[:, None]).T
        bread = Curvature(hessian).inverse()
        meat = design.rows.sum(
            score_products,
            layout.conditionals(point),
            objective.loss,
            layout.rank,
            full_jacobian(layout, point),
            objective.emphasis,
        )
        return cls(parameter_covariance(objective, bread, meat), scale, blind)

    def axes(self, most: int) -> Floats:
        """Rows whose outer products sum to the covariance: only on average, past `most` rows."""
        deviations = np.sqrt(self.covariance.diagonal().clip(1e-100))
        values, vectors = np.linalg.eigh(self.covariance / deviations / deviations[:, None])
        root = (vectors * np.sqrt(values.clip(0))) @ vectors.T * deviations
        if len(root) <= most:
            return root
        return np.random.default_rng(0).choice([-1, 1], (most, len(root))) @ root / np.sqrt(most)

    def variance(self, gradient: Floats) -> float:
        scaled = gradient * self.scale
        if np.linalg.norm(scaled @ self.blind) > 1e-3 * np.linalg.norm(scaled):
            return np.inf
        return max(float(gradient @ self.covariance @ gradient), 0.0)


@dataclass(frozen=True)
class MarginalEstimate(Estimate):
    layout: Layout
    point: Floats
    parameters: Parameters
    unit_step: UnitStep | None
    uncertainty: Uncertainty | None
    notes: tuple[str, ...]

    @classmethod
    def at(
        cls, objective: PooledLoss, point: Floats, options: Options, notes: Iterable[str]
    ) -> MarginalEstimate:
        design, layout = objective.design, objective.layout
        parameters = layout.parameters(point)
        if isinstance(options.unit_fields, Subspace):
            hessian = replace(objective, aside=1.0).evaluate(point, curvature=True).hessian
            information = design.units * hessian.diagonal()[layout.spans["field"]]  # type: ignore[union-attr]
            parameters = shrink_to_span(design, parameters, layout.basis, information)
        uncertainty = Uncertainty.at(objective, point) if options.identifies(design.roles) else None
        unit_step = UnitStep.if_useful(design, parameters)
        return cls(layout, point, parameters, unit_step, uncertainty, tuple(filter(None, notes)))

    def unit_fields(self, rows: Rows, columns: Integers) -> Floats:
        loadings = self.parameters.loadings
        scores = rows.x @ loadings
        if self.unit_step is not None:
            scores = self.unit_step.solve(rows, scores)
        return self.parameters.field[columns] + scores @ loadings[columns].T

    def variance(self, sensitivity: Sensitivity) -> float:
        if self.uncertainty is None:
            raise ValueError(
                f"A standard error needs at most {MOST_PARAMETERS} parameters, but this model has "
                f"{self.layout.size}. Tie couplings together, or use fewer columns."
            )
        return self.uncertainty.variance(self.layout.pull_back(self.point, sensitivity))

    def field_errors(self, outcomes: Integers) -> FieldErrors | None:
        if self.uncertainty is None:
            return None
        layout, edges = self.layout, self.layout.edges
        here = layout.field_slopes(self.point, outcomes)
        axes = self.uncertainty.axes(
            min(max(_SHIFT_CELLS // here.size, _LEAST_SHIFTS), _MOST_SHIFTS)
        )
        nudged = [layout.field_slopes(self.point + _NUDGE * axis, outcomes) for axis in axes]
        shifts = (np.stack(nudged, axis=1) - here[:, None]) / _NUDGE
        ends = np.isin([edges.t, edges.u], outcomes).sum(axis=0)
        slopes = (edges.total(ends) / edges.sizes).sum() / len(outcomes)
        return FieldErrors(shifts, 1 + slopes + layout.rank)

    def describe(self) -> list[str]:
        return list(self.notes)


def parameter_covariance(objective: PooledLoss, bread: Floats, meat: Floats) -> Floats:
    """`bread` inverts the derivative of the mean score, and `meat` sums the scores' products."""
    units, widest = objective.design.units, int(np.diff(objective.layout.slots.starts).max())
    return sandwich(meat, units, fitted=widest, bread=bread / units)


def full_jacobian(layout: Layout, point: Floats) -> sparse.csr_array:
    """(parameters, entries of the kernel's gradient)."""
    p = len(layout.supports)
    learned = (np.arange(layout.rank)[:, None] * p + layout.modelled).ravel()
    direct = sparse.csr_array(
        (np.ones(len(learned)), (layout.indices("loadings"), learned)),
        (layout.size, layout.rank * p),
    )
    return sparse.hstack([layout.slot_jacobian(point), direct], format="csr")


def score_products(
    rows: Rows,
    conditionals: Conditionals,
    loss: Loss,
    learned: int,
    jacobian: sparse.csr_array,
    emphasis: Floats | None = None,
) -> Floats:
    total = np.zeros((jacobian.shape[0],) * 2)
    for piece in rows.pieces(max(_PIECE_CELLS // jacobian.shape[1], 512)):
        by_row = conditionals.evaluate(
            piece.x,
            loss=loss,
            weights=cell_weights(piece, emphasis),
            learned=learned,
            wanted=["row_gradient"],
        ).row_gradient
        total += influence_products((jacobian @ by_row.T).T)
    return total
