"""The terms of a response to interventions that switch, and the accounts of its carry-over.

A term is a matrix that takes a unit's series, as a row, to what it adds in each period.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from elsewise.base.arrays import Floats

EVERY = slice(None)
FREE_LAGS, _TAILS = 4, (0.5, 0.75, 0.9, 1.0)
# The prior chances of no carry-over, of a geometric one by its rate, and of any smooth one.
_IMMEDIATE = 0.5
_GEOMETRIC = {0.2: 0.095, 0.35: 0.095, 0.5: 0.095, 0.65: 0.065, 0.8: 0.035, 0.9: 0.015}
_RATE_GAP = 0.08  # Each rate stands for those near it: this is their deviation in artanh(rate).
_SMOOTH = {0.4: 0.05, 0.75: 0.05}
_PERMANENT = 0.005
_VAGUE = 25  # A prior variance, over the square of the same-period effect.


def convolution(response: Floats, periods: int, into: slice = EVERY) -> Floats:
    """The term that spreads a series by a response to each lag, `into` some of the periods."""
    padded = np.zeros((*response.shape[:-1], 2 * periods))  # Negative lags read its far end.
    padded[..., : min(response.shape[-1], periods)] = response[..., :periods]
    return padded.take(np.arange(periods)[into] - np.arange(periods)[:, None], axis=-1)


def lag_basis(periods: int) -> Floats:
    """(terms, lags): a few free lags, and then geometric tails, of which the last never fades."""
    lags = np.arange(periods)
    tails = [(lags >= FREE_LAGS) * decay ** (lags - FREE_LAGS) for decay in _TAILS]
    return np.vstack([np.eye(FREE_LAGS, periods), *tails])[:periods]


def apply_each(rows: Floats, terms: Floats) -> Floats:
    """(units, terms, periods)."""
    return (rows @ np.hstack(list(terms))).reshape(len(rows), len(terms), terms.shape[2])


def response_accounts(basis: Floats, settling: float) -> tuple[Floats, Floats]:
    """One intervention's prior covariances, for a same-period effect of about 1; and their chances.

    The first has no carry-over. The last is permanent, and may first build up or fade, with a
    variance of `settling`.
    """
    projection = np.linalg.pinv(basis.T)
    priors, chances = zip(*_carry_overs(basis.shape[1], settling), strict=True)
    return projection @ np.array(priors) @ projection.T, np.array(chances)


def _carry_overs(periods: int, settling: float) -> Iterator[tuple[Floats, float]]:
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
    yield _VAGUE + np.minimum.outer(*2 * [settling * (1 - _TAILS[1] ** lags)]), _PERMANENT
