"""Agglomerative clustering, with R's eight linkage methods (Murtagh and Legendre 2014)."""

import math
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from betahat.cluster.distances.dist import (
    allocate,
    cached_rows,
    name_pair,
    pairs_before,
    provenance,
)
from betahat.cluster.distances.given import DistanceSource, distances_or_space
from betahat.cluster.distances.metrics import Metric, MetricSpace, unit_for_squares
from betahat.cluster.hierarchical import dendrogram_kernels, matrix_kernels, point_kernels
from betahat.cluster.hierarchical.dendrogram import Dendrogram
from betahat.cluster.hierarchical.matrix_kernels import TIED_AS_IN_R, Merges
from betahat.core.analysed_columns import Names
from betahat.runtime.arrays import Floats, aligned
from betahat.runtime.errors import DataError
from betahat.runtime.lanes import DOUBLES
from betahat.runtime.progress import progress
from betahat.runtime.records import checked
from betahat.runtime.threads import parallel_map, row_ranges

Method: TypeAlias = Literal[
    "complete", "single", "average", "mcquitty", "ward.D2", "ward.D", "centroid", "median", "ward"
]

_KERNEL_METHODS = {
    "complete": matrix_kernels.COMPLETE,
    "single": matrix_kernels.SINGLE,
    "average": matrix_kernels.AVERAGE,
    "mcquitty": matrix_kernels.MCQUITTY,
    "ward.D2": matrix_kernels.WARD,
    "ward.D": matrix_kernels.WARD,
    "centroid": matrix_kernels.CENTROID,
    "median": matrix_kernels.MEDIAN,
}
# Up to here a matrix pays on wide data, with a column to so many rows: it measures a pair once.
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

    Args:
        data: A table or array. It is read as distances if it is what `dist` returns, a condensed
            vector, or a square with zeros down its diagonal, unless `columns` are named.
        method: "complete", "single", "average", "mcquitty", "ward.D2" (or "ward"), "ward.D",
            "centroid" or "median".
        metric: As in `dist`; by default Euclidean.

    Returns:
        The tree, which `cut` turns into clusters. `linkage` is in SciPy's format.

    Examples:
        >>> bh.hclust(bh.dataset("USArrests"), "average", scale=True).cut(k=4)
    """
    method = "ward.D2" if checked("method", method, Method) == "ward" else method
    source = distances_or_space(data, metric, columns, scale, row_labels)
    size = source.size
    merges = Merges(np.empty(size - 1, np.int64), np.empty(size - 1, np.int64), np.empty(size - 1))
    if isinstance(source, MetricSpace) and _needs_no_matrix(source, method):
        merges = _by_points(source, method, merges)
    else:
        _by_matrix(source, method, merges)
    linkage = np.empty((size - 1, 4))
    dendrogram_kernels.number_merges(merges, np.arange(2 * size - 1), linkage)
    table = source.table if isinstance(source, MetricSpace) else None
    return Dendrogram(linkage=linkage, method=method, table=table, **provenance(source))


def _needs_no_matrix(space: MetricSpace, method: str) -> bool:
    suited = ("single", "ward.D2" if space.metric == "euclidean" else "ward.D")
    few = min(max(_ROWS_PER_COLUMN * space.points.shape[1], TIED_AS_IN_R), _WIDE_MATRIX_ROWS)
    return space.is_euclidean and method in suited and space.size > few


def _steps(size: int, work: int) -> Iterator[tuple[int, int]]:
    """Ranges of merges short enough to interrupt, when each costs `work`."""
    with progress("Merging", size - 1) as advance:
        for first, last in row_ranges(size - 1, _CALL_WORK // work):
            yield first, last
            advance(last - first)


def _by_matrix(source: DistanceSource, method: str, merges: Merges) -> None:
    size, pairs = source.size, math.comb(source.size, 2)
    condensed = allocate(size, pairs + DOUBLES)
    condensed[pairs:] = 0
    source.fill_condensed(condensed[:pairs])
    parts = cached_rows(size)
    runs = [
        condensed[pairs_before(first, size) : pairs_before(last, size)] for first, last in parts
    ]
    unit = _square_in_place(runs) if method == "ward.D2" else None
    matrix = matrix_kernels.unmerged(condensed, size)

    def prepare(task: int) -> bool:
        matrix_kernels.find_nearest(matrix, *parts[task])
        return bool(np.isnan(runs[task].max()))

    if any(parallel_map(prepare, range(len(parts)))):
        raise DataError(
            f"The distance between {name_pair(int(np.argmax(condensed)), size)} is missing, so "
            "they cannot be clustered. Drop one of them, or impute what is missing."
        )
    for first, last in _steps(size, 10 * size):
        matrix_kernels.merge(matrix, _KERNEL_METHODS[method], first, last, merges)
    if unit is not None:
        merges.heights[:] = np.sqrt(merges.heights) * unit


def _square_in_place(runs: list[Floats]) -> float:
    """Returns the unit in which the distances were taken."""
    unit = unit_for_squares(np.fmax.reduce(parallel_map(np.fmax.reduce, runs)))
    parallel_map(lambda run: np.square(np.multiply(run, 1 / unit, out=run), out=run), runs)
    return unit


def _by_points(space: MetricSpace, method: str, merges: Merges) -> Merges:
    """In linear memory. The merges are found out of order."""
    size, width = space.points.shape
    columns = aligned(width, (size // DOUBLES + 1) * DOUBLES + 8)
    columns[:, :size], columns[:, size:] = space.points.T, np.inf
    values = np.full(columns.shape[1], np.inf if method == "single" else 1.0)
    active = point_kernels.ActivePoints(
        columns, np.empty((1, width)), values, np.arange(size), np.arange(size)
    )
    if method == "single":
        for first, last in _steps(size, size * width):
            point_kernels.merge_single(active, first, last, merges)
    else:
        # Means far from the origin would lose digits.
        columns[:, :size] -= np.median(columns[:, :size], axis=1, keepdims=True)
        chain = point_kernels.NeighborChain(
            np.empty(size, np.int64), np.full(size, np.nan), np.zeros(size)
        )
        depth = 0
        for first, last in _steps(size, size * width):
            depth = point_kernels.merge_ward(active, chain, depth, first, last, merges)
    order = np.argsort(merges.heights, kind="stable")
    heights = (
        np.sqrt(merges.heights) if space.metric == "euclidean" else merges.heights * space.unit
    )
    return Merges(merges.left[order], merges.right[order], heights[order] * space.unit)
