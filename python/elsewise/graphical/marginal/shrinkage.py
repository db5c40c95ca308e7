"""Shrinking the edges of a graph that are neither clearly there nor clearly absent.

Choosing edges is all or nothing, so a few rows more or less would flip them. Firm thresholding (the
minimax concave penalty) is continuous in the data, and leaves strong edges unshrunk.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Floats
from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.objective import PooledLoss
from elsewise.graphical.marginal.proposals import absent_scores
from elsewise.graphical.marginal.trials import Trial

# In standard errors: where an edge may begin, the width of its ramp, and past which it is plain.
_LEAST, _RAMP, _PLAIN = 2.0, 3.0, 6.0
_FALSE_SHARE = 0.2
_SWEEPS = 30


def shrunk(trial: Trial) -> tuple[PooledLoss, Floats] | None:
    """A loss with that prior on the edges, and a start. None if every edge is clear.

    Edges begin at Benjamini and Hochberg's cut among all but the plain ones, so a graph with many
    weak edges admits more of them, and one with none admits next to nothing.
    """
    design, pairs = trial.design, math.comb(len(trial.design.correlation), 2)
    (t, u, scores), span = absent_scores(trial, _LEAST), trial.layout.spans["edges"]
    squares = trial.point[span] ** 2 * trial.curvature.matrix.diagonal()[span] * design.units / 2
    ranked = np.sort(scores)[::-1]
    found = np.sum(squares < _PLAIN**2) + np.arange(len(ranked))
    passed = (
        np.vectorize(math.erfc, otypes=[float])(ranked / math.sqrt(2)) * pairs
        <= _FALSE_SHARE * found
    )
    low = ranked[passed].min(initial=max(math.sqrt(2 * math.log(pairs + 1)), _LEAST))
    high, added = low + _RAMP, Edges.singles(design, t[scores > low], u[scores > low])
    if not len(added) and (squares > high**2).all():
        return None
    layout = replace(trial.layout, edges=trial.layout.edges | added)
    point, span = layout.carry(trial.point, trial.layout), layout.spans["edges"]
    here = PooledLoss(design, layout).evaluate(point, curvature=True)

    # Coordinate descent on the quadratic model, with each edge in its own standard errors.
    information = sparse.csr_array(here.hessian)[span, span] * design.units / 2
    errors = information.diagonal().clip(1e-12) ** -0.5
    values, slopes = point[span] / errors, here.gradient[span] * errors * design.units / 2
    for edge in np.tile(np.flatnonzero(np.abs(values) < high), _SWEEPS).tolist():
        score = values[edge] - slopes[edge]
        firm = math.copysign(min(max(abs(score) - low, 0) * high / _RAMP, abs(score)), score)
        row = slice(*information.indptr[edge : edge + 2])
        near = information.indices[row]
        slopes[near] += (firm - values[edge]) * errors[edge] * information.data[row] * errors[near]
        values[edge] = firm

    kept = np.abs(values) > 1e-3
    # The Gaussian prior under which each edge settles where the thresholding left it.
    precision = np.where(np.abs(values) < high, np.abs(slopes), 0) / errors**2 * 2 / design.units
    layout = replace(layout, edges=layout.edges.select(kept))
    loss = PooledLoss(design, layout, shrinkage=precision[kept] / np.abs(values[kept]))
    return loss, layout.carry(trial.point, trial.layout)
