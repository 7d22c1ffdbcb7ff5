"""Sorting and shuffling inside kernels, where Numba's own allocate and are slow to compile."""

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.intrinsics import index, random_share
from betahat.runtime.kernel import helper


@helper
def shuffle(items: Ints, first: int, stop: int, seed: int, stream: int) -> None:
    """Fill the places from `first` up to `stop` with random ones of the items from `first` on."""
    for turn in range(first, stop):
        other = index(turn + int(random_share(seed, stream + turn) * (len(items) - turn)))
        items[turn], items[other] = items[other], items[turn]


@helper(inline=False)
def sort_by(scores: Floats, keys: Array, count: int) -> None:
    """Sort the first entries of both by score, by Shell's method."""
    gap = 1
    while gap < count // 8:
        gap = gap * 9 // 4 + 2
    while gap:
        for start in range(gap, count):
            at, score, key = start, scores[index(start)], keys[index(start)]
            while at >= gap and scores[index(at - gap)] > score:
                scores[index(at)], keys[index(at)] = scores[index(at - gap)], keys[index(at - gap)]
                at -= gap
            scores[index(at)], keys[index(at)] = score, key
        gap = 0 if gap == 1 else max(1, gap * 4 // 9)
