"""Threads, the GIL, signals and forks."""

import functools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tqdm
from threadpoolctl import threadpool_info, threadpool_limits

import elsewise as ew
import panel_scenarios
import scenarios
from elsewise.base import _core, progress
from elsewise.base.threads import serial_blas, single_threaded
from elsewise.data import panel as reading


def spins(sweeps, rows=1000):
    return ew.sample(np.zeros((rows, 20)), np.zeros((20, 20)), scenarios.SPINS, sweeps=sweeps)


def answers():
    study = scenarios.chain(2000, 4, support=ew.Interval(-1, 1))
    model = ew.fit(study.x, **study.groups, support=study.support)
    what_if, effect = model.counterfactual({"a": 1}), model.effect({"a": 1}, {"a": 0})
    return [study.x, model.coupling, model.unit_field, what_if.mean, what_if.sample(2), effect.se]


def test_the_bits_do_not_depend_on_the_thread_count():
    with threadpool_limits(1):
        assert _core.thread_count() == 1
        alone = answers()
    with threadpool_limits(3):
        assert all(map(np.array_equal, alone, answers()))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK_CELLS", 2000)


def panel_effect(frame, plan):
    model = ew.fit_panel(frame, unit="unit", time="time", outcomes="y", interventions="a")
    effect = model.effect({"a": plan}, {"a": 0})
    return [effect.estimate, effect.se, *effect.by_unit["estimate"]]


@pytest.mark.parametrize("simulate", [panel_scenarios.feedback, panel_scenarios.binary_feedback])
def test_nor_do_those_of_a_panel_whose_blocks_share_the_threads(simulate, small_blocks):
    frame, found = simulate(0, units=1000, periods=8).frame, []
    for threads in (1, 3):
        with threadpool_limits(threads):
            found.append(panel_effect(frame, lambda past: past["y"] <= 0))
    assert found[0] == found[1]


def test_an_error_on_another_thread_reaches_the_caller(small_blocks):
    if _core.thread_count() == 1:
        pytest.skip("There is only one thread.")

    def rule(past):
        return 1 / (threading.current_thread() is threading.main_thread())

    frame = panel_scenarios.feedback(0, units=1000, periods=8).frame
    with pytest.raises(ValueError, match="ZeroDivisionError"):
        panel_effect(frame, rule)


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def three_blas_threads():
    """Set by a thread that ends, since threadpoolctl lets only one live thread set the count."""
    with ThreadPoolExecutor(1) as thread:
        limit = thread.submit(threadpool_limits, 3, "blas").result()
    yield
    with limit:
        pass


@pytest.mark.parametrize("limit", [lambda: serial_blas, single_threaded])
def test_blas_has_one_thread_until_the_last_of_overlapping_calls_ends(limit, three_blas_threads):
    before = blas_threads()  # Other tests may have loaded a BLAS that has only one thread.
    assert 3 in before
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        calls, seen = [(first, limit()), (second, limit())], []
        for thread, call in calls:
            thread.submit(call.__enter__).result()
        for thread, call in calls:  # The first in is the first out.
            thread.submit(call.__exit__, None, None, None).result()
            seen.append(blas_threads())
    assert seen == [{1}, before]


@pytest.fixture
def interruptible():
    """A process started in the background inherits an order to ignore Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_from_another_thread_stops_a_long_call(interruptible):
    """The timer's thread can send the signal only if the call has released the GIL."""
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.monotonic()
    with threadpool_limits(2), pytest.raises(KeyboardInterrupt):
        spins(10**6)
    assert time.monotonic() - start < 5


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_works():
    with threadpool_limits(2):
        expected = spins(5)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert np.array_equal(pool.apply_async(spins, [5]).get(timeout=30), expected)


@pytest.mark.parametrize(("name", "shown"), [("baseline", "baseline"), ("sse9", "is 'sse9', but")])
def test_the_environment_forces_an_instruction_set(name, shown):
    command = [sys.executable, "-c", "import elsewise.base._core as c; print(c.selected_isa())"]
    run = subprocess.run(command, env=os.environ | {"ELSEWISE_ISA": name}, capture_output=True)
    assert shown in (run.stdout + run.stderr).decode()


def test_only_long_work_shows_a_bar(monkeypatch, capsys):
    # tqdm reads TQDM_DISABLE once, at import, as the default of this argument.
    monkeypatch.setattr(tqdm, "tqdm", functools.partial(tqdm.tqdm, disable=False))
    x = spins(1)
    ew.fit(x[:, :4])
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    ew.fit(x[:, :4])
    assert "Fitting" in capsys.readouterr().err
