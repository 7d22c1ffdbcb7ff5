"""Boosting's losses and their derivatives (Friedman, Hastie and Tibshirani 2000).

The Tweedie deviance is that of Jorgensen (1987), and the pinball loss that of Koenker and Bassett
(1978).
"""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numba.extending import overload

from betahat.numerics.exponential import LOG2_E, exp2
from betahat.numerics.softmax import softmax
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.intrinsics import bits_float, float_bits
from betahat.runtime.kernel import helper, kernel
from betahat.trees.search.packed_sums import pack

Family: TypeAlias = Literal[
    "gaussian", "binomial", "multinomial", "poisson", "gamma", "tweedie", "quantile"
]
# The columns of the sums that `differentiate` gives. The losses are in the first line alone.
ABSOLUTE, SQUARES, CURVATURE, TRAINING_LOSS, HELD_OUT_LOSS = range(5)

_LOG_TWO = math.log(2)
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_LEAST_MEAN = 1e-12


# One row's loss, and its first two derivatives.
Derivatives: TypeAlias = tuple[float, float, float]


class _Parameter(NamedTuple):
    # The quantile, the power of the mean that the variance follows, or the number of classes.
    parameter: float = 0.0


class Loss(_Parameter):
    """A kernel is compiled for each subclass, with that one's `at_row` alone."""

    name = "mean deviance"
    # Newton's step is unbounded where the curvature vanishes, so a leaf's is held to this.
    longest_step = 3.0
    # A fall by less than this share of the first loss is no progress. The log loss of separable
    # classes falls for ever, to no purpose; that of a number may hide any detail above rounding
    # error under one large effect.
    resolution = 1e-12

    def constant_terms(self, y: Floats) -> Floats | None:
        """The part of each row's loss that no score changes, which `at_row` leaves out."""
        return None


class GaussianLoss(Loss):
    name, longest_step, resolution = "mean squared error", np.inf, 1e-20

    def at_row(self, score: float, y: float) -> Derivatives:
        return (score - y) * (score - y), score - y, 1.0


class QuantileLoss(Loss):
    name, longest_step, resolution = "pinball loss", np.inf, 1e-10

    def at_row(self, score: float, y: float) -> Derivatives:
        gradient = (1.0 if score > y else 0.0) - self.parameter
        return gradient * (score - y), gradient, 1.0


class BinomialLoss(Loss):
    name, longest_step, resolution = "log loss", 10.0, 2e-5

    def at_row(self, score: float, y: float) -> Derivatives:
        odds = _exp(-abs(score))
        likelier = 1 / (1 + odds)
        loss = max(score, 0.0) - y * score + _log(1 + odds)
        return loss, likelier * (1.0 if score > 0 else odds) - y, odds * likelier * likelier


class SoftmaxLoss(BinomialLoss):
    def at_row(self, score: float, y: float) -> Derivatives:
        """The score is one class's log probability."""
        mean = _exp(score)
        return -y * score, mean - y, mean * (1 - mean) * (self.parameter / (self.parameter - 1))


class PoissonLoss(Loss):
    def at_row(self, score: float, y: float) -> Derivatives:
        mean = _exp(score)
        return 2 * (mean - y * score), mean - y, mean

    def constant_terms(self, y: Floats) -> Floats:
        return 2 * y * (np.log(np.where(y > 0, y, 1)) - 1)


class GammaLoss(Loss):
    def at_row(self, score: float, y: float) -> Derivatives:
        ratio = y * _exp(-score)
        return 2 * (ratio + score), 1 - ratio, ratio

    def constant_terms(self, y: Floats) -> Floats:
        return -2 * (1 + np.log(y))


class TweedieLoss(Loss):
    def at_row(self, score: float, y: float) -> Derivatives:
        over_one, under_two = self.parameter - 1, 2 - self.parameter
        observed, expected = y * _exp(-over_one * score), _exp(under_two * score)
        loss = observed * (2 / over_one) + expected * (2 / under_two)
        return loss, expected - observed, under_two * expected + over_one * observed

    def constant_terms(self, y: Floats) -> Floats:
        power = self.parameter
        return 2 * y ** (2 - power) / ((1 - power) * (2 - power))


LOSSES: dict[Family, Loss] = {
    "gaussian": GaussianLoss(),
    "binomial": BinomialLoss(),
    "multinomial": SoftmaxLoss(),
    "poisson": PoissonLoss(1.0),
    "gamma": GammaLoss(2.0),
    "tweedie": TweedieLoss(1.5),
    "quantile": QuantileLoss(0.5),
}
_LOG_LINKS = (PoissonLoss, GammaLoss, TweedieLoss)


def best_constant(
    loss: Loss, y: Floats, weights: Floats, offset: Floats | None, outputs: int
) -> Floats:
    """The scores that boosting starts from."""
    if isinstance(loss, SoftmaxLoss):
        totals = np.bincount(y.astype(np.int64), weights, outputs)
        return np.log(np.maximum(totals / totals.sum(), _LEAST_MEAN))
    shift = np.zeros(1) if offset is None else offset
    if isinstance(loss, QuantileLoss):
        return np.quantile(y - shift, [loss.parameter], weights=weights, method="inverted_cdf")
    if isinstance(loss, GaussianLoss):
        # From one of the values, so that a constant response is met exactly.
        rest = y - shift
        return np.array([rest[0] + np.average(rest - rest[0], weights=weights)])
    if isinstance(loss, _LOG_LINKS):
        scaled = weights * np.exp((1 - loss.parameter) * shift)
        return np.log([np.sum(scaled * y) / np.sum(scaled * np.exp(shift)) or _LEAST_MEAN])
    mean = max(float(np.average(y, weights=weights)), _LEAST_MEAN)
    return np.log([mean / max(1 - mean, _LEAST_MEAN)]) - shift.mean()


def means(family: Family, scores: Floats) -> Floats:
    """From a row of scores to the response's mean, or each class's probability."""
    if family == "multinomial":
        return softmax(scores.T).T
    if family == "binomial":
        return 1 / (1 + np.exp(np.minimum(-scores[:, 0], 700)))
    return np.exp(scores[:, 0]) if isinstance(LOSSES[family], _LOG_LINKS) else scores[:, 0]


@helper
def _exp(x: float) -> float:
    return exp2(min(max(x, -700.0), 700.0) * LOG2_E)


@helper(reorder=True)
def _log(x: float) -> float:
    """Of a positive number, to 12 digits. Unlike the C library's, it vectorises."""
    twos = (float_bits(x) - _ROOT_HALF_BITS) >> 52
    near_one = bits_float(float_bits(x) - (twos << 52))
    ratio, series = (near_one - 1) / (near_one + 1), 0.0
    for power in range(6, -1, -1):
        series = 2 / (2 * power + 1) + series * (ratio * ratio)
    return twos * _LOG_TWO + ratio * series


def _at_row(loss: Loss, score: float, y: float) -> Any:
    """Within a kernel, the loss's `at_row`."""


@overload(_at_row, strict=False, inline="always")
def _choose_at_row(loss: Any, score: Any, y: Any) -> Any:
    at_row = helper(reorder=True)(loss.instance_class.at_row)
    return lambda loss, score, y: at_row(loss, score, y)


@helper(reorder=True)
def _log_totals(scores: Floats, start: int, stop: int, highest: Floats, totals: Floats) -> None:
    """Put the log of each row's sum of exponentials in `highest`."""
    for row in range(len(highest)):
        highest[row], totals[row] = -np.inf, 0.0
    for line in range(len(scores)):
        values = scores[line, start:stop]
        for row in range(len(values)):
            highest[row] = max(highest[row], values[row])
    for line in range(len(scores)):
        values = scores[line, start:stop]
        for row in range(len(values)):
            totals[row] += _exp(values[row] - highest[row])
    for row in range(len(highest)):
        highest[row] += _log(totals[row])


@kernel(reorder=True, allocates=False)
def differentiate(
    loss: Loss,
    y: Floats,
    weights: Floats,
    scores: Floats,
    bounds: tuple[int, int],
    scratch: Floats | None,
    scales: Floats,
    pairs: Ints,
    sums: Floats,
) -> None:
    """Pack some rows' weighted derivatives, an array row per output. Held-out weights are negative.

    `scales` turns them into units. Whether the units were large enough shows in `sums`.
    `scratch` is for the multinomial loss alone.
    """
    start, stop = bounds
    if scratch is not None:
        log_totals = scratch[0, start:stop]
        _log_totals(scores, start, stop, log_totals, scratch[1, start:stop])
    truths, signed = y[start:stop], weights[start:stop]
    training = held_out = 0.0
    for line in range(len(scores)):
        values, packed = scores[line, start:stop], pairs[line, start:stop]
        per_gradient, per_hessian = scales[line, 0], scales[line, 1]
        absolute = squares = curvature = 0.0
        for row in range(len(values)):
            score, truth, weight = values[row], truths[row], max(signed[row], 0.0)
            if scratch is not None:
                score, truth = score - log_totals[row], 1.0 if truth == line else 0.0
            value, first, second = _at_row(loss, score, truth)
            pair = pack(weight * first * per_gradient, weight * second * per_hessian)
            packed[row] = pair if weight > 0 else 0
            training += weight * value
            held_out += (weight - signed[row]) * value
            absolute += abs(weight * first)
            squares += (weight * first) * (weight * first)
            curvature += weight * second
        sums[line, ABSOLUTE], sums[line, SQUARES] = absolute, squares
        sums[line, CURVATURE] = curvature
    sums[0, TRAINING_LOSS], sums[0, HELD_OUT_LOSS] = training, held_out
