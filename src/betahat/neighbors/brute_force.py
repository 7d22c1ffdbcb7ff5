"""Search by a blocked matrix product in float32, whose few survivors are measured exactly."""

import math
from typing import NamedTuple

import numpy as np

from betahat.neighbors.heaps import OTHER_LEVEL, TIED, Nearest, offer
from betahat.neighbors.lower_bounds import Screen, screen_points, screen_rows, screen_tile
from betahat.numerics.distances import TILE_ROWS, squared_distance
from betahat.runtime.arrays import Array, Floats, Ints, frozen
from betahat.runtime.intrinsics import lowest_bit
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import SINGLES, false_bits
from betahat.runtime.seeds import generator

_SAMPLE = 256
# From this k on, it pays to guess the k-th distance from one part of the points in so many.
_LARGE_K, _PILOT_PARTS = 40, 12


class _Queries(NamedTuple):
    points: Floats
    scales: Floats
    reach: Floats
    # From `screen_rows`, and what brings a squared distance to their scale.
    rows: Array
    norms: Array
    stretch: float
    # The screened value past which a point cannot be near, padded to whole tiles.
    limits: Array


class Scanner:
    def __init__(self, points: Floats, scale: Floats, keys: int) -> None:
        """The last `keys` columns have a scale of zero."""
        self._points, self._scale, self._keys = points, scale, keys
        sample = points[:: 1 + len(points) // _SAMPLE]
        self._center = np.sort(sample, axis=0)[len(sample) // 2]
        # Bring typical values near 1, in the middle of float32's range.
        spread = float((np.abs(sample - self._center) * scale).max())
        self._unit = 1 / spread if 1e-150 < spread < 1e150 else 1.0
        self._screen = screen_points(points, self._center, scale * self._unit)
        _distrust_overflow(self._screen.norms[: len(points)])
        # In sorted data, every panel would otherwise be nearer than all before it.
        self._visits = generator(0, "panels").permutation(len(self._screen.panels))

    def search(self, queries: Floats, scales: Floats, nearest: Nearest) -> None:
        """`scales` has one row, or one for each query."""
        guesses = self._guess_reach(queries, scales, nearest.k)
        self._look(self._visits, queries, scales, guesses, nearest)
        missed = np.flatnonzero(nearest.distances[:, 0] * TIED > guesses)
        if len(missed):
            again = Nearest.empty(len(missed), nearest.k, nearest.points.shape[1])
            own = frozen(scales.take(missed, axis=0, mode="clip"))
            self._look(self._visits, frozen(queries[missed]), own, guesses[missed] + np.inf, again)
            nearest.put(missed, again)

    def _guess_reach(self, queries: Floats, scales: Floats, k: int) -> Floats:
        """Distances that very likely take in k points, so that few are kept only to be dropped."""
        guesses, pilot = np.full(len(queries), np.inf), len(self._visits) // _PILOT_PARTS
        if k < _LARGE_K or pilot * SINGLES < k:
            return guesses
        expected = k / _PILOT_PARTS
        rank = math.ceil(expected + 2.5 * math.sqrt(expected))
        found = Nearest.empty(len(queries), rank, rank)
        self._look(self._visits[:pilot], queries, scales, guesses, found)
        return found.distances[:, 0] * TIED

    def _look(
        self, visits: Ints, queries: Floats, scales: Floats, reach: Floats, nearest: Nearest
    ) -> None:
        """Through some panels. A point beyond a query's `reach` may be passed over."""
        rows, norms = screen_rows(queries, self._center, self._scale * self._unit)
        _distrust_overflow(norms)
        # The most by which a distance on the screen's scale can exceed one on a query's.
        used = self._scale > 0
        stretch = (self._scale[used] / scales[:, used]).max(initial=1.0) * self._unit
        limits = np.full(len(queries) + TILE_ROWS, np.inf, dtype=np.float32)
        asked = _Queries(queries, scales, reach, rows, norms, math.pow(stretch, 2), limits)
        _scan(self._screen, self._points, self._keys, visits, asked, nearest)


def _distrust_overflow(norms: Array) -> None:
    """NaN rules nothing out."""
    norms[norms > 1e36] = np.nan


@kernel(allocates=False)
def _scan(
    screen: Screen, points: Floats, keys: int, visits: Ints, queries: _Queries, nearest: Nearest
) -> None:
    rows, limits = queries.rows, queries.limits
    for query in range(len(rows)):
        _limit(queries, query, np.inf)
    for panel in visits:
        for first in range(0, len(rows), TILE_ROWS):
            a, b, c, d = screen_tile(screen, rows, first, panel)
            survivors = (
                false_bits(a > limits[np.uint64(first)]),
                false_bits(b > limits[np.uint64(first + 1)]),
                false_bits(c > limits[np.uint64(first + 2)]),
                false_bits(d > limits[np.uint64(first + 3)]),
            )
            if survivors[0] | survivors[1] | survivors[2] | survivors[3]:
                for query in range(first, min(first + TILE_ROWS, len(rows))):
                    near = survivors[query - first]
                    _measure(points, keys, panel * SINGLES, near, queries, query, nearest)


@helper
def _limit(queries: _Queries, query: int, distance: float) -> None:
    reach = min(distance, queries.reach[query])
    queries.limits[query] = reach * queries.stretch - queries.norms[query]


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
            _limit(queries, query, offer(nearest, np.uint64(query), distance, point))
