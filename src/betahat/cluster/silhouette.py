"""Silhouette widths (Rousseeuw 1987): how much nearer a row is to its cluster than to the next."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from betahat.cluster.distances.given import DistanceSource, distances_or_space
from betahat.cluster.distances.metrics import Metric
from betahat.cluster.distances.pair_kernels import sum_by_cluster
from betahat.cluster.partitions import read_labels
from betahat.core.analysed_columns import Names
from betahat.core.analysis import rest_note
from betahat.core.display import Summary, frame_grid
from betahat.core.result import Result
from betahat.core.storage import Saveable
from betahat.data.factor import Factor, Level
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import DataError, counted
from betahat.runtime.progress import progress
from betahat.runtime.records import require
from betahat.runtime.threads import parallel_each, row_ranges

# So many rows share each pass over all the points.
_BLOCK_ROWS = 24
_TASK_PAIRS = 1_000_000
_PRINTED_CLUSTERS = 20


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Silhouette(Result, Saveable, tag="silhouette"):
    """A width from -1 to 1 for each row. A row alone in its cluster has width 0."""

    widths: Floats
    # Each row's cluster and the next nearest, as places in `levels`.
    codes: Ints
    neighbor_codes: Ints
    levels: tuple[Level, ...]
    row_labels: tuple[str, ...] | None

    _documented = "widths labels neighbors mean"
    _plots = "`silhouette`"

    @property
    def labels(self) -> Array:
        return Factor(self.codes.astype(np.int32), self.levels).labels()

    @property
    def neighbors(self) -> Array:
        return Factor(self.neighbor_codes.astype(np.int32), self.levels).labels()

    @property
    def mean(self) -> float:
        return float(self.widths.mean())

    def tidy(self) -> pl.DataFrame:
        """A row per cluster."""
        sizes = np.bincount(self.codes)
        widths = np.bincount(self.codes, self.widths) / sizes
        return pl.DataFrame({"cluster": self._levels(), "size": sizes, "width": widths})

    def glance(self) -> pl.DataFrame:
        return pl.DataFrame({"nobs": len(self.widths), "k": len(self.levels), "width": self.mean})

    def augment(self) -> pl.DataFrame:
        """A row per row, named by label or else by position."""
        return pl.DataFrame(
            {
                "row": pl.Series(self.row_labels or np.arange(len(self.widths))),
                "cluster": self._levels()[self.codes],
                "neighbor": self._levels()[self.neighbor_codes],
                "width": self.widths,
            }
        )

    def _levels(self) -> pl.Series:
        return pl.Series(self.levels, strict=False)

    def summary(self) -> Summary:
        return Summary(
            f"Silhouette of {counted(len(self.widths), 'row')} in {len(self.levels):,} clusters",
            "",
            frame_grid(self.tidy().head(_PRINTED_CLUSTERS)),
            rest_note(len(self.levels), _PRINTED_CLUSTERS, "cluster"),
            "",
            f"Mean width: {self.mean:.4g}, with {counted((self.widths < 0).sum(), 'row')} below 0",
        )

    def check(self) -> None:
        shape, every = (len(self.widths),), np.arange(len(self.levels))
        require(self.widths.shape == self.codes.shape == self.neighbor_codes.shape == shape, "rows")
        require(len(every) > 1 and np.array_equal(np.unique(self.codes), every), "clusters")
        require(np.isin(self.neighbor_codes, every).all(), "neighbours")
        require(self.row_labels is None or (len(self.row_labels),) == shape, "row labels")


def silhouette(
    data: Any,
    labels: Any,
    columns: Names = None,
    *,
    scale: bool = False,
    metric: Metric | None = None,
) -> Silhouette:
    """How well each row sits in its cluster, for any clustering.

    Args:
        data: A table or distances, as for `hclust`.
        labels: A cluster for each row.
        metric: As in `dist`; by default Euclidean.

    Returns:
        The `widths`, from -1 to 1, and their `mean`.

    Examples:
        >>> bh.silhouette(bh.dataset("iris"), bh.dataset("iris")["Species"]).tidy()
    """
    return silhouette_of(distances_or_space(data, metric, columns, scale, None), labels)


def silhouette_of(source: DistanceSource, labels: Any) -> Silhouette:
    """It visits every pair, but holds only a few rows of distances at a time."""
    clusters, size = read_labels("labels", labels), source.size
    if len(clusters) != size:
        raise DataError(f"There are {counted(len(clusters), 'label')} for {size:,} rows.")
    if clusters.has_missing:
        raise DataError(f"Row {np.argmin(clusters.codes) + 1:,} has no label. Leave such rows out.")
    if len(clusters.levels) < 2:
        raise DataError("A silhouette needs at least two clusters, and there is only one.")
    codes, sizes = clusters.codes.astype(np.int64), clusters.counts
    within, between, neighbors = np.empty(size), np.empty(size), np.empty(size, dtype=np.int64)

    def measure(part: tuple[int, int]) -> None:
        rows, places = slice(*part), np.arange(part[1] - part[0])
        sums, room = np.zeros((len(places), len(sizes))), np.empty((_BLOCK_ROWS, size))
        for start in range(0, len(places), _BLOCK_ROWS):
            stop = min(start + _BLOCK_ROWS, len(places))
            source.fill_rows(part[0] + start, room[: stop - start])
            sum_by_cluster(room[: stop - start], codes, sums[start:stop])
        within[rows] = sums[places, codes[rows]] / np.maximum(sizes[codes[rows]] - 1, 1)
        sums /= sizes
        sums[places, codes[rows]] = np.inf
        between[rows], neighbors[rows] = sums.min(axis=1), sums.argmin(axis=1)

    parts = row_ranges(size, max(_BLOCK_ROWS, _TASK_PAIRS // size))
    with progress("Silhouette", len(parts)) as advance:
        parallel_each(measure, parts, lambda _: advance(1))
    larger = np.maximum(within, between)
    if np.isnan(larger).any():
        row = np.argmax(np.isnan(larger)) + 1
        raise DataError(f"A distance from row {row:,} is missing. Drop the row, or impute it.")
    widths = (between - within) / np.where((larger > 0) & (sizes[codes] > 1), larger, np.inf)
    return Silhouette(
        widths=widths + 0.0,
        codes=codes,
        neighbor_codes=neighbors,
        levels=clusters.levels,
        row_labels=source.row_labels,
    )
