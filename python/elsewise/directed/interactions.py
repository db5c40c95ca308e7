"""What a response in the dynamic model may vary with, as sets of derived columns.

The core draws a whole path at once, so none of them may read a state or an outcome.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from elsewise.data.grid import Grid
from elsewise.directed.columns import Source
from elsewise.directed.design import PanelDesign

_WAVES = 3
_KNOT_RANKS = 0.2, 0.45, 0.75
_MOST_COVARIATES = 8


def interaction_sets(design: PanelDesign, pilot: Grid) -> Iterator[tuple[Source, ...]]:
    """For each intervention that switches: its last value, time, each covariate, and its dose."""
    for each in (a for a in design.assignments if a.modelled and not a.absorbing):
        column, support = each.column, design.supports[each.column]
        low = support.low if support.binary else 0.0
        yield (("product", column, low, column, 1),)
        waves = range(1, min(_WAVES, design.periods // 3) + 1)
        yield tuple(("wave", column, low, wave, design.periods) for wave in waves)
        yield from ((("product", column, low, c, 0),) for c in design.covariates[:_MOST_COVARIATES])
        doses = pilot.values[column][pilot.seen[column]]
        knots = np.unique(np.quantile(doses, _KNOT_RANKS, method="inverted_cdf")).tolist()
        yield tuple(("hinge", column, knot) for knot in knots if doses.min() < knot < doses.max())


def label(source: Source, names: Sequence[Hashable]) -> str:
    kind, column, *rest = source
    if kind == "product":
        return f"{'the last ' * int(rest[2])}{names[int(rest[1])]}"
    return "time" if kind == "wave" else str(names[column])
