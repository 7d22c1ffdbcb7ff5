"""Sums of the rows' scores within groups."""

from betahat.runtime.arrays import Codes, Floats
from betahat.runtime.kernel import kernel


@kernel
def add_scores(groups: Codes, multipliers: Floats, columns: Floats, sums: Floats) -> None:
    """`columns` is the design's transpose, and `sums` is by group, multiplier and column."""
    for which in range(len(multipliers)):
        for row in range(len(groups)):
            group, multiplier = groups[row], multipliers[which, row]
            for column in range(len(columns)):
                sums[group, which, column] += multiplier * columns[column, row]
