"""The joint method's shared parameters as one flat vector, and its map to the kernel's slots."""

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.spec.conditionals import Conditionals
from elsewise.spec.families import SupportTable


class JointLayout:
    """A value for each label, then the free curvatures, then the weights of the levels' tables."""

    def __init__(self, supports: SupportTable, labels: Integers, *, diagonal: bool) -> None:
        p = len(supports)
        self.pairs = np.nonzero(np.triu(labels, 1))
        distinct, self.label_of_pair = np.unique(labels[self.pairs], return_inverse=True)
        self.edges = len(distinct)
        self.curved = np.flatnonzero(supports.modelled & ~supports.binary & diagonal)
        tables = supports.tables * diagonal
        self.tabled = np.arange(tables.max()) < tables[:, None]
        self.size = self.edges + len(self.curved) + int(tables.sum())

        # Laying out the parameters' numbers, as if they were values, shows which slots each fills.
        coupling, table_weights = self.unpack(np.arange(1.0, self.size + 1))
        coupling[~supports.modelled] = 0
        self._slots = Conditionals.of(supports, coupling, table_weights=table_weights)
        self._factors = np.where(self._slots.sources < p, 2.0, 1.0)
        self._owners = (self._slots.coefficients / self._factors).astype(np.int64) - 1

    def start(self, mean_squares: Floats) -> Floats:
        """No coupling, and real columns wide enough to reach their values with no field."""
        point, real = np.zeros(self.size), self._slots.supports.gaussian
        point[self.edges + np.flatnonzero(real[self.curved])] = -0.5 / mean_squares[real]
        return point

    def unpack(self, point: Floats) -> tuple[Floats, Floats]:
        """The coupling and the table weights."""
        coupling = np.zeros((len(self.tabled),) * 2)
        coupling[self.pairs] = coupling.T[self.pairs] = point[self.label_of_pair]
        table_weights = np.zeros(self.tabled.shape)
        shapes = point[self.edges :]
        coupling[self.curved, self.curved] = shapes[: len(self.curved)]
        table_weights[self.tabled] = shapes[len(self.curved) :]
        return coupling, table_weights

    def pack(self, coupling: Floats, table_weights: Floats) -> Floats:
        """The inverse of `unpack`."""
        edges = np.zeros(self.edges)
        edges[self.label_of_pair] = coupling[self.pairs]
        return np.r_[edges, coupling[self.curved, self.curved], table_weights[self.tabled]]

    def conditionals(self, point: Floats) -> Conditionals:
        return self._slots.with_coefficients(self._factors * point[self._owners])

    def gradient(self, slots: Floats) -> Floats:
        return np.bincount(self._owners, self._factors * slots, self.size).astype(float)

    def metric(self, curvature: Floats, moments: Floats, spreads: Floats) -> Floats:
        """About the diagonal of the mean loss's Hessian.

        It takes the means of each column's curvature, and of that times each column's square.
        """
        pairs = 4 * (moments + moments.T)[self.pairs]
        precisions = curvature / spreads**2
        return np.concatenate(
            [
                np.bincount(self.label_of_pair, pairs, self.edges),
                (4 * moments.diagonal() + precisions * spreads**4)[self.curved],
                precisions[np.nonzero(self.tabled)[0]],
            ]
        )
