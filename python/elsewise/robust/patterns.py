"""A working model of rows that has a likelihood in closed form, on any support.

Each column is cut into a few levels, and its level depends on the columns before it through their
linear prediction of it. The link is a smoothed table of counts, so it takes whatever shape the
column's support, its skew or a hidden confounder gives it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.special import ndtr

from elsewise.base import _core
from elsewise.base.arrays import Floats, Integers

BINS = 41  # Odd, so that a prediction of zero is not on a boundary.
_BINS_A_DEVIATION = 5.0
_CUTS = ndtr(np.array([-1.9, -1.15, -0.55, 0, 0.55, 1.15, 1.9]))


@dataclass(frozen=True)
class Patterns:
    """Rows by their levels, and each level's score. The last of `width` levels means "no value"."""

    levels: NDArray[np.uint8]
    scores: Floats
    width: int

    def tally(self, places: NDArray[np.uint16], weights: Floats) -> Floats:
        """(components, columns, bins, levels): the weight of the cells with a value, by place."""
        counts = _core.tally_places(places, weights, BINS * self.width)
        return counts.reshape(*counts.shape[:2], BINS, self.width)[..., :-1]

    def total(self, places: NDArray[np.uint16], tables: Floats) -> Floats:
        """(rows, components): the sum of each row's entries in tables shaped like a tally."""
        padded = np.zeros((tables.shape[1], BINS, self.width, len(tables)))
        padded[:, :, :-1] = np.moveaxis(tables, 0, -1)
        return _core.total_places(places, padded.reshape(len(padded), -1, len(tables)))


@dataclass(frozen=True)
class Binning:
    """A value's level is the number of its column's `cuts` below it. Both are (columns, levels)."""

    cuts: Floats
    scores: Floats
    owners: Integers

    @classmethod
    def learn(cls, values: Floats, counts: Floats, owners: Integers) -> Binning:
        """`owners` is equal along the columns of one unordered category."""
        cuts = np.full((values.shape[1], len(_CUTS)), np.inf)
        for t, column in enumerate(values.T):
            distinct = np.unique(column[seen := ~np.isnan(column)])
            found = distinct[:-1]
            if len(found) > len(_CUTS):
                found = np.quantile(
                    column[seen], _CUTS, weights=counts[seen], method="inverted_cdf"
                )
                found = np.unique(np.minimum(found, distinct[-2]))
            cuts[t, : len(found)] = found
        cuts = cuts[:, : max(np.isfinite(cuts).sum(axis=1).max(), 1)]
        width = cuts.shape[1] + 2
        levels = _levels(values, cuts)
        shares = _core.tally_places(levels, counts[:, None], width)[0, :, :-1]
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
        # Cuts are evenly spaced for a bell, so a level's number is a fair and bounded score.
        scores = np.arange(width - 1) - (shares @ np.arange(width - 1))[:, None]
        scores /= np.sqrt((shares * scores**2).sum(axis=1, keepdims=True)).clip(0.05)
        return cls(cuts, np.pad(scores, ((0, 0), (0, 1))), owners)

    def patterns(self, values: Floats) -> Patterns:
        levels, width = _levels(values, self.cuts), self.scores.shape[1]
        scores = self.scores.ravel()[levels + width * np.arange(len(self.scores))]
        decided = np.zeros(len(values), bool)
        for t in np.flatnonzero(self.owners[1:] == self.owners[:-1]) + 1:
            # Once a category's label is on, its later labels say nothing.
            continues = t > 1 and self.owners[t - 2] == self.owners[t]
            decided = (decided & continues) | (values[:, t - 1] > 0.5)
            levels[decided, t] = width - 1
        return Patterns(levels, scores, width)


@dataclass(frozen=True)
class Regression:
    """Each column's score on those before it, fitted to rows of total weight `weight`."""

    centre: Floats
    slopes: Floats
    precisions: Floats
    bins_per_unit: Floats
    covariance: Floats
    weight: float

    @classmethod
    def fit(cls, patterns: Patterns, weights: Floats) -> Regression:
        centre, covariance = moments(patterns.scores, weights)
        p, weight = len(centre), float(weights.sum())
        root = np.linalg.cholesky(covariance + p / weight * np.eye(p))
        unit_root = root / root.diagonal()
        slopes = np.eye(p) - solve_triangular(unit_root, np.eye(p), lower=True).T
        # Bins finer than the noise would show how leaving a row out moves its own prediction.
        spread = np.sqrt((covariance @ slopes * slopes).sum(axis=0) + 10 / weight)
        precisions = root.diagonal() ** -2.0
        return cls(centre, slopes, precisions, _BINS_A_DEVIATION / spread, covariance, weight)

    def places(self, patterns: Patterns, weights: Floats) -> NDArray[np.uint16]:
        """Where each cell falls, were its row left out of the fit, in which it had `weights`."""
        scores = patterns.scores - self.centre
        return _core.place_cells(
            patterns.levels,
            scores,
            scores @ self.slopes,
            weights / self.weight,
            self.precisions,
            self.bins_per_unit,
            patterns.width,
            BINS,
        )


def moments(scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean and covariance."""
    total = weights.sum()
    centre, rooted = weights @ scores / total, scores * np.sqrt(weights / total)[:, None]
    return centre, rooted.T @ rooted - np.outer(centre, centre)


def smooth_link(counts: Floats) -> Floats:
    """P(level | bin) from a tally of shape (columns, bins, levels).

    Smoothing the ratio of counts to their expectation, several times, keeps the slope.
    """
    gaps = np.subtract.outer(np.arange(BINS), np.arange(BINS)) / _BINS_A_DEVIATION
    bandwidth = 2.5 * (counts[0].sum() + 1) ** -0.2
    kernel = np.exp(-((gaps / bandwidth) ** 2) / 2)
    counts = counts.transpose(1, 2, 0).copy()
    totals = counts.sum(axis=1, keepdims=True)

    def smoothed(table: Floats) -> Floats:
        return (kernel @ table.reshape(BINS, -1)).reshape(table.shape) + 0.2

    link, seen = counts.sum(axis=0, keepdims=True) + 1e-3, smoothed(counts)
    link = link / link.sum(axis=1, keepdims=True)
    for _ in range(4):
        link = link * seen / smoothed(totals * link)
        link /= link.sum(axis=1, keepdims=True)
    return link.transpose(2, 0, 1)


def _levels(values: Floats, cuts: Floats) -> NDArray[np.uint8]:
    levels = np.zeros(values.shape, np.uint8)
    for cut in cuts.T:
        levels += values > cut
    levels[np.isnan(values)] = cuts.shape[1] + 1
    return levels
