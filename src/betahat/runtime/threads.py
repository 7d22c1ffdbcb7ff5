"""One pool of threads under one budget, which includes BLAS.

The caller always works too, and takes helpers only while the budget has some to spare. So nested
loops cannot deadlock or oversubscribe, and an inner loop picks up the threads that an outer one
has finished with.
"""

import math
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar, copy_context
from numbers import Integral
from pathlib import Path
from typing import Any, Generic, TypeVar

from betahat.runtime.errors import OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this, working on a column takes less time than handing it to a thread.
ROWS_WORTH_THREADS = 50_000
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class _Budget:
    """The pool, and the count of threads that no one is using."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.spare = threads - 1
        self.lock = threading.Lock()
        # Waiting threads lend their share, so more can exist than ever run at once.
        self.pool = ThreadPoolExecutor(8 * threads, thread_name_prefix="betahat")

    def take(self) -> bool:
        with self.lock:
            available = self.spare > 0
            self.spare -= available
            return available

    def give(self) -> None:
        with self.lock:
            self.spare += 1


def _default_threads() -> int:
    for variable in ("BETAHAT_THREADS", "OMP_NUM_THREADS"):
        if (value := os.environ.get(variable, "")).isdecimal() and int(value) > 0:
            return int(value)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # A container sees all of its host's cores, whatever its share of their time.
    with suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA.read_bytes().split())
        return min(cores or 1, math.ceil(quota / period))
    return cores or 1


_budget = _Budget(_default_threads())
_enclosing_loops: ContextVar[tuple["_Loop[Any, Any]", ...]] = ContextVar("loops", default=())


def set_threads(n: int) -> None:
    """Limit the threads that betahat uses, BLAS included. Results do not depend on it.

    Args:
        n: The most threads. Until it is set: `BETAHAT_THREADS`, `OMP_NUM_THREADS`, or every core.

    Examples:
        >>> bh.set_threads(2)
    """
    global _budget
    if isinstance(n, bool) or not isinstance(n, Integral) or n < 1:
        raise OptionError(f"The number of threads must be a whole number from 1 up, not {n!r}.")
    _budget = _Budget(int(n))


def thread_count() -> int:
    """The budget."""
    return _budget.threads


def check_cancelled() -> None:
    """Stop a task whose enclosing loop has failed or was interrupted. Call it in long loops."""
    for loop in _enclosing_loops.get():
        if loop.cancelled:
            raise CancelledError


class _Loop(Generic[Item, Result]):
    """Items that several threads take in turn. Results are delivered in the items' order."""

    def __init__(
        self, work: Callable[[Item], Result], items: list[Item], deliver: Callable[[Result], object]
    ) -> None:
        self.work, self.items, self.deliver = work, items, deliver
        self.budget = _budget
        self.lock = threading.Lock()
        self.started = self.delivered = 0
        self.finished: dict[int, Result] = {}
        self.errors: dict[int, Exception] = {}
        self.cancelled = False
        self.helpers: list[Future[None]] = []
        self.working = 1

    def run(self) -> None:
        token = _enclosing_loops.set((*_enclosing_loops.get(), self))
        try:
            self._drain(recruit=True)
            self._wait_for_helpers()
        except BaseException:
            self.cancelled = True
            raise
        finally:
            _enclosing_loops.reset(token)
        if self.errors:
            # The earliest item's error, so that the message does not depend on timing.
            raise self.errors[min(self.errors)]

    def _drain(self, recruit: bool) -> None:
        while not self.errors:
            with self.lock:
                index, self.started = self.started, self.started + 1
            if index >= len(self.items):
                return
            if recruit:
                self._recruit(len(self.items) - index - 1)
            try:
                check_cancelled()
                self._finish(index, self.work(self.items[index]))
            except Exception as error:
                self.errors[index] = error

    def _finish(self, index: int, result: Result) -> None:
        with self.lock:
            self.finished[index] = result
            while self.delivered in self.finished:
                self.deliver(self.finished.pop(self.delivered))
                self.delivered += 1

    def _recruit(self, remaining: int) -> None:
        while len(self.helpers) < remaining and self.budget.take():
            with self.lock:
                self.working += 1
            self.helpers.append(self.budget.pool.submit(copy_context().run, self._help))

    def _help(self) -> None:
        try:
            self._drain(recruit=False)
        finally:
            self._leave()

    def _leave(self) -> None:
        """Give up a share of the budget. The last to leave passes its share on to the caller."""
        with self.lock:
            self.working -= 1
            if self.working:
                self.budget.give()

    def _wait_for_helpers(self) -> None:
        for helper in self.helpers:
            if helper.cancel():
                self._leave()
        self._leave()
        wait([helper for helper in self.helpers if not helper.done()])


def parallel_each(
    work: Callable[[Item], Result], items: Iterable[Item], deliver: Callable[[Result], object]
) -> None:
    """Run `work` on the pool, and pass the results to `deliver` one at a time, in order."""
    listed = list(items)
    if len(listed) == 1:
        deliver(work(listed[0]))
        return
    with serial_blas:
        _Loop(work, listed, deliver).run()


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[work(item) for item in items]`, on the pool."""
    results: list[Result] = []
    parallel_each(work, items, results.append)
    return results


def map_columns(work: Callable[[Item], Result], columns: Iterable[Item], rows: int) -> list[Result]:
    """`parallel_map`, if columns of so many rows are worth a thread each."""
    return parallel_map(work, columns) if rows >= ROWS_WORTH_THREADS else list(map(work, columns))


def row_ranges(count: int, size: int) -> list[tuple[int, int]]:
    """Near-equal (start, stop) ranges of at most `size`. They ignore the number of threads."""
    parts = max(1, -(-count // max(1, size)))
    return [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


class _SerialBlas:
    """Holds BLAS to one thread while any betahat call runs, then restores the user's setting."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.depth = 0
        self.libraries: list[Any] | None = None
        self.held: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self.lock:
            if self.depth == 0:
                self._hold()
            self.depth += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.depth -= 1
            if self.depth == 0:
                self._release()

    def find_libraries(self) -> None:
        """Take in a BLAS that has just been loaded, even in the middle of a call."""
        with self.lock:
            self.libraries = None
            if self.depth:
                self._hold()

    def _hold(self) -> None:
        if self.libraries is None:
            from threadpoolctl import ThreadpoolController

            self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        for library in self.libraries:
            self.held.append((library, library.get_num_threads()))
            library.set_num_threads(1)

    def _release(self) -> None:
        # From the last, so that a library held twice ends at its first setting.
        while self.held:
            library, threads = self.held.pop()
            library.set_num_threads(threads)


serial_blas = _SerialBlas()


def _reset_after_fork() -> None:
    """A child inherits the pool and the locks, but none of the threads."""
    set_threads(_budget.threads)
    serial_blas.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
