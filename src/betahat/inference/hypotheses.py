"""Wald (1943) tests of linear hypotheses about the coefficients."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from betahat.core.display import Summary, frame_grid
from betahat.core.numbers import format_number, format_p_values
from betahat.core.result import Result
from betahat.data.result_table import ResultTable
from betahat.data.table import Data
from betahat.inference.anova import require_testable
from betahat.inference.covariances import Vcov
from betahat.inference.parametric import ParametricFit
from betahat.inference.tables import chi_squared, wald_tests
from betahat.numerics.tails import f_tails
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import DataError, OptionError, listing, suggestion, warn
from betahat.runtime.records import checked
from betahat.runtime.threads import serial_blas

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


class Estimates:
    """A fit's coefficients as one vector, with their covariance; both are zero where aliased."""

    def __init__(self, fit: ParametricFit, vcov: Vcov | None, data: Data) -> None:
        if (flaw := fit.untestable()) is not None:
            raise DataError(f"{flaw} Nothing can be tested against them.")
        self.fit, self.names = fit.with_vcov(vcov, data), fit.coefficient_names
        self.values = fit.coefficients.T.ravel()
        self.covariance = np.nan_to_num(self.fit.vcov)
        self.null_direction = fit.null_direction if fit.coefficients.ndim == 1 else None

    def df(self, contrasts: Floats) -> float:
        return self.fit.df_for(contrasts)

    def determined(self, weights: Floats) -> Bools:
        """Whether the data settle each combination, whatever the aliased coefficients are."""
        if self.null_direction is None:
            return np.abs(weights) @ ~self.fit.is_estimated == 0
        return np.abs(weights @ self.null_direction) <= self.noise(weights)

    def noise(self, weights: Floats) -> Floats:
        """What rounding alone might leave of each combination of the null direction."""
        assert self.null_direction is not None
        lengths = np.sqrt(self.covariance.diagonal() / self.fit.dispersion)
        return 1e-7 * (np.abs(weights) @ (np.abs(self.null_direction) + lengths))

    def warn_if_separated(self, weights: Floats) -> None:
        used = {self.names[column] for column in np.flatnonzero(weights.any(axis=0))}
        if separated := [name for name in self.fit.separated if name in used]:
            warn(
                f"No finite estimate exists for {listing(separated)}, so Wald tests of them mean "
                "nothing. Compare fits with anova instead."
            )


@dataclass(frozen=True, eq=False, repr=False)
class HypothesisTest(Result):
    """The joint test: F on `df` and `df_residual`, or chi-squared if `df_residual` is None."""

    # Each hypothesis alone. `estimate` is its left side less its right.
    table: pl.DataFrame
    statistic: float
    df: int
    df_residual: float | None
    p_value: float

    _documented = "table statistic df df_residual p_value"

    def tidy(self) -> pl.DataFrame:
        return self.table

    def glance(self) -> pl.DataFrame:
        names = ("statistic", "df", "df_residual", "p_value")
        return pl.DataFrame({name: getattr(self, name) for name in names})

    def summary(self) -> Summary:
        test = f"Chi-squared: {format_number(self.statistic)} on {self.df} DF"
        if self.df_residual is not None:
            below = round(self.df_residual, 2)
            test = f"F: {format_number(self.statistic)} on {self.df} and {below} DF"
        joint = f"{test},  p-value: {format_p_values([self.p_value], 4)[0]}"
        return Summary("Linear hypothesis test", "", frame_grid(self.table), "", joint)


def linear_hypothesis(
    fit: ParametricFit,
    hypotheses: str | Sequence[str] | Any,
    rhs: float | Sequence[float] | None = None,
    *,
    vcov: Vcov | None = None,
    level: float = 0.95,
    data: Data = None,
) -> HypothesisTest:
    """Test equations in the coefficients, each alone and all together, as in R's `car`.

    Args:
        fit: A fit with coefficients.
        hypotheses: Equations such as `"x1 = 2 * x2"`; a term's name, for all its coefficients being
            zero; or a matrix with a column per coefficient.
        rhs: What that matrix times the coefficients should be; by default zeros.
        data: The training rows, which a loaded fit needs for `vcov`.

    Returns:
        The joint Wald test, with each equation's estimate and interval in `table`.

    Examples:
        >>> bh.linear_hypothesis(bh.lm("medv ~ rm + chas", bh.dataset("Boston")), "rm = 2 * chas")
    """
    require_testable(fit, "linear_hypothesis")
    estimates = Estimates(fit, vcov, data)
    labels, weights, constants = _read(estimates, hypotheses, rhs)
    with serial_blas:
        _require_determined(estimates, labels, weights)
        estimates.warn_if_separated(weights)
        return _wald_test(estimates, labels, weights, constants, level)


def _require_determined(estimates: Estimates, labels: list[str], weights: Floats) -> None:
    for label, is_determined in zip(labels, estimates.determined(weights), strict=True):
        if not is_determined:
            raise DataError(
                f"The data cannot test '{label}', as it depends on aliased coefficients: "
                f"{listing(estimates.fit.aliased)}."
            )


def _wald_test(
    estimates: Estimates, labels: list[str], weights: Floats, constants: Floats, level: float
) -> HypothesisTest:
    gaps = weights @ estimates.values - constants
    covariance = weights @ estimates.covariance @ weights.T
    errors = np.sqrt(np.maximum(covariance.diagonal(), 0))
    if not errors.all():
        raise OptionError(f"'{labels[np.argmin(errors)]}' says nothing about the coefficients.")
    statistic, count = chi_squared(gaps, covariance), len(labels)
    if np.isnan(statistic) and estimates.fit.clusters and np.linalg.matrix_rank(weights) == count:
        raise DataError(f"There are too few clusters to test these {count} hypotheses together.")
    if np.isnan(statistic):
        raise OptionError("Some of the hypotheses repeat or contradict the others. Leave them out.")
    df = estimates.df(weights)
    own_df = df if df == np.inf else np.array([estimates.df(row[None]) for row in weights])
    table = ResultTable({"hypothesis": labels, **wald_tests(gaps, errors, own_df, level)})
    if df == np.inf:
        p_value = float(special.chdtrc(count, statistic))
        return HypothesisTest(table, statistic, count, None, p_value)
    p_value = float(f_tails(statistic / count, count, df))
    return HypothesisTest(table, statistic / count, count, int(df) if df % 1 == 0 else df, p_value)


def _read(estimates: Estimates, hypotheses: Any, rhs: Any) -> tuple[list[str], Floats, Floats]:
    names = estimates.names
    texts = [hypotheses] if isinstance(hypotheses, str) else hypotheses
    if isinstance(texts, list | tuple) and texts and all(isinstance(t, str) for t in texts):
        if rhs is not None:
            raise OptionError("rhs goes with a matrix. In text, write it after '='.")
        labels = [label for text in texts for label in _spelt_out(estimates, text.strip())]
        equations = np.array([_equation(label, names) for label in labels])
        return labels, equations[:, :-1], -equations[:, -1]
    weights = np.atleast_2d(checked("hypotheses", hypotheses, Floats))
    constants = np.ravel(checked("rhs", 0.0 if rhs is None else rhs, float | Floats))
    if weights.shape[1:] != (len(names),) or len(constants) not in (1, len(weights)):
        raise OptionError(
            f"A matrix of hypotheses needs a column for each of the {len(names):,} coefficients, "
            "and rhs one value or one per row."
        )
    if not (weights.size and np.isfinite(weights).all() and np.isfinite(constants).all()):
        raise OptionError("The hypotheses must be at least one row of finite numbers.")
    return [f"row {number + 1}" for number in range(len(weights))], weights, constants


def _spelt_out(estimates: Estimates, text: str) -> list[str]:
    blueprint = estimates.fit.blueprint
    if text in estimates.names or text not in blueprint.term_labels:
        return [text if "=" in text and text not in estimates.names else f"{text} = 0"]
    columns = np.flatnonzero(
        estimates.fit.coefficient_terms == 1 + blueprint.term_labels.index(text)
    )
    return [f"{estimates.names[column]} = 0" for column in columns]


def _equation(text: str, names: Sequence[str]) -> Floats:
    """The weight of each coefficient and then the constant, with the right side moved left."""
    # Names may hold any character, so they are matched whole, the longest first.
    known = sorted((name for name in names if name in text), key=len, reverse=True)
    name = "|".join(map(re.escape, known)) or "(?!)"
    part = re.compile(
        rf"\s*(?P<equals>=)?\s*(?P<sign>[+-])?\s*(?:(?:(?P<times>{_NUMBER})\s*\*?\s*)?"
        rf"(?P<name>{name})|(?P<constant>{_NUMBER}))(?:\s*/\s*(?P<over>{_NUMBER}))?\s*(?=[-+=]|$)"
    )
    weights, side, at = np.zeros(len(names) + 1), 1.0, 0
    while at < len(text):
        found = part.match(text, at)
        if (
            found is None
            or (found["equals"] and (side < 0 or not at))
            or not float(found["over"] or 1)
        ):
            rest = re.sub(rf"^[-+=\s]*(?:{_NUMBER}\s*\*?\s*)?|\s*[-+=].*", "", text[at:])
            raise OptionError(
                f"Cannot read '{text}' from '{text[at:].strip()}'. Write sums of coefficients, as "
                f"in 'a - 2 * b = 1'. {suggestion(rest, names)}"
            )
        side, at = -1.0 if found["equals"] else side, found.end()
        size = float(found["times"] or found["constant"] or 1) / float(found["over"] or 1)
        column = names.index(found["name"]) if found["name"] else -1
        weights[column] += -side * size if found["sign"] == "-" else side * size
    if not np.isfinite(weights).all():
        raise OptionError(f"The numbers in '{text}' are too large.")
    return weights
