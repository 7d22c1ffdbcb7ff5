"""Transforms of a numeric column that learn from the training rows: scaling and bases."""

from typing import Any

import numpy as np

from betahat.data.factor import Factor
from betahat.formula.values import (
    Matrix,
    Memory,
    UnsuitableError,
    Value,
    flag,
    numbers,
    observed,
    scalar,
    whole,
)
from betahat.runtime.arrays import Floats


def scale(remember: Memory, x: Value, center: Any = True, scale: Any = True) -> Floats:
    values = numbers(x)

    def learn() -> list[float]:
        seen = observed(values)
        middle = _given_or(center, "center", float(seen.mean()), 0.0)
        root_mean_square = np.sqrt(np.sum((seen - middle) ** 2) / max(len(seen) - 1, 1))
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
    if flag(raw, "raw"):
        return _numbered(values[:, None] ** np.arange(1, order + 1))
    recurrence = remember(lambda: polynomial_recurrence(observed(values), order))
    return _numbered(orthogonal_polynomials(values, recurrence))


def polynomial_recurrence(x: Floats, degree: int) -> list[list[float]]:
    """The shifts and norms of the three-term recurrence that is orthonormal over `x`.

    This is the Lanczos process, with each new polynomial orthogonalised against all before it.
    """
    if len(np.unique(x[: 50 * degree])) <= degree and len(np.unique(x)) <= degree:
        raise UnsuitableError("the degree must be less than the number of distinct values")
    middle = float(x.mean())
    centered = x - middle
    basis = np.empty((degree + 1, len(x)))
    shifts, norms = [middle], [float(np.sqrt(len(x)))]
    basis[0] = 1 / norms[0]
    for k in range(degree):
        following = centered * basis[k]
        shifts.append(float(following @ basis[k]))
        for _ in range(2):
            following -= (basis[: k + 1] @ following) @ basis[: k + 1]
        norms.append(float(np.linalg.norm(following)))
        basis[k + 1] = following / norms[-1]
    return [shifts, norms]


def orthogonal_polynomials(x: Floats, recurrence: list[list[float]]) -> Floats:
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
    breaks = remember(lambda: _breakpoints(values, count, knots, boundary_knots))
    return _numbered(_b_splines(breaks, order)(values)[:, first:])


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
    breaks = remember(lambda: _breakpoints(values, count, knots, boundary_knots))
    splines, ends = _b_splines(breaks, 3), [breaks[0], breaks[-1]]
    inside = np.clip(values, ends[0], ends[1])
    basis = splines(inside)
    outside = np.flatnonzero(values != inside)
    basis[outside] += (values - inside)[outside, None] * splines(inside[outside], nu=1)
    # Keep the combinations whose second derivative vanishes at both ends.
    rotation, _ = np.linalg.qr(splines(ends, nu=2)[:, first:].T, mode="complete")
    return _numbered(basis[:, first:] @ rotation[:, 2:])


def _breakpoints(values: Floats, count: int, knots: Any, boundary: Any) -> list[float]:
    seen = observed(values)
    ends = np.sort(numbers(boundary)) if boundary is not None else [seen.min(), seen.max()]
    if len(ends) != 2 or not ends[0] < ends[1] or not np.isfinite(ends).all():
        raise UnsuitableError("a spline needs two different boundary values")
    if knots is None:
        within = observed(seen[(seen >= ends[0]) & (seen <= ends[1])])
        interior = np.quantile(within, np.linspace(0, 1, count + 2)[1:-1])
    else:
        interior = np.sort(numbers(knots))
    if not np.all((interior > ends[0]) & (interior < ends[1])):
        raise UnsuitableError(
            "its knots must lie strictly inside the boundary. With many tied values, "
            "lower df or give knots = c(...)"
        )
    return [float(ends[0]), *interior.tolist(), float(ends[1])]


def _b_splines(breaks: list[float], degree: int) -> Any:
    from scipy.interpolate import BSpline

    knots = [breaks[0]] * degree + breaks + [breaks[-1]] * degree
    return BSpline(knots, np.eye(len(knots) - degree - 1), degree)


def _numbered(columns: Floats) -> Matrix:
    return Matrix(columns, tuple(str(number + 1) for number in range(columns.shape[1])))
