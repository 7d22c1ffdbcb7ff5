"""The Hessian of some parameters at a point, from the rows, in each form that a solver may want.

With one output it is a weighted Gram matrix. The multinomial's is a sum over the pairs of classes,
each with a Gram matrix that acts on the difference between their coefficients.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from betahat.linear.penalized.losses import Loss
from betahat.linear.penalized.objectives import FromRows
from betahat.linear.penalized.parameters import Parameters
from betahat.numerics.block_gram import BlockGram
from betahat.regression.rows import Batch, row_weights
from betahat.runtime.arrays import Floats, Ints


class RowHessian:
    def __init__(self, objective: FromRows, used: Parameters, at: Floats) -> None:
        self._rows, self._used = objective.rows, used
        self._point = _HessianTerms(objective.loss, used, at, objective.weight)

    @property
    def dense_cost(self) -> float:
        """For one row, in multiplications by BLAS."""
        used = self._used
        return used.columns.gram_cost if used.outputs == 1 else len(used) ** 2 / 2

    def dense(self) -> Floats:
        return self._rows.total(self._point.gram if self._used.outputs == 1 else self._point.outer)[
            0
        ]

    def by_blocks(self) -> Callable[[Floats], Floats]:
        """`times` with no further pass, for columns of which one factor has most."""
        grams = self._rows.total(self._point.block_grams)
        return grams[0].times if self._used.outputs == 1 else partial(_by_pairs, self._used, grams)

    def diagonal(self) -> Floats:
        return self._rows.total(self._point.diagonal)[0]

    def times(self, vectors: Floats) -> Floats:
        hessian_times = partial(self._point.hessian_times, vectors)
        return self._rows.total(partial(self._used.sum_of_blocks, hessian_times, len(vectors) + 1))[
            0
        ]


def _by_pairs(used: Parameters, grams: tuple[BlockGram, ...], vectors: Floats) -> Floats:
    spread = used.spread(vectors)
    out = np.zeros_like(spread)
    for (a, b), gram in zip(combinations(range(used.outputs), 2), grams, strict=True):
        products = gram.times(spread[:, a] - spread[:, b])
        out[:, a] += products
        out[:, b] -= products
    return used.gathered(out)


class _HessianTerms(NamedTuple):
    """What one batch adds to each form."""

    loss: Loss
    used: Parameters
    at: Floats
    total_weight: float

    def _curvature(self, batch: Batch) -> Floats:
        if self.loss.name == "gaussian":
            return np.ones((1, len(batch.y)))
        return self.loss.curvature(self.used.predictors(batch, self.at[None])[0])

    def _gram_weights(self, batch: Batch) -> Iterator[Floats]:
        curvature, weights = self._curvature(batch), row_weights(batch) / self.total_weight
        if self.loss.outputs == 1:
            yield weights * curvature[0]
        for first, second in combinations(curvature, 2):
            yield weights * first * second

    def block_grams(self, batch: Batch) -> tuple[BlockGram, ...]:
        design, no_response = batch.design.select(self.used.columns), np.zeros(len(batch.y))
        return tuple(
            design.block_gram(weights, no_response) for weights in self._gram_weights(batch)
        )

    def gram(self, batch: Batch) -> tuple[Floats]:
        return (batch.design.select(self.used.columns).gram(next(self._gram_weights(batch))),)

    def outer(self, batch: Batch) -> tuple[Floats]:
        """The multinomial's, from each row's diag(p) - pp'."""
        curvature, weights = self._curvature(batch), row_weights(batch) / self.total_weight
        total = np.zeros((len(self.used),) * 2)
        for rows, block in batch.design.select(self.used.columns).dense_blocks(
            spread=len(self.used)
        ):
            block = _weighted(block, weights[rows])
            shares = curvature[:, rows][:, weights[rows] > 0]
            products = np.empty((len(self.used), block.shape[1]))
            for share, (own, positions) in zip(shares, self._by_output(), strict=True):
                columns = block[positions]
                np.multiply(columns, share, out=products[own])
                total[own, own] += products[own] @ columns.T
            total -= products @ products.T
        return (total,)

    def _by_output(self) -> list[tuple[slice, Ints]]:
        """Each output's range of the parameters, and their positions among the columns."""
        outputs, positions = self.used.places
        bounds = np.searchsorted(outputs, np.arange(self.loss.outputs + 1)).tolist()
        return [(slice(*own), positions[slice(*own)]) for own in pairwise(bounds)]

    def diagonal(self, batch: Batch) -> tuple[Floats]:
        curvature = self._curvature(batch)
        if self.loss.outputs > 1:
            curvature *= 1 - curvature
        return (self.used.cross(batch, curvature[None], squared=True)[0] / self.total_weight,)

    def hessian_times(self, vectors: Floats, block: Batch) -> tuple[Floats]:
        values = self.used.times(block, np.vstack([self.at, vectors]))
        predictor, products = values[0], values[1:]
        curvature = self.loss.curvature(predictor + (0 if block.offset is None else block.offset))
        products *= curvature
        if self.loss.outputs > 1:
            products -= curvature * products.sum(axis=1, keepdims=True)
        return (self.used.cross(block, products) / self.total_weight,)


def _weighted(columns: Floats, weights: Floats) -> Floats:
    """The rows that count, each times the root of its weight."""
    return columns.compress(weights > 0, axis=1) * np.sqrt(weights[weights > 0])
