"""Counts of two columns against each other, and Pearson's test of their independence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl
from scipy import special

from betahat.core.display import Summary, frame_grid
from betahat.core.numbers import format_number
from betahat.core.result import Result
from betahat.data.factor import Factor, is_missing
from betahat.data.table import Data, Table, borrowed_table
from betahat.descriptive.significance import (
    Alternative,
    SignificanceTest,
    checked_alternative,
    statistics_line,
)
from betahat.formula.blueprint import Dropped
from betahat.formula.frame import read_weights
from betahat.runtime.arrays import Array, Codes, Floats, frozen
from betahat.runtime.errors import DataError, warn
from betahat.runtime.folding import folded
from betahat.runtime.kernel import kernel
from betahat.runtime.records import OpenShare, checked
from betahat.runtime.threads import parallel_map, row_ranges

_MOST_CELLS = 10_000_000
_LEAST_EXPECTED = 5
_TASK_ROWS = 1 << 18


@dataclass(frozen=True, eq=False, repr=False)
class Crosstab(Result):
    """Its tables have the row variable's levels first, then a column per level of the other."""

    row: str
    column: str
    row_levels: tuple[str, ...]
    column_levels: tuple[str, ...]
    counts: Array
    # Whether the test has Yates's correction, which only a 2 x 2 table takes.
    corrected: bool
    dropped: Dropped

    _documented = (
        "counts table with_margins proportions expected residuals df statistic p_value cramers_v "
        "fisher"
    )

    @property
    def table(self) -> pl.DataFrame:
        return self._labelled(self.counts)

    def with_margins(self) -> pl.DataFrame:
        """The counts, with a last row and a last column of totals."""
        wide = np.column_stack([self.counts, self.counts.sum(axis=1)])
        return self._labelled(np.vstack([wide, wide.sum(axis=0)]), "Sum")

    def proportions(self, within: Literal["row", "column"] | None = None) -> pl.DataFrame:
        """A table of shares that sum to one.

        Args:
            within: Within each "row" or each "column"; by default over the whole table.

        Examples:
            >>> bh.crosstab(bh.dataset("Cars93"), "Origin", "AirBags").proportions("row")
        """
        within = checked("within", within, Literal["row", "column"] | None)
        axis = {None: None, "row": 1, "column": 0}[within]
        return self._labelled(self.counts / self.counts.sum(axis=axis, keepdims=True))

    @property
    def expected(self) -> pl.DataFrame:
        """The counts that independence would give."""
        return self._labelled(self._expected())

    @property
    def residuals(self) -> pl.DataFrame:
        """Pearson's residuals."""
        return self._labelled((self.counts - self._expected()) / np.sqrt(self._expected()))

    @property
    def df(self) -> int:
        return (len(self.row_levels) - 1) * (len(self.column_levels) - 1)

    @property
    def statistic(self) -> float:
        return self._chi_squared(self.corrected)

    @property
    def p_value(self) -> float:
        return float(special.chdtrc(self.df, self.statistic)) if self.df else 1.0

    @property
    def cramers_v(self) -> float:
        """The strength of the association, from 0 to 1."""
        most = self.counts.sum() * (min(self.counts.shape) - 1)
        return float(np.sqrt(self._chi_squared(False) / most)) if most else 0.0

    def fisher(
        self, alternative: Alternative = "two-sided", level: float = 0.95, seed: int = 0
    ) -> SignificanceTest:
        """Fisher's exact test, as R's `fisher.test`; of a 2 x 2 table, with the odds ratio.

        Args:
            seed: Where the possible tables are too many to list, it warns and simulates them from
                this.

        Examples:
            >>> bh.crosstab(bh.dataset("Cars93"), "Origin", "Man.trans.avail").fisher().p_value
        """
        from betahat.descriptive.fisher import fisher_test  # scipy.stats is slow to import.

        if self.counts.dtype.kind == "f":
            raise DataError("Fisher's test needs whole counts, but the weights have fractions.")
        sides, level = checked_alternative(alternative), checked("level", level, OpenShare)
        name = f"{self.row} by {self.column}"
        return fisher_test(self.counts, name, sides, level, checked("seed", seed, int))

    def _expected(self) -> Floats:
        return np.outer(self.counts.sum(axis=1) / self.counts.sum(), self.counts.sum(axis=0))

    def _chi_squared(self, corrected: bool) -> float:
        expected = self._expected()
        gaps = np.maximum(np.abs(self.counts - expected) - (0.5 if corrected else 0), 0)
        return float(np.sum(gaps**2 / expected)) if self.df else 0.0

    def _labelled(self, values: Array, *extra: str) -> pl.DataFrame:
        """A name that a level has already taken gains a leading dot."""
        rows, names = list(self.row_levels), list(self.column_levels)
        for name in extra:
            rows.append(unused_name(name, rows))
            names.append(unused_name(name, names))
        labels = pl.Series(unused_name(self.row, names), rows, pl.String)
        return pl.DataFrame({labels.name: labels, **dict(zip(names, values.T, strict=True))})

    def tidy(self) -> pl.DataFrame:
        """A row per cell."""
        rows, columns = np.indices(self.counts.shape).reshape(2, -1)
        counts, expected = self.counts.ravel(), self._expected().ravel()
        return pl.DataFrame(
            {
                "row": pl.Series(self.row_levels).gather(rows),
                "column": pl.Series(self.column_levels).gather(columns),
                "count": counts,
                "expected": expected,
                "residual": (counts - expected) / np.sqrt(expected),
            }
        )

    def glance(self) -> pl.DataFrame:
        test = {name: getattr(self, name) for name in ("statistic", "df", "p_value", "cramers_v")}
        return pl.DataFrame({"nobs": self.counts.sum(), **test})

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, **super().tables()}

    def caution(self) -> str | None:
        """Why the test cannot be relied on, if so."""
        if not self.df:
            only = self.row if len(self.row_levels) == 1 else self.column
            return f"'{only}' has only one level, so there is no association to test."
        if (least := self._expected().min()) < _LEAST_EXPECTED:
            return (
                f"The smallest expected count is {format_number(least, 2)}, so the chi-squared "
                "approximation may be poor. Merge rare levels, or use .fisher()."
            )
        return None

    def summary(self) -> Summary:
        yates = " with Yates' continuity correction" if self.corrected else ""
        return Summary(
            f"{self.row} by {self.column}",
            str(self.dropped) if self.dropped else None,
            "",
            frame_grid(self.with_margins()),
            "",
            f"Pearson's Chi-squared test{yates}",
            statistics_line({"X-squared": self.statistic, "df": self.df}, self.p_value),
            self.caution(),
        )


def unused_name(name: str, taken: Sequence[str]) -> str:
    return unused_name(f".{name}", taken) if name in taken else name


def crosstab(
    data: Data, row: str, column: str, *, weights: str | None = None, correct: bool = True
) -> Crosstab:
    """Count the rows at each pair of levels, and test independence as R's `chisq.test` does.

    Args:
        row: The column whose levels go down the table.
        column: The one whose levels go across.
        weights: A column of counts.
        correct: Apply Yates's correction to a 2 x 2 table.

    Returns:
        The counts in `table`, with the test's `statistic`, `df` and `p_value`.

    Examples:
        >>> bh.crosstab(bh.dataset("Cars93"), "Origin", "Man.trans.avail").with_margins()
    """
    table = borrowed_table(data)
    names = [checked("A column", name, str) for name in (row, column)]
    down, across = (parallel_map if table.height > _TASK_ROWS else map)(
        partial(_levels, table), names
    )
    shape = len(down.levels), len(across.levels)
    if shape[0] * shape[1] > _MOST_CELLS:
        raise DataError(
            f"'{row}' and '{column}' have {shape[0]:,} by {shape[1]:,} levels, past the limit of "
            f"{_MOST_CELLS:,} cells. Group their values first."
        )
    cases = read_weights(checked("weights", weights, str | None), table)
    counts = cross_tally(down, across, None if cases is None else np.nan_to_num(cases))[1:, 1:]
    if not counts.any():
        raise DataError(f"No row has values of both '{row}' and '{column}' to count.")
    counts = counts if (counts % 1).any() else counts.astype(np.int64)
    rows, columns = np.flatnonzero(counts.any(axis=1)), np.flatnonzero(counts.any(axis=0))
    result = Crosstab(
        row,
        column,
        tuple(down.names[code] for code in rows),
        tuple(across.names[code] for code in columns),
        counts[np.ix_(rows, columns)],
        checked("correct", correct, bool) and len(rows) == len(columns) == 2,
        _dropped({row: down, column: across} | ({weights: cases} if weights else {})),
    )
    if (caution := result.caution()) is not None:
        warn(caution)
    return result


def _dropped(columns: dict[str, Any]) -> Dropped:
    gaps = {name: gap for name, column in columns.items() if (gap := is_missing(column)).any()}
    rows = np.count_nonzero(np.logical_or.reduce(list(gaps.values())))
    return Dropped(int(rows), {name: int(gap.sum()) for name, gap in gaps.items()})


def cross_tally(down: Factor, across: Factor, weights: Floats | None) -> Floats:
    """The table, after a first row and a first column for missing values."""
    shape = len(down.levels) + 1, len(across.levels) + 1

    def count(part: tuple[int, int]) -> Floats:
        rows, tally = slice(*part), np.zeros(shape)
        cases = np.empty(0) if weights is None else weights[rows]
        codes = [frozen(each.codes[rows].astype(np.int32, copy=False)) for each in (down, across)]
        _count_cells(codes[0], codes[1], cases, tally)
        return tally

    return folded(count, row_ranges(len(down), max(_TASK_ROWS, 4 * shape[0] * shape[1])), np.add)


@kernel(allocates=False)
def _count_cells(down: Codes, across: Codes, weights: Floats, tally: Floats) -> None:
    for row in range(len(down)):
        weight = weights[row] if len(weights) else 1.0
        tally[np.uint32(down[row] + 1), np.uint32(across[row] + 1)] += weight


def _levels(table: Table, name: str) -> Factor:
    """Dates and times are levels as they are written, not as the numbers that models see."""
    factor, series = table.factor(name), table.series(name)
    if series.dtype.is_temporal():
        texts = [str(value) for value in series.drop_nulls().unique().sort()]
        if len(texts) == len(factor.levels):
            return Factor(factor.codes, tuple(texts))
    return factor
