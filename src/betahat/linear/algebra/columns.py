"""Chosen columns of a design, for solvers that need few of very many, or many vectors at once.

Vectors are rows here: coefficients are vectors by columns, and values are vectors by rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from betahat.formula.blueprint import Blueprint
from betahat.formula.design import Design
from betahat.formula.layout import Layout
from betahat.linear.algebra import column_kernels as kernels
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.threads import check_cancelled, parallel_map, row_ranges

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A block stays in the processor's second-level cache.
_BLOCK_VALUES = 1 << 16
_DENSE_BLOCK_ROWS = 2048
# What adding one value to a cell costs, in multiplications by BLAS.
_SCATTER_COST = 40
# The whole design's Gram matrix then takes 288 MB.
_MOST_CELLS_FOR_GRAM = 6_000
_MANY_DUMMIES = 100
_TASK_COLUMNS = 512
# With more numbers or more factors, a product with it costs as much as a pass over the rows.
_MOST_SPARSE_NUMBERS, _MOST_SPARSE_SLOTS = 200, 4


@dataclass(frozen=True, eq=False)
class SparseGram:
    """X'WX, where most of the columns are dummies."""

    # The positions of the other columns, and their rows of the matrix.
    dense: Ints
    border: Floats
    diagonal: Floats
    # The rest, which is nothing if all the dummies are of one factor.
    pairs: "csr_array | None"

    def __add__(self, other: "SparseGram") -> "SparseGram":
        pairs = None if self.pairs is None else self.pairs + other.pairs
        border, diagonal = self.border + other.border, self.diagonal + other.diagonal
        return SparseGram(self.dense, border, diagonal, pairs)

    def times(self, vectors: Floats) -> Floats:
        out = vectors[:, self.dense] @ self.border
        out += vectors * self.diagonal
        if self.pairs is not None:
            out += (self.pairs @ vectors.T).T
        out[:, self.dense] = vectors @ self.border.T
        return out


class Columns:
    def __init__(self, layout: Layout, chosen: Ints | None = None) -> None:
        """`chosen` ascends. With none, every column is."""
        self.layout = layout
        self.chosen = np.arange(layout.width) if chosen is None else chosen
        self.count = len(self.chosen)
        self._constant = int(layout.intercept and self.count > 0 and self.chosen[0] == 0)
        among_numeric = np.full(layout.width, -1)
        among_numeric[layout.numeric_columns] = np.arange(len(layout.numeric_columns))
        sources = among_numeric[self.chosen]
        # Positions among the chosen: of plain numbers, and of the columns that involve factors.
        self._numeric = np.flatnonzero(sources >= 0)
        self._coded = np.flatnonzero(sources < 0)[self._constant :]
        self._sources = sources[self._numeric]
        self._numeric_range = self._numeric if len(self._coded) else slice(self._constant, None)

    @cached_property
    def _origins(self) -> Ints:
        """For each coded column: its slot, and its position among that slot's columns."""
        origins = np.zeros((2, self.layout.width), dtype=np.int64)
        if len(self._coded):
            for slot, mapping in enumerate(self.layout.mappings):
                origins[0, mapping.columns] = slot
                origins[1, mapping.columns] = np.arange(len(mapping.columns))
        return origins[:, self.chosen[self._coded]]

    @cached_property
    def _slots(self) -> Ints:
        return np.unique(self._origins[0])

    @property
    def product_cost(self) -> float:
        """Of `times` or `cross` for one vector and row, in multiplications by BLAS."""
        return 1 + len(self._numeric) + _SCATTER_COST * len(self._slots)

    def favours_products(self, rows: int, products: int) -> bool:
        """Whether so many products cost less than a factorisation, as with very many levels."""
        is_sparse = 2 * self.product_cost < self.count
        return is_sparse and products * rows * self.product_cost < 20 * self.count**3

    @property
    def dense_gram_cost(self) -> float:
        """For one row."""
        return self.count * (self.count / 2 + _SCATTER_COST)

    def gram_cost(self, rows: int) -> float:
        """For one row among so many."""
        return min(self.dense_gram_cost, self._whole_gram_cost(rows))

    def _whole_gram_cost(self, rows: int) -> float:
        numeric, slots = self.layout.first_cell, len(self.layout.slots)
        if not slots or self.layout.cell_width > _MOST_CELLS_FOR_GRAM:
            return np.inf
        scattered = slots * (slots + numeric / 4) / 2 + 8 * self.layout.cell_width**2 / rows
        return numeric * (numeric / 2 + _SCATTER_COST) + _SCATTER_COST * scattered

    def times(self, design: Design, coefficients: Floats) -> Floats:
        out = np.empty((len(coefficients), design.height))
        out[:] = coefficients[:, :1] if self._constant else 0.0
        check_cancelled()
        slopes = np.zeros((len(coefficients), len(self._numeric) + 3))
        slopes[:, :-3] = coefficients[:, self._numeric_range]
        kernels.times_numeric(design.storage, design.start, self._sources, slopes, out)
        if len(self._coded):
            whole = np.zeros((self.layout.width, len(coefficients)))
            whole[self.chosen] = coefficients.T
            effects = np.ascontiguousarray(self.layout.to_cells(whole).T)
            kernels.gather(design.storage, design.start, self._slots, effects, out)
        return out

    def cross(self, design: Design, values: Floats, *, squared: bool = False) -> Floats:
        """X'v for each v; or with `squared`, the same for the squares of X's entries."""
        out = np.empty((len(values), self.count))
        out[:, : self._constant] = values.sum(axis=1, keepdims=True)
        check_cancelled()
        values = np.require(values, np.float64, ["C", "W"])
        sums = np.zeros((len(values) + 2, len(self._numeric) + 3))
        multiply = kernels.cross_squares if squared else kernels.cross_numeric
        multiply(design.storage, design.start, self._sources, values, sums)
        out[:, self._numeric_range] = sums[:-2, :-3]
        if len(self._coded):
            cells = np.zeros((len(values), self.layout.cell_width))
            kernels.scatter(design.storage, design.start, self._slots, values, squared, cells)
            whole = self.layout.from_cells(cells.T)
            for columns, among, matrix in self.layout.mappings if squared else ():
                if matrix is not None:
                    whole[columns] = np.square(matrix.T) @ cells.T[self.layout.first_cell + among]
            out[:, self._coded] = whole[self.chosen[self._coded]].T
        return out

    def gram(
        self, design: Design, weights: Floats | None, response: Floats | None = None
    ) -> Floats:
        """As `Design.gram`, by whichever way is cheaper."""
        extra = int(response is not None)
        if self._whole_gram_cost(design.height) < self.dense_gram_cost:
            gram = design.gram(weights, response)
            kept = np.append(self.chosen, [design.width] * extra).astype(np.int64)
            return gram if self.count == design.width else gram[np.ix_(kept, kept)]
        total = None
        for rows, block in self.blocks(design, extra):
            if response is not None:
                block[-1] = response[rows]
            if weights is not None:
                block *= np.sqrt(weights[rows])
            part = _row_products(block)
            total = part if total is None else np.add(total, part, out=total)
        assert total is not None
        return total

    @property
    def are_mostly_dummies(self) -> bool:
        return len(self._coded) >= max(_MANY_DUMMIES, 2 * len(self._numeric))

    @property
    def has_sparse_gram(self) -> bool:
        """Whether these are mostly dummies, of a few factors."""
        layout = self.layout
        return (
            self.are_mostly_dummies
            and len(self._numeric) <= _MOST_SPARSE_NUMBERS
            and len(layout.slots) <= _MOST_SPARSE_SLOTS
            and all(layout.mappings[slot].matrix is None for slot in self._slots)
        )

    def sparse_gram(self, design: Design, weights: Floats) -> "SparseGram":
        """X'WX, if `has_sparse_gram`."""
        dense = np.delete(np.arange(self.count), self._coded)
        weighted = np.empty((len(dense), design.height))
        for rows, block in Columns(self.layout, self.chosen[dense]).blocks(design):
            np.multiply(block, weights[rows], out=weighted[:, rows])
        border = self.cross(design, weighted)
        diagonal = self.cross(design, weights[None], squared=True)[0]
        pairs = self._pairs(design, weights) if len(self._slots) > 1 else None
        return SparseGram(dense, border, diagonal, pairs)

    def _pairs(self, design: Design, weights: Floats) -> "csr_array":
        """The products of different dummies."""
        from scipy.sparse import csr_array, diags_array

        parts = [
            (cells[:, : len(block)].T.copy(), values[:, : len(block)].T.copy())
            for _, block, cells, values in design.blocks(np.sqrt(weights))
        ]
        cells, values = map(np.concatenate, zip(*parts, strict=True))
        layout, starts = self.layout, np.arange(0, cells.size + 1, cells.shape[1])
        shape = (design.height, layout.cell_width)
        dummies = csr_array((values.ravel(), cells.ravel() + layout.first_cell, starts), shape)
        dummies = dummies[:, layout.from_cells(np.arange(layout.cell_width))[self.chosen]]
        products = csr_array(dummies.T @ dummies)
        return products - diags_array(products.diagonal())

    def blocks(
        self, design: Design, spare: int = 0, spread: int = 0
    ) -> Iterator[tuple[slice, Floats]]:
        """Ranges of rows, each with the dense columns, and `spare` more, as the rows of an array.

        The ranges suit a Gram matrix of these columns, or of the `spread` that are made from them.
        """
        count = max(self.count, spread) + 1
        size = max(min(4 * count, _DENSE_BLOCK_ROWS), _BLOCK_VALUES // count)
        for start, stop in row_ranges(design.height, size):
            check_cancelled()
            block = np.empty((self.count + spare, stop - start))
            block[: self._constant] = 1
            kernels.load_numeric(
                design.storage, design.start + start, self._sources, self._numeric, block
            )
            if len(self._coded):
                kernels.load_coded(design.storage, design.start + start, *self._entries, block)
            yield slice(start, stop), block

    @cached_property
    def _entries(self) -> tuple[Ints, Ints, Ints, Floats]:
        """For each coded column: its position, its slot, and its value in each of the slot's cells.

        The values are stored end to end, and the third array says where each column's begin.
        """
        layout, tables = self.layout, []
        for slot, position in self._origins.T.tolist():
            _, cells, matrix = layout.mappings[slot]
            cells = cells - layout.slots[slot].start
            table = np.zeros(cells[-1] + 1)
            if matrix is None:
                table[cells[position]] = 1
            else:
                table[cells] = matrix[:, position]
            tables.append(table)
        starts = np.cumsum([0, *map(len, tables)])
        return self._coded.copy(), self._origins[0].copy(), starts, np.concatenate(tables)


def _row_products(block: Floats) -> Floats:
    """`block @ block.T`, on threads if it is large."""
    parts = [slice(*part) for part in row_ranges(len(block), _TASK_COLUMNS)]
    out = np.empty((len(block), len(block)))

    def fill(tile: tuple[slice, slice]) -> None:
        left, right = tile
        np.matmul(block[left], block[right].T, out=out[tile])
        if left != right:
            out[right, left] = out[tile].T

    parallel_map(fill, [*combinations(parts, 2), *zip(parts, parts, strict=True)])
    return out


def terms_of(blueprint: Blueprint, columns: Ints) -> tuple[str, ...]:
    """The labels of the terms that these columns belong to, in the formula's order."""
    terms = np.unique(blueprint.layout.assign[columns]).tolist()
    return tuple(blueprint.term_labels[term - 1] for term in terms if term)
