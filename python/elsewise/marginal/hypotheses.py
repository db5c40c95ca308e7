"""What the caller's roles and sets say about the model's structure, before any search."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from elsewise.arrays import Booleans, Floats, Integers
from elsewise.couplings import Couplings, Graph, Tied
from elsewise.design import Design
from elsewise.marginal.edges import Edges
from elsewise.unit_fields import LowRank, Subspace, UnitFields

_MOST_FREE_COVARIATES = 30
_MOST_FREE_EDGES = 1500


@dataclass(frozen=True)
class Hypothesis:
    """A family of pooled models.

    Every member has the `required` edges. The search may add any of the `pools`, and any single
    edge that is `allowed`, a (p, p) mask. A `rank` of None is to be chosen.
    """

    basis: Floats
    rank: int | None
    required: Edges
    pools: Edges
    allowed: Booleans
    note: str = ""


def hypotheses(design: Design, unit_fields: UnitFields, couplings: Couplings) -> list[Hypothesis]:
    """The structure as stated, followed by one for each proxy that might not be a proxy."""
    p, encoder, roles = len(design.correlation), design.encoder, design.roles
    every, nothing = np.arange(p), Edges.singles(design, np.arange(0), np.arange(0))
    rank = unit_fields.rank if isinstance(unit_fields, LowRank) else 0
    series = _series(design)
    basis = np.empty((p, 0))
    if isinstance(unit_fields, Subspace):
        basis = unit_fields.basis
    elif isinstance(unit_fields, LowRank) and series and (rank != 0 or roles.grouped):
        basis = np.column_stack([np.isin(every, columns) for columns in series])
    basis = _independent(basis * (encoder.scale * ~encoder.constant)[:, None])

    if isinstance(couplings, Graph | Tied):
        labels = couplings.edge_labels(encoder.columns)
        t, u = np.nonzero(np.triu(labels))
        given = Edges.pools(design, t, u, labels[t, u])
        return [Hypothesis(basis, rank, given, nothing, np.zeros((p, p), bool))]

    allowed = design.can_couple(every[:, None], every)
    required = _required(design, series, known_basis=isinstance(unit_fields, Subspace))
    stated = Hypothesis(basis, rank, required, _pools(design, series), allowed)
    if not (roles.proxies and roles.causal):
        return [stated]

    acting = encoder.positions(roles.interventions.names + roles.outcomes.names)
    proxies = encoder.positions(roles.proxies)
    if rank == 0 and not basis.size:  # With nothing hidden, proxies are covariates.
        return [
            replace(stated, required=required | Edges.singles(design, proxies[:, None], acting))
        ]
    allowed[np.ix_(proxies, acting)] = allowed[np.ix_(acting, proxies)] = False
    stated = replace(stated, pools=stated.pools.select(_within(stated.pools, allowed)))
    freed = [
        replace(
            stated,
            required=required | Edges.singles(design, encoder.positions([name])[:, None], acting),
            note=f"{name!r} acts on the interventions or outcomes, so is no proxy",
        )
        for name in roles.proxies
    ]
    return [stated, *freed] if len(roles.proxies) > 2 else [stated]


def spillovers(design: Design, pools: Edges, chosen: Edges) -> list[Edges]:
    """Pools from interventions to outcomes, one site further off than any that was chosen."""
    encoder, roles = design.encoder, design.roles
    if not (roles.grouped and len(pools)):
        return []
    site, side = np.zeros(len(encoder.columns), int), np.zeros(len(encoder.columns), int)
    for role, sign in ((roles.interventions, -1), (roles.outcomes, 1)):
        for _, names in role.groups:
            for position, name in enumerate(names):
                site[encoder.positions([name])], side[encoder.positions([name])] = position, sign

    def offsets(edges: Edges) -> Floats:
        """Each parameter's common offset from intervention to outcome, or NaN if it has none."""
        across = side[edges.t] * side[edges.u] < 0
        offset = np.where(across, (site[edges.u] - site[edges.t]) * side[edges.u], np.nan)
        sizes = edges.total(np.ones(len(offset)))
        mean = edges.total(offset) / sizes
        return np.where(edges.total((offset - mean[edges.label]) ** 2) == 0, mean, np.nan)

    near = side[chosen.t] * side[chosen.u] < 0
    reached = ((site[chosen.u] - site[chosen.t]) * side[chosen.u])[near]
    reached = reached[np.abs(reached) <= site.max() // 2]
    found = offsets(pools)
    further = [found == reached.min(initial=0) - 1, found == reached.max(initial=0) + 1]
    return [pools.select(mask) for mask in further if mask.any()]


def _within(edges: Edges, allowed: Booleans) -> Booleans:
    return edges.total(1.0 * ~allowed[edges.t, edges.u]) == 0


def _series(design: Design) -> list[Integers]:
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


def _independent(basis: Floats) -> Floats:
    """Columns with the same span, none redundant, each with a largest entry of one."""
    basis = basis[:, basis.any(axis=0)]
    if not basis.size:
        return basis
    basis = basis / np.abs(basis).max(axis=0)
    triangle, order = scipy.linalg.qr(basis, mode="r", pivoting=True)
    rank = int((np.abs(triangle.diagonal()) > 1e-9 * abs(triangle[0, 0])).sum())
    return basis[:, np.sort(order[:rank])]


def _required(design: Design, series: list[Integers], *, known_basis: bool) -> Edges:
    """The edges that no penalty may drop, because an effect runs through them or is biased without."""
    encoder, roles, p = design.encoder, design.roles, len(design.correlation)
    interventions = encoder.positions(roles.interventions.names)
    outcomes = encoder.positions(roles.outcomes.names)
    acting = np.concatenate([interventions, outcomes])
    adjusting = np.setdiff1d(np.arange(p), encoder.positions(roles.proxies))
    covariates = np.setdiff1d(adjusting, acting)

    pairs = np.array(list(itertools.combinations(series, 2)) or np.empty((0, 2, 0)), np.int64)
    same_site = Edges.singles(design, pairs[:, 0], pairs[:, 1])
    if roles.grouped or not roles.causal:
        return same_site
    if not known_basis and 4 * p <= design.units and len(acting) * p <= _MOST_FREE_EDGES:
        free = adjusting if len(covariates) <= _MOST_FREE_COVARIATES else acting
        return same_site | Edges.singles(design, free[:, None], adjusting)
    # With every pair free, nothing would be left to tell a known basis from the couplings.
    aligned = len(interventions) == len(outcomes)
    return same_site | Edges.singles(
        design, interventions if aligned else interventions[:, None], outcomes
    )


def _pools(design: Design, series: list[Integers]) -> Edges:
    """Edges between two groups at one offset, along a line or round a ring; and a column's to a group."""
    if not series:
        return Edges.singles(design, np.arange(0), np.arange(0))
    sites = len(series[0])
    here, there = np.divmod(np.arange(sites * sites), sites)
    offset = there - here
    wrapped = (offset + sites // 2) % sites - sites // 2
    ring = (wrapped != 0) & (np.abs(wrapped) <= sites // 4)
    parts = []
    for number, (j, k) in enumerate(itertools.combinations_with_replacement(range(len(series)), 2)):
        for mask, shift, base in (((offset != 0), offset, sites), (ring, wrapped, 3 * sites)):
            kept = mask & ((j != k) | (shift > 0))
            parts.append(
                (
                    series[j][here[kept]],
                    series[k][there[kept]],
                    4 * sites * number + base + shift[kept],
                )
            )
    first = 4 * sites * len(series) ** 2
    loose = np.setdiff1d(np.arange(len(design.correlation)), np.concatenate(series))
    for number, (column, columns) in enumerate(itertools.product(loose, series), start=first):
        parts.append((np.full(sites, column), columns, np.full(sites, number)))
    pools = Edges.pools(design, *map(np.concatenate, zip(*parts, strict=True)))
    return pools.select(pools.total(np.ones(len(pools.t))) > 1)
