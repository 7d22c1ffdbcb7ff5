"""What a fit takes from its family and link: means, residuals, class probabilities and bands."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from betahat.core.prediction import PredictionType
from betahat.data.table import Data
from betahat.formula.frame import Frame
from betahat.inference.iterative import IterativeFit
from betahat.regression.families import Family, family_named
from betahat.regression.response import FamilyModel
from betahat.regression.rows import Batch, ResidualType
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import BetahatWarning, ConvergenceWarning
from betahat.runtime.records import checked, require


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class FamilyFit(IterativeFit):
    spec: FamilyModel[Any]
    # Of the negative binomial alone.
    theta: float | None = None

    _documented = "theta fitted residuals"

    @property
    def family(self) -> Family:
        return family_named(self.spec.family, self.spec.link, self.theta)

    @property
    def link_name(self) -> str:
        return self.family.link.name

    @property
    def model_kind(self) -> str:
        theta = "" if self.spec.theta is None else f" and theta {self.spec.theta}"
        return f"{self.spec.family} {super().model_kind} with the {self.link_name} link{theta}"

    @property
    def estimates_dispersion(self) -> bool:
        return self.family.estimates_dispersion

    @property
    def family_parameters(self) -> int:
        estimates_theta = self.theta is not None and self.spec.theta is None
        return self.family.extra_parameters + estimates_theta

    def gain_over(self, other: Self) -> float:
        # Where each has its own theta, their deviances are on different scales.
        by_likelihood = 2 * (self.log_lik - other.log_lik)
        return super().gain_over(other) if self.theta is None else by_likelihood

    @property
    def residuals(self) -> Floats:
        """The deviance residuals, as R's `residuals`."""
        return self.resid("deviance")

    def resid(self, type: ResidualType, data: Data = None) -> Floats:
        """An array of residuals, one for each complete row.

        Args:
            type: "deviance", "pearson", "working" or "response".

        Examples:
            >>> bh.glm("incidence ~ period", bh.dataset("cbpp"), family="poisson").resid("pearson")
        """
        return self._residuals(self.training_frame(data))[checked("type", type, ResidualType)]

    @np.errstate(all="ignore")
    def _residuals(self, frame: Frame) -> dict[ResidualType, Floats]:
        means = self.family.link.inverse(self._linear_predictor(frame))
        return self.family.residuals(Batch.of(frame), means)

    def deviance_on(self, frame: Frame) -> float:
        return float(np.square(self._residuals(frame)["deviance"]).sum())

    def _default_type(self) -> PredictionType:
        return "response"

    def _mean(self, predictor: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.family.link.inverse(predictor).mean

    def _mean_bands(self, bands: Floats) -> Floats:
        return self.family.link.mean_bands(bands)

    def _predict(self, frame: Frame, *arguments: Any, **options: Any) -> Floats:
        predictor = self._link(frame, *arguments, **options)
        if self.classes is None:
            return self._mean(predictor)
        means = self.family.link.inverse(predictor)
        return np.column_stack([means.complement, means.mean]).clip(0, 1)

    def problems(self) -> dict[str, type[BetahatWarning]]:
        poisson = (
            "The counts vary no more than Poisson counts do, so theta is infinite and this is the "
            "Poisson fit. Use family='poisson'."
        )
        return super().problems() or ({poisson: ConvergenceWarning} if self.theta == np.inf else {})

    def check(self) -> None:
        super().check()
        require(self.classes is None or len(self.classes) == 2, "classes")
        has_theta = self.spec.response_family.theta is not None
        require(has_theta == (self.theta is not None) and (self.theta or 1) > 0, "theta")
