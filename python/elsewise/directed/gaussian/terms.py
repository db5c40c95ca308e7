"""The terms of a response to interventions that switch, and the accounts that are averaged.

A term is a matrix that takes a unit's series, as a row, to what it adds in each period.

A hidden trait that drives both an intervention and the outcome makes the intervention's surprise
in period t predict the outcome's innovations from t on. It does so along the trait's own course,
and by as much as was still unknown of the trait at t. A carry-over depends on the lag instead,
which is what tells the two apart. The outcome's persistence is no part of either.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, toeplitz

from elsewise.base.arrays import TINY, Floats, Integers
from elsewise.directed.gaussian.conditioning import Covariance, times

_FREE_LAGS, _TAILS = 4, (0.5, 0.75, 0.9)
_DECAYS = 0.2, 0.35, 0.5, 0.65, 0.8, 0.9
_CARRY_OVERS = 0.4, 0.4, 0.2  # The prior chances of none, a geometric one, and any other.
_TRAITS = {(): 0.3, (0,): 0.25, (1,): 0.15, (0, 1): 0.15, (0, 1, 2): 0.15}  # With their chances.
# Prior variances, over the square of the same-period effect.
_VAGUE, _OFF_GEOMETRIC, _MODIFIER = 25, 0.02, 0.25
_UNLEARNED = 0.3  # The size of a trait's pull that the past does not explain away.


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


@dataclass(frozen=True)
class Confounding:
    """What hidden traits may add to the outcome, for an intervention's surprises of variance 1."""

    terms: Floats
    traits: Integers
    """(terms, 2): which each needs, of a level, a slope and the strongest other course."""

    @classmethod
    def of(cls, covariance: Covariance) -> Confounding:
        periods = len(covariance.factor)
        courses = np.linspace(0, 1, periods)[:, None] ** np.arange(2)
        if periods > 2:
            others = np.eye(periods) - courses @ np.linalg.pinv(courses)
            strongest = np.linalg.eigh(others @ covariance.matrix @ others)[1][:, -1]
            courses = np.column_stack([courses, strongest])
        innovations = (covariance.whitener @ courses).T
        innovations /= np.linalg.norm(innovations, axis=1, keepdims=True)
        terms, traits = [], []
        for k, own in enumerate(innovations):
            onwards = np.triu(np.ones((periods, 1)) * own) @ covariance.factor.T
            unknown = np.cumsum(own[::-1] ** 2)[::-1]
            size = _size(unknown)
            # The intervention loads on the trait evenly, or as the outcome does on some trait.
            profiles = [(k, unknown), (k, np.full(periods, _UNLEARNED * size))]
            profiles += [(j, other * size / _size(other)) for j, other in enumerate(innovations)]
            terms += [profile[:, None] * onwards for _, profile in profiles]
            traits += [(k, j) for j, _ in profiles]
        return cls(np.array(terms), np.array(traits))


def _size(profile: Floats) -> float:
    return float(np.sqrt(np.mean(profile[1:] ** 2))) + TINY


def accounts(
    basis: Floats, modifiers: int, amplitudes: Floats, confounding: Confounding
) -> tuple[Floats, Floats, Floats]:
    """Prior covariances of the coefficients, their chances, and whether each has a carry-over.

    `amplitudes` are the squared sizes of the interventions' same-period effects.
    """
    lags, projection = np.arange(basis.shape[1]), np.linalg.pinv(basis.T)
    now = 1.0 * (lags == 0)
    none, geometric, free = _CARRY_OVERS
    carry_overs = [(_VAGUE * np.outer(now, now), none)]
    for decay in _DECAYS:
        path = decay**lags
        prior = _VAGUE * np.outer(path, path) + _OFF_GEOMETRIC * np.outer(path - now, path - now)
        carry_overs.append((prior, geometric / len(_DECAYS)))
    for decay in (0.4, 0.75):
        later = (decay ** np.maximum.outer(lags, lags) + np.diag(decay**lags)) / 2
        carry_overs.append(
            (_VAGUE * np.outer(now, now) + later * np.outer(1 - now, 1 - now), free / 2)
        )
    responses = [
        (
            block_diag(projection @ prior @ projection.T, varied * np.eye(modifiers)),
            chance / 2,
            k > 0,
        )
        for k, (prior, chance) in enumerate(carry_overs)
        for varied in (0, _MODIFIER)
    ]
    hidden = [
        (np.tile(np.isin(confounding.traits, traits).all(axis=1), len(amplitudes)), chance)
        for traits, chance in _TRAITS.items()
    ]
    size = len(amplitudes) * len(responses[0][0])
    priors = np.zeros((len(responses), len(hidden), *2 * [size + len(hidden[0][0])]))
    priors[..., :size, :size] = [[np.kron(np.diag(amplitudes), each[0])] for each in responses]
    priors[..., size:, size:] = [np.diag(used) for used, _ in hidden]
    pairs = list(itertools.product(responses, hidden))
    chances, lasts = np.array([(one[1] * other[1], one[2]) for one, other in pairs]).T
    return priors.reshape(len(pairs), *priors.shape[2:]), chances, lasts
