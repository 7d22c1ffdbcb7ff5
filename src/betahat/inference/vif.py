"""Variance inflation factors, generalised to terms of several columns (Fox and Monette 1992)."""

import numpy as np
import polars as pl

from betahat.data.result_table import printed_whole
from betahat.inference.anova import require_one_predictor
from betahat.inference.parametric import ParametricFit
from betahat.numerics.triangular import qr_triangle
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, listing, warn
from betahat.runtime.threads import serial_blas


@printed_whole
def vif(fit: ParametricFit) -> pl.DataFrame:
    """How much the other terms inflate the variance of each, as `car::vif`.

    Args:
        fit: A fit with coefficients.

    Returns:
        A table of `term, vif, df, adjusted`. For a term of several columns, `vif` is Fox and
        Monette's generalised factor. `adjusted` is its root of order 2 df: the inflation of a
        standard error, comparable between terms of any size.

    Examples:
        >>> bh.vif(bh.lm("medv ~ .", bh.dataset("Boston")))
    """
    require_one_predictor(fit, "vif")
    if fit.aliased:
        raise DataError(
            f"The other columns determine {listing(fit.aliased)} exactly, so the inflation is "
            "infinite. Leave such terms out, or merge levels to fill the empty cells."
        )
    layout = fit.blueprint.layout
    if not (layout.intercept or fit.blueprint.intercept_absorbed):
        warn("Without an intercept, these factors count a large mean as collinearity.")
    first, df = int(layout.intercept), np.diff(layout.bounds)
    with serial_blas:
        r = fit.r_factor[first:]
        if len(fit.r_factor) > layout.width:
            # Coefficients beyond the columns, such as thresholds, are adjusted for.
            own = fit.inverse_factor[first : layout.width]
            r = np.pad(np.linalg.inv(np.linalg.cholesky(own @ own.T)), ((0, 0), (first, 0)))
        logs = np.array(
            [
                _log_volume(r[:, start:stop]) + _log_volume(fit.inverse_factor[start:stop].T)
                for start, stop in zip(layout.bounds[:-1], layout.bounds[1:], strict=True)
            ]
        )
    columns = {"vif": np.exp(2 * logs), "df": df, "adjusted": np.exp(logs / np.maximum(df, 1))}
    return pl.DataFrame({"term": pl.Series(fit.blueprint.term_labels, dtype=pl.String), **columns})


def _log_volume(columns: Floats) -> float:
    return float(np.log(np.abs(qr_triangle(columns.copy()).diagonal())).sum())
