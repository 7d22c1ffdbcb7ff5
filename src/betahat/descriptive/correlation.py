"""Tables of correlations and covariances, with tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from betahat.core.display import Grid, Summary
from betahat.core.result import Result
from betahat.data.factor import Factor
from betahat.data.result_table import printed_whole
from betahat.data.table import Data, Table, borrowed_table
from betahat.descriptive import spearman
from betahat.descriptive.covariances import Pairs, pairwise
from betahat.descriptive.crosstab import unused_name
from betahat.descriptive.ranks import pairwise_ranks
from betahat.formula.frame import find_gaps, refuse_infinite
from betahat.formula.stray_text import expect_numbers
from betahat.inference.tables import critical_value
from betahat.numerics.tails import t_tails
from betahat.numerics.triangular import invert_upper, ordered_cholesky
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError, OptionError, listing, warn
from betahat.runtime.limits import require_room
from betahat.runtime.records import checked
from betahat.runtime.threads import serial_blas

Method: TypeAlias = Literal["pearson", "spearman"]
Missing: TypeAlias = Literal["pairwise", "drop"]

# Of a column's variance. With less left by the others, they determine it.
_LEAST_REMAINDER = 1e-11
_SHOWN_COLUMNS = 40


@dataclass(frozen=True, eq=False, repr=False)
class Correlation(Result):
    columns: tuple[str, ...]
    matrix: Floats
    # The rows behind each entry.
    counts: Ints
    method: Method
    # How many other columns each pair is adjusted for, and those in words.
    adjusted: int
    given: str
    # Which pairs have tied ranks; None unless Spearman's own distribution applies to the rest.
    ties: Bools | None

    _documented = "columns matrix counts adjusted table"
    _plots = "`correlation`"

    @property
    def table(self) -> pl.DataFrame:
        """The matrix, after a column `term` of names."""
        return _square_table(self.columns, self.matrix)

    def tidy(self, level: float = 0.95) -> pl.DataFrame:
        """A row per pair, with its t test and Fisher's interval, as R's `cor.test`.

        Examples:
            >>> bh.cor(bh.dataset("iris")).tidy(level=0.99)
        """
        pairs = np.triu_indices(len(self.columns), 1)
        estimates, counts = self.matrix[pairs], self.counts[pairs]
        df = counts - 2 - self.adjusted
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics = estimates * np.sqrt(np.where(df > 0, df, np.nan) / (1 - estimates**2))
            p_values = t_tails(statistics, df)
            # For ranks, Bonett and Wright's (2000) variance.
            spread = 1 + estimates**2 / 2 if self.method == "spearman" else 1
            margins = critical_value(level, np.inf) * np.sqrt(
                spread / np.where(df > 1, df - 1, np.nan)
            )
            low, high = (np.tanh(np.arctanh(estimates) + sign * margins) for sign in (-1, 1))
        if self.ties is not None:
            own = ~self.ties[pairs] & (counts <= spearman.MOST_ROWS) & ~np.isnan(p_values)
            exact = spearman.spearman_p_values(estimates[own], counts[own])
            p_values[own] = np.where(np.isnan(exact), p_values[own], exact)
        names = pl.Series(self.columns)
        tests = {"estimate": estimates, "statistic": statistics, "p_value": p_values}
        labels = {"x": names.gather(pairs[0]), "y": names.gather(pairs[1])}
        return pl.DataFrame(
            {**labels, **tests, "conf_low": low, "conf_high": high, "n": counts}, nan_to_null=True
        )

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, **super().tables()}

    def summary(self) -> Summary:
        least, most = self.counts.min(), self.counts.max()
        rows = f"{most:,} rows" if least == most else f"{least:,} to {most:,} rows a pair"
        given = f", given {self.given}" if self.adjusted else ""
        names, more = self.columns[:_SHOWN_COLUMNS], len(self.columns) - _SHOWN_COLUMNS
        lines = [
            [name, *("NA" if np.isnan(value) else f"{value:.3f}" for value in values)]
            for name, values in zip(names, self.matrix[: len(names), : len(names)], strict=True)
        ]
        title = f"{self.method.capitalize()} correlations{given} ({rows})"
        return Summary(
            title,
            "",
            Grid(["", *names], lines),
            f"and {more:,} more in .table" if more > 0 else None,
        )


def cor(
    data: Data,
    columns: Sequence[str] | None = None,
    *,
    method: Method = "pearson",
    partial: bool | str | Sequence[str] = False,
    missing: Missing = "pairwise",
) -> Correlation:
    """Correlations between every two columns.

    Args:
        columns: By default all the numeric ones.
        method: "pearson" or "spearman".
        partial: Columns to adjust for, or True for all the others. It uses complete rows.
        missing: Each pair uses the rows that have both ("pairwise"), or those that have all
            ("drop").

    Returns:
        The `matrix`, with names in `table` and each pair's test in `tidy()`.

    Examples:
        >>> bh.cor(bh.dataset("Cars93"), ["Price", "Weight"], partial="Horsepower").tidy()
    """
    table, partial = borrowed_table(data), checked("partial", partial, bool | str | Sequence[str])
    given = () if isinstance(partial, bool) else (partial,) if isinstance(partial, str) else partial
    names = tuple(name for name in _chosen(table, columns) if name not in given)
    if len(names) < 2:
        raise DataError(f"Correlations need two numeric columns, but there are {len(names)}.")
    missing = "drop" if partial else missing
    (counts, matrix), ties = _measured(table, (*given, *names), method, missing, standardise=True)
    counts = counts[len(given) :, len(given) :]
    _warn_of_undefined((*given, *names), matrix, refuse=bool(partial))
    if not partial:
        return Correlation(names, matrix, counts, method, 0, "", ties)
    with serial_blas:
        if partial is True:
            matrix, adjusted = _given_all_others(matrix, names), len(names) - 2
        else:
            matrix, adjusted = _given_the_first(matrix, names)
    return Correlation(names, matrix, counts, method, adjusted, listing(given) or "the rest", None)


@printed_whole
def cov(
    data: Data,
    columns: Sequence[str] | None = None,
    *,
    method: Method = "pearson",
    missing: Missing = "pairwise",
) -> pl.DataFrame:
    """Covariances between every two columns, with the divisor n - 1.

    It shares options with `cor`.

    Returns:
        A table of the matrix, after a column `term` of names.

    Examples:
        >>> bh.cov(bh.dataset("iris"))
    """
    table = borrowed_table(data)
    names = _chosen(table, columns)
    if not names:
        raise DataError("The data have no numeric column.")
    found = _measured(table, names, method, missing, standardise=False)[0]
    if (found.counts < 2).any():
        first, second = (names[at] for at in np.argwhere(found.counts < 2)[0])
        warn(f"Some pairs share under two rows, such as '{first}' and '{second}', and are missing.")
    return _square_table(names, found.values)


def _chosen(table: Table, columns: Sequence[str] | None) -> tuple[str, ...]:
    if columns is None:
        return table.numeric_names()
    names = checked("columns", columns, Sequence[str])
    if len(set(names)) < len(names):
        raise OptionError("columns names a column twice.")
    return names


def _measured(
    table: Table, names: Sequence[str], method: Method, missing: Missing, *, standardise: bool
) -> tuple[Pairs, Bools | None]:
    """Also, for ranks, which pairs have ties."""
    method, missing = checked("method", method, Method), checked("missing", missing, Missing)
    require_room(len(names), 3 * len(names))
    columns = _numbers(table, names, with_ordered=method == "spearman")
    is_whole = isinstance(columns, np.ndarray) and np.isfinite(columns).all()
    gaps = {} if is_whole else find_gaps(list(columns), table.height)
    for position in gaps:
        refuse_infinite(names[position], columns[position], table)
    if missing == "drop" and gaps:
        complete = ~np.logical_or.reduce(list(gaps.values()))
        columns, gaps = [column[complete] for column in columns], {}
    if len(columns[0]) < 2:
        raise DataError(f"This needs at least two complete rows, but there are {len(columns[0])}.")
    with serial_blas:
        if method == "spearman":
            return pairwise_ranks(columns, bool(gaps), standardise)
        return pairwise(columns, bool(gaps), standardise), None


def _numbers(table: Table, names: Sequence[str], with_ordered: bool) -> Sequence[Floats] | Floats:
    if set(names).issubset(table.numeric_names()):
        return table.numbers(names)
    return [
        np.where(column.codes < 0, np.nan, column.codes)
        if with_ordered and isinstance(column, Factor) and column.ordered
        else expect_numbers(name, column, table)
        for name, column in zip(names, table.columns(names), strict=True)
    ]


def _warn_of_undefined(names: Sequence[str], correlations: Floats, refuse: bool) -> None:
    undefined = np.isnan(correlations)
    if undefined.diagonal().any():
        constant = listing(names[at] for at in np.flatnonzero(undefined.diagonal()).tolist())
        if refuse:
            raise DataError(f"These columns do not vary: {constant}. Leave them out.")
        warn(f"These columns do not vary, so their correlations are missing: {constant}.")
    elif undefined.any():
        first, second = (names[at] for at in np.argwhere(undefined)[0])
        warn(
            f"Some correlations are missing, such as that of '{first}' and '{second}': too few "
            "rows have both, or one is constant in those rows."
        )


def _given_all_others(matrix: Floats, names: Sequence[str]) -> Floats:
    factor, kept = ordered_cholesky(matrix, np.full(len(matrix), _LEAST_REMAINDER))
    if len(kept) < len(matrix):
        raise DataError(
            f"The other columns determine {listing(np.delete(names, kept))} exactly, so partial "
            "correlations are undefined. Use fewer columns, or more rows."
        )
    inverse = invert_upper(factor)
    return _scaled(inverse @ inverse.T, sign=-1)


def _given_the_first(matrix: Floats, names: Sequence[str]) -> tuple[Floats, int]:
    """Of the last columns, which `names` names. Also how many of the first ones counted."""
    count = len(matrix) - len(names)
    factor, kept = ordered_cholesky(matrix, np.full(count, _LEAST_REMAINDER))
    left = matrix[count:, count:] - factor[:, count:].T @ factor[:, count:]
    if (spent := left.diagonal() <= _LEAST_REMAINDER).any():
        determined = listing(np.compress(spent, names))
        raise DataError(f"The columns adjusted for determine {determined} exactly.")
    return _scaled(left, sign=1), len(kept)


def _scaled(matrix: Floats, sign: int) -> Floats:
    lengths = np.sqrt(matrix.diagonal())
    result = (sign * matrix / np.outer(lengths, lengths)).clip(-1, 1)
    np.fill_diagonal(result, 1)
    return result


def _square_table(names: Sequence[str], matrix: Floats) -> pl.DataFrame:
    columns = {unused_name("term", names): list(names), **dict(zip(names, matrix, strict=True))}
    return pl.DataFrame(columns, nan_to_null=True)
