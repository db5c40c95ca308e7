"""Faint edges: too weak for the search to keep one by one, though together they help to predict.

Every pair gets an extra coupling with a Gaussian prior, whose variance is chosen on held-out units.
Where the fitted graph is right there is none, and the model is left as it is.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from elsewise.base import _core
from elsewise.base.arrays import Floats
from elsewise.data.blocks import Blocks
from elsewise.data.design import Design
from elsewise.data.options import Options
from elsewise.data.rows import Rows
from elsewise.graphical.estimate import Parameters, is_proper, pooled_conditionals
from elsewise.graphical.missing.completion import Gaps, find_gaps, in_pieces
from elsewise.solve.posterior import MeasurementModel
from elsewise.solve.smooth import Evaluation, minimise
from elsewise.spec.conditionals import Conditionals
from elsewise.spec.couplings import Sparse

_MOST_COLUMNS = 1000
_PRECISIONS = 3.0 ** np.arange(2, -4, -1)  # Relative to what the data say of a typical edge.
_LEAST_GAIN = 2.0


def with_faint_edges(parameters: Parameters, design: Design, options: Options) -> Parameters | None:
    """None if there are none, or if the caller has said what the couplings may be."""
    p, free = len(design.correlation), options.couplings
    if (
        p > _MOST_COLUMNS
        or not isinstance(free, Sparse)
        or (free.penalty, free.bound) != (None, None)
    ):
        return None
    base = pooled_conditionals(parameters, design.supports)
    model = MeasurementModel.of(base, design.encoder.owners, options.seed)
    rows = in_pieces(find_gaps(design.rows)).map(_completed, model)
    loss = _FaintLoss.about(base, rows, design)
    if (best := loss.best_precision()) is None:
        return None
    precision, start = best
    field, extra = loss.unpack(replace(loss, precision=precision).minimum(start))
    coupling = sparse.csr_array(parameters.coupling + extra / 2)
    wider = replace(parameters, field=parameters.field + field, coupling=coupling)
    return wider if is_proper(wider, design.supports) else None


@dataclass(frozen=True)
class _FaintLoss:
    """The loss over extra fields and a matrix E, where an edge adds `scale * (V E Vᵀ)` to a field.

    V, the `axes`, are the eigenvectors of the columns' cross-products, so the Hessian is nearly
    the diagonal `information`.
    """

    base: Conditionals
    rows: Blocks[Rows]
    scale: Floats
    axes: Floats
    variances: Floats
    information: Floats
    precision: float = 0.0

    @classmethod
    def about(cls, base: Conditionals, rows: Blocks[Rows], design: Design) -> _FaintLoss:
        variances, products = rows.sum(_information, base)
        modelled, every = design.supports.modelled, np.arange(len(variances))
        # On this scale an edge is about a partial correlation.
        spread = np.sqrt(np.where(modelled, variances / design.units, 1).clip(1e-12))
        products = products / (variances.sum() / design.units) / np.outer(spread, spread)
        sizes, axes = np.linalg.eigh(products)
        scale = design.can_couple(every[:, None], every) / np.outer(spread, spread)
        information = (sizes[:, None] + sizes).clip(1e-9) / 2
        return cls(base, rows, scale, axes, variances + 1e-3, information)

    def unpack(self, point: Floats) -> tuple[Floats, Floats]:
        p = len(self.axes)
        extra = self.axes @ point[p:].reshape(p, p) @ self.axes.T
        return point[:p], self.scale * (extra + extra.T) / 2

    def evaluate(self, point: Floats, *, curvature: bool) -> Evaluation:
        value, by_field, slopes = self.rows.sum(_sums, self.base, *self.unpack(point))
        edges = point[len(by_field) :]
        by_edge = self.axes.T @ (self.scale * (slopes + slopes.T) / 2) @ self.axes
        diagonal = np.r_[self.variances, self.information.ravel() + self.precision]
        return Evaluation(
            value + self.precision * float(edges @ edges) / 2,
            np.r_[by_field, by_edge.ravel() + self.precision * edges],
            sparse.diags_array(diagonal, format="csr") if curvature else None,
        )

    def best_precision(self) -> tuple[float, Floats] | None:
        """Weakens the prior while that helps on held-out units. Also gives the fit to the rest."""
        kept, held = (replace(self, rows=self.rows.map(_fold, side)) for side in (False, True))
        point = np.zeros(len(self.axes) + self.axes.size)
        best, lowest = None, held.evaluate(point, curvature=False).value - _LEAST_GAIN
        for precision in (np.median(self.information) * _PRECISIONS).tolist():
            point = replace(kept, precision=precision).minimum(point)
            if (value := held.evaluate(point, curvature=False).value) >= lowest:
                break
            best, lowest = (precision, point), value
        return best

    def minimum(self, start: Floats) -> Floats:
        return minimise(self, start, tolerance=0.05 * len(self.axes)).point


def _completed(gaps: Gaps, model: MeasurementModel) -> Rows:
    return gaps.with_posterior(model).completed(model, 1)


def _fold(rows: Rows, held: bool) -> Rows:
    return rows.take(((rows.keys >> np.uint64(32)) % 4 == 0) == held)


def _information(rows: Rows, base: Conditionals) -> tuple[Floats, Floats]:
    """Each column's total conditional variance, and cross-products weighted by each row's."""
    cells = base.evaluate(rows.x, weights=rows.weights, wanted=["cell_curvature"]).cell_curvature
    cells = np.where(base.supports.modelled, cells, 0)
    return cells.sum(axis=0), _core.gram(rows.x * np.sqrt(cells.sum(axis=1))[:, None])


def _sums(
    rows: Rows, base: Conditionals, field: Floats, extra: Floats
) -> tuple[float, Floats, Floats]:
    found = base.evaluate(
        rows.x, offset=rows.x @ extra + field, weights=rows.weights, wanted=["cell_gradient"]
    )
    return found.value, found.cell_gradient.sum(axis=0), found.cell_gradient.T @ rows.x
