"""The model matrix as an operator: products with it, and no dense dummy columns."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
import polars as pl

from betahat.data.factor import Column, Factor
from betahat.data.table import Data, borrowed_table
from betahat.formula import design_kernels as kernels
from betahat.formula.contrasts import Contrast
from betahat.formula.layout import CellFactor, Layout, Product
from betahat.formula.learn import learn
from betahat.runtime.addresses import addresses
from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.limits import require_room
from betahat.runtime.records import checked
from betahat.runtime.threads import parallel_map, row_ranges, serial_blas

# A block of rows stays in the processor's second-level cache.
_BLOCK_VALUES = 40_000
_LEAST_BLOCK_ROWS = 512
_TASK_ROWS = 16_384


class Design:
    """The rows of X, less `shift` in every row. The rows must be complete.

    Each product runs on the calling thread, except `times`. To use more, sum over `batches`.
    """

    def __init__(self, layout: Layout, predictors: Sequence[Column], height: int) -> None:
        self.layout, self.height, self.width = layout, height, layout.width
        self.shift: Floats = np.zeros(layout.width)
        self.start = 0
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
            np.array([layout.first_cell + slot.start for slot in layout.slots], dtype=np.int64),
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
            Layout(layout.variables, layout.terms, layout.intercept, shares), columns, height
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

    def batches(self) -> list[tuple[int, int]]:
        """Ranges of rows that are each worth a task, even when each returns a Gram matrix."""
        numeric, cells = self.layout.first_cell, self.layout.cell_width - self.layout.first_cell
        size = max(_TASK_ROWS, min(numeric**2 // 4, -(-self.height // 4)), cells**2 // 16)
        return row_ranges(self.height, size)

    def centering(self) -> Floats:
        """A shift that roughly centres the numeric columns, if an intercept can absorb it.

        Sums of squares of centred columns lose no digits to a large mean.
        """
        shift = np.zeros(self.width)
        if self.layout.intercept and self.height:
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
        """X b, for a vector or a matrix."""
        in_cells = self.layout.to_cells(coefficients)
        out = np.empty((self.height, *coefficients.shape[1:]))
        multiply = Design._times_vector if coefficients.ndim == 1 else Design._times_matrix
        parallel_map(
            lambda part: multiply(self.rows(*part), in_cells, out[part[0] : part[1]]),
            row_ranges(self.height, 4 * _TASK_ROWS),
        )
        return out

    def _times_vector(self, coefficients: Floats, out: Floats) -> None:
        for start, stop in row_ranges(self.height, _TASK_ROWS):
            kernels.times_vector(self.storage, self.start + start, coefficients, out[start:stop])

    def _times_matrix(self, coefficients: Floats, out: Floats) -> None:
        first_cell = self.layout.first_cell
        for rows, block, cells, values in self.blocks():
            np.matmul(block, coefficients[:first_cell], out=out[rows])
            kernels.gather_rows(cells, values, coefficients[first_cell:], out[rows])

    def cross(self, values: Floats) -> Floats:
        """X'v, for a vector or a matrix."""
        values = np.require(values, np.float64, ["C", "W"])
        self._require_one_per_row(values)
        first_cell = self.layout.first_cell
        sums = np.zeros((self.layout.cell_width, *values.shape[1:]))
        if values.ndim == 1:
            for start, stop in row_ranges(self.height, _TASK_ROWS):
                kernels.cross_vector(self.storage, self.start + start, values[start:stop], sums)
        else:
            for rows, block, cells, cell_values in self.blocks():
                sums[:first_cell] += block.T @ values[rows]
                kernels.scatter_rows(cells, cell_values, values[rows], sums[first_cell:])
        return self.layout.from_cells(sums)

    def gram(self, weights: Floats | None = None, response: Floats | None = None) -> Floats:
        """X'WX, for weights that are not negative. A response joins X as its last column."""
        layout, extra = self.layout, int(response is not None)
        numeric, count = layout.first_cell, layout.cell_width - layout.first_cell
        require_room(layout.cell_width, layout.cell_width)
        by_numeric = np.zeros((numeric + extra + count, numeric + extra))
        pairs = np.zeros((count, count))
        scale = None if weights is None else np.sqrt(weights)
        for rows, block, cells, values in self.blocks(scale, extra):
            if response is not None:
                np.multiply(response[rows], block[:, 0], out=block[:, -1])
            by_numeric[: numeric + extra] += block.T @ block
            if count:
                kernels.scatter_rows(cells, values, block, by_numeric[numeric + extra :])
                kernels.scatter_pairs(cells, values, len(block), pairs)
        return self._assemble_gram(by_numeric, pairs, extra)

    def _assemble_gram(self, by_numeric: Floats, pairs: Floats, extra: int) -> Floats:
        layout = self.layout
        size = extra + (layout.cell_width if layout.has_contrasts else self.width)
        full = np.zeros((size, size))
        kernels.spread_gram(by_numeric, pairs, layout.gram_places[extra], full)
        if not layout.has_contrasts:
            return full
        top = np.vstack([layout.from_cells(full), full[layout.cell_width :]])
        return np.vstack([layout.from_cells(top.T), top.T[layout.cell_width :]])

    def to_array(self) -> Floats:
        """The dense matrix, stored by column, dummies and all."""
        layout = self.layout
        require_room(self.height, layout.cell_width)
        rows, (places, _) = slice(self.start, self.start + self.height), layout.gram_places
        # A last line takes the cells that belong to no column.
        lines = (np.zeros if layout.slots else np.empty)((places.max() + 2, self.height))
        lines[places[0]] = 1
        for place, column, shift in zip(places[1:], self.numeric, self.storage.shift, strict=False):
            np.subtract(column[rows], shift, out=lines[place])
        values = iter(self._values)
        for slot, cells, start in zip(layout.slots, self._cells, self.storage.starts, strict=True):
            entries = places[start + cells[rows]], np.arange(self.height)
            lines[entries] = next(values)[rows] if slot.product else 1
        return (layout.from_cells(lines) if layout.has_contrasts else lines[:-1]).T

    def blocks(
        self, scale: Floats | None = None, spare_columns: int = 0
    ) -> Iterator[tuple[slice, Floats, Ints, Floats]]:
        """Blocks of rows times `scale`: their range, numeric part, cells and cell values.

        The arrays are reused from one block to the next.
        """
        columns, slots = self.layout.first_cell + spare_columns, len(self.layout.slots)
        size = min(max(_LEAST_BLOCK_ROWS, _BLOCK_VALUES // (columns + 2 * slots)), self.height)
        block = np.empty((size, columns))
        cells, values = np.empty((slots, size), dtype=np.int64), np.empty((slots, size))
        if scale is not None:
            self._require_one_per_row(scale)
        ones = np.ones(size)
        for start, stop in row_ranges(self.height, size):
            factors = ones[: stop - start] if scale is None else scale[start:stop]
            kernels.load_numeric(self.storage, self.start + start, factors, block[: stop - start])
            if slots:
                kernels.load_slots(self.storage, self.start + start, factors, cells, values)
            yield slice(start, stop), block[: stop - start], cells, values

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
    """R's `model.matrix`: the same columns, names and order, for the complete rows."""
    chosen = checked("contrasts", contrasts, Mapping[str, Contrast] | None)
    with serial_blas:
        frame = learn(checked("formula", formula, str), borrowed_table(data), contrasts=chosen)
        columns = frame.design.to_array().T
    return pl.DataFrame(dict(zip(frame.blueprint.layout.names, columns, strict=True)))
