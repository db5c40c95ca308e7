"""`fit`: from a table of one row a unit to a model."""

from __future__ import annotations

from typing import Any

from elsewise.api.model import Model
from elsewise.base.progress import progress
from elsewise.base.threads import serial_blas
from elsewise.data.blocks import split_table
from elsewise.data.design import LEAST_UNITS, Design
from elsewise.data.encoding import DeclaredSupport, Encoder
from elsewise.data.options import Method, Options
from elsewise.data.roles import Roles, Selection
from elsewise.data.tables import Table
from elsewise.graphical.marginal.fitting import fit_marginal
from elsewise.graphical.marginal.hypotheses import with_covariates_given
from elsewise.graphical.missing.faint import with_faint_edges
from elsewise.graphical.missing.fitting import fit_incomplete
from elsewise.paper.joint_estimate import fit_joint
from elsewise.robust.fitting import Contamination, screened_design
from elsewise.spec.conditionals import Loss
from elsewise.spec.couplings import Couplings, Sparse
from elsewise.spec.unit_fields import LowRank, UnitFields


@serial_blas
def fit(
    data: Any,
    *,
    interventions: Selection = None,
    outcomes: Selection = None,
    covariates: Selection = None,
    proxies: Selection = None,
    condition_on: Selection = None,
    support: DeclaredSupport = None,
    unit_fields: UnitFields = LowRank(),
    couplings: Couplings = Sparse(),
    diagonal: bool = True,
    loss: Loss = "pseudolikelihood",
    method: Method | None = None,
    robust: bool | float = False,
    seed: int = 0,
) -> Model:
    """Fits the density exp(θ_i·x + xᵀΘx) to a table with one row x for each unit i.

    No outcome may cause an intervention. Where one might, use `fit_panel`.

    Args:
        data: A 2-D array, whose columns are named 0 to p − 1, or a pandas, Polars, PyArrow or
            Dask table. Cells may be missing, if why they are depends only on what is observed.
        interventions: Columns, or `{name: columns}` for a variable measured at several sites.
        outcomes: Likewise. With neither, the result is a graphical model.
        covariates: Likewise. By default, every other column.
        proxies: Two or more columns that reflect the confounder and act on nothing.
        condition_on: Columns taken as given, with no conditional of their own.
        support: One for all columns, or `{column or group: support}`. The rest are inferred.
        unit_fields: The set that θ_i lies in.
        couplings: The set that Θ lies in, off its diagonal.
        diagonal: Whether Θ has a diagonal.
        loss: "pseudolikelihood", or the paper's "screening".
        method: "marginal" integrates θ_i out, and "joint" minimises over every θ_i. The default
            is marginal wherever `unit_fields` has a marginal form.
        robust: Whether to set contaminated rows aside, or an upper bound on their share.
        seed: Fixes the random numbers behind the model's answers.
    """
    options = Options(
        unit_fields=unit_fields,
        couplings=couplings,
        diagonal=diagonal,
        loss=loss,
        method=method,
        robust=robust,
        seed=seed,
    )
    table = Table.kept(data)
    roles = Roles.parse(
        table,
        interventions=interventions,
        outcomes=outcomes,
        covariates=covariates,
        proxies=proxies,
        condition_on=condition_on,
    )
    if table.rows < LEAST_UNITS:
        raise ValueError(f"Too few units: a fit needs {LEAST_UNITS} rows, but got {table.rows}.")
    tables = split_table(table)
    encoder = Encoder.learn(tables, roles.used, roles.spread_over_groups(support))
    options.check(encoder, roles)
    if robust:
        design, contamination = screened_design(tables, table.rows, encoder, roles, options)
        return fit_design(design, options, table, contamination)
    design = with_covariates_given(Design.of(tables, encoder, roles), options)
    return fit_design(design, options, table)


@serial_blas
def fit_design(
    design: Design, options: Options, table: Table, contamination: Contamination | None = None
) -> Model:
    imputing = None
    with progress("Fitting"):
        if design.missing:
            estimates = fit_incomplete(design, options)
            imputing = with_faint_edges(estimates[0].parameters, design, options)
        else:
            estimates = (fit_joint if options.joint else fit_marginal)(design, options)
    return Model(design, options, estimates, table, contamination, imputing)
