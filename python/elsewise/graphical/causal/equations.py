"""Linear equations for the outcomes, y = (x, 1) B + what is hidden, and how their fit errs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.graphical.marginal.edges import Edges

NEAR = 0.1  # A Newton decrement, in squared standard errors. Only a flat valley leaves as much.


@dataclass(frozen=True)
class Equations:
    """Each of the `terms` adds its coefficient to entries (t, u) of B: from column t to outcome u.

    An entry beyond B's shape belongs to the hidden part. A row's score is a product of two of its
    linear functions, `left` and `right`, summed over each of the `pairs`. The mean score times
    `bread` is the error of the coefficients.
    """

    outcomes: Integers
    terms: Edges
    coefficients: Floats
    left: Floats
    right: Floats
    pairs: Edges
    bread: Floats

    @cached_property
    def jacobian(self) -> sparse.csr_array:
        """(entries of B, coefficients)."""
        terms, (p, width) = self.terms, (len(self.left), len(self.outcomes))
        kept = (terms.t < p) & (terms.u < width)
        places = (terms.t * width + terms.u)[kept], terms.label[kept]
        return sparse.csr_array((terms.weight[kept], places), (p * width, len(terms)))

    def slopes(self, coefficients: Floats) -> Floats:
        return (self.jacobian @ coefficients).reshape(len(self.left), -1)

    @cached_property
    def spreading(self) -> Floats:
        """(I − Λ)⁻¹, where Λ is the outcomes' own rows of B."""
        own = self.slopes(self.coefficients)[self.outcomes]
        return np.linalg.inv(np.eye(len(own)) - own).astype(float)

    def change(self, deviations: Floats | float) -> sparse.csr_array:
        """A row times this has each outcome less its causes' part, over these deviations."""
        matrix = np.eye(len(self.left) - 1)
        matrix[:, self.outcomes] -= self.slopes(self.coefficients)[:-1]
        matrix[:, self.outcomes] /= deviations
        return sparse.csr_array(matrix)

    def influence(self, gradient: Floats) -> Floats:
        """The quadratic form in a row that is its influence on gradient·coefficients."""
        pairs, shape = self.pairs, (self.left.shape[1], self.right.shape[1])
        entries = pairs.weight * (gradient @ self.bread)[pairs.label]
        return self.left @ sparse.csr_array((entries, (pairs.t, pairs.u)), shape) @ self.right.T

    def scores(self, x: Floats) -> Floats:
        """(rows, pairs), for rows that end in a 1."""
        pairs = self.pairs
        entries = pairs.label, np.arange(len(pairs.t))
        totals = sparse.csr_array((pairs.weight, entries), (len(pairs), len(pairs.t)))
        return (totals @ ((self.left.T @ x.T)[pairs.t] * (self.right.T @ x.T)[pairs.u])).T

    def mean_score(self, products: Floats) -> Floats:
        pairs = self.pairs
        return pairs.total(pairs.weight * (self.left.T @ products @ self.right)[pairs.t, pairs.u])


@dataclass(frozen=True)
class Account:
    """One account of the data, with its BIC and its count of learned hidden factors."""

    equations: Equations
    score: float
    rank: int
    null_space: Floats
    """The changes in the coefficients that leave the fit as it is, as columns."""
    decrement: float
    freed: tuple[int, ...] = ()
    """Proxies that it takes for covariates."""


def separate(t: Integers, u: Integers, first_name: int = 0) -> Edges:
    """A term for each entry."""
    t, u = (ends.ravel() for ends in np.broadcast_arrays(t, u))
    every = np.arange(len(t))
    return Edges(t, u, every, np.ones(len(t)), first_name + every)
