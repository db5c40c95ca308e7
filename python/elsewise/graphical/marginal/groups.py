"""Edges that groups suggest pooling: one variable's sites tend to be linked alike."""

from __future__ import annotations

import itertools

import numpy as np

from elsewise.base.arrays import Booleans, Integers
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


def mirrored(
    design: Design, ends: tuple[Integers, Integers], pools: Edges, chosen: Edges, fixed: int
) -> Edges | None:
    """The edges with those between two groups traded for the absent ones, if those are as few.

    A constant can move from all of two groups' couplings into their hidden fields' covariance, and
    leave the fit as it was. On short rows that turns one sparse graph into another, which no search
    that goes an edge at a time would reach. The first `fixed` edges stay.
    """
    p, pairs = len(design.correlation), Edges.singles(design, ends[0][:, None], ends[1])

    def within(edges: Edges, names: Integers) -> Booleans:
        return edges.total(~np.isin(edges.t * p + edges.u, names)) == 0

    traded = within(chosen, pairs.names) & (np.arange(len(chosen)) >= fixed)
    absent, filling = pairs.without(chosen.t * p + chosen.u), Edges.none()
    # No pool has more entries than there are sites.
    if not 0 < len(absent) <= len(ends[0]) * traded.sum():
        return None
    while (fitting := within(pools, absent.names)).any():
        largest = pools.select(np.arange(len(pools)) == np.argmax(fitting * pools.sizes))
        absent, filling = absent.without(largest.t * p + largest.u), filling | largest
    filling |= absent
    return chosen.select(~traded) | filling if len(filling) <= traded.sum() else None


def spillovers(design: Design, pools: Edges, chosen: Edges) -> list[Edges]:
    """Pools from interventions to outcomes, one site further off than any chosen, on each side.

    Such edges are often too weak to be worth their penalty, yet together they move the effect.
    """
    encoder, roles = design.encoder, design.roles
    if not (roles.grouped and len(pools)):
        return []
    site, side = np.zeros((2, len(encoder.columns)), int)
    for role, sign in ((roles.interventions, -1), (roles.outcomes, 1)):
        for _, names in role.groups:
            columns = encoder.positions(names).reshape(len(names), -1)
            site[columns], side[columns] = np.arange(len(names))[:, None], sign

    def offsets(edges: Edges) -> Integers:
        """From intervention to outcome, for each entry; zero for entries of other kinds."""
        across = side[edges.t] * side[edges.u] < 0
        return (site[edges.u] - site[edges.t]) * side[edges.u] * across

    reached = set(offsets(chosen).tolist())
    found = []
    for step in (-1, 1):
        further = next(offset for offset in itertools.count(step, step) if offset not in reached)
        found.append(pools.select(pools.total(offsets(pools) != further) == 0))
    return [edges for edges in found if len(edges)]
