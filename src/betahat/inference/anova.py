"""Analysis of variance and of deviance: a fit's terms, or nested fits against each other."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
from scipy import special

from betahat.data.result_table import printed_whole
from betahat.data.table import Data
from betahat.inference.nesting import require_nested
from betahat.inference.parametric import ParametricFit
from betahat.inference.terms import AnovaType, term_gains, wald_gains, with_sum_contrasts
from betahat.numerics.tails import f_tails
from betahat.runtime.errors import DataError, OptionError, listing, warn
from betahat.runtime.records import checked
from betahat.runtime.threads import serial_blas

TestName: TypeAlias = Literal["F", "chisq"]
Row: TypeAlias = dict[str, Any]

_LM_TERMS = ("term", "df", "sum_sq", "mean_sq", "statistic", "p_value")
_LM_MODELS = ("term", "df_residual", "rss", "df", "sum_sq", "statistic", "p_value")
_GLM_TERMS = ("term", "df", "deviance", "statistic", "p_value")
_WALD = ("term", "df", "statistic", "p_value")
_GLM_STEPS = ("term", "df", "deviance", "df_residual", "residual_deviance", "statistic", "p_value")


@printed_whole
def anova(
    *fits: ParametricFit, type: AnovaType = 1, test: TestName | None = None, data: Data = None
) -> pl.DataFrame:
    """Test each term of one fit, or each of several nested fits against the one before it.

    After `with_vcov` the tests are Wald's, under that covariance.

    Args:
        *fits: One fit with coefficients, or several of the same rows.
        type: 1 adds the terms in the formula's order, 2 tests each after all that do not contain
            it, and 3 after all others, whatever the contrasts.
        test: "F" or "chisq"; by default F where the dispersion is estimated.
        data: The training rows, which a loaded fit may need.

    Returns:
        A table with a row per term or model, with its `df`, `statistic` and `p_value`.

    Examples:
        >>> fit = bh.lm("Price ~ Horsepower + Type", bh.dataset("Cars93"))
        >>> bh.anova(fit, type=2), bh.anova(fit.update(". ~ . - Type"), fit)
    """
    kind, test = checked("type", type, AnovaType), checked("test", test, TestName | None)
    if not fits:
        raise OptionError("anova needs a fit, or several to compare.")
    for fit in fits:
        require_testable(fit, "anova")
    if len(fits) > 1 and kind != 1:
        raise OptionError("type= is for the terms of one fit. Leave it out to compare fits.")
    with serial_blas:
        for fit in fits:
            if (table := fit.own_anova(fits, kind, test, data)) is not None:
                return table
        return _by_term(fits[0], kind, test, data) if len(fits) == 1 else _between(fits, test, data)


def require_testable(fit: object, function: str) -> None:
    if not isinstance(fit, ParametricFit):
        hint = " Its chosen model is its .best." if "best" in dir(fit) else ""
        raise OptionError(
            f"{function} takes fits with coefficients and their errors, as of lm, glm or multinom, "
            f"not a {fit.__class__.__name__}.{hint}"
        )


def require_one_predictor(fit: ParametricFit, function: str) -> None:
    require_testable(fit, function)
    if fit.coefficients.ndim > 1:
        raise OptionError(f"{function} takes a fit with one linear predictor, as of lm or glm.")


@dataclass(frozen=True)
class GainTest:
    """The scale that gains are judged against, which is that of the largest model."""

    dispersion: float
    # None for the chi-squared test.
    df_residual: float | None

    @classmethod
    def of(cls, fit: ParametricFit, name: TestName | None) -> "GainTest":
        if fit.test_df == np.inf:
            if name == "F":
                raise OptionError(
                    "The F test needs an estimated dispersion, as in the quasi families. "
                    "This model's is fixed, so use test='chisq'."
                )
            return cls(1.0, None)
        if (flaw := fit.untestable()) is not None:
            warn(f"{flaw} Its tests are left missing.")
            return cls(np.nan, None)
        return cls(fit.dispersion, None if name == "chisq" else fit.df_residual)

    def __call__(self, df: float, gain: float) -> Row:
        """Both are negative where a model follows a larger one."""
        if df == 0 or np.isnan(self.dispersion):
            return {}
        scaled = max(gain * np.sign(df), 0) / self.dispersion
        if self.df_residual is None:
            return {"statistic": scaled, "p_value": special.chdtrc(abs(df), scaled)}
        ratio = scaled / abs(df)
        return {"statistic": ratio, "p_value": float(f_tails(ratio, abs(df), self.df_residual))}


def _by_term(
    fit: ParametricFit, kind: AnovaType, name: TestName | None, data: Data
) -> pl.DataFrame:
    if kind == 3:
        fit, data = with_sum_contrasts(fit, data)
    if fit.tests_by_wald:
        return wald_table([(fit, *term) for term in wald_gains(fit, kind)], name)
    test = GainTest.of(fit, name)
    gains = term_gains(fit, kind, data)
    if empty := [term for term, df, _ in gains if df == 0]:
        others = "the earlier terms" if kind == 1 else "the other terms"
        warn(f"No test exists for {listing(empty)}: {others} already span the same columns.")
    elif kind == 3 and fit.aliased:
        warn(
            "Some columns are aliased, as with an empty cell, so each type 3 test covers only what "
            "the other terms leave of its term. Type 2 tests are easier to interpret here."
        )
    rows: list[Row] = [
        {"term": term, "df": df, "sum_sq": gain, "deviance": gain, **test(df, gain)}
        for term, df, gain in gains
    ]
    if fit.is_least_squares:
        # As in R, the sequential table has no row for a term that is wholly aliased.
        rows = [row for row in rows if row["df"] or kind != 1]
        rows.append({"term": "Residuals", "df": fit.df_residual, "sum_sq": fit.deviance})
        rows = [row | {"mean_sq": row["sum_sq"] / row["df"]} if row["df"] else row for row in rows]
        return _table(rows, _LM_TERMS)
    if kind != 1:
        return _table(rows, _GLM_TERMS)
    df_left, left = fit.df_residual, fit.deviance
    rows.insert(0, {"term": "NULL"})
    for row in reversed(rows):
        row |= {"df_residual": df_left, "residual_deviance": left}
        df_left, left = df_left + row.get("df", 0), left + row.get("deviance", 0)
    return _table(rows, _GLM_STEPS)


def _between(fits: tuple[ParametricFit, ...], name: TestName | None, data: Data) -> pl.DataFrame:
    if len(kinds := dict.fromkeys(fit.model_kind for fit in fits)) > 1:
        raise DataError(f"Only models of one kind can be compared, not: {'; '.join(kinds)}.")
    require_nested(fits, data)
    if any(fit.tests_by_wald for fit in fits):
        first = (fits[0], fits[0].blueprint.formula, 0, 0.0)
        return wald_table([first, *(_wald_step(*pair) for pair in pairwise(fits))], name)
    test = GainTest.of(min(fits, key=lambda fit: fit.df_residual), name)
    rows: list[Row] = [
        {"term": fit.blueprint.formula, "df_residual": fit.df_residual}
        | dict.fromkeys(("rss", "residual_deviance"), fit.deviance)
        for fit in fits
    ]
    for row, (before, after) in zip(rows[1:], pairwise(fits), strict=True):
        df, gain = before.df_residual - after.df_residual, after.gain_over(before)
        if df == 0:
            warn(f"'{row['term']}' spans the same columns as the model before it, so has no test.")
        row |= {"df": df, "sum_sq": gain, "deviance": gain, **test(df, gain)}
    return _table(rows, _LM_MODELS if fits[0].is_least_squares else _GLM_STEPS)


def _wald_step(
    before: ParametricFit, after: ParametricFit
) -> tuple[ParametricFit, str, int, float]:
    """Of the coefficients that only the larger fit has, as `lmtest::waldtest`."""
    small, large = sorted((before, after), key=lambda fit: fit.mean_parameters)
    shared = np.isin(large.coefficient_names, np.array(small.coefficient_names)[small.is_estimated])
    added = np.flatnonzero(large.is_estimated & ~shared)
    is_nested = len(added) == large.mean_parameters - small.mean_parameters
    if not is_nested or small.absorbed_levels != large.absorbed_levels:
        raise DataError(
            "A Wald test compares fits only if the smaller has some of the larger's coefficients "
            "and they differ in nothing else. Use linear_hypothesis."
        )
    if small.vcov_label is not None and large.vcov_label is None:
        raise OptionError("The test uses the larger fit's covariance, so call with_vcov on that.")
    return large, after.blueprint.formula, len(added), large.wald_statistic(added)


def wald_table(
    tests: list[tuple[ParametricFit, str, int, float]], name: TestName | None
) -> pl.DataFrame:
    """From each test's fit, label, degrees of freedom and chi-squared."""
    rows: list[Row] = []
    for fit, term, df, statistic in tests:
        test = replace(GainTest.of(fit, name), dispersion=1.0)
        if test.df_residual is not None:
            df_residual = float(np.nanmin(fit.df_for(None)))
            test = GainTest(1.0, None if df_residual == np.inf else df_residual)
        rows.append(
            {"term": term, "df": df, **({} if np.isnan(statistic) else test(df, statistic))}
        )
    if untested := [term for _, term, _, statistic in tests if np.isnan(statistic)]:
        warn(f"The covariance is singular, as with few clusters: no test of {listing(untested)}.")
    return _table(rows, _WALD)


def _table(rows: list[Row], names: tuple[str, ...]) -> pl.DataFrame:
    """Cells that R leaves blank are null."""
    types = {"term": pl.String, "df": pl.Int64, "df_residual": pl.Int64}
    return pl.DataFrame(
        [
            pl.Series(name, [row.get(name) for row in rows], types.get(name, pl.Float64))
            for name in names
        ]
    )
