"""The effect of one step of an intervention: in the same period, and in the long run."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.blocks import Blocks
from elsewise.data.contrasts import OVERALL, Averages, Grouping, by_period
from elsewise.data.grid import Grid
from elsewise.data.plans import Plan, Setting
from elsewise.directed.answers.effects import Effects, StepContrast
from elsewise.directed.fit import Fit
from elsewise.directed.system import NONE


def is_stable(fit: Fit) -> bool:
    """Whether real outcomes forget a shock, so that a sustained step's effect has a limit."""
    system, count = fit.system.outcomes_only, fit.design.outcomes
    lags = max(fit.order.outcome_lags, 1)
    couplings = np.zeros((count, lags + 1, count))
    for term in system.terms:
        if NONE < term.source < count:
            couplings[term.equation, term.lag, term.source] = fit.parameters[term.parameter]
    companion = np.eye(count * lags, k=-count)
    lagged = couplings[:, 1:].reshape(count, -1)
    companion[:count] = np.linalg.solve(np.eye(count) - couplings[:, 0], lagged)
    return bool(np.abs(np.linalg.eigvals(companion)).max() < 1)


def linear_step(model: Effects, outcome: int, column: int, *, sustained: bool) -> Averages:
    """In closed form, at the mean random effects of the units whose intervention varies."""
    system, uncertainty = model.fit.system.outcomes_only, model.uncertainty
    count, scale = system.design.outcomes, model.encoder.scale

    average = model.estimate.switcher_averages[column - count]

    def effect(parameters: Floats) -> float:
        expanded, couplings = system.expand(parameters), np.zeros((count, len(scale)))
        random_effects = np.append(system.random_effect_map(parameters) @ average, 1.0)
        for term in system.terms:
            if NONE < term.source < len(scale) and (sustained or not term.lag):
                couplings[term.equation, term.source] += (
                    expanded[term.parameter] * random_effects[term.random_effect]
                )
        moved = np.linalg.solve(np.eye(count) - couplings[:, :count], couplings[:, column])
        return float(moved[outcome] * scale[outcome] / scale[column])

    point, places = model.fit.parameters, np.arange(system.size)
    nudges = (1e-7 * (places == target) for target in uncertainty.targets)
    gradient = np.array([(effect(point + d) - effect(point - d)) / 2e-7 for d in nudges])
    variances = uncertainty.variance(gradient[None], outcome, [column - count])
    freedom = uncertainty.freedom([column - count])
    return Averages(
        np.zeros(1, np.int64), np.ones(1), np.array([effect(point)]), variances, freedom
    )


def simulated_step(
    model: Effects,
    grids: Blocks[Grid],
    outcome: int,
    column: int,
    *,
    sustained: bool,
    base: int | None = None,
) -> Averages:
    """One that is `sustained` has a group for each period."""
    encoder, design, start = model.encoder, model.fit.design, model.fit.order.window
    if (support := encoder.supports[column]).binary:
        columns = np.flatnonzero(encoder.owners == encoder.owners[column])
        low = np.array([[encoder.supports[c].low for c in columns]])
        high = np.where(columns == column, support.high, low)
        if base is not None:
            low[:, columns == base] = encoder.supports[base].high
        settings, size = [Setting(columns, high), Setting(columns, low)], support.high - support.low
    else:  # A slope, over a step that is small whatever the column's units.
        size = design.within[column] / 4
        ends = np.array([[[size / 2]], [[-size / 2]]])
        settings = [Setting(np.array([column]), end, added=True) for end in ends]
    first, second = (Plan((setting,), start) for setting in settings)
    contrast = StepContrast(first, second, (outcome,), column=column, immediate=not sustained)
    grouping = Grouping(design.periods, by_period) if sustained else OVERALL
    found, size = model.averages(grids, contrast, grouping), size * encoder.scale[column]
    return replace(found, estimates=found.estimates / size, variances=found.variances / size**2)
