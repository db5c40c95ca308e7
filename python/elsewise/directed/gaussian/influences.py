"""The covariance of differences between treated units and controls, from their influences.

A sandwich is unbiased but noisy, and says nothing where one unit or cluster carries a difference.
So it is blended with the model's covariance, which clusters raise by Moulton's design effect.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Floats, Keys
from elsewise.solve.variance import ClusterSums, cluster_freedom, influence_products

MODEL_FREEDOM = 5
"""A sandwich over m units is blended with the model's variance, which counts for this many."""


@dataclass(frozen=True)
class Influences:
    """Of one side's units on some quantities. Those of blocks add up."""

    products: Floats
    """The covariance, were the units independent."""
    concentration: Floats
    """The sum of the units' squared shares of each quantity: one over Kish's effective number."""
    clusters: ClusterSums | None
    """Each cluster's influences, and then its shares."""

    @classmethod
    def of(
        cls, influences: Floats, shares: Floats, leverage: Floats, clusters: Keys | None
    ) -> Influences:
        """From (units, quantities) arrays, with the units' weights applied."""
        sums = None
        if clusters is not None:
            sums = ClusterSums.of(clusters, np.hstack([influences, shares]))
        # A residual is small by its unit's own part in the fit.
        products = influence_products(influences / np.sqrt((1 - leverage).clip(1e-3)))
        return cls(products, np.square(shares).sum(axis=0), sums)

    def __add__(self, other: Influences) -> Influences:
        clusters = self.clusters and other.clusters and self.clusters + other.clusters
        concentration = self.concentration + other.concentration
        return Influences(self.products + other.products, concentration, clusters)


class Spread(NamedTuple):
    covariance: Floats
    noise: Floats
    """Half the variance of the estimated variances, for Satterthwaite's approximation."""
    design_effect: Floats
    trust: Floats
    """The sandwich's weight."""

    @property
    def freedom(self) -> Floats:
        return np.maximum(self.covariance.diagonal() ** 2 / np.maximum(self.noise, TINY), 1)

    def plus(self, covariance: Floats, freedom: Floats | float = np.inf) -> Spread:
        """With an independent source of error, whose variance has these degrees of freedom."""
        noise = self.noise + covariance.diagonal() ** 2 / np.maximum(freedom, 1)
        return self._replace(covariance=self.covariance + covariance, noise=noise)


def spread_of_difference(
    treated: Influences, controls: Influences, model: Floats, model_noise: Floats
) -> Spread:
    """`model` is the treated side's covariance by the model, whose own noise is `model_noise`."""
    if treated.clusters and controls.clusters:
        return _clustered(treated, controls, model, model_noise)
    units = 1 / np.maximum(treated.concentration, TINY)
    trust = trust_in(units)
    robust = rescaled(treated.products, trust)
    noise = robust.diagonal() ** 2 / np.maximum(units - 1, 1e-9) + (1 - trust) ** 2 * model_noise
    noise += controls.products.diagonal() ** 2 / (1 / controls.concentration.clip(TINY) - 1).clip(1)
    covariance = robust + rescaled(model, 1 - trust) + controls.products
    return Spread(covariance, noise, np.ones(len(noise)), trust)


def trust_in(units: Floats) -> Floats:
    """The weight of a sandwich over so many units or clusters."""
    freedom = np.maximum(units - 1, 0)
    return freedom / (freedom + MODEL_FREEDOM)


def blended_freedom(units: Floats, periods: int) -> Floats:
    """Satterthwaite's, for a sandwich over so many units blended with a variance by the model."""
    trust, cells = trust_in(units), np.maximum(units, 1) * periods
    return 1 / (trust**2 / np.maximum(units - 1, 1e-9) + (1 - trust) ** 2 / cells)


def rescaled(covariance: Floats, factors: Floats) -> Floats:
    """With each variance multiplied by its factor, and the same correlations."""
    return covariance * np.sqrt(np.outer(factors, factors))


def _clustered(
    treated: Influences, controls: Influences, model: Floats, model_noise: Floats
) -> Spread:
    """A cluster with units on both sides counts once, so a shock that they share cancels."""
    assert treated.clusters
    assert controls.clusters
    totals = treated.clusters.beside(controls.clusters)
    sides = totals.reshape(len(totals), 2, 2, len(model)).transpose(2, 1, 0, 3)
    influences, shares = sides  # Each is (sides, clusters, quantities).
    by_units = np.array([treated.concentration, controls.concentration]).clip(TINY)
    by_clusters = np.maximum(np.square(shares).sum(axis=1), by_units)
    # The jackknife. Bell and McCaffrey's correction falls short where shared shocks dominate.
    influences = influences / (1 - shares).clip(1e-3)

    # Each side gives an intraclass correlation, which it knows best from many large clusters.
    independent = np.array([treated.products.diagonal(), controls.products.diagonal()])
    excess = np.square(influences).sum(axis=1) / independent.clip(TINY) - 1
    sizes, freedoms = by_clusters / by_units, (1 / by_clusters - 1).clip(0) * shares.any(axis=1)
    weights = freedoms * (sizes - 1) / sizes**2
    correlation = (weights * excess).sum(axis=0) / (weights * (sizes - 1)).sum(axis=0).clip(1e-9)
    unbalanced = np.square(shares[0] - shares[1]).sum(axis=0) / by_units.sum(axis=0)
    design_effect = 1 + correlation.clip(0, 1) * (unbalanced - 1)

    trust = trust_in(1 + freedoms.min(axis=0))
    robust = rescaled(influence_products(influences[0] - influences[1]), trust)
    modelled = rescaled(model + controls.products, (1 - trust) * design_effect)
    # The two parts rest on the same clusters, so their errors add.
    error = robust.diagonal() / np.sqrt(cluster_freedom(np.hypot(*shares)))
    error += modelled.diagonal() / np.sqrt(freedoms.sum(axis=0).clip(1))
    noise = error**2 + (1 - trust) ** 2 * model_noise
    return Spread(robust + modelled, noise, design_effect, trust)
