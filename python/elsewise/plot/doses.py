"""The picture of a dose's effect."""

from __future__ import annotations

from typing import Any

import narwhals.stable.v2 as nw

from elsewise.report import canvas
from elsewise.report.canvas import BLUE, GREY, Axes


def dose_response(curve: Any, ax: Axes | None = None) -> Axes:
    """The frame that a panel's `dose_response` returns, with its 95% intervals."""
    frame = nw.from_native(curve, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame) or frame.columns[1:] != [
        "estimate",
        "se",
        "lower",
        "upper",
    ]:
        raise TypeError(
            f"Expected the result of `dose_response`, but got a {type(curve).__name__}."
        )
    doses, estimates, _, lower, upper = frame.iter_columns()
    ax, x = canvas.axes(ax), doses.to_numpy()
    if not doses.dtype.is_numeric():
        x = canvas.time_axis(ax, doses.name, doses.to_list(), timed=False)
    canvas.line(ax, x, estimates.to_numpy(), color=BLUE, label="effect")
    canvas.band(ax, x, lower.to_numpy(), upper.to_numpy(), "95% interval")
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set(xlabel=canvas.name(doses.name), ylabel="effect against the first dose")
    canvas.title(ax, "Effect by dose")
    canvas.legend(ax)
    return ax
