"""The nearest points found so far for each query: the k nearest, and all that tie with the last."""

from typing import Any, NamedTuple

import numpy as np

from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.kernel import helper
from betahat.runtime.lanes import DOUBLES, load, store

# Squared distances within this ratio are tied. It is far above what rounding does to them, as when
# 5.0 is compared with 4.9 and 5.1, and far below any difference that data can mean.
TIED = 1 + 1e-11
FARTHEST = 1e300
# What a key adds to a squared distance where it differs, as two indicators would.
OTHER_LEVEL = 2.0
_RUN = np.uint64(DOUBLES)


class Nearest(NamedTuple):
    """A row per query. Its first k entries are in order of distance; the ties follow."""

    k: int
    distances: Floats
    points: Ints
    # How many entries there are. Past the arrays' width, ties are only counted.
    sizes: Ints

    @classmethod
    def empty(cls, queries: int, k: int, width: int) -> "Nearest":
        distances, points = np.empty((queries, width)), np.empty((queries, width), dtype=np.int64)
        distances[:, k - 1] = np.inf
        return cls(k, distances, points, np.zeros(queries, dtype=np.int64))

    def take(self, queries: Bools) -> "Nearest":
        return Nearest(self.k, self.distances[queries], self.points[queries], self.sizes[queries])


@helper
def _insert(nearest: Nearest, query: np.uint64, slot: Any, distance: float, point: int) -> None:
    """Into the sorted entries before `slot`. They move a vector at a time, which beats a heap."""
    distances, points, one = nearest.distances[query], nearest.points[query], np.uint64(1)
    while slot >= _RUN and distances[slot - _RUN] > distance:
        slot -= _RUN
        store(distances, slot + one, load(distances, slot))
        store(points, slot + one, load(points, slot))
    while slot and distances[slot - one] > distance:
        distances[slot], points[slot] = distances[slot - one], points[slot - one]
        slot -= one
    distances[slot], points[slot] = distance, point


@helper
def offer(nearest: Nearest, query: np.uint64, distance: float, point: int) -> float:
    """Keep a point if it is near enough. Return the distance past which no point can be."""
    distance = distance if distance < FARTHEST else FARTHEST
    last, size = np.uint64(nearest.k - 1), nearest.sizes[query]
    farthest = nearest.distances[query, last]
    if distance < farthest:
        displaced = nearest.points[query, last]
        _insert(nearest, query, min(np.uint64(size), last), distance, point)
        distance, point, farthest = farthest, displaced, nearest.distances[query, last]
        if distance > min(farthest, FARTHEST) * TIED:
            nearest.sizes[query] = min(size + 1, nearest.k)
            return farthest * TIED
    if distance <= farthest * TIED:
        if size < nearest.points.shape[1]:
            nearest.distances[query, size], nearest.points[query, size] = distance, point
        nearest.sizes[query] = size + 1
    return farthest * TIED
