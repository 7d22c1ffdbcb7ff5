"""Principal axes: from sums over blocks of rows if the table is tall, of columns if it is wide.

An eigenvalue of a cross-product matrix is only as good as rounding beside the largest. So one is
trusted only when the spectrum is narrow, and otherwise a factor of it goes through an SVD.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from betahat.runtime import limits
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, OptionError, counted
from betahat.runtime.folding import folded
from betahat.runtime.linalg import linalg
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.unsupervised.columns import divisors, spreads
from betahat.unsupervised.scatter import Scatter
from betahat.unsupervised.values import Values

# Applies `measure(values, start, stop)` to all the rows, and folds the results with `combine`.
Reduce: TypeAlias = Callable[[Callable[[Values, int, int], Any], Callable[[Any, Any], Any]], Any]

# Above this share of the largest, an eigenvalue has about ten good digits.
_NARROW = 1e-6
# Past this ratio of the columns' lengths, an ordinary SVD blurs the short ones.
_GRADED = 1e4
_TIED = 1e-12
# With this many axes to each one kept, it pays to find only those.
_FEW_AXES = 16
_REFLECTOR_BLOCK = 32
_TASK_VALUES = 400_000


@dataclass(frozen=True)
class Request:
    names: Sequence[str]
    scaled: bool
    components: int | float | None
    ddof: int
    # In a fold, chance may leave a column constant, or too few rows.
    lenient: bool = False

    def spreads(self, means: Floats, squares: Floats, count: int) -> Floats:
        must_vary = self.scaled and not self.lenient
        deviations = spreads(means, squares, count - self.ddof, self.names, must_vary=must_vary)
        if not deviations.any():
            raise DataError("Every column is constant, so there is no variance to analyse.")
        return deviations

    def kept(self, squares: Floats) -> int:
        """How many axes to keep, given the sum of squares along each."""
        if isinstance(self.components, float):
            reached = np.cumsum(squares) >= (self.components - _TIED) * squares.sum()
            return int(np.argmax(reached)) + 1
        if self.components is not None and self.components > len(squares) and not self.lenient:
            raise OptionError(
                f"components is {self.components:,}, but these data have only "
                f"{counted(len(squares), 'component')}: no more than their columns, and fewer "
                "than their rows."
            )
        return min(self.components or len(squares), len(squares))


class Axes(NamedTuple):
    nobs: int
    center: Floats
    deviations: Floats
    # The sum of squares along every axis, and the direction of each that is kept.
    squares: Floats
    loadings: Floats
    # Where the method gives them for nothing.
    scores: Floats | None = None


def require_gram_room(size: int) -> None:
    if size > limits.GRAM_COLUMNS:
        raise DataError(
            f"This needs a matrix of {size:,} by {size:,}, past the limit of "
            f"{limits.GRAM_COLUMNS:,}. Use fewer columns."
        )


def tall_axes(sums: Scatter, reduce: Reduce, request: Request) -> Axes:
    """From the cross products of the columns. `reduce` is for nearly dependent ones."""
    deviations = request.spreads(sums.means, sums.products.diagonal(), sums.nobs)
    scale = divisors(deviations, request.scaled)
    squares, vectors = _eigen(sums.products / np.outer(scale, scale), request)
    if not _is_narrow(squares):
        unit = divisors(deviations, True)
        factor = _accurate_factor(sums, unit, reduce) * (deviations / scale)
        _, singular, vectors = _svd(factor, deviations / scale)
        squares = singular**2
    squares = squares[: sums.nobs - 1]
    loadings = np.array(vectors[:, : request.kept(squares)], order="C")
    _orient(loadings)
    return Axes(sums.nobs, sums.means, deviations, squares, loadings)


def _accurate_factor(sums: Scatter, unit: Floats, reduce: Reduce) -> Floats:
    """An F with F'F = Z'Z for the standardized rows Z, as good as a QR factor of them."""
    squares, vectors = _eigen(sums.products / np.outer(unit, unit))
    if _is_narrow(squares):
        return (vectors * np.sqrt(squares)).T
    # Along the rough axes the columns are nearly orthogonal, so their products lose nothing.
    products = reduce(partial(_turned_products, sums.means, unit, vectors), np.add)
    lengths = divisors(np.sqrt(products.diagonal()), True)
    squares, turn = _eigen(products / np.outer(lengths, lengths))
    return ((turn * np.sqrt(squares)).T * lengths) @ vectors.T


def _turned_products(
    center: Floats, scale: Floats, turn: Floats, values: Values, start: int, stop: int
) -> Floats:
    products = np.zeros(turn.shape)
    for _, block in values.blocks(center, scale, start, stop):
        turned = turn.T @ block
        products += turned @ turned.T
    return products


def wide_axes(values: Values, request: Request) -> Axes:
    """From the cross products of the rows, for a table with at least as many columns."""
    center, column_squares = values.moments()
    deviations = request.spreads(center, column_squares, values.height)
    scale = divisors(deviations, request.scaled)
    # Enough columns to a part that its products are worth their own matrix.
    parts = row_ranges(values.width, max(_TASK_VALUES // values.height, values.height // 2))

    def standardized(part: tuple[int, int]) -> Floats:
        return values.columns(*part).standardized(center[slice(*part)], scale[slice(*part)])

    def products(part: tuple[int, int]) -> Floats:
        block = standardized(part)
        return block.T @ block

    squares, vectors = _eigen(folded(products, parts, np.add), request)
    # Centring takes one dimension.
    squares = squares[:-1]
    if _is_narrow(squares):
        kept = request.kept(squares)
        weights = vectors[:, :kept] / np.sqrt(squares[:kept])
        loadings = np.empty((values.width, kept))
        parallel_map(lambda p: np.matmul(standardized(p), weights, loadings[slice(*p)]), parts)
    else:
        directions, singular, vectors = _svd(standardized((0, values.width)), deviations / scale)
        squares = singular[:-1] ** 2
        kept = request.kept(squares)
        loadings = np.array(directions[:, :kept], order="C")
    scores = vectors[:, :kept] * (np.sqrt(squares[:kept]) * _orient(loadings))
    return Axes(values.height, center, deviations, squares, loadings, np.ascontiguousarray(scores))


def _eigen(products: Floats, request: Request | None = None) -> tuple[Floats, Floats]:
    """Every eigenvalue, largest first and none below zero, and at least the vectors requested."""
    count = request.components if request else None
    if isinstance(count, int) and count * _FEW_AXES <= len(products):
        values, vectors = _with_last_vectors(products, count)
    else:
        values, vectors = np.linalg.eigh(products)
    return np.maximum(values[::-1], 0), np.ascontiguousarray(vectors[:, ::-1])


def _with_last_vectors(products: Floats, count: int) -> tuple[Floats, Floats]:
    """One tridiagonal form gives all of the eigenvalues cheaply, and each vector on its own."""
    size, lapack = len(products), linalg.lapack
    # Near one, so that the squares which bisection takes neither overflow nor vanish.
    unit = 2.0 ** np.frexp(products.diagonal().max())[1]
    reflectors, diagonal, beside, factors, _ = lapack.dsytrd(
        products.T / unit, lower=True, lwork=_REFLECTOR_BLOCK * size, overwrite_a=True
    )
    values = linalg.eigvalsh_tridiagonal(diagonal, beside, lapack_driver="sterf")
    last = size - count, size - 1
    vectors = linalg.eigh_tridiagonal(diagonal, beside, select="i", select_range=last)[1]
    room = _REFLECTOR_BLOCK * size
    vectors[1:] = lapack.dormqr("L", "N", reflectors[1:, :-1], factors, vectors[1:], room)[0]
    return values * unit, vectors


def _is_narrow(squares: Floats) -> bool:
    return bool(squares[-1] > _NARROW * squares[0])


def _svd(matrix: Floats, lengths: Floats) -> tuple[Floats, Floats, Floats]:
    """U, the singular values and V, of a matrix that is not wide. `lengths` are the variables'."""
    if lengths.max() < _GRADED * lengths[lengths > 0].min():
        left, singular, right = np.linalg.svd(matrix, full_matrices=False)
        return left, singular, right.T
    # Jacobi's method, with rows and columns pivoted: scaling either costs it no digits.
    singular, left, right, work, _, info = linalg.lapack.dgejsv(matrix, joba=2, jobr=0, jobp=0)
    if info:
        raise DataError("The principal axes did not converge. Rescale the columns.")
    return left, singular * (work[0] / work[1]), right


def _orient(loadings: Floats) -> Floats:
    """Make each axis's largest loading positive, and return the signs that did it."""
    parts = [slice(*part) for part in row_ranges(len(loadings), _TASK_VALUES // loadings.shape[1])]
    ranges = parallel_map(lambda rows: (loadings[rows].min(0), loadings[rows].max(0)), parts)
    lowest, highest = np.min(ranges, axis=0)[0], np.max(ranges, axis=0)[1]
    signs = np.where(highest < -lowest, -1.0, 1.0)
    # Rounding must not choose between equals, as with any two scaled columns: the first wins.
    for axis in np.flatnonzero(np.abs(highest + lowest) < _TIED):
        sizes = np.abs(loadings[:, axis])
        first = np.argmax(sizes > sizes.max() - _TIED)
        signs[axis] = np.sign(loadings[first, axis])
        loadings[first, axis] = signs[axis] * sizes.max()
    parallel_map(lambda rows: np.multiply(loadings[rows], signs, out=loadings[rows]), parts)
    return signs
