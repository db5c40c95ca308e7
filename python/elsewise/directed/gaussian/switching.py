"""The effects of interventions that switch on and off, or that come in doses.

A contrast's effect is the response to the difference between its plans. A mean over some periods or
units adds a free multiple of the response's shape for each, by one step of g-estimation.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Floats, Integers, sum_by
from elsewise.data.blocks import Blocks
from elsewise.data.contrasts import NO_AVERAGES, Averages, ComparedCells, Contrast, Grouping
from elsewise.data.grid import Grid
from elsewise.data.plans import Plan
from elsewise.directed.gaussian.assignment import WorkingEquation
from elsewise.directed.gaussian.departures import Departures, Shown, departures
from elsewise.directed.gaussian.heterogeneity import Deviations, Heterogeneity
from elsewise.directed.gaussian.predictions import Separated
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.response import Response, Sample
from elsewise.directed.gaussian.series import Covariates, Series
from elsewise.directed.gaussian.terms import convolution


@dataclass(frozen=True)
class Inputs:
    """How a grid's interventions enter a response."""

    equation: WorkingEquation
    reference: Floats
    """The value of each at which the outcome is its baseline."""

    def read(self, grid: Grid) -> tuple[Floats, Floats, Floats]:
        """The (units, interventions, ..., periods) values, surprises, and ones and modifiers."""
        surprises, modifiers = self.equation.assigned(grid)
        given = grid.filled[grid.outcomes :][: len(surprises)] - self.reference[:, None, None]
        factors = np.ones((grid.units, len(given), 1 + modifiers.shape[1], grid.periods))
        factors[:, :, 1:] = modifiers.transpose(3, 0, 1, 2)
        return (
            given.transpose(2, 0, 1)[:, :, None],
            surprises.transpose(2, 0, 1)[:, :, None],
            factors,
        )

    def sample(self, grid: Grid, covariates: Covariates, outcome: int) -> Sample:
        given, surprises, factors = self.read(grid)
        series = covariates.series(grid, grid.values[[outcome]], grid.seen[[outcome]])
        return Sample(series, given * factors, surprises * factors)


class Block(NamedTuple):
    """A grid less its shared responses."""

    grid: Grid
    given: Floats
    surprises: Floats
    factors: Floats
    effects: Floats
    """(outcomes, periods, units)."""
    series: Series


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
        effects = np.array([response.effects(given * factors).T for response in self.responses])
        seen = grid.seen[: grid.outcomes]
        series = covariates.series(grid, grid.values[: grid.outcomes] - effects, seen)
        return Block(grid, given[:, :, 0], surprises[:, :, 0], factors, effects, series)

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
            pooled.append(departures(shown, 1, outcome, response, process))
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
        counts, omitted, gradient = blocks.sum(_gradient, response)
        if not len(groups := np.flatnonzero(counts)):
            return replace(NO_AVERAGES, left_out=omitted)
        counts = counts[groups]
        gradient = gradient[groups] / counts[:, None]
        estimates = gradient @ response.coefficients.ravel()
        shared = variances = np.sum(gradient @ response.covariance * gradient, axis=1)
        freedom = np.full(len(groups), response.freedom)
        if grouping.size > 1 or contrast.chosen is not None:
            # Groups that follow from a unit's interventions, as cohorts do, cannot split the
            # moments. They are averaged from the groups that they would be under a fixed plan.
            slopes = blocks.sum(_departure_gradient, response, grouping)[groups] / counts[:, None]
            spread = [each.variance for each in self.heterogeneity[outcome]]
            prior = (
                response.coefficients[:, 0] ** 2
                + spread
                + grouping.size * self.pooled[outcome].covariance.diagonal()
            )
            shown = blocks.map(self._shown_by, outcome, grouping)
            own = departures(
                shown, grouping.size, outcome, response, process, self.pooled[outcome], prior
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
        changes = _changes(cells, block)
        effects, spread = self._own(process, block, outcome, changes)
        spread = cells.total(spread.swapaxes(0, 1))[0]
        return cells.total(effects)[0], np.square(spread).sum(axis=0)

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

    def separate(self, process: Process, grid: Grid, plan: Plan) -> Separated:
        block, columns = (
            self.block(grid, process.covariates),
            plan.columns(grid, plan.begun(grid, 0)),
        )
        planned = np.array(columns[grid.outcomes :][: len(self.typical)]).transpose(2, 0, 1)
        changes = planned - self.inputs.reference[:, None] - block.given
        observed, effects = block.effects.copy(), np.empty(block.effects.shape)
        spread = np.empty((len(self.typical), *effects.shape))
        for k in range(grid.outcomes):
            effects[k], spread[:, k] = self._own(process, block, k, changes)
            # The baseline holds a unit's own departure at the period's mean intervention.
            apart = self._centred(block)
            observed[k] += self._own(process, block, k, apart)[0]
            observed[k] -= self.responses[k].effects(apart[:, :, None] * block.factors).T
        return Separated(grid.seen[: grid.outcomes], observed, observed + effects, spread)

    def _own(
        self, process: Process, block: Block, outcome: int, changes: Floats
    ) -> tuple[Floats, Floats]:
        """Each unit's own response to `changes`, and what each intervention's doubt adds to it."""
        response, spread = self.responses[outcome], []
        effects = response.effects(changes[:, :, None] * block.factors).T
        for k, heterogeneity in enumerate(self.heterogeneity[outcome]):
            means, variances = heterogeneity.posterior(self._slopes(block, process, outcome, k))
            cells = (changes[:, k] @ convolution(response.shapes[k], block.grid.periods)).T
            effects += cells * means
            spread.append(cells * np.sqrt(variances))
        return effects, np.array(spread)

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
        precisions = information / process.scales(series, scores)[0][outcome]
        features = np.column_stack([series.constant[:, 1:], process.level(scores, outcome)])
        return Deviations(estimates, precisions, features, series.weights)

    def _compare(
        self, grid: Grid, process: Process, contrast: Contrast, grouping: Grouping
    ) -> tuple[ComparedCells, Block]:
        cells = contrast.on(grid, 0, grouping)
        return cells, self.block(cells.grid, process.covariates)

    def _shown(self, block: Block, outcome: int, labels: Integers) -> Shown:
        labels = np.broadcast_to(labels, block.grid.rows.shape).T
        return Shown(block.series, self._centred(block), block.surprises, labels)

    def _shown_by(
        self, pair: tuple[ComparedCells, Block], outcome: int, grouping: Grouping
    ) -> Shown:
        return self._shown(pair[1], outcome, _fixed_labels(pair[1].grid, grouping))


def _fixed_labels(grid: Grid, grouping: Grouping) -> Integers:
    return grouping.label(np.ones((grid.periods, 1), bool), grid.rows).clip(0, grouping.size - 1)


def _changes(cells: ComparedCells, block: Block) -> Floats:
    changes = np.zeros(block.given.shape)
    for column, change in cells.changes.items():
        changes[:, column - block.grid.outcomes] = change.T
    return changes


def _totals(cells: ComparedCells, values: Floats, units: Integers | slice) -> Floats:
    """Each group's weighted total of some units' (units, periods) values."""
    shape = cells.grid.rows.shape
    labels = np.broadcast_to(np.where(cells.counted, cells.labels + 1, 0), shape).T[units]
    values = values * cells.grid.weights[units, None]
    return sum_by(labels.ravel(), values.ravel(), cells.groups + 1)[1:]


def _gradient(
    pair: tuple[ComparedCells, Block], response: Response
) -> tuple[Floats, Counter[str], Floats]:
    """The groups' counts, the rows left out, and their totals' gradient in the coefficients."""
    (cells, block), everyone = pair, slice(None)
    lags, shapes = response.terms(block.grid.periods)
    changes, gradient = (
        _changes(cells, block),
        np.zeros((cells.groups, *response.coefficients.shape)),
    )
    for k in (column - block.grid.outcomes for column in cells.changes):
        modified = (changes[:, k, None] * block.factors[:, k, 1:]).swapaxes(0, 1)
        parts = [
            *((changes[:, k], term) for term in lags[k]),
            *((each, shapes[k]) for each in modified),
        ]
        gradient[:, k] = np.transpose(
            [_totals(cells, rows @ term, everyone) for rows, term in parts]
        )
    counts = cells.total(cells.counted) * block.grid.weights
    return counts.sum(axis=1), cells.omitted, gradient.reshape(cells.groups, -1)


def _departure_gradient(
    pair: tuple[ComparedCells, Block], response: Response, grouping: Grouping
) -> Floats:
    (cells, block), shape = pair, pair[1].grid.rows.shape
    changes, labels = (
        _changes(cells, block),
        np.broadcast_to(_fixed_labels(block.grid, grouping), shape).T,
    )
    gradient, shapes = (
        np.zeros((cells.groups, grouping.size, changes.shape[1])),
        response.terms(shape[0])[1],
    )
    for label in np.unique(labels):
        units = np.flatnonzero((inside := labels == label).any(axis=1))
        for k, term in enumerate(shapes):
            gradient[:, label, k] = _totals(cells, changes[units, k] * inside[units] @ term, units)
    return gradient.reshape(cells.groups, -1)
