"""What a panel can identify, and so which equations its model has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.data.blocks import Blocks
from elsewise.data.demeaning import PeriodEquations, less_unit_means
from elsewise.data.encoding import Encoder
from elsewise.data.grid import Grid, count_along_units, from_first, lagged
from elsewise.data.roles import Roles
from elsewise.directed.links import Link, learn_links, linked
from elsewise.directed.tenure_curves import learn_curves
from elsewise.spec.families import Family

LEAST_SWITCHERS = 20
"""With fewer units whose intervention varies, neither its model nor random slopes are learned."""
CONSTANT = "constant within units"
_LEAST_BUSY_SWITCHERS, _LEAST_SWITCHES = 8, 60  # Fewer will do for the model if they often switch.
_LEAST_ADOPTION_DATES = 3
_COLLINEAR = 1e-9
_LEAST_VARIANCE = 1e-9

_PeriodSums: TypeAlias = tuple[float, int, int, Floats, Floats]
_Switches: TypeAlias = tuple[Integers, Integers, int]


@dataclass(frozen=True)
class Assignment:
    """How one model column of an intervention is given out.

    If it is `modelled` a working equation ties it to the unit's random effects and past.
    Otherwise the random effects' mean depends on it, as with unit fixed effects.
    """

    column: int
    switchers: int
    modelled: bool
    absorbing: int
    """1 if it never switches off, −1 if it never switches on, and otherwise 0."""
    periods: tuple[bool, ...]
    """Those in which the units that could go either way did not all go the same way."""
    lead: int
    """How many periods a switching unit is typically seen before it first switches."""
    exclusive: tuple[int, ...]
    """Earlier columns of the same category: where one is on, this one cannot be."""


@dataclass(frozen=True)
class PanelDesign:
    """Model columns are the outcomes, then the interventions, then the covariates."""

    supports: tuple[Family, ...]
    outcomes: int
    assignments: tuple[Assignment, ...]
    covariates: tuple[int, ...]
    """Those that unit and period effects leave some variation in."""
    absorbed: tuple[tuple[int, str], ...]
    """The others, each with the reason."""
    period_means: Floats
    """(outcomes and interventions, periods)."""
    observed: tuple[bool, ...]
    """The periods in which some outcome was seen."""
    complete: bool
    late_entry: bool
    units: int
    across: Floats
    """Each outcome's and intervention's deviation about its period means. See `with_deviations`."""
    within: Floats
    """The same about period and unit means."""
    links: tuple[Link, ...]
    zeros: tuple[float, ...]
    """Where zero lies in each outcome, which is its value once an event has ended it."""
    states: int = 0
    """How many of the leading outcomes are measured before their period's interventions."""
    tenure_curves: Floats | None = None
    """The mixed model's, if units enter late. See `with_deviations`."""

    def read(self, grid: Grid) -> Grid:
        """What the equations, and all else in this folder, take for a grid."""
        return linked(grid, self.supports, self.links)

    def assignment(self, column: int) -> Assignment:
        return self.assignments[column - self.outcomes]

    def link(self, column: int) -> Link | None:
        return next((link for link in self.links if link.column == column), None)

    def all_treated_from(self, assignment: Assignment) -> float:
        """The first period from which no unit is seen without an absorbing intervention."""
        support = self.supports[assignment.column]
        end = support.high if assignment.absorbing > 0 else support.low
        some = np.abs(self.period_means[assignment.column] - end) > _COLLINEAR
        return np.inf if some[-1] else float(np.flatnonzero(some)[-1] + 1)

    @property
    def events(self) -> tuple[int, ...]:
        return tuple(c for c in range(self.outcomes) if self.supports[c].terminal)

    @property
    def constants(self) -> tuple[int, ...]:
        """The covariates that are constant within units."""
        return tuple(column for column, reason in self.absorbed if reason == CONSTANT)

    @property
    def periods(self) -> int:
        return len(self.observed)

    @property
    def interventions(self) -> range:
        return range(self.outcomes, self.outcomes + len(self.assignments))

    @property
    def dynamic(self) -> range:
        """The columns that have lags."""
        return range(self.outcomes + len(self.assignments))

    @property
    def sequence(self) -> tuple[int, ...]:
        """The order of the columns within a period: each may depend on those before it."""
        others = (c for c in range(self.states, self.outcomes) if c not in self.events)
        return (*self.covariates, *range(self.states), *self.interventions, *self.events, *others)

    def before(self, column: int) -> tuple[int, ...]:
        """The columns that precede one within a period, by their numbers."""
        return tuple(sorted(self.sequence[: self.sequence.index(column)]))

    @property
    def linear(self) -> bool:
        return all(support.gaussian for support in self.supports[: self.outcomes])


def learn_design(grids: Blocks[Grid], roles: Roles, encoder: Encoder) -> PanelDesign:
    """Raises an error that names the cause if some effect cannot be identified."""
    outcomes = len(roles.modelled)
    dynamic = outcomes + len(encoder.positions(roles.interventions.names))
    links = learn_links(grids, encoder)
    grids = grids.map(linked, encoder.supports, links)
    (units, incomplete, late, counts, totals), varying, switches = grids.sum(_first_sums, dynamic)
    if units < 2:
        raise ValueError("A panel needs at least two units to tell a unit from a period's effect.")
    means = np.array([_bridge(*pair) for pair in zip(totals, counts, strict=True)])
    assignments = tuple(
        _assignment(column, encoder, *each) for column, each in enumerate(switches, outcomes)
    )
    covariates, absorbed = _identify(grids, encoder, outcomes, assignments, varying)
    observed = tuple((counts[:outcomes].sum(axis=0) > 0).tolist())
    return PanelDesign(
        encoder.supports,
        outcomes,
        assignments,
        covariates,
        absorbed,
        means,
        observed,
        not incomplete,
        bool(late),
        round(units),
        np.ones(dynamic),
        np.ones(dynamic),
        links,
        tuple((-encoder.centre / encoder.scale)[:outcomes].tolist()),
        len(roles.states),
    )


def with_deviations(design: PanelDesign, pilot: Grid) -> PanelDesign:
    """A shared trend, or units of unlike size, can leave a column little of its total deviation."""
    across, within = np.empty((2, len(design.dynamic)))
    for column in design.dynamic:
        seen = pilot.seen[column]
        cells = np.where(seen, pilot.values[column] - design.period_means[column, :, None], 0)
        weights = pilot.weights / max(seen.sum(axis=0) @ pilot.weights, 1e-300)
        across[column], within[column] = (
            np.sqrt(np.square(part).sum(axis=0) @ weights + _LEAST_VARIANCE)
            for part in (cells, less_unit_means(cells, seen)[0])
        )
    curves = None
    if design.late_entry:  # A unit's first row is only history, and its entry stands for the line.
        fitted = pilot.seen[: design.outcomes].any(axis=0) & (pilot.age > 0)
        curves = learn_curves(pilot, fitted, design.covariates)[1:]
    return replace(design, across=across, within=within, tenure_curves=curves)


def _first_sums(grid: Grid, dynamic: int) -> tuple[_PeriodSums, Integers, tuple[_Switches, ...]]:
    varying = count_varying(grid, range(len(grid.values)))
    switches = tuple(_switches(grid, column) for column in range(grid.outcomes, dynamic))
    return _period_sums(grid, dynamic), varying, switches


def count_varying(grid: Grid, columns: Sequence[int]) -> Integers:
    """The number of units within which each column varies."""
    return np.array([np.count_nonzero(grid.varies(column)) for column in columns])


def _period_sums(grid: Grid, dynamic: int) -> _PeriodSums:
    totals = np.array([grid.zeroed(column) @ grid.weights for column in range(dynamic)])
    counts = np.array([grid.seen[column] @ grid.weights for column in range(dynamic)])
    return grid.weights.sum(), int(not grid.complete), int(grid.origin.any()), counts, totals


def _bridge(totals: Floats, counts: Floats) -> Floats:
    """Means, interpolated where there is no value."""
    known = np.flatnonzero(counts)
    return np.interp(np.arange(len(counts)), known, totals[known] / counts[known])


def _switches(grid: Grid, column: int) -> _Switches:
    """Units by (off, on, unknown before), (off, on now) and period; by age at their first switch;
    and the number of switches.
    """
    if not grid.included.all():
        return _switches(grid.take(np.flatnonzero(grid.included)), column)
    values, before = grid.values[column], grid.carried[column]
    now = values < 0, values > 0
    was_off, was_on = lagged(before < 0, 1), lagged(before > 0, 1)
    states = was_off, was_on, ~(was_off | was_on)
    moves = [[count_along_units(state & side) for side in now] for state in states]
    changed = (values[1:] > before[:-1]) | (values[1:] < before[:-1])
    since = from_first(changed)
    ages = (grid.periods - since.sum(axis=0, dtype=np.int16) - grid.origin)[since[-1]]
    by_age = np.bincount(np.maximum(ages, 0), minlength=grid.periods)
    return np.array(moves), by_age, int(np.count_nonzero(changed))


def _assignment(
    column: int, encoder: Encoder, moves: Integers, ages: Integers, switches: int
) -> Assignment:
    switchers, absorbing = int(ages.sum()), 0
    periods = np.ones(len(ages), bool)
    if encoder.supports[column].binary:
        absorbing = int(moves[0, 1].any()) - int(moves[1, 0].any())
        free = moves[(1 - absorbing) // 2] if absorbing else moves.sum(axis=0)
        periods = free.min(axis=0) > 0
    dates = _LEAST_ADOPTION_DATES if absorbing else 1
    busy = switchers >= _LEAST_BUSY_SWITCHERS and switches >= _LEAST_SWITCHES
    lead = int(np.searchsorted(ages.cumsum(), switchers / 2))
    return Assignment(
        column,
        switchers,
        (switchers >= LEAST_SWITCHERS or busy) and int(periods[1:].sum()) >= dates,
        absorbing,
        tuple(periods.tolist()),
        lead,
        tuple(np.flatnonzero(encoder.owners[:column] == encoder.owners[column]).tolist()),
    )


def _within_sums(grid: Grid, columns: list[int]) -> tuple[Floats, PeriodEquations]:
    used = np.logical_and.reduce(grid.seen[columns]) & grid.seen[: grid.outcomes].any(axis=0)
    within = less_unit_means(grid.values[columns], used)[0]
    weighted = (within * grid.weights).reshape(len(within), -1)
    products = weighted @ within.reshape(len(within), -1).T
    return products, PeriodEquations.of(within @ grid.weights, used, grid.weights)


def two_way_products(grids: Blocks[Grid], columns: list[int]) -> tuple[Floats, Floats]:
    """The columns' cross-products once unit effects are taken out, and once period effects are."""
    within, periods = grids.sum(_within_sums, columns)
    return within, within - periods.solve() @ periods.totals.T


def _spanned(products: Floats, column: int, others: list[int], size: float) -> bool:
    slopes = np.linalg.solve(products[np.ix_(others, others)], products[others, column])
    return products[column, column] - products[column, others] @ slopes <= _COLLINEAR * size


def _identify(
    grids: Blocks[Grid],
    encoder: Encoder,
    outcomes: int,
    assignments: tuple[Assignment, ...],
    varying: Integers,
) -> tuple[tuple[int, ...], tuple[tuple[int, str], ...]]:
    """The covariates to keep, and those that are absorbed."""
    names = encoder.columns
    for assignment in assignments:
        if not assignment.switchers:
            raise _never_varies(names[assignment.column])
    for column, count in enumerate(varying[:outcomes]):
        if not count:
            raise ValueError(
                f"The outcome {names[column]!r} varies within no unit, so a unit's own level "
                "explains all of it. For one outcome a unit, use `fit`."
            )
    given = [assignment.column for assignment in assignments]
    candidates = list(range(outcomes + len(given), len(names)))
    absorbed = {c: CONSTANT for c in candidates if not varying[c]}
    columns = given + [column for column in candidates if column not in absorbed]
    if not columns:
        return (), tuple(absorbed.items())
    within, both = two_way_products(grids, columns)
    kept: list[int] = []
    for k, column in enumerate(columns):
        size, others = within[k, k], [j for j in kept if j >= len(given)]
        if column in given and size <= _COLLINEAR:
            raise _never_varies(names[column])
        if not _spanned(both, k, kept, size):
            kept.append(k)
        elif column in given and _spanned(both, k, [], size):
            raise ValueError(
                f"Every unit gets {names[column]!r} at the same time, so its effect cannot be told "
                "from that of the period. Add units that get it at another time, or never."
            )
        elif _spanned(both, k, [], size):
            absorbed[column] = "determined by the unit and the period"
        elif column not in given and _spanned(both, k, others, size):
            absorbed[column] = "determined by other covariates"
        else:
            slopes = np.linalg.solve(both[np.ix_(kept, kept)], both[kept, k])
            twin = names[given[int(np.abs(slopes[: len(given)]).argmax())]]
            raise ValueError(
                f"{names[column]!r} is a copy of the intervention {twin!r}, once the unit, the "
                "period and the other columns are allowed for, so their effects cannot be told "
                f"apart. Leave {names[column]!r} out."
            )
    return tuple(columns[k] for k in kept[len(given) :]), tuple(sorted(absorbed.items()))


def _never_varies(name: object) -> ValueError:
    return ValueError(
        f"The intervention {name!r} varies within no unit, over the rows that have an outcome, so "
        "its effect cannot be told from a unit's hidden confounder. Add periods in which it "
        "changes, or use `fit` with proxies."
    )
