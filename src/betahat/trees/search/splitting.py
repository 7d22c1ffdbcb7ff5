"""What both growers do with a cut: weigh it, write it down, and divide the rows by it."""

import math

from betahat.runtime.arrays import Array
from betahat.runtime.intrinsics import index, integer
from betahat.runtime.kernel import helper
from betahat.trees.nodes import has_bit

# A factor with this many levels has no more freedom than a number with its many thresholds.
_FREE_LEVELS = 4


@helper
def discounted(gain: float, levels: int, noise: float) -> float:
    """A nominal split's gain, less what so many levels would gain on noise of this variance.

    The best division of pure noise explains 2 / pi of the variance between its levels. Without
    this, a factor with many levels wins nearly every split, whether or not it says anything.
    """
    return max(gain - 2 / math.pi * max(levels - _FREE_LEVELS, 0) * noise, 1e-6 * gain)


@helper
def midpoint(below: float, above: float) -> float:
    """A threshold that `above` reaches and `below` does not, even if they are adjacent floats."""
    middle = below / 2 + above / 2
    return middle if middle > below else above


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
    rows: Array, spare: Array, keys: Array, last_left: int, missing_right: bool, subset: Array
) -> int:
    """Move the rows that go left to the front, keeping both sides in order. Returns their count.

    `keys` is indexed by row. A nominal split is given by `subset`, which is otherwise empty.
    """
    left = right = 0
    # Less one and unsigned, the missing key 0 becomes the greatest, and so goes right.
    bound = index(last_left - missing_right)
    for at in range(len(rows)):
        row = rows[at]
        key = integer(keys[row])
        is_right = has_bit(subset, key) if len(subset) else int(index(key - missing_right) > bound)
        # Written to both sides and kept on one, which takes no branch.
        rows[index(left)] = spare[index(right)] = row
        left, right = left + (is_right ^ 1), right + is_right
    rest = rows[left:]
    for at in range(right):
        rest[at] = spare[at]
    return left
