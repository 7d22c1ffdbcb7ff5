"""The one kind of table that the rest of the library sees."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from betahat.data.conversions import column_to_series, exact_factor
from betahat.data.dict_source import DictSource, records_source
from betahat.data.factor import Column, Factor
from betahat.data.sources import ArraySource, PolarsSource, Source, array_names
from betahat.runtime.arrays import Array, Ints
from betahat.runtime.errors import DataError, suggestion
from betahat.runtime.records import checked
from betahat.runtime.threads import map_columns

# A polars or pandas frame, anything that speaks Arrow, a dict of columns, a list of records, a
# two-dimensional array or a file's path. Where rows can stream, also a LazyFrame or a Parquet glob.
Data: TypeAlias = Any


class Table:
    """An immutable view of the caller's frame, whose columns are converted once, on first use.

    Subsets share those conversions, and carry the roles that resampling gave to columns.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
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
        if self._rows is None:
            return self.source.converted_column(name)
        if name not in self._taken:
            self._taken[name] = self.source.converted_column(name)[self._rows]
        return self._taken[name]

    def factor(self, name: str) -> Factor:
        """The column as levels. Whole numbers stay distinct, however long they are."""
        return exact_factor(self.column(name), lambda: self.series(name))

    def columns(self, names: Sequence[str]) -> list[Column]:
        """Several columns: converted in parallel if they are long, and at once if they are many."""
        self.source.convert_numbers(names)
        return map_columns(self.column, names, self.height)

    def numeric_names(self) -> tuple[str, ...]:
        """The columns of plain numbers: not dates, booleans or text."""
        numeric = self.source.numeric_names()
        if self.names is self.source.names:
            return tuple(numeric)
        added = (name for name, column in self._added.items() if isinstance(column, np.ndarray))
        chosen = set(numeric).difference(self._added).union(added)
        return tuple(name for name in self.names if name in chosen)

    def numbers(self, names: Sequence[str]) -> Any:
        """Numeric columns, to be read only: a list of them, or for a wide table an array's rows."""
        if self.source.prefers_matrix(len(names)) and self._rows is None and not self._added:
            return self.source.number_matrix(tuple(names))
        return self.columns(names)

    def row_labels(self) -> pl.Series | None:
        """A pandas index as text, unless it is made of integers."""
        labels = self.source.row_labels()
        return labels if labels is None or self._rows is None else labels.gather(self._rows)

    def series(self, name: str) -> pl.Series:
        """A column in the type that the caller gave it."""
        self.require(name)
        if name in self._added:
            return column_to_series(name, self._added[name])
        series = self.source.series(name)
        return series if self._rows is None else series.gather(self._rows)

    def row_number(self, position: int) -> int:
        """For messages: where a row stands in the caller's frame, counting from 1."""
        return 1 + int(
            self.source.origins[position if self._rows is None else self._rows[position]]
        )

    def row_numbers(self) -> Ints:
        """`row_number` for every row."""
        origins = self.source.origins
        if isinstance(origins, range):
            origins = np.arange(origins.start, origins.stop)
        return 1 + (origins if self._rows is None else origins[self._rows])

    def take(self, rows: Ints, *, resampled: bool = True) -> "Table":
        """The rows at these positions."""
        return self._changed(
            _rows=rows if self._rows is None else self._rows[rows],
            _taken={},
            _added={name: column[rows] for name, column in self._added.items()},
            height=len(rows),
            resampled=resampled or self.resampled,
        )

    def borrowed(self) -> "Table":
        """A twin that converts without private copies, for work that keeps none of its columns."""
        if not self.source.shares_memory:
            return self
        source = object.__new__(type(self.source))
        converted = dict(self.source.converted)
        vars(source).update(vars(self.source), converted=converted, shares_memory=False)
        return self._changed(source=source, _taken=dict(self._taken))

    def with_columns(self, columns: Mapping[str, Column]) -> "Table":
        """Replace or append columns."""
        names = tuple(dict.fromkeys([*self.names, *columns]))
        taken = {name: one for name, one in dict(self._taken).items() if name not in columns}
        added = {**self._added, **columns}
        return self._changed(_taken=taken, _added=added, names=names, _known=frozenset(names))

    def without(self, dropped: Iterable[str]) -> "Table":
        known = self._known.difference(dropped)
        return self._changed(names=tuple(n for n in self.names if n in known), _known=known)

    def with_roles(
        self, *, groups: str | None = None, time: str | None = None, reserved: Iterable[str] = ()
    ) -> "Table":
        """Name the columns that resampling must respect. The groups are also kept out of `.`."""
        if groups is not None or time is not None:
            groups, time = checked("groups", groups, str | None), checked("time", time, str | None)
        held_back = {*reserved, *([] if groups is None else [groups])}
        for name in held_back if time is None else {*held_back, time}:
            self.require(name)
        return self._changed(
            groups=groups or self.groups, time=time or self.time, reserved=self.reserved | held_back
        )

    @property
    def given_groups(self) -> str | None:
        """The caller's column of groups; not one that was added to keep copied rows together."""
        return self.groups if self.groups in self.source.positions else None

    def export(self, results: Mapping[str, Column | pl.Series] | None = None) -> Any:
        """The rows in the caller's frame type, with `results` as further columns.

        A result never overwrites a column: where the name is taken, it gains a leading dot.
        """
        names = list(self.names)
        if self.groups in self._added and self.given_groups is None:
            names.remove(self.groups)
        added = {name: self.series(name) for name in names if name in self._added}
        for name, values in (results or {}).items():
            while name in self or name in added:
                name = f".{name}"
            names.append(name)
            added[name] = (
                values if isinstance(values, pl.Series) else column_to_series(name, values)
            )
        return self.source.export(self._rows, names, added)

    def _changed(self, **changes: object) -> "Table":
        table = object.__new__(Table)
        vars(table).update(vars(self), **changes)
        return table

    def __copy__(self) -> "Table":
        return self._changed()

    def shared_state(self) -> dict[str, Any]:
        """What to pickle where the source travels apart, once for all of its subsets."""
        return vars(self) | {"_taken": {}}

    def __getstate__(self) -> dict[str, Any]:
        """A subset takes along its own rows, and nothing of the others."""
        if self._rows is None or self.height >= self.source.height:
            return self.shared_state()
        source = self.source.subset(self._rows)
        source.origins = self.row_numbers() - 1
        return self.shared_state() | {"source": source, "_rows": None}


def as_table(data: Data) -> Table:
    """A table from anything that the library accepts as data."""
    return data if isinstance(data, Table) else Table(_as_source(data))


def borrowed_table(data: Data) -> Table:
    """The same without private copies, for a call that keeps neither the table nor its columns."""
    if isinstance(data, Table):
        return data
    source = _as_source(data, borrowed=True)
    source.shares_memory = False
    return Table(source)


def is_stream(data: Data) -> bool:
    """Whether the data are to be read in blocks: a LazyFrame, or a pattern that names files."""
    if isinstance(data, str | os.PathLike):
        path = os.fspath(data)
        # Unlike pathlib's, these never raise, whatever the text.
        exists = os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111
        return not exists and any(mark in path for mark in "*?[")
    return isinstance(data, pl.LazyFrame)


def must_collect(what: str, data: Data) -> DataError:
    """The error for something that was given a stream, and needs all the rows at once."""
    collect = "data.collect()" if isinstance(data, pl.LazyFrame) else f"bh.read({str(data)!r})"
    return DataError(
        f"{what} needs all the rows at once, so it cannot stream, as a fit of lm, glm, glmnet or "
        f"pca can. Collect the data, or a sample of them, into one table or file: {collect}"
    )


def _as_source(data: Data, *, borrowed: bool = False) -> Source:
    if isinstance(data, pl.DataFrame):
        return PolarsSource(data)
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
        from betahat.data.pandas_source import PandasSource

        return PandasSource(data, borrowed=borrowed)
    if isinstance(data, Mapping):
        return DictSource(data)
    if isinstance(data, list | tuple):
        return records_source(data)
    if is_stream(data):
        raise must_collect("This call", data)
    if isinstance(data, str | os.PathLike):
        from betahat.data.reading import file_source

        return file_source(data)
    if isinstance(data, np.ndarray):
        return _array_source(data, borrowed)
    is_column = hasattr(data, "dtype") or hasattr(data, "chunks")
    if hasattr(data, "to_arrow_table") or (hasattr(data, "__arrow_c_stream__") and not is_column):
        from betahat.data.arrow_source import stream_source

        return stream_source(data)
    raise DataError(
        "Data must be a polars or pandas frame, an Arrow table, a dict of columns, a list of "
        f"records, a two-dimensional array or a file's path, not {type(data).__name__}."
    )


def _array_source(array: Array, borrowed: bool) -> Source:
    if array.dtype.names:
        return _as_source({name: array[name] for name in array.dtype.names})
    if array.ndim != 2:
        raise DataError(
            f"An array of data needs rows and columns, but this one has the shape {array.shape}."
        )
    if array.dtype.kind in "fiu":
        masked = isinstance(array, np.ma.MaskedArray)
        plain = np.ma.filled(array.astype(float), np.nan) if masked else np.asarray(array)
        return ArraySource(plain, borrowed=borrowed)
    source: Source = DictSource(dict(zip(array_names(array.shape[1]), array.T, strict=True)))
    source.by_position = True
    return source
