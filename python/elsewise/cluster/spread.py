"""Values held in parts on the workers, and calls that see them one partition at a time.

A call is pickled with a reference in place of each spread value that it holds, however deeply.
On a worker each reference becomes that partition's part, so the call runs on ordinary objects.
"""

from __future__ import annotations

import functools
import io
import pickle
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import narwhals.stable.v2 as nw
import numpy as np
from dask.base import compute, persist
from dask.delayed import Delayed
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef
from distributed import futures_of

from elsewise.base.absent import Absent, Elsewhere
from elsewise.base.errors import ConvergenceError
from elsewise.base.threads import single_threaded
from elsewise.cluster.allocator import reusing_memory
from elsewise.data.blocks import Blocks, add
from elsewise.data.tables import Table

_FAN_IN = 32
_MOST_REPEATED_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class Partitioning:
    """How a table is cut. Two spread values line up only if they share this very object."""

    lengths: tuple[int, ...]

    @functools.cached_property
    def starts(self) -> list[int]:
        return np.cumsum((0, *self.lengths))[:-1].tolist()


class Spread(Elsewhere):
    """One part for each partition. `view(part, first_row)` is what a call sees of it."""

    def __init__(
        self,
        partitioning: Partitioning,
        parts: Sequence[Delayed],
        view: Callable[[Any, int], Any] | None = None,
    ) -> None:
        self.partitioning, self.parts, self.view = partitioning, parts, view


class Composite(Elsewhere, ABC):
    """Made of spread values, and of another class on a worker than on the driver."""

    @abstractmethod
    def on_worker(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """What builds it there, and from which arguments."""


class DaskBlocks(Spread, Blocks[Any]):
    """Each part is the `Blocks` of one partition. Only `sum` and `collect` wait for the workers."""

    def sum(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return total(self.partitioning, Blocks.sum, self, function, *args, **kwargs)

    def map(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> DaskBlocks:
        parts = keep(self.partitioning, Blocks.map, self, function, *args, **kwargs)
        return DaskBlocks(self.partitioning, parts)

    def regrouped(self, group: Callable[..., Any]) -> DaskBlocks:
        return DaskBlocks(self.partitioning, keep(self.partitioning, Blocks.regrouped, self, group))

    def collect(self) -> list[Any]:
        return total(self.partitioning, Blocks.collect, self)


def total(over: Partitioning, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """One round: the sum over partitions, in a fixed order so that a rerun has the same bits."""
    graph, keys = _calls(over, _term, functools.partial(function, *args, **kwargs))
    while len(keys) > _FAN_IN:  # The driver adds the last few, which saves a hop between workers.
        name = task_name("add")
        groups = [keys[first : first + _FAN_IN] for first in range(0, len(keys), _FAN_IN)]
        keys = [(name, number) for number in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            graph[key] = Task(key, _added, *map(TaskRef, group))
    return _opened(_added(*_gather(graph, keys)))


def _gather(graph: dict[Any, Any], keys: list[Any]) -> Sequence[_Held]:
    return compute(*as_delayed(graph, keys), optimize_graph=False)


def keep(
    over: Partitioning, function: Callable[..., Any], *args: Any, **kwargs: Any
) -> list[Delayed]:
    """Starts the call on each partition, and leaves the results there. Dask redoes any it loses."""
    graph, keys = _calls(over, _held, functools.partial(function, *args, **kwargs))
    kept = persist(*as_delayed(graph, keys), optimize_graph=False)
    return [Delayed(part.key, {part.key: part.dask[part.key]}) for part in kept]


def defer(over: Partitioning, function: Callable[..., Any], *args: Any) -> list[Delayed]:
    """The call on each partition, not yet made."""
    graph, keys = _calls(over, _run, functools.partial(function, *args))
    return as_delayed(graph, keys)


def then(function: Callable[..., Any], *parts: Delayed, **options: Any) -> Delayed:
    """`function` of these parts, not yet called."""
    key = task_name(function.__name__)
    graph = graph_of(parts)
    call = functools.partial(function, **options)
    return Delayed(key, graph | {key: Task(key, call, *(TaskRef(part.key) for part in parts))})


def graph_of(parts: Sequence[Delayed]) -> dict[Any, Any]:
    return {key: node for part in parts for key, node in part.dask.items()}


def as_delayed(graph: dict[Any, Any], keys: list[Any]) -> list[Delayed]:
    return [Delayed(key, ancestry(graph, key)) for key in keys]


def ancestry(graph: dict[Any, Any], key: Any) -> dict[Any, Any]:
    """The part of a graph that one key needs, found in time that does not grow with the rest."""
    needed = {key: graph[key]}
    for parent in getattr(graph[key], "dependencies", frozenset()) - {key}:
        needed |= ancestry(graph, parent)
    return needed


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, partitioning: Partitioning) -> None:
        super().__init__(file)
        self.partitioning = partitioning
        self.needed: dict[Spread, int] = {}

    def persistent_id(self, value: object) -> int | None:
        """A model's own units never travel with a question about other units."""
        if isinstance(value, Spread) and value.partitioning is self.partitioning:
            return self.needed.setdefault(value, len(self.needed))
        return -1 if isinstance(value, Spread | Table | Blocks) else None

    def reducer_override(self, value: object) -> Any:
        return (
            value.on_worker() if isinstance(value, Composite) else super().reducer_override(value)
        )


def _calls(
    over: Partitioning, run: Callable[..., Any], call: functools.partial[Any]
) -> tuple[dict[Any, Any], list[Any]]:
    """A graph, and its key for each partition. A long call is a node, which a worker gets once.

    A short one is part of each task, which saves a hop between workers in every round.
    """
    pickled, needed = _pickled(over, call)
    _require_running(needed)
    views = [spread.view for spread in needed]
    named = call.args[1] if call.func in (Blocks.sum, Blocks.map) else call.func
    name, key = task_name(getattr(named, "__name__", "answer")), task_name("parameters")
    message: Any = DataNode(key, _Held((pickled, views)))
    graph: dict[Any, Any] = {}
    if len(pickled) * len(over.lengths) > _MOST_REPEATED_BYTES:
        graph[key], message = message, TaskRef(key)
    for number, start in enumerate(over.starts):
        parts = [spread.parts[number] for spread in needed]
        for part in parts:
            graph.update(part.dask)
        references = (TaskRef(part.key) for part in parts)
        graph[name, number] = Task((name, number), run, message, start, *references)
    return graph, [(name, number) for number in range(len(over.lengths))]


def _require_running(needed: Sequence[Spread]) -> None:
    futures = futures_of([spread.parts[:1] for spread in needed])
    if any(future.client.status == "closed" for future in futures):
        raise ValueError(
            "The Dask client whose workers held these units is closed. Ask before closing it, or "
            "pass `data=`."
        )


def _pickled(over: Partitioning, call: object) -> tuple[bytes, list[Spread]]:
    pickler = _Pickler(file := io.BytesIO(), over)
    pickler.dump(call)
    return file.getvalue(), list(pickler.needed)


def task_name(step: str) -> str:
    return f"{step.strip('_<>')}-{uuid.uuid4().hex}"


@dataclass(frozen=True)
class _Held:
    """A result, whose size Dask needs in order to spill it; or the error raised in its place.

    Errors travel as values so that the first partition's is reported, not the fastest one's.
    """

    value: Any = None
    error: Exception | None = None

    def __sizeof__(self) -> int:
        return _bytes_in(self.value, set())


def _bytes_in(value: object, seen: set[int]) -> int:
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if isinstance(value, nw.DataFrame | nw.Series):
        return sizeof(value.to_native())
    if isinstance(value, list | tuple):
        return sum(_bytes_in(item, seen) for item in value)
    if type(value).__module__.startswith("elsewise."):
        return sum(_bytes_in(item, seen) for item in getattr(value, "__dict__", {}).values())
    return sizeof(value)


def _opened(part: Any) -> Any:
    if not isinstance(part, _Held):
        return part
    if part.error is not None:
        raise part.error
    return part.value


def _run(message: _Held, first_row: int, *parts: Any) -> Any:
    pickled, views = message.value
    local = [
        _opened(part) if view is None else view(_opened(part), first_row)
        for part, view in zip(parts, views, strict=True)
    ]
    unpickler = _Unpickler(io.BytesIO(pickled))
    unpickler.local = [*local, Absent()]
    with single_threaded():  # Dask runs a task on each core already.
        return unpickler.load()()


class _Unpickler(pickle.Unpickler):
    local: list[Any]

    def persistent_load(self, place: int) -> Any:
        return self.local[place]


def _held(message: _Held, first_row: int, *parts: Any) -> _Held:
    try:
        return _Held(_run(message, first_row, *parts))
    except (ValueError, TypeError, ConvergenceError) as error:
        return _Held(error=error.with_traceback(None))


def _term(message: _Held, first_row: int, *parts: Any) -> _Held:
    with reusing_memory():
        return _held(message, first_row, *parts)


def _added(*terms: _Held) -> _Held:
    failed = next((term for term in terms if term.error is not None), None)
    return failed or _Held(functools.reduce(add, (term.value for term in terms)))
