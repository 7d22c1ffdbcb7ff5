"""Columns given one by one: lists, arrays, series or single values."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from betahat.data.column_types import is_arrow, typed_column
from betahat.data.factor import Column
from betahat.data.sources import Source
from betahat.runtime.errors import DataError


class DictSource(Source):
    def __init__(self, given: Mapping[Any, Any]) -> None:
        names = list(map(str, given))
        columns = list(map(_snapshot, names, given.values()))
        super().__init__(names, len(columns[0]) if names else 0, columns)
        self.shares_memory = not all(isinstance(v, list | np.ndarray) for v in given.values())
        for name, values in zip(names, columns, strict=True):
            if len(values) != self.height:
                raise DataError(
                    f"Columns differ in length: '{names[0]}' has {self.height:,} values "
                    f"and '{name}' has {len(values):,}."
                )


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
