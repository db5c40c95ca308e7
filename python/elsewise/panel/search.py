"""Choosing the lags and the factors.

Candidates are compared on the same rows, by their deviance plus a charge for each parameter. Lags
and factors can stand in for each other. So factors are added to a stem with one lag, too few to
mimic them, and for every number of factors all the lags are weighed again: the longest is fitted,
its curvature ranks the shorter ones, and the best of those is fitted.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from elsewise.blocks import Blocks
from elsewise.panel.design import Design
from elsewise.panel.grid import Grid
from elsewise.panel.kernel import active_cells, prepare
from elsewise.panel.likelihood import Optimum, maximise
from elsewise.panel.starts import Pattern, cold_start, warm_start
from elsewise.panel.system import Equation, Order, System

MOST_SEARCHED_LAGS = 4
MOST_SEARCHED_FACTORS = 4
ROUGH = 0.1
_SUSPECT_PERSISTENCE = 0.55
_LEAST_PROMINENCE = 1.1
_MOST_TRAITS = 24
_FACTOR_CHARGE = 3  # Pure noise gains about 2 a parameter from its leading factor.
_LEAST_RESTARTING_UNITS = 80


@dataclass(frozen=True)
class Request:
    """What the caller fixed; None leaves a choice to the search."""

    lags: int | None
    factors: int | None
    sampled: bool
    """Whether the pilot is part of a larger panel, which can afford terms that it cannot show."""


def search(pilot: Grid, design: Design, request: Request) -> list[Optimum]:
    """Every candidate that was fitted, the best first."""
    lags = _most_lags(pilot, design) if request.lags is None else request.lags
    longest = with_window(pilot, design, Order(lags, lags if design.assignments else 0))
    short = min(lags, 1) if request.lags is None else lags
    order = replace(
        longest, outcome_lags=short, intervention_lags=min(longest.intervention_lags, short)
    )
    most = _most_factors(pilot, design, longest) if request.factors is None else request.factors
    candidates: list[Optimum] = []
    stem = fit_order(pilot, design, order)
    while True:
        factors = stem.system.order.factors
        if request.factors is None or factors == most:
            candidates += _weigh_lags(pilot, stem, replace(longest, factors=factors), request)
        grown = _grow(pilot, stem, request) if factors < most else None
        if grown is None:
            break
        stem = grown
    best = min(candidates, key=criterion)
    if request.lags is None and _may_be_autocorrelated(pilot, best.system):
        order = replace(best.system.order, outcome_lags=1, intervention_lags=0, autocorrelated=True)
        candidates.append(fit_order(pilot, design, order, best))
    return sorted(candidates, key=criterion)


def fit_order(
    pilot: Grid,
    design: Design,
    order: Order,
    near: Optimum | None = None,
    pattern: Pattern | None = None,
    *,
    tolerance: float = ROUGH,
) -> Optimum:
    """A fit that starts from `near`, with `pattern` as a further factor."""
    system = System.of(design, order)
    inputs = prepare(pilot, system)
    if near is None:
        start = cold_start(inputs, system)
    else:
        start = warm_start(system, near.system, near.parameters)
    if pattern:
        pattern.add_to(system, start)
    return maximise(Blocks([inputs]), system, start, tolerance=tolerance)


def _grow(pilot: Grid, stem: Optimum, request: Request) -> Optimum | None:
    """The stem with one more factor, if that is better or was asked for."""
    design, order = stem.system.design, stem.system.order
    larger, asked = replace(order, factors=order.factors + 1), request.factors is not None
    fits = []
    pattern = _pattern(pilot, stem)
    if asked or pattern.prominence > _LEAST_PROMINENCE:
        fits.append(fit_order(pilot, design, larger, stem, pattern))
    # A strong lag can pass for a slow factor and leave no trace of it in the residuals.
    if _persistence(stem) > _SUSPECT_PERSISTENCE:
        fits.append(fit_order(pilot, design, larger))
    best = min(fits if asked else [stem, *fits], key=criterion)
    return None if best is stem else best


def _pattern(pilot: Grid, fitted: Optimum) -> Pattern:
    return Pattern.left_by(prepare(pilot, fitted.system), fitted.system, fitted.parameters)


def _persistence(fitted: Optimum) -> float:
    outcomes = range(fitted.system.design.outcomes)
    return max(fitted.system.persistence(fitted.parameters, outcome) for outcome in outcomes)


def _weigh_lags(pilot: Grid, stem: Optimum, longest: Order, request: Request) -> list[Optimum]:
    design, fits = stem.system.design, {stem.system.order: stem}
    if longest not in fits:
        fits[longest] = fit_order(pilot, design, longest, stem)
    order = min(_shorter(fits[longest], request), key=lambda pair: pair[0])[1]
    if order not in fits:
        near = stem if order.outcome_lags <= stem.system.order.outcome_lags else fits[longest]
        fits[order] = fit_order(pilot, design, order, near)
    return list(fits.values())


def criterion(fitted: Optimum) -> float:
    return fitted.deviance + _charge(fitted.system, fitted.system.order, fitted.units)


def _charge(system: System, order: Order, units: float) -> float:
    design = system.design
    lagged = order.outcome_lags * design.outcomes + order.intervention_lags * len(
        design.assignments
    )
    loadings = sum(trait.kind == "loading" for trait in system.traits)
    others = len(system.traits) - loadings + len(system.features)
    paths = order.factors * (sum(design.observed) - order.window - 1 - order.factors)
    moments = loadings * others + loadings * (loadings + 1) / 2
    return max(math.log(units), 4) * lagged * design.outcomes + _FACTOR_CHARGE * paths + 2 * moments


def _shorter(fitted: Optimum, request: Request) -> Iterator[tuple[float, Order]]:
    """Each order with no more lags, and its criterion by Wald's approximation, less a constant."""
    system, longest = fitted.system, fitted.system.order
    covariance = fitted.curvature.inverse() / fitted.units
    couplings = [
        (place.start, name[2][1] < system.design.outcomes, name[3])  # type: ignore[index]
        for name, place in system.places.items()
        if name[0] == "coupling" and name[1].kind == "outcome"  # type: ignore[attr-defined]
    ]
    outcome_lags = range(request.lags or 0, longest.outcome_lags + 1)
    for own, given in itertools.product(outcome_lags, range(longest.intervention_lags + 1)):
        if request.sampled and given < min(own, longest.intervention_lags):
            continue
        cut = [k for k, outcome, lag in couplings if lag > (own if outcome else given)]  # type: ignore[operator]
        values = fitted.parameters[cut]
        order = replace(longest, outcome_lags=own, intervention_lags=given)
        wald = values @ np.linalg.solve(covariance[np.ix_(cut, cut)], values)
        yield wald + _charge(system, order, fitted.units), order


def _may_be_autocorrelated(pilot: Grid, system: System) -> bool:
    design, order = system.design, system.order
    if not (design.linear and design.outcomes == 1 and order.outcome_lags == 1):
        return False
    # It needs the covariates' lags too, and must not lose rows for want of them.
    rival = replace(system, order=replace(order, autocorrelated=True))
    return bool(design.assignments or design.covariates) and _rows(pilot, rival) == _rows(
        pilot, system
    )


def _rows(pilot: Grid, system: System) -> int:
    equation = Equation("outcome", system.design.outcomes - 1)
    return int(np.count_nonzero(active_cells(pilot, system, equation)))


def with_window(pilot: Grid, design: Design, order: Order) -> Order:
    """The order that conditions on as few periods as its lags allow."""
    order = replace(order, window=max(order.outcome_lags, order.intervention_lags))
    system = System.of(design, order)
    restarts = active_cells(pilot, system, Equation("restart", design.outcomes - 1))
    least = max(_LEAST_RESTARTING_UNITS, _rows(pilot, system) / 200)
    return replace(order, restarts=bool(order.window and restarts.any(axis=0).sum() >= least))


def _span(pilot: Grid, design: Design) -> int:
    """How many outcomes the unit of a typical row has."""
    counts = pilot.seen[: design.outcomes].any(axis=0).sum(axis=0)
    return int(np.sum(counts**2) / counts.sum() + 0.5)


def _most_lags(pilot: Grid, design: Design) -> int:
    span = _span(pilot, design)
    most = min(max(span // 4, int(span > 2)), MOST_SEARCHED_LAGS)
    for assignment in design.assignments:
        if assignment.lasting:  # Some periods before adoption must be left to compare with.
            most = min(most, assignment.lead // 2)
    rows = [_rows(pilot, System.of(design, Order(window=lags))) for lags in range(most + 1)]
    return max(
        lags for lags in range(most + 1) if rows[lags] >= rows[0] * (0.4 if lags > 1 else 0.2)
    )


def _most_factors(pilot: Grid, design: Design, order: Order) -> int:
    system = System.of(design, order)
    levels = sum(trait.kind == "level" for trait in system.traits)
    limits = [
        MOST_SEARCHED_FACTORS,
        (_span(pilot, design) - order.window - 1) // 3,
        pilot.units // 8,
        (_MOST_TRAITS - len(system.traits)) // levels,
        *((a.lead - order.window - 1) // 2 for a in design.assignments if a.lasting),
    ]
    return max(min(limits), 0)
