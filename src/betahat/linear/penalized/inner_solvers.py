"""The choice of solver for a quadratic plus the elastic net penalty: coordinate descent where the
Hessian is worth forming, and otherwise conjugate gradients. A solver is `exact` if one call is
enough."""

from typing import TypeAlias

from betahat.linear.penalized.conjugate_gradients import ImplicitQuadratic
from betahat.linear.penalized.hessian import RowHessian
from betahat.linear.penalized.objectives import FromRows, Objective, favours_products
from betahat.linear.penalized.parameters import Parameters
from betahat.linear.penalized.quadratic import DenseQuadratic
from betahat.runtime.arrays import Floats

# A Hessian and its factor then take 100 MB.
_MOST_DENSE_PARAMETERS = 2_500
# A Hessian is not worth forming if it costs more than this many products with it.
_MOST_PRODUCTS = 1_000


InnerSolver: TypeAlias = DenseQuadratic | ImplicitQuadratic


def inner_solver_at(
    objective: Objective, used: Parameters, at: Floats, lasso: Floats, ridge: Floats
) -> InnerSolver:
    """For these parameters with their penalties, and the Hessian at these coefficients."""
    if not isinstance(objective, FromRows):
        return DenseQuadratic(objective.hessian(used), lasso, ridge)
    hessian = RowHessian(objective, used, at)
    if used.has_block_gram:
        return ImplicitQuadratic(hessian.by_blocks(), hessian.diagonal(), lasso, ridge)
    if _is_worth_forming(hessian, used, objective.rows.height):
        return DenseQuadratic(hessian.dense(), lasso, ridge)
    return ImplicitQuadratic(hessian.times, hessian.diagonal(), lasso, ridge)


def _is_worth_forming(hessian: RowHessian, used: Parameters, height: int) -> bool:
    if len(used) > _MOST_DENSE_PARAMETERS or favours_products(used.columns, height, _MOST_PRODUCTS):
        return False
    return hessian.dense_cost <= _MOST_PRODUCTS * 2 * used.outputs * used.columns.product_cost
