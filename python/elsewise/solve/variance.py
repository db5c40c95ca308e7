"""The sampling covariance of an estimate, from each unit's influence on it.

An estimate that solves Σ w_i s_i = 0 errs by about Σ w_i ψ_i, where ψ_i = H⁻¹ s_i is unit i's
influence and H is the derivative of that sum. Units are independent, so its covariance is the
sandwich Σ w_i² ψ_i ψ_iᵀ. Units that depend on one another count as one, with the sum of their w ψ.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from elsewise.base import _core
from elsewise.base.arrays import Floats, Keys

_MOST_CLUSTERS = 2**16  # Clusters share so many slots at random, which keeps a variance valid.


def influence_products(influences: Floats, weights: Floats | None = None) -> Floats:
    """Σ w² ψ ψᵀ over a block of (units, quantities) influences. Blocks' results add up."""
    return _core.gram(influences if weights is None else influences * weights[:, None])


def sandwich(
    products: Floats, units: float, *, fitted: int = 1, bread: Floats | None = None
) -> Floats:
    """The covariance, from the `influence_products` of all the units.

    Residuals run small by the number of parameters `fitted` to each, for which this makes up.
    With `bread`, which is H⁻¹, the products are those of the scores s: far cheaper where every
    parameter is wanted.
    """
    if bread is not None:
        products = bread @ products @ bread.T
    return products * (units / max(units - fitted, 1))


@dataclass(frozen=True)
class ClusterSums:
    """Each cluster's totals of some values. Those of blocks add up, wherever its units lie."""

    clusters: Keys
    totals: Floats
    """(clusters, values)."""

    @classmethod
    def of(cls, clusters: Keys, values: Floats) -> ClusterSums:
        """From each unit's cluster, and its (units, values) values with its weight applied."""
        distinct, places = np.unique(clusters % _MOST_CLUSTERS, return_inverse=True)
        entries = np.ones(len(places)), (places, np.arange(len(places)))
        return cls(distinct, sparse.csr_array(entries, (len(distinct), len(places))) @ values)

    def __add__(self, other: ClusterSums) -> ClusterSums:
        clusters = np.concatenate([self.clusters, other.clusters])
        return self.of(clusters, np.vstack([self.totals, other.totals]))

    def beside(self, other: ClusterSums) -> Floats:
        """Both totals side by side, with a row for each cluster that is in either."""
        clusters = np.concatenate([self.clusters, other.clusters])
        return self.of(clusters, block_diag(self.totals, other.totals)).totals


def cluster_products(influences: Floats, leverage: Floats) -> Floats:
    """The covariance from clusters' total influences, with Bell and McCaffrey's correction.

    A cluster with a share h of the information draws the fit to itself, which shrinks the variance
    of its influence by 1 − h.
    """
    return influence_products(influences, (1 - leverage).clip(1e-3) ** -0.5)


def cluster_freedom(leverage: Floats) -> Floats:
    """Satterthwaite's degrees of freedom, from (clusters, ...) shares of the information.

    Where shared shocks dominate, a cluster's part of the variance goes with its share squared.
    """
    parts = np.square(leverage)
    freedom = parts.sum(axis=0) ** 2 / np.square(parts).sum(axis=0).clip(1e-300)
    return np.minimum(freedom, np.count_nonzero(parts, axis=0) - 1).clip(1)
