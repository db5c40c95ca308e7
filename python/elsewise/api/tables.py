"""A caller's data as a table: the one place that tells Dask's collections from others."""

from __future__ import annotations

from typing import Any

from elsewise import cluster
from elsewise.data.panel import Panel
from elsewise.data.tables import Table


def as_table(data: Any) -> Table:
    return _classes(data)[0].kept(data)


def as_long_table(data: Any) -> tuple[Table, type[Panel]]:
    """The table, and the kind of panel that can read it."""
    if (table := as_table(data)).frame is None:
        raise TypeError(
            "A panel is a pandas, Polars, PyArrow or Dask table with named columns, but got "
            f"{type(data).__name__}. Wrap it in a dataframe."
        )
    if not table.rows:
        raise ValueError("The table has no rows.")
    return table, _classes(data)[1]


def _classes(data: object) -> tuple[type[Table], type[Panel]]:
    if hasattr(type(data), "__dask_graph__"):
        return cluster.DaskTable, cluster.DaskPanel
    return Table, Panel
