"""`correct_errors`: from a table with errors in its covariates to their estimates and a model."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from elsewise.answers.fitted_rows import FittedRows, fit_design
from elsewise.api.models import Model
from elsewise.api.tables import as_table
from elsewise.base.arguments import count
from elsewise.base.arrays import Floats
from elsewise.base.progress import progress
from elsewise.base.threads import serial_blas
from elsewise.correction.findings import Findings, PosteriorEstimator
from elsewise.correction.law import learn_law
from elsewise.correction.model import CorrectedRows
from elsewise.correction.records import Clean, Reader, Records
from elsewise.correction.scales import Scales
from elsewise.correction.sparse import SparseEstimator, require_searchable
from elsewise.correction.tables import corrected_table
from elsewise.correction.together import fit_interactions, learn_together
from elsewise.data.blocks import Blocks
from elsewise.data.design import LEAST_UNITS, Design
from elsewise.data.encoding import DeclaredSupport, Encoder
from elsewise.data.options import Method, Options
from elsewise.data.roles import Roles, Selection
from elsewise.data.rows import Rows
from elsewise.data.tables import Table
from elsewise.spec.conditionals import Loss
from elsewise.spec.couplings import Couplings, Sparse
from elsewise.spec.unit_fields import Shared, UnitFields

_SHARED = Shared()


@dataclass(frozen=True, eq=False, repr=False)
class Correction:
    """What `correct_errors` returns. Arrays are (units, covariates), and zero for clean units."""

    errors: Floats
    """Expected recorded less true value. For an unordered category, the chance of an error."""
    probability: Floats
    """The chance that a cell is wrong. The sparse estimator says only 0 or 1."""
    covariates: tuple[Hashable, ...]
    model: Model
    corrected: Any
    """The table, in its own type, with expected true values, or the most probable levels."""

    def __repr__(self) -> str:
        units, covariates = self.errors.shape
        wrong = int((self.probability > 0.5).sum())
        return f"Correction({units} units, {covariates} covariates, {wrong} cells likely wrong)"


@serial_blas
def correct_errors(
    data: Any,
    *,
    covariates: Selection = None,
    clean: Any = None,
    estimator: Literal["posterior", "sparse"] = "posterior",
    max_errors: int | None = None,
    interventions: Selection = None,
    outcomes: Selection = None,
    proxies: Selection = None,
    condition_on: Selection = None,
    support: DeclaredSupport = None,
    unit_fields: UnitFields = _SHARED,
    couplings: Couplings = Sparse(),
    diagonal: bool = True,
    loss: Loss = "pseudolikelihood",
    method: Method | None = None,
    robust: bool | float = False,
    seed: int = 0,
) -> Correction:
    """Finds wrongly recorded covariates, from how ill they fit the rest of their unit's row.

    Args:
        data: A 2-D array or a pandas, Polars or PyArrow table, with one row a unit.
        covariates: The columns that may be wrong, even to outside their supports. By default, all
            that have no other role. With no interventions named, the other columns count as right
            and help; with them, a column that has no role is left out, as in `fit`.
        clean: A mask, or a column, marking units known to have no error. The model is fitted to
            those. With None, the model and the errors are learned together.
        estimator: "posterior" learns how often errors occur and how large they are. "sparse" is
            the paper's minimiser of eq. (17), with each error within half its support's width.
        max_errors: The most errors that "sparse" may find in a unit.

    The other arguments are those of `fit`, except that unit fields are `Shared()` by default.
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
    known = Clean.parse(clean, table)
    most = _check_estimator(estimator, max_errors, known, options)
    roles, fallible = _roles(
        table,
        known,
        covariates,
        interventions=interventions,
        outcomes=outcomes,
        proxies=proxies,
        condition_on=condition_on,
    )
    tables = table.blocks()
    fitted = tables.map(known.select) if known.known else tables
    _require_units(units := fitted.sum(_count_rows), known)
    encoder = Encoder.learn(fitted, roles.used, roles.spread_over_groups(support))
    if not known.known:
        scales = Scales.learn(encoder, tables, fallible, units)
        encoder = scales.encoder
    options.check(encoder, roles)
    reader = Reader(encoder, fallible, known)
    records = tables.map(reader.read)
    with progress("Correcting", unit="rounds"):
        if known.known:
            design = Design.of_rows(records.map(Records.clean_rows), encoder, roles)
            if most:
                require_searchable(design, reader, most)
            plain = fit_design(design, options, table)
            estimates, interactions = plain.estimates, plain.interactions
            finder = _stage_two(plain, records.map(Records.suspect_rows), reader, most)
        else:
            design, estimates, finder = learn_together(records, reader, scales, roles, options)
            interactions = fit_interactions(design, options)
        model = CorrectedRows(
            *(design, options, estimates, table),
            interactions=interactions,
            fallible=fallible,
            estimator=finder,
            clean_column=known.column,
            clean_mask=known.mask,
        )
        return _gather(model, reader)


def _stage_two(
    model: FittedRows, suspects: Blocks[Rows], reader: Reader, most: int | None
) -> PosteriorEstimator | SparseEstimator:
    if most:
        return SparseEstimator.of(model.estimates[0].parameters, model.design, reader, most)
    return PosteriorEstimator(
        learn_law(model.design, model.measurement_model, suspects, reader.covariates)
    )


def _gather(model: CorrectedRows, reader: Reader) -> Correction:
    findings, names = model.findings, reader.covariates
    table, shape = model.table, (-1, len(names))
    types = {n: None if reader.encoder.variable(n).support.discrete else float for n in names}
    return Correction(
        table.row_array(shape, _errors, findings, reader),
        table.row_array(shape, _chances, findings),
        names,
        Model(model),
        table.rewritten(types, _corrected, table, findings, reader),
    )


def _errors(findings: Blocks[Findings], reader: Reader) -> Floats:
    variables = map(reader.encoder.variable, reader.covariates)
    scale = [1 if variable.one_hot else variable.deviations[0] for variable in variables]
    return np.vstack([block.errors for block in findings.collect()]) * scale


def _chances(findings: Blocks[Findings]) -> Floats:
    return np.vstack([block.chance for block in findings.collect()])


def _corrected(table: Table, findings: Blocks[Findings], reader: Reader) -> Any:
    corrected = np.vstack([block.corrected for block in findings.collect()])
    return corrected_table(table, reader, corrected, _chances(findings) > 0)


def _roles(
    table: Table, clean: Clean, covariates: Selection, **others: Any
) -> tuple[Roles, tuple[Hashable, ...]]:
    """The roles, and the covariates that may be wrong."""
    roles = Roles.parse(table, covariates=covariates, **others)
    fallible = tuple(name for name in roles.covariates.names if name != clean.column)
    named = roles.used if covariates is not None else ()
    if clean.column in (*named, *roles.interventions.names, *roles.outcomes.names):
        raise ValueError(f"Column {clean.column!r} marks the clean units, so it can have no role.")
    if not fallible:
        raise ValueError("There is no covariate to correct. Name at least one in `covariates`.")
    if given := [name for name in fallible if name in roles.conditioning]:
        raise ValueError(
            f"Covariate {given[0]!r} is in `condition_on`, so the model cannot tell when it is "
            "wrong. Take it out of one of the two lists."
        )
    used = tuple(n for n in (roles.used if roles.causal else table.names) if n != clean.column)
    helpers = tuple(name for name in used if name not in roles.used)
    return replace(
        roles, used=used, covariates=replace(roles.covariates, names=fallible + helpers)
    ), fallible


def _check_estimator(
    estimator: str, max_errors: int | None, clean: Clean, options: Options
) -> int | None:
    """The sparse estimator's most errors a unit, or None for the posterior."""
    if estimator not in ("posterior", "sparse"):
        raise ValueError(f'`estimator` must be "posterior" or "sparse", but got {estimator!r}.')
    if options.joint or options.robust:
        refused = "the joint method" if options.joint else "robust=True"
        raise ValueError(
            f"correct_errors cannot work with {refused}: it needs one distribution for all rows. "
            "Use the default method, and mark the units you trust as `clean`."
        )
    if estimator == "posterior":
        if max_errors is not None:
            raise ValueError(
                '`max_errors` is for estimator="sparse". The posterior learns how many there are.'
            )
        return None
    if max_errors is None or not clean.known or not isinstance(options.unit_fields, Shared):
        raise ValueError(
            'estimator="sparse" needs `max_errors`, `clean` units and Shared() unit fields. '
            'Give those, or use estimator="posterior".'
        )
    return count("max_errors", max_errors, least=1)


def _require_units(units: int, clean: Clean) -> None:
    if units < LEAST_UNITS:
        kind, advice = ("clean ", " Mark more, or pass clean=None.") if clean.known else ("", "")
        raise ValueError(
            f"Too few {kind}units: a fit needs {LEAST_UNITS}, but got {units}.{advice}"
        )


def _count_rows(table: Table) -> int:
    return table.rows
