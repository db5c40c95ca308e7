"""What a unit's series shows of its own responses: random slopes on the interventions, each spread
by the response's shape, beside a baseline whose covariance does not hold them.
"""

from __future__ import annotations

import numpy as np

from elsewise.base.arrays import TINY, Floats
from elsewise.directed.gaussian.heterogeneity import Deviations, Heterogeneity
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.series import Series

_RIDGE = 1e-9  # Relative, for a unit whose interventions all go together.


def own_slopes(
    process: Process, series: Series, outcome: int, regressors: Floats, variances: Floats
) -> list[Deviations]:
    """Generalised least squares on each of the (units, interventions, periods) regressors, with the
    others' slopes integrated out at these prior `variances`.
    """
    scores, (units, count, _) = process.baseline.scores(series), regressors.shape
    columns = np.zeros((units, count, scores.shape[1]))
    columns[..., outcome :: process.baseline.outcomes] = regressors
    solved = series.patterns.scores(process.baseline.covariance, columns)
    information, score = solved @ columns.mT, columns @ scores[..., None]
    # What the slopes can explain is no evidence of a unit's scale, or of its traits.
    diagonal = information.diagonal(0, 1, 2)
    ridge = np.eye(count) * (_RIDGE * diagonal + TINY)[:, None]
    left = scores - np.sum(np.linalg.solve(information + ridge, score) * solved, axis=1)
    scales = process.scales(series, left @ process.baseline.covariance.factor, count)[0][
        outcome, :, None, None
    ]
    features = np.column_stack([series.constant[:, 1:], left @ _traits(process, outcome)])
    found, both = [], np.dstack([information, score]) / scales
    for k in range(count):
        rest = both
        for j in (j for j in range(count) if j != k):
            gain = variances[j] / (1 + variances[j] * rest[:, j, j, None, None])
            rest = rest - gain * rest[:, :, j, None] * rest[:, None, j]
        precisions = rest[:, k, k].clip(0)
        estimates = rest[:, k, -1] * (precisions > 0) / np.maximum(precisions, TINY)
        found.append(Deviations(estimates, precisions, features, series.weights))
    return found


def _traits(process: Process, outcome: int) -> Floats:
    """(cells, 2): from scores to a unit's expected level and trend, in standard deviations."""
    own = slice(outcome, process.known.size, process.baseline.outcomes)
    lines = np.vander(np.linspace(-1, 1, process.known.shape[1]), 2, increasing=True)
    crossed = process.baseline.covariance.matrix[:, own] @ lines
    return crossed / np.sqrt(np.sum(lines * crossed[own], axis=0))


def quasi_demeaning(heterogeneity: Heterogeneity, units: Deviations) -> Floats:
    """The slopes whose removal leaves each series with the baseline's covariance.

    Posterior means would also take some of its noise.
    """
    expected = heterogeneity.expected(units.features)
    share = 1 - (1 + heterogeneity.variance * units.precisions) ** -0.5
    return expected + share * (units.estimates - heterogeneity.offset - expected)
