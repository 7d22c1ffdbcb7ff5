"""Tests of a mixed model's terms, as in lmerTest, and of nested models by their likelihoods."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from betahat.data.table import Data
from betahat.formula.frame import Frame
from betahat.inference.column_space import plain_column_space
from betahat.inference.nesting import require_nested
from betahat.inference.parametric import ParametricFit
from betahat.inference.tables import chi_squared
from betahat.inference.terms import sum_coded, wald_gains
from betahat.mixed.fit import MixedFit
from betahat.numerics.tails import f_tails
from betahat.numerics.triangular import qr_triangle
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, OptionError, listing, warn


def by_term(fit: MixedFit, kind: Any, test: str | None, data: Data) -> pl.DataFrame:
    """Wald's tests: F with Satterthwaite's degrees of freedom where it has them, or chi-squared."""
    has_df = np.isfinite(fit.df_for(None)).any()
    if test == "F" and not has_df:
        raise OptionError(
            "This model's tests have no residual degrees of freedom. Use test='chisq'."
        )
    if fit.aliased and kind == 3:
        raise DataError(
            f"Type 3 tests need every coefficient, but {listing(fit.aliased)} has none."
        )
    hypotheses = _hypotheses(fit, fit.own_frame(data).counted(), kind)
    values, covariance = fit.coefficients, np.nan_to_num(fit.vcov)
    df = np.array([len(weights) for weights in hypotheses], np.int64)
    statistics = np.array([chi_squared(w @ values, w @ covariance @ w.T) for w in hypotheses])
    if not has_df and kind != 3 and not fit.aliased:
        # As in car, a term is tested after the others in the metric of the fit's own covariance.
        statistics = np.array([gain for _, _, gain in wald_gains(fit, kind)])
    columns = {"term": pl.Series(fit.blueprint.term_labels, dtype=pl.String), "df": df}
    if not has_df or test == "chisq":
        tests = {"statistic": statistics, "p_value": special.chdtrc(df, statistics)}
        return pl.DataFrame(columns | tests, nan_to_null=True)
    with np.errstate(invalid="ignore"):
        ratios = statistics / df
    df_residual = np.array([fit.df_for(w) if len(w) else np.nan for w in hypotheses])
    squares = {"sum_sq": statistics * fit.dispersion, "mean_sq": ratios * fit.dispersion}
    p_values = np.array([f_tails(*row) for row in zip(ratios, df, df_residual, strict=True)])
    tests = {"df_residual": df_residual, "statistic": ratios, "p_value": p_values}
    return pl.DataFrame(columns | squares | tests, nan_to_null=True)


def _hypotheses(fit: MixedFit, frame: Frame, kind: int) -> list[Floats]:
    """For each term, the combinations of coefficients that least squares would test.

    As in lmerTest and SAS, a term contains another if it adds factors alone.
    """
    blueprint, kept = fit.blueprint, fit.kept
    terms, assign = [set(term) for term in blueprint.terms], blueprint.layout.assign[kept]
    if kind == 3:
        recoded = np.linalg.lstsq(sum_coded(frame).design.to_array(), frame.design.to_array())[0]
    else:
        factor = plain_column_space(frame, kept).factor[:, kept]
    found = []
    for number, term in enumerate(terms, 1):
        own = assign == number
        if kind == 3:
            rows = recoded[own]
        else:
            containing = [
                at
                for at, other in enumerate(terms, 1)
                if other > term and all(blueprint.variables[i].is_factor for i in other - term)
            ]
            is_later = assign > number if kind == 1 else np.isin(assign, containing)
            order = np.argsort(own + 2 * is_later, kind="stable")
            rows = qr_triangle(factor[:, order])[own[order]][:, np.argsort(order)]
        weights = np.zeros((own.sum(), blueprint.layout.width))
        # The degrees of freedom of several rows depend on their basis, so it is lmerTest's.
        is_sequential = kind == 1 or (kind == 2 and containing)
        pivots = np.diag(rows[:, own].diagonal()) if is_sequential else rows[:, own]
        weights[:, kept] = np.linalg.solve(pivots, rows)
        found.append(weights)
    return found


def between_models(fits: Sequence[ParametricFit], test: str | None, data: Data) -> pl.DataFrame:
    """Likelihood ratio tests, from the smallest model up. Fits by REML are made again by ML."""
    if test == "F":
        raise OptionError("Mixed models are compared by their likelihoods, so use test='chisq'.")
    if len(kinds := dict.fromkeys(map(_response_model, fits))) > 1:
        raise DataError(f"Only models of one kind can be compared, not: {'; '.join(kinds)}.")
    fits = sorted(fits, key=lambda fit: fit.parameters)
    require_nested(fits, data)
    for small, large in pairwise(fits):
        if len(small.kept) > len(large.kept) or not _covariances(small) <= _covariances(large):
            warn(
                f"'{small.blueprint.formula}' has terms that '{large.blueprint.formula}' lacks. "
                "Unless it is a special case of that, compare them by AIC alone."
            )
    fits = [
        fit.by_maximum_likelihood(fit.own_frame(data).counted())
        if isinstance(fit, MixedFit)
        else fit
        for fit in fits
    ]
    parameters = np.array([fit.parameters for fit in fits])
    log_liks = np.array([fit.log_lik for fit in fits])
    df, statistics = np.diff(parameters), np.maximum(2 * np.diff(log_liks), 0)
    p_values = np.where(df > 0, special.chdtrc(df, statistics), np.nan)
    columns = {
        "term": [fit.blueprint.formula for fit in fits],
        "parameters": parameters,
        "aic": [fit.aic for fit in fits],
        "bic": [fit.bic for fit in fits],
        "log_lik": log_liks,
        "deviance": -2 * log_liks,
        "df": [None, *df.tolist()],
        "statistic": np.append(np.nan, statistics),
        "p_value": np.append(np.nan, p_values),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _response_model(fit: ParametricFit) -> str:
    """What a mixed model shares with the same model without random terms."""
    return fit.model_kind.replace("lmer", "lm")


def _covariances(fit: ParametricFit) -> set[tuple[frozenset[str], frozenset[str]]]:
    """The variances and covariances that it estimates, by their groupings' and columns' names."""
    return {
        (frozenset(term.grouping.columns), frozenset((name, other)))
        for term in (fit.terms if isinstance(fit, MixedFit) else ())
        for name in term.layout.names
        for other in term.layout.names
    }
