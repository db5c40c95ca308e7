"""From one-row units' scores to the covariance of a fit, with or without clusters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.data.rows import Rows
from elsewise.solve.variance import (
    ClusterSums,
    cluster_freedom,
    cluster_products,
    influence_products,
    sandwich,
)


@dataclass(frozen=True)
class ScoreTotals:
    """The scores' products; or for each cluster their total, and then its leverage.

    That is taken to be its part of the interventions' variation.
    """

    sums: Floats | ClusterSums | None = None

    @classmethod
    def of(
        cls, scores: Floats, rows: Rows, moved: Integers, copies: Floats | None = None
    ) -> ScoreTotals:
        """`scores` include the sampling weights. A row may stand for several `copies` of a unit."""
        if rows.clusters is None:
            return cls(influence_products(scores, None if copies is None else np.sqrt(copies)))
        squares = np.nansum(rows.x[:, moved] ** 2, axis=1) * rows.sampling_weights
        values = np.column_stack([scores, squares + 1e-100])
        return cls(
            ClusterSums.of(rows.clusters, values if copies is None else (values.T * copies).T)
        )

    def __add__(self, other: ScoreTotals) -> ScoreTotals:
        if self.sums is None or other.sums is None:
            return other if self.sums is None else self
        return ScoreTotals(self.sums + other.sums)  # type: ignore[operator]

    def covariance(self, bread: Floats, units: int, fitted: int) -> tuple[Floats, float]:
        """As by `sandwich`, with its degrees of freedom."""
        if not isinstance(self.sums, ClusterSums):
            assert self.sums is not None
            return sandwich(self.sums, units, fitted=fitted, bread=bread), np.inf
        totals, leverage = self.sums.totals[:, :-1], self.sums.totals[:, -1]
        leverage = leverage / leverage.sum()
        products = cluster_products(totals @ bread.T, leverage)
        return sandwich(products, units, fitted=fitted), float(cluster_freedom(leverage))
