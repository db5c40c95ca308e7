"""Symmetric matrices that are sparse but for a part of low rank, and are too large to form."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import linalg, sparse

from elsewise.arrays import Floats


@dataclass(frozen=True)
class SparsePlusLowRank:
    """base + vectors · diag(weights) · vectorsᵀ, whose base is definite and factorises sparsely."""

    base: sparse.csr_array
    vectors: Floats
    weights: Floats

    __array_ufunc__ = None  # Makes an array on the left defer to `__radd__`.

    def diagonal(self) -> Floats:
        return self.base.diagonal() + self.vectors**2 @ self.weights

    def __matmul__(self, right: Floats) -> Floats:
        return self.base @ right + self.vectors @ (self.weights * (right.T @ self.vectors)).T

    def __truediv__(self, divisor: float) -> SparsePlusLowRank:
        return SparsePlusLowRank(self.base / divisor, self.vectors, self.weights / divisor)

    def __add__(self, other: Symmetric) -> Symmetric:
        if isinstance(other, SparsePlusLowRank):
            return plus_low_rank(
                replace(self, base=self.base + other.base), other.vectors, other.weights
            )
        return plus_low_rank(other + self.base, self.vectors, self.weights)

    __radd__ = __add__

    def solver(self, diagonal: Floats) -> Callable[[Floats], Floats]:
        """Solves with `diagonal` added, by Woodbury's identity."""
        from scipy.sparse.linalg import splu

        base = (self.base + sparse.diags_array(diagonal)).tocsc()
        factor = splu(base, diag_pivot_thresh=0, options={"SymmetricMode": True})
        scaled = self.vectors * np.sqrt(np.abs(self.weights))
        solved = factor.solve(scaled)
        core = linalg.lu_factor(np.diag(np.copysign(1, self.weights)) + scaled.T @ solved)
        return lambda right: factor.solve(right) - solved @ linalg.lu_solve(core, solved.T @ right)


Symmetric: TypeAlias = Floats | SparsePlusLowRank


def plus_diagonal(matrix: Symmetric, diagonal: Floats) -> Symmetric:
    if isinstance(matrix, SparsePlusLowRank):
        return replace(matrix, base=matrix.base + sparse.diags_array(diagonal))
    return matrix + np.diag(diagonal)


def plus_low_rank(matrix: Symmetric, vectors: Floats, weights: Floats) -> Symmetric:
    if isinstance(matrix, SparsePlusLowRank):
        vectors, weights = np.hstack([matrix.vectors, vectors]), np.append(matrix.weights, weights)
        return SparsePlusLowRank(matrix.base, vectors, weights)
    return matrix + vectors * weights @ vectors.T
