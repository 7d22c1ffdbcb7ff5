"""Ways to minimise a quadratic plus the penalty, and the choice among them.

Each has the `solve` of `DenseQuadratic`, and is `exact` if one call is enough.
"""

from functools import partial
from typing import TypeAlias

import numpy as np

from betahat.linear.algebra.triangular import invert_upper
from betahat.linear.penalized.implicit import ImplicitQuadratic
from betahat.linear.penalized.low_rank import LowRankQuadratic
from betahat.linear.penalized.objectives import FromRows, Objective, Parameters
from betahat.linear.penalized.quadratic import DAMPING, DenseQuadratic
from betahat.runtime.arrays import Floats

_MOST_DENSE_PARAMETERS = 2_500
# A Hessian is not worth forming if it costs more than this many products with it.
_MOST_PRODUCTS = 1_000
_MOST_DENSIFIED = 400
# As a share of the Hessian's diagonal.
_LEAST_RIDGE = 1e-5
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
        hessian = objective.hessian(used, at)
    elif used.outputs == 1 and used.columns.has_sparse_gram:
        sparse = objective.sparse_hessian(used, at)
        if len(used) > _MOST_DENSIFIED:
            return ImplicitQuadratic(sparse.times, sparse.diagonal, lasso, ridge)
        hessian = sparse.times(np.eye(len(used)))
    elif _outnumber_rows(objective, used, at, lambdas[-1] * ridge, lasso):
        return LowRankQuadratic(objective.hessian_root(used, at), lasso, ridge)
    elif _is_worth_forming(used, objective.rows.height):
        hessian = objective.hessian(used, at)
    else:
        times = partial(objective.hessian_times, used, at)
        return ImplicitQuadratic(times, objective.hessian_diagonal(used, at), lasso, ridge)
    is_ridge = ridge.any() and not lasso.any() and lambdas[-1] > 0
    if (
        is_ridge
        and len(used) >= _LEAST_FOR_SPECTRUM
        and len(lambdas) >= _LEAST_LAMBDAS_FOR_SPECTRUM
    ):
        return RidgeSpectrum(hessian, ridge, lambdas[-1])
    return DenseQuadratic(hessian, lasso, ridge)


def _outnumber_rows(
    objective: FromRows, used: Parameters, at: Floats, ridge: Floats, lasso: Floats
) -> bool:
    """Whether the columns that are in do, held by a ridge that is large enough to divide by."""
    height = objective.rows.height
    if used.outputs > 1 or height > min(_MOST_DENSE_PARAMETERS, int(np.count_nonzero(at))):
        return False
    if not lasso.any() or used.columns.product_cost < len(used) / 4:
        return False
    return bool((ridge > _LEAST_RIDGE * objective.hessian_diagonal(used, at))[lasso > 0].all())


def _is_worth_forming(used: Parameters, height: int) -> bool:
    if used.columns.favours_products(height, _MOST_PRODUCTS):
        return False
    cost = used.columns.gram_cost(height) if used.outputs == 1 else len(used) ** 2 / 2
    product = 2 * used.outputs * used.columns.product_cost
    return len(used) <= _MOST_DENSE_PARAMETERS and cost <= _MOST_PRODUCTS * product
