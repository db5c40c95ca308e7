"""The usual regressions for a panel, each rolled forward to the effect that was asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.data.demeaning import demean
from elsewise.data.grid import lagged
from elsewise.report.diagnostics.check import Figure
from elsewise.report.diagnostics.regression import centred, seen, shifted, slope

_MOST_ROUNDS = 100


@dataclass(frozen=True)
class DistributedLags:
    """A regression of the outcome on its own lags, and on the interventions and theirs."""

    outcome: Floats
    interventions: Sequence[Floats]
    changes: Sequence[Floats]
    """The first plan less the second, in each of the interventions."""
    covariates: Sequence[Floats]
    counted: Booleans
    outcome_lags: int
    intervention_lags: int

    @property
    def regressors(self) -> list[Floats]:
        return [
            *(shifted(self.outcome, lag + 1) for lag in range(self.outcome_lags)),
            *(shifted(a, k) for a in self.interventions for k in range(self.intervention_lags + 1)),
            *map(centred, self.covariates),
        ]

    def effect(self, slopes: Floats) -> tuple[float, Floats]:
        """The mean difference between the plans in the counted cells, and its gradient."""
        memory = slopes[: self.outcome_lags]
        pushes = [lagged(c, k) for c in self.changes for k in range(self.intervention_lags + 1)]
        gaps = np.tensordot(slopes[len(memory) :][: len(pushes)], pushes, 1)
        # What a push in each cell adds to the mean follows the same recursion, backwards in time.
        worth = self.counted / self.counted.sum()
        for t in range(len(gaps)):
            for lag, share in enumerate(memory[:t], start=1):
                gaps[t] += share * gaps[t - lag]
                worth[-1 - t] += share * worth[lag - 1 - t]
        causes = [*(lagged(gaps, lag + 1) for lag in range(len(memory))), *pushes]
        gradient = [np.vdot(worth, cells) for cells in causes] + [0] * len(self.covariates)
        return gaps[self.counted].mean(), np.array(gradient)


def pooled(lags: DistributedLags) -> Figure:
    return slope("with nothing hidden", lags.outcome, lags.regressors, combination=lags.effect)


def forward_demeaned(lags: DistributedLags) -> Figure:
    """Each row less the mean of the unit's later rows, with its past as the instrument.

    It needs no model of the interventions, nor of the confounder, which must be constant in time.
    """
    columns = [lags.outcome, *lags.regressors]
    used = seen(*columns)
    # Period effects are taken out first: in an unbalanced panel, units have different futures.
    columns = [np.where(used, c - demean(c, used)[1][:, None], np.nan) for c in columns]
    later = used[::-1].cumsum(axis=0)[::-1] - used
    earlier = used.cumsum(axis=0) - used
    forward, backward = [], []
    for column in map(np.nan_to_num, columns):
        past = column.cumsum(axis=0) - column
        future = column.sum(axis=0) - past - column
        gap = (column - future / later.clip(1)) * np.sqrt(later / (later + 1))
        forward.append(np.where(used & (later > 0), gap, np.nan))
        backward.append(np.where(earlier > 0, past / earlier.clip(1), 0))
    return slope(
        "forward-demeaned regression, instrumented by the past",
        forward[0],
        forward[1:],
        instruments=[*columns[1:], *backward],
        combination=lags.effect,
    )


def fixed_effects(lags: DistributedLags, factors: int) -> Figure:
    """Least squares with unit and period effects, and a free loading for each unit on each factor.

    It needs no model of the interventions nor of the loadings, but does need many periods.
    """
    columns = [lags.outcome, *lags.regressors]
    used = seen(*columns)
    y, *regressors = columns = [demean(each, used)[0] for each in columns]
    common, design = np.zeros(y.shape), np.array(regressors)
    coefficients = np.zeros(len(design))
    inverse = np.linalg.pinv(design.reshape(len(design), -1).T)
    for _ in range(_MOST_ROUNDS):
        left = np.where(used, y - np.tensordot(coefficients, design, 1), common)
        paths = np.linalg.eigh(left @ left.T)[1][:, len(y) - factors :]
        loadings = paths.T @ left
        before, common = common, paths @ loadings
        coefficients = inverse @ (y - common).ravel()
        if np.linalg.norm(common - before) <= 1e-4 * np.linalg.norm(y):
            break
    axes = np.linalg.qr(loadings.T).Q
    cleared = []
    for column in (np.where(used, y, common), *regressors):
        column = column - paths @ (paths.T @ column)
        cleared.append(np.where(used, column - column @ axes @ axes.T, np.nan))
    label = "interactive fixed effects" if factors else "two-way fixed effects"
    label += " with lagged outcomes" * bool(lags.outcome_lags)
    found = slope(label, cleared[0], cleared[1:], combination=lags.effect)
    # Lags and feedback bias it by about one part in the periods for each effect that a unit has.
    return replace(found, bias=1.5 * (1 + factors) * used.any(axis=0).sum() / used.sum())
