"""A model of one-row units, as the checks see it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from elsewise.answers.effect import Effect
from elsewise.answers.fitted_rows import FittedRows
from elsewise.answers.plans import GivenPlan, one_row_plan
from elsewise.base.arrays import Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.data.roles import Role
from elsewise.graphical.answers.identification import require_assumptions
from elsewise.report.diagnostics import estimators
from elsewise.report.diagnostics.check import Figure, Inapplicable
from elsewise.report.diagnostics.one_row_held_out import held_out
from elsewise.report.diagnostics.one_row_placebo import placebo_estimates
from elsewise.report.diagnostics.one_row_residuals import drawn_fields, given_fields, given_the_rest
from elsewise.report.diagnostics.one_row_sample import Sample, Sites
from elsewise.report.diagnostics.regression import centred, mean_of
from elsewise.report.diagnostics.subject import (
    Cells,
    HeldOut,
    Hidden,
    Moments,
    PlaceboEstimates,
    Subject,
    named,
    usual_values,
)

_MOST_SHOWN = 8
_MOST_ADJUSTED = 40


class OneRowSubject(Subject):
    def __init__(
        self,
        model: FittedRows,
        first: GivenPlan | None,
        second: GivenPlan,
        outcome: Hashable | None,
    ) -> None:
        self.model, outcomes = model, model.roles.outcomes
        name = next(iter(outcomes.variables), None) if outcome is None else outcome
        super().__init__(model.table, first, second, name, described=outcome is not None)
        self._names, self._causal = outcomes.names, False
        with suppress(Inapplicable):
            _ = self.plans
            self._names, self._causal = outcomes.variables.get(name, (name,)), True
        self._targets = _targets(model, self._names)
        self._standardised = not self._causal and len(self._targets) > 1
        self.prediction = "cells of held-out units, each given the rest of its row" + (
            " and in its column's standard deviations" if self._standardised else ""
        )

    @cached_property
    def units(self) -> Sample:
        return Sample.of(self.model)

    @cached_property
    def sites(self) -> Sites:
        gaps = np.abs(self._planned[0] - self._planned[1]).sum(axis=0)
        model, roles, names = self.model, self.model.roles, self._names
        group = next((g for _, g in roles.outcomes.repeated if names[0] in g), None)
        places = None if group is None else [group.index(name) for name in names]

        def columns(role: Role) -> list[Integers]:
            tables = (
                model.encoder.positions(own).reshape(len(own), -1)
                for own in role.variables.values()
            )
            return [
                series[places, None] if places and len(series) > 1 else series[None]
                for table in tables
                for series in table.T
                if not model.encoder.constant[series].all()
            ]

        proxies = model.encoder.positions(roles.proxies)
        coupled = model.estimates[0].parameters.coupling[self._targets][:, proxies].toarray()
        proxies = proxies[~coupled.any(axis=0) & ~model.encoder.constant[proxies]]
        plain = [
            n for n in roles.proxies if not np.isin(model.encoder.positions([n]), proxies).all()
        ]
        plain += [
            n
            for n in roles.conditioning
            if n not in roles.covariates.names + roles.interventions.names
        ]
        moved, *others = sorted(columns(roles.interventions), key=lambda c: -gaps[c].sum())
        outcomes = model.encoder.positions(names)
        covariates = others + columns(roles.covariates) + columns(Role(tuple(plain)))
        strength = np.abs(model.design.correlation[np.r_[outcomes, moved.ravel()]]).sum(axis=0)
        covariates.sort(key=lambda columns: (not gaps[columns].any(), -strength[columns].mean()))
        return Sites(outcomes, moved, covariates[:_MOST_ADJUSTED], proxies, model.encoder)

    @cached_property
    def cells(self) -> Cells:
        sites = self.sites
        first, second = self._under_plans(sites.intervention)
        asked = np.abs(first - second) > 1e-12 * self.model.encoder.scale[sites.intervention].max()
        if not asked.any():
            raise Inapplicable("The plans differ only at other sites than the outcome's.")
        owners = self.model.encoder.owners
        return Cells(
            sites.values(sites.outcomes[:, None], self.units.observed),
            sites.values(sites.intervention, self.units.observed),
            [sites.values(columns, self.units.rows.x) for columns in sites.covariates],
            (first, second),
            asked,
            {
                place: self._under_plans(columns)
                for place, columns in enumerate(sites.covariates)
                if np.array_equal(owners[columns], owners[sites.intervention])
            },
        ).against_traded_label()

    @cached_property
    def hidden(self) -> Hidden:
        model, rows, sites = self.model, self.units.rows, self.sites
        scale = model.encoder.scale
        columns = np.union1d(sites.outcomes, sites.intervention)
        columns = columns[model.design.supports.modelled[columns]]
        fields = drawn_fields(model, rows, columns)
        own = given_fields(model, rows, columns, fields)
        means, parts, variances = np.zeros((3, *rows.x.shape))
        means[:, columns], variances[:, columns] = own.means, own.variances
        if np.ptp(fields, axis=0).any():
            typical = np.broadcast_to(fields.mean(axis=0), fields.shape)
            parts[:, columns] = own.means - given_fields(model, rows, columns, typical).means
        y = sites.outcomes
        a, *bases = (np.broadcast_to(c, (len(y), c.shape[1])) for c in self._compared)
        coupling = model.estimates[0].parameters.coupling[y].toarray()
        slopes = sum(
            sign * (2 * np.take_along_axis(coupling, c, axis=1) / scale[c]).sum(axis=1)
            for sign, c in zip((1, -1), (a, *bases), strict=False)
        )
        return Hidden(
            (parts[:, y] * scale[y]).T,
            (parts[:, a] * scale[a]).mean(axis=2).T,
            ((self.units.observed - means)[:, y] * scale[y]).T,
            [],
            float(np.mean(slopes * variances[:, y].mean(axis=0) * scale[y])),
        )

    def unit_labels(self, units: Integers) -> tuple[dict[Hashable, Any], Integers]:
        order = np.argsort(self.units.positions[units])
        positions = self.units.positions[units[order]]
        return {name: ids[positions] for name, ids in self.model.table.row_labels().items()}, order

    def placebo_estimates(self) -> PlaceboEstimates:
        return placebo_estimates(self.model, self.units, self.sites, self.cells)

    def held_out(self) -> list[HeldOut]:
        return held_out(self.model, self.units, self._targets, standardised=self._standardised)

    def correlations(self) -> tuple[Moments, int]:
        """A cell less its mean given the rest of its row is uncorrelated with all of the rest."""
        units, targets, names = self.units, self._targets, self.model.encoder.columns
        means = given_the_rest(self.model, units.rows, targets).means
        residuals, others = centred((units.observed[:, targets] - means).T), centred(units.rows.x.T)
        spreads = np.sqrt(np.square(residuals) @ np.square(others).T)
        spreads[np.arange(len(targets)), targets] = 0
        examined = int(np.count_nonzero(spreads))
        clarity = np.abs(residuals @ others.T) / np.where(spreads > 0, spreads, np.inf)
        clearest = np.argsort(-clarity, axis=None, kind="stable")[: min(_MOST_SHOWN, examined)]
        t, u = np.unravel_index(clearest, clarity.shape)
        labels = [
            f"{named(names[i])} with {named(names[j])}" for i, j in zip(targets[t], u, strict=True)
        ]
        scales = np.linalg.norm(residuals[t], axis=1) * np.linalg.norm(others[u], axis=1)
        return Moments(labels, residuals[t] * others[u], scales), examined

    def unadjusted(self) -> Figure:
        try:
            plain = Effect(*self.model.adjusted.contrast(*self.plans, outcome=self.outcome_name))
        except ValueError as refusal:
            raise Inapplicable(f"There is no plain adjustment to compare. {refusal}") from refusal
        return Figure.of("with nothing hidden", plain.overall)

    def second_opinions(self) -> list[Figure]:
        model, cells, sites = self.model, self.cells, self.sites
        factors = model.estimates[0].parameters.loadings.shape[1]
        moved = np.flatnonzero(np.abs(self._planned[0] - self._planned[1]).max(axis=0) > 1e-12)
        if not np.isin(moved, self._compared).all():
            raise Inapplicable("the plans change more than the one intervention at each site")
        if len(sites.intervention) > 1:
            if not cells.asked[:, cells.asked.any(axis=0)].mean(axis=1).all():
                raise Inapplicable("the plans change only some of the sites")
            found = estimators.site_fixed_effects(cells)
        elif not (factors or model.options.joint):
            found = estimators.propensity_strata(cells)
        elif factors and len(sites.proxies) >= 2 * factors:
            proxies = [sites.values(t, self.units.observed) for t in sites.proxies[:_MOST_ADJUSTED]]
            found = estimators.proxy_instruments(cells, proxies, factors)
        else:
            raise Inapplicable("one needs several sites, or two proxies for each hidden factor")
        gaps = mean_of(cells.plans[0] - cells.plans[1], 0)[0]
        return [found.times(gaps[cells.asked.any(axis=0)].mean())]

    def run(self) -> tuple[str, str, float, int]:
        solver = next(line for line in self.model.estimates[0].describe() if "onverged" in line)
        if not self._causal:
            return solver, "There are no what-ifs, so no chain is run", 0, 0
        law = self.model.engine.laws[0]
        if law.gaussian:
            return solver, "What-ifs have a closed form", 0, 0
        sampler = law.sampler
        return solver, sampler.describe(), sampler.relaxation, sampler.burn_in

    def _usual_plans(self) -> tuple[GivenPlan, GivenPlan]:
        """For the first intervention that varies."""
        require_assumptions(self.model.design, self.model.options)
        for name, columns in self.model.roles.interventions.variables.items():
            if varying := [
                v for v in map(self.model.encoder.variable, columns) if any(v.deviations)
            ]:
                keys = [name] if len(varying) == len(columns) else [v.name for v in varying]
                high, low = usual_values(varying[0])
                return dict.fromkeys(keys, high), dict.fromkeys(keys, low)
        raise ValueError("No intervention varies.")

    def _measure(self) -> Effect:
        return Effect(*self.model.contrast(*self.plans, outcome=self.outcome_name))

    @cached_property
    def _planned(self) -> list[Floats]:
        model = self.model
        plans = [
            one_row_plan(p, model.roles.interventions, model.encoder, model.table)
            for p in self.plans
        ]
        return [plan.take(self.units.positions).apply(self.units.rows) for plan in plans]

    @property
    def _compared(self) -> list[Integers]:
        """The intervention's columns, and those of any label that it is set against."""
        sites, base = self.sites, self.cells.base
        return [sites.intervention] + ([] if base is None else [sites.covariates[base]])

    def _under_plans(self, columns: Integers) -> tuple[Floats, Floats]:
        first, second = (self.sites.values(columns, x) for x in self._planned)
        return first, second


def _targets(model: FittedRows, names: Sequence[Hashable]) -> Integers:
    """The columns to predict: the outcomes, or in a graphical model all that have a mean."""
    names = [name for name in names or model.roles.used if not model.encoder.variable(name).one_hot]
    columns = model.encoder.positions(names)
    return columns[model.design.supports.modelled[columns]]
