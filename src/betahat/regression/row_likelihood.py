"""A family's likelihood at some linear predictor, with its first three derivatives by that."""

from functools import cached_property

import numpy as np

from betahat.regression.families import Family
from betahat.regression.rows import Batch
from betahat.runtime.arrays import Floats


class RowLikelihood:
    """Scores and weights are those of the log-likelihood, so they include the dispersion."""

    def __init__(self, family: Family, dispersion: float, batch: Batch, predictor: Floats) -> None:
        self.family, self.dispersion, self.batch = family, dispersion, batch
        self.predictor, self.means = predictor, family.link.inverse(predictor)
        self.is_canonical = family.is_canonical

    @cached_property
    def deviance(self) -> float:
        return float(self.family.deviance(self.batch, self.means)) / self.dispersion

    def deviances(self) -> Floats:
        """Of each row; infinite where its mean is not allowed."""
        each = self.batch.weighted(self.family.unit_deviance(self.batch.y, self.means))
        return np.where(self.family.allows_means(self.means), each / self.dispersion, np.inf)

    @cached_property
    def _ratio(self) -> Floats:
        """The mean's slope over its variance."""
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
        return self.family.link.curvature(self.predictor, self.means.mean)

    @cached_property
    def _log_ratio_slope(self) -> Floats:
        return self._curvature - self._ratio * self.family.variance_slope(self.means)

    def weight_slopes(self) -> Floats:
        """The derivative of `weights`."""
        if self.is_canonical:
            return self.weights * self._curvature
        return self.weights * (self._curvature + self._log_ratio_slope)
