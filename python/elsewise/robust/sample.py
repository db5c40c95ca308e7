"""A bounded sample of distinct rows, the same for any order or partition of the table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers, Keys
from elsewise.data.blocks import Block, Blocks

_CELLS = 2**21
_LEAST_ROWS, _MOST_ROWS = 4_000, 50_000
_BUCKETS = 2**16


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
        rate = min(float(np.clip(_CELLS // columns, _LEAST_ROWS, _MOST_ROWS)) / units, 1)
        chances = np.full(_BUCKETS, rate)
        if rate < 1:
            usual = units / _BUCKETS
            excess = blocks.sum(_count_buckets, read) - usual - 4 * np.sqrt(usual) - 2
            chances = np.minimum(rate * np.maximum(excess, 1), 1)
        drawn = blocks.sum(_draw, read, chances)
        return cls(drawn.values, drawn.keys, drawn.counts * rate / chances[_bucket(drawn.keys)])

    @classmethod
    def merged(cls, values: Floats, keys: Keys, counts: Floats) -> Sample:
        distinct, first, owner = np.unique(keys, return_index=True, return_inverse=True)
        return cls(values[first], distinct, np.bincount(owner, counts).astype(float))

    def __add__(self, other: Sample) -> Sample:
        return Sample.merged(
            np.vstack([self.values, other.values]),
            np.concatenate([self.keys, other.keys]),
            np.concatenate([self.counts, other.counts]),
        )

    def take(self, kept: Booleans) -> Sample:
        return Sample(self.values[kept], self.keys[kept], self.counts[kept])


def exact_keys(values: Floats) -> Keys:
    """Hashes that tell rows apart at any scale, which a wild value would otherwise set."""
    fractions, exponents = np.frexp(values)
    # The hash rounds to a multiple of 2⁻¹², so this keeps 32 bits of each number.
    return _core.hash_rows(fractions * 2**20 + exponents * 2.0**22)


def quantiles(values: Floats, counts: Floats, shares: Floats) -> Floats:
    """(shares, columns): in each column, the least value with that share at or below it."""
    found = np.zeros((len(shares), values.shape[1]))
    for t, column in enumerate(values.T):
        if (seen := ~np.isnan(column)).any():
            found[:, t] = np.quantile(
                column[seen], shares, weights=counts[seen], method="inverted_cdf"
            )
    return found


def _bucket(keys: Keys) -> Integers:
    return (keys % np.uint64(_BUCKETS)).astype(np.int64)


def _count_buckets(block: Block, read: Callable[[Block], Floats]) -> Integers:
    return np.bincount(_bucket(exact_keys(read(block))), minlength=_BUCKETS)


def _draw(block: Block, read: Callable[[Block], Floats], chances: Floats) -> Sample:
    values = read(block)
    keys = exact_keys(values)
    kept = (keys >> np.uint64(16)) * 2.0**-48 < chances[_bucket(keys)]
    return Sample.merged(values[kept], keys[kept], np.ones(kept.sum()))
