"""A panel model's equations, as tables of terms over one vector of parameters.

An outcome's field at period t, for a unit with traits c, is

    period effect + Σ coupling × (earlier outcomes, interventions and their lags, covariates)
    + c[level] + Σ_k c[loading k] × factor k at t + Σ c[response] × intervention

Outcomes of one period follow in a chain, each given those before it. Two kinds of working equation
keep the traits honest and play no part in a counterfactual: one for each intervention, and one for
an outcome whose lags are lost in a gap.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from elsewise.arrays import Booleans, Floats, Integers
from elsewise.panel.design import LEAST_SWITCHERS, Assignment, Design
from elsewise.supports import Levels, Real, SupportTable, is_binary

Name: TypeAlias = tuple[Hashable, ...]
Source: TypeAlias = tuple[Literal["value", "carried", "seen", "running mean", "period mean"], int]
NONE = -1
_WORKING_LAGS = 2
_BENDING = 200  # Units.


@dataclass(frozen=True)
class Order:
    """The choices that a search makes."""

    outcome_lags: int = 0
    intervention_lags: int = 0
    factors: int = 0
    window: int = 0
    """How many of a unit's first periods are conditioned on; at least the lags."""
    responses: bool = True
    """Whether each unit responds to the interventions in its own way."""
    autocorrelated: bool = False
    """Whether the lags of the outcome are only those of its noise."""
    restarts: bool = False
    """Whether an outcome after a gap has a working equation."""


class Equation(NamedTuple):
    kind: Literal["outcome", "assignment", "restart"]
    column: int


class Trait(NamedTuple):
    """One hidden number of a unit."""

    kind: Literal["level", "loading", "response"]
    equation: Equation
    which: int = 0
    """The factor of a loading, or the intervention's column for a response."""


class Term(NamedTuple):
    """See `cpp/core/panel.hpp`."""

    equation: int
    source: int
    lag: int
    parameter: int
    step: int
    trait: int


@dataclass(frozen=True)
class System:
    """The core reads the free parameters, then products of pairs of them, then the number 1."""

    design: Design
    order: Order
    equations: tuple[Equation, ...]
    terms: tuple[Term, ...]
    sources: tuple[Source, ...]
    """What each column that the core reads holds. The first are the model's own, in order."""
    traits: tuple[Trait, ...]
    features: tuple[Name, ...]
    """What the traits' prior mean is linear in."""
    places: dict[Name, slice]
    size: int
    products: Integers
    """(products, 3): a sign, and the two parameters that are multiplied; `NONE` stands for 1."""

    @classmethod
    def of(cls, design: Design, order: Order) -> System:
        return _Builder(design, order).build()

    @cached_property
    def supports(self) -> SupportTable:
        return SupportTable.of([self.design.supports[e.column] for e in self.equations])

    @cached_property
    def term_table(self) -> Integers:
        return np.array(self.terms, np.int64)

    @cached_property
    def equation_table(self) -> Integers:
        return np.array([(e.column, self.places["shape", e].start) for e in self.equations])

    @cached_property
    def outcomes_only(self) -> System:
        """Without the working equations, over the same parameters."""
        count = self.design.outcomes
        return replace(
            self,
            equations=self.equations[:count],
            terms=tuple(term for term in self.terms if term.equation < count),
            sources=self.sources[: len(self.design.supports)],
        )

    def trait_map(self, parameters: Floats) -> Floats:
        """A view of M in: traits = M · (features, position), the position being standard normal."""
        return parameters[self.places["traits",]].reshape(len(self.traits), -1)

    def root(self, parameters: Floats) -> Floats:
        return self.trait_map(parameters)[:, len(self.features) :]

    def persistence(self, parameters: Floats, outcome: int) -> float:
        """The sum of an outcome's couplings to its own lags."""
        return sum(
            float(parameters[term.parameter])
            for term in self.terms
            if term.equation == term.source == outcome
        )

    def respond(self, parameters: Floats, pushes: Floats, free: Booleans) -> Floats:
        """Adds, in place, what pushes on real outcomes pass on to the free cells after them."""
        links = [term for term in self.outcomes_only.terms if NONE < term.source < len(pushes)]
        for t in range(self.design.periods) if links else ():
            for link in links:
                if link.lag <= t:
                    passed = parameters[link.parameter] * pushes[link.source, t - link.lag]
                    pushes[link.equation, t] += passed * free[link.equation, t]
        return pushes

    def expand(self, parameters: Floats) -> Floats:
        sign, left, right = self.products.T
        padded = np.append(parameters, 1.0)
        return np.concatenate([parameters, sign * padded[left] * padded[right], [1.0]])

    def contract(self, derivatives: Floats, parameters: Floats) -> Floats:
        """The chain rule back through `expand`, along the first axis."""
        if not len(self.products):
            return derivatives[: self.size]
        sign, left, right = self.products.T
        padded, tied = np.append(parameters, 1.0), derivatives[self.size : -1].T
        free = derivatives[: self.size + 1].copy()
        np.add.at(free, left, (tied * (sign * padded[right])).T)
        np.add.at(free, right, (tied * (sign * padded[left])).T)
        return free[:-1]


class _Builder:
    def __init__(self, design: Design, order: Order) -> None:
        self.design, self.order = design, order
        outcomes = [Equation("outcome", column) for column in range(design.outcomes)]
        modelled = [Equation("assignment", a.column) for a in design.assignments if a.modelled]
        restarts = [Equation("restart", e.column) for e in outcomes if order.restarts]
        self.equations = outcomes + modelled + restarts
        lasting = [Equation("assignment", a.column) for a in design.assignments if a.lasting]
        self.traits: list[Trait] = []
        for equation in (equation for equation in self.equations if equation not in lasting):
            self.traits += [Trait("level", equation)]
            self.traits += [Trait("loading", equation, k) for k in range(order.factors)]
        for assignment in design.assignments:
            if order.responses and assignment.switchers >= LEAST_SWITCHERS:
                self.traits += [Trait("response", e, assignment.column) for e in outcomes]
        self.features = _features(design, order)
        self.sources: list[Source] = [("value", c) for c in range(len(design.supports))]
        self.places: dict[Name, slice] = {}
        self.size = 0
        self.products: list[tuple[int, int, int]] = []
        self.terms: list[Term] = []
        self.tied: dict[int, int | None] = {}  # From a term to its product, or None for 1.
        self.place(("traits",), len(self.traits) * (len(self.features) + len(self.traits)))

    def build(self) -> System:
        for equation in self.equations:
            self.equation = equation
            self.place(("shape", equation), _shapes(self.design.supports[equation.column]))
            if equation.kind == "outcome":
                self.add_outcome()
            elif equation.kind == "restart":
                self.add_restart()
            else:
                self.add_assignment(self.design.assignments[equation.column - self.design.outcomes])
        for term, product in self.tied.items():
            offset = len(self.products) if product is None else product
            self.terms[term] = self.terms[term]._replace(parameter=self.size + offset)
        return System(
            self.design,
            self.order,
            tuple(self.equations),
            tuple(self.terms),
            tuple(self.sources),
            tuple(self.traits),
            self.features,
            self.places,
            self.size,
            np.array(self.products, np.int64).reshape(-1, 3),
        )

    def place(self, name: Name, length: int = 1) -> int:
        if name not in self.places:
            self.places[name] = slice(self.size, self.size + length)
            self.size += length
        return self.places[name].start

    def term(
        self,
        parameter: int | None,
        source: Source | None = None,
        lag: int = 0,
        *,
        trait: Trait | None = None,
        by_period: bool = False,
        times: int | None = None,
        sign: int = 1,
    ) -> None:
        """A parameter of None stands for 1. With `times`, it is multiplied by that one."""
        if source is not None and source not in self.sources:
            self.sources.append(source)
        if parameter is None:
            self.tied[len(self.terms)] = None
        elif times is not None:
            self.tied[len(self.terms)] = len(self.products)
            length = self.design.periods if by_period else 1
            self.products += [(sign, parameter + t, times) for t in range(length)]
        self.terms.append(
            Term(
                self.equations.index(self.equation),
                NONE if source is None else self.sources.index(source),
                lag,
                parameter or 0,
                int(by_period),
                NONE if trait is None else self.traits.index(trait),
            )
        )

    def couple(self, source: Source, lag: int = 0) -> int:
        if source[0] == "carried" and self.design.complete:
            source = ("value", source[1])
        parameter = self.place(("coupling", self.equation, source, lag))
        self.term(parameter, source, lag)
        return parameter

    def add_periods(self) -> None:
        self.term(self.place(("period", self.equation), self.design.periods), by_period=True)

    def add_traits(self) -> None:
        self.term(None, trait=Trait("level", self.equation))
        for k in range(self.order.factors):
            factor = self.place(("factor", k), self.design.periods)
            self.term(factor, trait=Trait("loading", self.equation, k), by_period=True)

    def responses(self) -> list[tuple[Source, Trait]]:
        owner = Equation("outcome", self.equation.column)
        own = (t for t in self.traits if t.kind == "response" and t.equation == owner)
        return [(("value", trait.which), trait) for trait in own]

    def add_outcome(self) -> None:
        design, order, own = self.design, self.order, self.equation.column
        self.add_periods()
        self.add_traits()
        current = {
            column: self.couple(("value", column))
            for column in (*range(own), *design.interventions, *design.covariates)
        }
        for source, trait in self.responses():
            self.term(None, source, trait=trait)
        for column in design.dynamic:
            lags = order.outcome_lags if column < design.outcomes else order.intervention_lags
            for lag in range(1, lags + 1):
                self.couple(("value", column), lag)
        # If only the noise persists, then y_t − φ y_{t−1} = m_t − φ m_{t−1} + fresh noise.
        for lag in range(1, order.outcome_lags + 1) if order.autocorrelated else ():
            memory = self.places["coupling", self.equation, ("value", own), lag].start
            for column, parameter in current.items():
                self.term(parameter, ("value", column), lag, times=memory, sign=-1)
            for source, trait in self.responses():
                self.term(memory, source, lag, trait=trait, times=NONE, sign=-1)

    def add_history(self, lags: int, *, running: bool, without: int = NONE) -> None:
        for column in self.design.dynamic:
            if column == without:
                continue
            for lag in range(1, lags + 1):
                self.couple(("carried", column), lag)
                if not self.design.complete and column < self.design.outcomes:
                    self.couple(("seen", column), lag)
            if running:
                self.couple(("running mean", column), 1)
        for column in self.design.covariates:
            self.couple(("carried", column))

    def add_assignment(self, assignment: Assignment) -> None:
        self.add_periods()
        for column in range(self.design.outcomes, assignment.column):
            if column not in assignment.rivals:
                self.couple(("carried", column))
        if assignment.lasting:
            self.add_adoption(assignment)
        else:
            self.add_traits()
            self.add_history(_WORKING_LAGS, running=True)

    def add_adoption(self, assignment: Assignment) -> None:
        """A hazard in the outcomes' traits: one event a unit is too little to learn others."""
        for trait in self.traits:
            if trait.equation.kind != "outcome":
                continue
            self.term(self.place(("selection", self.equation, trait)), trait=trait)
            if trait.kind == "loading":
                drift = self.place(("drift", self.equation, trait.equation))
                factor = self.places["factor", trait.which].start
                self.term(factor, trait=trait, by_period=True, times=drift)
        # Selection on traits shows only in the outcomes that are left out here, so some must be.
        lags = min(_WORKING_LAGS, assignment.lead - self.order.window - 1)
        self.add_history(lags, running=False, without=assignment.column)

    def add_restart(self) -> None:
        """There may be few such rows, so the outcome's mean stands in for period effects."""
        self.term(self.place(("constant", self.equation)))
        for lag in (0, 1):
            self.couple(("period mean", self.equation.column), lag)
        self.add_traits()
        for source, trait in self.responses():
            self.term(None, source, trait=trait)
        for column in self.design.interventions:
            self.couple(("carried", column))
        self.add_history(1, running=False)


def _shapes(support: object) -> int:
    if not isinstance(support, Levels):
        return 1
    return 0 if is_binary(support) else 1 + len(support.tables())


def _features(design: Design, order: Order) -> tuple[Name, ...]:
    features: list[Name] = [
        ("first", column, age) for column in range(design.outcomes) for age in range(order.window)
    ]
    for assignment in design.assignments:
        ages = range(max(order.window, 1) if assignment.modelled or assignment.lasting else 0)
        features += [("first", assignment.column, age) for age in ages]
        if not assignment.modelled:
            features.append(("ever" if assignment.lasting else "mean", assignment.column))
    if order.window and any(a.modelled for a in design.assignments) and design.units >= _BENDING:
        # Skewed traits make their mean a curved function of the first outcomes.
        features += [("bend", c) for c in range(design.outcomes) if design.supports[c] == Real()]
    features += [("mean", column) for column in design.covariates]
    return tuple(features) if design.complete else (*features, ("origin",))


def is_real(system: System, equation: Equation) -> bool:
    return system.design.supports[equation.column] == Real()
