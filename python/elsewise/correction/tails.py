"""How heavy the tails of a real column's noise are, so that they are not taken for errors."""

from __future__ import annotations

import numpy as np

from elsewise import _core
from elsewise.arrays import Floats
from elsewise.posterior import Posterior
from elsewise.rows import Rows

_STEP, _BINS = 0.1, 150  # Of a histogram of residuals, in conditional standard deviations.
_PRIOR = 200.0  # In cells: how far a column leans on the others.
_ROUNDS = 30


def count_residuals(rows: Rows, posterior: Posterior) -> Floats:
    """(variables, bins): the sizes of the real columns' residuals."""
    conditionals, first = posterior.conditionals, posterior.edges[:-1]
    cells = conditionals.evaluate(rows.x, wanted=["cell_gradient", "cell_curvature"])
    counts = np.zeros((len(first), _BINS))
    for v in np.flatnonzero(conditionals.supports.real[first]):
        t = first[v]
        sizes = np.abs(cells.cell_gradient[:, t]) / np.sqrt(cells.cell_curvature[:, t])
        bins = (sizes / _STEP).clip(max=_BINS - 1).astype(int)
        counts[v] = np.bincount(bins, None if rows.weights is None else rows.weights[:, t], _BINS)
    return counts


def learn_tails(counts: Floats, *, widest: float = np.inf) -> Floats:
    """Each variable's weights over the core's stretched Gaussians, by EM from nearly plain ones."""
    stretches = np.array(_core.STRETCHES)[:, None]
    densities = np.exp(-np.square((np.arange(_BINS) + 0.5) * _STEP / stretches) / 2) / stretches
    start = np.where(stretches == 1, 1, 0.02 * (stretches <= widest) / stretches**2).T
    tails = np.tile(start / start.sum(), (len(counts), 1))
    for _ in range(_ROUNDS):
        found = tails * ((counts / (tails @ densities)) @ densities.T)
        common = found.sum(axis=0) + start
        found += _PRIOR * common / common.sum()
        tails = found / found.sum(axis=1, keepdims=True)
    return tails
