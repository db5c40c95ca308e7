"""The difference that two plans make to one outcome, summed over groups of a unit's rows."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.blocks import Blocks
from elsewise.data.contrasts import (
    NO_AVERAGES,
    OVERALL,
    Averages,
    ComparedCells,
    Contrast,
    Grouping,
    narrowed,
)
from elsewise.data.encoding import Encoder
from elsewise.data.grid import Grid, lagged
from elsewise.directed.estimation import MixedEstimate
from elsewise.directed.fit import Fit
from elsewise.directed.simulator import DRAWS, Simulator, with_tiles
from elsewise.directed.system import NONE
from elsewise.directed.uncertainty import EffectCovariance

_SCORED_PATHS = 8192


@dataclass(frozen=True, kw_only=True)
class StepContrast(Contrast):
    """Over the units in which the intervention varies: no others show their response."""

    column: int
    immediate: bool
    """Whether lags keep their observed values, so that only the same period responds."""

    def on(self, grid: Grid, lags: int, grouping: Grouping = OVERALL) -> ComparedCells:
        cells = super().on(grid, lags, grouping)
        return replace(cells, counted=cells.counted & narrowed(cells.grid.varies(self.column)))


@dataclass(frozen=True)
class Effects:
    """Variances cover the shared parameters, and the random effects of the units averaged over."""

    estimate: MixedEstimate
    encoder: Encoder
    seed: int

    @property
    def fit(self) -> Fit:
        return self.estimate.fit

    @property
    def uncertainty(self) -> EffectCovariance:
        assert self.estimate.uncertainty is not None
        return self.estimate.uncertainty

    def averages(self, blocks: Blocks[Grid], contrast: Contrast, grouping: Grouping) -> Averages:
        scored = 0
        if not self.fit.design.linear:
            units = blocks.fixed_sum(_units) if contrast.chosen is None else len(contrast.chosen)
            scored = min(math.ceil(_SCORED_PATHS / units), DRAWS)
        sums = blocks.sum(self._sums, contrast, grouping, scored)
        counts, effects, moments, gradient, left_out = sums
        if not len(groups := np.flatnonzero(counts)):
            return replace(NO_AVERAGES, left_out=left_out)
        (outcome,), counts = contrast.outcomes, counts[groups]
        scale = self.encoder.scale[outcome] / counts
        changed = [column - self.fit.design.outcomes for column in contrast.changed]
        shared = self.uncertainty.variance((gradient[:, groups] * scale).T, outcome, changed)
        # The parameters already answer for a plain mean over the fitted units, so a unit's random
        # effects add variance only as far as its weight differs from that.
        even = counts / self.uncertainty.units
        own = np.sum(moments[:, groups] * [even**0, -2 * even, even**2], axis=0)
        variances, freedom = shared + own.clip(0) * scale**2, self.uncertainty.freedom(changed)
        estimates = effects[groups] * scale
        return Averages(groups, counts, estimates, variances, freedom, shared, left_out=left_out)

    def unit_effects(self, block: Grid, contrast: Contrast, overall: Averages) -> Averages:
        comparison = self._compare(block, contrast, OVERALL)
        (counts,), (effects,), (variances,), _ = comparison.totals(0)
        kept = counts > 0
        rows = comparison.grid.rows.max(axis=0)[kept]
        scale = self.encoder.scale[comparison.outcome] / counts[kept]
        variances = variances[kept] * scale**2 + overall.shared
        return Averages(rows, counts[kept], effects[kept] * scale, variances, overall.freedom)

    def _compare(self, grid: Grid, contrast: Contrast, grouping: Grouping) -> Comparison:
        return Comparison(grid, self.fit.extended(grid.periods), contrast, grouping, self.seed)

    def _sums(
        self, grid: Grid, contrast: Contrast, grouping: Grouping, scored: int
    ) -> tuple[Floats, Floats, Floats, Floats, Counter[str]]:
        comparison = self._compare(grid, contrast, grouping)
        counts, effects, variances, gradient = comparison.totals(scored)
        moments = [(variances / np.maximum(counts, 1) ** power).sum(axis=1) for power in range(3)]
        targets = self.fit.places_in(comparison.simulator.fit.system)[self.uncertainty.targets]
        sums = counts.sum(axis=1), effects.sum(axis=1), np.array(moments), gradient[targets]
        return *sums, comparison.cells.omitted


class Totals(NamedTuple):
    """Each is (groups, units), but the gradient, which is summed over units."""

    counts: Floats
    effects: Floats
    variances: Floats
    """Of each unit's total, from not knowing its random effects."""
    gradient: Floats
    """(parameters, groups), with each unit's standardised random effects held."""


class Comparison:
    """A contrast on one grid. Where units are treated alike, one column stands for them all."""

    def __init__(
        self, grid: Grid, fit: Fit, contrast: Contrast, grouping: Grouping, seed: int
    ) -> None:
        self.cells = contrast.on(grid, fit.order.window, grouping)
        self.grid, self.contrast, self.seed = self.cells.grid, contrast, seed
        (self.outcome,) = contrast.outcomes
        immediate = isinstance(contrast, StepContrast) and contrast.immediate
        self.simulator = Simulator(self.grid, fit, contrast.first.start, immediate)

    def totals(self, scored_draws: int) -> Totals:
        counts = self.cells.total(self.cells.counted) * np.ones(self.grid.units)
        if not self.cells.counted.any():
            gradient = np.zeros((self.simulator.system.size, len(counts)))
            return Totals(counts, counts, counts, gradient)
        linear = self.simulator.fit.design.linear
        return Totals(counts, *(self._exact() if linear else self._simulated(scored_draws)))

    def _exact(self) -> tuple[Floats, Floats, Floats]:
        """With real outcomes the difference follows a linear recursion, as do its derivatives."""
        simulator, outcome = self.simulator, self.outcome
        system, parameters = simulator.system, simulator.fit.parameters
        expanded, free = system.expand(parameters), narrowed(simulator.free)
        plans = self.contrast.first, self.contrast.second
        changes = self.cells.changes | simulator.derived_changes(*plans)
        parts = free, self.cells.counted, self.cells.labels, *changes.values()
        shape = np.broadcast_shapes(*(part.shape for part in parts))
        # Derivatives are linear in the random effects, so like units can share their mean.
        copies = self.grid.units // shape[-1]
        random_effects = (
            simulator.random_effects.mean(axis=1, keepdims=True)
            if copies > 1
            else simulator.random_effects
        )

        def response(equation: int, impulse: Floats) -> Floats:
            impulses = np.zeros(shape)
            impulses[equation] = impulse
            return system.respond(parameters, impulses, free)

        # The response to each intervention term, at a coefficient of 1.
        terms = [term for term in system.terms if term.source in changes]
        responses = {(term.equation, term.source, term.lag): np.empty(0) for term in terms}
        for equation, source, lag in responses:
            responses[equation, source, lag] = response(equation, lagged(changes[source], lag))
        difference, gradient = np.zeros(shape), np.zeros((len(expanded), self.cells.groups))
        by_random_effect: dict[int, Floats] = {NONE: np.zeros((self.cells.groups, 1))}
        for term in terms:
            cells = responses[term.equation, term.source, term.lag]
            random_effect = (
                1.0 if term.random_effect == NONE else random_effects[term.random_effect]
            )
            difference += cells * (expanded[term.parameter] * random_effect)
            total = self.cells.total(cells[outcome])
            gradient[term.parameter] += copies * (total * random_effect).sum(axis=1)
            by_random_effect[term.random_effect] = (
                by_random_effect.get(term.random_effect, 0) + total * expanded[term.parameter]
            )
        for term in system.terms:
            if NONE < term.source < len(difference):
                cells = response(term.equation, lagged(difference[term.source], term.lag))
                gradient[term.parameter] += copies * self.cells.total(cells[outcome]).sum(axis=1)

        effects = by_random_effect.pop(NONE) * np.ones(self.grid.units)
        if not by_random_effect:
            return effects, np.zeros_like(effects), system.contract(gradient, parameters)
        slopes = np.array(
            [np.broadcast_to(each, effects.shape) for each in by_random_effect.values()]
        )
        effects += np.einsum("jgn,jn->gn", slopes, simulator.random_effects[list(by_random_effect)])
        places = system.random_effect_map(np.arange(system.size))[list(by_random_effect)]  # type: ignore[arg-type]
        gradient[places] += simulator.posterior.predictors @ slopes.swapaxes(1, 2)  # type: ignore[index]
        covariance = simulator.random_effect_covariance(list(by_random_effect))
        variances = np.einsum("jgn,jkn,kgn->gn", slopes, covariance, slopes)
        return effects, variances, system.contract(gradient, parameters)

    def _simulated(self, scored_draws: int) -> tuple[Floats, Floats, Floats]:
        """Both plans share each draw's random effects and noise; conditional means are averaged.

        Two draws with the same random effects give the variance due to those alone. The gradient
        of a mean is its covariance with the score of the path.
        """
        simulator, contrast = self.simulator, self.contrast
        inputs = simulator.inputs(contrast.first), simulator.inputs(contrast.second)
        means = np.zeros((2, self.cells.groups, self.grid.units))
        paired = np.zeros_like(means[0])
        for batch, tiled in with_tiles(simulator.replicas(DRAWS, self.seed, paired=True), *inputs):
            paths = (batch.roll(each).means[self.outcome] for each in tiled)
            first, second = (self.cells.total(batch.split(cells)) for cells in paths)
            means += np.array([first.sum(axis=1), second.sum(axis=1)]) / DRAWS
            first -= second
            paired += (first[:, ::2] * first[:, 1::2]).sum(axis=1) * (2 / DRAWS)

        gradient = np.zeros((simulator.system.size, self.cells.groups))
        for batch, tiled in with_tiles(simulator.replicas(scored_draws, self.seed), *inputs):
            for sign, each, mean in zip((1, -1), tiled, means, strict=True):
                values = batch.roll(each).values
                drawn = replace(each, columns=[*values, *each.columns[len(values) :]])
                integral = drawn.integrate(
                    simulator.system, simulator.fit.parameters, "scores", known=batch.standardised
                )
                surprise = self.cells.total(batch.split(values[self.outcome])) - mean[:, None]
                gradient += (
                    sign / scored_draws * integral.scores @ surprise.reshape(len(mean), -1).T
                )
        effects = means[0] - means[1]
        return effects, np.maximum(paired - effects**2, 0), gradient


def _units(grid: Grid) -> int:
    return grid.units
