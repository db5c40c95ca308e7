"""The question behind an effect: two plans, the cells to compare them on, and groups of those.

Arrays of cells are (periods, units). An axis along which all cells are alike may have length 1.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from elsewise.base.arrays import Booleans, Floats, Integers, sum_by
from elsewise.base.intervals import critical_value
from elsewise.base.progress import advance
from elsewise.data.grid import Grid, from_first
from elsewise.data.plans import Plan
from elsewise.data.rows import Rows

_SAME = 1e-6  # In standard deviations: plans this close are the same plan.
_PIECE_CELLS = 2**20

Label: TypeAlias = Callable[[Booleans, Integers], Integers]


@dataclass(frozen=True)
class Grouping:
    """`label(exposed, rows)` puts each cell that counts in a group from 0 to `size` − 1.

    `exposed` is true from the first period in which a unit's plans differ, and `rows` are the
    cells' rows in the table. The sites of one-row units stand for periods.
    """

    size: int
    label: Label


def by_period(exposed: Booleans, _: Integers) -> Integers:
    return np.arange(len(exposed))[:, None]


def by_exposure(exposed: Booleans, rows: Integers) -> Integers:
    return np.maximum(by_period(exposed, rows) - exposed.argmax(axis=0), 0)


def by_cohort(exposed: Booleans, _: Integers) -> Integers:
    return exposed.argmax(axis=0)[None]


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
    until: int | None = None
    """In a panel, the last period that counts, if that is not the last of all."""
    cells_of: tuple[Plan, Plan] | None = None
    """Two other plans, if the cells to average are those of their contrast."""
    sums: list[Any] = field(default_factory=list, init=False)
    """Where an engine may keep what serves every grouping of these units."""

    @property
    def changed(self) -> set[int]:
        return self.first.changed | self.second.changed

    def last(self, grid: Grid) -> int:
        return grid.periods - 1 if self.until is None else self.until

    def on(self, grid: Grid, lags: int, grouping: Grouping = OVERALL) -> ComparedCells:
        if self.chosen is not None:
            grid = grid.take(np.flatnonzero(np.isin(grid.keys, self.chosen)))
        changes = _changes(self.first, self.second, grid, lags)
        differ = np.zeros((grid.periods, 1), bool)
        for change in (_changes(*self.cells_of, grid, lags) if self.cells_of else changes).values():
            differ = differ | (np.abs(change) > _SAME)
        for plan in self.cells_of or (self.first, self.second):
            if plan.rules:  # Where a rule first differs depends on the noise, so all cells count.
                differ = differ | plan.ruled(grid, lags)
        exposed = from_first(differ)
        exposed[self.last(grid) + 1 :] = False
        counted, labels = exposed & narrowed(grid.rows >= 0), grouping.label(exposed, grid.rows)
        cells = ComparedCells(grid, changes, counted, labels, grouping.size, {}, exposed)
        cells = cells.without("whose unit has a weight of zero", grid.sampling_weights == 0)
        return cells.without("whose unit is an outlier", ~grid.included)

    def among(self, rows: Rows) -> Iterator[tuple[Integers, Rows, Floats, Floats]]:
        """The one-row units that count, in pieces: positions, rows, and rows under each plan."""
        for piece in rows.pieces(_PIECE_CELLS // rows.x.shape[1]):
            first, second = self.first.apply(piece), self.second.apply(piece)
            ends = [p.apply(piece) for p in self.cells_of] if self.cells_of else [first, second]
            positions = np.arange(len(piece)) + piece.first_row
            kept = np.abs(ends[0] - ends[1]).max(axis=1) > 1e-12
            if self.chosen is not None:
                kept &= self.chosen[positions]
            if kept.all():
                yield positions, piece, first, second
            elif kept.any():
                yield positions[kept], piece.take(kept), first[kept], second[kept]
            advance()


def _changes(first: Plan, second: Plan, grid: Grid, lags: int) -> dict[int, Floats]:
    one, other, begun = first.cells(grid), second.cells(grid), narrowed(first.begun(grid, lags))
    return {
        c: (one.get(c, grid.filled[c]) - other.get(c, grid.filled[c])) * begun
        for c in sorted(first.changed | second.changed)
    }


@dataclass(frozen=True)
class ComparedCells:
    """A contrast on the chosen units of one block of a panel."""

    grid: Grid
    changes: dict[int, Floats]
    """The first plan less the second, in each model column that either sets."""
    counted: Booleans
    """Each unit's rows from the first in which its plans differ, but for those left out."""
    labels: Integers
    groups: int
    left_out: Mapping[str, Booleans]
    """The rows that would have counted, by the reason that they do not."""
    exposed: Booleans
    """Each unit's periods from the first in which its plans differ, rows or not."""

    def without(self, reason: str, cells: Booleans) -> ComparedCells:
        """Leaves out rows on which the data says nothing. `reason` reads on from "12 rows"."""
        if not cells.any() or not (lost := self.counted & cells).any():
            return self
        left_out = {**self.left_out, reason: np.broadcast_to(lost, self.grid.rows.shape)}
        return replace(self, counted=self.counted & ~lost, left_out=left_out)

    @property
    def omitted(self) -> Counter[str]:
        """How many rows are left out for each reason."""
        return Counter({reason: int(lost.sum()) for reason, lost in self.left_out.items()})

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
    """How many rows each averages, by weight."""
    estimates: Floats
    variances: Floats
    freedom: Floats | float = math.inf
    shared: Floats | float = 0.0
    """The part of `variances` that is due to the shared parameters."""
    alternatives: tuple[Averages, ...] = ()
    """By other fits that the data cannot rule out, with a variance of NaN where one cannot say."""
    left_out: Mapping[str, int] = field(default_factory=dict)
    """How many rows no group averages, by reason."""
    baseline: tuple[Floats, Floats, Floats] | None = None
    """Where rows do not show it: the second plan's mean, its variance, and its covariance with
    `estimates`."""

    @property
    def errors(self) -> Floats:
        if not self.alternatives:
            return np.sqrt(self.variances)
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

    def describe_left_out(self) -> str:
        """Empty if no row is."""
        parts = (f"{n} row{'s' * (n > 1)} {why}" for why, n in sorted(self.left_out.items()))
        return f"Left out: {'; '.join(parts)}." if self.left_out else ""


NO_AVERAGES = Averages(np.empty(0, np.int64), *np.empty((3, 0)))


def narrowed(cells: Booleans) -> Booleans:
    """Just the first unit's, if all have the same."""
    return cells[..., :1] if np.array_equal(cells.all(axis=-1), cells.any(axis=-1)) else cells
