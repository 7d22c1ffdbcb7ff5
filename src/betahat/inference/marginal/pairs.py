"""Differences of means that hold jointly: by Tukey's (1953) method with Kramer's (1956) errors, by
Šidák's (1967), or by Bonferroni's."""

from typing import Literal, TypeAlias

import numpy as np

from betahat.inference.marginal.averages import Averages, DeltaMethod
from betahat.inference.marginal.result import Columns, tests_with_df
from betahat.inference.multiplicity import AdjustMethod, p_adjust
from betahat.inference.tables import interval_columns
from betahat.numerics.studentized_range import StudentizedRange
from betahat.runtime.arrays import Ints
from betahat.runtime.limits import require_room

Adjustment: TypeAlias = Literal["tukey", "sidak", AdjustMethod]


def differences(
    means: Averages,
    inference: DeltaMethod | None,
    pairs: tuple[Ints, Ints],
    adjust: Adjustment,
    level: float,
) -> Columns:
    """The first of each pair less the second, as one family of tests."""
    (first, second), gradients = pairs, means.gradients
    gaps = means.values[first] - means.values[second]
    if inference is None:
        return {"estimate": gaps}
    inference.estimates.warn_if_separated(gradients - gradients[0])
    gaps[inference.undetermined(gradients, pairs)] = np.nan
    errors = np.where(np.isnan(gaps), np.nan, inference.difference_errors(gradients, first, second))
    df = inference.df((gradients[a] - gradients[b] for a, b in zip(*pairs, strict=True)), len(gaps))
    tests = int(np.count_nonzero(~np.isnan(gaps))) or 1
    if adjust == "tukey":
        # A mean of which the data say nothing, alone or against another, does not count.
        counts = ~inference.undetermined(gradients)
        counts[first[~np.isnan(gaps)]] = counts[second[~np.isnan(gaps)]] = True
        return _by_tukey(tests_with_df(gaps, errors, df, level), int(counts.sum()), level)
    if adjust == "sidak":
        columns = tests_with_df(gaps, errors, df, level ** (1 / tests))
        with np.errstate(divide="ignore"):
            return columns | {"p_value": -np.expm1(tests * np.log1p(-columns["p_value"]))}
    columns = tests_with_df(gaps, errors, df, 1 - (1 - level) / (1 if adjust == "none" else tests))
    return columns | {"p_value": p_adjust(columns["p_value"], adjust)}


def all_pairs(count: int) -> tuple[Ints, Ints]:
    """The earlier and the later of every two positions."""
    # A table has a row of about eight values for each.
    require_room(count, 4 * count)
    return np.triu_indices(count, 1)


def _by_tukey(columns: Columns, means: int, level: float) -> Columns:
    p_values, widths = np.full((2, len(columns["df"])), np.nan)
    df = columns["df"].round(6)
    for own in np.unique(df[df > 0]):
        rows, ranges = df == own, StudentizedRange(means, own)
        p_values[rows] = ranges.tail(np.sqrt(2) * np.abs(columns["statistic"][rows]))
        widths[rows] = ranges.quantile(level) / np.sqrt(2)
    limits = interval_columns(columns["estimate"], widths * columns["std_error"])
    return columns | {"p_value": p_values, **limits}
