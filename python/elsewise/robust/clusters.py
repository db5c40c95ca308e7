"""Choosing the mixture's clusters and backgrounds, by BIC."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.base.progress import advance
from elsewise.robust.mixture import BACKGROUNDS, LEAST_COPIES, MixtureFit
from elsewise.robust.patterns import Patterns, moments
from elsewise.robust.seeds import seeds
from elsewise.solve.em import Round, run_em

_MOST_ROUNDS = 6
_MOST_STEPS = 60
_LEAST_RISE = 1.0  # In log-likelihood.
_SHARE_TOLERANCE = 5e-4
_WARM_UP = 4  # Steps for a seed to take shape before it is judged.
_REPEATED_SEEDS = 3
_LARGE_SHARE = 0.02
_LEAST_GAIN = 0.2  # Log-likelihood a row. Confounders' peaks gain under 0.1, and faults about 1.
_LEAST_PURITY, _CLEAR_PURITY = 0.75, 0.95
_LEAST_STUCK = 3


def search(patterns: Patterns, counts: Floats) -> MixtureFit:
    """Adds clusters while BIC improves, and then the backgrounds if it does."""
    state = bare = _fit(MixtureFit.step(patterns, counts, counts[:, None]))
    for _ in range(_MOST_ROUNDS):
        wider = _needed(_fit(state.advance(_seeded(state))))
        if len(wider.own) <= len(state.own) or _score(wider) <= _score(state):
            break
        state = wider
    best = _with_backgrounds(state, state)
    # Clusters may only have been standing in for a background.
    return best if state is bare else _with_backgrounds(bare, best)


def _score(state: MixtureFit) -> float:
    """The log-likelihood, less the penalty for the components other than the model."""
    # Estimating the model's p²/2 slopes costs it about p²/4, and a background regains a little.
    penalty = 2 * np.log(state.counts.sum()) + 0.03 * state.own.shape[1] ** 2 / 4
    return state.value - float(state.penalties.sum() + penalty * bool(state.mixture.backgrounds))


def _seeded(state: MixtureFit) -> Floats:
    """Memberships with new clusters, which take most of their rows' weight from the model."""
    clean, added = state.members[:, 0].copy(), []
    # In few columns the model can bend round a much repeated row, so that it never looks pasted.
    for row in np.argsort(-clean, kind="stable")[:_REPEATED_SEEDS]:
        if clean[row] >= _LARGE_SHARE * state.counts.sum():
            added.append(0.99 * clean * (np.arange(len(clean)) == row))
            clean -= added[-1]
    for rows in seeds(state.patterns, clean, state.mixture.regression):
        added.append(0.9 * clean * rows)
        clean -= added[-1]
    return np.column_stack([clean, state.members[:, 1:], *added])


def _fit(state: MixtureFit) -> MixtureFit:
    """Runs EM, dropping the clusters that fail."""

    def rounds(state: MixtureFit) -> Iterator[Round[MixtureFit]]:
        for step in itertools.count():
            advance()
            kept = _retained(state, step)
            previous, state = state, _keeping(state, kept)
            judged = kept.all() and (step >= 2 * _WARM_UP or not len(state.own))
            yield Round(state, state.value - previous.value if judged else math.inf, _LEAST_RISE)

    return run_em(rounds(state), _MOST_STEPS, failure=None)


def _keeping(state: MixtureFit, kept: Booleans) -> MixtureFit:
    """A step, in which the model takes back the rows of the other clusters."""
    members = state.members[:, np.r_[True, kept]]
    members[:, 0] += state.members[:, 1:][:, ~kept].sum(axis=1)
    return state.advance(members)


def _needed(state: MixtureFit) -> MixtureFit:
    """Drops the large clusters that the model, once refitted, explains nearly as well.

    A model that has lost a peak to a cluster learns to avoid it, which makes the cluster look
    distinct. Units with a large confounder form such peaks, as at all ones.
    """
    for k in np.argsort(state.mixture.shares[1:], kind="stable")[::-1]:
        if (size := state.members[:, 1 + k].sum()) < _LARGE_SHARE * state.counts.sum():
            break
        without = _keeping(state, np.arange(len(state.own)) != k)
        if _score(state) - _score(without) < _LEAST_GAIN * size * (1 - state.mixture.shares[1 + k]):
            return _needed(without)
    return state


def _retained(state: MixtureFit, step: int) -> Booleans:
    """A cluster must outweigh its penalty, and stand apart from the model's own tail."""
    chances, members = state.chances[:, 1:], state.members[:, 1:]
    sizes, kept = members.sum(axis=0), state.own.any(axis=1)
    # Twins share their rows, which hides the worth of each. The smaller gives way.
    overlap = members.T @ chances
    twins = overlap > 0.5 * np.sqrt(np.outer(overlap.diagonal(), overlap.diagonal()))
    rank = np.argsort(np.argsort(sizes, kind="stable"))
    smaller = (twins & kept & (rank[:, None] < rank)).any(axis=1)
    kept &= ~smaller & (sizes >= LEAST_COPIES)
    if step < _WARM_UP or smaller.any():
        return kept
    gains = -state.credited @ np.log((1 - chances).clip(1e-20)) - sizes
    apart = _purity(state) > _LEAST_PURITY * min(step / (2 * _WARM_UP), 1)
    return kept & (gains > state.penalties) & apart


def _with_backgrounds(state: MixtureFit, incumbent: MixtureFit) -> MixtureFit:
    """`state` with the backgrounds added, if that beats `incumbent`."""
    clean, start = state.members[:, :1], np.full(BACKGROUNDS, 0.02)
    wider = state.advance(
        np.hstack([clean * (1 - start.sum()), clean * start, state.members[:, 1:]]), BACKGROUNDS
    )

    def rounds(wider: MixtureFit) -> Iterator[Round[MixtureFit]]:
        highest = wider
        for step in itertools.count():
            advance()
            previous, wider = wider, wider.advance(_reshared(wider))
            highest = max(highest, wider, key=_score)
            hopeless = _score(wider) + 10 * max(wider.value - previous.value, 0) < _score(incumbent)
            # Backgrounds copy the model, so a step can lose likelihood, and later ones lose more.
            falling = highest is not wider and highest is not previous
            change = abs(wider.mixture.shares[0] - previous.mixture.shares[0])
            yield Round(
                incumbent if hopeless else max(incumbent, highest, key=_score),
                math.inf if step < 2 else 0.0 if hopeless or falling else change,
                _SHARE_TOLERANCE,
            )

    return run_em(rounds(wider), _MOST_STEPS, failure=None)


def _reshared(state: MixtureFit) -> Floats:
    """Memberships after more steps on the shares alone, which are cheap and converge slowly."""
    ratios, shares = state.chances / state.mixture.shares, state.mixture.shares
    weights = state.credited / state.credited.sum()
    for _ in range(20):
        shares = shares * (weights / (ratios @ shares) @ ratios)
    return ratios * shares * (state.credited / (ratios @ shares))[:, None]


def genuine_clusters(state: MixtureFit, *, hidden: bool) -> Booleans:
    """Which clusters are just a kind of unit. `hidden` says whether units have fields of their own.

    One that is stuck in several columns is a fault. Any other is genuine if it shades into the
    rest, or if it keeps the model's couplings and so differs only as a unit field would make it.
    """
    first = 1 + state.mixture.backgrounds
    # The larger a cluster, the more it takes to call it stuck.
    level = np.where(state.mixture.shares[first:] < 0.15, 0.9, 0.98)
    stuck = (state.own & (state.marginals[1:].max(axis=2) > level[:, None])).sum(axis=1)
    genuine = stuck < np.maximum(state.own.sum(axis=1) / 3, _LEAST_STUCK)
    for k in np.flatnonzero(genuine & (_purity(state)[first - 1 :] > _CLEAR_PURITY)):
        genuine[k] = hidden and _keeps_couplings(state, state.members[:, first + k], state.own[k])
    return genuine


def _purity(state: MixtureFit) -> Floats:
    """For each other component, the chance that a row of it is not taken for the model's."""
    members = state.members[:, 1:]
    return 1 - state.chances[:, 0] @ members / members.sum(axis=0).clip(1e-300)


def _keeps_couplings(state: MixtureFit, members: Floats, own: Booleans) -> bool:
    overall = state.mixture.regression.covariance
    couplings = np.triu(-np.linalg.inv(overall + 0.05 * np.eye(len(own))) * np.outer(own, own), 1)
    _, within = moments(state.patterns.scores, members)
    # Under weak couplings a covariance is about the coupling times the two variances.
    expected = within.diagonal() @ couplings**2 @ within.diagonal()
    noise = np.sqrt(max(expected, 0) / members.sum())
    return bool((couplings * within).sum() + 3 * noise >= expected / 3)
