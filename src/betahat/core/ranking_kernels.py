"""Counting the rows of two classes at each distinct score."""

import numpy as np

from betahat.runtime.arrays import Array, Bools, Floats
from betahat.runtime.intrinsics import float_bits, index
from betahat.runtime.kernel import kernel

# The slot of a row whose score found its own taken by another.
SPILLED = 0xFFFF


@kernel(allocates=False)
def count_repeats(
    scores: Floats, is_positive: Bools, keys: Floats, counts: Array, slots: Array, spill: Floats
) -> tuple[int, int]:
    """Count rows in a hash table, each of whose slots belongs to the first score that reaches it.

    `keys` starts as NaN, and its length is a power of two. `counts` has a negatives' and a
    positives' entry for each slot. Scores without a slot go to `spill`: those of negatives from the
    front, and those of positives from the back. Returns the ends of the gap between them.
    """
    front, back, mask = 0, len(spill), index(len(keys) - 1)
    for row in range(len(scores)):
        score, positive = scores[row], is_positive[row]
        slot = (index(float_bits(score)) * index(0x9E3779B97F4A7C15) >> index(49)) & mask
        if keys[slot] != score:
            if keys[slot] == keys[slot]:
                # Writing to both ends saves a branch that the processor could not foresee.
                spill[index(front)] = spill[index(back - 1)] = score
                front += 1 - positive
                back -= positive
                slots[row] = SPILLED
                continue
            keys[slot] = score
        counts[slot + slot + index(positive)] += 1
        slots[row] = slot
    return front, back


@kernel(allocates=False)
def merge_counts(
    negatives: Floats,
    positives: Floats,
    keys: Floats,
    counts: Array,
    distinct: Floats,
    negatives_at: Floats,
    positives_at: Floats,
) -> int:
    """Merge three ascending lists that end in infinity, and return the number of distinct scores.

    A score in the first two stands for one row, and a key for the rows in its row of `counts`.
    """
    negative = positive = key = index(0)
    last, previous, negative_rows, positive_rows = -1, np.nan, 0, 0
    while True:
        score = min(negatives[negative], positives[positive], keys[key])
        if not score < np.inf:
            return last + 1
        is_negative, is_positive = negatives[negative] == score, positives[positive] == score
        is_key, is_tied = keys[key] == score, score == previous
        negative_rows = is_tied * negative_rows + is_negative + is_key * counts[key, 0]
        positive_rows = is_tied * positive_rows + is_positive + is_key * counts[key, 1]
        last += 1 - is_tied
        distinct[index(last)] = previous = score
        negatives_at[index(last)], positives_at[index(last)] = negative_rows, positive_rows
        negative += index(is_negative)
        positive += index(is_positive)
        key += index(is_key)


@kernel(allocates=False)
def pairs_in_order(negatives: Floats, positives: Floats) -> float:
    """From the amounts at each ascending score: the pairs that the positive wins, a tie as half."""
    below = won = 0.0
    for at in range(len(negatives)):
        won += positives[at] * (below + negatives[at] / 2)
        below += negatives[at]
    return won
