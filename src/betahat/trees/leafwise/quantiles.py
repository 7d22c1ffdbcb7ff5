"""The leaves of a tree for the quantile loss, which has no curvature to take a Newton step by.

Each leaf gets the quantile of its rows' residuals instead (Friedman 2001, section 4.2), found by
quickselect (Hoare 1961).
"""

from betahat.runtime.arrays import Floats
from betahat.runtime.intrinsics import index, integer, random_share
from betahat.runtime.kernel import helper, kernel
from betahat.trees.leafwise.shared_state import IN_BAG, SharedState, add_to_scores


@kernel(allocates=False)
def step_to_quantiles(
    leaves: tuple[int, int],
    quantile: float,
    learning_rate: float,
    y: Floats,
    weights: Floats,
    shared: SharedState,
    scratch: Floats,
    scores: Floats,
    values: Floats,
) -> None:
    """Set the values of some leaves of the tree just grown, and add them to the scores."""
    residuals, own_weights = scratch[0], scratch[1]
    for leaf in range(leaves[0], leaves[1]):
        count, total, ranges = 0, 0.0, shared.ranges[leaf]
        for shard in range(len(ranges)):
            for row in shared.rows[ranges[shard, IN_BAG].start : ranges[shard, IN_BAG].stop]:
                residuals[index(count)] = y[row] - scores[row]
                own_weights[index(count)] = weights[row]
                count, total = count + 1, total + weights[row]
        value = learning_rate * _select(residuals, own_weights, count, quantile * total)
        values[shared.leaves[leaf].node] = value
        for shard in range(len(ranges)):
            add_to_scores(scores, shared, leaf, shard, value)


@helper
def _select(values: Floats, weights: Floats, count: int, wanted: float) -> float:
    """Of the first `count` values, the least with the `wanted` weight at or below it."""
    pivot = 0.0
    while count:
        pivot = values[int(random_share(0, count) * count)]
        below, equal = _weights_around(pivot, values[:count], weights[:count])
        if below < wanted <= below + equal:
            break
        side = 1.0 if wanted > below else -1.0
        wanted -= (below + equal) * (side > 0)
        kept = integer(0)
        for at in range(count):
            value = values[at]
            values[index(kept)], weights[index(kept)] = value, weights[at]
            kept += side * value > side * pivot
        count = kept
    return pivot


@helper(reorder=True, inline=False)
def _weights_around(pivot: float, values: Floats, weights: Floats) -> tuple[float, float]:
    below = equal = 0.0
    for at in range(len(values)):
        below += weights[at] * (values[at] < pivot)
        equal += weights[at] * (values[at] == pivot)
    return below, equal
