"""The frames that a table can stand on, and how their columns become ours.

Dates count days, and times and durations seconds, from 1970 where they have an origin.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import polars as pl

from betahat.data.factor import MISSING, Column, Factor, Level, logical, text_factor
from betahat.runtime.arrays import Array, Ints
from betahat.runtime.errors import DataError

_TICKS_PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}


class Source(Protocol):
    """A snapshot of the caller's frame."""

    names: tuple[str, ...]
    height: int

    def column(self, name: str) -> Column: ...

    def series(self, name: str) -> pl.Series:
        """The column in its own type."""

    def export(self, rows: Ints | None, names: list[str], added: Mapping[str, pl.Series]) -> Any:
        """These rows and columns in the caller's frame type. `added` replaces or appends."""


class PolarsSource:
    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame.clone()
        self.names = tuple(frame.columns)
        self.height = frame.height

    def column(self, name: str) -> Column:
        return series_to_column(self.series(name))

    def series(self, name: str) -> pl.Series:
        return self.frame.get_column(name)

    def export(self, rows: Ints | None, names: list[str], added: Mapping[str, pl.Series]) -> Any:
        frame = self.frame if rows is None else self.frame[rows]
        columns = {series.name: series for series in frame.get_columns()} | dict(added)
        return pl.DataFrame({name: columns[name] for name in names})


class ArrowSource(PolarsSource):
    """A pyarrow table, which comes back as one."""

    def export(self, rows: Ints | None, names: list[str], added: Mapping[str, pl.Series]) -> Any:
        return super().export(rows, names, added).to_arrow()


class PandasSource:
    """Reads pandas column by column, so that neither pyarrow nor an unused column matters."""

    def __init__(self, frame: Any) -> None:
        import pandas as pd

        copies_on_write = int(pd.__version__.partition(".")[0]) >= 3
        self.frame = frame.copy(deep=not copies_on_write)
        self.names = tuple(str(label) for label in frame.columns.tolist())
        self.labels = dict(zip(self.names, frame.columns.tolist(), strict=True))
        self.height = len(frame)
        if len(self.labels) < len(self.names):
            repeated = Counter(self.names).most_common(1)[0][0]
            raise DataError(f"Two columns are named '{repeated}'. Rename one of them.")

    def column(self, name: str) -> Column:
        values = self.frame[self.labels[name]]
        if values.dtype.kind in "fiu":
            return np.ascontiguousarray(values.to_numpy(dtype=np.float64, na_value=np.nan))
        if values.dtype.name == "category":
            levels = tuple(_as_level(level) for level in values.cat.categories.tolist())
            return Factor(values.array.codes.astype(np.int32), levels, bool(values.cat.ordered))
        if values.dtype.kind in "OU":
            codes, distinct = values.factorize()
            return _decoded(series_to_column(objects_to_series(name, distinct.tolist())), codes)
        return series_to_column(self.series(name))

    def series(self, name: str) -> pl.Series:
        values = self.frame[self.labels[name]]
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiub":
            return pl.Series(name, values.to_numpy(), nan_to_null=True)
        if values.dtype.name == "category":
            return column_to_series(name, self.column(name))
        codes, distinct = values.factorize()
        positions = pl.Series(codes).replace(MISSING, None)
        return objects_to_series(name, distinct.tolist()).gather(positions)

    def export(self, rows: Ints | None, names: list[str], added: Mapping[str, pl.Series]) -> Any:
        import pandas as pd

        frame = self.frame if rows is None else self.frame.iloc[rows]
        result = frame[[self.labels[name] for name in names if name in self.labels]].copy()
        for name, series in added.items():
            values: Any = series.to_numpy(writable=True)
            if isinstance(series.dtype, pl.Enum):
                values = pd.Categorical(values, series.dtype.categories.to_list())
            result[self.labels.get(name, name)] = values
        return result


def _as_level(value: object) -> Level:
    return value if isinstance(value, str | bool | int | float) else str(value)


def _decoded(distinct: Column, codes: Array) -> Column:
    """A column from its distinct values and each row's position among them."""
    if isinstance(distinct, Factor):
        padded = np.append(distinct.codes, MISSING).astype(np.int32)
        return Factor(padded[codes], distinct.levels, declared=distinct.declared)
    return np.append(distinct, np.nan)[codes]


def objects_to_series(name: str, values: list[Any]) -> pl.Series:
    """Python objects as a typed column. Numbers mixed with text become text."""
    values = [
        value.item() if isinstance(value, np.number | np.bool_) else value for value in values
    ]
    values = [None if isinstance(value, float) and value != value else value for value in values]
    try:
        return pl.Series(name, values, strict=False)
    except (TypeError, ValueError, pl.exceptions.PolarsError):
        return pl.Series(name, values, dtype=pl.Object)


def series_to_column(series: pl.Series) -> Column:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == pl.Null:
        numbers = series if dtype == pl.Float64 else series.cast(pl.Float64)
        return numbers.to_numpy()
    if isinstance(dtype, pl.Enum):
        return Factor(_enum_codes(series), tuple(dtype.categories.to_list()))
    if dtype == pl.String or dtype == pl.Categorical:
        texts = series.unique().drop_nulls().cast(pl.String).to_list()
        levels = text_factor(np.empty(0, dtype=np.int32), texts).levels
        codes = _enum_codes(series.cast(pl.Enum(map(str, levels))))
        return Factor(codes, levels, declared=dtype == pl.Categorical)
    if dtype == pl.Boolean:
        return logical(series.cast(pl.Int32).fill_null(MISSING).to_numpy())
    if dtype.is_temporal():
        unit = getattr(dtype, "time_unit", "ns")
        ticks = series.to_physical().cast(pl.Float64).to_numpy()
        return ticks if dtype == pl.Date else ticks / _TICKS_PER_SECOND[unit]
    kind = re.split(r"\W", str(dtype))[0].lower()
    raise DataError(
        f"Column '{series.name}' holds {kind} values, which are neither numbers nor levels. "
        "Convert it, or leave it out."
    )


def _enum_codes(series: pl.Series) -> Array:
    physical = series.to_physical()
    if physical.has_nulls():
        physical = physical.cast(pl.Int32).fill_null(MISSING)
    return physical.to_numpy().astype(np.int32, copy=False)


def column_to_series(name: str, column: Column) -> pl.Series:
    """One of our columns for polars: null where missing, and an Enum for levels that are text."""
    if not isinstance(column, Factor):
        return pl.Series(name, column, nan_to_null=True)
    levels = pl.Series(name, column.levels, strict=False)
    if levels.dtype == pl.String:
        levels = levels.cast(pl.Enum(levels))
    return levels.gather(pl.Series(column.codes).replace(MISSING, None))
