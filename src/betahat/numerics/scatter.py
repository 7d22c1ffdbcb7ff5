"""Means and the scatter matrix, merged over blocks of rows as by Chan, Golub and LeVeque (1979)."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from betahat.numerics.column_kernels import SIDE, add_scatter
from betahat.numerics.columns import NumericColumns
from betahat.numerics.moments import ColumnMoments, safer_units
from betahat.runtime.arrays import Floats, aligned

# Applies `measure(values, start, stop)` to all the rows, and folds the results with `combine`.
Reduce: TypeAlias = Callable[
    [Callable[[NumericColumns, int, int], Any], Callable[[Any, Any], Any]], Any
]

# Up to here, BLAS would spend more time packing than multiplying.
FEW_COLUMNS = 128
# An odd number of cache lines, so that the columns of a block fall in different cache sets.
_TILED_ROWS = 216
_CENTERING_ROWS = 64


class Scatter(NamedTuple):
    """Some rows' means, and the cross products of (x - mean) / unit."""

    nobs: int
    means: Floats
    products: Floats
    units: Floats

    @property
    def moments(self) -> ColumnMoments:
        return ColumnMoments(self.nobs, self.means, self.products.diagonal(), self.units)

    def over(self, scale: Floats) -> Floats:
        """The cross products of (x - mean) / scale."""
        # A constant column's unit may be anything.
        factors = np.where(self.products.diagonal() > 0, self.units / scale, 0)
        return self.products * factors[:, None] * factors


def scatter(reduce: Reduce) -> Scatter:
    """Of all the rows: in one pass, unless the values are extremely large or small."""
    sums = reduce(partial(_of_rows, None), _merged)
    units = safer_units(sums.moments, reduce)
    return sums if units is None else reduce(partial(_of_rows, units), _merged)


def _of_rows(units: Floats | None, values: NumericColumns, start: int, stop: int) -> Scatter:
    units = np.ones(values.width) if units is None else units
    if start == stop:
        return Scatter(0, np.zeros(values.width), np.zeros((values.width, values.width)), units)
    with np.errstate(over="ignore", invalid="ignore"):
        # Near enough to the mean that no digits are lost, and exact for a constant column.
        _, first = next(values.blocks(None, None, start, min(stop, start + _CENTERING_ROWS)))
        shift = first[:, 0] + (first - first[:, :1]).mean(axis=1)
        add_up = _sums_by_tiles if values.width <= FEW_COLUMNS else _sums_by_blas
        sums, products = add_up(values, shift, units, start, stop)
        offset = sums / (stop - start)
        products -= np.outer(sums, offset)
        return Scatter(stop - start, shift + offset * units, products, units)


def _sums_by_tiles(
    values: NumericColumns, shift: Floats, units: Floats, start: int, stop: int
) -> tuple[Floats, Floats]:
    width, padded = values.width, -(-values.width // SIDE) * SIDE
    sums, upper = np.zeros(width), np.zeros((padded, padded))
    block = aligned(width, _TILED_ROWS, zeroed=False)
    add_scatter(values.reader(shift, units), start, stop, block, sums, upper)
    upper = upper[:width, :width]
    return sums, np.where(np.tri(width, dtype=bool), upper.T, upper)


def _sums_by_blas(
    values: NumericColumns, shift: Floats, units: Floats, start: int, stop: int
) -> tuple[Floats, Floats]:
    sums, products = np.zeros(values.width), np.zeros((values.width, values.width))
    for _, block in values.blocks(shift, units, start, stop):
        products += block @ block.T
        sums += block @ np.ones(block.shape[1])
    return sums, products


def _merged(first: Scatter, second: Scatter) -> Scatter:
    if not (first.nobs and second.nobs):
        return first if first.nobs else second
    with np.errstate(over="ignore", invalid="ignore"):
        count, gap = first.nobs + second.nobs, second.means - first.means
        in_units = gap / first.units
        products = np.outer(in_units, in_units * (first.nobs * second.nobs / count))
        products += first.products
        products += second.products
        return Scatter(count, first.means + gap * (second.nobs / count), products, first.units)
