"""The plot of an event study."""

from __future__ import annotations

import numpy as np

from elsewise.answers.event_study import EventStudy
from elsewise.base.arrays import Booleans, Integers
from elsewise.report import canvas
from elsewise.report.canvas import BLUE, DARK, GREY, ORANGE, Axes

_COUNTS_HEIGHT = 0.12  # Of the plot.
_MOST_COUNTS = 14


def event_study(
    study: EventStudy,
    ax: Axes | None = None,
    *,
    level: float = 0.95,
    window: tuple[int, int] | None = None,
) -> Axes:
    """Leads and lags with their intervals and band, over the number of units at each exposure.

    A dashed line is the drift of the baseline that would bring the average's interval to zero.
    `window=(first, last)` shows only those exposures. The band and the test remain those of all.
    """
    canvas.require(study, EventStudy, "`event_study`")
    columns = study.columns(level)
    if window is not None:
        shown = _within(columns["exposure"], window)
        columns = {name: values[shown] for name, values in columns.items()}
    ax = canvas.axes(ax)
    x, lags = columns["exposure"], columns["exposure"] >= 0
    band = columns["band_lower"], columns["band_upper"]
    label = f"{100 * level:g}% band"
    ax.bar(x, band[1] - band[0], 0.7, band[0], color=BLUE, alpha=0.15, lw=0, label=label)
    for part, colour, label in ((~lags, DARK, "leads"), (lags, BLUE, "effects")):
        if part.any():
            ax.vlines(x[part], columns["lower"][part], columns["upper"][part], color=colour)
            ax.plot(x[part], columns["estimate"][part], "o", ms=4, color=colour, label=label)
    if study.reaction and -1 in x:
        ax.plot(-1, study.reaction.estimate, "o", ms=5, mfc="none", color=GREY, label="not tested")
    if (drift := study.breakdown.drift) and lags.any():
        since = np.r_[x[lags][0] - 1, x[lags]]
        ax.plot(since, drift * (since + 1), "--", lw=1, color=ORANGE, label="bias to overturn")
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.axvline(-0.5, color=GREY, linewidth=0.8, linestyle=":", zorder=0)
    _count(ax, x, columns["units"])
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="periods since adoption", ylabel=f"effect on {canvas.name(study.outcome)}")
    tested = "" if study.p_value is None else f" (leads: p = {study.p_value:.2g})"
    canvas.title(ax, f"Event study{tested}")
    canvas.legend(ax)
    return ax


def _within(exposures: Integers, window: tuple[int, int]) -> Booleans:
    ends = np.asarray(window)
    if ends.shape != (2,) or ends.dtype.kind not in "iuf":
        raise TypeError(f"`window` is the first and last exposure, as (-5, 10), not {window!r}.")
    if not (shown := (ends[0] <= exposures) & (exposures <= ends[1])).any():
        raise ValueError(
            f"No exposure lies in the window {window!r}. They run from {exposures[0]} to "
            f"{exposures[-1]}."
        )
    return shown


def _count(ax: Axes, exposures: Integers, units: Integers) -> None:
    """Bars along the foot, in room that is made for them."""
    ax.use_sticky_edges = False
    low, high = ax.get_ylim()
    ax.set_ylim(low - 1.6 * _COUNTS_HEIGHT * (high - low), high)
    heights, foot = _COUNTS_HEIGHT * units / units.max(), ax.get_xaxis_transform()
    ax.bar(exposures, heights, 0.7, color=GREY, alpha=0.4, lw=0, transform=foot, label="units")
    step = -(-len(units) // _MOST_COUNTS)
    for exposure, height, count in zip(exposures, heights, units, strict=True):
        if exposure % step == 0:
            ax.text(
                exposure,
                height,
                f"{count:,}",
                size="x-small",
                ha="center",
                va="bottom",
                transform=foot,
            )
