"""Transforms of a numeric column that learn from the training rows: scaling and bases."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.data.factor import Factor
from betahat.formula.training_rows import Observed
from betahat.formula.values import (
    Matrix,
    Memory,
    UnsuitableError,
    Value,
    flag,
    not_empty,
    numbers,
    scalar,
    whole,
)
from betahat.runtime.arrays import Floats
from betahat.runtime.limits import require_room


def scale(remember: Memory, x: Value, center: Any = True, scale: Any = True) -> Floats:
    values = numbers(x)

    def learn() -> list[float]:
        seen = remember.observed(values)
        middle = _given_or(center, "center", seen.mean, 0.0)
        squares = seen.squares + seen.count * np.square(seen.mean - middle)
        root_mean_square = np.sqrt(squares / max(seen.count - 1, 1))
        spread = _given_or(scale, "scale", float(root_mean_square), 1.0)
        if spread <= 1e-15 * abs(middle):
            raise UnsuitableError("its column is constant, so it cannot be scaled")
        return [middle, spread]

    middle, spread = remember(learn)
    return (values - middle) / spread


def _given_or(option: Any, name: str, learned: float, neutral: float) -> float:
    if isinstance(option, bool | Factor):
        return learned if flag(option, name) else neutral
    return scalar(option, name)


def poly(remember: Memory, x: Value, degree: Any = 1, *, raw: Any = False) -> Matrix:
    values, order = numbers(x), whole(degree, "degree")
    require_room(len(values), order + 2)
    if flag(raw, "raw"):
        return _numbered(values[:, None] ** np.arange(1, order + 1))
    recurrence = remember(lambda: polynomial_recurrence(remember.observed(values), order))
    return _numbered(orthogonal_polynomials(values, recurrence))


def polynomial_recurrence(seen: Observed, degree: int) -> list[list[float]]:
    """The shifts and norms of the three-term recurrence that is orthonormal over the values."""
    points, weights = seen.centered_points(degree)
    if not has_distinct(points, degree + 1):
        raise UnsuitableError("the degree must be less than the number of distinct values")
    shifts, norms = lanczos(points, weights, degree)
    return [[seen.mean, *shifts[:-1]], norms]


def has_distinct(x: Floats, count: int) -> bool:
    return len(np.unique(x[: 50 * count])) >= count or len(np.unique(x)) >= count


def lanczos(points: Floats, weights: Floats, degree: int) -> tuple[list[float], list[float]]:
    """A shift and a norm for each orthonormal polynomial, from the constant up to `degree`.

    Each new polynomial is orthogonalised against all before it.
    """
    basis = np.empty((degree + 1, len(points)))
    following = np.sqrt(weights)
    shifts, norms = [], []
    for k in range(degree + 1):
        for _ in range(2 if k else 0):
            following -= (basis[:k] @ following) @ basis[:k]
        norms.append(float(np.linalg.norm(following)))
        np.divide(following, norms[-1], out=basis[k])
        np.multiply(points, basis[k], out=following)
        shifts.append(float(following @ basis[k]))
    return shifts, norms


def gauss_rule(points: Floats, weights: Floats, degree: int) -> tuple[Floats, Floats]:
    """At most `degree + 1` points, and their weights, that sum every polynomial up to twice that
    degree as the given ones do (Golub and Welsch 1969).
    """
    if not has_distinct(points, degree + 2):
        distinct, positions = np.unique(points, return_inverse=True)
        return distinct, np.bincount(positions, weights, len(distinct)).astype(np.float64)
    shifts, (total, *couplings) = lanczos(points, weights, degree)
    nodes, vectors = np.linalg.eigh(np.diag(shifts) + np.diag(couplings, -1))
    return nodes, np.square(total * vectors[0])


def merged_gauss_rules(
    degree: int, first: tuple[Floats, Floats], second: tuple[Floats, Floats]
) -> tuple[Floats, Floats]:
    return gauss_rule(np.append(first[0], second[0]), np.append(first[1], second[1]), degree)


def orthogonal_polynomials(x: Floats, recurrence: Sequence[Sequence[float]]) -> Floats:
    """The polynomials of degree 1 and up at `x`, one a column."""
    (middle, *shifts), norms = recurrence
    basis = np.zeros((len(shifts) + 2, len(x)))
    basis[1] = 1 / norms[0]
    for k, shift in enumerate(shifts):
        basis[k + 2] = ((x - middle - shift) * basis[k + 1] - norms[k] * basis[k]) / norms[k + 1]
    return basis[2:].T


def bs(
    remember: Memory,
    x: Value,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: Any = False,
    boundary_knots: Any = None,
) -> Matrix:
    """B-splines. Past the boundary, the outermost polynomial pieces continue."""
    values, order, first = numbers(x), whole(degree, "degree"), 1 - flag(intercept, "intercept")
    count = 0 if df is None else whole(df, "df", order + 1 - first) - (order + 1 - first)
    breaks = remember(lambda: _breakpoints(remember.observed(values), count, knots, boundary_knots))
    return _numbered(_b_splines(breaks, order, len(values))(values)[:, first:])


def ns(
    remember: Memory,
    x: Value,
    df: Any = None,
    knots: Any = None,
    intercept: Any = False,
    boundary_knots: Any = None,
) -> Matrix:
    """Natural cubic splines: linear past the boundary."""
    values, first = numbers(x), 1 - flag(intercept, "intercept")
    count = 0 if df is None else whole(df, "df", 2 - first) - (2 - first)
    breaks = remember(lambda: _breakpoints(remember.observed(values), count, knots, boundary_knots))
    splines, ends = _b_splines(breaks, 3, len(values)), [breaks[0], breaks[-1]]
    inside = np.clip(values, ends[0], ends[1])
    basis = splines(inside)
    outside = np.flatnonzero(values != inside)
    basis[outside] += (values - inside)[outside, None] * splines(inside[outside], nu=1)
    # Keep the combinations whose second derivative vanishes at both ends.
    rotation, _ = np.linalg.qr(splines(ends, nu=2)[:, first:].T, mode="complete")
    return _numbered(basis[:, first:] @ rotation[:, 2:])


def _breakpoints(seen: Observed, count: int, knots: Any, boundary: Any) -> list[float]:
    ends = np.sort(numbers(boundary)) if boundary is not None else seen.extremes
    if len(ends) != 2 or not ends[0] < ends[1] or not np.isfinite(ends).all():
        raise UnsuitableError("a spline needs two different boundary values")
    if knots is None:
        within = seen if boundary is None else not_empty(seen.within(ends[0], ends[1]))
        interior = within.quantiles(np.linspace(0, 1, count + 2)[1:-1])
    else:
        interior = np.sort(numbers(knots))
    if not np.all((interior > ends[0]) & (interior < ends[1])):
        raise UnsuitableError(
            "its knots must lie strictly inside the boundary. With many tied values, "
            "lower df or give knots = c(...)"
        )
    return [float(ends[0]), *interior.tolist(), float(ends[1])]


def _b_splines(breaks: Sequence[float], degree: int, rows: int) -> Any:
    from scipy.interpolate import BSpline

    knots = [*[breaks[0]] * degree, *breaks, *[breaks[-1]] * degree]
    require_room(max(rows, len(knots)), len(knots) - degree - 1)
    return BSpline(knots, np.eye(len(knots) - degree - 1), degree)


def _numbered(columns: Floats) -> Matrix:
    return Matrix(columns, tuple(str(number + 1) for number in range(columns.shape[1])))
