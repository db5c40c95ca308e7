"""Plots of the checks. Each takes what `diagnose` returns, or the one check."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import narwhals as nw
import numpy as np

from elsewise.plot import canvas
from elsewise.plot.canvas import BLUE, DARK, GREY, ORANGE
from elsewise.report.diagnostics.check import Check, Figure, Skipped
from elsewise.report.diagnostics.confounding import Confounding, Sensitivity
from elsewise.report.diagnostics.convergence import Convergence
from elsewise.report.diagnostics.dependence import NEGLIGIBLE, Dependence
from elsewise.report.diagnostics.overlap import RARE, Overlap
from elsewise.report.diagnostics.placebo import Placebo
from elsewise.report.diagnostics.prediction import MODEL, Calibration, Prediction
from elsewise.report.diagnostics.report import Diagnosis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABEL_WIDTH = 26


class CheckPlot(Protocol):
    def __call__(self, checked: Diagnosis | Check, ax: Axes | None = None) -> Axes: ...


_PLOTS: dict[str, CheckPlot] = {}


def check(checked: Check, ax: Axes | None = None) -> Axes:
    """The plot that belongs to any one check."""
    canvas.require(checked, Check, "an attribute of `diagnose()`")
    return _PLOTS[checked.title](checked, ax)


def _plot_of(kind: type[Check]) -> Callable[[Callable[[Any, Axes], None]], CheckPlot]:
    """Finds the check, titles the plot, and shows a skipped check's reason in its place."""

    def register(draw: Callable[[Any, Axes], None]) -> CheckPlot:
        def plot(checked: Diagnosis | Check, ax: Axes | None = None) -> Axes:
            found = getattr(checked, draw.__name__) if isinstance(checked, Diagnosis) else checked
            skipped = isinstance(found, Skipped) and found.title == kind.title
            canvas.require(
                found, Skipped if skipped else kind, f"`diagnose()`, or its `{draw.__name__}`,"
            )
            ax = canvas.axes(ax)
            canvas.title(ax, f"{found.title}: {found.status}")
            (_say if skipped else draw)(found, ax)
            return ax

        _PLOTS[kind.title] = plot
        for attribute in ("__name__", "__qualname__", "__doc__"):
            setattr(plot, attribute, getattr(draw, attribute))
        return plot

    return register


@_plot_of(Placebo)
def placebo(found: Placebo, ax: Axes) -> None:
    """Each effect that should be zero, with its 95% interval."""
    colours = [GREY] * len(found.excused) + [BLUE] * len(found.effects)
    _forest(ax, [*found.excused, *found.effects], colours)
    note = "; grey is not tested" * bool(found.excused)
    ax.set_xlabel(f"placebo effect (p = {found.p_value:.2g}{note})")


@_plot_of(Prediction)
def prediction(found: Prediction, ax: Axes) -> None:
    """The error on held-out outcomes, beside that of each baseline."""
    errors = {MODEL: found.rmse} | found.baselines
    colours = [BLUE] + [GREY] * len(found.baselines)
    bars = ax.barh(range(len(errors)), list(errors.values()), height=0.6, color=colours)
    ax.bar_label(bars, fmt="%.3g", padding=3)
    ax.margins(x=0.2)
    _name_rows(ax, list(errors))
    ax.set_xlabel(f"RMSE on {found.cells:,} held-out outcomes")


@_plot_of(Calibration)
def calibration(found: Calibration, ax: Axes) -> None:
    """The share of held-out outcomes inside each predictive interval."""
    levels, figures = np.array(list(found.coverage)), found.coverage.values()
    held, lower, upper = np.array([(f.estimate, f.lower, f.upper) for f in figures]).T.clip(0, 1)
    canvas.line(ax, levels, held, color=BLUE, label="found")
    canvas.band(ax, levels, lower, upper, "95% interval")
    ax.plot([0, 1], [0, 1], color=DARK, linestyle="--", linewidth=1, label="ideal")
    ax.set(xlabel="level of the predictive interval", ylabel="share of outcomes inside it")
    canvas.legend(ax)


@_plot_of(Dependence)
def dependence(found: Dependence, ax: Axes) -> None:
    """The residuals' correlations, with intervals that hold jointly."""
    _forest(ax, found.correlations, [BLUE] * len(found.correlations))
    ax.axvspan(-NEGLIGIBLE, NEGLIGIBLE, color=GREY, alpha=0.15, linewidth=0)
    ax.set_xlabel(f"residual correlation ({len(found.correlations)} of {found.examined} shown)")


@_plot_of(Confounding)
def confounding(found: Confounding, ax: Axes) -> None:
    """The effect with nothing hidden, by the model, and by an estimator with other assumptions."""
    figures = [found.unadjusted, found.model, *filter(None, [found.other])]
    _forest(ax, figures, [GREY, BLUE, DARK])
    ax.set_xlabel(canvas.plain(found.quantity))


@_plot_of(Sensitivity)
def sensitivity(found: Sensitivity, ax: Axes) -> None:
    """The strengths at which a missed confounder would erase the effect."""
    reach = min(100, 100 * max(3 * found.to_erase, 1.3 * max(found.found), 0.01))
    shares = np.geomspace(1e-6, 1, 1000) * reach / 100
    for strength, style, label in (
        (found.to_erase, "-", "effect erased"),
        (found.to_doubt, "--", "interval holds zero"),
    ):
        if strength:
            needed = strength**2 / (1 - strength) * (1 - shares) / shares
            ax.plot(100 * shares, 100 * needed, style, color=ORANGE, label=label)
            ax.fill_between(
                100 * shares, 100 * needed.clip(max=1), 100, color=ORANGE, alpha=0.08, lw=0
            )
    if found.found[1]:
        ax.plot(
            *100 * np.array(found.found), "o", color=BLUE, label="confounder found", clip_on=False
        )
    ax.set(xlim=(0, reach), ylim=(0, reach))
    ax.set_xlabel("% of the intervention's variance")
    ax.set_ylabel("% of the outcome's variance")
    if ax.lines:
        canvas.legend(ax)


@_plot_of(Overlap)
def overlap(found: Overlap, ax: Axes) -> None:
    """How many units had what chance of the less likely plan."""
    chances = nw.from_native(found.by_unit, eager_only=True)["chance"].to_numpy().clip(0, 1)
    edges = np.linspace(0, 1, round(2 / RARE) + 1)
    for part, colour, label in (
        (chances < RARE, ORANGE, "extrapolation"),
        (chances >= RARE, BLUE, "supported"),
    ):
        ax.hist(
            chances[part],
            edges.tolist(),
            color=colour,
            label=f"{label} ({part.sum():,})",
            rwidth=0.9,
        )
    ax.set(xlim=(0, min(1, max(0.5, chances.max()) + RARE)), ylabel="units")
    ax.set_xlabel("chance of the less likely plan")
    ax.locator_params(axis="y", integer=True)
    canvas.legend(ax)


@_plot_of(Convergence)
def convergence(found: Convergence, ax: Axes) -> None:
    """How fast a chain forgets its start, by its relaxation time."""
    if not found.relaxation:
        return _say(found, ax)
    steps = np.linspace(0, 1.5 * found.burn_in, 200)
    ax.plot(steps, np.exp(-steps / found.relaxation), color=BLUE, label="by the relaxation time")
    ax.axvspan(0, found.burn_in, color=GREY, alpha=0.15, linewidth=0, label="steps discarded")
    ax.set(xlabel="steps of the chain", ylabel="correlation with its start", xlim=0, ylim=0)
    return canvas.legend(ax)


def _say(found: Check, ax: Axes) -> None:
    text = canvas.wrapped(found.verdict, 50)
    ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes)
    ax.set_axis_off()


def _forest(ax: Axes, figures: Sequence[Figure], colours: Sequence[str]) -> None:
    for row, (figure, colour) in enumerate(zip(figures, colours, strict=False)):
        ax.hlines(row, figure.lower, figure.upper, color=colour, linewidth=2)
        ax.plot(figure.estimate, row, "o", color=colour)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.locator_params(axis="x", nbins=5)
    _name_rows(ax, [figure.label for figure in figures])


def _name_rows(ax: Axes, labels: Sequence[str]) -> None:
    ax.set_yticks(range(len(labels)), [canvas.wrapped(label, _LABEL_WIDTH) for label in labels])
    ax.set_ylim(len(labels) - 0.5, -0.5)
