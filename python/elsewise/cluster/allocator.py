"""Lets a sum reuse its temporary arrays on a Dask worker.

Dask starts workers with MALLOC_TRIM_THRESHOLD_ set, under which glibc maps every array of over
128 kB afresh. A pass over small pieces then spends several times longer on page faults than on
arithmetic.
"""

from __future__ import annotations

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM, _MMAP = -1, -3  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, of malloc.h.
_REUSING = {_TRIM: 2**26, _MMAP: 2**25}  # The most that glibc reaches when left to itself.
_GLIBC = platform.libc_ver()[0] == "glibc"


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Afterwards the worker's settings are back, and the freed memory is returned to the system."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not (_GLIBC and trim.isdecimal()):
        yield
        return
    libc = ctypes.CDLL(None)
    before = {_TRIM: int(trim), _MMAP: int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 2**17))}
    for option, value in _REUSING.items():
        libc.mallopt(option, value)
    try:
        yield
    finally:
        for option, value in before.items():
            libc.mallopt(option, value)
        libc.malloc_trim(0)
