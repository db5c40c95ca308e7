"""What the plots show of a panel."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from elsewise.answers.panel_counterfactual import PanelCounterfactual
from elsewise.answers.panel_plans import Plan
from elsewise.api.panel_model import PanelModel
from elsewise.base.arrays import Booleans
from elsewise.data.grid import Grid
from elsewise.data.tables import require_in_memory
from elsewise.directed.scene import Scene
from elsewise.directed.system import NONE, is_real
from elsewise.plot.sources import Couplings, Path, Schedule, choose, codes, levels


def path(what_if: PanelCounterfactual, unit: Any, outcome: Hashable | None, level: float) -> Path:
    model, panel = what_if.model, what_if.panel
    require_in_memory(panel.table, "This plot")
    outcome, position = choose("outcome", outcome, {n: k for k, n in enumerate(what_if.outcomes)})
    ids = panel.units.distinct()
    if unit is None:
        moved = [_changed(what_if, grid).any(axis=0) for grid in panel.grids.collect()]
        unit = ids[np.concatenate(moved).argmax()]
    _, place = choose("unit", unit, {name: place for place, name in enumerate(ids)})
    rows = np.flatnonzero(panel.units.codes == place)
    own = model._panel(panel.table.take(rows))
    settings = (
        replace(s, values=s.values[:, rows if s.by_row else slice(own.length)])
        for s in what_if.plan.settings
    )
    alone = PanelCounterfactual(model, own, Plan(tuple(settings)), what_if.start)
    (grid,) = own.grids.collect()
    # A period that only other units have stays on the axis, so that no line runs across a gap.
    order = np.argsort(panel.periods)
    periods, times = panel.periods[order], panel.times.series[panel.times.examples[order]].to_list()
    first, last = np.searchsorted(periods, [own.periods.min(), own.periods.max()])
    periods = periods[first : last + 1]
    places = grid.rows[periods, 0]
    observed = model.encoder.variable(outcome).numbers(own.table.cells(outcome))[:, 0]
    columns = [observed, *(cells[:, position] for cells in (alone.mean, *alone.interval(level)))]
    observed, mean, lower, upper = np.where(places >= 0, np.array(columns)[:, places], np.nan)
    changed = _changed(alone, grid)[periods, 0]
    labels = times[first : last + 1]
    return Path(unit, outcome, model.roles.time, labels, observed, mean, lower, upper, changed)


def schedule(model: PanelModel, intervention: Hashable | None) -> Schedule:
    encoder, timeline = model.encoder, model.timeline
    require_in_memory(model.panel.table, "This plot")
    name, _ = choose("intervention", intervention, dict.fromkeys(model.roles.interventions))
    columns = encoder.positions([name])
    encoded = np.concatenate([grid.values[columns] for grid in model.panel.grids.collect()], axis=2)
    values = codes(encoder, name, np.moveaxis(encoded, 0, -1))
    ids = model.panel.units.distinct()
    return Schedule(name, model.roles.time, timeline.labels, ids, values, levels(encoder, [name]))


def couplings(model: PanelModel) -> Couplings:
    """For the average unit: half of each term's coefficient in an outcome's field."""
    fit, names = model.fit, model.encoder.columns
    system = fit.system.outcomes_only
    expanded = system.expand(fit.parameters)
    traits = np.append(system.trait_map(fit.parameters) @ model.estimate.average, 1.0)
    terms = [term for term in system.terms if term.source != NONE]
    sources = sorted({(term.source, term.lag) for term in terms})
    values = np.zeros((len(system.equations), len(sources)))
    for term in terms:
        column = sources.index((term.source, term.lag))
        values[term.equation, column] += expanded[term.parameter] * traits[term.trait] / 2
    for row, equation in enumerate(system.equations):
        if is_real(system, equation):  # Its terms sum to the mean: the field over the precision.
            values[row] *= np.exp(fit.parameters[system.places["shape", equation].start])
    columns = [f"{names[source]}, lag {lag}" if lag else names[source] for source, lag in sources]
    return Couplings(list(names[: len(values)]), columns, values)


def _changed(what_if: PanelCounterfactual, grid: Grid) -> Booleans:
    planned = what_if.plan.columns(grid, Scene(grid, what_if.model.fit, what_if.start).begun)
    return (np.abs(planned - grid.filled) > 1e-6).any(axis=0) & (grid.rows >= 0)
