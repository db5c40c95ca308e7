"""Choosing the mixture's clusters and backgrounds, by BIC."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.base.progress import advance
from elsewise.robust.mixture import BACKGROUNDS, MixtureFit
from elsewise.robust.patterns import Patterns
from elsewise.robust.sample import LEAST_COPIES
from elsewise.robust.seeds import seeds
from elsewise.solve.em import Round, run_em

_MOST_ROUNDS = 6
_MOST_STEPS = 60
_LEAST_RISE = 1.0  # In log-likelihood.
_SHARE_TOLERANCE = 5e-4
_WARM_UP = 4  # Steps for a seed to take shape before it is judged.
_STUCK = 0.85  # The share of a cluster's rows at one level.
_ONE_FACTOR = 0.8  # Its share of the squared correlations.
_TOGETHER = 0.5  # A shift's squared Mahalanobis length, over that among independent columns.
_FEW_COLUMNS = 6.5


def search(patterns: Patterns, counts: Floats) -> MixtureFit:
    """Adds clusters while BIC improves, and then the backgrounds if it does."""
    state = bare = _fit(MixtureFit.step(patterns, counts, counts[:, None]))
    for _ in range(_MOST_ROUNDS):
        wider = _fit(state.advance(_seeded(state)))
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


def _retained(state: MixtureFit, step: int) -> Booleans:
    """A cluster must outweigh its penalty."""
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
    gains = -state.counts @ np.log((1 - chances).clip(1e-20)) - sizes
    return kept & (gains > state.penalties)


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
    weights = state.counts / state.counts.sum()
    for _ in range(20):
        shares = shares * (weights / (ratios @ shares) @ ratios)
    return ratios * shares * (state.counts / (ratios @ shares))[:, None]


def genuine_components(state: MixtureFit) -> Booleans:
    """Which components are the model, or kinds of unit that the model lacks.

    Real tables hold point masses, subpopulations and curved relations, each in a few columns. A
    fault departs from the model in many: a background in any way, and a cluster by being stuck.
    """
    mixture, members, model = state.mixture, state.members, state.mixture.regression
    tally = state.patterns.tally(model.places(state.patterns, state.chances[:, 0]), members)
    gains = (tally * (mixture.tables - mixture.tables[0])).sum(axis=(2, 3)).clip(0)
    gains[1 + mixture.backgrounds :] *= _stuck(state)
    excess = np.square(np.linalg.eigvalsh(model.covariance) - model.covariance.diagonal().mean())
    if excess[-1] > _ONE_FACTOR * excess.sum():
        # Units in the middle of a strong confounder's range have independent columns too.
        gains[1 : 1 + mixture.backgrounds : 2] = 0
    # The effective number of columns, as for a weighted sample.
    return gains.sum(axis=1) ** 2 <= _FEW_COLUMNS * np.square(gains).sum(axis=1)


def _stuck(state: MixtureFit) -> Booleans:
    """(clusters, columns). A large confounder pins units at the ends of related columns."""
    model, members = state.mixture.regression, state.members[:, 1 + state.mixture.backgrounds :]
    shifts = (members / members.sum(axis=0)).T @ state.patterns.scores - model.centre
    covariance = model.covariance + 0.05 * np.eye(len(model.centre))
    joint = (shifts * np.linalg.solve(covariance, shifts.T).T).sum(axis=1)
    together = joint < _TOGETHER * (shifts**2 / covariance.diagonal()).sum(axis=1)
    level, last = state.marginals[1:].argmax(axis=2), (state.marginals[0] > 1e-8).sum(axis=1) - 1
    pinned = together[:, None] & ((level == 0) | (level == last))
    return (state.marginals[1:].max(axis=2) > _STUCK) & ~pinned
