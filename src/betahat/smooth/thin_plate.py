"""Thin plate regression splines (Wood 2003): the leading eigenvectors of the full spline's radial
matrix, beside the polynomials that the penalty leaves alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from betahat.runtime.arrays import Floats, frozen
from betahat.runtime.records import Record, require
from betahat.runtime.seeds import generator
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.smooth.kernels import add_cubed_distances
from betahat.smooth.options import derivative_order, null_space_size
from betahat.smooth.splines import CubicSplines

# As in mgcv. Of more distinct points, only this many become knots.
MOST_KNOTS = 2000
_BLOCK_VALUES = 1 << 16
_EIGEN_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class ThinPlateSplines(Record, tag="gam.thin_plate_splines"):
    """Functions of several covariates."""

    # A row for each covariate.
    knots: Floats
    means: Floats
    spreads: Floats
    # A column for each function; a row for each knot and then for each monomial.
    weights: Floats

    @property
    def dimensions(self) -> int:
        return len(self.knots)

    @property
    def size(self) -> int:
        return int(self.weights.shape[1])

    def at(self, covariates: list[Floats]) -> Floats:
        """A row for each function."""
        points, count = np.array(covariates), self.knots.shape[1]
        out = self.weights[count:].T @ _monomials(points, self.means, self.spreads)

        def add_radial(part: tuple[int, int]) -> None:
            radial = _radial(points[:, slice(*part)], self.knots, self.spreads.max())
            out[:, slice(*part)] += (radial @ self.weights[:count]).T

        parallel_map(add_radial, row_ranges(points.shape[1], _BLOCK_VALUES // count + 1))
        return out

    def combined(self, weights: Floats) -> Self:
        """The functions that the columns of `weights` make of these."""
        return replace(self, weights=self.weights @ weights)

    def check(self) -> None:
        require(self.knots.ndim == self.weights.ndim == 2 and self.knots.size, "splines")
        require(self.means.shape == self.spreads.shape == (self.dimensions,), "splines")
        rows = self.knots.shape[1] + null_space_size(self.dimensions)
        require(len(self.weights) == rows, "splines")


def _monomials(points: Floats, means: Floats, spreads: Floats) -> Floats:
    """A row for each that the penalty leaves alone, the constant first."""
    standard, count = (points - means[:, None]) / spreads[:, None], len(points)
    degrees = range(derivative_order(count))
    factors = (each for d in degrees for each in combinations_with_replacement(range(count), d))
    return np.array([standard[list(each)].prod(axis=0) for each in factors])


def _radial(points: Floats, knots: Floats, unit: float) -> Floats:
    """The radial function of each point's distance to each knot, up to a constant factor."""
    from scipy.spatial.distance import cdist

    squares = cdist(points.T, knots.T, "sqeuclidean")
    if len(knots) % 2:
        return np.sqrt(squares) * squares / unit**3
    squares += np.finfo(np.float64).tiny
    radial = np.log(squares)
    radial *= squares
    radial /= unit**2
    return radial


def thin_plate_splines(
    distinct: Floats, means: Floats, spreads: Floats, size: int
) -> tuple[CubicSplines | ThinPlateSplines, Floats]:
    """The functions and their penalty. `distinct` has a row for each covariate."""
    if len(distinct) == 1:
        return _of_one_covariate(distinct[0], means, spreads, size)
    monomials = _monomials(distinct, means, spreads)
    radial = _radial(distinct, distinct, spreads.max())
    by_knot = _truncated(radial.dot, monomials, size)
    weights = np.zeros((len(by_knot) + len(monomials), size))
    weights[: len(by_knot), : by_knot.shape[1]] = by_knot / (radial @ by_knot).std(axis=0)
    weights[len(by_knot) :, by_knot.shape[1] :] = np.eye(len(monomials))
    own = weights[: len(by_knot)]
    penalty = own.T @ radial @ own
    return ThinPlateSplines(distinct, means, spreads, weights), penalty * np.sign(penalty.trace())


def _of_one_covariate(
    distinct: Floats, means: Floats, spreads: Floats, size: int
) -> tuple[CubicSplines, Floats]:
    """These are natural cubic splines, and their radial matrix need not be formed."""
    count = min(len(distinct), max(MOST_KNOTS, size))
    knots = distinct[((np.arange(count) + 0.5) * (len(distinct) / count)).astype(np.int64)]
    monomials = _monomials(knots[None], means, spreads)
    standard = frozen(monomials[1])

    def values_and_slopes(weights: Floats) -> Floats:
        sums = np.zeros((2, count))
        add_cubed_distances(standard, frozen(weights), sums[0], sums[1])
        return sums

    by_knot = _truncated(lambda weights: values_and_slopes(weights)[0], monomials, size)
    table, penalty = np.zeros((count, 2, size)), np.zeros((size, size))
    table[:, :, :-2] = np.array([values_and_slopes(weights) for weights in by_knot.T]).T
    table[:, 0, -2:], table[:, 1, -1] = monomials.T, 1
    table[:, 1] /= spreads[0]
    penalty[:-2, :-2] = by_knot.T @ table[:, 0, :-2]
    return CubicSplines(knots, table), penalty


def _truncated(radial_times: Callable[[Floats], Floats], monomials: Floats, size: int) -> Floats:
    """The mixtures of the `size` leading eigenvectors that are orthogonal to the monomials."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    count = monomials.shape[1]
    if count <= 3 * size:
        values, vectors = np.linalg.eigh(np.array([radial_times(unit) for unit in np.eye(count)]))
    else:
        operator = LinearOperator((count, count), radial_times, dtype=np.float64)
        start = generator(0, "thin plate").standard_normal(count)
        values, vectors = eigsh(operator, size, v0=start, tol=_EIGEN_TOLERANCE)
    leading = vectors[:, np.argsort(-np.abs(values))[:size]]
    return leading @ np.linalg.qr((monomials @ leading).T, "complete").Q[:, len(monomials) :]
