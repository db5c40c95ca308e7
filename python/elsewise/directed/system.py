"""A panel model's equations: a table of named terms, and the same as the core reads it."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.directed.columns import Regressor, Source
from elsewise.directed.design import PanelDesign
from elsewise.directed.risk import AtRisk
from elsewise.spec.families import Family, Levels, SupportTable

Name: TypeAlias = tuple[Hashable, ...]
"""Of a coefficient: its kind, then what it belongs to. docs/saving.md lists the kinds."""

NONE = -1
_BY_PERIOD = ("period", "factor")
_ZERO_OR_NOT = Levels((0, 1))


@dataclass(frozen=True)
class Order:
    """The choices that a search makes."""

    outcome_lags: int = 0
    intervention_lags: int = 0
    factors: int = 0
    window: int = 0
    """How many of a unit's first periods are conditioned on; at least the lags."""
    slopes: bool = True
    """Whether each unit has a random slope on each intervention."""
    restarts: bool = False
    """Whether an outcome after a gap has a working equation."""
    interactions: tuple[Source, ...] = ()
    """Derived columns through which the responses vary."""


@dataclass(frozen=True)
class Equation:
    """Its kind and column identify it, so that fits of different orders share their names."""

    kind: Literal["outcome", "gate", "assignment", "restart"]
    column: int
    at_risk: AtRisk = field(compare=False, repr=False)

    @property
    def working(self) -> bool:
        """Whether it only informs the random effects, and plays no part in a counterfactual."""
        return self.kind in ("assignment", "restart")

    def support(self, design: PanelDesign) -> Family:
        return _ZERO_OR_NOT if self.kind == "gate" else design.supports[self.column]

    def target(self, design: PanelDesign) -> Source:
        """The source whose values it explains."""
        if self.kind == "gate":
            return "positive", self.column
        return "natural" if design.link(self.column) else "value", self.column


class RandomEffect(NamedTuple):
    kind: Literal["intercept", "loading", "slope"]
    equation: Equation
    which: int = 0
    """The factor of a loading, or the intervention's column for a slope."""


class Summand(NamedTuple):
    """sign × coefficients × a source at a lag × a random effect, in one equation's field.

    There are at most two coefficients, and only the first may have a value for each period.
    Equations, sources and random effects go by their numbers in a `System`, and `NONE` is 1.
    """

    equation: int
    coefficients: tuple[Name, ...]
    source: int
    lag: int
    random_effect: int
    sign: int


class Term(NamedTuple):
    """A summand whose coefficients are one place in `System.expand`. See `cpp/core/panel.hpp`."""

    equation: int
    source: int
    lag: int
    parameter: int
    step: int
    random_effect: int


@dataclass(frozen=True)
class System:
    """All that gives a vector of parameters its meaning. Outcomes come first, then their gates."""

    design: PanelDesign
    order: Order
    equations: tuple[Equation, ...]
    sources: tuple[Source, ...]
    """What each column that the core reads holds. The first are the model's own, in order."""
    random_effects: tuple[RandomEffect, ...]
    regressors: tuple[Regressor, ...]
    """What the random effects' prior mean is linear in."""
    formula: tuple[Summand, ...]
    lengths: dict[Name, int]
    """The number of parameters in each coefficient, in the order of the vector."""

    @cached_property
    def places(self) -> dict[Name, slice]:
        ends = itertools.accumulate(self.lengths.values(), initial=0)
        return dict(
            zip(self.lengths, itertools.starmap(slice, itertools.pairwise(ends)), strict=True)
        )

    @cached_property
    def size(self) -> int:
        return sum(self.lengths.values())

    @property
    def exact(self) -> bool:
        """Whether the outcomes' likelihood needs no approximate integral."""
        return self.design.linear or not self.random_effects

    @property
    def jumps(self) -> bool:
        """Whether a unit's posterior can have two modes, between which Laplace's method jumps."""
        return not all(equation.support(self.design).concave for equation in self.equations)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return self._compiled[0]

    @cached_property
    def products(self) -> Integers:
        """(products, 3): a sign, and the two parameters that are multiplied, or `NONE` for 1."""
        return self._compiled[1]

    @cached_property
    def _compiled(self) -> tuple[tuple[Term, ...], Integers]:
        products: list[tuple[int, int, int]] = []
        terms = []
        for equation, names, source, lag, effect, sign in self.formula:
            first, second, *_ = *(self.places[name].start for name in names), NONE, NONE
            if sign < 0 or second != NONE:
                rows = [(sign, first + t, second) for t in range(self.lengths[names[0]])]
                first = self.size + len(products)
                products += rows
            by_period = bool(names) and names[0][0] in _BY_PERIOD
            terms.append(Term(equation, source, lag, first, int(by_period), effect))
        one = self.size + len(products)
        terms = [term._replace(parameter=one) if term.parameter == NONE else term for term in terms]
        return tuple(terms), np.array(products, np.int64).reshape(-1, 3)

    def equation(self, kind: str, column: int) -> Equation | None:
        return next((e for e in self.equations if (e.kind, e.column) == (kind, column)), None)

    def over(self, design: PanelDesign) -> System:
        """The same equations over a design with more periods, none of which is at risk."""
        lengths = {n: design.periods if n[0] in _BY_PERIOD else k for n, k in self.lengths.items()}
        return replace(self, design=design, lengths=lengths)

    @cached_property
    def supports(self) -> SupportTable:
        return SupportTable.of([e.support(self.design) for e in self.equations])

    @cached_property
    def term_table(self) -> Integers:
        return np.array(self.terms, np.int64)

    @cached_property
    def equation_table(self) -> Integers:
        """See `Equation` in `cpp/core/panel.hpp`."""
        rows = []
        for e in self.equations:
            logged = e.kind == "outcome" and self.design.link(e.column)
            gate = self.equation("gate", e.column) if logged else None
            target, shape = self.sources.index(e.target(self.design)), self.places["shape", e].start
            number = self.equations.index(gate) if gate else NONE
            rows.append((target, shape, number, e.column if logged else NONE))
        return np.array(rows)

    @cached_property
    def rolling_order(self) -> list[int]:
        """The outcomes, as they come within a period."""
        return [column for column in self.design.sequence if column < self.design.outcomes]

    @cached_property
    def log_table(self) -> Floats:
        links = (self.design.link(e.column) for e in self.equations)
        return np.array([(k.shift, k.centre, k.scale) if k else (0.0, 0.0, 1.0) for k in links])

    @cached_property
    def by_period(self) -> Integers:
        """(periods, series): where the period effects and the factors are among the parameters."""
        starts = [at.start for name, at in self.places.items() if name[0] in _BY_PERIOD]
        return np.add.outer(np.arange(self.design.periods), starts)

    @cached_property
    def averaged(self) -> list[bool]:
        """The sources that the core reads as the mean of their values so far."""
        return [source[0] == "running mean" for source in self.sources]

    @cached_property
    def outcomes_only(self) -> System:
        """Without the working equations, over the same parameters."""
        count = sum(not equation.working for equation in self.equations)
        formula = tuple(summand for summand in self.formula if summand.equation < count)
        sources = *self.equation_table[:count, 0], *(summand.source for summand in formula)
        width = max(len(self.design.supports), max(sources) + 1)
        return replace(
            self, equations=self.equations[:count], sources=self.sources[:width], formula=formula
        )

    def random_effect_map(self, parameters: Floats) -> Floats:
        """A view of M in: random effects = M · (regressors, standardised random effects)."""
        count = len(self.random_effects)
        return parameters[self.places["random effects",]].reshape(
            count, len(self.regressors) + count
        )

    def root(self, parameters: Floats) -> Floats:
        return self.random_effect_map(parameters)[:, len(self.regressors) :]

    def persistence(self, parameters: Floats, outcome: int) -> float:
        """The sum of an outcome's couplings to its own lags."""
        return sum(
            float(parameters[term.parameter])
            for term in self.terms
            if term.equation == term.source == outcome
        )

    def respond(self, parameters: Floats, impulses: Floats, free: Booleans) -> Floats:
        """Adds, in place, what impulses on real outcomes pass on to the free cells after them."""
        links = [term for term in self.outcomes_only.terms if NONE < term.source < len(impulses)]
        for t in range(self.design.periods) if links else ():
            for link in links:
                if link.lag <= t:
                    passed = parameters[link.parameter] * impulses[link.source, t - link.lag]
                    impulses[link.equation, t] += passed * free[link.equation, t]
        return impulses

    def expand(self, parameters: Floats) -> Floats:
        """What the core reads: the parameters, then their `products`, then the number 1."""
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
    return equation.support(system.design).gaussian
