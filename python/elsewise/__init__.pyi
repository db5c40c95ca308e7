from . import datasets, plot, robust
from .answers.estimates import Estimate
from .api.correct_errors import Correction, correct_errors
from .api.fit import fit
from .api.fit_panel import fit_panel
from .api.models import Model, PanelModel, load
from .api.results import Counterfactual, Effect, EventStudy, PanelEffect
from .base.errors import ConvergenceError
from .data.rules import Past
from .paper.primitives import sample, screening_loss
from .report.diagnostics.check import Check
from .report.diagnostics.diagnosis import Diagnosis
from .spec.couplings import Graph, MaxDegree, RowBall, Sparse, Tied
from .spec.families import Count, Event, Interval, Levels, NonNegative, Real
from .spec.unit_fields import Box, LowRank, Shared, SparseCombination, Subspace

__version__: str

__all__ = [
    "Box",
    "Check",
    "ConvergenceError",
    "Correction",
    "Count",
    "Counterfactual",
    "Diagnosis",
    "Effect",
    "Estimate",
    "Event",
    "EventStudy",
    "Graph",
    "Interval",
    "Levels",
    "LowRank",
    "MaxDegree",
    "Model",
    "NonNegative",
    "PanelEffect",
    "PanelModel",
    "Past",
    "Real",
    "RowBall",
    "Shared",
    "Sparse",
    "SparseCombination",
    "Subspace",
    "Tied",
    "correct_errors",
    "datasets",
    "fit",
    "fit_panel",
    "load",
    "plot",
    "robust",
    "sample",
    "screening_loss",
]
