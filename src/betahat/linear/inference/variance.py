"""How predictors share variance: with each other, and of the response."""

import numpy as np
import polars as pl

from betahat.data.table import Data
from betahat.linear.algebra.triangular import triangle
from betahat.linear.inference.terms import term_gains
from betahat.linear.linear_fit import LinearFit
from betahat.linear.lm import LMFit
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, OptionError, listing, warn
from betahat.runtime.threads import serial_blas


def vif(fit: LinearFit) -> pl.DataFrame:
    """How much the other terms inflate the variance of each, as `car::vif`.

    For a term of several columns this is Fox and Monette's generalised factor. `adjusted` is its
    root of order 2 df: the inflation of a standard error, comparable between terms of any size.
    """
    if not isinstance(fit, LinearFit):
        raise OptionError(f"vif takes a fit of lm or glm, not a {type(fit).__name__}.")
    if fit.aliased:
        raise DataError(
            f"The other columns determine {listing(fit.aliased)} exactly, so the inflation is "
            "infinite. Leave such terms out, or merge levels to fill the empty cells."
        )
    layout = fit.blueprint.layout
    if not layout.intercept:
        warn("Without an intercept, these factors count a large mean as collinearity.")
    first, df = int(layout.intercept), np.diff(layout.bounds)
    with serial_blas:
        logs = np.array(
            [
                _log_volume(fit.r_factor[first:, start:stop])
                + _log_volume(fit.inverse_factor[start:stop].T)
                for start, stop in zip(layout.bounds[:-1], layout.bounds[1:], strict=True)
            ]
        )
    columns = {"vif": np.exp(2 * logs), "df": df, "adjusted": np.exp(logs / np.maximum(df, 1))}
    return pl.DataFrame({"term": pl.Series(fit.blueprint.term_labels, dtype=pl.String), **columns})


def _log_volume(columns: Floats) -> float:
    return float(np.log(np.abs(triangle(columns.copy()).diagonal())).sum())


def r_squared_shares(fit: LMFit, data: Data) -> pl.DataFrame:
    if not fit.null_deviance:
        raise DataError("The response is constant, so there is no variance to share out.")
    with serial_blas:
        in_order, last = term_gains(fit, 1), term_gains(fit, 2, data)
    unique = np.array([term.gain for term in last])
    return pl.DataFrame(
        {
            "term": pl.Series(fit.blueprint.term_labels, dtype=pl.String),
            "df": np.array([term.df for term in in_order], dtype=np.int64),
            "share": np.array([term.gain for term in in_order]) / fit.null_deviance,
            "unique": unique / fit.null_deviance,
            "partial": unique / np.where(unique > 0, unique + fit.deviance, 1),
        }
    )
