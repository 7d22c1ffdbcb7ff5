"""The model matrix as an operator made of blocks, as in tabmat: Xb, X'v and X'WX, with no dense
dummy columns.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import iadd

import numpy as np
import polars as pl

from betahat.data.factor import Column, Factor
from betahat.data.table import Data, borrowed_table
from betahat.formula import design_kernels as kernels
from betahat.formula.blocks import Blocks, all_blocks
from betahat.formula.contrasts import Contrast
from betahat.formula.layout import CellFactor, Layout, Product, Shape
from betahat.formula.learn import learn
from betahat.formula.terms import require_parts
from betahat.numerics.block_gram import BlockGram
from betahat.numerics.products import times_transpose
from betahat.runtime.addresses import addresses
from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.runtime.folding import folded
from betahat.runtime.limits import require_room
from betahat.runtime.records import checked
from betahat.runtime.threads import check_cancelled, parallel_map, row_ranges, serial_blas

# A block of rows stays in the processor's second-level cache.
_BLOCK_VALUES = 40_000
_LEAST_BLOCK_ROWS = 512
_TASK_ROWS = 16_384

_DENSE_BLOCK_VALUES, _DENSE_BLOCK_ROWS = 1 << 16, 2048


class Design:
    """The rows of X, less `shift` in every row. The rows must be complete.

    Products run on the calling thread, except `times` and a wide `gram`. To use more, sum over
    `batches`.
    """

    def __init__(self, layout: Layout, predictors: Sequence[Column], height: int) -> None:
        self.layout, self.height, self.width = layout, height, layout.width
        self.shift: Floats = np.zeros(layout.width)
        self.start, self.blocks = 0, all_blocks(layout)
        require_room(height, sum(len(part) > 1 for part in layout.numeric) + len(layout.slots) // 2)
        # Slots share their cells and their numeric parts.
        cells = {key: _cells(predictors, key) for key in {s.factors for s in layout.slots}}
        parts = {s.product for s in layout.slots if s.product}
        products = {part: _multiplied(predictors, part) for part in parts}
        self.numeric = [_multiplied(predictors, part) for part in layout.numeric]
        self._cells = [cells[slot.factors] for slot in layout.slots]
        self._values = [products[slot.product] for slot in layout.slots if slot.product]
        values = np.zeros(len(layout.slots), dtype=np.int64)
        values[[bool(slot.product) for slot in layout.slots]] = addresses(
            self._values, np.float64, height
        )
        self.storage = kernels.Storage(
            addresses(self.numeric, np.float64, height),
            np.zeros(len(self.numeric)),
            addresses(self._cells, np.int32, height),
            values,
            np.array([slot.start for slot in layout.slots], dtype=np.int64),
        )

    @classmethod
    def of_columns(
        cls, columns: Sequence[Floats], height: int, intercept: bool = False
    ) -> "Design":
        """Of plain numbers."""
        shapes = [Shape(f"x{at}", ("",), None) for at in range(len(columns))]
        return cls(
            Layout(shapes, [(at,) for at in range(len(columns))], intercept), columns, height
        )

    @classmethod
    def averaging(
        cls, layout: Layout, predictors: Sequence[Column], height: int, shares: Mapping[int, Floats]
    ) -> "Design":
        """A design in which a missing code of these factors is the average of their levels."""
        if not shares:
            return cls(layout, predictors, height)
        columns = list(predictors)
        for at, column in enumerate(predictors):
            if at in shares and isinstance(column, Factor):
                codes = np.where(column.codes < 0, np.int32(len(shares[at])), column.codes)
                columns[at] = Factor(codes, tuple(range(len(shares[at]) + 1)))
        return cls(
            Layout(
                layout.variables, layout.terms, layout.intercept, layout.intercept_absorbed, shares
            ),
            columns,
            height,
        )

    def __reduce__(self) -> str:
        raise TypeError("A design holds addresses. Send its frame instead.")

    def __copy__(self) -> "Design":
        twin = object.__new__(Design)
        vars(twin).update(vars(self))
        return twin

    def rows(self, start: int, stop: int) -> "Design":
        """A view of consecutive rows."""
        if not 0 <= start <= stop <= self.height:
            raise IndexError("rows out of range")
        view = copy.copy(self)
        view.start, view.height = self.start + start, stop - start
        return view

    def select(self, blocks: Blocks) -> "Design":
        """A view of some of the layout's columns. Shift the design first."""
        view = copy.copy(self)
        view.blocks, view.width = blocks, blocks.count
        return view

    def batches(self) -> list[tuple[int, int]]:
        """Ranges of rows that are each worth a task, even when each returns a Gram matrix."""
        dense, split = len(self.blocks.dense_places), self.blocks.split
        cells = (self.blocks.size - dense) * (split.rest if split else self.blocks).size
        size = max(_TASK_ROWS, min(dense**2 // 4, -(-self.height // 4)), cells // 16)
        return row_ranges(self.height, size)

    def centering(self) -> Floats:
        """A shift that roughly centres the numeric columns, if an intercept can absorb it.

        Sums of squares of centred columns lose no digits to a large mean.
        """
        return self.column_centres() if self.layout.intercept else np.zeros(self.width)

    def column_centres(self) -> Floats:
        """Roughly the means of the purely numeric columns, and zero for the others."""
        shift = np.zeros(self.width)
        if self.height:
            means = np.empty(len(self.numeric))
            kernels.sampled_means(self.storage.numeric, self.start, self.height, means)
            shift[self.layout.numeric_columns] = means
        return shift

    def shifted(self, shift: Floats) -> "Design":
        """A view of X less `shift`, which is zero outside the purely numeric columns."""
        view = copy.copy(self)
        view.shift = shift
        view.storage = self.storage._replace(shift=shift[self.layout.numeric_columns])
        return view

    def times(self, coefficients: Floats) -> Floats:
        """X b, for a vector or a matrix. The result is stored by column."""
        in_cells = self.blocks.to_cells(np.atleast_2d(coefficients.T))
        out = np.empty((len(in_cells), self.height))
        multiply = partial(kernels.times, self.storage, self.blocks.index, self.start, in_cells)
        parallel_map(lambda part: multiply(*part, out), row_ranges(self.height, 4 * _TASK_ROWS))
        return out[0] if coefficients.ndim == 1 else out.T

    def cross(self, values: Floats, *, squared: bool = False) -> Floats:
        """X'v, for a vector or a matrix; with `squared`, for the squares of X's entries."""
        self._require_one_per_row(values)
        vectors = np.require(np.atleast_2d(values.T), np.float64, ["C", "W"])
        sums = np.zeros((len(vectors), self.blocks.size))
        multiply = kernels.cross_squares if squared else kernels.cross
        multiply(self.storage, self.blocks.index, self.start, vectors, sums)
        return self.blocks.from_cells(sums[0] if values.ndim == 1 else sums.T, squared=squared)

    def sums_by_group(self, groups: Array, multipliers: Floats, count: int) -> Floats:
        """The rows times their multipliers, summed within groups: a column for each group."""
        require_room(count, self.width)
        groups, multipliers = groups.astype(np.int32), np.require(multipliers, None, ["C", "W"])

        def of_range(part: tuple[int, int]) -> Floats:
            sums, own = np.zeros((self.width, count)), slice(*part)
            for rows, block in self.rows(*part).dense_blocks():
                kernels.add_by_group(block, groups[own][rows], multipliers[own][rows], sums)
            return sums

        return folded(of_range, row_ranges(self.height, max(2 * _TASK_ROWS, 2 * count)), np.add)

    def gram(self, weights: Floats | None = None, response: Floats | None = None) -> Floats:
        """X'WX, for weights that are not negative. A response joins X as its last column."""
        blocks, extra = self.blocks, int(response is not None)
        require_room(blocks.size, blocks.size)
        scale = None if weights is None else np.sqrt(weights)
        if blocks.has_dense_gram:
            return reduce(iadd, (times_transpose(x) for _, x in self.dense_blocks(scale, response)))
        places = blocks.dense_places[: None if extra else -1]
        gram, by_dense = np.zeros((blocks.size,) * 2), np.zeros((blocks.size, len(places)))
        among_dense = np.zeros((len(places),) * 2)
        for _, dense, cells, entries in self.row_blocks(scale, response):
            among_dense += dense.T @ dense
            kernels.scatter_rows(cells, entries, dense, by_dense)
            kernels.scatter_pairs(cells, entries, cells, entries, len(dense), gram)
        by_dense[places] = among_dense
        kernels.complete_gram(by_dense, places, gram)
        return blocks.from_cells(blocks.from_cells(gram, extra).T, extra).T

    def block_gram(self, weights: Floats | None, response: Floats) -> BlockGram:
        """`gram`, for a design whose blocks have a `split`."""
        assert self.blocks.split is not None
        positions, large, rest = self.blocks.split
        require_room(large.size, rest.size)
        ones = np.ones(self.height) if weights is None else weights
        border = np.zeros((large.size, rest.size))
        by_dense = np.zeros((large.size, len(rest.dense_places)))
        size, scale = self._block_rows(), np.sqrt(ones)
        for (_, dense, others, other_entries), (_, _, cells, entries) in zip(
            self.select(rest).row_blocks(scale, response, size),
            self.select(large).row_blocks(scale, None, size),
            strict=True,
        ):
            kernels.scatter_rows(cells, entries, dense, by_dense)
            kernels.scatter_pairs(cells, entries, others, other_entries, len(dense), border)
        border[:, rest.dense_places] = by_dense
        return BlockGram(
            positions,
            self.select(large).cross(ones, squared=True),
            rest.from_cells(border[: large.count].T, 1).T,
            self.select(rest).gram(weights, response),
        )

    def to_array(self) -> Floats:
        """The dense matrix, stored by column, dummies and all."""
        require_room(self.height, self.blocks.size)
        return self._transposed(0, self.height, 0).T

    def _transposed(self, start: int, stop: int, extra: int) -> Floats:
        blocks = self.blocks
        out = (np.zeros if len(blocks.index.slots) else np.empty)((blocks.size, stop - start))
        kernels.load_columns(self.storage, blocks.index, self.start + start, out)
        return blocks.from_cells(out, extra)

    def dense_blocks(
        self, scale: Floats | None = None, response: Floats | None = None, spread: int = 0
    ) -> Iterator[tuple[slice, Floats]]:
        """Ranges of rows, each with X' and then any response, times `scale`.

        The ranges suit a Gram matrix of these columns, or of the `spread` that are made from them.
        """
        count = max(self.blocks.size, spread)
        size = max(min(4 * count, _DENSE_BLOCK_ROWS), _DENSE_BLOCK_VALUES // count)
        for start, stop in row_ranges(self.height, size):
            check_cancelled()
            block = self._transposed(start, stop, response is not None)
            if response is not None:
                block[-1] = response[start:stop]
            if scale is not None:
                block *= scale[start:stop]
            yield slice(start, stop), block

    def row_blocks(
        self, scale: Floats | None = None, response: Floats | None = None, size: int | None = None
    ) -> Iterator[tuple[slice, Floats, Ints, Floats]]:
        """Ranges of rows, each with what `load_rows` gives. The arrays are reused."""
        index, size = self.blocks.index, size or self._block_rows()
        dense = np.empty((size, 1 + len(index.sources) + (response is not None)))
        ones = np.ones(size)
        cells = np.empty((len(index.slots), size), np.int64)
        entries = np.empty((len(index.slots), size))
        if scale is not None:
            self._require_one_per_row(scale)
        for start, stop in row_ranges(self.height, size):
            block = dense[: stop - start]
            factors = ones[: stop - start] if scale is None else scale[start:stop]
            kernels.load_rows(
                self.storage, index, self.start + start, factors, block, cells, entries
            )
            if response is not None:
                np.multiply(response[start:stop], factors, out=block[:, -1])
            yield slice(start, stop), block, cells, entries

    def _block_rows(self) -> int:
        stored = len(self.blocks.dense_places) + 2 * len(self.blocks.index.slots)
        return min(max(_LEAST_BLOCK_ROWS, _BLOCK_VALUES // stored), self.height)

    def _require_one_per_row(self, values: Floats) -> None:
        if len(values) != self.height:
            raise ValueError(f"{len(values)} values for {self.height} rows")


def _multiplied(predictors: Sequence[Column], part: Product) -> Floats:
    columns = []
    for variable, position in part:
        values = predictors[variable]
        assert not isinstance(values, Factor)
        columns.append(values if values.ndim == 1 else values[:, position])
    return np.ascontiguousarray(reduce(np.multiply, columns))


def _cells(predictors: Sequence[Column], factors: tuple[CellFactor, ...]) -> Codes:
    """Each row's cell. The first factor varies fastest, and cell 0 takes any skipped level."""
    columns = [predictors[factor.variable] for factor in factors]
    codes = [column.codes for column in columns if isinstance(column, Factor)]
    if len(factors) == 1:
        return np.ascontiguousarray(codes[0])
    cells = np.full(len(codes[0]), max(factor.skipped for factor in factors), dtype=np.int32)
    stride = 1
    for factor, levels in zip(factors, codes, strict=True):
        cells += stride * (levels - factor.skipped)
        stride *= factor.size
    for factor, levels in zip(factors, codes, strict=True):
        if factor.skipped:
            cells *= levels > 0
    return cells


def model_matrix(
    formula: str, data: Data, *, contrasts: Mapping[str, Contrast] | None = None
) -> pl.DataFrame:
    """The columns that a formula makes of a table, as R's `model.matrix`.

    Returns:
        A table of the complete rows, with R's names and order of columns.

    Examples:
        >>> bh.model_matrix("~ Species * Sepal.Width", bh.dataset("iris"))
    """
    chosen = checked("contrasts", contrasts, Mapping[str, Contrast] | None)
    with serial_blas:
        require_parts("model_matrix", checked("formula", formula, str), ())
        frame = learn(formula, borrowed_table(data), contrasts=chosen)
        columns = frame.design.to_array().T
    return pl.DataFrame(dict(zip(frame.blueprint.layout.names, columns, strict=True)))
