"""Corrected covariates, written back into the caller's table."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.correction.records import Reader
from elsewise.data.tables import Table
from elsewise.data.variables import Variable


def corrected_table(table: Table, reader: Reader, corrected: Floats, changes: Booleans) -> Any:
    """Only the cells marked in `changes` change, and a column of levels keeps its type."""
    encoder, changed = reader.encoder, {}
    for name, values, where in zip(reader.covariates, corrected.T, changes.T, strict=True):
        if not where.any():
            continue
        variable = encoder.variable(name)
        if not variable.one_hot:
            values = variable.support.nearest(encoder.decode(values, encoder.positions([name])))
        if variable.support.discrete:
            changed[name] = _with_levels(table, variable, values, where)
        else:
            changed[name] = np.where(where, values, table.cells(name).values)
    return table.replaced(changed)


def _with_levels(table: Table, variable: Variable, values: Floats, where: Booleans) -> Any:
    cells = table.cells(variable.name)
    if cells.labels is None:
        numbers = np.array(variable.labels)[values.astype(int)] if variable.one_hot else values
        return _like(table, variable.name, np.where(where, numbers, cells.values))
    spelled = dict(zip(variable.codes, variable.labels, strict=True))
    codes = dict(zip(variable.labels, variable.codes, strict=True))
    old = [None if np.isnan(at) else cells.labels[int(at)] for at in cells.values.tolist()]
    new = [
        spelled.get(value, value) if changes and codes.get(label) != value else label
        for label, value, changes in zip(old, values.tolist(), where.tolist(), strict=True)
    ]
    return _like(table, variable.name, np.array(new, object))


def _like(table: Table, name: Hashable, values: np.ndarray) -> Any:
    """The values in the type that the column came in, if that can hold them."""
    if table.frame is None:
        return values
    series = table.series(name)
    native, module = series.to_native(), series.implementation.to_native_namespace()
    whole = series.dtype.is_integer() or series.dtype.is_boolean()
    if whole and (np.nan_to_num(values) % 1).any():
        return values
    kind = bool if series.dtype.is_boolean() else int
    items = [None if v is None or v != v else kind(v) if whole else v for v in values.tolist()]
    if table.library == "pyarrow":
        return module.array(items, type=native.type)
    column = module.Series(items, dtype=native.dtype)
    return column.array if table.library == "pandas" else column
