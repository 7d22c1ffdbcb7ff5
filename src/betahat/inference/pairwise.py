"""Tukey's (1953) comparisons of every pair of a factor's levels, with Kramer's (1956) errors."""

import math
from functools import cache, reduce

import numpy as np
import polars as pl

from betahat.data.table import Data
from betahat.formula.contrasts import contrast_matrix
from betahat.inference.anova import require_one_predictor
from betahat.inference.hypotheses import Estimates
from betahat.inference.protocol import ParametricFit
from betahat.inference.sandwich import RobustType
from betahat.inference.tables import interval_columns
from betahat.numerics.studentized_range import StudentizedRange
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import OptionError, listing, suggestion, warn
from betahat.runtime.limits import require_room
from betahat.runtime.records import OpenShare, checked
from betahat.runtime.threads import serial_blas


def tukey(
    fit: ParametricFit,
    term: str | None = None,
    *,
    level: float = 0.95,
    vcov: RobustType | None = None,
    data: Data = None,
) -> pl.DataFrame:
    """Differences between the levels of a factor, with intervals and p-values that hold jointly.

    `term` is a factor, or several as in "a:b"; by default, each factor in turn. The means compared
    weigh the other factors' levels equally, and take numeric columns at their means.
    """
    require_one_predictor(fit, "tukey")
    level, estimates = checked("level", level, OpenShare), Estimates(fit, vcov, data)
    chosen = _chosen(fit, checked("term", term, str | None))
    with serial_blas:
        return pl.concat(
            _compared(estimates, factors, _marginal_rows(fit, factors, data), level)
            for factors in chosen
        )


def _chosen(fit: ParametricFit, term: str | None) -> list[list[int]]:
    variables = fit.blueprint.variables
    factors = [index for index, variable in enumerate(variables) if variable.is_factor]
    if not factors:
        raise OptionError("The model has no factor to compare the levels of. Write factor(x).")
    if term is None:
        return [[index] for index in factors]
    known = {variables[index].columns[0]: index for index in factors}
    known |= {name: i for i in factors for name in (variables[i].label, variables[i].name)}
    names = [term] if term in known else [name.strip() for name in term.split(":")]
    for name in names:
        if name not in known:
            raise OptionError(f"The model has no factor '{name}'. {suggestion(name, known)}")
    return [list(dict.fromkeys(known[name] for name in names))]


def _marginal_rows(fit: ParametricFit, factors: list[int], data: Data) -> Floats:
    """The model matrix's mean row at each cell of the factors, less what all cells share."""
    layout, variables = fit.blueprint.layout, fit.blueprint.variables
    sizes = [len(variables[index].level_names) for index in factors]
    # The table has a row of about eight values for each pair of cells.
    require_room(math.prod(sizes), max(layout.width, 4 * math.prod(sizes)))
    cells = np.indices(sizes).reshape(len(sizes), -1, order="F")
    rows, own_frame = np.zeros((cells.shape[1], layout.width)), cache(lambda: fit.own_frame(data))

    def part(index: int, coding: str) -> Floats:
        variable = variables[index]
        if coding == "numeric":
            return np.reshape(np.mean(own_frame().predictors[index], axis=0), (1, -1))  # type: ignore[arg-type]
        count = len(variable.level_names)
        coded = (
            np.eye(count) if coding == "indicators" else contrast_matrix(variable.contrast, count)
        )
        return coded[cells[factors.index(index)]] if index in factors else coded.mean(axis=0)[None]

    for position, term in enumerate(fit.blueprint.terms):
        if not set(term).isdisjoint(factors):
            parts = map(part, term, layout.codings[position])
            rows[:, slice(*layout.bounds[position : position + 2])] = reduce(_crossed, parts)
    return rows


def _crossed(first: Floats, second: Floats) -> Floats:
    """Row by row, every product of their columns. The first varies fastest."""
    products = second[:, :, None] * first[:, None, :]
    return products.reshape(len(products), -1)


def _compared(estimates: Estimates, factors: list[int], rows: Floats, level: float) -> pl.DataFrame:
    variables = [estimates.fit.blueprint.variables[index] for index in factors]
    term, names = ":".join(variable.label for variable in variables), variables[0].level_names
    for variable in variables[1:]:
        names = tuple(f"{name}:{other}" for other in variable.level_names for name in names)
    earlier, later = np.triu_indices(len(rows), 1)
    estimates.warn_if_separated(rows)
    means, covariance = rows @ estimates.values, rows @ estimates.covariance @ rows.T
    gaps, variances = means[later] - means[earlier], covariance.diagonal()
    errors = np.sqrt(np.abs(variances[later] + variances[earlier] - 2 * covariance[later, earlier]))
    labels = pl.Series(names).gather(later) + "-" + pl.Series(names).gather(earlier)
    if (direction := estimates.null_direction) is not None:
        drift, noise = rows @ direction, estimates.noise(rows)
        unknown = np.abs(drift[later] - drift[earlier]) > noise[later] + noise[earlier]
        gaps[unknown] = errors[unknown] = np.nan
        if unknown.any():
            warn(
                f"The data do not determine some differences in {term}, as a cell is empty or a "
                f"column aliased. These are left missing: {listing(labels.filter(unknown), 4)}."
            )
    ranges = StudentizedRange(len(rows), estimates.df(rows))
    statistics = gaps / np.where(errors > 0, errors, np.nan)
    columns = {
        "estimate": gaps,
        "std_error": errors,
        "statistic": statistics,
        "p_value": ranges.tail(np.sqrt(2) * np.abs(statistics)),
        **interval_columns(gaps, ranges.quantile(level) / np.sqrt(2) * errors),
    }
    return pl.DataFrame({"term": term, "contrast": labels, **columns}, nan_to_null=True)
