"""pandas frames, read column by column so that neither pyarrow nor an unused column matters."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from betahat.data.arrow_source import arrow_column, arrow_series, is_arrow_number
from betahat.data.conversions import (
    FEW_TEXTS,
    array_series,
    categories_to_factor,
    column_to_series,
    gathered,
    objects_to_series,
    series_to_column,
    text_column,
    unusable,
)
from betahat.data.factor import MISSING, Column, Factor
from betahat.data.sources import Source, by_column
from betahat.runtime.arrays import Array, Floats, Ints

_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_VALUES_WORTH_CONVERTING_UNASKED = 50_000
# Up to this size, copying the whole frame costs less than copying columns one by one.
_VALUES_WORTH_COPYING_UNASKED = 1_000_000
_NUMBER_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal")


class PandasSource(Source):
    def __init__(self, frame: Any, *, borrowed: bool = False) -> None:
        self._labels = frame.columns.tolist()
        self._by_label = frame.columns.nlevels == 1 and frame.columns.is_unique
        super().__init__(list(map(str, self._labels)), len(frame))
        # Copying on write guards against pandas, but not against writing to an array it wraps.
        self.shares_memory = _COPIES_ON_WRITE and frame.size > _VALUES_WORTH_COPYING_UNASKED
        self.frame = frame if borrowed else frame.copy(deep=not self.shares_memory)

    def _values(self, name: str) -> Any:
        position = self.positions[name]
        # By label is twice as quick, but a label with several levels may be a prefix of others.
        return (
            self.frame[self._labels[position]] if self._by_label else self.frame.iloc[:, position]
        )

    @cached_property
    def _whole(self) -> Floats | None:
        """A short frame of numbers alone converts at once for the price of two columns."""
        if self.height * len(self.names) > _VALUES_WORTH_CONVERTING_UNASKED or not _is_plain(
            self.frame
        ):
            return None
        return by_column(self.frame.to_numpy())

    def column(self, name: str) -> Column:
        if self._whole is not None:
            return self._whole[self.positions[name]]
        return pandas_column(name, self._values(name))

    def series(self, name: str) -> pl.Series:
        return pandas_series(name, self._values(name))

    def numeric_names(self) -> list[str]:
        return self._numeric_names

    @cached_property
    def _numeric_names(self) -> list[str]:
        types = zip(self.names, self.frame.dtypes.tolist(), strict=True)
        return [name for name, dtype in types if self._holds_numbers(name, dtype)]

    def _holds_numbers(self, name: str, dtype: Any) -> bool:
        if dtype.kind in "fiu":
            return True
        if isinstance(dtype, pd.ArrowDtype):
            return is_arrow_number(dtype.pyarrow_dtype)
        is_object = isinstance(dtype, np.dtype) and dtype.kind == "O"
        return is_object and pd.api.types.infer_dtype(self._values(name)) in _NUMBER_OBJECTS

    def matrix(self, names: Sequence[str]) -> Floats:
        chosen = self.frame.iloc[:, [self.positions[name] for name in names]]
        return by_column(chosen.to_numpy()) if _is_plain(chosen) else super().matrix(names)

    def row_labels(self) -> pl.Series | None:
        index = self.frame.index
        return (
            None if index.dtype.kind in "iu" else pl.Series(list(map(str, index)), dtype=pl.String)
        )

    def subset(self, rows: Ints) -> Source:
        return PandasSource(self.frame.iloc[rows])

    def export(self, rows: Ints | None, names: list[str], added: Mapping[str, pl.Series]) -> Any:
        kept = [self.positions[name] for name in names if name in self.positions]
        result = self.frame.iloc[slice(None) if rows is None else rows, kept].copy()
        for name, series in added.items():
            values: Any = series.to_numpy(writable=True)
            if isinstance(series.dtype, pl.Enum):
                values = pd.Categorical(values, series.dtype.categories.to_list())
            result[self._labels[self.positions[name]] if name in self.positions else name] = values
        return result


def _is_plain(frame: Any) -> bool:
    """Whether every column is a NumPy array of numbers."""
    return all(isinstance(t, np.dtype) and t.kind in "fiu" for t in set(frame.dtypes.tolist()))


def pandas_column(name: str, values: Any) -> Column:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu":
        return np.ascontiguousarray(values.values, dtype=np.float64)
    if isinstance(dtype, pd.CategoricalDtype):
        codes = values.array.codes
        return categories_to_factor(name, dtype.categories.tolist(), codes, bool(dtype.ordered))
    if isinstance(dtype, pd.ArrowDtype):
        return arrow_column(name, values.array.__arrow_array__())
    if dtype.kind in "fiu":
        return np.ascontiguousarray(values.to_numpy(dtype=np.float64, na_value=np.nan))
    if dtype.kind in "OU" and not isinstance(dtype, pd.PeriodDtype):
        if len(values) <= FEW_TEXTS and isinstance(dtype, pd.StringDtype):
            texts = [text if isinstance(text, str) else None for text in values.tolist()]
            return text_column(texts)
        distinct, codes = _distinct(name, values)
        return _decoded(series_to_column(distinct), codes)
    return series_to_column(pandas_series(name, values))


def pandas_series(name: str, values: Any) -> pl.Series:
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return column_to_series(name, pandas_column(name, values))
    if isinstance(dtype, pd.ArrowDtype):
        return arrow_series(name, values.array.__arrow_array__())
    if isinstance(dtype, pd.PeriodDtype):
        return pandas_series(name, values.dt.to_timestamp())
    if isinstance(dtype, pd.DatetimeTZDtype):
        instants = pandas_series(name, values.dt.tz_convert(None))
        # polars knows only the zones that have a name.
        zone = getattr(dtype.tz, "key", None) or getattr(dtype.tz, "zone", None) or "UTC"
        return instants.cast(pl.Datetime(instants.dtype.time_unit, zone))  # type: ignore[attr-defined]
    if isinstance(dtype, np.dtype) and dtype.kind in "fiubmM":
        return array_series(name, values.to_numpy())
    return gathered(*_distinct(name, values))


def _distinct(name: str, values: Any) -> tuple[pl.Series, Array]:
    """The distinct values, and each row's position among them."""
    try:
        codes, distinct = values.array.factorize()
    except TypeError as error:
        raise unusable(name, "list or dict") from error
    return objects_to_series(name, distinct.tolist()), codes


def _decoded(distinct: Column, codes: Array) -> Column:
    if isinstance(distinct, Factor):
        padded = np.append(distinct.codes, MISSING).astype(np.int32)
        return Factor(padded[codes], distinct.levels, declared=distinct.declared)
    return np.append(distinct, np.nan)[codes]
