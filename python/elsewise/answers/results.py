"""The answers that every kind of model gives."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import cached_property
from numbers import Real
from operator import methodcaller
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.base.arguments import count
from elsewise.base.arrays import Floats
from elsewise.data.tables import Table, is_dask, new_frame, on_dask, side_by_side
from elsewise.report.notebook import counterfactual_html, effect_figures, effect_html, text_html

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INTERVAL_DRAWS = 1000
MOST_SAMPLED_CELLS = 2**30
EFFECT_COLUMNS = ("estimate", "lower", "upper")


class Text(str):
    """A report that shows as itself, not as a quoted string, at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return text_html(self)


class CachesLazily:
    """Dask's lazy answers carry the table that they come from, so a pickle goes without them."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not is_dask(value)}


class Counterfactual(CachesLazily, ABC):
    """The distribution of each row's outcomes under a plan, for its own unit, with fresh noise."""

    outcomes: tuple[Hashable, ...]
    """The outcome columns, in the order of the last axis of every array here."""
    _table: Table

    @cached_property
    def mean(self) -> Floats:
        """The expected outcomes: (rows, outcome columns)."""
        return self._array((), methodcaller("_means"))

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The lower and upper ends of central predictive intervals, each shaped like `mean`."""
        lower, upper = self._array((2,), methodcaller("_quantiles", tail_of(level)))
        return lower, upper

    def sample(self, draws: int, seed: int = 0) -> Floats:
        """Draws of the outcomes: (draws, rows, outcome columns)."""
        draws, seed = count("draws", draws, least=1), count("seed", seed, least=0)
        if not on_dask(self._table) and draws * self.mean.size > MOST_SAMPLED_CELLS:
            raise ValueError(
                f"{draws} draws of {self.mean.size} cells exceed the limit of {MOST_SAMPLED_CELLS} "
                "values a call. Take fewer at a time, with a new seed for each call."
            )
        return self._array((draws,), methodcaller("_sample", draws, seed))

    def to_frame(self, level: float | None = 0.95) -> Any:
        """A row for each input row: its ids, each outcome's mean, and `_lower` and `_upper` ends.

        `level=None` leaves the intervals out, which is much faster where they need sampling.
        """
        if on_dask(self._table):
            suffixes = ("lower", "upper") if level is not None and tail_of(level) else ()
            names = [n for y in self.outcomes for n in (y, *(f"{y}_{end}" for end in suffixes))]
            return self._table.lazy_rows(names, methodcaller("to_frame", level), self)
        ends = {}
        if level is not None:
            ends = dict(zip(("lower", "upper"), self.interval(level), strict=True))
        parts = [self._row_labels()]
        for position, outcome in enumerate(self.outcomes):
            parts.append({outcome: self.mean[:, position]})
            parts.append({f"{outcome}_{end}": values[:, position] for end, values in ends.items()})
        return new_frame(side_by_side(*parts), self._table.library)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        unit: Any = None,
        outcome: Hashable | None = None,
        level: float = 0.95,
    ) -> Axes:
        """One unit's observed and what-if paths: see `elsewise.plot.paths`."""
        from elsewise import plot

        return plot.paths(self, ax, unit=unit, outcome=outcome, level=level)

    def _repr_html_(self) -> str:
        return text_html(repr(self)) if on_dask(self._table) else counterfactual_html(self)

    def __repr__(self) -> str:
        return f"Counterfactual({self._table.rows} rows, {len(self.outcomes)} outcome columns)"

    def _array(self, leading: tuple[int, ...], answer: Callable[[Counterfactual], Any]) -> Any:
        """Of shape (*leading, rows, outcome columns), and lazy on Dask."""
        if on_dask(self._table):
            return self._table.lazy_array((*leading, -1, len(self.outcomes)), answer, self)
        return answer(self)

    @abstractmethod
    def _means(self) -> Floats: ...

    @abstractmethod
    def _quantiles(self, tail: float) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def _sample(self, draws: int, seed: int) -> Floats: ...

    @abstractmethod
    def _row_labels(self) -> dict[Hashable, Any]: ...


class Effect(CachesLazily, ABC):
    """The mean outcome under one plan less that under another."""

    estimate: float
    se: float
    """The standard error of `estimate`."""
    _table: Table

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval for the average effect."""
        lower, upper = self._quantiles(tail_of(level))
        return float(lower), float(upper)

    @property
    @abstractmethod
    def by_unit(self) -> Any:
        """Each unit's id, and its mean effect's "estimate", "lower" and "upper" (95%)."""

    @property
    @abstractmethod
    def by_time(self) -> Any:
        """The same for each period, or for each site of a group of outcomes."""

    def plot(self, ax: Axes | None = None) -> Axes:
        """The effect by period or site, or by unit if there is one site. See `elsewise.plot`."""
        from elsewise import plot

        return (plot.effect_by_time if len(self.by_time) > 1 else plot.unit_effects)(self, ax)

    def _repr_html_(self) -> str:
        return effect_html(self)

    def __repr__(self) -> str:
        estimate, se, lower, upper = effect_figures(self)
        return f"Effect(estimate={estimate}, se={se}, 95% interval=({lower}, {upper}))"

    @abstractmethod
    def _quantiles(self, tail: float) -> tuple[float, float]: ...


def sample_quantiles(draws: Floats, tail: float) -> tuple[Floats, Floats]:
    """Central quantiles along the first axis. They are draws, so they stay on the support."""
    lower, upper = np.quantile(draws, [tail, 1 - tail], axis=0, method="inverted_cdf")
    return lower, upper


def critical_value(tail: float, freedom: float = math.inf) -> float:
    """The point that Student's t exceeds with chance `tail`."""
    if math.isinf(freedom):
        return -NormalDist().inv_cdf(tail)
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, tail))


def tail_of(level: float) -> float:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"`level` must lie between 0 and 1, such as 0.95, but got {level!r}.")
    return (1 - float(level)) / 2
