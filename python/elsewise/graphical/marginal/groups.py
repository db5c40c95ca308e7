"""Edges that groups suggest pooling: one variable's sites tend to be linked alike."""

from __future__ import annotations

import itertools

import numpy as np

from elsewise.base.arrays import Integers
from elsewise.data.design import Design
from elsewise.graphical.marginal.edges import Edges


def group_series(design: Design) -> list[Integers]:
    """Each group's model columns, site by site. A group of categories has one for each label."""
    series: list[Integers] = []
    for group, names in design.roles.groups:
        variables = [design.encoder.variable(name) for name in names]
        if len({variable.labels if variable.one_hot else () for variable in variables}) > 1:
            raise ValueError(
                f"The columns of group {group!r} have different categories. Give them the same "
                "categorical type."
            )
        series += list(design.encoder.positions(names).reshape(len(names), -1).T)
    return series


def offset_pools(design: Design, series: list[Integers]) -> Edges:
    """Edges between two groups at one offset, on a line or a ring; and a column's to a group."""
    if not series:
        return Edges.none()
    sites = len(series[0])
    here, there = np.divmod(np.arange(sites * sites), sites)
    along = there - here
    around = (along + sites // 2) % sites - sites // 2
    patterns = [(along, sites), (around, sites // 4)]

    parts, numbered = [], sites
    for j, k in itertools.combinations_with_replacement(range(len(series)), 2):
        for offset, furthest in patterns:
            kept = (np.abs(offset) <= furthest) & (offset > 0 if j == k else offset != 0)
            parts.append((series[j][here[kept]], series[k][there[kept]], numbered + offset[kept]))
            numbered += 2 * sites
    loose = np.setdiff1d(np.arange(len(design.correlation)), np.concatenate(series))
    for number, (column, columns) in enumerate(itertools.product(loose, series), start=numbered):
        parts.append((np.full(sites, column), columns, np.full(sites, number)))
    pools = Edges.pools(design, *map(np.concatenate, zip(*parts, strict=True)))
    return pools.select(pools.sizes > 1)


def neighbours(design: Design, pools: Edges) -> Edges:
    """The pools that join an outcome to an intervention or outcome one site along a line."""
    encoder, roles = design.encoder, design.roles
    site, side = np.zeros((2, len(encoder.columns)), int)
    for role, weight in ((roles.interventions, 1), (roles.outcomes, 2)) if roles.grouped else ():
        for _, names in role.groups:
            columns = encoder.positions(names).reshape(len(names), -1)
            site[columns], side[columns] = np.arange(len(names))[:, None], weight
    near = (np.abs(site[pools.t] - site[pools.u]) == 1) & (side[pools.t] * side[pools.u] >= 2)
    return pools.select(pools.total(~near) == 0)
