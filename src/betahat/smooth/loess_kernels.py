"""The loops of local regression. Points and targets have a row for each predictor."""

import numpy as np

from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import helper, kernel

# Of a monomial's weighted sum of squares.
_ALIASED = 1e-12


@kernel(reorder=True, allocates=False)
def add_squared_distances(points: Floats, targets: Floats, out: Floats) -> None:
    for target in range(len(out)):
        for axis in range(len(points)):
            for row in range(out.shape[1]):
                out[target, row] += (points[axis, row] - targets[axis, target]) ** 2


@helper(reorder=True)
def _to_tricube(squares: Floats, reach: float, weights: Floats) -> None:
    """From squared distances to the rows' weights. If no row with any weight lies inside the
    neighbourhood, as among ties, those on its edge count alike."""
    inside = 0.0
    for row in range(len(squares)):
        inside += weights[row] * (squares[row] < reach)
    for row in range(len(squares)):
        share = min(squares[row] / reach, 1.0)
        near = 1 - share * np.sqrt(share) if inside > 0 else 1.0 * (squares[row] <= reach)
        squares[row] = near * near * near * weights[row]


@helper(reorder=True)
def _fill_monomials(points: Floats, target: Floats, recipe: Ints, columns: Floats) -> None:
    for at in range(1, len(columns)):
        lower, axis = columns[recipe[at, 0]], recipe[at, 1]
        for row in range(columns.shape[1]):
            columns[at, row] = lower[row] * (points[axis, row] - target[axis])


@helper(reorder=True)
def _fill_moments(columns: Floats, weights: Floats, moments: Floats) -> None:
    for first in range(len(columns)):
        for second in range(first + 1):
            total = 0.0
            for row in range(len(weights)):
                total += weights[row] * columns[first, row] * columns[second, row]
            moments[first, second] = moments[second, first] = total


@helper
def _first_row_of_inverse(moments: Floats, least_pivots: Floats, out: Floats) -> None:
    """By Gauss-Jordan elimination. A monomial that the earlier ones determine is left out, so a
    neighbourhood of few distinct values gets a polynomial of lower degree."""
    size = len(out)
    for at in range(size):
        out[at], least_pivots[at] = at == 0, _ALIASED * moments[at, at]
    for at in range(size):
        scale = 1 / moments[at, at] if moments[at, at] > least_pivots[at] else 0.0
        out[at] *= scale
        for column in range(at, size):
            moments[at, column] *= scale
        for other in range(size):
            multiple = moments[other, at] if other != at else 0.0
            out[other] -= multiple * out[at]
            for column in range(at, size):
                moments[other, column] -= multiple * moments[at, column]


@kernel(reorder=True)
def to_operator(
    points: Floats,
    weights: Floats,
    recipe: Ints,
    targets: Floats,
    reaches: Floats,
    operator: Floats,
    own_shares: Floats,
) -> None:
    """Turn each target's squared distances into the weights of the responses in its fit.

    `recipe` gives each monomial as an earlier one and the predictor to multiply that by.
    """
    size, count = len(recipe), len(weights)
    columns, moments = np.ones((size, count)), np.empty((size, size))
    first, least_pivots, polynomial = np.empty(size), np.empty(size), np.empty(count)
    for target in range(len(operator)):
        near = operator[target]
        _to_tricube(near, reaches[target], weights)
        _fill_monomials(points, targets[:, target], recipe, columns)
        _fill_moments(columns, near, moments)
        _first_row_of_inverse(moments, least_pivots, first)
        polynomial[:] = own_shares[target] = first[0]
        for at in range(1, size):
            for row in range(count):
                polynomial[row] += first[at] * columns[at, row]
        for row in range(count):
            near[row] *= polynomial[row]
