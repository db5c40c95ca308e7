"""The sets in which the coupling Θ may lie.

They govern the entries off the diagonal, and `bound` limits each of those in absolute value.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from elsewise.base import _core
from elsewise.base.arguments import (
    Bounded,
    count,
    metric,
    optional_bound,
    require_symmetric,
    size,
    square_matrix,
    store,
)
from elsewise.base.arrays import Booleans, Floats, Integers

Pairs: TypeAlias = tuple[tuple[Hashable, Hashable], ...]
# From a symmetric matrix and symmetric, positive weights to the nearest matrix in a set.
Projector: TypeAlias = Callable[[Floats, Floats], Floats]


class _CouplingSet(Bounded, ABC):
    def project(
        self,
        matrix: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        columns: Sequence[Hashable] | None = None,
    ) -> Floats:
        """The coupling in the set that minimises Σ weights·(Θ − matrix)².

        The diagonal passes through untouched. `columns` is needed only if edges name them.
        """
        array = square_matrix("matrix", matrix)
        names = range(len(array)) if columns is None else list(columns)
        _require_size("`matrix`", array, names)
        one_way = metric(weights, array.shape)
        both_ways = one_way + one_way.T
        share = one_way / both_ways * array
        return self.projector(names)(share + share.T, both_ways)

    @abstractmethod
    def projector(self, columns: Sequence[Hashable]) -> Projector:
        """`project` for a solver's inner loop: set up once, and with no checks."""


class _Labelled(_CouplingSet):
    @abstractmethod
    def edge_labels(self, columns: Sequence[Hashable]) -> Integers: ...

    def projector(self, columns: Sequence[Hashable]) -> Projector:
        labels = self.edge_labels(columns)
        return lambda matrix, weights: _core.project_on_labels(matrix, weights, labels, self.limit)


@dataclass(frozen=True)
class Sparse(_CouplingSet):
    """Few edges, found by an L1 penalty that is chosen from the data unless given."""

    penalty: float | None = None
    _: KW_ONLY
    bound: float | None = None

    def __post_init__(self) -> None:
        penalty = None if self.penalty is None else size("penalty", self.penalty, zero=True)
        store(self, penalty=penalty, bound=optional_bound(self.bound))

    def projector(self, columns: Sequence[Hashable]) -> Projector:
        # A penalty rules nothing out, so the set is that of the complete graph.
        complete = np.ones((len(columns), len(columns)), dtype=bool)
        return Graph(complete, bound=self.bound).projector(columns)


@dataclass(frozen=True, eq=False)
class Graph(_Labelled):
    """Known edges: a symmetric (p, p) mask, dense or SciPy sparse, or pairs of columns."""

    edges: Booleans | Pairs
    _: KW_ONLY
    bound: float | None = None

    def __post_init__(self) -> None:
        store(self, edges=_checked_edges(self.edges), bound=optional_bound(self.bound))

    def edge_labels(self, columns: Sequence[Hashable]) -> Integers:
        """A symmetric (p, p) array that numbers the edges from 1, and is 0 elsewhere."""
        if isinstance(self.edges, tuple):
            mask = _mask_of_pairs(self.edges, columns)
        else:
            mask = self.edges
            _require_size("The graph's mask", mask, columns)
        upper = np.triu(mask, 1)
        labels = upper.cumsum(dtype=np.int64).reshape(upper.shape) * upper
        return labels + labels.T


@dataclass(frozen=True, eq=False)
class Tied(_Labelled):
    """A symmetric (p, p) matrix of integers: 0 is no edge, and equal labels share one value."""

    labels: Integers
    _: KW_ONLY
    bound: float | None = None

    def __post_init__(self) -> None:
        labels = square_matrix("labels", self.labels)
        invalid = (labels < 0) | (labels != labels.round()) | (labels >= 2**53)
        if invalid.any():
            t, u = np.argwhere(invalid)[0]
            raise ValueError(
                "`labels` must be whole numbers from 0 (no edge) to below 2**53, but holds "
                f"{labels[t, u]} at ({t}, {u})."
            )
        require_symmetric("labels", labels)
        store(self, labels=labels.astype(np.int64), bound=optional_bound(self.bound))

    def edge_labels(self, columns: Sequence[Hashable]) -> Integers:
        """The labels off the diagonal, renumbered from 1 in their own order."""
        _require_size("`labels`", self.labels, columns)
        labels = self.labels.copy()
        np.fill_diagonal(labels, 0)
        return np.searchsorted(np.unique(labels), labels).astype(np.int64)


@dataclass(frozen=True)
class RowBall(_CouplingSet):
    """Σ_u |Θ_tu| ≤ radius in every row t: the convex stand-in for a limit on the degree."""

    radius: float
    _: KW_ONLY
    bound: float | None = None

    def __post_init__(self) -> None:
        radius = size("radius", self.radius, zero=True)
        store(self, radius=radius, bound=optional_bound(self.bound))

    def projector(self, columns: Sequence[Hashable]) -> Projector:
        return lambda matrix, weights: _core.project_on_row_ball(
            matrix, weights, self.radius, self.limit
        )


@dataclass(frozen=True)
class MaxDegree(_CouplingSet):
    """At most `degree` edges at each column.

    `project` is exact up to 10 columns, and feasible beyond.
    """

    degree: int
    _: KW_ONLY
    bound: float | None = None

    def __post_init__(self) -> None:
        store(self, degree=count("degree", self.degree, least=0), bound=optional_bound(self.bound))

    def projector(self, columns: Sequence[Hashable]) -> Projector:
        degree = min(self.degree, len(columns))
        return lambda matrix, weights: _core.project_on_max_degree(
            matrix, weights, degree, self.limit
        )


Couplings: TypeAlias = Sparse | Graph | Tied | RowBall | MaxDegree


def _checked_edges(edges: Any) -> Booleans | Pairs:
    expected = "A graph is a (p, p) mask or a list of pairs of columns"
    if isinstance(edges, str) or not (isinstance(edges, Iterable) or hasattr(edges, "shape")):
        raise TypeError(f"{expected}, but got {edges!r}.")
    if not hasattr(edges, "shape"):
        edges = list(edges)
        for row in edges:
            if not isinstance(row, tuple | list | set | frozenset | np.ndarray):
                raise TypeError(f"{expected}, but the list holds {row!r}.")
    if _is_mask(edges):
        mask = square_matrix("mask", edges) != 0
        require_symmetric("mask", mask)
        return mask
    pairs = tuple(map(tuple, edges if isinstance(edges, list) else np.asarray(edges).tolist()))
    for pair in pairs:
        if len(pair) != 2 or pair[0] == pair[1]:
            raise ValueError(f"An edge joins two different columns, but got {pair!r}.")
    return pairs


def _is_mask(edges: Any) -> bool:
    """Rows of two entries are pairs, unless they make a 2 by 2 array of zeros and ones."""
    if isinstance(edges, list):
        if all(isinstance(row, tuple) and len(row) == 2 for row in edges):
            return False
        shape: tuple[int, ...] = (len(edges), len(edges[0]))
    else:
        shape = edges.shape
    if shape != (2, 2):
        return shape[1:] != (2,)
    return hasattr(edges, "nnz") or all(cell in (0, 1) for cell in np.asarray(edges, object).flat)


def _mask_of_pairs(pairs: Pairs, columns: Sequence[Hashable]) -> Booleans:
    positions: dict[Hashable, int] = {name: t for t, name in enumerate(columns)}
    if not any(isinstance(name, Integral) for name in columns):
        positions |= {t: t for t in range(len(columns))}
    mask = np.zeros((len(columns), len(columns)), dtype=bool)
    for pair in pairs:
        for name in pair:
            if name not in positions:
                shown = ", ".join(map(repr, columns[:10])) + (", …" if len(columns) > 10 else "")
                raise ValueError(
                    f"The edge {pair!r} names {name!r}, which is not among the columns: {shown}."
                )
        mask[positions[pair[0]], positions[pair[1]]] = True
    return mask | mask.T


def _require_size(name: str, matrix: NDArray[Any], columns: Sequence[Hashable]) -> None:
    if len(matrix) != len(columns):
        raise ValueError(
            f"{name} must have a row and a column for each of the {len(columns)} columns, in the "
            f"table's order, but has shape {matrix.shape}."
        )
