"""Combining many results into one, in a fixed order, without holding them all."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from betahat.runtime.threads import parallel_each

Part = TypeVar("Part")
Measure = TypeVar("Measure")


class Running(Generic[Measure]):
    """Results combined as they come, so that only one is held."""

    def __init__(self, combine: Callable[[Measure, Measure], Measure]) -> None:
        self.combine = combine
        self.held: list[Measure] = []

    def add(self, result: Measure | None) -> None:
        if result is not None:
            self.held.append(self.combine(self.held.pop(), result) if self.held else result)

    def extend(self, results: Iterable[Measure | None]) -> None:
        for result in results:
            self.add(result)


def folded(
    measure: Callable[[Part], Measure],
    parts: Iterable[Part],
    combine: Callable[[Any, Any], Any],
) -> Measure:
    """Measure the parts in parallel, and combine the results in the parts' order."""
    running: Running[Measure] = Running(combine)
    parallel_each(measure, parts, running.add)
    return running.held[0]
