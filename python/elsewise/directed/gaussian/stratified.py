"""Fits the baseline together with its strata's effects, each in turn given the other."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from elsewise.base.arrays import TINY, Floats
from elsewise.data.blocks import Blocks
from elsewise.directed.gaussian.baseline import Baseline, fit_baseline
from elsewise.directed.gaussian.conditioning import Patterns
from elsewise.directed.gaussian.series import Series, by_outcome
from elsewise.directed.gaussian.strata import Regression, Strata, least_squares, membership
from elsewise.solve.em import Round, run_em

_TOLERANCE = 0.02  # Of a round's change: in the effects' standard errors, and in log variances.
_STEP_TOLERANCE = 1e-8
_MOST_ROUNDS = 20


def with_counts(strata: Strata, series: Blocks[Series], start: Baseline) -> Strata:
    """Of the cells that the series see."""
    blocks = series.map(_regression, start, len(strata.labels))
    counts, squares = (_by_label(blocks.sum(Regression.counts, p), start) for p in (1, 2))
    return replace(strata, counts=counts, concentration=squares / counts.clip(TINY) ** 2)


def fit_stratified(
    strata: Strata, series: Blocks[Series], start: Baseline
) -> tuple[Strata, Baseline]:
    """The series are less the `strata`'s effects so far."""
    steps, baseline = run_em(_rounds(series, start, strata), _MOST_ROUNDS, failure=None)
    effects = strata.effects.copy()
    effects[:, : baseline.outcomes] += _by_label(steps, baseline)
    return replace(strata, effects=effects), baseline


def _rounds(
    series: Blocks[Series], baseline: Baseline, strata: Strata
) -> Iterator[Round[tuple[Floats, Baseline]]]:
    labels = len(strata.labels)
    counts = strata.counts.swapaxes(1, 2).reshape(labels, -1)
    effects = np.zeros(counts.shape)
    while True:
        old, blocks = baseline.covariance, series.map(_regression, baseline, labels, effects)
        step = least_squares(blocks, old, _STEP_TOLERANCE)
        effects = effects + step
        moved = np.sqrt(np.mean(counts * (step @ old.whitener.T) ** 2))
        fitted = fit_baseline(series.map(_compressed, baseline, effects), baseline)
        scaled = np.abs(np.log(fitted.covariance.factor.diagonal() / old.factor.diagonal())).mean()
        # The effects go with the baseline that they were solved for, which zeroes their scores.
        yield Round((effects, baseline), max(moved, 2 * scaled), _TOLERANCE)
        baseline = fitted


def _by_label(table: Floats, baseline: Baseline) -> Floats:
    """From (labels, cells) to (labels, outcomes, periods)."""
    return by_outcome(table, baseline.outcomes).transpose(2, 0, 1)


def _regression(
    series: Series, baseline: Baseline, labels: int, effects: Floats | None = None
) -> Regression:
    assert series.strata is not None
    members = membership(series.strata.places, labels)
    values = series.outcomes - baseline.mean(series) - (0 if effects is None else members @ effects)
    return Regression(members, series.weights, series.patterns, values)


def _compressed(series: Series, baseline: Baseline, effects: Floats) -> Series:
    """Less the effects, and with rows of no weight that give back the variance which they took.

    That is EM's step for restricted maximum likelihood. Without it, strata of two would halve Σ.
    """
    assert series.strata is not None
    seen = series.patterns.seen
    offsets = membership(series.strata.places, len(effects)) @ effects
    own = replace(series, outcomes=series.outcomes - offsets * seen).compressed()
    taken = (baseline.covariance.factor * np.sqrt(series.weights @ series.strata.leverage)).T

    def padded(rows: Floats) -> Floats:
        return np.concatenate([rows, np.zeros((len(taken), *rows.shape[1:]))])

    patterns = Patterns(np.vstack([own.patterns.seen, np.ones(taken.shape, bool)]))
    outcomes = np.vstack([own.outcomes, taken])
    return Series(
        patterns, padded(own.weights), outcomes, padded(own.varying), padded(own.constant)
    )
