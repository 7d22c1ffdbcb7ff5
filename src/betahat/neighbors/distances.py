"""Squared Euclidean distances: exact ones, and a fast lower bound that rules most pairs out.

Exact distances are sums of squared differences, so a large offset costs them no digits.

Work on many pairs goes by tiles: `TILE_ROWS` rows against one *panel*, which is as many points as
a vector has lanes, stored by column.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, SINGLES, filled, load

TILE_ROWS = 4
_CACHE_LINE = 64


@helper(reorder=True)
def squared_distance(
    left: Floats, i: int, right: Floats, j: int, scale: Floats | None = None
) -> float:
    """Between `left[i]` and `right[j]`, with each column's difference times its `scale`."""
    total = 0.0
    for column in range(left.shape[1]):
        difference = left[np.uint64(i), column] - right[np.uint64(j), column]
        if scale is not None:
            difference *= scale[column]
        total += difference * difference
    return total


@kernel(allocates=False)
def squared_distances_to(point: Floats, columns: Floats, start: int, out: Floats) -> None:
    """From a point to `len(out)` points from `start` on, which are stored by column.

    Every step is rounded as R rounds it, so that distances tie exactly where R's do.
    """
    for place in range(len(out)):
        out[place] = 0.0
    for column in range(len(point)):
        values, own = columns[column, start:], point[column]
        for place in range(len(out)):
            difference = values[place] - own
            out[place] += difference * difference


@helper
def run_distances(
    rows: Floats, i: int, columns: Floats, start: int, scale: Floats | None = None
) -> Any:
    """Lanes of distances from `rows[i]` to points stored by column, from `start` on.

    `columns` needs room for a whole vector past its last point.
    """
    total = filled(0.0)
    for column in range(len(columns)):
        difference = load(columns, (column, start)) - rows[np.uint64(i), column]
        if scale is not None:
            difference = difference * scale[column]
        total = total + difference * difference
    return total


@helper
def tile_rows(first: int, count: int) -> tuple[Any, Any, Any, Any]:
    """The rows of the tile that starts at `first`. Past the end, the last row stands in."""
    last = count - 1
    return (
        np.uint64(first),
        np.uint64(min(first + 1, last)),
        np.uint64(min(first + 2, last)),
        np.uint64(min(first + 3, last)),
    )


@helper
def tile_distances(rows: Floats, first: int, panels: Floats, panel: int) -> Any:
    """For each row of a tile, lanes of its exact distances to a panel's points."""
    i, j, k, m = tile_rows(first, len(rows))
    a = b = c = d = filled(0.0)
    for column in range(rows.shape[1]):
        points = load(panels, (panel, column, 0))
        to_a, to_b = points - rows[i, column], points - rows[j, column]
        to_c, to_d = points - rows[k, column], points - rows[m, column]
        a, b, c, d = a + to_a * to_a, b + to_b * to_b, c + to_c * to_c, d + to_d * to_d
    return a, b, c, d


@helper
def tile_products(
    rows: Array, first: int, panels: Array, panel: int, width: int, start: Any
) -> Any:
    """For each row of a tile, `start` plus its products with a panel, over `width` columns."""
    i, j, k, m = tile_rows(first, len(rows))
    a = b = c = d = start
    for column in range(width):
        points = load(panels, (panel, column, 0))
        a, b = a + points * rows[i, column], b + points * rows[j, column]
        c, d = c + points * rows[k, column], d + points * rows[m, column]
    return a, b, c, d


def aligned(shape: tuple[int, ...], dtype: type[np.generic] = np.float64) -> Array:
    """An empty array that starts on a cache line, so that no load of lanes straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _CACHE_LINE, dtype=np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _CACHE_LINE)


def frozen(array: Array) -> Array:
    """A read-only view. A fit's arrays are read-only, and kernels compile once for each kind."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def in_panels(points: Floats, order: Ints) -> Floats:
    """`points[order]` as panels. Zeros fill the last one up."""
    panels = aligned((-(-len(order) // DOUBLES), points.shape[1], DOUBLES))
    _transpose(frozen(points), order, panels)
    return panels


@kernel(allocates=False)
def _transpose(points: Floats, order: Ints, panels: Floats) -> None:
    for panel in range(len(panels)):
        for place in range(DOUBLES):
            position = panel * DOUBLES + place
            for column in range(points.shape[1]):
                value = points[np.uint64(order[position]), column] if position < len(order) else 0.0
                panels[panel, column, place] = value


class Screen(NamedTuple):
    """Points in float32, for lower bounds on distances at the price of a matrix product.

    With `rows, norms = screen_rows(queries, ...)`, made with the same centre and scale,

        screen_tile(screen, rows, i, panel)[0] + norms[i]

    is at most the exact distance from query i to each of the panel's points, and falls short of it
    by at most `2 * rounding_margin(width) * (|query|² + |point|²)`. That holds in the coordinates
    `(x - center) * scale`, so centre on the data, and scale them to within 1e-15 and 1e15.
    """

    panels: Array
    # Each point's squared length, less its share of the margin. Infinite past the last point.
    norms: Array


def rounding_margin(width: int) -> float:
    """Twice the unit roundoff of float32 for each term of the sum, and for rounding the inputs."""
    return (width + 8) * 2.0**-23


# Covers products that underflow.
_LEAST_MARGIN = 1e-36


def screen_points(points: Floats, center: Floats, scale: Floats) -> Screen:
    count = -(-len(points) // SINGLES)
    panels = aligned((count, points.shape[1], SINGLES), np.float32)
    norms = np.full(count * SINGLES, np.inf, dtype=np.float32)
    panels[-1:] = 0
    margin = rounding_margin(points.shape[1])
    _round(frozen(points), frozen(center), frozen(scale), -2.0, margin, panels, norms)
    return Screen(panels, norms)


def screen_rows(queries: Floats, center: Floats, scale: Floats) -> tuple[Array, Array]:
    """Queries in float32, and their squared lengths less their share of the margin."""
    rows = np.empty((*queries.shape, 1), dtype=np.float32)
    norms = np.empty(len(queries), dtype=np.float32)
    margin = rounding_margin(queries.shape[1])
    _round(frozen(queries), frozen(center), frozen(scale), 1.0, margin, rows, norms)
    return rows.reshape(queries.shape), norms


@kernel(allocates=False)
def _round(
    points: Floats,
    center: Floats,
    scale: Floats,
    factor: float,
    margin: float,
    panels: Array,
    norms: Array,
) -> None:
    width = np.uint64(panels.shape[2])
    for row in range(len(points)):
        panel, place, norm = np.uint64(row) // width, np.uint64(row) % width, 0.0
        for column in range(points.shape[1]):
            value = (points[row, column] - center[column]) * scale[column]
            panels[panel, column, place] = factor * value
            norm += value * value
        norms[row] = norm * (1 - margin) - _LEAST_MARGIN


@helper
def screen_tile(screen: Screen, rows: Array, first: int, panel: int) -> Any:
    """For each row of a tile, lanes of its lower bounds, less its own norm; see `Screen`."""
    norms = load(screen.norms, panel * SINGLES)
    return tile_products(rows, first, screen.panels, panel, rows.shape[1], norms)
