"""What a response may vary with: smooth curves in one number each, shrunk a curve at a time."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from elsewise.base import _core
from elsewise.base.arrays import TINY, Floats, Integers, sum_by
from elsewise.data.contrasts import narrowed
from elsewise.data.grid import Grid, from_first, lagged
from elsewise.directed.gaussian.averaging import Reduced

TIME = -1
_KNOTS = 13
# How many features a curve has. Those of the outcomes, and of the covariates, share theirs out.
_FINE_FEATURES, _OUTCOME_FEATURES, _COVARIATE_FEATURES, TIME_FEATURES = 8, 6, 3, 8
_THRESHOLDS = 256  # The places, at even ranks, that a step may have.
_STEP_HEIGHTS = np.linspace(0.02, 0.98, 5)  # At its knots.
# The prior chances that a response varies with a curve, and with the working equation's traits.
_VARIES, _BETWEEN_UNITS = 0.2, 0.5
# And if so of a feature's variance, over the square of the same-period effect.
_VARIANCES = {0.05: 0.25, 0.25: 0.4, 1: 0.2, 5: 0.1, 30: 0.035, 200: 0.015}
_CANDIDATES = np.r_[0, np.geomspace(1e-9, 200, 200)]


@dataclass(frozen=True)
class Modifier:
    """Features of a model column at a lag, or of the period, which are linear between the knots.

    They have a mean of zero and variances that add up to 1. With coefficients of equal variance
    they make a straight line plus a random walk over the ranks, less its finest ripples.
    """

    column: int
    lag: int
    knots: Floats
    features: Floats
    """(features, knots)."""

    @classmethod
    def learn(cls, pilot: Grid, column: int, lag: int, count: int) -> Modifier:
        values = cls(column, lag, *np.empty((2, 0))).read(pilot, pilot.filled)
        values = values[np.isfinite(values) & (pilot.rows >= 0) & (pilot.weights > 0)]
        ranks = np.linspace(0.01, 0.99, _KNOTS)
        knots = np.unique(np.quantile(values, ranks, method="inverted_cdf")) if len(values) else [0]
        knots = np.unique(values)[[0, -1]] if len(knots) == 1 and len(values) else np.array(knots)
        if not np.ptp(knots):
            return cls(column, lag, knots, np.empty((0, len(knots))))
        hats = _core.interpolate(knots, np.eye(len(knots)), values)
        root = _symmetric_root(np.cov(hats))
        # The line and the walk get equal shares.
        parts = knots[:, None], np.tri(len(knots))
        paths = np.hstack([each / np.linalg.norm(root @ each) for each in parts])
        axes = np.linalg.svd(root @ paths, full_matrices=False)[2][: min(count, len(knots) - 1)]
        features = axes @ paths.T
        features *= np.sign(features[:, -1:] - features[:, :1] + 1e-6) / np.linalg.norm(
            features @ root
        )
        return cls(column, lag, knots, features - features @ hats.mean(axis=1, keepdims=True))

    def with_step(self, pilot: Grid, surprises: Floats, news: Floats) -> Modifier:
        """With one more feature, as a curve would round a threshold off and not know it.

        That is a step averaged over its place, and so is as sharp as the place is certain.
        """
        if len(self.knots) <= len(self.features) + 1:  # The curve can take any shape already.
            return self
        values = self.read(pilot, pilot.filled)
        used = np.isfinite(values) & (pilot.rows >= 0) & (pilot.weights > 0)
        values, weights = values[used], (used * pilot.weights)[used]
        places, chances = _thresholds(values, weights, surprises[:, used], news[:, used])
        rising = np.interp(_STEP_HEIGHTS, np.r_[0, chances.cumsum()], places)
        knots = np.union1d(self.knots, rising)
        step = np.interp(knots, rising, _STEP_HEIGHTS)
        step -= np.interp(values, knots, step).mean()
        features = [*(np.interp(knots, self.knots, each) for each in self.features), step]
        return Modifier(self.column, self.lag, knots, np.array(features))

    def label(self, names: Sequence[Hashable]) -> str:
        return "time" if self.column == TIME else f"{'the last ' * self.lag}{names[self.column]}"

    def read(self, grid: Grid, columns: Sequence[Floats] | Floats) -> Floats:
        """Its (periods, units) numbers among a grid's filled columns; NaN until there is one."""
        if self.column == TIME:
            return np.broadcast_to(np.arange(grid.periods, dtype=float)[:, None], grid.rows.shape)
        return lagged(columns[self.column], self.lag) + self.unknown(grid)

    def unknown(self, grid: Grid) -> Floats:
        """NaN or zero."""
        known = narrowed(lagged(from_first(grid.seen[self.column]), self.lag))
        return np.where(known, 0, np.nan)

    def curves(self, values: Floats, heights: Floats) -> Floats:
        """(curves, ...), through these heights at the knots. Zero where a value is not known."""
        return _core.interpolate(self.knots, heights, values)

    def of(self, values: Floats) -> Floats:
        """(features, ...)."""
        return self.curves(values, self.features)


def learn_modifiers(
    pilot: Grid,
    interventions: range,
    doses: Sequence[int],
    covariates: Sequence[int],
    surprises: Floats,
    news: Floats,
) -> tuple[Modifier, ...]:
    each = max(_OUTCOME_FEATURES // pilot.outcomes, 2)
    found = [Modifier.learn(pilot, column, 1, each) for column in range(pilot.outcomes)]
    found = [curve.with_step(pilot, surprises, news) for curve in found]
    wanted = [(column, 1, 1) for column in interventions]
    each = np.clip(_FINE_FEATURES // max(len(covariates), 1), 1, _COVARIATE_FEATURES)
    wanted += [(column, 0, each) for column in covariates]
    wanted += [(TIME, 0, TIME_FEATURES), *((column, 0, _FINE_FEATURES) for column in doses)]
    found += [Modifier.learn(pilot, *each) for each in wanted]
    return tuple(modifier for modifier in found if len(modifier.features))


def _thresholds(
    values: Floats, weights: Floats, surprises: Floats, news: Floats
) -> tuple[Floats, Floats]:
    """Quantiles of the values, and between each two the chance that the responses' step is there.

    The evidence is the score statistic of a step beside a straight line, in the regression of
    each outcome's news on each intervention's surprise.
    """
    ranks = np.linspace(0.01, 0.99, _THRESHOLDS)
    places = np.unique(np.quantile(values, ranks, method="inverted_cdf"))
    # A value can lie exactly halfway between two places, where rounding would pick its side.
    bins, count = np.searchsorted(places[:-1] + 0.499999 * np.diff(places), values), len(places)
    lines, evidence = np.vander(places - places.mean(), 2), np.zeros(count - 1)
    for surprise, outcome in itertools.product(surprises, news):
        parts = weights * surprise * outcome
        scores, sizes = (sum_by(bins, each, count) for each in (parts, weights * surprise**2))
        root = np.sqrt(sizes + TINY)[:, None]
        axes, steps = np.linalg.qr(root * lines)[0], root * np.tri(count, count - 1, -1)
        steps -= axes @ (axes.T @ steps)
        variances = np.square(steps).sum(axis=0) * (parts @ parts) / (sizes.sum() + TINY)
        evidence += (scores / root[:, 0] @ steps) ** 2 / (variances + TINY) / 2
    return places, softmax(evidence)


def _symmetric_root(matrix: Floats) -> Floats:
    squares, axes = np.linalg.eigh(matrix)
    return axes * np.sqrt(squares.clip(0)) @ axes.T


class Curves(NamedTuple):
    """The modifiers' part in a prior. `variations` are as in a `Response`."""

    places: list[list[Integers]]
    """Of the coefficients, for each intervention and modifier."""
    amplitudes: Floats
    """The squared size of each intervention's same-period effect."""
    size: int

    def prior(self, variations: Floats) -> Floats:
        diagonal = np.zeros(self.size)
        for (k, j), variance in np.ndenumerate(variations[1]):
            diagonal[self.places[k][j]] = variance * self.amplitudes[k]
        return np.diag(diagonal)

    def weigh(
        self, score: Floats, information: Floats, others: Floats, variations: Floats
    ) -> Floats:
        """Each in turn, with all else integrated out. `others` is the prior of the rest."""
        variations = variations.copy()
        for k, curves in enumerate(self.places):
            # An intervention's own features are few, so the others go once for all its curves.
            rest, sizes = variations.copy(), [len(each) for each in curves]
            rest[1, k], owners = 0, np.repeat(range(len(curves)), sizes)
            own = Reduced.of(score, information, others + self.prior(rest), np.concatenate(curves))
            scaled = own.score * np.sqrt(self.amplitudes[k]), own.information * self.amplitudes[k]
            for j in np.roll(range(len(curves)), 1):
                prior = np.diag(variations[1, k, owners] * (owners != j))
                curve = Reduced.of(*scaled, prior, np.flatnonzero(owners == j))
                chance = _BETWEEN_UNITS if j == len(curves) - 1 else _VARIES
                variations[:, k, j] = _weigh(curve.score, curve.information, chance)
        return variations


def _weigh(score: Floats, information: Floats, chance: float) -> tuple[float, float]:
    """The chance that a curve is there, and the prior variance that shrinks it as averaging would.

    Its log likelihood is score·β − βᵀ information β / 2, in multiples of the same-period effect.
    """
    precisions, axes = np.linalg.eigh(information)
    precisions, squares = precisions.clip(0), (score @ axes) ** 2

    def kept(variances: Floats) -> Floats:
        return 1 - 1 / (1 + np.outer(variances, precisions))

    variances = np.r_[0, list(_VARIANCES)]
    priors = np.r_[1 - chance, chance * np.array(list(_VARIANCES.values()))]
    evidence = kept(variances) @ (squares / (precisions + TINY)) + np.log1p(-kept(variances)).sum(1)
    chances = softmax(np.log(priors) + evidence / 2)
    wanted = chances @ kept(variances).sum(axis=1)
    return 1 - chances[0], float(np.interp(wanted, kept(_CANDIDATES).sum(axis=1), _CANDIDATES))
