"""The question behind an effect: two plans, the cells to compare them on, and groups of those.

Arrays of cells are (periods, units). An axis along which all cells are alike may have length 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elsewise.base.arrays import Booleans, Floats, Integers, sum_by
from elsewise.base.intervals import critical_value
from elsewise.data.grid import Grid, from_first
from elsewise.data.plans import Plan

_SAME = 1e-6  # In standard deviations: plans this close are the same plan.


@dataclass(frozen=True)
class Grouping:
    """`label(exposed, rows)` puts each cell that counts in a group from 0 to `size` − 1.

    `exposed` is true from the first period in which a unit's plans differ, and `rows` are the
    cells' rows in the table. The sites of one-row units stand for periods.
    """

    size: int
    label: Callable[[Booleans, Integers], Integers]


def by_period(exposed: Booleans, _: Integers) -> Integers:
    return np.arange(len(exposed))[:, None]


def by_exposure(exposed: Booleans, rows: Integers) -> Integers:
    return np.maximum(by_period(exposed, rows) - exposed.argmax(axis=0), 0)


def _together(*_: object) -> Integers:
    return np.zeros((1, 1), np.int64)


OVERALL = Grouping(1, _together)


@dataclass(frozen=True)
class Contrast:
    """The mean of some outcome columns under the first plan, less that under the second."""

    first: Plan
    second: Plan
    outcomes: tuple[int, ...]
    """Model columns: one in a panel, or the sites of a group."""
    chosen: NDArray[Any] | None = None
    """The units to average over, if not all: a panel's by their keys, and others by a mask."""
    sums: list[Any] = field(default_factory=list, init=False)
    """Where an engine may keep what serves every grouping of these units."""

    @property
    def changed(self) -> set[int]:
        return self.first.changed | self.second.changed

    def on(self, grid: Grid, lags: int, grouping: Grouping = OVERALL) -> ComparedCells:
        if self.chosen is not None:
            grid = grid.take(np.flatnonzero(np.isin(grid.keys, self.chosen)))
        first, second = self.first.cells(grid), self.second.cells(grid)
        begun = narrowed(self.first.begun(grid, lags))
        changes, differ = {}, np.zeros((grid.periods, 1), bool)
        for c in sorted(self.changed):
            changes[c] = (first.get(c, grid.filled[c]) - second.get(c, grid.filled[c])) * begun
            differ = differ | (np.abs(changes[c]) > _SAME)
        exposed = from_first(differ)
        counted = exposed & narrowed(grid.rows >= 0) & narrowed(grid.included)
        labels = grouping.label(exposed, grid.rows)
        return ComparedCells(grid, changes, counted, labels, grouping.size)


@dataclass(frozen=True)
class ComparedCells:
    """A contrast on the chosen units of one block of a panel."""

    grid: Grid
    changes: dict[int, Floats]
    """The first plan less the second, in each model column that either sets."""
    counted: Booleans
    """Each unit's rows from the first in which its plans differ, unless it is an outlier."""
    labels: Integers
    groups: int

    def total(self, cells: NDArray[Any]) -> Floats:
        """(periods, ..., units) cells as (groups, ..., units) sums of those that count."""
        between = tuple(range(1, cells.ndim - 1))
        cells = cells * np.expand_dims(self.counted, between)
        if self.groups == 1:
            return cells.sum(axis=0, keepdims=True)
        if self.labels.shape == (len(cells), 1):
            totals = np.zeros((self.groups, *cells.shape[1:]))
            for label, period in zip(self.labels[:, 0], cells, strict=True):
                totals[label] += period
            return totals
        labels, cells = np.broadcast_arrays(np.expand_dims(self.labels, between), cells)
        size = cells[0].size
        places = labels.reshape(len(cells), size) * size + np.arange(size)
        totals = sum_by(places.ravel(), cells.ravel(), self.groups * size)
        return totals.reshape(self.groups, *cells.shape[1:])


@dataclass(frozen=True)
class Averages:
    """Mean effects in the outcome's own units, for the `groups` that have any cell."""

    groups: Integers
    counts: Floats
    """How many rows each averages."""
    estimates: Floats
    variances: Floats
    freedom: Floats | float = math.inf
    shared: Floats | float = 0.0
    """The part of `variances` that is due to the shared parameters."""
    alternatives: tuple[Averages, ...] = ()
    """By other fits that the data cannot rule out, with a variance of NaN where one cannot say."""

    @property
    def errors(self) -> Floats:
        fits = self, *self.alternatives
        squares = [fit.variances + (fit.estimates - self.estimates) ** 2 for fit in fits]
        return np.sqrt(np.nanmean(squares, axis=0))

    def interval(self, tail: float = 0.025) -> tuple[Floats, Floats]:
        """It spans that of every fit."""
        critical = np.vectorize(critical_value, otypes=[float])(tail, self.freedom)
        reach = critical * np.sqrt(self.variances)
        lower, upper = self.estimates - reach, self.estimates + reach
        for low, high in (fit.interval(tail) for fit in self.alternatives):
            lower, upper = np.fmin(lower, low), np.fmax(upper, high)
        return lower, upper


NO_AVERAGES = Averages(np.empty(0, np.int64), *np.empty((3, 0)))


def narrowed(cells: Booleans) -> Booleans:
    """Just the first unit's, if all have the same."""
    return cells[..., :1] if np.array_equal(cells.all(axis=-1), cells.any(axis=-1)) else cells
