"""Unit-level counterfactuals under hidden confounding."""

from elsewise import plot, robust
from elsewise.correction.workflow import Correction, correct_errors
from elsewise.couplings import Graph, MaxDegree, RowBall, Sparse, Tied
from elsewise.errors import ConvergenceError
from elsewise.fitting import fit
from elsewise.model import Model
from elsewise.panel.fitting import fit_panel
from elsewise.panel.model import PanelModel
from elsewise.primitives import sample, screening_loss
from elsewise.results import Counterfactual, Effect
from elsewise.storage.files import load
from elsewise.supports import Interval, Levels, Real
from elsewise.unit_fields import Box, LowRank, Shared, SparseCombination, Subspace

__version__ = "0.1.0"

__all__ = [
    "Box",
    "ConvergenceError",
    "Correction",
    "Counterfactual",
    "Effect",
    "Graph",
    "Interval",
    "Levels",
    "LowRank",
    "MaxDegree",
    "Model",
    "PanelModel",
    "Real",
    "RowBall",
    "Shared",
    "Sparse",
    "SparseCombination",
    "Subspace",
    "Tied",
    "correct_errors",
    "fit",
    "fit_panel",
    "load",
    "plot",
    "robust",
    "sample",
    "screening_loss",
]
