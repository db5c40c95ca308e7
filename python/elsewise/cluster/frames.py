"""From a Dask frame to its partitions, and back."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from elsewise.cluster.balance import balanced
from elsewise.cluster.spread import Partitioning, Spread, ancestry, total

_COMPARED_LABELS = 512


def persisted(frame: Any) -> tuple[list[Delayed], tuple[int, ...], bool]:
    """The partitions that have rows, their lengths, and whether each numbers its rows afresh."""
    parts = _partitions(frame.persist())
    spread = Spread(Partitioning((0,) * len(parts)), parts)
    lengths, least = total(spread.partitioning, _measure, spread)
    kept = [part for part, length in zip(parts, lengths, strict=True) if length]
    lengths = tuple(filter(None, lengths))
    return balanced(kept, lengths), lengths, not pd.Index(np.concatenate(least)).is_unique


def as_frame(parts: Sequence[Delayed], blank: pd.DataFrame) -> Any:
    graph = {key: node for part in parts for key, node in part.dask.items()}
    # Dask names a frame by hashing its graph, unless that is of a kind with a name of its own.
    named = HighLevelGraph.from_collections(uuid.uuid4().hex, graph)
    keys = [part.key for part in parts]
    return dd.from_graph(named, blank, (None,) * (len(parts) + 1), keys, "elsewise")


def _partitions(frame: Any) -> list[Delayed]:
    frame = frame.optimize()
    graph = dict(frame.__dask_graph__())
    return [Delayed(key, ancestry(graph, key)) for key in frame.__dask_keys__()]


def _measure(frame: Any) -> tuple[list[int], list[NDArray[Any]]]:
    """Its length, and the least values of an index that may be no more than row numbers."""
    index = frame.index
    if index.name is not None or index.dtype.kind not in "iu" or not index.is_monotonic_increasing:
        return [len(frame)], [np.empty(0, np.int64)]
    return [len(frame)], [index[:_COMPARED_LABELS].unique().to_numpy()]
