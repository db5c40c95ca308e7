"""Units differ in scale: each one's covariance is Σ times a scaled inverse χ²."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import digamma, polygamma

from elsewise.base.arrays import TINY, Floats
from elsewise.data.blocks import Blocks
from elsewise.directed.gaussian.baseline import Baseline
from elsewise.directed.gaussian.series import Series, compressed

_LEAST_SCALE = 1e-2  # Keeps the logarithm of a unit that never moves finite.
_LEAST_SPREAD = 1e-2
LEAST_LEFT = 1e-3
"""The least share of a unit's variance that strata are taken to leave."""


@dataclass(frozen=True)
class Scales:
    """For each outcome."""

    typical: Floats
    freedom: Floats

    @classmethod
    def of(cls, moments: Floats) -> Scales:
        """By the spread of the units' log variances beyond chance (Smyth, 2004)."""
        units, total, squares, chance = moments
        units = units.clip(TINY)
        mean = total / units
        spread = (squares - mean * total) / np.maximum(units - 1, 1) - chance / units
        half = 0.5 + 1 / np.maximum(spread, _LEAST_SPREAD)  # About the inverse of the trigamma.
        return cls(np.exp(mean + digamma(half) - np.log(half)), 2 * half)

    def posterior(self, squares: Floats, counts: Floats) -> tuple[Floats, Floats]:
        """(outcomes, units): each unit's multiple of Σ, and the degrees of freedom behind it."""
        freedom = self.freedom[:, None] + counts
        return ((self.typical * self.freedom)[:, None] + squares) / freedom, freedom


def innovation_squares(
    series: Series, innovations: Floats, baseline: Baseline
) -> tuple[Floats, Floats]:
    """(outcomes, units): the sum of squared innovations, and their number."""
    cells = innovations.reshape(len(innovations), baseline.periods, baseline.outcomes)
    squares, counts = np.einsum("ntk,ntk->kn", cells, cells), series.counts(baseline.outcomes)
    left = 1 - series.leverage(baseline.outcomes)
    own = left > LEAST_LEFT  # A unit that is alone in its stratum shows nothing of its scale.
    return squares * own / left.clip(LEAST_LEFT), counts * own


def log_variance_moments(squares: Floats, counts: Floats, weights: Floats) -> Floats:
    """(4, outcomes): totals of a one, an unbiased log variance, its square and its own variance."""
    whole = counts.astype(int)
    halves = np.maximum(np.arange(whole.max(initial=0) + 1), 1) / 2
    logs = np.log(squares / np.maximum(counts, 1) + _LEAST_SCALE)
    logs -= (digamma(halves) - np.log(halves))[whole]
    return np.array([logs**0, logs, logs**2, polygamma(1, halves)[whole]]) * (counts > 0) @ weights


def evened(series: Blocks[Series], baseline: Baseline) -> Blocks[Series]:
    """Compressed, with each unit weighed down by its deviation, and the same total weight.

    A few wild units would otherwise pass for factors. As with Huber's weights, a unit's pull on Σ
    then grows with its deviation, and not with its variance.
    """
    blocks = series.map(_with_squares, baseline)
    scales = Scales.of(blocks.sum(_moments))
    before, after = blocks.sum(_total_weights, scales)
    return compressed(blocks.map(_reweighted, scales, before / after))


_Block = tuple[Series, Floats, Floats]


def _with_squares(series: Series, baseline: Baseline) -> _Block:
    return series, *innovation_squares(series, baseline.innovations(series), baseline)


def _moments(block: _Block) -> Floats:
    return log_variance_moments(*block[1:], block[0].weights)


def _weights(block: _Block, scales: Scales) -> Floats:
    relative = scales.posterior(*block[1:])[0] / scales.typical[:, None]
    return block[0].weights / np.sqrt(relative.mean(axis=0))


def _total_weights(block: _Block, scales: Scales) -> tuple[float, float]:
    return block[0].weights.sum(), _weights(block, scales).sum()


def _reweighted(block: _Block, scales: Scales, factor: float) -> Series:
    return replace(block[0], weights=factor * _weights(block, scales))
