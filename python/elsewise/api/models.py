"""The fitted models that callers hold. Each is a thin face on a fitted record."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from elsewise import plot
from elsewise.answers.coefficients import Terms
from elsewise.answers.doses import dose_response
from elsewise.answers.fitted_panel import FittedPanel
from elsewise.answers.fitted_rows import FittedRows
from elsewise.answers.plans import GivenPlan, with_noise
from elsewise.answers.recommendation import recommend
from elsewise.api.results import Counterfactual, Effect, EventStudy, PanelEffect
from elsewise.api.tables import as_long_table, as_table
from elsewise.base.absent import Absent
from elsewise.base.arrays import Booleans, Floats
from elsewise.base.caching import LocalCaches, cached_property
from elsewise.data.panel import Panel
from elsewise.data.tables import Table
from elsewise.report.canvas import Axes
from elsewise.report.diagnostics.diagnosis import Diagnosis
from elsewise.report.diagnostics.one_row import OneRowSubject
from elsewise.report.diagnostics.panel import PanelSubject
from elsewise.report.notebook import Text, model_html
from elsewise.report.summary import count_used, summarise
from elsewise.report.tables import Tabulated, describe_fit
from elsewise.robust.bound import NOT_ROBUST
from elsewise.robust.panel import is_outlier
from elsewise.robust.width import width
from elsewise.storage import files


@dataclass(frozen=True, eq=False, repr=False)
class _Model(Tabulated, LocalCaches):
    fitted: FittedRows | FittedPanel

    @property
    def coefficients(self) -> Any:
        """A frame of "outcome", "term", "estimate", "se", "lower" and "upper" (95%).

        Each is what one unit of the term adds to a real outcome's mean, to the log odds of a
        bounded one or to the log of a count's mean, with the other terms and the hidden confounder
        held fixed.
        """
        fitted = self.fitted
        held = fitted.panel if isinstance(fitted, FittedPanel) else fitted.table
        table = Table([[]]) if isinstance(held, Absent) else fitted.table
        return fitted.terms.frame(table.library)

    def summary(self) -> Text:
        """What was fitted and chosen, and the effect of each intervention."""
        return summarise(self.fitted)

    def save(self, path: str | os.PathLike[str], *, keep_data: bool = True) -> None:
        """Writes one file, whole or not at all, for `ew.load`. It holds the fitted table too.

        `keep_data=False` leaves that out, and the loaded model then answers only for `data=`.
        """
        files.save(self.fitted, path, keep_data=keep_data)

    def _terms(self) -> Terms:
        return self.fitted.terms

    def _statistics(self) -> dict[str, Any]:
        return describe_fit(self.fitted.roles, count_used(self.fitted))

    def __repr__(self) -> str:
        return repr(self.fitted)

    def _repr_html_(self) -> str:
        return model_html(self.fitted)


class Model(_Model):
    """What `fit` returns. Unit i's row has the density exp(θ_i·x + xᵀΘx), up to a constant."""

    fitted: FittedRows

    @property
    def columns(self) -> list[Hashable]:
        """The names along every axis of length p. A category has one a label, bar the first."""
        return list(self.fitted.encoder.columns)

    @cached_property
    def coupling(self) -> Floats:
        """Θ, of shape (p, p), in the user's units."""
        return self.fitted.coupling()

    @cached_property
    def unit_field(self) -> Floats:
        """θ_i, of shape (n, p), in the user's units; zero where a column has no conditional."""
        return self.fitted.table.row_array((-1, len(self.columns)), self.fitted.unit_fields)

    @property
    def outliers(self) -> Booleans:
        """Of shape (n,): the units that a robust fit judged to be contaminated."""
        return self.fitted.outliers

    @property
    def width(self) -> float:
        """max_t Σ_{u≠t} |2Θ_tu|, with supports mapped to [−1, 1]. Infinite with a Real() edge."""
        return width(self.fitted.estimates[0].parameters.coupling, self.fitted.encoder)

    def counterfactual(
        self, plan: GivenPlan, *, noise: Literal["fresh", "own"] = "fresh", data: Any = None
    ) -> Counterfactual:
        """Each unit's outcomes had its interventions followed `plan`, its covariates unchanged.

        A plan maps a column or a group to a scalar or to values by unit; a group also takes values
        by site, or a (units, sites) table. `data` holds other units to answer for. With
        `noise="own"`, each unit keeps the noise that it had, in place of a fresh draw.
        """
        units, (parsed,) = self.fitted.plans(plan, table=self._read(data))
        return Counterfactual(units, with_noise(parsed, noise))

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
        table = self._read(data)
        return Effect(
            *self.fitted.contrast(first, second, outcome=outcome, chosen=units, table=table)
        )

    def impute(self, *, data: Any = None) -> Any:
        """The table in its own type, with each missing cell at its expectation given its row.

        A column with a missing cell comes back as floats, so a yes or no is the chance of a yes.
        An unordered category takes its most probable label. `data` holds other units to fill.
        """
        return self.fitted.impute(self._read(data))

    def diagnose(
        self,
        first: GivenPlan | None = None,
        second: GivenPlan = "observed",
        *,
        outcome: Hashable | None = None,
    ) -> Diagnosis:
        """Checks of the model and of one effect, by default the first intervention's."""
        return Diagnosis(OneRowSubject(self.fitted, first, second, outcome))

    def plot(self, ax: Axes | None = None) -> Axes:
        """The coupling as a heat map. See `elsewise.plot` for more."""
        return plot.coupling(self, ax)

    def _read(self, data: Any) -> Table | None:
        return None if data is None else as_table(data)


class PanelModel(_Model):
    """What `fit_panel` returns. `data=` answers for other units, each from its own rows."""

    fitted: FittedPanel

    @property
    def lags(self) -> int:
        """How many earlier periods an outcome depends on."""
        return self.fitted.engine.lags

    @property
    def factors(self) -> int:
        """How many patterns over time the hidden confounder drifts along."""
        return self.fitted.engine.factors

    @property
    def outliers(self) -> Booleans:
        """One entry a unit, in the order of the sorted ids: those judged to be contaminated.

        On Dask, where ids have no order, a lazy frame of each id and whether it is an "outlier".
        """
        if self.fitted.screen is None:
            raise ValueError(NOT_ROBUST)
        return self.fitted.panel.flags("outlier", is_outlier)

    @property
    def same_period(self) -> float | dict[tuple[Hashable, Hashable], float]:
        """The mean immediate effect of one unit of the intervention, in the outcome's units.

        With several outcomes or interventions, a dict by (outcome, intervention).
        """
        names = self.fitted.encoder.columns
        found = {
            (names[y], names[a]): step.estimates.item()
            for (y, a), step in self.fitted.steps.items()
        }
        return found if len(found) > 1 else next(iter(found.values()))

    def counterfactual(
        self,
        plan: GivenPlan = "observed",
        *,
        start: Any = None,
        until: Any = None,
        noise: Literal["fresh", "own"] = "fresh",
        data: Any = None,
    ) -> Counterfactual:
        """Each unit's outcomes had its interventions followed `plan` from the time `start` on.

        A plan maps an intervention to a scalar, one value a period, {time: value}, one value a
        row, or a rule: a function of the unit's `Past`. `start` defaults to the first period with
        a full history. With `until`, the answer has a row for each unit and period up to that
        time, whether the table has one or not. With `noise="own"`, each unit keeps the noise that
        it had, in place of a fresh draw.
        """
        where = {"start": start, "until": until, "panel": self._read(data)}
        return Counterfactual(*self.fitted.what_if(plan, noise, **where))

    def effect(
        self,
        first: GivenPlan,
        second: GivenPlan = "observed",
        *,
        start: Any = None,
        until: Any = None,
        outcome: Hashable | None = None,
        units: Any = None,
        data: Any = None,
    ) -> PanelEffect:
        """The mean outcome under `first` less that under `second`.

        It averages each unit's rows from the first, at or after `start`, where the plans differ.
        `units` narrows that to some ids, or by a mask over the rows or the sorted ids. With
        `until`, it averages every period up to that time, whether a unit has a row in it or not.
        """
        panel = self._read(data)
        question = self.fitted.contrast(
            first, second, outcome=outcome, start=start, until=until, chosen=units, panel=panel
        )
        return PanelEffect(*question)

    def event_study(
        self, *, intervention: Hashable | None = None, outcome: Hashable | None = None
    ) -> EventStudy:
        """The effect of a yes or no by the periods before and since a unit first had it.

        Name the `intervention` or the `outcome` if there are several.
        """
        return EventStudy(self.fitted, intervention, outcome)

    def dose_response(
        self,
        intervention: Hashable,
        doses: Iterable[Any] | None = None,
        *,
        start: Any = None,
        outcome: Hashable | None = None,
    ) -> Any:
        """The `effect` of keeping to each dose from `start` on, against keeping to the first.

        A frame of the dose, "estimate", "se", "lower" and "upper", which `plot.dose_response`
        draws. `doses` defaults to the levels or quantiles of those that were given.
        """
        return dose_response(self.fitted, intervention, doses, start=start, outcome=outcome)

    def recommend(
        self,
        intervention: Hashable,
        *,
        budget: int | None = None,
        cost: float | Mapping[Any, float] = 0.0,
        horizon: int = 1,
        control: Any = None,
        outcome: Hashable | None = None,
        data: Any = None,
    ) -> Any:
        """Whom to treat in the period after the last outcome.

        A frame of each unit's id, its "gain" with "lower" and "upper" (95%), and "give". With
        several arms, "give" holds a label and the gain is that of the unit's best.

        Args:
            intervention: A yes or no, a category, or a dose with `Levels`.
            budget: The most units to treat.
            cost: Of one treatment, in the outcome's units; or a dict of one for each arm.
            horizon: The gain is the outcome's total over so many periods, with no later treatment.
                For an event, it is the fall in the chance that it happens by then.
            control: The label that stands for no treatment. By default one such as "none" or
                "control", or else the first.
            outcome: Picks one of several.
            data: Other units to choose among.
        """
        return recommend(
            self.fitted,
            intervention,
            budget=budget,
            cost=cost,
            horizon=horizon,
            control=control,
            outcome=outcome,
            panel=self._read(data),
        )

    def impute(self, *, data: Any = None) -> Any:
        """The table, with each missing outcome replaced by its expectation, as a float.

        To forecast, add rows for future periods and leave their outcomes missing.
        """
        return self.fitted.impute(self._read(data))

    def diagnose(
        self,
        first: GivenPlan | None = None,
        second: GivenPlan = "observed",
        *,
        start: Any = None,
        outcome: Hashable | None = None,
    ) -> Diagnosis:
        """Checks of the model and of one effect, by default the first intervention's."""
        return Diagnosis(PanelSubject(self.fitted, first, second, outcome, start))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Who was treated when, or with no intervention the coupling. See `elsewise.plot`."""
        return (plot.treated if self.fitted.roles.causal else plot.coupling)(self, ax)

    def _read(self, data: Any) -> Panel | None:
        return None if data is None else self.fitted.read(*as_long_table(data))


def load(path: str | os.PathLike[str]) -> Any:
    """The `Model` or `PanelModel` that `save` wrote to `path`, in this version or an earlier one.

    Raises:
        ValueError: The file is cut off, damaged, too large, from a newer version, or not a model.
        ImportError: The file holds a table, and its dataframe library is not installed.
    """
    fitted = files.load(path)
    return (PanelModel if isinstance(fitted, FittedPanel) else Model)(fitted)
