"""Regression quantiles of many rows, and their density (Koenker 2005, chapters 3 and 6).

A sample's fit tells on which side of the solution most rows lie. Those are merged into two, and the
guess is checked afterwards, so the result is exact (Portnoy and Koenker 1997).
"""

from typing import Literal, TypeAlias

import numpy as np
from scipy import special

from betahat.formula.frame import Frame
from betahat.linear.quantile.simplex import Vertex, minimise, through
from betahat.regression.least_squares import response_less_offset, solve, zero_response
from betahat.regression.rows import Batch, Rows
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import DataError
from betahat.runtime.limits import require_room

DensityMethod: TypeAlias = Literal["nid", "kernel"]

_ALIASING_TOLERANCE = 1e-7
# The sample is every eleventh row, a period that tables seldom have.
_SAMPLE_STEP = 11
# The rows within this many of the sample fit's standard errors stay apart.
_BAND_ERRORS = 3.0
# Tied rows stall the simplex method, so a basis is chosen with y jittered by this share.
_JITTER = 1e-9
_ROUNDING = 1e-13


class QuantileProblem:
    """The weighted rows, with the design made orthonormal and the response centred."""

    def __init__(self, frame: Frame) -> None:
        self.rows, (weights, y) = Rows.of(frame), response_less_offset(Batch.of(frame))
        self.solution = solve(self.rows, zero_response, _ALIASING_TOLERANCE)
        kept = self.solution.kept
        if not len(kept):
            raise DataError("The model has no intercept and no column other than zeros.")
        require_room(frame.height, len(kept))
        to_columns = self.solution.orthonormalising()
        self.x = frame.design.shifted(self.rows.shift).times(to_columns).T
        # Turns coefficients of `x` into those of the design itself.
        self.to_columns = self.rows.unshift(to_columns)
        sample = np.sort(y[:: len(y) // 256 + 1])
        self.centre = sample[len(sample) // 2] if frame.blueprint.intercept else 0.0
        self.y = y - self.centre
        if weights is not None:
            self.x, self.y = self.x * weights, self.y * weights
        self.lengths = np.sqrt(np.einsum("ij,ij->j", self.x, self.x))
        self._flat_slope = _ROUNDING * float(self.lengths.sum()) / len(kept) ** 0.5
        sizes = np.abs(self.y)
        typical = np.sort(sizes[:: len(y) // 256 + 1])
        self.scale = float(typical[len(typical) // 2] or sizes.mean() or 1.0)
        noise = np.random.default_rng(0).random(len(y))
        self._jittered = self.y + _JITTER * noise * (sizes + self.scale)

    def fit(self, quantile: float) -> Floats:
        """Coefficients of `x`."""
        return through(self.x, self.y, self._vertex(quantile, 1))[1]

    def coefficients(self, fitted: Floats) -> Floats:
        """For the design itself."""
        coefficients = self.to_columns @ fitted
        coefficients[0] += self.centre
        return coefficients

    def _vertex(self, quantile: float, step: int) -> Vertex:
        """For every `step`-th row."""
        x, y = np.ascontiguousarray(self.x[:, ::step]), np.ascontiguousarray(self._jittered[::step])
        width, height = x.shape
        error = np.sqrt(quantile * (1 - quantile) * width * _SAMPLE_STEP / height)
        band = int(2 * _BAND_ERRORS * error * height) + 20 * width
        if 2 * band > height:
            return minimise(x, y, quantile, np.zeros(width), self._flat_slope)
        start = self._vertex(quantile, step * _SAMPLE_STEP).coefficients
        residuals = y - start @ x
        with np.errstate(divide="ignore", invalid="ignore"):
            distances = np.abs(residuals) / self.lengths[::step]
        is_near = np.zeros(height, np.bool_)
        while 2 * band <= height:
            is_near |= distances <= np.partition(distances, band)[band]
            for _ in range(4):
                sides = np.where(is_near, 0.0, np.where(residuals < 0, -1.0, 1.0))
                vertex = self._merged(x, y, quantile, start, sides)
                is_wrong: Bools = sides * (y - vertex.coefficients @ x) < -_ROUNDING * self.scale
                if not is_wrong.any() and vertex.basis.max() < height:
                    return vertex
                if np.count_nonzero(is_wrong) > band / 2:
                    break
                is_near |= is_wrong
            band *= 2
        return minimise(x, y, quantile, start, self._flat_slope)

    def _merged(
        self, x: Floats, y: Floats, quantile: float, start: Floats, sides: Floats
    ) -> Vertex:
        """With the rows of each side but zero as their sum. Those two are numbered past the end."""
        near, far = np.flatnonzero(sides == 0), np.array([sides < 0, sides > 0], np.float64)
        fewer = np.hstack([x.take(near, axis=1), x @ far.T]), np.append(y[near], far @ y)
        coefficients, basis = minimise(*fewer, quantile, start, self._flat_slope)
        return Vertex(coefficients, np.append(near, [len(y), len(y), -1])[basis])

    def densities(self, quantile: float, method: DensityMethod) -> Floats:
        """Of each row's response at its quantile."""
        half_width = _bandwidth(quantile, len(self.y))
        low, high = quantile - half_width, quantile + half_width
        if method == "nid":
            # Hendricks and Koenker (1992). Where the two quantiles meet or cross, a row has no say.
            spreads = (self.fit(high) - self.fit(low)) @ self.x
            return 2 * half_width / np.where(spreads > _JITTER * self.scale, spreads, np.inf)
        # Powell (1991).
        residuals = self.y - self.fit(quantile) @ self.x
        spread = min(residuals.std(ddof=1), np.ptp(np.quantile(residuals, [0.25, 0.75])) / 1.34)
        spread = spread if spread > _JITTER * self.scale else residuals.std(ddof=1) or np.inf
        width = spread * (special.ndtri(high) - special.ndtri(low))
        return _normal_density(residuals / width) / width


def _bandwidth(quantile: float, rows: int) -> float:
    """Hall and Sheather's (1988) for 95% intervals, halved until it stays within zero and one."""
    z = special.ndtri(quantile)
    shape = 1.5 * _normal_density(z) ** 2 / (2 * z**2 + 1)
    width = float((special.ndtri(0.975) ** 2 * shape / rows) ** (1 / 3))
    while width > min(quantile, 1 - quantile):
        width /= 2
    return width


def _normal_density(z: Floats) -> Floats:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def check_loss(residuals: Floats, quantile: float | Floats) -> Floats:
    return residuals * (quantile - (residuals < 0))
