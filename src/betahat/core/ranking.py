"""Where the scores of one class stand among those of another: the stuff of ROC curves.

Repeated scores are counted in a small hash table, and only what does not fit there is sorted. So
the fewer distinct scores there are, the less there is to sort.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from betahat.core.ranking_kernels import SPILLED, count_repeats, merge_counts, pairs_in_order
from betahat.runtime.arrays import Array, Bools, Floats, Ints, frozen
from betahat.runtime.threads import parallel_map, row_ranges

_BLOCK_ROWS = 1 << 19
# Few enough to stay in the processor's cache.
_MOST_SLOTS = 1 << 14
# A larger table would cost more to clear and to merge than it saves.
_ROWS_PER_SLOT = 16


class ByClass(NamedTuple):
    """An amount at each distinct score."""

    negatives: Floats
    positives: Floats


class _Block(NamedTuple):
    """Some rows after `count_repeats`. It is also a private copy of their scores."""

    is_positive: Bools
    keys: Floats
    counts: Array
    slots: Array
    spilled: ByClass

    @classmethod
    def of(cls, is_positive: Bools, scores: Floats, spill: Floats) -> "_Block":
        size = min(1 << (len(scores) // _ROWS_PER_SLOT).bit_length(), _MOST_SLOTS)
        keys, counts = np.full(size, np.nan), np.zeros((size, 2), dtype=np.int32)
        slots = np.empty(len(scores), dtype=np.uint16)
        front, back = count_repeats(frozen(scores), is_positive, keys, counts.ravel(), slots, spill)
        return cls(is_positive, keys, counts, slots, ByClass(spill[:front], spill[back:][::-1]))

    def scores(self) -> Floats:
        scores, is_spilled = self.keys.take(self.slots, mode="clip"), self.slots == SPILLED
        for rows, spilled in zip((~self.is_positive, self.is_positive), self.spilled, strict=True):
            scores[np.flatnonzero(is_spilled & rows)] = spilled
        return scores


@dataclass(frozen=True, eq=False)
class Ranking:
    is_positive: Bools
    row_weights: Floats | None
    # Ascending.
    distinct: Floats
    rows: ByClass
    _blocks: list[_Block]

    @classmethod
    def of(cls, is_positive: Bools, scores: Floats, weights: Floats | None) -> "Ranking":
        """The scores must be finite. They are not kept, so the caller may change them."""
        spill = np.empty(len(scores))
        parts = [slice(*part) for part in row_ranges(len(scores), _BLOCK_ROWS)]
        blocks = parallel_map(lambda at: _Block.of(is_positive[at], scores[at], spill[at]), parts)
        return cls(is_positive, weights, *_merged(blocks), blocks)

    @cached_property
    def _places(self) -> Ints:
        """For each row, where it is counted if the two arrays of a `ByClass` are end to end."""
        scores = np.concatenate(parallel_map(_Block.scores, self._blocks))
        places, sizes = np.empty(len(scores), dtype=np.int64), np.add(*self.rows).astype(np.int64)
        places[np.argsort(scores)] = np.arange(len(sizes)).repeat(sizes)
        return places + self.is_positive * len(sizes)

    def _summed(self, power: int) -> ByClass:
        if self.row_weights is None:
            return self.rows
        sums = np.bincount(self._places, self.row_weights**power, 2 * len(self.distinct))
        return ByClass(*sums.reshape(2, -1))

    @cached_property
    def weights(self) -> ByClass:
        return self._summed(1)

    @cached_property
    def squared_weights(self) -> ByClass:
        return self._summed(2)

    @cached_property
    def totals(self) -> tuple[float, float]:
        """The weight of the negatives, and of the positives."""
        return float(self.weights.negatives.sum()), float(self.weights.positives.sum())

    @cached_property
    def class_sizes(self) -> tuple[int, int]:
        positives = int(np.count_nonzero(self.is_positive))
        return len(self.is_positive) - positives, positives

    @cached_property
    def area(self) -> float:
        """The chance that a positive outscores a negative, with ties counting half."""
        return pairs_in_order(*self.weights) / self.totals[0] / self.totals[1]

    @cached_property
    def influences(self) -> ByClass:
        """What a unit of weight at each score adds to the area (DeLong et al., 1988)."""
        negatives, positives = self.totals
        lower_negatives, lower_positives = (np.cumsum(at) - at / 2 for at in self.weights)
        return ByClass(
            (1 - self.area - lower_positives / positives) / negatives,
            (lower_negatives / negatives - self.area) / positives,
        )

    @cached_property
    def contributions(self) -> Floats:
        """Each row's first-order part in the area. They sum to zero."""
        return self.by_row(self.influences)

    def by_row(self, influences: ByClass) -> Floats:
        """Each row's weight times the amount for its class and score."""
        each = np.concatenate(influences)[self._places]
        return each if self.row_weights is None else each * self.row_weights

    @cached_property
    def _called_positive(self) -> tuple[Floats, Floats]:
        """With each score as the threshold, the weight at or above it, and its precision."""
        false, true = (np.cumsum(at[::-1])[::-1] for at in self.weights)
        called = np.where(true > 0, true + false, np.inf)
        return called, true / called

    @cached_property
    def average_precision(self) -> float:
        """The mean over the positives of the precision at their scores."""
        return float((self.weights.positives * self._called_positive[1]).sum() / self.totals[1])

    @property
    def precision_influences(self) -> ByClass:
        """What a unit of weight at each score adds to the average precision."""
        called, precision = self._called_positive
        shares = self.weights.positives / called
        diluted = np.cumsum(shares * precision)
        as_positive = precision - self.average_precision + np.cumsum(shares) - diluted
        return ByClass(-diluted / self.totals[1], as_positive / self.totals[1])


def _merged(blocks: list[_Block]) -> tuple[Floats, ByClass]:
    """The distinct scores, and the rows at each."""

    def ascending(spills: tuple[Floats, ...]) -> Floats:
        scores = np.concatenate([*spills, [np.inf]])
        scores.sort()
        return scores

    by_class = zip(*(block.spilled for block in blocks), strict=True)
    negatives, positives = (parallel_map if blocks[1:] else map)(ascending, by_class)
    used = [np.flatnonzero(block.keys == block.keys) for block in blocks]
    keys = np.concatenate([*(b.keys[at] for b, at in zip(blocks, used, strict=True)), [np.inf]])
    counts = np.concatenate([b.counts[at] for b, at in zip(blocks, used, strict=True)])
    order, most = np.argsort(keys), len(negatives) + len(positives) + len(keys)
    distinct, *rows = (np.empty(most) for _ in range(3))
    count = merge_counts(
        negatives, positives, keys[order], counts.take(order, 0, mode="clip"), distinct, *rows
    )
    return distinct[:count], ByClass(*(at[:count] for at in rows))
