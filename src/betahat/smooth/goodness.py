"""How well a generalised additive model fits: its deviance, scale, likelihood and R²."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.formula.frame import Frame
from betahat.regression.families import Binomial, Family, Gaussian, Poisson
from betahat.regression.irls import intercept_deviance, is_separating
from betahat.regression.links import Means
from betahat.regression.rows import Batch, Rows, row_weights
from betahat.runtime.arrays import Floats
from betahat.smooth.fitting import Estimate, out_of_range
from betahat.smooth.passes import Frames, batch_of, total
from betahat.smooth.terms import AdditiveTerms

# Terms and their coefficients.
Predictor = tuple[AdditiveTerms, Floats]


class Goodness(NamedTuple):
    deviance: float
    null_deviance: float
    dispersion: float
    log_lik: float
    adj_r_squared: float
    is_separated: bool


def goodness_of_fit(
    frames: Frames, parametric: Rows, terms: AdditiveTerms, estimate: Estimate, nobs: int
) -> Goodness:
    family, solution = estimate.family, estimate.solution
    weight, response, has_offset = parametric.total(_response_sums)
    # Separation takes a response at the end of its range.
    step = terms.summed(estimate.last_step) if isinstance(family, Binomial | Poisson) else None
    measure = partial(_sums, family, terms.summed(estimate.coefficients), step, response / weight)
    deviance, null_deviance, pearson, skew, separating, spreads = total(frames, measure)
    if deviance == np.inf:
        raise out_of_range(family)
    left, whole = spreads[1] - spreads[0] ** 2 / nobs
    if has_offset:
        null_deviance = intercept_deviance(parametric, family, 1e-8)
    df_residual = max(nobs - solution.edf, 1e-10)
    # As in mgcv, the likelihood is taken at a scale that need not be the one reported.
    dispersion = scale = 1.0
    if family.estimates_dispersion:
        # Fletcher's (2012) estimate, which is steadier than Pearson's for small counts.
        dispersion = scale = pearson / df_residual / (1 + max(skew / nobs, -0.9))
    if isinstance(family, Gaussian):
        scale = deviance / nobs
    elif estimate.method == "REML":
        scale = solution.scale
    (saturated,) = parametric.total(partial(_saturated, family, scale))
    return Goodness(
        max(float(deviance), 0.0),
        float(null_deviance) if whole or has_offset else 0.0,
        float(dispersion),
        float(saturated - deviance / (2 * scale or 1)),
        float(1 - left / (whole or np.nan) * (nobs - 1) / df_residual),
        bool(separating),
    )


def _response_sums(batch: Batch) -> tuple[float, float, int]:
    return row_weights(batch).sum(), batch.weighted(batch.y).sum(), batch.offset is not None


def _saturated(family: Family, scale: float, batch: Batch) -> tuple[float]:
    with np.errstate(all="ignore"):
        return (family.saturated_log_lik(batch, np.float64(scale)),)


def _sums(
    family: Family, fitted: Predictor, step: Predictor | None, mean: float, frame: Frame
) -> tuple[float, float, float, float, int, Floats]:
    batch, link = batch_of(fitted[0], frame), family.link
    with np.errstate(all="ignore"):
        means = link.inverse(batch.predictor(fitted[1]))
        null_means = link.inverse(link.forward(np.array([mean])))
        gaps, variances = family.difference(batch.y, means), family.variance(means)
        pearson = batch.weighted(gaps**2 / variances).sum()
        skew = (
            _variance_slopes(family, means) / variances @ gaps if family.estimates_dispersion else 0
        )
        residuals = np.array([gaps, batch.y - mean])
        if batch.weights is not None:
            residuals *= np.sqrt(batch.weights)
        spreads = np.array([residuals.sum(axis=1), np.einsum("ij,ij->i", residuals, residuals)])
        moving = 0
        if step is not None:
            moving = int(is_separating(family, batch, step[0].design(frame).times(step[1])).sum())
        deviances = family.deviance(batch, means), family.deviance(batch, null_means)
    return *deviances, pearson, float(skew), moving, spreads


def _variance_slopes(family: Family, means: Means) -> Floats:
    """The derivative by the mean. A complex step has no differences to lose digits in."""
    step: Any = 1e-100j
    moved = means._replace(mean=means.mean + step, complement=means.complement - step)
    return family.variance(moved).imag / step.imag
