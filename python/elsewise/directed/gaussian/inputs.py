"""How a grid's interventions enter a response, as they are and times each modifier."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid
from elsewise.directed.design import PanelDesign
from elsewise.directed.gaussian.assignment import WorkingEquation
from elsewise.directed.gaussian.conditioning import cached_pieces
from elsewise.directed.gaussian.factors import Factors, feature_spans
from elsewise.directed.gaussian.modifiers import TIME, Modifier, learn_modifiers
from elsewise.directed.gaussian.response import Sample
from elsewise.directed.gaussian.series import Covariates, Series

_SURPRISES = 8
_ON_STEPS, _ON_DOSES = 1.0, 0.1  # With more, a dose's many terms could cancel the plain one.


class Reading(NamedTuple):
    """A grid's interventions, with (interventions, periods, units) series."""

    grid: Grid
    given: Floats
    surprises: Floats
    factors: Factors


class Block(NamedTuple):
    """The same, less the shared responses."""

    grid: Grid
    given: Floats
    surprises: Floats
    factors: Factors
    modified: Floats
    """(outcomes, interventions, periods, units): what the modifiers add to the response."""
    effects: Floats
    """(outcomes, periods, units)."""
    series: Series
    own: Floats | float = 0.0
    """(units, cells): what has also been taken from the series, for its unit's own responses."""

    def less(self, own: Floats | float) -> Block:
        outcomes = self.series.outcomes - own * self.series.patterns.seen
        return self._replace(series=replace(self.series, outcomes=outcomes), own=self.own + own)

    def restored(self) -> Block:
        return self.less(-self.own)


@dataclass(frozen=True)
class Inputs:
    equation: WorkingEquation
    modifiers: tuple[Modifier, ...]
    """Those of the working equation follow them."""
    typical_surprises: Floats
    """(interventions, quantiles)."""

    @classmethod
    def learn(cls, pilot: Grid, design: PanelDesign, covariates: Covariates) -> Inputs:
        adjusted = tuple(sorted({*covariates.varying, *covariates.constant}))
        strata = covariates.strata
        within = strata.removed(pilot) if strata else pilot
        supports = {column: design.supports[column] for column in design.interventions}
        reference = np.array([s.low if s.binary else 0.0 for s in supports.values()])
        equation = WorkingEquation.learn(within, design.period_means, adjusted, reference)
        equation = replace(equation, strata=strata)
        doses = [column for column, support in supports.items() if not support.binary]
        surprises, news = equation.unforeseen(within)
        modifiers = learn_modifiers(pilot, design.interventions, doses, adjusted, surprises, news)
        # An intervention that seldom switches back has a history that its own lags describe. What
        # varies with that history cannot be told from a carry-over, and so is shrunk the more.
        returns = np.array([_reversal_rate(pilot, column) for column in design.interventions])
        equation = replace(equation, sizes=equation.sizes / returns[:, None])
        modifiers = tuple(
            replace(each, features=each.features * returns.min())
            if each.lag or each.column == TIME
            else each
            for each in modifiers
        )
        ranks = (np.arange(_SURPRISES) + 0.5) / _SURPRISES
        quantiles = [np.quantile(np.r_[0, each[each != 0]], ranks) for each in surprises]
        return cls(equation, modifiers, np.array(quantiles))

    @property
    def reference(self) -> Floats:
        return self.equation.reference

    @property
    def outcomes(self) -> int:
        return len(self.equation.means) - len(self.reference)

    @cached_property
    def spans(self) -> list[slice]:
        return feature_spans(self.modifiers, self.equation.sizes.shape[1])

    @cached_property
    def moving(self) -> list[tuple[Modifier, slice]]:
        """The modifiers that a plan can change."""
        pairs = zip(self.modifiers, self.spans, strict=False)
        return [pair for pair in pairs if TIME < pair[0].column < len(self.equation.means)]

    @property
    def confounded_curves(self) -> dict[int, float]:
        """Which of a `Sample`'s modified surprises a level loads on, and the prior deviations.

        It may decide who gets any dose, and not how much. And if it is skewed, outcomes leave more
        of it open on one side, which the search for a step would find.
        """
        doses = (range(span.start, span.stop) for each, span in self.moving if not each.lag)
        steps = (span.stop - 1 for each, span in self.moving if each.column < self.outcomes)
        on_doses = {1 + place: _ON_DOSES for places in doses for place in places}
        return on_doses | {1 + place: _ON_STEPS for place in steps}

    def read(self, grid: Grid) -> Reading:
        surprises, traits = self.equation.assigned(grid)
        cells = ((each.column, each.read(grid, grid.filled)) for each in self.modifiers)
        numbers = tuple(each[:, :1] if column == TIME else each for column, each in cells)
        factors = Factors(self.modifiers, numbers, traits, self.outcomes)
        return Reading(grid, self.given(grid.filled), surprises, factors)

    def given(self, columns: Floats) -> Floats:
        return columns[self.outcomes :][: len(self.reference)] - self.reference[:, None, None]

    def sample(self, reading: Reading, covariates: Covariates, outcome: int) -> BlockSample:
        grid = reading.grid
        series = covariates.series(grid, grid.values[[outcome]], grid.seen[[outcome]])
        return BlockSample(self, reading, series)


@dataclass(frozen=True)
class BlockSample:
    """A `Sample` whose terms are made for a few units at a time."""

    inputs: Inputs
    reading: Reading
    series: Series

    def take(self, units: slice) -> Sample:
        return Sample(self.series.take(units), *self._terms(self.reading.factors, units))

    def pieces(self) -> Iterator[Sample]:
        return map(
            self.take, cached_pieces(self.reading.grid.units, 4 * self.reading.factors.width)
        )

    def compressed(self) -> Sample:
        """Time multiplies every unit's terms alike, so it can wait until the rows are few."""
        series, factors = self.series, self.reading.factors
        arrays, timeless = (series.outcomes, series.varying, series.constant), factors.timeless()
        patterns, counts, (*own, given, surprises) = series.patterns.compress(
            series.weights,
            lambda units: [*(x[units] for x in arrays), *self._terms(timeless, units)],
        )
        terms = map(factors.with_time, (given, surprises))
        return Sample(Series(patterns, counts, *own), *terms)

    def _terms(self, factors: Factors, units: Integers | slice) -> tuple[Floats, Floats]:
        given, surprises = self.reading.given[..., units], self.reading.surprises[..., units]
        instruments = factors.take(units).dense()
        terms = instruments * given[:, None]
        instruments *= surprises[:, None]
        for modifier, span in zip(factors.modifiers, factors.spans, strict=False):
            # A dose's curve is not known before its period, so it has a surprise of its own.
            if not modifier.lag and 0 <= (k := modifier.column - factors.outcomes) < len(given):
                doses = (given - surprises)[k] + self.inputs.typical_surprises[k, :, None, None]
                expected = sum(dose * modifier.of(dose) for dose in doses) / len(doses)
                instruments[k, 1:][span] = (terms[k, 1:][span] - expected) * (surprises[k] != 0)
        return np.moveaxis(terms, 3, 0), np.moveaxis(instruments, 3, 0)


def read_all(grids: Blocks[Grid], inputs: Inputs) -> Blocks[Reading]:
    """Once for a fit and all the effects that follow it."""
    return grids.kept_map(_read, inputs)


def _read(grid: Grid, inputs: Inputs) -> Reading:
    return inputs.read(grid)


def _reversal_rate(pilot: Grid, column: int) -> float:
    """The changes in its rarer direction over those in the other."""
    steps = np.diff(pilot.filled[column], axis=0)
    counts = np.count_nonzero([steps > 0, steps < 0], axis=1) @ pilot.weights
    return float((counts.min() + 1) / (counts.max() + 1))
