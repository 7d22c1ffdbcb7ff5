"""How well a generalised additive model fits: its deviance, scale, likelihood and R²."""

from functools import partial
from typing import Any

import numpy as np

from betahat.formula.frame import Frame
from betahat.regression.families import Binomial, Family, Gaussian, Poisson
from betahat.regression.goodness import Goodness
from betahat.regression.irls import is_separating
from betahat.regression.rows import Rows
from betahat.runtime.arrays import Floats
from betahat.smooth.fitting import AdditiveEstimate, out_of_range
from betahat.smooth.passes import Frames, batch_of, total
from betahat.smooth.terms import AdditiveTerms

# Terms and their coefficients.
Predictor = tuple[AdditiveTerms, Floats]


def goodness_of_fit(
    frames: Frames, parametric: Rows, terms: AdditiveTerms, estimate: AdditiveEstimate, nobs: int
) -> dict[str, Any]:
    """Those fields of a `GAMFit`. As in mgcv, the null model always has an intercept."""
    family, solution = estimate.family, estimate.solution
    goodness = Goodness(parametric, family, intercept=True)
    # Separation takes a response at the end of its range.
    step = terms.summed(estimate.last_step) if isinstance(family, Binomial | Poisson) else None
    measure = partial(_sums, family, terms.summed(estimate.coefficients), step, goodness.mean)
    deviance, pearson, skew, separating, spreads = total(frames, measure)
    if deviance == np.inf:
        raise out_of_range(family)
    left, whole = spreads[1] - spreads[0] ** 2 / nobs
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
    fields = goodness.fields(deviance, nobs, scale)
    return fields | {
        "null_deviance": fields["null_deviance"] if whole or goodness.has_offset else 0.0,
        "dispersion": float(dispersion),
        "adj_r_squared": float(1 - left / (whole or np.nan) * (nobs - 1) / df_residual),
        "separated": tuple(terms.names[at] for at in estimate.moving) if separating else (),
    }


@np.errstate(all="ignore")
def _sums(
    family: Family, fitted: Predictor, step: Predictor | None, mean: float, frame: Frame
) -> tuple[float, float, float, int, Floats]:
    batch = batch_of(fitted[0], frame)
    means = family.link.inverse(batch.predictor(fitted[1]))
    gaps, variances = family.difference(batch.y, means), family.variance(means)
    pearson = batch.weighted(gaps**2 / variances).sum()
    skew = family.variance_slope(means) / variances @ gaps if family.estimates_dispersion else 0
    residuals = np.array([gaps, batch.y - mean])
    if batch.weights is not None:
        residuals *= np.sqrt(batch.weights)
    spreads = np.array([residuals.sum(axis=1), np.einsum("ij,ij->i", residuals, residuals)])
    moving = 0
    if step is not None:
        moving = int(is_separating(family, batch, step[0].design(frame).times(step[1])).sum())
    return family.deviance(batch, means), pearson, float(skew), moving, spreads
