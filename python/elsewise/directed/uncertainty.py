"""Standard errors: a sandwich over units, made whole where a few units carry an effect."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.data.demeaning import demean
from elsewise.data.grid import Grid
from elsewise.directed.fit import Fit
from elsewise.directed.hessian import effect_targets
from elsewise.solve.variance import sandwich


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

    @classmethod
    def of(cls, fit: Fit, pilot: Grid, products: Floats, solved: Floats) -> EffectCovariance:
        """`solved` holds the targets' columns of the inverse Hessian."""
        targets = effect_targets(fit.system)[1]
        modelled = (solved[targets] + solved[targets].T) / 2
        return cls(targets, products, modelled, *_concentration(fit, pilot), fit.design.units)

    def variance(self, gradient: Floats, outcome: int, columns: Iterable[int]) -> Floats:
        """Of quantities with these (quantities, targets) gradients, as effects of the `columns`."""
        share = max((self.concentration * self.noisiness[outcome])[list(columns)], default=0)
        covariance = sandwich(self.products + share * self.modelled, self.units)
        return np.maximum(np.sum(gradient @ covariance * gradient, axis=-1), 0)

    def freedom(self, columns: Iterable[int]) -> float:
        """Satterthwaite's degrees of freedom for the two parts of the variance."""
        share = max(self.concentration[list(columns)])
        return float(min(1 / (share * (1 - share) + share**2 / (self.units - 1)), self.units - 1))


def _concentration(fit: Fit, pilot: Grid) -> tuple[Floats, Floats]:
    """A unit's share is that of the intervention's variation about unit and period means."""
    design, weights = fit.design, pilot.weights
    used = fit.system.equations[0].at_risk.cells(pilot)
    precision = fit.posterior(pilot).precision if fit.spreads else None
    variances = np.ones((design.outcomes, pilot.units)) if precision is None else 1 / precision
    rows = used.any(axis=1)  # Without the periods that lags use up, most panels are balanced.
    cells = demean(pilot.values[design.interventions][:, rows], used[rows], weights)[0]
    squares = np.square(cells).sum(axis=1) + 1e-100
    shares = weights * (squares / (squares @ weights)[:, None]) ** 2
    totals = shares.sum(axis=1)
    return np.minimum(totals * weights.sum() / design.units, 1), variances @ shares.T / totals
