"""Values and ids that a caller gives beside a table, matched to its rows."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Protocol

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from elsewise.base.arrays import Booleans
from elsewise.data.cells import is_missing

_MASK = "The mask of `units`"


class Indexed(Protocol):
    """A table, as far as values are matched to it."""

    rows: int

    @property
    def index(self) -> Any: ...


def by_row(given: Any, table: Indexed, what: str) -> Any:
    """A pandas series or frame goes by its index, as in pandas. Anything else goes by position."""
    labelled = nw.dependencies.is_pandas_series(given) or nw.dependencies.is_pandas_dataframe(given)
    if not labelled or (index := table.index) is None or given.index.equals(index):
        return given
    own = given.index
    comparable = own.is_unique and index.is_unique and own.nlevels == index.nlevels
    if comparable and ((places := own.get_indexer(index)) >= 0).all():
        return given.iloc[places]
    if len(own) == len(index) and own.tolist() != list(range(len(own))):
        raise ValueError(
            f"{what} has an index that does not match the table's, so its order is ambiguous. "
            "Give it the table's index, or pass an array of its values to go by position."
        )
    return given


def by_id(given: Mapping[Any, Any], table: Indexed, what: str) -> list[Any]:
    """One value for each row, from {id: value}."""
    ids = range(table.rows) if table.index is None else table.index
    try:
        return [given[unit] for unit in ids]
    except KeyError as error:
        raise ValueError(f"{what} has no value for unit {error}. Give every unit one.") from None


def as_selection(
    units: Any, table: Indexed, *, column: Hashable = None, count: int | None = None
) -> NDArray[Any]:
    """A mask as booleans, whatever type held them; or else ids, as objects.

    A panel has `count` units, whose ids are in `column`. Part of that column may repeat ids.
    """
    if isinstance(units, Mapping):
        raise TypeError("`units` takes ids or a mask, but got a dict. List the ids that you want.")
    if len(getattr(units, "shape", ())) > 1 and not isinstance(units, np.ndarray):
        raise TypeError("`units` takes ids or a mask, but got a table. Pass one of its columns.")
    if isinstance(units, str) or not isinstance(units, Iterable):
        units = [units]
    if isinstance(units, np.ndarray) and units.dtype == bool:
        return units
    series = nw.from_native(units, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and series.dtype == nw.Boolean and not series.null_count():
        return np.asarray(by_row(units, table, _MASK), bool)
    values = [_plain(unit) for unit in units]
    distinct, count = {value for value in values if not is_missing(value)}, count or table.rows
    named = column is not None and getattr(units, "name", None) == column
    repeats = len(values) > len(distinct) and not (named and len(values) < table.rows)
    if distinct and distinct <= {0, 1} and (repeats or isinstance(min(distinct), bool)):
        if any(map(is_missing, values)):
            raise ValueError(f"{_MASK} has a missing entry. Fill it with True or False.")
        aligned = by_row(units, table, _MASK)
        return np.array(values if aligned is units else aligned, bool)
    if repeats and len(values) in (table.rows, count) and len(distinct) < count:
        raise ValueError(
            f"`units` has {len(values)} entries but only {len(distinct)} distinct values, so it "
            f"looks like a column of labels, not ids. Pass a mask, as in `column == {values[0]!r}`."
        )
    return np.fromiter(values, object, len(values))


def chosen_rows(units: Any, table: Indexed) -> Booleans:
    given = as_selection(units, table)
    if given.dtype == bool:
        if given.shape != (table.rows,):
            raise ValueError(f"A mask of `units` needs {table.rows} entries, but has {given.size}.")
        return given
    if (index := table.index) is None:
        codes, known = np.arange(table.rows), range(table.rows)
        places = np.array([known.index(u) if u in known else -1 for u in given], int)
    else:
        whole = all(isinstance(unit, tuple) for unit in given)
        codes, distinct = (index if whole else index.get_level_values(0)).factorize()
        places = distinct.get_indexer(given.tolist())
    if (places < 0).any():
        raise no_such_unit(given[places.argmin()])
    return np.isin(codes, places)


def no_such_unit(unit: object) -> ValueError:
    return ValueError(f"`units` names {unit!r}, which is not a unit of the table.")


def _plain(value: Any) -> Any:
    """A NumPy or PyArrow scalar as Python's, which is how a column lists its ids."""
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]") if value.dtype == "M8[ns]" else value
    if isinstance(value, np.generic):
        return value.item()
    return value.as_py() if hasattr(value, "as_py") else value
