"""The difference between two plans, from any engine."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from elsewise.answers.estimates import Estimate, Ratio
from elsewise.answers.units import Labels, PanelUnits, Units
from elsewise.base.arrays import Floats
from elsewise.base.caching import LocalCaches, cached_property
from elsewise.base.progress import progress
from elsewise.base.threads import serial_blas
from elsewise.data import contrasts
from elsewise.data.contrasts import OVERALL, Averages, Contrast, Grouping
from elsewise.data.groups import read_groups
from elsewise.data.plans import Plan
from elsewise.data.tables import new_frame, side_by_side

_COLUMNS = "estimate", "lower", "upper"
_WITH_ERRORS = "estimate", "se", "lower", "upper"
_ROUNDING = 1e-9
_DEPENDS_ON_SURVIVAL = (
    "With an event, the number of treatments depends on how long each unit lasts under a plan, so "
    "there is no count of them and no effect per treatment. Use `total`."
)


class Effect(Estimate, LocalCaches):
    def __init__(self, units: Units, contrast: Contrast) -> None:
        self.units, self.contrast = units, contrast
        overall = self._averages(contrast)
        if overall.left_out and not len(overall.groups):
            raise ValueError(
                "The data says nothing of any row in which the two plans differ, so there is no "
                f"effect to average. {overall.describe_left_out()}"
            )
        if not len(overall.groups):
            raise ValueError(units.no_difference(contrast))
        super().__init__(overall)

    @cached_property
    def by_unit(self) -> Any:
        """Each unit's id, and its mean effect's "estimate", "lower" and "upper" (95%)."""
        return self.units.table.unit_frame(dict.fromkeys(_COLUMNS, float), self._unit_frame)

    @cached_property
    def by_time(self) -> Any:
        """The same for each period, or for each site of a group of outcomes."""
        found = self._by_period(contrasts.by_period)
        return self._frame(self.units.period_labels(self.contrast, found.groups), [found])

    def by(self, column: Hashable) -> Any:
        """Each label of any column of the table, with "estimate", "se", "lower" and "upper".

        Rows in which the column is blank make a last group. A label with no row to average is
        not shown.
        """
        labels, places = read_groups(self.units.table, column)
        shown, parts = [], []
        for batch, contrast, grouping in self.units.groupings(self.contrast, places, len(labels)):
            if len((found := self._averages(contrast, grouping)).groups):
                shown += [batch[g] if g < len(batch) else -1 for g in found.groups]
                parts.append(found)
        names = {column: [labels[place] for place in shown if place >= 0]}
        return self._frame(names, parts, _WITH_ERRORS, np.array(shown) >= 0)

    @property
    def total(self) -> Estimate:
        """The effect summed over the rows averaged, and over the sites of a group of outcomes."""
        return Estimate(self.overall, self._cells * self.units.mean_weight)

    @property
    def per_treatment(self) -> Estimate:
        """`total` over the net amount of the intervention that the first plan adds."""
        if self.overall.baseline:
            raise ValueError(_DEPENDS_ON_SURVIVAL)
        encoder, (_, net, gross) = self.units.encoder, self._tally
        variables = self.units.roles.interventions.variables.items()
        changed = [name for name, columns in variables if gross[encoder.positions(columns)].any()]
        if len(changed) > 1:
            raise ValueError(
                f"The plans differ in both {changed[0]!r} and {changed[1]!r}, whose treatments "
                "cannot be added up. Change one at a time, or divide `total` by their cost."
            )
        added = 0.0
        for variable in encoder.variables:
            amounts = (net * encoder.scale)[encoder.positions([variable.name])]
            if variable.one_hot:  # No label stands for none, so count the rows that change label.
                amounts = np.append(amounts, -amounts.sum()).clip(0)
            added += float(amounts.sum())
        if abs(added) <= _ROUNDING * (gross @ encoder.scale):
            raise ValueError(
                f"Both plans give the same amount of {changed[0]!r} in all, so there is no effect "
                "per treatment. Use `total`."
            )
        return Estimate(self.overall, self._cells / added)

    @cached_property
    def lift(self) -> Estimate:
        """The mean outcome under the first plan over that under the second, less one."""
        if self.overall.baseline:
            return Ratio(self.overall, *(each.item() for each in self.overall.baseline))
        # The second plan's mean is the observed one less an effect, so any engine can give it, and
        # it is as robust as effects are. The three contrasts' variances give their covariance.
        first, second = self.contrast.first, self.contrast.second
        (_, to_first), (gap, variance) = map(self._observed_less, (first, second))
        own, mean = self.se**2, self._tally[0] - gap
        if abs(mean) <= _ROUNDING * abs(gap):
            raise ValueError("The mean outcome under the second plan is zero, so there is no lift.")
        most = np.sqrt(own * variance)
        covariance = float(np.clip((to_first - own - variance) / 2, -most, most))
        return Ratio(self.overall, mean, variance, covariance)

    def __repr__(self) -> str:
        figures = "Effect(estimate={}, se={}, 95% interval=({}, {}))".format(*self._printed())
        return f"{figures}\n{self.overall.describe_left_out()}".rstrip()

    @property
    def _cells(self) -> float:
        return self.overall.counts.item() * len(self.contrast.outcomes)

    @cached_property
    @serial_blas
    def _tally(self) -> tuple[float, Floats, Floats]:
        """Over the rows averaged: the mean outcome, and each column's net and absolute change."""
        blocks: Any = self.units.blocks
        rows, outcomes, net, gross = blocks.sum(self.units.tally, self.contrast)
        means = self.units.encoder.decode(outcomes / rows, np.array(self.contrast.outcomes))
        return float(means.mean()), net, gross

    def _observed_less(self, plan: Plan) -> tuple[float, float]:
        """The effect of what was observed against a plan, on the same rows, and its variance."""
        plans = first, second = self.contrast.first, self.contrast.second
        if not plan.changed:
            return 0.0, 0.0
        if not (first.changed and second.changed):
            return self.estimate * (1 if plan is second else -1), self.se**2
        observed = Plan(start=plan.start)
        found = self._averages(replace(self.contrast, first=observed, second=plan, cells_of=plans))
        return (found.estimates.item(), found.errors.item() ** 2) if len(found.groups) else (0, 0)

    def _by_period(self, label: contrasts.Label) -> Averages:
        return self._averages(self.contrast, Grouping(self.units.periods(self.contrast), label))

    @serial_blas
    def _averages(self, contrast: Contrast, grouping: Grouping = OVERALL) -> Averages:
        blocks: Any = self.units.blocks
        with progress("Effect", unit="batches"):
            return self.units.engine.averages(blocks, contrast, grouping)

    @serial_blas
    def _unit_frame(self) -> Any:
        effects: Any = self.units.engine.unit_effects
        with progress("Effects by unit", unit="batches"):
            parts = self.units.blocks.map(effects, self.contrast, self.overall).collect()
        return self._frame(self.units.unit_labels(np.concatenate([p.groups for p in parts])), parts)

    def _frame(
        self,
        labels: Labels,
        parts: Sequence[Averages],
        names: Sequence[str] = _COLUMNS,
        shown: Any = slice(None),
    ) -> Any:
        figures = np.hstack([[part.estimates, part.errors, *part.interval()] for part in parts])
        columns = {name: figures[_WITH_ERRORS.index(name), shown] for name in names}
        return new_frame(side_by_side(labels, columns), self.units.table.library)


class PanelEffect(Effect):
    units: PanelUnits

    @cached_property
    def by_exposure(self) -> Any:
        """The same by "exposure": the number of periods since a unit's plans first differed."""
        found = self._by_period(contrasts.by_exposure)
        return self._frame({"exposure": found.groups}, [found])

    @cached_property
    def by_cohort(self) -> Any:
        """As `by`, for the "cohort": the time of adoption, when a unit's plans first differ."""
        found = self._by_period(contrasts.by_cohort)
        (times,) = self.units.period_labels(self.contrast, found.groups).values()
        return self._frame({"cohort": times}, [found], _WITH_ERRORS)

    @cached_property
    @serial_blas
    def treatments(self) -> tuple[float, float] | dict[Hashable, tuple[float, float]]:
        """How many treatments, or how much of a dose, each plan gives in the rows averaged.

        If the plans set several interventions, a dict by their names.
        """
        if self.overall.baseline:
            raise ValueError(_DEPENDS_ON_SURVIVAL)
        units, found = self.units, {}
        totals = units.blocks.sum(units.amounts, self.contrast) * units.mean_weight
        for name in units.roles.interventions.names:
            if self.contrast.changed & {*(columns := units.encoder.positions([name])).tolist()}:
                found[name] = tuple(totals[:, columns].sum(axis=1).round(6).tolist())
        return found if len(found) > 1 else next(iter(found.values()))

    @cached_property
    def left_out(self) -> Any:
        """The unit, time and "reason" of each row that would count, if the data spoke for it."""
        return self.units.table.unit_frame(
            {"reason": str}, self.units.left_out, self.contrast, by_period=True
        )
