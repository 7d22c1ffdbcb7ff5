"""From each query's neighbours to its prediction, for several k at once."""

import math
from typing import NamedTuple

import numpy as np

from betahat.neighbors.nearest import FIRST, TIED, Nearest
from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.kernel import helper, kernel


class Voters(NamedTuple):
    """The training points. Each stands for `counts` equal rows."""

    counts: Floats
    # The code of its class, or the mean of its rows' responses.
    responses: Floats
    classifies: bool
    by_distance: bool


class LeftOut(NamedTuple):
    """For each query, a training row that may not vote: its point (or -1), and its response."""

    points: Ints
    responses: Floats


class Votes(NamedTuple):
    """For each k and query: each class's share or the one mean, and the winning class."""

    ks: Ints
    values: Floats
    winners: Codes


def count_votes(
    voters: Voters, excluded: LeftOut, votes: Votes, rows: Ints, nearest: Nearest
) -> None:
    """`nearest` holds the sorted neighbours of the queries at `rows`."""
    _count(voters, excluded, votes, rows, nearest, np.empty((2, votes.values.shape[2])))


@kernel(allocates=False)
def _count(
    voters: Voters, excluded: LeftOut, votes: Votes, rows: Ints, nearest: Nearest, spare: Floats
) -> None:
    width, sums, total_distance = spare.shape[1], spare[0], spare[1]
    for query in range(len(rows)):
        row, size = rows[query], nearest.sizes[query]
        entries = slice(FIRST, FIRST + size)
        distances, points = nearest.distances[query, entries], nearest.points[query, entries]
        own = excluded.points[row]
        closest = _kth_distance(voters.counts, own, distances, points, 1.0)
        for which in range(len(votes.ks)):
            radius = (
                _kth_distance(voters.counts, own, distances, points, float(votes.ks[which])) * TIED
            )
            total = 0.0
            for slot in range(width):
                sums[slot] = total_distance[slot] = 0.0
            for entry in range(size):
                point, distance = np.uint64(points[entry]), distances[entry]
                is_own = points[entry] == own
                count = voters.counts[point] - is_own
                if distance > radius or count == 0:
                    continue
                weight = 1.0
                if voters.by_distance and distance > 0:
                    weight = math.sqrt(closest / distance)
                total += weight * count
                if voters.classifies:
                    code = np.uint64(voters.responses[point])
                    sums[code] += weight * count
                    total_distance[code] += weight * count * math.sqrt(distance)
                else:
                    whole = voters.counts[point] * voters.responses[point]
                    sums[0] += weight * (whole - excluded.responses[row] if is_own else whole)
            for slot in range(width):
                votes.values[which, row, slot] = sums[slot] / total
            votes.winners[which, row] = _winner(sums, total_distance)


@helper
def _kth_distance(counts: Floats, own: int, distances: Floats, points: Ints, k: float) -> float:
    """The distance of the k-th nearest row."""
    rows = 0.0
    for entry in range(len(points)):
        rows += counts[np.uint64(points[entry])] - (points[entry] == own)
        if rows >= k:
            return distances[entry]
    return np.inf


@helper
def _winner(votes: Floats, total_distance: Floats) -> int:
    """The class with the most votes; then the one whose voters are nearer; then the first."""
    best = 0
    for code in range(1, len(votes)):
        tied = votes[code] * TIED >= votes[best]
        if votes[code] > votes[best] * TIED or (
            tied and total_distance[code] * TIED < total_distance[best]
        ):
            best = code
    return best
