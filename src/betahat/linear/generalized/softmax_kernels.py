"""The loops over rows of the multinomial likelihood. NumPy takes the exponentials between them."""

import numpy as np

from betahat.runtime.arrays import Floats
from betahat.runtime.kernel import kernel


@kernel
def subtract_largest(log_odds: Floats, out: Floats, largest: Floats) -> None:
    for row in range(len(log_odds)):
        top = 0.0
        for column in range(log_odds.shape[1]):
            top = max(top, log_odds[row, column])
        largest[row] = top
        # The floor keeps products of probabilities from going subnormal, which is slow.
        out[row, 0] = max(-top, -150.0)
        for column in range(log_odds.shape[1]):
            out[row, np.uint64(column + 1)] = max(log_odds[row, column] - top, -150.0)


@kernel(reorder=True)
def normalise(shares: Floats, totals: Floats) -> None:
    for row in range(len(shares)):
        total = 0.0
        for column in range(shares.shape[1]):
            total += shares[row, column]
        totals[row], scale = total, 1 / total
        for column in range(shares.shape[1]):
            shares[row, column] *= scale


@kernel
def to_residuals(
    classes: Floats, weights: Floats, shares: Floats, log_odds: Floats, losses: Floats
) -> None:
    """Turn the log odds into weighted residuals, and the baseline's loss into the row's own."""
    for row in range(len(classes)):
        own, weight = int(classes[row]) - 1, weights[row]
        if own >= 0:
            losses[row] -= log_odds[row, own]
        losses[row] *= weight
        for column in range(log_odds.shape[1]):
            log_odds[row, column] = -weight * shares[row, np.uint64(column + 1)]
        if own >= 0:
            log_odds[row, own] += weight
