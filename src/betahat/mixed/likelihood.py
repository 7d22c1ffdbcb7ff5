"""The rows' likelihood given the random effects, with its derivatives by the linear predictor."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from betahat.regression.families import Binomial, Family, Gamma, NegativeBinomial
from betahat.regression.links import Means
from betahat.regression.rows import Batch
from betahat.runtime.arrays import Floats

# The mean's second derivative over its first, from the linear predictor and the means.
_LINK_CURVATURES: dict[str, Callable[[Floats, Means], Floats | float]] = {
    "identity": lambda eta, means: 0.0,
    "log": lambda eta, means: 1.0,
    "logit": lambda eta, means: means.complement - means.mean,
    "probit": lambda eta, means: -eta,
    "cloglog": lambda eta, means: -np.expm1(eta),
    "cauchit": lambda eta, means: -2 * eta / (1 + eta**2),
    "inverse": lambda eta, means: -2 / eta,
    "sqrt": lambda eta, means: 1 / eta,
}


class RowLikelihood:
    """Scores and weights are those of the log-likelihood, so they include the dispersion."""

    def __init__(self, family: Family, dispersion: float, batch: Batch, predictor: Floats) -> None:
        self.family, self.dispersion, self.batch = family, dispersion, batch
        self.predictor, self.means = predictor, family.link.inverse(predictor)
        is_usual_link = family.link.name == family.links[0]
        self.is_canonical = is_usual_link and not isinstance(family, NegativeBinomial)

    @cached_property
    def deviance(self) -> float:
        return float(self.family.deviance(self.batch, self.means)) / self.dispersion

    def deviances(self) -> Floats:
        """Of each row; infinite where its mean is not allowed."""
        each = self.batch.weighted(self.family.unit_deviance(self.batch.y, self.means))
        return np.where(self.family.allows_means(self.means), each / self.dispersion, np.inf)

    @cached_property
    def _ratio(self) -> Floats | float:
        """The mean's slope over its variance."""
        if self.is_canonical:
            return -1.0 if isinstance(self.family, Gamma) else 1.0
        return self.means.slope / self.family.variance(self.means)

    def _precise(self, values: Floats) -> Floats:
        """Times that ratio and the rows' weights, over the dispersion."""
        if self.family.estimates_dispersion or not self.is_canonical:
            values = values * (self._ratio / self.dispersion)
        return self.batch.weighted(values)

    @cached_property
    def scores(self) -> Floats:
        return self._precise(self.family.difference(self.batch.y, self.means))

    @cached_property
    def weights(self) -> Floats:
        """The expected information."""
        return self._precise(self.means.slope)

    @cached_property
    def observed_weights(self) -> Floats:
        if self.is_canonical:
            return self.weights
        return self.weights - self.scores * self._log_ratio_slope

    @cached_property
    def _curvature(self) -> Floats | float:
        return _LINK_CURVATURES[self.family.link.name](self.predictor, self.means)

    @cached_property
    def _log_ratio_slope(self) -> Floats:
        family, mean = self.family, self.means.mean
        if isinstance(family, Binomial):
            variance_slope = self.means.complement - mean
        elif isinstance(family, Gamma):
            variance_slope = 2 * mean
        else:
            variance_slope = 1 + 2 * mean / getattr(family, "theta", np.inf)
        return self._curvature - self._ratio * variance_slope

    def weight_slopes(self) -> Floats:
        """The derivative of `weights`."""
        if self.is_canonical:
            return self.weights * self._curvature
        return self.weights * (self._curvature + self._log_ratio_slope)
