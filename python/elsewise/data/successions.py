"""Runs of interventions that a table never shows, and on whose effect it therefore says nothing."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from elsewise.base.arrays import TINY, Booleans, Floats, Integers
from elsewise.data.blocks import Blocks
from elsewise.data.encoding import Encoder
from elsewise.data.grid import Grid, lagged
from elsewise.data.plans import Plan

Succession: TypeAlias = tuple[Hashable, tuple[int, ...]]
"""A yes-or-no or categorical intervention, and the places of its labels in consecutive periods."""

_LONGEST, _MOST_KINDS = 6, 2**12
_LEAST_EXPECTED = 20  # Runs come in clumps, so chance alone can leave out rarer ones.


def unseen_successions(
    grids: Blocks[Grid], encoder: Encoder, names: Sequence[Hashable]
) -> tuple[Succession, ...]:
    """Every pair that never occurs, and each longer run that its parts would have made common."""
    found: list[Succession] = []
    for name in (name for name in names if encoder.variable(name).support.binary):
        columns = encoder.positions([name])
        labels = len(columns) + 1
        lengths = [n for n in range(1, _LONGEST + 1) if labels**n <= _MOST_KINDS]
        counts = grids.sum(_count_runs, columns, lengths)
        for shorter, runs in itertools.pairwise(counts):
            # By a Markov chain of one order less, among the runs that have a next value. Each
            # period has its own, or units that share a calendar would count as so many trials.
            onwards = shorter[1:] / shorter[1:].sum(axis=-1, keepdims=True).clip(TINY)
            expected = np.sum(runs.sum(axis=-1, keepdims=True) * onwards[:, None], axis=0)
            telling = runs.any() if expected.ndim == 2 else expected >= _LEAST_EXPECTED
            unseen = ~runs.any(axis=0) & telling
            found += [(name, tuple(run)) for run in np.argwhere(unseen).tolist()]
    return tuple(found)


def needed(
    grid: Grid, plan: Plan, lags: int, unseen: Sequence[Succession], encoder: Encoder
) -> Iterator[tuple[Succession, Booleans]]:
    """Each unseen succession that the plan could make, with the cells in which it would end."""
    if not (unseen := [s for s in unseen if plan.changed & {*encoder.positions(s[:1]).tolist()}]):
        return
    begun = plan.begun(grid, lags)
    planned = plan.columns(grid, begun)
    for name, run in unseen:
        columns = encoder.positions([name])
        labels = _labels([planned[column] for column in columns])
        changed = labels != _labels(grid.filled[columns])
        changed |= begun & plan.names(columns[0]) & ~grid.seen[columns[0]]
        known = changed | grid.seen[columns[0]]
        if len(columns) == 1 and len(run) == len(set(run)) == 2:
            # To plan none of what never switches back means never, and not its withdrawal.
            known &= begun
        cells, touched = grid.rows >= 0, np.zeros(grid.rows.shape, bool)
        for lag, label in enumerate(reversed(run)):
            cells &= lagged(known & (labels == label), lag)
            touched |= lagged(changed, lag)
        yield (name, run), cells & touched


def describe_succession(succession: Succession, encoder: Encoder) -> str:
    variable = encoder.variable(succession[0])
    labels: Sequence[Hashable] = variable.labels or [
        f"{level:g}" for level in variable.support.levels
    ]
    if variable.labels and not variable.one_hot:
        labels = [variable.labels[pick(variable.codes)] for pick in (np.argmin, np.argmax)]
    return f"{variable.name} = " + ", then ".join(str(labels[place]) for place in succession[1])


def _labels(columns: Sequence[Floats] | Floats) -> Integers:
    return sum((column > 0) * np.uint8(place) for place, column in enumerate(columns, 1))  # type: ignore[return-value,misc]


def _count_runs(grid: Grid, columns: Integers, lengths: Sequence[int]) -> tuple[Floats, ...]:
    """For each length, an array with an axis for when a run starts and for each of its periods."""
    size, labels = len(columns) + 1, _labels(grid.values[columns])
    seen, labels = grid.seen[columns[0]] & (grid.weights > 0), labels.astype(np.uint16)
    runs = [(labels, seen)]
    for length in lengths[:-1]:
        codes, whole = runs[-1]
        runs.append((codes[:-1] * np.uint16(size) + labels[length:], whole[:-1] & seen[length:]))
    # A run that goes on has been counted among the longer ones, and most do.
    counts: list[Floats] = []
    counted = np.zeros((0, grid.units), bool)
    for length, (codes, whole) in reversed(list(zip(lengths, runs, strict=True))):
        fresh, found = whole.copy(), np.zeros((len(codes), *[size] * length))
        fresh[: len(counted)] &= ~counted
        if counts:
            found[: len(counted)] = counts[-1].sum(axis=-1)
        for t in np.flatnonzero(fresh.any(axis=1)):
            found[t].flat += np.bincount(codes[t, fresh[t]], minlength=size**length)
        counts.append(found)
        counted = whole
    return tuple(reversed(counts))
