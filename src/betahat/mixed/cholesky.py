"""The Cholesky factor of the identity plus a sparse matrix whose pattern is known beforehand.

Nested factors leave it sparse throughout. Crossed ones fill its last columns, which go to LAPACK.
"""

import numpy as np

from betahat.mixed import cholesky_kernels as kernels
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.limits import require_room
from betahat.runtime.linalg import lapack

# What a sparse multiplication costs, and a call of LAPACK, in dense multiplications.
_SPARSE_COST, _CALL_COST = 10, 50_000


class Pattern:
    """Of the factor, for entries at these places of the lower triangle, the whole diagonal among
    them. Places may repeat."""

    def __init__(self, rows: Ints, columns: Ints, size: int) -> None:
        first, following = np.full(size, -1), np.empty(len(rows), np.int64)
        kernels.link_by_row(rows, first, following)
        self.positions = np.empty(len(rows), np.uint32)

        def trace(ends: Ints, length: int) -> np.ndarray:
            tree, found = np.full((2, size), -1), np.empty(length, np.uint32)
            kernels.trace_fill(columns, first, following, tree, ends, found, self.positions)
            return found

        counts = np.zeros(size + 1, np.int64)
        trace(counts[1:], 0)
        self.sparse = sparse = _sparse_columns(counts)
        self.dense = dense = size - sparse
        starts = counts[: sparse + 1].cumsum()
        require_room(dense, dense)
        require_room(starts[-1], 1)
        self.starts, self.rows = starts.astype(np.uint32), trace(starts[:-1].copy(), starts[-1])
        self.diagonal = starts[:-1]
        if dense:
            late = np.flatnonzero(columns >= sparse)
            origins = starts[-1] + (columns[late] - sparse) * dense - sparse
            self.positions[late] = origins + rows[late]
            self.diagonal = np.append(starts[:-1], starts[-1] + np.arange(dense) * (dense + 1))

    def zeros(self) -> tuple[Floats, Floats]:
        """Room for a factor, and a view of its dense corner."""
        values = np.zeros(len(self.rows) + self.dense**2)
        return values, values[len(self.rows) :].reshape(self.dense, self.dense).T


def _sparse_columns(counts: Ints) -> int:
    """How many leading columns to keep sparse, for the least work. `counts` begins with a zero."""
    left = np.arange(len(counts) - 1.0, -1, -1)
    costs = _SPARSE_COST * (counts * counts).cumsum() + left * left * left / 3
    costs[-1] -= _CALL_COST
    return int(costs.argmin())


class Cholesky:
    """L, with LL' = I + the entries. Its `log_determinant` is NaN unless that is positive definite.

    Right sides are the rows of an array, and are overwritten.
    """

    def __init__(self, pattern: Pattern, entries: Floats) -> None:
        self.pattern, (self.values, self.corner) = pattern, pattern.zeros()
        self.values[pattern.diagonal] = 1
        kernels.eliminate(
            pattern.starts, pattern.rows, pattern.dense, pattern.positions, entries, self.values
        )
        failed = pattern.dense and lapack.dpotrf(self.corner, lower=1, clean=0, overwrite_a=1)[1]
        logs = np.log(self.values[pattern.diagonal])
        logs[: pattern.sparse] *= -1
        self.log_determinant = np.nan if failed else 2 * float(logs.sum())

    def forward(self, vectors: Floats) -> Floats:
        """L⁻¹v."""
        kernels.solve_forward(self.pattern.starts, self.pattern.rows, self.values, vectors)
        self._solve_corner(vectors, transposed=False)
        return vectors

    def backward(self, vectors: Floats) -> Floats:
        """L⁻ᵀv."""
        self._solve_corner(vectors, transposed=True)
        kernels.solve_backward(self.pattern.starts, self.pattern.rows, self.values, vectors)
        return vectors

    def solve(self, vector: Floats) -> Floats:
        return self.backward(self.forward(vector[None].copy()))[0]

    def _solve_corner(self, vectors: Floats, transposed: bool) -> None:
        if self.pattern.dense and len(vectors):
            ends = vectors[:, self.pattern.sparse :]
            ends[:] = lapack.dtrtrs(self.corner, ends.T, lower=1, trans=transposed)[0].T

    def selected_inverse(self) -> Floats:
        """(LL')⁻¹ at the places of the entries."""
        pattern, (inverse, corner) = self.pattern, self.pattern.zeros()
        if pattern.dense:
            corner[:] = self.corner
            lapack.dpotri(corner, lower=1, overwrite_c=1)
        kernels.invert_on_pattern(pattern.starts, pattern.rows, pattern.dense, self.values, inverse)
        return inverse.take(pattern.positions)
