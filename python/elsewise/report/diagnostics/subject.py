"""All that the checks need of a model.

Arrays are (sites, units), in the user's units, and NaN where there is no value. A panel's sites are
its periods. Units stand in the order of their keys, so no check depends on the order of the rows.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy.special import chdtrc

from elsewise.answers.effect import Effect
from elsewise.answers.plans import GivenPlan
from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.data.tables import Table
from elsewise.data.variables import Variable
from elsewise.report.diagnostics.check import Figure, Inapplicable, Z

Answer = TypeVar("Answer")
DRAWS = 199
FOLDS = 5
_ENOUGH_HELD_CELLS = 500
_MOST_HELD_UNITS = 2000
_REDUNDANT = 1e-8


@dataclass(frozen=True)
class Cells:
    """The outcome and the intervention that the effect is about."""

    outcome: Floats
    intervention: Floats
    covariates: list[Floats]
    """The other interventions too."""
    plans: tuple[Floats, Floats]
    """The intervention under each plan."""
    asked: Booleans
    """Where the plans differ, for the units and periods that the effect averages."""
    other_labels: Mapping[int, tuple[Floats, Floats]]
    """Of a category: each one's place in `covariates`, and its values under each plan."""
    base: int | None = None
    """The place of the label that the intervention is set against, unless that is the first."""

    def against_traded_label(self) -> Cells:
        """The label that the plans trade most for swaps with the first, which has no column.

        A slope on the intervention then compares the two labels that the plans do.
        """
        first_label = [
            1 - own - sum(other[k] for other in self.other_labels.values())
            for k, own in enumerate(self.plans)
        ]
        change = (self.plans[0] - self.plans[1])[self.asked]
        options = [(None, first_label), *self.other_labels.items()]
        traded = {k: np.nansum(change * (a - b)[self.asked]) for k, (a, b) in options}
        if (base := min(traded, key=traded.__getitem__)) is None:
            return self
        covariates = self.covariates.copy()
        covariates[base] = 1 - self.intervention - sum(covariates[k] for k in self.other_labels)
        labels = {**self.other_labels, base: (first_label[0], first_label[1])}
        return replace(self, covariates=covariates, other_labels=labels, base=base)

    @cached_property
    def levels(self) -> Floats:
        """The distinct values of the intervention."""
        return np.unique(self.intervention[np.isfinite(self.intervention)])


@dataclass(frozen=True)
class Hidden:
    """At one draw of each unit's field or random effects from their posterior.

    If the model is right, such a draw has the same joint distribution with the data as the truth.
    """

    outcome: Floats
    """What they add to the outcome's conditional mean."""
    intervention: Floats
    """What they add to the intervention, on any scale; zero if it has no conditional."""
    noise: Floats
    """The outcome less its conditional mean."""
    history: list[Floats]
    """What else the model adjusts for, apart from the covariates."""
    immediate: float
    """What one unit of the intervention adds to the outcome at the same site."""


@dataclass(frozen=True)
class Moments:
    """Quantities that are zero if the model is right: `scores` summed over units, over `scales`."""

    labels: list[str]
    scores: Floats
    """(quantities, units)."""
    scales: Floats
    shuffled: Floats | None = None
    """(shuffles, quantities): the sums with interventions dealt out to units at random."""

    @cached_property
    def covariance(self) -> Floats:
        """Of the sums. Scores are not centred, which keeps a test honest with few units."""
        if self.shuffled is None:
            return self.scores @ self.scores.T
        return self.shuffled.T @ self.shuffled / len(self.shuffled)

    @property
    def estimates(self) -> Floats:
        return self.scores.sum(axis=1) / self.scales

    @property
    def errors(self) -> Floats:
        return np.sqrt(self.covariance.diagonal()) / self.scales

    def p_value(self, tested: slice) -> float:
        """Of Wald's statistic: by its rank among the shuffles if there are any, or else by χ²."""
        covariance = self.covariance[tested, tested]
        scale = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
        variances, axes = np.linalg.eigh(covariance / scale / scale[:, None])
        kept = variances > _REDUNDANT
        whiten = axes[:, kept] / np.sqrt(variances[kept]) / scale[:, None]
        statistic = np.square(self.scores[tested].sum(axis=1) @ whiten).sum()
        if self.shuffled is None:
            return float(chdtrc(kept.sum(), statistic))
        others = np.square(self.shuffled[:, tested] @ whiten).sum(axis=1)
        return float((1 + (others >= statistic * (1 - 1e-9)).sum()) / (1 + len(others)))


@dataclass(frozen=True)
class PlaceboEstimates:
    """Effects that cannot exist. The `untested` can, under feedback, and are only shown."""

    effects: tuple[Figure, ...]
    untested: tuple[Figure, ...]
    p_value: float
    where: str
    """Ends the sentence "No effect is found"."""
    remark: str = ""
    excuse: str = ""
    """Why the estimate may stand even if they are found."""

    @classmethod
    def of(
        cls, moments: Moments, where: str, untested: int = 0, remark: str = ""
    ) -> PlaceboEstimates:
        """The first `untested` of the moments are only shown."""
        tested = slice(untested, None)
        if not moments.covariance[tested, tested].any():
            raise Inapplicable(
                "A placebo needs distant sites, proxies, or covariates that vary among the "
                "untreated."
            )
        figures = tuple(map(Figure.around, moments.labels, moments.estimates, Z * moments.errors))
        return cls(figures[tested], figures[:untested], moments.p_value(tested), where, remark)


@dataclass(frozen=True)
class HeldOut:
    """Outcomes that a refit did not see, and its predictions of them."""

    observed: Floats
    predicted: Floats
    below: Floats
    """How many of `DRAWS` predictive draws fell below the outcome."""
    tied: Floats
    baselines: Mapping[str, Floats]


@dataclass(frozen=True)
class GapPaths:
    """Outcomes less their predictions: of the one unit that adopts, and then of each donor."""

    values: Floats
    adoption: int
    ids: dict[Hashable, Any]
    """The unit and time of each cell that is not NaN, unit by unit."""
    times: list[Any]


class Subject(ABC):
    """Any member may raise `Inapplicable`, but an effect that the caller described must exist."""

    prediction: str
    """What is held out, and what it is predicted from."""

    def __init__(
        self,
        table: Table,
        first: GivenPlan | None,
        second: GivenPlan,
        outcome: Hashable,
        *,
        described: bool,
    ) -> None:
        table.require_in_memory("diagnose()")
        if first is None and not (isinstance(second, str) and second == "observed"):
            raise ValueError("A second plan needs a first. Give both, as you would to `effect`.")
        self.library, self.outcome_name = table.library, outcome
        self._given = None if first is None else (first, second)
        self._described = described or first is not None
        if self._described:
            _ = self.effect

    @cached_property
    def plans(self) -> tuple[GivenPlan, GivenPlan]:
        return self._given or self._unless_refused(self._usual_plans)

    @cached_property
    def effect(self) -> Effect:
        return self._unless_refused(self._measure)

    @property
    def question(self) -> str:
        """The effect under test, in words."""
        return f"{named(self.outcome_name)} of {' against '.join(map(_in_words, self.plans))}"

    def _unless_refused(self, answer: Callable[[], Answer]) -> Answer:
        try:
            return answer()
        except ValueError as refusal:
            if self._described:
                raise
            reason = str(refusal).split(". ")[0].removesuffix(".")
            raise Inapplicable(f"There is no effect to check. {reason}.") from None

    @abstractmethod
    def _usual_plans(self) -> tuple[GivenPlan, GivenPlan]: ...

    @abstractmethod
    def _measure(self) -> Effect: ...

    @property
    @abstractmethod
    def cells(self) -> Cells: ...

    @property
    @abstractmethod
    def hidden(self) -> Hidden: ...

    @abstractmethod
    def unit_labels(self, units: Integers) -> tuple[dict[Hashable, Any], Integers]:
        """The ids of some units in the table's order, and the order that puts `units` so."""

    @abstractmethod
    def placebo_estimates(self) -> PlaceboEstimates: ...

    @abstractmethod
    def held_out(self) -> list[HeldOut]:
        """One for each refit."""

    @abstractmethod
    def correlations(self) -> tuple[Moments, int]:
        """Of residuals with what they should be independent of; and how many were looked at."""

    @abstractmethod
    def unadjusted(self) -> Figure:
        """The effect on the assumption that nothing is hidden."""

    @abstractmethod
    def second_opinions(self) -> list[Figure]:
        """The effect by the usual estimators for the design, the best suited first."""

    @abstractmethod
    def run(self) -> tuple[str, str, float, int]:
        """How the solver ended, how outcomes are drawn, and a chain's relaxation and burn-in."""

    def gaps(self) -> GapPaths:
        raise Inapplicable("Placebo gaps need a panel in which one unit adopts an intervention.")


def folds(units: int, cells_a_unit: int) -> Iterator[Booleans]:
    """Masks of the units to hold out: as many folds as it takes to have enough cells."""
    stride = max(FOLDS, units // _MOST_HELD_UNITS)
    wanted = -(-_ENOUGH_HELD_CELLS * stride // (units * cells_a_unit))
    for fold in range(min(wanted, FOLDS, units)):
        yield np.arange(units) % stride == fold


def named(name: Hashable) -> str:
    """An array's columns have only numbers, which would read as values."""
    return f"column {name}" if isinstance(name, int) else str(name)


def _in_words(plan: Any) -> str:
    if not isinstance(plan, Mapping):
        return "what was observed"
    shown = [
        f"{named(name)} = {'a rule' if callable(value) else '...' if np.ndim(value) else value}"
        for name, value in plan.items()
    ]
    return ", ".join(shown[:3]) + (", ..." if len(shown) > 3 else "")


def usual_values(variable: Variable) -> tuple[Any, Any]:
    """Two values to compare when the caller names none: the ends, or a standard deviation apart."""
    if variable.one_hot:
        return variable.labels[1], variable.labels[0]
    if variable.labels:
        return variable.labels[np.argmax(variable.codes)], variable.labels[
            np.argmin(variable.codes)
        ]
    values = np.array([np.inf, -np.inf])
    if not variable.support.discrete:
        digits = 1 - math.floor(math.log10(variable.deviations[0]))
        values = np.round(
            variable.means[0] + np.array([0.5, -0.5]) * variable.deviations[0], digits
        )
    high, low = (int(v) if v.is_integer() else v for v in variable.support.nearest(values).tolist())
    return high, low
