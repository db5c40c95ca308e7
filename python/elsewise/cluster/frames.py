"""From a Dask frame to its partitions, and back."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import dask.dataframe as dd
import pandas as pd
from dask.dataframe.utils import has_known_categories
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from elsewise.cluster.balance import balanced
from elsewise.cluster.spread import Partitioning, Spread, ancestry, graph_of, then, total


def persisted(frame: Any) -> tuple[list[Delayed], tuple[int, ...]]:
    """The partitions that have rows, and their lengths."""
    parts = _partitions(frame.persist())
    lengths = _each(_length, parts)
    kept = [part for part, length in zip(parts, lengths, strict=True) if length]
    lengths = list(filter(None, lengths))
    return balanced(kept, lengths), tuple(lengths)


def index_repeats(parts: Sequence[Delayed], rows: int) -> bool:
    """Whether an integer index has a label twice. Its ranges mostly tell, with no shuffle."""
    ranges = sorted(_each(_label_range, parts))
    least, most, unique = zip(*ranges, strict=True)
    if not all(unique) or rows > max(most) - least[0] + 1:
        return True
    if all(end < start for end, start in zip(most, least[1:], strict=False)):
        return False
    labels = as_frame([then(_labels, part) for part in parts], _labels(pd.DataFrame()))
    return len(labels.drop_duplicates(split_out=True, shuffle_method="tasks")) < rows


def as_frame(parts: Sequence[Delayed], blank: pd.DataFrame) -> Any:
    return _from_graph(graph_of(parts), [part.key for part in parts], blank)


def started(graph: dict[Any, Any], keys: list[Any]) -> list[Delayed]:
    """Frames, under way and to be kept. They start as one, since each may need the whole graph."""
    return _partitions(_from_graph(graph, keys, pd.DataFrame()).persist())


def _from_graph(graph: dict[Any, Any], keys: list[Any], blank: pd.DataFrame) -> Any:
    # Dask names a frame by hashing its graph, unless that is of a kind with a name of its own.
    named = HighLevelGraph.from_collections(uuid.uuid4().hex, graph)
    return dd.from_graph(named, blank, (None,) * (len(keys) + 1), keys, "elsewise")


def unknown_categoricals(blank: pd.DataFrame, names: Iterable[Hashable]) -> list[Hashable]:
    """Those of the columns whose categories Dask has not listed, as when they come from Parquet."""
    return [
        name
        for name in names
        if isinstance(blank[name].dtype, pd.CategoricalDtype)
        and not has_known_categories(blank[name])
    ]


def _partitions(frame: Any) -> list[Delayed]:
    frame = frame.optimize()
    graph = dict(frame.__dask_graph__())
    return [Delayed(key, ancestry(graph, key)) for key in frame.__dask_keys__()]


def _each(measure: Callable[[Any], list[Any]], parts: Sequence[Delayed]) -> list[Any]:
    spread = Spread(Partitioning((0,) * len(parts)), parts)
    return total(spread.partitioning, measure, spread)


def _length(frame: Any) -> list[int]:
    return [len(frame)]


def _label_range(frame: pd.DataFrame) -> list[tuple[int, int, bool]]:
    return [(int(frame.index.min()), int(frame.index.max()), frame.index.is_unique)]


def _labels(frame: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"label": frame.index.astype("int64")})
