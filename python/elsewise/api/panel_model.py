"""A fitted panel."""

from __future__ import annotations

import os
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.answers.panel_contrast import Contrast
from elsewise.answers.panel_counterfactual import PanelCounterfactual
from elsewise.answers.panel_effect import PanelEffect
from elsewise.answers.panel_plans import PlanReader
from elsewise.answers.plans import GivenPlan
from elsewise.answers.results import Text
from elsewise.answers.steps import Step, same_period_effects
from elsewise.base.arrays import Booleans, Floats
from elsewise.base.progress import progress
from elsewise.base.threads import serial_blas
from elsewise.data.encoding import Encoder
from elsewise.data.panel import Labels, Panel, Roles, as_table
from elsewise.data.tables import (
    Table,
    new_frame,
    on_dask,
    require_in_memory,
    side_by_side,
    suggestion,
)
from elsewise.data.timeline import Timeline
from elsewise.directed.absorbed import require_absorbed
from elsewise.directed.estimation import Estimate
from elsewise.directed.fit import Fit
from elsewise.directed.imputation import impute
from elsewise.directed.uncertainty import Uncertainty
from elsewise.graphical.missing.imputation import incomplete_columns
from elsewise.report.diagnostics.panel import PanelSubject
from elsewise.report.diagnostics.report import Diagnosis
from elsewise.report.notebook import model_html
from elsewise.report.panel_summary import summarise
from elsewise.robust.bound import NOT_ROBUST
from elsewise.robust.panel import PanelScreen, is_outlier

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class PanelModel:
    """What `fit_panel` returns. `data=` answers for other units, each from its own rows."""

    roles: Roles
    timeline: Timeline
    encoder: Encoder
    estimate: Estimate
    seed: int
    panel: Panel
    """The table that was fitted."""
    screen: PanelScreen | None = None

    @property
    def fit(self) -> Fit:
        return self.estimate.fit

    @property
    def uncertainty(self) -> Uncertainty:
        if self.estimate.uncertainty is None:
            raise ValueError(
                "This panel has no interventions, so it has no effects: it only forecasts and "
                "imputes. Name `interventions` in `fit_panel`."
            )
        return self.estimate.uncertainty

    @property
    def lags(self) -> int:
        """How many earlier periods an outcome depends on."""
        return self.fit.order.window

    @property
    def factors(self) -> int:
        """How many patterns over time the hidden confounder drifts along."""
        return self.fit.order.factors

    @property
    def outliers(self) -> Booleans:
        """One entry a unit, in the order of the sorted ids: those judged to be contaminated.

        On Dask, where ids have no order, a lazy frame of each id and whether it is an "outlier".
        """
        if self.screen is None:
            raise ValueError(NOT_ROBUST)
        if on_dask(table := self.panel.table):
            return table.lazy_units(["outlier"], PanelModel._outlier_frame, self, dtype=bool)
        return np.concatenate(self.panel.grids.map(is_outlier).collect())

    @property
    def same_period(self) -> float | dict[tuple[Hashable, Hashable], float]:
        """The mean immediate effect of one unit of the intervention, in the outcome's units.

        With several outcomes or interventions, a dict by (outcome, intervention).
        """
        estimates = {(step.outcome, step.intervention): step.estimate for step in self.steps}
        return estimates if len(estimates) > 1 else self.steps[0].estimate

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """Each same-period effect, with its standard error."""
        return same_period_effects(self)

    def counterfactual(
        self, plan: GivenPlan = "observed", *, start: Any = None, data: Any = None
    ) -> PanelCounterfactual:
        """Each unit's outcomes had its interventions followed `plan` from the time `start` on.

        A plan maps an intervention to a scalar, one value a period, {time: value}, or one value a
        row. `start` defaults to the first period with a full history.
        """
        reader = self._reader(start, data)
        return PanelCounterfactual(self, reader.panel, reader.read(plan), reader.start)

    def effect(
        self,
        first: GivenPlan,
        second: GivenPlan = "observed",
        *,
        start: Any = None,
        outcome: Hashable | None = None,
        units: Any = None,
        data: Any = None,
    ) -> PanelEffect:
        """The mean outcome under `first` less that under `second`.

        It averages each unit's rows from the first, at or after `start`, where the plans differ.
        `units` narrows that to some ids, or by a mask over the rows or the sorted ids.
        """
        _ = self.uncertainty
        reader = self._reader(start, data)
        contrast = Contrast(
            self.fit.extended(reader.panel.length),
            reader.read(first),
            reader.read(second),
            reader.start,
            self._outcome(outcome),
            self.seed,
            None if units is None else reader.panel.keys_of(units),
        )
        return PanelEffect(self, reader.panel, contrast)

    @serial_blas
    def impute(self, *, data: Any = None) -> Any:
        """The table, with each missing outcome replaced by its expectation, as a float.

        To forecast, add rows for future periods and leave their outcomes missing.
        """
        panel = self._panel(data)
        if on_dask(table := panel.table):
            types = dict.fromkeys(names := incomplete_columns(table, self.roles.outcomes), float)
            return table.lazy_replaced(types, self._imputed, panel, names)
        return self._imputed(panel, incomplete_columns(table, self.roles.outcomes))

    def _imputed(self, panel: Panel, names: list[Hashable]) -> Any:
        fits = [fit.extended(panel.length) for fit in self.estimate.forecasters]
        with progress("Imputing", unit="batches"):
            filled = panel.by_row(panel.grids.map(impute, fits, self.seed))
        values, outcomes = self.decode(filled, panel.table, draws=False), self.roles.outcomes
        return panel.table.replaced({name: values[:, outcomes.index(name)] for name in names})

    def summary(self) -> Text:
        """What was chosen, what became of every row, and the same-period and long-run effects."""
        return summarise(self)

    def diagnose(
        self,
        first: GivenPlan | None = None,
        second: GivenPlan = "observed",
        *,
        start: Any = None,
        outcome: Hashable | None = None,
    ) -> Diagnosis:
        """Checks of the model and of one effect, by default the first intervention's."""
        require_in_memory(self.panel.table, "diagnose()")
        return Diagnosis(PanelSubject(self, first, second, start, outcome))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Who was treated when, or with no intervention the coupling. See `elsewise.plot`."""
        from elsewise import plot

        return plot.treated(self, ax) if self.roles.interventions else plot.coupling(self, ax)

    def _repr_html_(self) -> str:
        roles, labels = self.roles, self.timeline.labels
        facts = {
            "Unit": [roles.unit],
            "Time": [roles.time, f"from {labels[0]} to {labels[-1]}"],
            "Interventions": roles.interventions,
            "Outcomes": roles.outcomes,
            "Covariates": roles.covariates,
        }
        return model_html(repr(self), facts.items())

    def decode(self, encoded: Floats, table: Table, *, draws: bool) -> Floats:
        """(..., rows, outcomes) in the user's order and units, with the table's value for NaN."""
        positions = self.encoder.positions(self.roles.outcomes)
        values = self.encoder.decode(encoded[..., positions], positions)
        for k, name in enumerate(self.roles.outcomes):
            variable, cells = self.encoder.variable(name), values[..., k]
            kept = variable.support.nearest(cells) if draws else variable.support.clip(cells)
            observed = variable.numbers(table.cells(name))[:, 0]
            values[..., k] = np.where(np.isnan(cells), observed, kept)
        return values

    def save(self, path: str | os.PathLike[str], *, keep_data: bool = True) -> None:
        """Writes one file, whole or not at all, for `ew.load`. It holds the fitted table too.

        `keep_data=False` leaves that out, and the loaded model then answers only for `data=`.
        """
        from elsewise.storage.files import save

        save(self, path, keep_data=keep_data)

    def __repr__(self) -> str:
        design = self.fit.design
        return (
            f"PanelModel({design.units} units, {design.periods} periods, lags={self.lags}, "
            f"factors={self.factors})"
        )

    def _outlier_frame(self) -> Any:
        ids = self.panel.units.at(self.panel.units.examples)
        columns = side_by_side({self.roles.unit: ids}, {"outlier": self.outliers})
        return new_frame(columns, self.panel.table.library)

    def _panel(self, data: Any) -> Panel:
        if data is None:
            return self.panel
        table = as_table(data)
        times = Labels.of(table, self.roles.time)
        panel = Panel.read(table, times, self.roles, self.timeline, self.encoder)
        if self.screen:
            panel = replace(panel, grids=panel.grids.map(self.screen.marked))
        require_absorbed(panel.grids, self.fit.design, self.encoder.columns)
        return panel

    def _reader(self, start: Any, data: Any) -> PlanReader:
        panel = self._panel(data)
        period = self.lags if start is None else panel.period_of(start, self.timeline)
        if period < self.lags:
            raise ValueError(
                f"`start` must be {self.timeline.label(self.lags)} or later, the first period with "
                f"the {self.lags} earlier ones that the model's lags need, but got {start!r}. "
                "Start later, or fit with fewer `lags`."
            )
        return PlanReader(self.roles.interventions, self.encoder, self.timeline, panel, period)

    def _outcome(self, outcome: Hashable | None) -> int:
        outcomes = self.roles.outcomes
        if outcome is None and len(outcomes) > 1:
            raise ValueError(
                f"There are {len(outcomes)} outcomes, so pick one with `outcome=`. "
                + suggestion("", outcomes)
            )
        if outcome is not None and outcome not in outcomes:
            raise ValueError(f"{outcome!r} is not an outcome. {suggestion(outcome, outcomes)}")
        return int(self.encoder.positions([outcomes[0] if outcome is None else outcome])[0])
