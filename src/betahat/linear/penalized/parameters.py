"""A *parameter* is a column of the shifted design for one output, numbered output by output."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import numpy as np

from betahat.formula.blocks import Blocks
from betahat.formula.layout import Layout
from betahat.regression.rows import Batch, add_sums
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.folding import folded
from betahat.runtime.threads import row_ranges

_Sums: TypeAlias = tuple[Floats, ...]

_BLOCK_VALUES = 1 << 15
_LEAST_BLOCK_ROWS = 1024
_MANY_DUMMIES = 100
_MOST_BORDER_VALUES = 1 << 20


class Parameters:
    """Some of the parameters, in ascending order."""

    def __init__(self, layout: Layout, outputs: int, chosen: Ints) -> None:
        self.layout, self.outputs, self.chosen = layout, outputs, chosen

    def __len__(self) -> int:
        return len(self.chosen)

    @cached_property
    def columns(self) -> Blocks:
        """Those that any output uses."""
        used = self.chosen if self.outputs == 1 else np.unique(self.chosen % self.layout.width)
        return Blocks(self.layout, used)

    @property
    def are_mostly_dummies(self) -> bool:
        dense = len(self.columns.dense_places)
        return self.columns.count - dense >= max(_MANY_DUMMIES, 2 * dense)

    @property
    def has_block_gram(self) -> bool:
        """Whether a product with `Design.block_gram` costs much less than a pass over the rows."""
        split = self.columns.split
        return split is not None and split.large.count * split.rest.count <= _MOST_BORDER_VALUES

    @cached_property
    def places(self) -> tuple[Ints, Ints]:
        """Each parameter's output, and its position among `columns`."""
        outputs, columns = np.divmod(self.chosen, self.layout.width)
        return outputs, np.searchsorted(self.columns.chosen, columns)

    def spread(self, values: Floats) -> Floats:
        """Rows of values as an array of fits, outputs and `columns`, with zeros in the gaps."""
        shape = len(values), self.outputs, self.columns.count
        if len(self) == shape[1] * shape[2]:
            return values.reshape(shape)
        spread = np.zeros(shape)
        spread.reshape(len(values), -1)[:, self._flat_places] = values
        return spread

    def gathered(self, spread: Floats) -> Floats:
        """The reverse of `spread`."""
        values = spread.reshape(len(spread), -1)
        return values if values.shape[1] == len(self) else values.take(self._flat_places, axis=1)

    @cached_property
    def _flat_places(self) -> Ints:
        return self.places[0] * self.columns.count + self.places[1]

    def times(self, batch: Batch, coefficients: Floats) -> Floats:
        vectors = self.spread(coefficients).reshape(
            len(coefficients) * self.outputs, self.columns.count
        )
        return (
            batch.design.select(self.columns)
            .times(vectors.T)
            .T.reshape(-1, self.outputs, len(batch.y))
        )

    def predictors(self, batch: Batch, coefficients: Floats) -> Floats:
        values = self.times(batch, coefficients)
        return values if batch.offset is None else np.add(values, batch.offset, out=values)

    def cross(self, batch: Batch, values: Floats, *, squared: bool = False) -> Floats:
        """X'Wv, which may overwrite the values."""
        if batch.weights is not None:
            values *= batch.weights
        sums = (
            batch.design.select(self.columns)
            .cross(values.reshape(-1, len(batch.y)).T, squared=squared)
            .T
        )
        return self.gathered(sums.reshape(len(values), self.outputs, self.columns.count))

    def blocks(self, batch: Batch, fits: int) -> list[tuple[int, int]]:
        """Ranges of rows whose predictors stay in the cache, but outnumber the columns."""
        cached = _BLOCK_VALUES // (fits * self.outputs)
        return row_ranges(len(batch.y), max(_LEAST_BLOCK_ROWS, cached, 8 * self.columns.count))

    def sum_of_blocks(self, measure: Callable[[Batch], _Sums], fits: int, batch: Batch) -> _Sums:
        blocks = self.blocks(batch, fits)
        if len(blocks) == 1:
            return measure(batch)
        return folded(lambda block: measure(batch.rows(*block)), blocks, add_sums)
