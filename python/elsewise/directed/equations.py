"""Builds the equations of a new fit. A fitted model keeps its own, and never comes back here.

An outcome's field at period t, for a unit with random effects c, is

    period effect + Σ coupling × (earlier outcomes, interventions and their lags, covariates)
    + c[intercept] + Σ_k c[loading k] × factor k at t + Σ c[slope] × intervention

A count or an amount has that for its log mean, and enters other fields as a log. An amount's zeros
have a gate: a yes/no equation of the same form. An event has no random effects of its own.

Each column is modelled given those before it in `PanelDesign.sequence`. Two kinds of working
equation inform the random effects and play no part in a counterfactual: one for each intervention,
and one for an outcome whose lags are lost in a gap.
"""

from __future__ import annotations

from collections.abc import Iterator

from elsewise.directed.columns import Regressor, Source
from elsewise.directed.design import LEAST_SWITCHERS, Assignment, PanelDesign
from elsewise.directed.risk import AtRisk, Condition
from elsewise.directed.system import NONE, Equation, Name, Order, RandomEffect, Summand, System

_WORKING_LAGS = 2
_LEAST_UNITS_FOR_MAGNITUDE = 200
_USUAL_MAGNITUDE = 1.3  # About the mean of √(1 + z²) for a standard normal z.


def build_system(design: PanelDesign, order: Order) -> System:
    return _Builder(design, order).build()


def outcome_equations(design: PanelDesign, order: Order) -> list[Equation]:
    """An outcome is at risk where all that it is conditioned on was seen. The gates come last."""
    periods, equations, gates = _periods(design.observed), [], []
    for column in range(design.outcomes):
        when = _present(design, column), *_history(design, order, column)
        if _is_gated(design, column):
            gates.append(Equation("gate", column, AtRisk(periods, order.window, when)))
        at_risk = AtRisk(periods, order.window, (*when, *_possible(design, column)))
        equations.append(Equation("outcome", column, at_risk))
    return equations + gates


def restart_equation(design: PanelDesign, order: Order, column: int) -> Equation:
    """For the outcomes that were seen without their history."""
    when, history = (
        (_present(design, column), *_possible(design, column)),
        _history(design, order, column),
    )
    return Equation(
        "restart", column, AtRisk(_periods(design.observed), order.window, when, history)
    )


def _is_gated(design: PanelDesign, column: int) -> bool:
    return any(link.gated for link in design.links if link.column == column)


def _exposures(design: PanelDesign, column: int) -> tuple[int, ...]:
    return tuple(k.exposure for k in design.links if k.column == column and k.exposure is not None)


def _present(design: PanelDesign, column: int) -> Condition:
    return Condition("seen", (column, *_exposures(design, column)))


def _possible(design: PanelDesign, column: int) -> tuple[Condition, ...]:
    """An amount needs an open gate, and an event needs that no competing one came first."""
    if column in design.events:
        return (Condition("off", design.events[: design.events.index(column)]),)
    return (Condition("on", (column,)),) if _is_gated(design, column) else ()


def _assignment_equation(design: PanelDesign, order: Order, assignment: Assignment) -> Equation:
    column, others = assignment.column, assignment.exclusive
    when = [Condition("seen", (column, *others, *design.events[:1])), Condition("off", others)]
    if assignment.absorbing:
        when.append(Condition("off" if assignment.absorbing > 0 else "on", (column,), (1,)))
    periods = _periods(design.observed, assignment.periods)
    return Equation("assignment", column, AtRisk(periods, max(order.window, 1), tuple(when)))


def _history(design: PanelDesign, order: Order, column: int) -> tuple[Condition, Condition]:
    """No lag reaches across a gap."""
    lags = tuple(range(1, order.window + 1))
    return Condition("seen", design.before(column)), Condition("seen", tuple(design.dynamic), lags)


def _periods(*masks: tuple[bool, ...]) -> tuple[int, ...]:
    return tuple(t for t, flags in enumerate(zip(*masks, strict=True)) if all(flags))


def _regressors(design: PanelDesign, order: Order) -> Iterator[Regressor]:
    outcomes, window = [c for c in range(design.outcomes) if c not in design.events], order.window
    yield from (Regressor("first", column, age) for column in outcomes for age in range(window))
    for column in (c for c in outcomes if _is_gated(design, c)):
        yield from (Regressor("any", column, age, centre=0.5) for age in range(window))
    for each in design.assignments:
        ages = range(max(window, 1) if each.modelled or each.absorbing else 0)
        yield from (Regressor("first", each.column, age) for age in ages)
        if not (each.modelled or design.events):
            yield (
                Regressor("ever", each.column, centre=0.5)
                if each.absorbing
                else Regressor("mean", each.column)
            )
    modelled = any(assignment.modelled for assignment in design.assignments)
    if window and modelled and design.units >= _LEAST_UNITS_FOR_MAGNITUDE:
        # Skewed random effects make their mean a curved function of the first outcomes.
        for column in (c for c in outcomes if design.supports[c].gaussian):
            scale = float(design.across[column])
            yield Regressor("magnitude", column, 0, window, scale, _USUAL_MAGNITUDE)
    # A mean over the rows that a unit lived to have would give away when it ended.
    yield from (Regressor("initial" if design.events else "mean", c) for c in design.covariates)
    yield from (Regressor("initial", column) for column in design.constants)
    if not design.complete:
        yield Regressor("entry", scale=float(design.periods))


class _Builder:
    """Each `add_` method appends summands to the formula of `self.equation`."""

    def __init__(self, design: PanelDesign, order: Order) -> None:
        self.design, self.order = design, order
        outcomes = outcome_equations(design, order)
        recurring = [c for c in range(design.outcomes) if c not in design.events]
        self.equations = [
            *outcomes,
            *(_assignment_equation(design, order, a) for a in design.assignments if a.modelled),
            *(restart_equation(design, order, column) for column in recurring if order.restarts),
        ]
        once = [*design.events, *(a.column for a in design.assignments if a.absorbing)]
        self.effects: list[RandomEffect] = []
        # With nothing to learn them from, a gate's random effects would be a frailty of an event.
        rare = [("gate", link.column) for link in design.links if link.rare_zeros]
        self.mixed = [
            e for e in self.equations if e.column not in once and (e.kind, e.column) not in rare
        ]
        for equation in self.mixed:
            self.effects += [RandomEffect("intercept", equation)]
            self.effects += [RandomEffect("loading", equation, k) for k in range(order.factors)]
        for assignment in design.assignments:
            if order.slopes and assignment.switchers >= LEAST_SWITCHERS:
                self.effects += [
                    RandomEffect("slope", e, assignment.column)
                    for e in outcomes
                    if e in self.mixed and e.column >= design.states
                ]
        self.sources: list[Source] = [("value", c) for c in range(len(design.supports))]
        self.formula: list[Summand] = []
        self.lengths: dict[Name, int] = {}

    def build(self) -> System:
        design, regressors = self.design, tuple(_regressors(self.design, self.order))
        self.name(
            "random effects", length=len(self.effects) * (len(regressors) + len(self.effects))
        )
        for self.number, self.equation in enumerate(self.equations):  # noqa: B020
            column = self.equation.column
            self.name("shape", self.equation, length=self.equation.support(design).shape_parameters)
            self.place(target := self.equation.target(design))
            if target[0] == "natural":
                self.add(source=("offset", column))
            if column in design.events:
                self.add_event()
            elif not self.equation.working:
                self.add_outcome()
            elif self.equation.kind == "restart":
                self.add_restart()
            else:
                self.add_assignment(design.assignments[column - design.outcomes])
        return System(
            design,
            self.order,
            tuple(self.equations),
            tuple(self.sources),
            tuple(self.effects),
            regressors,
            tuple(self.formula),
            self.lengths,
        )

    def name(self, *name: object, length: int = 1) -> Name:
        """Of a coefficient, which is declared if it is new."""
        self.lengths.setdefault(name, length)
        return name

    def place(self, source: Source) -> int:
        if source not in self.sources:
            self.sources.append(source)
        return self.sources.index(source)

    def add(
        self,
        *coefficients: Name,
        source: Source | None = None,
        lag: int = 0,
        effect: RandomEffect | None = None,
    ) -> None:
        column = NONE if source is None else self.place(source)
        which = NONE if effect is None else self.effects.index(effect)
        self.formula.append(Summand(self.number, coefficients, column, lag, which, 1))

    def add_coupling(self, kind: str, column: int, lag: int = 0) -> None:
        source = ("value" if kind == "carried" and self.design.complete else kind, column)
        self.add(self.name("coupling", self.equation, source, lag), source=source, lag=lag)

    def add_periods(self) -> None:
        self.add(self.name("period", self.equation, length=self.design.periods))
        curves = self.design.tenure_curves if self.equation in self.mixed else None
        for curve in range(0 if curves is None else len(curves)):
            source: Source = "tenure curve", self.equation.column, curve
            self.add(self.name("coupling", self.equation, source, 0), source=source)

    def add_intercept_and_loadings(self) -> None:
        if self.equation not in self.mixed:
            return
        self.add(effect=RandomEffect("intercept", self.equation))
        for k in range(self.order.factors):
            factor = self.name("factor", k, length=self.design.periods)
            self.add(factor, effect=RandomEffect("loading", self.equation, k))

    def add_slopes(self) -> None:
        target = self.equation.target(self.design)
        for effect in self.effects:
            if effect.kind == "slope" and effect.equation.target(self.design) == target:
                self.add(source=("value", effect.which), effect=effect)

    def add_outcome(self) -> None:
        design, own = self.design, self.equation.column
        self.add_periods()
        self.add_intercept_and_loadings()
        offsets = _exposures(design, own) if self.equation.kind == "outcome" else ()
        for column in (c for c in design.before(own) if c not in offsets):
            self.add_values(column)
        self.add_slopes()
        self.add_lags()

    def add_values(self, column: int, lag: int = 0) -> None:
        if _is_gated(self.design, column) and column < self.design.outcomes:
            self.add_coupling("positive", column, lag)
        self.add_coupling("value", column, lag)

    def add_lags(self) -> None:
        design, order = self.design, self.order
        for source in order.interactions if self.equation.column >= design.states else ():
            self.add(self.name("coupling", self.equation, source, 0), source=source)
        for column in (c for c in design.dynamic if c not in design.events):
            lags = order.outcome_lags if column < design.outcomes else order.intervention_lags
            for lag in range(1, lags + 1):
                self.add_values(column, lag)

    def add_event(self) -> None:
        """With no intercept of a unit's own, nothing absorbs a covariate, or its time at risk."""
        design, own = self.design, self.equation.column
        self.add_periods()
        self.add_selection()
        for column in (c for c in design.before(own) if c not in design.events):
            self.add_values(column)
        self.add_lags()
        for column, _ in design.absorbed:
            self.add_coupling("carried", column)
        if design.late_entry:
            self.add_coupling("log tenure", own)

    def add_selection(self) -> None:
        """On other equations' random effects: one event a unit is too little to learn its own."""
        for effect in self.effects:
            if self.equation.working and effect.equation.working:
                continue
            if effect.kind == "slope" and not self.equation.working:
                continue
            self.add(self.name("selection", self.equation, effect), effect=effect)
            if effect.kind == "loading":
                selection = self.name("factor selection", self.equation, effect.equation)
                self.add(("factor", effect.which), selection, effect=effect)

    def add_history(self, lags: int, *, running: bool, without: int = NONE) -> None:
        for column in self.design.dynamic:
            if column == without or column in self.design.events:
                continue
            for lag in range(1, lags + 1):
                self.add_coupling("carried", column, lag)
                if _is_gated(self.design, column):
                    self.add_coupling("positive", column, lag)
                if not self.design.complete and column < self.design.outcomes:
                    self.add_coupling("seen", column, lag)
            if running:
                self.add_coupling("running mean", column, 1)

    def add_assignment(self, assignment: Assignment) -> None:
        self.add_periods()
        for column in self.design.before(assignment.column):
            if column not in assignment.exclusive:
                self.add_coupling("carried", column)
        if assignment.absorbing:
            self.add_hazard(assignment)
        else:
            self.add_intercept_and_loadings()
            # A running mean could stand in for the intercept, which a hazard must select on.
            self.add_history(_WORKING_LAGS, running=not self.design.events)

    def add_hazard(self, assignment: Assignment) -> None:
        self.add_selection()
        # Selection on random effects shows only in the outcomes left out here, so some must be.
        lags = min(_WORKING_LAGS, assignment.lead - self.order.window - 1)
        self.add_history(lags, running=False, without=assignment.column)

    def add_restart(self) -> None:
        """There may be few such rows, so the outcome's mean stands in for period effects."""
        self.add(self.name("constant", self.equation))
        for lag in (0, 1):
            self.add_coupling("period mean", self.equation.column, lag)
        self.add_intercept_and_loadings()
        self.add_slopes()
        for column in self.design.before(self.equation.column):
            if column >= self.design.outcomes:
                self.add_coupling("carried", column)
        self.add_history(1, running=False)
