"""A block of encoded units, one row each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers, Keys
from elsewise.solve.posterior import MeasurementModel, RowPosterior


@dataclass(frozen=True)
class Rows:
    """`x` is column-major. `weights`, if any, multiply each cell's loss and are shaped like `x`.

    `keys` are hashes of the rows, which name their random streams and folds wherever they stand.
    `x` is NaN where missing, until an E-step puts expected values there and adds their `posterior`.
    """

    x: Floats
    keys: Keys
    weights: Floats | None = None
    first_row: int = 0
    posterior: RowPosterior | None = None
    sampling: Floats | None = None
    """Each unit's sampling weight. A design's `weights` include it."""
    clusters: Keys | None = None

    @classmethod
    def of(cls, x: Floats, weights: Floats | None = None, first_row: int = 0) -> Rows:
        return cls(x, _core.hash_rows(x), weights, first_row)

    def __len__(self) -> int:
        return len(self.x)

    def itself(self) -> Rows:
        return self

    @property
    def sizes(self) -> Floats:
        """How many units each row stands for."""
        return np.ones(len(self)) if self.weights is None else self.weights.max(axis=1)

    @property
    def cell_weights(self) -> Floats:
        return np.broadcast_to(1.0, self.x.shape) if self.weights is None else self.weights

    @property
    def sampling_weights(self) -> Floats:
        return np.ones(len(self)) if self.sampling is None else self.sampling

    def __getitem__(self, span: slice) -> Rows:
        """A view, whose rows' positions in the table are lost."""
        return self._of_rows(
            self.x[span], None if self.weights is None else self.weights[span], span
        )

    def _of_rows(self, x: Floats, weights: Floats | None, at: Any) -> Rows:
        by_row: Any = self.posterior, self.sampling, self.clusters
        return Rows(x, self.keys[at], weights, 0, *(None if a is None else a[at] for a in by_row))

    def pieces(self, rows: int) -> Iterator[Rows]:
        """Views of at most `rows` rows, to bound the memory of results by row."""
        for start in range(0, len(self), max(rows, 1)):
            yield replace(self[start : start + max(rows, 1)], first_row=self.first_row + start)

    def take(self, kept: Booleans | Integers) -> Rows:
        """A copy of the rows of a mask, or at some positions."""
        at = np.flatnonzero(kept) if kept.dtype == bool else kept
        weights = None if self.weights is None else self.weights.T.take(at, axis=1).T
        return self._of_rows(self.x.T.take(at, axis=1).T, weights, at)

    @staticmethod
    def join(parts: Sequence[Rows]) -> Rows:
        x, keys = np.hstack([p.x.T for p in parts]).T, np.concatenate([p.keys for p in parts])
        if all(part.weights is None for part in parts):
            return Rows(x, keys)
        return Rows(x, keys, np.hstack([part.cell_weights.T for part in parts]).T)

    def expected(self, model: MeasurementModel, suspect: Booleans | None = None) -> Rows:
        """The E-step: the rows at their expected true values."""
        if suspect is None and not np.isnan(self.x.sum()):
            return self
        posterior = model.posterior(self.x, self.keys, suspect)
        return self.at(posterior.expectations().mean, posterior)

    def at(self, x: Floats, posterior: RowPosterior) -> Rows:
        """With values from their posterior. A missing cell's own conditional gets no weight."""
        weights = ~np.isnan(self.x) * self.cell_weights
        return replace(self, x=x, weights=weights, posterior=posterior)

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
        return replace(
            self, keys=keys, posterior=self.posterior and replace(self.posterior, keys=keys)
        )
