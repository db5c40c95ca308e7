"""The terms of one outcome variable's regression, at each of its sites."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Floats, Integers
from elsewise.data.encoding import Encoder
from elsewise.graphical.causal.moments import with_constant


@dataclass(frozen=True)
class Terms:
    """Linear functions of (x, 1), as a (p + 1, terms · sites) matrix."""

    matrix: sparse.csr_array
    sites: int

    @classmethod
    def of(cls, terms: Sequence[Floats | sparse.sparray], p: int, sites: int) -> Terms:
        """Each is (p + 1, sites)."""
        parts = [sparse.csr_array(each) for each in (np.empty((p + 1, 0)), *terms)]
        return cls(sparse.hstack(parts, format="csr"), sites)

    def __len__(self) -> int:
        return self.matrix.shape[1] // self.sites

    def __call__(self, x: Floats) -> Floats:
        """(terms, sites, rows)."""
        return (self.matrix.T @ with_constant(x).T).reshape(len(self), self.sites, len(x))


def at_sites(
    encoder: Encoder, columns: Integers, sites: int, *, unit: float | None = None
) -> sparse.csr_array:
    """The term that is a column for each site, or one for all, on a scale that they share.

    With a `unit`, it is their value in the user's terms over that, and is not centred.
    """
    columns, p = np.broadcast_to(columns, sites), len(encoder.columns)
    scale, centre = encoder.scale[columns], encoder.centre[columns]
    values = np.r_[scale, centre] / unit if unit else np.r_[scale / scale.mean(), 0 * centre]
    places = np.r_[columns, np.full(sites, p)], np.tile(np.arange(sites), 2)
    return sparse.csr_array((values, places), (p + 1, sites))


@dataclass(frozen=True)
class Predictors:
    """In order: `causes`, `controls`, unit means, and each of `treatments` times each modifier.

    Causes follow a plan. Controls and means stand in for the hidden confounder, so they stay as
    observed. With `means`, each term that varies over sites gets one (Mundlak's device).
    """

    means: Integers
    """Places among the causes and the interactions together."""
    causes: Terms
    controls: Terms
    treatments: Terms
    modifiers: Terms

    @property
    def sites(self) -> int:
        return self.causes.sites

    @property
    def additive(self) -> int:
        """How many come before the interactions."""
        return len(self.causes) + len(self.controls) + len(self.means)

    def __len__(self) -> int:
        return self.additive + len(self.treatments) * len(self.modifiers)

    def __call__(self, observed: Floats, planned: Floats | None = None) -> Floats:
        """(predictors, sites, rows)."""
        own, shape = self._planned(observed if planned is None else planned), len(self.causes)
        seen = own if planned is None or not len(self.means) else self._planned(observed)
        means = np.repeat(seen[self.means].mean(axis=1, keepdims=True), self.sites, axis=1)
        return np.concatenate([own[:shape], self.controls(observed), means, own[shape:]])

    def _planned(self, x: Floats) -> Floats:
        products = self.treatments(x)[:, None] * self.modifiers(x)
        return np.concatenate([self.causes(x), *products])
