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

from elsewise.base.arrays import TINY, Booleans, Floats, Integers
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


class Histories(NamedTuple):
    """One block's untreated series, and when they end."""

    series: Series
    exits: Integers
    """The period of adoption, or the number of periods."""
    present: Booleans
    """(units, periods)."""

    @property
    def at_risk(self) -> Booleans:
        """(periods, units): where a unit that has been seen untreated may adopt."""
        seen, periods = self.series.patterns.seen, np.arange(self.present.shape[1])[:, None]
        first = seen.argmax(axis=1) // (seen.shape[1] // len(periods))
        return self.present.T & seen.any(axis=1) & (first < periods) & (periods <= self.exits)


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
        baseline, risks = process.baseline, histories.map(_RiskSets.of, process)
        at_risk, adopters = histories.sum(_counts)
        rates = adopters / np.maximum(at_risk, TINY)
        dates = np.flatnonzero((rates > 0) & (rates < 1))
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
            events = max(spread @ at_risk[dates], TINY)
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

    def shifts(self, baseline: Baseline, series: Series, filled: Floats, exits: Integers) -> Floats:
        """(adopters, traits, cells): what each of `traits` adds to the conditional mean.

        That is the part of its course which the unit's past leaves unexplained. The units that stay
        are ever more selected the other way, by the hazard that this unit would have run.
        """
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
        return unexplained[kinds] + np.tensordot(hazards, by_hazard, 1)

    def shift(self, baseline: Baseline, histories: Histories) -> Floats:
        """(units, cells): what they add to all the units, where any other adopted at that date."""
        shift = np.zeros(histories.series.outcomes.shape)
        exits = histories.exits
        leaving = np.flatnonzero(np.append(self.rates, 0).take(exits, mode="clip") > 0)
        series, exits = histories.series.take(leaving), exits[leaving]
        filled = baseline.scores(series) @ baseline.covariance.matrix
        after = (
            np.arange(baseline.periods * baseline.outcomes) >= exits[:, None] * baseline.outcomes
        )
        shift[leaving] = after * (self.traits @ self.shifts(baseline, series, filled, exits))
        return shift


class _RiskSets(NamedTuple):
    residuals: Floats
    """(units, cells), with blanks at their conditional means."""
    weights: Floats
    """(periods, units), zero where a unit is not at risk."""
    adopts: Booleans
    scales: Floats

    @classmethod
    def of(cls, histories: Histories, process: Process) -> _RiskSets:
        series, exits, _ = histories
        scores, baseline = process.baseline.scores(series), process.baseline
        periods, at_risk = np.arange(baseline.periods)[:, None], histories.at_risk
        scales = process.scales(series, scores)[0].mean(axis=0)
        residuals = scores @ baseline.covariance.matrix
        return cls(residuals, at_risk * series.weights, periods == exits, scales)


def adoption_rates(histories: Blocks[Histories]) -> Floats:
    """The share of the units at risk that adopt in each period."""
    at_risk, adopters = histories.sum(_counts)
    return adopters / np.maximum(at_risk, TINY)


def feedback(date: int) -> Floats:
    """Weights on the periods before a date: the last outcome, and its dip below the unit's mean."""
    last = np.eye(date)[-1]
    return np.array([last, last - 1 / date])


def _counts(histories: Histories) -> tuple[Floats, Floats]:
    weights = histories.at_risk * histories.series.weights
    adopts = histories.exits == np.arange(len(weights))[:, None]
    return weights.sum(axis=1), (weights * adopts).sum(axis=1)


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
    products, scores, (scales, noise) = risks.sum(_feature_sums, features, dates, rates)
    counts, spread = at_risk[dates, None], (rates * (1 - rates))[dates, None, None]
    totals = products[:, 0, 1:]
    centres = totals / counts
    scatter = products[:, 1:, 1:] - totals[:, :, None] * centres[:, None]
    informations = spread * scatter * (counts / np.maximum(counts - 1, 1))[:, None]
    return scores, informations, centres, float(noise @ (counts[:, 0] / scales))


def _feature_sums(
    risks: _RiskSets, features: Floats, dates: Integers, rates: Floats
) -> tuple[Floats, Floats, Floats]:
    weights, surprises = risks.weights[dates], risks.adopts[dates] - rates[dates, None]
    width = features.shape[2]
    products, scores = np.empty((len(dates), 1 + width, 1 + width)), np.empty((len(dates), width))
    values = np.ones((1 + width, len(risks.scales)))
    for k, each in enumerate(features):
        np.matmul(each.T, risks.residuals.T, out=values[1:])
        products[k], scores[k] = (
            values * weights[k] @ values.T,
            values[1:] @ (weights[k] * surprises[k]),
        )
    return products, scores, np.array([weights, (weights * surprises) ** 2]) @ risks.scales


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
