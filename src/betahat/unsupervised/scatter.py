"""Means and cross products, which add up over blocks of rows."""

from typing import NamedTuple

import numpy as np

from betahat.neighbors.distances import TILE_ROWS, aligned
from betahat.runtime.arrays import Floats
from betahat.unsupervised.block_kernels import add_scatter
from betahat.unsupervised.values import Values

FEW_COLUMNS = 128
# An odd number of cache lines, so that the columns of a block fall in different cache sets.
_TILED_ROWS = 424


class Scatter(NamedTuple):
    """Some rows' means, and their cross products about those means."""

    nobs: int
    means: Floats
    products: Floats


def scatter(values: Values, start: int, stop: int) -> Scatter:
    if start == stop:
        return Scatter(0, np.zeros(values.width), np.zeros((values.width, values.width)))
    with np.errstate(over="ignore", invalid="ignore"):
        # Near enough to the mean that no digits are lost, and exact for a constant column.
        as_given = np.zeros(values.width), np.ones(values.width)
        _, first = next(values.blocks(*as_given, start, min(stop, start + 64)))
        shift = first[:, 0] + (first - first[:, :1]).mean(axis=1)
        add_up = _sums_by_tiles if values.width <= FEW_COLUMNS else _sums_by_blas
        sums, products = add_up(values, shift, start, stop)
        offset = sums / (stop - start)
        products -= np.outer(sums, offset)
    return Scatter(stop - start, shift + offset, products)


def _sums_by_tiles(values: Values, shift: Floats, start: int, stop: int) -> tuple[Floats, Floats]:
    width, padded = values.width, -(-values.width // TILE_ROWS) * TILE_ROWS
    sums, upper = np.zeros(width), np.zeros((padded, padded))
    add_scatter(values.starts, start, stop, shift, aligned((width, _TILED_ROWS)), sums, upper)
    upper = upper[:width, :width]
    return sums, np.where(np.tri(width, dtype=bool), upper.T, upper)


def _sums_by_blas(values: Values, shift: Floats, start: int, stop: int) -> tuple[Floats, Floats]:
    sums, products = np.zeros(values.width), np.zeros((values.width, values.width))
    for _, block in values.blocks(shift, np.ones(values.width), start, stop):
        products += block @ block.T
        sums += block @ np.ones(block.shape[1])
    return sums, products


def merge_scatters(first: Scatter, second: Scatter) -> Scatter:
    if not (first.nobs and second.nobs):
        return first if first.nobs else second
    count, gap = first.nobs + second.nobs, second.means - first.means
    with np.errstate(over="ignore", invalid="ignore"):
        products = np.outer(gap, gap * (first.nobs * second.nobs / count))
        products += first.products
        products += second.products
    return Scatter(count, first.means + gap * (second.nobs / count), products)
