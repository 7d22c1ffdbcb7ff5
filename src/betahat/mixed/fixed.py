"""The fixed effects' model matrix, with orthonormal columns so that no unit matters."""

from collections.abc import Iterator

import numpy as np

from betahat.formula.frame import Frame
from betahat.regression.least_squares import LeastSquares
from betahat.regression.rows import Rows
from betahat.runtime.arrays import Floats
from betahat.runtime.limits import require_room

ALIASING_TOLERANCE = 1e-7


class FixedDesign:
    """X R⁻¹ times `length`, for the R of a least squares solution, without aliased columns.

    `rescaling` times coefficients of these columns gives those of the formula's.
    """

    def __init__(self, rows: Rows, solution: LeastSquares, length: float = 1.0) -> None:
        self.kept, self._shift = solution.kept, rows.shift
        self._inverse = length * solution.orthonormalising()
        self.rescaling, self.null_direction = rows.unshift(self._inverse), solution.null_direction

    def columns(self, frame: Frame) -> Floats:
        """A row for each column."""
        require_room(frame.height, len(self.kept))
        vectors = np.empty((len(self.kept), frame.height))
        for rows, block in frame.design.shifted(self._shift).dense_blocks():
            np.matmul(self._inverse.T, block, out=vectors[:, rows])
        return vectors

    def with_residuals(
        self, frame: Frame, y: Floats, fitted: Floats
    ) -> Iterator[tuple[slice, Floats]]:
        """Ranges of rows, each with its columns and then `y` less their product with `fitted`."""
        for rows, block in frame.design.shifted(self._shift).dense_blocks():
            vectors = np.empty((len(self.kept) + 1, block.shape[1]))
            np.matmul(self._inverse.T, block, out=vectors[:-1])
            np.subtract(y[rows], fitted @ vectors[:-1], out=vectors[-1])
            yield rows, vectors

    def covariance(self, matrices: Floats) -> Floats:
        """Of the kept coefficients of the formula, from one or several of these columns'."""
        return self.rescaling[self.kept] @ matrices @ self.rescaling[self.kept].T
