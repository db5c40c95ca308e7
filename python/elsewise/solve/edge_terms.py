"""A coupling set, as the proximal solver sees it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.spec.couplings import Couplings, MaxDegree, RowBall


@dataclass(frozen=True)
class EdgeTerms:
    """The constraint and the L1 `penalties` on the edges, which are `span` of a flat vector.

    A parameter times its entry of `scales` is a coupling in the caller's units, where the set and
    the penalties are stated. Sets that bind whole rows need a parameter for each of `pairs`.
    """

    couplings: Couplings
    columns: Sequence[Hashable]
    pairs: tuple[Integers, ...]
    span: slice
    metric: Floats
    penalties: Floats | float = 0.0
    scales: Floats | float = 1.0

    def penalty(self, point: Floats) -> float:
        return float(np.sum(self.penalties * np.abs(self.scales * point[self.span])))

    def prox(self, point: Floats, step: float) -> Floats:
        values, weights = self.scales * point[self.span], self.metric[self.span] / self.scales**2
        if isinstance(self.couplings, RowBall | MaxDegree):
            project = self.couplings.projector(self.columns)
            values = project(self._matrix(values, 0.0), self._matrix(weights, 1.0))[self.pairs]
        else:
            threshold, limit = step * self.penalties / weights, self.couplings.limit
            values = (values - values.clip(-threshold, threshold)).clip(-limit, limit)
        result = point.copy()
        result[self.span] = values / self.scales
        return result

    def _matrix(self, values: Floats, elsewhere: float) -> Floats:
        matrix = np.full((len(self.columns),) * 2, elsewhere)
        matrix[self.pairs] = matrix.T[self.pairs] = values
        return matrix
