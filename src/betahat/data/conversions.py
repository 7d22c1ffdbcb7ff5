"""Between our columns and polars' series.

Dates, instants, durations and times of day all count days, from 1970 where they have an origin.
One unit for all is what lets a date mean the same in pandas, which stores it as an instant.

Nothing here goes through polars' expression engine, which hangs in a forked process.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from betahat.data.factor import (
    MISSING,
    Column,
    Factor,
    Level,
    as_factor,
    logical,
    recode,
    sorted_texts,
)
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import DataError

# Up to this many texts, Python finds the distinct ones before polars or pandas has begun.
FEW_TEXTS = 200
_TICKS_PER_DAY = {"ms": 86_400_000, "us": 86_400_000_000, "ns": 86_400_000_000_000}


def categories_to_factor(
    name: str, categories: Sequence[object], codes: Array, ordered: bool
) -> Factor:
    """A factor with declared levels. Those that are not text, numbers or booleans become text."""
    levels = tuple(level if type(level) is str else _plain_level(level) for level in categories)
    factor = Factor(codes.astype(np.int32), levels, bool(ordered))
    if len(set(factor.names)) < len(levels):
        twice = Counter(factor.names).most_common(1)[0][0]
        raise DataError(f"Column '{name}' has two categories that both read '{twice}'. Merge them.")
    # One truth value alone is still a logical.
    return factor.with_levels((False, True)) if list(map(type, levels)) == [bool] else factor


def _plain_level(category: object) -> Level:
    level = category.item() if isinstance(category, np.number | np.bool_) else category
    return level if isinstance(level, Level) else str(level)


def text_column(values: list[str | None]) -> Factor:
    levels = sorted_texts([text for text in dict.fromkeys(values) if text is not None])
    return Factor(_positions(values, levels), levels, declared=False)


def enum_column(series: pl.Series, dtype: pl.Enum) -> Factor:
    levels = tuple(dtype.categories.to_list())
    if len(series) + len(levels) <= FEW_TEXTS:
        return Factor(_positions(series.to_list(), levels), levels)
    return Factor(_codes(series.to_physical()), levels)


def series_to_column(series: pl.Series) -> Column:
    dtype = series.dtype
    if type(dtype) is pl.Float64:
        return series.to_numpy()
    if dtype.is_numeric() or dtype == pl.Null:
        return as_floats(series)
    if isinstance(dtype, pl.Enum):
        return enum_column(series, dtype)
    if dtype == pl.String and len(series) <= FEW_TEXTS:
        return text_column(series.to_list())
    if dtype == pl.String:
        return _sorted_factor(series.cast(pl.Categorical(pl.Categories.random())), declared=False)
    if dtype == pl.Categorical:
        return _sorted_factor(series, declared=True)
    if dtype == pl.Boolean:
        return logical(_codes(series.cast(pl.Int8)))
    if dtype.is_temporal():
        return _days(series)
    raise DataError(
        f"Column '{series.name}' holds {type(dtype).__name__.lower()} values, which are neither "
        "numbers nor levels. Convert it, or leave it out."
    )


def exact_factor(column: Column, original: Callable[[], pl.Series]) -> Factor:
    """A column as levels. Whole numbers that floats would merge are taken from the original."""
    is_exact = isinstance(column, Factor) or not (np.abs(column) >= 2.0**53).any()
    values = [] if is_exact else original().to_list()
    levels = sorted(set(values) - {None})
    if is_exact or any(isinstance(level, float) or level % 1 for level in levels):
        return as_factor(column)
    return Factor(_positions(values, levels), tuple(map(int, levels)))


def _positions(values: Sequence[Any], levels: Sequence[Any]) -> Array:
    position = {None: MISSING, **dict(zip(levels, range(len(levels)), strict=True))}
    return np.fromiter(map(position.__getitem__, values), np.int32, len(values))


def as_floats(series: pl.Series) -> Floats:
    is_numpys = type(series.dtype) in (pl.Float64, pl.Int64)
    return (series if is_numpys else series.cast(pl.Float64)).to_numpy().astype(float, copy=False)


def _codes(integers: pl.Series) -> Array:
    values = integers.to_numpy()
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), MISSING, values)
    return values.astype(np.int32)


def _sorted_factor(series: pl.Series, *, declared: bool) -> Factor:
    """A Categorical's codes point into a list that other columns may share, in no fixed order."""
    assert isinstance(series.dtype, pl.Categorical)
    codes, texts = _codes(series.to_physical()), series.dtype.categories.to_series()
    used = np.arange(len(texts))
    if declared or texts.has_nulls():
        used = np.flatnonzero(np.bincount(codes + 1)[1:])
        texts = gathered(texts, used)
    ranked = text_column(texts.to_list())
    ranks = np.zeros(used.max(initial=-1) + 1, dtype=np.int32)
    ranks[used] = ranked.codes
    return Factor(recode(codes, ranks), ranked.levels, declared=declared)


def _days(series: pl.Series) -> Floats:
    ticks = series.to_physical()
    if series.dtype == pl.Date:
        return as_floats(ticks)
    per_day = _TICKS_PER_DAY[getattr(series.dtype, "time_unit", "ns")]
    # Whole days are taken out first, so that the unit of storage does not change a bit.
    whole, rest = np.divmod(ticks.drop_nulls().to_numpy(), per_day)
    days = np.full(len(series), np.nan)
    days[~np.isnan(as_floats(ticks)) if ticks.has_nulls() else slice(None)] = whole + rest / per_day
    return days


def gathered(series: pl.Series, codes: Array) -> pl.Series:
    """The values at these positions, and null for the missing code."""
    positions = pl.Series(codes).cast(pl.get_index_type(), strict=False)
    # polars would take a name such as ^a$ for a pattern.
    return series.alias("").gather(positions).alias(series.name)


def column_to_series(name: str, column: Column) -> pl.Series:
    """One of our columns for polars: null where missing, and an Enum for levels that are text."""
    if not isinstance(column, Factor):
        return pl.Series(name, column, nan_to_null=True)
    levels = pl.Series(name, column.levels, strict=False)
    if levels.dtype == pl.String:
        levels = levels.cast(pl.Enum(levels))
    return gathered(levels, column.codes)


def frame_column(name: str, column: pl.Series | Factor) -> pl.Series:
    """For a frame that a model may read again: levels that are numbers stay levels, as text."""
    if not isinstance(column, Factor):
        return column
    levels = column.levels if column.is_logical else column.names
    return column_to_series(name, Factor(column.codes, levels))
