"""The periods that each unit of a block spans, so that work follows the rows that exist."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from elsewise.base.arrays import Booleans, Integers
from elsewise.data.grid import count_along_periods, from_first

_WORTH_SORTING = 0.75  # Of the cells in the longest span. Sorted units cost more to read.
_SORTED_TOGETHER = 32  # Units for each period: enough to find their like, and to stay in cache.
_BAND = 64  # Units.
_BAND_OVERHEAD = 2048  # The cells that take about as long as one more band does.


@dataclass(frozen=True)
class Spans:
    ends: NDArray[np.int32]
    """(2, units): a unit's first period, and the one after its last."""
    order: Integers | None = None
    """The units with like spans side by side, if they differ enough for that to pay."""

    @classmethod
    def of(cls, cells: Booleans, entry: Integers | None = None) -> Spans:
        """Of (periods, units) cells, and from no later than each unit's `entry`."""
        periods, units = cells.shape
        last = count_along_periods(from_first(cells[::-1]))
        first = periods - count_along_periods(from_first(cells))
        ends = np.array([first if entry is None else np.minimum(first, entry), last], np.int32)
        longest = last.max(initial=0) - ends[0].min(initial=periods)
        if (last - ends[0]).clip(0).sum() >= _WORTH_SORTING * longest * units:
            return cls(ends)
        # Short units go by their start, so that a long one joins its like and not its neighbours.
        doublings = np.frexp((last - ends[0]).clip(0))[1]
        near = np.arange(units) // (_SORTED_TOGETHER * periods)
        keys = (key.astype(np.min_scalar_type(key.max())) for key in (*ends[::-1], doublings, near))
        return cls(ends, np.lexsort(tuple(keys)))

    def pieces(
        self, split: Callable[[int, int], Iterable[slice]]
    ) -> Iterator[tuple[Integers | slice, slice]]:
        """`bands`, or one of all units if they have no order, each `split` by its two sizes."""
        if self.order is None:
            periods = slice(0, int(self.ends[1].max(initial=1)))
            yield from ((units, periods) for units in split(self.ends.shape[1], periods.stop))
            return
        for members, span in (each for each in self.bands() if each[1].start < each[1].stop):
            for piece in split(len(members), span.stop - span.start):
                yield members[piece], span

    def bands(self) -> Iterator[tuple[Integers, slice]]:
        """Sets of units, each with the periods that it spans."""
        assert self.order is not None
        starts = np.arange(0, len(self.order), _BAND)
        begins, ends = self.ends[:, self.order]
        begins, ends = np.minimum.reduceat(begins, starts), np.maximum.reduceat(ends, starts)
        first, begin, end = 0, begins[0], ends[0]
        for start, low, high in zip(starts[1:], begins[1:], ends[1:], strict=True):
            apart = (start - first) * (end - begin) + _BAND * (high - low) + _BAND_OVERHEAD
            if (start - first + _BAND) * (max(end, high) - min(begin, low)) > apart:
                yield self.order[first:start], slice(begin, end)
                first, begin, end = start, low, high
            begin, end = min(begin, low), max(end, high)
        yield self.order[first:], slice(begin, end)
