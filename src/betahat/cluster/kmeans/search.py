"""Finding the partition with the least within-cluster sum of squares.

Starts are seeded by k-means++ (Arthur and Vassilvitskii 2007). Lloyd's algorithm (1982) is quick on
many rows, but on few it stops at partitions that moving one row would improve. There the transfers
of Hartigan-Wong (1979) take over, and random swap (Fränti and Kivijärvi 2000) then improves the
best starts by relocating a centre.
"""

import math
from typing import NamedTuple

import numpy as np

from betahat.cluster.kmeans import hartigan_kernels as hartigan
from betahat.cluster.kmeans import lloyd_kernels as kernels
from betahat.cluster.kmeans.lloyd_kernels import Bounds, Clusters
from betahat.cluster.kmeans.nearest import CenterScreen
from betahat.numerics.distances import in_panels
from betahat.numerics.triangular import qr_triangle
from betahat.runtime.arrays import Codes, Floats
from betahat.runtime.folding import folded
from betahat.runtime.lanes import DOUBLES
from betahat.runtime.progress import progress
from betahat.runtime.seeds import generator
from betahat.runtime.threads import check_cancelled, parallel_map, row_ranges

MOST_ROUNDS = 10_000
# Past this, one row moves a mean too little for Hartigan's method to improve on Lloyd's.
_FEW_ROWS = 5_000
# Starts are compared once a round gains this share of the sum of squares (Hartigan), or their
# centres' squared moves are this share of a column's variance (Lloyd).
_LOOSE_TOLERANCE = 1e-4
_SWAPPED_STARTS = 4
_SWAPS_PER_CLUSTER = 8
# Work is counted in products: rows by clusters by columns.
_SWAP_WORK = 12_000_000
# Up to here, Hartigan's method is the quicker on any number of rows.
_LITTLE_WORK = 4_000_000
# Worth a thread; the most in one call, which Ctrl-C waits for; worth sharing a round of Lloyd's.
_THREADED_WORK = 100_000
_CALL_WORK = 100_000_000
_SPLIT_WORK = 10_000_000
_TASK_ROWS = 65_536
# The sample on which candidates for a first centre are judged.
_CANDIDATE_SAMPLE = 512


class Partition(NamedTuple):
    total: float
    clusters: Clusters
    converged: bool


def from_centers(points: Floats, centers: Floats, max_iter: int) -> Partition:
    """Lloyd's method to its end, and then on few rows Hartigan's."""
    solution = _lloyd(points, np.array(centers, order="C"), max_iter, 0.0)
    if len(points) > _FEW_ROWS or not solution.converged:
        return solution
    return _hartigan_wong(points, _in_panels(points), solution.clusters, max_iter)


def best_of_starts(points: Floats, k: int, starts: int, seed: int, max_iter: int) -> Partition:
    if len(points) <= _FEW_ROWS or _work(points, k) <= _LITTLE_WORK:
        found = _hartigan_wong_starts(_in_row_space(points), k, starts, seed, max_iter)
        return _summarized(points, _blank(points, k, found.clusters.labels), found.converged)
    draws = _draws(k, starts, seed)
    if starts == 1:
        return _lloyd(points, _seeded(points, draws[0]).centers, max_iter, 0.0)
    loose = _LOOSE_TOLERANCE * float(np.vdot(points, points)) / points.size
    with progress("k-means starts", starts) as advance:

        def run(uniforms: Floats) -> tuple[float, Floats]:
            found = _lloyd(points, _seeded(points, uniforms).centers, max_iter, loose)
            advance(1)
            return found.total, found.clusters.centers

        _, centers = min(parallel_map(run, draws), key=lambda found: found[0])
    return _lloyd(points, centers, max_iter, 0.0)


def _in_row_space(points: Floats) -> Floats:
    """n rows span at most n dimensions, and rotating the axes changes no distance."""
    count, width = points.shape
    if width <= 2 * count or count > 1000:
        return points
    return np.ascontiguousarray(qr_triangle(np.array(points.T, order="F")).T)


def _hartigan_wong_starts(
    points: Floats, k: int, starts: int, seed: int, max_iter: int
) -> Partition:
    work = _work(points, k)
    affordable = _SWAP_WORK // work
    swaps = min(_SWAPS_PER_CLUSTER * k, affordable) if k > 1 else 0
    panels, passes = _in_panels(points), min(max_iter, _passes_per_call(points, k))

    def run(uniforms: Floats) -> Partition:
        return _hartigan_wong(points, panels, _seeded(points, uniforms), max_iter, _LOOSE_TOLERANCE)

    def random_swap(rank: int) -> Partition:
        best = _hartigan_wong(points, panels, ranked[rank].clusters, max_iter)
        uniforms, turn = generator(seed, "shakes", rank).random(swaps), 0
        while turn < swaps:
            trial = _blank(points, k)
            turn = hartigan.random_swap(
                points, panels, best.clusters, uniforms, turn, passes, trial
            )
            if turn < swaps:
                best = _hartigan_wong(points, panels, trial, max_iter)
            turn += 1
        return best

    # Threads would only queue for the interpreter between very short kernel calls.
    each = parallel_map if work > _THREADED_WORK else map
    ranked = sorted(each(run, _draws(k, starts, seed)), key=lambda found: found.total)
    # Where most starts end in the best partition, there is little else to find.
    agreed = hartigan.GAIN * ranked[starts // 2].total <= ranked[0].total
    swapped = 1 if agreed or not swaps else min(starts, _SWAPPED_STARTS, affordable // swaps)
    return min(parallel_map(random_swap, range(swapped)), key=lambda found: found.total)


def _work(points: Floats, k: int) -> int:
    # A distance costs about eight columns' worth to begin and end.
    return len(points) * k * (points.shape[1] + 8)


def _passes_per_call(points: Floats, k: int) -> int:
    return max(2, 4 * _CALL_WORK // _work(points, k))


def _blank(points: Floats, k: int, labels: Codes | None = None) -> Clusters:
    labels = np.empty(len(points), dtype=np.int32) if labels is None else labels
    return Clusters(labels, np.empty((k, points.shape[1])), np.empty(k), np.empty(len(points)))


def _summarized(points: Floats, clusters: Clusters, converged: bool) -> Partition:
    return Partition(kernels.summarize(points, clusters), clusters, converged)


def _draws(k: int, starts: int, seed: int) -> Floats:
    """For each start and centre: a number to place the sample, and one for each candidate."""
    return generator(seed, "starts").random((starts, k, 3 + int(math.log(k))))


def _seeded(points: Floats, uniforms: Floats) -> Clusters:
    """Centres by k-means++, and each row's nearest."""
    k, trials = len(uniforms), uniforms.shape[1] - 1
    labels, centers, apart, closest = clusters = _blank(points, k)
    drawn = np.empty(min(_CANDIDATE_SAMPLE, max(trials, len(points) // 8)), dtype=np.int64)
    row = int(uniforms[0, 0] * len(points))
    for new in range(k):
        check_cancelled()
        centers[new] = points[row]
        total = kernels.add_center(points, centers, new, labels, closest, apart)
        if new + 1 < k:
            row = kernels.best_candidate(points, closest, total, uniforms[new + 1], drawn)
    return clusters


def _in_panels(points: Floats) -> Floats:
    return in_panels(points, np.arange(len(points)))


def _hartigan_wong(
    points: Floats, panels: Floats, clusters: Clusters, max_iter: int, tolerance: float = 0.0
) -> Partition:
    """From the labels, until a pass gains no more than `tolerance` of the sum of squares.

    An empty cluster costs nothing to join, so it does not stay empty.
    """
    enough = tolerance * kernels.summarize(points, clusters)
    at_once, room = _passes_per_call(points, len(clusters.sizes)), np.empty(DOUBLES)
    for done in range(0, max_iter, at_once):
        check_cancelled()
        passes = min(at_once, max_iter - done)
        if hartigan.transfer(points, panels, clusters, passes, enough, room) <= enough:
            return _summarized(points, clusters, True)
    return _summarized(points, clusters, False)


class _Lloyd:
    """The labels and each cluster's sums, kept up to date as the centres move."""

    def __init__(self, points: Floats, k: int) -> None:
        count, width = points.shape
        self.points, self.k = points, k
        # Every row starts in an extra cluster, which is never given a centre.
        labels = np.full(count, k, dtype=np.int32)
        self.bounds = Bounds(labels, np.full(count, -np.inf), np.zeros(k + 1))
        self.sums = np.zeros((k + 1, width + 1))
        self.to_check = np.empty(count, dtype=np.int32)
        # Each task returns sums for every cluster, so it takes at least a few rows for each.
        most = min(max(_TASK_ROWS, count // 32), max(4 * k, _CALL_WORK // (k * width)))
        worth_two = _work(points, k) > _SPLIT_WORK
        self.parts = row_ranges(count, min(most, -(-count // 2)) if worth_two else most)

    def assign(self, centers: Floats) -> None:
        """Move each row to its nearest centre."""

        def assign_part(part: tuple[int, int]) -> Floats:
            screen, changes = CenterScreen.of(centers), np.zeros(self.sums.shape)
            room = self.to_check[slice(*part)]
            kernels.reassign(self.points, screen, self.bounds, part[0], room, changes)
            return changes

        self.sums += folded(assign_part, self.parts, np.add)

    def means(self) -> Floats:
        if not self.sums[:-1, -1].all():
            self._fill_empty()
        return self.sums[:-1, :-1] / self.sums[:-1, -1:]

    def note_moves(self, moves: Floats) -> None:
        farthest = int(moves.argmax())
        others = np.full(self.k, moves[farthest])
        others[farthest] = np.partition(moves, -2)[-2] if self.k > 1 else 0
        self.bounds.drift[:-1] += moves + others

    def _fill_empty(self) -> None:
        """Give each empty cluster the row farthest from its mean, of those that can be spared."""
        labels, sizes = self.bounds.labels, self.sums[:-1, -1]
        clusters = _blank(self.points, self.k, labels)
        kernels.summarize(self.points, clusters)
        for empty in np.flatnonzero(sizes == 0):
            row = int(np.argmax(np.where(sizes[labels] > 1, clusters.distances, -1)))
            self.sums[empty] = np.append(self.points[row], 1)
            self.sums[labels[row]] -= self.sums[empty]
            labels[row], self.bounds.slack[row] = empty, -np.inf


def _lloyd(points: Floats, centers: Floats, max_iter: int, tolerance: float) -> Partition:
    """Until no row moves, or the centres' squared moves come to no more than `tolerance`."""
    lloyd, converged = _Lloyd(points, len(centers)), False
    for _ in range(max_iter):
        check_cancelled()
        lloyd.assign(centers)
        previous, centers = centers, lloyd.means()
        squares = np.square(centers - previous).sum(axis=1)
        if converged := bool(squares.sum() <= tolerance):
            break
        lloyd.note_moves(np.sqrt(squares))
    return _summarized(points, _blank(points, len(centers), lloyd.bounds.labels), converged)
