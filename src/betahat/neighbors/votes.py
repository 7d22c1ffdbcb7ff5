"""From each query's neighbours to its prediction, for several k at once."""

import math
from typing import NamedTuple

import numpy as np

from betahat.neighbors.heaps import TIED, Nearest
from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.kernel import helper, kernel


class Voters(NamedTuple):
    """The training points. Each stands for `counts` equal rows."""

    counts: Floats
    # The code of its class, or the mean of its rows' responses.
    responses: Floats
    classifies: bool
    by_distance: bool


class Absent(NamedTuple):
    """For each query, a training row that may not vote: its point (or -1), and its response."""

    points: Ints
    responses: Floats


class Tally(NamedTuple):
    """For each k and query: each class's share or the one mean, and the winning class."""

    ks: Ints
    values: Floats
    winners: Codes


def count_votes(voters: Voters, absent: Absent, tally: Tally, rows: Ints, nearest: Nearest) -> None:
    """`nearest` holds the sorted neighbours of the queries at `rows`."""
    _count(voters, absent, tally, rows, nearest, np.empty((2, tally.values.shape[2])))


@kernel(allocates=False)
def _count(
    voters: Voters, absent: Absent, tally: Tally, rows: Ints, nearest: Nearest, spare: Floats
) -> None:
    width, sums, remoteness = spare.shape[1], spare[0], spare[1]
    for query in range(len(rows)):
        row, size = rows[query], nearest.sizes[query]
        distances, points = nearest.distances[query, :size], nearest.points[query, :size]
        own = absent.points[row]
        closest = _reach(voters.counts, own, distances, points, 1.0)
        for which in range(len(tally.ks)):
            reach = _reach(voters.counts, own, distances, points, float(tally.ks[which])) * TIED
            total = 0.0
            for slot in range(width):
                sums[slot] = remoteness[slot] = 0.0
            for entry in range(size):
                point, distance = np.uint64(points[entry]), distances[entry]
                is_own = points[entry] == own
                count = voters.counts[point] - is_own
                if distance > reach or count == 0:
                    continue
                weight = 1.0
                if voters.by_distance and distance > 0:
                    weight = math.sqrt(closest / distance)
                total += weight * count
                if voters.classifies:
                    code = np.uint64(voters.responses[point])
                    sums[code] += weight * count
                    remoteness[code] += weight * count * math.sqrt(distance)
                else:
                    whole = voters.counts[point] * voters.responses[point]
                    sums[0] += weight * (whole - absent.responses[row] if is_own else whole)
            for slot in range(width):
                tally.values[which, row, slot] = sums[slot] / total
            tally.winners[which, row] = _winner(sums, remoteness)


@helper
def _reach(counts: Floats, own: int, distances: Floats, points: Ints, k: float) -> float:
    """The distance of the k-th nearest row."""
    rows = 0.0
    for entry in range(len(points)):
        rows += counts[np.uint64(points[entry])] - (points[entry] == own)
        if rows >= k:
            return distances[entry]
    return np.inf


@helper
def _winner(votes: Floats, remoteness: Floats) -> int:
    """The class with the most votes; then the one whose voters are nearer; then the first."""
    best = 0
    for code in range(1, len(votes)):
        tied = votes[code] * TIED >= votes[best]
        if votes[code] > votes[best] * TIED or (
            tied and remoteness[code] * TIED < remoteness[best]
        ):
            best = code
    return best
