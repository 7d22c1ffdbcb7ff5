"""Methods that answer row by row, such as `predict`, applied to a stream."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar

import numpy as np
import polars as pl

from betahat.data.table import Data, Table, is_stream
from betahat.formula.new_levels import NewLevelCounts, counting_new_levels, report_new_levels
from betahat.runtime.errors import Message, collect_warnings, warn

Method = TypeVar("Method", bound=Callable[..., Any])


def by_blocks(method: Method) -> Method:
    """Let a method of `(self, data, ...)` take a stream. It returns an array or a polars frame.

    If the object has `input_columns`, no others are read.
    """

    @wraps(method)
    def streaming(self: Any, *arguments: Any, **options: Any) -> Any:
        if not is_stream(arguments[0] if arguments else options.get("data")):
            return method(self, *arguments, **options)
        data = arguments[0] if arguments else options.pop("data")
        results: list[Any] = []
        _each_result(self, method.__name__, data, results.append, arguments[1:], options)
        if isinstance(results[0], pl.DataFrame):
            return pl.concat(results, how="vertical_relaxed")
        return np.concatenate(results)

    return streaming  # type: ignore[return-value]


def each_prediction(fit: Any, data: Data, deliver: Callable[[Any], object], **options: Any) -> None:
    """Deliver the predictions of each block of a stream, in order, and at least once."""
    _each_result(fit, "predict", data, deliver, (), options)


def _each_result(
    owner: Any,
    method: str,
    data: Data,
    deliver: Callable[[Any], object],
    arguments: tuple[Any, ...],
    options: dict[str, Any],
) -> None:
    from betahat.streaming.blocks import as_stream

    stream = as_stream(data)
    call = partial(_call, owner, method, arguments, options)
    # With no rows, a wrong option or an absent column is refused before any file is read.
    of_no_rows, *_ = call(stream.empty)
    if (needed := getattr(owner, "input_columns", None)) is not None:
        stream = stream.select(needed)
    messages: dict[Message, None] = {}
    new_levels: defaultdict[str, Counter[str]] = defaultdict(Counter)
    delivered = False

    def receive(answer: tuple[Any, list[Message], NewLevelCounts]) -> None:
        nonlocal delivered
        delivered = True
        messages.update(dict.fromkeys(answer[1]))
        for name, rows in answer[2].items():
            new_levels[name].update(rows)
        deliver(answer[0])

    stream.each(call, receive, "Predicting")
    if not delivered:
        deliver(of_no_rows)
    for message in messages:
        warn(str(message), message.category)
    report_new_levels(new_levels, getattr(owner, "new_levels", None) or "average")


def _call(
    owner: Any, method: str, arguments: tuple[Any, ...], options: dict[str, Any], table: Table
) -> tuple[Any, list[Any], NewLevelCounts]:
    with collect_warnings() as messages, counting_new_levels() as counts:
        return getattr(owner, method)(table, *arguments, **options), messages, counts
