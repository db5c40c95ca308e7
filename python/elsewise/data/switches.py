"""Refuses clusters and anticipation that a panel's interventions leave no sense in."""

from __future__ import annotations

from typing import Any

import numpy as np

from elsewise.data.blocks import Blocks
from elsewise.data.encoding import Encoder
from elsewise.data.grid import Grid
from elsewise.data.roles import Roles


def require_design(grids: Blocks[Grid], roles: Roles, encoder: Encoder) -> None:
    if not (roles.cluster or roles.anticipation):
        return
    if roles.anticipation and not roles.causal:
        raise ValueError("`anticipation` needs an intervention. Name one, or leave it out.")
    columns = encoder.positions(roles.interventions.names).tolist()
    everyone, *found = grids.sum(_switches, columns)
    label = " with ".join(map(repr, roles.cluster))
    if roles.cluster and len(set(everyone)) == 1:
        raise ValueError(
            f"{label} has only one cluster, but errors are found by comparing clusters. Name a "
            "finer column, or leave `cluster` out."
        )
    for column, (clusters, rises, falls) in zip(columns, found, strict=True):
        name = encoder.columns[column]
        if roles.cluster and len(set(clusters)) == 1:
            raise ValueError(
                f"Intervention {name!r} changes in only one cluster of {label}, whose shocks "
                "cannot be told from its effect. Average each cluster's units into one unit, and "
                "fit those: one treated unit is judged against the others."
            )
        if roles.anticipation and ((rises and falls) or not encoder.supports[column].binary):
            raise ValueError(
                f"`anticipation` needs a yes or no that never switches back, but {name!r} is not "
                "one. Move the column earlier yourself, or leave `anticipation` out."
            )
        if roles.anticipation and not (rises or falls):
            raise ValueError(
                f"With `anticipation={roles.anticipation}`, no unit has a row from before it "
                f"adopts {name!r}. Lower `anticipation`, or add earlier periods."
            )


def _switches(grid: Grid, columns: list[int]) -> tuple[Any, ...]:
    """Two of the clusters; and for each column, two in which it changes, its rises and falls."""
    clusters = grid.keys if grid.clusters is None else grid.clusters
    found: list[object] = [np.unique(clusters[grid.weights > 0])[:2].tolist()]
    for column in columns:
        steps = np.diff(grid.filled[column], axis=0) * (grid.weights > 0)
        found.append(
            (
                np.unique(clusters[steps.any(axis=0)])[:2].tolist(),
                (steps > 0).sum(),
                (steps < 0).sum(),
            )
        )
    return tuple(found)
