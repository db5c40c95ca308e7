"""The pooled model's mean loss as a function of its free parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.data.design import Design
from elsewise.data.rows import Rows
from elsewise.graphical.marginal.layout import Layout
from elsewise.solve.curvature import Curvature
from elsewise.solve.smooth import Evaluation, Minimum, Objective
from elsewise.spec.conditionals import Conditionals, Loss, Wanted

MOST_DENSE_PARAMETERS = 600
_MOST_DENSE_SLOTS = 170  # Below this, making sparse matrices costs more than they save.
_MOST_COLUMNS_FOR_LOADINGS = 150  # Beyond this the loadings' exact curvature costs too many passes.
_PRIOR_SPREAD = 5.0
_LOADING_SPREAD = 1.0  # Tighter, to shorten the valley in which a factor becomes one column.


@dataclass(frozen=True)
class PooledLoss:
    """`exact` asks for the whole dense Hessian, over every unit, whatever it costs.

    `shrinkage` adds to the precision of the edges' prior. If `directed`, the outcomes'
    conditionals alone decide the parameters that they hold: see `parts`.
    """

    design: Design
    layout: Layout
    loss: Loss = "pseudolikelihood"
    exact: bool = False
    shrinkage: Floats | float = 0.0
    directed: bool = False
    outcomes_only: bool = False

    @cached_property
    def is_outcome(self) -> Booleans:
        outcomes = self.design.encoder.positions(self.design.roles.outcomes.names)
        return np.isin(np.arange(len(self.layout.supports)), outcomes)

    @cached_property
    def in_outcomes(self) -> Booleans:
        """The parameters that some outcome's conditional holds."""
        jacobian = self.layout.slot_jacobian(np.ones(self.layout.size))
        return abs(jacobian) @ self.is_outcome[self.layout.slots.targets] > 0

    def stages(
        self,
        start: Floats,
        solve: Callable[[Objective, Floats, Curvature | None], Minimum],
        curvatures: Sequence[Curvature | None],
    ) -> tuple[Floats, list[Minimum]]:
        """Minimises each of the `parts` in turn, from its curvature if that is known."""
        point, minima = start.copy(), []
        for (loss, free), known in zip(self.parts(), [*curvatures, None, None], strict=False):
            part = _Restricted(loss, point, free) if self.directed else loss
            minima.append(solve(part, point[free], known))
            point[free] = minima[-1].point
        return point, minima

    def parts(self) -> list[tuple[PooledLoss, Integers]]:
        """Each loss and the parameters that it decides: p(outcomes | the rest), then the rest."""
        if not self.directed:
            return [(self, np.arange(self.layout.size))]
        own, rest = map(np.flatnonzero, (self.in_outcomes, ~self.in_outcomes))
        return [(replace(self, outcomes_only=True), own)] + [(self, rest)] * (len(rest) > 0)

    def start(self) -> Floats:
        """Independent columns, each with about its own mean and variance."""
        layout, supports = self.layout, self.design.supports
        field, (low, high) = np.zeros(len(supports)), supports.ends[supports.binary].T
        field[supports.binary] = np.log(-low / high) / (high - low)
        point = np.zeros(layout.size)
        point[layout.spans["field"]] = field[layout.modelled]
        point[layout.spans["curvature"]] = -0.5 * (self.loss == "pseudolikelihood")
        return point

    @cached_property
    def ridge(self) -> Floats:
        """A vague Gaussian prior's precision, over the number of units.

        It keeps finite what the loss may send to infinity: a discrete column that others predict
        perfectly, or a factor that explains a column entirely. Its bias elsewhere is of order 1/n.
        """
        layout, steps = self.layout, self.design.steps
        discrete = ~self.design.continuous
        reach = np.abs(layout.basis * steps[:, None]).max(axis=0)
        j, k = np.tril_indices(len(reach))
        natural = [
            (steps * discrete)[layout.modelled] / 10,
            (steps**2 * discrete)[layout.free_curved],
            np.ones(len(layout.tabled[0])),
            reach[j] * reach[k],
            np.tile(steps[layout.modelled], layout.rank) * _PRIOR_SPREAD / _LOADING_SPREAD,
            self.edge_sizes,
        ]
        ridge = (np.concatenate(natural) / _PRIOR_SPREAD) ** 2 / self.design.units
        ridge[layout.spans["edges"]] += self.shrinkage
        return ridge

    @cached_property
    def edge_sizes(self) -> Floats:
        """Half the log odds that one of each edge moves, or zero unless its ends are discrete."""
        edges, steps = self.layout.edges, self.design.steps * ~self.design.continuous
        return edges.total(2 * edges.weight * steps[edges.t] * steps[edges.u]) / edges.sizes

    @property
    def dense(self) -> bool:
        """Whether to factorise the Hessian, which pays for longer if it is far from sparse."""
        layout = self.layout
        hidden = bool(layout.rank or layout.basis.size)
        crowded = len(layout.edges.t) > 10 * len(layout.supports)
        return self.exact or layout.size <= MOST_DENSE_PARAMETERS * (1 + hidden + 2 * crowded)

    def evaluate(self, point: Floats, *, curvature: bool) -> Evaluation:
        layout, units = self.layout, self.design.units
        narrow = self.dense and len(layout.supports) <= _MOST_COLUMNS_FOR_LOADINGS
        wanted: list[Wanted] = ["blocks"] if curvature else []
        if curvature and layout.rank and (narrow or self.exact):
            wanted.append("basis_curvature")
        conditionals = layout.conditionals(point)
        sampled = self.design if self.exact else self.design.pilot or self.design
        shared = (
            conditionals,
            self.loss,
            layout.rank,
            self.is_outcome if self.outcomes_only else None,
        )
        value, gradient, *second = self.design.loss_rows.sum(
            _sums, *shared, wanted if sampled is self.design else []
        )
        if not np.isfinite(value):
            return Evaluation(np.inf, gradient)
        if curvature and sampled is not self.design:
            second = list(sampled.loss_rows.sum(_sums, *shared, wanted)[2:])
        prior_score = self.ridge * point
        return Evaluation(
            value / units + float(prior_score @ point) / 2,
            layout.chain(point, gradient) / units + prior_score,
            self._hessian(point, *(part / sampled.units for part in second)) if curvature else None,
        )

    @cached_property
    def _block_pattern(self) -> tuple[Integers, Integers, Integers]:
        """The slots' block-diagonal matrix in compressed form, read from the lower triangles."""
        slots = self.layout.slots
        sizes, targets = np.diff(slots.starts), slots.targets
        starts = np.concatenate([[0], np.cumsum(sizes[targets])])
        slot = np.repeat(np.arange(len(targets)), sizes[targets])
        t = targets[slot]
        i, j = slot - slots.starts[t], np.arange(starts[-1]) - starts[slot]
        read = starts[slots.starts[t]] + np.maximum(i, j) * sizes[t] + np.minimum(i, j)
        return read, slots.starts[t] + j, starts

    def _hessian(
        self, point: Floats, blocks: Floats, mixed: Floats, outer: Floats
    ) -> Floats | sparse.csr_array:
        layout = self.layout
        read, columns, starts = self._block_pattern
        slots = len(starts) - 1
        by_slot: Floats | sparse.csr_array
        if self.dense and slots <= _MOST_DENSE_SLOTS:
            by_slot = np.zeros((slots, slots))
            by_slot[np.repeat(np.arange(slots), np.diff(starts)), columns] = blocks[read]
            jacobian = layout.dense_slot_jacobian(point)
        else:
            by_slot = sparse.csr_array((blocks[read], columns, starts), (slots, slots))
            jacobian = layout.slot_jacobian(point)
        hessian = jacobian @ (by_slot @ jacobian.T)
        diagonal = self.ridge.copy()
        if layout.rank and not mixed.size:
            # The diagonal of the loadings' effect through the scores: columns have unit variance.
            weights = by_slot.diagonal()[layout.slots.sources == layout.constant]
            through_scores = weights @ layout.loadings(point)[layout.modelled] ** 2
            diagonal[layout.spans["loadings"]] += np.repeat(through_scores, len(layout.modelled))
        if not self.dense:
            return sparse.csr_array(hessian + sparse.diags_array(diagonal))
        hessian = hessian if isinstance(hessian, np.ndarray) else hessian.toarray()
        hessian.flat[:: len(hessian) + 1] += diagonal
        if mixed.size:
            self._add_score_terms(hessian, jacobian, point, mixed, outer)
        return hessian

    def _add_score_terms(
        self,
        hessian: Floats,
        jacobian: sparse.csr_array,
        point: Floats,
        mixed: Floats,
        outer: Floats,
    ) -> None:
        """A loading moves its score, and so the field of every column that takes the score."""
        layout, modelled = self.layout, self.layout.modelled
        first, width = layout.spans["loadings"].start, len(modelled)
        spans = [slice(first + j * width, first + (j + 1) * width) for j in range(layout.rank)]
        loadings, mixed = layout.loadings(point)[layout.slots.targets], mixed[:, modelled]
        for j, span in enumerate(spans):
            cross = jacobian @ (mixed * loadings[:, [j]])
            hessian[:, span] += cross
            hessian[span] += cross.T
        pairs = ((j, k) for j in range(layout.rank) for k in range(j + 1))
        for (j, k), triangle in zip(pairs, outer, strict=True):
            square = (np.tril(triangle) + np.tril(triangle, -1).T)[np.ix_(modelled, modelled)]
            hessian[spans[j], spans[k]] += square
            if j != k:
                hessian[spans[k], spans[j]] += square


@dataclass(frozen=True)
class _Restricted:
    """A loss over the `free` entries of a point."""

    loss: PooledLoss
    point: Floats
    free: Integers

    def evaluate(self, point: Floats, *, curvature: bool) -> Evaluation:
        whole, free = self.point.copy(), self.free
        whole[free] = point
        found: Any = self.loss.evaluate(whole, curvature=curvature)
        if not np.isfinite(found.value):
            return found
        hessian = None if found.hessian is None else found.hessian[free][:, free]
        return Evaluation(found.value, found.gradient[free], hessian)


def _sums(
    rows: Rows,
    conditionals: Conditionals,
    loss: Loss,
    learned: int,
    counted: Booleans | None,
    wanted: list[Wanted],
) -> tuple[float, Floats, Floats, Floats, Floats]:
    weights = rows.weights if counted is None else rows.cell_weights * counted
    result = conditionals.evaluate(
        rows.x, loss=loss, weights=weights, learned=learned, wanted=wanted
    )
    return result.value, result.gradient, result.blocks, result.mixed, result.outer
