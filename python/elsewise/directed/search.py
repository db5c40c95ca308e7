"""Choosing the lags and the factors.

Candidates are compared on the same rows, by their deviance plus a penalty for each parameter. Lags
and factors can stand in for each other. So factors are added to a base model with one lag, too few
to mimic them, and for every number of factors all the lags are weighed again: the longest is
fitted, its curvature ranks the shorter ones, and the best of those is fitted.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from elsewise.base.errors import ConvergenceError
from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid
from elsewise.directed.columns import Source
from elsewise.directed.design import PanelDesign
from elsewise.directed.equations import build_system
from elsewise.directed.hessian import unit_columns
from elsewise.directed.interactions import interaction_sets
from elsewise.directed.kernel import Inputs, prepare
from elsewise.directed.likelihood import Optimum, maximise
from elsewise.directed.limits import (
    has_slopes,
    most_factors,
    most_lags,
    require_room,
    with_window,
)
from elsewise.directed.quadrature import laplace_error
from elsewise.directed.starts import Pattern, cold_start, warm_start
from elsewise.directed.system import NONE, Order, System, is_real
from elsewise.solve.curvature import Curvature

ROUGH = 0.1
_SUSPECT_PERSISTENCE = 0.55
_LEAST_PROMINENCE = 1.1
_FACTOR_PENALTY = 3  # Pure noise gains about 2 a parameter from its leading factor.
_UNEVEN = 1.5


class OrderSearch:
    """`lags` and `factors` are what the caller fixed; None leaves one to be chosen."""

    def __init__(
        self, pilot: Grid, design: PanelDesign, lags: int | None, factors: int | None
    ) -> None:
        require_room(pilot, design, lags or 0, factors or 0)
        self.pilot, self.design, self.lags, self.factors = pilot, design, lags, factors
        self.sampled = pilot.units < design.units
        most = most_lags(pilot, design) if lags is None else lags
        order = Order(most, most if design.assignments else 0, slopes=has_slopes(pilot, design))
        self.longest = with_window(pilot, design, order)
        self.most_factors = (
            most_factors(pilot, design, self.longest) if factors is None else factors
        )
        self._dispersion = 1.0

    def best(self) -> Optimum:
        """Random slopes stay unless noisy units could be passing for responsive ones."""
        best = self._best_dynamics()
        if (
            self._dispersion < _UNEVEN
            or self.sampled
            or not any(effect.kind == "slope" for effect in best.system.random_effects)
        ):
            return best
        plain = self.fit(replace(best.system.order, slopes=False), best)
        gain = (plain.deviance - best.deviance) / self._dispersion
        return best if gain > 2 * (_moments(best.system) - _moments(plain.system)) else plain

    def _best_dynamics(self) -> Optimum:
        base: Optimum | None = self.fit(self.order(1 if self.lags is None else self.lags, 0))
        candidates: list[Optimum] = []
        while base is not None:
            factors = base.system.order.factors
            if self.factors in (None, factors):
                self._dispersion = _dispersion(prepare(self.pilot, base.system), base)
                candidates += self._weigh_lags(base)
            base = self._grow(base) if factors < self.most_factors else None
        return min(candidates, key=self.criterion)

    def with_interactions(self, best: Optimum) -> Optimum:
        """Each set that clearly improves on a fit whose order the caller left open."""
        sets = [sources for sources in interaction_sets(self.design, self.pilot) if sources]
        if not sets or (self.lags, self.factors) != (None, None):
            return best
        order = best.system.order
        try:
            full = self.fit(replace(order, interactions=sum(sets, ())), best)
        except ConvergenceError:
            return best
        wald = _wald_test(full)
        kept: list[Source] = []
        for sources in sets:
            places = [at.start for name, at in full.system.places.items() if {*name} & {*sources}]
            if wald(places) / self._dispersion > (len(places) + 1) * max(math.log(full.units), 4):
                kept += sources
        return self.fit(replace(order, interactions=tuple(kept)), full) if kept else best

    def order(self, lags: int, factors: int) -> Order:
        """On the rows that all the candidates share."""
        longest = self.longest
        own, given = min(lags, longest.outcome_lags), min(lags, longest.intervention_lags)
        return replace(longest, outcome_lags=own, intervention_lags=given, factors=factors)

    def fit(
        self,
        order: Order,
        near: Optimum | None = None,
        pattern: Pattern | None = None,
        *,
        tolerance: float = ROUGH,
    ) -> Optimum:
        """A fit that starts from `near`, with `pattern` as a further factor, or else from cold."""
        system = build_system(self.design, order)
        inputs, fitted = prepare(self.pilot, system), None
        if near is not None:
            start = warm_start(system, near.system, near.parameters)
            if pattern:
                pattern.add_to(system, start)
            with contextlib.suppress(ConvergenceError):
                fitted = maximise(Blocks([inputs]), system, start, tolerance=tolerance)
        if fitted is None:
            start = cold_start(inputs, system)
            fitted = maximise(Blocks([inputs]), system, start, tolerance=tolerance)
        return fitted

    def criterion(self, fitted: Optimum) -> float:
        return fitted.deviance / self._dispersion + _penalty(fitted, fitted.system.order)

    def _grow(self, base: Optimum) -> Optimum | None:
        """The base model with one more factor, if that is better or was asked for."""
        system, asked = base.system, self.factors is not None
        larger = replace(system.order, factors=system.order.factors + 1)
        pattern = Pattern.left_by(prepare(self.pilot, system), system, base.parameters)
        fits = []
        if asked or pattern.prominence > _LEAST_PROMINENCE:
            fits.append(self.fit(larger, base, pattern))
        # A strong lag can pass for a slow factor and leave no trace of it in the residuals.
        real = (e.column for e in system.outcomes_only.equations if is_real(system, e))
        if any(system.persistence(base.parameters, e) > _SUSPECT_PERSISTENCE for e in real):
            with contextlib.suppress(ConvergenceError):
                fits.append(self.fit(larger))
        best = min(fits if asked else [base, *fits], key=self.criterion)
        if not (best is base or asked or self.design.linear):
            # Laplace's method can overstate the fit of wide loadings on discrete outcomes.
            best = min(base, best, key=self._checked_criterion)
        return None if best is base else best

    def _checked_criterion(self, fitted: Optimum) -> float:
        inputs = prepare(self.pilot, fitted.system)
        return (
            self.criterion(fitted) - 2 * laplace_error(inputs, fitted.system, fitted.parameters)[0]
        )

    def _weigh_lags(self, base: Optimum) -> list[Optimum]:
        own = base.system.order
        order = replace(self.longest, factors=own.factors)
        longest = base if order == own else self.fit(order, base)
        order = min(self._shorter(longest), key=lambda pair: pair[0])[1]
        if order in (own, longest.system.order):
            return [base, longest]
        near = base if order.outcome_lags <= own.outcome_lags else longest
        return [base, longest, self.fit(order, near)]

    def _shorter(self, fitted: Optimum) -> Iterator[tuple[float, Order]]:
        """Each order with no more lags, and Wald's forecast of its criterion, less a constant."""
        system, longest = fitted.system, fitted.system.order
        wald = _wald_test(fitted)
        terms = [
            term
            for term in system.outcomes_only.terms
            if term.random_effect == NONE != term.source and term.parameter < system.size
        ]
        # Persistence that is too faint to show in noisy counts or amounts still moves an effect.
        least = min(bool(self.design.links), longest.outcome_lags)
        outcome_lags = range(self.lags or least, longest.outcome_lags + 1)
        # All the units of a sampled panel can show a lagged effect that its pilot cannot.
        # And an outcome that merely persists must not pass for an effect that carries over.
        matched = self.sampled or self.design.links or (self.design.linear and self.lags is None)
        for own, given in itertools.product(outcome_lags, range(longest.intervention_lags + 1)):
            if self.design.states and (
                own == 0 < longest.outcome_lags or given == 0 < longest.intervention_lags
            ):
                continue  # Lags are all that a state responds through.
            if matched and given < min(own, longest.intervention_lags):
                continue
            cut = [
                term.parameter
                for term in terms
                if term.lag
                > (own if system.sources[term.source][1] < self.design.outcomes else given)
            ]
            order = replace(longest, outcome_lags=own, intervention_lags=given)
            yield wald(cut) / self._dispersion + _penalty(fitted, order), order


def _wald_test(fitted: Optimum) -> Callable[[list[int]], float]:
    """Forecasts the rise in deviance from setting some parameters to zero."""
    curvature = Curvature(fitted.curvature.matrix)

    def statistic(places: list[int]) -> float:
        values = fitted.parameters[places]
        if not places:
            return 0.0
        covariance = curvature.solve(unit_columns(fitted.system.size, places))[places]
        return float(fitted.units * values @ np.linalg.solve(covariance, values))

    return statistic


def _penalty(fitted: Optimum, order: Order) -> float:
    system, design = fitted.system, fitted.system.design
    # A slow factor can be traded for further lags at little cost in fit, so those count double.
    doubled = max(order.outcome_lags - 1, 0) if order.factors else 0
    parts = len(system.outcomes_only.equations)  # An amount's gate is an equation, and a lag.
    lagged = (order.outcome_lags + doubled) * parts
    lagged += order.intervention_lags * len(design.assignments)
    series = order.factors * (sum(design.observed) - order.window - 1 - order.factors)
    for_lags = max(math.log(fitted.units), 4) * lagged * parts
    return for_lags + _FACTOR_PENALTY * series + 2 * _moments(system)


def _moments(system: System) -> float:
    """The number of parameters in the random effects' mean and covariance."""
    random_effects = len(system.random_effects)
    return random_effects * (len(system.regressors) + (random_effects + 1) / 2)


def _dispersion(inputs: Inputs, fitted: Optimum) -> float:
    """How far units that differ in their noise inflate a needless term's gain in deviance."""
    system, ratios = fitted.system, [1.0]
    residuals = inputs.integrate(system, fitted.parameters, "residual").residual
    for e, equation in enumerate(system.outcomes_only.equations):
        if is_real(system, equation):
            squares, counts = residuals[e] ** 2, inputs.counts[e]
            totals = squares.sum(axis=0)
            pairs = np.sum(totals**2 - (squares**2).sum(axis=0)) / np.sum(counts * (counts - 1))
            ratios.append(pairs / ((totals.sum() / counts.sum()) ** 2 + 1e-300))
    # Period effects use up one unit's worth of the rows.
    return float(max(ratios) * fitted.units / (fitted.units - 1))
