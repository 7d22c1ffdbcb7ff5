"""Forward selection of columns by least squares: a Cholesky factor that chooses its own pivots."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.formula.blocks import Blocks
from betahat.formula.frame import Frame
from betahat.numerics.triangular import invert_upper, ordered_cholesky
from betahat.regression.cross_products import (
    CrossProducts,
    SquaredErrors,
    error_combinations,
    require_finite,
    response_centre,
)
from betahat.regression.least_squares import response_less_offset
from betahat.regression.rows import Batch, Rows, row_weights
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import kernel
from betahat.runtime.progress import progress

# If less than this share of a column's sum of squares is left, that may be only rounding.
_LEAST_LEFT = 1e-11
# The share of the response's sum of squares that rounding leaves of an exact fit.
ROUNDING = 1e-14
_TIE = 1e-9


class ForwardPath(NamedTuple):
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
    def stored(cls, cross_products: CrossProducts) -> "Products":
        return cls(
            cross_products.shift,
            cross_products.products.diagonal(),
            cross_products.products.__getitem__,
        )

    @classmethod
    def less_rows(
        cls, whole: CrossProducts, frame: Frame, test: Ints
    ) -> "tuple[Products, SquaredErrors] | None":
        """Their part is taken from a row when that is asked for. None if that would not do.

        With the products comes a function that scores fits on the test rows.
        """
        if 2 * len(test) >= len(whole.sums):
            return None
        batch = Batch.of(frame)
        roots, is_held = np.sqrt(row_weights(batch)[test]), np.isin(np.arange(frame.height), test)
        blocks = batch.design.dense_blocks(None, response_less_offset(batch)[1])
        held = np.hstack([block.compress(is_held[rows], axis=1) for rows, block in blocks])
        held -= whole.shift[:, None]
        held *= roots
        lost = np.vecdot(held, held)
        squares = whole.squares_less(frame, float(roots @ roots), held @ roots, lost)
        if squares is None:
            return None
        products = cls(whole.shift, squares, lambda at: whole.products[at] - held @ held[at])
        return products, partial(_squared_errors, whole.shift, held)

    @classmethod
    def on_demand(cls, rows: Rows) -> "Products":
        """For more columns than a square matrix can hold: each row takes a pass."""
        centre = response_centre(rows)
        (squares,) = rows.total(partial(_squares, centre))
        require_finite(squares)
        return cls(
            np.append(rows.shift, centre),
            squares,
            lambda column: rows.total(partial(_row, centre, column))[0],
        )


def _squared_errors(shift: Floats, held: Floats, columns: Ints, coefficients: Floats) -> Floats:
    used, combinations = error_combinations(shift, columns, coefficients)
    errors = combinations @ held[used]
    return np.vecdot(errors, errors)


def _squares(centre: float, batch: Batch) -> tuple[Floats]:
    weights, response = row_weights(batch), response_less_offset(batch)[1] - centre
    with np.errstate(over="ignore"):
        sums = batch.design.cross(weights, squared=True)
        return (np.append(sums, weights @ response**2),)


def _row(centre: float, column: int, batch: Batch) -> tuple[Floats]:
    values = response = response_less_offset(batch)[1] - centre
    if column < batch.design.width:
        values = batch.design.select(Blocks(batch.design.layout, np.array([column]))).to_array()[
            :, 0
        ]
    weighted = batch.weighted(values)
    return (np.append(batch.design.cross(weighted), weighted @ response),)


def full_model(found: CrossProducts, nobs: int) -> tuple[int, float]:
    """The rank of all the columns, and their residual variance: NaN with no degrees of freedom."""
    squares = found.products.diagonal()
    factor, kept = ordered_cholesky(found.products, _LEAST_LEFT * squares[:-1])
    rss = max(float(squares[-1] - factor[:, -1] @ factor[:, -1]), ROUNDING * squares[-1])
    return len(kept), rss / (nobs - len(kept)) if nobs > len(kept) else np.nan


def select(products: Products, intercept: bool, most: int) -> ForwardPath:
    """Add the column that lowers the residual sum of squares most, until none can."""
    width = len(products.squares) - 1
    state = _Unexplained(
        products.squares.copy(), _LEAST_LEFT * products.squares, products.row(width).copy()
    )
    factor = np.empty((min(most + intercept, width), width + 1))
    chosen: list[int] = []
    rss = [] if intercept else [state.residual_products[-1]]
    with progress("Selecting", len(factor)) as advance:
        for size, row in enumerate(factor):
            column = 0 if intercept and not size else _best(state, row)
            if column < 0:
                break
            np.subtract(products.row(column), factor[:size, column] @ factor[:size], out=row)
            _take_out(state, column, row)
            chosen.append(column)
            rss.append(max(state.residual_products[-1], 0.0))
            advance(1)
    factor = factor[: len(chosen)]
    effects = invert_upper(np.triu(factor[:, chosen])) * factor[:, -1]
    coefficients = np.vstack([np.zeros((1 - intercept, len(chosen))), effects.cumsum(axis=1).T])
    if intercept:
        coefficients[:, 0] += products.shift[-1] - coefficients @ products.shift[chosen]
    return ForwardPath(np.array(chosen, dtype=np.int64), coefficients, np.array(rss))


class _Unexplained(NamedTuple):
    """What the chosen columns leave of each column and, last, of the response."""

    squares: Floats
    floors: Floats
    # Products with the residuals.
    residual_products: Floats


@kernel(allocates=False)
def _best(state: _Unexplained, gains: Floats) -> int:
    """The column that gains most, the first of any that tie, or -1. `gains` is room to work in."""
    most = 0.0
    for column in range(len(gains) - 1):
        left = state.squares[column]
        usable = left > state.floors[column]
        gains[column] = state.residual_products[column] ** 2 / left if usable else 0.0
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
        state.residual_products[other] -= effect * row[other]
    state.squares[column] = 0
