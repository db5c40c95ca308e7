"""What the plots share. matplotlib is imported only once something is drawn."""

from __future__ import annotations

import datetime as dt
import textwrap
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
    from matplotlib.axis import Axis
else:
    Axes = Any

# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, ORANGE, GREY, DARK = "#0072b2", "#d55e00", "#999999", "#222222"
_LONGEST_NAME = 32
_LABEL_WIDTH = 26
_MOST_MARKERS = 60
_INCHES_A_LETTER = 0.11
_INCHES_AN_ENTRY = 1.2


def axes(ax: Axes | None) -> Axes:
    try:
        from matplotlib.axes import Axes
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            'Plots need matplotlib. Install it with `pip install "elsewise[plot]"`.',
            name=error.name,
        ) from error
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    if not isinstance(ax, Axes):
        raise TypeError(f"`ax` must be a matplotlib Axes, but got {ax!r}. Name any other option.")
    return ax


def plain(text: object) -> str:
    """matplotlib would typeset what stands between two dollar signs."""
    from matplotlib import rcParams

    return str(text).replace("$", r"\$") if rcParams["text.parse_math"] else str(text)


def name(label: object) -> str:
    """A user's name for something, as text that fits beside a plot."""
    text, half = " ".join(str(label).split()), _LONGEST_NAME // 2
    return plain(text if len(text) <= _LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}")


def wrapped(text: str, width: int) -> str:
    return plain(textwrap.fill(text, width))


def name_ticks(axis: Axis, labels: Sequence[object], *, most: int) -> None:
    """Names the whole-number positions, or an even selection of them."""
    places = range(0, len(labels), -(-len(labels) // most))
    shown = [name(labels[place]) for place in places]
    needed = len(shown) * (max(map(len, shown)) + 1) * _INCHES_A_LETTER
    crowded = axis is axis.axes.xaxis and needed > _inches(axis.axes)
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(places, shown, **slant)  # type: ignore[arg-type]


def time_axis(ax: Axes, title: object, labels: Sequence[Any], *, timed: bool) -> NDArray[Any]:
    """Where each label goes: at its own value if it is a number or a date, else at 0, 1, ..."""
    from matplotlib import dates

    ax.set_xlabel(name(title))
    if timed and all(isinstance(label, dt.date) for label in labels):
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        return np.array(labels)
    if timed and all(isinstance(label, Real) for label in labels):
        ax.locator_params(axis="x", integer=all(label == int(label) for label in labels))
        ax.ticklabel_format(axis="x", useOffset=False)
        return np.array(labels)
    name_ticks(ax.xaxis, labels, most=12)
    ax.set_xlim(-0.5, len(labels) - 0.5)
    return np.arange(len(labels))


def line(ax: Axes, x: ArrayLike, y: ArrayLike, *, color: str, label: str) -> None:
    size = 4 if np.size(x) <= _MOST_MARKERS else 1.5
    ax.plot(x, y, marker="o", markersize=size, color=color, label=label, zorder=2 + (color == DARK))


def band(ax: Axes, x: NDArray[Any], lower: NDArray[Any], upper: NDArray[Any], label: str) -> None:
    """A band has no width at a lone point, so that gets a bar."""
    known = np.pad(np.isfinite(lower), 1)
    lone = known[1:-1] & ~known[:-2] & ~known[2:]
    ax.fill_between(x, lower, upper, color=BLUE, alpha=0.2, linewidth=0, label=label)
    ax.vlines(x[lone], lower[lone], upper[lone], color=BLUE, alpha=0.2, linewidth=12)


def legend(ax: Axes) -> None:
    """Above the plot, where it hides nothing; the title moves up to make room."""
    entries = len(ax.get_legend_handles_labels()[1])
    columns = max(min(int(_inches(ax) / _INCHES_AN_ENTRY), entries), 1)
    key = ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        fontsize="small",
        borderaxespad=0,
        columnspacing=1.2,
    )
    key.set_in_layout(False)
    ax.set_title(ax.get_title("left"), loc="left", pad=8 + 13 * -(-entries // columns))


def name_rows(ax: Axes, labels: Sequence[str]) -> None:
    ax.set_yticks(range(len(labels)), [wrapped(label, _LABEL_WIDTH) for label in labels])
    ax.set_ylim(len(labels) - 0.5, -0.5)


def title(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left")


def require(thing: object, kind: Any, source: str) -> None:
    if not isinstance(thing, kind):
        raise TypeError(f"This plot takes what {source} returns, but got {type(thing).__name__}.")


def _inches(ax: Axes) -> float:
    return ax.bbox.width / ax.figure.dpi
