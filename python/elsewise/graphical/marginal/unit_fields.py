"""Two refinements of the pooled model's unit fields, θ_0 + M x."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.design import Design
from elsewise.data.rows import Rows
from elsewise.graphical.estimate import Parameters
from elsewise.spec.conditionals import Conditionals, Pass
from elsewise.spec.families import SupportTable

_LONG_ROW = 20  # The ratio of a factor's variance among units to its variance given a row.
_STEPS = 8


@dataclass(frozen=True)
class UnitStep:
    """Each unit's own most probable c, by its pseudo-likelihood under a Gaussian prior.

    Bounded columns saturate, so E[c | x] bends away from the pooled model's straight line. That
    matters only where rows are long enough to pin c down; on short ones the line is the better.
    """

    conditionals: Conditionals
    loadings: Floats
    precision: Floats

    @classmethod
    def if_useful(cls, design: Design, parameters: Parameters) -> UnitStep | None:
        loadings, supports = parameters.loadings, design.supports
        prior = loadings.T @ design.correlation @ loadings + np.eye(loadings.shape[1])
        linear = (supports.gaussian == supports.modelled).all()
        if linear or not loadings.size or np.linalg.eigvalsh(prior)[-1] < _LONG_ROW:
            return None
        return cls.of(supports, parameters, np.linalg.inv(prior).astype(float))

    @classmethod
    def of(cls, supports: SupportTable, parameters: Parameters, precision: Floats) -> UnitStep:
        return cls(parameters.conditionals(supports), parameters.loadings, precision)

    def solve(self, rows: Rows, start: Floats) -> Floats:
        """A fixed number of damped Newton steps, so that no unit's answer depends on another's."""
        rank = start.shape[1]
        pairs = (self.loadings[:, :, None] * self.loadings[:, None]).reshape(-1, rank * rank)
        best, lowest = start, np.full(len(start), np.inf)
        step = np.zeros_like(start)
        for _ in range(_STEPS):
            trial = best + step
            found, prior_score = self._evaluate(rows, trial), trial @ self.precision
            values = found.row_value + (prior_score * trial).sum(axis=1) / 2
            hessians = (found.cell_curvature @ pairs).reshape(-1, rank, rank) + self.precision
            gradients = found.cell_gradient @ self.loadings + prior_score
            better = values <= lowest + 1e-9
            newton = -np.linalg.solve(hessians, gradients[..., None])[..., 0]
            best, lowest = np.where(better[:, None], trial, best), np.minimum(values, lowest)
            step = np.where(better[:, None], newton, step / 3)
        return best

    def _evaluate(self, rows: Rows, scores: Floats) -> Pass:
        return self.conditionals.evaluate(
            rows.x,
            offset=scores @ self.loadings.T,
            weights=rows.weights,
            wanted=["row_value", "cell_gradient", "cell_curvature"],
        )


def shrink_to_span(
    design: Design, parameters: Parameters, basis: Floats, information: Floats
) -> Parameters:
    """Moves the mean field towards the span that the caller declared, by James and Stein's rule.

    A free θ_0 guards against a wrong basis, but with few units its p estimates are the main error
    in a counterfactual. `information` is one over the variance of each.
    """
    modelled, encoder = design.supports.modelled, design.encoder
    spare = modelled.sum() - basis.shape[1] - 2
    if spare <= 0:
        return parameters
    uncentred = parameters.field - 2 * parameters.coupling @ (encoder.centre / encoder.scale)
    weights = np.sqrt(information)
    span, target = basis[modelled] * weights[:, None], uncentred[modelled] * weights
    outside = target - span @ np.linalg.lstsq(span, target)[0]
    field = parameters.field.copy()
    field[modelled] -= outside / weights * spare / max(outside @ outside, spare)
    return replace(parameters, field=field)
