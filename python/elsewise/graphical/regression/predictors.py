"""The terms of one outcome variable's regression, at each of its sites."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.data.encoding import Encoder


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
        if not len(self):
            return np.empty((0, self.sites, len(x)))
        slopes, constants = self._parts
        values = slopes @ x.T
        values += constants
        return values.reshape(len(self), self.sites, len(x))

    @cached_property
    def _parts(self) -> tuple[sparse.csr_array, Floats]:
        return sparse.csr_array(self.matrix[:-1].T), self.matrix[[-1]].toarray().T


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
    """In order: `causes`, `controls`, unit means, `treatments` times `modifiers`, and `bends`.

    Causes follow a plan. Controls and means stand in for the hidden confounder, so they stay as
    observed. With `means`, each term that varies over sites gets one (Mundlak's device).
    """

    means: Integers
    """Places among the causes, interactions and bends together."""
    causes: Terms
    controls: Terms
    treatments: Terms
    modifiers: Terms
    bends: Terms
    """Each enters as √(1 + x²), so that a mean need not be exponential in a covariate."""

    @property
    def sites(self) -> int:
        return self.causes.sites

    @property
    def additive(self) -> int:
        """How many come before the interactions and bends, which are shrunk."""
        return len(self.causes) + len(self.controls) + len(self.means)

    def __len__(self) -> int:
        return self.additive + len(self.treatments) * len(self.modifiers) + len(self.bends)

    def __call__(self, observed: Floats, planned: Floats | None = None) -> Floats:
        """(predictors, sites, rows)."""
        own, shape = self._planned(observed if planned is None else planned), len(self.causes)
        seen = own if planned is None or not len(self.means) else self._planned(observed)
        means = np.repeat(seen[self.means].mean(axis=1, keepdims=True), self.sites, axis=1)
        return np.concatenate([own[:shape], self.controls(observed), means, own[shape:]])

    def _planned(self, x: Floats) -> Floats:
        x = np.asfortranarray(x)  # Or each sparse product would copy it.
        products = self.treatments(x)[:, None] * self.modifiers(x)
        return np.concatenate([self.causes(x), *products, np.hypot(1, self.bends(x))])
