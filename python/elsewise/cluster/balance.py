"""Every round waits for the busiest worker, so partitions are evened out once, at the start."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from typing import Any

from dask.delayed import Delayed
from distributed import Future, futures_of


def balanced(parts: Sequence[Delayed], lengths: Sequence[int]) -> list[Delayed]:
    """The same finished partitions, some moved to workers that had less than their share."""
    futures: list[Future[Any]] = [future for part in parts for future in futures_of(part)]
    if not futures:  # The local scheduler has no workers.
        return list(parts)
    client, result = futures[0].client, list(parts)
    holders = client.who_has(futures)
    homes = [next(iter(holders.get(future.key, ())), "") for future in futures]
    for number, worker in moves(homes, lengths, client.nthreads()).items():
        moved = client.submit(
            _moved, futures[number], workers=worker, allow_other_workers=True, pure=False
        )
        result[number] = Delayed(moved.key, {moved.key: moved})
    return result


def moves(
    homes: Sequence[str], lengths: Sequence[int], threads: Mapping[str, int]
) -> dict[int, str]:
    """New homes by partition. A worker keeps its longest, until it has its share of the rows."""
    share = sum(lengths) / max(sum(threads.values()), 1)
    loads, surplus = dict.fromkeys(threads, 0.0), []
    for number in sorted(range(len(lengths)), key=lambda number: -lengths[number]):
        home = homes[number]
        if home in loads and loads[home] + lengths[number] / threads[home] / 2 <= share:
            loads[home] += lengths[number] / threads[home]
        else:
            surplus.append(number)
    lightest, found = sorted((load, worker) for worker, load in loads.items()), {}
    for number in surplus if lightest else ():
        load, worker = lightest[0]
        heapq.heapreplace(lightest, (load + lengths[number] / threads[worker], worker))
        if worker != homes[number]:
            found[number] = worker
    return found


def _moved(partition: Any) -> Any:
    return partition
