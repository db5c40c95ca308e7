"""A panel model's equations.

An outcome's field at period t, for a unit with traits c, is

    period effect + Σ coupling × (earlier outcomes, interventions and their lags, covariates)
    + c[level] + Σ_k c[loading k] × factor k at t + Σ c[response] × intervention

Outcomes of one period follow in a chain, each given those before it. Two kinds of working equation
keep the traits honest and play no part in a counterfactual: one for each intervention, and one for
an outcome whose lags are lost in a gap.
"""

from __future__ import annotations

import numpy as np

from elsewise.directed.design import LEAST_SWITCHERS, Assignment, Design
from elsewise.directed.system import NONE, Equation, Name, Order, Source, System, Term, Trait

_WORKING_LAGS = 2
_BENDING = 200  # Units.


class SystemBuilder:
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
            self.place(("shape", equation), self.design.supports[equation.column].shape_parameters)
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
        features += [("bend", c) for c in range(design.outcomes) if design.supports[c].gaussian]
    features += [("mean", column) for column in design.covariates]
    return tuple(features) if design.complete else (*features, ("origin",))
