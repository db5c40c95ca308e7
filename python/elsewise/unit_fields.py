"""The sets in which the unit fields θ_i may lie. `bound` limits every |θ_it|."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from elsewise.set_arguments import count, finite_array, optional_bound, size, store

Array: TypeAlias = NDArray[np.float64]


class _FieldSet:
    bound: float | None

    def check_columns(self, columns: int) -> None:
        """Raises a ValueError unless the set can hold fields of that length."""


@dataclass(frozen=True, kw_only=True)
class Shared(_FieldSet):
    """Nothing is hidden: every unit has the same field."""

    bound: float | None = None

    def __post_init__(self) -> None:
        store(self, bound=optional_bound(self.bound))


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


@dataclass(frozen=True)
class Box(_FieldSet):
    """Any field with |θ_it| ≤ bound."""

    bound: float

    def __post_init__(self) -> None:
        store(self, bound=size("bound", self.bound))


@dataclass(frozen=True, eq=False)
class _Spanned(_FieldSet):
    basis: Array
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


@dataclass(frozen=True, eq=False)
class SparseCombination(_Spanned):
    """θ_i = B c_i, for a known basis B of shape (p, k), with at most `nonzeros` of c_i in use."""

    nonzeros: int

    def __post_init__(self) -> None:
        super().__post_init__()
        store(self, nonzeros=count("nonzeros", self.nonzeros, least=1))
        if self.nonzeros > self.basis.shape[1]:
            raise ValueError(
                f"`nonzeros` can be at most the number of basis vectors, {self.basis.shape[1]}, "
                f"but is {self.nonzeros}."
            )


UnitFields: TypeAlias = Shared | LowRank | Box | Subspace | SparseCombination


def _checked_basis(values: Any) -> Array:
    basis = finite_array("basis", values)
    if basis.ndim not in (1, 2) or basis.size == 0:
        raise ValueError(
            f"`basis` must have shape (p, k), a vector in each column, but has shape {basis.shape}."
        )
    if not basis.any():
        raise ValueError("`basis` is all zeros. If nothing is hidden, use Shared().")
    return basis.reshape(len(basis), -1)
