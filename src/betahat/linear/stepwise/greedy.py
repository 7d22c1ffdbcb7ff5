"""Forward selection of columns by least squares: a Cholesky factor that chooses its own pivots."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.formula.frame import Frame
from betahat.linear.algebra.columns import Columns
from betahat.linear.algebra.least_squares import plain_problem
from betahat.linear.algebra.moments import Moments, require_finite, response_centre
from betahat.linear.algebra.rows import Batch, Rows, row_weights
from betahat.linear.algebra.triangular import invert_upper
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import kernel
from betahat.runtime.progress import progress
from betahat.runtime.threads import row_ranges

# If less than this share of a column's sum of squares is left, that may be only rounding.
_LEAST_LEFT = 1e-11
_TIE = 1e-9
# Few enough to make one block.
_PART_ROWS = 128


class Selection(NamedTuple):
    # In the order of entry, after any intercept.
    columns: Ints
    # For the design itself: a row before any column is chosen, and one after each.
    coefficients: Floats
    rss: Floats


class Products(NamedTuple):
    """Weighted cross products of the shifted columns, with the response as the last."""

    shift: Floats
    squares: Floats
    row: Callable[[int], Floats]

    @classmethod
    def stored(cls, moments: Moments) -> "Products":
        return cls(moments.shift, moments.products.diagonal(), moments.products.__getitem__)

    @classmethod
    def less_rows(cls, whole: Moments, frame: Frame, test: Ints) -> "Products | None":
        """Their part is taken from a row when that is asked for. None if that would not do."""
        if 2 * len(test) >= len(whole.sums):
            return None
        batch = Batch.of(frame)
        roots, held = np.sqrt(row_weights(batch)[test]), _dense_rows(batch, test)
        held -= whole.shift[:, None]
        held *= roots
        lost = np.vecdot(held, held)
        squares = whole.squares_less(frame, float(roots @ roots), held @ roots, lost)
        if squares is None:
            return None
        return cls(whole.shift, squares, lambda at: whole.products[at] - held @ held[at])

    @classmethod
    def on_demand(cls, rows: Rows) -> "Products":
        """For more columns than a square matrix can hold: each row takes a pass."""
        columns, centre = Columns(rows.layout), response_centre(rows)
        (squares,) = rows.total(partial(_squares, columns, centre))
        require_finite(squares)
        return cls(
            np.append(rows.shift, centre),
            squares,
            lambda column: rows.total(partial(_row, columns, centre, column))[0],
        )


def _dense_rows(batch: Batch, chosen: Ints) -> Floats:
    """The columns, and last the response, at these ascending rows."""
    columns = Columns(batch.design.layout)
    values = np.empty((columns.count + 1, len(chosen)))
    for start, stop in row_ranges(len(batch.y), _PART_ROWS):
        own = slice(*chosen.searchsorted([start, stop]))
        ((_, block),) = columns.blocks(batch.design.rows(start, stop))
        values[:-1, own] = block.take(chosen[own] - start, axis=1)
    values[-1] = plain_problem(batch)[1][chosen]
    return values


def _squares(columns: Columns, centre: float, batch: Batch) -> tuple[Floats]:
    weights, response = row_weights(batch), plain_problem(batch)[1] - centre
    with np.errstate(over="ignore"):
        sums = columns.cross(batch.design, weights[None], squared=True)
        return (np.append(sums, weights @ response**2),)


def _row(columns: Columns, centre: float, column: int, batch: Batch) -> tuple[Floats]:
    values = response = plain_problem(batch)[1] - centre
    if column < columns.count:
        values = Columns(columns.layout, np.array([column])).times(batch.design, np.ones((1, 1)))[0]
    weighted = batch.weighted(values)
    return (np.append(columns.cross(batch.design, weighted[None]), weighted @ response),)


def select(products: Products, intercept: bool, most: int) -> Selection:
    """Add the column that lowers the residual sum of squares most, until none can."""
    width = len(products.squares) - 1
    state = _Unexplained(
        products.squares.copy(), _LEAST_LEFT * products.squares, products.row(width).copy()
    )
    factor = np.empty((min(most + intercept, width), width + 1))
    chosen: list[int] = []
    rss = [] if intercept else [state.overlaps[-1]]
    with progress("Selecting", len(factor)) as advance:
        for size, row in enumerate(factor):
            column = 0 if intercept and not size else _best(state, row)
            if column < 0:
                break
            np.subtract(products.row(column), factor[:size, column] @ factor[:size], out=row)
            _take_out(state, column, row)
            chosen.append(column)
            rss.append(max(state.overlaps[-1], 0.0))
            advance(1)
    factor = factor[: len(chosen)]
    effects = invert_upper(np.triu(factor[:, chosen])) * factor[:, -1]
    coefficients = np.vstack([np.zeros((1 - intercept, len(chosen))), effects.cumsum(axis=1).T])
    if intercept:
        coefficients[:, 0] += products.shift[-1] - coefficients @ products.shift[chosen]
    return Selection(np.array(chosen, dtype=np.int64), coefficients, np.array(rss))


class _Unexplained(NamedTuple):
    """What the chosen columns leave of each column and, last, of the response."""

    squares: Floats
    floors: Floats
    # Products with the residuals.
    overlaps: Floats


@kernel(allocates=False)
def _best(state: _Unexplained, gains: Floats) -> int:
    """The column that gains most, the first of any that tie, or -1. `gains` is room to work in."""
    most = 0.0
    for column in range(len(gains) - 1):
        left = state.squares[column]
        usable = left > state.floors[column]
        gains[column] = state.overlaps[column] ** 2 / left if usable else 0.0
    for column in range(len(gains) - 1):
        most = max(most, gains[column])
    if most > 1e-3 * state.floors[-1]:
        for column in range(len(gains) - 1):
            if gains[column] >= most * (1 - _TIE):
                return column
    return -1


@kernel(allocates=False)
def _take_out(state: _Unexplained, column: int, row: Floats) -> None:
    """`row` holds the products of what is left of the column, and becomes the factor's next."""
    scale = 1 / np.sqrt(state.squares[column])
    effect = scale * row[-1]
    for other in range(len(row)):
        row[other] *= scale
        state.squares[other] -= row[other] * row[other]
        state.overlaps[other] -= effect * row[other]
    state.squares[column] = 0
