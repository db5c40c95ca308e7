"""What the caller's roles and sets say about the model's structure, before any search."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.data.design import Design
from elsewise.data.options import Options
from elsewise.data.roles import Names, Roles
from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.groups import group_series, offset_pools
from elsewise.graphical.marginal.selection import DoubleSelection
from elsewise.spec.couplings import Couplings, Graph, Sparse, Tied
from elsewise.spec.unit_fields import LowRank, Shared, Subspace, UnitFields

_MOST_MODELLED_COVARIATES = 30
_MOST_FREE_COVARIATES = 60  # Only covariates with missing cells are modelled in such numbers.
_MOST_FREE_EDGES = 3000
_SPARE_UNITS = 5  # Beyond one a column, before every covariate can be adjusted for.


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

    def without(self, barred: Booleans) -> Hypothesis:
        """With no edge where a (p, p) mask is set."""
        required, pools = (
            e.select(e.total(barred[e.t, e.u]) == 0) for e in (self.required, self.pools)
        )
        return replace(self, required=required, pools=pools, allowed=self.allowed & ~barred)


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
    required = _required(design, series, unit_fields)
    stated = Hypothesis(basis, rank, required, offset_pools(design, series), allowed)
    if not (roles.proxies and roles.causal):
        return [stated]

    acting = encoder.positions(roles.interventions.names + roles.outcomes.names)
    proxies = encoder.positions(roles.proxies)
    if rank == 0 and not basis.size:  # With nothing hidden, proxies are covariates.
        return [
            replace(stated, required=required | Edges.singles(design, proxies[:, None], acting))
        ]
    barred = np.outer(np.isin(every, proxies), np.isin(every, acting))
    stated = stated.without(barred | barred.T)
    freed = [
        replace(
            stated,
            required=required | Edges.singles(design, encoder.positions([name])[:, None], acting),
            note=f"{name!r} acts on the interventions or outcomes, so is no proxy",
        )
        for name in roles.proxies
    ]
    return [stated, *freed] if len(roles.proxies) > 2 else [stated]


def _independent(basis: Floats) -> Floats:
    """Columns with the same span, none redundant, each with a largest entry of one."""
    basis = basis[:, basis.any(axis=0)]
    if not basis.size:
        return basis
    basis = basis / np.abs(basis).max(axis=0)
    triangle, order = scipy.linalg.qr(basis, mode="r", pivoting=True)
    rank = int((np.abs(triangle.diagonal()) > 1e-9 * abs(triangle[0, 0])).sum())
    return basis[:, np.sort(order[:rank])]


def _required(design: Design, series: list[Integers], unit_fields: UnitFields) -> Edges:
    """The edges that no penalty may drop: an effect runs through them, or needs them adjusted."""
    encoder, roles = design.encoder, design.roles
    pairs = np.array(list(itertools.combinations(series, 2)) or np.empty((0, 2, 0)), np.int64)
    required = Edges.singles(design, pairs[:, 0], pairs[:, 1])
    if not roles.causal:
        return required
    interventions = encoder.positions(roles.interventions.names)
    outcomes = encoder.positions(roles.outcomes.names)
    acting = np.concatenate([interventions, outcomes])
    # A given column has no loading, so what it says of the confounder must be in its edges.
    given = encoder.positions(roles.conditioning)
    required |= Edges.singles(design, given[:, None], encoder.positions(roles.proxies))

    names = adjusted_for(design, unit_fields)
    if names is not None:
        covariates = encoder.positions(names)
        modelled = covariates[design.supports.modelled[covariates]]
        required |= Edges.singles(design, covariates[:, None], acting)
        if len(modelled) <= _MOST_FREE_COVARIATES:
            required |= Edges.singles(design, modelled[:, None], covariates)
    if roles.grouped:
        return required
    if names is not None:
        return required | Edges.singles(design, acting[:, None], acting)
    aligned = len(interventions) == len(outcomes)
    return required | Edges.singles(
        design, interventions if aligned else interventions[:, None], outcomes
    )


def adjusted_for(design: Design, unit_fields: UnitFields) -> Names | None:
    """The covariates coupled to every intervention and outcome. None leaves that to the search.

    A group's hidden field absorbs the covariates of a whole unit. And with every pair free,
    nothing would be left to tell a known basis from the couplings.
    """
    roles = design.roles
    if isinstance(unit_fields, Subspace) or (roles.grouped and not isinstance(unit_fields, Shared)):
        return None
    if selection := covariate_selection(design, unit_fields):
        return selection.kept
    names = _loose_covariates(roles)
    return names if _can_adjust(design, names) else None


def covariate_selection(design: Design, unit_fields: UnitFields) -> DoubleSelection | None:
    """How plain adjustment chooses its covariates, if it cannot take them all."""
    names = _loose_covariates(design.roles)
    if not isinstance(unit_fields, Shared) or _can_adjust(design, names):
        return None
    selection = DoubleSelection(design, names)
    return selection if _can_adjust(design, ()) and _can_adjust(design, selection.kept) else None


def _loose_covariates(roles: Roles) -> Names:
    others = {*roles.interventions.names, *roles.outcomes.names, *roles.proxies}
    if roles.grouped:
        others |= {name for _, names in roles.groups for name in names}
    return tuple(name for name in roles.used if name not in others)


def _can_adjust(design: Design, names: Names) -> bool:
    roles = design.roles
    acting = roles.interventions.names + roles.outcomes.names
    moving, fixed, loose = (
        len(design.encoder.positions(each)) for each in (acting, names, _loose_covariates(roles))
    )
    edges = moving * (fixed if roles.grouped else moving + fixed)
    room = len(design.correlation) - loose + fixed + _SPARE_UNITS <= design.units
    return room and edges <= _MOST_FREE_EDGES


def with_covariates_given(design: Design, options: Options) -> Design:
    """Conditions on the covariates if they are many and complete.

    Outcomes couple their own causes, so a sparse graph among those would bias the effect, and a
    full one has too many edges.
    """
    roles = design.roles
    if design.missing or options.joint or not isinstance(options.couplings, Sparse):
        return design
    if not options.identifies(roles) or adjusted_for(design, options.unit_fields) is None:
        return design
    names = _loose_covariates(roles)
    if len(design.encoder.positions(names)) <= _MOST_MODELLED_COVARIATES:
        return design
    conditioning = tuple(dict.fromkeys(roles.conditioning + names))
    return replace(design, roles=replace(roles, conditioning=conditioning))
