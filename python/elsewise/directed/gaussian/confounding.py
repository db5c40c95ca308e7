"""What hidden traits add to the moments of an intervention that switches.

If a trait drives both the intervention and the outcome, a surprise in period t is news of it, and
so predicts the outcome's innovations from t on. It does so along the trait's own course, times the
intervention's loading on the trait at t. A carry-over depends on the lag instead, which is what
tells the two apart. The outcome's persistence is no part of either.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from elsewise.base.arrays import TINY, Booleans, Floats, Integers
from elsewise.directed.gaussian.conditioning import Covariance, times
from elsewise.directed.gaussian.terms import EVERY

_TRAITS = _BUILDING = 4
_MOST_PERSISTENCE = 0.95
_ACCOUNTS = {
    (): 0.2,
    (0,): 0.05,
    (_BUILDING,): 0.05,
    (1,): 0.1,
    (0, 1): 0.15,
    (0, 1, 2): 0.1,
    (0, 1, 2, 3): 0.05,
}
"""The prior chance of each set of traits: a level, a slope, the strongest other courses, and a
level that is still building up.
"""
_SHOWN = {0: 0.15, _BUILDING: 0.15}
"""The same of either level alone, with about the loading that the units' pasts show."""
# Prior deviations of the loadings of a standardised surprise on standardised traits.
_STEADY = 0.8, 0.25, 0.25, 0.25  # For each trait.
_AS_SHOWN = 0.1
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
        """(units, interventions, terms, periods), `into` some periods that hold all `seen`."""
        start, matrix = into.start or 0, self.covariance.matrix[into, into]
        rows = surprises[:, :, self.sources, into] * self.loadings[..., into]
        for source in np.unique(self.sources) if start else ():
            terms, earlier = self.sources == source, surprises[:, :, source, :start].swapaxes(0, 1)
            rows[:, :, terms, 0] += (earlier @ self.loadings[:, terms, :start].mT).swapaxes(0, 1)
        np.cumsum(rows, axis=3, out=rows)
        courses = self.mixtures @ self.courses[:, into]
        for units, cells, own in by_entry(matrix, seen):
            innovations = rows[units, ..., cells] * (courses[:, cells] @ own.whitener.T)
            rows[units, ..., cells] = times(innovations, own.factor.T)
        return rows

    def shown(self) -> Floats:
        """(interventions, periods, periods): the course that each plain surprise is news of."""
        plain = self.sources == 0
        return self.loadings[:, plain].mT @ self.mixtures[plain] @ self.courses

    def combined(self, coefficients: Floats) -> Traits:
        """With one term for each source and trait, from (interventions, terms) multiples."""
        terms, traits = np.nonzero(self.mixtures)
        sources, traits = np.unique([self.sources[terms], traits], axis=1)
        shares = self.mixtures.T[traits] * (self.sources == sources[:, None])
        loadings = shares @ (self.loadings * coefficients[..., None])
        mixtures = np.eye(len(self.courses))[traits]
        return Traits(self.covariance, self.courses, mixtures, loadings, sources)


def left_open(shown: Floats, covariance: Covariance, entry: int = 0) -> Floats:
    """Of `Traits.shown` courses, over the periods from `entry`: what earlier outcomes leave."""
    cells = slice(entry, entry + len(covariance.factor))
    return np.triu(shown[..., cells] @ covariance.whitener.T, -entry) @ covariance.factor.T


def predicted(shown: Floats, surprises: Floats, matrix: Floats, seen: Booleans) -> Floats:
    """(units, periods): what traits add, by (interventions, periods, units) plain surprises."""
    added = np.zeros(seen.shape)
    for units, cells, own in by_entry(matrix, seen):
        terms = left_open(shown[:, : cells.stop], own, cells.start)
        for term, each in zip(terms, surprises, strict=False):
            added[units, cells] += each[: cells.stop, units].T @ term
    return added


def by_entry(matrix: Floats, seen: Booleans) -> Iterator[tuple[Any, slice, Covariance]]:
    """Units that are first seen together, the periods that they span, and their covariance."""
    entries = seen.argmax(axis=1)
    for entry in (distinct := np.unique(entries)):
        units = EVERY if len(distinct) == 1 else np.flatnonzero(entries == entry)
        cells = slice(entry, 1 + np.flatnonzero(seen[units].any(axis=0)).max(initial=entry))
        yield units, cells, Covariance.of(matrix[cells, cells])


@dataclass(frozen=True)
class Confounding:
    traits: Traits
    priors: Floats
    """(accounts, terms, terms)."""
    chances: Floats
    centres: Floats
    """(accounts, interventions, terms): the priors' means."""

    @classmethod
    def of(
        cls,
        covariance: Covariance,
        spreads: Floats,
        curves: Mapping[int, float],
        shown: Callable[[Floats], Floats],
    ) -> Confounding:
        """For surprises with these standard deviations. `curves` are `Inputs.confounded_curves`.

        `shown` gives the interventions' slopes on a trait, from its course.
        """
        courses = _courses(covariance)
        (count, periods), innovations = courses.shape, courses @ covariance.whitener.T
        waves = np.cos(np.outer(range(1 + len(_DRIFT)), np.linspace(0, np.pi, periods)))
        # The traits' part of the outcome may itself drive the intervention, or its change may.
        spread = np.linalg.inv(innovations @ innovations.T)
        tied = courses / np.sqrt(np.mean(np.sum(spread @ courses * courses, axis=0)))
        changes, steady = np.diff(tied, prepend=tied[:, :1]), waves[[0] * (1 + len(curves))]
        loadings = np.vstack([np.tile(waves, (count, 1)), tied, changes, steady])
        each, shared = np.eye(count + 1), np.pad(spread, ((0, 0), (0, 1)))
        free, last = each[:count].repeat(len(waves), axis=0), each[[count] + [0] * len(curves)]
        mixtures = np.vstack([free, shared, shared, last])
        sources = np.array([0] * (len(mixtures) - len(curves)) + [*curves])
        courses = np.vstack([courses, _building_level(covariance)])
        traits = Traits(covariance, courses, mixtures, loadings / spreads[:, None, None], sources)
        accounts = [*_ACCOUNTS, *((trait,) for trait in _SHOWN)]
        priors = np.array([_prior(chosen, count, curves.values()) for chosen in accounts])
        centres = np.zeros((len(accounts), len(spreads), len(loadings)))
        for k, trait in enumerate(_SHOWN, len(_ACCOUNTS)):
            term, course = (0, courses[0]) if trait == 0 else (-1 - len(curves), courses[-1])
            priors[k, term, term], centres[k, :, term] = _AS_SHOWN**2, shown(course) / spreads
        return cls(traits, priors, np.r_[*_ACCOUNTS.values(), *_SHOWN.values()], centres)


def _courses(covariance: Covariance) -> Floats:
    """(traits, periods), each scaled so that a unit's whole series gives it a precision of 1."""
    periods = len(covariance.factor)
    lines = np.linspace(0, 1, periods)[:, None] ** np.arange(2)
    others = np.eye(periods) - lines @ np.linalg.pinv(lines)
    strongest = np.linalg.eigh(others @ covariance.matrix @ others)[1][:, ::-1]
    courses = np.hstack([lines, strongest]).T[: min(_TRAITS, periods)]
    return courses / np.linalg.norm(courses @ covariance.whitener.T, axis=1, keepdims=True)


def _building_level(covariance: Covariance) -> Floats:
    """The course of a constant trait in an autoregression, from wherever the first period has it.

    In a panel that begins when its units do, the trait has yet to reach its full effect. Otherwise
    this is the level. Anderson and Hsiao's instruments give the persistence.
    """
    matrix, periods = covariance.matrix, len(covariance.factor)
    steps = np.diff(matrix, axis=1)
    now, before = np.triu(steps[:, 1:]), np.triu(steps[:, :-1])
    memory = np.clip(np.vdot(now, before) / (np.vdot(before, before) + TINY), 0, _MOST_PERSISTENCE)
    filtered = matrix[1:] - memory * matrix[:-1]
    between = np.triu(filtered[:, 1:] - memory * filtered[:, :-1], 1).sum()
    reached = (
        (1 - memory) * filtered[:, 0].sum() * (periods / 2 - 1) / between if between > 0 else 1
    )
    course = 1 + (np.clip(reached, 0, 2) - 1) * memory ** np.arange(periods)
    return course / (np.linalg.norm(covariance.whitener @ course) + TINY)


def _prior(chosen: tuple[int, ...], count: int, curves: Iterable[float]) -> Floats:
    used, building = np.isin(range(count), chosen), _BUILDING in chosen
    deviations = np.array([(steady, *_DRIFT) for steady in _STEADY[: len(used)]])
    tied = _AS_OUTCOME**2 * np.outer(used, used) + _AS_OUTCOME_APART**2 * np.diag(used)
    tied *= used.sum() > 1  # One trait alone has the steady loading.
    variances = np.square(deviations * used[:, None]).ravel()
    # Every account has the curves' terms, whose cost would otherwise count against a level.
    steady = [_STEADY[0] * building, *curves]
    return block_diag(np.diag(variances), tied, tied, np.diag(np.square(steady)))
