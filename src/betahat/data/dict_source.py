"""Columns given one by one: lists, arrays, series or single values."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from betahat.data.column_types import is_arrow, typed_column
from betahat.data.factor import Column
from betahat.data.sources import Source
from betahat.runtime.errors import DataError


class DictSource(Source):
    """A single value stands for a whole column, as in R."""

    def __init__(self, given: Mapping[Any, Any]) -> None:
        names = list(map(str, given))
        columns = list(map(_snapshot, names, given.values()))
        lengths = {name: len(c) for name, c in zip(names, columns, strict=True) if len(c) != 1}
        first, height = next(iter(lengths.items()), ("", min(len(names), 1)))
        for name, length in lengths.items():
            if length != height:
                raise DataError(
                    f"Columns differ in length: '{first}' has {height:,} values "
                    f"and '{name}' has {length:,}."
                )
        if lengths:
            columns = [_repeated(c, height) if len(c) == 1 else c for c in columns]
        super().__init__(names, height, columns)
        self.shares_memory = not all(isinstance(v, list | np.ndarray) for v in given.values())


def records_source(records: Sequence[Any]) -> Source:
    """From a dict for each row. A name that a row lacks is missing there."""
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise DataError(
                f"Data must be a list with a dict for each row, but item {number:,} is of the "
                f"type {type(record).__name__}."
            )
    names = dict.fromkeys(chain.from_iterable(records))
    columns = [[record.get(name) for record in records] for name in names]
    return Source(list(map(str, names)), len(records), columns)


def _repeated(single: Any, height: int) -> Any:
    return single * height if isinstance(single, list) else single[np.zeros(height, dtype=np.int64)]


def as_series(name: str, values: Any) -> pl.Series:
    """One column from a list, an array, a series or a single value."""
    return DictSource({name: values}).series(name)


def as_column(name: str, values: Any) -> Column:
    """The same as one of our columns."""
    return DictSource({name: values}).column(name)


def _snapshot(name: str, values: Any) -> Any:
    """A copy of what the caller can change. Lists get their type only if they are used."""
    if isinstance(values, str | float | int) or not (
        isinstance(values, Iterable) or is_arrow(values)
    ):
        return [values]
    if getattr(values, "ndim", 1) > 1:
        raise DataError(f"Column '{name}' must have one dimension, not {values.ndim}.")
    if isinstance(values, np.ndarray):
        return typed_column(name, np.atleast_1d(values))
    if isinstance(values, pl.Series):
        return values.alias(name)
    return typed_column(name, values) if hasattr(values, "dtype") or is_arrow(values) else [*values]
