"""Times one adapter in this process. It needs only NumPy, so it runs in any environment."""

import importlib
import os
import resource
import sys
import time
from importlib.metadata import version

import numpy as np

from speed.tools import REQUIREMENTS

BUDGET_SECONDS = 1.0


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def median_seconds(call, clock, budget: float = BUDGET_SECONDS) -> float:
    """Over as many calls as start within the budget."""
    times = []
    while sum(times) < budget:
        started = clock()
        call()
        times.append(clock() - started)
    return float(np.median(times))


def main(adapter: str, inputs: str, outputs: str, clock: str) -> None:
    # JAX has no setting for its thread count, and takes every core that it is allowed.
    threads = int(os.environ["OMP_NUM_THREADS"])
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])

    tool, name = adapter.split(".")
    prepare = getattr(importlib.import_module(f"speed.tools.{tool}"), name)
    with np.load(inputs) as arrays:
        call = prepare(**{key: a if a.ndim else a.item() for key, a in arrays.items()})
    answer = call()  # The warm-up.
    seconds = median_seconds(call, cpu_seconds if clock == "cpu" else time.perf_counter)
    package = REQUIREMENTS.get(tool, [tool])[0]
    label = package if package == "elsewise" else f"{package} {version(package)}"
    parts = answer if isinstance(answer, tuple) else (answer,)
    np.savez(outputs, *parts, seconds=seconds, tool=label)


if __name__ == "__main__":
    main(*sys.argv[1:])
