"""What a file may hold. These names, and the fields of these classes, are the file format.

A class may move to another module, so long as its name here stays. Once a format has been
released, any change to a field, or to what one means, needs the next `FORMAT` and a migration.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

import elsewise.data.panel
import elsewise.directed.design
import elsewise.directed.estimation
import elsewise.directed.uncertainty
from elsewise.api.model import Model
from elsewise.api.panel_model import PanelModel
from elsewise.correction.findings import PosteriorEstimator
from elsewise.correction.model import CorrectedModel
from elsewise.correction.sparse import SparseEstimator
from elsewise.data.design import Design
from elsewise.data.encoding import Encoder
from elsewise.data.grid import Grid
from elsewise.data.options import Options
from elsewise.data.roles import Role, Roles
from elsewise.data.rows import Rows
from elsewise.data.timeline import Timeline
from elsewise.data.variables import Variable
from elsewise.directed.fit import Fit, NoiseSpread
from elsewise.directed.system import Order
from elsewise.graphical.estimate import Parameters
from elsewise.graphical.marginal.constrained import ClippedFields
from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.inference import MarginalEstimate, Uncertainty
from elsewise.graphical.marginal.layout import Layout
from elsewise.graphical.marginal.unit_fields import UnitStep
from elsewise.graphical.posterior import Doubt, Posterior
from elsewise.paper.joint import JointSolution
from elsewise.paper.joint_estimate import JointEstimate
from elsewise.paper.joint_units import JointUnits
from elsewise.paper.unit_minimiser import UnitOptima
from elsewise.robust.courses import Course
from elsewise.robust.fence import Fence
from elsewise.robust.fitting import Contamination
from elsewise.robust.mixture import Mixture
from elsewise.robust.panel import PanelScreen, Watch
from elsewise.robust.patterns import Binning, Regression
from elsewise.robust.screen import Rivals, Screen
from elsewise.spec import couplings, families, unit_fields
from elsewise.spec.conditionals import Conditionals
from elsewise.storage.absent import Absent

Record: TypeAlias = dict[str, Any]
"""{"class": a name in `CLASSES`, "fields": {name: packed value}}"""

FORMAT = 1

MIGRATIONS: dict[int, Callable[[list[Record], list[NDArray[Any]]], None]] = {}
"""Entry n edits the records and arrays of a file of format n into those of format n + 1."""

MODELS = (Model, PanelModel)

CLASSES: dict[str, type] = {
    "Absent": Absent,
    # Columns.
    "Encoder": Encoder,
    "Interval": families.Interval,
    "Levels": families.Levels,
    "Real": families.Real,
    "SupportTable": families.SupportTable,
    "Variable": Variable,
    # The caller's choices.
    "Box": unit_fields.Box,
    "Graph": couplings.Graph,
    "LowRank": unit_fields.LowRank,
    "MaxDegree": couplings.MaxDegree,
    "Options": Options,
    "Role": Role,
    "Roles": Roles,
    "RowBall": couplings.RowBall,
    "Shared": unit_fields.Shared,
    "Sparse": couplings.Sparse,
    "SparseCombination": unit_fields.SparseCombination,
    "Subspace": unit_fields.Subspace,
    "Tied": couplings.Tied,
    # One row a unit.
    "Conditionals": Conditionals,
    "Design": Design,
    "Doubt": Doubt,
    "Model": Model,
    "Parameters": Parameters,
    "Posterior": Posterior,
    "Rows": Rows,
    "correction.Model": CorrectedModel,
    "correction.PosteriorEstimator": PosteriorEstimator,
    "correction.SparseEstimator": SparseEstimator,
    "joint.Estimate": JointEstimate,
    "joint.Solution": JointSolution,
    "joint.UnitOptima": UnitOptima,
    "joint.Units": JointUnits,
    "marginal.ClippedFields": ClippedFields,
    "marginal.Edges": Edges,
    "marginal.Estimate": MarginalEstimate,
    "marginal.Layout": Layout,
    "marginal.Uncertainty": Uncertainty,
    "marginal.UnitStep": UnitStep,
    "robust.Binning": Binning,
    "robust.Contamination": Contamination,
    "robust.Fence": Fence,
    "robust.Mixture": Mixture,
    "robust.Regression": Regression,
    "robust.Rivals": Rivals,
    "robust.Screen": Screen,
    # Panels.
    "panel.Assignment": elsewise.directed.design.Assignment,
    "panel.Course": Course,
    "panel.Design": elsewise.directed.design.Design,
    "panel.Estimate": elsewise.directed.estimation.Estimate,
    "panel.Fit": Fit,
    "panel.Grid": Grid,
    "panel.Labels": elsewise.data.panel.Labels,
    "panel.Model": PanelModel,
    "panel.NoiseSpread": NoiseSpread,
    "panel.Order": Order,
    "panel.Panel": elsewise.data.panel.Panel,
    "panel.Roles": elsewise.data.panel.Roles,
    "panel.Screen": PanelScreen,
    "panel.Timeline": Timeline,
    "panel.Uncertainty": elsewise.directed.uncertainty.Uncertainty,
    "panel.Watch": Watch,
}

PER_UNIT: dict[type, tuple[str, ...]] = {
    CorrectedModel: ("table", "clean_mask"),
    Design: ("rows",),
    JointSolution: ("units",),
    Model: ("table",),
    PanelModel: ("panel",),
}
"""The fields that `keep_data=False` leaves out."""
