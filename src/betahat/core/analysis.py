"""What the results that are fitted to some columns of a table have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from betahat.core.analysed_columns import AnalysedColumns, learn_factors, require_rows, table_tally
from betahat.core.display import Grid, Summary, frame_grid
from betahat.core.result import Result
from betahat.core.storage import Saveable
from betahat.data.table import Data, Table
from betahat.formula.blueprint import Dropped
from betahat.formula.frame import spread_rows
from betahat.numerics.columns import NumericColumns
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import DataError, counted, listing
from betahat.runtime.records import UNSAVED, require

_PRINTED_ROWS = 20
_PRINTED_COLUMNS = 8


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows of a table that were analysed."""

    table: Table
    # Their positions; None if they are all of its rows.
    kept: Ints | None = None
    label_column: str | None = None

    @property
    def rows(self) -> Ints:
        return np.arange(self.table.height) if self.kept is None else self.kept

    @property
    def taken(self) -> Table:
        return self.table if self.kept is None else self.table.take(self.kept, resampled=False)

    def spread(self, values: Array, fill: float = np.nan) -> Array:
        """Values for these rows, placed among all of the table's rows."""
        return spread_rows(values, self.kept, self.table.height, fill)

    def labels(self, columns: AnalysedColumns) -> tuple[str, ...] | None:
        """From the column named, a pandas index, or a left-out text column with no repeats."""
        if self.label_column is not None and self.label_column in self.table:
            labels: pl.Series | None = self.table.series(self.label_column)
        elif (labels := self.table.row_labels()) is None:
            others = (self.table.series(name) for name in columns.left_out if name in self.table)
            labels = next(filter(identifies_rows, others), None)
        if labels is None:
            return None
        kept = labels if self.kept is None else labels.gather(self.kept)
        return tuple("" if label is None else str(label) for label in kept.to_list())


def identifies_rows(series: pl.Series) -> bool:
    is_text = series.dtype in (pl.String, pl.Categorical, pl.Enum)
    return is_text and len(set(series.to_list())) == len(series)


def complete_rows(
    table: Table, columns: AnalysedColumns, analysis: str
) -> tuple[AnalysedColumns, NumericColumns, Ints | None, Dropped]:
    """Drop the incomplete rows, and any level that only they have."""
    values, kept, dropped = columns.complete(table)
    require_rows(values.height, dropped, analysis)
    if kept is not None and columns.factors:
        remaining = table.take(kept, resampled=False)
        names = [factor.name for factor in columns.factors]
        columns = replace(columns, factors=learn_factors(names, partial(table_tally, remaining)))
        values = columns.read(remaining)
    return columns, values, kept, dropped


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Analysis(Result, Saveable):
    """The rows themselves are never saved."""

    columns: AnalysedColumns
    nobs: int
    dropped: Dropped
    # Each column is analysed as (x - center) / scale.
    center: Floats
    scale: Floats
    sample: Sample | None = field(default=None, metadata=UNSAVED)

    _documented = "names rows center scale dropped left_out row_labels"

    @property
    def names(self) -> tuple[str, ...]:
        """The variables, with an indicator for each level of a factor."""
        return self.columns.names

    @property
    def input_columns(self) -> tuple[str, ...]:
        """The columns that new rows need."""
        return self.columns.used

    @property
    def left_out(self) -> tuple[str, ...]:
        """The columns that were passed over for not being numbers."""
        return self.columns.left_out

    @property
    def table(self) -> Table:
        return self._sample().table

    @property
    def rows(self) -> Ints:
        """The positions in the data of the rows that were analysed."""
        return self._sample().rows

    @cached_property
    def row_labels(self) -> tuple[str, ...] | None:
        """The names of the rows that were analysed, if they have any."""
        return self._sample().labels(self.columns)

    def _sample(self) -> Sample:
        if self.sample is None:
            raise DataError(
                "This result does not hold its rows, as it was loaded from a file or fitted to a "
                "stream. Pass them as data=, to transform, predict or augment."
            )
        return self.sample

    @property
    def _fills(self) -> Floats | None:
        """What stands in for each variable's missing values, if anything does."""
        return None

    def analysed(self) -> NumericColumns:
        """The variables on the rows that were analysed."""
        return self.columns.read(self._sample().taken).filled(self._fills)

    def _times(self, data: Data, matrix: Floats) -> tuple[Floats, Floats]:
        """`NumericColumns.times` for every row of `data`; NaN for an incomplete one."""
        values, table = self.columns.borrow(data)
        values = values.filled(self._fills)
        result, squares = values.times(self.center, self.scale, matrix)
        if not np.isfinite(squares.max(initial=0)):
            self.columns.require_gaps(values, table, np.flatnonzero(~np.isfinite(squares)))
        return result, squares

    def _notes(self) -> Summary:
        return Summary(left_out_note(self.left_out), str(self.dropped) if self.dropped else None)

    def check(self) -> None:
        require(self.center.shape == self.scale.shape == (len(self.names),), "centres and scales")
        require(np.isfinite(self.center).all() and (self.scale > 0).all(), "centres and scales")
        require(self.nobs >= 2, "count of rows")


def left_out_note(names: Sequence[str]) -> str | None:
    return f"Columns left out: {listing(names)}" if names else None


def rest_note(count: int, printed: int, noun: str) -> str | None:
    return f"... and {counted(count - printed, f'more {noun}')}" if count > printed else None


def matrix_summary(
    title: str | None, rows: Sequence[str], columns: Sequence[str], matrix: Floats
) -> Summary:
    """The top left corner of a matrix, and a count of the rest."""
    corner = matrix[:_PRINTED_ROWS, :_PRINTED_COLUMNS]
    cells = frame_grid(pl.DataFrame(corner, orient="row")).rows
    body = [[name, *line] for name, line in zip(rows, cells, strict=False)]
    rest = [
        counted(whole - shown, f"more {noun}")
        for whole, shown, noun in zip(matrix.shape, corner.shape, ("row", "column"), strict=True)
        if whole > shown
    ]
    grid = Grid(["", *columns[:_PRINTED_COLUMNS]], body)
    return Summary("", title, grid, f"... and {' and '.join(rest)}" if rest else None)
