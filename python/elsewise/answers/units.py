"""The units that a question is about, with the engine that answers and the labels for answers."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.base.progress import progress
from elsewise.data.blocks import Blocks, add
from elsewise.data.contrasts import OVERALL, Contrast, Grouping
from elsewise.data.encoding import Encoder
from elsewise.data.engines import Engine, PanelEngine
from elsewise.data.grid import Grid
from elsewise.data.panel import Panel
from elsewise.data.roles import Role, Roles
from elsewise.data.rows import Rows
from elsewise.data.tables import Table, new_frame, side_by_side, suggestion
from elsewise.data.timeline import Timeline

Labels: TypeAlias = dict[Hashable, Any]
Groupings: TypeAlias = Iterator[tuple[range, Contrast, Grouping]]
"""Questions that each answer for a range of a column's labels, in their first groups."""
Tally: TypeAlias = tuple[float, Floats, Floats, Floats]
"""Encoded sums over rows: of 1, the outcomes, and each column's net and gross change."""
_MOST_AT_ONCE = 64  # An engine holds a sum for each group and unit.


@dataclass(frozen=True)
class RowUnits:
    engine: Engine[Rows]
    encoder: Encoder
    roles: Roles
    table: Table
    blocks: Blocks[Rows]
    mean_weight: float = 1.0
    """What the sampling weights in `blocks` have been divided by."""
    until = None

    @property
    def modelled(self) -> Integers:
        """The model columns that the engine's predictions hold."""
        return self.encoder.positions(self.roles.outcomes.names)

    def progress(self, description: str) -> AbstractContextManager[None]:
        return progress(description, total=self.table.rows, unit="units")

    def by_row(self, parts: Blocks[Floats]) -> Floats:
        """The engine's outcomes for each block as (..., rows, outcomes)."""
        return np.concatenate(parts.collect(), axis=-2)

    def origins(self) -> Integers:
        """For each row of an answer, the table's row that it is."""
        spans = [np.arange(len(rows)) + rows.first_row for rows in self.blocks.collect()]
        return np.concatenate(spans) - self.table.first_row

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

    def groupings(self, contrast: Contrast, places: Any, labels: int) -> Groupings:
        for place in range(labels):
            chosen = self.table.keep(_with_label, self.table, places, place, contrast.chosen)
            yield range(place, place + 1), replace(contrast, chosen=chosen), OVERALL

    def tally(self, rows: Rows, contrast: Contrast) -> Tally:
        outcomes = list(contrast.outcomes)
        sums: Any = 0.0, np.zeros(len(outcomes)), *np.zeros((2, rows.x.shape[1]))
        for _, piece, first, second in contrast.among(rows):
            parts = piece.x[:, outcomes], first - second, np.abs(first - second)
            weights = piece.sampling_weights
            sums = add(sums, (weights.sum(), *(weights @ part for part in parts)))
        return sums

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
    until: int | None = None
    """The period that the grids are rolled to. Answers then have a row for each unit and period."""

    @property
    def table(self) -> Table:
        return self.panel.table

    @property
    def mean_weight(self) -> float:
        return self.panel.mean_weight

    @property
    def blocks(self) -> Blocks[Grid]:
        return self.panel.grids

    @property
    def modelled(self) -> Integers:
        return np.arange(len(self.roles.modelled))

    def progress(self, description: str) -> AbstractContextManager[None]:
        return progress(description, unit="batches")

    def by_row(self, parts: Blocks[Floats]) -> Floats:
        outcomes = self.encoder.positions(self.roles.outcomes.names)
        if self.until is None:
            return self.panel.by_row(parts)[..., outcomes]
        pairs = zip(self.blocks.collect(), parts.collect(), strict=True)
        found = [cells[..., *self._rolled(grid)] for grid, cells in pairs]
        return np.concatenate(found, axis=-1).swapaxes(-1, -2)[..., outcomes]

    def rolled_to(self, last: int) -> PanelUnits:
        grids, length = self.blocks.map(Grid.rolled_to, last), max(self.panel.length, last + 1)
        return replace(self, panel=replace(self.panel, grids=grids, length=length), until=last)

    def origins(self) -> Integers:
        """For each row of an answer, the table's row that it is or that it follows."""
        if self.until is None:
            return np.arange(self.table.rows)
        return np.concatenate([grid.rows[self._rolled(grid)] for grid in self.blocks.collect()])

    def _rolled(self, grid: Grid) -> tuple[Integers, Integers]:
        """The period and the unit of each row, unit by unit."""
        units, periods = np.nonzero(grid.rows[: (self.until or 0) + 1].T >= 0)
        return periods, units

    def row_labels(self) -> Labels:
        if self.until is None:
            rows = self.origins()
            return self.unit_labels(rows) | {self.roles.time: self.panel.times.at(rows)}
        periods = np.concatenate([self._rolled(grid)[0] for grid in self.blocks.collect()])
        return self._ids(self.origins(), periods)

    def unit_labels(self, rows: Integers) -> Labels:
        return self.panel.units.at(rows)

    def periods(self, contrast: Contrast) -> int:
        return self.panel.length

    def period_labels(self, contrast: Contrast, periods: Integers) -> Labels:
        return {self.roles.time: self.panel.times_at(periods, self.timeline)}

    def groupings(self, contrast: Contrast, places: Any, labels: int) -> Groupings:
        for first in range(0, labels, _MOST_AT_ONCE):
            batch = range(first, min(first + _MOST_AT_ONCE, labels))
            yield batch, contrast, Grouping(len(batch) + 1, partial(_label, places, batch))

    def tally(self, grid: Grid, contrast: Contrast) -> Tally:
        """A missing outcome counts at its expectation."""
        cells, outcomes = self.engine.compared(grid, contrast), list(contrast.outcomes)
        grid, weights = cells.grid, cells.counted * cells.grid.weights
        observed = grid.values[outcomes]
        if (np.isnan(observed) & cells.counted).any():
            observed = np.where(np.isnan(observed), self.engine.impute(grid)[outcomes], observed)
        net, gross = np.zeros((2, len(grid.values)))
        for column, change in cells.changes.items():
            net[column], gross[column] = (change * weights).sum(), np.abs(change * weights).sum()
        return weights.sum(), np.nansum(observed * weights, axis=(1, 2)), net, gross

    def amounts(self, grid: Grid, contrast: Contrast) -> Floats:
        """Each model column's total under each plan, in the user's units: (2, columns)."""
        cells = self.engine.compared(grid, contrast)
        grid, every = cells.grid, np.arange(len(grid.values))
        weights = np.broadcast_to(cells.counted * grid.weights, grid.rows.shape)
        plans = contrast.first, contrast.second
        planned = np.array([p.columns(grid, p.begun(grid, self.engine.lags)) for p in plans])
        return np.tensordot(
            weights, self.encoder.decode(np.moveaxis(planned, 1, 3), every), ([0, 1], [1, 2])
        )

    def left_out(self, contrast: Contrast) -> Any:
        found = self.blocks.sum(_left_out, self.engine, contrast)
        rows, periods = np.hstack([np.empty((2, 0), np.int64), *(cells for _, cells in found)])
        reasons = np.repeat(
            np.array([why for why, _ in found], str), [c.shape[1] for _, c in found]
        )
        order = np.lexsort((periods, rows))
        columns = side_by_side(self._ids(rows[order], periods[order]), {"reason": reasons[order]})
        return new_frame(columns, self.table.library)

    def _ids(self, rows: Integers, periods: Integers) -> Labels:
        return self.unit_labels(rows) | {
            self.roles.time: self.panel.times_at(periods, self.timeline)
        }

    def no_difference(self, contrast: Contrast) -> str:
        return (
            f"From {self.timeline.label(contrast.first.start)} on the two plans differ in no row, "
            "so there is no effect to average. Change a plan, `start` or `units`. A second plan "
            'that is not given is "observed".'
        )


Units: TypeAlias = RowUnits | PanelUnits


def _with_label(table: Table, places: Any, place: int, chosen: Any) -> Booleans:
    rows = slice(table.first_row, table.first_row + table.rows)
    return (places[rows][:, 0] == place) & (True if chosen is None else chosen[rows])


def _label(places: Any, batch: range, _: Booleans, rows: Integers) -> Integers:
    """Labels outside the batch share a last group."""
    groups = places[rows, 0] - batch.start
    return np.where((groups >= 0) & (groups < len(batch)), groups, len(batch))


def _left_out(grid: Grid, engine: PanelEngine, contrast: Contrast) -> list[tuple[str, Integers]]:
    """For each reason, the cells' rows in the table and their periods."""
    cells = engine.compared(grid, contrast)
    rows = cells.grid.rows
    places = np.array([np.where(rows < 0, rows.max(axis=0), rows), np.indices(rows.shape)[0]])
    return [(reason, places[:, lost]) for reason, lost in cells.left_out.items()]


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
            own = variable.numbers(units.table.cells(variable.name))[:, 0]
            np.copyto(cells, own[units.origins()], where=held)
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
