"""Numeric columns where they lie, read a block at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from betahat.data.scans import all_finite
from betahat.formula.design import require_room
from betahat.runtime.addresses import addresses
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.folding import folded
from betahat.runtime.threads import (
    check_cancelled,
    parallel_map,
    row_ranges,
    serial_blas,
)
from betahat.unsupervised.block_kernels import column_moments, load_block

Measure = TypeVar("Measure")

# A block stays in the processor's second-level cache.
_BLOCK_VALUES = 50_000
_LEAST_BLOCK_ROWS = 640
_TASK_VALUES = 400_000
_TASK_ROWS = 32_768


class Values:
    """A list of columns, or one matrix with a row per column. They are only read."""

    def __init__(self, by_column: Sequence[Floats] | Floats, height: int) -> None:
        self.height, self.width = height, len(by_column)
        if isinstance(by_column, np.ndarray):
            by_column = np.ascontiguousarray(by_column, dtype=np.float64)
            self.starts = by_column.ctypes.data + 8 * height * np.arange(self.width)
        else:
            by_column = [np.ascontiguousarray(column) for column in by_column]
            self.starts = addresses(by_column, np.float64, height)
        self.by_column = by_column

    def __reduce__(self) -> tuple[type["Values"], tuple[Sequence[Floats] | Floats, int]]:
        return Values, (self.by_column, self.height)

    def take(self, rows: Ints) -> "Values":
        if isinstance(self.by_column, np.ndarray):
            return Values(self.by_column.take(rows, axis=1), len(rows))
        return Values(parallel_map(lambda column: column[rows], self.by_column), len(rows))

    def columns(self, start: int, stop: int) -> "Values":
        """A view of consecutive columns."""
        return Values(self.by_column[start:stop], self.height)

    def column_ranges(self) -> list[tuple[int, int]]:
        """Ranges of columns that are each worth a task."""
        return row_ranges(self.width, _TASK_VALUES // max(self.height, 1))

    def row_ranges(self) -> list[tuple[int, int]]:
        """Ranges of rows that are each worth a task, even when each returns a Gram matrix."""
        size = max(min(_TASK_ROWS, -(-self.height // 4)), _TASK_VALUES // self.width)
        return row_ranges(self.height, size)

    def moments(self) -> tuple[Floats, Floats]:
        """Each column's mean, and its sum of squares about it. NaN if a value is not finite."""
        means, squares = np.empty(self.width), np.empty(self.width)
        parts = [slice(*part) for part in self.column_ranges()]
        parallel_map(
            lambda part: column_moments(self.starts[part], self.height, means[part], squares[part]),
            parts,
        )
        return means, squares

    def incomplete(self) -> list[int]:
        """The positions of the columns that have a missing or infinite value."""
        if isinstance(self.by_column, np.ndarray):
            return np.flatnonzero(~np.isfinite(self.by_column).all(axis=1)).tolist()
        return np.flatnonzero(~all_finite(self.by_column, self.height)).tolist()

    def blocks(
        self, center: Floats, scale: Floats, start: int, stop: int
    ) -> Iterator[tuple[slice, Floats]]:
        """Ranges of rows, and their (x - center) / scale by column. The array is reused."""
        size = max(1, min(max(_LEAST_BLOCK_ROWS, _BLOCK_VALUES // self.width), stop - start))
        room, center, factor = np.empty(size * self.width), np.array(center), 1 / scale
        for first in range(start, stop, size):
            last = min(first + size, stop)
            check_cancelled()
            block = room[: (last - first) * self.width].reshape(self.width, last - first)
            load_block(self.starts, first, last - first, center, factor, block)
            yield slice(first, last), block

    def standardized(self, center: Floats, scale: Floats) -> Floats:
        """A new array of (x - center) / scale, with a row per column."""
        require_room(self.height, self.width)
        result = np.empty((self.width, self.height))
        load_block(self.starts, 0, self.height, np.array(center), 1 / scale, result)
        return result

    def mapped(
        self, center: Floats, scale: Floats, change: Callable[[Floats, Floats], object], width: int
    ) -> Floats:
        """A row of results per row. `change(rows, out)` fills them from standardized rows."""
        require_room(self.height, width)
        result = np.empty((self.height, width))

        def fill(part: tuple[int, int]) -> None:
            for rows, block in self.blocks(center, scale, *part):
                change(block.T, result[rows])

        parallel_map(fill, self.row_ranges())
        return result

    def points(self, center: Floats, scale: Floats) -> Floats:
        """A new array of (x - center) / scale, with a row per row."""
        return self.mapped(center, scale, lambda rows, out: np.copyto(out, rows), self.width)

    def times(self, center: Floats, scale: Floats, matrix: Floats) -> Floats:
        """The standardized rows times a matrix."""
        width = matrix.shape[1]
        with serial_blas:
            return self.mapped(center, scale, lambda rows, out: np.matmul(rows, matrix, out), width)

    def reduce(
        self,
        measure: Callable[["Values", int, int], Measure],
        combine: Callable[[Measure, Measure], Measure],
    ) -> Measure:
        """Measure ranges of rows in parallel, and combine the results in the rows' order."""
        return folded(lambda part: measure(self, *part), self.row_ranges(), combine)
