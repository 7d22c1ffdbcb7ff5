"""The nearest points found so far for each query: the k nearest, and all that tie with the last."""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.kernel import helper, kernel

# Squared distances within this ratio are tied. It is far above what rounding does to them, as when
# 5.0 is compared with 4.9 and 5.1, and far below any difference that data can mean.
TIED = 1 + 1e-11
FARTHEST = 1e300
# What a key adds to a squared distance where it differs, as two indicators would.
OTHER_LEVEL = 2.0


class Nearest(NamedTuple):
    """A row per query. Its first k entries are a heap, or once sorted in order; the ties follow."""

    k: int
    distances: Floats
    points: Ints
    # How many entries there are. Past the arrays' width, ties are only counted.
    sizes: Ints

    @classmethod
    def empty(cls, queries: int, k: int, width: int) -> "Nearest":
        distances, points = np.empty((queries, width)), np.empty((queries, width), dtype=np.int64)
        distances[:, :k], points[:, :k] = np.inf, 0
        return cls(k, distances, points, np.full(queries, k))

    def take(self, queries: Bools) -> "Nearest":
        return Nearest(self.k, self.distances[queries], self.points[queries], self.sizes[queries])

    def put(self, queries: Ints, found: "Nearest") -> None:
        self.distances[queries], self.points[queries] = found.distances, found.points
        self.sizes[queries] = found.sizes


@helper
def _sift_down(nearest: Nearest, query: np.uint64, size: int, distance: float, point: int) -> None:
    """Replace the farthest entry in a heap of `size`."""
    distances, points = nearest.distances, nearest.points
    one, last = np.uint64(1), np.uint64(size - 1)
    parent, child = np.uint64(0), one
    while child <= last:
        child += np.uint64(distances[query, min(child + one, last)] > distances[query, child])
        if distances[query, child] <= distance:
            break
        distances[query, parent], points[query, parent] = (
            distances[query, child],
            points[query, child],
        )
        parent, child = child, child + child + one
    distances[query, parent], points[query, parent] = distance, point


@helper
def offer(nearest: Nearest, query: np.uint64, distance: float, point: int) -> float:
    """Keep a point if it is near enough. Return the distance past which no point can be."""
    distance = distance if distance < FARTHEST else FARTHEST
    farthest = nearest.distances[query, 0]
    if distance < farthest:
        displaced = nearest.points[query, 0]
        _sift_down(nearest, query, nearest.k, distance, point)
        distance, point, farthest = farthest, displaced, nearest.distances[query, 0]
        if distance > min(farthest, FARTHEST) * TIED:
            nearest.sizes[query] = nearest.k
            return farthest * TIED
    if distance <= farthest * TIED:
        size = nearest.sizes[query]
        if size < nearest.points.shape[1]:
            nearest.distances[query, size], nearest.points[query, size] = distance, point
        nearest.sizes[query] = size + 1
    return farthest * TIED


@kernel(allocates=False)
def sort_heaps(nearest: Nearest) -> None:
    distances, points = nearest.distances, nearest.points
    for query in range(len(points)):
        for last in range(nearest.k - 1, 0, -1):
            distance, point = distances[query, last], points[query, last]
            distances[query, last], points[query, last] = distances[query, 0], points[query, 0]
            _sift_down(nearest, np.uint64(query), last, distance, point)
