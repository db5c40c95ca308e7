"""A bounded sample of a large table, for the work that needs no more: curvatures and searching."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from elsewise.arrays import Integers, Keys
from elsewise.blocks import Blocks
from elsewise.keys import uniform
from elsewise.repeats import Repeats, identities, many_alike, numbered_keys
from elsewise.rows import Rows
from elsewise.supports import SupportTable

_LEAST_ROWS = 2**15
_ROWS_A_COLUMN = 100
_RAREST_SEEN = 200  # How often the rarest yes or no should occur in the sample.


def pilot_share(supports: SupportTable, units: int) -> float:
    """The share of units to sample, or 1 if sampling would save little."""
    low, high = supports.ends[supports.binary].T
    rarest = (np.minimum(-low, high) / (high - low)).min(initial=1)
    rows = max(_LEAST_ROWS, _ROWS_A_COLUMN * len(supports), _RAREST_SEEN / max(rarest, 1e-12))
    return rows / units if 2 * rows < units else 1.0


def draw_pilot(blocks: Blocks[Rows], share: float) -> Rows:
    """Rows chosen by their keys, and in their order, so that how the table is cut does not matter.

    Rows that are alike would be all in or all out, so each gets its share of copies instead.
    """
    alike = many_alike(blocks)
    if not alike or (repeats := Repeats.find(blocks)) is None:
        rows = _joined(blocks.map(_chosen, share, alike).collect())
        return _reordered(rows, np.argsort(rows.keys))
    copies = (repeats.counts * share + uniform(repeats.keys)).astype(np.int64)
    rows = blocks.sum(_Examples.of, repeats.keys[copies > 0]).rows
    return _reordered(rows, np.repeat(np.arange(len(rows)), copies[copies > 0]))


@dataclass(frozen=True)
class _Examples:
    """One row of each identity, in their order."""

    rows: Rows

    @classmethod
    def of(cls, rows: Rows, wanted: Keys) -> _Examples:
        keys, first = np.unique(identities(rows), return_index=True)
        return cls(_reordered(rows, first[np.isin(keys, wanted, assume_unique=True)]))

    def __add__(self, other: _Examples) -> _Examples:
        rows = _joined([self.rows, other.rows])
        return _Examples(_reordered(rows, np.unique(identities(rows), return_index=True)[1]))


def _chosen(rows: Rows, share: float, alike: bool) -> Rows:
    keys = numbered_keys(rows) if alike else rows.keys
    return rows.take(keys * np.uint64(0xD6E8FEB86659FD93) < np.uint64(share * 2**64))


def _joined(parts: list[Rows]) -> Rows:
    x, keys = np.hstack([part.x.T for part in parts]).T, np.concatenate([p.keys for p in parts])
    if all(part.weights is None for part in parts):
        return Rows(x, keys)
    weights = [np.ones_like(part.x) if part.weights is None else part.weights for part in parts]
    return Rows(x, keys, np.hstack([each.T for each in weights]).T)


def _reordered(rows: Rows, order: Integers) -> Rows:
    weights = None if rows.weights is None else rows.weights.T.take(order, axis=1).T
    return Rows(rows.x.T.take(order, axis=1).T, rows.keys[order], weights)
