"""Estimates brought back from the scale of a link, or of a response such as `log(y)`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from betahat.core.fit import Fit
from betahat.formula.inverse import Inverse, response_inverse
from betahat.inference.delegation import final_model
from betahat.inference.marginal.result import Columns, outcome_name
from betahat.inference.parametric import ParametricFit
from betahat.regression.links import link_named
from betahat.runtime.arrays import Floats


@dataclass(frozen=True)
class BackTransform:
    link: Any
    undo_response: Inverse | None
    outcome: str

    @classmethod
    def of(cls, fit: Fit) -> Self | None:
        """None if the linear predictor is on the response's scale already."""
        model, response = final_model(fit), fit.blueprint.response
        assert isinstance(model, ParametricFit) and response is not None
        undo = response_inverse(response)
        outcome = response.columns[0] if undo else outcome_name(fit, "response")
        return (
            cls(model.link_name, undo, outcome) if undo or model.link_name != "identity" else None
        )

    def values(self, predictors: Floats) -> Floats:
        with np.errstate(all="ignore"):
            means = link_named(self.link).inverse(predictors).mean
        return self.undo_response(means) if self.undo_response else means

    def __call__(self, columns: Columns) -> Columns:
        """The limits are transformed, errors follow by the delta method, and tests stay."""
        estimates, errors = columns["estimate"], columns["std_error"]
        step = 1e-5 * np.maximum(np.abs(estimates) / 10, errors) + 1e-300
        slopes = (self.values(estimates + step) - self.values(estimates - step)) / (2 * step)
        ends = self.values(columns["conf_low"]), self.values(columns["conf_high"])
        return columns | {
            "estimate": self.values(estimates),
            "std_error": np.abs(slopes) * errors,
            "conf_low": np.minimum(*ends),
            "conf_high": np.maximum(*ends),
        }

    def of_ratios(self) -> Self | None:
        """What turns differences into ratios of means or of odds; None if nothing does."""
        ratios = replace(self, link="log") if self.link == "logit" else self
        at_zero, at_one, at_two = ratios.values(np.arange(3.0))
        is_exponential = at_zero == 1 and np.isclose(at_two, at_one**2)
        return ratios if is_exponential else None
