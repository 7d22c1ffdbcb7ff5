"""The weights of a stack, from its members' held-out predictions.

They are not negative and sum to one, and minimise squared error (Breiman 1996, "Stacked
regressions") or log loss. The latter is by the constrained Newton method (Wang 2007, "On fast
computation of the non-parametric maximum likelihood estimate of a mixing distribution").
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from betahat.core.prediction import Prediction
from betahat.core.scores import Truth
from betahat.data.factor import Factor
from betahat.numerics.step_halving import descend
from betahat.runtime.arrays import Floats
from betahat.runtime.threads import serial_blas

# A member with less than this share of the largest weight is not worth fitting and keeping.
_LEAST_WEIGHT = 0.01
_LEAST_PROBABILITY = 1e-12


def weighted_mean(members: Sequence[Prediction], weights: Floats) -> Floats:
    """Of their means or probabilities. A member has one weight, or one for each row."""
    by_row_last = (np.asarray(member.values).T for member in members)
    return np.ascontiguousarray(np.transpose(sum(map(np.multiply, by_row_last, weights))))


def row_fits(truth: Truth, members: Sequence[Prediction]) -> Floats:
    """A column for each member: its errors, or the probability that it gave each true class."""
    values, actual = [np.asarray(member.values) for member in members], truth.values
    if not isinstance(actual, Factor):
        return np.column_stack([actual - means for means in values])
    given = np.column_stack([shares[np.arange(len(actual)), actual.codes] for shares in values])
    return np.maximum(given, _LEAST_PROBABILITY)


def stacking_weights(truth: Truth, fits: Floats) -> Floats:
    """From `row_fits`. A member whose column is missing gets none; with no rows, they are equal."""
    weights, kept = np.zeros(fits.shape[1]), ~np.isnan(fits).any(axis=0)
    if not len(fits) or not kept.any():
        return weights + 1 / len(weights)
    shares = np.broadcast_to(truth.shares, len(fits))
    solve = _least_log_loss if isinstance(truth.values, Factor) else _least_squares
    with serial_blas:
        weights[kept] = solve(fits[:, kept], shares)
        kept = weights >= _LEAST_WEIGHT * weights.max()
        if weights[~kept].any():
            weights[kept], weights[~kept] = solve(fits[:, kept], shares), 0
    return weights


def _least_squares(errors: Floats, shares: Floats) -> Floats:
    """With a row of ones added, non-negative least squares finds a multiple of the solution."""
    errors = errors * np.sqrt(shares)[:, None]
    least = np.linalg.norm(errors, axis=0).min()
    if least == 0:
        return np.eye(errors.shape[1])[np.argmin(np.abs(errors).max(axis=0))]
    design = np.vstack([np.linalg.qr(errors / least, mode="r"), np.ones(errors.shape[1])])
    # Columns of one length, so that a wild member costs the others no digits.
    lengths = np.linalg.norm(design, axis=0)
    weights = nnls(design / lengths, np.eye(len(design))[-1], maxiter=1000)[0] / lengths
    return weights / weights.sum()


class _Mixture(NamedTuple):
    coefficients: Floats
    objective: float


def _least_log_loss(given: Floats, shares: Floats) -> Floats:
    def evaluate(weights: Floats) -> _Mixture:
        return _Mixture(weights, -float(shares @ np.log(given @ weights)))

    def propose(point: _Mixture) -> Floats:
        return _least_squares(given / (given @ point.coefficients)[:, None] - 2, shares)

    start = evaluate(np.full(given.shape[1], 1 / given.shape[1]))
    return descend(start, propose, evaluate, tolerance=1e-9, max_iterations=50).last.coefficients
