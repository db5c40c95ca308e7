"""Solving with a positive semidefinite approximation to a Hessian."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from elsewise.base.arrays import Floats, Integers
from elsewise.base.errors import ConvergenceError
from elsewise.solve.low_rank import ArrowPlusLowRank, Symmetric

_LEAST_DAMPING = 1e-12


class Curvature:
    """A matrix scaled to a unit diagonal, with `damping` added, or more to make it definite.

    A dense one is factorised, as is an arrow with a part of low rank. A sparse one,
    whose factor would fill in, is solved roughly by conjugate gradients, which is all that a
    search direction needs.
    """

    def __init__(self, matrix: Symmetric | sparse.csr_array, damping: float = 0.0) -> None:
        self.matrix: Any = matrix
        self.damping = max(damping, _LEAST_DAMPING)
        diagonal = matrix.diagonal()
        self._scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
        self._factor = self._factorise() if isinstance(matrix, np.ndarray) else None
        self._solver = None
        if isinstance(matrix, ArrowPlusLowRank):
            self._solver = matrix.solver(self.damping / self._scale**2)

    def _factorise(self) -> Floats:
        for damping in self.damping * 100.0 ** np.arange(9):
            scaled = self.matrix * self._scale * self._scale[:, None]
            scaled.flat[:: len(scaled) + 1] += damping
            factor, failed = lapack.dpotrf(scaled.T, lower=True, overwrite_a=True)
            if not failed:
                return factor
        raise ConvergenceError("The loss has no usable curvature at the current parameters.")

    def solve(self, right: Floats) -> Floats:
        """`right` may have several columns, unless the matrix is sparse."""
        if self._solver is not None:
            return self._solver(right)
        if self._factor is not None:
            solved = lapack.dpotrs(self._factor, (self._scale * right.T).T, lower=True)[0]
            return (self._scale * solved.T).T
        from scipy.sparse.linalg import cg

        jacobi = sparse.diags_array(self._scale**2)
        damped = self.matrix + sparse.diags_array(self.damping / self._scale**2)
        return cg(damped, right, rtol=1e-4, maxiter=200, M=jacobi)[0]

    def restricted(self, kept: Integers) -> Curvature:
        """With the other parameters held fixed."""
        return Curvature(self.matrix[kept][:, kept])

    def inverse(self) -> Floats:
        """Of a dense matrix only."""
        lower = np.tril(lapack.dpotri(self._factor, lower=True)[0])
        return (lower + np.tril(lower, -1).T) * self._scale * self._scale[:, None]


def pivoted_root(matrix: Floats) -> Floats:
    """R with R Rᵀ equal to a positive semidefinite matrix."""
    factor, pivots, rank, _ = lapack.dpstrf(matrix, lower=True)
    root = np.zeros_like(matrix)
    root[pivots - 1, :rank] = np.tril(factor)[:, :rank]
    return root
