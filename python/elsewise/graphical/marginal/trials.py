"""One fitted structure, and what its residuals suggest adding."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from elsewise.base import _core
from elsewise.base.arrays import Floats
from elsewise.base.caching import cached_property
from elsewise.data.design import Design
from elsewise.data.rows import Rows
from elsewise.graphical.estimate import is_normalisable
from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.layout import Layout
from elsewise.graphical.marginal.objective import PooledLoss
from elsewise.solve.curvature import Curvature
from elsewise.solve.smooth import Evaluation, minimise
from elsewise.spec.conditionals import Conditionals

_MOST_SCREENED_EXACTLY = 200
_MOST_STEPS = 20  # What takes longer is a needless factor, creeping along a flat valley.


@dataclass(frozen=True)
class Trial:
    """A layout, near enough the minimum of its pseudo-likelihood to be compared with others."""

    design: Design
    layout: Layout
    point: Floats
    value: float
    curvature: Curvature

    @classmethod
    def fit(
        cls,
        design: Design,
        layout: Layout,
        start: Floats | None = None,
        curvature: Curvature | None = None,
        known: Evaluation | None = None,
    ) -> Trial:
        objective = PooledLoss(design, layout)
        start = objective.start() if start is None else start
        # In units of BIC, where a parameter costs five or more.
        tolerance = (0.05 + layout.size / 300) / design.units
        found = minimise(
            objective,
            start,
            tolerance=tolerance,
            curvature=curvature,
            known=known,
            enough_steps=_MOST_STEPS,
        )
        return cls(design, layout, found.point, found.value, found.curvature)

    def with_edges(
        self, edges: Edges, curvature: Curvature | None = None, known: Evaluation | None = None
    ) -> Trial:
        layout = replace(self.layout, edges=edges)
        return Trial.fit(
            self.design, layout, layout.carry(self.point, self.layout), curvature, known
        )

    def with_factor(self) -> Trial:
        """One more factor, started along the direction in which the loss falls fastest."""
        layout, (slopes, variances) = self.layout, self.residual_sums
        modelled = np.ix_(layout.modelled, layout.modelled)
        fall, direction = _top_eigenpair(-slopes[modelled] / 2)
        spread = direction @ self.design.correlation[modelled] @ direction
        size = max(fall, 1e-3) / (spread * (variances[layout.modelled] @ direction**2))
        wider = replace(layout, rank=layout.rank + 1)
        start = wider.carry(self.point, layout)
        start[wider.indices("loadings")[-len(direction) :]] = np.sqrt(size) * direction
        return Trial.fit(self.design, wider, start)

    @cached_property
    def residual_sums(self) -> tuple[Floats, Floats]:
        """The loss's derivative along 2Θ_tu for every pair, and each mean conditional variance."""
        design, layout = self.design, self.layout
        conditionals = layout.conditionals(self.point)
        independent = not (layout.rank or layout.basis.size or len(layout.edges) or design.weighted)
        if independent or len(layout.supports) > _MOST_SCREENED_EXACTLY:
            products = _linearised_products(conditionals, design.correlation)
            variances = np.zeros(len(products))
            variances[layout.modelled] = self.curvature.matrix.diagonal()[layout.spans["field"]]
        else:
            sums = design.loss_rows.sum(_residual_products, conditionals)
            products, variances = (each / design.units for each in sums)
        slopes = products + products.T
        np.fill_diagonal(slopes, 0)
        return slopes, variances

    @cached_property
    def normalisable(self) -> bool:
        """Conditionals that each curve downwards may still belong to no joint density."""
        real = self.design.supports.gaussian
        return not real.any() or is_normalisable(self.layout.parameters(self.point).coupling, real)


def _residual_products(rows: Rows, conditionals: Conditionals) -> tuple[Floats, Floats]:
    residuals = conditionals.evaluate(
        rows.x, weights=rows.weights, wanted=["cell_gradient"]
    ).cell_gradient
    squares = np.einsum(
        "it,it->t",
        residuals,
        residuals
        if rows.weights is None
        else residuals / np.where(rows.weights > 0, rows.weights, 1),
    )
    return _core.gram(residuals, rows.x), squares


def _linearised_products(conditionals: Conditionals, correlation: Floats) -> Floats:
    """The mean of residual times column, with each conditional mean taken as linear in its field.

    That is exact for Gaussian or independent columns, close enough elsewhere to choose which edges
    get an exact test, and needs no pass over the data, which would cost n p².
    """
    p, basis = len(correlation), conditionals.basis
    slots = sparse.csr_array(
        (conditionals.coefficients, conditionals.sources, conditionals.starts), copy=True
    )
    slots.resize(p, p + basis.shape[1])
    direct, through_scores = slots[:, :p], slots[:, p:].toarray()
    products = direct @ correlation  # Of each field with each column.
    if basis.size:
        products += through_scores @ (basis.T @ correlation)
    squares = direct.multiply(products).sum(axis=1) + (products @ basis * through_scores).sum(
        axis=1
    )
    products *= (products.diagonal() / squares.clip(1e-100))[:, None]
    products -= correlation
    products[~conditionals.supports.modelled] = 0
    return products


def _top_eigenpair(matrix: Floats) -> tuple[float, Floats]:
    if len(matrix) <= 150:
        # All of them: asked for a subset, LAPACK may return none where eigenvalues tie.
        values, vectors = np.linalg.eigh(matrix)
    else:
        from scipy.sparse.linalg import eigsh

        values, vectors = eigsh(matrix, 1, which="LA", v0=np.cos(np.arange(len(matrix))), tol=1e-3)
    return float(values[-1]), vectors[:, -1]
