"""The description of a fitted model of one row a unit."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, get_args

import numpy as np

from elsewise.answers.fitted_rows import FittedRows
from elsewise.base.absent import Absent
from elsewise.correction.findings import PosteriorEstimator
from elsewise.correction.model import CorrectedRows
from elsewise.correction.records import Clean, Reader, Records
from elsewise.correction.sparse import SparseEstimator
from elsewise.data.blocks import Blocks
from elsewise.data.design import Design, read_rows, weighed_rows
from elsewise.data.options import Options
from elsewise.data.roles import Role, Roles
from elsewise.data.rows import Rows
from elsewise.data.tables import Table
from elsewise.graphical.causal.equations import Equations
from elsewise.graphical.causal.estimate import DirectedEstimate
from elsewise.graphical.estimate import Estimate, Parameters
from elsewise.graphical.marginal.constrained import ClippedFields
from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.inference import MarginalEstimate, SandwichCovariance
from elsewise.graphical.marginal.layout import Layout
from elsewise.graphical.marginal.unit_fields import UnitStep
from elsewise.graphical.regression.fitting import LogLinear
from elsewise.graphical.regression.model import Regression
from elsewise.graphical.regression.noise import Noise
from elsewise.graphical.regression.predictors import Predictors, Terms
from elsewise.graphical.regression.shrinkage import RegressionFit
from elsewise.paper.joint import JointSolution
from elsewise.paper.joint_estimate import JointEstimate, joint_units
from elsewise.paper.unit_minimiser import UnitOptima
from elsewise.robust.fitting import Contamination, kept_rows
from elsewise.spec.couplings import Couplings
from elsewise.spec.families import Real, SupportTable
from elsewise.spec.unit_fields import UnitFields
from elsewise.storage.sections import Description, Each, Fields, OneOf
from elsewise.storage.shared import ENCODER, FAMILY, SCREEN, is_held

_ROLE = Fields(Role, "names groups")
_ROLES = Fields(
    Roles,
    "used proxies conditioning",
    given="unit time",
    optional="cluster weights strata anticipation states responding",
    interventions=_ROLE,
    outcomes=_ROLE,
    covariates=_ROLE,
)
_OPTIONS = Fields(
    Options,
    "diagonal loss method seed robust",
    given="logged",
    unit_fields=OneOf.public(*get_args(UnitFields)),
    couplings=OneOf.public(*get_args(Couplings)),
)
_MOMENTS = Fields(Design, "units correlation variety missing", given="encoder roles rows")
_CONTAMINATION = Fields(Contamination, "units set_aside", screen=SCREEN)
_PARAMETERS = Fields(Parameters, "field coupling table_weights loadings")
_EDGES = Fields(Edges, "t u label weight names")
_COVARIANCE = Fields(SandwichCovariance, "matrix scale null_space", optional="freedom")
_DIRECTED = Fields(
    DirectedEstimate,
    "notes",
    equations=Fields(
        Equations, "outcomes coefficients left right bread", terms=_EDGES, pairs=_EDGES
    ),
    parameters=_PARAMETERS,
    covariance=_COVARIANCE,
)
_TERMS = Fields(Terms, "matrix sites")
_REGRESSION = Fields(
    RegressionFit,
    "additive covariance freedom additive_covariance",
    regression=Fields(
        Regression,
        "outcomes link coefficients frailty",
        response=_TERMS,
        predictors=Fields(
            Predictors,
            "means",
            causes=_TERMS,
            controls=_TERMS,
            treatments=_TERMS,
            modifiers=_TERMS,
            bends=_TERMS,
        ),
    ),
)
_LOG_LINEAR = Fields(LogLinear, "unit", fits=Each(_REGRESSION), noise=Fields(Noise, "shape gate"))
_JOINT = Fields(JointSolution, "coupling table_weights loss", given="units")


def describe_rows(fitted: FittedRows, *, keep_data: bool) -> tuple[Description, Description | None]:
    """The model, and its data if that is kept."""
    design = fitted.design
    saved = {
        "encoder": ENCODER.describe(design.encoder),
        "roles": _ROLES.describe(design.roles),
        "options": _OPTIONS.describe(fitted.options),
        "moments": _MOMENTS.describe(design),
        "fits": [_describe_fit(estimate) for estimate in fitted.estimates],
        "imputing": _PARAMETERS.describe(fitted.imputing),
        "interactions": Each(_REGRESSION).describe(fitted.interactions),
        "log_linear": Each(_LOG_LINEAR).describe(fitted.log_linear),
        "logged": [[name, FAMILY.describe(each)] for name, each in fitted.options.logged.items()],
        "legacy": fitted.legacy,
        "units": fitted.size,
        "contamination": _CONTAMINATION.describe(fitted.contamination),
        "correction": _describe_correction(fitted) if isinstance(fitted, CorrectedRows) else None,
    }
    return saved, _describe_data(fitted) if keep_data and is_held(fitted.table) else None


def restore_rows(saved: Description, data: Description | None) -> Any:
    encoder = ENCODER.restore(saved["encoder"])
    roles = _ROLES.restore(saved["roles"], unit=(), time=None)
    logged = {name: FAMILY.restore(family) for name, family in saved.get("logged", ())}
    options = _OPTIONS.restore(saved["options"], logged=logged)
    contamination, correction = _CONTAMINATION.restore(saved["contamination"]), saved["correction"]
    table: Any = Absent()
    rows: Any = Absent()
    if data is not None:
        table = Table(data["table"])
        if "draws" in data:
            rows = Blocks(
                [Rows(each["x"], each["keys"], each["weights"]) for each in data["draws"]]
            )
        elif correction:
            clean = Clean(data["clean"], correction["clean_column"])
            reader = Reader(encoder, correction["covariates"], clean)
            rows = table.blocks().map(reader.read).map(Records.clean_rows)
        elif contamination:
            rows = table.blocks().map(kept_rows, encoder, roles, contamination.screen)
        else:
            rows = table.blocks().map(read_rows, encoder, roles)
        rows = weighed_rows(rows, roles)
    design = _MOMENTS.restore(saved["moments"], encoder=encoder, roles=roles, rows=rows)
    estimates = tuple(_restore_fit(fit, design, options, data) for fit in saved["fits"])
    imputing = _PARAMETERS.restore(saved["imputing"])
    legacy = saved.get("legacy", True)
    fitted = FittedRows(
        design,
        options,
        estimates,
        table,
        contamination,
        imputing,
        legacy=legacy,
        count=saved.get("units"),
        interactions=Each(_REGRESSION).restore(saved.get("interactions", ())),
        log_linear=Each(_LOG_LINEAR).restore(saved.get("log_linear", ())),
    )
    return _restore_correction(correction, fitted, data) if correction else fitted


def _describe_data(fitted: FittedRows) -> Description:
    """The table, and whatever else the fit found for each unit that the table cannot give."""
    data, best = {"table": fitted.table.contents}, fitted.estimates[0]
    if isinstance(fitted, CorrectedRows):
        data["clean"] = fitted.clean_mask
        if fitted.clean_mask is None and fitted.clean_column is None:
            blocks = fitted.design.rows.collect()
            data["draws"] = [{"x": b.x, "keys": b.keys, "weights": b.weights} for b in blocks]
    if isinstance(best, JointEstimate):
        optima = [units.reached for units in best.solution.units.collect()]
        ranks = np.argsort(np.concatenate(_by_key(fitted.design)))
        data["unit_fields"] = {
            key: None if parts[0] is None else np.concatenate(parts)[ranks]
            for key in ("fields", "losses", "chosen")
            for parts in [[getattr(each, key) for each in optima]]
        }
    return data


def _by_key(design: Design) -> list[Any]:
    """For each block, the numbers of its rows in the order that the joint method holds them."""
    keys = [rows.keys for rows in design.rows.collect()]
    starts = np.cumsum([0, *map(len, keys)])
    return [start + np.argsort(each) for start, each in zip(starts, keys, strict=False)]


def _describe_fit(estimate: Estimate) -> Description:
    if isinstance(estimate, JointEstimate):
        return {"kind": "joint"} | _JOINT.describe(estimate.solution)
    if isinstance(estimate, DirectedEstimate):
        return {"kind": "directed"} | _DIRECTED.describe(estimate)
    if isinstance(estimate, ClippedFields):
        return _describe_fit(estimate.inner) | {"field_bounds": (estimate.low, estimate.high)}
    assert isinstance(estimate, MarginalEstimate)
    layout, step = estimate.layout, estimate.unit_step
    return {
        "kind": "marginal",
        "parameters": _PARAMETERS.describe(estimate.parameters),
        "terms": {
            "modelled": layout.supports.modelled,
            "gaussian": layout.supports.gaussian,
            "diagonal": layout.diagonal,
            "basis": layout.basis,
            "rank": layout.rank,
            "edges": _EDGES.describe(layout.edges),
        },
        "coefficients": {name: estimate.point[span] for name, span in layout.spans.items()},
        "covariance": _COVARIANCE.describe(estimate.covariance),
        "unit_precision": step and step.precision,
        "field_bounds": None,
        "notes": estimate.notes,
    }


def _restore_fit(
    saved: Description, design: Design, options: Options, data: Description | None
) -> Estimate:
    rest = {key: part for key, part in saved.items() if key != "kind"}
    if saved["kind"] == "directed":
        return _DIRECTED.restore(rest)
    if saved["kind"] == "joint":
        units = Absent() if data is None else _restore_units(data["unit_fields"], design)
        return JointEstimate(design, options, _JOINT.restore(rest, units=units))
    terms, coefficients = saved["terms"], saved["coefficients"]
    columns = zip(design.encoder.supports, terms["modelled"], terms["gaussian"], strict=True)
    supports = [Real() if real else own if modelled else None for own, modelled, real in columns]
    edges = _EDGES.restore(terms["edges"])
    layout = Layout(
        SupportTable.of(supports), terms["diagonal"], terms["basis"], terms["rank"], edges
    )
    lengths = [(name, len(values)) for name, values in coefficients.items()]
    if lengths != [(name, span.stop - span.start) for name, span in layout.spans.items()]:
        raise ValueError("its coefficients do not match its terms")
    parameters, precision = _PARAMETERS.restore(saved["parameters"]), saved["unit_precision"]
    estimate = MarginalEstimate(
        layout,
        np.concatenate(list(coefficients.values())),
        parameters,
        None if precision is None else UnitStep.of(design.supports, parameters, precision),
        _COVARIANCE.restore(saved["covariance"]),
        saved["notes"],
    )
    bounds = saved["field_bounds"]
    return ClippedFields(estimate, parameters, *bounds) if bounds else estimate


def _restore_units(saved: Description, design: Design) -> Any:
    blocks = []
    for units, rows in zip(joint_units(design).collect(), _by_key(design), strict=True):
        parts = {key: None if part is None else part[rows] for key, part in saved.items()}
        blocks.append(replace(units, optima=UnitOptima(**parts)))  # type: ignore[arg-type]
    return Blocks(blocks)


def _describe_correction(fitted: CorrectedRows) -> Description:
    saved = {"covariates": fitted.fallible, "clean_column": fitted.clean_column}
    if isinstance(fitted.estimator, SparseEstimator):
        return saved | {"kind": "sparse", "max_errors": fitted.estimator.most}
    law = fitted.estimator.model
    return saved | {"kind": "posterior", "rates": law.rates, "sizes": law.sizes, "tails": law.tails}


def _restore_correction(saved: Description, plain: FittedRows, data: Description | None) -> Any:
    estimator: PosteriorEstimator | SparseEstimator
    if saved["kind"] == "sparse":
        reader = Reader(plain.design.encoder, saved["covariates"], Clean())
        parameters = plain.estimates[0].parameters
        estimator = SparseEstimator.of(parameters, plain.design, reader, saved["max_errors"])
    else:
        law = {key: saved[key] for key in ("rates", "sizes", "tails")}
        estimator = PosteriorEstimator(replace(plain.measurement_model, **law))
    mask: Any = Absent() if data is None else data["clean"]
    return CorrectedRows(
        *(plain.design, plain.options, plain.estimates, plain.table),
        fallible=saved["covariates"],
        estimator=estimator,
        clean_column=saved["clean_column"],
        clean_mask=mask,
        legacy=plain.legacy,
        interactions=plain.interactions,
    )
