"""Gaussian vectors of cells, of which each unit sees its own subset.

Arrays are (units, ..., cells). With o a unit's seen cells, all that is needed of its values z is
the score α = Σ[o, o]⁻¹ z[o], with zeros elsewhere: Σα is their conditional mean in every cell.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import lapack

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.solve.curvature import pivoted_root

_PIECE_VALUES = 2**21
_CACHED_VALUES, _LEAST_CACHED_ROWS = 2**18, 512  # Fewer rows would not repay their products' sum.


def times(values: Floats, matrix: Floats) -> Floats:
    """`values @ matrix` in one BLAS call, where NumPy would make one for each unit."""
    product = values.reshape(math.prod(values.shape[:-1]), len(matrix)) @ matrix
    return product.reshape(*values.shape[:-1], matrix.shape[1])


@dataclass(frozen=True)
class Covariance:
    """Σ = LLᵀ. Cells are in order of time, so L⁻¹z holds z's one-step innovations."""

    factor: Floats

    @classmethod
    def of(cls, matrix: Floats) -> Covariance:
        return cls(np.asarray(np.linalg.cholesky(matrix), float))

    @cached_property
    def matrix(self) -> Floats:
        return self.factor @ self.factor.T

    @cached_property
    def whitener(self) -> Floats:
        return lapack.dtrtri(self.factor, lower=1)[0]

    @cached_property
    def precision(self) -> Floats:
        return self.whitener.T @ self.whitener

    def whiten(self, matrix: Floats) -> Floats:
        return self.whitener @ matrix @ self.whitener.T


@dataclass(frozen=True)
class Patterns:
    """Which cells each unit sees."""

    seen: Booleans

    @cached_property
    def distinct(self) -> tuple[Integers, Integers]:
        """A unit with each distinct pattern, and each unit's number among those."""
        return distinct_rows(np.packbits(self.seen, axis=1))

    @property
    def labels(self) -> Integers:
        return self.distinct[1]

    def scores(self, covariance: Covariance, values: Floats) -> Floats:
        """Of (units, cells) or (units, columns, cells) values, whose unseen cells are ignored."""
        return self.solve(covariance, values, np.zeros(len(values)))[0]

    def innovations(self, covariance: Covariance, values: Floats) -> Floats:
        """Lᵀα, of finite (units, cells) values. L times it is their conditional mean."""
        if not self._monotone:
            return self.scores(covariance, values) @ covariance.factor
        innovations = values @ covariance.whitener.T
        innovations *= self.seen
        return innovations

    def solve(
        self, covariance: Covariance, values: Floats, weights: Floats
    ) -> tuple[Floats, Floats]:
        """The scores, and the weighted sum of the units' Σ[o, o]⁻¹.

        Series that only end early share Σ's own factor. Otherwise a unit that lacks few cells
        inverts just that block of the precision.
        """
        seen, precision = self.seen[:, None], covariance.precision
        shape = len(values), math.prod(values.shape[1:-1]), len(precision)
        columns = np.where(seen, values.reshape(shape), 0.0)
        if self._monotone:
            whitener = covariance.whitener
            innovations = times(columns, whitener.T)
            innovations *= seen
            scores = times(innovations, whitener).reshape(values.shape)
            return scores, self._shared_information(covariance, weights)
        few, dense = self._sides
        scores, information = _core.solve_submatrices(
            covariance.matrix, self.seen, weights, columns, few
        )
        if len(dense):
            columns[few] = 0
            fills, unknown = _core.solve_submatrices(
                precision, ~self.seen, weights, times(columns, precision), dense
            )
            columns -= fills
            scores += times(columns, precision) * seen
            information += weights[dense].sum() * precision - precision @ unknown @ precision
        return scores.reshape(values.shape), information

    def products(
        self, covariance: Covariance, columns: Floats, weights: Floats, multiples: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Sums over units: of finite (units, columns, cells) values' products in Σ[o, o]⁻¹, of
        their scores times `multiples`, and of those matrices times `weights`.
        """
        units, count, cells = columns.shape
        if not self._monotone:
            scores, information = self.solve(covariance, columns, weights)
            products = np.tensordot(scores, columns, ([0, 2], [0, 2]))
            return products, np.tensordot(multiples, scores, 1), information
        # With the cells first, one symmetric product takes every unit's innovations as they lie.
        flat = (covariance.whitener @ columns.reshape(-1, cells).T).reshape(-1, count)
        flat[~self.seen.T.ravel()] = 0
        totals = (multiples @ flat.reshape(cells, units, count)).T @ covariance.whitener
        return flat.T @ flat, totals, self._shared_information(covariance, weights)

    def _shared_information(self, covariance: Covariance, weights: Floats) -> Floats:
        return covariance.whitener.T * (weights @ self.seen) @ covariance.whitener

    def compress(
        self, weights: Floats, read: Callable[[Integers], Sequence[Floats]]
    ) -> tuple[Patterns, Floats, list[Floats]]:
        """Fewer rows, whose plain cross-products in each pattern are the units' weighted ones.

        `read` gives some units' (units, ...) arrays. Each new row stands for the weight given.
        """
        shapes = [array.shape[1:] for array in read(np.empty(0, np.int64))]
        widths = [math.prod(shape) for shape in shapes]
        width = sum(widths)

        def weighted(units: Integers) -> Iterator[Floats]:
            for piece in cached_pieces(len(units), width):
                some, arrays = units[piece], zip(read(units[piece]), widths, strict=True)
                rows = np.hstack([array.reshape(len(some), w) for array, w in arrays if w])
                rows *= np.sqrt(weights[some])[:, None]
                yield rows

        common = np.bincount(self.labels) > 2 * width
        rare = np.flatnonzero(~common[self.labels])
        parts = [(self.seen[rare], weights[rare], np.vstack(list(weighted(rare))))]
        for label in np.flatnonzero(common):
            members = np.flatnonzero(self.labels == label)
            root = pivoted_root(reduce(np.add, (rows.T @ rows for rows in weighted(members))))
            share = np.full(width, weights[members].sum() / width)
            parts.append((self.seen[members[:width]], share, root.T))
        seen, counts, rows = map(np.concatenate, zip(*parts, strict=True))
        arrays = zip(np.split(rows, np.cumsum(widths[:-1]), axis=1), shapes, strict=True)
        return Patterns(seen), counts, [each.reshape(len(rows), *shape) for each, shape in arrays]

    @cached_property
    def _monotone(self) -> bool:
        return not (self.seen[:, 1:] > self.seen[:, :-1]).any()

    @cached_property
    def _sides(self) -> tuple[Integers, Integers]:
        """The units that see under half the cells, and the rest, each in order of pattern."""
        order = np.argsort(self.labels, kind="stable")
        few = (2 * np.count_nonzero(self.seen, axis=1) < self.seen.shape[1])[order]
        return order[few], order[~few]


def distinct_rows(rows: NDArray[Any]) -> tuple[Integers, Integers]:
    """The first row of each distinct kind, and each row's number among those."""
    return _core.number_keys(_core.hash_rows(rows))


def totals_by(labels: Integers, count: int, values: Floats) -> Floats:
    """From (units, ...) values to their (count, ...) totals for each label."""
    units = len(labels)
    members = sparse.csc_array((np.ones(units), labels, np.arange(units + 1)), (count, units))
    totals = members @ values.reshape(units, math.prod(values.shape[1:]))
    return totals.reshape(count, *values.shape[1:])


def pieces(count: int, width: int) -> Iterator[slice]:
    """Splits `count` rows of `width` values each, to bound the memory that they take at once."""
    step = max(_PIECE_VALUES // max(width, 1), 1)
    return (slice(first, first + step) for first in range(0, max(count, 1), step))


def cached_pieces(count: int, width: int) -> Iterator[slice]:
    """Smaller ones, which stay in cache from one pass over them to the next."""
    return pieces(count, _PIECE_VALUES // max(_CACHED_VALUES // width, _LEAST_CACHED_ROWS))
