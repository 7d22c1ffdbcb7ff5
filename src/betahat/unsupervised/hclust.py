"""Agglomerative clustering, with R's eight methods."""

import math
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from betahat.neighbors.distances import aligned
from betahat.runtime.errors import DataError
from betahat.runtime.lanes import DOUBLES
from betahat.runtime.progress import progress
from betahat.runtime.records import checked
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.unsupervised import linkage_kernels as kernels
from betahat.unsupervised.columns import Names
from betahat.unsupervised.dendrogram import Dendrogram
from betahat.unsupervised.distances import LARGEST, Dist, Metric, Space, allocate, provenance
from betahat.unsupervised.given_distances import distances_or_space, name_pair
from betahat.unsupervised.linkage_kernels import Merges

Method: TypeAlias = Literal[
    "complete", "single", "average", "mcquitty", "ward.D2", "ward.D", "centroid", "median", "ward"
]

_KERNEL_METHODS = {
    "complete": kernels.COMPLETE,
    "single": kernels.SINGLE,
    "average": kernels.AVERAGE,
    "mcquitty": kernels.MCQUITTY,
    "ward.D2": kernels.WARD,
    "ward.D": kernels.WARD,
    "centroid": kernels.CENTROID,
    "median": kernels.MEDIAN,
}
# Up to here a matrix is cheap, and it breaks ties as R does.
_MATRIX_ROWS = 1_000
# Up to here it pays on wide data, by measuring each pair only once.
_WIDE_MATRIX_ROWS = 10_000
_ROWS_PER_COLUMN = 100
_CALL_WORK = 50_000_000


def hclust(
    data: Any,
    method: Method = "complete",
    columns: Names = None,
    *,
    scale: bool = False,
    metric: Metric | None = None,
    row_labels: str | None = None,
) -> Dendrogram:
    """Merge the closest clusters until one is left, as R's `hclust(dist(data), method)` does.

    `data` is read as distances if it is what `dist` returns, a condensed vector, or a square array
    or table with zeros down its diagonal, which must then be symmetric. Anything else is data,
    measured by `metric` (Euclidean by default); naming `columns` always makes it so.
    "ward" is "ward.D2".
    """
    method = "ward.D2" if checked("method", method, Method) == "ward" else method
    source = distances_or_space(data, metric, columns, scale, row_labels)
    size = source.size
    merges = Merges(np.empty(size - 1, np.int64), np.empty(size - 1, np.int64), np.empty(size - 1))
    if isinstance(source, Space) and _needs_no_matrix(source, method):
        merges = _by_points(source, method, merges)
    else:
        _by_matrix(source, method, merges)
    linkage = np.empty((size - 1, 4))
    kernels.number_merges(merges, np.arange(2 * size - 1), linkage)
    table = source.table if isinstance(source, Space) else None
    return Dendrogram(linkage=linkage, method=method, table=table, **provenance(source))


def _needs_no_matrix(space: Space, method: str) -> bool:
    is_squared = space.metric in ("squared_euclidean", "correlation")
    suited = ("single", "ward.D") if is_squared else ("single", "ward.D2")
    is_euclidean = is_squared or space.metric == "euclidean"
    few = np.clip(_ROWS_PER_COLUMN * len(space.by_column), _MATRIX_ROWS, _WIDE_MATRIX_ROWS)
    return is_euclidean and method in suited and not space.incomplete and bool(space.size > few)


def _steps(size: int, work: int) -> Iterator[tuple[int, int]]:
    """Ranges of merges short enough to interrupt, when each costs `work`."""
    with progress("Merging", size - 1) as advance:
        for first, last in row_ranges(size - 1, _CALL_WORK // work):
            yield first, last
            advance(last - first)


def _by_matrix(source: Dist | Space, method: str, merges: Merges) -> None:
    size, pairs = source.size, math.comb(source.size, 2)
    condensed = allocate(size, pairs + DOUBLES)
    condensed[pairs:] = 0
    source.fill_condensed(condensed[:pairs])
    parts = [condensed[slice(*part)] for part in row_ranges(pairs, 1_000_000)]
    if isinstance(source, Dist) or source.incomplete:
        largest = np.max(parallel_map(np.max, parts))
        if not largest <= LARGEST:
            raise DataError(
                f"The distance between {name_pair(int(np.argmax(condensed)), size)} is "
                f"{'missing' if np.isnan(largest) else 'too large'}, so they cannot be clustered. "
                "Drop one of them, or impute what is missing."
            )
    if method == "ward.D2":
        parallel_map(lambda part: np.square(part, out=part), parts)
    # Zero for each row, and infinite past the last.
    gone = np.repeat([0, np.inf], [size, DOUBLES])
    unknown = np.full(size, kernels.UNKNOWN)
    matrix = kernels.Matrix(condensed, np.ones(size), np.arange(size), gone, unknown, gone.copy())
    for first, last in _steps(size, 10 * size):
        kernels.merge_by_matrix(matrix, _KERNEL_METHODS[method], first, last, merges)
    if method == "ward.D2":
        np.sqrt(merges.heights, out=merges.heights)


def _by_points(space: Space, method: str, merges: Merges) -> Merges:
    """In linear memory. The merges are found out of order."""
    width, size = space.by_column.shape
    columns = aligned((width, (size // DOUBLES + 1) * DOUBLES + 8))
    columns[:, :size], columns[:, size:] = space.by_column, np.inf
    values = np.full(columns.shape[1], np.inf if method == "single" else 1.0)
    cloud = kernels.Cloud(columns, np.empty((1, width)), values, np.arange(size), np.arange(size))
    if method == "single":
        for first, last in _steps(size, size * width):
            kernels.merge_single(cloud, first, last, merges)
    else:
        # Means far from the origin would lose digits.
        columns[:, :size] -= np.median(space.by_column, axis=1, keepdims=True)
        chain = kernels.Chain(np.empty(size, np.int64), np.full(size, np.nan), np.zeros(size))
        depth = 0
        for first, last in _steps(size, size * width):
            depth = kernels.merge_ward(cloud, chain, depth, first, last, merges)
    order = np.argsort(merges.heights, kind="stable")
    heights = np.sqrt(merges.heights) if space.metric == "euclidean" else merges.heights
    return Merges(merges.left[order], merges.right[order], heights[order])
