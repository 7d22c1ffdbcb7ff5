"""The deviance per unit of weight, as the path solver sees it: from rows, or from their moments.

A *parameter* is a column of the shifted design for one output, numbered output by output. A
*slope* is minus half the deviance's derivative, and the Hessian is half its second derivative.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import TypeAlias

import numpy as np

from betahat.formula.layout import Layout
from betahat.linear.algebra.columns import Columns, SparseGram
from betahat.linear.algebra.moments import Moments, require_finite, variances
from betahat.linear.algebra.rows import Batch, Rows, row_weights
from betahat.linear.penalized.losses import Loss, loss_named
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.threads import row_ranges

_BLOCK_VALUES = 1 << 15
_LEAST_BLOCK_ROWS = 1024
_MOST_COLUMNS_FOR_MOMENTS = 3_000
_FEW_COLUMNS = 300
_PRODUCTS_PER_PATH = 10_000


class Parameters:
    """Some of the parameters, in ascending order."""

    def __init__(self, layout: Layout, outputs: int, chosen: Ints) -> None:
        self.layout, self.outputs, self.chosen = layout, outputs, chosen

    def __len__(self) -> int:
        return len(self.chosen)

    @cached_property
    def columns(self) -> Columns:
        """Those that any output uses."""
        used = self.chosen if self.outputs == 1 else np.unique(self.chosen % self.layout.width)
        return Columns(self.layout, used)

    @cached_property
    def places(self) -> tuple[Ints, Ints]:
        """Each parameter's output, and its position among `columns`."""
        outputs, columns = np.divmod(self.chosen, self.layout.width)
        return outputs, np.searchsorted(self.columns.chosen, columns)

    def times(self, batch: Batch, coefficients: Floats) -> Floats:
        fits, count = len(coefficients), self.columns.count
        if len(self) < self.outputs * count:
            given, coefficients = coefficients, np.zeros((fits, self.outputs, count))
            coefficients[:, *self.places] = given
        values = self.columns.times(batch.design, coefficients.reshape(fits * self.outputs, count))
        return values.reshape(fits, self.outputs, len(batch.y))

    def predictors(self, batch: Batch, coefficients: Floats) -> Floats:
        values = self.times(batch, coefficients)
        return values if batch.offset is None else np.add(values, batch.offset, out=values)

    def cross(self, batch: Batch, values: Floats, *, squared: bool = False) -> Floats:
        """X'Wv, which may overwrite the values."""
        if batch.weights is not None:
            values *= batch.weights
        sums = self.columns.cross(batch.design, values.reshape(-1, len(batch.y)), squared=squared)
        if len(self) == self.outputs * self.columns.count:
            return sums.reshape(len(values), len(self))
        return sums.reshape(len(values), self.outputs, -1)[:, *self.places]

    def blocks(self, batch: Batch, fits: int) -> Iterator[tuple[slice, Batch]]:
        """Parts whose predictors stay in the processor's cache, but outnumber the columns."""
        size = max(
            _LEAST_BLOCK_ROWS, _BLOCK_VALUES // (fits * self.outputs), 8 * self.columns.count
        )
        for part in row_ranges(len(batch.y), size):
            yield slice(*part), batch if part == (0, len(batch.y)) else batch.rows(*part)


class FromMoments:
    """Least squares, with no further pass over the rows."""

    is_quadratic = True

    def __init__(self, moments: Moments, layout: Layout) -> None:
        self.moments, self.layout, self.loss = moments, layout, loss_named("gaussian", 0)
        self.shift, self.response_shift = moments.shift[:-1], moments.shift[-1]
        self.variances = moments.variances[:-1]
        self.response_means = moments.sums[-1:] / moments.weight
        self.is_constant = not moments.variances[-1]
        self._hessian = moments.products[:-1, :-1] / moments.weight
        self._response = moments.products[-1] / moments.weight

    @staticmethod
    def suits(rows: Rows) -> bool:
        width = rows.layout.width
        if width <= _FEW_COLUMNS:
            return True
        is_tall = width <= min(_MOST_COLUMNS_FOR_MOMENTS, 2 * rows.height)
        return is_tall and not Columns(rows.layout).favours_products(
            rows.height, _PRODUCTS_PER_PATH
        )

    def measure(
        self, used: Parameters, coefficients: Floats, wanted: Parameters
    ) -> tuple[Floats, Floats]:
        """Each fit's deviance, and its slopes for the wanted parameters."""
        whole = len(used) == len(self._hessian)
        hessian = self._hessian if whole else self._hessian[used.chosen]
        slopes = self._response[:-1] - coefficients @ hessian
        explained = (coefficients * (slopes + self._response[:-1])[:, used.chosen]).sum(axis=1)
        return np.maximum(self._response[-1] - explained, 0), slopes.take(wanted.chosen, axis=1)

    def hessian(self, used: Parameters, at: Floats) -> Floats:
        if len(used) == len(self._hessian):
            return self._hessian
        return self._hessian[used.chosen[:, None], used.chosen]


class FromRows:
    """Any loss, by one pass over the rows for each question."""

    def __init__(self, rows: Rows, loss: Loss) -> None:
        self.layout, self.loss = rows.layout, loss
        self.is_quadratic = loss.name == "gaussian"
        self.rows, self.shift, self.response_shift = rows, rows.shift, 0.0
        everything = Columns(rows.layout)
        self.weight, totals, sums = rows.total(partial(_first_sums, loss, everything))
        self.response_means, means = totals / self.weight, sums / self.weight
        centre = np.zeros_like(means)
        centre[rows.layout.numeric_columns] = means[rows.layout.numeric_columns]
        squares, spread = replace(rows, shift=rows.shift + centre).total(
            partial(_second_sums, loss, everything, self.response_means)
        )
        require_finite(np.append(squares, spread))
        self.variances = variances(rows.shift + centre, means - centre, squares / self.weight)
        self.is_constant = not variances(
            self.response_means, 0 * spread, spread / self.weight
        ).any()

    def measure(
        self, used: Parameters, coefficients: Floats, wanted: Parameters
    ) -> tuple[Floats, Floats]:
        sums = self.rows.total(partial(_measure, self.loss, used, coefficients, wanted))
        return sums[0] / self.weight, np.ascontiguousarray(sums[1] / self.weight)

    def hessian(self, used: Parameters, at: Floats) -> Floats:
        (total,) = self.rows.total(partial(_hessian, self.loss, used, at))
        return np.multiply(total, 1 / self.weight, out=total)

    def sparse_hessian(self, used: Parameters, at: Floats) -> SparseGram:
        """For one output, and columns that have a sparse Gram matrix."""
        return self.rows.total(partial(_sparse_hessian, self.loss, used, at, self.weight))[0]

    def hessian_root(self, used: Parameters, at: Floats) -> Floats:
        """For one output: Z, with a column for each row that counts, where the Hessian is ZZ'."""
        return self.rows.reduce(partial(_root, self.loss, used, at), _beside) / self.weight**0.5

    def hessian_diagonal(self, used: Parameters, at: Floats) -> Floats:
        return self.rows.total(partial(_diagonal, self.loss, used, at))[0] / self.weight

    def hessian_times(self, used: Parameters, at: Floats, vectors: Floats) -> Floats:
        return self.rows.total(partial(_bend, self.loss, used, at, vectors))[0] / self.weight


Objective: TypeAlias = FromMoments | FromRows


def _response(loss: Loss, batch: Batch) -> Floats:
    subtract = loss.name == "gaussian" and batch.offset is not None
    return loss.targets(batch.y - batch.offset if subtract else batch.y)  # type: ignore[operator]


def _first_sums(loss: Loss, columns: Columns, batch: Batch) -> tuple[float, Floats, Floats]:
    weights = row_weights(batch)
    sums = columns.cross(batch.design, weights[None])[0]
    return float(weights.sum()), _response(loss, batch) @ weights, sums


def _second_sums(
    loss: Loss, columns: Columns, means: Floats, batch: Batch
) -> tuple[Floats, Floats]:
    weights = row_weights(batch)
    with np.errstate(over="ignore", invalid="ignore"):
        spread = np.square(_response(loss, batch) - means[:, None]) @ weights
        return columns.cross(batch.design, weights[None], squared=True)[0], spread


def _measure(
    loss: Loss, used: Parameters, coefficients: Floats, wanted: Parameters, batch: Batch
) -> tuple[Floats, Floats]:
    deviances, slopes = np.zeros(len(coefficients)), np.zeros((len(coefficients), len(wanted)))
    with np.errstate(all="ignore"):
        for _, block in wanted.blocks(batch, len(coefficients)):
            each, residuals = loss.measure(block.y, used.predictors(block, coefficients))
            deviances += block.weighted(each).sum(axis=1)
            slopes += wanted.cross(block, residuals)
    return deviances, slopes


def _curvature(loss: Loss, used: Parameters, at: Floats, batch: Batch) -> Floats:
    return loss.curvature(used.predictors(batch, at[None])[0])


def _working_weights(loss: Loss, used: Parameters, at: Floats, batch: Batch) -> Floats | None:
    if loss.name == "gaussian":
        return batch.weights
    return batch.weighted(_curvature(loss, used, at, batch)[0])


def _sparse_hessian(
    loss: Loss, used: Parameters, at: Floats, weight: float, batch: Batch
) -> tuple[SparseGram]:
    weights = batch.weighted(_curvature(loss, used, at, batch)[0]) / weight
    return (used.columns.sparse_gram(batch.design, weights),)


def _root(loss: Loss, used: Parameters, at: Floats, batch: Batch) -> Floats:
    root = reduce(_beside, (block for _, block in used.columns.blocks(batch.design)))
    weights = _working_weights(loss, used, at, batch)
    if weights is None:
        return root
    return root.compress(weights > 0, axis=1) * np.sqrt(weights[weights > 0])


def _beside(left: Floats, right: Floats) -> Floats:
    return np.hstack([left, right])


def _hessian(loss: Loss, used: Parameters, at: Floats, batch: Batch) -> tuple[Floats]:
    if loss.outputs == 1:
        return (used.columns.gram(batch.design, _working_weights(loss, used, at, batch)),)
    curvature = _curvature(loss, used, at, batch)
    total, (outputs, positions) = np.zeros((len(used), len(used))), used.places
    bounds = np.searchsorted(outputs, np.arange(loss.outputs + 1)).tolist()
    for rows, block in used.columns.blocks(batch.design, spread=len(used)):
        shares = curvature[:, rows]
        if batch.weights is not None:
            counted = batch.weights[rows] > 0
            block = block.compress(counted, axis=1) * np.sqrt(batch.weights[rows][counted])
            shares = shares.compress(counted, axis=1)
        products = np.empty((len(used), block.shape[1]))
        for output, own in enumerate(map(slice, bounds, bounds[1:])):
            columns = block[positions[own]]
            np.multiply(columns, shares[output], out=products[own])
            total[own, own] += products[own] @ columns.T
        total -= products @ products.T
    return (total,)


def _diagonal(loss: Loss, used: Parameters, at: Floats, batch: Batch) -> tuple[Floats]:
    curvature = _curvature(loss, used, at, batch)
    if loss.outputs > 1:
        curvature *= 1 - curvature
    return (used.cross(batch, curvature[None], squared=True)[0],)


def _bend(loss: Loss, used: Parameters, at: Floats, vectors: Floats, batch: Batch) -> tuple[Floats]:
    total, stacked = np.zeros(vectors.shape), np.vstack([at, vectors])
    for _, block in used.blocks(batch, len(stacked)):
        values = used.times(block, stacked)
        curvature = loss.curvature(values[0] if block.offset is None else values[0] + block.offset)
        bent = values[1:] * curvature
        if loss.outputs > 1:
            bent -= curvature * bent.sum(axis=1, keepdims=True)
        total += used.cross(block, bent)
    return (total,)
