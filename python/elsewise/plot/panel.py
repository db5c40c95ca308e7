"""What the plots show of a panel."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from elsewise.answers.counterfactual import Counterfactual
from elsewise.answers.fitted_panel import FittedPanel
from elsewise.answers.units import PanelUnits
from elsewise.base.arrays import Booleans
from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid
from elsewise.data.plans import Plan
from elsewise.data.tables import Table
from elsewise.plot.sources import Couplings, Path, Schedule, choose, codes, levels


def path(units: PanelUnits, plan: Plan, unit: Any, outcome: Hashable | None, level: float) -> Path:
    panel, lags, grids = units.panel, units.engine.lags, units.blocks.collect()
    outcome, position = choose(
        "outcome", outcome, {n: k for k, n in enumerate(units.roles.outcomes.names)}
    )
    ids = panel.units.distinct()
    if unit is None:
        unit = ids[np.concatenate([_changed(plan, g, lags).any(axis=0) for g in grids]).argmax()]
    _, place = choose("unit", unit, {name: place for place, name in enumerate(ids)})
    block, place = divmod(place, grids[0].units)
    grid = grids[block].take(np.array([place]))
    present = grid.rows >= 0
    rows, places = grid.rows[present], np.where(present, present.cumsum(axis=0) - 1, -1)
    grid, plan, table = replace(grid, rows=places), plan.take(rows), Table(panel.table.take(rows))
    own = replace(units, panel=replace(panel, table=table, grids=Blocks([grid])))
    alone = Counterfactual(own, plan)
    # A period that only other units have stays on the axis, so that no line runs across a gap.
    first, last = np.flatnonzero(present)[[0, -1]]
    shown = np.flatnonzero((first <= panel.periods) & (panel.periods <= last))
    shown = shown[np.argsort(panel.periods[shown])]
    periods, times = panel.periods[shown], panel.times.at(panel.times.examples[shown]).to_list()
    observed = units.encoder.variable(outcome).numbers(table.cells(outcome))[:, 0]
    columns = [observed, *(cells[:, position] for cells in (alone.mean, *alone.interval(level)))]
    observed, mean, lower, upper = np.where(
        present[periods, 0], np.array(columns)[:, places[periods, 0]], np.nan
    )
    changed = _changed(plan, grid, lags)[periods, 0]
    return Path(unit, outcome, units.roles.time, times, observed, mean, lower, upper, changed)


def schedule(model: FittedPanel, intervention: Hashable | None) -> Schedule:
    encoder, timeline = model.encoder, model.timeline
    model.panel.table.require_in_memory("This plot")
    name, _ = choose("intervention", intervention, dict.fromkeys(model.roles.interventions.names))
    columns = encoder.positions([name])
    encoded = np.concatenate([grid.values[columns] for grid in model.panel.grids.collect()], axis=2)
    values = codes(encoder, name, np.moveaxis(encoded, 0, -1))
    ids = model.panel.units.distinct()
    return Schedule(name, model.roles.time, timeline.labels, ids, values, levels(encoder, [name]))


def couplings(model: FittedPanel) -> Couplings:
    names, found = model.encoder.columns, dict(sorted(model.engine.couplings().items()))
    rows = list(names[: len(model.roles.outcomes.names)])
    columns = [f"{names[source]}, lag {lag}" if lag else names[source] for source, lag in found]
    return Couplings(rows, columns, np.reshape(list(found.values()), (-1, len(rows))).T)


def _changed(plan: Plan, grid: Grid, lags: int) -> Booleans:
    planned = plan.columns(grid, plan.begun(grid, lags))
    return (np.abs(planned - grid.filled) > 1e-6).any(axis=0) & (grid.rows >= 0)
