"""Outcomes under a plan, from any engine."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from elsewise.answers.own_noise import OwnNoise
from elsewise.answers.units import Units, decode
from elsewise.base.arguments import count
from elsewise.base.arrays import Floats
from elsewise.base.caching import LocalCaches, cached_property
from elsewise.base.intervals import tail_of
from elsewise.base.threads import serial_blas
from elsewise.data.plans import Plan
from elsewise.data.tables import new_frame, side_by_side

MOST_SAMPLED_CELLS = 2**30
_ENDS = "lower", "upper"


class Counterfactual(LocalCaches):
    def __init__(self, units: Units, plan: Plan, predictor: Any = None) -> None:
        self.units, self.plan = units, plan
        self.predictor: Any = predictor or (
            OwnNoise.of(units, plan) if plan.own_noise else units.engine
        )

    @property
    def outcomes(self) -> tuple[Hashable, ...]:
        """The outcome columns, in the order of the last axis of every array here."""
        return self.units.roles.outcomes.names

    @cached_property
    def mean(self) -> Floats:
        """The expected outcomes: (rows, outcome columns)."""
        return self._array((), "Counterfactual", self.predictor.means)

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The lower and upper ends of central predictive intervals, each shaped like `mean`."""
        lower, upper = self._array((2,), "Intervals", self.predictor.quantiles, tail_of(level))
        return lower, upper

    def sample(self, draws: int, seed: int = 0) -> Floats:
        """Draws of the outcomes: (draws, rows, outcome columns)."""
        draws, seed = count("draws", draws, least=1), count("seed", seed, least=0)
        return self._array((draws,), "Sampling", self.predictor.draws, draws, seed)

    def to_frame(self, level: float | None = 0.95) -> Any:
        """A row for each input row: its ids, each outcome's mean, and `_lower` and `_upper` ends.

        `level=None` leaves the intervals out, which is much faster where they need sampling.
        """
        ends = _ENDS if level is not None and tail_of(level) else ()
        names = [name for y in self.outcomes for name in (y, *(f"{y}_{end}" for end in ends))]
        if self.units.until is None:
            return self.units.table.row_frame(names, self._frame, names, level)
        types = dict.fromkeys(names, float)
        return self.units.table.unit_frame(types, self._frame, names, level, by_period=True)

    def __repr__(self) -> str:
        return f"Counterfactual({self._rows} rows, {len(self.outcomes)} outcome columns)"

    @cached_property
    def _rows(self) -> int:
        blocks, until = self.units.blocks, self.units.until
        return self.units.table.rows if until is None else blocks.sum(_count_rows, until)

    def _frame(self, names: list[Hashable], level: float | None) -> Any:
        arrays = [self.mean, *(() if level is None else self.interval(level))]
        columns = (array[:, k] for k in range(len(self.outcomes)) for array in arrays)
        named = ({name: column} for name, column in zip(names, columns, strict=True))
        return new_frame(side_by_side(self.units.row_labels(), *named), self.units.table.library)

    def _array(self, leading: tuple[int, ...], *arguments: Any) -> Any:
        if self.units.until is not None:
            self.units.table.require_in_memory("With `until`, an array in place of `to_frame()`")
        shape = *leading, -1, len(self.outcomes)
        return self.units.table.row_array(shape, self._compute, leading, *arguments)

    @serial_blas
    def _compute(
        self, leading: tuple[int, ...], title: str, answer: Callable[..., Floats], *args: Any
    ) -> Floats:
        cells = self._rows * len(self.outcomes)
        if leading and leading[0] * cells > MOST_SAMPLED_CELLS:
            raise ValueError(
                f"{leading[0]} draws of {cells} cells exceed the limit of {MOST_SAMPLED_CELLS} "
                "values a call. Take fewer at a time, with a new seed for each call."
            )
        with self.units.progress(title):
            parts = self.units.blocks.map(answer, self.plan, *args)
        return decode(self.units, parts, draws=bool(leading))


def _count_rows(grid: Any, until: int) -> int:
    return int((grid.rows[: until + 1] >= 0).sum())
