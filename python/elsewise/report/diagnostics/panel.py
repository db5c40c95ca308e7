"""A panel model, as the checks see it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elsewise.answers.effect import Effect
from elsewise.answers.event_study import EventStudy
from elsewise.answers.fitted_panel import FittedPanel
from elsewise.answers.plans import GivenPlan
from elsewise.answers.units import outcome_columns
from elsewise.base.arrays import TINY, Booleans, Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.data.contrasts import ComparedCells, Grouping, by_period
from elsewise.data.engines import Residuals
from elsewise.data.grid import Grid
from elsewise.data.plans import Plan
from elsewise.report.diagnostics.adoption import Adoption
from elsewise.report.diagnostics.check import Figure, Inapplicable
from elsewise.report.diagnostics.distributed_lags import (
    DistributedLags,
    fixed_effects,
    forward_demeaned,
    pooled,
)
from elsewise.report.diagnostics.panel_held_out import held_out
from elsewise.report.diagnostics.panel_placebo import Leads, from_event_study
from elsewise.report.diagnostics.regression import centred, mean_of, shifted
from elsewise.report.diagnostics.subject import (
    FOLDS,
    Cells,
    GapPaths,
    HeldOut,
    Hidden,
    Moments,
    PlaceboEstimates,
    Subject,
    usual_values,
)

_MOST_DRAWS = 8
_DRAWN_CELLS = 2**18  # Past this, one draw of the random effects is as good as many.
_LAGS = 4
_MOST_FACTORS = 3
_LEAST_FOR_PATTERN = 20


class PanelSubject(Subject):
    prediction = "late outcomes of some units, each one period ahead"

    def __init__(
        self,
        model: FittedPanel,
        first: GivenPlan | None,
        second: GivenPlan,
        outcome: Hashable | None,
        start: Any,
    ) -> None:
        self.model, self.engine, self._start, roles = model, model.engine, start, model.roles
        name = roles.outcomes.names[0] if outcome is None else outcome
        (self.outcome,) = outcome_columns(name, roles.outcomes, model.encoder)
        self._dynamic = range(len(model.encoder.positions(roles.dynamic)))
        super().__init__(model.panel.table, first, second, name, described=start is not None)

    @cached_property
    def grid(self) -> Grid:
        """The units that the fit used."""
        grid = Grid.join(self.model.panel.grids.collect())
        return grid.take(np.flatnonzero(grid.included))

    def values(self, column: int, encoded: Floats | None = None) -> Floats:
        """By default as observed, but less the effects of any strata."""
        encoder = self.model.encoder
        if encoded is None:
            encoded = self.grid.values[column] - self.draws[0].strata.get(column, 0)
        return encoded * encoder.scale[column] + encoder.centre[column]

    @cached_property
    def intervention(self) -> int:
        """The model column that the plans differ most in."""
        changes = self._comparison.changes
        return max(changes, key=lambda column: np.abs(changes[column]).mean())

    @cached_property
    def cells(self) -> Cells:
        others, column, contrast = self._others, self.intervention, self.effect.contrast
        begun, owners = contrast.first.begun(self.grid, self.engine.lags), self.model.encoder.owners
        first, second = (p.columns(self.grid, begun) for p in (contrast.first, contrast.second))

        def planned(c: int) -> tuple[Floats, Floats]:
            return self.values(c, first[c]), self.values(c, second[c])

        asked = self._counted & (np.abs(self._changes[column]) > 1e-6)
        return Cells(
            self.values(self.outcome),
            self.values(column),
            [self.values(c) for c in others],
            planned(column),
            asked,
            {place: planned(c) for place, c in enumerate(others) if owners[c] == owners[column]},
        ).against_traded_label()

    @cached_property
    def draws(self) -> list[Residuals]:
        count = min(max(_DRAWN_CELLS // self.grid.rows.size, 1), _MOST_DRAWS)
        return self.engine.residuals(self.grid, count)

    @cached_property
    def hidden(self) -> Hidden:
        draw, scale = self.draws[0], self.model.encoder.scale[self.outcome]
        return Hidden(
            centred(draw.confounding[self.outcome]) * scale,
            centred(draw.confounding.get(self.intervention, np.zeros(self.grid.rows.shape))),
            draw.values[self.outcome] * scale,
            self._history,
            self._step,
        )

    def unit_labels(self, units: Integers) -> tuple[dict[Hashable, Any], Integers]:
        rows, labels = self.grid.rows.max(axis=0)[units], self.model.panel.units
        order = np.argsort(labels.codes[rows])
        return labels.at(rows[order]), order

    def placebo_estimates(self) -> PlaceboEstimates:
        if self.model.encoder.supports[self.outcome].terminal:
            raise Inapplicable(
                "Only a unit that has not had the event can go on to get the intervention, so "
                "its earlier outcomes are no test."
            )
        if self.draws[0].marginal:
            return self._before_adoption()
        leads = Leads(self.grid, self.outcome, self.intervention, self.model.encoder.scale)
        if self.intervention in self.draws[0].values:
            return leads.beyond_feedback(self.draws, self._dynamic, self.engine.covariates)
        return leads.before_switches(self.engine.residuals(self.grid, 0)[0], self.model.seed)

    def held_out(self) -> list[HeldOut]:
        assumed = [c for c in self._dynamic[self.grid.outcomes :] if c not in self.draws[0].values]
        scale = self.model.encoder.scale[self.outcome]
        return held_out(self.engine, self.grid, self.outcome, scale, assumed)

    def correlations(self) -> tuple[Moments, int]:
        """At a draw of the random effects, residuals are independent of all that came before."""
        found: dict[str, tuple[Floats, float]] = {}
        for draw in self.draws:
            residual = draw.values[self.outcome]
            if draw.marginal:
                residual = _evened(residual)
            earlier = {f"the residual {_ago(k)}": shifted(residual, k) for k in range(1, _LAGS + 1)}
            with suppress(Inapplicable):
                given, lags = self.grid.values[self.intervention], () if draw.marginal else (1, 2)
                earlier |= {f"the intervention {_ago(k)}": shifted(given, k) for k in lags}
            parts = {label: _products(residual, cells) for label, cells in earlier.items()}
            if self.grid.units >= _LEAST_FOR_PATTERN:
                parts["other units' residuals"] = _common_pattern(residual)
            for label, (scores, scale) in parts.items():
                before = found.get(label, (0.0, 0.0))
                found[label] = before[0] + scores, before[1] + scale
        found = {label: pair for label, pair in found.items() if pair[1]}
        scores, scales = (np.array([pair[k] for pair in found.values()]) for k in (0, 1))
        return Moments(list(found), scores, scales), len(found)

    def unadjusted(self) -> Figure:
        if self.model.encoder.supports[self.outcome].terminal:
            raise Inapplicable(
                "The usual regressions do not give the chance of an event by the last period."
            )
        return pooled(self._regression(self.engine.lags, self.engine.lags))

    def second_opinions(self) -> list[Figure]:
        found, sign, factors = [], 1.0, self._factors
        ways: list[Callable[[], Figure]]
        if self._adoption:
            design, sign = self._adoption
            ways = [design.from_last_period, design.from_all_periods, design.on_the_past]
            if design.counted.any(axis=0).sum() == 1:
                ways.insert(0, design.synthetic_control)
        else:
            # One lets the outcome's persistence carry an effect over, and the other does not.
            dynamic = self._regression(max(self.engine.lags, 1), max(self.engine.lags, 1))
            static = self._regression(0, min(self.grid.periods // 4, _LAGS))
            ways = [partial(fixed_effects, lags, factors) for lags in (dynamic, static)]
            if not self.engine.factors and not self._absorbing(self.intervention):
                ways.insert(len(ways) if factors else 0, partial(forward_demeaned, dynamic))
        for way in ways:
            with suppress(Inapplicable):
                found.append(way().times(sign))
        if not found:
            raise Inapplicable("the data are too few for the usual estimators")
        return found

    def run(self) -> tuple[str, str, float, int]:
        return *self.engine.describe_run(), 0, 0

    def gaps(self) -> GapPaths:
        """A donor is forecast from the adoption on, by a refit that has not seen those outcomes."""
        if not self._adoption or (ever := self._adoption[0].treated.any(axis=0)).sum() != 1:
            return super().gaps()
        (design, sign), grid, y, panel = self._adoption, self.grid, self.outcome, self.model.panel
        start, scale = int(design.treated.any(axis=1).argmax()), self.model.encoder.scale[y]
        values = self.engine.residuals(grid, 0)[0].values[y] * scale
        values[start:] = np.nan
        # A unit's first residual has no past to be predicted from, so it is its level, not a gap.
        seen = np.isfinite(values).cumsum(axis=0)
        values[(seen == 1) & (seen[-1] > 1)] = np.nan
        known = np.isfinite(values).any(axis=0)
        if not known[ever].all() or not (donors := np.flatnonzero(known & ~ever)).size:
            raise Inapplicable("Placebo gaps need outcomes from before adoption to compare with.")
        for held in np.array_split(donors, min(FOLDS, len(donors))):
            hidden = replace(grid, values=grid.values.copy())
            hidden.values[: grid.outcomes, start:, held] = np.nan
            means = self.engine.refit(hidden).means(hidden.take(held), Plan(start=start))
            values[start:, held] = (grid.values[y][:, held] - means[y])[start:] * scale
        own = self.engine.averages(
            panel.grids, self.effect.contrast, Grouping(grid.periods, by_period)
        )
        values[own.groups, ever] = sign * own.estimates
        units, shown = np.r_[np.flatnonzero(ever), donors], np.sort(panel.periods)
        values = values[np.ix_(shown, units)]
        rows = grid.rows[np.ix_(shown, units)].T[np.isfinite(values.T)]
        times = panel.times.at(panel.times.examples[np.argsort(panel.periods)]).to_list()
        ids = panel.units.at(rows) | {self.model.roles.time: panel.times.at(rows)}
        return GapPaths(values, int(np.searchsorted(shown, start)), ids, times)

    def _before_adoption(self) -> PlaceboEstimates:
        encoder = self.model.encoder
        variable = encoder.variables[encoder.owners[self.intervention]]
        if variable.one_hot or not variable.support.binary:
            raise Inapplicable(
                "A dose or a category may react to any earlier outcome, and has no date of "
                "adoption to look before."
            )
        try:
            study = EventStudy(self.model, variable.name, self.outcome_name)
        except ValueError as refusal:
            raise Inapplicable(f"There is no event study. {refusal}") from None
        return from_event_study(study, switching=not self._absorbing(self.intervention))

    @property
    def _factors(self) -> int:
        """The model's, or else the patterns in its random effects that stand out from the noise."""
        if not (draw := self.draws[0]).marginal:
            return self.engine.factors
        cells = centred(draw.confounding[self.outcome])
        sizes = np.linalg.svd(cells - cells.mean(axis=0), compute_uv=False)
        # The largest singular value of pure noise (Marchenko and Pastur).
        edge = np.sqrt(np.nanmean(draw.values[self.outcome] ** 2)) * np.sqrt(cells.shape).sum()
        return min(int(np.count_nonzero(sizes > edge)), _MOST_FACTORS, min(cells.shape) // 4)

    @cached_property
    def _adoption(self) -> tuple[Adoption, float] | None:
        """If the effect is that on the treated of an absorbing intervention, and with what sign."""
        column, counted = self.intervention, self._counted
        direction = self._absorbing(column)
        treated = direction * (self.grid.filled[column] - self.grid.filled[column].mean()) > 0
        signs = np.unique(np.sign(self._changes[column][counted].round(6)))
        if len(self._changes) > 1 or len(signs) > 1 or not treated[counted].all():
            return None
        design = Adoption.of(self.cells.outcome, treated, counted, self.cells.covariates)
        return design, direction * signs[0]

    def _regression(self, outcome_lags: int, intervention_lags: int) -> DistributedLags:
        changes, scale = self._changes, self.model.encoder.scale
        return DistributedLags(
            self.values(self.outcome),
            [self.values(column) for column in changes],
            [cells * scale[column] for column, cells in changes.items()],
            [self.values(column) for column in self._others if column not in changes],
            self._counted,
            outcome_lags,
            intervention_lags,
        )

    @property
    def _changes(self) -> dict[int, Floats]:
        """In the columns where the plans do differ."""
        changes, shape = self._comparison.changes, self.grid.rows.shape
        return {c: np.broadcast_to(d, shape) for c, d in changes.items() if np.abs(d).max() > 1e-6}

    @property
    def _counted(self) -> Booleans:
        return np.broadcast_to(self._comparison.counted, self.grid.rows.shape)

    def _usual_plans(self) -> tuple[GivenPlan, GivenPlan]:
        """An absorbing or capped intervention is judged on those who had it."""
        if not (names := self.model.roles.interventions.names):
            raise ValueError("The panel has no interventions.")
        variable = self.model.encoder.variable(name := names[0])
        high, low = usual_values(variable)
        absorbing = self._absorbing(column := self.model.encoder.positions([name])[0])
        if self.model.capped(column):
            return "observed", {name: low}
        if absorbing and not variable.one_hot:
            return "observed", {name: low if absorbing > 0 else high}
        return {name: high}, {name: low}

    def _absorbing(self, column: int) -> int:
        """1 if a yes or no never switches off, −1 if it never switches on, and else 0."""
        return self.model.encoder.supports[column].binary * self.grid.direction(column)

    def _measure(self) -> Effect:
        return Effect(
            *self.model.contrast(*self.plans, outcome=self.outcome_name, start=self._start)
        )

    @cached_property
    def _comparison(self) -> ComparedCells:
        return self.engine.compared(self.grid, self.effect.contrast)

    @cached_property
    def _history(self) -> list[Floats]:
        lags = range(1, self.engine.lags + 1)
        return [shifted(self.values(column), lag) for column in self._dynamic for lag in lags]

    @property
    def _others(self) -> list[int]:
        columns = *self._dynamic[self.grid.outcomes :], *self.engine.covariates
        return [column for column in columns if column != self.intervention]

    @cached_property
    def _step(self) -> float:
        base = None if self.cells.base is None else self._others[self.cells.base]
        step = self.engine.same_period(
            self.model.panel.grids, self.outcome, self.intervention, base
        )
        return step.estimates.item()


def _ago(periods: int) -> str:
    return f"{periods} period{'s' * (periods > 1)} before"


def _evened(residual: Floats) -> Floats:
    """With each unit's products weighed down by its deviation, as in the baseline's fit."""
    return residual / (mean_of(residual**2, 0) + TINY) ** 0.25


def _products(residual: Floats, other: Floats) -> tuple[Floats, float]:
    both = np.isfinite(residual + other)
    residual, other = (centred(np.where(both, cells, np.nan)) for cells in (residual, other))
    return (residual * other).sum(axis=0), float(np.linalg.norm(residual) * np.linalg.norm(other))


def _common_pattern(residual: Floats) -> tuple[Floats, float]:
    """A missed factor: each half of the units finds its leading pattern over time, and the other
    half says how much of its own variance lies along that beyond an even share."""
    cells = centred(residual)
    scores = np.zeros(cells.shape[1])
    for half in (0, 1):
        training, own = cells[:, 1 - half :: 2], cells[:, half::2]
        products = training @ training.T
        pattern = np.linalg.eigh(products - np.diag(products.diagonal()))[1][:, -1]
        scores[half::2] = np.square(pattern @ own) - np.square(pattern) @ np.square(own)
    return scores, float(np.square(cells).sum())
