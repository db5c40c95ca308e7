"""A fitted model of one-row units."""

from __future__ import annotations

import os
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.answers.contrast import Contrast, UnitEffect
from elsewise.answers.identification import require_assumptions, require_evidence
from elsewise.answers.outcomes import OutcomeLaw
from elsewise.answers.plans import GivenPlan, Plan
from elsewise.answers.results import CachesLazily, Counterfactual, Effect, Text
from elsewise.answers.whatif import UnitCounterfactual
from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.base.progress import progress
from elsewise.base.threads import serial_blas
from elsewise.data.alignment import chosen_rows
from elsewise.data.blocks import Blocks, split_table
from elsewise.data.design import Design, count_missing, encode_rows
from elsewise.data.encoding import Encoder
from elsewise.data.options import Options
from elsewise.data.roles import Roles
from elsewise.data.rows import Rows
from elsewise.data.tables import Table, on_dask, require_in_memory, suggestion
from elsewise.graphical.estimate import Estimate, Parameters
from elsewise.graphical.missing.imputation import impute_table
from elsewise.graphical.posterior import Posterior, pooled_conditionals
from elsewise.report.diagnostics.one_row import OneRowSubject
from elsewise.report.diagnostics.report import Diagnosis
from elsewise.report.notebook import model_html
from elsewise.report.summary import summarise
from elsewise.robust.bound import NOT_ROBUST
from elsewise.robust.fitting import Contamination, field_moves
from elsewise.robust.width import width

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Model(CachesLazily):
    """What `fit` returns. Unit i's row has the density exp(θ_i·x + xᵀΘx), up to a constant."""

    design: Design
    options: Options
    estimates: tuple[Estimate, ...]
    """The best fit, followed by others that the data cannot rule out."""
    table: Table
    contamination: Contamination | None = None
    """What a robust fit learned of it. `design` then holds only the rows that passed."""
    imputing: Parameters | None = None
    """Parameters with faint edges added, if those predict missing cells better."""

    @property
    def encoder(self) -> Encoder:
        return self.design.encoder

    @property
    def roles(self) -> Roles:
        return self.design.roles

    @property
    def columns(self) -> list[Hashable]:
        """The names along every axis of length p. A category has one a label, bar the first."""
        return list(self.encoder.columns)

    @cached_property
    def coupling(self) -> Floats:
        """Θ, of shape (p, p), in the user's units."""
        coupling = self.estimates[0].parameters.coupling.toarray()
        coupling /= np.outer(self.encoder.scale, self.encoder.scale)
        return coupling

    @cached_property
    @serial_blas
    def unit_field(self) -> Floats:
        """θ_i, of shape (n, p), in the user's units; zero where a column has no conditional."""
        every = np.arange(len(self.encoder.columns))
        if on_dask(self.table):
            return self.table.lazy_array((-1, len(every)), attrgetter("unit_field"), self)
        fields = np.vstack(self.rows.map(_unit_fields, self.estimates[0], every).collect())
        fields /= self.encoder.scale
        fields -= 2 * self.coupling @ self.encoder.centre
        fields[:, ~self.design.supports.modelled] = 0
        return fields

    @cached_property
    def outliers(self) -> Booleans:
        """Of shape (n,): the units that a robust fit judged to be contaminated."""
        if self.contamination and on_dask(self.table):
            return self.table.lazy_array((-1,), attrgetter("outliers"), self, dtype=bool)
        return self._outliers(self.table)

    @property
    def width(self) -> float:
        """max_t Σ_{u≠t} |2Θ_tu|, with supports mapped to [−1, 1]. Infinite with a Real() edge."""
        return width(self.estimates[0].parameters.coupling, self.encoder)

    def counterfactual(self, plan: GivenPlan, *, data: Any = None) -> Counterfactual:
        """Each unit's outcomes had its interventions followed `plan`, its covariates unchanged.

        A plan maps a column or a group to a scalar or to values by unit; a group also takes values
        by site, or a (units, sites) table. `data` holds other units to answer for.
        """
        require_assumptions(self.design, self.options)
        table, rows = self._units(data)
        parsed = self._plan(plan, table)
        require_evidence(self.design, self.options, self.estimates[0], [parsed])
        return UnitCounterfactual(self._laws[0], parsed, self.encoder, self.roles, table, rows)

    @serial_blas
    def effect(
        self,
        first: GivenPlan,
        second: GivenPlan = "observed",
        *,
        outcome: Hashable | None = None,
        units: Any = None,
        data: Any = None,
    ) -> Effect:
        """The mean outcome under `first` less that under `second`, over units where they differ.

        `outcome` picks a column or a group. `units` narrows the average, by a mask or by ids.
        Without it, a robust fit leaves its outliers out.
        """
        require_assumptions(self.design, self.options)
        table, rows = self._units(data)
        plans = self._plan(first, table), self._plan(second, table)
        require_evidence(self.design, self.options, self.estimates[0], plans)
        contrast = Contrast(*plans, self._chosen(units, table))
        with progress("Effect"):
            return UnitEffect(self._laws, contrast, self._sites(outcome), self.encoder, table, rows)

    @serial_blas
    def impute(self, *, data: Any = None) -> Any:
        """The table in its own type, with each missing cell at its expectation given its row.

        A column with a missing cell comes back as floats, so a yes or no is the chance of a yes.
        An unordered category takes its most probable label. `data` holds other units to fill.
        """
        if self.imputing is None:
            return impute_table(*self._units(data), self.encoder)
        best = replace(self.estimates[0], parameters=self.imputing)  # type: ignore[type-var]
        return replace(self, estimates=(best,), imputing=None).impute(data=data)

    @cached_property
    def posterior(self) -> Posterior:
        """The distribution of a unit's true row given its record."""
        pooled = pooled_conditionals(self.estimates[0].parameters, self.design.supports)
        return Posterior.of(pooled, self.encoder.owners, self.options.seed)

    @cached_property
    def rows(self) -> Blocks[Rows]:
        """The model's own units, with missing cells at their expected values."""
        if self.contamination:
            return self._read(self.table)
        rows = self.design.rows
        return rows.map(self.posterior.settle) if self.design.missing else rows

    def summary(self) -> Text:
        """What was fitted and chosen, and each effect beside that of plain adjustment."""
        return summarise(self)

    def diagnose(
        self,
        first: GivenPlan | None = None,
        second: GivenPlan = "observed",
        *,
        outcome: Hashable | None = None,
    ) -> Diagnosis:
        """Checks of the model and of one effect, by default the first intervention's."""
        require_in_memory(self.table, "diagnose()")
        return Diagnosis(OneRowSubject(self, first, second, outcome))

    def plot(self, ax: Axes | None = None) -> Axes:
        """The coupling as a heat map. See `elsewise.plot` for more."""
        from elsewise import plot

        return plot.coupling(self, ax)

    def _repr_html_(self) -> str:
        roles = self.roles
        named = {
            name.capitalize(): list(dict(role.groups) or role.names)
            for name in ("interventions", "outcomes", "covariates")
            for role in [getattr(roles, name)]
        }
        facts = named | {"Proxies": roles.proxies, "Fit": self.estimates[0].describe()}
        return model_html(repr(self), facts.items())

    @cached_property
    def adjusted(self) -> Model:
        """The same analysis on the assumption that nothing is hidden."""
        from elsewise.api.fit import fit_design
        from elsewise.spec.unit_fields import Shared

        options = replace(self.options, unit_fields=Shared(), method=None)
        return fit_design(self.design, options, self.table, self.contamination)

    def save(self, path: str | os.PathLike[str], *, keep_data: bool = True) -> None:
        """Writes one file, whole or not at all, for `ew.load`. It holds the fitted table too.

        `keep_data=False` leaves that out, and the loaded model then answers only for `data=`.
        """
        from elsewise.storage.files import save

        save(self, path, keep_data=keep_data)

    def __repr__(self) -> str:
        units = self.contamination.units if self.contamination else self.design.units
        return f"Model({units} units, {len(self.columns)} columns)"

    @cached_property
    def _laws(self) -> list[OutcomeLaw]:
        design, outcomes = self.design, self.encoder.positions(self.roles.outcomes.names)
        supports = tuple(
            None if self.encoder.constant[t] else self.encoder.supports[t] for t in outcomes
        )
        return [
            OutcomeLaw(
                estimate, outcomes, supports, design.units, design.variety, self.options.seed
            )
            for estimate in self.estimates
        ]

    def _units(self, data: Any) -> tuple[Table, Blocks[Rows]]:
        if data is None:
            return self.table, self.rows
        table = Table.kept(data)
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
        rows = split_table(table).map(encode_rows, self.encoder)
        missing = rows.sum(count_missing, self.encoder, self.roles)
        return rows.map(self.posterior.settle) if missing else rows

    @serial_blas
    def _outliers(self, table: Table) -> Booleans:
        if self.contamination is None:
            raise ValueError(NOT_ROBUST)
        loadings = self.estimates[0].parameters.loadings
        moves = field_moves(self.design, self.options.unit_fields, loadings)
        marks = split_table(table).map(self.contamination.outliers, self.encoder, moves)
        return np.concatenate(marks.collect())

    def _chosen(self, units: Any, table: Table) -> Booleans | None:
        if units is not None:
            return table.chosen_rows(units) if on_dask(table) else chosen_rows(units, table)
        if self.contamination is None:
            return None
        if on_dask(table):
            return table.mask(self._inliers, table)
        return ~self.outliers if table is self.table else self._inliers(table)

    def _inliers(self, table: Table) -> Booleans:
        return ~self._outliers(table)

    def _plan(self, plan: GivenPlan, table: Table) -> Plan:
        return Plan.parse(plan, self.encoder, self.roles.interventions, table)

    def _sites(self, outcome: Hashable | None) -> list[int]:
        role = self.roles.outcomes
        singles = {name: (name,) for name in role.names}
        whole = dict(role.groups) or singles
        if outcome is None and len(whole) > 1:
            raise ValueError(
                f"There are {len(whole)} outcomes, so pick one with `outcome=`, or name them as a "
                f"group in `fit` to average them. {suggestion('', whole)}"
            )
        known = singles | whole
        if outcome is not None and outcome not in known:
            raise ValueError(f"{outcome!r} is not an outcome. {suggestion(outcome, known)}")
        return [
            role.names.index(name) for name in (role.names if outcome is None else known[outcome])
        ]


def _unit_fields(rows: Rows, estimate: Estimate, columns: Integers) -> Floats:
    return estimate.unit_fields(rows, columns)
