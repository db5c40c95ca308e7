"""How often each row occurs in the whole table, wherever its copies lie."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from elsewise import _core
from elsewise.arrays import Integers, Keys
from elsewise.blocks import Blocks
from elsewise.rows import Rows

MOST_DISTINCT_ROWS = 2**18
_BUCKETS = 4096


@dataclass(frozen=True)
class Repeats:
    """The `identities` of the distinct rows, in order, and their counts; or none if too many."""

    keys: Keys
    counts: Integers
    overflowed: bool = False

    @classmethod
    def find(cls, blocks: Blocks[Rows]) -> Repeats | None:
        """None if there are more than `MOST_DISTINCT_ROWS`."""
        repeats = blocks.sum(_repeats)
        return None if repeats.overflowed else repeats

    def count(self, keys: Keys) -> Integers:
        return self.counts[np.searchsorted(self.keys, keys)]

    def __add__(self, other: Repeats) -> Repeats:
        if self.overflowed or other.overflowed:
            return _TOO_MANY
        keys, owner = np.unique(np.concatenate([self.keys, other.keys]), return_inverse=True)
        counts = np.bincount(owner, np.concatenate([self.counts, other.counts]))
        return _bounded(keys, counts.astype(np.int64))


_TOO_MANY = Repeats(np.empty(0, np.uint64), np.empty(0, np.int64), overflowed=True)


def identities(rows: Rows) -> Keys:
    """Weighted rows may be several draws of one unit, which share its key but are not the same."""
    if rows.weights is None:
        return rows.keys
    return rows.keys + _core.hash_rows(np.hstack([rows.x, rows.weights - 1])) * _reweighed(rows)


def count_buckets(rows: Rows) -> Integers:
    """Keys by their low bits."""
    return np.bincount((rows.keys % _BUCKETS).astype(np.int64), minlength=_BUCKETS)


def many_alike(blocks: Blocks[Rows]) -> bool:
    """Whether the keys fall into buckets more unevenly than chance would have them."""
    buckets = blocks.sum(count_buckets)
    return bool(buckets.var() > 1.5 * buckets.mean())


def numbered_keys(rows: Rows) -> Keys:
    """Keys that tell copies apart by their place in the table, where counting them is too much."""
    return rows.keys + (np.arange(len(rows), dtype=np.uint64) + rows.first_row << np.uint64(32))


def _reweighed(rows: Rows) -> Keys:
    """A block whose weights are all one has none, so such rows must keep their plain keys."""
    assert rows.weights is not None
    return (rows.weights != 1).any(axis=1).astype(np.uint64)


def _repeats(rows: Rows) -> Repeats:
    return _bounded(*np.unique(identities(rows), return_counts=True))


def _bounded(keys: Keys, counts: Integers) -> Repeats:
    return Repeats(keys, counts) if len(keys) <= MOST_DISTINCT_ROWS else _TOO_MANY
