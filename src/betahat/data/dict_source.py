"""Columns given one by one: lists, arrays, series or single values."""

import sys
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from betahat.data.conversions import (
    array_series,
    objects_to_column,
    objects_to_series,
    series_to_column,
)
from betahat.data.factor import Column
from betahat.data.sources import PolarsSource, Source
from betahat.runtime.errors import DataError


class DictSource(PolarsSource):
    """Python's own values become a polars frame only if something asks for one."""

    shares_memory = True

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        names = list(map(str, columns))
        self._given = list(map(_snapshot, names, columns.values()))
        Source.__init__(self, names, len(self._given[0]) if names else 0)
        for name, values in zip(names, self._given, strict=True):
            if len(values) != self.height:
                raise DataError(
                    f"Columns differ in length: '{names[0]}' has {self.height:,} values "
                    f"and '{name}' has {len(values):,}."
                )
        self._lent = {
            name for name, values in zip(names, columns.values(), strict=True) if _is_arrow(values)
        }
        # A polars column cannot say that it is ordered, or that its numbers are levels.
        self.factors = {
            name: as_column(name, values)
            for name, values in zip(names, columns.values(), strict=True)
            if str(getattr(values, "dtype", "")) == "category" and _is_pandas(values)
        }

    @cached_property
    def frame(self) -> pl.DataFrame:  # type: ignore[override]
        return pl.DataFrame(list(map(_typed, self.names, self._given)))

    def column(self, name: str) -> Column:
        if name in self.factors:
            return self.factors[name]
        values = self._given[self.positions[name]]
        is_list = isinstance(values, list)
        return objects_to_column(name, values) if is_list else series_to_column(values)

    def _only_row(self) -> list[object]:
        return [values[0] for values in self._given]

    def private_column(self, name: str) -> Column:
        return Source.private_column(self, name) if name in self._lent else self.column(name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """As the frame alone."""
        state = {key: value for key, value in self.__getstate__().items() if key != "_given"}
        return object.__new__, (PolarsSource,), state


def as_series(name: str, values: Any) -> pl.Series:
    """One column from a list, an array, a series or a single value."""
    return _typed(name, _snapshot(name, values))


def as_column(name: str, values: Any) -> Column:
    """One of our columns from a list, an array or a series."""
    if _is_pandas(values) and getattr(values, "ndim", 1) == 1:
        from betahat.data.pandas_source import pandas_column

        return pandas_column(name, sys.modules["pandas"].Series(values, copy=True))
    return series_to_column(as_series(name, values))


def _typed(name: str, values: pl.Series | list[Any]) -> pl.Series:
    return objects_to_series(name, values) if isinstance(values, list) else values


def _snapshot(name: str, values: Any) -> Any:
    """A series or a list, which is private unless it was Arrow's or polars'."""
    if isinstance(values, str | float | int | list):
        return list(values) if isinstance(values, list) else [values]
    if isinstance(values, pl.Series):
        return values.alias(name)
    if getattr(values, "ndim", 1) > 1:
        raise DataError(f"Column '{name}' must have one dimension, not {values.ndim}.")
    if _is_pandas(values):
        from betahat.data.pandas_source import pandas_series

        return pandas_series(name, sys.modules["pandas"].Series(values))
    if isinstance(values, np.ndarray):
        return array_series(name, np.atleast_1d(values))
    if _is_arrow(values):
        return pl.Series(name, values)
    return list(values) if isinstance(values, Iterable) else [values]


def _is_arrow(values: Any) -> bool:
    return hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__")


def _is_pandas(values: Any) -> bool:
    return type(values).__module__.startswith("pandas")
