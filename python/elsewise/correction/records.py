"""Reading a table whose covariates may be wrong, and the mask of units known to be clean."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.data.cells import Cells
from elsewise.data.design import one_hot_weights
from elsewise.data.encoding import Encoder
from elsewise.data.profiles import profile_columns
from elsewise.data.rows import Rows
from elsewise.data.tables import Table
from elsewise.data.variables import Variable
from elsewise.spec.families import Levels

_ANSWER = Variable("clean", Levels((0, 1)), (0.0,), (1.0,), ("no", "yes"), (0.0, 1.0))


@dataclass(frozen=True)
class Clean:
    """The units known to have no error: those of a mask, or of a column, or none."""

    mask: Booleans | None = None
    column: Hashable | None = None

    @classmethod
    def parse(cls, given: Any, table: Table) -> Clean:
        if given is None:
            return cls()
        if isinstance(given, bool | np.bool_):
            raise TypeError(f"`clean` is a mask of units, a column or None, but got {given}.")
        if not table.spans(given) and np.ndim(given) == 0:
            return cls(column=table.names[table.position(given)])
        return cls(mask=table.beside(given, "`clean`", _read_flags))

    @property
    def known(self) -> bool:
        return self.mask is not None or self.column is not None

    def of(self, table: Table) -> Booleans:
        if self.mask is not None:
            return self.mask[table.first_row : table.first_row + table.rows]
        if self.column is not None and self.column in table.names:
            return _flags(table.cells(self.column), table.first_row)
        return np.zeros(table.rows, bool)

    def select(self, table: Table) -> Table:
        """The clean rows alone."""
        return Table(table.take(np.flatnonzero(self.of(table))))


@dataclass(frozen=True)
class Records:
    """A block of units. `written` has each covariate as recorded, on the encoder's scale.

    A level that does not exist is `impossible`: it is certainly wrong, and missing from `rows`.
    """

    rows: Rows
    suspect: Booleans
    written: Floats
    impossible: Booleans

    def clean_rows(self) -> Rows:
        return self.rows.take(~self.suspect)

    def suspect_rows(self) -> Rows:
        return self.rows if self.suspect.all() else self.rows.take(self.suspect)


@dataclass(frozen=True)
class Reader:
    encoder: Encoder
    covariates: tuple[Hashable, ...]
    clean: Clean

    def read(self, table: Table) -> Records:
        encoder, suspect = self.encoder, ~self.clean.of(table)
        x = np.empty((table.rows, len(encoder.columns)), order="F")
        found = {}
        for variable in encoder.variables:
            name, columns = variable.name, encoder.positions([variable.name])
            if name in self.covariates:
                x[:, columns], *found[name] = self._read_covariate(variable, table, suspect)
            else:
                x[:, columns] = encoder.encode_cells(
                    name, table.cells(name), first_row=table.first_row
                )
        written, impossible = zip(*(found[name] for name in self.covariates), strict=True)
        rows = Rows.of(x, one_hot_weights(x, encoder), table.first_row)
        return Records(rows, suspect, np.column_stack(written), np.column_stack(impossible))

    def _read_covariate(
        self, variable: Variable, table: Table, suspect: Booleans
    ) -> tuple[Floats, Floats, Booleans]:
        name, cells = variable.name, table.cells(variable.name)
        profile_columns(table, [name])  # Refuses infinities.
        known = _without_strange_labels(cells, variable)
        numbers = variable.numbers(known)
        inside = variable.support.contains(numbers)[:, 0]
        outside = ~inside & ~np.isnan(cells.values)
        if (wrong := outside & ~suspect).any():
            row = int(wrong.argmax())
            raise ValueError(
                f"The unit in row {table.first_row + row} is marked clean, but column {name!r} has "
                f"the value {_shown(cells, row)}, which is outside its support, "
                f"{variable.support}. Unmark the unit, fix the value, or widen the `support`."
            )
        columns = self.encoder.positions([name])
        written = (numbers - self.encoder.centre[columns]) / self.encoder.scale[columns]
        if not any(variable.deviations) and np.abs(np.nan_to_num(written)).max(initial=0) > 1e-12:
            raise ValueError(
                f"Covariate {name!r} never varies among the clean units, so they cannot show what "
                "an error in it looks like. Mark more units clean, or leave the column out."
            )
        support = self.encoder.supports[columns[0]]
        impossible = outside & support.discrete
        x = np.where(inside[:, None], support.nearest(written), written)
        x[impossible] = np.nan
        return x, written[:, 0], impossible


def _without_strange_labels(cells: Cells, variable: Variable) -> Cells:
    """The cells, missing where they hold a label that the variable does not have."""
    if cells.labels is None or not variable.labels:
        return cells
    strange = []
    for position, label in enumerate(cells.labels):
        try:
            variable.numbers(Cells(np.zeros(1), (label,)))
        except ValueError:
            strange.append(position)
    return replace(cells, values=np.where(np.isin(cells.values, strange), np.nan, cells.values))


def _read_flags(values: Any, table: Table) -> Booleans:
    if np.ndim(values) > 1:
        raise ValueError(f"`clean` needs one entry a unit, but has the shape {np.shape(values)}.")
    return _flags(Table(np.asarray(values)[:, None]).cells(0), table.first_row)


def _flags(cells: Cells, first_row: int) -> Booleans:
    numbers = not any(isinstance(label, str) for label in cells.labels or ())
    reader = replace(_ANSWER, labels=(), codes=()) if numbers else _ANSWER
    values = reader.numbers(_without_strange_labels(cells, reader))[:, 0]
    if (unclear := ~np.isin(values, (0, 1))).any():
        row = int(unclear.argmax())
        raise ValueError(
            f"`clean` must be true or false for every unit, but in row {first_row + row} it is "
            f"{_shown(cells, row)}."
        )
    return values == 1


def _shown(cells: Cells, row: int) -> str:
    if np.isnan(value := cells.values[row]):
        return "missing"
    return f"{value:.10g}" if cells.labels is None else repr(cells.labels[int(value)])
