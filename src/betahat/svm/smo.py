"""Sequential minimal optimisation (SMO; Platt 1998) on a working set, whose kernel matrix is given.

Pairs are chosen by their second-order gain (Fan, Chen and Lin 2005, "Working set selection using
second order information for training support vector machines").
"""

from typing import Any

import numpy as np

from betahat.runtime.arrays import Floats
from betahat.runtime.intrinsics import lowest_bit
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, false_bits, filled, lane, largest, load, store, where
from betahat.svm.dual import bound_offsets

# Stands in where two points coincide, or the sigmoid kernel curves the wrong way.
_LEAST_CURVATURE = 1e-12
# The rows of `state`, which is padded to whole panels. A row's gain is its residual plus its RISE,
# and its loss is its residual plus its FALL; see `gains_and_losses`.
DUAL, RESIDUAL, LOWER, UPPER, _RISE, _FALL, _DIAGONAL = range(7)
STATE_ROWS = 7


@helper
def _set_bound_offsets(state: Floats, row: int, epsilon: float) -> None:
    dual, lower, upper = state[DUAL, row], state[LOWER, row], state[UPPER, row]
    state[_RISE, row], state[_FALL, row] = bound_offsets(dual, lower, upper, epsilon)


@helper
def _best(values: Any, starts: Any) -> tuple[int, float]:
    """The position and value of the best of all lanes, given where each lane's best run began."""
    top = largest(values)
    place = lowest_bit(false_bits(values < top))
    return int(lane(starts, place) + place), top


@helper
def _update_and_select(
    state: Floats, raised: Floats, lowered: Floats, step: float
) -> tuple[int, float, float]:
    """Update the residuals. Return the row of greatest gain, that gain, and the least loss."""
    gains, starts, losses = filled(-np.inf), filled(0.0), filled(np.inf)
    for start in range(0, state.shape[1], DOUBLES):
        change = (load(raised, start) - load(lowered, start)) * step
        residuals = load(state, (RESIDUAL, start)) - change
        store(state, (RESIDUAL, start), residuals)
        gain = residuals + load(state, (_RISE, start))
        loss = residuals + load(state, (_FALL, start))
        starts, gains = where(gain > gains, start, starts), where(gain > gains, gain, gains)
        losses = where(loss < losses, loss, losses)
    row, top = _best(gains, starts)
    return row, top, -largest(0.0 - losses)


@helper
def _select_second(state: Floats, raised: Floats, row: int, gain: float) -> int:
    """The row to lower, with which `row` improves the objective most."""
    scores, starts = filled(-1.0), filled(0.0)
    for start in range(0, state.shape[1], DOUBLES):
        slope = gain - (load(state, (RESIDUAL, start)) + load(state, (_FALL, start)))
        curvature = load(state, (_DIAGONAL, start)) + state[_DIAGONAL, row]
        curvature = curvature - load(raised, start) * 2.0
        curvature = where(curvature > _LEAST_CURVATURE, curvature, _LEAST_CURVATURE)
        score = where(slope > 0.0, slope * slope / curvature, -1.0)
        starts, scores = where(score > scores, start, starts), where(score > scores, score, scores)
    return _best(scores, starts)[0]


@helper
def _step(state: Floats, up: int, down: int, slope: float, between: float) -> float:
    """Raise one dual and lower another by as much. Each stops at its bound, or at zero."""
    high, low = state[DUAL, up], state[DUAL, down]
    ceiling = 0.0 if high < 0 else state[UPPER, up]
    floor = 0.0 if low > 0 else state[LOWER, down]
    curvature = state[_DIAGONAL, up] + state[_DIAGONAL, down] - 2 * between
    step = min(min(ceiling - high, low - floor), slope / max(curvature, _LEAST_CURVATURE))
    state[DUAL, up] = ceiling if step == ceiling - high else high + step
    state[DUAL, down] = floor if step == low - floor else low - step
    return step


@kernel(allocates=False)
def optimize(matrix: Floats, state: Floats, epsilon: float, tolerance: float, most: int) -> int:
    """Take steps until no gain exceeds a loss by more than `tolerance`. Return how many.

    `matrix` has a row for each point, padded as `state` is.
    """
    for row in range(state.shape[1]):
        _set_bound_offsets(state, row, epsilon)
    for row in range(len(matrix)):
        state[_DIAGONAL, row] = matrix[row, row]
    raised = lowered = state[_DIAGONAL]
    step = 0.0
    for steps in range(most + 1):
        up, gain, loss = _update_and_select(state, raised, lowered, step)
        if steps == most or not gain - loss > tolerance or up >= len(matrix):
            return steps
        raised = matrix[up]
        down = min(_select_second(state, raised, up, gain), len(matrix) - 1)
        lowered = matrix[down]
        slope = gain - (state[RESIDUAL, down] + state[_FALL, down])
        step = _step(state, up, down, slope, raised[down])
        _set_bound_offsets(state, up, epsilon)
        _set_bound_offsets(state, down, epsilon)
    return most
