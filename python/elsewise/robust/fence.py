"""Wild values in continuous columns, which no count of levels can see."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, pdtrc, stdtrit

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.robust.patterns import moments

_FALSE_ALARMS = 1e-3  # The share of Gaussian rows that cross the fence.
_LARGEST_TAIL = 3e-5  # Four standard deviations.
_MARGINAL_REACH = 1.5  # A column's own spread holds the confounder, whose tails are unknown.
_ROWS_A_PREDICTOR = 5
_MOST_ROUNDS = 8
_FARTHEST = 1e30
_SHELL, _MOST_SHELLS = 1.5, 12  # A long tail is followed outwards, half as far again at each step.
_THINNING = 0.85  # The most that a step may hold, give or take chance, beside the one before.
_HEAVY = 0.02  # The chance that a Gaussian tail is taken for a long one.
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
    def learn(cls, values: Floats, slack: Floats) -> Fence:
        """`slack` widens each column's fence, and is zero for a discrete column."""
        continuous = np.flatnonzero(slack)
        centre = medians(values)
        middle = _middle_ranks(values, centre)
        scale = _spreads(values - centre, middle)
        z, missing = _standardised(values, centre, scale), np.isnan(values)
        whole = ~missing.any(axis=1)
        twice = whole.sum() >= _ROWS_A_PREDICTOR * len(centre)
        targets = np.tile(continuous, 1 + twice)
        complete = np.arange(len(targets)) >= len(continuous)
        reaches = slack[targets] * np.where(complete, 1, _MARGINAL_REACH)
        reaches *= reach(len(values) - twice * len(centre), len(continuous))

        distances = np.abs(z[:, continuous] / reaches[~complete]).max(axis=1)
        for _ in range(_MOST_ROUNDS):
            # No weight is zero, so a group that a strong effect puts far out is still fitted.
            weights = np.maximum(distances, 1) ** -8.0 * (whole | ~twice) + 1e-300
            residuals = _residuals(moments(z, weights)[1], slack > 0)[:, : len(targets)]
            found = np.where(missing[:, targets], np.nan, z @ residuals)
            exact = np.where(missing.any(axis=1, keepdims=True) & complete, np.nan, found)
            offsets = medians(exact)
            limits = np.maximum(_spreads(exact - offsets, middle[targets]), 1e-7)
            found -= offsets
            if not whole.all():  # The whole rows may be few, and tamer than the rest.
                found *= _attenuation(missing, residuals * complete / (limits * reaches))
                limits = np.maximum(limits, _spreads(found, middle[targets]))
            limits *= past_long_tails(np.abs(found / limits), reaches)
            wild, distances = distances > 1, _largest(found / limits)
            if np.array_equal(wild, distances > 1):
                break
        return cls(centre, scale, residuals / limits, offsets / limits, targets, complete)

    def distances(self, values: Floats, shifts: Floats | None = None) -> Floats:
        """How far out each row is, after its best shift along the columns of `shifts`."""
        return _largest(self._strays(values, shifts))

    def culprits(self, values: Floats) -> Booleans:
        """Shaped like `values`: the cell that is farthest out in each wild row."""
        strays = np.abs(self._strays(values, None))
        worst = self.targets[strays.argmax(axis=1)]
        return (strays.max(axis=1) > 1)[:, None] & (worst[:, None] == np.arange(values.shape[1]))

    def _strays(self, values: Floats, shifts: Floats | None) -> Floats:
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
        return attenuation * found


def reach(rows: int, tests: int) -> float:
    """The fence in robust deviations. Those are 37% efficient, so few rows need it wider."""
    tail = min(_FALSE_ALARMS / (2 * tests), _LARGEST_TAIL)
    return -float(stdtrit(max(0.37 * rows, 3), tail))


def medians(values: Floats) -> Floats:
    return _order_statistics(values, np.full(values.shape[1], 0.5))


def centres_and_spreads(values: Floats) -> tuple[Floats, Floats]:
    """Each column's median, and its standard deviation from the absolute deviations."""
    centre = medians(values)
    return centre, _spreads(values - centre, _middle_ranks(values, centre))


def _middle_ranks(values: Floats, centre: Floats) -> Floats:
    """The rank, as a share, of the median deviation among values that are not at the centre."""
    return (1 + (values == centre).sum(axis=0) / (~np.isnan(values)).sum(axis=0).clip(1)) / 2


def _spreads(deviations: Floats, ranks: Floats) -> Floats:
    """Standard deviations from the absolute deviations at these ranks; one for a constant."""
    found = _order_statistics(np.abs(deviations), ranks) / ndtri(0.75)
    return np.where(found > 0, found, 1)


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
