"""Cubic regression splines, their cyclic form (Wood 2017, "Generalized additive models", section
5.3) and P-splines (Eilers and Marx 1996)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from betahat.runtime.arrays import Floats, Ints, frozen
from betahat.runtime.records import Record, require
from betahat.smooth.kernels import find_intervals, hermite

_CELLS_PER_KNOT = 2
# A P-spline's knots reach this share of the range past the data, as mgcv's do.
_OVERHANG = 0.001


@dataclass(frozen=True, eq=False)
class CubicSplines(Record, tag="gam.cubic_splines"):
    """Functions of one covariate that are cubic between knots, and linear or periodic beyond."""

    knots: Floats
    # By knot, value or slope, and function.
    table: Floats
    is_cyclic: bool = False

    dimensions = 1

    @property
    def size(self) -> int:
        return int(self.table.shape[2])

    @cached_property
    def _guide(self) -> Ints:
        bounds = np.linspace(self.knots[0], self.knots[-1], _CELLS_PER_KNOT * len(self.knots))
        return frozen(np.searchsorted(self.knots[1:-1], bounds, side="right"))

    @cached_property
    def _by_function(self) -> Floats:
        return frozen(self.table.reshape(-1, self.size).T)

    def at(self, covariates: list[Floats]) -> Floats:
        """A row for each function."""
        (x,), first = covariates, self.knots[0]
        if self.is_cyclic:
            x = first + (x - first) % (self.knots[-1] - first)
        knots, x = frozen(self.knots), frozen(x)
        intervals, out = np.empty(len(x), dtype=np.int64), np.empty((self.size, len(x)))
        find_intervals(knots, self._guide, x, intervals)
        hermite(knots, self._by_function, x, intervals, out)
        return out

    def combined(self, weights: Floats) -> Self:
        """The functions that the columns of `weights` make of these."""
        table = self.table.reshape(-1, self.size) @ weights
        return replace(self, table=table.reshape(len(self.knots), 2, -1))

    def check(self) -> None:
        require(self.knots.ndim == 1 and len(self.knots) >= 2, "knots")
        require(np.isfinite(np.ptp(self.knots)) and (np.diff(self.knots) > 0).all(), "knots")
        require(self.table.ndim == 3 and self.table.shape[:2] == (len(self.knots), 2), "splines")


def cubic_regression_splines(
    distinct: Floats, size: int, is_cyclic: bool
) -> tuple[CubicSplines, Floats]:
    """Each function is one at its own knot and zero at the others. Returns the penalty too."""
    from scipy.interpolate import CubicSpline

    places = np.linspace(0, len(distinct) - 1, size)
    below = np.minimum(places.astype(np.int64), len(distinct) - 2)
    knots = distinct[below] + (places - below) * (distinct[below + 1] - distinct[below])
    values = np.eye(size - 1)[[*range(size - 1), 0]] if is_cyclic else np.eye(size)
    span = knots[-1] - knots[0]
    unit = (knots - knots[0]) / span
    spline = CubicSpline(unit, values, bc_type="periodic" if is_cyclic else "natural")
    # The second derivative is linear between knots, so its square has an exact integral.
    curvature, widths = spline(unit, 2), np.diff(unit)[:, None]
    mean, change = (curvature[1:] + curvature[:-1]) / 2, np.diff(curvature, axis=0)
    penalty = mean.T @ (widths * mean) + change.T @ (widths * change) / 12
    table = np.stack([values, spline(unit, 1) / span], axis=1)
    return CubicSplines(knots, table, is_cyclic), penalty


def p_splines(low: float, high: float, size: int) -> tuple[CubicSplines, Floats]:
    """Cubic B-splines on even knots, and a penalty on their coefficients' second differences."""
    overhang = _OVERHANG * (high - low)
    knots = np.linspace(low - overhang, high + overhang, size - 2)
    before, own, after = (np.eye(size - 2, size, offset) for offset in range(3))
    values, slopes = (before + 4 * own + after) / 6, (after - before) / (2 * (knots[1] - knots[0]))
    differences = before - 2 * own + after
    return CubicSplines(knots, np.stack([values, slopes], axis=1)), differences.T @ differences
