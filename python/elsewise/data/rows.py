"""A block of encoded units, one row each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Keys

if TYPE_CHECKING:
    from elsewise.graphical.posterior import Doubt


@dataclass(frozen=True)
class Rows:
    """`x` is column-major. `weights`, if any, multiply each cell's loss and are shaped like `x`.

    `keys` are hashes of the rows, which name their random streams and folds wherever they stand.
    `x` is NaN where missing, until a posterior puts expected values there and adds the `doubt`.
    """

    x: Floats
    keys: Keys
    weights: Floats | None = None
    first_row: int = 0
    doubt: Doubt | None = None

    @classmethod
    def of(cls, x: Floats, weights: Floats | None = None, first_row: int = 0) -> Rows:
        return cls(x, _core.hash_rows(x), weights, first_row)

    def __len__(self) -> int:
        return len(self.x)

    @property
    def sizes(self) -> Floats:
        """How many units each row stands for."""
        return np.ones(len(self)) if self.weights is None else self.weights.max(axis=1)

    def pieces(self, rows: int) -> Iterator[Rows]:
        """Views of at most `rows` rows, to bound the memory of results by row."""
        for start in range(0, len(self), max(rows, 1)):
            span = slice(start, start + max(rows, 1))
            weights = None if self.weights is None else self.weights[span]
            doubt = None if self.doubt is None else self.doubt[span]
            yield Rows(self.x[span], self.keys[span], weights, self.first_row + start, doubt)

    def take(self, kept: Booleans) -> Rows:
        """A copy of some rows, whose positions in the table are lost."""
        weights = None if self.weights is None else self.weights[kept]
        doubt = None if self.doubt is None else self.doubt[kept]
        return Rows(self.x.T.compress(kept, axis=1).T, self.keys[kept], weights, 0, doubt)

    def weighed(self, weights: Floats) -> Rows:
        """With each row's cells multiplied by its weight. Rows of weight zero are left out."""
        rows, weights = self if weights.all() else self.take(weights > 0), weights[weights > 0]
        if (weights == 1).all():
            return rows
        cells = np.broadcast_to(weights[:, None], rows.x.shape)
        return replace(rows, weights=cells if rows.weights is None else cells * rows.weights)

    def with_distinct_keys(self) -> Rows:
        """Gives identical rows streams of their own, as independent draws need."""
        order = np.argsort(self.keys, kind="stable")
        ranked = self.keys[order]
        earlier = np.empty(len(order), np.uint64)
        earlier[order] = np.arange(len(order)) - np.searchsorted(ranked, ranked)
        copy = earlier + np.uint64(self.first_row)
        keys = self.keys + (copy << np.uint64(32))
        return replace(self, keys=keys, doubt=self.doubt and replace(self.doubt, keys=keys))
