"""Choosing among more covariates than can be adjusted for, by double selection.

A covariate that drives an intervention adds little to the outcome's fit, yet leaving it out biases
the effect. So one is kept if it predicts any intervention or any outcome (Belloni, Chernozhukov and
Hansen, 2014), and only one that is faint in both can be missed.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.data.design import Design
from elsewise.data.roles import Names

# Penalties, times log p, of which chance reaches 2. A chance pick for an intervention only widens
# the interval, but one for an outcome fits its noise and narrows it.
_INTERVENTION_PENALTY, _OUTCOME_PENALTY = 1.0, 2.5
_REDUNDANT = 1e-8  # The share of a candidate's variance that those chosen must leave unexplained.
_TELLING = 1.5  # In standard deviations, of a score that selection leaves below zero on average.
_NEGLIGIBLE = 0.1  # An R². A small table must score below it on one side, if the other tells.


@dataclass(frozen=True)
class _Span:
    """The `chosen` columns, and in `root` every column's coordinates on axes that span them."""

    design: Design
    chosen: tuple[int, ...]
    root: Floats

    @classmethod
    def of(cls, design: Design, columns: Iterable[int] = ()) -> _Span:
        return reduce(cls.plus, columns, cls(design, (), np.empty((len(design.correlation), 0))))

    @property
    def spare(self) -> int:
        return self.design.units - len(self.chosen) - 1

    def left(self, t: int) -> Floats:
        """The covariances of a column with all others, given the chosen."""
        return self.design.correlation[t] - self.root @ self.root[t]

    def plus(self, t: int) -> _Span:
        left = self.left(t)
        if left[t] <= _REDUNDANT:
            return self
        root = np.column_stack([self.root, left / math.sqrt(left[t])])
        return _Span(self.design, (*self.chosen, t), root)

    def predicting(self, t: int, candidates: Integers, penalty: float) -> _Span:
        """Widened by forward selection, with at most a quarter of the units to spare."""
        span, penalty = self, penalty * math.log(len(candidates))
        for _ in range(self.spare // 4):
            left = span.left(t)
            fresh = self.design.correlation.diagonal() - np.square(span.root).sum(axis=1)
            gains = (left**2 / np.where(fresh > _REDUNDANT, fresh, np.inf))[candidates]
            if gains.max() <= max(-left[t] * math.expm1(-penalty / span.spare), _REDUNDANT):
                break
            span = span.plus(candidates[gains.argmax()])
        return span

    def unexplained(self, t: int, candidates: Integers) -> float:
        """The standardised sum of a residual's squared covariances with the candidates."""
        root, left = self.root[candidates], self.left(t)
        among = self.design.correlation[np.ix_(candidates, candidates)] - root @ root.T
        spread = 2 * (np.vdot(among, among) - among.trace() ** 2 / self.spare)
        if min(spread, left[t]) <= _REDUNDANT:
            return 0.0
        total = self.spare * np.square(left[candidates]).sum() / left[t]
        return float((total - among.trace()) / math.sqrt(spread))


@dataclass(frozen=True)
class DoubleSelection:
    design: Design
    candidates: Names

    @cached_property
    def kept(self) -> Names:
        """Outcomes choose given the interventions, or chance picks would shrink the effect."""
        encoder, roles = self.design.encoder, self.design.roles
        columns, interventions = map(
            encoder.positions, (self.candidates, roles.interventions.names)
        )
        bare = _Span.of(self.design)
        chosen = {
            u
            for t in interventions
            for u in bare.predicting(t, columns, _INTERVENTION_PENALTY).chosen
        }
        given = _Span.of(self.design, [*interventions, *chosen])
        for t in encoder.positions(roles.outcomes.names):
            chosen.update(given.predicting(t, columns, _OUTCOME_PENALTY).chosen)
        names = {encoder.variables[encoder.owners[u]].name for u in chosen}
        return tuple(name for name in self.candidates if name in names)

    def leaves_confounding(self, interventions: Integers, outcomes: Integers) -> bool:
        """Whether the covariates that cannot be singled out predict both sides, all together."""
        bare, columns = _Span.of(self.design), self.design.encoder.positions(self.candidates)
        weaker, stronger = sorted(
            np.mean(
                [
                    bare.predicting(t, columns, _OUTCOME_PENALTY).unexplained(t, columns)
                    for t in side
                ]
            )
            for side in (interventions, outcomes)
        )
        negligible = _NEGLIGIBLE * self.design.units / math.sqrt(2 * len(columns))
        return bool(stronger > _TELLING and weaker > min(_TELLING, negligible))
