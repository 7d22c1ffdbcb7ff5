"""What every grower does with keys: ordering levels, recording subsets and dividing rows."""

import numpy as np

from betahat.runtime.arrays import Array, Floats
from betahat.runtime.intrinsics import index, integer
from betahat.runtime.kernel import helper
from betahat.trees.routing import has_bit

# A factor with this many levels has no more freedom than a number with its many thresholds.
_FREE_LEVELS = 4
_FEW_TO_SORT = 24
SORTING_ROOM = 3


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


@helper
def discounted(gain: float, levels: int, noise: float) -> float:
    """A nominal split's gain, less what so many levels would gain on noise of this variance.

    The best division of pure noise explains 2 / pi of the variance between its levels. Without
    this, a factor with many levels wins nearly every split, whether or not it says anything.
    """
    return max(gain - 2 / np.pi * max(levels - _FREE_LEVELS, 0) * noise, 1e-6 * gain)


@helper
def write_subset(
    subsets: Array, start: int, size: int, order: Array, count: int, cut: int, rest_right: bool
) -> int:
    """From byte `start`, mark `order[cut:count]` as going right. Returns the next free byte.

    The levels that the node did not see go with the larger child.
    """
    stop = start + (size + 7) // 8
    for at in range(start, stop):
        subsets[index(at)] = 255 * rest_right
    for at in range(count):
        key = integer(order[at])
        subsets[index(start + (key >> 3))] ^= ((at >= cut) != rest_right) << (key & 7)
    return stop


@helper
def divide(
    rows: Array, spare: Array, keys: Array, last_left: int, missing_right: int, subset: Array
) -> int:
    """Move the rows that go left to the front, keeping both sides in order. Returns their count.

    `keys` is indexed by row. A nominal split is given by `subset`, which is otherwise empty.
    """
    left = right = 0
    # Less one and unsigned, the missing key is the greatest.
    bound = index(last_left - missing_right)
    for at in range(len(rows)):
        row = rows[at]
        key = integer(keys[row])
        goes = has_bit(subset, key) if len(subset) else int(index(key - missing_right) > bound)
        rows[index(left)] = spare[index(right)] = row
        left, right = left + (goes ^ 1), right + goes
    rest = rows[left:]
    for at in range(right):
        rest[at] = spare[at]
    return left
