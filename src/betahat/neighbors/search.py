"""Exact search for nearest points, by whichever method suits the points and the queries."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from betahat.neighbors.brute_force import BruteForce
from betahat.neighbors.kd_tree import LEAF_SIZE, build_tree, in_leaf_order, search_tree
from betahat.neighbors.nearest import Nearest
from betahat.runtime.arrays import Floats, Ints, frozen
from betahat.runtime.progress import progress
from betahat.runtime.threads import parallel_map, row_ranges

# Takes queries and their scales, and fills in their neighbours.
_Method: TypeAlias = Callable[[Floats, Floats, Nearest], object]

_BLOCK_QUERIES, _LEAST_QUERIES = 512, 32
# A scan of many points takes fewer queries at a time, for the sake of threads and of Ctrl-C.
_BLOCK_SECONDS = 0.02
_BLOCK_ENTRIES = 1 << 19
# A query with more ties than this is searched again, with room for them all.
_ROOM_FOR_TIES = 24
# Up to this many columns, a tree search beats a scan whatever the points.
_FEW_COLUMNS = 5
_COLUMNS_PER_KEY = 6
_PROBES = 16


def scan_seconds(points: int, width: int) -> float:
    """Roughly, for one query."""
    return 1.5e-11 * points * (width + 4)


class Index:
    """Points to search, with each column's differences multiplied by its `scale`.

    The last `keys` columns name levels, and count only as the same or not.
    Both methods find the same neighbours, so the choice between them affects only the time.
    """

    def __init__(self, points: Floats, scale: Floats, keys: int = 0) -> None:
        self._points, self._keys = frozen(points), keys
        self._measured = np.arange(len(scale)) < len(scale) - keys
        self._scale = frozen(scale * self._measured)
        # Not cached properties, whose lock in Python 3.11 would make all indexes take turns.
        self._tree = cache(partial(build_tree, self._points, frozen(scale), keys))
        self._brute_force = cache(partial(BruteForce, self._points, self._scale, keys))

    def search(
        self,
        queries: Floats,
        k: int,
        deliver: Callable[[Ints, Nearest], object],
        scales: Floats | None = None,
    ) -> None:
        """Pass blocks of queries' positions and their sorted neighbours to `deliver`, on threads.

        `scales` gives each query a scale of its own, which is zero only where the index's is.
        """
        if not len(queries):
            return
        k, queries = min(k, len(self._points)), frozen(queries)
        method, order, size = self._plan(queries, k)

        def search_rows(rows: Ints, width: int) -> tuple[Ints, int]:
            """Return the rows with more ties than fit, and the width that they need."""
            nearest = Nearest.empty(len(rows), k, width)
            own = self._scale[None] if scales is None else frozen(scales[rows] * self._measured)
            method(frozen(queries.take(rows, axis=0)), own, nearest)
            whole, needed = nearest.sizes <= width, int(nearest.sizes.max())
            deliver(*((rows, nearest) if needed <= width else (rows[whole], nearest.take(whole))))
            return rows[~whole], needed

        def search_block(rows: Ints) -> None:
            crowded, width = search_rows(rows, k + _ROOM_FOR_TIES)
            for block in _blocks(crowded, size, width):
                search_rows(block, width)
            advance(len(rows))

        with progress("Finding neighbours", len(queries)) as advance:
            parallel_map(search_block, _blocks(order, size, k + _ROOM_FOR_TIES))

    def _plan(self, queries: Floats, k: int) -> tuple[_Method, Ints, int]:
        """The method, the order in which it should take the queries, and how many at a time."""
        if self.prefers_tree(queries, k):
            tree = self._tree()
            return partial(search_tree, tree), in_leaf_order(tree, queries), _BLOCK_QUERIES
        size = _LEAST_QUERIES + int(_BLOCK_SECONDS / scan_seconds(*self._points.shape))
        return self._brute_force().search, np.arange(len(queries)), min(size, _BLOCK_QUERIES)

    def prefers_tree(self, queries: Floats, k: int) -> bool:
        count, width = self._points.shape
        # A scan's screen cannot see keys, so it rules out little where they count for much.
        if width <= _FEW_COLUMNS or self._keys * _COLUMNS_PER_KEY >= width:
            return True
        scan = scan_seconds(count, width) + 2e-8 * (k + 16) * math.log1p(count / 64)
        build = 1e-4 + 1.5e-9 * count * (math.log2(1 + count / LEAF_SIZE) + width)
        # In many columns a tree may prove useless, so try one only where that costs little.
        leaf = 6e-8 + 1.2e-8 * width
        return scan * len(queries) > 8 * build and self._opens_few_leaves(queries, k, scan / leaf)

    def _opens_few_leaves(self, queries: Floats, k: int, most: float) -> bool:
        """Whether some of the queries, on average, open no more than `most` of the tree's."""
        probes = frozen(queries[:: 1 + len(queries) // _PROBES])
        allowance = most * len(probes)
        for probe in probes:
            nearest = Nearest.empty(1, k, k)
            allowance -= search_tree(self._tree(), probe[None], self._scale[None], nearest)
            if allowance < 0:
                # It is as large as the points, and of no further use.
                self._tree.cache_clear()
                return False
        return True


def _blocks(rows: Ints, most: int, width: int) -> list[Ints]:
    size = min(most, _BLOCK_ENTRIES // width)
    return [rows[start:stop] for start, stop in row_ranges(len(rows), size) if stop]
