"""Standard errors: a sandwich over units, made whole where a few units carry an effect."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.data.demeaning import demean, less_unit_means
from elsewise.data.grid import Grid
from elsewise.directed.design import PanelDesign
from elsewise.directed.fit import Fit
from elsewise.directed.hessian import effect_targets
from elsewise.directed.kernel import Inputs
from elsewise.solve.variance import (
    ClusterSums,
    cluster_freedom,
    cluster_products,
    influence_products,
    sandwich,
)


@dataclass(frozen=True)
class EffectCovariance:
    """Of the `targets`, the parameters that an effect depends on.

    A unit that holds a share h of the information on an effect is fitted so closely that the
    sandwich misses h² of the variance: all of it, if one unit is treated. The model's own variance
    fills that part in.
    """

    targets: Integers
    products: Floats
    """Of the units' influences."""
    modelled: Floats
    """The inverse Hessian."""
    concentration: Floats
    """Σ h² for each intervention column."""
    noisiness: Floats
    """(outcomes, intervention columns): those units' noise variance over the shared one."""
    units: float
    freedoms: tuple[float, ...] = ()
    """With clusters, the degrees of freedom for each intervention column."""

    @classmethod
    def of(
        cls, fit: Fit, pilot: Grid, sums: Floats | ClusterSums, solved: Floats
    ) -> EffectCovariance:
        """`solved` holds the targets' columns of the inverse Hessian."""
        targets = effect_targets(fit.system)[1]
        modelled = (solved[targets] + solved[targets].T) / 2
        rest = modelled, *_concentration(fit, pilot), fit.design.units
        if not isinstance(sums, ClusterSums):
            return cls(targets, sums, *rest)
        influences, squares = np.split(sums.totals, [len(targets)], axis=1)
        leverage = squares / squares.sum(axis=0)
        products = cluster_products(influences, leverage.max(axis=1))
        return cls(targets, products, *rest, tuple(cluster_freedom(leverage).tolist()))

    def variance(self, gradient: Floats, outcome: int, columns: Iterable[int]) -> Floats:
        """Of quantities with these (quantities, targets) gradients, as effects of the `columns`."""
        share = max((self.concentration * self.noisiness[outcome])[list(columns)], default=0)
        covariance = sandwich(self.products + share * self.modelled, self.units)
        return np.maximum(np.sum(gradient @ covariance * gradient, axis=-1), 0)

    def freedom(self, columns: Iterable[int]) -> float:
        """Satterthwaite's degrees of freedom for the two parts of the variance."""
        if self.freedoms:
            return min([self.freedoms[column] for column in columns] or self.freedoms)
        if not (columns := list(columns)):
            return self.units - 1
        share = max(self.concentration[columns])
        return float(min(1 / (share * (1 - share) + share**2 / (self.units - 1)), self.units - 1))


def influence_sums(influences: Floats, inputs: Inputs, design: PanelDesign) -> Floats | ClusterSums:
    """Their products; or each cluster's total, then its part of each intervention's variation."""
    if inputs.clusters is None:
        return influence_products(influences, inputs.weights)
    squares = []
    for column in design.interventions:
        cells = inputs.columns[column] - design.period_means[column, :, None]
        used = inputs.active[0] & np.isfinite(cells)
        squares.append(np.square(less_unit_means(cells, used)[0]).sum(axis=0))
    values = np.column_stack([influences, *squares]) * inputs.weights[:, None]
    return ClusterSums.of(inputs.clusters, values)


def _concentration(fit: Fit, pilot: Grid) -> tuple[Floats, Floats]:
    """A unit's share is that of the intervention's variation about unit and period means."""
    design, weights = fit.design, pilot.weights
    used = fit.system.equations[0].at_risk.cells(pilot)
    precision = fit.posterior(pilot).precision if fit.spreads else None
    variances = np.ones((design.outcomes, pilot.units)) if precision is None else 1 / precision
    rows = used.any(axis=1)  # Without the periods that lags use up, most panels are balanced.
    cells = demean(pilot.filled[design.interventions][:, rows], used[rows], weights)[0]
    squares = np.square(cells).sum(axis=1) + 1e-100
    # A sample's weights below one may stand for a higher chance of being drawn.
    own = weights if pilot.units >= design.units else weights.clip(1)
    shares = own * weights * (squares / (squares @ weights)[:, None]) ** 2
    totals = shares.sum(axis=1)
    return np.minimum(totals * weights.sum() / design.units, 1), (
        variances * own
    ) @ shares.T / totals
