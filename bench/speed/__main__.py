"""Times each public call beside the fastest other tool: `cd bench; python -m speed [JOB ...]`."""

import argparse
from pathlib import Path

from speed.jobs import REAL, SIMULATED, THREADED
from speed.report import duration, figure, header, row, verdict
from speed.runner import Race, ToolError, run

TWO_THREAD_TARGET = 1.7


def attempt(race: Race, adapter: str, **settings) -> tuple[float | None, str, str, str]:
    """The seconds, and the table's cells for the tool, its time and its accuracy."""
    try:
        timing = run(race, adapter, **settings)
    except ToolError as error:
        return None, adapter, str(error), ""
    return timing.seconds, timing.tool, duration(timing.seconds), timing.accuracy


def speed_up(slow: float | None, fast: float | None, target: float) -> tuple[str, str]:
    if slow is None or fast is None:
        return "", f"{target:.3g}, not measured"
    return figure(slow / fast), verdict(f"{target:.3g}", slow / fast >= target)


def beside_rivals(races, *, alone: bool, **settings) -> None:
    header("Job", "elsewise", "Accuracy", "Against", "Its time", "Accuracy", "Speed-up", "Target")
    for race in races:
        ours, _, *our_cells = attempt(race, race.ours, **settings)
        if alone:
            row(race.title, *our_cells, *[""] * 5)
            continue
        for rival in race.rivals:
            theirs, tool, *cells = attempt(race, rival.adapter, **settings)
            against = f"{tool}, {rival.note}" if rival.note else tool
            row(race.title, *our_cells, against, *cells, *speed_up(theirs, ours, rival.target))


def on_two_threads(races) -> None:
    header("Job", "One thread", "Two threads", "Speed-up", "Target")
    for race in races:
        one, two = (attempt(race, race.ours, threads=count, cpu_time=False) for count in (1, 2))
        row(race.title, one[2], two[2], *speed_up(one[0], two[0], TWO_THREAD_TARGET))


def main() -> None:
    known = [*SIMULATED, *REAL, "threads"]
    parser = argparse.ArgumentParser(prog="python -m speed", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of: {', '.join(known)}; by default, all")
    parser.add_argument("--data", type=Path, help=f"the folder of CSV files for {', '.join(REAL)}")
    parser.add_argument("--threads", type=int, default=1, help="for every tool alike")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    parser.add_argument("--alone", action="store_true", help="leave the other tools out")
    options = parser.parse_args()
    jobs = options.jobs or [job for job in known if options.data or job not in REAL]
    if unknown := sorted(set(jobs) - set(known)):
        parser.error(f"unknown job {unknown[0]!r}; choose from {', '.join(known)}")
    if not options.data and (real := sorted(set(jobs) & set(REAL))):
        parser.error(f"{real[0]} needs --data")

    def races(names):
        for name in names:
            if name in REAL:
                yield from REAL[name](options.seed, options.data)
            else:
                yield from SIMULATED[name](options.seed)

    print(f"{'CPU' if options.cpu_time else 'Wall'} time, on {options.threads} thread(s).")
    if not options.data and not options.jobs:
        print(f"Left out for want of --data: {', '.join(REAL)}.")
    if compared := [job for job in jobs if job != "threads"]:
        settings = {"threads": options.threads, "cpu_time": options.cpu_time}
        beside_rivals(races(compared), alone=options.alone, **settings)
    if "threads" in jobs:
        on_two_threads(races(THREADED))


if __name__ == "__main__":
    main()
