"""The time and peak memory of one call, in a process of its own. It reads Linux's counters."""

import ctypes
import multiprocessing
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    """`megabytes` is the peak, less what the process held before: the table, and any model."""

    seconds: float
    megabytes: float


def _megabytes(counter: str) -> float:
    return int(re.search(rf"{counter}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _measure(prepare, warm_up, clock) -> Cost:
    warm_up()()
    call = prepare()
    ctypes.CDLL(None).malloc_trim(0)  # Or the call could reuse freed pages without being charged.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    held, started = _megabytes("VmRSS"), clock()
    call()
    return Cost(clock() - started, _megabytes("VmHWM") - held)


def measure(prepare, warm_up, *, clock, patience: float) -> Cost | str:
    """The cost of `prepare()()`, or why there is none."""
    context = multiprocessing.get_context("fork")
    results, sender = context.Pipe(duplex=False)

    def work():
        try:
            sender.send(_measure(prepare, warm_up, clock))
        except Exception as error:
            sender.send(f"{type(error).__name__}: {str(error)[:100]}")

    child = context.Process(target=work)
    child.start()
    sender.close()
    try:
        return results.recv() if results.poll(patience) else f"stopped after {patience:g} s"
    except EOFError:
        return "the process died"
    finally:
        child.kill()
        child.join()
