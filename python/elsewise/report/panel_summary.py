"""A panel model in words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from elsewise.answers.results import Text
from elsewise.answers.steps import Step, long_run_effects, settles
from elsewise.base.arrays import Integers
from elsewise.base.threads import serial_blas
from elsewise.data.grid import Grid
from elsewise.directed.design import LEAST_SWITCHERS
from elsewise.directed.system import System
from elsewise.robust.bound import describe_outliers
from elsewise.robust.panel import count_outliers

if TYPE_CHECKING:
    from elsewise.api.panel_model import PanelModel

_FATES = (
    "of units that were set aside",
    "used",
    "with no outcome",
    "in a unit's first periods, which serve as its history",
    "with a missing intervention or covariate",
    "after a gap, which no lag reaches across",
)


@serial_blas
def summarise(model: PanelModel) -> Text:
    design, timeline = model.fit.design, model.timeline
    counts = model.panel.grids.sum(count_rows, model.fit.system)
    lines = [
        f"Panel of {model.panel.size} units and {design.periods} periods, "
        f"{timeline.label(0)} to {timeline.labels[-1]}",
        f"Rows: {counts.sum()}, of which {counts[1]} used",
        *(f"  {n} {fate}" for n, fate in zip(counts, _FATES, strict=True) if n and fate != "used"),
        *_choices(model),
    ]
    if model.screen:
        marked, units = model.panel.grids.sum(count_outliers), model.panel.size
        lines += describe_outliers(marked, units, units - design.units, model.screen.cutoff)
    if design.assignments:
        lines += _effects(model)
    return Text("\n".join(lines))


def count_rows(grid: Grid, system: System) -> Integers:
    """How many rows meet each fate, the first that applies."""
    design = system.design
    used = [e.at_risk.cells(grid) for e in system.equations[: design.outcomes]]
    conditions = [
        np.broadcast_to(grid.weights == 0, grid.rows.shape),
        np.any(used, axis=0),
        ~grid.seen[: design.outcomes].any(axis=0),
        grid.age < system.order.window,
        ~grid.seen[[*design.dynamic, *design.covariates]].all(axis=0),
    ]
    fates = np.select(conditions, range(len(conditions)), len(conditions))
    return np.bincount(fates[grid.rows >= 0], minlength=len(_FATES))


def _choices(model: PanelModel) -> Iterator[str]:
    design, order, names = model.fit.design, model.fit.order, model.encoder.columns
    lags = f"Lags: {order.outcome_lags} of the outcomes"
    if order.autocorrelated:
        yield f"Lags: {order.outcome_lags}, of the noise alone"
    else:
        yield lags + (
            f", {order.intervention_lags} of the interventions" * bool(design.assignments)
        )
    drift = "the confounder drifts over time" if order.factors else "the confounder is constant"
    yield f"Factors: {order.factors} ({drift})"
    varied = {trait.which for trait in model.fit.system.traits if trait.kind == "slope"}
    for assignment in design.assignments:
        name, count = names[assignment.column], assignment.switchers
        response = (
            "each has its own response" if assignment.column in varied else "one shared response"
        )
        yield f"Intervention {name} varies within {count} unit{'s' * (count > 1)}: {response}"
        if not assignment.modelled:
            few = "units" if count < LEAST_SWITCHERS else "dates"
            yield f"  Too few {few} to model how it is given out: assumed not to react to outcomes"
    for column, reason in design.absorbed:
        yield f"Covariate {names[column]} is absorbed: it is {reason}"


def _effects(model: PanelModel) -> Iterator[str]:
    linear = model.fit.design.linear
    lasting = long_run_effects(model) if not linear or settles(model) else ()
    horizon = "" if linear else ", by the last period"
    for k, step in enumerate(model.steps):
        yield ""
        yield f"Effect on {step.outcome} of one unit of {step.intervention}, where it varies:"
        yield f"  same-period  {_figures(step)}"
        if lasting:
            yield f"  long-run     {_figures(lasting[k])}{horizon}"
        else:
            yield "  long-run     no limit: the outcomes never forget a shock"


def _figures(step: Step) -> str:
    return (
        f"{step.estimate:.4g} (se {step.se:.2g}; 95% interval {step.lower:.4g} to {step.upper:.4g})"
    )
