"""The sandwich covariance when the loss's gradient s is averaged over missing cells.

The draws move with the parameters, so the derivative of E[s | record] is the Hessian plus
Cov(s, T | record), where T is the gradient of the row's log-density (Louis, 1982).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Floats, Integers
from elsewise.data.rows import Rows
from elsewise.graphical.marginal.inference import Scores
from elsewise.graphical.missing.completion import Gaps
from elsewise.graphical.scores import ScoreTotals
from elsewise.solve.posterior import MeasurementModel
from elsewise.spec.conditionals import Conditionals

_PIECE_CELLS = 2**18


def score_sums(
    gaps: Gaps, scores: Scores, model: MeasurementModel, copies: int, moved: Integers
) -> tuple[ScoreTotals, Floats]:
    """Totals over units of the mean s, and of Cov(s, T)."""
    meat, added = scores.sums(gaps.whole, moved), np.zeros((scores.jacobian.shape[0],) * 2)
    for piece in gaps.partial.pieces(max(_PIECE_CELLS // scores.jacobian.shape[1], 128)):
        assert piece.posterior is not None
        root = np.sqrt(gaps.shares[piece.first_row : piece.first_row + len(piece), None])
        mean_score = statistics = np.zeros((len(piece), len(added)))
        for x in replace(piece.posterior, model=model).draws(copies):
            score = scores.of(Rows(x, piece.keys, gaps.weights(piece, x))) * root
            gradient = density_gradient(scores.conditionals, x, scores.rank)
            statistic = (scores.jacobian @ gradient.T).T * root
            added += _core.gram(score, statistic) / (copies - 1)
            mean_score, statistics = mean_score + score / copies, statistics + statistic
        added -= _core.gram(mean_score, statistics) / (copies - 1)
        meat += ScoreTotals.of(mean_score / root, piece, moved, root[:, 0] ** 2)
    return meat, added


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
        projection = x[:, targets[slots]] @ conditionals.coefficients[slots]
        gradient = np.hstack([gradient, halved * projection[:, None]])
    return gradient
