"""Some or all of a layout's columns, sorted into the blocks that a design stores.

As in tabmat, the blocks are a constant, the dense numeric columns, and categorical slots that hold
one integer for each row. Kernels work in *cell space*, which has a place for each chosen column,
then one for a response, then the cells of terms with contrasts, and last one for every cell that
no chosen column uses.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from betahat.formula.design_kernels import BlockIndex
from betahat.formula.layout import Layout
from betahat.runtime.arrays import Floats, Ints

# A smaller factor's columns cost little in a dense Cholesky factor.
_LEAST_ELIMINATED = 200
# What adding one value to a cell costs, in multiplications by BLAS.
_SCATTER_COST = 40


class Blocks:
    def __init__(self, layout: Layout, chosen: Ints | None = None) -> None:
        """`chosen` ascends. With none, every column is."""
        self.layout = layout
        self.chosen = np.arange(layout.width) if chosen is None else chosen
        self.count = count = len(self.chosen)
        places = np.full(layout.width, -1)
        places[self.chosen] = np.arange(count)
        cells, slots, self.size = np.full(layout.cell_count, -1), [], count + 1
        # For each term with contrasts: its columns, its cells, and the matrix between them.
        self._contrasts: list[tuple[Ints, slice, Floats]] = []
        for slot, (columns, own_cells, matrix) in enumerate(layout.mappings):
            used = np.flatnonzero(places[columns] >= 0)
            if not len(used):
                continue
            slots.append(slot)
            if matrix is None:
                cells[own_cells] = places[columns]
                continue
            start, self.size = self.size, self.size + len(own_cells)
            cells[own_cells] = np.arange(start, self.size)
            self._contrasts.append(
                (places[columns[used]], slice(start, self.size), matrix[:, used])
            )
        cells[cells < 0], self.size = self.size, self.size + 1
        dense = places[layout.numeric_columns]
        constant = 0 if layout.intercept and count and places[0] == 0 else self.size - 1
        sources = np.flatnonzero(dense >= 0)
        self.index = BlockIndex(constant, sources, dense[sources], np.array(slots, np.int64), cells)
        # The places of the constant, the dense columns and the response.
        self.dense_places: Ints = np.concatenate([[constant], dense[sources], [count]])

    def to_cells(self, coefficients: Floats) -> Floats:
        """Coefficients over cell space, by the last axis, that give the same linear predictor."""
        result = np.zeros((*coefficients.shape[:-1], self.size))
        result[..., : self.count] = coefficients
        for columns, cells, matrix in self._contrasts:
            result[..., cells] = coefficients[..., columns] @ matrix.T
        return result

    def from_cells(self, sums: Floats, extra: int = 0, squared: bool = False) -> Floats:
        """The rows of sums over cell space as a row per column, and the response's if `extra`."""
        for columns, cells, matrix in self._contrasts:
            sums[columns] = (matrix**2 if squared else matrix).T @ sums[cells]
        return sums[: self.count + extra]

    @property
    def product_cost(self) -> float:
        """Of X b or X'v for one row, in multiplications by BLAS."""
        return 1 + len(self.index.sources) + _SCATTER_COST * len(self.index.slots)

    @cached_property
    def _gram_costs(self) -> tuple[float, float]:
        """For one row: with the dummies as dense columns, and with them as cells."""
        dense, slots = 1 + len(self.index.sources), len(self.index.slots)
        by_cells = dense**2 / 2 + _SCATTER_COST * (dense + slots * (slots + dense / 4) / 2)
        return self.size * (self.size / 2 + _SCATTER_COST), by_cells if slots else np.inf

    @property
    def gram_cost(self) -> float:
        return min(self._gram_costs)

    @property
    def has_dense_gram(self) -> bool:
        """Whether the dummies are so few that BLAS multiplies them fastest."""
        return self._gram_costs[0] <= self._gram_costs[1]

    @cached_property
    def split(self) -> "Elimination | None":
        """Where one factor has many of the columns, whose block of X'WX is diagonal."""
        plain = (self.layout.mappings[slot] for slot in self.index.slots)
        columns = (np.isin(self.chosen, m.columns) for m in plain if m.matrix is None)
        if self.count < _LEAST_ELIMINATED:
            return None
        is_large = max(columns, key=np.count_nonzero, default=np.zeros(0, np.bool_))
        if np.count_nonzero(is_large) < max(_LEAST_ELIMINATED, self.count / 3):
            return None
        large, rest = (Blocks(self.layout, self.chosen[part]) for part in (is_large, ~is_large))
        return Elimination(np.flatnonzero(is_large), large, rest)


class Elimination(NamedTuple):
    # The large factor's positions among the chosen columns.
    positions: Ints
    large: Blocks
    rest: Blocks


all_blocks = lru_cache(maxsize=16)(Blocks)
