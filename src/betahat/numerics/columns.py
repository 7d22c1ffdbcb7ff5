"""Numeric columns where they lie, read a block at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from betahat.numerics import column_kernels as kernels
from betahat.numerics.distances import TILE_ROWS, in_panels
from betahat.runtime.addresses import addresses
from betahat.runtime.arrays import Floats, Ints, aligned
from betahat.runtime.folding import folded
from betahat.runtime.lanes import DOUBLES
from betahat.runtime.limits import require_room
from betahat.runtime.threads import check_cancelled, parallel_map, row_ranges

Measure = TypeVar("Measure")

# A block stays in the processor's second-level cache.
_BLOCK_VALUES = 50_000
_LEAST_BLOCK_ROWS = 640
# Of rows, to be multiplied. Odd, so that the columns of a block fall in different cache sets.
_MOST_VECTORS = 7
_TASK_VALUES = 400_000
_TASK_ROWS = 32_768
_TASK_PRODUCTS = 100_000_000


class NumericColumns:
    """A list of columns, or one matrix with a row per column in either order of storage.

    They are only read. With `fills`, a missing value is read as its column's fill.
    """

    def __init__(
        self, by_column: Sequence[Floats] | Floats, height: int, fills: Floats | None = None
    ) -> None:
        self.height, self.width, self.fills = height, len(by_column), fills
        if isinstance(by_column, np.ndarray):
            by_column = np.require(by_column, np.float64, "A")
            self._starts = by_column.ctypes.data + by_column.strides[0] * np.arange(self.width)
            self._stride = by_column.strides[1]
        else:
            by_column = [np.ascontiguousarray(column) for column in by_column]
            self._starts, self._stride = addresses(by_column, np.float64, height), 8
        self.by_column = by_column

    def __reduce__(self) -> tuple[Any, ...]:
        return NumericColumns, (self.by_column, self.height, self.fills)

    def filled(self, fills: Floats | None) -> "NumericColumns":
        return self if fills is None else NumericColumns(self.by_column, self.height, fills)

    def take(self, rows: Ints) -> "NumericColumns":
        if isinstance(self.by_column, np.ndarray):
            return NumericColumns(
                np.ascontiguousarray(self.by_column[:, rows]), len(rows), self.fills
            )
        taken = np.empty((self.width, len(rows)))

        def take_part(part: tuple[int, int]) -> None:
            for at in range(*part):
                # Only under the default mode does NumPy go through a buffer.
                self.by_column[at].take(rows, out=taken[at], mode="clip")

        parallel_map(take_part, self._column_ranges())
        return NumericColumns(taken, len(rows), self.fills)

    def reader(
        self, center: Floats | None = None, scale: Floats | None = None
    ) -> kernels.ColumnReader:
        """For a kernel, which is to see (x - center) / scale. It is valid while this lives."""
        center = np.zeros(self.width) if center is None else np.array(center)
        factor = np.ones(self.width) if scale is None else 1 / scale
        missing_as = ((np.nan if self.fills is None else self.fills) - center) * factor
        return kernels.ColumnReader(self._starts, self._stride, center, factor, missing_as)

    def _column_ranges(self) -> list[tuple[int, int]]:
        return row_ranges(self.width, _TASK_VALUES // max(self.height, 1))

    def row_ranges(self, products: int = 0) -> list[tuple[int, int]]:
        """Ranges of rows that are each worth a task, even when each returns a Gram matrix.

        Where a row costs many `products`, they are short enough to interrupt.
        """
        size = max(min(_TASK_ROWS, -(-self.height // 4)), _TASK_VALUES // self.width)
        if products:
            size = min(size, max(4 * DOUBLES, _TASK_PRODUCTS // products))
        return row_ranges(self.height, size)

    def observed(
        self, center: Floats | None = None, scale: Floats | None = None
    ) -> tuple[Ints, Floats, Floats]:
        """For each column, the count, sum and sum of squares of the values that are not missing."""
        reader, found = self.reader(center, scale), np.zeros((3, self.width))
        parallel_map(
            lambda part: kernels.add_observed(reader, *part, self.height, found),
            self._column_ranges(),
        )
        return found[0].astype(np.int64), found[1], found[2]

    def blocks(
        self, center: Floats | None, scale: Floats | None, start: int, stop: int
    ) -> Iterator[tuple[slice, Floats]]:
        """Ranges of rows, and their (x - center) / scale by column. The array is reused."""
        size = max(1, min(max(_LEAST_BLOCK_ROWS, _BLOCK_VALUES // self.width), stop - start))
        room, reader = np.empty(size * self.width), self.reader(center, scale)
        for first in range(start, stop, size):
            last = min(first + size, stop)
            check_cancelled()
            block = room[: (last - first) * self.width].reshape(self.width, last - first)
            kernels.load_block(reader, 0, first, last - first, block)
            yield slice(first, last), block

    def standardized(self, center: Floats | None = None, scale: Floats | None = None) -> Floats:
        """A new array of (x - center) / scale, with a row per column."""
        require_room(self.height, self.width)
        result = np.empty((self.width, self.height))
        kernels.load_block(self.reader(center, scale), 0, 0, self.height, result)
        return result

    def points(self, center: Floats | None = None, scale: Floats | None = None) -> Floats:
        """A new array of (x - center) / scale, with a row per row."""
        require_room(self.height, self.width)
        result = np.empty((self.height, self.width))

        def fill(part: tuple[int, int]) -> None:
            for rows, block in self.blocks(center, scale, *part):
                result[rows] = block.T

        parallel_map(fill, self.row_ranges())
        return result

    def times(self, center: Floats, scale: Floats, matrix: Floats) -> tuple[Floats, Floats]:
        """The standardized rows times a matrix, and the squared length of each of those rows."""
        require_room(self.height, matrix.shape[1])
        result, squares = np.empty((self.height, matrix.shape[1])), np.empty(self.height)
        reader, panels = self.reader(center, scale), in_panels(matrix.T, np.arange(matrix.shape[1]))
        vectors = min(_MOST_VECTORS, 1 + _BLOCK_VALUES // (self.width * DOUBLES))

        def fill(part: tuple[int, int]) -> None:
            rows, block = slice(*part), aligned(self.width, vectors * DOUBLES)
            room = aligned(TILE_ROWS, DOUBLES)
            kernels.multiply(reader, panels, part[0], block, room, result[rows], squares[rows])

        parallel_map(fill, self.row_ranges(matrix.size))
        return result, squares

    def reduce(
        self,
        measure: Callable[["NumericColumns", int, int], Measure],
        combine: Callable[[Measure, Measure], Measure],
    ) -> Measure:
        """Measure ranges of rows in parallel, and combine the results in the rows' order."""
        return folded(lambda part: measure(self, *part), self.row_ranges(), combine)
