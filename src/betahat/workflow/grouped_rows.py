"""Splitting a table's rows by the values of some columns, and putting results back together."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import chain
from operator import or_
from typing import Any, Self

import numpy as np
import polars as pl

from betahat.core.folds import stable_order
from betahat.data.conversions import exact_factor, series_to_column
from betahat.data.factor import MISSING, Column, Factor, Level, distinct_numbers, recode
from betahat.data.table import Table
from betahat.runtime.arrays import Array, Codes, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.records import UNSAVED, Record

_LEAST_MEAN_RUN = 4
_PLAIN_TYPES: dict[str, Any] = {
    "integer": pl.Int64,
    "number": pl.Float64,
    "logical": pl.Boolean,
    "text": pl.String,
    "date": pl.Date,
    "moment": pl.Datetime("us"),
}


@dataclass(frozen=True, eq=False)
class KeyColumn(Record, tag="fit_by.key"):
    """A group column as a file holds it. Dates and moments count days and microseconds."""

    name: str
    kind: str
    values: tuple[Level | None, ...]
    time_zone: str | None = None

    @classmethod
    def of(cls, series: pl.Series) -> "KeyColumn":
        dtype = series.dtype
        kinds = {
            "integer": dtype.is_integer(),
            "number": dtype.is_float(),
            "logical": dtype == pl.Boolean,
            "text": dtype in (pl.String, pl.Enum, pl.Categorical),
            "date": dtype == pl.Date,
            "moment": dtype == pl.Datetime,
        }
        for kind in (kind for kind, applies in kinds.items() if applies):
            plain = series.cast(_PLAIN_TYPES[kind], strict=False)
            if plain.n_unique() == series.n_unique() and plain.count() == series.count():
                values = tuple(plain.to_physical())
                return cls(series.name, kind, values, getattr(dtype, "time_zone", None))
        raise DataError(f"A file cannot hold the values of '{series.name}'. Make them text.")

    def series(self) -> pl.Series:
        series = pl.Series(self.name, self.values, strict=False).cast(_PLAIN_TYPES[self.kind])
        return series.cast(pl.Datetime("us", self.time_zone)) if self.time_zone else series


def _no_rows() -> Ints:
    return np.empty(0, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Groups(Record, tag="fit_by.groups"):
    """Group k has the values `keys[k]` and the rows `order[bounds[k] : bounds[k + 1]]`."""

    keys: pl.DataFrame = field(metadata=UNSAVED)
    # A range if the rows already come group by group.
    order: Ints | range = field(default=range(0), metadata=UNSAVED)
    bounds: Ints = field(default_factory=_no_rows, metadata=UNSAVED)
    # Set when saving.
    key_columns: tuple[KeyColumn, ...] = ()

    def for_saving(self) -> Self:
        return replace(self, key_columns=tuple(map(KeyColumn.of, self.keys)))

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        return cls(pl.DataFrame([column.series() for column in fields["key_columns"]]))

    @classmethod
    def of(cls, table: Table, by: Sequence[str]) -> "Groups":
        """In the order of a factor's levels. As in dplyr, a missing value is a group, the last."""
        columns = [_key_series(table, name) for name in by]
        # Rows often come group by group, and then the first of each run can stand for the rest.
        changes = reduce(or_, (series[1:].ne_missing(series[:-1]) for series in columns))
        if not table.height or changes.sum() > table.height // _LEAST_MEAN_RUN:
            return cls(*_grouped(columns))
        edges = np.concatenate([[0], np.flatnonzero(changes.to_numpy()) + 1, [table.height]])
        heads = [series.gather(edges[:-1]) for series in columns]
        if len(heads) == 1 and heads[0].dtype.is_numeric() and heads[0].is_sorted(nulls_last=True):
            return cls(heads[0].to_frame(), range(table.height), edges)
        keys, runs, bounds = _grouped(heads)
        lengths = np.diff(edges)[runs]
        places = np.append(0, lengths.cumsum())
        if not (moves := edges[runs] - places[:-1]).any():
            return cls(keys, range(table.height), places[bounds])
        return cls(keys, np.arange(table.height) + moves.repeat(lengths), places[bounds])

    def __len__(self) -> int:
        return self.keys.height

    def rows(self, group: int) -> Ints:
        start, stop = self.bounds[group : group + 2]
        return np.arange(start, stop) if isinstance(self.order, range) else self.order[start:stop]

    def by_row(self, values: Ints) -> Ints:
        """A value for each group, as one for each row."""
        in_order = values.repeat(np.diff(self.bounds))
        if isinstance(self.order, range):
            return in_order
        result = np.empty_like(in_order)
        result[self.order] = in_order
        return result

    def part(self, table: Table, group: int) -> Table:
        return table.take(self.rows(group), resampled=False)

    @cached_property
    def numbers(self) -> dict[tuple[Any, ...], int]:
        return {key: number for number, key in enumerate(self.keys.rows())}

    def label(self, group: int) -> str:
        return ", ".join(f"{k} = {v}" for k, v in self.keys.row(group, named=True).items())

    def leading(self, groups: Array, results: pl.DataFrame) -> pl.DataFrame:
        """Results after their group's keys. A result whose name is taken gains a leading dot."""
        taken = {name: f".{name}" for name in self.keys.columns if name in results.columns}
        renamed = (series.alias(taken.get(series.name, series.name)) for series in results)
        return pl.DataFrame([*gathered(self.keys, groups), *renamed])

    def matching(self, other: "Groups", table: Table) -> Ints:
        """For each group of another table, its number here; -1 if it is new for a missing value."""
        numbers = np.array([self.numbers.get(key, -1) for key in other.keys.rows()], dtype=np.int64)
        for group in np.flatnonzero(numbers < 0).tolist():
            if None not in other.keys.row(group):
                row = table.row_number(other.rows(group)[0])
                raise DataError(
                    f"Row {row:,} has {other.label(group)}, a group that no model was fitted to."
                )
        return numbers


def _grouped(columns: list[pl.Series]) -> tuple[pl.DataFrame, Ints, Ints]:
    """In NumPy, since polars groups and sorts on threads that do not survive a fork."""
    codes = _ranks(columns[0])
    for ranks in map(_ranks, columns[1:]):
        codes = distinct_numbers(codes * (ranks.max(initial=0) + 1.0) + ranks)[1]
    order, sizes = stable_order(codes), np.bincount(codes)
    bounds = np.append(0, sizes[sizes > 0].cumsum())
    return pl.DataFrame([series.gather(order[bounds[:-1]]) for series in columns]), order, bounds


def _key_series(table: Table, name: str) -> pl.Series:
    series = table.series(name)
    if series.dtype.is_nested() or series.dtype == pl.Object:
        raise DataError(f"Column '{name}' holds neither numbers nor levels, so it cannot group.")
    if not series.dtype.is_float():
        return series
    return pl.Series(name, series.to_numpy(), series.dtype, nan_to_null=True)


def _ranks(keys: pl.Series) -> Codes:
    """Text ranks as a factor's levels do, and a missing value last."""
    keys = keys.to_physical() if keys.dtype.is_temporal() else keys
    column = series_to_column(keys)
    if isinstance(column, Factor):
        codes = column.codes
    elif keys.dtype.is_float() or not (np.abs(column) >= 2**53).any():
        codes = distinct_numbers(column)[1]
    else:
        codes = exact_factor(column, lambda: keys).codes
    return (
        np.where(codes == MISSING, codes.max(initial=0) + 1, codes) if keys.has_nulls() else codes
    )


def gathered(table: pl.DataFrame, rows: Array) -> pl.DataFrame:
    """Column by column, here and in `concatenated`, which needs none of polars' threads."""
    positions = pl.Series(rows).cast(pl.get_index_type())
    return pl.DataFrame([series.gather(positions) for series in table])


def concatenated(tables: list[pl.DataFrame]) -> pl.DataFrame:
    """The widest table gives the columns their order. A table that lacks one has nulls there."""
    columns = [table.to_dict() for table in tables]
    widest, stacked = max(columns, key=len), []
    for name in dict.fromkeys(chain(widest, *columns)):
        parts = [
            own[name] if name in own else pl.Series(name).clear(table.height)
            for own, table in zip(columns, tables, strict=True)
        ]
        kinds = {part.dtype for part in parts} - {pl.Null()}
        if len(kinds) > 1:
            kinds = {pl.Float64() if all(kind.is_numeric() for kind in kinds) else pl.String()}
        kind = next(iter(kinds), pl.Null())
        stacked.append(
            pl.concat([p if p.dtype == kind else p.cast(kind) for p in parts], rechunk=True)
        )
    return pl.DataFrame(stacked)


def placed(parts: Sequence[tuple[Ints, Any]], height: int) -> Any:
    """Arrays or factors for some rows each, as one for all rows; missing where none has the row."""
    first = parts[0][1]
    if isinstance(first, Factor):
        levels = tuple(dict.fromkeys(level for _, part in parts for level in part.levels))
        codes = np.full(height, MISSING, dtype=np.int32)
        for rows, part in parts:
            codes[rows] = recode(part.codes, [levels.index(level) for level in part.levels])
        return Factor(codes, levels)
    if len({part.shape[1:] for _, part in parts}) > 1:
        raise DataError("The groups have different classes, so these results cannot be stacked.")
    kinds, shape = {part.dtype for _, part in parts}, (height, *first.shape[1:])
    result: Array
    if kinds == {np.dtype(np.float64)}:
        result = np.full(shape, np.nan)
    elif len(kinds) == 1 and sum(len(rows) for rows, _ in parts) == height:
        result = np.empty(shape, dtype=first.dtype)
    else:
        result = np.full(shape, None, dtype=object)
    for rows, part in parts:
        result[rows] = part
    return result


def placed_columns(parts: Sequence[tuple[Ints, dict[str, Any]]], height: int) -> dict[str, Column]:
    names = dict.fromkeys(name for _, columns in parts for name in columns)
    return {
        name: placed([(rows, columns[name]) for rows, columns in parts if name in columns], height)
        for name in names
    }
