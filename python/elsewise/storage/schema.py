"""What a file may hold. These names, and the fields of these classes, are the file format.

A class may move to another module, so long as its name here stays. Once a format has been
released, any change to a field, or to what one means, needs the next `FORMAT` and a migration.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

import elsewise.panel.design
import elsewise.panel.estimation
import elsewise.panel.reading
import elsewise.panel.uncertainty
from elsewise import couplings, supports, unit_fields
from elsewise.correction.findings import PosteriorEstimator
from elsewise.correction.model import CorrectedModel
from elsewise.correction.sparse import SparseEstimator
from elsewise.design import Design
from elsewise.encoding import Encoder
from elsewise.estimate import Parameters
from elsewise.joint import JointSolution
from elsewise.joint_estimate import JointEstimate
from elsewise.joint_units import JointUnits
from elsewise.kernel import Conditionals
from elsewise.marginal.constrained import ClippedFields
from elsewise.marginal.edges import Edges
from elsewise.marginal.inference import MarginalEstimate, Uncertainty
from elsewise.marginal.layout import Layout
from elsewise.marginal.unit_fields import UnitStep
from elsewise.model import Model
from elsewise.options import Options
from elsewise.panel.fit import Fit, NoiseSpread
from elsewise.panel.grid import Grid
from elsewise.panel.model import PanelModel
from elsewise.panel.system import Order
from elsewise.panel.timeline import Timeline
from elsewise.posterior import Doubt, Posterior
from elsewise.robust.courses import Course
from elsewise.robust.fence import Fence
from elsewise.robust.fitting import Contamination
from elsewise.robust.mixture import Mixture
from elsewise.robust.panel import PanelScreen, Watch
from elsewise.robust.patterns import Binning, Regression
from elsewise.robust.screen import Rivals, Screen
from elsewise.roles import Role, Roles
from elsewise.rows import Rows
from elsewise.storage.absent import Absent
from elsewise.unit_minimiser import UnitOptima
from elsewise.variables import Variable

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
    "Interval": supports.Interval,
    "Levels": supports.Levels,
    "Real": supports.Real,
    "SupportTable": supports.SupportTable,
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
    "panel.Assignment": elsewise.panel.design.Assignment,
    "panel.Course": Course,
    "panel.Design": elsewise.panel.design.Design,
    "panel.Estimate": elsewise.panel.estimation.Estimate,
    "panel.Fit": Fit,
    "panel.Grid": Grid,
    "panel.Labels": elsewise.panel.reading.Labels,
    "panel.Model": PanelModel,
    "panel.NoiseSpread": NoiseSpread,
    "panel.Order": Order,
    "panel.Panel": elsewise.panel.reading.Panel,
    "panel.Roles": elsewise.panel.reading.Roles,
    "panel.Screen": PanelScreen,
    "panel.Timeline": Timeline,
    "panel.Uncertainty": elsewise.panel.uncertainty.Uncertainty,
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
