"""What a fit of a panel leaves behind, and the questions that it can be asked."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elsewise.answers.coefficients import Terms
from elsewise.answers.plans import GivenPlan, panel_plan, with_noise
from elsewise.answers.units import PanelUnits, decode, outcome_columns
from elsewise.base.caching import cached_property
from elsewise.base.threads import serial_blas
from elsewise.data.contrasts import Averages, Contrast
from elsewise.data.encoding import Encoder
from elsewise.data.engines import Coefficient, PanelEngine
from elsewise.data.grid import Grid
from elsewise.data.panel import Panel
from elsewise.data.plans import Plan
from elsewise.data.roles import Names, Role, Roles
from elsewise.data.successions import Succession, describe_succession, needed
from elsewise.data.tables import Table, suggestion
from elsewise.data.timeline import Timeline
from elsewise.directed.answers.engine import DynamicEngine
from elsewise.directed.estimation import MixedEstimate
from elsewise.directed.gaussian.absorbing import Absorbing
from elsewise.directed.gaussian.engine import GaussianEngine
from elsewise.directed.gaussian.estimation import GaussianEstimate
from elsewise.graphical.missing.imputation import incomplete_columns
from elsewise.robust.panel import PanelScreen


@dataclass(frozen=True, eq=False, repr=False)
class FittedPanel:
    """Where a method takes a `panel`, it holds other units to answer for."""

    roles: Roles
    timeline: Timeline
    encoder: Encoder
    estimate: GaussianEstimate | MixedEstimate
    seed: int
    panel: Panel
    """The table that was fitted."""
    screen: PanelScreen | None = None
    unseen: tuple[Succession, ...] = ()
    """What no plan may ask for."""

    @cached_property
    def engine(self) -> PanelEngine:
        if isinstance(self.estimate, GaussianEstimate):
            return GaussianEngine(self.estimate, self.encoder, self.seed, self.roles)
        return DynamicEngine(self.estimate, self.encoder, self.seed, self.roles)

    @cached_property
    @serial_blas
    def steps(self) -> dict[tuple[int, int], Averages]:
        """The same-period effect on each outcome's model column of each intervention's."""
        self._require_interventions()
        # A panel that was not saved refuses only once it is used, and a closed form never does.
        grids = self.panel.grids if isinstance(self.panel, Panel) else self.panel
        return {
            (outcome, column): self.engine.same_period(grids, outcome, column)
            for outcome in self.encoder.positions(self.roles.outcomes.names).tolist()
            for column in self.encoder.positions(self.roles.interventions.names).tolist()
        }

    @property
    def absorbing(self) -> Absorbing | None:
        """The effects, if they are treated outcomes less their baselines."""
        effects = self.estimate.effects if isinstance(self.estimate, GaussianEstimate) else None
        return effects if isinstance(effects, Absorbing) else None

    @property
    def table(self) -> Table:
        return self.panel.table

    @cached_property
    @serial_blas
    def terms(self) -> Terms:
        """An intervention for which the engine has no one coefficient shows its mean effect."""
        found, scale = list(self.engine.coefficients()), self.encoder.scale
        given = {each.source for each in found}
        if not given.issuperset(self.encoder.positions(self.roles.interventions.names)):
            for (y, a), step in self.steps.items():
                if a not in given and len(step.groups):
                    value, error = np.r_[step.estimates, step.errors] * scale[a] / scale[y]
                    found.append(Coefficient(y, a, 0, value, error**2, np.min(step.freedom)))
        return Terms.of(found, self.encoder)

    def read(self, table: Table, kind: type[Panel]) -> Panel:
        times = kind.times_of(table, self.roles.time)
        panel = kind.read(table, times, self.roles, self.timeline, self.encoder)
        if self.screen:
            panel = replace(panel, grids=panel.grids.map(self.screen.marked))
        self.engine.require_answerable(panel.grids)
        return panel

    def plans(
        self, *given: GivenPlan, start: Any = None, until: Any = None, panel: Panel | None = None
    ) -> tuple[PanelUnits, list[Plan]]:
        units, lags = self.units(panel), self.engine.lags
        if until is not None:
            units = units.rolled_to(int(self.timeline.periods([until])[0]))
        period = lags if start is None else units.panel.period_of(start, self.timeline)
        if units.until is not None and units.until < period:
            raise ValueError(
                f"`until` is {until!r}, which is before the plan starts, at "
                f"{self.timeline.label(period)}. Name a later time."
            )
        if period < lags:
            raise ValueError(
                f"`start` must be {self.timeline.label(lags)} or later, the first period with "
                f"the {lags} earlier ones that the model's lags need, but got {start!r}. "
                "Start later, or fit with fewer `lags`."
            )
        context = self.roles, self.encoder, units.panel, self.timeline, period
        plans = [replace(panel_plan(plan, *context), follow=self.engine.follow) for plan in given]
        return units, plans

    def what_if(self, given: GivenPlan, noise: str, **where: Any) -> tuple[PanelUnits, Plan]:
        units, (plan,) = self.plans(given, **where)
        plan = with_noise(plan, noise)
        self._require_seen(units, Contrast(plan, Plan(start=plan.start), (0,), until=units.until))
        return units, plan

    def contrast(
        self,
        *given: GivenPlan,
        outcome: Hashable | None,
        start: Any = None,
        until: Any = None,
        chosen: Any = None,
        panel: Panel | None = None,
    ) -> tuple[PanelUnits, Contrast]:
        self._require_interventions()
        units, (first, second) = self.plans(*given, start=start, until=until, panel=panel)
        role = Role(self.roles.modelled) if outcome in self.roles.states else self.roles.outcomes
        columns = outcome_columns(outcome, role, self.encoder)
        keys = None if chosen is None else units.panel.keys_of(chosen)
        self._require_seen(units, contrast := Contrast(first, second, columns, keys, units.until))
        return units, contrast

    def require_intervention(self, name: Hashable) -> None:
        if name not in (names := self.roles.interventions.names):
            raise ValueError(f"{name!r} is not an intervention. {suggestion(name, names)}")

    def capped(self, column: int) -> bool:
        """Whether the table never shows an intervention's model column kept on."""
        name = self.encoder.variables[self.encoder.owners[column]].name
        label = 1 + column - int(self.encoder.positions([name])[0])
        return any(own == name and set(run) == {label} for own, run in self.unseen)

    def impute(self, panel: Panel | None) -> Any:
        units = self.units(panel)
        names = incomplete_columns(units.table, units.roles.outcomes.names)
        return units.table.rewritten(dict.fromkeys(names, float), _imputed, units, names)

    def __repr__(self) -> str:
        engine = self.engine
        return (
            f"PanelModel({engine.units} units, {len(self.timeline)} periods, lags={engine.lags}, "
            f"factors={engine.factors})"
        )

    def units(self, panel: Panel | None) -> PanelUnits:
        panel = self.panel if panel is None else panel
        return PanelUnits(self.engine, self.encoder, self.roles, self.timeline, panel)

    def _require_seen(self, units: PanelUnits, contrast: Contrast) -> None:
        if not (self.unseen and contrast.changed):
            return
        found = units.blocks.sum(_needed, contrast, self.engine.lags, self.unseen, self.encoder)
        for period, succession in sorted(found, key=lambda each: each[0])[:1]:
            raise ValueError(
                f"By {self.roles.time} {self.timeline.label(period)} a plan needs "
                f"{describe_succession(succession, self.encoder)} in consecutive periods. The "
                "table never shows that, so it says nothing of the effect. Choose a plan or a "
                "rule that avoids it."
            )

    def _require_interventions(self) -> None:
        if not self.roles.causal:
            raise ValueError(
                "This panel has no interventions, so it has no effects: it only forecasts and "
                "imputes. Name `interventions` in `fit_panel`."
            )


def _needed(
    grid: Grid, contrast: Contrast, lags: int, unseen: tuple[Succession, ...], encoder: Encoder
) -> list[tuple[int, Succession]]:
    """The unseen successions that either plan makes, each with the first period that it does."""
    if contrast.chosen is not None:
        grid = grid.take(np.flatnonzero(np.isin(grid.keys, contrast.chosen)))
    return [
        (int(periods[0]), succession)
        for plan in (contrast.first, contrast.second) * bool(grid.units)
        for succession, cells in needed(grid, plan, lags, unseen, encoder)
        if len(periods := np.flatnonzero(cells[: contrast.last(grid) + 1].any(axis=1)))
    ]


@serial_blas
def _imputed(units: PanelUnits, names: Names) -> Any:
    with units.progress("Imputing"):
        values = decode(units, units.blocks.map(units.engine.impute), draws=False)
    return units.table.replaced(
        {name: values[:, units.roles.outcomes.names.index(name)] for name in names}
    )
