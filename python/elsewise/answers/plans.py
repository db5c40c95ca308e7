"""Reading a caller's what-if: by site and unit for one-row units, or by period and row."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from elsewise.base.arrays import Floats, Integers
from elsewise.data.alignment import by_id, by_row
from elsewise.data.encoding import Encoder
from elsewise.data.panel import Panel
from elsewise.data.plans import Plan, Setting
from elsewise.data.reach import require_within_reach
from elsewise.data.roles import Names, Role, Roles
from elsewise.data.rules import Rule
from elsewise.data.tables import Table, suggestion
from elsewise.data.timeline import Timeline

GivenPlan: TypeAlias = Mapping[Any, Any] | Literal["observed"]


def one_row_plan(given: GivenPlan, interventions: Role, encoder: Encoder, table: Table) -> Plan:
    known = interventions.known
    given, settings = _as_mapping(given, known), []
    # A single column overrides its group, whichever comes first.
    keys = sorted(given, key=lambda key: -len(known[key]))
    setter = {name: key for key in keys for name in known[key]}
    for key in keys:
        values, sites = given[key], known[key]
        if callable(values):
            raise TypeError(
                f"{_what(key)} is a function, but only a panel's units have a past for a rule to "
                "read. Work out its value for each unit, and pass those."
            )
        if not (own := tuple(name for name in sites if setter[name] == key)):
            continue
        arguments = key, sites, own, encoder
        if by_unit := table.spans(values) and (table.rows != len(sites) or np.ndim(values) > 1):
            encoded = table.beside(values, _what(key), _encode_units, *arguments)
        else:
            encoded = _encode_sites(values, table, *arguments)
        settings.append(Setting(encoder.positions(own), encoded, by_unit or len(encoded) > 1))
    return Plan(tuple(settings))


def panel_plan(
    given: GivenPlan,
    roles: Roles,
    encoder: Encoder,
    panel: Panel,
    timeline: Timeline,
    start: int,
) -> Plan:
    table, settings, rules = panel.table, [], []
    for name, values in _as_mapping(given, roles.interventions.names).items():
        columns, periods = encoder.positions([name]), None
        if callable(values):
            rules.append(Rule(name, values, encoder, roles, _times(panel, timeline)))
            continue
        if not table.spans(values):
            values, periods = _by_label(name, values, panel, timeline)
        if periods is None and table.spans(values):
            encoded = table.beside(values, _what(name), _encode_rows, name, encoder)
            settings.append(Setting(columns, encoded, by_row=True))
        elif periods is None and not np.ndim(values):
            settings.append(Setting(columns, encode_values(name, values, encoder)))
        else:
            periods = _periods(name, values, panel, start) if periods is None else periods
            encoded = np.full((panel.length, len(columns)), np.nan)
            encoded[periods] = encode_values(name, values, encoder)
            settings.append(Setting(columns, encoded))
    return Plan(tuple(settings), start, tuple(rules))


def with_noise(plan: Plan, noise: object) -> Plan:
    if not (isinstance(noise, str) and noise in ("fresh", "own")):
        raise ValueError(f'`noise` must be "fresh" or "own", but got {noise!r}.')
    return replace(plan, own_noise=noise == "own")


def _times(panel: Panel, timeline: Timeline) -> list[Any]:
    with suppress(ValueError):  # Only numbers and dates can be counted on where there is no row.
        return panel.times_at(np.arange(panel.length), timeline).to_list()
    return [timeline.label(period) for period in range(panel.length)]


def _as_mapping(given: GivenPlan, known: Iterable[Hashable]) -> Mapping[Any, Any]:
    if isinstance(given, str) and given == "observed":
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f'A plan is {{intervention: value}} or "observed", but got {given!r}.')
    for name in given:
        if name not in known:
            choices = suggestion(name, known) if known else "There is none."
            raise ValueError(f"{name!r} is not an intervention of this model. {choices}")
    return given


def _what(name: Hashable) -> str:
    return f"The plan for {name!r}"


def _by_label(
    name: Hashable, given: Any, panel: Panel, timeline: Timeline
) -> tuple[Any, Integers | None]:
    """Values that carry labels go by them: to the table's rows, or else to periods."""
    if np.shape(given)[:1] > (panel.table.rows,):
        return by_row(given, panel.table, _what(name)), None
    if nw.dependencies.is_pandas_series(given) and list(given.index) != [*range(len(given))]:
        given = given.to_dict()
    if not isinstance(given, Mapping):
        return given, None
    return list(given.values()), np.array([panel.period_of(t, timeline) for t in given], np.int64)


def _periods(name: Hashable, values: Any, panel: Panel, start: int) -> Integers:
    present, every = np.unique(panel.periods), np.arange(panel.length)
    for periods in (present, every, present[present >= start]):
        if np.shape(values) in (periods.shape, (len(periods), 1)):
            return periods
    raise ValueError(
        f"{_what(name)} has the wrong length: expected a scalar, {len(present)} values (one a "
        f"period) or {panel.table.rows} (one a row), but got shape {np.shape(values)}."
    )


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
    given = _in_order(given, columns, table, _what(key))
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
            f"{_what(key)} has the wrong length: expected a scalar, {units} values "
            f"(one a unit){by_site}, but got shape {np.shape(given)}."
        )
    return np.broadcast_to(values, (len(values), sites))


def _encode_sites(
    given: Any, table: Table, key: Hashable, sites: Names, own: Names, encoder: Encoder
) -> Floats:
    """The model columns of the `own` among a group's sites."""
    values = dict(zip(sites, _by_site(key, given, sites, table).T, strict=True))
    return np.vstack([encode_values(n, values[n], encoder, table.first_row).T for n in own]).T


def _encode_units(given: Any, table: Table, *arguments: Any) -> Floats:
    """As a column, which no number of rows can make pass for values by site."""
    column = np.asarray(given)[:, None] if len(np.shape(given)) == 1 else given
    return _encode_sites(column, table, *arguments)


def _encode_rows(given: Any, table: Table, name: Hashable, encoder: Encoder) -> Floats:
    """A copy of the table's own column may have its gaps."""
    if (values := np.asarray(given)).size != table.rows:
        raise ValueError(f"{_what(name)} needs one value a row, but has shape {values.shape}.")
    return encode_values(name, values, encoder, table.first_row, np.isnan(table.cells(name).values))


def encode_values(
    name: Hashable, values: Any, encoder: Encoder, first_row: int = 0, gaps: Any = np.False_
) -> Floats:
    cells, columns = Table(np.asarray(values).reshape(-1, 1)).cells(0), encoder.positions([name])
    if (missing := np.isnan(cells.values) & ~gaps).any():
        row = first_row + missing.argmax()
        raise ValueError(f"{_what(name)} has no value in row {row}. Give it one.")
    constant = encoder.constant[columns]
    encoded = encoder.encode_cells(name, cells, first_row=first_row, checked=not constant.all())
    if (np.abs(encoded[:, constant]) > 1e-12).any():
        raise ValueError(
            f"Intervention {encoder.columns[columns[constant][0]]!r} never varies in the data, so "
            "the effect of changing it cannot be estimated. Leave it as observed."
        )
    require_within_reach(encoder.variable(name), encoder.decode(encoded, columns))
    return encoded
