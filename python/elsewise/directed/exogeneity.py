"""A what-if holds covariates as observed. This finds those that would not have stayed so."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

import numpy as np

from elsewise.base.arrays import TINY, Booleans, Floats
from elsewise.data.demeaning import demean, less_unit_means
from elsewise.data.grid import Grid, lagged
from elsewise.directed.design import PanelDesign
from elsewise.solve.variance import ClusterSums

_LEADS, _LAGS = (1, 2), 2
_CLEAR_ERRORS = 4  # Standard errors.
_LEAST_CORRELATION = 0.02  # The lags that the test leaves out can leave about as much.
_MOST_COPIED_LAG = 4
_LEAST_CELLS = 30
_COLLINEAR = 1e-9


def responding_covariates(design: PanelDesign, pilot: Grid) -> list[int]:
    """Those whose future an intervention or outcome predicts, by Sims's test of strict exogeneity.

    It is a score test, which a few units cannot make significant however far they lie out.
    """
    exposures = {link.exposure for link in design.links}
    return [
        covariate
        for covariate in design.covariates
        if covariate not in exposures
        and any(_predicts(design, pilot, covariate, lead) for lead in _LEADS)
    ]


def _predicts(design: PanelDesign, pilot: Grid, covariate: int, lead: int) -> bool:
    lags = min(_LAGS, pilot.periods - lead - 2)
    if lags < 0:
        return False
    reads = [(covariate, 0), *((column, lead) for column in design.dynamic)]
    reads += [(column, lead) for column in design.covariates]
    reads += [(covariate, lead + lag) for lag in range(1, lags + 1)]
    used = np.logical_and.reduce([lagged(pilot.seen[column], lag) for column, lag in reads])
    used &= pilot.weights > 0
    cells = np.array([lagged(pilot.values[column], lag) for column, lag in reads])
    # Unit means leak the future into a long memory, and without them a trait passes for a response.
    by_period = less_unit_means(cells.swapaxes(1, 2), used.T)[0].swapaxes(1, 2)
    tests = (
        _significant(each, used, design, pilot) for each in (demean(cells, used)[0], by_period)
    )
    return bool(np.logical_and(*tests).any())


def _significant(cells: Floats, used: Booleans, design: PanelDesign, pilot: Grid) -> Booleans:
    """For each outcome and intervention. `cells` hold the covariate's lead, them, and controls."""
    flat = cells.reshape(len(cells), -1)
    tested, controls = np.split(flat, [1 + len(design.dynamic)])
    left = tested - np.linalg.lstsq(controls.T, tested.T, rcond=_COLLINEAR)[0].T @ controls
    sizes = np.linalg.norm(left, axis=1)
    scores = (left[1:] * left[0]).reshape(-1, *used.shape).sum(axis=1).T
    if pilot.clusters is not None:
        scores = ClusterSums.of(pilot.clusters, scores).totals
    totals, varies = np.abs(scores.sum(axis=0)), sizes**2 > _COLLINEAR * used.sum()
    clear = totals > _CLEAR_ERRORS * np.linalg.norm(scores, axis=0)
    large = totals > _LEAST_CORRELATION * sizes[0] * sizes[1:]
    return clear & large & varies[1:] & varies[0]


def refuse_derived(design: PanelDesign, pilot: Grid, names: Sequence[Hashable]) -> None:
    """No covariate may be made by hand from an outcome or an intervention."""
    for covariate, column in itertools.product(design.covariates, design.dynamic):
        x, source = pilot.values[covariate], pilot.values[column]
        for lag in range(min(_MOST_COPIED_LAG + 1, pilot.periods)):
            if _determined(x[lag:], source[: pilot.periods - lag]):
                raise ValueError(
                    f"The covariate {names[covariate]!r} is a copy of {names[column]!r}"
                    f"{f' at lag {lag}' * (lag > 0)}, so it could not stay as observed under "
                    "another plan. Leave it out: the model makes its own `lags`."
                )
        if column in design.interventions and _is_product(design, pilot, covariate, column):
            raise ValueError(
                f"The covariate {names[covariate]!r} is {names[column]!r} times something else, so "
                "it could not stay as observed under another plan. Give the other factor as a "
                "covariate in its place: the model lets the response vary with it. Or name it as "
                "an intervention too."
            )


def _is_product(design: PanelDesign, pilot: Grid, covariate: int, column: int) -> bool:
    """With a column of the model, or with anything at all if the intervention is a yes or no."""
    x, given = pilot.values[covariate], pilot.values[column]
    for other in range(len(design.dynamic), len(design.supports)):
        factor = pilot.values[other]
        needed = other != covariate and not _determined(x, given, factor)
        if needed and _determined(x, given, factor, given * factor):
            return True
    off, on = (x[side & pilot.seen[covariate]] for side in (given < 0, given > 0))
    if not (design.supports[column].binary and len(off)) or np.ptp(off):
        return False
    return bool(np.sum(on != off[0]) * len(off) >= _LEAST_CELLS * (len(on) + len(off)))


def _determined(x: Floats, *others: Floats) -> bool:
    """Whether x varies, and is an affine function of the others."""
    cells = np.reshape([x, *others], (1 + len(others), -1))
    cells = cells[:, np.isfinite(cells).all(axis=0)]
    if cells.shape[1] < _LEAST_CELLS or not np.ptp(cells[0]):
        return False
    cells -= cells.mean(axis=1, keepdims=True)
    products = cells @ cells.T
    explained = products[0, 1:] @ np.linalg.lstsq(products[1:, 1:], products[0, 1:])[0]
    return bool(explained > (1 - _COLLINEAR) * products[0, 0] + TINY)
