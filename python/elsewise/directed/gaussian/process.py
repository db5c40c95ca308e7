"""The fitted untreated process, with all that answers need besides its mean and covariance."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elsewise.base.arrays import TINY, Booleans, Floats
from elsewise.base.caching import cached_property
from elsewise.data.blocks import Blocks
from elsewise.directed.fit import bridge_periods
from elsewise.directed.gaussian.baseline import Baseline, Sums, baseline_sums, inverse_information
from elsewise.directed.gaussian.conditioning import Covariance
from elsewise.directed.gaussian.influences import Influences, rescaled
from elsewise.directed.gaussian.prior import kernels, noise_shares
from elsewise.directed.gaussian.scales import (
    LEAST_LEFT,
    Scales,
    innovation_squares,
    log_variance_moments,
)
from elsewise.directed.gaussian.series import Covariates, Series, by_outcome
from elsewise.solve.variance import (
    ClusterSums,
    cluster_freedom,
    cluster_products,
    influence_products,
    sandwich,
)


@dataclass(frozen=True)
class Process:
    covariates: Covariates
    baseline: Baseline
    units: float
    known: Booleans
    """(outcomes, fitted periods): whether any untreated outcome was seen."""
    fixed_covariance: Floats
    """Of the period effects, then the slopes."""
    course_covariance: Floats
    """The covariates' courses have this times the period effects' covariance."""
    unit_scales: Scales
    concentration: Floats
    """Of each fitted cell: the sum of the squared shares of the units that are seen in it."""
    clusters: ClusterSums | None
    """Each cluster's influence on the fixed effects, and then its share of each fitted cell."""

    @classmethod
    def of(
        cls,
        covariates: Covariates,
        baseline: Baseline,
        series: Blocks[Series],
        compact: Blocks[Series],
    ) -> Process:
        """`compact` holds the same series, compressed."""
        sums = Sums(*compact.sum(baseline_sums, baseline))
        products, (counts, squares), logs, *clustered = series.sum(_closing_sums, baseline)
        known = by_outcome(counts[None] > 0, baseline.outcomes)[..., 0]
        bread = inverse_information(sums.information)
        concentration = squares / np.maximum(counts, TINY) ** 2
        # A period with few units leaves their residuals small, so the model's variance is a floor.
        robust = sandwich(products, sums.units, bread=bread)
        lacking = (1 - robust.diagonal() / np.maximum(bread.diagonal(), TINY)).clip(0)
        lacking[: len(counts)] *= np.where(counts > 0, concentration, 1)
        lacking[len(counts) :] /= sums.units
        courses = np.linalg.inv(sums.constant_products + np.diag(baseline.penalties)) * sums.units
        clusters = None
        for each in clustered:
            scores, cells = np.split(each.totals, [len(bread)], axis=1)
            shares = cells / np.maximum(counts, TINY)
            clusters = replace(each, totals=np.hstack([scores @ bread, shares]))
        return cls(
            covariates,
            _bridged(baseline, known),
            sums.units,
            known,
            robust + rescaled(bread, lacking),
            courses,
            Scales.of(logs),
            concentration,
            clusters,
        )

    @property
    def inflation(self) -> float:
        return self.baseline.prior.inflation(self.units, self.known.size)

    def over(self, periods: int) -> Process:
        """For a table that runs past the fitted periods, where the prior carries Σ on."""
        old, (outcomes, fitted) = self.baseline, self.known.shape
        if periods == old.periods:
            return self
        past = slice(old.periods * outcomes)
        factor = Covariance.of(old.prior.centre(kernels(fitted, periods))).factor
        forecast = factor[:, past] @ Covariance(factor[past, past]).whitener
        factor[:, past] = forecast @ old.covariance.factor
        new = replace(old, courses=old.courses @ forecast.T, covariance=Covariance(np.tril(factor)))
        return replace(self, baseline=_bridged(new, self.known))

    def scales(self, series: Series, innovations: Floats, lost: int = 0) -> tuple[Floats, Floats]:
        """(outcomes, units): each unit's multiple of Σ, and the degrees of freedom behind it.

        The innovations may have `lost` some of those, to effects that are free for each unit.
        """
        squares, counts = innovation_squares(series, innovations, self.baseline)
        return self.unit_scales.posterior(squares, (counts - lost).clip(0))

    def influences(self, periods: Floats, slopes: Floats) -> Influences:
        """The fitted units', on quantities with these (quantities, ...) gradients."""
        fitted = self.known.size
        gradient = np.hstack([periods[:, :fitted], slopes.reshape(len(periods), -1)])
        gradient *= np.sqrt(self.inflation)
        # A unit's share is its share of each period's mean innovation, by how much that matters.
        parts = np.square(gradient[:, :fitted] @ self.baseline.covariance.factor[:fitted, :fitted])
        parts *= self.concentration
        parts /= np.maximum(parts.sum(axis=1, keepdims=True), TINY)
        clusters = self.clusters
        if clusters:
            influences, shares = np.split(clusters.totals, [gradient.shape[1]], axis=1)
            totals = np.hstack([influences @ gradient.T, shares @ parts.T])
            clusters = replace(clusters, totals=totals)
        products = gradient @ self.fixed_covariance @ gradient.T
        return Influences(products, parts @ self.concentration, clusters)

    def course_variance(self, courses: Floats) -> Floats:
        """The covariance of quantities with (quantities, covariates, cells) gradients in those."""
        fitted, count = self.known.size, len(courses)
        courses = courses[..., :fitted]
        spread = self.course_covariance @ courses @ self.fixed_covariance[:fitted, :fitted]
        return self.inflation * spread.reshape(count, -1) @ courses.reshape(count, -1).T

    def slope_errors(self) -> tuple[Floats, float]:
        """The (covariates, outcomes) slopes' variances, and their degrees of freedom."""
        fitted, shape = self.known.size, self.baseline.slopes.shape
        covariance, freedom = self.fixed_covariance[fitted:, fitted:], self.units - 1
        if self.clusters:
            influences, shares = np.split(self.clusters.totals[:, fitted:], [len(covariance)], 1)
            leverage = shares.sum(axis=1) / shares.sum()
            covariance = cluster_products(influences, leverage)
            freedom = float(cluster_freedom(leverage))
        return self.inflation * covariance.diagonal().reshape(shape), freedom

    @cached_property
    def lasting(self) -> Floats:
        """The part of Σ that is due to units' random effects: what exceeds the prior's noise."""
        baseline = self.baseline
        bases = kernels(self.known.shape[1], baseline.periods)
        noise = Covariance.of(baseline.prior.centre(bases, noise_shares(bases)))
        # Whitening by Σ keeps every eigenvalue in range, however faint the noise.
        shares, axes = np.linalg.eigh(baseline.covariance.whiten(noise.matrix))
        root = baseline.covariance.factor @ axes * np.sqrt((1 - shares).clip(0, 1 - 1e-6))
        return root @ root.T

    def level(self, innovations: Floats, outcome: int) -> Floats:
        """Each unit's expected mean of an outcome's residuals, in their standard deviations."""
        own = slice(outcome, self.known.size, self.baseline.outcomes)
        with_mean = self.baseline.covariance.matrix[:, own].sum(axis=1)
        return (
            innovations
            @ (self.baseline.covariance.whitener @ with_mean)
            / np.sqrt(with_mean[own].sum())
        )


def _bridged(baseline: Baseline, known: Booleans) -> Baseline:
    courses = baseline.courses.copy()
    for outcome, periods in enumerate(known):
        bridge_periods(courses[0, outcome :: len(known)], np.flatnonzero(periods))
    return replace(baseline, courses=courses)


def _closing_sums(series: Series, baseline: Baseline) -> tuple[Any, ...]:
    """The scores' products; each cell's weights and their squares; the moments of the
    units' log variances; and with clusters, their scores and their weights in each cell.
    """
    innovations, weights, seen = baseline.innovations(series), series.weights, series.patterns.seen
    scores = innovations @ baseline.covariance.whitener * seen
    slopes = series.varying @ scores.reshape(len(scores), baseline.periods, baseline.outcomes)
    slopes /= np.sqrt((1 - series.leverage(baseline.outcomes)).clip(LEAST_LEFT)).T[:, None]
    fixed = np.hstack([scores, slopes.reshape(len(scores), -1)])
    sums = (
        influence_products(fixed, weights),
        np.array([weights, weights**2]) @ seen,
        log_variance_moments(*innovation_squares(series, innovations, baseline), weights),
    )
    if series.clusters is None:
        return sums
    return *sums, ClusterSums.of(series.clusters, np.hstack([fixed, seen]) * weights[:, None])
