"""A block of a panel: whole units, laid out by period."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers, Keys
from elsewise.base.caching import cached_property

_BY_UNIT = ("values", "rows", "ids", "keys", "sampling_weights", "included", "clusters", "strata")


@dataclass(frozen=True)
class Grid:
    """Every array has a last axis of units, and a lag is a shift along the axis of periods."""

    values: Floats
    """(model columns, periods, units), NaN where a cell or its whole row is missing."""
    rows: Integers
    """(periods, units): the row of the table, or −1 where there is none."""
    ids: NDArray[Any]
    keys: Keys
    """A hash of each id, which fixes the unit's random numbers."""
    sampling_weights: Floats
    """How many units of the population each stands for. A variance takes their squares."""
    included: Booleans
    """A unit that is not is left out of fits and averages, but still has answers of its own."""
    outcomes: int
    """How many of the leading columns are outcomes."""
    clusters: Keys | None = None
    """A hash of each unit's cluster. None if units are independent."""
    strata: Keys | None = None
    """(columns, units): a hash of each unit's label in each column of strata."""

    @property
    def periods(self) -> int:
        return len(self.rows)

    @property
    def units(self) -> int:
        return len(self.keys)

    @cached_property
    def weights(self) -> Floats:
        """Each unit's weight in a sum."""
        return self.sampling_weights * self.included

    @cached_property
    def seen(self) -> Booleans:
        return ~np.isnan(self.values)

    @cached_property
    def complete(self) -> bool:
        return bool(self.seen.all())

    @cached_property
    def entry(self) -> Integers:
        """Each unit's first period with a row."""
        if self.rows[0].min(initial=0) >= 0:
            return np.zeros(self.units, np.int64)
        return (self.rows >= 0).argmax(axis=0)

    @cached_property
    def origin(self) -> Integers:
        """Each unit's first period with an outcome, or with a row if it has no outcome."""
        observed = np.logical_or.reduce(self.seen[: self.outcomes])
        if observed[0].all():
            return np.zeros(self.units, np.int64)
        return np.where(observed.any(axis=0), observed, self.rows >= 0).argmax(axis=0)

    @cached_property
    def age(self) -> Integers:
        """(periods, units): periods since the unit's origin."""
        periods = np.arange(self.periods)[:, None]
        if self.origin.any():
            return periods - self.origin
        return np.broadcast_to(periods, self.rows.shape)

    @cached_property
    def carried(self) -> Floats:
        """`values`, with each gap holding the last value seen before it."""
        return self.values if self.complete else carry_forward(self.values)

    @cached_property
    def filled(self) -> Floats:
        """`carried`, with a unit's first value before that, and the mean if it has none."""
        return self.values if self.complete else _core.fill_gaps(self.values, backward=True)

    def zeroed(self, column: int) -> Floats:
        values = self.values[column]
        return values if self.complete else np.where(self.seen[column], values, 0.0)

    def running_mean(self, column: int) -> Floats:
        """Of the values up to and including each period; zero until there is one."""
        totals = self.zeroed(column).copy()
        for t in range(1, self.periods):  # Several times faster than `cumsum` down this axis.
            totals[t] += totals[t - 1]
        if self.complete:
            totals /= np.arange(1, self.periods + 1)[:, None]
        else:
            totals /= np.maximum(self.seen[column].cumsum(axis=0), 1)
        return totals

    def unit_mean(self, column: int) -> Floats:
        return self.zeroed(column).sum(axis=0) / np.maximum(self.seen[column].sum(axis=0), 1)

    def varies(self, column: int) -> Booleans:
        return varies(self.values[column])

    def direction(self, column: int) -> int:
        """1 if a column only ever rises, −1 if it only ever falls, and else 0."""
        steps = np.diff(self.filled[column], axis=0)
        return int((steps > 0).any()) - int((steps < 0).any())

    def rolled_to(self, last: int) -> Grid:
        """With a blank row wherever a unit has none, from its first to the period `last`.

        Such a row stands in the table where the unit's latest real one does.
        """
        later = 0, max(last + 1 - self.periods, 0)
        values = np.pad(self.values, ((0, 0), later, (0, 0)), constant_values=np.nan)
        rows = np.pad(self.rows, (later, (0, 0)), constant_values=-1)
        for t in range(1, last + 1):
            np.copyto(rows[t], rows[t - 1], where=rows[t] < 0)
        return replace(self, values=values, rows=rows)

    def anticipated(self, periods: int, columns: Integers) -> Grid:
        """With these columns changing so many periods sooner."""
        ahead = np.minimum(np.arange(self.periods) + periods, self.periods - 1)
        values = self.values.copy()
        values[columns] = np.where(self.seen[columns], self.filled[columns][:, ahead], np.nan)
        return replace(self, values=values)

    @property
    def _by_unit(self) -> list[str]:
        return [name for name in _BY_UNIT if getattr(self, name) is not None]

    def take(self, units: Integers) -> Grid:
        return replace(self, **{n: getattr(self, n).take(units, axis=-1) for n in self._by_unit})

    @staticmethod
    def join(grids: Sequence[Grid]) -> Grid:
        """The units in order of their keys, which does not depend on how they were split."""
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(grid, name) for grid in grids], axis=-1)
            for name in grids[0]._by_unit
        }
        return replace(grids[0], **arrays).take(np.argsort(arrays["keys"], kind="stable"))


def varies(cells: Floats) -> Booleans:
    """Whether each unit has more than one value among its (periods, units) cells."""
    return np.fmax.reduce(cells) > np.fmin.reduce(cells)


def count_along_units(cells: Booleans) -> Integers:
    """Many times as fast as a sum, which widens each cell to an integer."""
    return np.bitwise_count(np.packbits(cells, axis=-1)).sum(axis=-1, dtype=np.int64)


def count_along_periods(cells: Booleans) -> Integers:
    """Of (periods, units) cells. Several times as fast as a sum in wide integers."""
    return cells.view(np.uint8).sum(axis=0, dtype=np.min_scalar_type(len(cells))).astype(np.int64)


def from_first(cells: Booleans) -> Booleans:
    """(periods, units): true from each unit's first true cell on."""
    since = cells.copy()
    for t in range(1, len(since)):  # Several times as fast as NumPy's own scans down this axis.
        since[t] |= since[t - 1]
    return since


def total_before(cells: NDArray[Any]) -> NDArray[Any]:
    """Over earlier periods, which are the second axis from the end. Booleans are counted."""
    totals = np.zeros(cells.shape, np.promote_types(cells.dtype, np.int64))
    for t in range(1, cells.shape[-2]):  # Several times as fast as `cumsum` down this axis.
        np.add(totals[..., t - 1, :], cells[..., t - 1, :], out=totals[..., t, :])
    return totals


def carry_forward(values: Floats) -> Floats:
    """Replaces NaN by the last number before it, along the second axis from the end."""
    return _core.fill_gaps(values, backward=False)


def lagged(cells: NDArray[Any], lag: int) -> NDArray[Any]:
    """(periods, units) cells from `lag` periods earlier, with zeros or False before the first."""
    if not lag:
        return cells
    shifted = np.zeros(cells.shape, cells.dtype)
    shifted[lag:] = cells[:-lag]
    return shifted
