"""The difference that two plans make to one outcome, summed over groups of a unit's rows."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.blocks import Blocks, add
from elsewise.data.contrasts import (
    NO_AVERAGES,
    OVERALL,
    Averages,
    ComparedCells,
    Contrast,
    Grouping,
    by_exposure,
    by_period,
    narrowed,
)
from elsewise.data.encoding import Encoder
from elsewise.data.grid import Grid, from_first, lagged
from elsewise.data.sampling import thinned
from elsewise.directed.answers.groups import GroupFit, Groups, labels_of
from elsewise.directed.estimation import MixedEstimate
from elsewise.directed.fit import Fit
from elsewise.directed.links import ended
from elsewise.directed.simulator import DRAWS, Simulator, with_tiles
from elsewise.directed.system import NONE
from elsewise.directed.uncertainty import EffectCovariance

_PATHS = 2**16  # These leave an average a small part of its standard error.
_SCORED_PATHS = 8192
_SCORED_UNITS = 2 * _SCORED_PATHS  # Of each group. A gradient serves only the standard error.


@dataclass(frozen=True, kw_only=True)
class StepContrast(Contrast):
    """Over the units in which the intervention varies: no others show their response."""

    column: int
    immediate: bool
    """Whether lags keep their observed values, so that only the same period responds."""

    def on(self, grid: Grid, lags: int, grouping: Grouping = OVERALL) -> ComparedCells:
        cells = super().on(grid, lags, grouping)
        return replace(cells, counted=cells.counted & narrowed(cells.grid.varies(self.column)))


class Draws(NamedTuple):
    """For each unit: how many paths give its means, and how many their gradient."""

    means: int
    scored: int
    share: float = 1.0
    """Of the units: those that the gradient is taken over."""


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

    def compared(
        self, grid: Grid, contrast: Contrast, grouping: Grouping = OVERALL
    ) -> ComparedCells:
        design, lags = self.fit.design, self.fit.order.window
        cells = contrast.on(grid, lags, grouping)
        if design.events:
            cells = _at_risk(cells, contrast, grouping, design.events, lags)
        if self.estimate.model_based or isinstance(contrast, StepContrast):
            return cells
        for each in (a for a in design.assignments if a.absorbing and a.column in contrast.changed):
            untreated = each.absorbing * cells.grid.values[each.column] < 0
            untreated &= cells.grid.seen[: design.outcomes].any(axis=0)
            cells = cells.without("whose unit is never seen untreated", ~untreated.any(axis=0))
            if not design.events:
                late = np.arange(grid.periods)[:, None] >= design.all_treated_from(each)
                cells = cells.without("in a period with no untreated unit", late)
        return cells

    def averages(self, blocks: Blocks[Grid], contrast: Contrast, grouping: Grouping) -> Averages:
        units, (periods, *_) = blocks.fixed_sum(_size)
        fit = self.fit.extended(periods)
        freed = self._free(blocks, fit, contrast, grouping)
        draws = self._draws(units, contrast)
        if units > _SCORED_UNITS and not (fit.design.linear or self.estimate.model_based):
            sizes = blocks.sum(self._units_by_group, contrast, grouping)
            draws = draws._replace(share=_SCORED_UNITS / sizes[sizes > 0].min(initial=units))
        sums = blocks.sum(self._sums, contrast, grouping, draws, freed)
        counts, means, moments, gradients, left_out = sums
        if not len(groups := np.flatnonzero(counts)):
            return replace(NO_AVERAGES, left_out=left_out)
        (outcome,), counts = contrast.outcomes, counts[groups]
        scale = self.encoder.scale[outcome] / counts
        changed = [column - self.fit.design.outcomes for column in contrast.changed]
        effects, baselines = means[:, groups] * scale
        of_effects, of_baselines = gradients[..., groups] * scale
        targets = self.fit.places_in(fit.system)[self.uncertainty.targets]

        def variance(gradient: Floats) -> Floats:
            shared = self.uncertainty.variance(gradient[targets].T, outcome, changed)
            return shared + freed.variance(gradient) if freed else shared

        # The parameters already answer for a plain mean over the fitted units, so a unit's random
        # effects add variance only as far as its weight differs from that.
        even, shared = counts / self.uncertainty.units, variance(of_effects)
        own = np.sum(moments[:, groups] * [even**0, -2 * even, even**2], axis=0)
        variances, freedom = shared + own.clip(0) * scale**2, self.uncertainty.freedom(changed)
        found = Averages(groups, counts, effects, variances, freedom, shared, left_out=left_out)
        if not self.fit.design.events:
            return found
        doubt = variance(of_baselines)
        covariance = (variance(of_effects + of_baselines) - shared - doubt) / 2
        return replace(
            found, baseline=(baselines + self.encoder.centre[outcome], doubt, covariance)
        )

    def unit_effects(self, block: Grid, contrast: Contrast, overall: Averages) -> Averages:
        cells, fit = self.compared(block, contrast), self.fit.extended(block.periods)
        totals = self._comparison(cells, fit, contrast).totals(Draws(DRAWS, 0))
        (counts,), ((effects,), _), (variances,), _ = totals
        kept = counts > 0
        rows = cells.grid.rows.max(axis=0)[kept]
        scale = self.encoder.scale[contrast.outcomes[0]] / counts[kept]
        variances = variances[kept] * scale**2 + overall.shared
        return Averages(rows, counts[kept], effects[kept] * scale, variances, overall.freedom)

    def _comparison(self, cells: ComparedCells, fit: Fit, contrast: Contrast) -> Comparison:
        return Comparison(cells, fit, contrast, self.seed)

    def _free(
        self, blocks: Blocks[Grid], fit: Fit, contrast: Contrast, grouping: Grouping
    ) -> GroupFit | None:
        """A linear model that was asked for by its order answers as that order implies."""
        design = self.fit.design
        ordered = design.linear and not self.estimate.searched
        if self.estimate.model_based or ordered or isinstance(contrast, StepContrast):
            return None
        if design.events and grouping is OVERALL:  # So that it is the end of the curve.
            grouping = Grouping(design.periods, by_period)
        if grouping is OVERALL and contrast.chosen is None:
            return None
        return GroupFit.of(blocks, Groups(fit, contrast, grouping))

    def _draws(self, units: int, contrast: Contrast) -> Draws:
        units = units if contrast.chosen is None else len(contrast.chosen)
        enough = 2 * math.ceil(_PATHS / units / 2)
        means = DRAWS if self.estimate.model_based else min(enough, DRAWS)
        return Draws(means, min(math.ceil(_SCORED_PATHS / units), DRAWS))

    def _units_by_group(self, grid: Grid, contrast: Contrast, grouping: Grouping) -> Floats:
        cells = self.compared(grid, contrast, grouping)
        return (cells.total(cells.counted) * np.ones(cells.grid.units) > 0).sum(axis=1, dtype=float)

    def _sums(
        self,
        grid: Grid,
        contrast: Contrast,
        grouping: Grouping,
        draws: Draws,
        freed: GroupFit | None,
    ) -> tuple[Floats, Floats, Floats, Floats, Counter[str]]:
        fit, parts = freed.fit if freed else self.fit.extended(grid.periods), []
        for piece in freed.groups.pieces(grid) if freed else [grid]:
            cells = self.compared(piece, contrast, grouping)
            scored = draws.scored if draws.share >= 1 else 0
            totals = self._comparison(cells, fit, contrast).totals(Draws(draws.means, scored))
            counts, means, variances, gradients = totals
            if not scored:
                sample = self.compared(thinned(piece, draws.share), contrast, grouping)
                gradients = self._comparison(sample, fit, contrast).totals(draws).gradients
            weights = cells.grid.sampling_weights
            moments = np.array([variances / counts.clip(1) ** k @ weights**2 for k in range(3)])
            parts.append((counts @ weights, means @ weights, moments, gradients, cells.omitted))
        return functools.reduce(add, parts)


def _at_risk(
    cells: ComparedCells, contrast: Contrast, grouping: Grouping, events: Sequence[int], lags: int
) -> ComparedCells:
    """With events, a unit that is at risk at the start counts from then on, rows or not.

    An event's own average is of whether it has happened by the last period, unless it is by period.
    """
    grid = cells.grid
    over = ended(grid, events)
    if isinstance(contrast, StepContrast) and contrast.immediate:
        return replace(cells, counted=cells.counted & ~over)
    begun = contrast.first.begun(grid, lags) & (grid.age >= 0)
    followed = from_first(grid.seen[events[0], ::-1])[::-1]
    units = (begun & ~over & (followed | lagged(followed, 1))).any(axis=0) & grid.included
    if isinstance(contrast, StepContrast):
        units &= grid.varies(contrast.column)
    counted = cells.exposed & begun & units
    if contrast.outcomes[0] in events and grouping.label is not by_exposure:
        periods, last = np.arange(grid.periods)[:, None], contrast.last(grid)
        first = contrast.first.start if grouping.label is by_period else last
        counted = counted[last] & (first <= periods) & (periods <= last)
    return replace(cells, counted=counted, labels=labels_of(cells, grouping))


class Totals(NamedTuple):
    """Of each unit's cells in each group: (groups, units)."""

    counts: Floats
    means: Floats
    """The effects and then, if they were simulated, the second plan's outcomes."""
    variances: Floats
    """Of each unit's effect, from not knowing its random effects."""
    gradients: Floats
    """(2, parameters, groups): of the sums of `means`, with standardised random effects held."""


class Comparison:
    """A contrast on one grid. Where units are treated alike, one column stands for them all."""

    def __init__(self, cells: ComparedCells, fit: Fit, contrast: Contrast, seed: int) -> None:
        self.cells, self.grid, self.contrast, self.seed = cells, cells.grid, contrast, seed
        (self.outcome,) = contrast.outcomes
        immediate = isinstance(contrast, StepContrast) and contrast.immediate
        start, stepwise = contrast.first.start, bool(contrast.first.rules + contrast.second.rules)
        self.simulator = Simulator(fit.design.read(self.grid), fit, start, immediate, stepwise)

    def totals(self, draws: Draws) -> Totals:
        counts = self.cells.total(self.cells.counted) * np.ones(self.grid.units)
        means, gradients = (
            np.zeros((2, *counts.shape)),
            np.zeros((2, self.simulator.system.size, len(counts))),
        )
        if not self.cells.counted.any():
            return Totals(counts, means, counts, gradients)
        if not self.simulator.exact:
            return Totals(counts, *self._simulated(draws))
        derived = self.simulator.derived_changes(self.contrast.first, self.contrast.second)
        means[0], variances, gradients[0] = self._exact(self.cells.changes | derived)
        return Totals(counts, means, variances, gradients)

    def _exact(self, changes: dict[int, Floats]) -> tuple[Floats, Floats, Floats]:
        """With real outcomes the difference follows a linear recursion, as do its derivatives."""
        simulator, outcome = self.simulator, self.outcome
        system, parameters = simulator.system, simulator.fit.parameters
        expanded, free = system.expand(parameters), narrowed(simulator.free)
        parts = free, self.cells.counted, self.cells.labels, *changes.values()
        shape = np.broadcast_shapes(*(part.shape for part in parts))
        # Derivatives are linear in the random effects, so like units can share their mean.
        copies, weights = self.grid.units // shape[-1], self.grid.sampling_weights
        mass = weights.sum(keepdims=True) if copies > 1 else weights
        random_effects = (
            np.average(simulator.random_effects, axis=1, weights=weights, keepdims=True)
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
            gradient[term.parameter] += (total * random_effect) @ mass
            by_random_effect[term.random_effect] = (
                by_random_effect.get(term.random_effect, 0) + total * expanded[term.parameter]
            )
        for term in system.terms:
            if NONE < term.source < len(difference):
                cells = response(term.equation, lagged(difference[term.source], term.lag))
                gradient[term.parameter] += self.cells.total(cells[outcome]) @ mass

        effects = by_random_effect.pop(NONE) * np.ones(self.grid.units)
        if not by_random_effect:
            return effects, np.zeros_like(effects), system.contract(gradient, parameters)
        slopes = np.array(
            [np.broadcast_to(each, effects.shape) for each in by_random_effect.values()]
        )
        effects += np.einsum("jgn,jn->gn", slopes, simulator.random_effects[list(by_random_effect)])
        places = system.random_effect_map(np.arange(system.size))[list(by_random_effect)]  # type: ignore[arg-type]
        gradient[places] += simulator.posterior.predictors @ (slopes * weights).swapaxes(1, 2)  # type: ignore[index]
        covariance = simulator.random_effect_covariance(list(by_random_effect))
        variances = np.einsum("jgn,jkn,kgn->gn", slopes, covariance, slopes)
        return effects, variances, system.contract(gradient, parameters)

    def _simulated(self, draws: Draws) -> tuple[Floats, Floats, Floats]:
        """Both plans share each draw's random effects and noise; conditional means are averaged.

        Two draws with the same random effects give the variance due to those alone. The gradient
        of a mean is its covariance with the score of the path.
        """
        simulator, contrast, total = self.simulator, self.contrast, self.cells.total
        inputs = simulator.inputs(contrast.first), simulator.inputs(contrast.second)
        means = np.zeros((2, self.cells.groups, self.grid.units))
        paired = np.zeros_like(means[0])
        batches = simulator.replicas(draws.means, self.seed, paired=True)
        for batch, tiled in with_tiles(batches, *inputs):
            paths = (simulator.expected(batch.roll(each, overwrite=True)) for each in tiled)
            first, second = (total(batch.split(cells[self.outcome])) for cells in paths)
            means += np.array([first.sum(axis=1), second.sum(axis=1)]) / draws.means
            first = first - second
            paired += (first[:, ::2] * first[:, 1::2]).sum(axis=1) * (2 / draws.means)

        gradients = np.zeros((2, simulator.system.size, self.cells.groups))
        # A mean of few draws would share much of its noise with any one of them.
        batches = simulator.replicas(draws.scored, self.seed + (draws.means < DRAWS))
        # Cells after a unit's last counted one have no bearing, and their scores are only noise.
        bearing = from_first(self.cells.counted[::-1])[::-1]
        for batch, tiled in with_tiles(batches, *(each.within(bearing) for each in inputs)):
            for gradient, each, mean in zip(gradients, tiled, means, strict=True):
                drawn = batch.roll(each, overwrite=True)
                surprise = total(batch.split(simulator.drawn(drawn)[self.outcome])) - mean[:, None]
                surprise *= self.grid.sampling_weights
                gradient += (
                    batch.scores(each, drawn) @ surprise.reshape(len(mean), -1).T / draws.scored
                )
        means[0] -= means[1]
        gradients[0] -= gradients[1]
        return means, np.maximum(paired - means[0] ** 2, 0), gradients


def _size(grid: Grid) -> tuple[int, list[int]]:
    """The number of units, and of periods in each block."""
    return grid.units, [grid.periods]
