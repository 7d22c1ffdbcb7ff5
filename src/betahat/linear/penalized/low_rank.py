"""The elastic net with more columns in than there are rows: Newton's method on its dual.

The Hessian is ZZ'. Given u, the change in the fitted values, each coefficient follows by
soft-thresholding. What is left is a smooth convex function of u that is quadratic between the
points where a column comes or goes, so a full step that changes no sign is exact.
"""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.linalg import lapack
from betahat.runtime.threads import check_cancelled

_MOST_STEPS = 200
_MOST_HALVINGS = 40
_ROUNDING = 1e-13


class _Dual(NamedTuple):
    """A change in the fitted values, and the slopes that it leaves."""

    change: Floats
    slopes: Floats

    def moved(self, by: "_Dual", share: float) -> "_Dual":
        return _Dual(self.change + share * by.change, self.slopes + share * by.slopes)


def _extrapolated(solved: list[_Dual]) -> _Dual:
    """The next point of a path, by a polynomial through its last few, the latest first."""
    weights = np.array([[1], [2, -1], [3, -3, 1]][len(solved) - 1], dtype=np.float64)
    return _Dual(*(weights @ np.array(part) for part in zip(*solved, strict=True)))


class LowRankQuadratic:
    """Every column with a lasso must have a ridge. Those with neither are projected out."""

    exact = True

    def __init__(self, root: Floats, lasso: Floats, ridge: Floats) -> None:
        self.free, self.held = np.flatnonzero(ridge == 0), np.flatnonzero(ridge > 0)
        # The penalised columns are rescaled so that each has a ridge of one.
        self.units = np.sqrt(ridge[self.held])
        self.lasso, self.root = lasso[self.held] / self.units, root.take(self.held, axis=0)
        self.root *= 1 / self.units[:, None]
        lengths = np.linalg.norm(root[self.free], axis=1)[:, None] + 1e-300
        inverse = np.linalg.pinv(root[self.free] / lengths, rcond=1e-7) / lengths.T
        self.free_inverse, self.regression = inverse.T @ inverse, self.root @ inverse
        self.root -= np.dot(self.regression, root[self.free])
        self._members = np.zeros(len(self.held), dtype=np.bool_)
        self._kernel = np.zeros((root.shape[1],) * 2)

    def solve(
        self, coefficients: Floats, slopes: Floats, lambdas: Floats, tolerance: float, chained: bool
    ) -> bool:
        starts, free_slopes = coefficients[:, self.held] * self.units, slopes[:, self.free]
        held_slopes = slopes[:, self.held] / self.units - free_slopes @ self.regression.T
        fitted, best = starts @ self.root, np.empty_like(starts)
        unchanged = np.zeros(self.root.shape[1])
        solved = [_Dual(unchanged, held_slopes[0].copy())]
        for row, lam in enumerate(lambdas):
            guess = _extrapolated(solved) if chained else _Dual(unchanged, held_slopes[row])
            found = self._minimum(guess, fitted[row], lam, tolerance)
            if found is None:
                return False
            solved = [found, *solved[:2]]
            best[row], held_slopes[row] = self._coefficients(found, lam), found.slopes
        steps = best - starts
        coefficients[:, self.free] += free_slopes @ self.free_inverse - steps @ self.regression
        coefficients[:, self.held] = best / self.units
        slopes[:, self.held] = held_slopes * self.units
        slopes[:, self.free] = 0
        return True

    def _coefficients(self, point: _Dual, lam: float) -> Floats:
        return np.copysign(np.maximum(np.abs(point.slopes) / lam - self.lasso, 0), point.slopes)

    def _minimum(self, point: _Dual, fitted: Floats, lam: float, tolerance: float) -> _Dual | None:
        def value(point: _Dual, coefficients: Floats) -> float:
            total = point.change + fitted
            return float(total @ total + lam * (coefficients @ coefficients))

        coefficients = self._coefficients(point, lam)
        for _ in range(_MOST_STEPS):
            check_cancelled()
            gap = coefficients @ self.root - fitted - point.change
            # This is the duality gap, which bounds what is left to gain.
            if gap @ gap <= tolerance:
                return point
            change = self._newton(coefficients != 0, lam, gap)
            start, step = point, _Dual(change, self.root @ -change)
            signs, ceiling = np.sign(coefficients), value(point, coefficients) * (1 + _ROUNDING)
            for halvings in range(_MOST_HALVINGS):
                point = start.moved(step, 0.5**halvings)
                coefficients = self._coefficients(point, lam)
                if not halvings and np.array_equal(np.sign(coefficients), signs):
                    return point
                if value(point, coefficients) <= ceiling:
                    break
        return None

    def _newton(self, members: Bools, lam: float, gap: Floats) -> Floats:
        """The rows' products over the columns that are in are updated as those come and go."""
        changed = np.flatnonzero(members != self._members)
        columns, signs = self.root[changed], np.where(members[changed], 1.0, -1.0)
        self._kernel += (columns.T * signs) @ columns
        self._members, system = members, self._kernel.copy()
        system.flat[:: len(system) + 1] += lam
        _, solution, failed = lapack.dposv(system.T, gap, lower=True, overwrite_a=True)
        # A step down the gradient still helps, if rounding has hidden the ridge.
        return gap if failed else lam * solution
