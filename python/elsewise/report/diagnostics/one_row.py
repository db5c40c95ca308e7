"""A model of one-row units, as the checks see it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.answers.identification import require_assumptions
from elsewise.answers.plans import GivenPlan
from elsewise.answers.results import Effect
from elsewise.base.arrays import Floats, Integers
from elsewise.data.roles import Role
from elsewise.report.diagnostics import estimators
from elsewise.report.diagnostics.check import Figure, Inapplicable
from elsewise.report.diagnostics.one_row_fakes import fakes
from elsewise.report.diagnostics.one_row_held_out import Units, held_out
from elsewise.report.diagnostics.regression import centred, mean_of
from elsewise.report.diagnostics.residuals import drawn_fields, given_fields, given_the_rest
from elsewise.report.diagnostics.subject import (
    Cells,
    Comparison,
    Fakes,
    HeldOut,
    Hidden,
    Moments,
    Opinion,
    Run,
    Subject,
    first_sentence,
    in_words,
    named,
    require_first,
    usual_values,
)

if TYPE_CHECKING:
    from elsewise.api.model import Model

_MOST_SHOWN = 8
_MOST_ADJUSTED = 40


@dataclass(frozen=True)
class Sites:
    """Model columns. A variable is (sites, columns to average), with one row if it has no sites."""

    outcomes: Integers
    intervention: Integers
    covariates: list[Integers]


class OneRowSubject(Subject):
    def __init__(
        self, model: Model, first: GivenPlan | None, second: GivenPlan, outcome: Hashable | None
    ) -> None:
        self.model, self.library = model, model.table.library
        require_first(first, second)
        self._refusal: str | None = None
        try:
            require_assumptions(model.design, model.options)
            self._outcome = _variables(model.roles.outcomes)[0][0] if outcome is None else outcome
            self._plans = _usual_plans(model) if first is None else (first, second)
            if first is not None or outcome is not None:
                self.effect = model.effect(*self._plans, outcome=self._outcome)
        except ValueError as refusal:
            if first is not None or outcome is not None:
                raise
            self._refusal = first_sentence(refusal)
        names = model.roles.outcomes.names if self._refusal else self._outcome_names
        self._targets = _targets(model, names)
        self._standardised = self._refusal is not None and len(self._targets) > 1
        self.prediction = "cells of held-out units, each given the rest of its row" + (
            " and in its column's standard deviations" if self._standardised else ""
        )

    @property
    def question(self) -> str:
        return f"{named(self._outcome)} of {' against '.join(map(in_words, self._plans))}"

    @cached_property
    def effect(self) -> Effect:
        self._require_effect()
        try:
            return self.model.effect(*self._plans, outcome=self._outcome)
        except ValueError as refusal:
            raise Inapplicable(f"There is no effect to check. {first_sentence(refusal)}") from None

    @cached_property
    def units(self) -> Units:
        return Units.of(self.model)

    @cached_property
    def sites(self) -> Sites:
        self._require_effect()
        model, roles = self.model, self.model.roles
        names = self._outcome_names
        group = next((g for _, g in roles.outcomes.repeated if names[0] in g), None)
        places = None if group is None else [group.index(name) for name in names]

        def columns(role: Role) -> list[Integers]:
            tables = (
                model.encoder.positions(own).reshape(len(own), -1) for _, own in _variables(role)
            )
            return [
                series[places, None] if places and len(series) > 1 else series[None]
                for table in tables
                for series in table.T
                if not model.encoder.constant[series].all()
            ]

        gaps = np.abs(self._planned[0] - self._planned[1]).sum(axis=0)
        moved, *others = sorted(columns(roles.interventions), key=lambda c: -gaps[c].sum())
        outcomes = model.encoder.positions(names)
        covariates = others + columns(roles.covariates) + columns(Role(self._plain_covariates))
        strength = np.abs(model.design.correlation[np.r_[outcomes, moved.ravel()]]).sum(axis=0)
        covariates.sort(key=lambda columns: (not gaps[columns].any(), -strength[columns].mean()))
        return Sites(outcomes, moved, covariates[:_MOST_ADJUSTED])

    def values(self, columns: Integers, x: Floats | None = None) -> Floats:
        """(sites, units) in the user's units: as observed, or from the encoded rows `x`."""
        x = self.units.observed if x is None else x
        cells = self.model.encoder.decode(x[:, columns], columns).mean(axis=2).T
        return np.broadcast_to(cells, (len(self.sites.outcomes), len(x)))

    @cached_property
    def cells(self) -> Cells:
        sites = self.sites
        first, second = self._under_plans(sites.intervention)
        asked = np.abs(first - second) > 1e-12 * self.model.encoder.scale[sites.intervention].max()
        if not asked.any():
            raise Inapplicable("The plans differ only at other sites than the outcome's.")
        owners = self.model.encoder.owners
        return Cells(
            self.values(sites.outcomes[:, None]),
            self.values(sites.intervention),
            [self.values(columns, self.units.rows.x) for columns in sites.covariates],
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

    def fakes(self) -> Fakes:
        return fakes(self)

    def held_out(self) -> list[HeldOut]:
        return held_out(self.model, self.units, self._targets, standardised=self._standardised)

    def correlations(self) -> tuple[Moments, int]:
        """A cell less its mean given the rest of its row is uncorrelated with all of the rest."""
        units, targets, names = self.units, self._targets, self.model.columns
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

    def comparison(self) -> Comparison:
        own = Figure.of("this model", self.effect)
        try:
            plain = self.model.adjusted.effect(*self._plans, outcome=self._outcome)
        except ValueError as refusal:
            raise Inapplicable(f"There is no plain adjustment to compare. {refusal}") from refusal
        return Comparison("effect", own, Figure.of("with nothing hidden", plain))

    def second_opinion(self) -> Opinion:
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
        elif factors and len(self.proxies) >= 2 * factors:
            proxies = [self.values(np.array([[t]])) for t in self.proxies[:_MOST_ADJUSTED]]
            found = estimators.proxy_instruments(cells, proxies, factors)
        else:
            raise Inapplicable("one needs several sites, or two proxies for each hidden factor")
        gaps = mean_of(cells.plans[0] - cells.plans[1], 0)[0]
        step = float(gaps[cells.asked.any(axis=0)].mean())
        return Opinion(Figure.around(found.label, found.estimate * step, found.reach * abs(step)))

    def run(self) -> Run:
        solver = next(line for line in self.model.estimates[0].describe() if "onverged" in line)
        if self._refusal is not None:
            return Run(solver, "There are no what-ifs, so no chain is run")
        law = self.model._laws[0]
        if law.gaussian:
            return Run(solver, "What-ifs are Gaussian and have a closed form")
        sampler = law.sampler
        return Run(solver, sampler.describe(), sampler.relaxation, sampler.burn_in)

    @cached_property
    def proxies(self) -> Integers:
        """Those that the fit has left with no coupling to an outcome."""
        model = self.model
        columns = model.encoder.positions(model.roles.proxies)
        columns = columns[~model.encoder.constant[columns]]
        block = model.estimates[0].parameters.coupling[self._targets][:, columns].toarray()
        return columns[~block.any(axis=0)]

    @property
    def _plain_covariates(self) -> tuple[Hashable, ...]:
        roles, encoder = self.model.roles, self.model.encoder
        acting = [
            n for n in roles.proxies if not np.isin(encoder.positions([n]), self.proxies).all()
        ]
        named = roles.covariates.names + roles.interventions.names
        return (*acting, *(name for name in roles.conditioning if name not in named))

    @property
    def _outcome_names(self) -> list[Hashable]:
        return [self.model.roles.outcomes.names[k] for k in self.model._sites(self._outcome)]

    @cached_property
    def _planned(self) -> list[Floats]:
        return [self.units.planned(self.model._plan(p, self.model.table)) for p in self._plans]

    @property
    def _compared(self) -> list[Integers]:
        """The intervention's columns, and those of any label that it is set against."""
        sites, base = self.sites, self.cells.base
        return [sites.intervention] + ([] if base is None else [sites.covariates[base]])

    def _under_plans(self, columns: Integers) -> tuple[Floats, Floats]:
        return self.values(columns, self._planned[0]), self.values(columns, self._planned[1])

    def _require_effect(self) -> None:
        if self._refusal is not None:
            raise Inapplicable(f"There is no effect to check. {self._refusal}")


def _variables(role: Role) -> Sequence[tuple[Hashable, tuple[Hashable, ...]]]:
    return role.groups or [(name, (name,)) for name in role.names]


def _usual_plans(model: Model) -> tuple[GivenPlan, GivenPlan]:
    """For the first intervention that varies."""
    for name, columns in _variables(model.roles.interventions):
        variables = [v for v in map(model.encoder.variable, columns) if any(v.deviations)]
        if variables:
            keys = [name] if len(variables) == len(columns) else [v.name for v in variables]
            high, low = usual_values(variables[0])
            return dict.fromkeys(keys, high), dict.fromkeys(keys, low)
    raise ValueError("No intervention varies.")


def _targets(model: Model, names: Sequence[Hashable]) -> Integers:
    """The columns to predict: the outcomes, or in a graphical model all that have a mean."""
    names = [name for name in names or model.roles.used if not model.encoder.variable(name).one_hot]
    columns = model.encoder.positions(names)
    return columns[model.design.supports.modelled[columns]]
