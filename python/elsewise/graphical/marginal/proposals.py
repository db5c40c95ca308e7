"""Screening the absent edges by their scores, to offer the search a few at a time."""

from __future__ import annotations

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.hypotheses import Hypothesis
from elsewise.graphical.marginal.trials import Trial

_A_COLUMN = 4
_FRESH_SHARE_OF_GIVEN = 0.05  # A given column has no conditional to say how much of it is new.


def propose(
    trial: Trial, hypothesis: Hypothesis, single_penalty: float, pool_penalty: float
) -> Edges:
    if not hypothesis.allowed.any():
        return Edges.none()
    scores = _Scores(trial)
    pools = hypothesis.pools.without(trial.layout.edges.names)
    return scores.best_pools(pools, pool_penalty) | scores.best_singles(
        hypothesis.allowed, single_penalty
    )


def absent_scores(trial: Trial, least: float) -> tuple[Integers, Integers, Floats]:
    """The absent edges whose scores pass `least` standard errors, and those scores.

    They are Bernstein's, so one coincidence of two rare values does not count for much.
    """
    scores, design = _Scores(trial), trial.design
    every, reach = np.arange(len(design.correlation)), np.abs(design.supports.ends).max(axis=1)
    t, u = scores.above(design.can_couple(every[:, None], every), least**2)
    slopes = np.abs(scores.slopes[t, u])
    variances = scores.information(t, u, 0.5) + 4 / 3 * slopes * reach[t] * reach[u]
    sizes = slopes * np.sqrt(design.units / variances)
    return t[sizes > least], u[sizes > least], sizes[sizes > least]


class _Scores:
    """Score tests, with a guess at each edge's information in place of the Hessian.

    The part of a column that is new to a conditional has a variance between its variance given all
    other columns, and one. The first overstates a score, which is safe for a filter; edges are
    ranked by the geometric mean of the two.
    """

    def __init__(self, trial: Trial) -> None:
        self._design, self._present = trial.design, trial.layout.edges
        self.slopes, variances = trial.residual_sums
        self._variances = variances.clip(1e-12)
        self._fresh = np.where(
            self._design.supports.modelled, self._variances, _FRESH_SHARE_OF_GIVEN
        )

    def above(self, allowed: Booleans, penalty: float) -> tuple[Integers, Integers]:
        """The absent pairs that might be worth it."""
        units = self._design.units
        floor = np.outer(np.sqrt(penalty / units * self._variances), np.sqrt(self._fresh))
        t, u = np.nonzero((np.abs(self.slopes) > floor) & allowed)
        passed = (t < u) & (units * self.slopes[t, u] ** 2 > penalty / 2 * self.information(t, u))
        passed &= ~np.isin(t * len(allowed) + u, self._present.names)
        return t[passed], u[passed]

    def best_singles(self, allowed: Booleans, penalty: float) -> Edges:
        present, (t, u) = self._present, self.above(allowed, penalty)
        merit = self.slopes[t, u] ** 2 / self.information(t, u, 0.5)
        # An edge must be wanted at both ends or most at one, or a hub would be offered everything.
        places = _places(np.concatenate([t, u]), np.tile(merit, 2)).reshape(2, -1)
        most = max(_A_COLUMN, len(present) // len(allowed))
        chosen = (places.max(axis=0) < most) | (places.min(axis=0) == 0)
        return Edges.singles(self._design, t[chosen], u[chosen])

    def best_pools(self, pools: Edges, penalty: float) -> Edges:
        merit = self._design.units * pools.total(pools.weight * self.slopes[pools.t, pools.u]) ** 2
        merit /= pools.total(pools.weight**2 * self.information(pools.t, pools.u))
        most = 2 * len(self._design.roles.groups) ** 2 + 4
        # A pool overlaps the groups' hidden fields, so its information is overstated yet more.
        return pools.select(
            (merit > penalty / 4) & (_places(np.zeros(len(pools), int), merit) < most)
        )

    def information(self, t: Integers, u: Integers, power: float = 1) -> Floats:
        fresh = self._fresh**power
        return 2 * (self._variances[t] * fresh[u] + self._variances[u] * fresh[t])


def _places(owner: Integers, merit: Floats) -> Integers:
    """Each entry's place, from zero for the highest merit, among those with the same owner."""
    order = np.lexsort((-merit, owner))
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.searchsorted(owner[order], owner[order])
    return places
