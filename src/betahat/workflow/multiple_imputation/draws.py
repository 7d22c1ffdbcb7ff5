"""Draws for the gaps of one column, given the others. Each draws its model's parameters too.

The predictors are standardised, with an array row each, the first of them ones.
"""

import numpy as np

from betahat.numerics.softmax import softmax
from betahat.runtime.arrays import Floats, Ints

# A residual comes from the nearest half of the rows, and a copy from the nearest ten.
_SIMILAR_PARTS, _DONORS = 2, 10
# The least size of a residual that is modelled, as a share of their mean size.
_LEAST_SIZE = 0.3
# It keeps collinear predictors solvable; as a share of each one's sum of squares.
_RIDGE = 1e-6
# Of a normal prior on each log odds ratio, which stays finite under separation.
_PRIOR_VARIANCE = 2.5**2
_NEWTON_STEPS, _TOLERANCE, _LONGEST_STEP = 25, 0.3, 4.0


def drawn_numbers(
    known: Floats, values: Floats, wanted: Floats, scaling: int, stream: np.random.Generator
) -> tuple[Floats, Ints]:
    """For each wanted row a new value and, in case that will not do, a known row to copy.

    The value is a local residual draw (Schenker and Taylor 1996): the row's mean, plus the residual
    of a row with a similar one. The row to copy is by predictive mean matching (Little 1988), which
    is biased where the gaps lie beyond the known rows. The residuals' size may vary with the first
    `scaling` predictors.
    """
    width, count = known.shape
    lower = np.linalg.cholesky(known @ known.T + _RIDGE * count * np.eye(width))
    inverse = np.linalg.inv(lower)
    effects = inverse @ (known @ values)
    means = (effects @ inverse) @ known
    residuals = values - means
    inflation = np.sqrt(count / stream.chisquare(count - width))
    drawn = effects + inflation * residuals.std() * stream.standard_normal(width)
    targets, order = (drawn @ inverse) @ wanted, np.argsort(means)
    similar, donors = (
        order[_among_nearest(means[order], targets, size, stream)]
        for size in (-(-count // _SIMILAR_PARTS), min(_DONORS, -(-count // 5)))
    )
    slopes = np.linalg.lstsq(known[:scaling].T, np.abs(residuals))[0]
    floor = _LEAST_SIZE * np.abs(residuals).mean() or 1.0
    own, lent = (
        np.maximum(slopes @ x, floor) for x in (wanted[:scaling], known[:scaling, similar])
    )
    return targets + inflation * residuals[similar] * own / lent, donors


def _among_nearest(means: Floats, targets: Floats, size: int, stream: np.random.Generator) -> Ints:
    """For each target, a random one of so many nearest of the sorted means."""
    starts = np.searchsorted((means[:-size] + means[size:]) / 2, targets)
    chosen = starts + stream.integers(size, size=len(targets))
    is_new = np.diff(means, prepend=-np.inf) > 0
    if is_new.all():
        return chosen
    # Rows of equal means are equally near. They are drawn by the Bayesian bootstrap (Rubin 1981).
    edges, run = np.append(np.flatnonzero(is_new), len(means)), is_new.cumsum()[chosen] - 1
    mass = np.append(0, stream.standard_exponential(len(means)).cumsum())
    drawn = mass.searchsorted(stream.uniform(mass[edges[run]], mass[edges[run + 1]]), "right") - 1
    return np.minimum(drawn, edges[run + 1] - 1)


def drawn_levels(
    known: Floats, codes: Ints, wanted: Floats, coefficients: Floats, stream: np.random.Generator
) -> Ints:
    """From a multinomial logit fitted under the weights of a Bayesian bootstrap.

    Each level is fitted against the commonest (Begg and Gray 1984), so that many cost little.
    `coefficients` has a row per level. It is where the fits start, and is updated.
    """
    weights, commonest = stream.standard_exponential(len(codes)), np.bincount(codes).argmax()
    for level in np.delete(np.arange(len(coefficients)), commonest):
        rows = np.flatnonzero((codes == level) | (codes == commonest))
        _fit_logit(known.take(rows, 1), codes[rows] == level, weights[rows], coefficients[level])
    below = softmax(coefficients @ wanted)[:-1].cumsum(axis=0)
    return (stream.random(wanted.shape[1]) > below).sum(axis=0)


def _fit_logit(predictors: Floats, outcome: np.ndarray, weights: Floats, slopes: Floats) -> None:
    """Newton's method, in place, until a step is small beside the standard errors."""
    precision = np.append(_RIDGE, np.full(len(slopes) - 1, 1 / _PRIOR_VARIANCE))
    for _ in range(_NEWTON_STEPS):
        chances = (1 + np.tanh(slopes @ predictors / 2)) / 2
        gradient = predictors @ (weights * (outcome - chances)) - precision * slopes
        scaled = predictors * np.sqrt(weights * chances * (1 - chances))
        step = np.linalg.solve(scaled @ scaled.T + np.diag(precision), gradient)
        length = np.sqrt(np.square(step @ predictors).mean())
        slopes += step * _LONGEST_STEP / max(length, _LONGEST_STEP)
        if step @ gradient < _TOLERANCE:
            return
