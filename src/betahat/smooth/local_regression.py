"""The smoother of loess: a polynomial fitted about each point, under tricube weights (Cleveland and
Devlin 1988)."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Floats
from betahat.runtime.threads import parallel_map, row_ranges

_BLOCK_VALUES = 1 << 15
# Of a monomial's weighted sum of squares.
_ALIASED = 1e-12


class LocalFits(NamedTuple):
    values: Floats
    # Over the variance of a response of weight one.
    variances: Floats
    # The share in the fit of a row that lies at the point itself, for each unit of its weight.
    own_shares: Floats


@dataclass(frozen=True, eq=False)
class LocalRegression:
    # A row for each predictor.
    points: Floats
    weights: Floats
    span: float
    degree: int
    # By which the robust form multiplies the weights.
    robustness: Floats | float = 1.0

    @property
    def neighbors(self) -> int:
        count = self.points.shape[1]
        return min(int(count * self.span + 1e-5), count)

    @property
    def monomials(self) -> list[tuple[int, ...]]:
        axes = range(len(self.points))
        return [m for d in range(self.degree + 1) for m in combinations_with_replacement(axes, d)]

    def operator(self, targets: Floats) -> tuple[Floats, Floats]:
        """For each target, the weight of each response in its fit; and its `own_shares`."""
        gaps, weights = self.points[:, None] - targets[:, :, None], self.weights * self.robustness
        squares, farthest = np.einsum("ijk,ijk->jk", gaps, gaps), self.neighbors - 1
        reach = np.partition(squares, farthest)[:, farthest, None] * max(self.span, 1)
        # Where ties fill the neighbourhood, they are all of it.
        reach = np.maximum(reach, np.finfo(np.float64).tiny)
        squares = np.minimum(squares, reach) / reach
        near = 1 - squares * np.sqrt(squares)
        # Where all the neighbours are at its edge, they count alike.
        if (is_empty := ~(near @ weights > 0)).any():
            near[is_empty] = np.square(gaps[:, is_empty]).sum(axis=0) <= reach[is_empty] * (
                1 + 1e-9
            )
        columns = np.empty((len(squares), len(self.monomials), squares.shape[1]))
        for at, monomial in enumerate(self.monomials):
            if monomial:
                lower = columns[:, self.monomials.index(monomial[:-1])]
                np.multiply(lower, gaps[monomial[-1]], out=columns[:, at])
            else:
                columns[:, at] = 1
        weighted = columns * (near * near * near * weights)[:, None]
        first = _first_row_of_inverse(weighted @ columns.transpose(0, 2, 1))
        return (first[:, None] @ weighted)[:, 0], first[:, 0]

    def fit(self, y: Floats, targets: Floats) -> LocalFits:
        """At each target, a column of `targets`. Equal ones are fitted once."""
        distinct, which = np.unique(targets, axis=1, return_inverse=True)
        mean, results = y.mean(), np.empty((3, distinct.shape[1]))
        centred, variances = y - mean, 1 / self.weights

        def fit_block(part: tuple[int, int]) -> None:
            operator, own = self.operator(distinct[:, slice(*part)])
            results[:, slice(*part)] = mean + operator @ centred, operator**2 @ variances, own

        parallel_map(fit_block, self.blocks(distinct.shape[1]))
        return LocalFits(*results[:, which.ravel()])

    def blocks(self, count: int) -> list[tuple[int, int]]:
        """Ranges of so many targets, whose operators stay in the processor's cache."""
        return row_ranges(count, _BLOCK_VALUES // len(self.weights) + 1) if count else []


def _first_row_of_inverse(moments: Floats) -> Floats:
    """Of each matrix, by Gauss-Jordan elimination. A monomial that the earlier ones determine is
    left out, so a neighbourhood of few distinct values gets a polynomial of lower degree."""
    size, least = moments.shape[1], _ALIASED * moments.diagonal(0, 1, 2)
    system = np.concatenate([moments, np.zeros((len(moments), size, 1))], axis=2)
    system[:, 0, -1] = 1
    for at in range(size):
        pivots = system[:, at, at]
        row = system[:, at] / np.where(pivots > least[:, at], pivots, np.inf)[:, None]
        system -= system[:, :, at, None] * row[:, None]
        system[:, at] = row
    return system[:, :, -1]
