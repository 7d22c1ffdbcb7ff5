"""Ways to minimise a quadratic plus the penalty, and the choice among them.

Each has the `solve` of `DenseQuadratic`, and is `exact` if one call is enough.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from betahat.linear.algebra.triangular import invert_upper
from betahat.linear.penalized.low_rank import LowRankQuadratic
from betahat.linear.penalized.objectives import FromRows, Objective, Parameters
from betahat.linear.penalized.quadratic import DAMPING, DenseQuadratic
from betahat.runtime.arrays import Bools, Floats

_MOST_DENSE_PARAMETERS = 2_500
# A Hessian is not worth forming if it costs more than this many products with it.
_MOST_PRODUCTS = 1_000
_MOST_DENSIFIED = 400
# As a share of the Hessian's diagonal.
_LEAST_RIDGE = 1e-5
_LEAST_FOR_SPECTRUM = 50
_LEAST_LAMBDAS_FOR_SPECTRUM = 3
_MOST_ROUNDS = 30
_MOST_CONJUGATE_STEPS = 100
_MOST_SHORTENINGS = 8
_FIRST_DAMPING = 1e-2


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


class ImplicitQuadratic:
    """For a Hessian too large to form: Newton's method by conjugate gradients.

    Each round holds the coefficients' signs, and stops at zero any that would change theirs. More
    columns than rows can be free at once, so steps are damped, the more after one that overshoots.
    """

    exact = False

    def __init__(
        self, times: Callable[[Floats], Floats], diagonal: Floats, lasso: Floats, ridge: Floats
    ) -> None:
        self.times, self.diagonal, self.lasso, self.ridge = times, diagonal, lasso, ridge
        self.damping = _FIRST_DAMPING if lasso.any() else DAMPING

    def solve(
        self, coefficients: Floats, slopes: Floats, lambdas: Floats, tolerance: float, chained: bool
    ) -> bool:
        lasso, ridge = lambdas[:, None] * self.lasso, lambdas[:, None] * self.ridge
        scales, enough = 1 / (self.diagonal + ridge + 1e-300), np.full(1, tolerance)
        damping = np.full((len(lambdas), 1), self.damping)
        for rounds_left in range(_MOST_ROUNDS, -1, -1):
            smooth = slopes - ridge * coefficients
            signs = np.sign(np.where(coefficients != 0, coefficients, smooth))
            free = (coefficients != 0) | (np.abs(smooth) > lasso)
            pull = (smooth - lasso * signs) * free
            sizes = _dots(pull * scales, pull)
            if rounds_left == _MOST_ROUNDS:
                enough = np.maximum(1e-3 * sizes, tolerance)
            if (sizes <= enough).all() or not rounds_left:
                break
            stiffened = ridge + damping * self.diagonal
            goal = np.maximum(enough / 2, sizes / 100) if self.lasso.any() else enough / 2
            step = self._conjugate_gradients(pull * (sizes > enough), free, stiffened, scales, goal)
            damping = np.maximum(damping / 4, DAMPING)
            for _ in range(_MOST_SHORTENINGS):
                crossing = ((coefficients + step) * signs < 0) & (lasso > 0)
                move = np.where(crossing, -coefficients, step)
                bent = self.times(move)
                is_worse = _dots(move, pull - (bent + ridge * move) / 2) < 0
                if not is_worse.any():
                    break
                step *= np.where(is_worse, 0.25, 1.0)
                damping[is_worse] = np.maximum(8 * damping[is_worse], _FIRST_DAMPING)
            coefficients += move * ~is_worse
            slopes -= bent * ~is_worse
        self.damping = float(damping.min())
        return bool((sizes <= enough).all())

    def _conjugate_gradients(
        self, pull: Floats, free: Bools, ridge: Floats, scales: Floats, enough: Floats
    ) -> Floats:
        step, left, direction = np.zeros_like(pull), pull.copy(), pull * scales
        sizes = _dots(direction, left)
        for _ in range(_MOST_CONJUGATE_STEPS):
            going = sizes > enough
            if not going.any():
                break
            bent = (self.times(direction) + ridge * direction) * free
            # The floor stops a step along a direction of no curvature from being endless.
            length = going * sizes / (np.maximum(_dots(direction, bent), DAMPING * sizes) + 1e-300)
            step += length * direction
            left -= length * bent
            scaled = left * scales
            before, sizes = sizes, _dots(scaled, left)
            direction = scaled + sizes / (before + 1e-300) * direction
        return step


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->i", left, right)[:, None]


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
            return ImplicitQuadratic(lambda v: (sparse @ v.T).T, sparse.diagonal(), lasso, ridge)
        hessian = sparse.toarray()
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
