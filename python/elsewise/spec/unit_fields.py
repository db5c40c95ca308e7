"""The sets in which the unit fields θ_i may lie. `bound` limits every |θ_it|."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from elsewise.base import _core
from elsewise.base.arguments import (
    Bounded,
    count,
    finite_array,
    metric,
    optional_bound,
    size,
    store,
)
from elsewise.base.arrays import Floats


class _FieldSet(Bounded):
    def project(self, fields: ArrayLike) -> Floats:
        """The nearest fields in the set to those of n units, shaped (n, p), or of one, (p,)."""
        array = finite_array("fields", fields)
        if array.ndim not in (1, 2) or array.size == 0:
            raise ValueError(f"`fields` must have shape (n, p) or (p,), but has {array.shape}.")
        self.check_columns(array.shape[-1])
        return self._project(np.atleast_2d(array)).reshape(array.shape)

    def _project(self, fields: Floats) -> Floats:
        return _core.project_on_box(fields, self.limit)

    def check_columns(self, columns: int) -> None:
        """Raises a ValueError unless the set can hold fields of that length."""


@dataclass(frozen=True, kw_only=True)
class Shared(_FieldSet):
    """Nothing is hidden: every unit has the same field."""

    bound: float | None = None

    def __post_init__(self) -> None:
        store(self, bound=optional_bound(self.bound))

    def _project(self, fields: Floats) -> Floats:
        return super()._project(np.broadcast_to(fields.mean(axis=0), fields.shape))


@dataclass(frozen=True)
class LowRank(_FieldSet):
    """θ_i = θ_0 + B c_i, with B learned. Its rank is chosen from the data unless given."""

    rank: int | None = None
    _: KW_ONLY
    bound: float | None = None

    def __post_init__(self) -> None:
        rank = None if self.rank is None else count("rank", self.rank, least=0)
        store(self, rank=rank, bound=optional_bound(self.bound))

    def check_columns(self, columns: int) -> None:
        if self.rank is not None and self.rank > columns:
            raise ValueError(
                f"`rank` can be at most the number of columns, {columns}, but is {self.rank}."
            )

    def _project(self, fields: Floats) -> Floats:
        if self.rank is None:
            return super()._project(fields)
        centre = fields.mean(axis=0)
        axes = np.linalg.svd(fields - centre, full_matrices=False).Vh[: self.rank]
        nearest = centre + (fields - centre) @ axes.T @ axes
        # Clipping would raise the rank. Shrinking is feasible, though not the nearest point.
        return super()._project(nearest / max(1, np.abs(nearest).max() / self.limit))


@dataclass(frozen=True)
class Box(_FieldSet):
    """Any field with |θ_it| ≤ bound."""

    bound: float

    def __post_init__(self) -> None:
        store(self, bound=size("bound", self.bound))


@dataclass(frozen=True, eq=False)
class _Spanned(_FieldSet):
    basis: Floats
    _: KW_ONLY
    bound: float | None = None

    def __post_init__(self) -> None:
        store(self, basis=_checked_basis(self.basis), bound=optional_bound(self.bound))

    def check_columns(self, columns: int) -> None:
        if len(self.basis) != columns:
            hint = (
                "Transpose it." if self.basis.shape[1] == columns else "Follow the table's order."
            )
            raise ValueError(
                f"The basis must have one row for each of the {columns} columns, but has shape "
                f"{self.basis.shape}. {hint}"
            )


@dataclass(frozen=True, eq=False)
class Subspace(_Spanned):
    """θ_i = B c_i, for a known basis B of shape (p, k). Its vectors may be dependent."""

    def _project(self, fields: Floats) -> Floats:
        weights = metric(None, fields.shape)
        return _core.project_on_span(fields, weights, self.basis, None, self.limit)


@dataclass(frozen=True, eq=False)
class SparseCombination(_Spanned):
    """θ_i = B c_i, for a known basis B of shape (p, k), with at most `nonzeros` of c_i in use.

    `project` is exact up to 10,000 choices of `nonzeros` vectors, and feasible beyond.
    """

    nonzeros: int

    def __post_init__(self) -> None:
        super().__post_init__()
        store(self, nonzeros=count("nonzeros", self.nonzeros, least=1))
        if self.nonzeros > self.basis.shape[1]:
            raise ValueError(
                f"`nonzeros` can be at most the number of basis vectors, {self.basis.shape[1]}, "
                f"but is {self.nonzeros}."
            )

    def _project(self, fields: Floats) -> Floats:
        weights = metric(None, fields.shape)
        chosen = _core.choose_vectors(fields, weights, self.basis, self.nonzeros, self.limit)
        return _core.project_on_span(fields, weights, self.basis, chosen, self.limit)


UnitFields: TypeAlias = Shared | LowRank | Box | Subspace | SparseCombination


def _checked_basis(values: Any) -> Floats:
    basis = finite_array("basis", values)
    if basis.ndim not in (1, 2) or basis.size == 0:
        raise ValueError(
            f"`basis` must have shape (p, k), a vector in each column, but has shape {basis.shape}."
        )
    if not basis.any():
        raise ValueError("`basis` is all zeros. If nothing is hidden, use Shared().")
    return basis.reshape(len(basis), -1)
