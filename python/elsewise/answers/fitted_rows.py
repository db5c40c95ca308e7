"""What a fit of one-row units leaves behind, and the questions that it can be asked."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from elsewise.answers.coefficients import Terms
from elsewise.answers.plans import GivenPlan, one_row_plan
from elsewise.answers.units import RowUnits, outcome_columns
from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.base.caching import LocalCaches, cached_property
from elsewise.base.progress import progress
from elsewise.base.threads import serial_blas
from elsewise.data.blocks import Blocks
from elsewise.data.contrasts import Contrast
from elsewise.data.design import LEAST_UNITS, Design, count_missing, read_rows, scaled_rows
from elsewise.data.encoding import DeclaredSupport, Encoder
from elsewise.data.options import Options
from elsewise.data.plans import Plan
from elsewise.data.roles import Roles, require_exposure
from elsewise.data.rows import Rows
from elsewise.data.tables import Table
from elsewise.graphical.answers.engine import GraphicalEngine
from elsewise.graphical.answers.identification import require_assumptions, require_evidence
from elsewise.graphical.answers.log_linear import LogLinearEngine
from elsewise.graphical.answers.plausibility import require_plausible
from elsewise.graphical.causal.fitting import find_accounts, fit_directed, is_directed
from elsewise.graphical.causal.moments import Moments
from elsewise.graphical.estimate import Estimate, Parameters, pooled_conditionals
from elsewise.graphical.marginal.fitting import fit_marginal
from elsewise.graphical.marginal.hypotheses import with_covariates_given
from elsewise.graphical.missing.faint import with_faint_edges
from elsewise.graphical.missing.fitting import fit_incomplete
from elsewise.graphical.missing.imputation import impute_table
from elsewise.graphical.missing.overlap import check_overlap
from elsewise.graphical.regression.fitting import LogLinear, fit_log_linear, fit_modifiers
from elsewise.graphical.regression.shrinkage import RegressionFit
from elsewise.paper.joint_estimate import fit_joint
from elsewise.robust.bound import NOT_ROBUST
from elsewise.robust.fitting import Contamination, field_moves, screened_design
from elsewise.solve.posterior import MeasurementModel
from elsewise.spec.families import Logged, Real
from elsewise.spec.unit_fields import Shared


@dataclass(frozen=True, eq=False, repr=False)
class FittedRows(LocalCaches):
    """Where a method takes a `table`, it holds other units to answer for."""

    design: Design
    options: Options
    estimates: tuple[Estimate, ...]
    """The best fit, followed by others that the data cannot rule out."""
    table: Table
    contamination: Contamination | None = None
    """What a robust fit learned of it. `design` then holds only the rows that passed."""
    imputing: Parameters | None = None
    """Parameters with faint edges added, if those predict missing cells better."""
    legacy: bool = field(default=False, kw_only=True)
    """From a file of the first release, which keeps the answers that it gave then."""
    count: int | None = field(default=None, kw_only=True)
    """Of the table's rows, which the design counts by their weights."""
    interactions: tuple[RegressionFit, ...] = field(default=(), kw_only=True)
    """For the outcomes whose effects vary with the covariates."""
    log_linear: tuple[LogLinear, ...] = field(default=(), kw_only=True)

    @property
    def encoder(self) -> Encoder:
        return self.design.encoder

    @cached_property
    def declared(self) -> Encoder:
        """With counts and amounts on their own supports."""
        return self.encoder.with_supports(self.options.logged)

    @property
    def roles(self) -> Roles:
        return self.design.roles

    @property
    def size(self) -> int:
        """The number of units, outliers included."""
        return self.count or (self.contamination or self.design).units

    @cached_property
    def engine(self) -> GraphicalEngine:
        parts = self.design, self.estimates, self.options.seed, self.interactions
        if self.log_linear:
            return replace(LogLinearEngine.of(*parts), models=self.log_linear)
        return GraphicalEngine.of(*parts)

    @cached_property
    def measurement_model(self) -> MeasurementModel:
        """The distribution of true rows, from which missing cells are filled."""
        pooled = pooled_conditionals(self.estimates[0].parameters, self.design.supports)
        return MeasurementModel.of(pooled, self.encoder.owners, self.options.seed)

    @cached_property
    def rows(self) -> Blocks[Rows]:
        """The model's own units, with missing cells at their expected values."""
        if self.contamination or self.roles.weights is not None:
            return self._read(self.table)
        rows = self.design.rows
        return rows.map(Rows.expected, self.measurement_model) if self.design.missing else rows

    @cached_property
    def adjusted(self) -> FittedRows:
        """The same analysis on the assumption that nothing is hidden."""
        options = replace(self.options, unit_fields=Shared(), method=None)
        return fit_design(self.design, options, self.table, self.contamination)

    @cached_property
    def unscreened(self) -> FittedRows:
        """The same analysis with no row set aside."""
        support = {v.name: v.support for v in self.encoder.variables if not v.one_hot}
        return fit_table(self.table, self.roles, support, replace(self.options, robust=False))

    @cached_property
    def outliers(self) -> Booleans:
        if self.contamination is None:
            raise ValueError(NOT_ROBUST)
        return self.table.row_array((-1,), self._outliers, self.table, dtype=bool)

    @cached_property
    @serial_blas
    def terms(self) -> Terms:
        if not self.roles.causal:
            raise ValueError("A graphical model has no outcomes, so see `coupling` for its terms.")
        require_assumptions(self.design, self.options)
        return Terms.of(self.engine.coefficients(), self.encoder)

    def coupling(self) -> Floats:
        """Θ in the user's units."""
        coupling = self.estimates[0].parameters.coupling.toarray()
        coupling /= np.outer(self.encoder.scale, self.encoder.scale)
        return coupling

    @serial_blas
    def unit_fields(self) -> Floats:
        """θ_i in the user's units."""
        encoder, estimate = self.encoder, self.estimates[0]
        every = np.arange(len(encoder.columns))
        fields = np.vstack(self.rows.map(estimate.unit_fields, every).collect())
        fields -= 2 * estimate.parameters.coupling @ (encoder.centre / encoder.scale)
        fields /= encoder.scale
        fields[:, ~self.design.supports.modelled] = 0
        return fields

    def plans(self, *given: GivenPlan, table: Table | None = None) -> tuple[RowUnits, list[Plan]]:
        """Refuses plans whose effects are not identified."""
        require_assumptions(self.design, self.options)
        table, rows = self._units(table)
        units = RowUnits(
            self.engine, self.declared, self.roles, table, *scaled_rows(rows, self.roles)
        )
        interventions = self.roles.interventions
        plans = [one_row_plan(plan, interventions, self.encoder, units.table) for plan in given]
        require_evidence(self.design, self.options, self.estimates[0], plans)
        if not self.legacy and any(plan.changed for plan in plans):
            require_plausible(self.design, self.options, self.estimates)
        return units, plans

    @serial_blas
    def contrast(
        self,
        *given: GivenPlan,
        outcome: Hashable | None,
        chosen: Any = None,
        table: Table | None = None,
    ) -> tuple[RowUnits, Contrast]:
        units, (first, second) = self.plans(*given, table=table)
        inliers = units.table.keep(self.inliers, units.table) if self.contamination else None
        chosen = inliers if chosen is None else units.table.chosen_rows(chosen)
        if not (self.legacy or self.options.joint):
            units = replace(units, engine=replace(self.engine, subgroups=True, inliers=inliers))
        columns = outcome_columns(outcome, self.roles.outcomes, self.encoder)
        return units, Contrast(first, second, columns, chosen)

    @serial_blas
    def impute(self, table: Table | None) -> Any:
        if self.imputing is None:
            table, rows = self._units(table)
            if self.log_linear:
                rows = rows.map(
                    _with_expected_outcomes,
                    self.engine,
                    self.encoder.positions([*self.options.logged]),
                )
            return impute_table(table, rows, self.declared)
        best = replace(self.estimates[0], parameters=self.imputing)  # type: ignore[type-var]
        return replace(self, estimates=(best,), imputing=None).impute(table)

    def __repr__(self) -> str:
        return f"Model({self.size} units, {len(self.encoder.columns)} columns)"

    def _units(self, table: Table | None) -> tuple[Table, Blocks[Rows]]:
        if table is None:
            return self.table, self.rows
        if not table.rows:
            raise ValueError("`data` has no rows, so there is no unit to answer for.")
        if table.array is not None:
            self._check_width(len(table.names))
        return table, self._read(table)

    def _check_width(self, given: int) -> None:
        """An array's columns are known only by position, so an extra one may have moved them."""
        names = self.table.names if isinstance(self.table, Table) else self.roles.used
        widths = [name + 1 for name in names if isinstance(name, int)]
        if widths and given > max(widths):
            raise ValueError(
                f"`data` has {given} columns, but the model knows {max(widths)}. An array's "
                "columns are matched by position, so pass only those, in the order of the fit."
            )

    def _read(self, table: Table) -> Blocks[Rows]:
        _require_on_supports(table, self.declared, self.options.logged)
        rows = table.blocks().map(read_rows, self.encoder, replace(self.roles, cluster=()))
        missing = rows.sum(count_missing, self.encoder, self.roles)
        return rows.map(Rows.expected, self.measurement_model) if missing else rows

    @serial_blas
    def _outliers(self, table: Table) -> Booleans:
        assert self.contamination is not None
        loadings = self.estimates[0].parameters.loadings
        moves = field_moves(self.design, self.options.unit_fields, loadings)
        marks = table.blocks().map(self.contamination.outliers, self.encoder, moves)
        return np.concatenate(marks.collect())

    def inliers(self, table: Table) -> Booleans:
        return ~(self.outliers if table is self.table else self._outliers(table))


@serial_blas
def fit_table(table: Table, roles: Roles, support: DeclaredSupport, options: Options) -> FittedRows:
    if table.rows < LEAST_UNITS:
        raise ValueError(f"Too few units: a fit needs {LEAST_UNITS} rows, but got {table.rows}.")
    tables = table.blocks()
    support = roles.spread_over_groups(support)
    declared = support if isinstance(support, Mapping) else dict.fromkeys(roles.used, support)
    directed = [name for name in roles.outcomes.names if isinstance(declared.get(name), Logged)]
    roles = _with_exposures(table, roles, [declared[name].exposure for name in directed])
    encoder = Encoder.learn(tables, roles.used, support, directed=directed)
    logged = {v.name: v.support for v in encoder.variables if isinstance(v.support, Logged)}
    _require_on_supports(table, encoder, logged)
    options = replace(options, logged={**options.logged, **logged})
    encoder = encoder.with_supports(dict.fromkeys(logged, Real()))
    options.check(encoder, roles)
    if options.joint and roles.sampling:
        raise ValueError(
            "The joint method has no `cluster` or `weights`. Leave them out, or use the marginal "
            "method, with LowRank, Subspace or Shared."
        )
    contamination = None
    if options.robust:
        design, contamination = screened_design(tables, table.rows, encoder, roles, options)
    else:
        design = Design.of(tables, encoder, roles)
    return fit_design(with_covariates_given(design, options), options, table, contamination)


@serial_blas
def fit_design(
    design: Design, options: Options, table: Table, contamination: Contamination | None = None
) -> FittedRows:
    imputing = moments = account = None
    estimates: tuple[Estimate, ...]
    with progress("Fitting"):
        if design.missing:
            check_overlap(design, options)
        log_linear = fit_log_linear(design, options)
        if is_directed(design, options):
            moments = Moments.of(design, options.seed)
            accounts = find_accounts(moments, options)
            estimates, account = fit_directed(moments, accounts, options), accounts[0]
            design = replace(design, correlation=moments.completed.correlation)
        elif design.missing:
            estimates = fit_incomplete(design, options)
            imputing = with_faint_edges(estimates[0].parameters, design, options)
        else:
            estimates = (fit_joint if options.joint else fit_marginal)(design, options)
        interactions = fit_modifiers(design, options, moments, account)
    return FittedRows(
        design,
        options,
        estimates,
        table,
        contamination,
        imputing,
        count=table.rows if design.roles.weights is not None else None,
        interactions=interactions,
        log_linear=log_linear,
    )


def _with_exposures(table: Table, roles: Roles, exposures: list[Hashable]) -> Roles:
    """An exposure stays as observed under every plan, and so is a covariate."""
    named = [name for name in dict.fromkeys(exposures) if name is not None]
    for name in named:
        require_exposure(name, table, (*roles.dynamic, *roles.proxies))
    added = tuple(name for name in named if name not in roles.used)
    covariates = replace(roles.covariates, names=roles.covariates.names + added)
    return replace(roles, used=roles.used + added, covariates=covariates)


def _require_on_supports(table: Table, encoder: Encoder, logged: Mapping[Hashable, Logged]) -> None:
    if logged:
        table.blocks().sum(_check_logged, encoder, logged)


def _check_logged(table: Table, encoder: Encoder, logged: Mapping[Hashable, Logged]) -> int:
    for name, family in logged.items():
        encoder.encode_cells(name, cells := table.cells(name), first_row=table.first_row)
        if family.exposure is None:
            continue
        exposure = table.cells(family.exposure)
        values = exposure.values if exposure.labels is None else np.full(table.rows, np.nan)
        if (bad := ~((values > 0) | ((values == 0) & ~(cells.values > 0)))).any():
            row = int(bad.argmax())
            raise ValueError(
                f"The exposure {family.exposure!r} is {values[row]:g} in row "
                f"{table.first_row + row}. It must be a positive number, or zero where {name!r} is."
            )
    return 0


def _with_expected_outcomes(rows: Rows, engine: GraphicalEngine, columns: Integers) -> Rows:
    x, places = rows.x.copy(), [engine.laws[0].outcomes.tolist().index(t) for t in columns]
    x[:, columns] = engine.means(rows, Plan())[:, places]
    return replace(rows, x=x)
