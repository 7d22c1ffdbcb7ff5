"""Compiling in several processes, from a script that has no guard for `__main__`."""

import os
import pickle
import signal
import subprocess
import sys
import time

import numba
import pytest

from betahat.runtime import clock
from betahat.runtime.kernel import USES_INTERNALS

our_cache = pytest.mark.skipif(not USES_INTERNALS, reason="stock Numba compiles in one process")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals")

SAMPLE = """
import os, pathlib, time
from betahat.runtime.kernel import kernel

@kernel
def common(x):
    return x + 1

@kernel
def own(x):
    return x * 2

def work(plan, value):
    leader, fate = plan
    common(1), own(value)
    pathlib.Path(f"{os.getpid()}.ran").write_text(str(len(common.stats.cache_misses)))
    if fate == "die" and os.getpid() != leader:
        os._exit(1)
    # The first to come waits, so that the other is sure to get a task.
    while fate == "hang" or (fate != "alone" and len(list(pathlib.Path().glob("*.ran"))) < 2):
        time.sleep(0.01)
    raise ValueError("A failure is left for the real work to report.")
"""
SCRIPT = """
import os, signal, sys, time
from betahat.runtime.precompiling import precompile
from betahat.sample import common, own, work
signal.signal(signal.SIGINT, signal.default_int_handler)
print("began", flush=True)
try:
    precompile(work, (os.getpid(), sys.argv[1]), {"whole": 1, "real": 1.5})
except KeyboardInterrupt:
    time.sleep(120)  # A notebook lives on.
compiled = len(own.stats.cache_misses)
own(1), own(1.5)
print(len(own.stats.cache_misses) - compiled)
"""


@pytest.fixture
def start(runtime_alone):
    (runtime_alone / "sample.py").write_text(SAMPLE)
    (runtime_alone.parent / "script.py").write_text(SCRIPT)
    started = []

    def begin(fate, threads=2, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
        started.append(
            subprocess.Popen(
                [sys.executable, "script.py", fate],
                cwd=runtime_alone.parent,
                env=inherited | {"BETAHAT_THREADS": str(threads)} | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        )
        return started[-1]

    yield begin
    for process in started:
        process.kill()
        process.communicate()


def printed(process):
    return process.communicate(timeout=120)[0].split()


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, check=False)
    return state.stdout.strip()[:1] not in (b"", b"Z")


def wait_until(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


@our_cache
def test_two_processes_compile_each_kernel_once_and_a_later_run_does_nothing(start, tmp_path):
    assert printed(start("meet")) == ["began", "0"]
    marks = list(tmp_path.glob("*.ran"))
    assert sorted(mark.read_text() for mark in marks) == ["0", "1"]
    assert printed(start("hang")) == ["began", "0"]
    assert set(tmp_path.glob("*.ran")) == set(marks)


@our_cache
def test_one_thread_starts_no_process(start, tmp_path):
    assert printed(start("alone", threads=1)) == ["began", "0"]
    assert len(list(tmp_path.glob("*.ran"))) == 1


@our_cache
def test_the_task_of_a_dead_worker_is_taken_over(start):
    assert printed(start("die")) == ["began", "0"]


def test_without_a_cache_nothing_is_compiled_ahead(start, runtime_alone):
    blocked = runtime_alone / "runtime" / "__pycache__"
    blocked.touch()
    assert printed(start("hang", HOME=str(blocked), XDG_CACHE_HOME=str(blocked))) == ["began", "2"]


@our_cache
@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_no_worker_outlives_an_interrupt_or_its_parent(start, tmp_path, name):
    process = start("hang")
    wait_until(lambda: len(list(tmp_path.glob("*.ran"))) == 2)
    (worker,) = {mark.stem for mark in tmp_path.glob("*.ran")} - {str(process.pid)}
    assert is_running(worker)
    process.send_signal(getattr(signal, name))
    wait_until(lambda: not is_running(worker))


def test_the_clock_stands_still_while_numba_compiles(monkeypatch):
    now = [time.perf_counter()]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(clock._pauses, "total", 0.0)

    @numba.extending.intrinsic
    def slow_to_compile(typing):
        now[0] += 100
        return numba.none(), lambda context, *_: context.get_dummy_value()

    started, deadline = clock.working_time(), clock.Deadline(60)
    numba.njit(lambda: slow_to_compile())()
    now[0] += 1
    assert clock.working_time() - started == pytest.approx(1)
    sent = pickle.loads(pickle.dumps(deadline))
    assert not deadline.has_passed and not sent.has_passed
    now[0] += 60
    assert deadline.has_passed and sent.has_passed and not clock.NEVER.has_passed
