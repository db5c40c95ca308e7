"""A sample of units, small enough to search over orders on and to hold in one place."""

from __future__ import annotations

from functools import partial

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid
from elsewise.data.sampling import draw_units
from elsewise.directed.design import PanelDesign

_WHOLE_CELLS = 2**17
_SAMPLE_CELLS = 2**15
_LEAST_UNITS = 400


def draw_pilot(grids: Blocks[Grid], design: PanelDesign, filled: float = 1.0) -> Grid:
    """The whole of a small panel, or else units picked by a hash of their ids.

    The units that have a rare intervention are picked more often, and weigh less to make up. If
    only a share of the cells is `filled`, more units are needed for each period to have enough.
    """
    wanted = max(_SAMPLE_CELLS / design.periods, _LEAST_UNITS / filled)
    if design.units * design.periods <= _WHOLE_CELLS or design.units <= 2 * wanted:
        wanted = design.units
    return draw_units(grids, wanted / design.units, partial(_chances, design=design, wanted=wanted))


def _chances(grid: Grid, design: PanelDesign, wanted: float) -> Floats:
    """Enough for each intervention's switchers to fill a quarter of the sample."""
    chances = np.zeros(grid.units)
    for assignment in design.assignments:
        if 4 * assignment.switchers < design.units:
            raised = wanted / 4 / assignment.switchers
            chances = np.maximum(chances, raised * grid.varies(assignment.column))
    return chances
