"""Harrell's concordance of predicted risks with censored times (Harrell and others 1982).

A pair of rows is comparable if one is known to have had its event first. It is concordant if that
row has the higher risk, and a tie in risk counts half.
"""

import numpy as np

from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import helper, kernel


def concordance(
    times: Floats, events: Floats, risks: Floats, weights: Floats
) -> tuple[float, Floats]:
    """The share of comparable pairs that are concordant, and each row's influence on it."""
    ranks = np.unique(risks, return_inverse=True)[1]
    # At one time, the events come before the censored rows.
    steps = np.unique(times, return_inverse=True)[1] * 2 + (events == 0)
    order, dying = np.argsort(steps, kind="stable"), weights * events
    agreeing, comparable = np.zeros((2, len(times)))
    # Each row as the earlier of its pairs, and then as the later.
    _count_pairs(order[::-1].copy(), steps, ranks, dying, weights.copy(), agreeing, comparable)
    _count_pairs(order, steps, ranks.max() - ranks, weights.copy(), dying, agreeing, comparable)
    if not (pairs := comparable.sum()):
        return np.nan, np.full(len(times), np.nan)
    value = float(agreeing.sum() / pairs)
    return value, 2 * (agreeing - value * comparable) / pairs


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
