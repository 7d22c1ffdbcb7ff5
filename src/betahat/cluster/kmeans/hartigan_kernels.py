"""The loops of Hartigan-Wong (1979, Algorithm AS 136), which moves one row at a time, and of random
swap (Fränti and Kivijärvi 2000), which moves one centre."""

from typing import Any

import numpy as np

from betahat.cluster.kmeans.lloyd_kernels import Clusters, draw, summarize
from betahat.numerics.distances import TILE_ROWS, squared_distance, tile_distances, tile_rows
from betahat.runtime.arrays import Floats
from betahat.runtime.intrinsics import integer, lowest_bit
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, false_bits, filled, load, where

# A change must gain more than rounding could.
GAIN = 1 - 1e-12
# A swap is given up once its excess is more than this many times what its last pass gained.
_PATIENCE = 12
_EVERY_LANE = np.uint64((1 << DOUBLES) - 1)


@kernel(allocates=False)
def transfer(
    points: Floats, panels: Floats, clusters: Clusters, passes: int, enough: float, room: Floats
) -> float:
    """Hartigan's method: move a row whenever that lowers the sum of squares, means following.

    `panels` holds the points again, and `room` a number per lane. It stops after `passes` over
    them, or after one that gains no more than `enough`, and returns what the last one gained.
    """
    labels, sizes, gain = clusters.labels, clusters.sizes, 0.0
    for _ in range(passes):
        gain = 0.0
        for panel in range(len(panels)):
            movable = _movable_rows(panels, panel, clusters, room)
            while movable:
                row = panel * DOUBLES + lowest_bit(movable)
                movable &= movable - np.uint64(1)
                own = integer(labels[row])
                best, saving = (
                    _cheapest(points, row, own, clusters) if sizes[own] > 1 else (own, 0.0)
                )
                if best != own:
                    labels[row], gain = best, gain + saving
                    _shift_mean(points, row, -1.0, clusters, own)
                    _shift_mean(points, row, 1.0, clusters, best)
        if gain <= enough:
            break
    return gain


@helper
def _movable_rows(panels: Floats, panel: int, clusters: Clusters, room: Floats) -> Any:
    """A bit for each of a panel's rows that would cost less in another cluster than in its own."""
    labels, centers, sizes, _ = clusters
    # Past the last row, a lane has no cluster, so staying costs it nothing.
    for place in range(DOUBLES):
        row = np.uint64(panel * DOUBLES + place)
        room[place] = labels[row] if row < len(labels) else -1
    owners = load(room, 0)
    costs = filled(0.0), filled(np.inf)
    for first in range(0, len(centers), TILE_ROWS):
        a, b, c, d = tile_distances(centers, first, panels, panel)
        i, j, k, m = tile_rows(first, len(centers))
        costs = _with_cluster(_with_cluster(costs, owners, a, i, sizes[i]), owners, b, j, sizes[j])
        costs = _with_cluster(_with_cluster(costs, owners, c, k, sizes[k]), owners, d, m, sizes[m])
    return false_bits(costs[1] < costs[0]) ^ _EVERY_LANE


@helper
def _with_cluster(costs: Any, owners: Any, distances: Any, center: Any, size: float) -> Any:
    """What staying costs, and the least that moving does, once this cluster is considered."""
    staying, moving = costs
    is_own = (owners - center) * (owners - center) < 0.5
    joining = where(is_own, np.inf, distances * (size / (size + 1)))
    staying = where(is_own, distances * (size / max(size - 1, 1.0)), staying)
    return staying, where(joining < moving, joining, moving)


@helper(reorder=True)
def _cheapest(points: Floats, row: int, own: int, clusters: Clusters) -> tuple[int, float]:
    """The cluster in which a row adds least to the sum of squares, and what moving there saves."""
    centers, sizes = clusters.centers, clusters.sizes
    staying = squared_distance(points, row, centers, own) * sizes[own] / (sizes[own] - 1)
    best, least = own, GAIN * staying
    for other in range(len(centers)):
        cost = squared_distance(points, row, centers, other) * sizes[other] / (sizes[other] + 1)
        if other != own and cost < least:
            best, least = other, cost
    return best, staying - least


@helper
def _shift_mean(points: Floats, row: int, sign: float, clusters: Clusters, label: int) -> None:
    clusters.sizes[label] += sign
    share, centers = sign / clusters.sizes[label], clusters.centers
    for column in range(points.shape[1]):
        centers[label, column] += share * (points[row, column] - centers[label, column])


@kernel
def random_swap(
    points: Floats,
    panels: Floats,
    best: Clusters,
    uniforms: Floats,
    first: int,
    passes: int,
    trial: Clusters,
) -> int:
    """Move each centre in turn, from turn `first` on, until that makes `trial` better than `best`.

    Returns that turn, or `len(uniforms)` if there is none.
    """
    drawn, room, total = np.empty(1, dtype=np.int64), np.empty(DOUBLES), summarize(points, best)
    for turn in range(first, len(uniforms)):
        draw(best.distances, total, uniforms[turn], drawn)
        _relocate(points, best, turn % len(best.sizes), drawn[0], trial)
        excess = summarize(points, trial) - total
        for _ in range(passes):
            gain = transfer(points, panels, trial, integer(1), 0.0, room)
            excess -= gain
            if not 0 <= excess < _PATIENCE * gain:
                break
        if excess < (GAIN - 1) * total and summarize(points, trial) < GAIN * total:
            return turn
    return len(uniforms)


@helper(reorder=True)
def _relocate(points: Floats, current: Clusters, moved: int, target: int, trial: Clusters) -> None:
    """Label `trial` as if one centre jumped to the row `target`."""
    for row in range(len(points)):
        label, least = integer(current.labels[row]), current.distances[row]
        if label == moved:
            least = np.inf
            for other in range(len(current.centers)):
                distance = squared_distance(points, row, current.centers, other)
                if other != moved and distance < least:
                    label, least = other, distance
        joins = squared_distance(points, row, points, target) < least
        trial.labels[row] = moved if joins else label
