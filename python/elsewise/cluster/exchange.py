"""Moving rows between partitions.

Dask's own shuffle leaves rows in any order, copies them more often, and holds buffers that a
worker cannot spill, so that it stalls near its memory limit. These are ordinary tasks instead.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from dask.task_spec import Task, TaskRef

from elsewise.base.arrays import Integers
from elsewise.cluster.spread import graph_of, task_name

_MOST_PIECES = 32


@dataclass(frozen=True)
class Stage:
    """`place(frame, number)` gives each row's place in `targets[number]`, which are partitions."""

    targets: dict[int, Sequence[int]]
    place: Callable[[pd.DataFrame, int], Integers]


def exchange(
    parts: Sequence[Delayed], stages: Sequence[Stage], count: int
) -> tuple[dict[Any, Any], list[Any]]:
    """A graph, and the keys of `count` partitions, whose pieces are in their senders' order."""
    graph = graph_of(parts)
    keys = {number: part.key for number, part in enumerate(parts)}
    for stage in stages:
        split, piece, join = map(task_name, ("split", "piece", "join"))
        arriving = defaultdict(list)
        for number in sorted(keys):
            targets, key = stage.targets[number], (split, number)
            graph[key] = Task(key, _split, TaskRef(keys[number]), stage.place, number, len(targets))
            for place, target in enumerate(targets):
                sent = piece, number, place
                graph[sent] = Task(sent, operator.getitem, TaskRef(key), place)
                arriving[target].append(TaskRef(sent))
        keys = {target: (join, target) for target in arriving}
        graph |= {key: Task(key, _joined, *arriving[target]) for target, key in keys.items()}
    return graph, [keys[number] for number in range(count)]


def all_to_all(
    senders: int, receivers: int, destination: Callable[[pd.DataFrame], Integers]
) -> list[Stage]:
    """Stages that keep the rows in order. Each settles one digit of the destination, lowest first,
    so that many partitions do not need a task for every pair.
    """
    most = max(senders, receivers, 2)
    digits = math.ceil(math.log2(most) / math.log2(_MOST_PIECES))
    base = math.ceil(most ** (1 / digits) - 1e-9)
    stages, holders = [], set(range(senders))
    for step in (base**digit for digit in range(digits)):
        targets: dict[int, Sequence[int]] = {}
        for number in holders:
            first = number - number // step % base * step
            targets[number] = range(first, first + base * step, step)
        stages.append(Stage(targets, _Digit(destination, step, base)))
        holders = set().union(*targets.values())
    return stages


@dataclass(frozen=True)
class _Digit:
    destination: Callable[[pd.DataFrame], Integers]
    step: int
    base: int

    def __call__(self, frame: pd.DataFrame, _: int) -> Integers:
        return self.destination(frame) // self.step % self.base


def _split(
    frame: pd.DataFrame, place: Callable[[pd.DataFrame, int], Integers], number: int, count: int
) -> list[pd.DataFrame]:
    if count == 1:
        return [frame]
    places = place(frame, number).astype(np.uint8)  # Which NumPy orders by counting.
    ends = np.bincount(places, minlength=count).cumsum()
    return [frame.take(rows) for rows in np.split(np.argsort(places, kind="stable"), ends[:-1])]


def _joined(*pieces: pd.DataFrame) -> Any:
    filled = [piece for piece in pieces if len(piece)] or pieces[:1]
    return dd.dispatch.concat(filled) if len(filled) > 1 else filled[0]
