"""pandas frames, read column by column so that neither pyarrow nor an unused column matters."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from betahat.data.arrow_source import arrow_column, arrow_series, is_arrow_number
from betahat.data.factor import MISSING, Column, Factor
from betahat.data.sources import (
    Source,
    array_series,
    categories_to_factor,
    column_to_series,
    gathered,
    objects_to_series,
    series_to_column,
    unusable,
)
from betahat.runtime.arrays import Array, Floats, Ints

_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_NUMBER_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal")


class PandasSource(Source):
    def __init__(self, frame: Any) -> None:
        super().__init__(list(map(str, frame.columns.tolist())), len(frame))
        self.frame = frame.copy(deep=self.is_small or not _COPIES_ON_WRITE)

    def _values(self, name: str) -> Any:
        position = self.positions[name]
        # By label is twice as quick, but a label with several levels may be a prefix of others.
        if self.frame.columns.nlevels > 1 or not self.frame.columns.is_unique:
            return self.frame.iloc[:, position]
        return self.frame[self._labels[position]]

    @cached_property
    def _labels(self) -> list[Any]:
        return self.frame.columns.tolist()

    def column(self, name: str) -> Column:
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
        if not all(
            isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in set(chosen.dtypes)
        ):
            return super().matrix(names)
        return np.array(chosen.to_numpy().T, dtype=np.float64, order="C")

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
        return pandas_series(name, values.dt.tz_convert(None))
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
