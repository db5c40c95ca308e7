"""The difference between two plans, from any engine."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from elsewise.answers.units import Labels, Units
from elsewise.base.arrays import Floats
from elsewise.base.caching import LocalCaches
from elsewise.base.intervals import tail_of
from elsewise.base.progress import progress
from elsewise.base.threads import serial_blas
from elsewise.data.contrasts import OVERALL, Averages, Contrast, Grouping, by_exposure, by_period
from elsewise.data.tables import new_frame, side_by_side

_COLUMNS = "estimate", "lower", "upper"


class Effect(LocalCaches):
    estimate: float
    se: float
    """The standard error of `estimate`."""

    def __init__(self, units: Units, contrast: Contrast) -> None:
        self.units, self.contrast = units, contrast
        self.overall = self._averages(OVERALL)
        if not len(self.overall.groups):
            raise ValueError(units.no_difference(contrast))
        self.estimate, self.se = self.overall.estimates.item(), self.overall.errors.item()

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval for the average effect."""
        lower, upper = self.overall.interval(tail_of(level))
        return lower.item(), upper.item()

    @cached_property
    def by_unit(self) -> Any:
        """Each unit's id, and its mean effect's "estimate", "lower" and "upper" (95%)."""
        return self.units.table.unit_frame(_COLUMNS, self._unit_frame)

    @cached_property
    def by_time(self) -> Any:
        """The same for each period, or for each site of a group of outcomes."""
        found = self._averages(Grouping(self.units.periods(self.contrast), by_period))
        return self._frame(self.units.period_labels(self.contrast, found.groups), _figures(found))

    def __repr__(self) -> str:
        estimate, se, lower, upper = self._printed()
        return f"Effect(estimate={estimate}, se={se}, 95% interval=({lower}, {upper}))"

    def _printed(self) -> tuple[str, ...]:
        """The estimate, standard error and ends: four digits, or more to show two of the width."""
        lower, upper = self.interval()
        size, width, digits = max(abs(lower), abs(upper)), upper - lower, 4
        if 1e-12 * size < width < math.inf:
            digits = max(digits, math.floor(math.log10(size)) - math.floor(math.log10(width)) + 2)
        estimate, *ends = (f"{value:.{digits}g}" for value in (self.estimate, lower, upper))
        return estimate, f"{self.se:.3g}", *ends

    @serial_blas
    def _averages(self, grouping: Grouping) -> Averages:
        blocks: Any = self.units.blocks
        with progress("Effect", unit="batches"):
            return self.units.engine.averages(blocks, self.contrast, grouping)

    @serial_blas
    def _unit_frame(self) -> Any:
        effects: Any = self.units.engine.unit_effects
        with progress("Effects by unit", unit="batches"):
            parts = self.units.blocks.map(effects, self.contrast, self.overall).collect()
        labels = self.units.unit_labels(np.concatenate([part.groups for part in parts]))
        return self._frame(labels, np.hstack([_figures(part) for part in parts]))

    def _frame(self, labels: Labels, figures: Floats) -> Any:
        columns = side_by_side(labels, dict(zip(_COLUMNS, figures, strict=True)))
        return new_frame(columns, self.units.table.library)


class PanelEffect(Effect):
    @cached_property
    def by_exposure(self) -> Any:
        """The same by "exposure": the number of periods since a unit's plans first differed."""
        found = self._averages(Grouping(self.units.periods(self.contrast), by_exposure))
        return self._frame({"exposure": found.groups}, _figures(found))


def _figures(found: Averages) -> Floats:
    return np.array([found.estimates, *found.interval()])
