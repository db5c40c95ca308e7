"""What a panel's equations read of a unit, declared as data and evaluated in one place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.data.grid import Grid, from_first, lagged, total_before
from elsewise.directed.design import PanelDesign

Source: TypeAlias = tuple[str, int, *tuple[float, ...]]
"""A derived column: a kind in `DERIVED`, then the model columns that it is computed from."""


class Columns(Protocol):
    """The model's columns, as observed or under a plan. Each gives (periods, units) cells."""

    @property
    def values(self) -> Any: ...
    @property
    def carried(self) -> Any: ...
    @property
    def seen(self) -> Any: ...


class Planned(NamedTuple):
    """The `Columns` under a plan, which have no gaps left to carry a value across."""

    values: list[Floats]
    carried: list[Floats]
    seen: Any


def _period_mean(columns: Columns, design: PanelDesign, column: int) -> Floats:
    return design.period_means[column, :, None].repeat(columns.values[column].shape[1], axis=1)


def _natural(columns: Columns, design: PanelDesign, column: int) -> Floats:
    link = design.link(column)
    assert link is not None
    x = link.natural(columns.values[column])
    return np.rint(x) if design.supports[column].discrete else x


def _offset(columns: Columns, design: PanelDesign, column: int) -> Floats:
    link = design.link(column)
    assert link is not None
    if link.exposure is None:
        return np.full(columns.values[column].shape, link.level)
    return link.level + np.log(np.maximum(_natural(columns, design, link.exposure), 1e-100))


def _tenure(columns: Columns, design: PanelDesign, column: int) -> Floats:
    """The log of the number of periods since the unit's first value, this one included."""
    return np.log(from_first(columns.seen[column]).cumsum(axis=0).clip(1))


def _tenure_curve(columns: Columns, design: PanelDesign, column: int, curve: int) -> Floats:
    assert design.tenure_curves is not None
    ages = total_before(from_first(columns.seen[column]))
    return design.tenure_curves[curve].take(ages, mode="clip")


def _product(
    columns: Columns, _: PanelDesign, column: int, low: float, other: int, lag: int
) -> Floats:
    return (columns.values[column] - low) * np.nan_to_num(lagged(columns.carried[other], lag))


def _wave(
    columns: Columns, _: PanelDesign, column: int, low: float, wave: int, periods: int
) -> Floats:
    """Times a cosine over the fitted periods, which keeps its last value after them."""
    shares = np.minimum(np.arange(len(columns.values[column])) / (periods - 1), 1)
    return (columns.values[column] - low) * np.cos(np.pi * wave * shares)[:, None]


DERIVED: dict[str, Callable[..., Floats]] = {
    "value": lambda columns, _, column: columns.values[column],
    "carried": lambda columns, _, column: columns.carried[column],
    "seen": lambda columns, _, column: columns.seen[column].astype(float),
    # The core averages these as it goes: see `System.averaged`.
    "running mean": lambda columns, _, column: columns.values[column],
    "period mean": _period_mean,
    "natural": _natural,
    "positive": lambda columns, _, column: (columns.values[column] > 0).astype(float),
    "offset": _offset,
    "log tenure": _tenure,
    "tenure curve": _tenure_curve,
    "product": _product,
    "wave": _wave,
    "hinge": lambda columns, _, column, knot: np.maximum(columns.values[column] - knot, 0),
    "response": lambda columns, _, column, group, reference: (
        (columns.values[column] - reference) * columns.values[group]
    ),
}
"""Saved files name these kinds, so one may be added but none may change its meaning.

A what-if derives an outcome equation's columns again before it draws the outcomes, so only
"natural" and "positive", which the core draws, may depend on an outcome's value.
"""


def derive(source: Source, columns: Columns, design: PanelDesign) -> Floats:
    """The (periods, units) cells of a derived column."""
    kind, *arguments = source
    return DERIVED[kind](columns, design, *arguments)


@dataclass(frozen=True)
class Regressor:
    """An initial-condition regressor: one number a unit, which shifts its random effects' mean.

    With d the mean distance of the column from its period means, over the `span` periods from
    `age` after the unit's entry, it is one of these less `centre`:

    - "first": d.
    - "magnitude": √(1 + (d / scale)²).
    - "any": whether a gated column's first value there is above zero.
    - "ever": whether the column is on in the end.
    - "mean": the unit's mean of the column.
    - "initial": the column's value at entry.
    - "entry": the period of entry, over `scale`.

    The constants are no part of its identity, so that fits of different orders share it.
    """

    kind: Literal["first", "magnitude", "any", "ever", "mean", "initial", "entry"]
    column: int = -1
    age: int = 0
    span: int = field(default=1, compare=False)
    scale: float = field(default=1.0, compare=False)
    centre: float = field(default=0.0, compare=False)

    def of(self, grid: Grid, design: PanelDesign) -> Floats:
        match self.kind:
            case "first":
                values = self._distance(grid, design)
            case "magnitude":
                values = np.sqrt(1 + (self._distance(grid, design) / self.scale) ** 2)
            case "any":
                values = self._cells(grid)[0][0] > 0
            case "ever":
                values = grid.filled[self.column, -1] > 0
            case "mean":
                values = grid.unit_mean(self.column)
            case "initial":
                values = self._cells(grid)[0][0]
            case "entry":
                values = grid.origin / self.scale
        return values - self.centre

    def _cells(self, grid: Grid) -> tuple[Floats, Integers]:
        """The (span, units) values, and their periods."""
        ages = np.arange(self.age, self.age + self.span)[:, None]
        periods = np.minimum(grid.origin + ages, grid.periods - 1)
        return grid.filled[self.column].take(periods * grid.units + np.arange(grid.units)), periods

    def _distance(self, grid: Grid, design: PanelDesign) -> Floats:
        values, periods = self._cells(grid)
        return np.mean(values - design.period_means[self.column].take(periods), axis=0)
