"""Search by a blocked matrix product in float32, whose few survivors are measured exactly."""

import math

import numpy as np

from betahat.neighbors.distances import (
    TILE_ROWS,
    Screen,
    screen_points,
    screen_rows,
    screen_tile,
    squared_distance,
)
from betahat.neighbors.nearest import OTHER_LEVEL, Nearest, offer
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.intrinsics import lowest_bit
from betahat.runtime.kernel import kernel
from betahat.runtime.lanes import SINGLES, false_bits
from betahat.runtime.seeds import generator

_SAMPLE = 256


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
        rows, norms = screen_rows(queries, self._center, self._scale * self._unit)
        _distrust_overflow(norms)
        # The most by which a distance on the screen's scale can exceed one on a query's.
        used = self._scale > 0
        stretch = (self._scale[used] / scales[:, used]).max(initial=1.0) * self._unit
        limits = np.full(len(queries) + TILE_ROWS, np.inf, dtype=np.float32)
        screened = (self._screen, self._visits, rows, norms, limits, math.pow(stretch, 2))
        _scan(*screened, self._points, self._keys, queries, scales, nearest)


def _distrust_overflow(norms: Array) -> None:
    """NaN rules nothing out."""
    norms[norms > 1e36] = np.nan


@kernel
def _scan(
    screen: Screen,
    visits: Ints,
    rows: Array,
    norms: Array,
    limits: Array,
    stretch: float,
    points: Floats,
    keys: int,
    queries: Floats,
    scales: Floats,
    nearest: Nearest,
) -> None:
    """`limits` holds, for each query, the screened value past which a point cannot be near."""
    survivors, one = np.empty(TILE_ROWS, dtype=np.uint64), np.uint64(1)
    for panel in visits:
        for first in range(0, len(rows), TILE_ROWS):
            a, b, c, d = screen_tile(screen, rows, first, panel)
            survivors[0] = false_bits(a > limits[np.uint64(first)])
            survivors[1] = false_bits(b > limits[np.uint64(first + 1)])
            survivors[2] = false_bits(c > limits[np.uint64(first + 2)])
            survivors[3] = false_bits(d > limits[np.uint64(first + 3)])
            if not survivors[0] | survivors[1] | survivors[2] | survivors[3]:
                continue
            for query in range(first, min(first + TILE_ROWS, len(rows))):
                near, scale = survivors[query - first], scales[min(query, len(scales) - 1)]
                while near:
                    point = panel * SINGLES + lowest_bit(near)
                    near &= near - one
                    if point < len(points):
                        distance = squared_distance(queries, query, points, point, scale)
                        for key in range(len(scale) - keys, len(scale)):
                            distance += OTHER_LEVEL * (queries[query, key] != points[point, key])
                        bound = offer(nearest, np.uint64(query), distance, point)
                        limits[query] = bound * stretch - norms[query]
