"""What a fit takes from its family and link: means, class probabilities and their bands."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.core.prediction import PredictionType
from betahat.formula.frame import Frame
from betahat.inference.protocol import ParametricFit
from betahat.regression.families import Family
from betahat.runtime.arrays import Floats


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class FamilyFit(ParametricFit):
    """A subclass provides `family`."""

    @property
    def family(self) -> Family:
        raise NotImplementedError

    @property
    def link_name(self) -> str:
        return self.family.link.name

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
