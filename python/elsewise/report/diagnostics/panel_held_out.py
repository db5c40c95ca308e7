"""Refits of a panel without some units' last periods, and forecasts of those one period ahead."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.data.engines import PanelEngine
from elsewise.data.grid import Grid
from elsewise.data.plans import Plan
from elsewise.report.diagnostics.regression import mean_of, shifted
from elsewise.report.diagnostics.subject import DRAWS, HeldOut, folds

_MOST_PERIODS = 5
_MOST_DRAWN_CELLS = 2**22


def held_out(
    engine: PanelEngine, grid: Grid, outcome: int, scale: float, unmodelled: Sequence[int]
) -> list[HeldOut]:
    """The `unmodelled` interventions have too few switches for a refit to spare any."""
    observed = np.flatnonzero(grid.seen[: grid.outcomes].any(axis=(0, 2)))
    periods = observed[-min(max(len(observed) // 4, 1), _MOST_PERIODS) :]
    late = (np.arange(grid.periods) >= periods[0])[:, None]
    eligible = grid.seen[outcome, : periods[0]].any(axis=0)
    for column in unmodelled:
        eligible &= _without(grid, late).varies(column) | ~grid.varies(column)
    parts = []
    for held in (fold & eligible for fold in folds(grid.units, len(periods))):
        if not held.any():
            continue
        kept = _without(grid, late & held)
        refit, own = engine.refit(kept), grid.take(np.flatnonzero(held))
        actual, predicted, below, tied = np.stack(
            [_forecast(refit, own, outcome, t) for t in periods], axis=1
        )
        simple = _baselines(grid.values[outcome], kept.values[outcome])
        guesses = {name: cells[periods][:, held] * scale for name, cells in simple.items()}
        parts.append(HeldOut(actual * scale, predicted * scale, below, tied, guesses))
    return parts


def _without(grid: Grid, cells: Booleans) -> Grid:
    return replace(
        grid, values=np.where(cells, np.nan, grid.values), rows=np.where(cells, -1, grid.rows)
    )


def _forecast(engine: PanelEngine, grid: Grid, outcome: int, period: int) -> Floats:
    """The outcome, its forecast, and how many draws fall below it and on it: (4, units).

    Later interventions are hidden too, since under feedback they would give the outcome away.
    """
    known = _without(grid, (np.arange(grid.periods) > period)[:, None])
    known.values[: grid.outcomes, period] = np.nan
    plan, parts = Plan(start=period), []
    actual = np.where(plan.begun(known, engine.lags)[period], grid.values[outcome, period], np.nan)
    pieces = -(-DRAWS * grid.outcomes * grid.rows.size // _MOST_DRAWN_CELLS)
    for units in np.array_split(np.arange(grid.units), min(pieces, grid.units)):
        gaps = engine.draws(known.take(units), plan, DRAWS, 0)[:, outcome, period] - actual[units]
        parts.append(np.sum([gaps < -1e-9, np.abs(gaps) <= 1e-9], axis=1))
    return np.array([actual, engine.means(known, plan)[outcome, period], *np.hstack(parts)])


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
