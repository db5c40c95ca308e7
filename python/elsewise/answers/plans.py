"""A caller's what-if, as values for the model's columns."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from elsewise.base.arrays import Floats, Integers
from elsewise.data.alignment import by_id, by_row
from elsewise.data.encoding import Encoder
from elsewise.data.roles import Names, Role
from elsewise.data.rows import Rows
from elsewise.data.tables import Table, is_dask, on_dask, suggestion

GivenPlan: TypeAlias = Mapping[Any, Any] | Literal["observed"]


@dataclass(frozen=True)
class Plan:
    """Model columns and their encoded values, in one row for all units or in one row each."""

    settings: tuple[tuple[Integers, Floats], ...]

    @classmethod
    def parse(cls, given: GivenPlan, encoder: Encoder, interventions: Role, table: Table) -> Plan:
        given = as_mapping(given)
        known = {name: (name,) for name in interventions.names} | dict(interventions.groups)
        by_column: dict[Hashable, Callable[[], Floats]] = {}
        # A single column overrides its group, whichever comes first.
        for key in sorted(given, key=lambda key: -len(known.get(key, ()))):
            if key not in known:
                raise ValueError(f"{key!r} is not an intervention. {suggestion(key, known)}")
            names = known[key]
            if on_dask(table) and (is_dask(given[key]) or _is_by_unit(given[key], names, table)):
                beside = partial(table.beside, given[key], f"The plan for {key!r}", _encode_site)
                by_column |= {name: partial(beside, key, names, name, encoder) for name in names}
            else:
                sites = zip(names, _by_site(key, given[key], names, table).T, strict=True)
                by_column |= {name: partial(_encode, name, each, encoder) for name, each in sites}
        return cls(tuple((encoder.positions([name]), read()) for name, read in by_column.items()))

    def apply(self, rows: Rows) -> Floats:
        planned = rows.x.copy(order="F")
        span = slice(rows.first_row, rows.first_row + len(rows))
        for columns, values in self.settings:
            planned[:, columns] = values if len(values) == 1 else values[span]
        return planned


def as_mapping(given: GivenPlan) -> Mapping[Any, Any]:
    if isinstance(given, str) and given == "observed":
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f'A plan is {{intervention: value}} or "observed", but got {given!r}.')
    return given


def _is_by_unit(given: Any, columns: Names, table: Table) -> bool:
    """Whether it is an array of numbers by unit, which had better lie beside a Dask table."""
    numbers = isinstance(given, np.ndarray) and given.dtype.kind in "biuf"
    shapes = (table.rows,), (table.rows, 1), (table.rows, len(columns))
    return numbers and given.shape in shapes and table.rows > len(columns)


def _in_order(given: Any, columns: Names, table: Table, what: str) -> Any:
    """Values that carry the names of sites, or the ids of units, go by them."""
    if nw.dependencies.is_pandas_series(given) and len(given) == len(columns) != table.rows:
        return [given[name] for name in columns] if set(given.index) == set(columns) else given
    if isinstance(given, Mapping):
        if set(given) == set(columns):
            return [[given[name] for name in columns]]
        return np.array(by_id(given, table, what)).reshape(table.rows, -1)
    given = by_row(given, table, what)
    if nw.dependencies.is_into_dataframe(given):
        own = Table(given)
        names = columns if set(own.names) == set(columns) else own.names
        return np.column_stack([own.series(name).to_numpy() for name in names])
    return given


def _by_site(key: Hashable, given: Any, columns: Names, table: Table) -> NDArray[Any]:
    """(1 or units, sites)."""
    given = _in_order(given, columns, table, f"The plan for {key!r}")
    values, units, sites = np.asarray(given), table.rows, len(columns)
    if sites > 1 and values.shape == (units,) == (sites,):
        raise ValueError(
            f"The {units} values for {key!r} could be one a unit or one a site. "
            f"Give them the shape ({units}, 1) or (1, {sites})."
        )
    if values.ndim < 2:
        values = values.reshape(-1, 1) if values.size == units else values.reshape(1, -1)
    if values.ndim > 2 or len(values) not in (1, units) or values.shape[1] not in (1, sites):
        by_site = (
            f", {sites} values (one a site), or a ({units}, {sites}) table" if sites > 1 else ""
        )
        raise ValueError(
            f"The plan for {key!r} has the wrong length: expected a scalar, {units} values "
            f"(one a unit){by_site}, but got shape {np.shape(given)}."
        )
    return np.broadcast_to(values, (len(values), sites))


def _encode_site(
    given: Any, table: Table, key: Hashable, columns: Names, name: Hashable, encoder: Encoder
) -> Floats:
    """One site's values for each row of a partition."""
    values = _by_site(key, given if given.ndim > 1 else given.to_frame(), columns, table)
    return _encode(name, values[:, columns.index(name)], encoder, table.first_row)


def _encode(name: Hashable, values: NDArray[Any], encoder: Encoder, first_row: int = 0) -> Floats:
    cells, columns = Table(values[:, None]).cells(0), encoder.positions([name])
    if np.isnan(cells.values).any():
        row = first_row + int(np.isnan(cells.values).argmax())
        raise ValueError(f"The plan for {name!r} has no value in row {row}. Give every unit one.")
    constant = encoder.constant[columns]
    encoded = encoder.encode_cells(name, cells, first_row=first_row, checked=not constant.all())
    if (np.abs(encoded[:, constant]) > 1e-12).any():
        raise ValueError(
            f"Intervention {encoder.columns[columns[constant][0]]!r} never varies in the data, so "
            "the effect of changing it cannot be estimated. Leave it as observed."
        )
    return encoded
