"""What hidden traits add to the moments of an intervention that switches.

If a trait drives both the intervention and the outcome, a surprise in period t is news of it, and
so predicts the outcome's innovations from t on. It does so along the trait's own course, times the
intervention's loading on the trait at t. A carry-over depends on the lag instead, which is what
tells the two apart. The outcome's persistence is no part of either.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from elsewise.base.arrays import Booleans, Floats
from elsewise.directed.gaussian.conditioning import Covariance

_TRAITS = 4
_ACCOUNTS = {(): 0.3, (0,): 0.3, (1,): 0.1, (0, 1): 0.15, (0, 1, 2): 0.1, (0, 1, 2, 3): 0.05}
"""The prior chance of each set of traits: a level, a slope, and the strongest other courses."""
# Prior deviations of the loadings of a standardised surprise on standardised traits.
_STEADY = 0.8, 0.25, 0.25, 0.25  # For each trait.
_DRIFT = 0.02, 0.01, 0.005  # For each half wave over the periods.
_AS_OUTCOME, _AS_OUTCOME_APART = 2.0, 0.25  # In proportion to the outcome's: on all, and on each.


@dataclass(frozen=True)
class Confounding:
    terms: Floats
    """(terms, periods, periods), for surprises of variance 1."""
    priors: Floats
    """(accounts, terms, terms)."""
    chances: Floats

    @classmethod
    def of(cls, covariance: Covariance) -> Confounding:
        courses = _courses(covariance)
        (traits, periods), innovations = courses.shape, courses @ covariance.whitener.T
        # Row t of a trait's term is the part of its course that the periods before t leave open.
        onwards = np.triu(np.repeat(innovations[:, None], periods, 1)) @ covariance.factor.T
        waves = np.cos(np.outer(range(1 + len(_DRIFT)), np.linspace(0, np.pi, periods)))
        free = onwards[:, None] * waves[:, :, None]
        # The traits' part of the outcome may itself drive the intervention, or its change may.
        spread = np.linalg.inv(innovations @ innovations.T)
        loadings = courses / np.sqrt(np.mean(np.sum(spread @ courses * courses, axis=0)))
        changes = np.diff(loadings, prepend=loadings[:, :1])
        tied = np.tensordot(spread, onwards, 1) * np.array([loadings, changes])[..., None]
        terms = np.concatenate([each.reshape(-1, periods, periods) for each in (free, tied)])
        priors = [_prior(np.isin(range(traits), chosen)) for chosen in _ACCOUNTS]
        return cls(terms, np.array(priors), np.array(list(_ACCOUNTS.values())))


def _courses(covariance: Covariance) -> Floats:
    """(traits, periods), each scaled so that a unit's whole series gives it a precision of 1."""
    periods = len(covariance.factor)
    lines = np.linspace(0, 1, periods)[:, None] ** np.arange(2)
    others = np.eye(periods) - lines @ np.linalg.pinv(lines)
    strongest = np.linalg.eigh(others @ covariance.matrix @ others)[1][:, ::-1]
    courses = np.hstack([lines, strongest]).T[: min(_TRAITS, periods)]
    return courses / np.linalg.norm(courses @ covariance.whitener.T, axis=1, keepdims=True)


def _prior(used: Booleans) -> Floats:
    deviations = np.array([(steady, *_DRIFT) for steady in _STEADY[: len(used)]])
    tied = _AS_OUTCOME**2 * np.outer(used, used) + _AS_OUTCOME_APART**2 * np.diag(used)
    tied *= used.sum() > 1  # One trait alone has the steady loading.
    return block_diag(np.diag(np.square(deviations * used[:, None]).ravel()), tied, tied)
