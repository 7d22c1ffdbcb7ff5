"""The smoother of loess: a polynomial fitted about each point, under tricube weights (Cleveland and
Devlin 1988)."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Floats, Ints, frozen
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.smooth.loess_kernels import add_squared_distances, to_operator

_BLOCK_VALUES = 1 << 15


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

    @cached_property
    def _recipe(self) -> Ints:
        monomials = self.monomials
        steps = [(monomials.index(each[:-1]), each[-1]) for each in monomials[1:]]
        return frozen(np.array([(0, 0), *steps], dtype=np.int64))

    def operator(self, targets: Floats) -> tuple[Floats, Floats]:
        """For each target, the weight of each response in its fit; and its `own_shares`."""
        points, targets, farthest = frozen(self.points), frozen(targets), self.neighbors - 1
        operator = np.zeros((targets.shape[1], points.shape[1]))
        add_squared_distances(points, targets, operator)
        reaches = np.partition(operator, farthest)[:, farthest] * max(self.span, 1)
        weights, own_shares = self.weights * self.robustness, np.empty(len(operator))
        to_operator(points, weights, self._recipe, targets, reaches, operator, own_shares)
        return operator, own_shares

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
