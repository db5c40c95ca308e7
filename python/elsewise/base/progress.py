"""A progress bar for work that turns out to be long. TQDM_DISABLE=1 hides it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

QUIET_SECONDS = 2.0


class _Meter:
    """Counts steps, and loads tqdm only once there is something to show."""

    def __init__(self, description: str, total: int | None, unit: str) -> None:
        self._options = {"desc": description, "total": total, "unit": f" {unit}", "leave": False}
        self._shown_from = time.monotonic() + QUIET_SECONDS
        self._count = 0
        self._bar: Any = None

    def advance(self, steps: int) -> None:
        self._count += steps
        if self._bar is not None:
            self._bar.update(steps)
        elif time.monotonic() >= self._shown_from:
            from tqdm import tqdm

            self._bar = tqdm(initial=self._count, **self._options)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


_current: ContextVar[_Meter | None] = ContextVar("progress", default=None)


@contextmanager
def progress(description: str, *, total: int | None = None, unit: str = "passes") -> Iterator[None]:
    """Within this, `advance` moves a bar."""
    meter = _Meter(description, total, unit)
    token = _current.set(meter)
    try:
        yield
    finally:
        _current.reset(token)
        meter.close()


def advance(steps: int = 1) -> None:
    if (meter := _current.get()) is not None:
        meter.advance(steps)
