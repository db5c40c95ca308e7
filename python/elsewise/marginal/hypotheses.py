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
from elsewise.marginal.groups import group_series, offset_pools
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
    every, nothing = np.arange(p), Edges.none()
    rank = unit_fields.rank if isinstance(unit_fields, LowRank) else 0
    series = group_series(design)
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
    stated = Hypothesis(basis, rank, required, offset_pools(design, series), allowed)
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


def _within(edges: Edges, allowed: Booleans) -> Booleans:
    return edges.total(~allowed[edges.t, edges.u]) == 0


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
    """The edges that no penalty may drop: an effect runs through them, or needs them adjusted."""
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
