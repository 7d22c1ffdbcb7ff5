"""Finding duplicate rows by hashing, so that each is worked on once."""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Bools, Floats, Ints, frozen
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.seeds import generator

_SAMPLE = 4096
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Repeats(NamedTuple):
    """Runs of equal rows, in an order that looks random and depends on their values alone."""

    # Every row; within a run, in their given order.
    order: Ints
    # Where in `order` each run begins, and last its length.
    bounds: Ints

    @property
    def firsts(self) -> Ints:
        return self.order[self.bounds[:-1]]

    @property
    def counts(self) -> Floats:
        return np.diff(self.bounds).astype(np.float64)

    @property
    def runs(self) -> Ints:
        """The run that each row belongs to."""
        runs = np.empty_like(self.order)
        runs[self.order] = np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))
        return runs

    def reordered(self, runs: Ints) -> "Repeats":
        """With the runs in another order."""
        lengths = np.diff(self.bounds)[runs]
        bounds = np.append(0, np.cumsum(lengths))
        moves = np.repeat(self.bounds[runs] - bounds[:-1], lengths)
        return Repeats(self.order[np.arange(len(moves)) + moves], bounds)


def find_repeats(points: Floats, labels: Floats) -> Repeats:
    """Rows are equal if their points and their labels are."""
    points, labels = frozen(points), frozen(labels)
    keys = np.empty(len(points), dtype=np.uint64)
    _hash(points.view(np.uint64), labels.view(np.uint64), keys)
    # Sorting one array that also holds the row numbers is several times faster than `argsort`.
    low_bits = np.uint64((1 << len(points).bit_length()) - 1)
    keys = (keys & ~low_bits) | np.arange(len(points), dtype=np.uint64)
    keys.sort()
    order = (keys & low_bits).view(np.int64)
    begins = np.ones(len(points) + 1, dtype=np.bool_)
    begins[1:-1] = (keys[1:] ^ keys[:-1]) > low_bits
    _split_unequal(points, labels, order, begins)
    return Repeats(order, np.flatnonzero(begins))


def repeats_are_common(points: Floats, labels: Floats) -> bool:
    """Whether a sample shows any. If not, few rows have more than a few hundred copies."""
    if len(points) > 2 * _SAMPLE:
        rows = generator(0, "repeats").choice(len(points), _SAMPLE, replace=False, shuffle=False)
        points, labels = points.take(rows, axis=0), labels[rows]
    return len(find_repeats(points, labels).bounds) <= len(points)


@helper
def _mixed(key: np.uint64, bits: np.uint64) -> np.uint64:
    key = (key ^ bits ^ (bits >> np.uint64(32))) * _MULTIPLIER
    return key ^ (key >> np.uint64(29))


@kernel
def _hash(points: Array, labels: Array, keys: Array) -> None:
    for row in range(len(points)):
        key = _mixed(_MULTIPLIER, labels[row])
        for column in range(points.shape[1]):
            key = _mixed(key, points[row, column])
        keys[row] = key * _MULTIPLIER


@kernel
def _split_unequal(points: Floats, labels: Floats, order: Ints, begins: Bools) -> None:
    """Different rows can share a hash."""
    for position in range(1, len(order)):
        if not begins[position]:
            row, before = order[position], order[position - 1]
            differs = labels[row] != labels[before]
            for column in range(points.shape[1]):
                differs |= points[row, column] != points[before, column]
            begins[position] = differs
