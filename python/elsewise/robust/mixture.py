"""The working model beside other components, fitted together by expectation-maximisation.

The first component is the model. A background has no parameter but its share: the columns made
independent, their dependence reversed, or every level equally likely. A cluster follows the model
except in its own columns, where it has a distribution of its own.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.base.caching import cached_property
from elsewise.robust.patterns import Patterns, Regression, smooth_link

BACKGROUNDS = 3
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Mixture:
    """`tables` holds log-probabilities: (components, columns, bins, levels).

    The components are the model, then `backgrounds` of those, then clusters.
    """

    regression: Regression
    tables: Floats
    shares: Floats
    backgrounds: int

    def log_joint(self, patterns: Patterns, weights: Floats) -> Floats:
        """(rows, components). `weights` is what each row weighed in the model's fit."""
        places = self.regression.places(patterns, weights)
        return patterns.total(places, self.tables) + np.log(self.shares)


def posterior(log_joint: Floats) -> tuple[Floats, Floats]:
    """Each row's chance of each component, and its log-probability."""
    by_component = np.ascontiguousarray(log_joint.T)
    top = by_component.max(axis=0)
    odds = np.exp(np.maximum(by_component - top, -50))
    total = odds.sum(axis=0)
    return (odds / total).T, top + np.log(total)


@dataclass(frozen=True)
class MixtureFit:
    """A mixture on a sample, after one step from some memberships."""

    patterns: Patterns
    counts: Floats
    mixture: Mixture
    own: Booleans
    marginals: Floats
    chances: Floats
    value: float
    """The log-likelihood."""

    @classmethod
    def step(
        cls, patterns: Patterns, counts: Floats, members: Floats, backgrounds: int = 0
    ) -> MixtureFit:
        """`members` is (rows, components): how many of each row's copies belong to each."""
        regression = Regression.fit(patterns, members[:, 0])
        places = regression.places(patterns, members[:, 0] / counts)
        fitted = np.delete(members, slice(1, 1 + backgrounds), axis=1)
        tally = patterns.tally(places, np.where(fitted > _NEGLIGIBLE, fitted, 0))
        by_level = tally.sum(axis=2)
        present = by_level.sum(axis=0) > 0
        smoothed = by_level + 0.5 * present / present.sum(axis=1, keepdims=True).clip(1) + 1e-9
        marginals = smoothed / smoothed.sum(axis=2, keepdims=True)

        link, flat = np.log(smooth_link(tally[0])), -np.log(present.sum(axis=1).clip(1))
        logs = np.log(marginals)[:, :, None]
        gains = (by_level[1:] * logs[1:, :, 0]).sum(axis=2)
        gains -= np.einsum("ktbl,tbl->kt", tally[1:], link)
        own = gains > column_penalties(present, counts.sum())
        fixed = np.broadcast_arrays(logs[0], link[:, ::-1], flat[:, None, None])[:backgrounds]
        tables = np.stack([link, *fixed, *np.where(own[:, :, None, None], logs[1:], link)])

        shares = members.sum(axis=0).clip(1e-9) / members.sum()
        chances, log_probability = posterior(patterns.total(places, tables) + np.log(shares))
        mixture = Mixture(regression, tables, shares, backgrounds)
        return cls(
            patterns, counts, mixture, own, marginals, chances, float(counts @ log_probability)
        )

    @cached_property
    def members(self) -> Floats:
        return self.chances * self.counts[:, None]

    def advance(self, members: Floats | None = None, backgrounds: int | None = None) -> MixtureFit:
        return MixtureFit.step(
            self.patterns,
            self.counts,
            self.members if members is None else members,
            self.mixture.backgrounds if backgrounds is None else backgrounds,
        )

    @cached_property
    def penalties(self) -> Floats:
        """BIC's penalty for each cluster."""
        units = self.counts.sum()
        return self.own @ column_penalties(self.marginals[0] > 1e-8, units) + np.log(units)


def column_penalties(present: Booleans, units: float) -> Floats:
    """What a cluster must gain in each column to have it as its own."""
    return (present.sum(axis=1) - 1).clip(1) * np.log(units) / 2
