"""Refits of a panel without some units' last periods, and forecasts of those one period ahead."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from elsewise.answers.panel_plans import Plan
from elsewise.base.arrays import Booleans, Floats
from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid
from elsewise.directed.design import learn_design
from elsewise.directed.estimation import estimate
from elsewise.directed.fit import Fit
from elsewise.directed.scene import Scene, with_tiles
from elsewise.report.diagnostics.regression import mean_of, shifted
from elsewise.report.diagnostics.subject import DRAWS, HeldOut, folds

if TYPE_CHECKING:
    from elsewise.api.panel_model import PanelModel

_MOST_PERIODS = 5


def held_out(model: PanelModel, grid: Grid, outcome: int) -> list[HeldOut]:
    """Each refit keeps the model's lags and factors."""
    design, order, scale = model.fit.design, model.fit.order, model.encoder.scale[outcome]
    observed = np.flatnonzero(design.observed)
    periods = observed[-min(max(len(observed) // 4, 1), _MOST_PERIODS) :]
    late = (np.arange(grid.periods) >= periods[0])[:, None]
    eligible = grid.seen[outcome, : periods[0]].any(axis=0)
    for assignment in design.assignments:
        if not assignment.modelled:  # A refit cannot spare the few switches there are.
            early = _without(grid, late)
            eligible &= early.varies(assignment.column) | ~grid.varies(assignment.column)
    parts = []
    for held in (fold & eligible for fold in folds(grid.units, len(periods))):
        if not held.any():
            continue
        kept = _without(grid, late & held)
        grids = Blocks([kept])
        learned = learn_design(grids, model.roles, model.encoder)
        fit = estimate(grids, learned, order.outcome_lags, order.factors).fit
        own = grid.take(np.flatnonzero(held))
        actual, predicted, below, tied = np.stack(
            [_forecast(fit, own, outcome, t, model.seed) for t in periods], axis=1
        )
        simple = _baselines(grid.values[outcome], kept.values[outcome])
        guesses = {name: cells[periods][:, held] * scale for name, cells in simple.items()}
        parts.append(HeldOut(actual * scale, predicted * scale, below, tied, guesses))
    return parts


def _without(grid: Grid, cells: Booleans) -> Grid:
    return replace(
        grid, values=np.where(cells, np.nan, grid.values), rows=np.where(cells, -1, grid.rows)
    )


def _forecast(fit: Fit, grid: Grid, outcome: int, period: int, seed: int) -> Floats:
    """The outcome, its forecast, and how many draws fall below it and on it: (4, units).

    Later interventions are hidden too, since under feedback they would give the outcome away.
    """
    known = _without(grid, (np.arange(grid.periods) > period)[:, None])
    known.values[: grid.outcomes, period] = np.nan
    scene = Scene(known, fit, period)
    found = np.zeros((4, grid.units))
    found[0] = np.where(scene.begun[period], grid.values[outcome, period], np.nan)
    for batch, (tiled,) in with_tiles(scene.replicas(DRAWS, seed), scene.inputs(Plan(()))):
        paths = batch.roll(tiled)
        gaps = batch.split(paths.values[outcome, period]) - found[0]
        means = batch.split(paths.means[outcome, period]) / DRAWS
        found[1:] += np.sum([means, gaps < -1e-9, np.abs(gaps) <= 1e-9], axis=1)
    return found


def _baselines(every: Floats, kept: Floats) -> dict[str, Floats]:
    """Each cell from its unit's earlier outcomes, and from the kept units' in its period."""
    course = np.nancumsum(mean_of(kept - shifted(kept, 1), 1), axis=0)
    own = every - course
    counts = np.isfinite(own).cumsum(axis=0)
    latest = np.maximum.accumulate(np.isfinite(own) * np.arange(len(own))[:, None], axis=0)
    last, usual = (
        np.take_along_axis(own, latest, axis=0),
        np.nancumsum(own, axis=0) / counts.clip(1),
    )
    return {
        "the last value plus the others' change": course + shifted(last, 1),
        "unit and period means": course + shifted(usual, 1),
    }
