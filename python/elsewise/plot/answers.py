"""Plots of counterfactuals and effects."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from itertools import cycle
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from elsewise.answers.counterfactual import Counterfactual
from elsewise.answers.effect import Effect, PanelEffect
from elsewise.answers.units import PanelUnits
from elsewise.base.arrays import Floats
from elsewise.base.intervals import tail_of
from elsewise.base.threads import serial_blas
from elsewise.plot import one_row, panel
from elsewise.report import canvas
from elsewise.report.canvas import BLUE, DARK, GREY, ORANGE, Axes

_MOST_NAMED_UNITS = 30
_BINS = 100


def paths(
    what_if: Counterfactual,
    ax: Axes | None = None,
    *,
    unit: Any = None,
    outcome: Hashable | None = None,
    level: float = 0.95,
) -> Axes:
    """A unit's observed outcomes, and its what-if mean with a predictive band.

    The defaults are the first unit whose interventions the plan changes, and the first outcome.
    """
    canvas.require(what_if, Counterfactual, "`counterfactual`")
    tail_of(level)
    units = what_if.units
    units.table.require_in_memory("This plot")
    if isinstance(units, PanelUnits):
        path = panel.path(what_if, unit, outcome, level)
    else:
        path = one_row.path(what_if, unit, outcome, level)
    ax = canvas.axes(ax)
    x = canvas.time_axis(ax, path.axis, path.labels, timed=isinstance(units, PanelUnits))
    canvas.line(ax, x, path.observed, color=DARK, label="observed")
    canvas.line(ax, x, path.mean, color=BLUE, label="what-if mean")
    canvas.band(ax, x, path.lower, path.upper, f"{100 * level:g}% band")
    if path.changed.any():
        marks = np.full(path.changed.sum(), 0.02)
        ax.plot(x[path.changed], marks, "^", markersize=4, color=ORANGE, label="plan differs",
                transform=ax.get_xaxis_transform())  # fmt: skip
    ax.margins(y=0.08)
    ax.set_ylabel(canvas.name(path.outcome))
    canvas.title(ax, f"Unit {canvas.name(path.unit)}")
    canvas.legend(ax)
    return ax


def survival(
    what_ifs: Counterfactual | Mapping[Any, Counterfactual],
    ax: Axes | None = None,
    *,
    outcome: Hashable | None = None,
) -> Axes:
    """The share of the units at risk at `start` that an event has spared by each period.

    `{label: counterfactual}` gives a curve for each. The default is the first event.
    """
    named = what_ifs if isinstance(what_ifs, Mapping) else {"what-if": what_ifs}
    if not named:
        raise ValueError("There is no counterfactual to plot. Give at least one.")
    curves = {}
    for label, what_if in named.items():
        canvas.require(what_if, Counterfactual, "`counterfactual`")
        if not isinstance(units := what_if.units, PanelUnits):
            raise ValueError("A survival curve needs a model of an event, from `fit_panel`.")
        curves[label] = serial_blas(panel.survival)(units, what_if.plan, outcome)
        axis = units.roles.time
    ax = canvas.axes(ax)
    every = list(dict.fromkeys(time for _, times, _ in curves.values() for time in times))
    places = dict(zip(every, canvas.time_axis(ax, axis, every, timed=True), strict=True))
    for (label, (event, times, shares)), colour in zip(
        curves.items(), cycle((BLUE, ORANGE, DARK, GREY))
    ):
        canvas.line(ax, [places[t] for t in times], shares, color=colour, label=canvas.name(label))
        ax.set_ylabel(f"share without {canvas.name(event)}")
    canvas.title(ax, "Survival")
    canvas.legend(ax)
    return ax


def effect_by_time(effect: Effect, ax: Axes | None = None) -> Axes:
    """The effect in each period, or at each site, with 95% intervals."""
    canvas.require(effect, Effect, "`effect`")
    return _curve(effect, effect.by_time, ax)


def effect_by_exposure(effect: Effect, ax: Axes | None = None) -> Axes:
    """The effect by the number of periods since each unit's two plans first differed."""
    canvas.require(effect, Effect, "`effect`")
    if not isinstance(effect, PanelEffect):
        raise ValueError(
            "Time since the intervention began needs a model from `fit_panel`, as sites have no "
            "order in time. Use `effect_by_time` for the effect at each site."
        )
    ax = _curve(effect, effect.by_exposure, ax)
    ax.set_xlabel("periods since the intervention began")
    return ax


def unit_effects(effect: Effect, ax: Axes | None = None) -> Axes:
    """Each unit's effect and its 95% interval, from the least to the greatest."""
    canvas.require(effect, Effect, "`effect`")
    effect.units.table.require_in_memory("This plot")
    _, ids, figures = _split(effect.by_unit)
    order, ax = np.argsort(figures[0], kind="stable"), canvas.axes(ax)
    estimates, lower, upper = figures[:, order]
    if len(ids) <= _MOST_NAMED_UNITS:
        x = np.arange(len(ids))
        ax.plot(x, estimates, "o", color=BLUE, label="unit's effect")
        ax.vlines(x, lower, upper, color=BLUE, alpha=0.5, label="95% interval")
        canvas.time_axis(ax, "unit", [ids[i] for i in order], timed=False)
        canvas.name_ticks(ax.xaxis, [ids[i] for i in order], most=_MOST_NAMED_UNITS)
    else:
        ranks = np.linspace(0, 100, len(ids))
        ax.plot(ranks, estimates, color=BLUE, label="unit's effect")
        # Thousands of intervals side by side would show only their extremes.
        bins = np.array_split(np.stack([ranks, lower, upper]), min(_BINS, len(ids)), axis=1)
        middles, lows, highs = np.array([np.median(part, axis=1) for part in bins]).T
        canvas.band(ax, middles, lows, highs, "typical 95% interval")
        ax.set_xlabel(f"percentile among {len(ids):,} units")
    return _finish(ax, effect, "Effect by unit")


def _curve(effect: Effect, frame: Any, ax: Axes | None) -> Axes:
    axis, labels, (estimates, lower, upper) = _split(frame)
    ax = canvas.axes(ax)
    x = canvas.time_axis(ax, axis, labels, timed=isinstance(effect, PanelEffect))
    canvas.line(ax, x, estimates, color=BLUE, label="effect")
    canvas.band(ax, x, lower, upper, "95% interval")
    return _finish(ax, effect, f"Effect by {canvas.name(axis)}")


def _finish(ax: Axes, effect: Effect, title: str) -> Axes:
    ax.axhline(effect.estimate, color=DARK, linestyle="--", linewidth=1, label="average")
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_ylabel("effect")
    canvas.title(ax, title)
    canvas.legend(ax)
    return ax


def _split(table: Any) -> tuple[Hashable, list[Any], Floats]:
    """A result's frame as the name of its ids, the ids, and its last three columns."""
    frame = nw.from_native(table, eager_only=True)
    columns = [column.to_list() for column in frame.iter_columns()]
    ids = columns[0] if len(columns) == 4 else list(zip(*columns[:-3], strict=True))
    return frame.columns[0], ids, np.array(columns[-3:], float)
