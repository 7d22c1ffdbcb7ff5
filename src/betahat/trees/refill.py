"""Putting imputed values into the caller's own frame, so that no type or observed cell changes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from betahat.data.conversions import column_to_series, series_to_column
from betahat.data.factor import Column, Factor, is_missing
from betahat.data.table import Data, Table


def refill(
    data: Data, table: Table, filled: Mapping[str, Column], added: Mapping[str, Column]
) -> Any:
    """The table's rows with the gaps of the `filled` columns closed, and the `added` columns."""
    frame = table.export(added)
    by_position = {at: filled[name] for at, name in enumerate(table.names) if name in filled}
    if hasattr(frame, "iloc"):
        _fill_pandas(frame, by_position, table)
        return frame
    columns = pl.DataFrame(frame).get_columns()
    for position, column in by_position.items():
        columns[position] = _fill_series(columns[position], column, table)
    result = pl.DataFrame(columns)
    if isinstance(frame, pl.DataFrame):
        return result
    return _in_arrow_types(result.to_arrow(), data.schema)


def _fill_series(original: pl.Series, column: Column, table: Table) -> pl.Series:
    """Only in a column of float64 are the observed cells sure to survive as numbers."""
    if original.dtype == pl.Float64 and not isinstance(column, Factor):
        return pl.Series(original.name, column)
    values = _in_type(original.name, column, original.dtype)
    gaps = pl.Series(is_missing(table.column(original.name)))
    return values.zip_with(gaps, original.cast(values.dtype))


def _in_type(name: str, column: Column, dtype: pl.DataType) -> pl.Series:
    """The values in this type if it can hold them. Whole numbers, dates and times are rounded."""
    series = column_to_series(name, column)
    if isinstance(column, Factor):
        if isinstance(dtype, pl.Enum):
            return series.cast(pl.String).cast(pl.Enum(column.names))
        return series.cast(dtype) if dtype in (pl.String, pl.Categorical) else series
    if dtype.is_temporal():
        one_tick = series_to_column(pl.Series([1]).cast(dtype))
        return pl.Series(name, np.round(column / one_tick).astype(np.int64)).cast(dtype)  # type: ignore[operator]
    if not dtype.is_numeric():
        return series
    # Only the gaps are taken from this, so an observed number that no longer fits does no harm.
    return pl.Series(name, np.round(column) if dtype.is_integer() else column).cast(
        dtype, strict=False
    )


def _fill_pandas(frame: Any, filled: Mapping[int, Column], table: Table) -> None:
    """pandas takes long over each assignment, so the columns of float64 go in together."""
    types, floats = frame.dtypes.tolist(), {}
    for position, column in filled.items():
        if types[position] == np.float64 and not isinstance(column, Factor):
            floats[position] = column
        else:
            _fill_pandas_column(frame, position, column, table)
    if floats:
        frame.iloc[:, list(floats)] = np.array(list(floats.values())).T


def _fill_pandas_column(frame: Any, position: int, filled: Column, table: Table) -> None:
    name, column = table.names[position], frame.iloc[:, position].copy()
    gaps = is_missing(table.column(name))
    values = filled[gaps]
    if column.dtype.name == "category" and isinstance(values, Factor):
        known = len(column.cat.categories)
        own = table.column(name)
        assert isinstance(own, Factor)
        unseen = [
            level
            for level, text in zip(values.levels, values.names, strict=True)
            if text not in own.names
        ]
        column = column.cat.add_categories(unseen)
        codes = values.with_levels([*own.levels[:known], *unseen]).codes
        column.iloc[gaps] = column.cat.categories.take(codes)
    else:
        series = _in_type(name, values, table.series(name).dtype)
        if gaps.all() and isinstance(values, Factor) == (column.dtype.kind in "fiu"):
            column = column.astype(object if isinstance(values, Factor) else np.float64)
        if getattr(column.dtype, "tz", None) is not None:
            series = series.cast(pl.Datetime(series.dtype.time_unit, "UTC"))  # type: ignore[attr-defined]
        column.iloc[gaps] = series.to_numpy() if series.dtype.is_float() else series.to_list()
    frame.isetitem(position, column)


def _in_arrow_types(table: Any, schema: Any) -> Any:
    """polars has its own choice among Arrow's equivalent types."""
    for position, field in enumerate(schema):
        if str(field.type) != "null":
            table = table.set_column(position, field, table.column(position).cast(field.type))
    return table
