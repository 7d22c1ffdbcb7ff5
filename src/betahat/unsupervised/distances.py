"""Distances between rows: measured from data, or given by the user."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from betahat.core.display import Summary
from betahat.core.result import Result
from betahat.core.storage import Saveable
from betahat.data.factor import Factor
from betahat.data.table import Data, Table, as_table
from betahat.formula.blueprint import Dropped
from betahat.formula.frame import refuse_infinite
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, OptionError, counted, listing
from betahat.runtime.progress import progress
from betahat.runtime.records import checked, require
from betahat.runtime.threads import parallel_each, parallel_map, row_ranges
from betahat.unsupervised import distance_kernels as kernels
from betahat.unsupervised.analysis import Sample, identifies_rows, left_out_note, matrix_summary
from betahat.unsupervised.columns import (
    ChosenColumns,
    Names,
    choose_columns,
    listed_names,
    require_rows,
    spreads,
)
from betahat.unsupervised.values import Values

Metric: TypeAlias = Literal[
    "euclidean", "squared_euclidean", "manhattan", "maximum", "correlation", "gower"
]

_KERNEL_METRICS = {
    "euclidean": kernels.EUCLIDEAN,
    "squared_euclidean": kernels.SQUARED,
    "manhattan": kernels.MANHATTAN,
    "maximum": kernels.MAXIMUM,
    "correlation": kernels.SQUARED,
    "gower": kernels.GOWER,
}
# Ward's method squares distances, which may themselves be squares, and must not overflow.
LARGEST = 1e140
_LARGEST_VALUE = LARGEST**0.5
_IDENTIFIER_ROWS = 20
_TASK_WORK = 8_000_000
_PRINTED_ROWS = 8


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Dist(Result, Saveable):
    """The distance between each pair of rows. `condensed` lists the pairs as R and SciPy do."""

    condensed: Floats
    # None if the user gave the distances.
    metric: Metric | None = None
    scaled: bool = False
    row_labels: tuple[str, ...] | None = None
    left_out: tuple[str, ...] = ()
    # The columns with missing values, which each pair was measured without where it had to be.
    incomplete: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        """The number of rows."""
        return (1 + math.isqrt(1 + 8 * len(self.condensed))) // 2

    def matrix(self) -> Floats:
        """The square matrix, which `numpy.asarray` gives too."""
        square = allocate(self.size, self.size**2).reshape(self.size, self.size)
        parts = row_ranges(self.size, 128)
        parallel_map(lambda part: self.fill_rows(part[0], square[slice(*part)]), parts)
        return square

    def fill_rows(self, first: int, out: Floats) -> None:
        """Consecutive rows of the square matrix."""
        kernels.unfold(self.condensed, first, out)

    def fill_condensed(self, out: Floats) -> None:
        parts = [slice(*part) for part in row_ranges(len(out), _TASK_WORK)]
        parallel_map(lambda part: np.copyto(out[part], self.condensed[part]), parts)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.asarray(self.matrix(), dtype)

    def tidy(self) -> pl.DataFrame:
        """A row per pair, named by label or else by position."""
        names = pl.Series(self.row_labels or np.arange(self.size))
        first, second = np.triu_indices(self.size, 1)
        pairs = {"first": names[first], "second": names[second], "distance": self.condensed}
        return pl.DataFrame(pairs, nan_to_null=True)

    def glance(self) -> pl.DataFrame:
        distances = pl.Series(self.condensed, nan_to_null=True)
        figures = {name: getattr(distances, name)() for name in ("min", "mean", "max")}
        return pl.DataFrame({"nobs": self.size, "metric": self.metric, **figures})

    def summary(self) -> Summary:
        corner = np.empty((min(self.size, _PRINTED_ROWS), self.size))
        self.fill_rows(0, corner)
        names = self.row_labels or [str(row) for row in range(len(corner))]
        shown = f"The first {len(corner)}:" if len(corner) < self.size else None
        return Summary(
            f"Distances between {counted(self.size, 'row')}",
            describe_distances(self),
            matrix_summary(shown, names, names, corner[:, : len(corner)]),
        )

    def check(self) -> None:
        require(self.condensed.shape == (math.comb(self.size, 2),) and self.size > 1, "pairs")
        require(not ((self.condensed < 0) | (self.condensed == np.inf)).any(), "distances")
        require(self.row_labels is None or len(self.row_labels) == self.size, "row labels")


@dataclass(frozen=True, eq=False)
class Space:
    """Rows made ready for a metric, with a row of `by_column` per variable. It holds no pairs."""

    by_column: Floats
    metric: Metric = "euclidean"
    scaled: bool = False
    row_labels: tuple[str, ...] | None = None
    left_out: tuple[str, ...] = ()
    incomplete: tuple[str, ...] = ()
    table: Table | None = None

    @property
    def size(self) -> int:
        return self.by_column.shape[1]

    def fill_rows(self, first: int, out: Floats) -> None:
        """Consecutive rows of the square matrix."""
        self._fill(first, first + len(out), False, out.reshape(-1))

    def fill_condensed(self, out: Floats) -> None:
        parts = row_ranges(self.size, max(16, _TASK_WORK // self.by_column.size))
        with progress("Distances", len(parts)) as advance:
            parallel_each(lambda part: self._fill(*part, True, out), parts, lambda _: advance(1))

    def _fill(self, first: int, last: int, condensed: bool, out: Floats) -> None:
        metric, has_gaps = _KERNEL_METRICS[self.metric], bool(self.incomplete)
        kernels.fill_distances(self.by_column, metric, has_gaps, first, last, condensed, out)


def provenance(source: Any) -> dict[str, Any]:
    """The fields that say where some distances came from, for the results built on them."""
    names = ("metric", "scaled", "row_labels", "left_out", "incomplete")
    return {name: getattr(source, name) for name in names}


def describe_distances(source: Any) -> Summary:
    measure = (source.metric or "as given").replace("_", " ")
    gaps = f"Pairs were compared without their missing values in: {listing(source.incomplete)}"
    return Summary(
        f"Distance: {measure}{', on scaled columns' if source.scaled else ''}",
        left_out_note(source.left_out),
        gaps if source.incomplete else None,
    )


def dist(
    data: Data,
    metric: Metric = "euclidean",
    columns: Names = None,
    *,
    scale: bool = False,
    row_labels: str | None = None,
) -> Dist:
    """The distance between each pair of rows.

    "correlation" is one less the correlation of the two rows. "gower" uses factors too. As in R, a
    pair is compared on the columns that both rows have, and a sum is scaled up for the rest.
    """
    space = measure_space(as_table(data), metric, columns, scale, row_labels)
    condensed = allocate(space.size, math.comb(space.size, 2))
    space.fill_condensed(condensed)
    return Dist(condensed=condensed, **provenance(space))


def measure_space(
    table: Table, metric: Metric, columns: Names, scale: bool, row_labels: str | None
) -> Space:
    metric, scaled = checked("metric", metric, Metric), checked("scale", scale, bool)
    label = listed_names("row_labels", checked("row_labels", row_labels, str | None), table)
    require_rows(table.height, Dropped(), "a distance")
    if metric == "gower":
        if scaled:
            raise OptionError("Gower's distance scales each column by its range. Omit scale=True.")
        chosen = _gower_columns(table, columns, label)
        by_column = np.array([_gower_numbers(table, name) for name in chosen.used])
        incomplete = tuple(chosen.used[at] for at in Values(by_column, table.height).incomplete())
    else:
        chosen = choose_columns(table, columns, label)
        values = chosen.read(table)
        incomplete = tuple(chosen.gaps(values, table))
        by_column = _coordinates(values, chosen, scaled)
    if metric == "correlation":
        _to_correlation_space(by_column, incomplete, table)
    labels = Sample(table, None, row_labels).labels(chosen)
    return Space(by_column, metric, scaled, labels, chosen.left_out, incomplete, table)


def _coordinates(values: Values, columns: ChosenColumns, scaled: bool) -> Floats:
    # Left uncentred, equal differences stay equal to the last bit, and so tie as they do in R.
    by_column = values.standardized(np.zeros(values.width), np.ones(values.width))
    sizes = np.fmax.reduce(np.abs(by_column), axis=1)
    if not (sizes < _LARGEST_VALUE).all():
        at = int(np.argmin(sizes < _LARGEST_VALUE))
        fault = "has no observed values" if np.isnan(sizes[at]) else "is too large to square"
        raise DataError(f"'{columns.names[at]}' {fault}. Name the other columns in columns=.")
    if scaled:
        means = np.nanmean(by_column, axis=1)
        by_column -= means[:, None]
        counts = np.count_nonzero(~np.isnan(by_column), axis=1)
        variances = np.nansum(by_column**2, axis=1) / np.maximum(counts - 1, 1)
        by_column /= spreads(means, variances, 1, columns.names, must_vary=True)[:, None]
    return by_column


def _to_correlation_space(by_column: Floats, incomplete: tuple[str, ...], table: Table) -> None:
    """Between centred rows of squared length 1/2, the squared distance is 1 - r."""
    if incomplete:
        raise DataError(
            f"The correlation distance needs complete rows, but values are missing in: "
            f"{listing(incomplete)}. Drop those rows, or impute them."
        )
    flat = by_column.min(axis=0) == by_column.max(axis=0)
    if flat.any():
        raise DataError(
            f"Row {table.row_number(int(np.argmax(flat))):,} is constant across the columns, so it "
            "has no correlation with any other. Drop it, or use another metric."
        )
    by_column -= by_column.mean(axis=0)
    by_column /= np.sqrt(2 * np.einsum("ij,ij->j", by_column, by_column))


def _gower_columns(table: Table, columns: Names, label: tuple[str, ...]) -> ChosenColumns:
    """By default, every column but those of text that name the rows."""
    if columns is not None:
        return choose_columns(table, columns, label)
    offered = [name for name in table.names if name not in table.reserved and name not in label]
    numeric = set(table.numeric_names())
    # Among a few rows, a true factor may well have no repeats.
    suspects = [
        name for name in offered if name not in numeric and table.height >= _IDENTIFIER_ROWS
    ]
    naming = [name for name in suspects if identifies_rows(table.series(name))]
    used = [name for name in offered if name not in naming]
    if not used:
        raise DataError("The data have no columns but labels. Name those to use in columns=.")
    return replace(choose_columns(table, used), left_out=tuple(naming))


def _gower_numbers(table: Table, name: str) -> Floats:
    """A factor's codes; or numbers, and the ranks of ordered levels, as shares of their range."""
    column = table.column(name)
    refuse_infinite(name, column, table)
    if isinstance(column, Factor):
        codes = np.where(column.codes < 0, np.nan, column.codes)
        if not column.ordered:
            return codes
        column = codes
    # Halved, so that the range cannot overflow.
    above = column / 2 - np.fmin.reduce(column) / 2
    return above / (np.fmax.reduce(above) or 1.0)


def allocate(rows: int, count: int) -> Floats:
    """Room for distances between some rows, or a refusal before any work is done."""
    # Half, since clustering them takes a copy.
    if 8 * count <= _memory_bytes() / 2:
        with suppress(MemoryError):
            return np.empty(count)
    raise DataError(
        f"The distances between {rows:,} rows take {8 * count / 1e9:,.1f} GB, which is too much "
        "for this machine's memory. These need no distance matrix: kmeans, and hclust with "
        "method='ward.D2' or 'single' on complete numeric data. Or use a sample of the rows."
    )


def _memory_bytes() -> float:
    """The machine's, or its container's. Where neither is known, allocation itself fails."""
    sizes = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ValueError, OSError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(sizes)
