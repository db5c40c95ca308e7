"""The units that a question is about, with the engine that answers and the labels for answers."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.base.progress import progress
from elsewise.data.blocks import Blocks
from elsewise.data.contrasts import Contrast
from elsewise.data.encoding import Encoder
from elsewise.data.engines import Engine, PanelEngine
from elsewise.data.grid import Grid
from elsewise.data.panel import Panel
from elsewise.data.roles import Role, Roles
from elsewise.data.rows import Rows
from elsewise.data.tables import Table, suggestion
from elsewise.data.timeline import Timeline

Labels: TypeAlias = dict[Hashable, Any]


@dataclass(frozen=True)
class RowUnits:
    engine: Engine[Rows]
    encoder: Encoder
    roles: Roles
    table: Table
    blocks: Blocks[Rows]

    def progress(self, description: str) -> AbstractContextManager[None]:
        return progress(description, total=self.table.rows, unit="units")

    def by_row(self, parts: Blocks[Floats]) -> Floats:
        """The engine's outcomes for each block as (..., rows, outcomes)."""
        return np.concatenate(parts.collect(), axis=-2)

    def row_labels(self) -> Labels:
        return self.table.row_labels()

    def unit_labels(self, rows: Integers) -> Labels:
        return {name: ids[rows - self.table.first_row] for name, ids in self.row_labels().items()}

    def periods(self, contrast: Contrast) -> int:
        """Sites stand for them."""
        return len(contrast.outcomes)

    def period_labels(self, contrast: Contrast, periods: Integers) -> Labels:
        names = [self.encoder.columns[contrast.outcomes[site]] for site in periods]
        return {"site": names if self.table.library == "pandas" else list(map(str, names))}

    def no_difference(self, contrast: Contrast) -> str:
        return (
            "The two plans are the same for every unit asked about, so there is no effect "
            "to average. Change a plan, or widen `units`."
        )


@dataclass(frozen=True)
class PanelUnits:
    engine: PanelEngine
    encoder: Encoder
    roles: Roles
    timeline: Timeline
    panel: Panel

    @property
    def table(self) -> Table:
        return self.panel.table

    @property
    def blocks(self) -> Blocks[Grid]:
        return self.panel.grids

    def progress(self, description: str) -> AbstractContextManager[None]:
        return progress(description, unit="batches")

    def by_row(self, parts: Blocks[Floats]) -> Floats:
        return self.panel.by_row(parts)[..., self.encoder.positions(self.roles.outcomes.names)]

    def row_labels(self) -> Labels:
        rows = np.arange(self.table.rows)
        return self.unit_labels(rows) | {self.roles.time: self.panel.times.at(rows)}

    def unit_labels(self, rows: Integers) -> Labels:
        return {self.roles.unit: self.panel.units.at(rows)}

    def periods(self, contrast: Contrast) -> int:
        return self.panel.length

    def period_labels(self, contrast: Contrast, periods: Integers) -> Labels:
        rows = np.zeros(self.panel.length, np.int64)
        rows[self.panel.periods] = self.panel.times.examples
        return {self.roles.time: self.panel.times.at(rows[periods])}

    def no_difference(self, contrast: Contrast) -> str:
        return (
            f"From {self.timeline.label(contrast.first.start)} on the two plans differ in no row, "
            "so there is no effect to average. Change a plan, `start` or `units`."
        )


Units: TypeAlias = RowUnits | PanelUnits


def decode(units: Units, parts: Blocks[Floats], *, draws: bool) -> Floats:
    """(..., rows, outcomes) in the user's units, with the table's own value in place of NaN.

    It undoes the rounding that would leave a value just off its support.
    """
    encoder, outcomes = units.encoder, units.roles.outcomes.names
    values = encoder.decode(units.by_row(parts), encoder.positions(outcomes))
    for k, variable in enumerate(map(encoder.variable, outcomes)):
        cells, held = values[..., k], np.isnan(values[..., k])
        cells[...] = variable.support.nearest(cells) if draws else variable.support.clip(cells)
        if held.any():
            np.copyto(cells, variable.numbers(units.table.cells(variable.name))[:, 0], where=held)
    return values


def outcome_columns(outcome: Hashable | None, role: Role, encoder: Encoder) -> tuple[int, ...]:
    """The model columns of the named outcome or group, or of the only one."""
    names, whole = role.names, role.variables
    if outcome is None and len(whole) > 1:
        raise ValueError(
            f"There are {len(whole)} outcomes, so pick one with `outcome=`. {suggestion('', whole)}"
        )
    if outcome is not None and outcome not in (known := role.known):
        raise ValueError(f"{outcome!r} is not an outcome. {suggestion(outcome, known)}")
    return tuple(encoder.positions(names if outcome is None else known[outcome]).tolist())
