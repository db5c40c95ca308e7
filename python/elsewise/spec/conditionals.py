"""The core's loss and sampler, which see a model as one conditional for each column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse

from elsewise.base import _core
from elsewise.base.arrays import Floats, Integers, Keys, no_values
from elsewise.spec.families import Real, SupportTable

Loss: TypeAlias = Literal["pseudolikelihood", "screening"]
Wanted: TypeAlias = Literal[
    "blocks",
    "basis_curvature",
    "cell_gradient",
    "cell_curvature",
    "row_value",
    "row_gradient",
    "off_support",
]


@dataclass(frozen=True)
class Pass:
    """Sums over rows, and whatever else was wanted. See `cpp/core/loss.hpp` for the layouts."""

    value: float
    gradient: Floats
    off_support: int
    blocks: Floats = field(default_factory=no_values)
    mixed: Floats = field(default_factory=no_values)
    outer: Floats = field(default_factory=no_values)
    cell_gradient: Floats = field(default_factory=no_values)
    cell_curvature: Floats = field(default_factory=no_values)
    row_value: Floats = field(default_factory=no_values)
    row_gradient: Floats = field(default_factory=no_values)


@dataclass(frozen=True)
class Conditionals:
    """A compressed sparse matrix whose row t holds the coefficients of column t's conditional.

    Its columns, the sources, are the p data columns, the k scores `x @ basis` and the constant 1,
    which sum to the field; then the shape: the curvature, and the weights of a support's tables.
    A stored position is a slot.
    """

    supports: SupportTable
    starts: Integers
    sources: Integers
    coefficients: Floats
    basis: Floats

    @classmethod
    def of(
        cls,
        supports: SupportTable,
        coupling: Floats | sparse.sparray,
        *,
        field: Floats | None = None,
        table_weights: Floats | None = None,
    ) -> Conditionals:
        """Those of the density exp(field·x + xᵀ coupling x).

        Each stored entry off the diagonal gets a slot worth twice the entry, and each on it a slot
        for the curvature. `table_weights` is (p, most tables).
        """
        p = len(supports)
        entries = sparse.coo_array(coupling)
        diagonal = entries.row == entries.col
        parts = [
            (entries.row, np.where(diagonal, p + 1, entries.col), entries.data * (2 - diagonal))
        ]
        if field is not None:
            parts.append((np.arange(p), np.full(p, p), field))
        if table_weights is not None:
            t, table = np.nonzero(np.arange(table_weights.shape[1]) < supports.tables[:, None])
            parts.append((t, p + 2 + table, table_weights[t, table]))
        targets, sources, values = (np.concatenate(part) for part in zip(*parts, strict=True))
        starts, order = arrange_slots(targets, sources, p)
        return cls(supports, starts, sources[order], values[order].astype(float), np.empty((p, 0)))

    def with_coefficients(self, coefficients: Floats, basis: Floats | None = None) -> Conditionals:
        basis = self.basis if basis is None else basis
        return Conditionals(self.supports, self.starts, self.sources, coefficients, basis)

    @property
    def targets(self) -> Integers:
        """The column whose conditional each slot belongs to."""
        return np.repeat(np.arange(len(self.supports)), np.diff(self.starts))

    def evaluate(
        self,
        x: Floats,
        *,
        loss: Loss = "pseudolikelihood",
        offset: Floats | None = None,
        weights: Floats | None = None,
        learned: int = 0,
        wanted: Sequence[Wanted] = (),
    ) -> Pass:
        """The loss summed over the cells of `x`; infinite if a real column does not curve down.

        `offset` adds to each cell's field and `weights` multiplies its loss; both are shaped like
        `x`, with any strides. The gradient covers the slots, then the last `learned` columns of
        the basis, one after another.
        """
        return Pass(**_core.loss(self, x, offset, weights, loss == "screening", learned, wanted))

    def run_chains(
        self,
        start: Floats,
        keys: Keys,
        *,
        sweeps: int,
        seed: int,
        averaged: int = 0,
        offset: Floats | None = None,
        free: Floats | None = None,
    ) -> Floats:
        """Gibbs-sample a chain a row, clamping given columns and cells where `free` is zero.

        Returns the last state, or the conditional means averaged over the last `averaged` sweeps.
        """
        return _core.gibbs(self, start, offset, free, keys, seed % 2**64, sweeps, averaged)


def arrange_slots(targets: Integers, sources: Integers, p: int) -> tuple[Integers, Integers]:
    """The row starts of a list of slots, and the order that puts them in compressed form."""
    starts = np.concatenate([[0], np.cumsum(np.bincount(targets, minlength=p))])
    rank = targets.astype(np.int64) * (sources.max(initial=0) + 1) + sources
    return starts, np.argsort(rank, kind="stable")


def standard_normals(keys: Keys, columns: int, *, seed: int) -> Floats:
    """(keys, columns) independent draws, each row's fixed by its key and the seed."""
    start = np.zeros((len(keys), columns))
    if not columns:
        return start
    independent = Conditionals.of(SupportTable.of([Real()] * columns), -0.5 * np.eye(columns))
    return independent.run_chains(start, keys, sweeps=1, seed=seed)
