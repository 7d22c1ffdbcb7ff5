"""Tests that a smooth is zero: Wood (2013), "On p-values for smooth components of an extended
generalized additive model", and Wood (2013), "A simple test for random effects in regression
models"."""

from typing import NamedTuple

import numpy as np
from scipy import special

from betahat.runtime.arrays import Floats

# The places, between zero and the first pole, where the saddle point is sought.
_SHARES = special.expit(np.linspace(-16, 16, 129))
# The contour's parameter runs this far at most, in stretches of this many points.
_FARTHEST, _STRETCH = 60, 64


class SmoothTest(NamedTuple):
    reference_df: float
    # On the scale of chi-squared.
    statistic: float
    p_value: float


def chi_squared_mixture_tail(statistic: float, weights: Floats, residual_df: float) -> float:
    """The chance that a weighted sum of squared normals, over an estimated scale, exceeds this.

    It inverts the moment generating function along a contour through the saddle point (Rice 1980),
    so a small tail keeps its relative accuracy.
    """
    if not statistic > 0:
        return 1.0 if statistic <= 0 else np.nan

    def log_integrand(s: Floats) -> Floats:
        above = -np.log(1 - 2 * np.outer(s, weights)).sum(axis=1) / 2 - np.log(s)
        if residual_df == np.inf:
            return above - s * statistic
        return above - residual_df / 2 * np.log(1 + 2 * s * statistic / residual_df)

    pole = 1 / (2 * weights.max())
    saddle = pole * _SHARES[np.argmin(log_integrand(pole * _SHARES))]
    # A hyperbola that leans to the right ends the oscillation, but must keep clear of many poles.
    lean, radius = min(np.pi / 6, len(weights) ** -0.5), min(saddle, pole - saddle)
    step, integral = lean / 5, 0.0
    for start in np.arange(step / 2, _FARTHEST, _STRETCH * step):
        along = start + step * np.arange(_STRETCH)
        path = saddle + radius * (
            np.sin(lean) * (np.cosh(along) - 1) + 1j * np.cos(lean) * np.sinh(along)
        )
        slope = radius * (np.sin(lean) * np.sinh(along) + 1j * np.cos(lean) * np.cosh(along))
        terms = np.exp(log_integrand(path)) * slope * step / np.pi
        integral += terms.imag.sum()
        if abs(terms[-1]) <= 1e-14 * abs(integral):
            break
    return float(np.clip(integral, 0, 1))


def wald_test(
    coefficients: Floats, covariance: Floats, information: Floats, rank: float, residual_df: float
) -> SmoothTest:
    """Of the fitted values, by a pseudoinverse of their covariance whose rank need not be whole."""
    squares, axes = np.linalg.eigh(information)
    root = (axes * np.sqrt(squares.clip(0))).T
    variances, vectors = np.linalg.eigh(root @ covariance @ root.T)
    is_usable = variances[::-1] > 1e-14 * variances[-1]
    if not is_usable.any():
        return SmoothTest(0.0, np.nan, np.nan)
    scores = (root @ coefficients @ vectors)[::-1][is_usable] / np.sqrt(variances[::-1][is_usable])
    rank = min(max(rank, 1.0), len(scores))
    whole, rest = int(rank), rank % 1
    statistics, weights = np.full(2, scores[:whole] @ scores[:whole]), np.ones(whole)
    if rest:
        # The last two directions share 1 + rest degrees of freedom. Their signs are arbitrary, so
        # both relative signs count alike.
        last, further = scores[whole - 1 : whole + 1]
        mixed = np.sqrt(2 * rest * (1 - rest)) * last * further
        statistics += rest * further**2 + np.array([mixed, -mixed])
        larger = (1 + rest + np.sqrt(1 - rest**2)) / 2
        weights = np.append(weights[1:], [larger, 1 + rest - larger])
    tails = [chi_squared_mixture_tail(each, weights, residual_df) for each in statistics]
    return SmoothTest(rank, float(statistics.mean()), float(np.mean(tails)))


def variance_test(
    coefficients: Floats, covariance: Floats, null_covariance: Floats, residual_df: float
) -> SmoothTest:
    """For a term that the penalty can shrink to nothing: a likelihood ratio at the estimated
    smoothing, against the distribution that its coefficients have if the term is absent."""
    spreads = np.sqrt(covariance.diagonal())
    lower = np.linalg.cholesky(covariance / np.outer(spreads, spreads))
    whiten = np.linalg.inv(lower) / spreads
    weights = np.linalg.eigvalsh(whiten @ null_covariance @ whiten.T)
    weights = weights[weights > 1e-12 * weights[-1]]
    if not len(weights):
        return SmoothTest(0.0, np.nan, np.nan)
    statistic = float(np.square(whiten @ coefficients).sum())
    tail = chi_squared_mixture_tail(statistic, weights, residual_df)
    return SmoothTest(float(len(weights)), statistic, tail)
