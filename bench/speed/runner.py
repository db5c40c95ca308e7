"""Runs adapters, each in a process of its own, on the same data and threads."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from speed.tools import REQUIREMENTS

THREAD_SETTINGS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
)


@dataclass(frozen=True)
class Rival:
    """`target` is the least that its time, divided by ours, should be."""

    adapter: str
    target: float
    note: str = ""


@dataclass(frozen=True)
class Race:
    """Adapters are named "tool.function". `accuracy` puts any one's answer into words."""

    title: str
    inputs: dict
    ours: str
    rivals: Sequence[Rival]
    accuracy: Callable[..., str] = field(default=lambda *answer: "")


@dataclass(frozen=True)
class Timing:
    tool: str
    seconds: float
    accuracy: str


class ToolError(Exception):
    """A tool could not be installed, or failed."""


def run(race: Race, adapter: str, *, threads: int, cpu_time: bool) -> Timing:
    python = _interpreter(adapter.split(".")[0])
    with tempfile.TemporaryDirectory() as folder:
        inputs, outputs = Path(folder, "inputs.npz"), Path(folder, "outputs.npz")
        np.savez(inputs, **race.inputs)
        clock = "cpu" if cpu_time else "wall"
        command = [*python, "-m", "speed.worker", adapter, inputs, outputs, clock]
        in_subprocess(command, "failed", threads=threads)
        with np.load(outputs) as found:
            answer = [found[name] for name in found if name.startswith("arr_")]
            return Timing(str(found["tool"]), float(found["seconds"]), race.accuracy(*answer))


def in_subprocess(command: list, failure: str, *, threads: int = 1) -> str:
    """The output of a command, run where it can import the benchmarks."""
    settings = dict.fromkeys(THREAD_SETTINGS, str(threads)) | {"TQDM_DISABLE": "1"}
    done = subprocess.run(
        command,
        cwd=Path(__file__).parents[1],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        print(done.stderr, file=sys.stderr)
        last_line = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise ToolError(f"{failure}: {last_line[:120]}")
    return done.stdout


def _interpreter(tool: str) -> list[str]:
    if tool not in REQUIREMENTS:
        return [sys.executable]
    wanted = [f"--with={requirement}" for requirement in REQUIREMENTS[tool]]
    python = ["uv", "run", "--no-project", "--isolated", f"--python={sys.executable}"]
    python += [*wanted, "python"]
    in_subprocess([*python, "-c", ""], "could not be installed")
    return python
