import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import betahat as bh
from betahat.runtime import progress as progress_module
from betahat.runtime import threads
from betahat.runtime.errors import collect_warnings, warn
from betahat.runtime.seeds import generator, task_seeds
from betahat.runtime.threads import check_cancelled, parallel_map, serial_blas, thread_count


@pytest.fixture(autouse=True)
def three_threads():
    before = thread_count()
    bh.set_threads(3)
    yield
    bh.set_threads(before)


def test_nested_loops_keep_their_order_and_the_budget():
    running, most, lock = 0, 0, threading.Lock()

    def leaf(value):
        nonlocal running, most
        with lock:
            running += 1
            most = max(most, running)
        time.sleep(0.002)
        with lock:
            running -= 1
        return value

    result = parallel_map(lambda row: parallel_map(leaf, range(row, row + 5)), range(7))
    assert result == [list(range(row, row + 5)) for row in range(7)]
    assert most <= 3


def test_a_waiting_caller_never_resumes_beyond_the_budget():
    budget, spare = threads._budget, []

    def nest(depth):
        time.sleep(0.0001)
        if depth:
            parallel_map(nest, [depth - 1, 0, depth - 1])
        spare.append(budget.spare)

    nest(9)
    assert min(spare) >= 0
    assert budget.spare == 2


def test_the_whole_budget_is_used():
    barrier = threading.Barrier(3, timeout=30)
    assert sorted(parallel_map(lambda _: barrier.wait(), range(3))) == [0, 1, 2]


def test_the_earliest_error_is_raised():
    def fail(item):
        time.sleep(0.02 if item == 0 else 0)
        raise ValueError(item)

    with pytest.raises(ValueError, match="0"):
        parallel_map(fail, range(6))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_interrupt_stops_the_workers(request):
    # A shell's background jobs start with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    started, stopped = threading.Barrier(2, timeout=30), threading.Event()

    def work(_):
        started.wait()
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        try:
            for _ in range(30_000):
                check_cancelled()
                time.sleep(0.001)
        finally:
            stopped.set()

    with pytest.raises(KeyboardInterrupt):
        parallel_map(work, range(2))
    assert stopped.wait(20)


def test_blas_is_held_to_one_thread_and_restored():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with serial_blas:
        assert counts() == {1}
    with threadpool_limits(2, "blas"):
        bh.lm("medv ~ .", bh.dataset("Boston"))
        assert counts() == {2}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore")
def test_pool_works_after_fork():
    barrier = threading.Barrier(2, timeout=30)
    parallel_map(lambda _: barrier.wait(), range(2))
    if (child := os.fork()) == 0:
        try:
            parallel_map(lambda _: barrier.wait(), range(2))
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", True])
def test_bad_thread_count(count):
    with pytest.raises(bh.OptionError):
        bh.set_threads(count)


def test_seeds_give_separate_streams():
    assert generator(1, "a", 2).random() == generator(1, "a", 2).random()
    assert generator(1, "a", 2).random() != generator(1, "a", 3).random()
    assert not set(task_seeds(1, 500, "trees")) & set(task_seeds(2, 500, "trees"))


def test_warnings_are_collected_across_threads():
    with collect_warnings() as messages:
        parallel_map(warn, "abc")
    assert sorted(messages) == ["a", "b", "c"]


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_in_a_terminal(terminal, capsys, monkeypatch):
    monkeypatch.setattr(progress_module, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with (
        progress_module.progress("Outer", 2) as outer,
        progress_module.progress("Inner", 2) as inner,
    ):
        inner(1)
        outer(1)
    shown = capsys.readouterr().err
    assert ("Outer" in shown and "Inner" not in shown) if terminal else shown == ""


def test_a_blas_loaded_during_a_call_is_held_and_restored():
    script = """
from threadpoolctl import threadpool_info
from betahat.runtime.threads import serial_blas
import numpy
def show():
    print({pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"})
show()
with serial_blas:
    import betahat.runtime.linalg
    show()
show()
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    before, during, after = printed.splitlines()
    assert during == "{1}"
    assert after == before


@pytest.mark.filterwarnings("ignore:Check these predictors")
def test_a_warning_points_to_the_callers_line_through_a_cached_property():
    table = {"x": [n**2 for n in range(20)], "y": ["no"] * 10 + ["yes"] * 10}
    comparison = bh.compare({"glm": bh.GLM("y ~ x", family="binomial")}, table, folds=2)
    with pytest.warns(bh.SeparationWarning) as caught:
        assert comparison.best.nobs == 20
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("quota", "expected"), [("150000", 2), ("max", 64), ("9000000", 64)])
def test_a_containers_quota_limits_the_default(monkeypatch, tmp_path, quota, expected):
    (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
    monkeypatch.setattr(threads, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(64), raising=False)
    for variable in ("BETAHAT_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(variable, raising=False)
    assert threads._default_threads() == expected
