"""The difference that two plans make to one outcome, summed over groups of a unit's rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from elsewise.answers.panel_plans import Plan
from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.data.grid import Grid, from_first, lagged
from elsewise.directed.fit import Fit
from elsewise.directed.scene import DRAWS, Scene, with_tiles
from elsewise.directed.system import NONE

Grouping: TypeAlias = Literal["unit", "period", "exposure"]


@dataclass(frozen=True)
class Contrast:
    fit: Fit
    first: Plan
    second: Plan
    start: int
    outcome: int
    seed: int
    chosen: NDArray[Any] | None = None
    """The keys of the units to average over, if not all."""
    immediate: bool = False
    varying: int | None = None
    """A column that must vary within a unit for it to count."""


class Totals(NamedTuple):
    """Each is (groups, units), but the gradient, which is summed over units."""

    counts: Floats
    effects: Floats
    variances: Floats
    """Of each unit's total, from not knowing its traits."""
    gradient: Floats
    """(parameters, groups), with each unit's position held."""


class Comparison:
    """A contrast on one grid. A row counts from the first, once begun, where the plans differ.

    Where the plans treat every unit alike, its arrays have one column that stands for them all.
    """

    def __init__(self, grid: Grid, contrast: Contrast, grouping: Grouping) -> None:
        if contrast.chosen is not None:
            grid = grid.take(np.flatnonzero(np.isin(grid.keys, contrast.chosen)))
        self.grid, self.contrast, self.grouping = grid, contrast, grouping
        self.scene = Scene(grid, contrast.fit, contrast.start, contrast.immediate)
        self.changes = contrast.first.less(contrast.second, grid, _shared(self.scene.begun))
        parted = np.zeros((grid.periods, 1), bool)
        for change in self.changes.values():
            parted = parted | (np.abs(change) > 1e-6)
        self.parted = from_first(parted)
        averaged = grid.weights > 0
        if contrast.varying is not None:
            averaged &= grid.varies(contrast.varying)
        self.counted = self.parted & _shared(grid.rows >= 0) & _shared(averaged)

    def total(self, cells: NDArray[Any]) -> Floats:
        """(periods, ..., units) cells as (groups, ..., units) sums of those that count."""
        between = tuple(range(1, cells.ndim - 1))
        cells = cells * np.expand_dims(self.counted, between)
        if self.grouping == "unit":
            return cells.sum(axis=0, keepdims=True)
        if self.grouping == "period":
            return cells
        periods: Integers = np.arange(len(cells))[:, None] + self.parted.argmax(axis=0)
        return np.take_along_axis(cells, np.expand_dims(periods % len(cells), between), axis=0)

    def totals(self, scored_draws: int) -> Totals:
        counts = self.total(self.counted) * np.ones(self.grid.units)
        if not self.counted.any():
            gradient = np.zeros((self.scene.system.size, len(counts)))
            return Totals(counts, counts, counts, gradient)
        linear = self.contrast.fit.design.linear
        return Totals(counts, *(self._exact() if linear else self._simulated(scored_draws)))

    def _exact(self) -> tuple[Floats, Floats, Floats]:
        """With real outcomes the difference follows a linear recursion, as do its derivatives."""
        scene, outcome = self.scene, self.contrast.outcome
        system, parameters = scene.system, scene.fit.parameters
        expanded, free = system.expand(parameters), _shared(scene.free)
        shape = np.broadcast_shapes(free.shape, self.counted.shape, self.parted.shape)
        # Derivatives are linear in the traits, so units that are alike can share their mean.
        copies = self.grid.units // shape[-1]
        traits = scene.traits.mean(axis=1, keepdims=True) if copies > 1 else scene.traits

        def response(equation: int, push: Floats) -> Floats:
            pushes = np.zeros(shape)
            pushes[equation] = push
            return system.respond(parameters, pushes, free)

        # The response to each intervention term, at a coefficient of 1.
        terms = [term for term in system.terms if term.source in self.changes]
        responses = {(term.equation, term.source, term.lag): np.empty(0) for term in terms}
        for equation, source, lag in responses:
            responses[equation, source, lag] = response(equation, lagged(self.changes[source], lag))
        difference, gradient = np.zeros(shape), np.zeros((len(expanded), self._groups))
        by_trait: dict[int, Floats] = {NONE: np.zeros((self._groups, 1))}
        for term in terms:
            cells = responses[term.equation, term.source, term.lag]
            trait = 1.0 if term.trait == NONE else traits[term.trait]
            difference += cells * (expanded[term.parameter] * trait)
            total = self.total(cells[outcome])
            gradient[term.parameter] += copies * (total * trait).sum(axis=1)
            by_trait[term.trait] = by_trait.get(term.trait, 0) + total * expanded[term.parameter]
        for term in system.terms:
            if NONE < term.source < len(difference):
                cells = response(term.equation, lagged(difference[term.source], term.lag))
                gradient[term.parameter] += copies * self.total(cells[outcome]).sum(axis=1)

        effects = by_trait.pop(NONE) * np.ones(self.grid.units)
        if not by_trait:
            return effects, np.zeros_like(effects), system.contract(gradient, parameters)
        slopes = np.array([np.broadcast_to(each, effects.shape) for each in by_trait.values()])
        effects += np.einsum("jgn,jn->gn", slopes, scene.traits[list(by_trait)])
        places = system.trait_map(np.arange(system.size))[list(by_trait)]  # type: ignore[arg-type]
        gradient[places] += scene.posterior.inner @ slopes.swapaxes(1, 2)  # type: ignore[index]
        covariance = scene.trait_covariance(list(by_trait))
        variances = np.einsum("jgn,jkn,kgn->gn", slopes, covariance, slopes)
        return effects, variances, system.contract(gradient, parameters)

    @property
    def _groups(self) -> int:
        return 1 if self.grouping == "unit" else self.grid.periods

    def _simulated(self, scored_draws: int) -> tuple[Floats, Floats, Floats]:
        """Both plans share each draw's traits and noise, and conditional means are averaged.

        Two draws with the same traits give the variance due to the traits alone. The gradient of
        a mean is its covariance with the score of the path.
        """
        scene, contrast = self.scene, self.contrast
        inputs = scene.inputs(contrast.first), scene.inputs(contrast.second)
        means = np.zeros((2, self._groups, self.grid.units))
        paired = np.zeros_like(means[0])
        for batch, tiled in with_tiles(scene.replicas(DRAWS, contrast.seed, paired=True), *inputs):
            paths = (batch.roll(each).means[contrast.outcome] for each in tiled)
            first, second = (self.total(batch.split(cells)) for cells in paths)
            means += np.array([first.sum(axis=1), second.sum(axis=1)]) / DRAWS
            first -= second
            paired += (first[:, ::2] * first[:, 1::2]).sum(axis=1) * (2 / DRAWS)

        gradient = np.zeros((scene.system.size, self._groups))
        for batch, tiled in with_tiles(scene.replicas(scored_draws, contrast.seed), *inputs):
            for sign, each, mean in zip((1, -1), tiled, means, strict=True):
                values = batch.roll(each).values
                drawn = replace(each, columns=[*values, *each.columns[len(values) :]])
                integral = drawn.integrate(
                    scene.system, scene.fit.parameters, "scores", known=batch.position
                )
                surprise = self.total(batch.split(values[contrast.outcome])) - mean[:, None]
                gradient += (
                    sign / scored_draws * integral.scores @ surprise.reshape(len(mean), -1).T
                )
        effects = means[0] - means[1]
        return effects, np.maximum(paired - effects**2, 0), gradient


def _shared(cells: Booleans) -> Booleans:
    """Just the first unit's, if all have the same."""
    return cells[..., :1] if np.array_equal(cells.all(axis=-1), cells.any(axis=-1)) else cells
