"""Filling the cache of compiled kernels on every core.

Numba compiles under one lock, so that takes processes. This one and its workers go through the same
list of small tasks, such as fits to a few rows, and keep only the kernels that those compile. Each
claims a task, and then each kernel, by creating a file. A task whose kernel another process is
compiling is put off. A finished task leaves a stamp in the cache, and is never run again.

The workers are plain subprocesses, since those of `multiprocessing` would run the user's script
again. Nothing depends on them: whatever they leave undone, this process does.
"""

import hashlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numba
import numpy as np

from betahat.runtime import clock
from betahat.runtime.errors import collect_warnings
from betahat.runtime.kernel import USES_INTERNALS
from betahat.runtime.limits import memory_bytes
from betahat.runtime.progress import progress
from betahat.runtime.threads import check_cancelled, parallel_map

Shared = TypeVar("Shared")
Task = TypeVar("Task")

_SOURCE = Path(__file__)
_POLL_SECONDS = 0.05
# A worker takes up to half of this.
_BYTES_PER_PROCESS = 1e9
_ONE_THREAD = ("BETAHAT_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")
# It empties the pipe before its slow imports, and ends when that closes, as at its parent's death.
_WORKER = """
import gc, os, pickle, sys, threading
job = pickle.load(sys.stdin.buffer)
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
gc.disable()
pickle.loads(job).run()
os._exit(0)
"""


def has_writable_cache() -> bool:
    if USES_INTERNALS:
        from betahat.runtime.numba_internals import cache_folders

        return cache_folders(_SOURCE)[1] is not None
    try:
        numba.njit(cache=True)(has_writable_cache)
    except RuntimeError:
        return False
    return True


def precompile(
    work: Callable[[Shared, Task], object], shared: Shared, tasks: Mapping[str, Task]
) -> bool:
    """Compile what `work(shared, task)` needs, for each task whose name has no stamp yet.

    List the slowest to compile first. Results, warnings and errors are dropped, and the time is not
    counted as `working_time`. Everything must pickle, as for `run_tasks`. Returns False, having
    done nothing, where processes cannot share the work.
    """
    # Stock Numba's cache is unsafe for several processes at once.
    if not USES_INTERNALS or numba.config.DISABLE_JIT or not has_writable_cache():
        return False
    if not (names := _unstamped(tasks)):
        return True
    with ExitStack() as scope:
        try:
            claims = Path(scope.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
            # One by one, so that a worker imports only the models that fall to it.
            job = _Job(work, shared, {name: pickle.dumps(tasks[name]) for name in names}, claims)
            content = pickle.dumps(job)
        except Exception:  # There is no temporary folder, or the user's table does not pickle.
            return False
        scope.enter_context(clock.paused())
        _Leader(job, content, scope.enter_context(progress("Compiling", len(names)))).run()
    return True


class _ClaimedError(CancelledError):
    """Another process has the task, or is compiling a kernel that the task needs."""


@dataclass(frozen=True)
class _Job:
    """What each process works through."""

    work: Callable[[Any, Any], object]
    shared: Any
    tasks: dict[str, bytes]
    claims: Path

    def run(self, on_compiling: Callable[[], None] = lambda: None) -> None:
        pending = list(self.tasks)
        while pending := _unstamped(pending):
            check_cancelled()
            if done := next((name for name in pending if self._try(name, on_compiling)), None):
                pending.remove(done)
            else:
                time.sleep(_POLL_SECONDS)

    def _try(self, name: str, on_compiling: Callable[[], None]) -> bool:
        from betahat.runtime.numba_internals import before_compiling

        def claim(file_name: str) -> None:
            try:
                (self.claims / file_name).touch(exist_ok=False)
            except FileExistsError:
                raise _ClaimedError from None
            except OSError:
                return  # At worst, two processes do the same work.
            scope.callback(_release, self.claims / file_name)

        def claim_kernel(kernel: str) -> None:
            claim(kernel)
            on_compiling()

        with ExitStack() as scope, collect_warnings(), np.errstate(all="ignore"):
            token = before_compiling.set(claim_kernel)
            scope.callback(before_compiling.reset, token)
            try:
                claim(_stamp(name).name)
                self.work(self.shared, pickle.loads(self.tasks[name]))
            except CancelledError:
                return False
            except Exception:
                pass  # If it matters, the real work will fail alike, and say why.
            _stamp(name).write(b"done")
        return True


@dataclass
class _Leader:
    """Works through the job too, while each spare thread of the budget looks after a worker."""

    job: _Job
    content: bytes
    advance: Callable[[int], None]
    # No worker starts until something turns out to need compiling, or else all is done.
    decided: threading.Event = field(default_factory=threading.Event)
    finished: threading.Event = field(default_factory=threading.Event)
    counting: threading.Lock = field(default_factory=threading.Lock)
    counted: int = 0

    def run(self) -> None:
        # Where Python is embedded or frozen, `sys.executable` is the application itself.
        is_python = Path(sys.executable or "").name.lower().startswith("python")
        processes = int(min(len(self.job.tasks), memory_bytes() / _BYTES_PER_PROCESS))
        roles = [self._work] + [self._supervise] * (processes - 1) * is_python
        try:
            parallel_map(lambda role: role(), roles)
        finally:
            self._finish()

    def _work(self) -> None:
        try:
            self.job.run(self._on_compiling)
        finally:
            self._finish()

    def _finish(self) -> None:
        self.finished.set()
        self.decided.set()

    def _on_compiling(self) -> None:
        self.decided.set()
        self._show_progress()

    def _supervise(self) -> None:
        self.decided.wait()
        if self.finished.is_set():
            return
        with suppress(OSError), _start_worker() as worker:
            try:
                assert worker.stdin is not None
                pickle.dump(self.content, worker.stdin)
                worker.stdin.flush()
                while worker.poll() is None and not self.finished.wait(_POLL_SECONDS):
                    self._show_progress()
            finally:
                worker.kill()
        # Had it died at work, the others would wait for ever on its claims.
        with suppress(OSError):
            for claim in self.job.claims.iterdir():
                _release(claim)

    def _show_progress(self) -> None:
        with self.counting:
            before = self.counted
            self.counted = len(self.job.tasks) - len(_unstamped(self.job.tasks))
            self.advance(self.counted - before)


def _start_worker() -> "subprocess.Popen[bytes]":
    variables = dict.fromkeys(_ONE_THREAD, "1") | {
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "NUMBA_CACHE_DIR": str(numba.config.CACHE_DIR),
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _WORKER],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | variables,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _release(claim: Path) -> None:
    with suppress(OSError):
        claim.unlink()


def _unstamped(names: Iterable[str]) -> list[str]:
    return [name for name in names if not _stamp(name).read()]


@cache
def _stamp(name: str) -> Any:
    from betahat.runtime.numba_internals import CacheEntry

    return CacheEntry(_SOURCE, "stamp", name, _installation())


@cache
def _installation() -> bytes:
    """It changes with Numba's version and with the package's files, by their sizes alone."""
    sizes = sorted(file.stat().st_size for file in _SOURCE.parent.parent.rglob("*.py"))
    return hashlib.sha256(repr((numba.__version__, sizes)).encode()).digest()
