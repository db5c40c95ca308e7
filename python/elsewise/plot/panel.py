"""What the plots show of a panel."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from elsewise.answers.counterfactual import Counterfactual
from elsewise.answers.fitted_panel import FittedPanel
from elsewise.answers.units import PanelUnits
from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.base.intervals import tail_of
from elsewise.data.engines import PanelEngine
from elsewise.data.grid import Grid
from elsewise.data.plans import Plan
from elsewise.plot.sources import Couplings, Path, Schedule, choose, codes, levels


def path(what_if: Counterfactual, unit: Any, outcome: Hashable | None, level: float) -> Path:
    units, plan, predictor = what_if.units, what_if.plan, what_if.predictor
    assert isinstance(units, PanelUnits)
    panel, engine, grids = units.panel, units.engine, units.blocks.collect()
    columns = {name: units.encoder.positions([name]) for name in units.roles.outcomes.names}
    (outcome, column), ids = choose("outcome", outcome, columns), panel.units.distinct()
    if unit is None:
        changed = [_changed(plan, grid, engine.lags).any(axis=0) for grid in grids]
        unit = ids[np.concatenate(changed).argmax()]
    _, place = choose("unit", unit, {name: place for place, name in enumerate(ids)})
    block, place = divmod(place, grids[0].units)
    grid = grids[block].take(np.array([place]))
    found = [grid.values[column], predictor.means(grid, plan)[column]]
    cells = np.array([*found, *predictor.quantiles(grid, plan, tail_of(level))[:, column]])[:, 0]
    cells = units.encoder.decode(np.where(np.isnan(cells), cells[0], cells), column)[..., 0]
    present = grid.rows[: None if units.until is None else units.until + 1, 0] >= 0
    if not present.any():
        raise ValueError(f"Unit {unit!r} has no row before `until`. Name another.")
    # A period that only other units have stays on the axis, so that no line runs across a gap.
    periods = np.union1d(panel.periods, own := np.flatnonzero(present))
    periods = periods[(own[0] <= periods) & (periods <= own[-1])]
    cells = units.encoder.variable(outcome).support.clip(cells[:, periods])
    observed, mean, lower, upper = np.where(present[periods], cells, np.nan)
    times = panel.times_at(periods, units.timeline).to_list()
    changed_at = _changed(plan, grid, engine.lags)[periods, 0]
    return Path(unit, outcome, units.roles.time, times, observed, mean, lower, upper, changed_at)


def survival(
    units: PanelUnits, plan: Plan, outcome: Hashable | None
) -> tuple[Hashable, list[Any], Floats]:
    """The event, the times from the plan's start, and the share of units that it has spared."""
    encoder, names = units.encoder, units.roles.outcomes.names
    events = {n: encoder.positions([n]) for n in names if encoder.variable(n).support.terminal}
    name, column = choose("event", outcome, events)
    every = np.concatenate(list(events.values()))
    count, totals = units.blocks.sum(_happened, units.engine, plan, every, column)
    if not count:
        raise ValueError("No unit is at risk when the plan starts. Name an earlier `start`.")
    periods = np.arange(plan.start, units.panel.length if units.until is None else units.until + 1)
    chances = encoder.decode(totals[periods, None] / count, column)[:, 0]
    return name, units.panel.times_at(periods, units.timeline).to_list(), 1 - chances


def _happened(
    grid: Grid, engine: PanelEngine, plan: Plan, events: Integers, column: Integers
) -> tuple[float, Floats]:
    """Over the units that are followed up to the start with no event: 1, and its chance."""
    followed = grid.seen[events, max(plan.start - 1, 0) :].any(axis=(0, 1))
    at_risk = followed & ~(grid.values[events, : plan.start] > 0).any(axis=(0, 1))
    weights = grid.weights * (
        at_risk & plan.begun(grid, engine.lags)[plan.start] & (grid.age[plan.start] >= 0)
    )
    return weights.sum(), np.nan_to_num(engine.means(grid, plan)[column[0]]) @ weights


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
    rows = list(names[: len(model.roles.modelled)])
    columns = [f"{names[source]}, lag {lag}" if lag else names[source] for source, lag in found]
    return Couplings(rows, columns, np.reshape(list(found.values()), (-1, len(rows))).T)


def _changed(plan: Plan, grid: Grid, lags: int) -> Booleans:
    planned = plan.columns(grid, plan.begun(grid, lags))
    return (np.abs(planned - grid.filled) > 1e-6).any(axis=0) & (grid.rows >= 0)
