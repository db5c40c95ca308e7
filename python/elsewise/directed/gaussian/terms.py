"""The terms of a response to interventions that switch, and the accounts of its carry-over.

A term is a matrix that takes a unit's series, as a row, to what it adds in each period.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.linalg import block_diag, toeplitz

from elsewise.base.arrays import Floats
from elsewise.directed.gaussian.conditioning import times

_FREE_LAGS, _TAILS = 4, (0.5, 0.75, 0.9)
# The prior chances of no carry-over, of a geometric one by its rate, and of any smooth one.
_IMMEDIATE = 0.5
_GEOMETRIC = {0.2: 0.095, 0.35: 0.095, 0.5: 0.095, 0.65: 0.065, 0.8: 0.035, 0.9: 0.015}
_RATE_GAP = 0.08  # Each rate stands for those near it: this is their deviation in artanh(rate).
_SMOOTH = {0.4: 0.05, 0.75: 0.05}
# Prior variances, over the square of the same-period effect.
_VAGUE, _MODIFIER = 25, 0.25


def convolution(response: Floats, periods: int) -> Floats:
    """The term that spreads a series by a response to each lag."""
    first = np.pad(response[:periods], (0, max(periods - len(response), 0)))
    return np.triu(toeplitz(first))


def lag_basis(periods: int) -> Floats:
    """(terms, lags): a few free lags, and geometric tails after them."""
    lags = np.arange(periods)
    tails = [(lags >= _FREE_LAGS) * decay ** (lags - _FREE_LAGS) for decay in _TAILS]
    return np.vstack([np.eye(_FREE_LAGS, periods), *tails])[:periods]


def apply_terms(series: Floats, lags: Floats, shapes: Floats) -> Floats:
    """From (units, interventions, 1 + modifiers, periods) to (units, coefficients, periods).

    An intervention goes through each of its `lags`, and times a modifier through its shape.
    """
    parts = []
    for k, (own, shape) in enumerate(zip(lags, shapes, strict=True)):
        parts += [apply_each(series[:, k, 0], own), times(series[:, k, 1:], shape)]
    return np.concatenate(parts, axis=1)


def apply_each(rows: Floats, terms: Floats) -> Floats:
    """(units, terms, periods)."""
    return (rows @ np.hstack(list(terms))).reshape(len(rows), *terms.shape[:2])


def response_accounts(basis: Floats, modifiers: int) -> tuple[Floats, Floats]:
    """One intervention's prior covariances, for a same-period effect of about 1; and their chances.

    The first two have no carry-over. In every other one the response varies with the modifiers.
    """
    projection, priors, chances = np.linalg.pinv(basis.T), [], []
    for by_lag, chance in _carry_overs(basis.shape[1]):
        for varied in (0, _MODIFIER):
            priors.append(
                block_diag(projection @ by_lag @ projection.T, varied * np.eye(modifiers))
            )
            chances.append(chance / 2)
    return np.array(priors), np.array(chances)


def _carry_overs(periods: int) -> Iterator[tuple[Floats, float]]:
    lags = np.arange(periods)
    now = 1.0 * (lags == 0)
    immediate = _VAGUE * np.outer(now, now)
    yield immediate, _IMMEDIATE
    for rate, chance in _GEOMETRIC.items():
        path = rate**lags
        by_rate = _RATE_GAP * (1 - rate**2) * lags * path / rate
        yield _VAGUE * np.outer(path, path) + np.outer(by_rate, by_rate), chance
    for rate, chance in _SMOOTH.items():  # Half a random walk that fades, and half free lags.
        later = (rate ** np.maximum.outer(lags, lags) + np.diag(rate**lags)) / 2
        yield immediate + later * np.outer(1 - now, 1 - now), chance
