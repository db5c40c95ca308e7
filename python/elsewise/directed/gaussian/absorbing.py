"""The effect of an intervention that never switches back: treated outcomes less their baselines.

A cell's effect is the mean gap at its exposure, plus its unit's deviation. An average adds the mean
residual of its own treated cells, so for the plan that was observed it is just the mean gap.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Booleans, Floats, Integers, sum_by
from elsewise.data.blocks import Blocks
from elsewise.data.contrasts import NO_AVERAGES, Averages, ComparedCells, Contrast, Grouping
from elsewise.data.grid import Grid, count_along_periods
from elsewise.data.plans import Plan
from elsewise.directed.gaussian.adoption import Adoption, Histories
from elsewise.directed.gaussian.cohorts import Cohorts
from elsewise.directed.gaussian.conditioning import Patterns, distinct_rows, totals_by
from elsewise.directed.gaussian.gaps import (
    UNFITTED,
    Fitted,
    Gaps,
    Grouped,
    GroupMeans,
    Means,
    conditional_variances,
)
from elsewise.directed.gaussian.heterogeneity import Deviations, Heterogeneity
from elsewise.directed.gaussian.predictions import Prediction, Separated, completed
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.series import by_outcome
from elsewise.directed.gaussian.shocks import Shocks
from elsewise.directed.gaussian.surface import Surface, Tally
from elsewise.directed.gaussian.tenure import Tenure
from elsewise.directed.gaussian.timing import Timing, exposures


class Block(NamedTuple):
    """What one block's untreated cells say of one outcome."""

    grid: Grid
    adopters: Integers
    """The units that are seen both untreated and treated."""
    gaps: Gaps
    features: Floats
    """Of every unit."""


@dataclass(frozen=True)
class Absorbing:
    timing: Timing
    adoption: Adoption
    shocks: tuple[Shocks, ...]
    """For each outcome, as are the surfaces."""
    surfaces: tuple[Surface, ...] = ()
    period_offsets: Floats | None = None
    """(outcomes, periods): where no unit is untreated, how far outcomes lie from their forecasts.

    The baseline only guesses those periods' effects, and its error must not pass for the units'
    own. They are the same under every plan, so no effect rests on them.
    """

    @classmethod
    def learn(
        cls,
        timing: Timing,
        process: Process,
        grids: Blocks[Grid],
        histories: Blocks[Histories],
        tenure: Tenure | None,
    ) -> Absorbing:
        outcomes = range(process.baseline.outcomes)
        shocks = tuple(Shocks.learn(Cohorts.of(process, k, histories), histories) for k in outcomes)
        learn = tenure.adoption if tenure else Adoption.learn
        adoption = learn(process, histories, max(each.design_effect for each in shocks))
        found = cls(timing, adoption, shocks)
        found = replace(found, surfaces=tuple(found._surface(process, grids, k) for k in outcomes))
        if process.known.all():
            return found
        totals, weights = grids.sum(found._unexplained, process)
        return replace(found, period_offsets=totals / weights.clip(TINY))

    def compared(
        self, process: Process, grid: Grid, contrast: Contrast, grouping: Grouping
    ) -> ComparedCells:
        (outcome,), cells = contrast.outcomes, contrast.on(grid, 0, grouping)
        grid, longest = cells.grid, len(self.surfaces[outcome].means)
        seen = (grid.seen[outcome] & self.timing.untreated(grid)).any(axis=0)
        known = process.known[outcome].take(np.arange(grid.periods), mode="clip")
        cells = cells.without("whose unit is never seen untreated", ~seen)
        cells = cells.without("in a period with no untreated unit", ~known[:, None])
        if strata := process.covariates.strata:
            cells = cells.without(
                "whose stratum has no untreated unit", ~strata.known(grid, outcome)
            )
        beyond = np.zeros(grid.rows.shape, bool)
        for plan in contrast.cells_of or (contrast.first, contrast.second):
            treated = self.timing.treated(grid, plan)
            long = np.flatnonzero(count_along_periods(treated) > longest)
            beyond[:, long] |= treated[:, long] & (exposures(treated[:, long]) >= longest)
        return cells.without("at a longer exposure than any that was seen", beyond)

    def averages(
        self, process: Process, grids: Blocks[Grid], contrast: Contrast, grouping: Grouping
    ) -> Averages:
        (outcome,), size = contrast.outcomes, grouping.size
        surface = self.surfaces[outcome]
        blocks = self._blocks(grids, process, outcome).map(self._group, process, contrast, grouping)
        tally = Tally(*blocks.sum(_second))
        if not tally.rows.any():
            return replace(NO_AVERAGES, left_out=tally.omitted)
        fitted = Fitted(surface.means, surface.counts)
        return surface.averages(
            tally, self._means(blocks.map(_first), size, outcome, process, fitted)
        )

    def unit_effects(
        self, process: Process, cells: ComparedCells, contrast: Contrast
    ) -> tuple[Floats, Floats]:
        """Each unit's total effect over the cells that count, and its variance."""
        (outcome,), grid = contrast.outcomes, cells.grid
        deviations, variances = self.deviations(process, grid, outcome)
        totals, net = np.zeros((2, grid.units))
        for sign, plan in ((1, contrast.first), (-1, contrast.second)):
            treated = self.timing.treated(grid, plan)
            effects = self.surfaces[outcome].at(exposures(treated)) + deviations
            totals += sign * cells.total(treated * effects)[0]
            net += sign * cells.total(treated)[0]
        return totals, net**2 * variances

    def step(
        self, outcome: int, steps: dict[int, float], *, sustained: bool
    ) -> tuple[float, float, float]:
        """The effect, variance and freedom of being treated, at the first or longest exposure."""
        surface, k, (size,) = self.surfaces[outcome], -int(sustained), steps.values()
        return size * surface.means[k], size**2 * surface.covariance[k, k], surface.freedom[k]

    def coefficients(self, outcome: int, *_: int) -> list[tuple[float, float, float]]:
        """Just the mean effect on the treated."""
        surface = self.surfaces[outcome]
        shares = surface.counts / surface.counts.sum()
        return [
            (shares @ surface.means, shares @ surface.covariance @ shares, shares @ surface.freedom)
        ]

    def deviations(self, process: Process, grid: Grid, outcome: int) -> tuple[Floats, Floats]:
        """Each unit's posterior mean and variance."""
        surface, block = (
            self.surfaces[outcome],
            _block(grid, self.timing, self.adoption, process, outcome),
        )
        own = _deviations(block, surface.means, outcome, process)
        estimates, precisions = np.zeros((2, grid.units))
        estimates[block.adopters], precisions[block.adopters] = own.estimates, own.precisions
        everyone = Deviations(estimates, precisions, block.features, grid.weights)
        return surface.heterogeneity.posterior(everyone)

    def _means(
        self,
        blocks: Blocks[Grouped],
        groups: int,
        outcome: int,
        process: Process,
        fitted: Fitted = UNFITTED,
    ) -> Means:
        means = GroupMeans(groups, outcome, process, self.adoption, self.shocks[outcome], fitted)
        return means.of(blocks)

    def _blocks(self, grids: Blocks[Grid], process: Process, outcome: int) -> Blocks[Block]:
        return grids.kept_map(_block, self.timing, self.adoption, process, outcome)

    def _surface(self, process: Process, grids: Blocks[Grid], outcome: int) -> Surface:
        blocks, periods = self._blocks(grids, process, outcome), process.baseline.periods
        longest = 1 + int(np.flatnonzero(blocks.sum(_by_exposure, periods)).max(initial=-1))
        if not longest:
            raise ValueError(
                "No treated outcome can be compared with anything: that takes a unit which is "
                "seen before it is treated, and another that is still untreated afterwards"
                f"{' in the same stratum' * bool(process.covariates.strata)}."
            )
        found = self._means(blocks.map(_exposed, longest), longest, outcome, process)
        known = np.flatnonzero(found.counts)
        bridge = np.array(
            [np.interp(range(longest), known, row) for row in np.eye(longest)[known].T]
        )
        means, covariance = found.values @ bridge, bridge.T @ found.covariance @ bridge
        deviations = blocks.map(_deviations, means, outcome, process)
        heterogeneity = Heterogeneity.learn(deviations, np.average(means, weights=found.counts))
        return Surface(found.counts, means, covariance, found.freedom @ bridge, heterogeneity)

    def _unexplained(self, grid: Grid, process: Process) -> Floats:
        """The total and the weight behind each of the `period_offsets`."""
        untreated = self.timing.unaffected(grid)
        parts = self.separate(process, grid, Plan())._replace(seen=untreated)
        errors = grid.values[: grid.outcomes] - Prediction(process, grid, parts, 0).means()
        used = ~np.isnan(errors) & ~process.known[..., None] & untreated.any(axis=1, keepdims=True)
        return np.array([np.where(used, errors, 0), used]) @ grid.weights

    def _group(
        self, block: Block, process: Process, contrast: Contrast, grouping: Grouping
    ) -> tuple[Grouped, Tally]:
        (outcome,), cells = (
            contrast.outcomes,
            self.compared(process, block.grid, contrast, grouping),
        )
        if cells.grid is not block.grid:
            block = _block(cells.grid, self.timing, self.adoption, process, outcome)
        (grid, adopters, gaps, features), surface = block, self.surfaces[outcome]
        plans = [self.timing.treated(grid, plan) for plan in (contrast.first, contrast.second)]
        places = (cells.labels + 1).astype(np.int32) * cells.counted
        earlier = np.zeros(grid.units, np.int64)  # One more than an adopter's kind, or else zero.
        earlier[adopters] = gaps.kinds + 1
        codes = np.broadcast_to(4 * places, grid.rows.shape) + (plans[0] + np.int8(2) * plans[1])
        examples, kinds = distinct_rows(np.vstack([codes, earlier], dtype=float).T)

        # All that follows is of one example of each kind.
        labels, earlier = (codes[:, examples] >> 2).astype(np.int64) - 1, earlier[examples]
        seen = np.pad(gaps.seen, ((1, 0), (0, 0)))[earlier].T
        exposure = np.pad(gaps.exposure, ((1, 0), (0, 0)))[earlier].T
        weights, features = grid.weights, features - surface.heterogeneity.centre
        sums = np.column_stack([weights, weights**2, features * weights[:, None]])
        sizes, squares, features = np.split(totals_by(kinds, len(examples), sums), [1, 2], axis=1)
        longest, first, second = len(surface.means), *(each[:, examples] for each in plans)

        def by_exposure(treated: Booleans, exposure: Integers) -> Floats:
            places = (labels + 1) * longest + exposure.clip(0, longest - 1)
            totals = sum_by(
                places.ravel(), (treated * sizes.T).ravel(), (cells.groups + 1) * longest
            )
            return totals[longest:].reshape(-1, longest)

        few = replace(cells, counted=labels >= 0, labels=labels.clip(0))
        counts = few.total(few.counted)
        tally = Tally(
            counts @ sizes[:, 0],
            counts**2 @ squares[:, 0],
            cells.omitted,
            by_exposure(first, exposures(first)) - by_exposure(second, exposures(second)),
            (few.total(first) - few.total(second)) @ features,
            by_exposure(seen, exposure),
            few.total(seen) @ features,
        )
        own = earlier > 0
        gaps = replace(
            gaps,
            kinds=(own.cumsum() - 1)[kinds[adopters]],
            examples=np.searchsorted(adopters, examples[own]),
            seen=seen.T[own],
            exposure=exposure.T[own],
        )
        return Grouped.of(gaps, np.where(seen, labels, -1).T[own], cells.groups), tally

    def follow(self, process: Process, grid: Grid, plan: Plan) -> dict[int, Floats]:
        """On the path with the noise that each unit had."""
        (rule,), column, process = plan.rules, self.timing.column, process.over(grid.periods)
        observed = partial(self.separate, process, grid, Plan(own_noise=True))
        cells, treated = grid.filled.copy(), self.timing.treated(grid)
        own = [self.deviations(process, grid, k)[0] for k in range(grid.outcomes)]

        def effects(on: Booleans, exposure: Integers) -> Floats:
            return np.array(
                [on * (s.at(exposure) + d) for s, d in zip(self.surfaces, own, strict=True)]
            )

        cells[: grid.outcomes] = completed(process, grid, observed, plan)
        untreated = cells[: grid.outcomes] - effects(treated, exposures(treated))
        ruled = plan.ruled(grid, 0)
        for t in np.flatnonzero(ruled.any(axis=1)).tolist():
            exposure = np.count_nonzero(treated[:t], axis=0)
            # The states come first, and show the earlier periods' treatment alone.
            cells[: grid.outcomes, t] = untreated[:, t] + effects(treated[t - 1], exposure)
            (given,) = rule.decide(lambda c, period: cells[c, period], t, grid.keys)
            cells[column, t] = np.where(ruled[t], given, cells[column, t])
            treated[t] = self.timing.direction * cells[column, t] > 0
            cells[: grid.outcomes, t] = untreated[:, t] + effects(treated[t], exposure)
        return {column: cells[column]}

    def separate(self, process: Process, grid: Grid, plan: Plan) -> Separated:
        """A unit's treated outcomes inform its baseline, unless the plan takes them back."""
        treated, planned = self.timing.treated(grid), self.timing.treated(grid, plan)
        history = self.timing.histories(grid, process.covariates)
        shift = by_outcome(self.adoption.shift(process.baseline, history), grid.outcomes)
        if self.period_offsets is not None:
            shift = shift + self.period_offsets.take(range(grid.periods), 1, mode="clip")[..., None]
        observed, expected, spread = np.empty((3, *shift.shape))
        for k, surface in enumerate(self.surfaces):
            deviations, variances = self.deviations(process, grid, k)
            observed[k] = treated * (surface.at(exposures(treated)) + deviations)
            expected[k] = planned * (surface.at(exposures(planned)) + deviations)
            spread[k] = (planned != treated if plan.own_noise else planned & ~treated) * np.sqrt(
                variances
            )
        untreated = self.timing.unaffected(grid)
        taken_back = (treated & ~planned).any(axis=0) & untreated.any(axis=1, keepdims=True)
        seen = np.where(taken_back & (not plan.own_noise), untreated, grid.seen[: grid.outcomes])
        return Separated(seen, observed + shift, expected + shift, spread[None])


def _block(grid: Grid, timing: Timing, adoption: Adoption, process: Process, outcome: int) -> Block:
    process = process.over(grid.periods)
    baseline, own = process.baseline, slice(outcome, None, grid.outcomes)
    history = timing.histories(grid, process.covariates)
    series, exits = history.series, history.exits
    innovations = baseline.innovations(series)
    features = np.column_stack([series.constant[:, 1:], process.level(innovations, outcome)])
    adopters = np.flatnonzero((exits < grid.periods) & (series.counts(grid.outcomes)[outcome] > 0))
    series, innovations, exits = series.take(adopters), innovations[adopters], exits[adopters]
    filled = innovations @ baseline.covariance.factor.T
    shifts = adoption.shifts(baseline, series, filled, exits)
    shifts = shifts._replace(
        unexplained=shifts.unexplained[..., own], by_hazard=shifts.by_hazard[..., own]
    )
    known = np.pad(process.known[outcome], (0, grid.periods - process.known.shape[1]))
    seen = timing.treated(grid) & known[:, None] & grid.seen[outcome]
    if strata := process.covariates.strata:
        seen &= strata.known(grid, outcome)
    seen = seen.T[adopters]
    filled += baseline.mean(series)
    filled += series.offsets
    values = grid.values[outcome].T[adopters] - filled[:, own] - shifts.at(adoption.traits)
    examples, kinds = distinct_rows(
        np.column_stack([Patterns(seen).labels, shifts.patterns, exits])
    )
    by_kind = kinds, examples, seen[examples], np.arange(grid.periods) - exits[examples, None]
    scales, freedom = (each[outcome] for each in process.scales(series, innovations))
    by_unit = scales, freedom, features[adopters], grid.keys[adopters]
    gaps = Gaps(series, np.where(seen, values, 0.0), *by_kind, shifts, *by_unit)
    return Block(grid, adopters, gaps, features)


def _deviations(block: Block, means: Floats, outcome: int, process: Process) -> Deviations:
    gaps = block.gaps
    counts = np.maximum(gaps.seen.sum(axis=1), 1)
    weights = gaps.seen / counts[:, None]
    expected = np.sum(weights * means.take(gaps.exposure, mode="clip"), axis=1)
    estimates = np.einsum("nt->n", gaps.values) / counts[gaps.kinds] - expected[gaps.kinds]
    variances = conditional_variances(gaps, weights, outcome, process.over(weights.shape[1]))
    variances = gaps.scales * variances[gaps.kinds]
    precisions = (variances > 0) / np.maximum(variances, TINY)
    return Deviations(estimates, precisions, gaps.features, gaps.series.weights)


def _by_exposure(block: Block, periods: int) -> Floats:
    gaps = block.gaps
    sizes = sum_by(gaps.kinds, gaps.series.weights, len(gaps.examples))
    return sum_by(gaps.exposure[gaps.seen], (gaps.seen * sizes[:, None])[gaps.seen], periods)


def _exposed(block: Block, longest: int) -> Grouped:
    seen, exposure = block.gaps.seen, block.gaps.exposure
    return Grouped.of(block.gaps, np.where(seen & (exposure < longest), exposure, -1), longest)


def _first(pair: tuple[Grouped, Tally]) -> Grouped:
    return pair[0]


def _second(pair: tuple[Grouped, Tally]) -> Tally:
    return pair[1]
