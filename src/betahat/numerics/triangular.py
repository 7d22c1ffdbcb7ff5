"""Cholesky and QR factors that take the columns in order and skip any that the earlier ones span,
which is how R finds aliased columns (Golub and Van Loan 2013, chapters 4 and 5)."""

from functools import partial

import numpy as np

from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.kernel import kernel
from betahat.runtime.seeds import generator
from betahat.runtime.threads import check_cancelled, parallel_map, row_ranges

_PANEL = 96
_TASK_COLUMNS = 512
_SUBSTITUTION_ROWS = 64
_INVERSE_COLUMNS = 256
_PROBES = 32


def ordered_cholesky(gram: Floats, least_pivots: Floats) -> tuple[Floats, Ints]:
    """The rows of R, across all of the Gram matrix's columns, and the columns that they belong to.

    A column is skipped if its pivot is not above its bound. Further columns are only updated.
    """
    count = len(least_pivots)
    factor = np.zeros((count, len(gram)))
    is_kept = np.zeros(count, dtype=np.bool_)
    for start in range(0, count, _PANEL):
        check_cancelled()
        rows = slice(start, min(start + _PANEL, count))
        panel = gram[rows, start:].copy()
        if start:
            parts = row_ranges(len(gram) - start, _TASK_COLUMNS)
            parallel_map(partial(_subtract_products, factor[:start, start:], panel), parts)
        _factor_panel(panel, least_pivots[rows], is_kept[rows])
        factor[rows, start:] = panel
    kept = np.flatnonzero(is_kept)
    return factor if len(kept) == count else factor[kept], kept


def _subtract_products(above: Floats, panel: Floats, part: tuple[int, int]) -> None:
    panel[:, slice(*part)] -= above[:, : len(panel)].T @ above[:, slice(*part)]


@kernel(reorder=True)
def _factor_panel(panel: Floats, least_pivots: Floats, is_kept: Bools) -> None:
    for row in range(len(panel)):
        tail = panel[row, row:]
        for above in range(row):
            multiple, source = panel[above, row], panel[above, row:]
            panel[row, above] = 0.0
            for column in range(len(tail)):
                tail[column] -= multiple * source[column]
        is_kept[row] = tail[0] > least_pivots[row]
        scale = 1 / np.sqrt(tail[0]) if is_kept[row] else 0.0
        for column in range(len(tail)):
            tail[column] *= scale


def qr_triangle(matrix: Floats) -> Floats:
    """The R of a QR factorisation without pivoting. It may overwrite the matrix."""
    from betahat.runtime.linalg import lapack  # Slow to import, and most fits need no QR.

    if 0 in matrix.shape:
        return matrix[:0]
    packed = lapack.dgeqrt(min(32, *matrix.shape), matrix, overwrite_a=True)[0]
    return np.triu(packed[: matrix.shape[1]])


def skip_aliased(factor: Floats, least_norms: Floats) -> tuple[Floats, Ints]:
    """Like `ordered_cholesky`, from a QR factor: the bounds are on what is left of each column."""
    by_column = np.array(factor.T, order="C")
    is_kept = np.zeros(len(least_norms), dtype=np.bool_)
    _retriangulate(by_column, least_norms, is_kept)
    kept = np.flatnonzero(is_kept)
    return by_column.T[: len(kept)], kept


@kernel(reorder=True)
def _retriangulate(columns: Floats, least_norms: Floats, is_kept: Bools) -> None:
    """Each skipped column leaves a step below the diagonal, which one short reflection removes."""
    rank = 0
    for current in range(len(least_norms)):
        stop = min(current + 1, columns.shape[1])
        remainder = columns[current, rank:stop]
        squares = 0.0
        for value in remainder:
            squares += value * value
        norm = np.sqrt(squares)
        is_kept[current] = norm > least_norms[current]
        if is_kept[current] and len(remainder) > 1:
            diagonal = -norm if remainder[0] > 0 else norm
            remainder[0] -= diagonal
            for later in range(current + 1, len(columns)):
                _reflect(remainder, 1 / (diagonal * remainder[0]), columns[later, rank:stop])
            remainder[0] = diagonal
        for row in range(is_kept[current], len(remainder)):
            remainder[row] = 0.0
        rank += is_kept[current]


@kernel(reorder=True, inline=True)
def _reflect(direction: Floats, scale: float, target: Floats) -> None:
    overlap = 0.0
    for row in range(len(direction)):
        overlap += direction[row] * target[row]
    for row in range(len(direction)):
        target[row] += scale * overlap * direction[row]


def solve_upper(r: Floats, values: Floats, *, transposed: bool = False) -> Floats:
    """R⁻¹v, or R⁻ᵀv."""
    result = np.array(values, dtype=np.float64, order="C")
    lines = result if result.ndim == 2 else result[:, None]
    blocks = row_ranges(len(r), _SUBSTITUTION_ROWS)
    matrix = r.T if transposed else r
    for start, stop in blocks if transposed else reversed(blocks):
        own, solved = slice(start, stop), slice(0, start) if transposed else slice(stop, len(r))
        if solved.start < solved.stop:
            lines[own] -= matrix[own, solved] @ lines[solved]
        _substitute(matrix[own, own].copy(), transposed, lines[own])
    return result


@kernel(allocates=False)
def _substitute(matrix: Floats, is_lower: bool, lines: Floats) -> None:
    size = len(matrix)
    for step in range(size):
        row = step if is_lower else size - 1 - step
        known = lines[row]
        for column in range(len(known)):
            known[column] /= matrix[row, row]
        for other in range(row + 1 if is_lower else 0, size if is_lower else row):
            multiple, target = matrix[other, row], lines[other]
            for column in range(len(known)):
                target[column] -= multiple * known[column]


def invert_upper(r: Floats) -> Floats:
    if len(r) <= _INVERSE_COLUMNS:
        return solve_upper(r, np.eye(len(r)))
    inverse = np.zeros(r.shape)

    def fill(columns: tuple[int, int]) -> None:
        start, stop = columns
        inverse[:stop, start:stop] = solve_upper(
            r[:stop, :stop], np.eye(stop, stop - start, -start)
        )

    # The costliest first.
    parallel_map(fill, reversed(row_ranges(len(r), _INVERSE_COLUMNS)))
    return inverse


def combined_length(multiples: Floats, r: Floats) -> float:
    """One plus the lengths of these multiples of R's columns: a scale for their sum's rounding."""
    return 1 + float(np.abs(multiples) @ np.linalg.norm(r, axis=0))


def inflation(r: Floats, squares: Floats) -> Floats:
    """The diagonal of (R'R)⁻¹ times `squares`. For a large R, an estimate within a few times."""
    if len(r) <= 8 * _PROBES:
        return np.square(invert_upper(r)).sum(axis=1) * squares
    probes = generator(0, "inflation").standard_normal((len(r), _PROBES))
    return np.square(solve_upper(r, probes)).mean(axis=1) * squares
