"""Fitting outcomes that their causes almost determine.

An effect of b noise deviations makes the outcome's conditional and its cause's say the same thing,
and gives the loss a condition number of b⁴ or more. Taking a regression on its causes out of a real
outcome leaves a model of the same family with an ordinary effect, which is fitted and mapped back.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Floats, Integers
from elsewise.data.design import Design
from elsewise.data.options import Options
from elsewise.data.roles import Roles
from elsewise.data.rows import Rows
from elsewise.graphical.estimate import Parameters
from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.hypotheses import hypotheses
from elsewise.graphical.marginal.inference import MarginalEstimate, SandwichCovariance
from elsewise.graphical.marginal.layout import Layout
from elsewise.graphical.marginal.spreading import Spreading
from elsewise.spec.couplings import Sparse
from elsewise.spec.families import Real, SupportTable
from elsewise.spec.unit_fields import LowRank

_STRONG = 6  # The deviation that an outcome has from its causes alone, over what is left.
_CLEAR = 1.5  # The same for one column: more than a confounder shared by the sites could lend it.
_MARKED = 1.2  # Its whole deviation over what is left, past which a spreading effect is sheared.
_RIDGE = 1e-12


@dataclass(frozen=True)
class Shear:
    """A row x of `design` becomes x @ `matrix`, which changes only the `outcomes`."""

    design: Design
    matrix: sparse.csr_array
    outcomes: Integers
    edges: Edges
    """Those sheared along. A fit must free them, or it would keep the regression's bias."""

    @classmethod
    def if_needed(cls, design: Design, options: Options) -> Shear | None:
        encoder, roles, correlation = design.encoder, design.roles, design.correlation
        outcomes = encoder.positions(roles.outcomes.names)
        real = outcomes[design.supports.gaussian[outcomes]]
        may_spread = roles.grouped and not roles.proxies
        least = _MARKED if may_spread else _STRONG
        if not (_is_free(options, roles) and (design.steps[real] < 1 / least).any()):
            return None
        others = np.setdiff1d(np.flatnonzero(~encoder.constant), outcomes)
        precision = np.linalg.inv(
            correlation[np.ix_(others, others)] + _RIDGE * np.eye(len(others))
        )
        across = correlation[np.ix_(others, real)]
        slopes = precision @ across
        left = correlation[real, real] - (across * slopes).sum(axis=0)

        required = hypotheses(design, options.unit_fields, options.couplings)[0].required
        linked = np.zeros(correlation.shape, bool)
        linked[required.t, required.u] = linked[required.u, required.t] = True
        clear = slopes**2 > _CLEAR**2 * np.outer(precision.diagonal(), left)
        clear[np.isin(others, encoder.positions(roles.proxies))] = False
        causes = clear | linked[np.ix_(others, real)]
        explained = [
            slope[kept] @ np.linalg.solve(precision[np.ix_(kept, kept)], slope[kept])
            for slope, kept in zip(slopes.T, causes.T, strict=True)
        ]
        spreading = None
        if may_spread and (left < _MARKED**-2).any():
            spreading = Spreading.if_coupled(
                design, others, real, slopes, linked[np.ix_(others, real)]
            )
        if spreading is None and (explained <= _STRONG**2 * left).all():
            return None
        matrix = np.eye(len(correlation))
        matrix[np.ix_(others, real)] = -(spreading.slopes if spreading else slopes * causes)
        matrix[:, real] /= np.sqrt((correlation @ matrix[:, real] * matrix[:, real]).sum(axis=0))
        edges = spreading.edges if spreading else Edges.singles(design, *matrix.nonzero())
        return cls(design, sparse.csr_array(matrix), real, edges)

    def sheared(self) -> Design:
        design, variables = self.design, list(self.design.encoder.variables)
        deviations = design.encoder.scale / self.matrix.diagonal()
        for t in self.outcomes:
            owner = design.encoder.owners[t]
            variables[owner] = replace(variables[owner], deviations=(deviations[t],))
        return replace(
            design,
            encoder=replace(design.encoder, variables=tuple(variables)),
            rows=design.rows.map(_sheared_rows, self.matrix),
            correlation=self.matrix.T @ design.correlation @ self.matrix,
        )

    def undo(self, estimate: MarginalEstimate) -> MarginalEstimate:
        """The same fit on the design's own columns. Only its variance reads its layout."""
        source, point = estimate.layout, estimate.point
        layout = self._layout(source)
        covariance = estimate.covariance
        if covariance is not None:
            # The map is quadratic, so central differences are exact.
            moves = [
                self._point(layout, source, point + step)
                - self._point(layout, source, point - step)
                for step in np.eye(source.size) / 2
            ]
            covariance = self._covariance(covariance, np.column_stack(moves))
        parameters = self._parameters(estimate.parameters)
        point = self._point(layout, source, point)
        return MarginalEstimate(layout, point, parameters, None, covariance, estimate.notes)

    def _layout(self, source: Layout) -> Layout:
        """Any cause may gain a loading and a curvature, so only outcomes keep their supports."""
        design, p = self.design, len(source.supports)
        outcomes = design.encoder.positions(design.roles.outcomes.names)
        supports = [
            support if t in outcomes and source.supports.modelled[t] else Real()
            for t, support in enumerate(design.encoder.supports)
        ]
        pattern = np.eye(p)
        pattern[source.edges.t, source.edges.u] = pattern[source.edges.u, source.edges.t] = 1
        t, u = np.nonzero(abs(self.matrix) @ pattern @ abs(self.matrix).T)
        edges = Edges.singles(design, t, u)
        return Layout(
            SupportTable.of(supports), True, self.matrix @ source.basis, source.rank, edges
        )

    def _point(self, layout: Layout, source: Layout, point: Floats) -> Floats:
        parameters, spans = source.parameters(point), layout.spans
        coupling = (self.matrix @ parameters.coupling @ self.matrix.T).toarray()
        mapped = np.zeros(layout.size)
        mapped[spans["tables"]] = parameters.table_weights[layout.tabled]
        mapped[spans["covariance"]] = point[source.spans["covariance"]]
        mapped[spans["loadings"]] = (self.matrix @ source.loadings(point)).T.ravel()
        mapped[spans["edges"]] = coupling[layout.edges.t, layout.edges.u]
        hidden = layout.parameters(mapped)  # What the hidden field alone adds to these two parts.
        mapped[spans["field"]] = self.matrix @ parameters.field - hidden.field
        mapped[spans["curvature"]] = (coupling - hidden.coupling).diagonal()[layout.free_curved]
        return mapped

    def _covariance(self, covariance: SandwichCovariance, jacobian: Floats) -> SandwichCovariance:
        scaled = jacobian * covariance.scale
        # The terms of an effect's gradient now cancel, by as much as the outcomes were stretched.
        scale = np.linalg.norm(scaled, axis=1).clip(1e-12) / self.matrix.diagonal().max()
        null_space = scaled @ covariance.null_space / scale[:, None]
        return SandwichCovariance(jacobian @ covariance.matrix @ jacobian.T, scale, null_space)

    def _parameters(self, parameters: Parameters) -> Parameters:
        supports, owners = self.design.supports, self.design.encoder.owners
        coupling = (self.matrix @ parameters.coupling @ self.matrix.T).toarray()
        # A two-valued column's square, or a product of one category's labels, is linear in them.
        linear = (owners == owners[:, None]) & supports.binary
        ends = np.where(np.eye(len(owners)), supports.midpoints, supports.ends[:, 0])
        field = self.matrix @ parameters.field + 2 * (coupling * np.where(linear, ends, 0)).sum(1)
        coupling[linear | ~(supports.modelled | supports.modelled[:, None])] = 0
        loadings = self.matrix @ parameters.loadings
        return Parameters(
            field * supports.modelled,
            sparse.csr_array(coupling),
            parameters.table_weights,
            loadings,
        )


def _is_free(options: Options, roles: Roles) -> bool:
    """Whether an effect is sought with no structure or bound that a shear would bend."""
    fields, couplings = options.unit_fields, options.couplings
    plain = isinstance(couplings, Sparse) and couplings.penalty is None and couplings.bound is None
    return (
        plain and isinstance(fields, LowRank) and fields.bound is None and options.identifies(roles)
    )


def _sheared_rows(rows: Rows, matrix: sparse.csr_array) -> Rows:
    return replace(rows, x=np.asfortranarray(rows.x @ matrix))
