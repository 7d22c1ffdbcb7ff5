"""The elastic net with more columns in than there are rows: Newton's method on its dual.

The Hessian is ZZ'. Given u, the change in the fitted values, each coefficient follows by
soft-thresholding. What is left is a smooth convex function of u that is quadratic between the
points where a column comes or goes, so a full step that changes no sign is exact.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from betahat.runtime.arrays import Floats
from betahat.runtime.threads import check_cancelled

_MOST_STEPS = 200
_MOST_HALVINGS = 40
_ROUNDING = 1e-13


class _Dual(NamedTuple):
    change: Floats
    slopes: Floats
    coefficients: Floats


class LowRankQuadratic:
    """Every column with a lasso must have a ridge. Those with neither are projected out."""

    exact = True

    def __init__(self, root: Floats, lasso: Floats, ridge: Floats) -> None:
        self.free, self.held = np.flatnonzero(ridge == 0), np.flatnonzero(ridge > 0)
        # The penalised columns are rescaled so that each has a ridge of one.
        self.units = np.sqrt(ridge[self.held])
        self.lasso, self.root = lasso[self.held] / self.units, root[self.held]
        self.root /= self.units[:, None]
        lengths = np.linalg.norm(root[self.free], axis=1)[:, None] + 1e-300
        inverse = np.linalg.pinv(root[self.free] / lengths, rcond=1e-7) / lengths.T
        self.free_inverse, self.regression = inverse.T @ inverse, self.root @ inverse
        self.root -= self.regression @ root[self.free]
        self._members = np.zeros(len(self.held), dtype=np.bool_)
        self._kernel = np.zeros((root.shape[1],) * 2)

    def solve(
        self, coefficients: Floats, slopes: Floats, lambdas: Floats, tolerance: float, chained: bool
    ) -> bool:
        # Along a path, the fitted values change much as they did for the lambda before.
        change = np.zeros(self.root.shape[1])
        for row, lam in enumerate(lambdas):
            if chained and row:
                coefficients[row], slopes[row] = coefficients[row - 1], slopes[row - 1]
            start, free_slopes = coefficients[row, self.held] * self.units, slopes[row, self.free]
            held_slopes = slopes[row, self.held] / self.units - self.regression @ free_slopes
            best = self._minimum(start, held_slopes, lam, tolerance, change * chained)
            if best is None:
                return False
            step = best - start
            change = step @ self.root
            coefficients[row, self.free] += self.free_inverse @ free_slopes - step @ self.regression
            coefficients[row, self.held] = best / self.units
            slopes[row, self.held] = (held_slopes - self.root @ change) * self.units
            slopes[row, self.free] = 0
        return True

    def _minimum(
        self, start: Floats, slopes: Floats, lam: float, tolerance: float, guess: Floats
    ) -> Floats | None:
        fitted, bounds = start @ self.root, lam * self.lasso

        def at(change: Floats, slopes: Floats) -> _Dual:
            return _Dual(change, slopes, (slopes - slopes.clip(-bounds, bounds)) / lam)

        def value(point: _Dual) -> float:
            total = point.change + fitted
            return float(total @ total + lam * point.coefficients @ point.coefficients)

        point = at(guess, slopes - self.root @ guess)
        for _ in range(_MOST_STEPS):
            check_cancelled()
            gap = point.coefficients @ self.root - fitted - point.change
            # This is the duality gap, which bounds what is left to gain.
            if gap @ gap <= tolerance:
                return point.coefficients
            step = self._newton(point.coefficients, lam, gap)
            bent, before, ceiling = self.root @ step, point, value(point) * (1 + _ROUNDING)
            point = at(before.change + step, before.slopes - bent)
            if np.array_equal(np.sign(point.coefficients), np.sign(before.coefficients)):
                return point.coefficients
            for share in 0.5 ** np.arange(1, _MOST_HALVINGS):
                if value(point) <= ceiling:
                    break
                point = at(before.change + share * step, before.slopes - share * bent)
        return None

    def _newton(self, coefficients: Floats, lam: float, gap: Floats) -> Floats:
        """The rows' products over the columns that are in are updated as those come and go."""
        members = coefficients != 0
        joining, leaving = self.root[members & ~self._members], self.root[self._members & ~members]
        self._kernel += np.vstack([joining, -leaving]).T @ np.vstack([joining, leaving])
        self._members, system = members, self._kernel.copy()
        system.flat[:: len(system) + 1] += lam
        factor = linalg.cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
        return lam * np.asarray(linalg.cho_solve(factor, gap, check_finite=False))
