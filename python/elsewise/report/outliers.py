"""What a robust fit set aside, for its summary."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from elsewise.answers.fitted_panel import FittedPanel
from elsewise.answers.fitted_rows import FittedRows
from elsewise.base.arrays import Booleans, Integers
from elsewise.data.contrasts import Averages
from elsewise.data.encoding import Encoder
from elsewise.data.grid import Grid
from elsewise.data.sampling import draw_units
from elsewise.data.tables import Table
from elsewise.robust.fitting import Contamination

_MOST_LISTED = 8
_MOST_REFITTED_CELLS = 2**20


def describe_row_outliers(model: FittedRows, found: Contamination) -> Iterator[str]:
    table, encoder = model.table, model.encoder
    columns = encoder.positions(model.roles.interventions.names)[:_MOST_LISTED]
    counts = table.blocks().sum(_count_rows, table.keep(model.inliers, table), encoder, columns)
    return _describe(counts, found.set_aside, found.screen.cutoff, encoder, columns, "")


def describe_panel_outliers(fitted: FittedPanel, cutoff: float) -> Iterator[str]:
    columns = fitted.encoder.positions(fitted.roles.interventions.names)[:_MOST_LISTED]
    counts = fitted.panel.grids.sum(_count_units, columns)
    set_aside = fitted.panel.size - fitted.engine.units
    return _describe(counts, set_aside, cutoff, fitted.encoder, columns, " at some time")


def refit_unscreened(fitted: FittedPanel) -> Callable[[int, int], Averages]:
    """`same_period` with every unit included. A large panel is refitted on a sample."""
    panel = fitted.panel
    grids, share = panel.grids.map(_included), _MOST_REFITTED_CELLS / (panel.size * panel.length)
    engine = cache(lambda: fitted.engine.refit(draw_units(grids, share)))
    return lambda outcome, column: engine().same_period(grids, outcome, column)


def _describe(
    counts: Integers,
    set_aside: float,
    cutoff: float,
    encoder: Encoder,
    columns: Integers,
    when: str,
) -> Iterator[str]:
    (units, outliers), *arms = counts
    yield (
        f"Outliers: {outliers} of {units} units ({outliers / units:.1%}); "
        f"the fit left out {set_aside / units:.1%} of the data by weight"
    )
    for t, (size, marked) in zip(columns, arms, strict=True):
        variable = encoder.variables[encoder.owners[t]]
        arm = f"above {encoder.centre[t]:.3g}"
        if variable.support.binary:
            high = variable.support.high
            named = variable.labels and not variable.one_hot
            arm = f"= {variable.labels[variable.codes.index(high)] if named else format(high, 'g')}"
        yield (
            f"  {marked} of the {size} with {encoder.columns[t]} {arm}{when}, and "
            f"{outliers - marked} of the other {units - size}"
        )
    if math.isfinite(cutoff):
        yield "More units looked contaminated than the bound in `robust` allows"


def _count_rows(table: Table, inliers: Booleans, encoder: Encoder, columns: Integers) -> Integers:
    own = inliers[table.first_row : table.first_row + table.rows]
    return _count(encoder.encode(table).T[columns] > 0, ~own)


def _count_units(grid: Grid, columns: Integers) -> Integers:
    return _count(np.fmax.reduce(grid.values[columns], axis=1) > 0, ~grid.included)


def _count(arms: Booleans, outliers: Booleans) -> Integers:
    """(1 + arms, 2): the units and the outliers, in all and in each arm."""
    groups = np.vstack([np.ones_like(outliers), arms])
    return np.column_stack([groups.sum(axis=1), (groups & outliers).sum(axis=1)])


def _included(grid: Grid) -> Grid:
    return replace(grid, included=np.ones(grid.units, bool))
