"""Ways to minimise a quadratic plus the penalty, and the choice among them.

Each has the `solve` of `DenseQuadratic`, and is `exact` if one call is enough.
"""

from typing import TypeAlias

import numpy as np

from betahat.linear.algebra.triangular import invert_upper
from betahat.linear.penalized.hessian import RowHessian
from betahat.linear.penalized.implicit import ImplicitQuadratic
from betahat.linear.penalized.low_rank import LowRankQuadratic
from betahat.linear.penalized.objectives import FromRows, Objective
from betahat.linear.penalized.parameters import Parameters
from betahat.linear.penalized.quadratic import DAMPING, DenseQuadratic
from betahat.runtime.arrays import Floats

# A Hessian and its factor then take 100 MB.
_MOST_DENSE_PARAMETERS = 2_500
# A Hessian is not worth forming if it costs more than this many products with it.
_MOST_PRODUCTS = 1_000
# As a share of the Hessian's diagonal.
_LEAST_RIDGE = 1e-5
# Below these, a Cholesky factor for each lambda costs less than one eigendecomposition.
_LEAST_FOR_SPECTRUM = 50
_LEAST_LAMBDAS_FOR_SPECTRUM = 3


class RidgeSpectrum:
    """Ridge alone. One decomposition makes the Hessian and the penalty both diagonal."""

    exact = True

    def __init__(self, hessian: Floats, ridge: Floats, lam: float) -> None:
        self.hessian, self.ridge, self.lam = hessian, ridge, lam
        penalised = hessian + np.diag(lam * ridge + DAMPING * hessian.diagonal())
        whitening = invert_upper(np.asarray(np.linalg.cholesky(penalised).T, dtype=np.float64))
        scaled = whitening * np.sqrt(ridge)[:, None]
        self.spectrum, rotation = np.linalg.eigh(scaled.T @ scaled)
        self.basis = whitening @ rotation

    def solve(
        self, coefficients: Floats, slopes: Floats, lambdas: Floats, tolerance: float, chained: bool
    ) -> bool:
        curvatures = 1 + (lambdas[:, None] - self.lam) * self.spectrum
        # The second round takes out the damping.
        for _ in range(2 if chained else 1):
            pull = slopes - lambdas[:, None] * self.ridge * coefficients
            step = (pull @ self.basis / curvatures) @ self.basis.T
            coefficients += step
            slopes -= step @ self.hessian
        return True


Curvature: TypeAlias = DenseQuadratic | LowRankQuadratic | RidgeSpectrum | ImplicitQuadratic


def curvature_at(
    objective: Objective,
    used: Parameters,
    at: Floats,
    lasso: Floats,
    ridge: Floats,
    lambdas: Floats,
) -> Curvature:
    """For these parameters, with their penalties, and lambdas like these."""
    if not isinstance(objective, FromRows):
        return _for_matrix(objective.hessian(used), lasso, ridge, lambdas)
    hessian, height = RowHessian(objective, used, at), objective.rows.height
    if used.columns.has_sparse_gram:
        return ImplicitQuadratic(hessian.sparse(), hessian.diagonal(), lasso, ridge)
    # The low-rank solver divides by the ridge.
    if _outnumber_rows(used, at, height) and lasso.any():
        is_held = lambdas[-1] * ridge > _LEAST_RIDGE * hessian.diagonal()
        if is_held[lasso > 0].all():
            return LowRankQuadratic(hessian.root(), lasso, ridge)
    if _is_worth_forming(hessian, used, height):
        return _for_matrix(hessian.dense(), lasso, ridge, lambdas)
    return ImplicitQuadratic(hessian.times, hessian.diagonal(), lasso, ridge)


def _for_matrix(hessian: Floats, lasso: Floats, ridge: Floats, lambdas: Floats) -> Curvature:
    is_ridge = ridge.any() and not lasso.any() and lambdas[-1] > 0
    is_large = len(hessian) >= _LEAST_FOR_SPECTRUM and len(lambdas) >= _LEAST_LAMBDAS_FOR_SPECTRUM
    if is_ridge and is_large:
        return RidgeSpectrum(hessian, ridge, lambdas[-1])
    return DenseQuadratic(hessian, lasso, ridge)


def _outnumber_rows(used: Parameters, at: Floats, height: int) -> bool:
    """Whether the columns that are in do, and are mostly plain numbers for one output."""
    is_dense = used.outputs == 1 and used.columns.product_cost >= len(used) / 4
    return is_dense and height <= min(_MOST_DENSE_PARAMETERS, int(np.count_nonzero(at)))


def _is_worth_forming(hessian: RowHessian, used: Parameters, height: int) -> bool:
    if len(used) > _MOST_DENSE_PARAMETERS or used.columns.favours_products(height, _MOST_PRODUCTS):
        return False
    return hessian.dense_cost <= _MOST_PRODUCTS * 2 * used.outputs * used.columns.product_cost
