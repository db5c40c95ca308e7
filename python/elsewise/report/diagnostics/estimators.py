"""Classical estimators of what one unit of the intervention does, to set beside the model's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.data.demeaning import demean
from elsewise.report.diagnostics.check import Figure
from elsewise.report.diagnostics.regression import (
    centred,
    partial_out,
    seen,
    shifted,
    slope,
)
from elsewise.report.diagnostics.subject import Cells

_STRATA = 10
_REACH = 2
_MOST_ROUNDS = 100


def propensity_strata(cells: Cells) -> Figure:
    """Assumes that nothing is hidden, but not that the outcome is linear in the covariates."""
    covariates = [centred(covariate) for covariate in cells.covariates]
    terms = covariates + [np.square(covariate) for covariate in covariates]
    expected = cells.intervention - partial_out(cells.intervention, terms)
    # Units with the same covariates differ by rounding, which must not part them at a cut.
    cuts = np.nanquantile(expected, np.arange(1, _STRATA) / _STRATA) + 1e-9 * np.ptp(cells.levels)
    strata = [1.0 * (expected > cut) for cut in cuts]
    regressors = [cells.intervention, expected, *strata, *covariates]
    return slope("comparison within propensity strata", cells.outcome, regressors)


def proxy_instruments(cells: Cells, proxies: Sequence[Floats], factors: int) -> Figure:
    """Some proxies stand in for the confounder, and the others instrument for them.

    It assumes linearity, but nothing of any distribution.
    """
    known = [cells.intervention, *map(centred, cells.covariates)]
    return slope(
        "two-stage least squares on the proxies",
        cells.outcome,
        [*known, *proxies[:factors]],
        instruments=[*known, *proxies[factors:]],
    )


def site_fixed_effects(cells: Cells) -> Figure:
    """Unit and site effects, with the interventions at nearby sites for spillovers."""
    sites, used = len(cells.outcome), seen(cells.outcome, cells.intervention)
    offsets = sorted(range(-_REACH, _REACH + 1), key=abs)[: 1 + 2 * ((sites - 2) // 3)]
    regressors = []
    for values in (cells.intervention, *cells.covariates):
        # Beyond either end stands the unit's own mean, which its fixed effect absorbs.
        deviations = _within(values, np.isfinite(values))
        regressors += [_within(np.nan_to_num(shifted(deviations, k)), used) for k in offsets]
    return slope(
        "regression with unit and site effects",
        _within(cells.outcome, used),
        regressors,
        combination=[1 - abs(k) / sites for k in offsets],
    )


def pooled(cells: Cells, history: Sequence[Floats]) -> Figure:
    regressors = [cells.intervention, *history, *map(centred, cells.covariates)]
    return slope("with nothing hidden", cells.outcome, regressors)


def forward_demeaned(cells: Cells, history: Sequence[Floats]) -> Figure:
    """Each row less the mean of the unit's later rows, with its past as the instrument.

    It needs no model of the interventions, nor of the confounder, which must be constant in time.
    """
    columns = [cells.outcome, cells.intervention, *history, *cells.covariates]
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
    )


def fixed_effects(cells: Cells, history: Sequence[Floats], factors: int) -> Figure:
    """Least squares with unit and period effects, and a free loading for each unit on each factor.

    It needs no model of the interventions nor of the loadings, but does need many periods.
    """
    columns = [cells.outcome, cells.intervention, *history, *cells.covariates]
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
    label = "interactive fixed effects" if factors else "regression with unit and period effects"
    return slope(label, cleared[0], cleared[1:])


def _within(values: Floats, used: Booleans) -> Floats:
    """Less the best sum of a unit's and a site's effect, over the cells that are used."""
    return np.where(used, demean(values, used)[0], np.nan)
