"""The tables of tests of a generalised additive model."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from betahat.core.display import Grid
from betahat.core.numbers import format_numbers, format_p_values, stars
from betahat.data.table import Data
from betahat.inference.anova import GainTest, TestName, wald_table
from betahat.inference.nesting import require_same_rows
from betahat.inference.tables import term_table
from betahat.runtime.errors import DataError, warn
from betahat.smooth.significance import SmoothTest, variance_test, wald_test

if TYPE_CHECKING:
    from betahat.smooth.fit import GAMFit


def smooth_table(fit: "GAMFit", residual_df: float) -> pl.DataFrame:
    """The statistic is chi-squared if `residual_df` is infinite, and otherwise F."""
    smooths, spans = fit.terms.smooths, fit.terms.spans
    tests = [_smooth_test(fit, at, max(np.round(residual_df), 1)) for at in range(len(smooths))]
    reference_df, statistics, p_values = np.reshape(tests, (-1, 3)).T
    if residual_df < np.inf:
        statistics = statistics / np.maximum(reference_df, 1)
    columns = {
        "edf": np.array([fit.column_edf[span].sum() for span in spans]),
        "ref_df": reference_df,
        "statistic": statistics,
        "p_value": p_values,
    }
    return term_table([smooth.name for smooth in smooths], columns)


def _smooth_test(fit: "GAMFit", at: int, df: float) -> SmoothTest:
    """All of it is over the kept columns."""
    span, kept = fit.terms.spans[at], fit.kept
    own = np.flatnonzero((kept >= span.start) & (kept < span.stop))
    coefficients, square = fit.coefficients[kept[own]], np.ix_(own, own)
    if not len(own) or not fit.dispersion > 0:
        return SmoothTest(0.0, np.nan, np.nan)
    covariance = fit.vcov[np.ix_(kept[own], kept[own])]
    if not fit.penalty[own].all() or fit.chosen_covariance is not None:
        rank = fit.column_reference_df[span].sum()
        return wald_test(coefficients, covariance, fit.information[square], rank, df)
    is_random = np.zeros(len(fit.coefficients), dtype=np.bool_)
    for other, (smooth, columns) in enumerate(zip(fit.terms.smooths, fit.terms.spans, strict=True)):
        is_random[columns] = other != at and not smooth.margins
    is_random = is_random[kept] & (fit.penalty > 0)
    # The estimates vary with the noise, and with the draw of the other random effects.
    influence = fit.influence[own]
    drawn = influence[:, is_random] / np.sqrt(fit.penalty[is_random])
    null_covariance = fit.dispersion * (influence @ fit.shifted_inverse[:, own] + drawn @ drawn.T)
    return variance_test(coefficients, covariance, null_covariance, df)


def smooth_grid(table: pl.DataFrame, is_scale_known: bool) -> Grid:
    numbers = (format_numbers(table[name].round(3)) for name in ("edf", "ref_df", "statistic"))
    p_values = table["p_value"].to_list()
    columns = table["term"], *numbers, format_p_values(p_values), map(stars, p_values)
    header = ["", "edf", "Ref.df", "Chi.sq" if is_scale_known else "F", "p-value", ""]
    return Grid(header, list(zip(*columns, strict=True)), left=(0, 5))


def term_tests(fit: "GAMFit", test: TestName | None) -> pl.DataFrame:
    """A Wald test of each term given all the others, as in mgcv's `anova`."""
    terms, tests = fit.coefficient_terms * fit.is_estimated, []
    for number, label in enumerate(fit.blueprint.term_labels, 1):
        columns = np.flatnonzero(terms == number)
        tests.append((fit, label, len(columns), fit.wald_statistic(columns)))
    parametric = wald_table([*tests], test).cast({"df": pl.Float64})
    smooths = smooth_table(fit, np.inf if test == "chisq" else fit.df_for(None))
    smooths = smooths.rename({"ref_df": "df"}).drop("edf")
    return pl.concat([parametric.select(smooths.columns), smooths])


def deviance_table(fits: Sequence["GAMFit"], name: TestName | None, data: Data) -> pl.DataFrame:
    """Each model against the one before it, by their effective degrees of freedom."""
    require_same_rows(fits, data)
    test = GainTest.of(min(fits, key=lambda fit: fit.comparison_df), name)
    rows: list[dict[str, Any]] = [
        {"term": fit.blueprint.formula, "df_residual": fit.comparison_df}
        | {"residual_deviance": fit.deviance}
        for fit in fits
    ]
    for row, (before, after) in zip(rows[1:], pairwise(fits), strict=True):
        own, other = set(after.blueprint.columns), set(before.blueprint.columns)
        if not (own <= other or other <= own):
            raise DataError(
                f"The models are not nested: '{row['term']}' and the one before it each use a "
                "column that the other lacks. Compare them by AIC, or with betahat.compare."
            )
        df, gain = before.comparison_df - after.comparison_df, after.gain_over(before)
        row |= {"df": df, "deviance": gain}
        if df * gain > 0:
            row |= test(df, gain)
        else:
            warn(f"Of '{row['term']}' and the model before it, the smaller fits as well: no test.")
    names = "df", "deviance", "df_residual", "residual_deviance", "statistic", "p_value"
    return pl.DataFrame(rows, {"term": pl.String} | dict.fromkeys(names, pl.Float64))
