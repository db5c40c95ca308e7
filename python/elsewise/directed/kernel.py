"""A grid as the core reads it, and the core's two passes over it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers, Keys, no_values
from elsewise.data.grid import Grid, lagged
from elsewise.directed.system import Equation, Name, Source, System

Wanted: TypeAlias = Literal[
    "gradient",
    "values",
    "scores",
    "position",
    "covariance",
    "information",
    "pull",
    "mode_pull",
    "curvature",
    "residual",
    "linearisation",
]


@dataclass(frozen=True)
class Integral:
    """The log-likelihood, and what else was wanted of each unit. See `cpp/core/panel.hpp`."""

    value: float
    gradient: Floats = field(default_factory=no_values)
    values: Floats = field(default_factory=no_values)
    scores: Floats = field(default_factory=no_values)
    position: Floats = field(default_factory=no_values)
    covariance: Floats = field(default_factory=no_values)
    information: Floats = field(default_factory=no_values)
    pull: Floats = field(default_factory=no_values)
    mode_pull: Floats = field(default_factory=no_values)
    curvature: Floats = field(default_factory=no_values)
    residual: Floats = field(default_factory=no_values)
    products: Floats = field(default_factory=no_values)
    places: Integers = field(default_factory=lambda: np.empty((0, 2), np.int64))
    absorbed: Floats = field(default_factory=no_values)
    net_cross: Floats = field(default_factory=no_values)
    net_information: Floats = field(default_factory=no_values)


@dataclass(frozen=True)
class Paths:
    """Each is (outcomes, periods, units)."""

    values: Floats
    means: Floats
    log_density: Floats = field(default_factory=no_values)


@dataclass(frozen=True)
class Inputs:
    """Every array has a last axis of units."""

    columns: Sequence[Floats]
    active: Booleans
    """(equations, periods, units): the cells to model, or to draw."""
    features: Floats
    weights: Floats
    precision: Floats | None = None
    """(equations, units): multiplies the precision of a real equation's noise."""

    @cached_property
    def counts(self) -> Integers:
        """(equations, units): how many cells are active."""
        return self.active.sum(axis=1)

    def integrate(
        self,
        system: System,
        parameters: Floats,
        *wanted: Wanted,
        known: Floats | None = None,
    ) -> Integral:
        """With `known` positions, the log-likelihood given them and not the marginal one."""
        results = _core.integrate_panel(system, system.expand(parameters), self, known, wanted)
        for name in results.keys() & {"gradient", "scores", "absorbed", "net_cross"}:
            results[name] = system.contract(results[name], parameters)
        return Integral(**results)

    def roll(
        self,
        system: System,
        parameters: Floats,
        traits: Floats,
        keys: Keys | None = None,
        *,
        seed: int = 0,
        densities: bool = False,
    ) -> Paths:
        """Draws the active cells in time order; without `keys`, sets each to its mean."""
        expanded = system.expand(parameters)
        return Paths(**_core.roll_panel(system, expanded, self, traits, keys, seed, densities))


def prepare(grid: Grid, system: System) -> Inputs:
    features = np.array([_feature(grid, system, name) for name in system.features])
    return Inputs(
        [_column(grid, system, source) for source in system.sources],
        np.array([active_cells(grid, system, equation) for equation in system.equations]),
        features.reshape(-1, grid.units),
        grid.weights,
    )


def active_cells(grid: Grid, system: System, equation: Equation) -> Booleans:
    """The (periods, units) cells that an equation models."""
    design, order = system.design, system.order
    window = max(order.window, 1) if equation.kind == "assignment" else order.window
    active = grid.seen[equation.column].copy()
    active[~np.array(design.observed)] = False  # Far faster than broadcasting a mask.
    if grid.origin.any():
        active &= grid.age >= window
    active[:window] = False
    if equation.kind == "outcome":
        return active & has_history(grid, system, equation.column)
    if equation.kind == "restart":
        return active & ~has_history(grid, system, equation.column)
    assignment = design.assignments[equation.column - design.outcomes]
    active[~np.array(assignment.periods)] = False
    if assignment.lasting:
        active &= lagged(grid.carried[equation.column] * assignment.lasting < 0, 1)
    for rival in assignment.rivals:
        active &= grid.values[rival] < 0
    return active


def has_history(grid: Grid, system: System, outcome: int) -> Booleans:
    """Where all that an outcome is conditioned on was seen. No lag reaches across a gap."""
    design, order, seen = system.design, system.order, grid.seen
    if grid.complete:
        return np.ones(grid.rows.shape, bool)
    known = np.logical_and.reduce(
        seen[[*range(outcome), *design.interventions, *design.covariates]]
    )
    needed = [*design.dynamic, *(design.covariates if order.autocorrelated else ())]
    whole = np.logical_and.reduce(seen[needed])
    for lag in range(1, order.window + 1):
        known &= lagged(whole, lag)
    return known


def _column(grid: Grid, system: System, source: Source) -> Floats:
    kind, column = source
    if kind == "period mean":
        return system.design.period_means[column, :, None].repeat(grid.units, axis=1)
    if kind == "seen":
        return grid.seen[column].astype(float)
    return (grid.carried if kind == "carried" else grid.values)[column]


def _feature(grid: Grid, system: System, name: Name) -> Floats:
    match name:
        case ("first", int(column), int(age)):
            period = np.minimum(grid.origin + age, grid.periods - 1)
            values = grid.filled[column].take(period * grid.units + np.arange(grid.units))
            return values - system.design.period_means[column].take(period)
        case ("bend", int(column)):
            ages = range(system.order.window)
            first = np.mean([_feature(grid, system, ("first", column, age)) for age in ages], 0)
            return np.sqrt(1 + (first / system.design.across[column]) ** 2) - 1.3
        case ("ever", int(column)):
            return (grid.filled[column, -1] > 0) - 0.5
        case ("mean", int(column)):
            return grid.unit_mean(column)
    return grid.origin / len(system.design.period_means.T)
