"""Time and peak memory by size, shape and library: `cd bench; python -m growth [TABLE ...]`."""

import argparse
import os
import re
import time
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from growth import calls, survey
from growth.meter import Cost, measure
from speed.report import duration, figure, header, row, verdict

MOST_GROWTH = 12
LEAST_MEGABYTES = 2  # Below this, a peak is the allocator's noise.
MOST_MEMORY = 1.5


def _cell(cost: Cost | str) -> str:
    return cost if isinstance(cost, str) else f"{duration(cost.seconds)}, {cost.megabytes:.0f} MB"


def _growth(usual: Cost | str, large: Cost | str) -> str:
    if isinstance(usual, str) or isinstance(large, str):
        return ""
    slower = large.seconds / usual.seconds
    larger = large.megabytes / max(usual.megabytes, LEAST_MEGABYTES)
    return verdict(f"{slower:.1f} and {larger:.1f}", max(slower, larger) <= MOST_GROWTH)


def _by_size(named_calls: dict, shapes: dict, libraries: list[str], options, meter) -> None:
    for shape in options.shapes:
        sizes = shapes[shape][: 2 if options.quick else 3]
        growth = [] if options.quick else [f"Growth in time and memory, at most {MOST_GROWTH}"]
        header(f"{shape.capitalize()}: units × periods", "From", *map(str, sizes), *growth)
        for name, prepare in named_calls.items():
            for library in libraries if re.search(options.calls, name) else []:
                warm_up = partial(prepare, shapes["long"][0], library)
                costs = [meter(partial(prepare, size, library), warm_up) for size in sizes]
                row(name, library, *map(_cell, costs), *(_growth(*costs[1:]) for _ in growth))


def one_row(options, meter) -> None:
    _by_size(calls.ONE_ROW, calls.ONE_ROW_SIZES, options.libraries, options, meter)


def panel(options, meter) -> None:
    frames = [library for library in options.libraries if library != "numpy"]
    _by_size(calls.PANEL, calls.PANEL_SIZES, frames, options, meter)


def _hidden_graph(meter, units: int, columns: int, spread: float, library: str) -> Cost | str:
    prepare, warm_up = (
        partial(calls.hidden_graph, n, p, spread, library) for n, p in [(units, columns), (200, 10)]
    )
    return meter(prepare, warm_up, patience=3600)


def million(options, meter) -> None:
    units, columns = 1_000_000, 100
    header("n = 1,000,000, p = 100, from", "Cost", "Peak beyond the table, in tables")
    for library in options.libraries:
        cost, share = _hidden_graph(meter, units, columns, 0.3, library), ""
        if isinstance(cost, Cost):
            tables = cost.megabytes / (8 * units * columns / 2**20)
            share = verdict(f"{tables:.2f}, under {MOST_MEMORY}", tables < MOST_MEMORY)
        row(library, _cell(cost), share)


def many_columns(options, meter) -> None:
    units, columns = 10_000, 5000

    def product(n, p):
        x = np.ones((n, p))
        return lambda: x.T @ x

    one_pass = meter(partial(product, units, columns), partial(product, 10, 10))
    header("n = 10,000, p = 5,000, from", "Cost", "Time, in products xᵀx")
    for library in options.libraries:
        cost = _hidden_graph(meter, units, columns, 0, library)
        known = isinstance(cost, Cost) and isinstance(one_pass, Cost)
        row(library, _cell(cost), figure(cost.seconds / one_pass.seconds) if known else "")


def cliffs(options, meter) -> None:
    """Each draw is a fit and one question, and the costliest come first."""
    warm_up, found = (
        partial(survey.fitting, survey.Case(*(each[0] for each in survey.CHOICES.values())), 500),
        [],
    )
    for seed in range(options.seed, options.seed + options.draws):
        case, question = survey.Case.drawn(seed), [*survey.QUESTIONS][seed % len(survey.QUESTIONS)]
        rows = len(case.table(options.rows))
        for name, call in [
            ("fit", survey.fitting),
            (question, partial(survey.asking, question=question)),
        ]:
            cost = meter(partial(call, case, options.rows), warm_up)
            if isinstance(cost, str):
                found.append((0 if "Error" in cost else np.inf, seed, case, name, cost, ""))
                break
            each = 1e6 * cost.seconds / rows, 1024 * cost.megabytes / rows
            found.append((each[0], seed, case, name, *map(figure, each)))
    header("Seed", "Panel", "Call", "µs a row", "kB a row")
    for _, *cells in sorted(found, key=lambda each: -each[0]):
        row(*map(str, cells))


def main() -> None:
    tables = {table.__name__: table for table in (one_row, panel, million, many_columns, cliffs)}
    parser = argparse.ArgumentParser(prog="python -m growth", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of: {', '.join(tables)}")
    parser.add_argument("--calls", default="", help="a regular expression, such as ^fit")
    parser.add_argument("--libraries", nargs="+", choices=calls.LIBRARIES, default=["pandas"])
    parser.add_argument("--shapes", nargs="+", choices=["long", "wide"], default=["long", "wide"])
    parser.add_argument("--quick", action="store_true", help="leave the largest size out")
    parser.add_argument("--patience", type=float, default=120, help="seconds to wait for a case")
    parser.add_argument("--draws", type=int, default=56, help="how many panels `cliffs` tries")
    parser.add_argument("--seed", type=int, default=0, help="that of the first")
    parser.add_argument("--rows", type=int, default=20_000, help="in each")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    options = parser.parse_args()
    if unknown := sorted(set(options.tables) - set(tables)):
        parser.error(f"unknown table {unknown[0]!r}; choose from {', '.join(tables)}")
    os.environ["TQDM_DISABLE"] = "1"
    clock = time.process_time if options.cpu_time else time.perf_counter
    with threadpool_limits(options.threads):
        for name in options.tables or ["one_row", "panel"]:
            tables[name](options, partial(measure, clock=clock, patience=options.patience))


if __name__ == "__main__":
    main()
