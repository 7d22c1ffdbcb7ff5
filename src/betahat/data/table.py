"""The one kind of table that the rest of the library sees."""

import copy
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from betahat.data.factor import Column
from betahat.data.sources import (
    ArrowSource,
    PandasSource,
    PolarsSource,
    Source,
    column_to_series,
    objects_to_series,
    series_to_column,
)
from betahat.runtime.arrays import Ints
from betahat.runtime.errors import DataError, suggestion
from betahat.runtime.threads import parallel_map

# A polars or pandas frame, anything that speaks Arrow, a dict of columns, or a file's path.
Data: TypeAlias = Any

_ROWS_WORTH_THREADS = 50_000


class Table:
    """An immutable view of the caller's frame, whose columns are converted once, on first use.

    Subsets share those conversions, and carry the roles that resampling gave to columns.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._converted: dict[str, Column] = {}
        self._rows: Ints | None = None
        self._taken: dict[str, Column] = {}
        self._added: dict[str, Column] = {}
        self._known = frozenset(source.names)
        self.names = source.names
        self.height = source.height
        # Columns that `.` in a formula passes over, such as the one that numbers the folds.
        self.reserved: frozenset[str] = frozenset()
        # The columns that every resampling loop, however deeply nested, must respect.
        self.groups: str | None = None
        self.time: str | None = None
        # True for a fold or a bootstrap sample, where chance may empty a level.
        self.resampled = False

    def __contains__(self, name: str) -> bool:
        return name in self._known

    def require(self, name: str) -> None:
        if name not in self._known:
            raise DataError(f"There is no column '{name}'. {suggestion(str(name), self.names)}")

    def column(self, name: str) -> Column:
        """A float64 array or a factor. It may share memory with the frame: only read it."""
        self.require(name)
        if name in self._added:
            return self._added[name]
        if name not in self._converted:
            self._converted[name] = self._source.column(name)
        if self._rows is None:
            return self._converted[name]
        if name not in self._taken:
            self._taken[name] = self._converted[name][self._rows]
        return self._taken[name]

    def columns(self, names: Sequence[str]) -> list[Column]:
        """Several columns, converted in parallel if the table is tall."""
        if self.height < _ROWS_WORTH_THREADS:
            return [self.column(name) for name in names]
        return parallel_map(self.column, names)

    def series(self, name: str) -> pl.Series:
        """A column in the type that the caller gave it."""
        self.require(name)
        if name in self._added:
            return column_to_series(name, self._added[name])
        series = self._source.series(name)
        return series if self._rows is None else series.gather(self._rows)

    def row_number(self, position: int) -> int:
        """For messages: where a row stands in the caller's frame, counting from 1."""
        return 1 + int(position if self._rows is None else self._rows[position])

    def take(self, rows: Ints, *, resampled: bool = True) -> "Table":
        """The rows at these positions."""
        return self._changed(
            _rows=rows if self._rows is None else self._rows[rows],
            _taken={},
            _added={name: column[rows] for name, column in self._added.items()},
            height=len(rows),
            resampled=resampled or self.resampled,
        )

    def with_columns(self, columns: Mapping[str, Column]) -> "Table":
        """Replace or append columns."""
        names = tuple(dict.fromkeys([*self.names, *columns]))
        return self._changed(
            _added={**self._added, **columns}, names=names, _known=frozenset(names)
        )

    def without(self, dropped: Iterable[str]) -> "Table":
        known = self._known.difference(dropped)
        return self._changed(names=tuple(n for n in self.names if n in known), _known=known)

    def with_roles(
        self, *, groups: str | None = None, time: str | None = None, reserved: Iterable[str] = ()
    ) -> "Table":
        """Name the columns that resampling must respect. The groups are also kept out of `.`."""
        held_back = {*reserved, *([] if groups is None else [groups])}
        for name in held_back if time is None else {*held_back, time}:
            self.require(name)
        return self._changed(
            groups=groups or self.groups, time=time or self.time, reserved=self.reserved | held_back
        )

    def export(self, results: Mapping[str, Column | pl.Series] | None = None) -> Any:
        """The rows in the caller's frame type, with `results` as further columns.

        A result never overwrites a column: where the name is taken, it gains a leading dot.
        """
        names = list(self.names)
        added = {name: self.series(name) for name in self._added if name in self}
        for name, values in (results or {}).items():
            while name in self or name in added:
                name = f".{name}"
            names.append(name)
            added[name] = (
                values if isinstance(values, pl.Series) else column_to_series(name, values)
            )
        return self._source.export(self._rows, names, added)

    def _changed(self, **changes: object) -> "Table":
        table = copy.copy(self)
        vars(table).update(changes)
        return table


def as_table(data: Data) -> Table:
    """A table from anything that the library accepts as data."""
    return data if isinstance(data, Table) else Table(_as_source(data))


def _as_source(data: Data) -> Source:
    if isinstance(data, pl.DataFrame):
        return PolarsSource(data)
    if isinstance(data, pl.LazyFrame):
        return PolarsSource(data.collect())
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
        return PandasSource(data)
    if isinstance(data, str | os.PathLike):
        from betahat.data.reading import read

        return PolarsSource(read(data))
    if isinstance(data, Mapping):
        return PolarsSource(_frame_from_dict(data))
    if hasattr(data, "__arrow_c_stream__"):
        is_pyarrow = type(data).__module__.startswith("pyarrow")
        return (ArrowSource if is_pyarrow else PolarsSource)(pl.DataFrame(data))
    raise DataError(
        "Data must be a polars or pandas frame, an Arrow table, a dict of columns or a file's "
        f"path, not {type(data).__name__}."
    )


def _frame_from_dict(columns: Mapping[Any, Any]) -> pl.DataFrame:
    series = [as_series(str(name), values) for name, values in columns.items()]
    for other in series[1:]:
        if len(other) != len(series[0]):
            raise DataError(
                f"Columns differ in length: '{series[0].name}' has {len(series[0]):,} values "
                f"and '{other.name}' has {len(other):,}."
            )
    return pl.DataFrame(series)


def as_series(name: str, values: Any) -> pl.Series:
    """A private copy of one column: a list, an array, a series or a single value."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if type(values).__module__.startswith("pandas"):
        return PandasSource(sys.modules["pandas"].DataFrame({name: values})).series(name)
    if isinstance(values, np.ndarray) and values.dtype != object:
        if values.ndim > 1:
            raise DataError(f"Column '{name}' must have one dimension, not {values.ndim}.")
        return pl.Series(name, np.array(values, ndmin=1))
    if hasattr(values, "__arrow_c_array__") or hasattr(values, "__arrow_c_stream__"):
        return pl.Series(name, values)
    single = isinstance(values, str) or not isinstance(values, Iterable)
    return objects_to_series(name, [values] if single else list(values))


def as_column(name: str, values: Any) -> Column:
    """One of our columns from a list, an array or a series."""
    return series_to_column(as_series(name, values))
