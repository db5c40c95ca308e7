"""Classical estimators of what one unit of the intervention does, for one-row units."""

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


def _within(values: Floats, used: Booleans) -> Floats:
    """Less the best sum of a unit's and a site's effect, over the cells that are used."""
    return np.where(used, demean(values, used)[0], np.nan)
