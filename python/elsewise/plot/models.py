"""Plots of a fitted model and of its data."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from elsewise.answers.fitted_panel import FittedPanel
from elsewise.answers.fitted_rows import FittedRows
from elsewise.base.arrays import Floats
from elsewise.data.tables import suggestion
from elsewise.plot import one_row, panel
from elsewise.report import canvas
from elsewise.report.canvas import BLUE, Axes

_MOST_NAMES = 30
_MOST_NUMBERED = 9
_MOST_SQUARES = 150
_MISSING = "#bbbbbb"
# Cells keep sharp edges. With more units than pixels, the rows shown are an even sample.
_CELLS: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest"}


@runtime_checkable
class AnyModel(Protocol):
    """A `Model` or a `PanelModel`."""

    @property
    def fitted(self) -> FittedRows | FittedPanel: ...


def coupling(
    model: AnyModel, ax: Axes | None = None, *, columns: Sequence[Hashable] | None = None
) -> Axes:
    """The couplings between different columns, each measured in its standard deviations.

    In a panel, the rows are the outcomes and the columns all that acts on them.
    """
    canvas.require(model, AnyModel, "`fit` or `fit_panel`")
    fitted = model.fitted
    found = one_row.couplings(fitted) if isinstance(fitted, FittedRows) else panel.couplings(fitted)
    rows, names, values = found.rows, found.columns, found.values
    if not values.size:
        raise ValueError("The model has no couplings to plot: no lag, intervention or covariate.")
    if columns is not None:
        if unknown := [column for column in columns if column not in names]:
            raise ValueError(f"{unknown[0]!r} is not a column. {suggestion(unknown[0], names)}")
        if not len(columns):
            raise ValueError("`columns` is empty. Name some, or leave it out to see them all.")
        kept = [names.index(column) for column in columns]
        values = values[np.ix_(kept, kept)] if rows == names else values[:, kept]
        rows, names = list(columns) if rows == names else rows, list(columns)
    ax, limit = canvas.axes(ax), np.abs(values).max() or 1
    block = -(-max(values.shape) // _MOST_SQUARES)
    squares = _strongest(values, block)
    height, width = np.array(squares.shape) * block - 0.5
    image = ax.imshow(squares, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest",
                      extent=(-0.5, width, height, -0.5))  # fmt: skip
    if max(values.shape) <= _MOST_NUMBERED:
        for row, column in zip(*np.nonzero(values), strict=True):
            value = values[row, column]
            colour = "white" if abs(value) > 0.6 * limit else "black"
            ax.text(
                column, row, f"{value:.2f}", ha="center", va="center", color=colour, size="small"
            )
    ax.spines[:].set_visible(True)
    for axis, labels in ((ax.xaxis, names), (ax.yaxis, rows)):
        canvas.name_ticks(axis, labels, most=_MOST_NAMES if len(labels) <= _MOST_NAMES else 20)
    ax.tick_params(labelsize="small")
    ax.figure.colorbar(image, ax=ax, label="coupling, in standard deviations", shrink=0.8)
    canvas.title(ax, "Coupling" + f", the strongest in each {block} × {block}" * (block > 1))
    return ax


def treated(
    model: AnyModel, ax: Axes | None = None, *, intervention: Hashable | None = None
) -> Axes:
    """Who had which intervention when. Units are sorted by when they first had it, and how much."""
    canvas.require(model, AnyModel, "`fit` or `fit_panel`")
    if isinstance(model.fitted, FittedRows):
        schedule = one_row.schedule(model.fitted, intervention)
    else:
        schedule = panel.schedule(model.fitted, intervention)
    ax = canvas.axes(ax)
    from matplotlib import colormaps, colors, patches

    values, levels = schedule.values, schedule.levels
    raised = values > (np.nanmin(values) if levels else np.nanmedian(values))
    first = np.where(raised.any(axis=0), raised.argmax(axis=0), len(values))
    totals = np.nansum(values, axis=0)
    order = np.lexsort((-totals, first) if levels else (-totals,))
    shown = values[:, order].T
    if levels:
        palette = (
            ["#f2f2f2", BLUE]
            if len(levels) <= 2
            else colormaps["viridis"](np.linspace(0, 1, len(levels)))
        )
        shades = colors.ListedColormap(palette).with_extremes(bad=_MISSING)
        shown = np.where(
            np.isnan(shown), np.nan, np.abs(shown[..., None] - list(levels)).argmin(-1)
        )
        ax.imshow(shown, cmap=shades, vmin=-0.5, vmax=len(palette) - 0.5, **_CELLS)
        keys: list[tuple[Any, Any]] = [
            (shades(k), label) for k, label in enumerate(levels.values())
        ]
        keys += [(_MISSING, "missing")] * bool(np.isnan(shown).any())
        ax.legend(
            [patches.Patch(facecolor=colour, edgecolor=_MISSING) for colour, _ in keys],
            [canvas.name(label) for _, label in keys],
            loc="upper left", bbox_to_anchor=(1, 1), frameon=False,
        )  # fmt: skip
    else:
        image = ax.imshow(shown, cmap=colormaps["viridis"].with_extremes(bad=_MISSING), **_CELLS)
        ax.figure.colorbar(image, ax=ax)
    canvas.time_axis(ax, schedule.axis, schedule.labels, timed=False)
    if len(order) <= _MOST_NAMES:
        canvas.name_ticks(ax.yaxis, [schedule.units[i] for i in order], most=_MOST_NAMES)
    ax.set_ylabel("unit" if len(order) <= _MOST_NAMES else f"{len(order):,} units, sorted")
    canvas.title(ax, f"Who had {canvas.name(schedule.intervention)}")
    return ax


def _strongest(values: Floats, block: int) -> Floats:
    """In each square block. Shrinking the picture instead would wash a sparse graph out."""
    padded = np.pad(values, [(0, -size % block) for size in values.shape])
    blocks = padded.reshape(len(padded) // block, block, -1, block)
    high, low = blocks.max(axis=(1, 3)), blocks.min(axis=(1, 3))
    return np.where(high >= -low, high, low)
