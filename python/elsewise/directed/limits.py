"""How many lags and factors a panel has the rows for."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from elsewise.base.arrays import Booleans
from elsewise.data.grid import Grid, varies
from elsewise.directed.design import PanelDesign, with_deviations
from elsewise.directed.equations import build_system, outcome_equations, restart_equation
from elsewise.directed.system import Order

MOST_SEARCHED_LAGS = 4
MOST_SEARCHED_FACTORS = 4
MOST_LAGS = 24
MOST_FACTORS = 10
_MOST_SEARCHED_RANDOM_EFFECTS = 24
_LEAST_RESTARTING_UNITS = 80
_SEARCHED_ROWS = 5  # For each coupling. With fewer, a search fits the noise.
_SPARSE = 0.2
_DISCRETE_ROWS = 4  # For each factor or slope. With fewer, they separate a unit's outcomes.
# The shares of an outcome's deviation that period means, and unit means too, must leave. Below
# them the priors that keep parameters finite start to bias an effect.
_LEAST_ACROSS, _LEAST_WITHIN = 2e-3, 2e-4


def modelled_rows(pilot: Grid, design: PanelDesign, order: Order) -> int:
    """Of the outcome that has the fewest."""
    return min(int(np.count_nonzero(used)) for used in _rows(pilot, design, order))


def _rows(pilot: Grid, design: PanelDesign, order: Order) -> list[Booleans]:
    """Those that each outcome is modelled in, which are its gate's if it has one."""
    last = {equation.column: equation for equation in outcome_equations(design, order)}
    return [equation.at_risk.cells(pilot) for equation in last.values()]


def with_window(pilot: Grid, design: PanelDesign, order: Order) -> Order:
    """The order that conditions on as few periods as its lags allow."""
    order = replace(order, window=max(order.outcome_lags, order.intervention_lags), restarts=False)
    if design.complete or not order.window:
        return order
    last = restart_equation(design, order, design.outcomes - 1)
    restarting = last.at_risk.cells(pilot).any(axis=0).sum()
    least = max(_LEAST_RESTARTING_UNITS, modelled_rows(pilot, design, order) / 200)
    return replace(order, restarts=bool(restarting >= least))


def is_sparse(pilot: Grid, design: PanelDesign) -> bool:
    """Whether some outcome that is neither real nor an event stays the same in nearly every unit.

    Laplace's method then favours any wide random effect, so a search cannot weigh them.
    """
    supports = design.supports[: design.outcomes]
    others = (c for c, each in enumerate(supports) if not (each.gaussian or each.terminal))
    return any(np.average(pilot.varies(c), weights=pilot.weights) < _SPARSE for c in others)


def has_slopes(pilot: Grid, design: PanelDesign) -> bool:
    """Whether a unit has the rows to show a response of its own to each intervention column."""
    room = max(_span(pilot) // _DISCRETE_ROWS, 1)
    return design.linear or (len(design.assignments) <= room and not is_sparse(pilot, design))


def most_lags(pilot: Grid, design: PanelDesign) -> int:
    """A quarter of the periods, as far as gaps leave most rows with that much history."""
    span = _span(pilot)
    most = min(max(span // 4, int(span > 2)), MOST_SEARCHED_LAGS)
    most = min(most, 1) if is_sparse(pilot, design) else most
    for assignment in design.assignments:
        if assignment.absorbing:  # Some periods before adoption must be left to compare with.
            most = min(most, assignment.lead // 2)
    for lags in range(most, 0, -1):
        possible = np.count_nonzero(pilot.seen[0] & (pilot.age >= lags))
        rows = modelled_rows(pilot, design, Order(window=lags))
        kept = rows >= possible * (0.7 if lags > 1 else 0.2)
        if kept and not _refusal(pilot, design, lags, 0, rows_each=_SEARCHED_ROWS):
            return lags
    return 0


def most_factors(pilot: Grid, design: PanelDesign, order: Order) -> int:
    random_effects = build_system(design, order).random_effects
    intercepts = sum(effect.kind == "intercept" for effect in random_effects)
    limits = [
        MOST_SEARCHED_FACTORS,
        (_span(pilot) - order.window - 1) // (3 if design.linear else 2 * _DISCRETE_ROWS),
        _units_a_period(pilot) // 8,
        (_MOST_SEARCHED_RANDOM_EFFECTS - len(random_effects)) // max(intercepts, 1),
        MOST_SEARCHED_FACTORS
        * (len(design.events) < design.outcomes and not is_sparse(pilot, design)),
        *((a.lead - order.window - 1) // 2 for a in design.assignments if a.absorbing),
    ]
    return max(min(limits), 0)


def require_room(pilot: Grid, design: PanelDesign, lags: int, factors: int) -> None:
    if reason := _refusal(pilot, design, lags, factors):
        advice = "Ask for fewer" if lags or factors else "Add units or periods, or drop covariates"
        raise ValueError(
            f"The panel cannot support {lags} lags and {factors} factors: {reason}. {advice}."
        )


def _refusal(
    pilot: Grid, design: PanelDesign, lags: int, factors: int, *, rows_each: int = 1
) -> str | None:
    """Why an order cannot be fitted with `rows_each` spare rows for every coupling."""
    if lags > MOST_LAGS or factors > MOST_FACTORS:
        return f"the limits are {MOST_LAGS} and {MOST_FACTORS}"
    if factors and not design.linear and _span(pilot) - lags - 1 < _DISCRETE_ROWS * factors:
        return f"outcomes that are not real need {_DISCRETE_ROWS} more periods for each factor"
    for used in _rows(pilot, design, Order(window=lags)):
        # What is left of the rows once each unit and each period has had its share.
        shares = sum(np.minimum(used.sum(axis=axis), 1 + factors).sum() for axis in (0, 1))
        spare = used.sum() - shares + (1 + factors) ** 2
        couplings = (1 + lags) * len(design.dynamic) + len(design.covariates)
        if spare < rows_each * couplings or not np.any(used.sum(axis=0) > 1 + factors):
            return (
                f"it has too few periods or units, with {used.sum()} rows that have a full history"
            )
        for column in design.interventions:
            if not varies(np.where(used, pilot.values[column], np.nan)).any():
                return "no unit's intervention varies over the rows that have a full history"
    return None


def _units_a_period(pilot: Grid) -> int:
    counts = pilot.seen[: pilot.outcomes].any(axis=0).sum(axis=1)
    return int(np.median(counts[counts > 0]))


def _span(pilot: Grid) -> int:
    """How many outcomes the unit of a typical row has."""
    counts = pilot.seen[: pilot.outcomes].any(axis=0).sum(axis=0)
    return int(np.sum(counts**2) / counts.sum() + 0.5)


def require_noise(pilot: Grid, design: PanelDesign, names: Sequence[Hashable]) -> None:
    design = with_deviations(design, design.read(pilot))
    for k, name in enumerate(names[: design.outcomes]):
        swamped = design.across[k] < _LEAST_ACROSS or design.within[k] < _LEAST_WITHIN
        if swamped and not design.supports[k].binary:
            raise ValueError(
                f"Unit and period means leave {design.within[k]:.1g} of the standard deviation of "
                f"outcome {name!r}, which is too little to fit reliably. Subtract the shared "
                "trend or each unit's first value, or take logarithms."
            )
