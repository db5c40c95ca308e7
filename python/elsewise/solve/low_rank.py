"""Symmetric matrices that are too large to form: an arrow, plus a part of low rank."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import linalg

from elsewise.base.arrays import Floats
from elsewise.solve.arrow import Arrow


@dataclass(frozen=True)
class ArrowPlusLowRank:
    """base + vectors · diag(weights) · vectorsᵀ, whose base is definite."""

    base: Arrow
    vectors: Floats
    weights: Floats

    __array_ufunc__ = None  # Makes an array on the left defer to `__radd__`.

    def diagonal(self) -> Floats:
        return self.base.diagonal() + np.einsum("ik,ik,k->i", *[self.vectors] * 2, self.weights)

    def __matmul__(self, right: Floats) -> Floats:
        return self.base @ right + self.vectors @ (self.weights * (right.T @ self.vectors)).T

    def __truediv__(self, divisor: float) -> ArrowPlusLowRank:
        return ArrowPlusLowRank(self.base / divisor, self.vectors, self.weights / divisor)

    def __add__(self, other: Symmetric) -> Symmetric:
        if isinstance(other, ArrowPlusLowRank):
            return plus_low_rank(
                replace(self, base=self.base + other.base), other.vectors, other.weights
            )
        return other + self @ np.eye(len(other))

    __radd__ = __add__

    def solver(self, diagonal: Floats) -> Callable[[Floats], Floats]:
        """Solves with `diagonal` added, by Woodbury's identity."""
        solve = self.base.plus_diagonal(diagonal).solver()
        scaled = self.vectors * np.sqrt(np.abs(self.weights))
        solved = solve(scaled)
        core = linalg.lu_factor(np.diag(np.copysign(1, self.weights)) + scaled.T @ solved)
        return lambda right: solve(right) - solved @ linalg.lu_solve(core, solved.T @ right)


Symmetric: TypeAlias = Floats | ArrowPlusLowRank


def plus_diagonal(matrix: Symmetric, diagonal: Floats) -> Symmetric:
    if isinstance(matrix, ArrowPlusLowRank):
        return replace(matrix, base=matrix.base.plus_diagonal(diagonal))
    raised = matrix.copy()
    raised.flat[:: len(raised) + 1] += diagonal
    return raised


def plus_low_rank(matrix: Symmetric, vectors: Floats, weights: Floats) -> Symmetric:
    if isinstance(matrix, ArrowPlusLowRank):
        vectors, weights = np.hstack([matrix.vectors, vectors]), np.append(matrix.weights, weights)
        return ArrowPlusLowRank(matrix.base, vectors, weights)
    return matrix + vectors * weights @ vectors.T
