"""Refusals that rest on the rows in which two columns are both observed."""

from __future__ import annotations

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Floats
from elsewise.data.blocks import Blocks
from elsewise.data.design import LEAST_UNITS, Design
from elsewise.data.options import Options
from elsewise.data.rows import Rows
from elsewise.graphical.marginal.hypotheses import hypotheses
from elsewise.graphical.missing.pieces import piece_rows

_COLLINEAR = 1e-10


def check_overlap(design: Design, options: Options) -> None:
    counts, totals, squares, products = design.rows.sum(_sums_by_piece)
    columns, roles = design.encoder.columns, design.roles
    spreads = counts * squares - totals**2
    together = np.square(counts * products - totals * totals.T)
    varies = (spreads > _COLLINEAR * counts**2) & design.continuous[:, None]
    copies = varies & (counts >= LEAST_UNITS) & (together > (1 - _COLLINEAR) * spreads * spreads.T)
    for t, u in np.argwhere(np.triu(copies & varies.T, 1)):
        raise ValueError(
            f"Column {columns[u]!r} is a repeated copy of {columns[t]!r}, up to its units, "
            "wherever both are observed. Merge them, or leave one of them out."
        )
    if not roles.causal:
        return
    edges = hypotheses(design, options.unit_fields, options.couplings)[0].required
    acting = design.encoder.positions(roles.interventions.names + roles.outcomes.names)
    unseen = (edges.total(counts[edges.t, edges.u]) == 0)[edges.label]
    for i in np.flatnonzero(unseen & (np.isin(edges.t, acting) | np.isin(edges.u, acting))):
        raise ValueError(
            f"Columns {columns[edges.t[i]]!r} and {columns[edges.u[i]]!r} are never observed "
            "together, but the effect depends on their coupling. Leave one of them out, or add "
            "units that have both."
        )
    given = design.encoder.positions(roles.interventions.names)
    still = (spreads <= _COLLINEAR * counts**2) & ~design.encoder.constant[:, None]
    for t, u in ((edges.t, edges.u), (edges.u, edges.t)):
        unidentified = (edges.total(~still[t, u]) == 0)[edges.label]
        for i in np.flatnonzero(unidentified & np.isin(t, given)):
            raise ValueError(
                f"Intervention {columns[t[i]]!r} never varies where {columns[u[i]]!r} is observed, "
                f"but the effect depends on their coupling. Add units that have {columns[u[i]]!r} "
                "under another intervention, or leave that column out."
            )


def _sums_by_piece(rows: Rows) -> tuple[Floats, Floats, Floats, Floats]:
    pieces = rows.pieces(piece_rows(rows.x.shape[1])) if len(rows) else [rows]
    return Blocks(pieces).sum(_pairwise_sums)


def _pairwise_sums(rows: Rows) -> tuple[Floats, Floats, Floats, Floats]:
    """At (t, u): the sums of 1, x_t, x_t² and x_t x_u over the rows that have both."""
    seen, x = np.asfortranarray(~np.isnan(rows.x), float), np.nan_to_num(rows.x)
    return _core.gram(seen), _core.gram(x, seen), _core.gram(x * x, seen), _core.gram(x)
