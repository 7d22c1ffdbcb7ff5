"""The perceptron's updates (Rosenblatt 1958), with Gallant's (1990) pocket for the best weights so
far.

A panel of rows at a time is searched for the next one that is misclassified.
"""

from typing import Any, NamedTuple

import numpy as np

from betahat.runtime.arrays import Floats
from betahat.runtime.intrinsics import lowest_bit
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, false_bits, filled, lane, load, store, where
from betahat.runtime.progress import progress

# Scoring weights takes a look at every row, so past this many rows not every update is scored.
_FEW_ROWS = 1000
_WORK_PER_CALL = 100_000_000
# A row this near the boundary counts as wrong, since rounding could put it on either side.
_TOO_NEAR = 1e-9


class _Rows(NamedTuple):
    panels: Floats
    # The columns after these many are keys.
    plain: int
    # By panel: each row's class as -1 or 1, and how many rows it stands for. Zeros fill the last.
    signs: Floats
    counts: Floats
    spare: Floats


def pocket_weights(
    panels: Floats, plain: int, size: int, signs: Floats, counts: Floats, most_passes: int
) -> tuple[Floats, int]:
    """The best `size` weights seen, the intercept first, and the passes made.

    Past the `plain` columns, the panels hold the positions among the weights of indicators.
    """
    count = len(signs)
    padded = np.zeros((2, len(panels), DOUBLES))
    padded.reshape(2, -1)[:, :count] = signs, counts
    rows = _Rows(panels, plain, padded[0], padded[1], np.empty(DOUBLES))
    # The rule to beat always names the larger class.
    weights, best = np.zeros((2, size))
    best[0] = 1.0 if counts @ signs > 0 else -1.0
    errors, passes = float(counts[signs != best[0]].sum()), 0
    spacing = min(count**3 // _FEW_ROWS**3, count)
    batch = 1 + _WORK_PER_CALL // (panels.shape[1] * max(count, _FEW_ROWS**2))
    with progress("Perceptron", most_passes) as advance:
        while errors and passes < most_passes:
            most = min(batch, most_passes - passes)
            made, errors = _learn(rows, spacing, most, weights, best, errors)
            passes += made
            advance(made)
    return best, passes


@kernel(allocates=False)
def _learn(
    rows: _Rows, spacing: int, passes: int, weights: Floats, best: Floats, fewest: float
) -> tuple[int, float]:
    """Weights are scored at the end of each pass, and after updates `spacing` rows apart."""
    for made in range(1, passes + 1):
        due = spacing
        for panel in range(len(rows.panels)):
            ahead = false_bits(load(rows.counts, (panel, 0)) < 1.0)
            while True:
                wrong = ahead & false_bits(_margins(rows, panel, weights) > _TOO_NEAR)
                if not wrong:
                    break
                place = lowest_bit(wrong)
                row, ahead = panel * DOUBLES + place, ahead & ~(wrong ^ (wrong - np.uint64(1)))
                _update(rows, panel, place, weights)
                if row >= due:
                    due, fewest = row + spacing, _keep_best(rows, weights, best, fewest)
                    if fewest == 0:
                        return made, fewest
        fewest = _keep_best(rows, weights, best, fewest)
        if fewest == 0:
            return made, fewest
    return passes, fewest


@helper
def _margins(rows: _Rows, panel: int, weights: Floats) -> Any:
    """Lanes that are positive for the panel's rows on their own class's side."""
    values = filled(weights[0])
    for key in range(rows.plain, rows.panels.shape[1]):
        store(rows.spare, 0, values)
        for place in range(DOUBLES):
            rows.spare[place] += weights[np.uint64(rows.panels[panel, key, place])]
        values = load(rows.spare, 0)
    # Two sums, so that one product need not wait for another.
    others = filled(0.0)
    for column in range(0, rows.plain - 1, 2):
        values = values + _term(rows, panel, column, weights)
        others = others + _term(rows, panel, column + 1, weights)
    if rows.plain % 2:
        values = values + _term(rows, panel, rows.plain - 1, weights)
    return (values + others) * load(rows.signs, (panel, 0))


@helper
def _term(rows: _Rows, panel: int, column: int, weights: Floats) -> Any:
    return load(rows.panels, (panel, column, 0)) * weights[np.uint64(1 + column)]


@helper
def _update(rows: _Rows, panel: int, place: int, weights: Floats) -> None:
    sign, point = rows.signs[panel, place], rows.panels[panel, :, place]
    weights[0] += sign
    for column in range(rows.plain):
        weights[np.uint64(1 + column)] += sign * point[column]
    for key in range(rows.plain, len(point)):
        weights[np.uint64(point[key])] += sign


@helper(inline=False)
def _keep_best(rows: _Rows, weights: Floats, best: Floats, fewest: float) -> float:
    """Pocket the weights if they make fewer errors than `fewest`. Return the lesser number."""
    by_lane, errors = filled(0.0), 0.0
    for panel in range(len(rows.panels)):
        is_right = _margins(rows, panel, weights) > _TOO_NEAR
        by_lane = by_lane + where(is_right, 0.0, load(rows.counts, (panel, 0)))
    for place in range(DOUBLES):
        errors += lane(by_lane, place)
    if errors < fewest:
        for column in range(len(weights)):
            best[column] = weights[column]
    return min(errors, fewest)
