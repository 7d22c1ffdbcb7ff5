"""Principal axes (Pearson 1901; Hotelling 1933): from X'X if the table is tall, from XX' if it is
wide.

An eigenvalue of a cross-product matrix is only accurate relative to the largest. So the eigenvalues
are trusted only when the matrix is well conditioned, and otherwise a factor of it goes through an
SVD.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from betahat.numerics.column_kernels import load_block
from betahat.numerics.columns import NumericColumns
from betahat.numerics.lanczos import leading_pairs
from betahat.numerics.moments import ColumnMoments, column_moments, divisors
from betahat.numerics.scatter import Reduce, Scatter, scatter
from betahat.runtime import limits
from betahat.runtime.arrays import Floats, aligned
from betahat.runtime.errors import DataError, OptionError, counted
from betahat.runtime.folding import folded
from betahat.runtime.linalg import linalg
from betahat.runtime.threads import parallel_map, row_ranges

# Above this share of the largest, an eigenvalue has about ten good digits.
_LEAST_EIGENVALUE_RATIO = 1e-6
# Past this ratio of the columns' norms, an ordinary SVD loses the small singular values.
_GRADED = 1e4
_TIED = 1e-12
# Among more axes than this, and this many for each one kept, only those kept are found.
_MANY_AXES = 500
_AXES_PER_KEPT = 50
_TASK_VALUES = 400_000


@dataclass(frozen=True)
class PCARequest:
    names: Sequence[str]
    scaled: bool
    components: int | float | None
    ddof: int
    # In a fold, chance may leave a column constant, or too few rows.
    lenient: bool = False

    def deviations(self, found: ColumnMoments) -> Floats:
        deviations = found.deviations(self.names, self.scaled, self.ddof, self.lenient)
        if not deviations.any():
            raise DataError("Every column is constant, so there is no variance to analyse.")
        return deviations

    def few(self, axes: int) -> int | None:
        """How many to find, if they are so few among these axes that the others are not found."""
        count = self.components
        is_few = isinstance(count, int) and axes > _MANY_AXES and count * _AXES_PER_KEPT <= axes
        return int(count or 0) if is_few else None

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
    # The sum of squares along each axis that was found, and the direction of each that is kept.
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


def principal_axes(values: NumericColumns, sums: Scatter | None, request: PCARequest) -> Axes:
    """Of a table in memory, whose `sums` may be known already."""
    require_gram_room(min(values.height, values.width))
    if values.width >= values.height:
        return _wide_axes(_Standardized(values, request), request)
    return tall_axes(sums or scatter(values.reduce), values.reduce, request)


def tall_axes(sums: Scatter, over_rows: Reduce, request: PCARequest) -> Axes:
    """From the cross products of the columns. `over_rows` is for nearly dependent ones."""
    deviations = request.deviations(sums.moments)
    scale = divisors(deviations, request.scaled)
    squares, vectors = _eigen(sums.over(scale), request.few(min(sums.nobs, len(scale))))
    if not _is_well_conditioned(squares):
        unit = divisors(deviations, True)
        factor = _accurate_factor(sums, unit, over_rows) * (deviations / scale)
        _, singular, vectors = _svd(factor, deviations / scale)
        squares = singular**2
    squares = squares[: sums.nobs - 1]
    loadings = np.array(vectors[:, : request.kept(squares)], order="C")
    _orient(loadings)
    return Axes(sums.nobs, sums.means, deviations, squares, loadings)


def _accurate_factor(sums: Scatter, unit: Floats, over_rows: Reduce) -> Floats:
    """An F with F'F = Z'Z for the standardized rows Z, as good as a QR factor of them."""
    squares, vectors = _eigen(sums.over(unit))
    if _is_well_conditioned(squares):
        return (vectors * np.sqrt(squares)).T
    # Along the approximate axes the columns are nearly orthogonal, so their products lose nothing.
    products = over_rows(partial(_rotated_products, sums.means, unit, vectors), np.add)
    lengths = divisors(np.sqrt(products.diagonal()), True)
    squares, rotation = _eigen(products / np.outer(lengths, lengths))
    return ((rotation * np.sqrt(squares)).T * lengths) @ vectors.T


def _rotated_products(
    center: Floats, scale: Floats, rotation: Floats, values: NumericColumns, start: int, stop: int
) -> Floats:
    products = np.zeros(rotation.shape)
    for _, block in values.blocks(center, scale, start, stop):
        rotated = rotation.T @ block
        products += rotated @ rotated.T
    return products


class _Standardized:
    """A table as the matrix Z of its (x - center) / scale, made a few columns at a time."""

    def __init__(self, values: NumericColumns, request: PCARequest) -> None:
        found = column_moments(values)
        self.values, self.center, self.deviations = values, found.means, request.deviations(found)
        self.scale = divisors(self.deviations, request.scaled)
        self._reading = values.reader(self.center, self.scale)
        # Enough columns to a part that its products are worth their own matrix.
        size = max(_TASK_VALUES // values.height, min(values.height // 2, values.width // 8))
        self._parts = row_ranges(values.width, size)

    def _blocks(self, part: tuple[int, int], size: int) -> Iterator[tuple[slice, Floats]]:
        """Ranges of at most `size` columns, and their values. The array is reused."""
        room = aligned(min(size, part[1] - part[0]), self.values.height, zeroed=False)
        for start in range(*part, size):
            block = room[: part[1] - start]
            load_block(self._reading, start, 0, self.values.height, block)
            yield slice(start, start + len(block)), block

    def products(self) -> Floats:
        """ZZ'."""

        def of_part(part: tuple[int, int]) -> Floats:
            size = max(_TASK_VALUES // self.values.height, self.values.height // 2)
            return reduce(iadd, (block.T @ block for _, block in self._blocks(part, size)))

        return folded(of_part, self._parts, iadd)

    def axes(self, squares: Floats, vectors: Floats, kept: int) -> Axes:
        """From the eigenvalues and eigenvectors of ZZ'."""
        weights = vectors[:, :kept] / np.sqrt(squares[:kept])
        loadings = np.empty((self.values.width, kept))

        def fill(part: tuple[int, int]) -> None:
            for columns, block in self._blocks(part, max(kept, _TASK_VALUES // len(weights))):
                np.matmul(block, weights, loadings[columns])

        parallel_map(fill, self._parts)
        return self.oriented(squares, vectors, loadings)

    def oriented(self, squares: Floats, vectors: Floats, loadings: Floats) -> Axes:
        kept = loadings.shape[1]
        scores = np.ascontiguousarray(
            vectors[:, :kept] * np.sqrt(squares[:kept]) * _orient(loadings)
        )
        return Axes(len(scores), self.center, self.deviations, squares, loadings, scores)


def _wide_axes(table: _Standardized, request: PCARequest) -> Axes:
    """From the cross products of the rows, for a table with at least as many columns."""
    height = table.values.height
    squares, vectors = _eigen(table.products(), request.few(height))
    # Centring takes one dimension.
    squares = squares[: height - 1]
    if _is_well_conditioned(squares):
        return table.axes(squares, vectors, request.kept(squares))
    whole = table.values.standardized(table.center, table.scale)
    directions, singular, vectors = _svd(whole, table.deviations / table.scale)
    squares = singular[:-1] ** 2
    loadings = np.array(directions[:, : request.kept(squares)], order="C")
    return table.oriented(squares, vectors, loadings)


def _eigen(products: Floats, few: int | None = None) -> tuple[Floats, Floats]:
    """Eigenvalues, largest first and none below zero, and vectors: all, or the first `few`."""
    found = leading_pairs(products, few, len(products) * 2 // 3) if few else None
    if found and _is_well_conditioned(found[0]):
        return found
    values, vectors = np.linalg.eigh(products)
    return np.maximum(values[::-1], 0), np.ascontiguousarray(vectors[:, ::-1])


def _is_well_conditioned(squares: Floats) -> bool:
    return bool(squares[-1] > _LEAST_EIGENVALUE_RATIO * squares[0])


def _svd(matrix: Floats, lengths: Floats) -> tuple[Floats, Floats, Floats]:
    """U, the singular values and V, of a matrix that is not wide. `lengths` are the variables'."""
    if lengths.max() < _GRADED * lengths[lengths > 0].min():
        left, singular, right = np.linalg.svd(matrix, full_matrices=False)
        return left, singular, right.T
    # The Jacobi SVD of Drmač and Veselić (2008), whose accuracy does not depend on scaling.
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
