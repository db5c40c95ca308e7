"""How often each row occurs in the whole table, wherever its copies lie."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Floats, Integers, Keys
from elsewise.data.blocks import Blocks
from elsewise.data.rows import Rows

MOST_DISTINCT_ROWS = 2**18
BUCKETS = 2**16


@dataclass(frozen=True)
class Repeats:
    """The keys of some distinct rows, in order, and their counts; or none if too many."""

    keys: Keys
    counts: Integers
    overflowed: bool = False

    def count(self, keys: Keys) -> Integers:
        """Zero for a key that is not among these."""
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return self.counts[places] * (self.keys[places] == keys)

    def __add__(self, other: Repeats) -> Repeats:
        if self.overflowed or other.overflowed:
            return _TOO_MANY
        keys, owner = np.unique(np.concatenate([self.keys, other.keys]), return_inverse=True)
        counts = np.bincount(owner, np.concatenate([self.counts, other.counts]))
        return _bounded(keys, counts.astype(np.int64))


_TOO_MANY = Repeats(np.empty(0, np.uint64), np.empty(0, np.int64), overflowed=True)


def find_repeats(blocks: Blocks[Rows]) -> Iterator[Repeats]:
    """The rows that have copies, in batches of bounded size, each of which takes a pass.

    Among more than `MOST_DISTINCT_ROWS`, a few copies matter too little to be looked for.
    """
    waiting = [(0, 1)]
    while waiting:
        remainder, modulus = waiting.pop()
        found = blocks.sum(_repeats, remainder, modulus)
        if (copied := found.counts > 1).any():
            yield Repeats(found.keys[copied], found.counts[copied])
        elif found.overflowed and (modulus > 1 or many_alike(blocks.sum(_units_by_bucket))):
            waiting += [(remainder, 2 * modulus), (remainder + modulus, 2 * modulus)]


def bucket(keys: Keys, buckets: int = BUCKETS) -> Integers:
    return (keys % buckets).astype(np.int64)


def count_buckets(keys: Keys, sizes: Floats | None = None, buckets: int = BUCKETS) -> Floats:
    """Units by their keys' low bits: a sum of fixed size, in which a much repeated row shows."""
    return np.bincount(bucket(keys, buckets), sizes, buckets).astype(float, copy=False)


def many_alike(counts: Floats) -> bool:
    """Whether the units fall into buckets more unevenly than chance would have them."""
    return bool(counts.var() > 1.5 * counts.mean())


def _units_by_bucket(rows: Rows) -> Floats:
    return count_buckets(rows.keys, rows.sizes)


def _repeats(rows: Rows, remainder: int, modulus: int) -> Repeats:
    return _bounded(*np.unique(rows.keys[rows.keys % modulus == remainder], return_counts=True))


def _bounded(keys: Keys, counts: Integers) -> Repeats:
    return Repeats(keys, counts) if len(keys) <= MOST_DISTINCT_ROWS else _TOO_MANY
