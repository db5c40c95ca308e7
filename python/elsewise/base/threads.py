"""The thread pools of BLAS and OpenMP."""

from __future__ import annotations

import contextvars
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ContextDecorator, contextmanager
from typing import TypeVar

import scipy.linalg  # noqa: F401  Its BLAS must be loaded before the thread pools are listed.
from threadpoolctl import ThreadpoolController

from elsewise.base import _core  # So must the core's OpenMP.

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def _pools(api: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=api)


def _set_blas_threads(counts: Iterable[int]) -> None:
    pools = _pools("blas")
    for pool, count in zip(pools.lib_controllers, counts, strict=False):
        pool.set_num_threads(count)
    with pools.limit():  # Until this thread leaves such a block, threadpoolctl ignores all others.
        pass


class _SerialBlas(ContextDecorator):
    """Holds BLAS to one thread, whose count would change the bits and crowd the core's threads.

    The count belongs to the process, so the first call in saves it, and the last one restores it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._before: list[int] = []
        # A child forked while another thread held the lock could never take it.
        release = self._lock.release
        os.register_at_fork(
            before=self._lock.acquire, after_in_parent=release, after_in_child=release
        )

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._before = [pool.num_threads for pool in _pools("blas").lib_controllers]
            _set_blas_threads(itertools.repeat(1))
            self._callers += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                _set_blas_threads(self._before)


serial_blas = _SerialBlas()


@contextmanager
def single_threaded() -> Iterator[None]:
    """Holds the core to one thread too. OpenMP's count belongs to the calling thread alone."""
    with serial_blas, _pools("openmp").limit(limits=1):
        yield


def map_on_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map` on the core's threads, which NumPy's work then shares too. Items should cost alike."""
    threads = _core.thread_count()
    for first in range(0, len(items), threads):
        wave = items[first : first + threads]
        yield from _core.call_together(
            [functools.partial(contextvars.copy_context().run, function, item) for item in wave]
        )
