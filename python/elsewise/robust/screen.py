"""What a robust fit learns about contamination: a weight for any row, from that row alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers, Keys
from elsewise.robust.bound import CERTAIN, clean_chances
from elsewise.robust.clusters import genuine_components, search
from elsewise.robust.fence import Fence
from elsewise.robust.mixture import Mixture, posterior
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
    def learn(
        cls, sample: Sample, slack: Floats, owners: Integers, arms: Sequence[int] = ()
    ) -> Screen:
        """See `Fence.learn` and `Binning.learn`."""
        pasted = sample.pasted()
        fence, clusters, rest = None, None, sample.take(~pasted)
        if slack.any():
            fence = Fence.learn(rest.values, slack, arms)
            rest = rest.take(fence.distances(rest.values) <= 1)
        if 2 * len(rest.keys) > len(pasted):
            binning = Binning.learn(rest.values, rest.counts, owners)
            state = search(binning.patterns(rest.values), rest.counts)
            if not (genuine := genuine_components(state)).all():
                clusters = MixtureScreen(binning, state.mixture, genuine)
        return cls(fence, clusters, sample.keys[pasted], np.full(pasted.sum(), CERTAIN))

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
