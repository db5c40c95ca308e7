"""The usual estimators of the effect on units that adopt an intervention for good."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.data.demeaning import demean
from elsewise.data.grid import carry_forward
from elsewise.report.diagnostics.check import Figure, Inapplicable, Z
from elsewise.report.diagnostics.regression import centred, mean_of, solve

_MOST_DONORS = 100


@dataclass(frozen=True)
class Adoption:
    outcome: Floats
    """Less the effects of the period and the covariates among the untreated."""
    treated: Booleans
    counted: Booleans

    @classmethod
    def of(
        cls, outcome: Floats, treated: Booleans, counted: Booleans, covariates: Sequence[Floats]
    ) -> Adoption:
        used = ~treated & np.isfinite(outcome)
        if covariates:
            known = np.array([centred(each) for each in covariates])
            x = np.array([demean(each, used)[0].ravel() for each in known])
            slopes = solve(x @ x.T, x @ np.nan_to_num(outcome).ravel())
            outcome = outcome - np.tensordot(slopes, known, 1)
        outcome = outcome - demean(outcome, used)[1][:, None]
        return cls(outcome, treated, counted & np.isfinite(outcome))

    def from_last_period(self) -> Figure:
        """Callaway and Sant'Anna's, against the units that have not adopted yet."""
        label = "difference in differences from the last period"
        return self._by_cohort(label, lambda mean, last: (last, []))

    def from_all_periods(self) -> Figure:
        label = "difference in differences from all earlier periods"
        return self._by_cohort(label, lambda mean, last: (mean, []))

    def on_the_past(self) -> Figure:
        """Assumes that a unit's mean and last outcome say all that adoption depends on."""
        return self._by_cohort("regression on the past", lambda mean, last: (last, [mean, last]))

    def synthetic_control(self) -> Figure:
        """With an intercept, for one unit. Its error is the spread of the donors' placebos."""
        (unit,), donors = np.flatnonzero(self.counted.any(axis=0)), ~self.treated.any(axis=0)
        before = ~self.treated[:, unit] & np.isfinite(self.outcome[:, unit])
        after = self.counted[:, unit]
        donors &= np.isfinite(self.outcome[before]).any(axis=0)
        if before.sum() < 2 or donors.sum() < 2:
            raise Inapplicable("the data are too few for a synthetic control")
        paths = np.nan_to_num(self.outcome - mean_of(self.outcome[before], 0))
        nearness = np.square(paths[before] - paths[before, unit, None]).sum(axis=0)[donors]
        paths = paths[:, [unit, *np.flatnonzero(donors)[np.argsort(nearness)[:_MOST_DONORS]]]]
        gaps = []
        for k, own in enumerate(paths.T):
            others = np.delete(paths, [0, k], axis=1)
            gaps.append((own - others @ _simplex(others[before], own[before]))[after].mean())
        return Figure.around(
            "synthetic control", gaps[0], Z * np.sqrt(np.mean(np.square(gaps[1:])))
        )

    def _by_cohort(
        self, label: str, form: Callable[[Floats, Floats], tuple[Floats, list[Floats]]]
    ) -> Figure:
        """Each cohort's gaps from a regression on the untreated, in each period from its first.

        `form` gives that an offset and regressors. The adopters' own noise is taken to be like the
        controls', so that there is an error however few they are.
        """
        first, carried = self.treated.argmax(axis=0), carry_forward(self.outcome)
        total, cells, variance, influence = 0.0, 0, 0.0, np.zeros(len(first))
        for start in np.unique(first[self.counted.any(axis=0) & (first > 0)]):
            offset, regressors = form(mean_of(self.outcome[:start], 0)[0], carried[start - 1])
            known = np.isfinite(self.outcome[start:] + carried[start - 1])
            y = np.nan_to_num(self.outcome[start:] - offset)
            x = np.nan_to_num([np.ones(len(first)), *(r / (np.nanstd(r) or 1) for r in regressors)])
            controls = 1.0 * (known & ~self.treated[start:])
            own = 1.0 * (known & self.counted[start:] & (first == start))
            own[controls.sum(axis=1) <= len(x)] = 0
            inverses = np.linalg.pinv(np.inner(controls, x * x[:, None]), 1e-10, hermitian=True)
            gaps = y - np.einsum("tjk,tk->tj", inverses, (controls * y) @ x.T) @ x
            errors = controls * gaps
            influence += (np.einsum("tjk,tk->tj", inverses, own @ x.T) @ x * errors).sum(axis=0)
            covariance = errors @ errors.T / (controls @ controls.T - len(x)).clip(1)
            variance += max(np.vdot(covariance, own @ own.T), 0)
            total, cells = total + np.vdot(own, gaps), cells + own.sum()
        if not cells:
            raise Inapplicable(f"the data cannot give the estimate {label!r}")
        error = math.sqrt(variance + influence @ influence) / cells
        return Figure.around(label, total / cells, Z * error)


def _simplex(columns: Floats, target: Floats) -> Floats:
    """Least squares over weights that are positive and, by a heavy row, add up to one."""
    from scipy.optimize import nnls

    # SciPy 1.13's tolerance is absolute, so the system is scaled to entries of at most one.
    heavy = 1e3 * (np.abs(columns).max() or 1)
    system = np.vstack([columns / heavy, np.ones(columns.shape[1])])
    return nnls(system, np.append(target / heavy, 1), maxiter=50 * columns.shape[1])[0]
