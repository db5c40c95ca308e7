"""A grid as the core reads it, and the core's two passes over it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers, Keys, no_values
from elsewise.base.caching import cached_property
from elsewise.data.grid import Grid
from elsewise.directed.columns import derive
from elsewise.directed.spans import Spans
from elsewise.directed.system import System

Wanted: TypeAlias = Literal[
    "gradient",
    "values",
    "scores",
    "standardised",
    "covariance",
    "information",
    "prior_score",
    "mode_score",
    "curvature",
    "residual",
    "means",
    "linearisation",
]


@dataclass(frozen=True)
class Integral:
    """The log-likelihood, and what else was wanted of each unit. See `cpp/core/panel.hpp`."""

    value: float
    gradient: Floats = field(default_factory=no_values)
    values: Floats = field(default_factory=no_values)
    scores: Floats = field(default_factory=no_values)
    standardised: Floats = field(default_factory=no_values)
    covariance: Floats = field(default_factory=no_values)
    information: Floats = field(default_factory=no_values)
    prior_score: Floats = field(default_factory=no_values)
    mode_score: Floats = field(default_factory=no_values)
    curvature: Floats = field(default_factory=no_values)
    residual: Floats = field(default_factory=no_values)
    means: Floats = field(default_factory=no_values)
    products: Floats = field(default_factory=no_values)
    places: Integers = field(default_factory=lambda: np.empty((0, 2), np.int64))
    absorbed: Floats = field(default_factory=no_values)
    net_cross: Floats = field(default_factory=no_values)
    net_information: Floats = field(default_factory=no_values)


@dataclass(frozen=True)
class Paths:
    """Each is (equations, periods, units)."""

    values: Floats
    means: Floats
    log_density: Floats = field(default_factory=no_values)


@dataclass(frozen=True)
class Inputs:
    """Every array has a last axis of units."""

    columns: Sequence[Floats]
    active: Booleans
    """(equations, periods, units): the cells to model, or to draw."""
    regressors: Floats
    weights: Floats
    precision: Floats | None = None
    """(equations, units): multiplies the precision of a real equation's noise."""
    clusters: Keys | None = None
    entry: Integers | None = None
    """Each unit's first row, which its running means start from."""
    modes: Floats | None = None
    """(random effects, units): the core leaves each mode here, and starts its next search there."""

    @cached_property
    def spans(self) -> Spans:
        return Spans.of(np.logical_or.reduce(self.active), self.entry)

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
        rule: Floats | None = None,
    ) -> Integral:
        """With `known` standardised random effects, the likelihood is conditional on them.

        With a `rule` they are integrated out by quadrature, and not by Laplace's method.
        """
        model = system, system.expand(parameters), self, self.spans
        results = _core.integrate_panel(*model, known, wanted, rule)
        for name in results.keys() & {"gradient", "scores", "absorbed", "net_cross"}:
            results[name] = system.contract(results[name], parameters)
        return Integral(**results)

    def roll(
        self,
        system: System,
        parameters: Floats,
        random_effects: Floats,
        keys: Keys | None = None,
        *,
        seed: int = 0,
        densities: bool = False,
        overwrite: bool = False,
    ) -> Paths:
        """Draws the active cells in time order; without `keys`, sets each to its mean.

        Calls that `overwrite` share their arrays, and so touch only the cells that units span.
        """
        # Densities are of the held cells, wherever those lie.
        spans = Spans.of(np.ones(self.active.shape[1:], bool)) if densities else self.spans
        model = system, system.expand(parameters), self, spans
        paths = self._overwritten if overwrite else {}
        paths |= _core.roll_panel(*model, random_effects, keys, seed, densities, paths)
        return Paths(**paths)

    @cached_property
    def _overwritten(self) -> dict[str, Floats]:
        return {}


def prepare(grid: Grid, system: System) -> Inputs:
    regressors = np.array([each.of(grid, system.design) for each in system.regressors])
    return Inputs(
        [derive(source, grid, system.design) for source in system.sources],
        np.array([equation.at_risk.cells(grid) for equation in system.equations]),
        regressors.reshape(-1, grid.units),
        grid.weights,
        clusters=grid.clusters,
        entry=grid.entry if any(system.averaged) else None,
        modes=np.full((len(system.random_effects), grid.units), np.nan),
    )
