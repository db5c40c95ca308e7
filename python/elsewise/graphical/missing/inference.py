"""The sandwich covariance when the loss's gradient s is averaged over missing cells.

The draws move with the parameters, so the derivative of E[s | record] is the Hessian plus
Cov(s, T | record), where T is the gradient of the row's log-density (Louis, 1982).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from elsewise.base import _core
from elsewise.base.arrays import Floats
from elsewise.data.blocks import Blocks
from elsewise.graphical.marginal.inference import (
    MarginalEstimate,
    full_jacobian,
    parameter_covariance,
    score_products,
)
from elsewise.graphical.marginal.objective import PooledLoss
from elsewise.graphical.missing.completion import Gaps
from elsewise.graphical.posterior import Posterior
from elsewise.solve.variance import influence_products
from elsewise.spec.conditionals import Conditionals, Loss

_PIECE_CELLS = 2**18


def allow_for_gaps(
    estimate: MarginalEstimate,
    objective: PooledLoss,
    gaps: Blocks[Gaps],
    posterior: Posterior,
    copies: int,
) -> MarginalEstimate:
    """Replaces the uncertainty that took the completed table for data."""
    if (naive := estimate.uncertainty) is None:
        return estimate
    layout, point, units = estimate.layout, estimate.point, objective.design.units
    hessian = np.asarray(replace(objective, exact=True).evaluate(point, curvature=True).hessian)
    blind = naive.blind / naive.scale[:, None]
    arguments = (
        layout.conditionals(point),
        objective.loss,
        layout.rank,
        full_jacobian(layout, point),
        objective.emphasis,
    )
    meat, lost = gaps.sum(_products, posterior, copies, *arguments)
    bread = np.linalg.inv(hessian + blind @ blind.T + lost / units)
    covariance = parameter_covariance(objective, bread, meat)
    return replace(estimate, uncertainty=replace(naive, covariance=covariance))


def _products(
    gaps: Gaps,
    posterior: Posterior,
    copies: int,
    conditionals: Conditionals,
    loss: Loss,
    learned: int,
    jacobian: sparse.csr_array,
    emphasis: Floats | None,
) -> tuple[Floats, Floats]:
    """Sums over units of the mean s times itself, and of Cov(s, T)."""
    meat = score_products(gaps.whole, conditionals, loss, learned, jacobian, emphasis)
    lost = np.zeros_like(meat)
    for piece in gaps.partial.pieces(max(_PIECE_CELLS // jacobian.shape[1], 128)):
        assert piece.doubt is not None
        root = np.sqrt(gaps.shares[piece.first_row : piece.first_row + len(piece)])
        scores = statistics = np.zeros((len(piece), len(meat)))
        for x in replace(piece.doubt, posterior=posterior).draws(copies):
            by_row = conditionals.evaluate(
                x,
                loss=loss,
                weights=gaps.weights(piece, x) * (1.0 if emphasis is None else emphasis),
                learned=learned,
                wanted=["row_gradient"],
            ).row_gradient
            score = (jacobian @ by_row.T * root).T
            statistic = (jacobian @ density_gradient(conditionals, x, learned).T * root).T
            lost += _core.gram(score, statistic) / (copies - 1)
            scores, statistics = scores + score / copies, statistics + statistic
        lost -= _core.gram(scores, statistics) / (copies - 1)
        meat += influence_products(scores)
    return meat, lost


def density_gradient(conditionals: Conditionals, x: Floats, learned: int) -> Floats:
    """That of each row's unnormalised log-density, laid out like the loss's gradient by row."""
    supports, targets, sources = conditionals.supports, conditionals.targets, conditionals.sources
    constant = sum(conditionals.basis.shape)
    # A product of two modelled columns is in both of their conditionals.
    halved = x * np.where(supports.modelled, 0.5, 1)
    features = np.column_stack([halved, halved @ conditionals.basis, np.ones(len(x))])
    gradient = x[:, targets] * features[:, sources.clip(max=constant)]
    gradient[:, sources == constant + 1] **= 2
    for slot in np.flatnonzero(sources > constant + 1):
        t = targets[slot]
        family = supports.families[t]
        assert family is not None
        table = family.tables()[sources[slot] - constant - 2]
        gradient[:, slot] = np.interp(x[:, t], family.levels, table)
    for score in range(constant - learned, constant):
        slots = sources == score
        pull = x[:, targets[slots]] @ conditionals.coefficients[slots]
        gradient = np.hstack([gradient, halved * pull[:, None]])
    return gradient
