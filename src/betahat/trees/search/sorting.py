"""Sorting and shuffling inside kernels, where Numba's own allocate and are slow to compile."""

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.intrinsics import index, random_share
from betahat.runtime.kernel import helper

SORTING_ROOM = 3
_FEW_TO_SORT = 24


@helper
def shuffle(items: Ints, first: int, stop: int, seed: int, stream: int) -> None:
    """Fill the places from `first` up to `stop` with random ones of the items from `first` on."""
    for turn in range(first, stop):
        other = index(turn + int(random_share(seed, stream + turn) * (len(items) - turn)))
        items[turn], items[other] = items[other], items[turn]


@helper(inline=False)
def sort_by(scores: Floats, keys: Array, count: int) -> None:
    """Sort the first entries of both by score. Each has room for `SORTING_ROOM` times as many.

    Shell's method is small, and quick on few entries or on many that are nearly in order.
    """
    farthest = _deal_into_buckets(scores, keys, count) if count > _FEW_TO_SORT else count
    gap = 1
    while gap < farthest // 8:
        gap = gap * 9 // 4 + 2
    while gap:
        for start in range(gap, count):
            at, score, key = start, scores[index(start)], keys[index(start)]
            while at >= gap and scores[index(at - gap)] > score:
                scores[index(at)], keys[index(at)] = scores[index(at - gap)], keys[index(at - gap)]
                at -= gap
            scores[index(at)], keys[index(at)] = score, key
        gap = 0 if gap == 1 else max(1, gap * 4 // 9)


@helper
def _deal_into_buckets(scores: Floats, keys: Array, count: int) -> int:
    """Sort roughly, into a bucket of equal width per entry. Returns the fullest one's size."""
    lowest = highest = scores[0]
    copied, copied_keys, starts = scores[count:], keys[count:], keys[2 * count :]
    for at in range(count):
        lowest, highest = min(lowest, scores[at]), max(highest, scores[at])
        copied[at], copied_keys[at], starts[at] = scores[at], keys[at], 0
    scale = (count - 2) / (highest - lowest)
    if not 0 < scale < np.inf:
        return count
    for at in range(count):
        starts[index(1 + _bucket(copied[at] - lowest, scale))] += 1
    fullest = 0
    for at in range(1, count):
        fullest = max(fullest, starts[index(at)])
        starts[index(at)] += starts[index(at - 1)]
    for at in range(count):
        bucket = index(_bucket(copied[at] - lowest, scale))
        scores[starts[bucket]], keys[starts[bucket]] = copied[at], copied_keys[at]
        starts[bucket] += 1
    return fullest


@helper
def _bucket(distance: float, scale: float) -> int:
    return int(distance * scale) if distance > 0 else 0
