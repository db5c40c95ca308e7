"""The effects of interventions that switch on and off, or that come in doses.

A contrast's effect is the response to the difference between its plans. A mean over some periods or
units adds for each a free multiple of the response's shape, and one of the modifiers' part, by
one step of g-estimation.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Floats, Integers, sum_by
from elsewise.data.blocks import Blocks
from elsewise.data.contrasts import NO_AVERAGES, Averages, ComparedCells, Contrast, Grouping
from elsewise.data.grid import Grid
from elsewise.data.plans import Plan
from elsewise.directed.gaussian.departures import Departures, Shown, departures
from elsewise.directed.gaussian.heterogeneity import Deviations, Heterogeneity
from elsewise.directed.gaussian.inputs import Block, Inputs
from elsewise.directed.gaussian.paths import BATCH, Rollout
from elsewise.directed.gaussian.predictions import Prediction, Separated, completed
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.response import Response
from elsewise.directed.gaussian.series import Covariates
from elsewise.directed.gaussian.terms import convolution

_VAGUE, _MODIFIED = 1e9, 1.0  # Prior variances of a departure, and of one in the modifiers' part.
_LIKELY = 0.8
_MOST_DRAWS = 256
_TOLERANCE = 0.02  # Of a cell's mean, in standard deviations of its noise.


class _Compared(NamedTuple):
    cells: ComparedCells
    block: Block
    changes: Floats
    """The first plan less the second, as `Response.split` gives it."""
    totals: Floats
    """(groups, 1 + coefficients): each group's total effect, and then its gradient."""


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

    def block(self, grid: Grid, covariates: Covariates) -> Block:
        given, surprises, factors = self.inputs.read(grid)
        terms = given[:, :, None] * factors
        effects = np.array([response.effects(terms).T for response in self.responses])
        seen = grid.seen[: grid.outcomes]
        series = covariates.series(grid, grid.values[: grid.outcomes] - effects, seen)
        return Block(grid, given, surprises, factors, effects, series)

    def learned(self, process: Process, blocks: Blocks[Block]) -> Switching:
        heterogeneity, pooled = [], []
        for outcome, response in enumerate(self.responses):
            heterogeneity.append(
                tuple(
                    Heterogeneity.learn(blocks.map(self._slopes, process, outcome, k), effect)
                    for k, effect in enumerate(response.coefficients[:, 0])
                )
            )
            shown = blocks.map(self._shown, outcome, np.zeros((1, 1), np.int64))
            prior = np.repeat([_VAGUE, _MODIFIED], len(response.shapes))
            pooled.append(departures(shown, 1, outcome, response, process, prior))
        return replace(self, heterogeneity=tuple(heterogeneity), pooled=tuple(pooled))

    def compared(
        self, _: Process, grid: Grid, contrast: Contrast, grouping: Grouping
    ) -> ComparedCells:
        return contrast.on(grid, 0, grouping)

    def averages(
        self, process: Process, grids: Blocks[Grid], contrast: Contrast, grouping: Grouping
    ) -> Averages:
        (outcome,), response = contrast.outcomes, self.responses[contrast.outcomes[0]]
        blocks = grids.map(self._compare, process, contrast, grouping)
        counts, omitted, totals = blocks.sum(_sums)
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
        (outcome,), block = contrast.outcomes, self.block(cells.grid, process.covariates)
        response, terms = self.responses[outcome], self._terms(process, block, contrast)
        gradient = cells.total(response.derivatives(terms).T)[0]
        _, rollout, doubts = self._held(process, block)
        assert rollout.deviations is not None
        own = cells.total(self._shaped(terms[:, :, 0])[outcome].swapaxes(0, 1))[0]
        totals = cells.total(response.effects(terms).T)[0]
        totals += np.sum(own * rollout.deviations[outcome], axis=0)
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
        labels = [*(each.label(names) for each in self.inputs.modifiers), "a unit's earlier record"]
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
        cells = self._own_paths(process, self.block(grid, process.covariates), plan)[0]
        return {column: cells[column] for rule in plan.rules for column in rule.columns.tolist()}

    def separate(self, process: Process, grid: Grid, plan: Plan) -> Separated:
        block = self.block(grid, process.covariates)
        held, rollout, doubts = self._held(process, block)
        draws = 0 if plan.own_noise or plan.start >= grid.periods else self._draws(process, plan)
        if not draws:
            outcomes = completed(process, grid, lambda: held, plan)[:, :, None]
            cells = rollout.run(plan, outcomes, grid.keys[None])[:, :, 0]
            moved = cells[: grid.outcomes] - outcomes[:, :, 0]
            spread = self._spread(block, cells[grid.outcomes :], doubts)
            return held._replace(planned=held.observed + moved, spread=spread)
        again = Prediction(process, grid, held, plan.start)
        moved, given, widening = rollout.average(plan, again, draws)
        spread = self._spread(block, given, doubts)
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
        posteriors = [
            [each.posterior(self._slopes(block, process, outcome, k)) for k, each in enumerate(own)]
            for outcome, own in enumerate(self.heterogeneity)
        ]
        means, variances = np.moveaxis(np.array(posteriors), 2, 0)
        means -= self._learned(block)
        # The baseline holds a unit's own departure at the period's mean intervention.
        own = self._shaped(self._centred(block)) * means[:, :, None]
        observed, seen = block.effects + own.sum(axis=1), block.grid.seen[: len(means)]
        held = Separated(seen, observed, observed, np.zeros((0, *observed.shape)))
        return held, Rollout(self.inputs, self.responses, block, means), np.sqrt(variances)

    def _shaped(self, series: Floats) -> Floats:
        """(outcomes, interventions, periods, units): series spread by each response's shape."""
        shapes = np.array([each.kernels(series.shape[-1])[1] for each in self.responses])
        return shapes.swapaxes(-1, -2) @ series.transpose(1, 2, 0)

    def _spread(self, block: Block, given: Floats, doubts: Floats) -> Floats:
        """For `Separated`, under these (interventions, periods, units) cells."""
        changes = given.transpose(2, 0, 1) - self.inputs.reference[:, None] - block.given
        return np.swapaxes(self._shaped(changes) * doubts[:, :, None], 0, 1)

    def _own_paths(self, process: Process, block: Block, *plans: Plan) -> list[Floats]:
        """The outcomes and interventions under each plan, with the noise that each unit had."""
        outcomes = completed(process, block.grid, lambda: self._held(process, block)[0], *plans)
        rollout = Rollout(self.inputs, self.responses, block)
        return [rollout.run(p, outcomes[:, :, None], block.grid.keys[None])[:, :, 0] for p in plans]

    def _centred(self, block: Block) -> Floats:
        means = self.inputs.equation.means[block.grid.outcomes :] - self.inputs.reference[:, None]
        return block.given - means.take(np.arange(block.grid.periods), 1, mode="clip")

    def _slopes(self, block: Block, process: Process, outcome: int, column: int) -> Deviations:
        """Each unit's own generalised least squares estimate of a multiple of the shape."""
        grid, series = block.grid, block.series
        process = process.over(grid.periods)
        scores, shape = process.baseline.scores(series), self.responses[outcome].shapes[column]
        regressor = np.zeros(scores.shape)
        regressor[:, outcome :: grid.outcomes] = self._centred(block)[:, column] @ convolution(
            shape, grid.periods
        )
        solved = series.patterns.scores(process.baseline.covariance, regressor)
        information = np.sum(solved * regressor, axis=1) * grid.varies(grid.outcomes + column)
        estimates = (
            np.sum(scores * regressor, axis=1) * (information > 0) / np.maximum(information, TINY)
        )
        estimates += self._learned(block)[outcome, column]
        precisions = information / process.scales(series, scores)[0][outcome]
        features = np.column_stack([series.constant[:, 1:], process.level(scores, outcome)])
        return Deviations(estimates, precisions, features, series.weights)

    def _learned(self, block: Block) -> Floats:
        """(outcomes, interventions, units): the mean of what a unit's past response adds to it.

        That is the same evidence as its own slope, so the two are shrunk as one.
        """
        last, present = slice(-len(self.responses), None), (block.grid.rows >= 0).T
        apart = block.factors[:, :, last] - self.typical[:, last, None]
        features = np.einsum("nkmt,nt->kmn", apart, 1.0 * present)
        slopes = np.array([response.slopes[:, last] for response in self.responses])
        return np.einsum("okm,kmn->okn", slopes, features) / present.sum(axis=1).clip(1)

    def _compare(
        self, grid: Grid, process: Process, contrast: Contrast, grouping: Grouping
    ) -> _Compared:
        cells, response = contrast.on(grid, 0, grouping), self.responses[contrast.outcomes[0]]
        block = self.block(cells.grid, process.covariates)
        terms = self._terms(process, block, contrast)
        parts = response.effects(terms), *response.derivatives(terms).swapaxes(0, 1)
        totals = np.transpose([_totals(cells, each, slice(None)) for each in parts])
        return _Compared(cells, block, response.split(terms), totals)

    def _terms(self, process: Process, block: Block, contrast: Contrast) -> Floats:
        """The first plan's less the second's."""
        first, second = self._own_paths(process, block, contrast.first, contrast.second)
        terms = self.inputs.terms(block, first)
        terms -= self.inputs.terms(block, second)
        return terms

    def _shown(self, block: Block, outcome: int, labels: Integers) -> Shown:
        modified = self.responses[outcome].split(block.factors)[:, len(self.typical) :]
        labels = np.broadcast_to(labels, block.grid.rows.shape).T
        given = np.hstack([self._centred(block), block.given * modified])
        surprises = np.hstack([block.surprises, block.surprises * modified])
        return Shown(block.series, given, surprises, labels)

    def _shown_by(self, compared: _Compared, outcome: int, grouping: Grouping) -> Shown:
        return self._shown(compared.block, outcome, _fixed_labels(compared.block.grid, grouping))


def _fixed_labels(grid: Grid, grouping: Grouping) -> Integers:
    return grouping.label(np.ones((grid.periods, 1), bool), grid.rows).clip(0, grouping.size - 1)


def _sums(compared: _Compared) -> tuple[Floats, Counter[str], Floats]:
    cells = compared.cells
    counts = cells.total(cells.counted) * cells.grid.weights
    return counts.sum(axis=1), cells.omitted, compared.totals


def _totals(cells: ComparedCells, values: Floats, units: Integers | slice) -> Floats:
    """Each group's weighted total of some units' (units, periods) values."""
    shape = cells.grid.rows.shape
    labels = np.broadcast_to(np.where(cells.counted, cells.labels + 1, 0), shape).T[units]
    values = values * cells.grid.weights[units, None]
    return sum_by(labels.ravel(), values.ravel(), cells.groups + 1)[1:]


def _departure_gradient(compared: _Compared, response: Response, grouping: Grouping) -> Floats:
    cells, block, changes, _ = compared
    labels = np.broadcast_to(_fixed_labels(block.grid, grouping), block.grid.rows.shape).T
    gradient = np.zeros((cells.groups, grouping.size, changes.shape[1]))
    shapes = np.tile(response.kernels(block.grid.periods)[1], (2, 1, 1))
    for label in np.unique(labels):
        units = np.flatnonzero((inside := labels == label).any(axis=1))
        for k, term in enumerate(shapes):
            gradient[:, label, k] = _totals(cells, changes[units, k] * inside[units] @ term, units)
    return gradient.reshape(cells.groups, -1)
