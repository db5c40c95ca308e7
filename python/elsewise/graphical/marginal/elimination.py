"""Dropping the edges that are not worth their penalty, on a quadratic model of the loss."""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Booleans, Floats
from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.objective import PooledLoss
from elsewise.graphical.marginal.trials import Trial
from elsewise.solve.curvature import Curvature

_MOST_LEFT_OUT = 3


def worth_keeping(
    objective: PooledLoss, curvature: Curvature, minimum: Floats, penalties: Floats, fixed: int
) -> Booleans:
    """A mask of the objective's edges, of which the first `fixed` always stay."""
    free = objective.layout.indices("edges")[fixed:]
    needed = 2 * penalties[fixed:] / objective.design.units
    kept = np.ones(len(penalties), bool)
    if not objective.dense:
        block = sparse.csr_array(curvature.matrix)[free][:, free]
        kept[fixed:] = minimum[free] ** 2 > needed * _local_variances(block)
    elif len(free):
        covariance = curvature.inverse()[np.ix_(free, free)]
        kept[fixed:] = drop_in_turn(minimum[free], covariance, needed)
    return kept


def most_over_wald(log_odds: Floats) -> Floats:
    """A bound on the likelihood ratio over Wald's statistic, for terms that move these log odds.

    Wald's misjudges one that predicts almost perfectly (Hauck and Donner). On the way to zero, a
    logistic loss's curvature grows at most exponentially in the change of the log odds.
    """
    change = log_odds.clip(1e-4, 50)
    return 2 * (np.expm1(change) - change) / change**2


def without_weakest(trial: Trial, fixed: int, worth: float) -> list[Edges]:
    """The edges less one, for the weakest few that the search added at an outcome.

    Chance lets some in, and each moves the effect by more than its own standard error admits.
    """
    design, edges = trial.design, trial.layout.edges
    outcomes = design.encoder.positions(design.roles.outcomes.names)
    acting = np.union1d(outcomes, design.encoder.positions(design.roles.interventions.names))
    ends = np.stack([edges.t, edges.u])
    carries = np.isin(ends, acting).min(axis=0) & np.isin(ends, outcomes).max(axis=0)
    added = np.flatnonzero(edges.total(carries)[fixed:]) + fixed
    if not len(added) or sparse.issparse(trial.curvature.matrix):
        return []
    places = trial.layout.indices("edges")[added]
    gains = (
        design.units / 2 * trial.point[places] ** 2 / trial.curvature.inverse().diagonal()[places]
    )
    weakest = [added[i] for i in np.argsort(gains)[:_MOST_LEFT_OUT] if gains[i] < worth]
    return [edges.select(np.arange(len(edges)) != edge) for edge in weakest]


def drop_in_turn(values: Floats, covariance: Floats, needed: Floats) -> Booleans:
    """Backward elimination. Conditioning on each zero is one step of a pivoted Cholesky."""
    kept, variances = np.ones(len(values), bool), covariance.diagonal().copy()
    factor = np.empty_like(covariance)
    for dropped in range(len(values)):
        worth = np.where(kept & (variances > 0), values**2, np.inf) / (
            needed * variances.clip(1e-100)
        )
        weakest = int(worth.argmin())
        if worth[weakest] >= 1:
            break
        deviation = math.sqrt(variances[weakest])
        explained = factor[:dropped, weakest] @ factor[:dropped]
        factor[dropped] = (covariance[weakest] - explained) / deviation
        values = values - factor[dropped] * (values[weakest] / deviation)
        variances -= factor[dropped] ** 2
        kept[weakest] = False
    return kept


def _local_variances(hessian: sparse.csr_array) -> Floats:
    """The diagonal of the inverse, to second order in the correlations between edges."""
    inverse_diagonal = 1 / hessian.diagonal()
    return (hessian.power(2) @ inverse_diagonal) * inverse_diagonal**2
