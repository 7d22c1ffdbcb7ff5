"""The nearest points found so far for each query: the k nearest, and all that tie with the last."""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.kernel import helper
from betahat.runtime.lanes import DOUBLES, greater, lesser, load, store, where

# Squared distances within this ratio are tied. It is far above what rounding does to them, as when
# 5.0 is compared with 4.9 and 5.1, and far below any difference that data can mean.
TIED = 1 + 1e-11
FARTHEST = 1e300
# What a key adds to a squared distance where it differs, as two indicators would.
OTHER_LEVEL = 2.0
# Where a row's entries start. Zeros come before them, so that whole vectors can be moved.
FIRST = DOUBLES


class Nearest(NamedTuple):
    """A row per query. Its first k entries are in order of distance; the ties follow."""

    k: int
    distances: Floats
    points: Ints
    # How many entries there are. Past the arrays' width, ties are only counted.
    sizes: Ints

    @classmethod
    def empty(cls, queries: int, k: int, width: int) -> "Nearest":
        distances = np.zeros((queries, FIRST + width))
        distances[:, FIRST : FIRST + k], points = np.inf, np.empty(distances.shape, dtype=np.int64)
        return cls(k, distances, points, np.zeros(queries, dtype=np.int64))

    def take(self, queries: Bools) -> "Nearest":
        return Nearest(self.k, self.distances[queries], self.points[queries], self.sizes[queries])


@helper
def _insert(nearest: Nearest, query: np.uint64, last: int, distance: float, point: int) -> None:
    """Into the sorted entries up to `last`. They move a vector at a time, which beats a heap."""
    distances, points = nearest.distances, nearest.points
    while True:
        last -= DOUBLES
        at, before = (query, last + 1), (query, last)
        own, earlier = load(distances, at), load(distances, before)
        entering = where(own > distance, point, load(points, at))
        store(points, at, where(earlier > distance, load(points, before), entering))
        store(distances, at, greater(earlier, lesser(own, distance)))
        if last < FIRST or distances[query, np.uint64(last)] <= distance:
            break


@helper
def offer(nearest: Nearest, query: np.uint64, distance: float, point: int) -> float:
    """Keep a point if it is near enough. Return the distance past which no point can be."""
    distance = distance if distance < FARTHEST else FARTHEST
    kth, size = (query, np.uint64(FIRST + nearest.k - 1)), nearest.sizes[query]
    farthest = nearest.distances[kth]
    if distance < farthest:
        displaced = nearest.points[kth]
        _insert(nearest, query, FIRST + min(size, nearest.k - 1), distance, point)
        distance, point, farthest = farthest, displaced, nearest.distances[kth]
        if distance > min(farthest, FARTHEST) * TIED:
            nearest.sizes[query] = min(size + 1, nearest.k)
            return farthest * TIED
    if distance <= farthest * TIED:
        if FIRST + size < nearest.points.shape[1]:
            nearest.distances[query, FIRST + size], nearest.points[query, FIRST + size] = (
                distance,
                point,
            )
        nearest.sizes[query] = size + 1
    return farthest * TIED
