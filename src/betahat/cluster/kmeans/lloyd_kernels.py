"""The loops of k-means++ seeding, and of Lloyd's assignment step with Hamerly's (2010) bounds."""

from typing import Any, NamedTuple

import numpy as np

from betahat.cluster.kmeans.nearest import CenterScreen, nearest_center, screen_panel
from betahat.numerics.distances import squared_distance
from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.runtime.intrinsics import integer, prefetch
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import SINGLES

_STRIP = 16


@helper
def draw(weights: Floats, total: float, offset: float, drawn: Ints) -> None:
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
    draw(closest, total, uniforms[0], drawn)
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
    screen: CenterScreen,
    bounds: Bounds,
    start: int,
    to_check: Codes,
    changes: Floats,
) -> None:
    """Label `len(to_check)` rows, from `start` on, by the nearest centre.

    `changes` gets what each cluster's sums gain, and in its last column what its size gains.
    """
    labels, slack, drift = bounds
    count = 0
    for place in range(len(to_check)):
        row = np.uint64(start + place)
        to_check[np.uint64(count)] = row
        count += slack[row] <= drift[np.uint32(labels[row])]
    for first in range(0, count, SINGLES):
        _gather(points, to_check[first:count], screen.panel)
        screen_panel(screen)
        for place in range(min(SINGLES, count - first)):
            row = np.uint64(to_check[first + place])
            nearest, least, second = nearest_center(screen, place, points, row)
            label = np.uint32(max(nearest, 0))
            slack[row] = np.sqrt(second) - np.sqrt(least) + drift[label]
            if label != labels[row]:
                _add_row(points, row, -1.0, changes, np.uint32(labels[row]))
                _add_row(points, row, 1.0, changes, label)
                labels[row] = label


@helper
def _gather(points: Floats, rows: Codes, panel: Array) -> None:
    """The first of some rows into a panel, by strips that fit the cache, fetching a strip ahead."""
    width = points.shape[1]
    for start in range(0, width, _STRIP):
        stop = min(start + _STRIP, width)
        skip, next_start = (0, stop) if stop < width else (SINGLES, 0)
        for place in range(min(SINGLES, len(rows))):
            coming = rows[np.uint64(min(place + skip, len(rows) - 1))] * width + next_start
            for line in range(0, _STRIP + 1, 8):
                prefetch(points, coming + min(line, width - 1))
            row = np.uint64(rows[place])
            for column in range(start, stop):
                panel[0, np.uint64(column), place] = points[row, np.uint64(column)]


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
        distances[row] = squared_distance(points, row, centers, integer(labels[row]))
        total += distances[row]
    return total
