"""Expected true values, written back into the caller's table."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.blocks import Blocks
from elsewise.data.encoding import Encoder
from elsewise.data.rows import Rows
from elsewise.data.tables import Table
from elsewise.data.variables import Variable


def impute_table(table: Table, rows: Blocks[Rows], encoder: Encoder) -> Any:
    """`rows` are the table's at their expected values. Observed cells keep their very bits."""
    names = incomplete_columns(table, [variable.name for variable in encoder.variables])
    types = {
        v.name: type(v.labels[0]) if v.one_hot else float for v in map(encoder.variable, names)
    }
    return table.rewritten(types, _filled, table, rows, encoder, names)


def incomplete_columns(table: Table, names: Sequence[Hashable]) -> list[Hashable]:
    gaps = table.blocks().sum(_count_gaps, names)
    return [name for name, count in zip(names, gaps, strict=True) if count]


def _count_gaps(table: Table, names: Sequence[Hashable]) -> tuple[int, ...]:
    return tuple(int(np.isnan(table.cells(name).values).sum()) for name in names)


def _filled(table: Table, rows: Blocks[Rows], encoder: Encoder, names: Sequence[Hashable]) -> Any:
    expected = np.vstack([block.x for block in rows.collect()])
    filled: dict[Hashable, Any] = {}
    for name in names:
        variable, columns = encoder.variable(name), encoder.positions([name])
        missing = np.isnan(numbers := variable.numbers(table.cells(name)))
        numbers = np.where(missing, encoder.decode(expected[:, columns], columns), numbers)
        filled[name] = _as_cells(variable, numbers, missing[:, 0])
    return table.replaced(filled)


def likeliest_labels(chances: Floats) -> np.ndarray:
    """Positions among a category's labels, from the chances of all but the first."""
    return np.column_stack([1 - chances.sum(axis=1), chances]).argmax(axis=1)


def _as_cells(variable: Variable, numbers: Floats, missing: np.ndarray) -> Any:
    """An unordered category has no mean, so it takes its most probable label."""
    if variable.one_hot:
        return [variable.labels[position] for position in likeliest_labels(numbers).tolist()]
    return np.where(missing, variable.support.clip(numbers[:, 0]), numbers[:, 0])
