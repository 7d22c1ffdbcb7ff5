"""The distance between each pair of rows."""

import math
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from betahat.cluster.distances import pair_kernels as kernels
from betahat.cluster.distances.metrics import Metric, measure_space
from betahat.core.analysed_columns import Names
from betahat.core.analysis import left_out_note, matrix_summary
from betahat.core.display import Summary
from betahat.core.result import Result
from betahat.core.storage import Saveable
from betahat.data.table import Data, as_table
from betahat.runtime import limits
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, counted, listing
from betahat.runtime.records import require
from betahat.runtime.threads import parallel_map, row_ranges

# Clustering adds up distances, which must not overflow.
LARGEST = 1e250
CACHED_VALUES = 100_000
_TASK_VALUES = 2_000_000
_PRINTED_ROWS = 8


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Dist(Result, Saveable, tag="dist"):
    """The distance between each pair of rows. `condensed` lists the pairs as R and SciPy do."""

    condensed: Floats
    # None if the user gave the distances.
    metric: Metric | None = None
    scaled: bool = False
    row_labels: tuple[str, ...] | None = None
    left_out: tuple[str, ...] = ()
    # The columns with missing values, which each pair was measured without where it had to be.
    incomplete: tuple[str, ...] = ()

    _documented = "condensed metric matrix row_labels"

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
        parts = [slice(*part) for part in row_ranges(len(out), _TASK_VALUES)]
        parallel_map(lambda part: np.copyto(out[part], self.condensed[part]), parts)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.asarray(self.matrix(), dtype)

    def tidy(self) -> pl.DataFrame:
        """A row per pair, named by label or else by position."""
        rows = np.arange(self.size)
        later = np.concatenate([rows[row + 1 :] for row in rows])
        pairs: dict[str, Any] = {"first": rows.repeat(rows[::-1]), "second": later}
        if self.row_labels:
            pairs = {name: pl.Series(self.row_labels)[places] for name, places in pairs.items()}
        return pl.DataFrame(pairs | {"distance": self.condensed}, nan_to_null=True)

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
        require(not ((self.condensed < 0) | (self.condensed > LARGEST)).any(), "distances")
        require(self.row_labels is None or len(self.row_labels) == self.size, "row labels")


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

    As in R, a pair is compared on the columns that both rows have, and a sum is scaled up for the
    rest.

    Args:
        metric: "euclidean", "squared_euclidean", "manhattan", "maximum"; "correlation", which is
            one less that of the two rows; or "gower", which uses factors too.

    Returns:
        The distances. `condensed` lists the pairs as R and SciPy do.

    Examples:
        >>> bh.dist(bh.dataset("USArrests"), scale=True).matrix()
    """
    return condensed_from(measure_space(as_table(data), metric, columns, scale, row_labels))


def condensed_from(source: Any) -> Dist:
    condensed = allocate(source.size, math.comb(source.size, 2))
    source.fill_condensed(condensed)
    return Dist(condensed=condensed, **provenance(source))


def pairs_before(row: int, size: int) -> int:
    """Where a row's pairs start in a condensed matrix."""
    return row * (2 * size - row - 1) // 2


def cached_rows(size: int) -> list[tuple[int, int]]:
    """Ranges of the rows that have any pairs, which stay in the cache over several passes."""
    return row_ranges(size - 1, 2 * CACHED_VALUES // size)


def name_pair(position: int, size: int) -> str:
    """The rows, counted from 1, that a place in a condensed matrix belongs to."""
    row = bisect_right(range(size), position, key=lambda row: pairs_before(row, size)) - 1
    return f"rows {row + 1:,} and {position - pairs_before(row, size) + row + 2:,}"


def allocate(rows: int, count: int) -> Floats:
    """Room for distances between some rows, or a refusal before any work is done."""
    if 8 * count <= limits.DISTANCE_MEMORY_SHARE * limits.memory_bytes():
        with suppress(MemoryError):
            return np.empty(count)
    raise DataError(
        f"The distances between {rows:,} rows take {8 * count / 1e9:,.1f} GB, which is too much "
        "for this machine's memory. These need no distance matrix: kmeans, and hclust with "
        "method='ward.D2' or 'single' on complete numeric data. Or use a sample of the rows."
    )
