"""The interval mean: a mean that a share of arbitrary values cannot move far."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from elsewise.base.arguments import count, finite_array, size
from elsewise.base.arrays import Booleans, Floats, Integers


def interval_mean(values: ArrayLike, epsilon: float, delta: float, *, seed: int = 0) -> float:
    """The mean of one half of `values`, inside the shortest interval that holds most of the other.

    On a half of size m, "most" is a share 1 − 2ε − √(2ε(1 − 2ε) log(4/δ) / m) − 2 log(4/δ) / 3m.
    If all but a share ε come from a sub-Gaussian law, then with probability 1 − δ the error is of
    order σ ε √log(1/ε) + σ √(log(1/δ) / m). The halves depend on `seed`, not on the values' order.
    """
    numbers = finite_array("values", values)
    if numbers.ndim != 1:
        raise ValueError(f"`values` must have one dimension, but has shape {numbers.shape}.")
    first = first_half(len(numbers), seed)
    held = held_count(int(first.sum()), epsilon, delta)
    return float(interval_means(np.sort(numbers)[None], first * 1, ~first * 1, held)[0])


def first_half(length: int, seed: int) -> Booleans:
    return np.random.default_rng(count("seed", seed, least=0)).permutation(length) < length // 2


def held_count(half: int, epsilon: float, delta: float) -> int:
    """How many of the first half's values the interval must hold."""
    if size("epsilon", epsilon, zero=True) >= 0.5:
        raise ValueError(
            f"`epsilon` must be less than one half, but got {epsilon!r}. With half or more, "
            "nothing says which part of the data is the genuine one."
        )
    if size("delta", delta) >= 1:
        raise ValueError(f"`delta` is a chance of failure, so must be below 1, but got {delta!r}.")
    slack = math.log(4 / delta) / half if half else math.inf
    share = 1 - 2 * epsilon - math.sqrt(2 * epsilon * (1 - 2 * epsilon) * slack) - 2 * slack / 3
    if not share > 0:
        raise ValueError(
            f"Too few values: with epsilon={epsilon:g} and delta={delta:g}, the interval on a half "
            f"of {half} would hold none of them. Give more values, or a smaller epsilon."
        )
    return math.ceil(half * share)


def interval_means(values: Floats, first: Integers, second: Integers, held: int) -> Floats:
    """One for each row of `values`, whose entry j occurs `first[j]` and `second[j]` times."""
    rows, width = values.shape
    order = np.argsort(values, axis=1)
    ranked, copies = np.take_along_axis(values, order, axis=1), first[order]
    # Running counts rise through the whole array, so one search serves every row.
    running = np.cumsum(copies)
    ends = np.searchsorted(running, running - copies.ravel() + held).reshape(rows, width)
    ends -= width * np.arange(rows)[:, None]
    highs = np.take_along_axis(ranked, ends.clip(max=width - 1), axis=1)
    lengths = np.where((ends < width) & (copies > 0), highs - ranked, np.inf)
    shortest = (lengths <= lengths.min(axis=1, keepdims=True) * (1 + 1e-12)).argmax(axis=1)
    low, high = ranked[np.arange(rows), shortest], highs[np.arange(rows), shortest]
    inside = ((values >= low[:, None]) & (values <= high[:, None])) * second
    totals = inside.sum(axis=1)
    return np.where(totals > 0, (inside * values).sum(axis=1) / totals.clip(1), (low + high) / 2)
