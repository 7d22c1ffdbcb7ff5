"""The frames that a table can stand on, and how their columns become ours.

Dates, instants, durations and times of day all count days, from 1970 where they have an origin.
One unit for all is what lets a date mean the same in pandas, which stores it as an instant.

Nothing here goes through polars' expression engine, which hangs in a forked process.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from betahat.data.factor import MISSING, Column, Factor, Level, logical, recode, text_factor
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.threads import parallel_map, row_ranges

# Up to this size, numbers are copied in case they share memory with an array of the caller's.
# Past it, the copy would take about as long as a linear fit.
_COPIED_VALUES = 4_000_000

_VALUES_PER_TASK = 1_000_000
_TICKS_PER_DAY = {"ms": 86_400_000, "us": 86_400_000_000, "ns": 86_400_000_000_000}


class Source:
    """A snapshot of the caller's frame."""

    # Whether its numbers may lie in an array that the caller can still change.
    shares_memory = False
    # Whether the columns had no names, and were given x0, x1 and so on.
    by_position = False

    def __init__(self, names: Sequence[str], height: int) -> None:
        self.names, self.height = tuple(names), height
        self.positions = dict(zip(self.names, range(len(self.names)), strict=True))
        if len(self.positions) < len(self.names):
            require_distinct(self.names)
        # Where each row stands in the caller's data.
        self.origins: range | Ints = range(height)
        self.converted: dict[str, Column] = {}
        self._last_matrix: tuple[tuple[str, ...], Floats] | None = None

    def converted_column(self, name: str) -> Column:
        """The column, converted on first use. Numbers are read-only."""
        if name not in self.converted:
            column = self.column(name)
            if isinstance(column, np.ndarray):
                copies = self.shares_memory and self.is_small
                column = column.copy() if copies else column.view()
                column.setflags(write=False)
            self.converted[name] = column
        return self.converted[name]

    def number_matrix(self, names: tuple[str, ...]) -> Floats:
        """Columns of plain numbers as the rows of one read-only array."""
        last = self._last_matrix
        if last is None or last[0] != names:
            last = self._last_matrix = names, self.matrix(names)
            last[1].setflags(write=False)
        return last[1]

    def convert_numbers(self, names: Sequence[str]) -> None:
        """Convert many columns of plain numbers at once."""
        if names:
            self.converted.update(zip(names, self.number_matrix(tuple(names)), strict=True))

    @property
    def is_small(self) -> bool:
        return self.height * len(self.names) <= _COPIED_VALUES

    def column(self, name: str) -> Column:
        return series_to_column(self.series(name))

    def series(self, name: str) -> pl.Series:
        """The column in its own type."""
        raise NotImplementedError

    def numeric_names(self) -> list[str]:
        """The columns of plain numbers."""
        raise NotImplementedError

    def matrix(self, names: Sequence[str]) -> Floats:
        """Columns of plain numbers as the rows of one array that the caller cannot change."""
        return np.array([self.column(name) for name in names])

    def row_labels(self) -> pl.Series | None:
        return None

    def subset(self, rows: Ints) -> "Source":
        """A source that holds these rows alone."""
        raise NotImplementedError

    def export(self, rows: Ints | None, names: list[str], added: Mapping[str, pl.Series]) -> Any:
        """These rows and columns in the caller's frame type. `added` replaces or appends."""
        kept = {name: self.series(name) for name in names if name not in added}
        if rows is not None:
            positions = pl.Series(rows).cast(pl.get_index_type())
            kept = {name: series.gather(positions) for name, series in kept.items()}
        return pl.DataFrame({name: added[name] if name in added else kept[name] for name in names})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"converted": {}, "_last_matrix": None}


class PolarsSource(Source):
    def __init__(self, frame: pl.DataFrame, *, private: bool = False) -> None:
        super().__init__(frame.columns, frame.height)
        self.frame = frame.clone()
        self.shares_memory = not private
        # Columns that mean more than their polars type says.
        self.factors: dict[str, Column] = {}

    def column(self, name: str) -> Column:
        return self.factors[name] if name in self.factors else super().column(name)

    def series(self, name: str) -> pl.Series:
        return self.frame.to_series(self.positions[name])

    def numeric_names(self) -> list[str]:
        return self._numeric_names

    @cached_property
    def _types(self) -> list[type[pl.DataType]]:
        return list(map(type, self.frame.dtypes))

    @cached_property
    def _numeric_names(self) -> list[str]:
        numeric = {kind for kind in set(self._types) if kind.is_numeric()}
        typed = zip(self.names, self._types, strict=True)
        return [name for name, kind in typed if kind in numeric and name not in self.factors]

    def matrix(self, names: Sequence[str]) -> Floats:
        columns, types = self.frame.get_columns(), self._types
        chosen = [
            columns[at] if types[at] is pl.Float64 else columns[at].cast(pl.Float64)
            for at in map(self.positions.__getitem__, names)
        ]
        return _floats(pl.concat(chosen)).reshape(len(names), self.height)

    def subset(self, rows: Ints) -> Source:
        source = PolarsSource(self.export(rows, list(self.names), {}), private=True)
        source.factors = {name: column[rows] for name, column in self.factors.items()}
        return source

    def __getstate__(self) -> dict[str, Any]:
        """polars cannot pickle a column of Python objects, so those go as lists."""
        objects = [s.name for s in self.frame.get_columns() if s.dtype == pl.Object]
        if not objects:
            return super().__getstate__()
        columns = {s.name: s.to_list() if s.name in objects else s for s in self.frame}
        return super().__getstate__() | {"frame": columns}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["frame"], dict):
            self.frame = pl.DataFrame(
                pl.Series(name, values, pl.Object) if isinstance(values, list) else values
                for name, values in state["frame"].items()
            )


class ArraySource(Source):
    """A two-dimensional array of numbers, by default named x0, x1 and so on."""

    def __init__(
        self, array: Array, names: Sequence[str] | None = None, *, borrowed: bool = False
    ) -> None:
        super().__init__(names or array_names(array.shape[1]), len(array))
        self.by_position = not names
        # A row per row, in any order of storage and of any type. Only read it.
        self.array = array if borrowed else by_column(array).T

    @cached_property
    def by_column(self) -> Floats:
        is_ready = self.array.flags.f_contiguous and self.array.dtype == np.float64
        return self.array.T if is_ready and self.array.flags.aligned else by_column(self.array)

    def column(self, name: str) -> Column:
        return self.by_column[self.positions[name]]

    def series(self, name: str) -> pl.Series:
        return column_to_series(name, self.by_column[self.positions[name]].copy())

    def numeric_names(self) -> list[str]:
        return list(self.names)

    def matrix(self, names: Sequence[str]) -> Floats:
        if names == self.names:
            return self.by_column.view()
        return self.by_column[[self.positions[name] for name in names]]

    def subset(self, rows: Ints) -> Source:
        return ArraySource(self.array[rows], None if self.by_position else self.names)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "by_column"}


def by_column(array: Array) -> Floats:
    """A copy of the array as floats, with each column's values side by side."""
    if array.flags.f_contiguous:
        return np.array(array.T, dtype=np.float64)
    turned = np.empty(array.shape[::-1])

    def turn(part: tuple[int, int]) -> None:
        # A few hundred rows at a time stay in the cache while they are turned.
        for start in range(*part, 256):
            rows = slice(start, min(start + 256, part[1]))
            turned[:, rows] = array[rows].T

    parallel_map(turn, row_ranges(len(array), max(256, _VALUES_PER_TASK // max(len(turned), 1))))
    return turned


def require_distinct(names: Sequence[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise DataError(f"Two columns are named '{name}'. Rename one of them.")


def array_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


def categories_to_factor(
    name: str, categories: Sequence[object], codes: Array, ordered: bool
) -> Factor:
    """A factor with declared levels. Those that are not text, numbers or booleans become text."""
    plain = (
        level.item() if isinstance(level, np.number | np.bool_) else level for level in categories
    )
    levels = tuple(level if isinstance(level, Level) else str(level) for level in plain)
    factor = Factor(codes.astype(np.int32), levels, ordered)
    if len(set(factor.names)) < len(levels):
        twice = Counter(factor.names).most_common(1)[0][0]
        raise DataError(f"Column '{name}' has two categories that both read '{twice}'. Merge them.")
    # One truth value alone is still a logical.
    return factor.with_levels((False, True)) if list(map(type, levels)) == [bool] else factor


def array_series(name: str, values: Array) -> pl.Series:
    """A private copy of a one-dimensional array. Masked values are missing."""
    if isinstance(values, np.ma.MaskedArray) or values.dtype.kind in "OcT":
        return objects_to_series(name, values.tolist())
    dtype = values.dtype.newbyteorder("=")
    if dtype.kind in "mM" and np.datetime_data(dtype)[0] not in ("ms", "us", "ns"):
        dtype = np.dtype(f"{dtype.kind}8[ms]")
    elif dtype.kind == "f" and dtype.itemsize not in (4, 8):
        dtype = np.dtype(np.float64)
    return pl.Series(name, np.array(values, dtype), nan_to_null=True)


def objects_to_series(name: str, values: list[Any]) -> pl.Series:
    """Python objects as a typed column. Numbers mixed with text become text."""
    if not set(map(type, values)) <= {str, int, bool, type(None)}:
        values = list(map(_plain_value, values))
    try:
        series = pl.Series(name, values, strict=False)
        # polars blanks whatever does not fit the type that it chose.
        if series.null_count() == sum(value is None for value in values):
            return series
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        pass
    return pl.Series(name, values, dtype=pl.Object)


def _plain_value(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float):
        return None if value != value else value
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def series_to_column(series: pl.Series) -> Column:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == pl.Null:
        return _floats(series)
    if isinstance(dtype, pl.Enum):
        return Factor(_codes(series.to_physical()), tuple(dtype.categories.to_list()))
    if dtype == pl.String:
        return _sorted_factor(series.cast(pl.Categorical(pl.Categories.random())), declared=False)
    if dtype == pl.Categorical:
        return _sorted_factor(series, declared=True)
    if dtype == pl.Boolean:
        return logical(_codes(series.cast(pl.Int8)))
    if dtype.is_temporal():
        return _days(series)
    if dtype == pl.Object:
        typed = objects_to_series(series.name, series.to_list())
        if typed.dtype != pl.Object:
            return series_to_column(typed)
    raise unusable(series.name, re.split(r"\W", str(dtype))[0].lower())


def unusable(name: str, kind: str) -> DataError:
    return DataError(
        f"Column '{name}' holds {kind} values, which are neither numbers nor levels. "
        "Convert it, or leave it out."
    )


def _floats(series: pl.Series) -> Floats:
    return (series if type(series.dtype) is pl.Float64 else series.cast(pl.Float64)).to_numpy()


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
    ranked = text_factor(np.arange(len(used)), texts.to_list())
    ranks = np.zeros(used.max(initial=-1) + 1, dtype=np.int32)
    ranks[used] = ranked.codes
    return Factor(recode(codes, ranks), ranked.levels, declared=declared)


def _days(series: pl.Series) -> Floats:
    ticks = series.to_physical()
    if series.dtype == pl.Date:
        return _floats(ticks)
    per_day = _TICKS_PER_DAY[getattr(series.dtype, "time_unit", "ns")]
    # Whole days are taken out first, so that the unit of storage does not change a bit.
    whole, rest = np.divmod(ticks.drop_nulls().to_numpy(), per_day)
    days = np.full(len(series), np.nan)
    days[~np.isnan(_floats(ticks)) if ticks.has_nulls() else slice(None)] = whole + rest / per_day
    return days


def gathered(series: pl.Series, codes: Array) -> pl.Series:
    """The values at these positions, and null for the missing code."""
    return series.gather(pl.Series(codes).cast(pl.get_index_type(), strict=False))


def column_to_series(name: str, column: Column) -> pl.Series:
    """One of our columns for polars: null where missing, and an Enum for levels that are text."""
    if not isinstance(column, Factor):
        return pl.Series(name, column, nan_to_null=True)
    levels = pl.Series(name, column.levels, strict=False)
    if levels.dtype == pl.String:
        levels = levels.cast(pl.Enum(levels))
    return gathered(levels, column.codes)
