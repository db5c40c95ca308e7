"""Checks of what the parameter sets are given."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from elsewise.base.arrays import Floats

# Projections square a product of entries and weights, which must not overflow.
_LARGEST = 1e75


class Bounded:
    """A set whose entries are at most `bound` in absolute value, unless that is None."""

    bound: float | None

    @property
    def limit(self) -> float:
        """The bound as a number, which may be infinite."""
        return math.inf if self.bound is None else self.bound


def size(name: str, value: object, *, zero: bool = False) -> float:
    """`value` as a finite number above zero, or from zero up."""
    expected = f"`{name}` must be a finite number {'of at least' if zero else 'above'} 0"
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{expected}, but got {value!r}.")
    number = float(value)
    if not math.isfinite(number) or number < 0 or (number == 0 and not zero):
        raise ValueError(f"{expected}, but got {value!r}.")
    return number


def optional_bound(value: object) -> float | None:
    """A bound on absolute values, with None for no bound however that was written."""
    if value is None or (isinstance(value, Real) and value == math.inf):
        return None
    return size("bound", value)


def count(name: str, value: object, *, least: int) -> int:
    expected = f"`{name}` must be a whole number of at least {least}, but got {value!r}."
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(expected)
    if int(value) < least:
        raise ValueError(expected)
    return int(value)


def finite_array(name: str, values: Any) -> Floats:
    """A dense copy of `values`, which must all be finite numbers."""
    try:
        dense = np.asarray(values.toarray() if scipy.sparse.issparse(values) else values)
        array = dense.astype(
            np.float64, order="C", casting="same_kind" if dense.dtype.kind in "cUS" else "unsafe"
        )
    except (TypeError, ValueError) as error:
        raise TypeError(f"`{name}` must be a rectangular array of real numbers: {error}") from None
    valid = np.abs(array) <= _LARGEST
    if not valid.all():
        where = tuple(np.argwhere(~valid)[0].tolist())
        raise ValueError(
            f"`{name}` must be finite, and at most {_LARGEST} in size, but holds {array[where]} "
            f"at {where}."
        )
    return array


def metric(weights: Any, shape: tuple[int, ...]) -> Floats:
    """The weights of a squared distance, spread over `shape`. None weighs all entries alike."""
    array = finite_array("weights", 1.0 if weights is None else weights)
    if (array <= 0).any():
        raise ValueError(f"`weights` must be positive, but holds {array.min()}.")
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(f"`weights` must fit shape {shape}, but has {array.shape}.") from None


def square_matrix(name: str, values: Any) -> Floats:
    matrix = finite_array(name, values)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"`{name}` must have shape (p, p), but has shape {matrix.shape}.")
    return matrix


def require_symmetric(name: str, matrix: NDArray[Any]) -> None:
    if (matrix != matrix.T).any():
        t, u = np.argwhere(matrix != matrix.T)[0]
        raise ValueError(
            f"`{name}` must be symmetric, but holds {matrix[t, u]} at ({t}, {u}) and "
            f"{matrix[u, t]} at ({u}, {t}). A coupling has no direction: fill in both."
        )


def store(instance: object, **fields: object) -> None:
    """Sets the checked fields of a frozen dataclass, and freezes those that are arrays."""
    for name, value in fields.items():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
        object.__setattr__(instance, name, value)
