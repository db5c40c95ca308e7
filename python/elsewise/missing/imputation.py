"""Expected true values, written back into the caller's table."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from elsewise.arrays import Floats
from elsewise.blocks import Blocks
from elsewise.encoding import Encoder
from elsewise.rows import Rows
from elsewise.tables import Table
from elsewise.variables import Variable


def impute_table(table: Table, rows: Blocks[Rows], encoder: Encoder) -> Any:
    """`rows` are the table's at their expected values. Observed cells keep their very bits."""
    expected = np.vstack([block.x for block in rows.collect()])
    filled: dict[Hashable, Any] = {}
    for variable in encoder.variables:
        numbers = variable.numbers(table.cells(variable.name))
        if (missing := np.isnan(numbers)).any():
            columns = encoder.positions([variable.name])
            numbers = np.where(missing, encoder.decode(expected[:, columns], columns), numbers)
            filled[variable.name] = _as_cells(variable, numbers, missing[:, 0])
    return table.replaced(filled)


def likeliest_labels(chances: Floats) -> np.ndarray:
    """Positions among a category's labels, from the chances of all but the first."""
    return np.column_stack([1 - chances.sum(axis=1), chances]).argmax(axis=1)


def _as_cells(variable: Variable, numbers: Floats, missing: np.ndarray) -> Any:
    """An unordered category has no mean, so it takes its most probable label."""
    if variable.one_hot:
        return [variable.labels[position] for position in likeliest_labels(numbers).tolist()]
    ends = variable.support.nearest(np.array([-np.inf, np.inf]))
    return np.where(missing, numbers[:, 0].clip(*ends), numbers[:, 0])
