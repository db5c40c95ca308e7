"""Fitted equations for the outcomes, within a density for the whole row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.data.rows import Rows
from elsewise.graphical.causal.equations import Equations
from elsewise.graphical.causal.moments import with_constant
from elsewise.graphical.estimate import Estimate, FieldErrors, OutcomeGradient, Parameters
from elsewise.graphical.marginal.inference import SandwichCovariance


@dataclass(frozen=True)
class DirectedEstimate(Estimate):
    equations: Equations
    parameters: Parameters
    covariance: SandwichCovariance
    """Of the equations' coefficients."""
    notes: tuple[str, ...]

    @property
    def freedom(self) -> float:
        return self.covariance.freedom

    def unit_fields(self, rows: Rows, columns: Integers) -> Floats:
        loadings = self.parameters.loadings
        return self.parameters.field[columns] + rows.x @ loadings @ loadings[columns].T

    def variance(self, sensitivity: OutcomeGradient) -> float:
        return self.covariance.variance(self._pull_back(sensitivity))

    def field_errors(self, outcomes: Integers) -> FieldErrors:
        equations, p = self.equations, len(self.parameters.field)
        axes = self.covariance.axes(p * len(outcomes))
        moves = np.stack([equations.slopes(axis) for axis in axes], axis=1) @ self._to_fields
        shifts = np.zeros((1 + 2 * p, len(axes), len(outcomes)))
        shifts[: 1 + p, :, np.isin(outcomes, equations.outcomes)] = np.roll(moves, 1, axis=0)
        return FieldErrors(shifts, len(equations.terms) / len(equations.outcomes))

    def links(self, outcomes: Integers) -> tuple[Integers, Integers]:
        equations = self.equations
        places, u = np.nonzero(equations.slopes(equations.coefficients)[:-1].T)
        return equations.outcomes[places], u

    def slope(self, t: int, u: int, *, real: bool) -> tuple[float, float]:
        equations, y = self.equations, self.equations.outcomes.tolist()
        gradient = equations.jacobian[[u * len(y) + y.index(t)]].toarray()[0]
        return gradient @ equations.coefficients, self.covariance.variance(gradient)

    def influences(self, rows: Rows, sensitivity: OutcomeGradient) -> tuple[Floats, Floats]:
        equations, gradient = self.equations, self._pull_back(sensitivity)
        form, x = equations.influence(gradient), with_constant(rows.x)
        along = self.covariance.matrix @ gradient
        moves = x @ equations.slopes(along / (gradient @ along)) @ equations.spreading
        responses = x @ (form + form.T)[:, equations.outcomes]
        seen = rows.cell_weights[:, equations.outcomes]
        return (x @ form * x).sum(axis=1), (responses * moves * seen).sum(axis=1)

    def describe(self) -> list[str]:
        return list(self.notes)

    @cached_property
    def _to_fields(self) -> Floats:
        """From a change in the outcomes' equations to the change in their fields that equals it."""
        y = self.equations.outcomes
        return self.equations.spreading @ (-2 * self.parameters.coupling[y][:, y].toarray())

    def _pull_back(self, sensitivity: OutcomeGradient) -> Floats:
        varying = np.isin(sensitivity.outcomes, self.equations.outcomes)
        by_field = np.column_stack([sensitivity.planned, sensitivity.field])[varying]
        return (self._to_fields @ by_field).T.ravel() @ self.equations.jacobian
