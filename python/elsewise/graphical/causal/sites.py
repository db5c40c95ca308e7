"""Simultaneous equations for outcomes at several sites: y = yΛ + wC + (wG)L + noise.

w is all but the outcomes. C holds direct effects and spillovers, and by Λ an effect spreads. The
noise has any covariance, so Λ is seen only in how far the causes reach. wG is the mean of the
hidden factors given w, with G free (Chamberlain's device, which makes C a fixed-effects estimate),
and L is their loadings. With no Λ and no G this is least squares.

One array holds it all. Its rows are the columns of x, the constant, and the factors; its columns
are the outcomes and the factors. So G lies to the right of Λ and C, and L below them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.graphical.causal.equations import Account, Equations, separate
from elsewise.graphical.causal.moments import Moments
from elsewise.graphical.marginal.edges import Edges
from elsewise.solve.curvature import Curvature

_MOST_STEPS, _MOST_HALVINGS = 50, 10
_FLAT = 1e-11  # An eigenvalue of the information, scaled to a unit diagonal, that is only rounding.
_LARGEST_ROOT = 0.999  # Of Λ, which then multiplies an effect a thousandfold.
_UNITS_A_SITE = 10  # With so many, the noise's fitted covariance counts as much as a plain one.


def is_stable(spreading: Floats) -> bool:
    """Whether what spreads by this Λ dies away."""
    return bool(np.linalg.eigvals(spreading).real.max() < _LARGEST_ROOT)


@dataclass(frozen=True)
class System:
    """The equations at some `coefficients`. L is `basis` plus whatever the terms add to it."""

    moments: Moments
    outcomes: Integers
    groups: int
    basis: Floats
    terms: Edges
    coefficients: Floats

    def fitted(self, tolerance: float) -> System:
        """By Gauss and Newton's steps, until one gains less than `tolerance` in the deviance."""
        system = self
        for _ in range(_MOST_STEPS):
            if system.decrement < tolerance:
                break
            step, weights = system.curvature.solve(system.score), system.noise[0]
            for halvings in range(_MOST_HALVINGS):
                moved = replace(system, coefficients=system.coefficients + step / 2**halvings)
                stable = is_stable(np.eye(len(weights)) - moved.kept)
                if stable and np.vdot(weights, moved.covariance - system.covariance) < 0:
                    break
            else:
                break
            system = moved
        return system

    def with_terms(self, terms: Edges) -> System:
        """Those that are new start at zero."""
        _, here, there = np.intersect1d(terms.names, self.terms.names, True, True)
        coefficients = np.zeros(len(terms))
        coefficients[here] = self.coefficients[there]
        return replace(self, terms=terms, coefficients=coefficients)

    def leaves_factor(self) -> bool:
        """Whether the noise, apart from the factors, has an eigenvalue beyond what chance gives.

        A further confounder would show there, and spillovers that it could imitate would not.
        """
        loadings = self.array[len(self.moments.products) :, : len(self.outcomes)]
        noise = self.kept.T @ self.covariance @ self.kept
        deviations = np.sqrt(noise.diagonal())
        axes = np.linalg.svd(loadings / deviations)[2][len(loadings) :] / deviations
        values = np.linalg.eigvalsh(axes @ noise @ axes.T)
        return bool(
            values[-1] > values.mean() * (1 + math.sqrt(len(noise) / self.moments.units)) ** 2
        )

    def with_factor(self, causes: Integers) -> System:
        """Its loadings start along the outcomes' pattern that the causes explain best."""
        (rank, width), p = self.basis.shape, len(self.moments.products)
        root = np.linalg.cholesky(self.noise[0])
        misfit = (self.moments.products @ self.residuals)[causes] @ root
        direction = np.linalg.solve(root.T, np.linalg.svd(misfit, full_matrices=False)[2][0])
        terms = self.terms | separate(causes, np.array(width + rank), self.terms.names.min() - p)
        terms |= separate(np.array(p + rank), np.arange(width), terms.names.min() - width)
        basis = np.vstack([self.basis, direction @ self.kept / np.abs(direction).max()])
        return replace(self.with_terms(terms), basis=basis)

    @cached_property
    def array(self) -> Floats:
        (rank, width), p, terms = self.basis.shape, len(self.moments.products), self.terms
        array = np.zeros((p + rank, width + rank))
        array[p:, :width] = self.basis
        np.add.at(array, (terms.t, terms.u), terms.weight * self.coefficients[terms.label])
        return array

    @cached_property
    def kept(self) -> Floats:
        """I − Λ."""
        return np.eye(len(self.outcomes)) - self.array[self.outcomes, : len(self.outcomes)]

    @cached_property
    def residuals(self) -> Floats:
        """A row times this is its outcomes less their mean given the rest."""
        p, width = len(self.moments.products), len(self.outcomes)
        slopes = self.array[:p, :width] + self.array[:p, width:] @ self.array[p:, :width]
        slopes[self.outcomes] -= np.eye(width)
        return -slopes @ np.linalg.inv(self.kept)

    @cached_property
    def covariance(self) -> Floats:
        return self.residuals.T @ self.moments.products @ self.residuals

    @cached_property
    def noise(self) -> tuple[Floats, float]:
        """The precision of the residuals, and the deviance.

        A covariance with many sites to a unit would fit its own errors, so its eigenvalues are
        shrunk towards their mean, but for one for each group of outcomes.
        """
        units, deviations = self.moments.units, np.sqrt(self.covariance.diagonal())
        values, vectors = np.linalg.eigh(self.covariance / deviations / deviations[:, None])
        rest, prior = values[: max(len(values) - self.groups, 1)], _UNITS_A_SITE * len(values)
        rest += (rest.mean() - rest) * prior / (prior + units)
        vectors /= deviations[:, None]
        return vectors / values @ vectors.T, units * float(np.log(values * deviations**2).sum())

    def instruments(self, x: Floats) -> Floats:
        """Those of the array's rows, for each row of x. An outcome's is its mean given the rest."""
        p, width = len(self.moments.products), len(self.outcomes)
        found = np.hstack([x, x @ self.array[:p, width:]])
        found[:, self.outcomes] -= x @ self.residuals
        return found

    @cached_property
    def sides(self) -> tuple[Floats, Floats, Floats]:
        """Weighted residuals for the array's columns; the Grams of the instruments and of those."""
        p, width = len(self.moments.products), len(self.outcomes)
        reach = np.vstack([np.eye(width), self.array[p:, :width]]) @ np.linalg.inv(self.kept)
        weighted = self.noise[0] @ reach.T
        gram = self.instruments(self.instruments(self.moments.products).T)
        return self.residuals @ weighted, gram, reach @ weighted

    def gradient(self, terms: Edges) -> Floats:
        """Of the log-likelihood."""
        scores = self.moments.units * self.instruments(self.sides[0].T @ self.moments.products).T
        return terms.total(terms.weight * scores[terms.t, terms.u])

    def information(self, terms: Edges) -> Floats:
        *_, rows, columns = self.sides
        totals = sparse.csr_array((terms.weight, (terms.label, np.arange(len(terms.t)))))
        entries = rows[np.ix_(terms.t, terms.t)] * columns[np.ix_(terms.u, terms.u)]
        return self.moments.units * (totals @ (totals @ entries).T)

    def rough_information(self, terms: Edges) -> Floats:
        """Its diagonal, if a term's entries were unrelated."""
        *_, rows, columns = self.sides
        # The hidden field's part of an outcome's instrument is no news.
        p, y, fresh = len(self.moments.products), self.outcomes, rows.diagonal().copy()
        fresh[y] -= (rows[y, p:] @ np.linalg.pinv(rows[p:, p:]) * rows[y, p:]).sum(axis=1)
        own = terms.weight**2 * fresh[terms.t] * columns.diagonal()[terms.u]
        return self.moments.units * terms.total(own)

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature(self.information(self.terms), _FLAT)

    @cached_property
    def score(self) -> Floats:
        return self.gradient(self.terms)

    @cached_property
    def decrement(self) -> float:
        """What a further step would gain in the deviance."""
        return float(self.score @ self.curvature.solve(self.score))

    def account(self, score: float, rank: int) -> Account:
        information = self.curvature.matrix
        scale = information.diagonal().clip(_FLAT) ** -0.5
        values, vectors = np.linalg.eigh(information * scale * scale[:, None])
        vectors, flat = vectors * scale[:, None], values < _FLAT * math.sqrt(len(values))
        bread = self.moments.units * (vectors[:, ~flat] / values[~flat]) @ vectors[:, ~flat].T
        left = self.instruments(np.eye(len(self.moments.products)))
        parts = self.terms, self.coefficients, left, self.sides[0], self.terms, bread
        decrement = self.decrement / self.moments.units
        return Account(Equations(self.outcomes, *parts), score, rank, vectors[:, flat], decrement)
