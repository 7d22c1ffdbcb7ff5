"""The fixed effects' model matrix, with orthonormal columns so that no unit matters."""

import numpy as np

from betahat.formula.frame import Frame
from betahat.numerics.triangular import invert_upper
from betahat.regression.least_squares import LeastSquares
from betahat.regression.rows import Rows
from betahat.runtime.arrays import Floats

ALIASING_TOLERANCE = 1e-7


class FixedDesign:
    """X R⁻¹ times `length`, for the R of a least squares solution, without aliased columns.

    `rescaling` times coefficients of these columns gives those of the formula's.
    """

    def __init__(self, rows: Rows, solution: LeastSquares, length: float = 1.0) -> None:
        self.kept, self._shift = solution.kept, rows.shift
        self._inverse = np.zeros((rows.layout.width, len(self.kept)))
        self._inverse[self.kept] = length * invert_upper(solution.factor.in_order)
        self.rescaling = rows.unshift(self._inverse)
        direction = solution.null_direction
        self.null_direction = None if direction is None else rows.unshift(direction)

    def columns(self, frame: Frame) -> Floats:
        """A line for each column."""
        return self._inverse.T @ frame.design.shifted(self._shift).to_array().T

    def covariance(self, matrices: Floats) -> Floats:
        """Of the kept coefficients of the formula, from one or several of these columns'."""
        return self.rescaling[self.kept] @ matrices @ self.rescaling[self.kept].T
