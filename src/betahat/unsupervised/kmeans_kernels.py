"""The loops of k-means: seeding, Lloyd's assignment step, and Hartigan's transfers."""

from typing import Any, NamedTuple

import numpy as np

from betahat.neighbors.distances import TILE_ROWS, squared_distance, tile_distances
from betahat.neighbors.lanes import DOUBLES, filled, lane, where
from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.kernel import helper, kernel

# A change must gain more than rounding could.
_GAIN = 1 - 1e-12


@helper
def _draw(weights: Floats, total: float, offset: float, drawn: Ints) -> None:
    """Rows in proportion to their weights, at evenly spaced points of the running sum."""
    row, last, reached = 0, 0, 0.0
    for place in range(len(drawn)):
        target = total * (place + offset) / len(drawn)
        while reached <= target and row < len(weights):
            reached += weights[row]
            last = row if weights[row] > 0 else last
            row += 1
        drawn[place] = last


@kernel(reorder=True, allocates=False)
def add_center(
    points: Floats, centers: Floats, new: int, labels: Codes, closest: Floats, apart: Floats
) -> float:
    """Give `centers[new]` the rows that it is closest to, and return the sum of squares."""
    for center in range(new):
        apart[center] = squared_distance(centers, center, centers, new) / 4
    total = 0.0
    for row in range(len(points)):
        # A row less than halfway to the new centre stays where it is.
        if new == 0 or closest[row] > apart[np.uint32(labels[row])]:
            distance = squared_distance(points, row, centers, new)
            if new == 0 or distance < closest[row]:
                closest[row], labels[row] = distance, new
        total += closest[row]
    return total


@kernel(reorder=True, allocates=False)
def best_candidate(
    points: Floats, closest: Floats, total: float, uniforms: Floats, drawn: Ints
) -> int:
    """Greedy k-means++: of some rows drawn by squared distance, the one that would gain most.

    The gain is judged on a sample drawn the same way, which no small, distant group escapes.
    """
    _draw(closest, total, uniforms[0], drawn)
    best, most = 0, -1.0
    for trial in range(1, len(uniforms)):
        candidate, gain = drawn[int(uniforms[trial] * len(drawn))], 0.0
        for row in drawn:
            gain += max(0.0, 1 - squared_distance(points, row, points, candidate) / closest[row])
        if gain > most:
            best, most = candidate, gain
    return best


class Bounds(NamedTuple):
    """Hamerly's bounds, as one number a row: its label holds until `drift` reaches its `slack`."""

    labels: Codes
    slack: Floats
    # For each cluster, the sum over steps of its centre's move and of the largest other move.
    drift: Floats


@kernel(allocates=False)
def reassign(
    points: Floats,
    centers: Floats,
    bounds: Bounds,
    start: int,
    doubtful: Codes,
    panel: Floats,
    changes: Floats,
) -> None:
    """Label `len(doubtful)` rows, from `start` on, by the nearest centre.

    `changes` gets what each cluster's sums gain, and in its last column what its size gains.
    """
    labels, slack, drift = bounds
    count = 0
    for place in range(len(doubtful)):
        row = np.uint64(start + place)
        doubtful[np.uint64(count)] = row
        count += slack[row] <= drift[np.uint32(labels[row])]
    for first in range(0, count, DOUBLES):
        taken = min(DOUBLES, count - first)
        for place in range(taken):
            row = np.uint64(doubtful[first + place])
            for column in range(points.shape[1]):
                panel[0, column, place] = points[row, column]
        nearest, least, second = _two_nearest(centers, panel)
        for place in range(taken):
            row, label = np.uint64(doubtful[first + place]), np.uint32(lane(nearest, place))
            slack[row] = np.sqrt(lane(second, place)) - np.sqrt(lane(least, place)) + drift[label]
            if label != labels[row]:
                _add_row(points, row, -1.0, changes, labels[row])
                _add_row(points, row, 1.0, changes, label)
                labels[row] = label


@helper
def _two_nearest(centers: Floats, panel: Floats) -> Any:
    """For each point of a panel: its nearest centre, and its two least squared distances."""
    nearest, least, second = filled(0.0), filled(np.inf), filled(np.inf)
    for first in range(0, len(centers), TILE_ROWS):
        tile = tile_distances(centers, first, panel, 0)
        for offset in range(TILE_ROWS):
            if first + offset < len(centers):
                distances = tile[offset]
                closer = distances < least
                second = where(closer, least, where(distances < second, distances, second))
                least = where(closer, distances, least)
                nearest = where(closer, first + offset, nearest)
    return nearest, least, second


@helper
def _add_row(points: Floats, row: Any, sign: float, sums: Floats, label: Any) -> None:
    width = points.shape[1]
    for column in range(width):
        sums[np.uint64(label), column] += sign * points[np.uint64(row), column]
    sums[np.uint64(label), width] += sign


class Clusters(NamedTuple):
    """A partition: each cluster's mean and size, and each row's squared distance to its mean."""

    labels: Codes
    centers: Floats
    sizes: Floats
    distances: Floats


@kernel(reorder=True, allocates=False)
def summarize(points: Floats, clusters: Clusters) -> float:
    """Fill in the rest from the labels, and return the sum of squares."""
    labels, centers, sizes, distances = clusters
    for center in range(len(centers)):
        sizes[center] = 0
        for column in range(points.shape[1]):
            centers[center, column] = 0
    for row in range(len(points)):
        label = np.uint32(labels[row])
        sizes[label] += 1
        for column in range(points.shape[1]):
            centers[label, column] += points[row, column]
    for center in range(len(centers)):
        for column in range(points.shape[1]):
            centers[center, column] /= max(sizes[center], 1.0)
    total = 0.0
    for row in range(len(points)):
        distances[row] = squared_distance(points, row, centers, np.int64(labels[row]))
        total += distances[row]
    return total


@kernel(reorder=True, allocates=False)
def transfer(points: Floats, clusters: Clusters, changed: Ints, step: int, stop: int) -> int:
    """Hartigan's method: move a row whenever that lowers the sum of squares, means following.

    It visits the rows in turn from `step`, and returns the step reached: short of `stop` if a
    whole round moved nothing. `changed` holds the last step at which each cluster changed.
    """
    labels, centers, sizes, distances = clusters
    count, latest = len(points), 0
    for last in changed:
        latest = max(latest, last)
    row = step % count
    while step < stop and step <= latest + count:
        own, since = np.int64(labels[row]), step - count
        is_live = changed[own] >= since
        if is_live:
            distances[row] = squared_distance(points, row, centers, own)
        if sizes[own] > 1:
            best, least = own, _GAIN * distances[row] * sizes[own] / (sizes[own] - 1)
            for other in range(len(centers)):
                # A pair of clusters that has not changed since the last visit needs no new look.
                if other != own and (is_live or changed[other] >= since):
                    cost = squared_distance(points, row, centers, other) * sizes[other]
                    if cost < least * (sizes[other] + 1):
                        best, least = other, cost / (sizes[other] + 1)
            if best != own:
                _shift_mean(points, row, -1.0, clusters, own)
                _shift_mean(points, row, 1.0, clusters, best)
                labels[row] = best
                changed[own] = changed[best] = latest = step
        step, row = step + 1, row + 1 if row + 1 < count else 0
    return step


@helper
def _shift_mean(points: Floats, row: int, sign: float, clusters: Clusters, label: int) -> None:
    clusters.sizes[label] += sign
    share, centers = sign / clusters.sizes[label], clusters.centers
    for column in range(points.shape[1]):
        centers[label, column] += share * (points[row, column] - centers[label, column])


@kernel(reorder=True, allocates=False)
def relocate(
    points: Floats, current: Clusters, moved: int, uniform: float, trial: Clusters, drawn: Ints
) -> None:
    """Label `trial` as if one centre jumped to a row drawn by squared distance."""
    total = 0.0
    for distance in current.distances:
        total += distance
    _draw(current.distances, total, uniform, drawn)
    for row in range(len(points)):
        label, least = np.int64(current.labels[row]), current.distances[row]
        if label == moved:
            least = np.inf
            for other in range(len(current.centers)):
                distance = squared_distance(points, row, current.centers, other)
                if other != moved and distance < least:
                    label, least = other, distance
        joins = squared_distance(points, row, points, drawn[0]) < least
        trial.labels[row] = moved if joins else label
