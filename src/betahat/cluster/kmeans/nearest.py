"""The nearest centre to each point. Bounds from float32 products nearly always settle it, and exact
distances settle the rest."""

from typing import Any, NamedTuple

import numpy as np

from betahat.numerics.column_kernels import ColumnReader, fetch_panel, load_block
from betahat.numerics.columns import NumericColumns
from betahat.numerics.distances import TILE_ROWS, squared_distance, tile_products
from betahat.numerics.lower_bounds import rounding_margin, screen_rows
from betahat.runtime.arrays import Array, Floats, Ints, aligned
from betahat.runtime.intrinsics import integer
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, SINGLES, filled, greater, lesser, load, store, where
from betahat.runtime.threads import parallel_map

# Squares that float32 holds with room to spare.
_LEAST_SQUARE, _MOST_SQUARE = 1e-30, 1e30


class CenterScreen(NamedTuple):
    """The centres, and one thread's room to compare a panel of points with them."""

    centers: Floats
    # From `screen_rows`: the rows times -2, and the norms padded to whole tiles.
    rows: Array
    norms: Array
    margin: float
    panel: Array
    # For each point: its nearest centre, a bound from above on the squared distance to that, and
    # one from below on those to the others.
    found: Array

    @classmethod
    def of(cls, centers: Floats) -> "CenterScreen":
        width = centers.shape[1]
        rows, norms = screen_rows(centers, np.zeros(width), np.ones(width), -2.0)
        norms = np.append(norms, np.full(TILE_ROWS, np.inf, np.float32))
        panel = aligned(1, width, SINGLES, dtype=np.float32)
        found = np.empty((3, SINGLES), np.float32)
        return cls(centers, rows, norms, rounding_margin(width), panel, found)


@helper
def screen_panel(screen: CenterScreen) -> None:
    """Fill in `found` for the points of `panel`."""
    rows, norms, panel, margin = screen.rows, screen.norms, screen.panel, screen.margin
    zeros = squares = filled(np.float32(0))
    for column in range(rows.shape[1]):
        squares = squares + load(panel, (0, column, 0)) * load(panel, (0, column, 0))
    ranks = zeros, zeros + np.inf, zeros + np.inf
    for first in range(0, len(rows), TILE_ROWS):
        a, b, c, d = tile_products(rows, first, panel, 0, rows.shape[1], zeros)
        ranks = _ranked(_ranked(ranks, a, norms, first), b, norms, first + 1)
        ranks = _ranked(_ranked(ranks, c, norms, first + 2), d, norms, first + 3)
    nearest, least, second = ranks
    # The shortfall is as in `Screen`, and |centre|² is at most 2 |point|² + 2 distance².
    above = (least + squares * (1 + 6 * margin)) * (1 + 8 * margin) + _LEAST_SQUARE
    store(screen.found, (0, 0), nearest)
    store(screen.found, (1, 0), where(squares < _MOST_SQUARE, above, np.inf))
    store(screen.found, (2, 0), lesser(second + squares * (1 - margin), _MOST_SQUARE))


@helper
def _ranked(ranks: Any, products: Any, norms: Array, center: int) -> Any:
    nearest, least, second = ranks
    bounds = lesser(products + norms[np.uint64(center)], np.inf)
    nearest = where(bounds < least, center, nearest)
    return nearest, lesser(bounds, least), lesser(greater(bounds, least), second)


@helper
def nearest_center(screen: CenterScreen, place: int, points: Floats, row: Any) -> Any:
    """One column of `found`, whose point is `points[row]`; -1 if it is at no finite distance."""
    found = screen.found
    if found[1, place] < found[2, place]:
        return integer(found[0, place]), np.float64(found[1, place]), np.float64(found[2, place])
    nearest, least, second = integer(-1), np.inf, np.inf
    for center in range(len(screen.centers)):
        distance = squared_distance(points, row, screen.centers, center)
        second = min(second, max(least, distance))
        if distance < least:
            nearest, least = center, distance
    return nearest, least, second


def nearest_centers(values: NumericColumns, center: Floats, scale: Floats, centers: Floats) -> Ints:
    """For each row, once it is standardized; -1 if its distances are not finite."""
    labels, reader = np.empty(values.height, dtype=np.int64), values.reader(center, scale)

    def label(part: tuple[int, int]) -> None:
        screen = CenterScreen.of(np.array(centers, order="C"))
        block = aligned(values.width, SINGLES)
        _label_rows(reader, screen, part[0], block, labels[slice(*part)])

    parallel_map(label, values.row_ranges(centers.size))
    return labels


@kernel(allocates=False)
def _label_rows(
    reader: ColumnReader, screen: CenterScreen, start: int, block: Floats, out: Ints
) -> None:
    for first in range(0, len(out), SINGLES):
        taken = min(SINGLES, len(out) - first)
        load_block(reader, integer(0), start + first, taken, block)
        for column in range(len(block)):
            fetch_panel(reader, column, start + first + 2 * SINGLES)
            fetch_panel(reader, column, start + first + 2 * SINGLES + DOUBLES)
            for place in range(SINGLES):
                screen.panel[0, column, place] = block[column, place]
        screen_panel(screen)
        for place in range(taken):
            out[np.uint64(first + place)] = nearest_center(screen, place, block.T, place)[0]
