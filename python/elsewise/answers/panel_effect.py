"""The effect of one plan against another in a panel."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.answers.panel_contrast import Comparison, Contrast, Grouping
from elsewise.answers.results import EFFECT_COLUMNS, Effect, critical_value
from elsewise.base.arrays import Floats, Integers
from elsewise.base.progress import progress
from elsewise.base.threads import serial_blas
from elsewise.data.grid import Grid
from elsewise.data.panel import Panel
from elsewise.data.tables import new_frame, on_dask, side_by_side
from elsewise.directed.scene import DRAWS

if TYPE_CHECKING:
    from elsewise.api.panel_model import PanelModel

_SCORED_PATHS = 8192


class PanelEffect(Effect):
    """Standard errors cover the shared parameters, and the traits of the units averaged over."""

    def __init__(self, model: PanelModel, panel: Panel, contrast: Contrast) -> None:
        self.model, self.panel, self.contrast = model, panel, contrast
        self._table = panel.table
        self.outcome: Hashable = model.encoder.columns[contrast.outcome]
        groups, estimates, shared, own = self._measure("unit")
        if not len(groups):
            raise ValueError(
                f"From {model.timeline.label(contrast.start)} on the two plans differ in no row, "
                "so there is no effect to average. Change a plan, `start` or `units`."
            )
        self.estimate, self.se = float(estimates[0]), math.sqrt(shared[0] + own[0])
        self._shared_variance = shared[0]

    @cached_property
    @serial_blas
    def by_unit(self) -> Any:
        if on_dask(table := self.panel.table):
            return table.lazy_units(EFFECT_COLUMNS, attrgetter("by_unit"), self)
        with progress("Effects by unit", unit="batches"):
            parts = self.panel.grids.map(_unit_effects, self.contrast).collect()
        rows, estimates, variances = (np.concatenate(part) for part in zip(*parts, strict=True))
        variances = variances * self._scale**2 + self._shared_variance
        ids = self.panel.units.at(rows)
        return self._frame(self.model.roles.unit, ids, estimates * self._scale, variances)

    @cached_property
    def by_time(self) -> Any:
        periods, estimates, shared, own = self._measure("period")
        rows = np.zeros(self.panel.length, np.int64)
        rows[self.panel.periods] = self.panel.times.examples
        times = self.panel.times.at(rows[periods])
        return self._frame(self.model.roles.time, times, estimates, shared + own)

    @cached_property
    def by_exposure(self) -> Any:
        """The same by "exposure": the number of periods since a unit's plans first differed."""
        exposures, estimates, shared, own = self._measure("exposure")
        return self._frame("exposure", exposures, estimates, shared + own)

    def in_last_period(self) -> tuple[float, float]:
        """The estimate there, and its standard error."""
        _, estimates, shared, own = self._measure("period")
        return float(estimates[-1]), math.sqrt(shared[-1] + own[-1])

    def _quantiles(self, tail: float) -> tuple[float, float]:
        reach = self._critical_value(tail) * self.se
        return self.estimate - reach, self.estimate + reach

    @property
    def _scale(self) -> float:
        return float(self.model.encoder.scale[self.contrast.outcome])

    @property
    def _changed(self) -> list[int]:
        """Counted from the first intervention column."""
        changed = self.contrast.first.changed | self.contrast.second.changed
        return [column - self.contrast.fit.design.outcomes for column in changed]

    def _critical_value(self, tail: float) -> float:
        return critical_value(tail, self.model.uncertainty.freedom(self._changed))

    def _frame(self, name: Hashable, labels: Any, estimates: Floats, variances: Floats) -> Any:
        reach = self._critical_value(0.025) * np.sqrt(variances)
        ends = {"estimate": estimates, "lower": estimates - reach, "upper": estimates + reach}
        return new_frame(side_by_side({name: labels}, ends), self.panel.table.library)

    @serial_blas
    def _measure(self, grouping: Grouping) -> tuple[Integers, Floats, Floats, Floats]:
        """The groups that have rows; their means; and the variances from parameters and traits."""
        contrast, uncertainty = self.contrast, self.model.uncertainty
        units = self.panel.size if contrast.chosen is None else len(contrast.chosen)
        scored = min(math.ceil(_SCORED_PATHS / units), DRAWS)
        with progress("Effect", unit="batches"):
            counts, effects, moments, gradient = self.panel.grids.sum(
                _sums, contrast, grouping, scored
            )
        groups = np.flatnonzero(counts)
        if not len(groups):
            return groups, np.empty(0), np.empty(0), np.empty(0)
        counts, scale = counts[groups], self._scale / counts[groups]
        places = self.model.fit.places_in(contrast.fit.system)[uncertainty.targets]
        gradient = (gradient[places][:, groups] * scale).T
        shared = uncertainty.variance(gradient, contrast.outcome, self._changed)
        # The parameters already answer for a plain mean over the fitted units, so a unit's traits
        # add variance only as far as its weight differs from that.
        even = counts / uncertainty.units
        own = np.sum(moments[:, groups] * [even**0, -2 * even, even**2], axis=0)
        return groups, effects[groups] * scale, shared, np.maximum(own, 0) * scale**2


def _sums(
    grid: Grid, contrast: Contrast, grouping: Grouping, scored: int
) -> tuple[Floats, Floats, Floats, Floats]:
    counts, effects, variances, gradient = Comparison(grid, contrast, grouping).totals(scored)
    moments = [(variances / np.maximum(counts, 1) ** power).sum(axis=1) for power in range(3)]
    return counts.sum(axis=1), effects.sum(axis=1), np.array(moments), gradient


def _unit_effects(grid: Grid, contrast: Contrast) -> tuple[Integers, Floats, Floats]:
    """For each unit that counts: one of its rows, its mean effect and the variance of that."""
    comparison = Comparison(grid, contrast, "unit")
    (counts,), (effects,), (variances,), _ = comparison.totals(0)
    kept = counts > 0
    rows = comparison.grid.rows.max(axis=0)[kept]
    return rows, effects[kept] / counts[kept], variances[kept] / counts[kept] ** 2
