"""The effect of each dose of an intervention."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from elsewise.answers.effect import Effect
from elsewise.answers.fitted_panel import FittedPanel
from elsewise.data.sampling import draw_units
from elsewise.data.tables import new_frame, side_by_side

_RANKS = np.linspace(0.025, 0.975, 11)
_SAMPLE_UNITS = 2000


def dose_response(
    fitted: FittedPanel, name: Hashable, doses: Iterable[Any] | None, **question: Any
) -> Any:
    fitted.require_intervention(name)
    doses = _usual_doses(fitted, name) if doses is None else list(dict.fromkeys(doses))
    if len(doses) < 2:
        raise ValueError(f"A curve needs two different doses, but got {doses}. Name more `doses`.")
    effects = [Effect(*fitted.contrast({name: d}, {name: doses[0]}, **question)) for d in doses[1:]]
    figures = np.array([(0.0,) * 4, *((e.estimate, e.se, *e.interval()) for e in effects)])
    columns = dict(zip(("estimate", "se", "lower", "upper"), figures.T, strict=True))
    return new_frame(side_by_side({name: doses}, columns), fitted.table.library)


def _usual_doses(fitted: FittedPanel, name: Hashable) -> list[Any]:
    """Every label, or else quantiles of the doses that were given."""
    if (variable := fitted.encoder.variable(name)).labels:
        return variable.ordered_labels
    sample = draw_units(fitted.panel.grids, _SAMPLE_UNITS / fitted.engine.units)
    columns = fitted.encoder.positions([name])
    given = fitted.encoder.decode(sample.values[columns][sample.seen[columns]], columns)
    if len(levels := np.unique(given)) > len(_RANKS):
        levels = np.quantile(given, _RANKS, method="inverted_cdf")
    return np.unique(variable.support.nearest(variable.rounded(levels))).tolist()
