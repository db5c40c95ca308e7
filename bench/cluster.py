"""Fits on a `LocalCluster` of worker processes, beside the same fits in memory.

    python bench/cluster.py timing      # Wants two idle cores.
    python bench/cluster.py traffic agreement
    python bench/cluster.py memory

Tables are simulated into Parquet files in a temporary folder, which is removed afterwards.
"""

import argparse
import contextlib
import gc
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster
from distributed.protocol import pickle
from threadpoolctl import threadpool_limits

import elsewise as ew
from elsewise.cluster import spread

SITES, PERIODS, REPEATS = 5, 10, 3


def log(rows, first, rng):
    """One row a user: at each of five sites, a covariate, an offer, and what was spent."""
    taste, v = rng.standard_normal(rows), rng.standard_normal((SITES, rows))
    a = (0.5 * taste + rng.logistic(size=(SITES, rows)) > 0).astype(float)
    y = 0.5 * a + 0.5 * taste + 0.3 * v + rng.standard_normal((SITES, rows))
    groups = {"v": v, "a": a, "y": y}.items()
    return pd.DataFrame({f"{name}{k}": x[k] for name, x in groups for k in range(SITES)})


def history(rows, first, rng):
    """One row a user and period, with an intervention that reacts to the last outcome."""
    units = rows // PERIODS
    taste, (y, a) = rng.standard_normal(units), np.zeros((2, PERIODS + 1, units))
    for t in range(1, PERIODS + 1):
        a[t] = 0.5 * taste + 0.5 * y[t - 1] + rng.logistic(size=units) > 0
        y[t] = 0.5 * y[t - 1] + a[t] + taste + rng.standard_normal(units)
    period, user = np.indices((PERIODS, units)).reshape(2, -1)
    ids = {"user": user + first // PERIODS, "period": period}
    return pd.DataFrame(ids | {"a": a[1:].ravel(), "y": y[1:].ravel()})


def adoption(rows, first, rng):
    frame = history(rows, first, rng)
    dates = rng.integers(3, 2 * PERIODS, rows // PERIODS)
    a = 1.0 * (frame["period"] >= np.tile(dates, PERIODS))
    return frame.assign(a=a, y=frame["y"] + a)


def clicks(rows, first, rng):
    frame = history(rows, first, rng)
    return frame.assign(y=rng.poisson(np.exp(frame["y"] / 4)))


def fit_log(data):
    v, a, y = ([f"{name}{k}" for k in range(SITES)] for name in "vay")
    return ew.fit(data, covariates={"v": v}, interventions={"a": a}, outcomes={"y": y})


def fit_history(data):
    return ew.fit_panel(data, unit="user", time="period", outcomes="y", interventions="a")


KINDS = {
    "fit": (log, fit_log, False),
    "fit_panel": (history, fit_history, False),
    "adoption": (adoption, fit_history, False),
    "counts": (clicks, fit_history, False),
    "scattered_panel": (history, fit_history, True),
}


def write(kind, folder, rows, files, seed):
    """Each file has whole units, or if they are scattered, a random share of every unit's rows."""
    simulate, _, scattered = KINDS[kind]
    with contextlib.ExitStack() as stack:
        writers = {}
        for k in range(files):
            rng = np.random.default_rng([seed, k])
            part = simulate(rows // files, k * (rows // files), rng)
            homes = rng.integers(files, size=len(part)) if scattered else np.full(len(part), k)
            for home, piece in part.groupby(homes):
                piece = pa.Table.from_pandas(piece, preserve_index=False)
                if home not in writers:
                    path, plain = Path(folder) / f"{home:04}.parquet", {"use_dictionary": False}
                    writer = pq.ParquetWriter(path, piece.schema, compression=None, **plain)
                    writers[home] = stack.enter_context(writer)
                writers[home].write_table(piece)


@contextlib.contextmanager
def parquet(kind, rows, files, seed):
    """Written by another process, so that this one's peak memory is the driver's."""
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as writer:
            writer.submit(write, kind, folder, rows, files, seed).result()
        yield folder


@contextlib.contextmanager
def workers(count, **options):
    options |= {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@contextlib.contextmanager
def counted(before_round=lambda number: None):
    """Rounds are the times that the driver waits. Bytes are its pickled calls and their results."""
    counts = {"rounds": 0, "sent": 0, "received": 0}
    pickled, gather = spread._pickled, spread._gather

    def sending(*args):
        message, needed = pickled(*args)
        counts["sent"] += len(message)
        return message, needed

    def receiving(*args):
        counts["rounds"] += 1
        before_round(counts["rounds"])
        result = gather(*args)
        counts["received"] += len(pickle.dumps(result))
        return result

    with mock.patch.multiple(spread, _pickled=sending, _gather=receiving):
        yield counts


def answers(model):
    effect = model.effect({"a": 1}, {"a": 0})
    parameters = model.coupling if isinstance(model, ew.Model) else model.coefficients["estimate"]
    return np.array([effect.estimate, effect.se, *np.ravel(parameters)])


def timed(name, client, fit, read):
    """Median seconds on the clock, after a warm-up. Prints the processor time too."""

    def now():
        remote = sum(client.run(time.process_time).values()) if client else 0
        return np.array([time.perf_counter(), time.process_time(), remote])

    def run():
        gc.collect()  # Frees what the last fit left on the workers.
        start = now()
        fit(read())
        return now() - start

    clock, here, there = np.median([run() for _ in range(1 + REPEATS)][1:], axis=0)
    print(f"  {name:24}{clock:6.2f} s   CPU: driver {here:5.2f} s, workers {there:5.2f} s")
    return clock


def timing(kind, rows, seed):
    """From the Parquet files to the model."""
    fit = KINDS[kind][1]
    with parquet(kind, rows, 8, seed) as folder:
        with threadpool_limits(2):
            times = [timed("in memory, two threads", None, fit, lambda: pd.read_parquet(folder))]
        for count, name in (1, "one worker"), (2, "two workers"):
            with workers(count, memory_limit=0) as client:
                times.append(timed(name, client, fit, lambda: dd.read_parquet(folder)))
    memory, one, two = times
    print(f"  two workers: {one / two:.2f} times as fast as one, {two / memory:.2f} of in memory")


def traffic(kind, rows, seed):
    _, fit, _ = KINDS[kind]
    with workers(2, memory_limit=0) as client:
        for size in rows // 16, rows // 4, rows:
            with parquet(kind, size, 8, seed) as folder:
                for step in "fit", "effect":
                    before = moved(client)
                    with counted() as counts:
                        if step == "fit":
                            model = fit(dd.read_parquet(folder))
                        else:
                            model.effect({"a": 1}, {"a": 0})
                    print(
                        f"  {size:>10} rows, {step:6} {counts['rounds']:3} rounds, "
                        f"{counts['sent'] / 1e6:.3f} MB sent, {counts['received'] / 1e6:.3f} MB "
                        f"received, {(moved(client) - before) / 1e6:.1f} MB between workers"
                    )


def moved(client):
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


def agreement(kind, rows, seed):
    """The largest gap from the in-memory parameters, effect and standard error."""
    _, fit, _ = KINDS[kind]
    with parquet(kind, rows // 20, 2, seed) as folder, workers(2) as client:
        frame = pd.read_parquet(folder)
        expected, whole = answers(fit(frame)), dd.read_parquet(folder)

        def end_a_worker(number):
            if number == 12:
                held = client.has_what()
                client.restart_workers([max(held, key=lambda worker: len(held[worker]))])

        cuts = {
            "one partition": (whole.repartition(npartitions=1), lambda number: None),
            "13 shuffled": (whole.shuffle(frame.columns[-1], npartitions=13), lambda number: None),
            "5, and a worker ended": (whole.repartition(npartitions=5), end_a_worker),
        }
        for name, (data, before_round) in cuts.items():
            with counted(before_round):
                print(f"  {name:24}{np.abs(answers(fit(data)) - expected).max():.1e}")


def memory(kind, rows, seed, limit=600e6):
    """Run it alone: the driver's peak, which includes the scheduler's, is that of this process."""
    simulate, fit, _ = KINDS[kind]
    width = simulate(PERIODS, 0, np.random.default_rng(0)).shape[1]
    # Arrow's own pool keeps what it frees, which a worker can neither spill nor give back.
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"
    size, files = 2 * 2 * limit, 120
    rows = int(size / 8 / width / files / PERIODS + 1) * files * PERIODS
    with parquet(kind, rows, files, seed) as folder, workers(2, memory_limit=limit) as client:
        first = set(client.nthreads())
        effect = fit(dd.read_parquet(folder)).effect({"a": 1}, {"a": 0})
        lost = len(first - set(client.nthreads()))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"  {rows} rows, {size / 1e6:.0f} MB, on two workers of {limit / 1e6:.0f} MB: {effect}")
    print(f"  the driver's peak was {peak:.0f} MB, and {lost} workers were restarted")


def main():
    parts = {part.__name__: part for part in (timing, traffic, agreement, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for part in arguments.parts:
        for kind in arguments.kinds:
            print(f"{part}: {kind}", flush=True)
            parts[part](kind, arguments.rows, arguments.seed)


if __name__ == "__main__":
    main()
