"""Symmetric matrices of many small blocks, which only a few full rows and columns connect."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from elsewise.base.arrays import Floats, Integers


@dataclass(frozen=True)
class Arrow:
    members: Integers
    """(blocks, width): the rows of each block."""
    blocks: Floats
    hubs: Integers
    """The other rows."""
    columns: Floats
    """(size, hubs): their whole columns."""

    @classmethod
    def of(cls, half: sparse.csr_array, members: Integers) -> Arrow:
        """`half` plus its transpose, which must have no entry between two blocks."""
        hubs = np.delete(np.arange(half.shape[0]), members.ravel())
        blocks = np.reshape(half[_places(members)], (*members.shape, -1))
        columns = half[:, hubs].toarray() + half[hubs].toarray().T
        return cls(members, blocks + blocks.swapaxes(1, 2), hubs, columns)

    def diagonal(self) -> Floats:
        diagonal = np.empty(len(self.columns))
        diagonal[self.members] = self.blocks.diagonal(axis1=1, axis2=2)
        diagonal[self.hubs] = self.columns[self.hubs].diagonal()
        return diagonal

    def plus_diagonal(self, diagonal: Floats) -> Arrow:
        columns = self.columns.copy()
        columns[self.hubs, np.arange(len(self.hubs))] += diagonal[self.hubs]
        added = diagonal[self.members, None] * np.eye(self.members.shape[1])
        return replace(self, blocks=self.blocks + added, columns=columns)

    def __add__(self, other: Arrow) -> Arrow:
        return replace(
            self, blocks=self.blocks + other.blocks, columns=self.columns + other.columns
        )

    def __truediv__(self, divisor: float) -> Arrow:
        return replace(self, blocks=self.blocks / divisor, columns=self.columns / divisor)

    def __matmul__(self, right: Floats) -> Floats:
        product = self._spread(self.blocks) @ right + self.columns @ right[self.hubs]
        product[self.hubs] = self.columns.T @ right
        return product

    def solver(self) -> Callable[[Floats], Floats]:
        """Eliminates the blocks, which leaves a small system in the hubs."""
        inverses = self._spread(np.linalg.inv(self.blocks).astype(float, copy=False))
        passed_on = inverses @ self.columns
        rest = self.columns[self.hubs] - self.columns.T @ passed_on
        # At a unit diagonal, so that a parameter that is pinned does not mislead the pivoting.
        scale = np.abs(self.columns[self.hubs].diagonal()) ** -0.5
        inverse = scale[:, None] * linalg.lu_solve(
            linalg.lu_factor(rest * scale * scale[:, None]), np.diag(scale)
        )

        def solve(right: Floats) -> Floats:
            at_hubs = inverse @ (right[self.hubs] - passed_on.T @ right)
            solution = inverses @ right
            solution -= passed_on @ at_hubs
            solution[self.hubs] = at_hubs
            return solution

        return solve

    def _spread(self, blocks: Floats) -> sparse.csr_array:
        """The whole matrix with these blocks, and nothing in the hubs' rows."""
        return sparse.csr_array((blocks.ravel(), _places(self.members)), (len(self.columns),) * 2)


def _places(members: Integers) -> tuple[Integers, Integers]:
    t, u = np.broadcast_arrays(members[:, :, None], members[:, None, :])
    return t.ravel(), u.ravel()
