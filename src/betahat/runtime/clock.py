"""Time at work: a clock that stands still while Numba compiles, which it does only once."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event


class _Pauses(event.Listener):
    """The time during which at least one thread was compiling."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.depth = 0
        self.total = self.since = 0.0

    def on_start(self, _: object = None) -> None:
        with self.lock:
            if not self.depth:
                self.since = time.perf_counter()
            self.depth += 1

    def on_end(self, _: object = None) -> None:
        with self.lock:
            # A compilation may have begun before this module was imported.
            if self.depth == 1:
                self.total += time.perf_counter() - self.since
            self.depth = max(0, self.depth - 1)


_pauses = _Pauses()
event.register("numba:compile", _pauses)


def working_time() -> float:
    """As `time.perf_counter`, less the time that this process has spent compiling."""
    with _pauses.lock:
        return (_pauses.since if _pauses.depth else time.perf_counter()) - _pauses.total


@contextmanager
def paused() -> Iterator[None]:
    """Count the enclosed work as compiling."""
    _pauses.on_start()
    try:
        yield
    finally:
        _pauses.on_end()


class Deadline:
    """The end of so many seconds of `working_time`, or of none."""

    def __init__(self, seconds: float | None = None) -> None:
        self._end = math.inf if seconds is None else working_time() + seconds

    @property
    def is_set(self) -> bool:
        return self._end < math.inf

    @property
    def has_passed(self) -> bool:
        return working_time() > self._end

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process shares only the time of day with this one."""
        return _deadline_at, (time.time() + self._end - working_time(),)


def _deadline_at(time_of_day: float) -> Deadline:
    return Deadline(time_of_day - time.time())


NEVER = Deadline()
