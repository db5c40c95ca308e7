"""Where to start looking for clusters."""

from __future__ import annotations

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.robust.patterns import Patterns, Regression

_TAIL = 0.02
_STARTS = (128, 24, 24, 24, 24)  # How many directions each step of the pursuit takes on.
_MOST_PURSUED = 8
_GAUSSIAN_TAIL = 1.5  # The mean of max(s, 0)⁴ for a standard normal s.


def seeds(patterns: Patterns, weights: Floats, regression: Regression) -> list[Booleans]:
    """Sets of rows: the far ends of directions along which a cluster would show.

    A distant one shows as a heavy tail, and a large one as many weak couplings, once the few strong
    ones are clipped. Readings that hardly move sit at the centre instead.
    """
    scores = patterns.scores
    variances, axes = np.linalg.eigh(regression.covariance)
    whitening = axes / np.sqrt(variances + 0.05)
    white = (scores - regression.centre) @ whitening
    found = _heavy_tails(white.astype(np.float32), (weights / weights.sum()).astype(np.float32))
    couplings = -whitening @ whitening.T
    np.fill_diagonal(couplings, 0)
    limit = 3 * np.median(np.abs(couplings))
    weak = np.linalg.eigh(couplings.clip(-limit, limit)).eigenvectors[:, -1]
    central = [-np.square(white).sum(axis=1)] if patterns.width > 3 else []
    for along in (scores @ weak, scores @ -weak, *central):
        cut = np.quantile(along, 1 - _TAIL, weights=weights, method="inverted_cdf")
        found.append(along >= cut - 1e-9)
    return found


def _heavy_tails(white: np.ndarray, shares: np.ndarray) -> list[Booleans]:
    """Projection pursuit on the upper tail's fourth moment, from evenly spaced rows."""
    spaced = (np.arange(_STARTS[0]) + 0.5) / _STARTS[0]
    directions = white[np.searchsorted(np.cumsum(shares, dtype=float), spaced)]
    for kept in (*_STARTS[1:], _STARTS[-1]):
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-20
        along = np.maximum(directions @ white.T, 0)
        cubes = along * along * along * shares
        merits = np.einsum("kn,kn->k", cubes, along)
        best = np.argsort(-merits, kind="stable")[:kept]
        along, cubes, merits, reached = along[best], cubes[best], merits[best], directions[best]
        # Taking off most of what a Gaussian would give makes this nearly a Newton step.
        directions = cubes @ white - reached * np.minimum(merits, _GAUSSIAN_TAIL)[:, None] * 0.8
    repeats = np.tril(reached @ reached.T > 0.7, -1).any(axis=1)
    chosen = np.flatnonzero(~repeats & (merits > 1.2 * _GAUSSIAN_TAIL))[:_MOST_PURSUED]
    return [along[k] > 0.9 * (cubes[k] @ along[k] ** 2) / merits[k] for k in chosen]
