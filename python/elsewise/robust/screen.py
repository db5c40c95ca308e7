"""What a robust fit learns about contamination: a weight for any row, from that row alone."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers, Keys
from elsewise.robust.bound import CERTAIN, clean_chances
from elsewise.robust.clusters import genuine_clusters, search
from elsewise.robust.fence import Fence
from elsewise.robust.mixture import LEAST_COPIES, Mixture, posterior
from elsewise.robust.patterns import Binning
from elsewise.robust.sample import Sample, exact_keys


@dataclass(frozen=True)
class MixtureScreen:
    """A mixture with more than the model in it. The `genuine` components are not contamination."""

    binning: Binning
    mixture: Mixture
    genuine: Booleans

    def log_odds(self, values: Floats) -> Floats:
        """Of each row's being contaminated."""
        patterns = self.binning.patterns(values)
        chances, _ = posterior(self.mixture.log_joint(patterns, np.zeros(len(values))))
        chances, _ = posterior(self.mixture.log_joint(patterns, chances[:, 0]))
        return np.log((chances @ ~self.genuine + 1e-22) / (chances @ self.genuine))


@dataclass(frozen=True)
class Screen:
    """Three checks on a row in the user's units: wild values, pasted copies, and a mixture.

    `pasted` holds the keys of much repeated rows, in rising order. A row whose log-odds of
    contamination are below `cutoff` is kept whole, which is how a bound on the share is held.
    """

    fence: Fence | None
    clusters: MixtureScreen | None
    pasted: Keys
    pasted_log_odds: Floats
    cutoff: float = -math.inf

    @classmethod
    def learn(cls, sample: Sample, slack: Floats, owners: Integers, *, hidden: bool) -> Screen:
        """`hidden` says whether units have fields of their own. See `Fence` and `Binning`."""
        fence = Fence.learn(sample.values, slack) if slack.any() else None
        tame = np.ones(len(sample.keys), bool)
        if fence is not None:
            tame = fence.distances(sample.values) <= 1
        copies = (~tame | _isolated(sample, slack > 0)) & (sample.counts >= LEAST_COPIES)
        tame, log_odds = tame & ~copies, np.where(copies, CERTAIN, -np.inf)
        clusters = None
        if 2 * tame.sum() > len(tame):
            rest = sample.take(tame)
            binning = Binning.learn(rest.values, rest.counts, owners)
            state = search(binning.patterns(rest.values), rest.counts)
            excess = np.flatnonzero(state.credited < rest.counts)
            odds = rest.counts[excess] / state.credited[excess].clip(1e-20) - 1
            log_odds[np.flatnonzero(tame)[excess]] = np.log(odds)
            backgrounds = [False] * state.mixture.backgrounds
            genuine = np.array([True, *backgrounds, *genuine_clusters(state, hidden=hidden)])
            if not genuine.all():
                clusters = MixtureScreen(binning, state.mixture, genuine)
        pasted = np.isfinite(log_odds)
        screen = cls(None, clusters, sample.keys[pasted], log_odds[pasted])
        if (
            fence is not None
            and clusters is not None
            and len(clusters.genuine) > 1 + clusters.mixture.backgrounds
        ):
            # A tight cluster makes the residuals of the other rows look large.
            outside = screen.log_odds(sample.values) < 0
            fence = Fence.learn(sample.values[outside], slack) if outside.mean() > 0.5 else fence
        return replace(screen, fence=fence)

    def log_odds(self, values: Floats, shifts: Floats | None = None) -> Floats:
        """Of each row's being contaminated. A shift along a column of `shifts` is not wild."""
        found = np.full(len(values), -np.inf)
        if self.clusters is not None:
            found = self.clusters.log_odds(values)
        if self.fence is not None:
            distances = self.fence.distances(values)
            wild = distances > 1
            if shifts is not None:
                distances[wild] = self.fence.distances(values[wild], shifts)
            found[wild] = np.where(distances[wild] > 1, CERTAIN + distances[wild], -np.inf)
        if len(self.pasted):
            keys = exact_keys(values)
            place = np.searchsorted(self.pasted, keys).clip(max=len(self.pasted) - 1)
            copies = np.where(self.pasted[place] == keys, self.pasted_log_odds[place], -np.inf)
            found = np.maximum(found, copies)
        return np.where(found < self.cutoff, -np.inf, found)

    def weights(self, values: Floats) -> Floats:
        return clean_chances(self.log_odds(values))


def _isolated(sample: Sample, continuous: Booleans) -> Booleans:
    """Repeated rows with nothing like them, which no model is needed to judge."""
    values, counts = sample.values, sample.counts
    isolated = np.zeros(len(counts), bool)
    if np.mean(counts < 2) > 0.8:  # Otherwise the values are coarse, and repeats are natural.
        repeated = np.flatnonzero(counts >= LEAST_COPIES)
        for column in values.T[continuous] if len(repeated) else ():
            _, kinds = np.unique(column, return_inverse=True)
            others = np.bincount(kinds, counts)[kinds[repeated]] - counts[repeated]
            isolated[repeated] |= (5 * others < counts[repeated]) & ~np.isnan(column[repeated])
    top = int(counts.argmax())
    if (rest := counts.sum() - counts[top]) < counts[top]:
        near = (np.abs(values - values[top]) > 0).sum(axis=1) <= 2
        isolated[top] |= counts[near].sum() - counts[top] < 0.02 * rest
    return isolated
