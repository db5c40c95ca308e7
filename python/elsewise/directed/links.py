"""The grid that equations read: counts and amounts as logs, and no outcome after an event."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.data.blocks import Blocks
from elsewise.data.encoding import Encoder
from elsewise.data.grid import Grid, from_first, lagged
from elsewise.spec.families import Family, Logged

_LEAST_SHIFT = 1e-6  # Of a small amount.
_RARE = 0.05  # Of the units.
_ROUNDING = 1e-9  # In logs.


@dataclass(frozen=True)
class Link:
    """A column of natural values x reads as (log(x + shift) − centre) / scale, as a lag too."""

    column: int
    shift: float
    centre: float
    scale: float
    level: float
    """A typical log mean for each unit of exposure, which the linear predictor starts from."""
    exposure: int | None
    gated: bool
    """Whether its zeros have an equation of their own. If so, only they read below zero."""
    rare_zeros: bool = False
    """Whether too few units have a zero before an event for each to have its own chance of one."""

    def read(self, x: Floats) -> Floats:
        return (np.log(x + self.shift) - self.centre) / self.scale

    def natural(self, cells: Floats) -> Floats:
        x = np.exp(cells * self.scale + self.centre) - self.shift
        return np.where(x <= _ROUNDING * self.shift, 0.0, x)


def learn_links(grids: Blocks[Grid], encoder: Encoder) -> tuple[Link, ...]:
    logged = {c: each for c, each in enumerate(encoder.supports) if isinstance(each, Logged)}
    links: dict[int, Link] = {}
    for column, support in reversed(logged.items()):  # An exposure comes after its count.
        if support.discrete:
            shift, gated = 1.0, False
        else:  # A zero lies just below the amounts, and the further below the rarer zeros are.
            zeros, centre, scale = _log_moments(grids, column, support, 0.0)
            shift, gated = max(zeros, _LEAST_SHIFT) * np.exp(centre - 2 * scale), zeros > 0
        _, centre, scale = _log_moments(grids, column, support, shift)
        level, exposure = _log_moments(grids, column, support, 0.0)[1], None
        if support.exposure is not None:
            exposure = int(encoder.positions([support.exposure])[0])
            level -= links[exposure].level
        centre = np.log(shift) + _ROUNDING if gated else centre
        rare = gated and _has_rare_zeros(grids, encoder, column)
        links[column] = Link(
            column, float(shift), float(centre), scale or 1.0, level, exposure, gated, rare
        )
    return tuple(reversed(links.values()))


def _has_rare_zeros(grids: Blocks[Grid], encoder: Encoder, column: int) -> bool:
    some, units = grids.sum(_units_with_zeros, encoder.supports, column)
    return bool(some < _RARE * units)


def _units_with_zeros(grid: Grid, supports: Sequence[Family], column: int) -> Floats:
    """Before any event; and all the units."""
    events, support = [c for c, each in enumerate(supports) if each.terminal], supports[column]
    assert isinstance(support, Logged)
    over = from_first(np.logical_or.reduce(grid.values[events] > 0))
    zeros = (support.natural(grid.values[column]) == 0) & ~over
    return np.array([zeros.any(axis=0) @ grid.weights, grid.weights.sum()])


def _log_moments(
    grids: Blocks[Grid], column: int, support: Logged, shift: float
) -> tuple[float, float, float]:
    """The share of zeros in x + shift, and the mean and deviation of the logs of the rest."""
    seen, count, total, squares = grids.sum(_log_sums, column, support, shift).tolist()
    mean = total / max(count, 1e-300)
    return 1 - count / seen, mean, max(squares / max(count, 1e-300) - mean**2, 0) ** 0.5


def _log_sums(grid: Grid, column: int, support: Logged, shift: float) -> Floats:
    x = support.natural(grid.values[column]) + shift
    logs = np.log(np.where(x > 0, x, 1))
    return np.array([cells.sum(axis=0) for cells in (x >= 0, x > 0, logs, logs**2)]) @ grid.weights


def linked(grid: Grid, supports: Sequence[Family], links: Sequence[Link]) -> Grid:
    events = [column for column, support in enumerate(supports) if support.terminal]
    if not (links or events):
        return grid
    values = grid.values.copy()
    for link in links:
        support = supports[link.column]
        assert isinstance(support, Logged)
        values[link.column] = link.read(support.natural(values[link.column]))
    values[: grid.outcomes, ended(grid, events)] = np.nan
    return replace(grid, values=values)


def ended(grid: Grid, events: Sequence[int]) -> Booleans:
    """(periods, units): the periods after a unit's first event."""
    return lagged(from_first(np.logical_or.reduce(grid.values[list(events)] > 0)), 1)
