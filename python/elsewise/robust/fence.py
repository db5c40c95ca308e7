"""Wild values in continuous columns, which no count of levels can see."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtr, ndtri, pdtrc, stdtrit

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.robust.patterns import moments

_FALSE_ALARMS = 1e-3  # The share of Gaussian rows that cross the fence.
_LARGEST_TAIL = 3e-5  # Four standard deviations.
_MARGINAL_REACH = 1.5  # A column's own spread holds the confounder, whose tails are unknown.
_ROWS_A_PREDICTOR = 5
_FARTHEST = 1e30
_SHELL, _MOST_SHELLS = 1.5, 12  # A long tail is followed outwards, half as far again at each step.
_THINNING = 0.85  # The most that a step may hold, give or take chance, beside the one before.
_HEAVY = 0.02  # The chance that a Gaussian tail is taken for a long one.
_ORDINARY = 3.0  # In deviations.
_DESCRIBED = 0.004  # The R² that a subpopulation needs for each deviation that it lies out.
_UNSEEN_REACH = 4.5  # How far out, in deviations, a missing value might have been.


@dataclass(frozen=True)
class Fence:
    """Each continuous column's residual, given the discrete columns and then given all others.

    A row is standardised by `centre` and `scale`, multiplied by `residuals` and shifted by
    `offsets`. It is wild if any result lies beyond ±1. Residual j is that of column `targets[j]`,
    given all the others if it is `complete[j]`. Such a one is wider where some of them are missing.
    """

    centre: Floats
    scale: Floats
    residuals: Floats
    offsets: Floats
    targets: Integers
    complete: Booleans

    @classmethod
    def learn(cls, values: Floats, slack: Floats, arms: Sequence[int] = ()) -> Fence:
        """`slack` widens each column's fence, and is zero for a discrete column."""
        continuous = np.flatnonzero(slack)
        centre, scale = centres_and_spreads(values)
        z, missing = _standardised(values, centre, scale), np.isnan(values)
        whole, predictors = ~missing.any(axis=1), describers(z, arms)
        twice = whole.sum() >= _ROWS_A_PREDICTOR * len(centre)
        targets = np.tile(continuous, 1 + twice)
        complete = np.arange(len(targets)) >= len(continuous)
        tied = _share_at(values, centre)[targets]
        reaches = slack[targets] * np.where(complete, 1, _MARGINAL_REACH)
        reaches *= critical_value(len(values) - twice * len(centre), len(continuous))

        distances = np.abs(z[:, continuous] / reaches[~complete]).max(axis=1)
        # More rounds would home in on any exact relation that just over half the rows obey.
        for _ in range(2):
            # No weight is zero, so a group that a strong effect puts far out is still fitted.
            weights = np.maximum(distances, 1) ** -8.0 * (whole | ~twice) + 1e-300
            residuals = _residuals(moments(z, weights)[1], slack > 0)[:, : len(targets)]
            found = np.where(missing[:, targets], np.nan, z @ residuals)
            unseen = _UNSEEN_REACH * missing @ np.abs(residuals * complete)
            offsets, spread = centres_and_spreads(np.where(unseen > 0, np.nan, found), tied)
            sizes = np.sqrt((np.square(found - offsets) - unseen**2).clip(0))
            spread = np.maximum(spread, 1e-7)
            limits = past_subpopulations(sizes, spread * reaches, predictors, targets)
            limits = spread * past_long_tails(sizes / spread, limits / spread)
            distances = _largest(sizes / limits)
        return cls(centre, scale, residuals / limits, offsets / limits, targets, complete)

    def distances(self, values: Floats, shifts: Floats | None = None) -> Floats:
        """How far out each row is, after its best shift along the columns of `shifts`."""
        found = _standardised(values, self.centre, self.scale) @ self.residuals - self.offsets
        attenuation = np.ones_like(found)
        if (missing := np.isnan(values)).any():
            attenuation = ~missing[:, self.targets] * _attenuation(
                missing, self.residuals * self.complete
            )
        if shifts is not None and shifts.size:
            moves = np.zeros_like(shifts)
            moves[self.targets] = shifts[self.targets] / self.scale[self.targets, None]
            moves = self.residuals.T @ moves
            normal = np.einsum("ij,jk,jl->ikl", attenuation**2, moves, moves)
            right = (attenuation**2 * found) @ moves
            found -= np.einsum("ikl,il->ik", np.linalg.pinv(normal), right) @ moves.T
        return _largest(attenuation * found)


def critical_value(rows: int, tests: int) -> float:
    """The fence in robust deviations. Those are 37% efficient, so few rows need it wider."""
    tail = min(_FALSE_ALARMS / (2 * tests), _LARGEST_TAIL)
    return -float(stdtrit(max(0.37 * rows, 3), tail))


def medians(values: Floats) -> Floats:
    return _order_statistics(values, np.full(values.shape[1], 0.5))


def centres_and_spreads(values: Floats, tied: Floats | None = None) -> tuple[Floats, Floats]:
    """Each column's median, and its standard deviation from the absolute deviations, or else one.

    The share of values that are `tied` at the median says nothing of the spread of the others.
    """
    centre = medians(values)
    ranks = (1 + (_share_at(values, centre) if tied is None else tied)) / 2
    spread = _order_statistics(np.abs(values - centre), ranks) / ndtri(0.75)
    return centre, np.where(spread > 0, spread, 1)


def _share_at(values: Floats, centre: Floats) -> Floats:
    return (values == centre).sum(axis=0) / (~np.isnan(values)).sum(axis=0).clip(1)


def _order_statistics(values: Floats, ranks: Floats) -> Floats:
    """Midway between neighbours where a rank falls between two, so that signs do not matter."""
    ordered = np.sort(values.T, axis=1)
    places = ranks * ((~np.isnan(ordered)).sum(axis=1).clip(1) - 1)
    below, above = (
        ordered[np.arange(len(ranks)), rounded(places).astype(int)]
        for rounded in (np.floor, np.ceil)
    )
    return np.nan_to_num((below + above) / 2)


def _standardised(values: Floats, centre: Floats, scale: Floats) -> Floats:
    z = np.clip((values - centre) / scale, -_FARTHEST, _FARTHEST)
    z[np.isnan(z)] = 0
    return z


def past_long_tails(sizes: Floats, reaches: Floats) -> Floats:
    """The reaches, each moved out for as long as a heavier tail than a Gaussian's keeps thinning.

    A genuine tail starts inside the fence and thins out. Wild values lie past a gap, or in a heap.
    """
    ends = reaches * _SHELL ** np.arange(-1.0, _MOST_SHELLS + 1)[:, None]
    counts = -np.diff([(sizes > end).sum(axis=0) for end in ends], axis=0)
    gaussian = 2 * ndtr(-ends[0]) * (sizes >= 0).sum(axis=0)
    heavy = (counts[0] > 0) & (pdtrc(counts[0] - 1, gaussian) < _HEAVY)
    inner, outer = counts[:-1], counts[1:]
    most = _THINNING * np.minimum(inner, counts[0] * _THINNING ** np.arange(_MOST_SHELLS)[:, None])
    thins = (inner > 0) & (outer <= most + 2 * np.sqrt(most + outer))
    return reaches * _SHELL ** (heavy * thins.cumprod(axis=0).sum(axis=0))


def describers(z: Floats, arms: Sequence[int] = ()) -> Floats:
    """What may tell a subpopulation from a fault, in standardised columns.

    A fault may strike several cells of a row, so only ordinary values count. It may strike only the
    treated, so what the columns of the `arms` explain is taken out.
    """
    usual = np.abs(z) <= _ORDINARY
    ordinary = np.where(usual, z - z.sum(axis=0, where=usual) / usual.sum(axis=0).clip(1), 0)
    given = ordinary[:, list(arms)]
    return ordinary - given @ np.linalg.lstsq(given, ordinary)[0]


def past_subpopulations(sizes: Floats, limits: Floats, predictors: Floats, own: Integers) -> Floats:
    """The limits, each moved out while columns other than its `own` predict who lies beyond it.

    Both are in deviations of that column. The farther out rows are, the better that must be. A
    subpopulation is taken in whole, up to the next gap.
    """
    (rows, columns), limits, moving = predictors.shape, limits.copy(), np.arange(len(own))
    precision = np.linalg.inv(predictors.T @ predictors + 1e-6 * rows * np.eye(columns))
    begun = False
    while len(moving):
        beyond, t = sizes[:, moving] > limits[moving], own[moving]
        products = predictors.T @ beyond
        slopes = precision @ products
        explained = (products * slopes).sum(axis=0) - slopes[t].diagonal() ** 2 / precision[t, t]
        needed = chdtri(columns, _FALSE_ALARMS) + rows * _DESCRIBED * limits[moving]
        unbroken = begun & (beyond & (sizes[:, moving] <= _SHELL * limits[moving])).any(axis=0)
        moving, begun = moving[unbroken | (explained > needed * beyond.var(axis=0))], True
        limits[moving] *= _SHELL
    return limits


def _attenuation(missing: Booleans, residuals: Floats) -> Floats:
    """The factor on each residual that allows for whatever its missing predictors were."""
    return 1 / np.hypot(1, _UNSEEN_REACH * missing @ np.abs(residuals))


def _largest(found: Floats) -> Floats:
    return np.fmax.reduce(np.abs(found), axis=1, initial=0)


def _residuals(covariance: Floats, continuous: Booleans) -> Floats:
    """(columns, 2 × continuous): coefficients of the two kinds of least-squares residual."""
    deviations = np.sqrt(covariance.diagonal().clip(1e-290))
    correlation = covariance / np.outer(deviations, deviations)
    np.fill_diagonal(correlation, 1 + 1e-9)
    marginal = np.eye(len(continuous))[:, continuous]
    marginal[~continuous] = -np.linalg.solve(
        correlation[~continuous][:, ~continuous], correlation[~continuous][:, continuous]
    )
    precision = np.linalg.inv(correlation)
    conditional = (precision / precision.diagonal())[:, continuous]
    ratios = deviations[continuous] / deviations[:, None]
    return np.hstack([marginal * ratios, conditional * ratios])
