"""A working equation for interventions that switch: what of each could not be foreseen.

It is linear, first in a few summaries of a unit's past, and then by ridge regression in the whole
of it. Outcomes enter through bounded functions, as an assigner who ranks units sees them. An effect
is estimated from the residuals, and is right if either this equation or the baseline is.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Booleans, Floats
from elsewise.data.grid import Grid, carry_forward, from_first, lagged, total_before
from elsewise.directed.gaussian.conditioning import Covariance
from elsewise.directed.gaussian.strata import Strata

_SLOPES = 0.3, 0.3, 0.3, 2, 2, 2  # Of the tanh of each summary of an outcome, in mean deviations.
_PRIOR_CELLS = 10  # The ridge on the summaries.
_PRIOR_UNITS = 2.5  # The ridge on the whole past, for each period.
_RESPONSE_SHARES = 0.1, 0.9  # Limits to the share of an outcome's news that a unit's response is.
_PRIOR_PERIODS = 4  # Shrinks a unit's mean intervention, which says little at first.


class Assigned(NamedTuple):
    """(interventions, ..., periods, units)."""

    surprises: Floats
    """The residuals. They are zero in a unit's first row, which has no past to foresee it by."""
    modifiers: Floats
    """Signs of a unit's traits, which no plan moves: its propensity, its past mean intervention,
    and each outcome's first value, past mean and past response. Each has a variance near 1."""


@dataclass(frozen=True)
class WorkingEquation:
    means: Floats
    """(outcomes and interventions, periods)."""
    covariates: tuple[int, ...]
    reference: Floats
    """The value of each intervention at which the outcome is its baseline."""
    centres: Floats
    spreads: Floats
    """(summaries, periods), as are the centres."""
    coefficients: Floats
    """(interventions, summaries)."""
    history: Floats
    """(periods × interventions, periods × outcomes and interventions): on earlier deviations."""
    sizes: Floats
    """(interventions, modifiers): their standard deviations."""
    news: Floats
    """(outcomes, predictors): the pooled regression whose residuals are each outcome's news."""
    shrinkage: Floats
    """(interventions, outcomes): the news' variance over that of units' responses."""
    strata: Strata | None = None
    """If it was learned from a grid less their effects."""

    @classmethod
    def learn(
        cls, pilot: Grid, means: Floats, covariates: tuple[int, ...], reference: Floats
    ) -> WorkingEquation:
        past, weights = _Past(pilot, means), pilot.weights
        used = past.used.any(axis=0) * weights
        counts = np.maximum(used.sum(axis=1), TINY)
        raw = np.array(list(past.summaries(covariates)))
        centres = np.sum(raw * used, axis=2) / counts
        spreads = np.sum(np.abs(raw - centres[..., None]) * used, axis=2) / counts + 1e-9
        fitted = cls(means, covariates, reference, centres, spreads, *np.empty((5, 0)))
        features = fitted._features(past)
        features -= (np.sum(features * used, axis=2) / counts)[..., None]
        flat, given = features.reshape(len(features), -1), past.deviations[pilot.outcomes :]
        products = flat * used.ravel() @ flat.T
        ridge = _PRIOR_CELLS * products.diagonal() / counts.sum() + 1e-9
        crossed = flat * used.ravel() @ given.reshape(len(given), -1).T
        fitted = replace(fitted, coefficients=np.linalg.solve(products + np.diag(ridge), crossed).T)
        left = _interleaved((given - np.tensordot(fitted.coefficients, features, 1)) * past.used)
        earlier = fitted._earlier(past)
        # One Cholesky factor serves every period's regression on those before it.
        products = earlier * weights @ earlier.T
        ridge = (
            _PRIOR_UNITS
            * pilot.periods
            * np.tile(products.diagonal().reshape(pilot.periods, -1).mean(axis=0), pilot.periods)
        )
        whitener = Covariance.of(products + np.diag(ridge / weights.sum() + 1e-9)).whitener
        periods = np.arange(pilot.periods)
        before = periods.repeat(len(given))[:, None] > periods.repeat(len(means))
        history = (left * weights @ earlier.T @ whitener.T * before) @ whitener
        fitted = replace(fitted, history=history, sizes=np.ones((1, 1)))
        fitted = replace(fitted, news=past.regressions())
        fitted = replace(fitted, shrinkage=_shrinkage(*fitted._exposed_news(past), weights))
        squares = np.sum(fitted.assigned(pilot).modifiers ** 2 * used, axis=(2, 3))
        return replace(fitted, sizes=np.sqrt(squares / counts.sum()) + 1e-9)

    def assigned(self, grid: Grid) -> Assigned:
        grid = self.strata.removed(grid) if self.strata else grid
        past = _Past(grid, self.means)
        surprises, foreseen = self._surprises(past)
        modifiers = np.empty((len(surprises), 2 + 3 * grid.outcomes, *grid.rows.shape))
        modifiers[:, 0], modifiers[:, 1] = foreseen * past.used, past.usual[grid.outcomes :]
        levels = np.array([past.first, _SLOPES[0] * past.usual[: grid.outcomes]])
        modifiers[:, 2 : -grid.outcomes] = np.concatenate(
            np.tanh(levels / self._typical(grid.outcomes))
        )
        modifiers[:, -grid.outcomes :] = self._own_responses(past)
        modifiers /= self.sizes[..., None, None]
        return Assigned(surprises, modifiers)

    def unforeseen(self, grid: Grid) -> tuple[Floats, Floats]:
        """The interventions' surprises and the outcomes' news, of a grid less any strata."""
        past = _Past(grid, self.means)
        return self._surprises(past)[0], self._news(past)

    def _surprises(self, past: _Past) -> tuple[Floats, Floats]:
        """Also gives what was foreseen."""
        grid, fitted = past.grid, self.means.shape[1]
        given = past.deviations[grid.outcomes :]
        foreseen = np.tensordot(self.coefficients, self._features(past), 1)
        by_history = self.history @ self._earlier(past)[: self.history.shape[1]]
        foreseen[:, :fitted] += by_history.reshape(fitted, len(given), grid.units).swapaxes(0, 1)
        return (given - foreseen) * past.used, foreseen

    def _own_responses(self, past: _Past) -> Floats:
        """(interventions, outcomes, periods, units): how far each unit's earlier response departs.

        A unit that responds more gets other interventions later, if those react to outcomes. Left
        out, that would pass for a carry-over, or for a response that varies with the last outcome.
        """
        exposures, news = self._exposed_news(past)
        prior = self.shrinkage[..., None, None]
        return total_before(exposures * news) / (total_before(exposures**2) + prior)

    def _exposed_news(self, past: _Past) -> tuple[Floats, Floats]:
        """(interventions, outcomes, periods, units): what a unit of own response adds to the news.

        Also gives the news.
        """
        grid, rows = past.grid, slice(past.grid.outcomes, len(self.means))
        given = grid.filled[rows] - self.reference[:, None, None]
        # The regression has taken the response to a unit's usual dose for part of its level.
        usual = total_before(given * past.seen[rows]) / past.counts[rows].clip(1)
        exposures = given[:, None] - self.news[:, :1, None] * usual[:, None]
        return exposures * past.informative, self._news(past)

    def _news(self, past: _Past) -> Floats:
        fitted = [np.tensordot(row, past.predictors(k), 1) for k, row in enumerate(self.news)]
        scaled = (past.latest - fitted) / self._typical(len(fitted))
        return np.tanh(_SLOPES[0] * scaled) * past.informative

    def _typical(self, outcomes: int) -> Floats:
        """The spread of each outcome's past mean."""
        return self.spreads[2 : len(_SLOPES) * outcomes : len(_SLOPES), 1:].mean(axis=1)[
            :, None, None
        ]

    def _features(self, past: _Past) -> Floats:
        periods, bounded = np.arange(past.grid.periods), len(_SLOPES) * past.grid.outcomes
        centres, spreads = (t.take(periods, 1, mode="clip") for t in (self.centres, self.spreads))
        features = np.empty((len(centres), *past.grid.rows.shape))
        for k, summary in enumerate(past.summaries(self.covariates)):
            np.subtract(summary, centres[k, :, None], out=features[k])
            if k < bounded:
                features[k] *= _SLOPES[k % len(_SLOPES)] / spreads[k, :, None]
                np.tanh(features[k], out=features[k])
        return features

    def _earlier(self, past: _Past) -> Floats:
        cells, outcomes = past.deviations.copy(), past.grid.outcomes
        cells[:outcomes] = np.tanh(_SLOPES[0] / self._typical(outcomes) * past.latest)
        return _interleaved(cells)


class _Past:
    """A grid's outcomes and interventions, as deviations from their period means."""

    def __init__(self, grid: Grid, means: Floats) -> None:
        periods, outcomes = np.arange(grid.periods), grid.outcomes
        self.grid, self.seen = grid, grid.seen[: len(means)]
        deviations = grid.values[: len(means)] - means.take(periods, 1, mode="clip")[..., None]
        self.latest = deviations[:outcomes]
        if not grid.complete:
            self.latest = np.nan_to_num(carry_forward(self.latest), copy=False)
            deviations = np.nan_to_num(deviations)
        self.deviations, self.counts = deviations, total_before(self.seen.astype(float))
        self.used: Booleans = self.seen[outcomes:] & (self.counts[outcomes:] > 0)
        prior = np.where(np.arange(len(means)) < outcomes, TINY, _PRIOR_PERIODS)
        self.usual = total_before(deviations) / (self.counts + prior[:, None, None])
        entry = self.seen[:outcomes].argmax(axis=1, keepdims=True)
        known = np.array([lagged(from_first(each), 1) for each in self.seen[:outcomes]])
        self.first = np.take_along_axis(deviations[:outcomes], entry, axis=1) * known

    @property
    def informative(self) -> Booleans:
        """The outcomes' cells that are seen and have a past."""
        return (self.seen & (self.counts > 0))[: self.grid.outcomes]

    def predictors(self, outcome: int) -> Floats:
        """Of an outcome: its past mean and last value; the interventions, with lags and means."""
        given, usual = self.deviations[self.grid.outcomes :], self.usual[self.grid.outcomes :]
        own = self.usual[outcome], lagged(self.latest[outcome], 1)
        return np.array([*own, *given, *(lagged(each, 1) for each in given), *usual])

    def regressions(self) -> Floats:
        found = []
        for k, weights in enumerate(self.informative * self.grid.weights):
            rows = self.predictors(k).reshape(-1, weights.size)
            weighted = rows * weights.ravel()
            found.append(np.linalg.lstsq(weighted @ rows.T, weighted @ self.latest[k].ravel())[0])
        return np.array(found)

    def summaries(self, covariates: tuple[int, ...]) -> Iterator[Floats]:
        """For each outcome, one for each of `_SLOPES`; then those that enter as they are."""
        grid, times = self.grid, np.arange(self.grid.periods)[:, None]
        for k, latest in enumerate(self.latest):
            mean, counts = self.usual[k], self.counts[k]
            last, second = lagged(latest, 1) - mean, (lagged(latest, 2) - mean) * (counts > 1)
            trend = total_before(self.deviations[k] * times)
            trend -= mean * total_before(1.0 * self.seen[k] * times)
            yield from (last, second, mean, last, mean, trend / np.maximum(counts, 1))
        for k in range(grid.outcomes, len(self.deviations)):
            yield from (lagged(self.deviations[k], 1), lagged(self.deviations[k], 2), self.usual[k])
        for column in covariates:
            yield grid.filled[column]
            yield np.broadcast_to(grid.unit_mean(column), grid.rows.shape)


def _shrinkage(exposures: Floats, news: Floats, weights: Floats) -> Floats:
    """By the method of moments: a unit's response makes its periods' products agree."""

    def across_periods(cells: Floats) -> Floats:
        return (cells.sum(axis=2) ** 2 - np.square(cells).sum(axis=2)) @ weights

    def total(cells: Floats) -> Floats:
        return cells.sum(axis=2) @ weights + TINY

    spread = across_periods(exposures * news) / (across_periods(exposures**2) + TINY)
    typical = total(exposures**2) / total(exposures != 0)
    share = spread * typical / (total(news[None] ** 2) / total(news[None] != 0))
    return typical * (1 / share.clip(*_RESPONSE_SHARES) - 1)


def _interleaved(cells: Floats) -> Floats:
    """(periods × columns, units)."""
    return cells.swapaxes(0, 1).reshape(len(cells) * cells.shape[1], cells.shape[2])
