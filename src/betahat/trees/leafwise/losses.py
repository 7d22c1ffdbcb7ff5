"""Boosting's losses and their derivatives (Friedman, Hastie and Tibshirani 2000).

The Tweedie deviance is that of Jorgensen (1987), and the pinball loss that of Koenker and Bassett
(1978).
"""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from betahat.numerics.exponential import LOG2_E, exp2
from betahat.numerics.softmax import softmax
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.intrinsics import bits_float, float_bits
from betahat.runtime.kernel import helper, kernel
from betahat.trees.search.packed_sums import pack

Family: TypeAlias = Literal[
    "gaussian", "binomial", "multinomial", "poisson", "gamma", "tweedie", "quantile"
]
GAUSSIAN, BINOMIAL, MULTINOMIAL, POISSON, GAMMA, TWEEDIE, QUANTILE = range(7)
# The columns of the sums that `differentiate` gives. The losses are in the first line alone.
ABSOLUTE, SQUARES, CURVATURE, TRAINING_LOSS, HELD_OUT_LOSS = range(5)

_LOG_TWO = float(np.log(2))
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_LEAST_MEAN = 1e-12


class Loss(NamedTuple):
    code: int
    name: str
    # Newton's step is unbounded where the curvature vanishes, so a leaf's is held to this.
    longest_step: float
    # A fall by less than this share of the first loss is no progress. The log loss of separable
    # classes falls for ever, to no purpose; that of a number may hide any detail above rounding
    # error under one large effect.
    resolution: float
    # The quantile, or the power of the mean that the variance follows.
    parameter: float = 0.0


LOSSES: dict[Family, Loss] = {
    "gaussian": Loss(GAUSSIAN, "mean squared error", np.inf, 1e-20),
    "binomial": Loss(BINOMIAL, "log loss", 10.0, 2e-5),
    "multinomial": Loss(MULTINOMIAL, "log loss", 10.0, 2e-5),
    "poisson": Loss(POISSON, "mean deviance", 3.0, 1e-12, 1.0),
    "gamma": Loss(GAMMA, "mean deviance", 3.0, 1e-12, 2.0),
    "tweedie": Loss(TWEEDIE, "mean deviance", 3.0, 1e-12, 1.5),
    "quantile": Loss(QUANTILE, "pinball loss", np.inf, 1e-10, 0.5),
}
_LOG_LINKS = (POISSON, GAMMA, TWEEDIE)


def best_constant(
    loss: Loss, y: Floats, weights: Floats, offset: Floats | None, outputs: int
) -> Floats:
    """The scores that boosting starts from."""
    if loss.code == MULTINOMIAL:
        totals = np.bincount(y.astype(np.int64), weights, outputs)
        return np.log(np.maximum(totals / totals.sum(), _LEAST_MEAN))
    shift = np.zeros(1) if offset is None else offset
    if loss.code == QUANTILE:
        return np.quantile(y - shift, [loss.parameter], weights=weights, method="inverted_cdf")
    if loss.code == GAUSSIAN:
        # From one of the values, so that a constant response is met exactly.
        rest = y - shift
        return np.array([rest[0] + np.average(rest - rest[0], weights=weights)])
    if loss.code in _LOG_LINKS:
        scaled = weights * np.exp((1 - loss.parameter) * shift)
        return np.log([np.sum(scaled * y) / np.sum(scaled * np.exp(shift)) or _LEAST_MEAN])
    mean = max(float(np.average(y, weights=weights)), _LEAST_MEAN)
    return np.log([mean / max(1 - mean, _LEAST_MEAN)]) - shift.mean()


def constant_terms(loss: Loss, y: Floats) -> Floats | None:
    """The part of each row's deviance that no score changes, which `differentiate` leaves out."""
    if loss.code == POISSON:
        return 2 * y * (np.log(np.where(y > 0, y, 1)) - 1)
    if loss.code == GAMMA:
        return -2 * (1 + np.log(y))
    power = loss.parameter
    return 2 * y ** (2 - power) / ((1 - power) * (2 - power)) if loss.code == TWEEDIE else None


def means(family: Family, scores: Floats) -> Floats:
    """From a row of scores to the response's mean, or each class's probability."""
    if family == "multinomial":
        return softmax(scores.T).T
    if family == "binomial":
        return 1 / (1 + np.exp(np.minimum(-scores[:, 0], 700)))
    return np.exp(scores[:, 0]) if LOSSES[family].code in _LOG_LINKS else scores[:, 0]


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


@helper(reorder=True)
def _at_row(code: int, parameter: float, score: float, y: float) -> tuple[float, float, float]:
    """One row's loss, and its first two derivatives.

    A multinomial score is a log probability, and its parameter is the number of classes.
    """
    if code == GAUSSIAN:
        return (score - y) * (score - y), score - y, 1.0
    if code == BINOMIAL:
        odds = _exp(-abs(score))
        likelier = 1 / (1 + odds)
        loss = max(score, 0.0) - y * score + _log(1 + odds)
        return loss, likelier * (1.0 if score > 0 else odds) - y, odds * likelier * likelier
    if code == QUANTILE:
        gradient = (1.0 if score > y else 0.0) - parameter
        return gradient * (score - y), gradient, 1.0
    if code == GAMMA:
        ratio = y * _exp(-score)
        return 2 * (ratio + score), 1 - ratio, ratio
    if code == TWEEDIE:
        return _tweedie(parameter, score, y)
    mean = _exp(score)
    if code == POISSON:
        return 2 * (mean - y * score), mean - y, mean
    return -y * score, mean - y, mean * (1 - mean) * (parameter / (parameter - 1))


@helper(reorder=True)
def _tweedie(power: float, score: float, y: float) -> tuple[float, float, float]:
    over_one, under_two = power - 1, 2 - power
    observed, expected = y * _exp(-over_one * score), _exp(under_two * score)
    loss = observed / over_one + expected / under_two
    return 2 * loss, expected - observed, under_two * expected + over_one * observed


@helper(reorder=True)
def _log_totals(scores: Floats, start: int, stop: int, scratch: Floats) -> None:
    """Put the log of each row's sum of exponentials in scratch[0]."""
    highest, totals = scratch[0, start:stop], scratch[1, start:stop]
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
    code: int,
    parameter: float,
    y: Floats,
    weights: Floats,
    scores: Floats,
    bounds: tuple[int, int],
    scratch: Floats,
    scales: Floats,
    pairs: Ints,
    sums: Floats,
) -> None:
    """Pack some rows' weighted derivatives, an array row per output. Held-out weights are negative.

    `scales` turns them into units. Whether the units were large enough shows in `sums`.
    """
    start, stop = bounds
    if code == MULTINOMIAL:
        _log_totals(scores, start, stop, scratch)
        parameter = float(len(scores))
    truths, signed, log_totals = y[start:stop], weights[start:stop], scratch[0, start:stop]
    training = held_out = 0.0
    for line in range(len(scores)):
        values, packed = scores[line, start:stop], pairs[line, start:stop]
        per_gradient, per_hessian = scales[line, 0], scales[line, 1]
        absolute = squares = curvature = 0.0
        for row in range(len(values)):
            score, truth, weight = values[row], truths[row], max(signed[row], 0.0)
            if code == MULTINOMIAL:
                score, truth = score - log_totals[row], 1.0 if truth == line else 0.0
            loss, first, second = _at_row(code, parameter, score, truth)
            pair = pack(weight * first * per_gradient, weight * second * per_hessian)
            packed[row] = pair if weight > 0 else 0
            training += weight * loss
            held_out += (weight - signed[row]) * loss
            absolute += abs(weight * first)
            squares += (weight * first) ** 2
            curvature += weight * second
        sums[line, ABSOLUTE], sums[line, SQUARES] = absolute, squares
        sums[line, CURVATURE] = curvature
    sums[0, TRAINING_LOSS], sums[0, HELD_OUT_LOSS] = training, held_out
