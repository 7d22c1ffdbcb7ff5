"""Brute-force search: lower bounds from a float32 matrix product, then exact distances to the few
candidates that those leave."""

import math
from typing import NamedTuple

import numpy as np

from betahat.neighbors.nearest import OTHER_LEVEL, Nearest, offer
from betahat.numerics.distances import TILE_ROWS, squared_distance
from betahat.numerics.lower_bounds import Screen, screen_points, screen_rows, screen_tile
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.intrinsics import lowest_bit
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import SINGLES, false_bits
from betahat.runtime.seeds import generator

_SAMPLE = 256


class _Queries(NamedTuple):
    points: Floats
    scales: Floats
    # From `screen_rows`, and what brings a squared distance to their scale.
    rows: Array
    norms: Array
    stretch: float
    # The screened value past which a point cannot be near, padded to whole tiles.
    limits: Array


class BruteForce:
    def __init__(self, points: Floats, scale: Floats, keys: int) -> None:
        """The last `keys` columns have a scale of zero."""
        self._points, self._scale, self._keys = points, scale, keys
        sample = points[:: 1 + len(points) // _SAMPLE]
        self._center = np.sort(sample, axis=0)[len(sample) // 2]
        # Bring typical values near 1, in the middle of float32's range.
        spread = float((np.abs(sample - self._center) * scale).max())
        self._unit = 1 / spread if 1e-150 < spread < 1e150 else 1.0
        self._screen = screen_points(points, self._center, scale * self._unit)
        # In sorted data, every panel would otherwise be nearer than all before it.
        self._visits = generator(0, "panels").permutation(len(self._screen.panels))

    def search(self, queries: Floats, scales: Floats, nearest: Nearest) -> None:
        """`scales` has one row, or one for each query."""
        rows, norms = screen_rows(queries, self._center, self._scale * self._unit)
        # The most by which a distance on the bounds' scale can exceed one on a query's.
        used = self._scale > 0
        stretch = (self._scale[used] / scales[:, used]).max(initial=1.0) * self._unit
        limits = np.full(len(queries) + TILE_ROWS, np.inf, dtype=np.float32)
        asked = _Queries(queries, scales, rows, norms, math.pow(stretch, 2), limits)
        _scan(self._screen, self._points, self._keys, self._visits, asked, nearest)


@kernel(allocates=False)
def _scan(
    screen: Screen, points: Floats, keys: int, visits: Ints, queries: _Queries, nearest: Nearest
) -> None:
    rows, limits = queries.rows, queries.limits
    for panel in visits:
        for first in range(0, len(rows), TILE_ROWS):
            a, b, c, d = screen_tile(screen, rows, first, panel)
            candidates = (
                false_bits(a > limits[np.uint64(first)]),
                false_bits(b > limits[np.uint64(first + 1)]),
                false_bits(c > limits[np.uint64(first + 2)]),
                false_bits(d > limits[np.uint64(first + 3)]),
            )
            if candidates[0] | candidates[1] | candidates[2] | candidates[3]:
                for query in range(first, min(first + TILE_ROWS, len(rows))):
                    near = candidates[query - first]
                    _measure(points, keys, panel * SINGLES, near, queries, query, nearest)


@helper
def _measure(
    points: Floats,
    keys: int,
    start: int,
    near: np.uint64,
    queries: _Queries,
    query: int,
    nearest: Nearest,
) -> None:
    """Offer the points from `start` on whose bits are set in `near`."""
    scale = queries.scales[min(query, len(queries.scales) - 1)]
    while near:
        point = start + lowest_bit(near)
        near &= near - np.uint64(1)
        if point < len(points):
            distance = squared_distance(queries.points, query, points, point, scale)
            for key in range(len(scale) - keys, len(scale)):
                distance += OTHER_LEVEL * (queries.points[query, key] != points[point, key])
            bound = offer(nearest, np.uint64(query), distance, point)
            queries.limits[query] = bound * queries.stretch - queries.norms[query]
