"""Samples of units that are the same for any order or partition of the table.

One rule draws them all. A key gives a uniform number u, and whatever has that key and is due m
copies in expectation gets ⌈m − u⌉. A unit with the chance m ≤ 1 is so drawn if u < m.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Floats, Keys
from elsewise.base.keys import mix
from elsewise.data.blocks import Block, Blocks
from elsewise.data.grid import Grid
from elsewise.data.repeats import count_buckets, many_alike
from elsewise.data.rows import Rows

_NOTICEABLE_COPIES = 4  # In the sample. A row that is due fewer may be left all in or all out.


def draw_units(
    grids: Blocks[Grid], share: float, chances: Callable[[Grid], Floats] | None = None
) -> Grid:
    """About a `share` of a panel's included units, in the order of their keys.

    `chances` may give some units a higher chance than that, and they weigh less to make up.
    """
    return Grid.join(grids.sum(_drawn_units, min(share, 1), chances))


def thinned(grid: Grid, share: float) -> Grid:
    """About a `share` of a block's units, weighted to stand for them all."""
    (sample,) = _drawn_units(grid, share, None)
    return replace(sample, sampling_weights=sample.sampling_weights / share)


def draw_rows(
    blocks: Blocks[Block], read: Callable[[Block], Rows], share: float, units: int
) -> Rows:
    """About a `share` of the rows of `units` units, in an order that their keys decide.

    Rows that are alike would be all in or all out, so each gets its share of copies instead.
    """
    if share >= 1 or not _has_copies(blocks.sum(_count_buckets, read), share):
        rows = Rows.join(blocks.sum(_drawn_rows, read, share))
        return rows.take(np.argsort(rows.keys))
    room = math.ceil(2 * units * share * (1 - math.log(share)))
    pooled = blocks.sum(_Pooled.of, read, blocks.sum(_Claims.of, read, share, room).candidates())
    rows, sizes = pooled.rows, pooled.rows.sizes
    assert rows.weights is not None
    weights = rows.weights / sizes[:, None]
    copies = np.ceil(sizes * share - _uniform(pooled.identities)).astype(np.int64)
    rows = Rows(rows.x, rows.keys, None if (weights[copies > 0] == 1).all() else weights)
    return rows.take(np.repeat(np.arange(len(rows)), copies))


def _uniform(keys: Keys) -> Floats:
    return ((keys >> 11) + 0.5) * 2.0**-53


def _drawn_units(grid: Grid, share: float, chances: Callable[[Grid], Floats] | None) -> list[Grid]:
    chance = np.clip(np.zeros(grid.units) if chances is None else chances(grid), share, 1)
    drawn = np.flatnonzero((_uniform(grid.keys) <= chance) & grid.included)
    sample = grid.take(drawn)
    return [replace(sample, sampling_weights=sample.sampling_weights * share / chance[drawn])]


def _drawn_rows(block: Block, read: Callable[[Block], Rows], share: float) -> list[Rows]:
    rows = read(block)
    # Mixed first, since the stand-ins for one incomplete row have consecutive keys.
    return [rows if share >= 1 else rows.take(_uniform(mix(rows.keys)) < share)]


def _count_buckets(block: Block, read: Callable[[Block], Rows]) -> Floats:
    rows = read(block)
    return count_buckets(rows.keys, rows.sizes)


def _has_copies(buckets: Floats, share: float) -> bool:
    """Whether many rows repeat, or one repeats often."""
    usual = buckets.mean()
    by_chance = 6 * (math.sqrt(usual) + 1)
    return many_alike(buckets) or buckets.max() - usual > max(by_chance, _NOTICEABLE_COPIES / share)


@dataclass(frozen=True)
class _Claims:
    """Finds the rows that are due a copy, in bounded memory, by Misra and Gries's summary.

    A row of n units, whose key gives it the uniform number u, is due one if n × share > u. So
    each unit claims share / u, and a row needs 1 in all. Past `room` rows, the same amount is
    taken from every claim. Capped at 1, a unit's mean claim is share × (1 − log share), and with
    room for twice the total of those, what any row has `lost` stays under about a half.
    """

    identities: Keys
    claims: Floats
    room: int
    lost: float

    @classmethod
    def of(cls, block: Block, read: Callable[[Block], Rows], share: float, room: int) -> _Claims:
        identities = _identities(rows := read(block))
        return cls._merged(identities, rows.sizes * share / _uniform(identities), room, 0)

    @classmethod
    def _merged(cls, identities: Keys, claims: Floats, room: int, lost: float) -> _Claims:
        identities, owner = np.unique(identities, return_inverse=True)
        claims = np.bincount(owner, claims).astype(float)
        cut = np.partition(claims, -room - 1)[-room - 1] if len(claims) > room else 0.0
        return cls(identities[claims > cut], claims[claims > cut] - cut, room, lost + cut)

    def __add__(self, other: _Claims) -> _Claims:
        identities = np.concatenate([self.identities, other.identities])
        claims = np.concatenate([self.claims, other.claims])
        return self._merged(identities, claims, self.room, self.lost + other.lost)

    def candidates(self) -> Keys:
        """Every row that is due a copy, and some others, which depend on how the table is cut."""
        return self.identities[self.claims + self.lost > 1 - 1e-9]


@dataclass(frozen=True)
class _Pooled:
    """One row of each identity, in their order, with the weights of all its copies added up."""

    identities: Keys
    rows: Rows

    @classmethod
    def of(cls, block: Block, read: Callable[[Block], Rows], wanted: Keys) -> _Pooled:
        identities = _identities(rows := read(block))
        kept = np.isin(identities, wanted)
        return cls._merged(identities[kept], rows.take(kept))

    @classmethod
    def _merged(cls, identities: Keys, rows: Rows) -> _Pooled:
        order = np.argsort(identities)
        identities, starts = np.unique(identities[order], return_index=True)
        rows = rows.take(order)
        # Keys round the values, so rows that share one may differ a little.
        x = np.minimum.reduceat(rows.x, starts)
        return cls(
            identities, Rows(x, rows.keys[starts], np.add.reduceat(rows.cell_weights, starts))
        )

    def __add__(self, other: _Pooled) -> _Pooled:
        identities = np.concatenate([self.identities, other.identities])
        return self._merged(identities, Rows.join([self.rows, other.rows]))


def _identities(rows: Rows) -> Keys:
    """Rows may be several draws of one unit, which share its key but are not the same."""
    drawn = _core.hash_rows(rows.x)
    return mix(np.where(drawn == rows.keys, drawn, mix(rows.keys) + drawn))
