"""What hidden traits add to the moments of an intervention that switches.

If a trait drives both the intervention and the outcome, a surprise in period t is news of it, and
so predicts the outcome's innovations from t on. It does so along the trait's own course, times the
intervention's loading on the trait at t. A carry-over depends on the lag instead, which is what
tells the two apart. The outcome's persistence is no part of either.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.directed.gaussian.conditioning import Covariance, times
from elsewise.directed.gaussian.terms import EVERY

_TRAITS = 4
_ACCOUNTS = {(): 0.3, (0,): 0.3, (1,): 0.1, (0, 1): 0.15, (0, 1, 2): 0.1, (0, 1, 2, 3): 0.05}
"""The prior chance of each set of traits: a level, a slope, and the strongest other courses."""
# Prior deviations of the loadings of a standardised surprise on standardised traits.
_STEADY = 0.8, 0.25, 0.25, 0.25  # For each trait.
_DRIFT = 0.02, 0.01, 0.005  # For each half wave over the periods.
_AS_OUTCOME, _AS_OUTCOME_APART = 2.0, 0.25  # In proportion to the outcome's: on all, and on each.


@dataclass(frozen=True)
class Traits:
    """Terms in the surprises. Each is a course, and each intervention's loading on it by period.

    A surprise predicts only the part of a course that the unit's earlier outcomes leave open. So
    one that enters late has terms of its own, and far larger ones.
    """

    covariance: Covariance
    courses: Floats
    """(traits, periods)."""
    mixtures: Floats
    """(terms, traits): each term's course."""
    loadings: Floats
    """(interventions, terms, periods)."""
    sources: Integers
    """For each term, which of a `Sample`'s surprises it takes. The first is the plain one."""

    def apply(self, surprises: Floats, seen: Booleans, into: slice = EVERY) -> Floats:
        """(units, interventions, terms, periods), in and from some periods that hold all `seen`."""
        surprises, loadings = surprises[:, :, self.sources, into], self.loadings[..., into]
        matrix, courses = self.covariance.matrix[into, into], self.mixtures @ self.courses[:, into]
        rows, entries = surprises * loadings, seen.argmax(axis=1)
        np.cumsum(rows, axis=3, out=rows)
        for entry in (distinct := np.unique(entries)):
            units = EVERY if len(distinct) == 1 else np.flatnonzero(entries == entry)
            own = Covariance.of(matrix[entry:, entry:])
            innovations = rows[units, ..., entry:] * (courses[:, entry:] @ own.whitener.T)
            rows[units, ..., entry:] = times(innovations, own.factor.T)
        return rows

    def matrices(self) -> Floats:
        """(interventions, terms, periods, periods), in the plain surprises of an early unit."""
        count, _, periods = self.loadings.shape
        impulses = np.zeros((periods, count, 1 + self.sources.max(), periods))
        impulses[:, :, 0] = np.eye(periods)[:, None]
        return self.apply(impulses, np.ones((periods, 1), bool)).transpose(1, 2, 0, 3)

    def combined(self, coefficients: Floats) -> Traits:
        """With one term for each source and trait, from (interventions, terms) multiples."""
        terms, traits = np.nonzero(self.mixtures)
        sources, traits = np.unique([self.sources[terms], traits], axis=1)
        shares = self.mixtures.T[traits] * (self.sources == sources[:, None])
        loadings = shares @ (self.loadings * coefficients[..., None])
        mixtures = np.eye(len(self.courses))[traits]
        return Traits(self.covariance, self.courses, mixtures, loadings, sources)


@dataclass(frozen=True)
class Confounding:
    traits: Traits
    priors: Floats
    """(accounts, terms, terms)."""
    chances: Floats

    @classmethod
    def of(cls, covariance: Covariance, spreads: Floats, doses: Sequence[int] = ()) -> Confounding:
        """For surprises with these standard deviations.

        A level may decide who gets any dose, and not how much. So it also loads on the surprises of
        a dose's curve, whose places are in `doses`.
        """
        courses = _courses(covariance)
        (count, periods), innovations = courses.shape, courses @ covariance.whitener.T
        waves = np.cos(np.outer(range(1 + len(_DRIFT)), np.linspace(0, np.pi, periods)))
        # The traits' part of the outcome may itself drive the intervention, or its change may.
        spread = np.linalg.inv(innovations @ innovations.T)
        tied = courses / np.sqrt(np.mean(np.sum(spread @ courses * courses, axis=0)))
        changes, steady = np.diff(tied, prepend=tied[:, :1]), waves[[0] * len(doses)]
        loadings = np.vstack([np.tile(waves, (count, 1)), tied, changes, steady])
        own = np.eye(count).repeat(len(waves), axis=0)
        mixtures = np.vstack([own, spread, spread, own[[0] * len(doses)]])
        sources = np.array([0] * (len(mixtures) - len(doses)) + [*doses])
        traits = Traits(covariance, courses, mixtures, loadings / spreads[:, None, None], sources)
        priors = [_prior(np.isin(range(count), chosen), len(doses)) for chosen in _ACCOUNTS]
        return cls(traits, np.array(priors), np.array(list(_ACCOUNTS.values())))


def _courses(covariance: Covariance) -> Floats:
    """(traits, periods), each scaled so that a unit's whole series gives it a precision of 1."""
    periods = len(covariance.factor)
    lines = np.linspace(0, 1, periods)[:, None] ** np.arange(2)
    others = np.eye(periods) - lines @ np.linalg.pinv(lines)
    strongest = np.linalg.eigh(others @ covariance.matrix @ others)[1][:, ::-1]
    courses = np.hstack([lines, strongest]).T[: min(_TRAITS, periods)]
    return courses / np.linalg.norm(courses @ covariance.whitener.T, axis=1, keepdims=True)


def _prior(used: Booleans, doses: int) -> Floats:
    deviations = np.array([(steady, *_DRIFT) for steady in _STEADY[: len(used)]])
    tied = _AS_OUTCOME**2 * np.outer(used, used) + _AS_OUTCOME_APART**2 * np.diag(used)
    tied *= used.sum() > 1  # One trait alone has the steady loading.
    variances = np.square(deviations * used[:, None]).ravel()
    return block_diag(np.diag(variances), tied, tied, variances[0] * np.eye(doses))
