"""From a table's columns to a model's, which have mean zero and unit variance."""

from __future__ import annotations

import sys
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.data.blocks import Blocks
from elsewise.data.cells import Cells
from elsewise.data.profiles import profile_columns
from elsewise.data.tables import Table, suggestion
from elsewise.data.variables import Variable
from elsewise.spec.families import Family

DeclaredSupport: TypeAlias = Family | Mapping[Any, Family] | None


@dataclass(frozen=True)
class Encoder:
    """Frozen at fitting, so that any later table is read the same way."""

    variables: tuple[Variable, ...]

    @classmethod
    def learn(
        cls,
        tables: Blocks[Table],
        names: Sequence[Hashable],
        support: DeclaredSupport = None,
        *,
        directed: Collection[Hashable] = (),
    ) -> Encoder:
        """Only the `directed` columns may have a family that serves in no undirected model."""
        declared = support if isinstance(support, Mapping) else dict.fromkeys(names, support)
        for name, value in declared.items():
            if name not in names:
                raise ValueError(
                    f"`support` names {name!r}, which is not a column of the model. "
                    + suggestion(name, names)
                )
            if not isinstance(value, Family | None):
                raise TypeError(
                    "A support is Real(), Levels(...), Interval(...), Count(), NonNegative() or "
                    f"Event(), but got {value!r}."
                )
            if value and not value.undirected and name not in directed:
                raise ValueError(
                    f"{value!r} serves only for an outcome of `fit_panel`"
                    f"{' or `fit`' * (not value.terminal)}, but was declared for {name!r}, "
                    "which is not one. Leave it out."
                )
        profiles = tables.sum(profile_columns, names)
        return cls(
            tuple(
                Variable.learn(name, profile, declared.get(name))
                for name, profile in zip(names, profiles, strict=True)
            )
        )

    @cached_property
    def columns(self) -> tuple[Hashable, ...]:
        """The model's columns."""
        return tuple(column for variable in self.variables for column in variable.columns)

    @cached_property
    def owners(self) -> Integers:
        """For each model column, the position of its variable."""
        return np.repeat(np.arange(len(self.variables)), [len(v.means) for v in self.variables])

    @cached_property
    def centre(self) -> Floats:
        return np.array([mean for variable in self.variables for mean in variable.means])

    @cached_property
    def constant(self) -> Booleans:
        return np.array([not sd for variable in self.variables for sd in variable.deviations])

    @cached_property
    def scale(self) -> Floats:
        return np.array([sd or 1.0 for variable in self.variables for sd in variable.deviations])

    @cached_property
    def supports(self) -> tuple[Family, ...]:
        """Each model column's support, after scaling."""
        return tuple(
            self.variables[owner].support.rescaled(centre, scale)
            for owner, centre, scale in zip(
                self.owners.tolist(), self.centre.tolist(), self.scale.tolist(), strict=True
            )
        )

    @cached_property
    def _places(self) -> dict[Hashable, tuple[Variable, slice]]:
        ends = np.cumsum([len(variable.means) for variable in self.variables]).tolist()
        return {
            variable.name: (variable, slice(end - len(variable.means), end))
            for variable, end in zip(self.variables, ends, strict=True)
        }

    @cached_property
    def _scales(self) -> Floats:
        """For each model column, a `ColumnScale` of `cpp/core/columns.hpp`."""
        supports, most = (variable.support for variable in self.variables), sys.float_info.max
        plain = [(max(s.low, -most), min(s.high, most), s.discrete) for s in supports]
        return np.column_stack([self.centre, self.scale, np.reshape(plain, (-1, 3))[self.owners]])

    def with_supports(self, supports: Mapping[Hashable, Family]) -> Encoder:
        """On the same scales."""
        variables = (replace(v, support=supports.get(v.name, v.support)) for v in self.variables)
        return Encoder(tuple(variables)) if supports else self

    def variable(self, name: Hashable) -> Variable:
        return self._places[name][0]

    def positions(self, names: Sequence[Hashable]) -> Integers:
        """The model columns that these table columns became, in the order of `names`."""
        spans = (self._places[name][1] for name in names)
        return np.array([t for span in spans for t in range(span.start, span.stop)], dtype=np.int64)

    def encode(self, table: Table, *, unchecked: Sequence[Hashable] = ()) -> Floats:
        """The table as a column-major matrix, NaN where missing.

        A value outside its support is an error, except in the `unchecked` columns.
        """
        numbers = (variable.numbers(table.cells(variable.name)) for variable in self.variables)
        columns = [column for each in numbers for column in each.T]
        x, unverified = _core.standardise_columns(columns, table.rows, self._scales)
        for owner in np.unique(self.owners[unverified]).tolist():
            name = self.variables[owner].name
            x[:, self._places[name][1]] = self.encode_cells(
                name, table.cells(name), first_row=table.first_row, checked=name not in unchecked
            )
        return x

    def encode_cells(
        self, name: Hashable, cells: Cells, *, first_row: int | None = 0, checked: bool = True
    ) -> Floats:
        """One variable's model columns: (rows, its columns). `first_row` numbers them in errors."""
        variable, span = self._places[name]
        numbers = variable.numbers(cells)
        inside = variable.support.contains(numbers) if checked else np.isfinite(numbers)
        if not inside.all() and (outside := ~(inside | np.isnan(numbers)).all(axis=1)).any():
            row = int(np.argmax(outside))
            place = (
                f" in row {first_row + row}" if first_row is not None and len(numbers) > 1 else ""
            )
            raise ValueError(
                f"Column {name!r} has the value {numbers[row, 0]:.10g}{place}, which is outside "
                f"its support, {variable.support}. Fix the value, or declare a wider `support`."
            )
        support = variable.support
        if checked and any(level % 1 for level in support.levels):
            # A level that float32 has rounded is still that level, and not a change from it.
            numbers = np.where(inside, support.nearest(numbers), numbers)
        return (numbers - self.centre[span]) / self.scale[span]

    def decode(self, x: Floats, positions: Integers) -> Floats:
        """Values of the model columns at `positions`, along the last axis, in the user's units."""
        return x * self.scale[positions] + self.centre[positions]
