"""The QR factor of a design that is ill conditioned in only a few columns, without dummy columns.

The Gram matrix serves for the strong columns, those with a large pivot. What those leave of each
weak one is too small for it to hold, so that is computed from the rows.
"""

from functools import partial

import numpy as np

from betahat.numerics.triangular import inflation, ordered_cholesky, qr_triangle, solve_upper
from betahat.regression.rows import Batch, Rows, WeightedResponse
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.threads import check_cancelled, row_ranges

# Past this variance inflation, a Cholesky factor has fewer than about ten good digits.
MOST_INFLATION = 1e6
_WEAK_PIVOT = 1e-4
_MOST_TRIES = 4
# A remainder is clean if less than this share of its length still lies along the strong columns.
_LEAST_OVERLAP = 1e-6
_BLOCK_VALUES = 1 << 18


def partial_qr_factor(rows: Rows, problem: WeightedResponse, gram: Floats) -> Floats | None:
    """Triangular, with the response as its last column. None if too many columns are weak."""
    if (found := _strong_columns(gram)) is None:
        return None
    top, strong = found
    r = top.take(strong, axis=1)
    weak = np.setdiff1d(np.append(np.flatnonzero(gram.diagonal()), len(gram) - 1), strong)
    directions = np.zeros((len(gram), len(weak)))
    directions[weak, np.arange(len(weak))] = 1
    for _ in range(2):
        directions[strong] = -solve_upper(r, top[:, weak])
        cross, bottom = rows.reduce(partial(_remainders, problem, directions), _merge)
        overlap = solve_upper(r, cross[strong], transposed=True)
        top[:, weak] = overlap - r @ directions[strong]
        if (np.linalg.norm(overlap, axis=0) <= _LEAST_OVERLAP * np.abs(bottom.diagonal())).all():
            break
    factor = np.zeros((len(strong) + len(weak), len(gram)), order="F")
    factor[: len(strong)], factor[len(strong) :, weak] = top, bottom
    return qr_triangle(factor)


def _strong_columns(gram: Floats) -> tuple[Floats, Ints] | None:
    """Their rows of the factor, and which they are."""
    squares = gram.diagonal()[:-1]
    bounds = _WEAK_PIVOT * squares
    for _ in range(_MOST_TRIES):
        top, strong = ordered_cholesky(gram, bounds)
        if 2 * len(strong) <= np.count_nonzero(squares):
            return None
        inflated = inflation(top.take(strong, axis=1), squares[strong])
        if inflated.max() < MOST_INFLATION:
            return top, strong
        # No pivot shows a weakness that many columns share, as with a rare first level.
        bounds[strong[inflated.argmax()]] = np.inf
    return None


def _remainders(
    problem: WeightedResponse, directions: Floats, batch: Batch
) -> tuple[Floats, Floats]:
    """For Z, the design and response times the directions: X'WZ, and the factor of Z'WZ."""
    (weights, response), count = problem(batch), directions.shape[1]
    sums = np.zeros((batch.design.width, count)), np.zeros((count, count))
    for start, stop in row_ranges(len(response), max(4 * count, _BLOCK_VALUES // count)):
        check_cancelled()
        design = batch.design.rows(start, stop)
        left = design.times(directions[:-1])
        left[:, -1] += response[start:stop]
        scale = 1.0 if weights is None else np.sqrt(weights[start:stop, None])
        left *= scale
        sums = _merge(sums, (design.cross(left * scale), left))
    return sums


def _merge(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    return first[0] + second[0], qr_triangle(np.vstack([first[1], second[1]]))
