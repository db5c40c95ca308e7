"""The answers that callers hold: their figures, with plots and notebook views."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from elsewise import plot
from elsewise.answers import counterfactual, effect, event_study
from elsewise.answers.coefficients import Terms
from elsewise.report.canvas import Axes
from elsewise.report.notebook import counterfactual_html, effect_html, event_study_html
from elsewise.report.tables import Tabulated, describe_fit


class Counterfactual(counterfactual.Counterfactual):
    """The distribution of each row's outcomes under a plan, for its own unit."""

    def plot(
        self,
        ax: Axes | None = None,
        *,
        unit: Any = None,
        outcome: Hashable | None = None,
        level: float = 0.95,
    ) -> Axes:
        """One unit's observed and what-if paths: see `elsewise.plot.paths`."""
        return plot.paths(self, ax, unit=unit, outcome=outcome, level=level)

    def _repr_html_(self) -> str:
        return counterfactual_html(self)


class Effect(effect.Effect, Tabulated):
    """The mean outcome under one plan less that under another."""

    def plot(self, ax: Axes | None = None) -> Axes:
        """The effect by period or site, or by unit if there is one site. See `elsewise.plot`."""
        return (plot.effect_by_time if len(self.by_time) > 1 else plot.unit_effects)(self, ax)

    def _terms(self) -> Terms:
        return Terms([None], ["Average effect"], self.overall)

    def _statistics(self) -> dict[str, Any]:
        names = [self.units.encoder.columns[column] for column in self.contrast.outcomes]
        found = describe_fit(self.units.roles, round(self.overall.counts.item()))
        return found | ({"outcome": str(names[0])} if len(names) == 1 else {})

    def _repr_html_(self) -> str:
        return effect_html(self._printed(), self.overall.describe_left_out())


class PanelEffect(Effect, effect.PanelEffect):
    """An `Effect` in a panel, whose rows have an order in time."""


class EventStudy(event_study.EventStudy):
    """The effect on adopters by the periods before and since they adopted."""

    def plot(self, ax: Axes | None = None, *, level: float = 0.95) -> Axes:
        """Leads and lags, and the units at each: see `elsewise.plot.event_study`."""
        return plot.event_study(self, ax, level=level)

    def _repr_html_(self) -> str:
        return event_study_html(self.columns(), self.findings())
