"""A bounded sample of a large table, for the work that needs no more: curvatures and searching."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Floats, Integers, Keys
from elsewise.base.keys import mix, uniform
from elsewise.data.blocks import Blocks
from elsewise.data.repeats import many_alike
from elsewise.data.rows import Rows
from elsewise.spec.families import SupportTable

_LEAST_ROWS = 2**15
_ROWS_A_COLUMN = 100
_RAREST_SEEN = 200  # How often the rarest yes or no should occur in the sample.


def pilot_share(supports: SupportTable, units: int) -> float:
    """The share of units to sample, or 1 if sampling would save little."""
    low, high = supports.ends[supports.binary].T
    rarest = (np.minimum(-low, high) / (high - low)).min(initial=1)
    rows = max(_LEAST_ROWS, _ROWS_A_COLUMN * len(supports), _RAREST_SEEN / max(rarest, 1e-12))
    return rows / units if 2 * rows < units else 1.0


def draw_pilot(blocks: Blocks[Rows], share: float, units: int) -> Rows:
    """Rows chosen by their keys, and in their order, so that how the table is cut does not matter.

    Rows that are alike would be all in or all out, so each gets its share of copies instead.
    """
    if not many_alike(blocks):
        rows = _joined(blocks.map(_chosen, share).collect())
        return _reordered(rows, np.argsort(rows.keys))
    room = math.ceil(2 * units * share * (1 - math.log(share)))
    pooled = blocks.sum(_Pooled.of, blocks.sum(_Claims.of, share, room).hopeful())
    rows, sizes = pooled.rows, pooled.rows.sizes
    assert rows.weights is not None
    weights = rows.weights / sizes[:, None]
    copies = (sizes * share + uniform(pooled.identities)).astype(np.int64)
    rows = Rows(rows.x, rows.keys, None if (weights[copies > 0] == 1).all() else weights)
    return _reordered(rows, np.repeat(np.arange(len(rows)), copies))


@dataclass(frozen=True)
class _Claims:
    """Finds the rows that are due a copy, in bounded memory, by Misra and Gries's summary.

    A row of n units, whose key gives it the uniform number u, is due one if n × share ≥ 1 − u. So
    each unit claims share / (1 − u), and a row needs 1 in all. Past `room` rows, the same amount is
    taken from every claim. Capped at 1, a unit's mean claim is share × (1 − log share), and with
    room for twice the total of those, what any row has `lost` stays under about a half.
    """

    identities: Keys
    claims: Floats
    room: int
    lost: float

    @classmethod
    def of(cls, rows: Rows, share: float, room: int) -> _Claims:
        identities = _identities(rows)
        return cls._merged(identities, rows.sizes * share / (1 - uniform(identities)), room, 0)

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

    def hopeful(self) -> Keys:
        """Every row that is due a copy, and some others, which depend on how the table is cut."""
        return self.identities[self.claims + self.lost > 1 - 1e-9]


@dataclass(frozen=True)
class _Pooled:
    """One row of each identity, in their order, with the weights of all its copies added up."""

    identities: Keys
    rows: Rows

    @classmethod
    def of(cls, rows: Rows, wanted: Keys) -> _Pooled:
        identities = _identities(rows)
        kept = np.isin(identities, wanted)
        return cls._merged(identities[kept], rows.take(kept))

    @classmethod
    def _merged(cls, identities: Keys, rows: Rows) -> _Pooled:
        order = np.argsort(identities)
        identities, starts = np.unique(identities[order], return_index=True)
        rows = _reordered(rows, order)
        weights = np.ones_like(rows.x) if rows.weights is None else rows.weights
        # Keys round the values, so rows that share one may differ a little.
        x = np.minimum.reduceat(rows.x, starts)
        return cls(identities, Rows(x, rows.keys[starts], np.add.reduceat(weights, starts)))

    def __add__(self, other: _Pooled) -> _Pooled:
        identities = np.concatenate([self.identities, other.identities])
        return self._merged(identities, _joined([self.rows, other.rows]))


def _identities(rows: Rows) -> Keys:
    """Rows may be several draws of one unit, which share its key but are not the same."""
    drawn = _core.hash_rows(rows.x)
    return np.where(drawn == rows.keys, drawn, mix(rows.keys) + drawn)


def _chosen(rows: Rows, share: float) -> Rows:
    return rows.take(rows.keys * np.uint64(0xD6E8FEB86659FD93) < np.uint64(share * 2**64))


def _joined(parts: list[Rows]) -> Rows:
    x, keys = np.hstack([part.x.T for part in parts]).T, np.concatenate([p.keys for p in parts])
    if all(part.weights is None for part in parts):
        return Rows(x, keys)
    weights = [np.ones_like(part.x) if part.weights is None else part.weights for part in parts]
    return Rows(x, keys, np.hstack([each.T for each in weights]).T)


def _reordered(rows: Rows, order: Integers) -> Rows:
    weights = None if rows.weights is None else rows.weights.T.take(order, axis=1).T
    return Rows(rows.x.T.take(order, axis=1).T, rows.keys[order], weights)
