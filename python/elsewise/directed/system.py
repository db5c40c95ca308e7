"""A panel model as the core reads it: tables of terms over one vector of parameters."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.directed.design import Design
from elsewise.spec.families import SupportTable

Name: TypeAlias = tuple[Hashable, ...]
Source: TypeAlias = tuple[Literal["value", "carried", "seen", "running mean", "period mean"], int]
NONE = -1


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
        from elsewise.directed.equations import SystemBuilder

        return SystemBuilder(design, order).build()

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
    def by_period(self) -> Integers:
        """(periods, courses): where the period effects and the factors are among the parameters."""
        starts = [at.start for name, at in self.places.items() if name[0] in ("period", "factor")]
        return np.add.outer(np.arange(self.design.periods), starts)

    @cached_property
    def averaged(self) -> list[bool]:
        """The sources that the core reads as the mean of their values so far."""
        return [kind == "running mean" for kind, _ in self.sources]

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
        flat = self.jacobian(parameters).T @ derivatives.reshape(len(derivatives), -1)
        return flat.reshape(self.size, *derivatives.shape[1:])

    def jacobian(self, parameters: Floats) -> sparse.csr_array:
        """Of `expand`."""
        (sign, left, right), size = self.products.T, self.size
        padded, tied = np.append(parameters, 1.0), size + 2 * np.arange(1, len(sign) + 1)
        slopes = np.column_stack([sign * padded[right], sign * padded[left] * (right != NONE)])
        places = np.append(np.arange(size), np.maximum(self.products[:, 1:], 0))
        starts = np.concatenate([np.arange(size + 1), tied, [len(places)]])
        entries = np.append(np.ones(size), slopes), places, starts
        return sparse.csr_array(entries, shape=(len(starts) - 1, size))


def is_real(system: System, equation: Equation) -> bool:
    return system.design.supports[equation.column].gaussian
