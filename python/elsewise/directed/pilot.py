"""A sample of units, small enough to search over orders on and to hold in one place."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid
from elsewise.directed.design import Design

_WHOLE_CELLS = 2**17
_SAMPLE_CELLS = 2**15
_LEAST_UNITS = 400


def draw_pilot(grids: Blocks[Grid], design: Design) -> Grid:
    """The whole of a small panel, or else units picked by a hash of their ids.

    The units that have a rare intervention are picked more often, and weigh less to make up.
    """
    wanted = max(_SAMPLE_CELLS / design.periods, _LEAST_UNITS)
    if design.units * design.periods <= _WHOLE_CELLS or design.units <= 2 * wanted:
        wanted = design.units
    return Grid.join(grids.sum(_pick, design, wanted))


def _pick(grid: Grid, design: Design, wanted: float) -> list[Grid]:
    usual = wanted / design.units
    chance = np.full(grid.units, usual)
    for assignment in design.assignments:
        if (raised := min(wanted / 4 / assignment.switchers, 1)) > usual:
            chance = np.maximum(chance, raised * grid.varies(assignment.column))
    picked = np.flatnonzero((grid.keys / 2.0**64 <= chance) & (grid.weights > 0))
    sample = grid.take(picked)
    return [replace(sample, weights=sample.weights * usual / chance[picked])]
