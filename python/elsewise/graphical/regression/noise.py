"""The spread of a count or an amount about its mean, which only intervals and draws rest on."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from elsewise.base.arrays import Floats
from elsewise.spec.families import Logged

_SHAPES = np.geomspace(1e-2, 1e5, 142)
_NEWTON_STEPS = 25
_TINY = 1e-12


@dataclass(frozen=True)
class Noise:
    """A negative binomial; or a gamma amount, above zero by log odds linear in the mean's log."""

    shape: float = 1.0
    gate: Floats = field(default_factory=lambda: np.empty(0))
    """An intercept and a slope, or nothing for a count."""

    @classmethod
    def fit(cls, family: Logged, y: Floats, means: Floats) -> Noise:
        means, gate = means.clip(_TINY), np.empty(0)
        if not family.discrete:
            terms, gate = np.column_stack([np.ones(len(y)), np.log(means)]), np.zeros(2)
            for _ in range(_NEWTON_STEPS):
                chances = special.expit(terms @ gate)
                information = terms.T * (chances * (1 - chances)) @ terms + np.eye(2) / 100
                step = np.linalg.solve(information, ((y > 0) - chances) @ terms - gate / 100)
                gate += step / max(np.abs(terms @ step).max() / 4, 1)
            y, means = y[y > 0], (means / special.expit(terms @ gate))[y > 0]
        scores = [family.log_score(y, means, shape).sum() for shape in _SHAPES]
        return cls(_SHAPES[np.argmax(scores)], gate)

    def quantiles(self, levels: Floats, means: Floats, doubt: Floats | float) -> Floats:
        """`doubt` is a variance of the means' logs, which widens the gamma."""
        shape, means = 1 / (1 / self.shape + doubt), means.clip(_TINY)
        if not len(self.gate):
            chance = np.minimum(shape / (shape + means), 1 - _TINY)
            return np.ceil(special.nbdtrik(levels, shape, chance) - 1e-9).clip(0)
        chance = special.expit(self.gate[0] + self.gate[1] * np.log(means)).clip(_TINY)
        above = (1 - (1 - levels) / chance).clip(0)
        return special.gammaincinv(shape, above) / shape * means / chance
