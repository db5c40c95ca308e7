"""Whom to treat in the next period.

A gain is a posterior mean, so the units that lead by luck have been shrunk already, and the gains
of those that are picked add up to a fair forecast.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from elsewise.answers.fitted_panel import FittedPanel
from elsewise.answers.plans import encode_values
from elsewise.answers.units import PanelUnits, outcome_columns
from elsewise.base.arguments import count
from elsewise.base.arrays import Floats, Integers, Keys
from elsewise.base.threads import serial_blas
from elsewise.data.blocks import Blocks
from elsewise.data.contrasts import OVERALL, Averages, Contrast
from elsewise.data.grid import Grid
from elsewise.data.panel import Panel
from elsewise.data.plans import Plan, Setting
from elsewise.data.reach import out_of_reach
from elsewise.data.successions import Succession, needed
from elsewise.data.tables import new_frame, side_by_side, suggestion
from elsewise.data.variables import Variable

_FIGURES = "gain", "lower", "upper"
_NO_TREATMENT = "none", "nothing", "no", "control", "placebo"


class _Choices(NamedTuple):
    """Each unit's best arm. A unit that can be given none has NaN for its figures."""

    rows: Integers
    keys: Keys
    arms: Integers
    figures: Floats
    profits: Floats


@dataclass(frozen=True)
class _Arm:
    contrast: Contrast
    overall: Averages
    cost: float


@serial_blas
def recommend(
    fitted: FittedPanel,
    name: Hashable,
    *,
    budget: int | None,
    cost: float | Mapping[Any, float],
    horizon: int,
    control: Any,
    outcome: Hashable | None,
    panel: Panel | None,
) -> Any:
    fitted.require_intervention(name)
    horizon = count("horizon", horizon, least=1)
    budget = None if budget is None else count("budget", budget, least=0)
    variable, units = fitted.encoder.variable(name), fitted.units(panel)
    control, *labels = _arms(variable, control)
    columns = outcome_columns(outcome, fitted.roles.outcomes, fitted.encoder)
    start = 1 + max(units.blocks.sum(_last_outcome, len(fitted.roles.states)))
    units, arms = units.rolled_to(start + horizon - 1), []
    for label, price in zip(labels, _costs(cost, labels), strict=True):
        plans = _plans(units, fitted.unseen, name, label, control, start)
        contrast = Contrast(*plans, columns, until=units.until)
        arms.append(_Arm(contrast, units.engine.averages(units.blocks, contrast, OVERALL), price))
    choices = units.blocks.map(_choose, units, arms, fitted.unseen, horizon)
    answered, leaders = choices.sum(_leaders, budget)
    if not answered:
        raise ValueError(
            f"The data says nothing of giving {name!r} to any unit with a horizon of {horizon}. "
            f"{arms[0].overall.describe_left_out()} "
            f"{'Try a shorter one.' * (horizon > 1)}".rstrip()
        )
    # Keys break ties, so that the choice does not depend on the order of the rows.
    ranked = sorted(leaders, reverse=True)
    cutoff = ranked[budget] if budget is not None and len(ranked) > budget else (0.0, 2**64 - 1)
    gifts = np.array([False, True] if len(labels) == 1 else [control, *labels])
    types: dict[Hashable, type] = dict.fromkeys(_FIGURES, float)
    types["give"] = type(gifts[0].item())
    return units.table.unit_frame(types, _frame, units, choices, cutoff, gifts)


def _arms(variable: Variable, control: Any) -> list[Any]:
    """The control first."""
    if not variable.support.levels:
        raise ValueError(
            f"{variable.name!r} is a continuous dose, so it has no arms to pick from. Compare "
            "doses with `dose_response`, or declare its Levels."
        )
    levels = np.array(variable.support.levels)
    levels = levels[~out_of_reach(variable, levels)]
    labels: list[Any] = [int(x) if x == int(x) else x for x in levels.tolist()]
    if variable.labels:
        labels = variable.ordered_labels
    if control is None:
        control = next((k for k in labels if str(k).lower() in _NO_TREATMENT), labels[0])
    if control not in labels:
        raise ValueError(f"{variable.name!r} is never {control!r}. {suggestion(control, labels)}")
    return sorted(labels, key=lambda label: bool(label != control))


def _costs(cost: Any, labels: list[Any]) -> list[float]:
    costs: Any = [cost.get(label) if isinstance(cost, Mapping) else cost for label in labels]
    if not all(isinstance(each, Real) and math.isfinite(each) for each in costs):
        raise ValueError(
            f"`cost` must be a finite number, or a dict with one for each of {labels}, but got "
            f"{cost!r}."
        )
    return costs


def _plans(
    units: PanelUnits,
    unseen: tuple[Succession, ...],
    name: Hashable,
    label: Any,
    control: Any,
    start: int,
) -> tuple[Plan, Plan]:
    """The arm once and then the control, against the control. What never ends is given for good."""
    columns = units.encoder.positions([name])
    given, withheld = (encode_values(name, each, units.encoder) for each in (label, control))
    if len(columns) == 1 and {(name, (0, 1)), (name, (1, 0))} & {*unseen}:
        return Plan((Setting(columns, given),), start), Plan(start=start)
    once = np.where(np.arange(units.panel.length)[:, None] == start, given, withheld)
    return Plan((Setting(columns, once),), start), Plan((Setting(columns, withheld),), start)


def _last_outcome(grid: Grid, states: int) -> list[int]:
    return [int(np.flatnonzero(grid.seen[states : grid.outcomes].any(axis=(0, 2))).max(initial=0))]


def _choose(
    grid: Grid, units: PanelUnits, arms: list[_Arm], unseen: tuple[Succession, ...], horizon: int
) -> _Choices:
    engine, encoder, rows = units.engine, units.encoder, grid.rows.max(axis=0)
    event = encoder.supports[arms[0].contrast.outcomes[0]].terminal
    order, figures = np.argsort(rows), np.full((len(arms), len(_FIGURES), grid.units), np.nan)
    for own, arm in zip(figures, arms, strict=True):
        if not len(arm.overall.groups):
            continue
        found = engine.unit_effects(grid, arm.contrast, arm.overall)
        means = np.array([found.estimates, *found.interval()])
        totals = -means[[0, 2, 1]] if event else means * found.counts
        places = order[np.searchsorted(rows, found.groups, sorter=order)]
        own[:, places] = np.where(event | (found.counts == horizon), totals, np.nan)
        for _, cells in needed(grid, arm.contrast.first, engine.lags, unseen, encoder):
            own[:, cells.any(axis=0)] = np.nan
    profits = np.nan_to_num(figures[:, 0] - [[arm.cost] for arm in arms], nan=-np.inf)
    best = profits.argmax(axis=0)
    return _Choices(rows, grid.keys, best, figures[best, :, range(grid.units)].T, profits.max(0))


def _leaders(choices: _Choices, budget: int | None) -> tuple[int, list[tuple[float, int]]]:
    """How many units have a gain, and the profit and key of enough of the best to find a cutoff."""
    best = np.lexsort((choices.keys, choices.profits))[::-1][: 0 if budget is None else budget + 1]
    best = best[choices.profits[best] > 0]
    leaders = zip(choices.profits[best].tolist(), choices.keys[best].tolist(), strict=True)
    return int(np.isfinite(choices.profits).sum()), list(leaders)


def _frame(
    units: PanelUnits, choices: Blocks[_Choices], cutoff: tuple[float, int], gifts: Any
) -> Any:
    rows, keys, arms, figures, profits = (
        np.concatenate(parts, axis=-1) for parts in zip(*choices.collect(), strict=True)
    )
    picked = (profits > cutoff[0]) | (profits == cutoff[0]) & (keys > np.uint64(cutoff[1]))
    columns = dict(zip(_FIGURES, figures, strict=True)) | {"give": gifts[(arms + 1) * picked]}
    return new_frame(side_by_side(units.unit_labels(rows), columns), units.table.library)
