"""What a fitted glm is measured by: its likelihood, and the deviance of the null model."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from betahat.regression.families import Family
from betahat.regression.irls import IRLS
from betahat.regression.rows import Batch, Rows
from betahat.runtime.errors import DataError


class Goodness:
    """`intercept` says whether the null model has one."""

    def __init__(self, rows: Rows, family: Family, intercept: bool) -> None:
        self.rows, self.family, self.intercept = rows, family, intercept
        self.weight, total, self.has_offset = rows.total(_response_sums)
        self.mean = total / self.weight

    def fields(self, deviance: float, nobs: int, scale: float | None = None) -> dict[str, Any]:
        """A fit's `deviance`, `log_lik` and `null_deviance`. By default, the scale is R's."""
        if scale is None:
            scale = self.family.likelihood_dispersion(deviance, nobs, self.weight)
        mean = self.mean if self.intercept else None
        saturated, null = self.rows.total(partial(_sums, self.family, np.float64(scale), mean))
        return {
            "deviance": max(float(deviance), 0.0),
            "log_lik": float(saturated - deviance / (2 * scale or 1)),
            "null_deviance": intercept_deviance(self.rows, self.family)
            if self.intercept and self.has_offset
            else float(null),
        }


def intercept_deviance(rows: Rows, family: Family) -> float:
    """Of the intercept and the offset alone; infinite if they cannot keep the means in range."""
    with suppress(DataError):
        return IRLS(rows.null_model(intercept=True), family).fit().deviance
    return np.inf


def _response_sums(batch: Batch) -> tuple[float, float, int]:
    weight = len(batch.y) if batch.weights is None else batch.weights.sum()
    return float(weight), float(batch.weighted(batch.y).sum()), batch.offset is not None


@np.errstate(all="ignore")
def _sums(family: Family, scale: float, mean: float | None, batch: Batch) -> tuple[float, float]:
    """The saturated log-likelihood, and the deviance of a constant mean or else of the offset."""
    if mean is not None:
        predictor = family.link.forward(np.array([mean]))
    else:
        predictor = np.zeros(1) if batch.offset is None else batch.offset
    null_deviance = family.deviance(batch, family.link.inverse(predictor))
    return family.saturated_log_lik(batch, scale), null_deviance
