"""The rule for a level that training never saw, and the one warning that reports such levels."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple, TypeAlias

from betahat.runtime.errors import counted, listing, warn

NewLevels: TypeAlias = Literal["average", "missing", "error"]
# By the name of a factor, the number of rows at each of its new levels.
NewLevelCounts: TypeAlias = dict[str, dict[str, int]]


class Rule(NamedTuple):
    action: NewLevels
    # The caller named it, and so needs no warning.
    is_explicit: bool = False


# Both reach the innermost model of a composition, whatever methods lie between.
_rule: ContextVar[Rule | None] = ContextVar("new_level_rule", default=None)
_counts: ContextVar[NewLevelCounts | None] = ContextVar("new_level_counts", default=None)


def current_rule(default: NewLevels = "error") -> Rule:
    return _rule.get() or Rule(default)


@contextmanager
def applying(rule: Rule) -> Iterator[None]:
    """Apply a rule to all that is predicted inside, and report the new levels at the end."""
    token = _rule.set(rule)
    try:
        with counting_new_levels() as counts:
            yield
    finally:
        _rule.reset(token)
    report_new_levels(counts, rule.action)


@contextmanager
def counting_new_levels() -> Iterator[NewLevelCounts]:
    """Gather the new levels of one table in place of warning, however often it is read."""
    counts: NewLevelCounts = {}
    token = _counts.set(counts)
    try:
        yield counts
    finally:
        _counts.reset(token)


def report_new_levels(counts: Mapping[str, dict[str, int]], action: NewLevels) -> None:
    """Warn, or add to the enclosing `counting_new_levels`."""
    if (enclosing := _counts.get()) is not None:
        enclosing.update(counts)
    elif counts:
        columns = "; ".join(
            f"'{name}' in {counted(sum(rows.values()), 'row')} ({listing(map(repr, rows), 5)})"
            for name, rows in counts.items()
        )
        outcome = "missing" if action == "missing" else "the average over the training levels"
        warn(f"Levels that the model was not trained on are predicted as {outcome}: {columns}.")
