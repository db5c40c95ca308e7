"""Plots of the checks. Each takes what `diagnose` returns, or the one check."""

from __future__ import annotations

from elsewise.report import canvas
from elsewise.report.canvas import Axes
from elsewise.report.diagnostics.check import Check
from elsewise.report.diagnostics.confounding import Confounding, Sensitivity
from elsewise.report.diagnostics.convergence import Convergence
from elsewise.report.diagnostics.dependence import Dependence
from elsewise.report.diagnostics.diagnosis import Diagnosis
from elsewise.report.diagnostics.gaps import Gaps
from elsewise.report.diagnostics.overlap import Overlap
from elsewise.report.diagnostics.placebo import Placebo
from elsewise.report.diagnostics.prediction import Calibration, Prediction


def check(checked: Check, ax: Axes | None = None) -> Axes:
    """The plot that belongs to any one check."""
    canvas.require(checked, Check, "an attribute of `diagnose()`")
    return checked.plot(ax)


def placebo(checked: Diagnosis | Check, ax: Axes | None = None) -> Axes:
    """Each effect that should be zero, with its 95% interval."""
    return _plot("placebo", Placebo, checked, ax)


def prediction(checked: Diagnosis | Check, ax: Axes | None = None) -> Axes:
    """The error on held-out outcomes, beside that of each baseline."""
    return _plot("prediction", Prediction, checked, ax)


def calibration(checked: Diagnosis | Check, ax: Axes | None = None) -> Axes:
    """The share of held-out outcomes inside each predictive interval."""
    return _plot("calibration", Calibration, checked, ax)


def dependence(checked: Diagnosis | Check, ax: Axes | None = None) -> Axes:
    """The residuals' correlations, with intervals that hold jointly."""
    return _plot("dependence", Dependence, checked, ax)


def confounding(checked: Diagnosis | Check, ax: Axes | None = None) -> Axes:
    """The effect with nothing hidden, by the model, and by an estimator with other assumptions."""
    return _plot("confounding", Confounding, checked, ax)


def sensitivity(checked: Diagnosis | Check, ax: Axes | None = None) -> Axes:
    """The strengths at which a missed confounder would erase the effect."""
    return _plot("sensitivity", Sensitivity, checked, ax)


def overlap(checked: Diagnosis | Check, ax: Axes | None = None) -> Axes:
    """How many units had what chance of the less likely plan."""
    return _plot("overlap", Overlap, checked, ax)


def convergence(checked: Diagnosis | Check, ax: Axes | None = None) -> Axes:
    """How fast a chain forgets its start, by its relaxation time."""
    return _plot("convergence", Convergence, checked, ax)


def gaps(checked: Diagnosis | Check, ax: Axes | None = None) -> Axes:
    """One treated unit's gap from its what-if, among every donor's placebo gap."""
    return _plot("gaps", Gaps, checked, ax)


def _plot(name: str, kind: type[Check], checked: Diagnosis | Check, ax: Axes | None) -> Axes:
    found = getattr(checked, name) if isinstance(checked, Diagnosis) else checked
    if getattr(found, "title", None) != kind.title:  # A skipped check has only its title to tell.
        canvas.require(found, kind, f"`diagnose()`, or its `{name}`,")
    return found.plot(ax)
