"""A covariate that was absorbed has no coupling, so other data must leave it absorbed too."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid
from elsewise.directed.design import CONSTANT, PanelDesign, count_varying, two_way_products

_UNEXPLAINED = 1e-8  # Looser than the fit's own test, which a part of its table must pass too.


def require_absorbed(grids: Blocks[Grid], design: PanelDesign, names: Sequence[Hashable]) -> None:
    for column in _freed(grids, design):
        raise ValueError(
            f"The covariate {names[column]!r} was {dict(design.absorbed)[column]} in the fitted "
            "table, so the model has no effect for it, but in `data` it is not. Keep it so, or "
            "fit again on a table that includes these rows."
        )


def _freed(grids: Blocks[Grid], design: PanelDesign) -> Iterator[int]:
    """The absorbed columns that have variation of their own here."""
    exposures = {link.exposure for link in design.links}  # These need no coupling.
    absorbed = [(column, reason) for column, reason in design.absorbed if column not in exposures]
    if constant := [column for column, reason in absorbed if reason == CONSTANT]:
        yield from np.compress(grids.sum(count_varying, constant) > 0, constant).tolist()
    if determined := [column for column, reason in absorbed if reason != CONSTANT]:
        # The interventions are there so that the same rows count as in the fit.
        columns = [*design.covariates, *determined, *design.interventions]
        within, both = two_way_products(grids.map(design.read), columns)
        kept = slice(len(design.covariates))
        left = both - both[:, kept] @ np.linalg.lstsq(both[kept, kept], both[kept])[0]
        free = left.diagonal() > _UNEXPLAINED * (within.diagonal() + 1)
        yield from (column for column in determined if free[columns.index(column)])
