"""Harrell's concordance of predicted risks with censored times (Harrell and others 1982).

A pair of rows is comparable if one is known to have had its event first. It is concordant if that
row has the higher risk, and a tie in risk counts half.
"""

import numpy as np

from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.kernel import helper, kernel


def concordance(
    y: Floats, risks: Floats, weights: Floats | None = None, strata: Codes | None = None
) -> tuple[float, Floats]:
    """The share of comparable pairs that are concordant, and each row's influence on it.

    `y` has the columns of `Surv`. Only rows of one stratum are compared.
    """
    height, rows = len(y), np.arange(len(y))
    weights = np.ones(height) if weights is None else weights
    times, events, ranks = y[:, 0], y[:, 1], np.unique(risks, return_inverse=True)[1]
    if y.shape[1] > 2 or strata is not None:
        # A censored copy of negative weight takes each row out of the pairs before its entry.
        times = np.append(times, y[:, 2] if y.shape[1] > 2 else np.full(height, -1.0))
        rows, events, weights = (
            np.tile(rows, 2),
            np.pad(events, (0, height)),
            np.r_[weights, -weights],
        )
    # At one time, the events come before the censored rows.
    steps = np.unique(times, return_inverse=True)[1] * 2 + (events == 0)
    if strata is not None:
        steps += strata[rows] * np.int64(2 * len(steps))
    order, dying, ranks = np.argsort(steps), weights * events, ranks[rows]
    agreeing, comparable = np.zeros((2, len(rows)))
    # Each row as the earlier of its pairs, and then as the later.
    _count_pairs(order[::-1].copy(), steps, ranks, dying, weights.copy(), agreeing, comparable)
    _count_pairs(order, steps, ranks.max() - ranks, weights.copy(), dying, agreeing, comparable)
    if not (pairs := comparable.sum()):
        return np.nan, np.full(height, np.nan)
    value = float(agreeing.sum() / pairs)
    influence = 2 * (agreeing - value * comparable) / pairs
    return value, influence.reshape(-1, height).sum(axis=0)


@kernel
def _count_pairs(
    order: Ints,
    steps: Ints,
    ranks: Ints,
    own: Floats,
    theirs: Floats,
    lower: Floats,
    pairs: Floats,
) -> None:
    """Add each row's pairs with the rows of earlier steps, and those in which they rank lower."""
    tree, total, entered = np.zeros(len(order) + 1), 0.0, 0
    for row in order:
        while steps[order[entered]] != steps[row]:
            other = order[entered]
            _add(tree, ranks[other], theirs[other])
            total, entered = total + theirs[other], entered + 1
        lower[row] += (
            own[row] * (_sum_below(tree, ranks[row]) + _sum_below(tree, ranks[row] + 1)) / 2
        )
        pairs[row] += own[row] * total


@helper
def _add(tree: Floats, rank: int, weight: float) -> None:
    """To a binary indexed tree (Fenwick 1994)."""
    node = rank + 1
    while node < len(tree):
        tree[node] += weight
        node += node & -node


@helper
def _sum_below(tree: Floats, rank: int) -> float:
    total = 0.0
    while rank > 0:
        total += tree[rank]
        rank -= rank & -rank
    return total
