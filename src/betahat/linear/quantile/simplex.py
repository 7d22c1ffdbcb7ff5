"""The exact minimum of the check loss, by the simplex method of Barrodale and Roberts (1973), as
Koenker and d'Orey (1987) extend it to quantiles.

A vertex fits as many rows exactly as there are columns: its basis. A pivot frees one of them, and
moves past as many residuals' zeros as lower the loss. Matrices have a row per column of X.
"""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import ConvergenceWarning, warn
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.threads import check_cancelled

# Between them, all that pivots update is computed afresh.
_PIVOTS_PER_ROUND = 200
_MOST_ROUNDS = 1_000
# Where several vertices are best, the one for a quantile lower by this share is taken.
_TIE_BREAK = 1e-8
# A row that an edge of unit length moves by less than this share of its own length stays still.
_LEAST_PIVOT = 1e-10


class Vertex(NamedTuple):
    coefficients: Floats
    # The rows that it fits exactly. -1 holds that coefficient where it started.
    basis: Ints


class _Tableau(NamedTuple):
    x: Floats
    lengths: Floats
    basis: Ints
    # Row j raises the fitted value of basis row j by one, and leaves those of the others.
    edges: Floats
    residuals: Floats
    # The sign that each residual has, or last had; zero in the basis.
    sides: Floats
    # Minus the gradient of the loss of the rows outside the basis.
    gradient: Floats
    # Room to work in: how an edge moves each row, and the rows whose residuals it takes to zero.
    moves: Floats
    distances: Floats
    crossed: Ints


def minimise(x: Floats, y: Floats, quantile: float, start: Floats, tolerance: float) -> Vertex:
    """X should be nearly orthogonal. `tolerance` is the slope of the loss that counts as flat."""
    basis, lengths = np.full(len(x), -1), np.sqrt(np.einsum("ij,ij->j", x, x))
    coefficients, edges, residuals = start, np.eye(len(x)), y - start @ x
    sides = np.where(residuals < 0, -1.0, 1.0)
    room = np.empty(len(y)), np.empty(len(y)), np.empty(len(y), np.int64)
    for level in (quantile - _TIE_BREAK * min(quantile, 1 - quantile), quantile):
        for _ in range(_MOST_ROUNDS):
            check_cancelled()
            gradient = x @ (sides * (0.5 + sides * (level - 0.5)))
            tableau = _Tableau(x, lengths, basis, edges, residuals, sides, gradient, *room)
            pivots = _pivot_while_falling(tableau, level, tolerance)
            if pivots:
                edges, coefficients = through(x, y, Vertex(start, basis))
                residuals = y - coefficients @ x
            if pivots < _PIVOTS_PER_ROUND:
                break
        else:
            warn("The simplex method stopped short of the minimum.", ConvergenceWarning)
    return Vertex(coefficients, basis)


def through(x: Floats, y: Floats, vertex: Vertex) -> tuple[Floats, Floats]:
    """The edges of a basis, and the coefficients that fit its rows to these responses."""
    is_row = vertex.basis >= 0
    edges = np.linalg.inv(np.where(is_row, x[:, vertex.basis], np.eye(len(x)))).astype(np.float64)
    return edges, np.where(is_row, y[vertex.basis], vertex.coefficients) @ edges


@kernel(reorder=True, allocates=False)
def _pivot_while_falling(tableau: _Tableau, quantile: float, tolerance: float) -> int:
    reach = np.inf
    for pivot in range(_PIVOTS_PER_ROUND):
        leaving, sign, slope = _steepest_edge(tableau, quantile, tolerance)
        if leaving < 0:
            return pivot
        length = _move_rows(tableau, leaving, sign)
        passed = _line_search(tableau, -slope, _LEAST_PIVOT * length, reach / length)
        if passed < 0:
            return pivot
        reach = 4 * length * tableau.distances[passed]
        _step(tableau, quantile, leaving, sign, passed)
    return _PIVOTS_PER_ROUND


@helper(reorder=True)
def _steepest_edge(
    tableau: _Tableau, quantile: float, tolerance: float
) -> tuple[int, float, float]:
    """The place in the basis to free, or -1; the way to move; and the slope of the loss then."""
    best, steepest = (-1, 0.0, 0.0), -tolerance
    for at in range(len(tableau.basis)):
        pull = squares = 0.0
        for column in range(len(tableau.basis)):
            pull += tableau.edges[at, column] * tableau.gradient[column]
            squares += tableau.edges[at, column] * tableau.edges[at, column]
        is_row = 1.0 * (tableau.basis[at] >= 0)
        up, down = is_row * (1 - quantile) - pull, is_row * quantile + pull
        steepness = min(up, down) / np.sqrt(squares)
        if steepness < steepest:
            best, steepest = (at, 1.0 if up < down else -1.0, min(up, down)), steepness
    return best


@helper(reorder=True)
def _move_rows(tableau: _Tableau, leaving: int, sign: float) -> float:
    """Fill `moves`, and return the length of the edge."""
    moves, squares = tableau.moves, 0.0
    for row in range(len(moves)):
        moves[row] = 0.0
    for column in range(len(tableau.x)):
        part, values = sign * tableau.edges[leaving, column], tableau.x[column]
        squares += part * part
        for row in range(len(moves)):
            moves[row] += part * values[row]
    return np.sqrt(squares)


@helper
def _line_search(tableau: _Tableau, fall: float, least_move: float, reach: float) -> int:
    """Put first in `crossed` the rows to pass, and return the place of the one to stop at, or -1.

    Passing a row's zero raises the slope by the size of its move. Only rows within `reach` are
    looked at, unless those cannot make up the `fall`.
    """
    while True:
        count, rise = 0, 0.0
        for row in range(len(tableau.moves)):
            side = tableau.sides[row]
            speed, gap = side * tableau.moves[row], side * tableau.residuals[row]
            if (speed > least_move * tableau.lengths[row]) & (gap <= reach * speed):
                tableau.distances[count], tableau.crossed[count] = max(gap, 0.0) / speed, row
                count, rise = count + 1, rise + speed
        if rise >= fall or reach == np.inf:
            return _weighted_select(tableau, count, fall) if count else -1
        reach = 16 * reach if rise > fall / 64 else np.inf


@helper
def _weighted_select(tableau: _Tableau, count: int, fall: float) -> int:
    """Quickselect: the nearest place by which the sizes of the moves add up to `fall`."""
    distances, low, high = tableau.distances, 0, count - 1
    while low < high:
        _swap(tableau, (low + high) // 2, high)
        split, rise = low, 0.0
        for at in range(low, high):
            # Equal distances go to either side in turn, or many of them would take quadratic time.
            if distances[at] < distances[high] or (distances[at] == distances[high] and at % 2):
                rise += abs(tableau.moves[tableau.crossed[at]])
                _swap(tableau, at, split)
                split += 1
        _swap(tableau, split, high)
        with_split = rise + abs(tableau.moves[tableau.crossed[split]])
        if rise >= fall:
            high = split - 1
        elif with_split >= fall or split == high:
            return split
        else:
            low, fall = split + 1, fall - with_split
    return low


@helper
def _swap(tableau: _Tableau, first: int, second: int) -> None:
    distances, crossed = tableau.distances, tableau.crossed
    distances[first], distances[second] = distances[second], distances[first]
    crossed[first], crossed[second] = crossed[second], crossed[first]


@helper(reorder=True)
def _step(tableau: _Tableau, quantile: float, leaving: int, sign: float, passed: int) -> None:
    entering, distance = tableau.crossed[passed], tableau.distances[passed]
    residuals, moves = tableau.residuals, tableau.moves
    for row in range(len(moves)):
        residuals[row] -= distance * moves[row]
    for at in range(passed):
        _set_side(tableau, quantile, tableau.crossed[at], -tableau.sides[tableau.crossed[at]])
    if tableau.basis[leaving] >= 0:
        _set_side(tableau, quantile, tableau.basis[leaving], -sign)
    _set_side(tableau, quantile, entering, 0.0)
    tableau.basis[leaving] = entering
    _update_edges(tableau.edges, tableau.x, leaving, entering, sign * moves[entering])


@helper(inline=False)
def _set_side(tableau: _Tableau, quantile: float, row: int, side: float) -> None:
    before = tableau.sides[row]
    change = (side - before) / 2 + (abs(side) - abs(before)) * (quantile - 0.5)
    for column in range(len(tableau.x)):
        tableau.gradient[column] += change * tableau.x[column, row]
    tableau.sides[row] = side


@helper(reorder=True)
def _update_edges(edges: Floats, x: Floats, leaving: int, entering: int, pivot: float) -> None:
    for column in range(len(edges)):
        edges[leaving, column] /= pivot
    for at in range(len(edges)):
        move = 0.0
        for column in range(len(edges) * (at != leaving)):
            move += edges[at, column] * x[column, entering]
        for column in range(len(edges)):
            edges[at, column] -= move * edges[leaving, column]
