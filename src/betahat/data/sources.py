"""The frames that a table can stand on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from betahat.data.conversions import as_floats, column_to_series, series_to_column
from betahat.data.factor import Column
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.threads import map_columns

_COLUMNS_WORTH_A_MATRIX = 32
_ROWS_WORTH_VIEWS = 2_000
# Below this, an array stays in the cache while NumPy turns it.
_VALUES_WORTH_A_KERNEL = 100_000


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
        unsure = self.positions.keys() & set(names) - set(self.numeric_names())
        return tuple(
            name
            for name in sorted(unsure)
            if isinstance(self.converted_column(name), np.ndarray)
            and self.series(name).dtype in (pl.Date, pl.Datetime)
        )

    def require_dates(self, fitted: Sequence[str], used: Sequence[str] = ()) -> None:
        """Programs count days from different starts, so numbers and dates cannot swap.

        Of the columns that a model `used`, those that are `fitted` held dates in training.
        """
        for name in self.dates_among([name for name in used if name not in fitted]):
            if self.series(name).count():
                raise DataError(
                    f"Column '{name}' holds dates, but did not in training. Give it in the form "
                    "that it had then, or train on dates."
                )
        for name in self.numeric_names() if fitted else ():
            if name in fitted and not np.isnan(self.series(name).cast(float).to_numpy()).all():
                raise DataError(
                    f"Column '{name}' held dates in training, but now holds plain numbers. Make "
                    "them dates. For a spreadsheet's day numbers, read the file with "
                    f"types={{'{name}': 'date'}}."
                )

    def converted_column(self, name: str) -> Column:
        """The column, converted on first use. Numbers are read-only."""
        if name not in self.converted:
            column = self.private_column(name) if self.shares_memory else self.column(name)
            if isinstance(column, np.ndarray):
                column = column.view()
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
        """Convert at once those that hold plain numbers, where that is quicker than one by one."""
        if self.prefers_matrix(len(names)):
            wanted = set(names).difference(self.converted)
            if numeric := tuple(name for name in self.numeric_names() if name in wanted):
                self.converted.update(zip(numeric, self.number_matrix(numeric), strict=True))

    def column(self, name: str) -> Column:
        return series_to_column(self.series(name))

    def prefers_matrix(self, count: int) -> bool:
        """Whether so many short columns cost less to copy at once than to view one by one."""
        return count >= _COLUMNS_WORTH_A_MATRIX and self.height < _ROWS_WORTH_VIEWS

    def private_column(self, name: str) -> Column:
        """The same, in memory that the caller cannot change."""
        column = self.column(name)
        return column.copy() if isinstance(column, np.ndarray) else column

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
            taken = map_columns(lambda s: s.gather(positions), kept.values(), len(rows))
            kept = dict(zip(kept, taken, strict=True))
        return pl.DataFrame({name: added[name] if name in added else kept[name] for name in names})

    def __getstate__(self) -> dict[str, Any]:
        """Without what was cached, so that one frame always gives the same bytes."""
        kind = type(self)
        cached = {
            key for key in vars(self) if isinstance(getattr(kind, key, None), cached_property)
        }
        state = {key: value for key, value in vars(self).items() if key not in cached}
        return state | {"converted": {}, "_last_matrix": None}


class PolarsSource(Source):
    def __init__(self, frame: pl.DataFrame, *, private: bool = False) -> None:
        super().__init__(frame.columns, frame.height)
        self.frame = frame.clone()
        self.shares_memory = not private
        # Columns that mean more than their polars type says.
        self.factors: dict[str, Column] = {}

    def column(self, name: str) -> Column:
        return self.factors[name] if name in self.factors else super().column(name)

    def convert_numbers(self, names: Sequence[str]) -> None:
        # One row comes out of polars whole for the price of a column, unless most goes unused.
        if self.height != 1 or self.converted or self.factors or len(self.names) > 8 * len(names):
            super().convert_numbers(names)
            return
        row = zip(self.names, self._only_row(), strict=True)
        numbers = {name: value for name, value in row if type(value) is float}
        matrix = np.array(list(numbers.values()))[:, None]
        matrix.setflags(write=False)
        self.converted.update(zip(numbers, matrix, strict=True))

    def _only_row(self) -> Sequence[object]:
        return self.frame.row(0)

    def private_column(self, name: str) -> Column:
        # Nothing tells polars' own memory from an array that it wraps. Other types convert anyway.
        column = self.column(name)
        is_view = isinstance(column, np.ndarray) and not column.flags.writeable
        return (
            np.array(column)
            if is_view and self._types[self.positions[name]] is pl.Float64
            else column
        )

    def series(self, name: str) -> pl.Series:
        series, copy = self.frame.to_series(self.positions[name]), self.converted.get(name)
        if not self.shares_memory or not isinstance(copy, np.ndarray):
            return series
        # The values as they were when they were first used.
        is_plain = type(series.dtype) is pl.Float64 and not series.has_nulls()
        return pl.Series(name, copy) if is_plain else series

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
        return as_floats(pl.concat(chosen)).reshape(len(names), self.height)

    def subset(self, rows: Ints) -> Source:
        source = PolarsSource(self.export(rows, list(self.names), {}), private=True)
        source.factors = {name: column[rows] for name, column in self.factors.items()}
        return source

    def __getstate__(self) -> dict[str, Any]:
        """polars cannot pickle a column of Python objects, so those go as lists."""
        frame: Any = self.frame
        if pl.Object in self._types:
            frame = {s.name: s.to_list() if s.dtype == pl.Object else s for s in frame}
        return super().__getstate__() | {"frame": frame}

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


def by_column(array: Array) -> Floats:
    """A copy of the array as floats, with each column's values side by side."""
    if array.flags.f_contiguous or array.size < _VALUES_WORTH_A_KERNEL:
        return np.array(array.T, dtype=np.float64, order="C")
    from betahat.data.scans import transposed

    return transposed(array)


def require_distinct(names: Sequence[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise DataError(f"Two columns are named '{name}'. Rename one of them.")


def array_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]
