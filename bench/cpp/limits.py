"""Runs the C++ benchmarks, and prints each kernel beside the machine's limit for its work.

A kernel can be no faster than its memory traffic, nor than its arithmetic. Each of those is a
count of operations, declared by the benchmark, times their cost as measured in the same run.
"""

import argparse
import json
import subprocess
from collections import defaultdict

MEMORY = ("read", "copy")
ARITHMETIC = ("fma", "exp", "log", "uniform", "normal")
TARGET = 0.5


def measure(options: argparse.Namespace) -> dict:
    """For each instruction set and thread count, each benchmark's nanoseconds and counters."""
    wanted = f"(^limit|{options.kernels}).*/({options.isa})/({options.threads})/"
    flags = [f"--benchmark_filter={wanted}", "--benchmark_format=json", "--benchmark_min_time=0.2"]
    found = defaultdict(dict)
    for run in json.loads(subprocess.check_output([options.program, *flags]))["benchmarks"]:
        if run.get("error_occurred"):
            raise RuntimeError(f"{run['name']}: {run['error_message']}")
        name, isa, threads, _, _ = run["name"].rsplit("/", 4)
        milliseconds = run["cpu_time" if options.cpu_time else "real_time"]
        found[isa, threads][name] = run | {"nanoseconds": 1e6 * milliseconds}
    return found


def report(runs: dict) -> None:
    limits = {name: runs.pop(f"limit/{name}") for name in MEMORY + ARITHMETIC}
    cost = {name: run["nanoseconds"] / run[name] for name, run in limits.items()}
    print(
        "Nanoseconds a value:", ", ".join(f"{name} {ns:.3g}" for name, ns in cost.items()), end=""
    )
    print(f". That is {8 / cost['read']:.0f} GB/s read and {2 / cost['fma']:.0f} GFLOP/s.\n")
    print(
        "| Kernel | ns a cell | Limit | Set by, a cell | Share of the limit |\n" + "|---" * 5 + "|"
    )
    for name, run in runs.items():
        sides = (
            {operation: run[operation] / run["cells"] for operation in side if operation in run}
            for side in (MEMORY, ARITHMETIC)
        )
        limit, work = max(
            ((sum(count * cost[op] for op, count in side.items()), side) for side in sides),
            key=lambda pair: pair[0],
        )
        ours = run["nanoseconds"] / run["cells"]
        derivation = " + ".join(f"{count:g} {operation}" for operation, count in work.items())
        share = f"{limit / ours:.0%}{'' if limit / ours >= TARGET else ', **under half**'}"
        print(f"| {name} | {ours:.3g} | {limit:.3g} | {derivation} | {share} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of elsewise_bench")
    parser.add_argument("--kernels", default=".", help="a regular expression, such as gibbs")
    parser.add_argument("--isa", default="[a-z0-9]+", help="baseline, avx2 or avx512")
    parser.add_argument("--threads", default="[0-9]+")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    for (isa, threads), runs in measure(parser.parse_args()).items():
        print(f"\n### {isa}, {threads} thread(s)\n")
        report(runs)
