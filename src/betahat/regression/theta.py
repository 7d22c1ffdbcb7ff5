"""The negative binomial's theta by maximum likelihood (Venables and Ripley 2002, section 7.4)."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from betahat.regression.families import NegativeBinomial
from betahat.regression.irls import IRLS
from betahat.regression.rows import Batch, Rows
from betahat.runtime.arrays import Floats

_MOST_ROUNDS = 50
_MOST_STEPS = 100
# Past this, the likelihood cannot be told from the Poisson's.
_LARGEST = 1e7
_TOLERANCE = 1e-7


class Theta(NamedTuple):
    # Infinite if the counts vary no more than Poisson counts do.
    estimate: float
    std_error: float
    converged: bool


def estimate_theta(rows: Rows, family: NegativeBinomial) -> Theta:
    """Alternate between the coefficients and theta. They are orthogonal, so few rounds suffice."""
    poisson = IRLS(rows, replace(family, theta=np.inf)).fit()
    coefficients, counts = poisson.coefficients, rows.reduce(_count_table, _merge_tables)
    excess, squares = rows.total(partial(_moments, family, coefficients))
    # The excess is the likelihood's slope in 1 / theta, at the Poisson fit.
    if excess * _LARGEST <= squares or not counts[0] @ counts[1]:
        return Theta(np.inf, np.nan, True)
    theta = squares / excess
    for _ in range(_MOST_ROUNDS):
        earlier = theta
        theta, information = _newton_theta(rows, family, coefficients, counts, theta)
        if theta >= _LARGEST:
            return Theta(np.inf, np.nan, True)
        if converged := abs(np.log(theta / earlier)) < _TOLERANCE * max(1, theta / 10):
            break
        irls = IRLS(rows, replace(family, theta=theta), 1e-12, poisson.first.kept)
        coefficients = irls.descend(irls.evaluate(coefficients), 25).last.coefficients
    return Theta(theta, information**-0.5 if information > 0 else np.nan, bool(converged))


def _newton_theta(
    rows: Rows, family: NegativeBinomial, coefficients: Floats, counts: Floats, theta: float
) -> tuple[float, float]:
    """Newton's method on log theta at fixed means. Also returns the information about theta."""
    (values, weights), longest, step = counts, 1.0, 0.0
    for _ in range(_MOST_STEPS):
        score, information = rows.total(partial(_derivatives, family, coefficients, theta))
        score += weights @ (special.digamma(theta + values) - special.digamma(theta))
        information += weights @ (special.zeta(2, theta) - special.zeta(2, theta + values))
        curvature = theta * information - score
        longest /= 2 if score * step < 0 else 1
        step = float(
            np.clip(score / curvature if curvature > 0 else np.sign(score), -longest, longest)
        )
        theta *= np.exp(step)
        if abs(step) < _TOLERANCE**0.5 or theta >= _LARGEST:
            break
    return float(theta), float(information)


def _count_table(batch: Batch) -> Floats:
    """The distinct counts and their weights, since the costly terms depend on the count alone."""
    return _tabulated(batch.y, batch.weights)


def _tabulated(values: Floats, weights: Floats | None) -> Floats:
    distinct, codes = np.unique(values, return_inverse=True)
    return np.array([distinct, np.bincount(codes, weights)])


def _merge_tables(first: Floats, second: Floats) -> Floats:
    return _tabulated(*np.hstack([first, second]))


def _moments(family: NegativeBinomial, coefficients: Floats, batch: Batch) -> tuple[float, float]:
    mean = family.link.inverse(batch.predictor(coefficients)).mean
    return batch.weighted((batch.y - mean) ** 2 - batch.y).sum(), batch.weighted(mean**2).sum()


def _derivatives(
    family: NegativeBinomial, coefficients: Floats, theta: float, batch: Batch
) -> tuple[float, float]:
    """The parts of the score and of the information that involve the means."""
    mean = family.link.inverse(batch.predictor(coefficients)).mean
    total = theta + mean
    gap = (mean - batch.y) / total
    score, information = gap - np.log1p(mean / theta), (gap - mean / theta) / total
    return batch.weighted(score).sum(), batch.weighted(information).sum()
