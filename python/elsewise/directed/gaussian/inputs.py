"""How a grid's interventions enter a response, as they are and times each modifier."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.grid import Grid
from elsewise.directed.design import PanelDesign
from elsewise.directed.gaussian.assignment import WorkingEquation
from elsewise.directed.gaussian.modifiers import TIME, Modifier, learn_modifiers
from elsewise.directed.gaussian.response import Sample
from elsewise.directed.gaussian.series import Covariates, Series

_SURPRISES = 8


class Block(NamedTuple):
    """A grid less its shared responses."""

    grid: Grid
    given: Floats
    surprises: Floats
    factors: Floats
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
    """Series are (units, interventions, ..., periods)."""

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
        """Where each modifier's features are among them all, and last the working equation's."""
        sizes = *(len(each.features) for each in self.modifiers), self.equation.sizes.shape[1]
        ends = itertools.accumulate(sizes, initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    @cached_property
    def moving(self) -> list[tuple[Modifier, slice]]:
        """The modifiers that a plan can change."""
        pairs = zip(self.modifiers, self.spans, strict=False)
        return [pair for pair in pairs if TIME < pair[0].column < len(self.equation.means)]

    def read(self, grid: Grid) -> tuple[Floats, Floats, Floats]:
        """The values, their surprises, and ones and the modifiers' features."""
        surprises, others = self.equation.assigned(grid)
        factors = np.ones((grid.units, len(surprises), 1 + self.spans[-1].stop, grid.periods))
        factors[:, :, 1:][:, :, self.spans[-1]] = others.transpose(3, 0, 1, 2)
        self._fill(factors, grid, grid.filled, zip(self.modifiers, self.spans, strict=False))
        return self.given(grid.filled), surprises.transpose(2, 0, 1), factors

    def given(self, columns: Floats) -> Floats:
        cells = columns[self.outcomes :][: len(self.reference)]
        return cells.transpose(2, 0, 1) - self.reference[:, None]

    def terms(self, block: Block, columns: Floats) -> Floats:
        """Like `Sample.given`, had the block's outcomes and interventions been these."""
        factors = block.factors.copy()
        self._fill(factors, block.grid, columns, self.moving)
        factors *= self.given(columns)[:, :, None]
        return factors

    def sample(self, grid: Grid, covariates: Covariates, outcome: int) -> Sample:
        given, surprises, factors = self.read(grid)
        terms, instruments = given[:, :, None] * factors, surprises[:, :, None] * factors
        for modifier, span in (pair for pair in self.moving if not pair[0].lag):
            # A dose's curve is not known before its period, so it has a surprise of its own.
            k = modifier.column - self.outcomes
            doses = (given - surprises)[:, k] + self.typical_surprises[k, :, None, None]
            expected = sum(dose * modifier.of(dose) for dose in doses) / len(doses)
            left = terms[:, k, 1:][:, span] - np.swapaxes(expected, 0, 1)
            instruments[:, k, 1:][:, span] = left * (surprises[:, k, None] != 0)
        series = covariates.series(grid, grid.values[[outcome]], grid.seen[[outcome]])
        return Sample(series, terms, instruments)

    def _fill(
        self,
        factors: Floats,
        grid: Grid,
        columns: Floats,
        modifiers: Iterable[tuple[Modifier, slice]],
    ) -> None:
        """A dose modifies only its own response."""
        for modifier, span in modifiers:
            features = modifier.of(modifier.read(grid, columns).T).swapaxes(0, 1)[:, None]
            k = modifier.column - self.outcomes
            if not modifier.lag and 0 <= k < len(self.reference):
                features = features * np.eye(len(self.reference))[k, :, None, None]
            factors[:, :, 1:][:, :, span] = features


def _reversal_rate(pilot: Grid, column: int) -> float:
    """The changes in its rarer direction over those in the other."""
    steps = np.diff(pilot.filled[column], axis=0)
    counts = np.count_nonzero([steps > 0, steps < 0], axis=1) @ pilot.weights
    return float((counts.min() + 1) / (counts.max() + 1))
