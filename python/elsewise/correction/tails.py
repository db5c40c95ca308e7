"""How heavy the tails of a real column's noise are, so that they are not taken for errors."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import betainc, ndtr, stdtr

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats
from elsewise.data.rows import Rows
from elsewise.solve.em import Round, run_em
from elsewise.solve.posterior import MeasurementModel

_STEP, _BINS = 0.1, 150  # Of a histogram of residuals, in conditional standard deviations.
_PRIOR = 200.0  # In cells: how far a column leans on the others.
_MOST_ROUNDS, _TOLERANCE = 30, 1e-5
_FAR, _LONG = 35, 0.003  # A bin, and a share beyond it that is six times a Gaussian's.
_CHANCE = 1e-4
_EDGES = np.r_[np.arange(0, 2, 0.25), 2 * 1.2 ** np.arange(20), np.inf]


def count_residuals(rows: Rows, model: MeasurementModel) -> Floats:
    """(variables, bins): the sizes of the real columns' residuals."""
    cells = model.conditionals.evaluate(rows.x, wanted=["cell_gradient", "cell_curvature"])
    real = model.conditionals.supports.gaussian
    return _count(
        cells.cell_gradient / np.sqrt(np.where(real, cells.cell_curvature, 1)), rows, model
    )


def count_values(rows: Rows, model: MeasurementModel) -> Floats:
    """Likewise for their values, which may be missing."""
    return _count(rows.x, rows, model)


def _count(cells: Floats, rows: Rows, model: MeasurementModel) -> Floats:
    first = model.edges[:-1]
    counts = np.zeros((len(first), _BINS))
    for v in np.flatnonzero(model.conditionals.supports.gaussian[first]):
        sizes = np.abs(cells[:, first[v]])
        weights = ~np.isnan(sizes) * rows.cell_weights[:, first[v]]
        counts[v] = np.bincount(np.fmin(sizes / _STEP, _BINS - 1).astype(int), weights, _BINS)
    return counts


def learn_tails(counts: Floats, *, widest: float = np.inf) -> Floats:
    """Each variable's weights over the core's stretched Gaussians, by EM from nearly plain ones."""
    stretches = np.array(_core.STRETCHES)[:, None]
    densities = np.exp(-np.square((np.arange(_BINS) + 0.5) * _STEP / stretches) / 2) / stretches
    start = np.where(stretches == 1, 1, 0.02 * (stretches <= widest) / stretches**2).T
    return _mixing_weights(counts, densities, start, prior=_PRIOR)


def _mixing_weights(counts: Floats, densities: Floats, start: Floats, *, prior: float) -> Floats:
    """For each histogram, which leans on the others by `prior` cells."""

    def rounds(tails: Floats) -> Iterator[Round[Floats]]:
        while True:
            found = tails * ((counts / (tails @ densities)) @ densities.T)
            common = found.sum(axis=0) + start
            found += prior * common / common.sum()
            before, tails = tails, found / found.sum(axis=1, keepdims=True)
            yield Round(tails, float(np.abs(tails - before).max()), _TOLERANCE)

    # A rare wide component's weight creeps towards zero for ever, so the rounds may run out.
    return run_em(
        rounds(np.tile(start / start.sum(), (len(counts), 1))), _MOST_ROUNDS, failure=None
    )


def evidence_of_errors(residuals: Floats) -> Floats:
    """The log-likelihood ratio of Gaussian noise with errors to Student's t, for each column.

    `residuals` are in robust deviations about the median, and only those above it are used.
    """
    counts = np.array([np.histogram(each[each > 0], _EDGES)[0] for each in residuals.T], float)
    freedoms, scales = np.geomspace(1, 100, 20)[:, None, None], np.geomspace(0.3, 2, 40)[:, None]
    student = _shares(stdtr(freedoms, _EDGES / scales)).reshape(-1, counts.shape[1])
    sizes, best = np.r_[0, 2.5 * 1.3 ** np.arange(14)][:, None], -np.inf
    for scale in scales[::2]:
        cdfs = [ndtr((_EDGES / scale + s) / np.hypot(1, 0.15 * s)) for s in (sizes, -sizes)]
        shares, weights = _shares(cdfs[0] + cdfs[1]), np.where(sizes, 0.01, 1).T
        weights = _mixing_weights(counts, shares, weights, prior=1e-6)
        best = np.maximum(best, (counts * np.log(weights @ shares)).sum(axis=1))
    return best - (counts @ np.log(student).T).max(axis=1)


def _shares(cdfs: Floats) -> Floats:
    shares = np.diff(cdfs) + 1e-12
    return shares / shares.sum(axis=-1, keepdims=True)


def long_tailed(counts: Floats) -> Booleans:
    return counts[:, _FAR:].sum(axis=1) > _LONG * counts.sum(axis=1)


def no_wilder(clean: Floats, suspect: Floats) -> Booleans:
    """Where, at every size, no more suspects lie beyond it than chance allows."""
    usual, found = (counts[:, ::-1].cumsum(axis=1)[:, ::-1] for counts in (clean, suspect))
    share = found[:, :1] / (found[:, :1] + usual[:, :1]).clip(1)
    chances = np.where(found > 0, betainc(found, usual + 1, share), 1)  # A binomial's upper tail.
    return chances.min(axis=1) > _CHANCE
