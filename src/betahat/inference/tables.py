"""The tables of estimates and of a likelihood, as data and as R prints them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from betahat.core.display import Grid
from betahat.core.numbers import format_numbers, format_p_values, stars
from betahat.formula.blueprint import Blueprint
from betahat.formula.inverse import is_on_log_scale
from betahat.numerics.tails import t_tails
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import OptionError
from betahat.runtime.records import OpenShare, checked


def critical_value(level: float, df: float | Floats) -> Any:
    """The half-width of an interval, in standard errors. With infinite `df`, the normal's."""
    from scipy import special

    return special.stdtrit(df, (1 + checked("level", level, OpenShare)) / 2)


def wald_tests(
    estimates: Floats, errors: Floats, df: float | Array, level: float | None = None
) -> dict[str, Floats]:
    """Columns for the test of each estimate against zero and, with a `level`, for its interval."""
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = estimates / errors
    columns = {"estimate": estimates, "std_error": errors, "statistic": statistics}
    columns["p_value"] = t_tails(statistics, df)
    if level is None:
        return columns
    distinct, which = np.unique(df, return_inverse=True)
    return columns | interval_columns(estimates, critical_value(level, distinct)[which] * errors)


def chi_squared(gaps: Floats, covariance: Floats) -> float:
    """Wald's joint statistic; NaN unless the covariance is positive definite."""
    errors = np.sqrt(np.maximum(covariance.diagonal(), 0))
    if not (errors > 0).all():
        return np.nan
    spreads, axes = np.linalg.eigh(covariance / np.outer(errors, errors))
    if len(spreads) and spreads[0] < 1e-13 * spreads[-1]:
        return np.nan
    return float(np.sum((gaps / errors @ axes) ** 2 / spreads))


def score_test(score: Floats, information: Floats, least: float) -> tuple[float, int]:
    """Chi-squared and its degrees of freedom, over the directions with more than `least`."""
    values, vectors = np.linalg.eigh(information)
    is_tested = values > least
    parts = (score @ vectors[:, is_tested]) ** 2 / values[is_tested]
    return float(parts.sum()), len(parts)


def likelihood_columns(
    nobs: Any, df_residual: Any, parameters: int, log_lik: Any, deviance: Any, bic_count: Any
) -> dict[str, Any]:
    """For `glance`, of one fit or of many at once."""
    return {
        "nobs": nobs,
        "df_residual": df_residual,
        "log_lik": log_lik,
        "aic": 2 * parameters - 2 * log_lik,
        "bic": np.log(bic_count) * parameters - 2 * log_lik,
        "deviance": deviance,
    }


def interval_columns(estimates: Floats, margins: Floats) -> dict[str, Floats]:
    return {"conf_low": estimates - margins, "conf_high": estimates + margins}


def exponentiated(
    columns: Mapping[str, Floats], link: str, blueprint: Blueprint
) -> dict[str, Floats]:
    """Estimates and intervals as ratios. As in broom, errors and tests stay on the log scale."""
    assert blueprint.response is not None
    is_logged = link == "identity" and is_on_log_scale(blueprint.response)
    if link not in ("log", "logit", "cloglog") and not is_logged:
        raise OptionError(
            f"Under the {link} link the coefficients of this model are not logarithms of ratios. "
            "exponentiate needs a log, logit or cloglog link, or a response such as log(y)."
        )
    with np.errstate(over="ignore"):
        return {
            name: np.exp(values) if name in ("estimate", "conf_low", "conf_high") else values
            for name, values in columns.items()
        }


def term_table(terms: Sequence[str] | pl.Series, columns: Mapping[str, Floats]) -> pl.DataFrame:
    """Built series by series, which costs polars half of what a dict does."""
    numbers = [pl.Series(name, values) for name, values in columns.items()]
    return pl.Series("term", terms, pl.String).to_frame().hstack(numbers)


def coefficient_grid(terms: Sequence[str], tests: Mapping[str, Floats], letter: str) -> Grid:
    """The columns of `wald_tests` as R prints them. Estimates and errors share one format."""
    values, p_values = np.append(tests["estimate"], tests["std_error"]), tests["p_value"].tolist()
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    decimals = max(1, 3 - int(np.floor(np.log10(sizes.min())))) if len(sizes) else 1
    both = format_numbers(round(value, decimals) for value in values.tolist())
    columns = (
        terms,
        both[: len(terms)],
        both[len(terms) :],
        format_numbers(round(value, 3) for value in tests["statistic"].tolist()),
        format_p_values(p_values),
        map(stars, p_values),
    )
    header = ["", "Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)", ""]
    return Grid(header, list(zip(*columns, strict=True)), left=(0, 5))
