"""The perceptron's updates. Rows come multiplied by their class's sign, so right is positive."""

from typing import NamedTuple

import numpy as np

from betahat.neighbors.distances import in_panels
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, filled, lane, load, where
from betahat.runtime.progress import progress

# Scoring weights takes a look at every row, so past this many rows not every update is scored.
_FEW_ROWS = 1000
_WORK_PER_CALL = 100_000_000
# A row this near the boundary counts as wrong, since rounding could put it on either side.
_TOO_NEAR = 1e-9


class _Rows(NamedTuple):
    signed: Floats
    panels: Floats
    # For each row, the positions among the weights of its keys' indicators.
    indicators: Ints
    # How many rows each stands for, padded with zeros to whole panels.
    counts: Floats
    # Room for what those indicators add to each row, padded likewise.
    offsets: Floats


def pocket_weights(
    signed: Floats, indicators: Ints, size: int, counts: Floats, most_passes: int
) -> tuple[Floats, int]:
    """The best `size` weights seen, and the passes made. Column 0 is the intercept's."""
    count, width = len(signed), signed.shape[1] + indicators.shape[1]
    panels, padded = in_panels(signed, np.arange(count)), np.append(counts, np.zeros(DOUBLES))
    rows = _Rows(signed, panels, indicators, padded, np.zeros_like(padded))
    # The rule to beat always names the larger class.
    weights, best = np.zeros((2, size))
    best[0] = 1.0 if counts @ signed[:, 0] > 0 else -1.0
    errors, passes = float(counts[signed[:, 0] != best[0]].sum()), 0
    spacing = min(count**3 // _FEW_ROWS**3, count)
    batch = 1 + _WORK_PER_CALL // (width * max(count, _FEW_ROWS**2))
    with progress("Perceptron", most_passes) as advance:
        while errors and passes < most_passes:
            made, errors = _learn(
                rows, spacing, min(batch, most_passes - passes), weights, best, errors
            )
            passes += made
            advance(made)
    return best, passes


@kernel(reorder=True, allocates=False)
def _learn(
    rows: _Rows, spacing: int, passes: int, weights: Floats, best: Floats, fewest: float
) -> tuple[int, float]:
    """Weights are scored at the end of each pass, and after updates `spacing` rows apart."""
    signed, width = rows.signed, rows.signed.shape[1]
    for made in range(passes):
        due = spacing
        for row in range(len(signed)):
            value = _offset(rows, row, weights)
            for column in range(width):
                value += signed[row, column] * weights[column]
            wrong = value <= 2 * _TOO_NEAR
            if wrong:
                for column in range(width):
                    weights[column] += signed[row, column]
                for position in rows.indicators[row]:
                    weights[position] += signed[row, 0]
            if (wrong and row >= due) or row == len(signed) - 1:
                due, errors = row + spacing, _errors(rows, weights)
                if errors < fewest:
                    fewest = errors
                    for column in range(len(weights)):
                        best[column] = weights[column]
                if errors == 0:
                    return made + 1, 0.0
    return passes, fewest


@helper
def _offset(rows: _Rows, row: int, weights: Floats) -> float:
    total = 0.0
    for key in range(rows.indicators.shape[1]):
        total += rows.signed[row, 0] * weights[rows.indicators[row, key]]
    return total


@helper
def _errors(rows: _Rows, weights: Floats) -> float:
    for row in range(len(rows.signed) if rows.indicators.size else 0):
        rows.offsets[row] = _offset(rows, row, weights)
    errors = filled(0.0)
    for panel in range(len(rows.panels)):
        values = load(rows.offsets, panel * DOUBLES)
        for column in range(rows.signed.shape[1]):
            values = values + load(rows.panels, (panel, column, 0)) * weights[column]
        errors = errors + where(values > _TOO_NEAR, 0.0, load(rows.counts, panel * DOUBLES))
    total = 0.0
    for place in range(DOUBLES):
        total += lane(errors, place)
    return total
