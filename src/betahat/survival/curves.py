"""What survival curves share: steps in time, confidence bands and the names of their groups."""

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from betahat.core.numbers import format_number, format_p_values
from betahat.formula.blueprint import Variable
from betahat.inference.tables import critical_value
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.records import require

BandScale: TypeAlias = Literal["log", "log-log", "plain"]


def steps_at(
    bounds: Ints, times: Floats, values: Floats, curves: Ints, asked: Floats, *, before: float
) -> Floats:
    """Step functions laid end to end, with a row for each of `curves` and a column for each time.

    They are NaN after a curve's last time, and for the curve -1.
    """
    distinct, which = np.unique(curves, return_inverse=True)
    result = np.full((len(distinct), len(asked)), np.nan)
    for row in np.flatnonzero(distinct >= 0):
        own = slice(*bounds[distinct[row] : distinct[row] + 2])
        found = np.append(before, values[own])[np.searchsorted(times[own], asked, side="right")]
        result[row] = np.where(asked <= times[own][-1], found, np.nan)
    return result[which]


@np.errstate(all="ignore")
def survival_columns(
    estimates: Floats, log_variances: Floats, level: float, scale: BandScale = "log"
) -> dict[str, Floats]:
    """Estimates with their errors and pointwise bands, which are symmetric on this scale."""
    errors = np.sqrt(log_variances)
    margins = np.multiply.outer([-1, 1], critical_value(level, np.inf) * errors)
    if scale == "log-log":
        limits = estimates ** np.exp(margins / np.log(estimates))
    else:
        limits = estimates * (np.exp(margins) if scale == "log" else 1 + margins)
    low, high = np.where(estimates > 0, limits.clip(0, 1), np.nan)
    return {
        "estimate": estimates,
        "std_error": estimates * errors,
        "conf_low": low,
        "conf_high": high,
    }


def combination_names(variables: Sequence[Variable], codes: Array) -> list[str]:
    """As R writes them: "sex=1, arm=b"."""
    names = [re.sub(r"^factor\(`?(.*?)`?\)$", r"\1", variable.name) for variable in variables]
    return [
        ", ".join(
            f"{n}={v.level_names[at]}" for n, v, at in zip(names, variables, row, strict=True)
        )
        for row in codes
    ]


def check_combinations(
    variables: Sequence[Variable], codes: Array, bounds: Ints, times: Floats
) -> None:
    require(bounds.ndim == times.ndim == 1 and len(bounds) > 1, "curves")
    require(bounds[0] == 0 and bounds[-1] == len(times) and (np.diff(bounds) > 0).all(), "curves")
    require(codes.dtype.kind == "i" and codes.shape == (len(bounds) - 1, len(variables)), "groups")
    require(((codes >= 0) & (codes < [len(v.level_names) for v in variables])).all(), "groups")


def chi_squared_line(name: str, statistic: float, df: int, p_value: float) -> str:
    (shown,) = format_p_values([p_value])
    return f"{name}: {format_number(statistic)} on {df} df, p-value: {shown}"
