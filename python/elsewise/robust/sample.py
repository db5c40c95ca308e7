"""A bounded sample of distinct rows, the same for any order or partition of the table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Keys
from elsewise.base.keys import mix
from elsewise.data.blocks import Block, Blocks
from elsewise.data.rows import Rows
from elsewise.data.sampling import draw_rows

LEAST_COPIES = 8  # A resampled table repeats rows too, but hardly ever this often.
_FEW_NEIGHBOURS = 0.05  # As a share of a row's copies, and of all the other rows.
_CELLS = 2**21
_LEAST_ROWS, _MOST_ROWS = 4_000, 50_000


@dataclass(frozen=True)
class Sample:
    """Distinct rows in the order of their keys. Row i stands for `counts[i]` units."""

    values: Floats
    keys: Keys
    counts: Floats

    @classmethod
    def draw(
        cls, blocks: Blocks[Block], read: Callable[[Block], Floats], units: int, columns: int
    ) -> Sample:
        """Every row of a small table. Of a large one, a share, and every much repeated row."""
        share = float(np.clip(_CELLS // columns, _LEAST_ROWS, _MOST_ROWS)) / units
        rows = draw_rows(blocks, partial(_keyed, read=read), share, units)
        return cls.merged(rows.x, rows.keys)

    @classmethod
    def merged(cls, values: Floats, keys: Keys) -> Sample:
        distinct, first, counts = np.unique(keys, return_index=True, return_counts=True)
        return cls(np.ascontiguousarray(values[first]), distinct, counts.astype(float))

    def pasted(self) -> Booleans:
        """Which rows are much repeated, though hardly any other is just one value away.

        A row that repeats because its values are common has such neighbours.
        """
        counts = self.counts
        if not (repeated := counts >= LEAST_COPIES * np.median(counts)).any():
            return repeated
        columns = np.nan_to_num(self.values.T + 0.0, nan=np.inf).view(np.uint64)
        cells = mix(mix(columns) + np.arange(len(columns), dtype=np.uint64)[:, None])
        neighbours = np.zeros(len(counts))
        for others, seen in zip(cells.sum(axis=0) - cells, ~np.isnan(self.values.T), strict=True):
            _, kinds = np.unique(others, return_inverse=True)
            neighbours += seen * (np.bincount(kinds, counts * seen)[kinds] - counts)
        return repeated & (neighbours < _FEW_NEIGHBOURS * np.minimum(counts, counts.sum() - counts))

    def take(self, kept: Booleans) -> Sample:
        return Sample(self.values[kept], self.keys[kept], self.counts[kept])


def exact_keys(values: Floats) -> Keys:
    """Hashes that tell rows apart at any scale, which a wild value would otherwise set."""
    fractions, exponents = np.frexp(values)
    # The hash rounds to a multiple of 2⁻¹², so this keeps 32 bits of each number.
    return _core.hash_rows(fractions * 2**20 + exponents * 2.0**22)


def _keyed(block: Block, read: Callable[[Block], Floats]) -> Rows:
    values = read(block)
    return Rows(values, exact_keys(values))
