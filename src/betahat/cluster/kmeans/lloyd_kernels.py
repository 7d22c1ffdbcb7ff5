"""The loops of k-means++ seeding, and of Lloyd's assignment step with Hamerly's (2010) bounds."""

from typing import Any, NamedTuple

import numpy as np

from betahat.numerics.column_kernels import ColumnReader, fetch_panel, load_block
from betahat.numerics.distances import TILE_ROWS, squared_distance, tile_distances
from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.intrinsics import integer, prefetch
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, filled, lane, store, where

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
    centers: Floats,
    bounds: Bounds,
    start: int,
    to_check: Codes,
    panel: Floats,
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
    for first in range(0, count, DOUBLES):
        taken = min(DOUBLES, count - first)
        _gather(points, to_check[first:count], panel)
        nearest, least, second = _two_nearest(centers, panel)
        for place in range(taken):
            row, label = np.uint64(to_check[first + place]), np.uint32(lane(nearest, place))
            slack[row] = np.sqrt(lane(second, place)) - np.sqrt(lane(least, place)) + drift[label]
            if label != labels[row]:
                _add_row(points, row, -1.0, changes, np.uint32(labels[row]))
                _add_row(points, row, 1.0, changes, label)
                labels[row] = label


@helper
def _gather(points: Floats, rows: Codes, panel: Floats) -> None:
    """The first of some rows into a panel, by strips that fit the cache, fetching a strip ahead."""
    width = points.shape[1]
    for start in range(0, width, _STRIP):
        stop = min(start + _STRIP, width)
        skip, next_start = (0, stop) if stop < width else (DOUBLES, 0)
        for place in range(min(DOUBLES, len(rows))):
            coming = rows[np.uint64(min(place + skip, len(rows) - 1))] * width + next_start
            for line in range(0, _STRIP + 1, 8):
                prefetch(points, coming + min(line, width - 1))
            row = np.uint64(rows[place])
            for column in range(start, stop):
                panel[0, np.uint64(column), place] = points[row, np.uint64(column)]


@kernel(allocates=False)
def label_rows(reader: ColumnReader, centers: Floats, start: int, panel: Floats, out: Ints) -> None:
    """The nearest centre to each row from `start` on; -1 if it is at no finite distance."""
    for first in range(0, len(out), DOUBLES):
        taken = min(DOUBLES, len(out) - first)
        load_block(reader, integer(0), start + first, taken, panel[0])
        for column in range(centers.shape[1]):
            fetch_panel(reader, column, start + first + 2 * DOUBLES)
        nearest, least, _ = _two_nearest(centers, panel)
        # Through memory, as picking out one lane at a time would cost as much as the distances.
        store(panel, (0, 0, 0), where(least < np.inf, nearest, -1.0))
        for place in range(taken):
            out[np.uint64(first + place)] = panel[0, 0, place]


@helper
def _two_nearest(centers: Floats, panel: Floats) -> Any:
    """For each point of a panel: its nearest centre, and its two least squared distances."""
    found = filled(0.0), filled(np.inf), filled(np.inf)
    for first in range(0, len(centers), TILE_ROWS):
        a, b, c, d = tile_distances(centers, first, panel, 0)
        found = _ranked(found, a, first)
        # Past the last centre, a tile repeats it.
        if first + 1 < len(centers):
            found = _ranked(found, b, first + 1)
        if first + 2 < len(centers):
            found = _ranked(found, c, first + 2)
        if first + 3 < len(centers):
            found = _ranked(found, d, first + 3)
    return found


@helper
def _ranked(found: Any, distances: Any, center: int) -> Any:
    nearest, least, second = found
    closer = distances < least
    second = where(closer, least, where(distances < second, distances, second))
    return where(closer, center, nearest), where(closer, distances, least), second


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
