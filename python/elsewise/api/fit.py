"""`fit`: from a table of one row a unit to a model."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from elsewise.answers.fitted_rows import fit_table
from elsewise.api.models import Model
from elsewise.api.tables import as_table
from elsewise.data.encoding import DeclaredSupport
from elsewise.data.options import Method, Options
from elsewise.data.roles import Roles, Selection
from elsewise.spec.conditionals import Loss
from elsewise.spec.couplings import Couplings, Sparse
from elsewise.spec.unit_fields import LowRank, UnitFields


def fit(
    data: Any,
    *,
    interventions: Selection = None,
    outcomes: Selection = None,
    covariates: Selection = None,
    proxies: Selection = None,
    condition_on: Selection = None,
    cluster: Hashable | list[Any] = None,
    weights: Hashable = None,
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
        cluster: A column, or a list of them, that groups units whose errors may be dependent.
        weights: A column of sampling weights. Neither is a covariate unless named as one.
        support: One for all columns, or `{column or group: support}`. The rest are inferred.
            An outcome may also be a `Count` or `NonNegative`.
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
    table = as_table(data)
    roles = Roles.parse(
        table,
        interventions=interventions,
        outcomes=outcomes,
        covariates=covariates,
        proxies=proxies,
        condition_on=condition_on,
        cluster=cluster,
        weights=weights,
    )
    return Model(fit_table(table, roles, support, options))
