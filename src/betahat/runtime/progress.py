"""Progress on long work: a line in a terminal or notebook, and nothing when output is piped."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from betahat.runtime.threads import check_cancelled

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_BAR_WIDTH = 20

_showing: ContextVar[bool] = ContextVar("showing_progress", default=False)


def _watched() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())


@cache
def announce(message: str) -> None:
    """Tell a person who is watching, once per process."""
    if _watched():
        print(f"\r{message}", file=sys.stderr, flush=True)


class _Bar:
    """Redraws one line by carriage return, which terminals and notebooks both understand."""

    def __init__(self, label: str, total: int) -> None:
        self.label, self.total = label, max(total, 1)
        self.done = self.width = 0
        self.started = time.monotonic()
        self.next_draw = self.started + _QUIET_SECONDS
        self.lock = threading.Lock()

    def advance(self, steps: int) -> None:
        check_cancelled()
        with self.lock:
            self.done += steps
            now = time.monotonic()
            if now >= self.next_draw:
                self.next_draw = now + _REDRAW_SECONDS
                bar = "#" * (_BAR_WIDTH * min(self.done, self.total) // self.total)
                count = f"{self.done:,}/{self.total:,}, {now - self.started:.0f} s"
                self._draw(f"{self.label} [{bar:<{_BAR_WIDTH}}] {count}")

    def clear(self) -> None:
        with self.lock:
            self.next_draw = float("inf")
            if self.width:
                self._draw("")

    def _draw(self, line: str) -> None:
        print(f"\r{line:<{self.width}}", end="\r", file=sys.stderr, flush=True)
        self.width = len(line)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield `advance(steps)`, which is also where a cancelled task stops.

    Only the outermost bar is drawn, and only once the work has taken a second.
    """
    if _showing.get() or not _watched():
        yield lambda steps: check_cancelled()
        return
    bar, token = _Bar(label, total), _showing.set(True)
    try:
        yield bar.advance
    finally:
        _showing.reset(token)
        bar.clear()
