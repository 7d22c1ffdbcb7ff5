"""The elastic net on a quadratic: minimise ½ b'Hb - c'b + λ Σ (lasso |b| + ½ ridge b²).

Coordinate descent with covariance updates (Friedman, Hastie and Tibshirani 2010) finds which
coefficients are nonzero, but converges slowly when columns are correlated. So
once it has spent what a Cholesky factor of those columns would cost, Newton's method finishes the
job. The factor is updated as columns come and go. A lasso keeps it along the whole path; with a
ridge it is right for one lambda only, but serves its neighbours at the price of a few more steps.

Throughout, `score` is c - Hb, and is kept up to date as b moves.
"""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.threads import check_cancelled

# Added to the factor's diagonal, as a share of it, so that dependent columns still have a factor.
DAMPING = 1e-11
# A column that only rounding would let in, such as the copy of one that is in, stays out.
_ENTRY_MARGIN = 1 + 1e-9
_MOST_SWEEPS = 2_000
# A factor serves the lambdas within this share of its own.
_FACTOR_RANGE = 0.3
# Multiplications between two looks for Ctrl-C.
_WORK_PER_CALL = 1e9
# Positions in `_State.counters`.
_SIZE, _FACTOR_LAMBDA, _WORK_BUDGET, _SWEEPS = range(4)


class _State(NamedTuple):
    hessian: Floats
    lasso: Floats
    ridge: Floats
    has_ridge: bool
    # The upper triangular factor, the column in each of its places, and the place of each column.
    factor: Floats
    active: Ints
    places: Ints
    counters: Floats
    residual: Floats
    step: Floats
    before: Floats


class DenseQuadratic:
    """A quadratic whose Hessian is at hand. Its solutions are exact."""

    exact = True

    def __init__(self, hessian: Floats, lasso: Floats, ridge: Floats) -> None:
        count = len(hessian)
        self._state = _State(
            np.require(hessian, np.float64, ["C", "W"]),
            lasso,
            ridge,
            bool(ridge.any()),
            np.empty((count, count)),
            np.empty(count, dtype=np.int64),
            np.full(count, -1, dtype=np.int64),
            np.zeros(4),
            *np.empty((3, count)),
        )

    def solve(
        self, coefficients: Floats, scores: Floats, lambdas: Floats, tolerance: float, chained: bool
    ) -> bool:
        """Move each row of `coefficients` to the minimum for its lambda; say if all got there.

        If `chained`, the rows share one quadratic, and each starts where the one before ended.
        """
        done = 0
        while 0 <= done < len(lambdas):
            check_cancelled()
            done = _solve_from(done, self._state, coefficients, scores, lambdas, tolerance, chained)
        return done > 0


@kernel(allocates=False)
def _solve_from(
    first: int,
    state: _State,
    coefficients: Floats,
    scores: Floats,
    lambdas: Floats,
    tolerance: float,
    chained: bool,
) -> int:
    """Returns the row to resume from, or -1 on giving up."""
    work, counters = 0.0, state.counters
    for row in range(first, len(lambdas)):
        b, score, lam = coefficients[row], scores[row], lambdas[row]
        if chained and row > 0 and counters[_SWEEPS] == 0:
            for column in range(len(b)):
                b[column], score[column] = coefficients[row - 1, column], scores[row - 1, column]
        gain = np.inf
        while gain > tolerance:
            if work > _WORK_PER_CALL:
                return row
            if counters[_SWEEPS] > _MOST_SWEEPS:
                counters[_SWEEPS] = 0
                return -1
            sweep_cost, factor_cost = _costs(state, b, lam)
            counters[_WORK_BUDGET] += sweep_cost
            if factor_cost <= counters[_WORK_BUDGET]:
                _match_factor(state, b, lam)
                _newton(state, b, score, lam, tolerance)
                counters[_WORK_BUDGET] = min(counters[_WORK_BUDGET] - factor_cost, 50 * sweep_cost)
                work += factor_cost
            gain = _sweep(state, b, score, lam)
            counters[_SWEEPS] += 1
            work += 2 * sweep_cost
        counters[_SWEEPS] = 0
    return len(lambdas)


@helper(reorder=True)
def _subtract(multiple: float, source: Floats, target: Floats) -> None:
    for at in range(len(target)):
        target[at] -= multiple * source[at]


@helper
def _sweep(state: _State, b: Floats, score: Floats, lam: float) -> float:
    """One round of coordinate descent. Returns twice the most that any coordinate gained."""
    largest = 0.0
    for column in range(len(b)):
        curvature, threshold = state.hessian[column, column], lam * state.lasso[column]
        unpenalised = score[column] + curvature * b[column]
        curvature += lam * state.ridge[column]
        if curvature <= 0 or (b[column] == 0 and abs(unpenalised) <= threshold * _ENTRY_MARGIN):
            continue
        excess = max(abs(unpenalised) - threshold, 0.0)
        value = (excess if unpenalised > 0 else -excess) / curvature
        change = value - b[column]
        # After Newton's step, most coordinates would move only by rounding.
        if abs(change) > 1e-13 * abs(value):
            b[column] = value
            _subtract(change, state.hessian[column], score)
            largest = max(largest, curvature * change * change)
    return largest


@helper
def _is_stale(state: _State, lam: float) -> bool:
    return state.has_ridge and abs(lam - state.counters[_FACTOR_LAMBDA]) > _FACTOR_RANGE * lam


@helper
def _costs(state: _State, b: Floats, lam: float) -> tuple[float, float]:
    """The multiplications in a sweep, and in making the factor match the nonzero columns."""
    nonzero = changes = 0.0
    for column in range(len(b)):
        nonzero += b[column] != 0
        changes += (b[column] != 0) != (state.places[column] >= 0)
    if _is_stale(state, lam):
        changes = nonzero
    return (nonzero + 1) * len(b), min(changes, nonzero / 3) * nonzero * nonzero / 2


@helper
def _match_factor(state: _State, b: Floats, lam: float) -> None:
    size, leaving, stale = int(state.counters[_SIZE]), 0, _is_stale(state, lam)
    for place in range(size):
        leaving += b[state.active[place]] == 0
    # From the last place down, so that starting afresh costs nothing.
    for place in range(size - 1, -1, -1):
        if stale or 3 * leaving > size or b[state.active[place]] == 0:
            _remove(state, place)
    if stale:
        # Lambdas descend, so a large factor is made for those to come.
        state.counters[_FACTOR_LAMBDA] = lam * (1 - 0.8 * _FACTOR_RANGE * (size > 100))
    for column in range(len(b)):
        if b[column] != 0 and state.places[column] < 0:
            _append(state, column)


@helper(reorder=True)
def _substitute_forward(factor: Floats, size: int, values: Floats) -> None:
    """Solve with the transpose of the factor's leading part, in place."""
    for place in range(size):
        values[place] /= factor[place, place]
        _subtract(values[place], factor[place, place + 1 : size], values[place + 1 : size])


@helper(reorder=True)
def _substitute_back(factor: Floats, size: int, values: Floats) -> None:
    for place in range(size - 1, -1, -1):
        row, known, total = factor[place, place + 1 : size], values[place + 1 : size], 0.0
        for at in range(len(row)):
            total += row[at] * known[at]
        values[place] = (values[place] - total) / factor[place, place]


@helper
def _append(state: _State, column: int) -> None:
    size, entries = int(state.counters[_SIZE]), state.step
    for place in range(size):
        entries[place] = state.hessian[column, state.active[place]]
    _substitute_forward(state.factor, size, entries)
    diagonal = state.hessian[column, column] + state.counters[_FACTOR_LAMBDA] * state.ridge[column]
    pivot = diagonal
    for place in range(size):
        state.factor[place, size] = entries[place]
        pivot -= entries[place] * entries[place]
    state.factor[size, size] = np.sqrt(max(pivot, 0.0) + DAMPING * diagonal + 1e-300)
    state.active[size], state.places[column] = column, size
    state.counters[_SIZE] = size + 1


@helper(reorder=True)
def _remove(state: _State, place: int) -> None:
    """Close the gap, and rotate away the step that this leaves below the diagonal."""
    factor, size = state.factor, int(state.counters[_SIZE]) - 1
    state.places[state.active[place]] = -1
    state.counters[_SIZE] = size
    if place == size:
        return
    for row in range(place + 1):
        tail = factor[row, place : size + 1]
        for at in range(size - place):
            tail[at] = tail[at + 1]
    for row in range(place, size):
        state.active[row] = state.active[row + 1]
        state.places[state.active[row]] = row
        upper, lower = factor[row, row:size], factor[row + 1, row : size + 1]
        length = np.sqrt(upper[0] * upper[0] + lower[1] * lower[1])
        cosine, sine = upper[0] / length, lower[1] / length
        for at in range(len(upper)):
            above, below = upper[at], lower[at + 1]
            upper[at], lower[at] = cosine * above + sine * below, cosine * below - sine * above


@helper
def _newton(state: _State, b: Floats, score: Floats, lam: float, tolerance: float) -> None:
    """Minimise over the factor's columns. One that would change sign stops at zero, and leaves."""
    active, residual, step = state.active, state.residual, state.step
    for column in range(len(b)):
        state.before[column] = b[column]
        bound = state.lasso[column] if b[column] > 0 else -state.lasso[column]
        residual[column] = score[column] - lam * (bound + state.ridge[column] * b[column])
    while True:
        size = int(state.counters[_SIZE])
        for place in range(size):
            step[place] = residual[active[place]]
        _substitute_forward(state.factor, size, step)
        _substitute_back(state.factor, size, step)
        share, blocking = 1.0, -1
        for place in range(size):
            value = b[active[place]]
            if lam * state.lasso[active[place]] > 0 and value * (value + share * step[place]) < 0:
                share, blocking = -value / step[place], place
        excess, unsolved = lam - state.counters[_FACTOR_LAMBDA], 0.0
        for place in range(size):
            column, move = active[place], share * step[place]
            b[column] += move
            residual[column] = (1 - share) * residual[column] - excess * state.ridge[column] * move
            unsolved += state.ridge[column] * move * move
        if blocking >= 0:
            b[active[blocking]] = 0.0
            _remove(state, blocking)
        elif not unsolved * excess * excess > tolerance * lam:
            break
    for column in range(len(b)):
        if b[column] != state.before[column]:
            _subtract(b[column] - state.before[column], state.hessian[column], score)
