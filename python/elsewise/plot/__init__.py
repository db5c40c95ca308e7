"""Plots. Each draws on `ax`, or on a new figure, and returns the `Axes`. They need matplotlib."""

from elsewise.plot.adoption import event_study
from elsewise.plot.answers import effect_by_exposure, effect_by_time, paths, survival, unit_effects
from elsewise.plot.checks import (
    calibration,
    check,
    confounding,
    convergence,
    dependence,
    gaps,
    overlap,
    placebo,
    prediction,
    sensitivity,
)
from elsewise.plot.doses import dose_response
from elsewise.plot.models import coupling, treated

__all__ = [
    "calibration",
    "check",
    "confounding",
    "convergence",
    "coupling",
    "dependence",
    "dose_response",
    "effect_by_exposure",
    "effect_by_time",
    "event_study",
    "gaps",
    "overlap",
    "paths",
    "placebo",
    "prediction",
    "sensitivity",
    "survival",
    "treated",
    "unit_effects",
]
