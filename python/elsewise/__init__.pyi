from . import plot, robust
from .correction.workflow import Correction, correct_errors
from .couplings import Graph, MaxDegree, RowBall, Sparse, Tied
from .errors import ConvergenceError
from .fitting import fit
from .model import Model
from .panel.fitting import fit_panel
from .panel.model import PanelModel
from .primitives import sample, screening_loss
from .results import Counterfactual, Effect
from .storage.files import load
from .supports import Interval, Levels, Real
from .unit_fields import Box, LowRank, Shared, SparseCombination, Subspace

__version__: str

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
