"""Tables completed by draws, on which the ordinary loss is an average over the missing cells."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from elsewise.arrays import Floats, Integers
from elsewise.blocks import Blocks
from elsewise.design import Design
from elsewise.posterior import Doubt, Posterior
from elsewise.rows import Rows

_BUCKETS = 2**16
_MOST_REPLICAS = 2**14


@dataclass(frozen=True)
class Gaps:
    """A block's whole rows, and stand-ins for the rest, each worth `shares` of a unit.

    Equal rows have equal keys, so their draws would all err alike. They are pooled, and then given
    about as many stand-ins as the whole table has of them, whichever blocks they lie in.
    """

    whole: Rows
    partial: Rows
    shares: Floats

    @classmethod
    def of(cls, rows: Rows, replicas: Integers) -> Gaps:
        lacking = np.isnan(rows.x).any(axis=1)
        keys, first, counts = np.unique(rows.keys[lacking], return_index=True, return_counts=True)
        many = replicas[_bucket(keys)]
        source = np.repeat(np.flatnonzero(lacking)[first], many)
        number = np.arange(len(source)) - np.repeat(np.cumsum(many) - many, many)
        x = np.asfortranarray(rows.x[source])
        weights = ~np.isnan(x) * (1.0 if rows.weights is None else rows.weights[source])
        partial = Rows(x, rows.keys[source] + number.astype(np.uint64), np.asfortranarray(weights))
        return cls(rows.take(~lacking), partial, np.repeat(counts / many, many))

    def with_doubt(self, posterior: Posterior) -> Gaps:
        return replace(self, partial=replace(self.partial, doubt=posterior.doubt(self.partial)))

    def doubt(self, posterior: Posterior) -> Doubt:
        """Under a posterior near the one that set the lengths of the chains."""
        assert self.partial.doubt is not None
        return replace(self.partial.doubt, posterior=posterior)

    def completed(self, posterior: Posterior, copies: int, worth: float = 1.0) -> Rows:
        """Each unit has the weight `worth` in all, and a missing cell's own conditional none."""
        whole, partial = self.whole, self.partial
        x = np.hstack([whole.x.T, *(draw.T for draw in self.doubt(posterior).draws(copies))]).T
        weights = np.empty_like(x, order="F")
        weights[: len(whole)] = worth if whole.weights is None else worth * whole.weights
        each = partial.weights * (self.shares * worth / copies)[:, None]
        weights[len(whole) :] = np.tile(each, (copies, 1))
        return Rows(
            np.asfortranarray(x), np.concatenate([whole.keys, *[partial.keys] * copies]), weights
        )


def find_gaps(design: Design) -> Blocks[Gaps]:
    counts = design.rows.sum(_count_partial_rows)
    # A bucket also holds unrelated rows, about as many as the typical one does.
    crowd = np.median(counts)
    replicas = (counts - crowd - 5 * np.sqrt(crowd)).clip(1, _MOST_REPLICAS).astype(np.int64)
    return design.rows.map(Gaps.of, replicas)


def _bucket(keys: np.ndarray) -> Integers:
    return (keys % _BUCKETS).astype(np.int64)


def _count_partial_rows(rows: Rows) -> Integers:
    return np.bincount(_bucket(rows.keys[np.isnan(rows.x).any(axis=1)]), minlength=_BUCKETS)
