"""Covariances and correlations of ranks, taken within the rows that each pair shares."""

from collections.abc import Sequence

import numpy as np

from betahat.descriptive.covariances import Pairs, pairwise
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.threads import check_cancelled, parallel_map, row_ranges

_TASK_VALUES = 1 << 16
_CALL_VALUES = 1 << 22


def pairwise_ranks(
    columns: Sequence[Floats] | Floats, has_gaps: bool, standardise: bool
) -> tuple[Pairs, Bools]:
    """As `pairwise`, and for each pair whether it has ties."""
    ranks, has_ties = _ranked(columns, has_gaps)
    found, ties = pairwise(ranks, has_gaps, standardise), has_ties[:, None] | has_ties
    own = found.counts.diagonal()

    def rank_again(first: int) -> None:
        """Where a pair's rows are not all of each one's own, their ranks are others."""
        shared = found.counts[first, :first]
        others = np.flatnonzero((shared > 1) & (shared < np.maximum(own[first], own[:first])))
        work, sums = np.empty((2, ranks.shape[1] + 1)), np.empty((len(others), 4))
        for part in row_ranges(len(others), _CALL_VALUES // ranks.shape[1]):
            check_cancelled()
            _shared_sums(ranks, first, others[slice(*part)], work, sums[slice(*part)])
        products, first_squares, other_squares, tied = sums.T
        with np.errstate(invalid="ignore"):
            scales = np.sqrt(first_squares * other_squares) if standardise else shared[others] - 1
            values = products / scales
        found.values[first, others] = found.values[others, first] = values
        ties[first, others] = ties[others, first] = tied > 0

    parallel_map(rank_again, reversed(range(len(ranks))) if has_gaps else ())
    return found, ties


def _ranked(columns: Sequence[Floats] | Floats, has_gaps: bool) -> tuple[Floats, Bools]:
    """A vector of ranks for each column, and whether it has ties."""
    ranks = np.empty((len(columns), len(columns[0])))
    has_ties = np.zeros(len(columns), dtype=np.bool_)

    def rank(part: tuple[int, int]) -> None:
        values = np.array(columns[slice(*part)])
        if has_gaps:  # NumPy's fastest sort takes no NaN.
            values[np.isnan(values)] = np.inf
        _rank_each(values, values.argsort(), ranks[slice(*part)], has_ties[slice(*part)])

    parallel_map(rank, row_ranges(len(ranks), _TASK_VALUES // ranks.shape[1]))
    return ranks, has_ties


@kernel(allocates=False)
def _rank_each(values: Floats, orders: Ints, ranks: Floats, has_ties: Bools) -> None:
    """Tied values share their mean rank. Infinite ones stand for missing, and get NaN."""
    for line in range(len(values)):
        column, order, start = values[line], orders[line], 0
        for stop in range(1, len(order) + 1):
            value = column[order[start]]
            if stop == len(order) or column[order[stop]] != value:
                rank = (start + stop + 1) / 2 if value < np.inf else np.nan
                for at in range(start, stop):
                    ranks[line, order[at]] = rank
                has_ties[line] |= stop > start + 1 and value < np.inf
                start = stop


@kernel(allocates=False)
def _shared_sums(ranks: Floats, first: int, others: Ints, work: Floats, sums: Floats) -> None:
    """For each other column: the centred product and squares of the new ranks, and the ties.

    It counts, with no second sort. Different mean ranks lie at least one apart, so their whole
    parts tell them apart.
    """
    for at in range(len(others)):
        left, right, count = ranks[first], ranks[others[at]], 0
        for place in range(work.shape[1]):
            work[0, place] = work[1, place] = 0
        for row in range(len(left)):
            if left[row] + right[row] > 0:
                work[0, np.uint32(left[row])] += 1
                work[1, np.uint32(right[row])] += 1
                count += 1
        sums[at, 1], left_ties = _counts_to_ranks(work[0], count)
        sums[at, 2], right_ties = _counts_to_ranks(work[1], count)
        product = 0.0
        for row in range(len(left)):
            if left[row] + right[row] > 0:
                product += work[0, np.uint32(left[row])] * work[1, np.uint32(right[row])]
        sums[at, 0], sums[at, 3] = product, left_ties or right_ties


@helper
def _counts_to_ranks(counts: Floats, total: int) -> tuple[float, bool]:
    """Ranks less their mean. Returns their sum of squares, and whether any are tied."""
    below, squares, has_ties = -total / 2, 0.0, False
    for place in range(len(counts)):
        count = counts[place]
        rank = counts[place] = below + count / 2
        below, squares, has_ties = below + count, squares + count * rank**2, has_ties | (count > 1)
    return squares, has_ties
