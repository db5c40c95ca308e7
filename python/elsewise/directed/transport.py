"""A value that keeps its quantile while the linear predictor of its distribution moves."""

from __future__ import annotations

from collections.abc import Callable
from functools import singledispatch
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, expit, softmax

from elsewise.base.arrays import TINY, Booleans, Floats, Integers
from elsewise.spec.families import Count, Family, Interval, NonNegative

_FEW_ZEROS = -5  # `kFewZeros` of `cpp/families/count.hpp`.
_BINS, _NEGLIGIBLE = 64, 18  # A density is tabulated until it has fallen by so much, in logs.
_SURE = 1 - 1e-12  # A quantile above this has no digits left.


class Move(NamedTuple):
    """Values as the core reads them, and their predictors before and after."""

    values: Floats
    before: Floats
    after: Floats
    ties: Floats
    """Uniform numbers, which place a discrete value among the quantiles that give it."""


@singledispatch
def transport(family: Family, shapes: Floats, move: Move) -> Floats:
    """The values after the move. This is for levels, and other families are registered below."""
    levels, (values, before, after, ties) = np.array(family.levels), move
    if family.binary:
        gap, high = family.high - family.low, values > levels.mean()
        old, new = expit(gap * before), expit(gap * after)
        return np.where(np.where(high, ties * old, old + ties * (1 - old)) < new, *levels[::-1])
    base = shapes @ np.vstack([levels**2, family.tables()])
    old, new = (softmax(np.outer(levels, h) + base[:, None], axis=0) for h in (before, after))
    places = np.searchsorted((levels[1:] + levels[:-1]) / 2, values)
    quantiles = _at(old.cumsum(axis=0), places) - ties * _at(old, places)
    return levels[np.sum(new.cumsum(axis=0)[:-1] < quantiles, axis=0)]


@transport.register
def _amount(_family: NonNegative, _shapes: Floats, move: Move) -> Floats:
    return move.values * np.exp(move.after - move.before)


@transport.register
def _count(_family: Count, shapes: Floats, move: Move) -> Floats:
    (values, before, after, ties), size = move, np.exp(shapes[0])
    excess = expit(shapes[1] + _FEW_ZEROS)

    def cdf(x: Floats, h: Floats) -> Floats:
        counted = betainc(size, x.clip(0) + 1, expit(np.log(size * (1 - excess)) - h))
        return np.where(x < 0, 0, excess + (1 - excess) * counted)

    quantiles = ties * cdf(values - 1, before) + (1 - ties) * cdf(values, before)
    scaled = np.rint(values * np.exp(after - before))
    # One far out in a tail moves with the mean.
    inside = np.flatnonzero((quantiles > TINY) & (quantiles < _SURE) & (scaled < 2**52))
    after, quantiles = after[inside], quantiles[inside]
    scaled[inside] = _least(lambda x, at: cdf(x, after[at]) >= quantiles[at], scaled[inside])
    return scaled


@transport.register
def _bounded(family: Interval, shapes: Floats, move: Move) -> Floats:
    """By histograms of the two densities. Their errors largely cancel in the difference."""
    curvature = shapes[0]

    def histogram(h: Floats) -> tuple[Floats, Floats, Floats]:
        low, high = np.full_like(h, family.low), np.full_like(h, family.high)
        if curvature < 0:
            mode = family.clip(-h / (2 * curvature))
            slope = np.abs(h + 2 * curvature * mode)
            reach = 2 * _NEGLIGIBLE / (slope + np.sqrt(slope**2 - 4 * curvature * _NEGLIGIBLE))
            low, high = family.clip(mode - reach), family.clip(mode + reach)
        width = (high - low) / _BINS
        x = low + width * (np.arange(_BINS) + 0.5)[:, None]
        return low, width, softmax(x * (h + curvature * x), axis=0)

    low, width, masses = histogram(move.before)
    bins = ((move.values - low) / width).clip(0.5 / _BINS, _BINS - 0.5 / _BINS)
    start, places = low + width * bins, bins.astype(int)
    quantiles = _at(masses.cumsum(axis=0), places) - (places + 1 - bins) * _at(masses, places)
    low, width, masses = histogram(move.after)
    places = np.sum((totals := masses.cumsum(axis=0))[:-1] < quantiles, axis=0)
    above = (_at(totals, places) - quantiles) / _at(masses, places).clip(TINY)
    return family.clip(move.values - start + low + width * (places + 1 - above.clip(0, 1)))


def _at(table: Floats, places: Integers) -> Floats:
    return table[places, np.arange(len(places))]


def _least(holds: Callable[[Floats, Integers], Booleans], guesses: Floats) -> Floats:
    """The least whole numbers at which a rising condition holds, by doubling steps and halving."""
    low, high = np.full(len(guesses), -1.0), np.full(len(guesses), np.inf)
    at, x, step = np.arange(len(guesses)), guesses, 1.0
    while len(at):
        met = holds(x, at) | (x >= 2**52)
        high[at], low[at] = np.where(met, x, high[at]), np.where(met, low[at], x)
        x = np.where(met, x - step, x + step)
        x = np.where((low[at] < x) & (x < high[at]), x, np.floor((low[at] + high[at]) / 2))
        unsettled = high[at] - low[at] > 1
        at, x, step = at[unsettled], x[unsettled], 2 * step
    return high
