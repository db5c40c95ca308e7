"""From a vector of free parameters to the pooled model's conditionals, and back.

The pooled coupling is Θ + M/2, with M = BΣBᵀ + LLᵀ. Column t's field takes M x through the scores
Bᵀx and Lᵀx, and a slot on x_t itself takes M_tt x_t back out, so M is never formed.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from elsewise.base.arrays import Booleans, Floats, Integers, sum_by
from elsewise.base.caching import cached_property
from elsewise.graphical.estimate import OutcomeGradient, Parameters
from elsewise.graphical.marginal.edges import Edges
from elsewise.spec.conditionals import Conditionals, arrange_slots
from elsewise.spec.families import SupportTable


@dataclass(frozen=True)
class Jacobian:
    """Entries of d(slot)/d(parameter): `value`, times the parameter itself if `square`."""

    slot: Integers
    parameter: Integers
    value: Floats
    square: Booleans


@dataclass(frozen=True)
class Layout:
    """The vector holds θ_0, the free curvatures, table weights, Σ's triangle, Lᵀ and the edges.

    A free curvature is the pooled model's, so its domain does not depend on M. Two levels have
    none, since x² is then linear in x and θ_0 absorbs it.
    """

    supports: SupportTable
    diagonal: bool
    basis: Floats
    rank: int
    edges: Edges

    @cached_property
    def modelled(self) -> Integers:
        return np.flatnonzero(self.supports.modelled)

    @cached_property
    def curved(self) -> Integers:
        return np.flatnonzero(self.supports.modelled & ~self.supports.binary)

    @cached_property
    def free_curved(self) -> Integers:
        return self.curved if self.diagonal else self.curved[:0]

    @cached_property
    def tabled(self) -> tuple[Integers, ...]:
        """The column and table of each table weight."""
        counts = self.supports.tables * self.diagonal
        return np.nonzero(np.arange(counts.max()) < counts[:, None])

    @cached_property
    def spans(self) -> dict[str, slice]:
        known = self.basis.shape[1]
        sizes = {
            "field": len(self.modelled),
            "curvature": len(self.free_curved),
            "tables": len(self.tabled[0]),
            "covariance": known * (known + 1) // 2,
            "loadings": self.rank * len(self.modelled),
            "edges": len(self.edges),
        }
        ends = np.cumsum(list(sizes.values())).tolist()
        return {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}

    @property
    def size(self) -> int:
        return self.spans["edges"].stop

    @property
    def constant(self) -> int:
        """The source that stands for 1."""
        return sum(self.basis.shape) + self.rank

    def indices(self, part: str) -> Integers:
        return np.arange(self.spans[part].start, self.spans[part].stop)

    def loadings(self, point: Floats) -> Floats:
        """L, with zeros on the given columns."""
        loadings = np.zeros((len(self.supports), self.rank))
        loadings[self.modelled] = point[self.spans["loadings"]].reshape(-1, len(self.modelled)).T
        return loadings

    def covariance(self, point: Floats) -> Floats:
        """Σ."""
        matrix = np.zeros((self.basis.shape[1],) * 2)
        j, k = np.tril_indices(len(matrix))
        matrix[j, k] = matrix[k, j] = point[self.spans["covariance"]]
        return matrix

    def carry(self, point: Floats, source: Layout) -> Floats:
        """A point of another layout on the same basis. What is new here starts at zero."""
        carried = np.zeros(self.size)
        shared = min(self.spans["loadings"].stop, source.spans["loadings"].stop)
        carried[:shared] = point[:shared]
        _, here, there = np.intersect1d(self.edges.names, source.edges.names, True, True)
        carried[self.spans["edges"].start + here] = point[source.spans["edges"].start + there]
        return carried

    @cached_property
    def _wiring(self) -> tuple[Conditionals, Jacobian]:
        p, known = self.basis.shape
        constant = self.constant
        pinned = self.curved[:0] if self.diagonal else self.curved
        parts: list[list[np.ndarray]] = []

        def link(*entries: ArrayLike, square: bool = False) -> None:
            """Target column, source, parameter and value, broadcast together."""
            parts.append([a.ravel() for a in np.broadcast_arrays(*entries, square)])

        link(self.modelled, constant, self.indices("field"), 1.0)
        link(self.free_curved, constant + 1, self.indices("curvature"), 1.0)
        link(self.tabled[0], constant + 2 + self.tabled[1], self.indices("tables"), 1.0)
        edges, edge = self.edges, self.spans["edges"].start + self.edges.label
        link(edges.t, edges.u, edge, 2 * edges.weight)
        link(edges.u, edges.t, edge, 2 * edges.weight)
        if known:
            j, k = np.tril_indices(known)
            entry, twice = self.indices("covariance"), 2.0 - (j == k)
            own, every = self.basis[:, j] * self.basis[:, k] * twice, np.arange(p)[:, None]
            link(every, p + j, entry, self.basis[:, k])
            link(every, p + k, entry, self.basis[:, j] * (j != k))
            link(every, every, entry, -own)
            link(pinned[:, None], constant + 1, entry, own[pinned] / 2)
        if self.rank:
            entry = self.indices("loadings").reshape(self.rank, -1)
            link(self.modelled, p + known + np.arange(self.rank)[:, None], entry, 1.0)
            link(self.modelled, self.modelled, entry, -2.0, square=True)
            link(pinned, constant + 1, entry[:, np.isin(self.modelled, pinned)], 1.0, square=True)

        target, source, parameter, value, square = map(np.concatenate, zip(*parts, strict=True))
        used = (value != 0) & self.supports.modelled[target]
        width = source.max() + 1
        places, slot = np.unique((target * width + source)[used], return_inverse=True)
        starts, _ = arrange_slots(places // width, places % width, p)
        empty = Conditionals(self.supports, starts, places % width, np.empty(0), self.basis)
        return empty, Jacobian(slot, parameter[used], value[used], square[used])

    @property
    def slots(self) -> Conditionals:
        """The conditionals' pattern, without coefficients."""
        return self._wiring[0]

    def conditionals(self, point: Floats) -> Conditionals:
        slots, links = self._wiring
        values = point[links.parameter]
        terms = links.value * (
            np.where(links.square, values**2 / 2, values) if self.rank else values
        )
        basis = np.hstack([self.basis, self.loadings(point)]) if self.rank else self.basis
        return slots.with_coefficients(sum_by(links.slot, terms), basis)

    def _derivatives(self, point: Floats) -> Floats:
        links = self._wiring[1]
        if not self.rank:
            return links.value
        return links.value * np.where(links.square, point[links.parameter], 1)

    def chain(self, point: Floats, gradient: Floats) -> Floats:
        """The kernel's gradient, as one with respect to the parameters."""
        slots, links = self._wiring
        chained = sum_by(
            links.parameter, self._derivatives(point) * gradient[links.slot], self.size
        )
        if self.rank:
            learned = gradient[len(slots.sources) :].reshape(self.rank, -1)
            chained[self.spans["loadings"]] += learned[:, self.modelled].ravel()
        return chained

    def slot_jacobian(self, point: Floats) -> sparse.csr_array:
        """(parameters, slots)."""
        slots, links = self._wiring
        return sparse.csr_array(
            (self._derivatives(point), (links.parameter, links.slot)),
            shape=(self.size, len(slots.sources)),
        )

    def dense_slot_jacobian(self, point: Floats) -> Floats:
        links, width = self._wiring[1], len(self.slots.sources)
        places = links.parameter * width + links.slot
        return sum_by(places, self._derivatives(point), self.size * width).reshape(-1, width)

    def _own(self, point: Floats) -> Floats:
        """The diagonal of M."""
        known = (self.basis @ self.covariance(point) * self.basis).sum(axis=1)
        return known + np.square(self.loadings(point)).sum(axis=1)

    def parameters(self, point: Floats) -> Parameters:
        p, own, edges = len(self.supports), self._own(point), self.edges
        field = -own * self.supports.midpoints * self.supports.binary
        field[self.modelled] += point[self.spans["field"]]
        values = edges.weight * point[self.spans["edges"]][edges.label]
        curvature = point[self.spans["curvature"]] - own[self.free_curved] / 2
        t = np.concatenate([edges.t, edges.u, self.free_curved])
        u = np.concatenate([edges.u, edges.t, self.free_curved])
        coupling = sparse.csr_array((np.concatenate([values, values, curvature]), (t, u)), (p, p))
        table_weights = np.zeros((p, self.supports.tables.max()))
        table_weights[self.tabled] = point[self.spans["tables"]]
        return Parameters(field, coupling, table_weights, self._root(point))

    def _root(self, point: Floats) -> Floats:
        """F with FFᵀ the positive part of M: noise can leave a small variance below zero."""
        known = self.basis.shape[1]
        span, triangle = np.linalg.qr(np.hstack([self.basis, self.loadings(point)]))
        inner = np.eye(known + self.rank)
        inner[:known, :known] = self.covariance(point)
        variances, directions = np.linalg.eigh(triangle @ inner @ triangle.T)
        kept = np.flatnonzero(variances > 1e-12 * variances.max(initial=0))[::-1]
        root = span @ directions[:, kept] * np.sqrt(variances[kept])
        return root * np.sign(
            root.T @ np.cos(np.arange(len(root)))
        )  # Signs that rounding cannot flip.

    def field_slopes(self, point: Floats, outcomes: Integers) -> Floats:
        """Those of the outcomes' fields on a constant, the planned row and the observed row."""
        parameters, loadings = self.parameters(point), self.loadings(point)
        known = self.basis @ self.covariance(point) @ self.basis[outcomes].T
        planned = 2 * parameters.coupling[outcomes].toarray().T
        return np.vstack(
            [parameters.field[outcomes], planned, known + loadings @ loadings[outcomes].T]
        )

    def pull_back(self, point: Floats, sensitivity: OutcomeGradient) -> Floats:
        """The gradient of a mean outcome. Its slight dependence on table weights is left out."""
        p, outcomes, edges = len(self.supports), sensitivity.outcomes, self.edges
        field, planned, hidden = np.zeros(p), np.zeros((p, p)), np.zeros((p, p))
        field[outcomes] = sensitivity.field
        planned[outcomes], hidden[outcomes] = sensitivity.planned, sensitivity.observed
        through_own = field * self.supports.midpoints * self.supports.binary
        through_own[self.free_curved] = planned.diagonal()[self.free_curved]
        hidden[np.diag_indices(p)] -= through_own
        hidden += hidden.T
        j, k = np.tril_indices(self.basis.shape[1])
        return np.concatenate(
            [
                field[self.modelled],
                2 * planned.diagonal()[self.free_curved],
                np.zeros(len(self.tabled[0])),
                (self.basis.T @ hidden @ self.basis)[j, k] / (1 + (j == k)),
                (hidden @ self.loadings(point))[self.modelled].T.ravel(),
                edges.total(
                    2 * edges.weight * (planned[edges.t, edges.u] + planned[edges.u, edges.t])
                ),
            ]
        )
