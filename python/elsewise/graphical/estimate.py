"""What any method of fitting one-row data leaves behind. All of it is on the encoder's scale."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.data.rows import Rows
from elsewise.spec.conditionals import Conditionals, arrange_slots
from elsewise.spec.families import SupportTable


@dataclass(frozen=True)
class Parameters:
    """Unit i has the field `field + loadings @ c_i`, and c_i given its row has unit variance."""

    field: Floats
    coupling: sparse.csr_array
    table_weights: Floats
    loadings: Floats

    def conditionals(self, supports: SupportTable) -> Conditionals:
        """Those of a unit whose c is zero."""
        return Conditionals.of(
            supports, self.coupling, field=self.field, table_weights=self.table_weights
        )


@dataclass(frozen=True)
class OutcomeGradient:
    """The derivatives of a mean outcome, which moves when the outcomes' fields do.

    Those are η = θ_0 + 2Θz + Mx, for a planned row z, an observed row x and M = loadings loadingsᵀ.
    With χ the response to η, `field` is the mean of χ, `planned` of χzᵀ, and `observed` of χxᵀ.
    The rows of all three follow `outcomes`.
    """

    outcomes: Integers
    field: Floats
    planned: Floats
    observed: Floats


@dataclass(frozen=True)
class FieldErrors:
    """The sampling error of the outcomes' fields η, as defined for `OutcomeGradient`.

    It is the sum of (1, z, x) @ shifts[:, k] times independent standard normals, where `shifts` is
    (1 + 2p, axes, outcomes). `spent` is the average count of parameters in an outcome's mean.
    """

    shifts: Floats
    spent: float


class Estimate(ABC):
    parameters: Parameters

    @property
    def freedom(self) -> float:
        """The degrees of freedom of `variance`."""
        return np.inf

    @abstractmethod
    def unit_fields(self, rows: Rows, columns: Integers) -> Floats:
        """The best guess at each unit's field on these columns: (rows, columns)."""

    @abstractmethod
    def variance(self, sensitivity: OutcomeGradient) -> float:
        """The sampling variance of a quantity; infinite if the data cannot determine it."""

    def field_errors(self, outcomes: Integers) -> FieldErrors | None:
        """None if the method has no covariance of its parameters."""
        return None

    def links(self, outcomes: Integers) -> tuple[Integers, Integers]:
        """Each outcome, beside each column in its equation: here, given the rest of its row."""
        places, u = np.nonzero(self.parameters.coupling[outcomes].toarray())
        return outcomes[places][outcomes[places] != u], u[outcomes[places] != u]

    def slope(self, t: int, u: int, *, real: bool) -> tuple[float, float]:
        """2Θ_tu, times a real outcome's variance −1 / 2Θ_tt; and its sampling variance."""
        coupling = self.parameters.coupling
        factor = -0.5 / coupling[t, t] if real else 1.0
        slope, planned = 2 * coupling[t, u] * factor, np.zeros((1, coupling.shape[1]))
        planned[0, [u, t]] = factor, real * factor * slope
        gradient = OutcomeGradient(np.array([t]), np.zeros(1), planned, 0 * planned)
        return slope, self.variance(gradient)

    def influences(self, rows: Rows, sensitivity: OutcomeGradient) -> tuple[Floats, Floats]:
        """Each row's score for the quantity, and its information, up to one common factor.

        The ratio of their totals over some rows is a Newton step to those rows' own estimate.
        """
        return np.zeros(len(rows)), np.zeros(len(rows))

    @abstractmethod
    def describe(self) -> list[str]:
        """Lines for the summary: what was chosen, and how well the solver converged."""


def is_normalisable(coupling: sparse.sparray, real: Booleans) -> bool:
    """Whether the coupling is negative definite over the real columns."""
    if not real.any():
        return True
    block = -sparse.csr_array(coupling)[real][:, real]
    if (2 * block.diagonal() > abs(block).sum(axis=1)).all():
        return True
    try:
        np.linalg.cholesky(block.toarray())
    except np.linalg.LinAlgError:
        return False
    return True


def pooled_conditionals(parameters: Parameters, supports: SupportTable) -> Conditionals:
    """Those of a row whose unit field is integrated out, with the coupling Θ + FFᵀ/2."""
    loadings = parameters.loadings
    (p, rank), own = loadings.shape, np.square(loadings).sum(axis=1)
    coupling = parameters.coupling + sparse.diags_array(own / 2)
    plain = replace(parameters, coupling=coupling).conditionals(supports)
    if not rank:
        return plain
    # The scores bring each column's own value into its field, and one more slot takes it out.
    every = np.arange(p)
    targets = np.concatenate([plain.targets, every, np.repeat(every, rank)])
    moved = plain.sources + rank * (plain.sources >= p)
    sources = np.concatenate([moved, every, np.tile(p + np.arange(rank), p)])
    values = np.concatenate([plain.coefficients, -own, loadings.ravel()])
    starts, order = arrange_slots(targets, sources, p)
    return Conditionals(supports, starts, sources[order], values[order], loadings)


def is_proper(parameters: Parameters, supports: SupportTable) -> bool:
    """Whether the pooled model has a density, and so a posterior to draw from."""
    real = supports.gaussian
    loadings = parameters.loadings[real]
    block = parameters.coupling[real][:, real].toarray() + loadings @ loadings.T / 2
    return bool((np.linalg.eigvalsh(block) < 0).all())
