"""Who leaves the untreated sample, and what that says of their later baseline.

The log odds of adopting are linear in features of a unit's past outcomes, and in its hidden level
and slope. Selection on the past is ignorable, since the baseline conditions on it. Selection on a
hidden trait is not: adopters' traits exceed what their past shows, by their posterior covariance
times the coefficients. The past alone tells the two apart only weakly, so accounts of which
features matter are averaged by their evidence, and their disagreement widens the interval.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from elsewise.base.arrays import TINY, Booleans, Floats, Integers, sum_by
from elsewise.base.caching import cached_property
from elsewise.data.blocks import Blocks
from elsewise.directed.gaussian.averaging import average_accounts
from elsewise.directed.gaussian.baseline import Baseline
from elsewise.directed.gaussian.conditioning import Patterns, times
from elsewise.directed.gaussian.prior import KERNELS
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.series import Series

_FEATURES = ("last", "dip", "mean", "trend", "first", "hidden level", "hidden slope")
_HIDDEN = slice(5, None)
_ACCOUNTS = (  # One choice from each row, with its prior chance.
    {(): 0.8, ("last",): 0.1, ("dip",): 0.1},
    {(): 0.6, ("mean", "first"): 0.15, ("trend",): 0.1, ("mean", "first", "trend"): 0.15},
    {(): 0.4, ("hidden level",): 0.3, ("hidden slope",): 0.2, _FEATURES[_HIDDEN]: 0.1},
)
_TRAITS = {"level": (1, 0), "late slope": (0, 1), "early slope": (1, -1)}  # As (level, slope).
_TRAIT_PRIOR = 0.6**2  # Over that of an observed feature.
_PASSES, _SHIFT_PASSES = 3, 2
_PRIOR_FREEDOM = 5  # What the units' scales count for, against the cohorts' disagreement.
_DAMPING = 0.3  # Of the features' correlations, as several are nearly the same.


@dataclass(frozen=True)
class Histories:
    """One block's untreated series, and when they end."""

    series: Series
    exits: Integers
    """The period of adoption, or the number of periods."""
    present: Booleans
    """(units, periods)."""

    @cached_property
    def at_risk(self) -> Booleans:
        """(periods, units): where a unit that has been seen untreated may adopt."""
        (examples, kinds), periods = self.series.patterns.distinct, self.present.shape[1]
        seen = self.series.patterns.seen[examples]
        first = np.where(
            seen.any(axis=1), seen.argmax(axis=1) // (seen.shape[1] // periods), periods
        )
        t = np.arange(periods)[:, None]
        return self.present.T & (first[kinds] < t) & (t <= self.exits)


class Shifts(NamedTuple):
    """What each hidden trait adds to adopters' conditional means.

    That is the part of its course which a unit's past leaves unexplained. The units that stay are
    ever more selected the other way, by the hazard that this unit would have run.
    """

    unexplained: Floats
    """(patterns, traits, cells)."""
    patterns: Integers
    hazards: Floats
    """(units, dates)."""
    by_hazard: Floats
    """(dates, traits, cells)."""

    def at(self, traits: Floats) -> Floats:
        """(units, cells)."""
        shifts = np.dot(self.hazards, traits @ self.by_hazard)
        shifts += (traits @ self.unexplained).take(self.patterns, axis=0)
        return shifts


@dataclass(frozen=True)
class Adoption:
    rates: Floats
    """The share of the units at risk that adopt in each period."""
    index: Floats
    """(cells, periods): takes a unit's residuals to its log odds, which average `centre`."""
    centre: Floats
    traits: Floats
    """How far a unit of log odds moves each outcome's level and slope."""
    covariance: Floats
    """Of `traits`."""
    distance: float
    """The squared Mahalanobis distance from adopters to the others at risk."""

    @classmethod
    def learn(
        cls, process: Process, histories: Blocks[Histories], design_effect: float = 1
    ) -> Adoption:
        """The `design_effect` is that of shocks which units share, on their mean residuals."""
        baseline, (at_risk, adopters) = process.baseline, histories.fixed_sum(_counts)
        rates = adopters / np.maximum(at_risk, TINY)
        dates = np.flatnonzero((rates > 0) & (rates < 1))
        risks = histories.map(_RiskSets.of, process, dates, rates)
        features, spread = _features(baseline, dates), (rates * (1 - rates))[dates]
        hidden = np.tile(np.arange(len(_FEATURES)) >= _HIDDEN.start, baseline.outcomes)
        courses = _courses(baseline, baseline.periods) @ baseline.covariance.whitener.T
        priors, chances = _accounts(baseline)
        adjusted, mean = features, np.zeros(len(hidden))
        for _ in range(_PASSES):
            # Not having adopted is news of a unit's traits, and more so the likelier it was.
            # Without this a strong selection looks weaker at each date, as in any frailty model.
            exposure, adjusted = np.zeros(features.shape[1]), features.copy()
            for date, each, variance in zip(dates, adjusted, spread, strict=True):
                later = courses[:, date * baseline.outcomes :]
                each[:, hidden] -= np.outer(exposure, later @ (mean[hidden] @ later))
                exposure += variance * each @ mean
            scores, informations, centres, noise = _moments(risks, adjusted, dates, rates, at_risk)
            events = max(float(spread @ at_risk[dates]), TINY)
            dispersion = _dispersion(scores, informations, design_effect * noise / events)
            information = informations.sum(axis=0)
            mean, covariance, *_ = average_accounts(
                scores.sum(axis=0) / dispersion, information / dispersion, priors, chances
            )
            if len(dates) < 2:
                break
        index, centre = np.zeros((features.shape[1], len(rates))), np.zeros(len(rates))
        index[:, dates], centre[dates] = (adjusted @ mean).T, centres @ mean
        distance = float(mean @ information @ mean / events)
        return cls(rates, index, centre, mean[hidden], covariance[hidden][:, hidden], distance)

    def shifts(self, baseline: Baseline, series: Series, filled: Floats, exits: Integers) -> Shifts:
        """Of adopters, whose residuals have the conditional means `filled`."""
        covariance, fitted = baseline.covariance, len(self.rates)
        courses = _courses(baseline, fitted)
        examples, kinds = series.patterns.distinct
        each = np.broadcast_to(courses, (len(examples), *courses.shape))
        scores = Patterns(series.patterns.seen[examples]).scores(covariance, each)
        unexplained = courses - times(scores, covariance.matrix)
        # Only the periods in which some unit adopts have a hazard, and it acts from then on.
        dates = np.flatnonzero(self.rates)
        index, rates = self.index[:, dates], self.rates[dates]
        onwards = np.arange(courses.shape[1]) >= dates[:, None, None] * baseline.outcomes
        by_hazard = times(courses @ covariance.whitener.T * onwards, covariance.factor.T)
        odds = (self.traits @ unexplained)[:, : len(index)] @ index - self.centre[dates]
        odds = odds[kinds] + filled[:, : len(index)] @ index
        onto_odds, hazards = (self.traits @ by_hazard)[:, : len(index)] @ index, 0 * odds
        for _ in range(_SHIFT_PASSES):  # The hazards depend on the shifted outcomes in turn.
            hazards = (rates * (1 + (1 - rates) * (odds + hazards @ onto_odds))).clip(0, 1)
            hazards *= dates > exits[:, None]
        return Shifts(unexplained, kinds, hazards, by_hazard)

    def shift(self, baseline: Baseline, histories: Histories) -> Floats:
        """(units, cells): what they add to all the units, where any other adopted at that date."""
        shift = np.zeros(histories.series.outcomes.shape)
        exits = histories.exits
        leaving = np.flatnonzero(np.append(self.rates, 0).take(exits, mode="clip") > 0)
        series, exits = histories.series.take(leaving), exits[leaving]
        filled = baseline.innovations(series) @ baseline.covariance.factor.T
        after = (
            np.arange(baseline.periods * baseline.outcomes) >= exits[:, None] * baseline.outcomes
        )
        shift[leaving] = after * self.shifts(baseline, series, filled, exits).at(self.traits)
        return shift


class _RiskSets(NamedTuple):
    """One block's units at each date, compressed to rows whose products are their weighted ones."""

    residuals: Floats
    """(rows, cells), with blanks at their conditional means."""
    ones: Floats
    at_risk: Booleans
    """(dates, rows), as are the surprises."""
    surprises: Floats
    scales: Floats
    """(2, dates): totals of the units' scales, by their weights and their squared surprises."""

    @classmethod
    def of(
        cls, histories: Histories, process: Process, dates: Integers, rates: Floats
    ) -> _RiskSets:
        series, baseline = histories.series, process.baseline
        innovations, weights = baseline.innovations(series), series.weights
        scales = process.scales(series, innovations)[0].mean(axis=0)
        at_risk, adopts = histories.at_risk[dates], histories.exits == dates[:, None]
        noise = np.square(adopts - rates[dates, None]) * at_risk @ (weights**2 * scales)
        totals = np.array([at_risk @ (weights * scales), noise])
        kinds = Patterns(np.vstack([at_risk, adopts]).T)
        kinds, _, (rows, ones) = kinds.compress(
            weights, lambda units: (innovations[units], np.ones(len(units)))
        )
        at_risk, adopts = np.split(kinds.seen.T, 2)
        residuals = rows @ baseline.covariance.factor.T
        return cls(residuals, ones, at_risk, at_risk * (adopts - rates[dates, None]), totals)


def adoption_rates(histories: Blocks[Histories]) -> Floats:
    """The share of the units at risk that adopt in each period."""
    at_risk, adopters = histories.fixed_sum(_counts)
    return adopters / np.maximum(at_risk, TINY)


def feedback(date: int) -> Floats:
    """Weights on the periods before a date: the last outcome, and its dip below the unit's mean."""
    last = np.eye(date)[-1]
    return np.array([last, last - 1 / date])


def _counts(histories: Histories) -> tuple[Floats, Floats]:
    at_risk, weights = histories.at_risk, histories.series.weights
    leaving = np.flatnonzero(histories.exits < len(at_risk))
    dates = histories.exits[leaving]
    return at_risk @ weights, sum_by(
        dates, at_risk[dates, leaving] * weights[leaving], len(at_risk)
    )


def _courses(baseline: Baseline, fitted: int) -> Floats:
    """(outcomes × 2, cells): each outcome's level and slope."""
    rising = np.arange(baseline.periods) / max(fitted - 1, 1)
    courses = np.einsum("jt,kl->kjtl", [rising**0, rising], np.eye(baseline.outcomes))
    return courses.reshape(2 * baseline.outcomes, -1)


def _features(baseline: Baseline, dates: Integers) -> Floats:
    """(dates, cells, outcomes × features), as weights on the residuals before each date.

    The observed ones have variance 1. A hidden trait's is its posterior mean over its variance.
    """
    outcomes, covariance = baseline.outcomes, baseline.covariance
    features = np.zeros((len(dates), baseline.periods * outcomes, outcomes, len(_FEATURES)))
    courses = _courses(baseline, baseline.periods) @ covariance.whitener.T
    for date, each in zip(dates, features, strict=True):
        past, t = slice(date * outcomes), np.arange(date)
        observed = [*feedback(date), t**0, t - t.mean(), t == 0]
        weights = np.einsum("jt,kl->tklj", observed, np.eye(outcomes)).reshape(past.stop, -1)
        spread = np.linalg.norm(covariance.factor[past, past].T @ weights, axis=0)
        each[past, :, :5] = (weights / np.maximum(spread, TINY)).reshape(past.stop, outcomes, 5)
        each[..., _HIDDEN] = (courses[:, past] @ covariance.whitener[past]).T.reshape(
            -1, outcomes, 2
        )
    return features.reshape(*features.shape[:2], outcomes * len(_FEATURES))


def _accounts(baseline: Baseline) -> tuple[Floats, list[float]]:
    """Each account's prior covariance, in which a standard deviation moves the log odds by 1."""
    courses, blocks = np.array(list(_TRAITS.values())), []
    for weights in baseline.prior.weights[:, [KERNELS.index(name) for name in _TRAITS]]:
        blocks += [np.eye(_HIDDEN.start), _TRAIT_PRIOR * courses.T * weights @ courses]
    whole, priors, chances = block_diag(*blocks) / baseline.outcomes, [], []
    for choices in itertools.product(*(row.items() for row in _ACCOUNTS)):
        names = {name for chosen, _ in choices for name in chosen}
        used = np.tile([name in names for name in _FEATURES], baseline.outcomes)
        priors.append(whole * np.outer(used, used))
        chances.append(float(np.prod([chance for _, chance in choices])))
    return np.array(priors), chances


def _moments(
    risks: Blocks[_RiskSets], features: Floats, dates: Integers, rates: Floats, at_risk: Floats
) -> tuple[Floats, Floats, Floats, float]:
    """Each date's score, information and mean features; and the scores' noise by units' scales."""
    products, scores, (scales, noise) = risks.sum(_feature_sums, features)
    counts, spread = at_risk[dates, None], (rates * (1 - rates))[dates, None, None]
    totals = products[:, 0, 1:]
    centres = totals / counts
    scatter = products[:, 1:, 1:] - totals[:, :, None] * centres[:, None]
    informations = spread * scatter * (counts / np.maximum(counts - 1, 1))[:, None]
    return scores, informations, centres, float(noise @ (counts[:, 0] / scales))


def _feature_sums(risks: _RiskSets, features: Floats) -> tuple[Floats, Floats, Floats]:
    dates, _, width = features.shape
    products, scores = np.empty((dates, 1 + width, 1 + width)), np.empty((dates, width))
    values = np.tile(risks.ones, (1 + width, 1))
    for k, each in enumerate(features):
        np.matmul(each.T, risks.residuals.T, out=values[1:])
        products[k] = values * risks.at_risk[k] @ values.T
        scores[k] = values[1:] @ (risks.ones * risks.surprises[k])
    return products, scores, risks.scales


def _dispersion(scores: Floats, informations: Floats, expected: float) -> float:
    """How much noisier the scores are than independent units would make them, by Cochran's Q."""
    scores = np.vstack([scores.sum(axis=0), scores])
    informations = np.concatenate([informations.sum(axis=0, keepdims=True), informations])
    scale = np.sqrt(np.einsum("kii->ki", informations).clip(0) + 1e-12)
    scores, informations = scores / scale, informations / (scale[:, None] * scale[:, :, None])
    inverses = np.linalg.inv(informations + _DAMPING * np.eye(scores.shape[1]))
    signs = np.r_[-1, np.ones(len(scores) - 1)]
    excess = signs @ np.einsum("ki,kij,kj->k", scores, inverses, scores)
    freedom = max(signs @ np.einsum("kij,kij->k", inverses, informations), 0)
    return max((excess + _PRIOR_FREEDOM * expected) / (freedom + _PRIOR_FREEDOM), 1.0)
