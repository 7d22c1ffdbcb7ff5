"""The frames that a table can stand on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from betahat.data.column_types import Typed, typed_column
from betahat.data.conversions import (
    FEW_TEXTS,
    as_floats,
    column_to_series,
    enum_column,
    gathered,
    series_to_column,
    text_column,
)
from betahat.data.factor import Column, Factor
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.threads import map_columns, parallel_map, row_ranges

Kind: TypeAlias = Literal["number", "date", "other"]

_KINDS: dict[type, Kind] = {pl.Float64: "number", pl.Date: "date", pl.Datetime: "date"}
_COLUMNS_WORTH_A_MATRIX = 32
_ROWS_WORTH_VIEWS = 2_000
_VALUES_IN_CACHE = 100_000


class Source:
    """A snapshot of the caller's frame. Each kind hands over its columns as it holds them."""

    # Whether its numbers may lie in an array that the caller can still change.
    shares_memory = False
    # Whether the columns had no names, and were given x0, x1 and so on.
    by_position = False

    def __init__(self, names: Sequence[str], height: int, columns: Sequence[Any] = ()) -> None:
        self.names, self.height, self._columns = tuple(names), height, columns
        self.positions = dict(zip(self.names, range(len(self.names)), strict=True))
        if len(self.positions) < len(self.names):
            twice = Counter(self.names).most_common(1)[0][0]
            raise DataError(f"Two columns are named '{twice}'. Rename one of them.")
        # Where each row stands in the caller's data.
        self.origins: range | Ints = range(height)
        # Why a model may not use a column, by its name.
        self.refusals: dict[str, str] = {}
        self.converted: dict[str, Column] = {}
        self._last_matrix: tuple[tuple[str, ...], Floats] | None = None

    @property
    def array_width(self) -> int | None:
        """The number of columns, if they came without names."""
        return len(self.names) if self.by_position else None

    def require_width(self, fitted: int | None) -> None:
        """Without names, nothing says which columns of a wider array are the fitted ones."""
        if fitted is not None and self.by_position and len(self.names) > fitted:
            raise DataError(
                f"The array has {len(self.names):,} columns, but the fit was made on an array of "
                f"{fitted:,}. Pass the same columns, in the same order."
            )

    def dates_among(self, names: Sequence[str]) -> tuple[str, ...]:
        """Those that hold dates or date-times."""
        return tuple(sorted(n for n in self.positions.keys() & names if self.kind(n) == "date"))

    def require_dates(self, fitted: Sequence[str], used: Sequence[str] = ()) -> None:
        """Programs count days from different starts, so numbers and dates cannot swap.

        Of the columns that a model `used`, those that are `fitted` held dates in training.
        """
        for name in self.dates_among(used):
            if name not in fitted and self.series(name).count():
                raise DataError(
                    f"Column '{name}' holds dates, but did not in training. Give it in the form "
                    "that it had then, or train on dates."
                )
        for name in filter(self.positions.__contains__, fitted):
            if self.kind(name) == "number" and not np.isnan(as_floats(self.series(name))).all():
                raise DataError(
                    f"Column '{name}' held dates in training, but now holds plain numbers. Make "
                    "them dates. For a spreadsheet's day numbers, read the file with "
                    f"types={{'{name}': 'date'}}."
                )

    def values(self, name: str) -> Any:
        return self._columns[self.positions[name]]

    def typed(self, name: str) -> Typed:
        return typed_column(name, self.values(name))

    def column(self, name: str) -> Column:
        if name in self.refusals:
            raise DataError(self.refusals[name])
        # Python converts a few plain values before polars has begun.
        if self.height <= FEW_TEXTS and self._columns and type(values := self.values(name)) is list:
            kind = _plain_kind(values)
            if kind is not None:
                return (
                    np.array(values, dtype=np.float64) if kind == "number" else text_column(values)
                )
        typed = self.typed(name)
        return typed if isinstance(typed, Factor) else series_to_column(typed)

    def series(self, name: str) -> pl.Series:
        """The column in its own type."""
        typed, copy = self.typed(name), self.converted.get(name)
        if isinstance(typed, Factor):
            series = column_to_series(name, typed)
            return series if typed.declared else series.cast(pl.String)
        # The values as they were when they were first used.
        is_plain = self.shares_memory and type(typed.dtype) is pl.Float64 and not typed.has_nulls()
        return pl.Series(name, copy) if is_plain and isinstance(copy, np.ndarray) else typed

    def kind(self, name: str) -> Kind:
        """Numbers are plain ones: not dates, durations, booleans or levels."""
        values = self.values(name)
        if type(values) is pl.Series and (dtype := type(values.dtype)) is not pl.Object:
            return _KINDS.get(dtype) or kind_of(values)
        return (isinstance(values, list) and _plain_kind(values)) or kind_of(self.typed(name))

    def numeric_names(self) -> list[str]:
        return self._numeric_names

    @cached_property
    def _numeric_names(self) -> list[str]:
        return [name for name in self.names if self.kind(name) == "number"]

    def converted_column(self, name: str) -> Column:
        """The column, converted on first use. Numbers are read-only, and no one else's."""
        if name not in self.converted:
            column = self.column(name)
            if isinstance(column, np.ndarray):
                # polars, pandas and Arrow all lend their memory read-only.
                is_lent = self.shares_memory and not column.flags.writeable
                column = column.copy() if is_lent else column.view()
                column.setflags(write=False)
            self.converted[name] = column
        return self.converted[name]

    def convert_numbers(self, names: Sequence[str]) -> None:
        """Convert at once those that hold plain numbers, where that is quicker than one by one."""
        wanted = [name for name in names if name in self.positions and name not in self.converted]
        if self.height == 1 and self._columns:
            lists = ((n, v) for n in wanted if isinstance(v := self.values(n), list | pl.Series))
            numbers = {name: value for name, values in lists if type(value := values[0]) is float}
            matrix = np.array(list(numbers.values()))[:, None]
            matrix.setflags(write=False)
            self.converted.update(zip(numbers, matrix, strict=True))
        elif self.prefers_matrix(len(names)) and (
            numeric := tuple(name for name in wanted if self.kind(name) == "number")
        ):
            self.converted.update(zip(numeric, self.number_matrix(numeric), strict=True))

    def prefers_matrix(self, count: int) -> bool:
        """Whether so many short columns cost less to copy at once than to view one by one."""
        return count >= _COLUMNS_WORTH_A_MATRIX and self.height < _ROWS_WORTH_VIEWS

    def number_matrix(self, names: tuple[str, ...]) -> Floats:
        """Columns of plain numbers as the rows of one read-only array."""
        last = self._last_matrix
        if last is None or last[0] != names:
            last = self._last_matrix = names, self.matrix(names)
            last[1].setflags(write=False)
        return last[1]

    def matrix(self, names: Sequence[str]) -> Floats:
        """The same, in memory that the caller cannot change."""
        floats = self._float_series(names)
        return as_floats(pl.concat(floats)).reshape(len(names), self.height)

    def _float_series(self, names: Sequence[str]) -> list[pl.Series]:
        columns = map(self.series, names)
        return [c if type(c.dtype) is pl.Float64 else c.cast(pl.Float64) for c in columns]

    def row_labels(self) -> pl.Series | None:
        return None

    def subset(self, rows: Ints) -> "Source":
        """A source that holds these rows alone."""
        typed = map(self.typed, self.names)
        columns = [c[rows] if isinstance(c, Factor) else gathered(c, rows) for c in typed]
        source = Source(self.names, len(rows), columns)
        source.refusals = self.refusals
        return source

    def export(self, rows: Ints | None, names: list[str], added: Mapping[str, pl.Series]) -> Any:
        """These rows and columns in the caller's frame type. `added` replaces or appends."""
        kept = {name: self.series(name) for name in names if name not in added}
        if rows is not None:
            taken = map_columns(lambda s: gathered(s, rows), kept.values(), len(rows))
            kept = dict(zip(kept, taken, strict=True))
        return pl.DataFrame({name: added[name] if name in added else kept[name] for name in names})

    def __getstate__(self) -> dict[str, Any]:
        """Without what was cached, so that one frame always gives the same bytes."""
        kind = type(self)
        cached = {
            key for key in vars(self) if isinstance(getattr(kind, key, None), cached_property)
        }
        state = {key: value for key, value in vars(self).items() if key not in cached}
        # polars cannot pickle a column of Python objects.
        columns = [list(c) if getattr(c, "dtype", 0) == pl.Object else c for c in self._columns]
        fresh: dict[str, Any] = {"converted": {}, "_last_matrix": None, "shares_memory": False}
        return state | {"_columns": columns} | fresh


def _plain_kind(values: list[Any]) -> Kind | None:
    """Of a list that holds only text, only floats, or only whole numbers that floats can hold."""
    types = set(map(type, values))
    if types == {float} or (types == {int} and max(map(abs, values)) < 2**53):
        return "number"
    return "other" if types == {str} else None


def kind_of(column: Typed) -> Kind:
    dtype = pl.Enum if isinstance(column, Factor) else type(column.dtype)
    return _KINDS.get(dtype) or ("number" if dtype.is_numeric() else "other")


class PolarsSource(Source):
    def __init__(self, frame: pl.DataFrame, *, private: bool = False) -> None:
        super().__init__(frame.columns, frame.height, frame.get_columns())
        self.shares_memory = not private

    @cached_property
    def _types(self) -> dict[str, Any]:
        return {}

    @cached_property
    def _floats(self) -> dict[str, pl.Series]:
        """The columns of float64, found in one pass since a wide table has many."""
        pairs = zip(self.names, self._columns, strict=True)
        return {
            name: c for name, c in pairs if type(c) is pl.Series and type(c.dtype) is pl.Float64
        }

    @cached_property
    def _numeric_names(self) -> list[str]:
        return [name for name in self.names if name in self._floats or self.kind(name) == "number"]

    def _float_series(self, names: Sequence[str]) -> list[pl.Series]:
        if self.converted or not self._floats.keys() >= set(names):
            return super()._float_series(names)
        return list(map(self._floats.__getitem__, names))

    def _type(self, name: str) -> Any:
        """polars builds an Enum's type anew each time, which costs more than one row's values."""
        if name not in self._types:
            # A column of objects comes out of a pickle as a list.
            self._types[name] = getattr(self.values(name), "dtype", pl.Object())
        return self._types[name]

    def kind(self, name: str) -> Kind:
        dtype = type(self._type(name))
        return _KINDS.get(dtype) or ("other" if dtype is pl.Enum else super().kind(name))

    def column(self, name: str) -> Column:
        dtype = self._type(name)
        if name in self.refusals or type(dtype) is pl.Object:
            return super().column(name)
        values = self.values(name)
        return enum_column(values, dtype) if type(dtype) is pl.Enum else series_to_column(values)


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

    def values(self, name: str) -> Any:
        return self.column(name)

    def kind(self, name: str) -> Kind:
        return "number"

    def matrix(self, names: Sequence[str]) -> Floats:
        if names == self.names:
            return self.by_column.view()
        return self.by_column[[self.positions[name] for name in names]]

    def subset(self, rows: Ints) -> Source:
        return ArraySource(self.array[rows], None if self.by_position else self.names)


def by_column(array: Array) -> Floats:
    """A copy of the array as floats, with each column's values side by side."""
    if array.flags.f_contiguous or array.size < _VALUES_IN_CACHE:
        return np.array(array.T, dtype=np.float64, order="C")
    turned = np.empty(array.shape[::-1])
    blocks = row_ranges(len(array), max(64, _VALUES_IN_CACHE // len(turned)))
    parallel_map(lambda b: np.copyto(turned[:, b[0] : b[1]], array[b[0] : b[1]].T), blocks)
    return turned


def array_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]
