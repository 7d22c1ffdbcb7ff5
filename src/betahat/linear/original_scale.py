"""Predictions of a transformed response, such as `log(price)`, in its column's own units, with
Duan's (1983) smearing estimate of the mean.
"""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.data.table import Table
from betahat.formula.bases import gauss_rule, merged_gauss_rules
from betahat.formula.inverse import Inverse, response_inverse
from betahat.inference.parametric import Interval
from betahat.linear.lm import LeastSquaresFit
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, OptionError
from betahat.runtime.folding import folded
from betahat.runtime.records import checked
from betahat.runtime.threads import row_ranges, serial_blas

_DEGREE, _TASK_ROWS = 31, 4096


def on_original_scale(
    fit: LeastSquaresFit,
    table: Table,
    predicted: Floats | pl.DataFrame,
    interval: Interval | None,
    scale: str | None,
    smearing: bool,
) -> Any:
    response = fit.blueprint.response
    assert response is not None
    if checked("smearing", smearing, bool) and scale == "model":
        raise OptionError("Smearing corrects predictions on the original scale. Leave scale out.")
    if response.state is None:
        return predicted
    if (undo := response_inverse(response)) is None:
        raise OptionError(f"{response.label} cannot be undone, so it has no original scale.")
    average = _smeared(fit, table, undo) if smearing else undo
    if not isinstance(predicted, pl.DataFrame):
        return average(predicted)
    middle, *limits = (series.to_numpy() for series in predicted)
    # The limits for a new response already allow for its scatter.
    lower, upper = _around(*map(undo if interval == "prediction" else average, [middle, *limits]))
    return pl.DataFrame({"fit": average(middle), "lower": lower, "upper": upper}, nan_to_null=True)


@np.errstate(invalid="ignore")
def _around(middle: Floats, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Limits in order. One that has passed a pole, or the end of the range, is infinite."""
    near = np.where(np.isnan(second) | (abs(first - middle) < abs(second - middle)), first, second)
    lower, upper = np.minimum(first, second), np.maximum(first, second)
    is_broken = ~((lower <= middle) & (middle <= upper)) & np.isfinite(middle) & ~np.isnan(near)
    return (
        np.where(is_broken, np.where(near <= middle, near, -np.inf), lower),
        np.where(is_broken, np.where(near <= middle, np.inf, near), upper),
    )


def _smeared(fit: LeastSquaresFit, table: Table, undo: Inverse) -> Inverse:
    """Duan's estimate: the mean, over the residuals, of a prediction plus each, undone."""
    values, shares = residual_quadrature(fit)
    spread: Floats | float = 1.0
    if fit.spec.weights is not None:
        frame = fit.frame_for(table)
        spread = frame.spread(np.sqrt(np.ones(frame.height) * fit.unscaled_noise(frame)))

    def average(predictions: Floats) -> Floats:
        total = np.zeros(len(predictions))
        with np.errstate(invalid="ignore"):
            for value, share in zip(values, shares, strict=True):
                total += share * undo(predictions + value * spread)
        return total

    return average


def residual_quadrature(fit: LeastSquaresFit) -> Floats:
    """A few values (first row) and their shares (second) that average as the residuals do.

    This is Gauss's rule for the residuals' own distribution. It matches 63 moments, so it averages
    an exponential to within rounding, and a saved fit needs no rows.
    """
    if fit.residual_quadrature is not None:
        return fit.residual_quadrature
    if fit.training.frame is None:
        raise DataError("Smearing needs the residuals, which a fit to streamed rows does not keep.")
    residuals, weights = fit.residuals, fit.training_frame().weights
    scaled = residuals if weights is None else (residuals * np.sqrt(weights))[weights > 0]

    def rule_of(part: tuple[int, int]) -> tuple[Floats, Floats]:
        own = scaled[slice(*part)]
        return gauss_rule(own, np.full(len(own), 1 / len(scaled)), _DEGREE)

    with serial_blas:
        parts = row_ranges(len(scaled), _TASK_ROWS)
        return np.array(folded(rule_of, parts, partial(merged_gauss_rules, _DEGREE)))
