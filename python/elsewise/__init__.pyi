from . import plot, robust
from .answers.results import Counterfactual, Effect
from .api.correct_errors import Correction, correct_errors
from .api.fit import fit
from .api.fit_panel import fit_panel
from .api.model import Model
from .api.panel_model import PanelModel
from .base.errors import ConvergenceError
from .paper.primitives import sample, screening_loss
from .spec.couplings import Graph, MaxDegree, RowBall, Sparse, Tied
from .spec.families import Interval, Levels, Real
from .spec.unit_fields import Box, LowRank, Shared, SparseCombination, Subspace
from .storage.files import load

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
