"""The deviance per unit of weight, as the path solver sees it: from rows, or from their moments.

The score is minus half the deviance's derivative, and the Hessian is half its second derivative.
"""

from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from betahat.formula.blocks import Blocks, all_blocks
from betahat.formula.layout import Layout
from betahat.linear.penalized.losses import Loss, loss_named
from betahat.linear.penalized.parameters import Parameters
from betahat.regression.cross_products import CrossProducts, require_finite, variances
from betahat.regression.rows import Batch, Rows, row_weights
from betahat.runtime.arrays import Floats

# Their products then take 72 MB for each fold under way. Those of a few columns are always cheap.
_MOST_COLUMNS_FOR_MOMENTS = 3_000
_FEW_COLUMNS = 300
# About what a path takes by conjugate gradients.
_PRODUCTS_PER_PATH = 10_000


def favours_products(columns: Blocks, rows: int, products: int) -> bool:
    """Whether so many products cost less than a factorisation, as with very many levels."""
    is_sparse = 2 * columns.product_cost < columns.count
    return is_sparse and products * rows * columns.product_cost < 20 * columns.count**3


class FromCrossProducts:
    """Least squares, with no further pass over the rows."""

    is_quadratic = True

    def __init__(self, cross_products: CrossProducts, layout: Layout) -> None:
        self.cross_products = cross_products
        self.layout = layout
        self.loss = loss_named("gaussian", 0)
        self.shift, self.response_shift = cross_products.shift[:-1], cross_products.shift[-1]
        self.variances = cross_products.variances[:-1]
        self.response_means = cross_products.sums[-1:] / cross_products.weight
        self.is_constant = not cross_products.variances[-1]
        self._hessian = cross_products.products[:-1, :-1] / cross_products.weight
        self._response = cross_products.products[-1] / cross_products.weight

    @staticmethod
    def suits(rows: Rows) -> bool:
        width = rows.layout.width
        if width <= _FEW_COLUMNS:
            return True
        is_tall = width <= min(_MOST_COLUMNS_FOR_MOMENTS, 2 * rows.height)
        return is_tall and not favours_products(
            all_blocks(rows.layout), rows.height, _PRODUCTS_PER_PATH
        )

    def measure(
        self, used: Parameters, coefficients: Floats, wanted: Parameters
    ) -> tuple[Floats, Floats]:
        """Each fit's deviance, and its scores for the wanted parameters."""
        whole = len(used) == len(self._hessian)
        hessian = self._hessian if whole else self._hessian[used.chosen]
        scores = self._response[:-1] - coefficients @ hessian
        explained = (coefficients * (scores + self._response[:-1])[:, used.chosen]).sum(axis=1)
        return np.maximum(self._response[-1] - explained, 0), scores.take(wanted.chosen, axis=1)

    def hessian(self, used: Parameters) -> Floats:
        if len(used) == len(self._hessian):
            return self._hessian
        return self._hessian[used.chosen[:, None], used.chosen]


class FromRows:
    """Any loss, by one pass over the rows for each question."""

    def __init__(self, rows: Rows, loss: Loss) -> None:
        self.layout, self.loss = rows.layout, loss
        self.is_quadratic = loss.name == "gaussian"
        self.rows, self.shift, self.response_shift = rows, rows.shift, 0.0
        self.weight, totals, sums = rows.total(partial(_first_sums, loss))
        self.response_means, means = totals / self.weight, sums / self.weight
        centre = np.zeros_like(means)
        centre[rows.layout.numeric_columns] = means[rows.layout.numeric_columns]
        squares, spread = replace(rows, shift=rows.shift + centre).total(
            partial(_second_sums, loss, self.response_means)
        )
        require_finite(np.append(squares, spread))
        self.variances = variances(rows.shift + centre, means - centre, squares / self.weight)
        self.is_constant = not variances(
            self.response_means, 0 * spread, spread / self.weight
        ).any()

    def measure(
        self, used: Parameters, coefficients: Floats, wanted: Parameters
    ) -> tuple[Floats, Floats]:
        measure = partial(_measure, self.loss, used, coefficients, wanted)
        sums = self.rows.total(partial(wanted.sum_of_blocks, measure, len(coefficients)))
        return sums[0] / self.weight, np.ascontiguousarray(sums[1] / self.weight)


Objective: TypeAlias = FromCrossProducts | FromRows


def _response(loss: Loss, batch: Batch) -> Floats:
    subtract = loss.name == "gaussian" and batch.offset is not None
    return loss.targets(batch.y - batch.offset if subtract else batch.y)  # type: ignore[operator]


def _first_sums(loss: Loss, batch: Batch) -> tuple[float, Floats, Floats]:
    weights = row_weights(batch)
    sums = batch.design.cross(weights)
    return float(weights.sum()), _response(loss, batch) @ weights, sums


def _second_sums(loss: Loss, means: Floats, batch: Batch) -> tuple[Floats, Floats]:
    weights = row_weights(batch)
    with np.errstate(over="ignore", invalid="ignore"):
        spread = np.square(_response(loss, batch) - means[:, None]) @ weights
        return batch.design.cross(weights, squared=True), spread


@np.errstate(all="ignore")
def _measure(
    loss: Loss, used: Parameters, coefficients: Floats, wanted: Parameters, block: Batch
) -> tuple[Floats, Floats]:
    each, residuals = loss.measure(block.y, used.predictors(block, coefficients))
    deviances = each.sum(axis=1) if block.weights is None else each @ block.weights
    return deviances, wanted.cross(block, residuals)
