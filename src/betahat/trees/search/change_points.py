"""Change points of the response inside a column's bins, so that a bin's edge can be put there."""

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints

MOST_CHANGE_POINTS = 6
_STANDARD_ERRORS = 5
# A jump is this many times the change over as many bins on either side.
_ABRUPTNESS = 2
_SCREENED_ROWS = 100_000


def find_change_points(values: Floats, bins: Array, response: Floats, rows: Ints) -> list[float]:
    """The greatest value below each of the clearest jumps, judged on these rows."""
    screened = rows[:: 1 + len(rows) // _SCREENED_ROWS]
    keys, outcomes = bins[screened].astype(np.intp), response[screened]
    counts = np.bincount(keys)
    means = np.bincount(keys, outcomes) / np.maximum(counts, 1)
    variance = np.mean(np.square(outcomes - means[keys]))
    used = 1 + np.flatnonzero(counts[1:])
    counts, means = counts[used], means[used]
    # Entry i is about the bins from i to i + 2.
    steps = np.abs(means[2:] - means[:-2])
    errors = np.sqrt(variance * (1 / counts[2:] + 1 / counts[:-2]))
    padded = np.pad(steps, 3)
    abrupt = steps > _ABRUPTNESS * np.maximum(padded[:-6], padded[6:])
    peaks = (steps >= padded[2:-4]) & (steps > padded[4:-2])
    found = np.flatnonzero(abrupt & peaks & (steps > _STANDARD_ERRORS * errors))
    edges = []
    for at in found[np.argsort(-steps[found])[:MOST_CHANGE_POINTS]]:
        near = rows[((bins >= used[at]) & (bins <= used[at + 2]))[rows]]
        edges.append(_best_edge(values[near], response[near]))
    return edges


def _best_edge(values: Floats, response: Floats) -> float:
    distinct, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    sums = np.cumsum(np.bincount(position, response - response.mean()))[:-1]
    below = np.cumsum(counts)[:-1]
    return float(distinct[np.argmax(sums**2 / (below * (len(values) - below)))])
