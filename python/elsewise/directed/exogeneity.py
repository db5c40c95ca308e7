"""A what-if holds covariates as observed. This finds those that would not have stayed so."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

import numpy as np

from elsewise.base.arrays import TINY, Booleans, Floats
from elsewise.data.demeaning import Rows
from elsewise.data.grid import Grid, lagged
from elsewise.directed.design import PanelDesign
from elsewise.solve.variance import ClusterSums

_LEADS, _LAGS = (1, 2), 2
_CLEAR_ERRORS = 4  # Standard errors.
_LEAST_CORRELATION = 0.02  # The lags that the test leaves out can leave about as much.
_MOST_COPIED_LAG = 4
_LEAST_CELLS, _SCREENED = 30, 256
_COLLINEAR, _ROUNDING = 1e-9, 1e-13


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
    rows = Rows.of(used & (pilot.weights > 0))
    cells = np.array([rows.take(pilot.values[column], lag) for column, lag in reads])
    # Unit means leak the future into a long memory, and without them a trait passes for a response.
    centred = rows.demean(cells)[0], rows.transposed.within_units(cells)
    tests = (_significant(each, rows, design, pilot) for each in centred)
    return bool(np.logical_and(*tests).any())


def _significant(cells: Floats, rows: Rows, design: PanelDesign, pilot: Grid) -> Booleans:
    """For each outcome and intervention. `cells` hold the covariate's lead, them, and controls."""
    tested, controls = np.split(cells, [1 + len(design.dynamic)])
    slopes = np.linalg.lstsq(controls @ controls.T, controls @ tested.T, rcond=_ROUNDING)[0]
    left = tested - slopes.T @ controls
    sizes = np.linalg.norm(left, axis=1)
    scores = rows.by_unit(left[1:] * left[0]).T
    if pilot.clusters is not None:
        scores = ClusterSums.of(pilot.clusters, scores).totals
    totals, varies = np.abs(scores.sum(axis=0)), sizes**2 > _COLLINEAR * cells.shape[1]
    clear = totals > _CLEAR_ERRORS * np.linalg.norm(scores, axis=0)
    large = totals > _LEAST_CORRELATION * sizes[0] * sizes[1:]
    return clear & large & varies[1:] & varies[0]


def refuse_derived(design: PanelDesign, pilot: Grid, names: Sequence[Hashable]) -> None:
    """No covariate may be made by hand from an outcome or an intervention."""
    rows = Rows.of(pilot.rows >= 0)
    values, lags = rows.take(pilot.values), range(min(_MOST_COPIED_LAG + 1, pilot.periods))
    dynamic = pilot.values[: len(design.dynamic)]
    earlier = [np.where(rows.periods >= lag, rows.take(dynamic, lag), np.nan) for lag in lags]
    for covariate, column in itertools.product(design.covariates, design.dynamic):
        for lag in lags:
            if _determined(values[covariate], earlier[lag][column]):
                raise ValueError(
                    f"The covariate {names[covariate]!r} is a copy of {names[column]!r}"
                    f"{f' at lag {lag}' * (lag > 0)}, so it could not stay as observed under "
                    "another plan. Leave it out: the model makes its own `lags`."
                )
        if column in design.interventions and _is_product(design, values, covariate, column):
            raise ValueError(
                f"The covariate {names[covariate]!r} is {names[column]!r} times something else, so "
                "it could not stay as observed under another plan. Give the other factor as a "
                "covariate in its place: the model lets the response vary with it. Or name it as "
                "an intervention too."
            )


def _is_product(design: PanelDesign, values: Floats, covariate: int, column: int) -> bool:
    """With a column of the model, or with anything at all if the intervention is a yes or no."""
    x, given = values[covariate], values[column]
    for factor in values[len(design.dynamic) : len(design.supports)]:
        if _determined(x, given, factor, given * factor) and not _determined(x, given, factor):
            return True
    off, on = (x[side & np.isfinite(x)] for side in (given < 0, given > 0))
    if not (design.supports[column].binary and len(off)) or np.ptp(off):
        return False
    return bool(np.sum(on != off[0]) * len(off) >= _LEAST_CELLS * (len(on) + len(off)))


def _determined(x: Floats, *others: Floats) -> bool:
    """Whether x varies, and is an affine function of the others."""
    few = slice(None, None, len(x) // _SCREENED + 1)  # They refute nearly all that is not so.
    left, total = _unexplained(np.array([each[few] for each in (x, *others)]))
    if left > np.sqrt(_COLLINEAR) * total + _COLLINEAR:
        return False
    left, total = _unexplained(np.array([x, *others]))
    return bool(left + TINY < _COLLINEAR * total)


def _unexplained(cells: Floats) -> tuple[float, float]:
    """The first row's sum of squares about its regression on the rest, and about its mean."""
    cells = cells[:, np.isfinite(cells).all(axis=0)]
    if cells.shape[1] < _LEAST_CELLS or not np.ptp(cells[0]):
        return 0, 0
    cells -= cells.mean(axis=1, keepdims=True)
    products = cells @ cells.T
    explained = products[0, 1:] @ np.linalg.lstsq(products[1:, 1:], products[0, 1:])[0]
    return products[0, 0] - explained, products[0, 0]
