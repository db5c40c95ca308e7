"""Edges that groups suggest pooling: one variable's sites tend to be linked alike."""

from __future__ import annotations

import itertools

import numpy as np

from elsewise.base.arrays import Booleans, Integers
from elsewise.data.design import Design
from elsewise.graphical.marginal.edges import Edges

_FEW_PAIRS = 6  # All those of four sites.
_DOUBT = 4  # A gain in the deviance that cannot rule another split out.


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


def spillover_networks(design: Design, a: Integers, y: Integers) -> list[Booleans]:
    """The (sites, sites) links from an intervention to an outcome, if they show in no order.

    Each pair's slope is a regression's, both ways. The pairs are split in two by it, which counts
    if the gain beats the cost of saying which is which. The smaller part is linked, since the
    hidden field hides the level; or, among a few pairs, either part, the nearer first.
    """
    sites, scale, correlation = len(a), design.encoder.scale, design.correlation
    spare = design.units - sites - 1
    if sites < 3 or spare < sites or design.encoder.constant[np.r_[a, y]].any():
        return []
    precision, across = np.linalg.pinv(correlation[np.ix_(a, a)]), correlation[np.ix_(a, y)]
    slopes, sizes = precision @ across, scale[y] / scale[a, None]
    noise = correlation[y, y] - (slopes * across).sum(axis=0)
    variance = np.mean(np.outer(precision.diagonal(), noise) * sizes**2) / spare
    t, u = np.triu_indices(sites, 1)
    values = (slopes * sizes)[t, u] + (slopes * sizes)[u, t]
    order, pairs = np.argsort(values), len(t)
    below, totals = np.arange(1, pairs), np.cumsum(values[order] - values.mean())[:-1]
    gains = totals**2 * pairs / (below * (pairs - below)) / max(2 * variance, 1e-300)
    gains -= 2 * np.cumsum(np.log((pairs + 1 - below) / below))
    found, few = [], pairs <= _FEW_PAIRS
    for split in np.flatnonzero(gains > max(gains.max() - _DOUBT * few - 1e-9, 0)):
        for side in (upper := np.argsort(order) > split, ~upper):
            linked = np.zeros((sites, sites), bool)
            linked[t, u] = linked[u, t] = side
            ordered = (linked[1:, 1:] == linked[:-1, :-1]).all()
            if few or (2 * side.sum() <= pairs and not ordered):
                found.append(linked)
    return sorted(found, key=lambda linked: np.abs(np.subtract(*np.nonzero(linked))).mean())


def first_network(design: Design) -> int:
    """The number of its pool, which lies past those of `offset_pools` and of ties."""
    return len(design.correlation) ** 3


def network_pools(design: Design) -> list[Edges]:
    """A pool for each of the `spillover_networks` between any two groups."""
    roles, series = design.roles, group_series(design)
    sides = (design.varying(role.names) for role in (roles.interventions, roles.outcomes))
    pairs = itertools.product(*([s for s in series if s[0] in side] for side in sides))
    ends = [
        (a[here], y[there])
        for a, y in (pairs if roles.grouped else ())
        for here, there in map(np.nonzero, spillover_networks(design, a, y))
    ]
    first = first_network(design)
    return [Edges.pools(design, t, u, np.full(len(t), first + k)) for k, (t, u) in enumerate(ends)]
