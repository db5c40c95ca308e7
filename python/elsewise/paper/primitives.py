"""The building blocks: sampling from a given model, and the screening loss at given parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from elsewise.base.arguments import count
from elsewise.base.arrays import Floats
from elsewise.graphical.estimate import is_normalisable
from elsewise.spec.conditionals import Conditionals
from elsewise.spec.families import Family, SupportTable

Supports = Family | Sequence[Family] | Mapping[int, Family]

_SATURATED = 8e307  # Just under e⁷⁰⁹, past which the core's exponential stays constant.


@dataclass(frozen=True)
class ScreeningLoss:
    """The loss and its gradients. `coupling_gradient` is a symmetric G with dL = Σ G_tu dΘ_tu."""

    value: float
    field_gradient: Floats
    coupling_gradient: Floats | sparse.sparray


def sample(
    unit_field: ArrayLike,
    coupling: ArrayLike | sparse.sparray,
    support: Supports,
    sweeps: int = 100,
    clamp: Mapping[int, ArrayLike] | None = None,
    seed: int = 0,
) -> Floats:
    """One row for each row θ_i of `unit_field`, from the density exp(θ_i·x + xᵀΘx).

    Each is the state of its own Gibbs chain after `sweeps` sweeps. `support` is one for all
    columns or one for each. `clamp` holds columns fixed, at a scalar or at one value a row.
    """
    sweeps, seed = count("sweeps", sweeps, least=1), count("seed", seed, least=0)
    field = _finite_matrix("unit_field", np.atleast_2d(unit_field))
    n, p = field.shape
    if not isinstance(clamp, Mapping | None):
        raise TypeError(f"`clamp` must be a dict of columns and their values, but got {clamp!r}.")
    entries = _symmetric_entries(coupling, p)
    supports = _per_column(support, p)
    start = np.broadcast_to([each.nearest(np.zeros(1))[0] for each in supports], (n, p))
    start = start.copy() if clamp else start
    for column, values in (clamp or {}).items():
        start[:, column] = _clamped_values(column, values, supports, n)
    table = SupportTable.of([None if t in (clamp or {}) else s for t, s in enumerate(supports)])
    if not is_normalisable(entries, table.gaussian):
        raise ValueError(
            "The coupling cannot be normalised: its block over the Real() columns, "
            f"{np.flatnonzero(table.gaussian).tolist()[:10]}, must be negative definite. "
            "Make their diagonal entries more negative, or give them a bounded support."
        )
    keys = np.arange(n, dtype=np.uint64)
    return Conditionals.of(table, entries).run_chains(
        start, keys, sweeps=sweeps, seed=seed, offset=field
    )


def screening_loss(
    x: ArrayLike, unit_field: ArrayLike, coupling: ArrayLike | sparse.sparray, support: Supports
) -> ScreeningLoss:
    """(1/n) Σ_i Σ_t exp(−h_it (x_it − m_t) − Θ_tt (x_it² − q_t)), on bounded supports.

    h_it = θ_it + 2 Σ_{u≠t} Θ_tu x_iu, and m_t and q_t are the means of x and x² under the uniform
    measure. `unit_field` is (n, p), or (p,) if shared. A sparse coupling keeps its pattern.
    """
    data, field = np.asarray(x, dtype=float), np.asarray(unit_field, dtype=float)
    if data.ndim != 2 or not data.size or field.shape not in (data.shape, data.shape[1:]):
        raise ValueError(
            "Expected x of shape (n, p) and unit_field of shape (n, p) or (p,), "
            f"but got {data.shape} and {field.shape}."
        )
    n, p = data.shape
    supports = _per_column(support, p)
    table = SupportTable.of(supports)
    if unbounded := [t for t, each in enumerate(supports) if not each.bounded]:
        raise ValueError(
            f"The screening loss needs bounded supports, but column {unbounded[0]} is "
            "Real(). Give it an Interval."
        )
    entries = _symmetric_entries(coupling, p, keep_zeros=True)
    conditionals = Conditionals.of(table, entries)
    result = conditionals.evaluate(
        data,
        loss="screening",
        offset=np.broadcast_to(field, (n, p)),
        weights=np.broadcast_to(1 / n, (n, p)),
        wanted=["cell_gradient", "off_support"],
    )
    if result.off_support or not result.value < _SATURATED / n:
        _finite_matrix("unit_field", np.atleast_2d(field))
        for t, each in enumerate(supports):
            _require_inside(f"Column {t} of x", data[:, t], each)
        raise OverflowError("The screening loss overflows here. Use smaller fields and couplings.")

    sources = np.where(conditionals.sources > p, conditionals.targets, conditionals.sources)
    slopes = result.gradient / (1 + (conditionals.sources > p))
    one_sided = sparse.csr_array((slopes, sources, conditionals.starts), shape=(p, p))
    if sparse.issparse(coupling):
        t, u = entries.coords
        values = np.ravel(one_sided[t, u] + one_sided[u, t]) if len(t) else entries.data
        gradient = sparse.coo_array((values, (t, u)), shape=(p, p)).asformat(coupling.format)  # type: ignore[union-attr]
    else:
        gradient = (half := one_sided.toarray()) + half.T
    fields = result.cell_gradient if field.ndim == 2 else result.cell_gradient.sum(axis=0)
    return ScreeningLoss(result.value, fields, gradient)


def _finite_matrix(name: str, values: ArrayLike) -> Floats:
    matrix = np.asarray(values, dtype=float)
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise ValueError(f"`{name}` must be a matrix with columns, but has shape {matrix.shape}.")
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise ValueError(
            f"`{name}` must be finite, but holds {matrix[row, column]} in row {row}, "
            f"column {column}."
        )
    return matrix


def _symmetric_entries(coupling: Any, p: int, *, keep_zeros: bool = False) -> sparse.coo_array:
    """The stored entries; with `keep_zeros`, a dense coupling stores them all."""
    if np.shape(coupling) != (p, p):
        raise ValueError(f"Expected a coupling of shape {(p, p)}, but got {np.shape(coupling)}.")
    if keep_zeros and not sparse.issparse(coupling):
        pattern = (np.tile(np.arange(p), p), np.arange(0, p * p + 1, p))
        coupling = (np.ravel(coupling), *pattern)
    matrix = sparse.csr_array(coupling, shape=(p, p), dtype=float, copy=True)
    matrix.sum_duplicates()
    entries = matrix.tocoo()
    if not np.isfinite(entries.data).all():
        _finite_matrix("coupling", matrix.toarray())
    gaps = abs(matrix - matrix.T)
    if gaps.data.max(initial=0) > 1e-10 * np.abs(entries.data).max(initial=0):
        t, u = divmod(int(gaps.argmax()), p)
        raise ValueError(
            f"The coupling must be symmetric, but entry ({t}, {u}) is {matrix[t, u]:g} and entry "
            f"({u}, {t}) is {matrix[u, t]:g}. Pass (Θ + Θ.T) / 2 if that is what you mean."
        )
    return entries


def _per_column(support: Supports, p: int) -> list[Family]:
    if isinstance(support, Mapping):
        if set(support) != set(range(p)):
            odd = sorted(set(support) ^ set(range(p)), key=str)[0]
            raise ValueError(f"`support` must cover columns 0 to {p - 1} exactly; see {odd!r}.")
        support = [support[t] for t in range(p)]
    supports = list(support) if isinstance(support, Sequence) else [support] * p
    if len(supports) != p or not all(isinstance(each, Family) for each in supports):
        raise ValueError(
            f"`support` must be Levels(...), Interval(...) or Real(), or one for each of the {p} "
            f"columns, but got {support!r}."
        )
    return supports


def _clamped_values(column: int, values: ArrayLike, supports: list[Family], n: int) -> Floats:
    if not (isinstance(column, Integral) and 0 <= column < len(supports)):
        raise ValueError(f"`clamp` takes columns 0 to {len(supports) - 1}, but got {column!r}.")
    numbers = np.asarray(values, dtype=float)
    if numbers.shape not in ((), (n,)):
        raise ValueError(
            f"The clamp on column {column} must be a scalar or {n} values, one a row, "
            f"but has shape {numbers.shape}."
        )
    _require_inside(f"The clamp on column {column}", np.atleast_1d(numbers), supports[column])
    return numbers


def _require_inside(what: str, values: Floats, support: Family) -> None:
    if not (inside := support.contains(values)).all():
        row = int(np.argmin(inside))
        raise ValueError(
            f"{what} has the value {values[row]:.10g} in row {row}, outside its support, {support}."
        )
