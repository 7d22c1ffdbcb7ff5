"""Where independent tasks run: on this process's threads, or wherever `use_executor` says."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, TypeVar

from betahat.runtime.progress import progress
from betahat.runtime.threads import parallel_each

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Result = TypeVar("Result")


class Executor(Protocol):
    """Runs `work(shared, task)` for every task, and delivers the results in the tasks' order."""

    def __call__(
        self,
        work: Callable[[Any, Any], Any],
        shared: Any,
        tasks: Sequence[Any],
        deliver: Callable[[Any], object],
    ) -> None: ...


def _on_threads(
    work: Callable[[Any, Any], Any],
    shared: Any,
    tasks: Sequence[Any],
    deliver: Callable[[Any], object],
) -> None:
    parallel_each(partial(work, shared), tasks, deliver)


_executor: ContextVar[Executor] = ContextVar("executor", default=_on_threads)


@contextmanager
def use_executor(executor: Executor) -> Iterator[None]:
    """Send the tasks of the enclosed calls to `executor`."""
    token = _executor.set(executor)
    try:
        yield
    finally:
        _executor.reset(token)


def runs_here() -> bool:
    """Whether tasks run in this process."""
    return _executor.get() is _on_threads


def run_tasks(
    work: Callable[[Shared, Task], Result],
    shared: Shared,
    tasks: Sequence[Task],
    label: str,
    *,
    light: bool = False,
) -> list[Result]:
    """`[work(shared, task) for task in tasks]`, in parallel and with progress.

    The tasks may run in other processes: `work` is a module-level function, everything pickles,
    large data go in `shared`, and results come back by value. `light` tasks are mostly Python, so
    local threads would only fight for its lock: they run in turn.
    """
    results: list[Result] = []
    run_each(work, shared, tasks, results.append, label, light=light)
    return results


def run_each(
    work: Callable[[Shared, Task], Result],
    shared: Shared,
    tasks: Sequence[Task],
    deliver: Callable[[Result], object],
    label: str,
    *,
    light: bool = False,
) -> None:
    """As `run_tasks`, but passes each result to `deliver`, in order, and keeps none."""
    with progress(label, len(tasks)) as advance:

        def deliver_and_count(result: Result) -> None:
            deliver(result)
            advance(1)

        if light and runs_here():
            for task in tasks:
                deliver_and_count(work(shared, task))
        else:
            _executor.get()(work, shared, tasks, deliver_and_count)
