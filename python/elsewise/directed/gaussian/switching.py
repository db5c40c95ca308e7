"""The effects of interventions that switch on and off, or that come in doses.

A contrast's effect is the response to the difference between its plans. A mean over some periods or
units adds for each a free multiple of the response's shape, and one of the modifiers' part, by
one step of g-estimation.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Floats, Integers, sum_by
from elsewise.data.blocks import Blocks
from elsewise.data.contrasts import NO_AVERAGES, Averages, ComparedCells, Contrast, Grouping
from elsewise.data.grid import Grid
from elsewise.data.plans import Plan
from elsewise.directed.gaussian.conditioning import cached_pieces, distinct_rows, pieces, totals_by
from elsewise.directed.gaussian.departures import Departures, Shown, departures
from elsewise.directed.gaussian.factors import Factors
from elsewise.directed.gaussian.heterogeneity import Deviations, Heterogeneity
from elsewise.directed.gaussian.inputs import Block, Inputs, Reading, read_all
from elsewise.directed.gaussian.paths import BATCH, Rollout
from elsewise.directed.gaussian.predictions import Prediction, Separated, completed
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.response import Response
from elsewise.directed.gaussian.series import Covariates, by_unit
from elsewise.directed.gaussian.unit_responses import own_slopes, quasi_demeaning
from elsewise.directed.spans import Spans

_VAGUE, _MODIFIED = 1e9, 1.0  # Prior variances of a departure, and of one in the modifiers' part.
_LIKELY = 0.8
_TRAITS = "a unit's level, past response or chance of treatment"
_MOST_DRAWS = 256
_TOLERANCE = 0.02  # Of a cell's mean, in standard deviations of its noise.


class _Side(NamedTuple):
    """A block under one plan."""

    given: Floats
    factors: Factors

    def split(self, response: Response) -> Floats:
        """(2 × interventions, periods, units): as they are, and times their modifiers' total."""
        return np.concatenate([self.given, self.given * self.factors.combined(response.slopes)])


class _Compared(NamedTuple):
    cells: ComparedCells
    block: Block
    sides: list[_Side]


@dataclass(frozen=True)
class Switching:
    inputs: Inputs
    responses: tuple[Response, ...]
    typical: Floats
    """(interventions, modifiers): their means in the units in which each varies."""
    heterogeneity: tuple[tuple[Heterogeneity, ...], ...] = ()
    """For each outcome and intervention."""
    pooled: tuple[Departures, ...] = ()
    """For each outcome: the step that all units take as one group."""

    def block(self, reading: Reading, covariates: Covariates) -> Block:
        grid, given, _, factors = reading
        modified = np.array([factors.combined(response.slopes) for response in self.responses])
        pairs = zip(self.responses, modified, strict=True)
        effects = np.array([response.spread(given, given * each) for response, each in pairs])
        seen = grid.seen[: grid.outcomes]
        series = covariates.series(grid, grid.values[: grid.outcomes] - effects, seen)
        return Block(*reading, modified, effects, series)

    def _block_of(self, grid: Grid, process: Process) -> Block:
        return self.block(self.inputs.read(grid), process.covariates)

    def cleared(self, process: Process, reading: Reading, covariates: Covariates) -> Block:
        """A block less its units' own responses too, which would pass for the baseline's noise."""
        block = self.block(reading, covariates)
        multiples = self._each(quasi_demeaning, process, block)[:, :, None] - self._running(block)
        return block.less(by_unit(self._own(block.given, multiples).sum(axis=1)))

    def learned(self, process: Process, cleared: Blocks[Block]) -> Switching:
        blocks, pooled = cleared.map(Block.restored), []
        for outcome, response in enumerate(self.responses):
            shown = blocks.map(self._shown, outcome, np.zeros((1, 1), np.int64))
            prior = np.repeat([_VAGUE, _MODIFIED], len(response.shapes))
            pooled.append(departures(shown, 1, outcome, response, process, prior))
        return replace(self.with_heterogeneity(process, blocks), pooled=tuple(pooled))

    def with_heterogeneity(self, process: Process, blocks: Blocks[Block]) -> Switching:
        found = []
        for outcome, response in enumerate(self.responses):
            slopes = blocks.map(self._slopes, process, outcome)
            each = enumerate(response.coefficients[:, 0])
            found.append(tuple(Heterogeneity.learn(slopes.map(getitem, k), e) for k, e in each))
        return replace(self, heterogeneity=tuple(found))

    def compared(
        self, _: Process, grid: Grid, contrast: Contrast, grouping: Grouping
    ) -> ComparedCells:
        return contrast.on(grid, 0, grouping)

    def averages(
        self, process: Process, grids: Blocks[Grid], contrast: Contrast, grouping: Grouping
    ) -> Averages:
        (outcome,), response = contrast.outcomes, self.responses[contrast.outcomes[0]]
        blocks = read_all(grids, self.inputs).map(self._compare, process, contrast, grouping)
        counts, omitted, totals = blocks.sum(_sums, response)
        if not len(groups := np.flatnonzero(counts)):
            return replace(NO_AVERAGES, left_out=omitted)
        counts = counts[groups]
        estimates, gradient = totals[groups, 0] / counts, totals[groups, 1:] / counts[:, None]
        shared = variances = np.sum(gradient @ response.covariance * gradient, axis=1)
        freedom = np.full(len(groups), response.freedom)
        if grouping.size > 1 or contrast.chosen is not None:
            # Groups that follow from a unit's interventions, as cohorts do, cannot split the
            # moments. They are averaged from the groups that they would be under a fixed plan.
            slopes = blocks.sum(_departure_gradient, response, grouping)[groups] / counts[:, None]
            spread = [each.variance for each in self.heterogeneity[outcome]]
            doubt = grouping.size * self.pooled[outcome].covariance.diagonal()[: len(spread)]
            prior = response.coefficients[:, 0] ** 2 + spread + doubt
            prior = np.r_[prior, np.full(len(spread), _MODIFIED)]
            shown = blocks.map(self._shown_by, outcome, grouping)
            own = departures(
                shown, grouping.size, outcome, response, process, prior, self.pooled[outcome]
            )
            estimates = estimates + slopes @ own.values
            added = np.sum(slopes @ own.covariance * slopes, axis=1).clip(0)
            variances = shared + added
            noise = shared**2 / freedom + added**2 * (slopes**2 @ (1 / own.freedom)) / np.sum(
                slopes**2 + TINY, axis=1
            )
            freedom = np.maximum(variances**2 / np.maximum(noise, TINY), 1)
        return Averages(groups, counts, estimates, variances, freedom, shared, left_out=omitted)

    def unit_effects(
        self, process: Process, cells: ComparedCells, contrast: Contrast
    ) -> tuple[Floats, Floats]:
        """Each unit's total effect over the cells that count, and its variance."""
        (outcome,), block = contrast.outcomes, self._block_of(cells.grid, process)
        response, sides = self.responses[outcome], self._sides(process, block, contrast)
        counted = np.broadcast_to(cells.counted, block.grid.rows.shape).T
        gradient = np.zeros((response.coefficients.size, len(counted)))
        for units, periods, terms in _term_changes(sides, cells):
            parts = response.derivatives(terms), counted[units, periods]
            gradient[:, units] = np.einsum("nct,nt->cn", *parts)
        _, rollout, doubts = self._held(process, block)
        assert rollout.deviations is not None
        given, modified = np.split(sides[0].split(response) - sides[1].split(response), 2)
        own = cells.total(self._own(given)[outcome].swapaxes(0, 1))[0]
        apart = self._own(given, rollout.deviations)[outcome].sum(axis=0)
        totals = cells.total(response.spread(given, modified) + apart)[0]
        # The caller adds the doubt in the mean unit's effect, so only the rest is wanted here.
        counts = cells.total(cells.counted)[0] * np.ones(block.grid.units)
        width, lags = response.coefficients.shape[1], len(response.basis)
        gradient *= (np.arange(len(gradient)) % width >= lags)[:, None] * (counts > 0)
        shared = np.sum(response.covariance @ gradient * gradient, axis=0)
        return totals, np.square(own * doubts[outcome]).sum(axis=0) + shared.clip(0)

    def step(
        self, outcome: int, steps: dict[int, float], *, sustained: bool
    ) -> tuple[float, float, float]:
        """The effect, variance and freedom of these changes, in the first period or the last."""
        return self._total(outcome, steps, slice(None if sustained else 1))

    def coefficients(
        self, outcome: int, column: int, lags: int
    ) -> list[tuple[float, float, float]]:
        shown = range(min(lags, self.responses[outcome].basis.shape[1] - 1))
        return [self._total(outcome, {column: 1.0}, slice(lag, lag + 1)) for lag in shown]

    def _total(
        self, outcome: int, steps: dict[int, float], lags: slice
    ) -> tuple[float, float, float]:
        response = self.responses[outcome]
        gradient = np.zeros(response.coefficients.shape)
        for column, size in steps.items():
            k = column - len(self.responses)
            modified = self.typical[k] * response.shapes[k, lags].sum()
            gradient[k] = size * np.r_[response.basis[:, lags].sum(axis=1), modified]
        flat = gradient.ravel()
        return (
            float(flat @ response.coefficients.ravel()),
            float(flat @ response.covariance @ flat),
            response.freedom,
        )

    def describe(self, column: int, names: Sequence[Hashable]) -> Iterator[str]:
        """What an intervention's effects are likely to vary with."""
        labels = [*(each.label(names) for each in self.inputs.modifiers), _TRAITS]
        for name, response in zip(names, self.responses, strict=False):
            chances = response.variations[0, column - len(self.responses)]
            found = [
                f"{label} ({p:.0%} likely)"
                for label, p in zip(labels, chances, strict=True)
                if p > _LIKELY
            ]
            varies = f"varies with {', '.join(found)}" if found else "shows no sign of varying"
            yield f"  Its effect on {name} {varies}"

    def follow(self, process: Process, grid: Grid, plan: Plan) -> dict[int, Floats]:
        cells = self._own_paths(process, self._block_of(grid, process), plan)[0]
        return {column: cells[column] for rule in plan.rules for column in rule.columns.tolist()}

    def separate(self, process: Process, grid: Grid, plan: Plan) -> Separated:
        block = self._block_of(grid, process)
        held, rollout, doubts = self._held(process, block)
        draws = 0 if plan.own_noise or plan.start >= grid.periods else self._draws(process, plan)
        again = Prediction(process, grid, held, grid.periods if plan.own_noise else plan.start)
        if not draws:
            outcomes = completed(process, grid, lambda: held, plan)[:, :, None]
            cells = rollout.run(plan, outcomes, grid.keys[None])[:, :, 0]
            moved = cells[: grid.outcomes] - outcomes[:, :, 0]
            spread = self._spread(block, again, cells[grid.outcomes :], doubts)
            return held._replace(planned=held.observed + moved, spread=spread)
        moved, given, widening = rollout.average(plan, again, draws)
        spread = self._spread(block, again, given, doubts)
        feedback = partial(rollout.feedback, plan, again.means(), moved)
        return Separated(
            held.seen, held.observed, held.observed + moved, spread, widening, feedback
        )

    def _draws(self, process: Process, plan: Plan) -> int:
        """Of fresh noise: enough to average out what it does through a rule or the modifiers."""
        swings = [
            np.square(response.slopes[:, span]).sum()
            for response in self.responses
            for modifier, span in self.inputs.moving
            if modifier.column < len(self.responses)
        ]
        noise = np.square(process.baseline.covariance.factor.diagonal()).mean()
        needed = _MOST_DRAWS if plan.rules else sum(swings) / noise / _TOLERANCE**2
        return int(min(needed, _MOST_DRAWS)) // BATCH * BATCH

    def _held(self, process: Process, block: Block) -> tuple[Separated, Rollout, Floats]:
        """The observed interventions' part, a rollout from it, and the doubt in each response."""
        means, variances = np.moveaxis(self._each(Heterogeneity.posterior, process, block), 2, 0)
        means = means[:, :, None] - self._running(block)
        observed = block.effects + self._own(block.given, means).sum(axis=1)
        seen = block.grid.seen[: len(means)]
        held = Separated(seen, observed, observed, np.zeros((0, *observed.shape)))
        return held, Rollout(self.inputs, self.responses, block, means), np.sqrt(variances)

    def _each(
        self, estimate: Callable[[Heterogeneity, Deviations], Any], process: Process, block: Block
    ) -> Floats:
        """(outcomes, interventions, ..., units)."""
        return np.array(
            [
                list(map(estimate, own, self._slopes(block, process, outcome)))
                for outcome, own in enumerate(self.heterogeneity)
            ]
        )

    def _own(self, series: Floats, multiples: Floats | float = 1.0) -> Floats:
        """(outcomes, interventions, periods, units): multiples of series, spread by each shape."""
        shapes = np.array([each.kernels(series.shape[1])[1] for each in self.responses])
        return shapes.mT @ (series * multiples)

    def _spread(self, block: Block, again: Prediction, given: Floats, doubts: Floats) -> Floats:
        """For `Separated`, under these (interventions, periods, units) cells.

        The baseline's prediction makes up for part of an error in the observed cells' response.
        """
        planned = self._own(given - self.inputs.reference[:, None, None])
        made_up = [again.followed(each) for each in self._own(block.given).swapaxes(0, 1)]
        return (planned.swapaxes(0, 1) - made_up) * doubts.swapaxes(0, 1)[:, :, None]

    def _own_paths(self, process: Process, block: Block, *plans: Plan) -> list[Floats]:
        """The outcomes and interventions under each plan, with the noise that each unit had."""
        outcomes = completed(process, block.grid, lambda: self._held(process, block)[0], *plans)
        rollout = Rollout(self.inputs, self.responses, block)
        return [rollout.run(p, outcomes[:, :, None], block.grid.keys[None])[:, :, 0] for p in plans]

    def _centred(self, block: Block) -> Floats:
        means = self.inputs.equation.means[block.grid.outcomes :] - self.inputs.reference[:, None]
        return block.given - means.take(np.arange(block.grid.periods), 1, mode="clip")[..., None]

    def _slopes(self, block: Block, process: Process, outcome: int) -> list[Deviations]:
        """Each unit's own estimate of a multiple of each shape."""
        grid, count = block.grid, len(self.typical)
        running = self._own(block.given, self._running(block)).sum(axis=1)
        series = block.less(-by_unit(running)).series
        regressors = self._own(block.given)[outcome].transpose(2, 0, 1)
        varies = np.transpose([grid.varies(grid.outcomes + k) for k in range(count)])
        known = self.heterogeneity[outcome] if self.heterogeneity else ()
        variances = np.array([each.variance for each in known] or np.zeros(count))
        regressors = regressors * varies[..., None]
        return own_slopes(process.over(grid.periods), series, outcome, regressors, variances)

    def _running(self, block: Block) -> Floats:
        """(outcomes, interventions, periods, units): what a unit's past response adds to its next.

        That is a rough estimate of its own slope, which replaces it in answers for single units.
        """
        last = slice(-len(self.responses), None)
        apart = block.factors.traits[:, last] - self.typical[:, last, None, None]
        slopes = np.array([response.slopes[:, last] for response in self.responses])
        return np.einsum("okm,kmtn->oktn", slopes, apart)

    def _compare(
        self, reading: Reading, process: Process, contrast: Contrast, grouping: Grouping
    ) -> _Compared:
        cells = contrast.on(reading.grid, 0, grouping)
        own = reading if cells.grid is reading.grid else self.inputs.read(cells.grid)
        block = self.block(own, process.covariates)
        return _Compared(cells, block, self._sides(process, block, contrast))

    def _sides(self, process: Process, block: Block, contrast: Contrast) -> list[_Side]:
        paths = self._own_paths(process, block, contrast.first, contrast.second)
        return [_Side(self.inputs.given(x), block.factors.under(block.grid, x)) for x in paths]

    def _shown(self, block: Block, outcome: int, labels: Integers) -> Shown:
        modified = block.modified[outcome]
        given = np.concatenate([self._centred(block), block.given * modified])
        surprises = np.concatenate([block.surprises, block.surprises * modified])
        return Shown(block.series, given, surprises, labels)

    def _shown_by(self, compared: _Compared, outcome: int, grouping: Grouping) -> Shown:
        return self._shown(compared.block, outcome, _fixed_labels(compared.block.grid, grouping))


def _fixed_labels(grid: Grid, grouping: Grouping) -> Integers:
    return grouping.label(np.ones((grid.periods, 1), bool), grid.rows).clip(0, grouping.size - 1)


def _term_changes(
    sides: Sequence[_Side], cells: ComparedCells
) -> Iterator[tuple[Integers | slice, slice, Floats]]:
    """Like `Sample.given`, the first plan's less the second's, for a few units at a time.

    They are over the periods from those units' entry to their last cell that counts.
    """
    grid, width = cells.grid, 2 * sides[0].factors.width // cells.grid.periods
    spans = Spans.of(np.broadcast_to(cells.counted, grid.rows.shape), grid.entry)
    for units, periods in spans.pieces(lambda count, length: cached_pieces(count, width * length)):
        first, second = (side.factors.take(units, periods).dense() for side in sides)
        first *= sides[0].given[:, None, periods, units]
        second *= sides[1].given[:, None, periods, units]
        first -= second
        yield units, periods, np.moveaxis(first, 3, 0)


def _sums(compared: _Compared, response: Response) -> tuple[Floats, Counter[str], Floats]:
    """Each group's rows; the rows left out; and each group's total effect, then its gradient.

    Both are linear in the terms, so units whose cells fall in the same groups are summed first.
    """
    cells, _, sides = compared
    weights, places = cells.grid.weights, np.where(cells.counted, cells.labels + 1, 0)
    places = np.broadcast_to(places, cells.grid.rows.shape).T
    totals, kinds = (
        np.zeros((cells.groups + 1, 1 + response.coefficients.size)),
        distinct_rows(places)[1],
    )
    for units, periods, terms in _term_changes(sides, cells):
        examples, own = distinct_rows(kinds[units, None])
        members = (own == np.arange(len(examples))[:, None]) * weights[units]
        terms = np.tensordot(np.moveaxis(terms, 0, 3), members, (3, 1)).transpose(3, 0, 1, 2)
        parts = np.hstack([response.effects(terms)[:, None], response.derivatives(terms)])
        by_cell = parts.swapaxes(1, 2).reshape(-1, parts.shape[1])
        totals += totals_by(places[units, periods][examples].ravel(), len(totals), by_cell)
    counts = cells.total(cells.counted) * weights
    return counts.sum(axis=1), cells.omitted, totals[1:]


def _departure_gradient(compared: _Compared, response: Response, grouping: Grouping) -> Floats:
    """(groups, fixed groups × series): what each departure adds to each group's total."""
    cells, block, (first, second) = compared
    changes = (first.split(response) - second.split(response)) * block.grid.weights
    places = np.where(cells.counted, cells.labels + 1, 0), _fixed_labels(block.grid, grouping)
    own, fixed = np.broadcast_arrays(*places, block.grid.rows)[:2]
    examples, kinds = distinct_rows(np.vstack([own, fixed]).T)
    changes = totals_by(kinds, len(examples), np.moveaxis(changes, 2, 0))
    shapes = np.tile(response.kernels(block.grid.periods)[1], (2, 1, 1))
    gradient = np.zeros((cells.groups + 1) * grouping.size * len(shapes))
    for piece in pieces(len(examples), shapes.size):
        to, since = own.T[examples[piece], None, None], fixed.T[examples[piece], None, :, None]
        at = (to * grouping.size + since) * len(shapes) + np.arange(len(shapes))[:, None, None]
        gradient += sum_by(at.ravel(), (changes[piece, :, :, None] * shapes).ravel(), len(gradient))
    return gradient.reshape(cells.groups + 1, -1)[1:]
