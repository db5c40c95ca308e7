"""The marginal method under a row ball, a maximum degree, a given penalty or a bound.

The search runs first, without them, and its hidden part M is then held fixed. A constraint that is
slack leaves Θ and M free to trade against each other, so it could not tell them apart by itself.
With M held, the rest is a convex loss over the caller's set.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.data.design import Design
from elsewise.data.options import Options
from elsewise.data.rows import Rows
from elsewise.graphical.estimate import (
    Estimate,
    FieldErrors,
    OutcomeGradient,
    Parameters,
    is_normalisable,
)
from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.hypotheses import Hypothesis
from elsewise.graphical.marginal.inference import MarginalEstimate
from elsewise.graphical.marginal.layout import Layout
from elsewise.graphical.marginal.objective import PooledLoss
from elsewise.graphical.marginal.unit_fields import UnitStep
from elsewise.solve.edge_terms import EdgeTerms
from elsewise.solve.proximal import minimise
from elsewise.spec.couplings import Couplings, Graph, MaxDegree, RowBall, Sparse, Tied


def constrain(
    estimates: tuple[MarginalEstimate, ...],
    design: Design,
    hypothesis: Hypothesis,
    options: Options,
) -> tuple[Estimate, ...]:
    """Puts the constrained fit first. The free ones stay as alternatives, so that the interval of
    an effect takes in whatever the constraint has shrunk it by."""
    free, limit = estimates[0], options.unit_fields.limit
    if _is_unmet(free.parameters, design, options):
        estimates = (_refit(free, design, hypothesis, options), *estimates)
    if options.unit_fields.bound is None:
        return estimates
    best = estimates[0]
    middle, reach = _origin(best.parameters, design), limit * design.encoder.scale
    return (ClippedFields(best, best.parameters, middle - reach, middle + reach), *estimates[1:])


@dataclass(frozen=True)
class ClippedFields(Estimate):
    """An estimate whose unit fields are each held within the bound."""

    inner: Estimate
    parameters: Parameters
    low: Floats
    high: Floats

    @property
    def freedom(self) -> float:
        return self.inner.freedom

    def unit_fields(self, rows: Rows, columns: Integers) -> Floats:
        return self.inner.unit_fields(rows, columns).clip(self.low[columns], self.high[columns])

    def variance(self, sensitivity: OutcomeGradient) -> float:
        return self.inner.variance(sensitivity)

    def field_errors(self, outcomes: Integers) -> FieldErrors | None:
        return self.inner.field_errors(outcomes)

    def influences(self, rows: Rows, sensitivity: OutcomeGradient) -> tuple[Floats, Floats]:
        return self.inner.influences(rows, sensitivity)

    def describe(self) -> list[str]:
        return self.inner.describe()


def _frees_every_edge(couplings: Couplings) -> bool:
    penalised = isinstance(couplings, Sparse) and couplings.penalty is not None
    return penalised or isinstance(couplings, RowBall | MaxDegree)


def _is_unmet(parameters: Parameters, design: Design, options: Options) -> bool:
    scale, upper = design.encoder.scale, sparse.triu(parameters.coupling, 1)
    edges = upper.data / (scale[upper.row] * scale[upper.col])
    field = ((parameters.field - _origin(parameters, design)) / scale)[design.supports.modelled]
    return bool(
        _frees_every_edge(options.couplings)
        or (np.abs(edges) > options.couplings.limit).any()
        or (np.abs(field) > options.unit_fields.limit).any()
    )


def _origin(parameters: Parameters, design: Design) -> Floats:
    """The field, on the encoder's scale, that is zero in the caller's units."""
    return 2 * parameters.coupling @ (design.encoder.centre / design.encoder.scale)


def _refit(
    free: MarginalEstimate, design: Design, hypothesis: Hypothesis, options: Options
) -> MarginalEstimate:
    """The result keeps the free fit's layout and point, which only its variance reads."""
    layout, start = _widened(free, design, hypothesis.allowed, options.couplings)
    objective, edges = PooledLoss(design, layout, options.loss), layout.edges
    held = np.r_[layout.spans["covariance"], layout.spans["loadings"]]
    field, span = layout.spans["field"], layout.spans["edges"]

    # A bound on the mean field is a box only in the caller's origin, so the solver works in that.
    shift, offset = sparse.csr_array((layout.size, layout.size)), np.zeros(layout.size)
    if options.unit_fields.bound is not None:
        shift, parameters = _origin_jacobian(layout, design), layout.parameters(start)
        moved = start.copy()
        moved[field] = (parameters.field - _origin(parameters, design))[layout.modelled]
        start, offset = moved, start - moved - shift @ moved
    reach = options.unit_fields.limit * design.encoder.scale[layout.modelled]

    def value_and_gradient(point: Floats) -> tuple[float, Floats]:
        here = objective.evaluate(point + shift @ point + offset, curvature=False)
        if not np.isfinite(here.value):
            return np.inf, point
        gradient = here.gradient + here.gradient @ shift
        gradient[held] = 0
        return here.value, gradient

    metric = _metric(free, objective)
    metric += metric @ shift.power(2)
    scale = design.encoder.scale
    terms = EdgeTerms(
        options.couplings,
        design.encoder.columns,
        (edges.t, edges.u),
        span,
        metric,
        _penalties(edges, hypothesis.required, options.couplings, len(scale)),
        _mean(edges, edges.weight / (scale[edges.t] * scale[edges.u])),
    )

    def prox(point: Floats, step: float) -> Floats:
        point = terms.prox(point, step)
        point[field] = point[field].clip(-reach, reach)
        return point

    minimum = minimise(value_and_gradient, start, prox, metric, penalty=terms.penalty)
    parameters = layout.parameters(minimum.point + shift @ minimum.point + offset)
    parameters.coupling.eliminate_zeros()
    if not is_normalisable(parameters.coupling, design.supports.gaussian):
        raise ValueError(
            "The constrained coupling cannot be normalised: its block over the Real() columns is "
            "not negative definite. Loosen the constraint, or declare bounded supports."
        )
    note = f"Then refitted within the given sets, to a residual of {minimum.residual:.0e}"
    unit_step = UnitStep.if_useful(design, parameters)
    return replace(free, parameters=parameters, unit_step=unit_step, notes=(*free.notes, note))


def _widened(
    free: MarginalEstimate, design: Design, allowed: Booleans, couplings: Couplings
) -> tuple[Layout, Floats]:
    """The free fit with a parameter for each edge that the set governs, since pools may overlap."""
    if isinstance(couplings, Graph | Tied):
        return free.layout, free.point
    coupling = free.parameters.coupling.toarray()
    present = (coupling != 0) | (allowed & _frees_every_edge(couplings))
    layout = replace(free.layout, edges=Edges.singles(design, *np.nonzero(np.triu(present))))
    point = layout.carry(free.point, free.layout)
    point[layout.spans["edges"]] = coupling[layout.edges.t, layout.edges.u]
    return layout, point


def _metric(free: MarginalEstimate, objective: PooledLoss) -> Floats:
    """The Hessian's diagonal. At unit variance, an edge's follows from those of its two fields."""
    layout, edges = objective.layout, objective.layout.edges
    hessian = replace(objective, layout=free.layout).evaluate(free.point, curvature=True).hessian
    assert hessian is not None
    shared = hessian.diagonal()[: layout.spans["edges"].start]
    fields = np.zeros(len(layout.supports))
    fields[layout.modelled] = shared[layout.spans["field"]]
    return np.r_[shared, edges.total(4 * edges.weight**2 * (fields[edges.t] + fields[edges.u]))]


def _penalties(edges: Edges, required: Edges, couplings: Couplings, p: int) -> Floats | float:
    if isinstance(couplings, Sparse) and couplings.penalty:
        return np.where(np.isin(edges.names, required.t * p + required.u), 0.0, couplings.penalty)
    return 0.0


def _mean(edges: Edges, by_entry: Floats) -> Floats:
    return edges.total(by_entry) / edges.total(np.ones_like(by_entry))


def _origin_jacobian(layout: Layout, design: Design) -> sparse.csr_array:
    """The derivative of `_origin`, in the rows of the parameter vector that hold the field."""
    edges, ratio = layout.edges, design.encoder.centre / design.encoder.scale
    edge = layout.spans["edges"].start + edges.label
    t = np.concatenate([edges.t, edges.u, layout.free_curved])
    u = np.concatenate([edges.u, edges.t, layout.free_curved])
    parameter = np.concatenate([edge, edge, layout.indices("curvature")])
    weight = np.concatenate([edges.weight, edges.weight, np.ones(len(layout.free_curved))])
    by_column = sparse.csr_array((2 * weight * ratio[u], (t, parameter)), (len(ratio), layout.size))
    jacobian = by_column[layout.modelled]
    jacobian.resize((layout.size, layout.size))
    return jacobian
