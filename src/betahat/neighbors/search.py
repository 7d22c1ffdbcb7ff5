"""Exact search for nearest points, by whichever method suits the points and the queries."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from betahat.neighbors.distances import frozen
from betahat.neighbors.kd_tree import LEAF_SIZE, Tree, build_tree, search_tree
from betahat.neighbors.nearest import Nearest, sort_heaps
from betahat.neighbors.scan import Scanner
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.progress import progress
from betahat.runtime.threads import parallel_map, row_ranges

Method = Callable[[Floats, Floats, Nearest], object]

_BLOCK_QUERIES = 512
_BLOCK_ENTRIES = 1 << 19
_ROOM_FOR_TIES = 64
# Up to this many columns, a tree search beats a scan whatever the points.
_FEW_COLUMNS = 5
_PROBES = 16


def scan_seconds(points: int, width: int) -> float:
    """Roughly, for one query."""
    return 1e-11 * points * (width + 4)


class Index:
    """Points to search, with each column's differences multiplied by its `scale`.

    Both methods find the same neighbours, so the choice between them affects only the time.
    """

    def __init__(self, points: Floats, scale: Floats) -> None:
        self._points, self._scale = frozen(points), frozen(scale)

    @cached_property
    def _tree(self) -> Tree:
        return build_tree(self._points, self._scale)

    @cached_property
    def _scanner(self) -> Scanner:
        return Scanner(self._points, self._scale)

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
        k = min(k, len(self._points))
        method = self.method_for(queries, k)

        def search_rows(rows: Ints, width: int) -> None:
            nearest = Nearest.empty(len(rows), k, width)
            own = self._scale[None] if scales is None else frozen(scales.take(rows, axis=0))
            method(frozen(queries.take(rows, axis=0)), own, nearest)
            sort_heaps(nearest)
            whole = nearest.sizes <= width
            if whole.all():
                deliver(rows, nearest)
                return
            deliver(rows[whole], Nearest(k, *(part[whole] for part in nearest[1:])))  # type: ignore[index]
            wider = int(nearest.sizes.max())
            for block in _blocks(rows[~whole], wider):
                search_rows(block, wider)

        with progress("Finding neighbours", len(queries)) as advance:

            def search_block(rows: Ints) -> None:
                search_rows(rows, k + _ROOM_FOR_TIES)
                advance(len(rows))

            parallel_map(search_block, _blocks(np.arange(len(queries)), k + _ROOM_FOR_TIES))

    def method_for(self, queries: Floats, k: int) -> Method:
        count, width = self._points.shape
        scan = scan_seconds(count, width) + 2e-8 * (k + 16) * math.log1p(count / 64)
        build = 2e-9 * count * (math.log2(1 + count / LEAF_SIZE) + 2 * width)
        few = width <= _FEW_COLUMNS
        # In many columns a tree may prove useless, so try one only where that costs little.
        if scan * len(queries) > (1 if few else 8) * build:
            tree = self._tree
            if few or self._opens_few_leaves(queries, k, scan / (6e-8 + 6e-9 * width)):
                return lambda *arguments: search_tree(tree, *arguments)
        return self._scanner.search

    def _opens_few_leaves(self, queries: Floats, k: int, most: float) -> bool:
        """Whether some of the queries, on average, open no more than `most` of the tree's."""
        probes = frozen(queries[:: 1 + len(queries) // _PROBES])
        allowance = most * len(probes)
        for probe in probes:
            nearest = Nearest.empty(1, k, k)
            allowance -= search_tree(self._tree, probe[None], self._scale[None], nearest)
            if allowance < 0:
                return False
        return True


def _blocks(rows: Ints, width: int) -> list[Ints]:
    size = min(_BLOCK_QUERIES, _BLOCK_ENTRIES // width)
    return [rows[start:stop] for start, stop in row_ranges(len(rows), size)]
