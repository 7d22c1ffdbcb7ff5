"""The columns that an analysis without a response uses, and their values as numbers.

Factors are learned and replayed through a one-sided blueprint, as a model's are. Columns that are
all plain numbers need none, and are read where they lie.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import TypeAlias

import numpy as np
import polars as pl

from betahat.data.factor import Factor, as_factor
from betahat.data.sources import ArraySource
from betahat.data.table import Data, Table, borrowed_table
from betahat.formula.blueprint import Blueprint, Dropped, Variable
from betahat.formula.frame import refuse_infinite, replay
from betahat.formula.learn import bare_variable, bind_levels
from betahat.formula.levels import spelled_numbers
from betahat.formula.stray_text import refuse_stray_text
from betahat.formula.training_rows import Tally
from betahat.numerics.columns import NumericColumns
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError, OptionError
from betahat.runtime.limits import require_room
from betahat.runtime.records import Record, checked, require

Names: TypeAlias = Sequence[str] | str | None

_PEEKED_ROWS = 200
_IF_LEVELS = "make the column categorical, or name only the others in columns="


@dataclass(frozen=True, eq=False)
class AnalysedColumns(Record, tag="columns"):
    """The columns that an analysis reads. A factor gives an indicator for each of its levels."""

    used: tuple[str, ...]
    factors: tuple[Variable, ...] = ()
    # Those passed over, when no one named any, for not being numbers.
    left_out: tuple[str, ...] = ()
    # If the data were an array, how many columns it had.
    array_width: int | None = None

    @cached_property
    def blueprint(self) -> Blueprint:
        known = {factor.name: factor for factor in self.factors}
        variables = tuple(known.get(name) or bare_variable(name) for name in self.used)
        return Blueprint(None, variables, tuple((at,) for at in range(len(variables))), False)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A name for each column of numbers."""
        if not self.factors:
            return self.used
        return tuple(v.name + suffix for v in self.blueprint.variables for suffix in v.shape.names)

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """For each column of numbers, the column of the table that it comes from."""
        if not self.factors:
            return self.used
        return tuple(v.name for v in self.blueprint.variables for _ in v.shape.names)

    def read(self, table: Table) -> NumericColumns:
        """Every row, with NaN where a value is missing. A new level is the others' average."""
        table.source.require_width(self.array_width)
        if not self.factors and set(table.numeric_names()).issuperset(self.used):
            return NumericColumns(table.numbers(self.used), table.height)
        require_room(table.height, len(self.names))
        frame, parts = replay(self.blueprint, table, keep_missing=True, new_levels="average"), []
        for at, column in enumerate(frame.predictors):
            if not isinstance(column, Factor):
                parts.append(column)
                continue
            shares = self.blueprint.variables[at].shares
            is_new = frame.unseen.get(at, False)
            parts += [
                np.where(column.codes < 0, np.where(is_new, share, np.nan), column.codes == code)
                for code, share in enumerate(shares)
            ]
        return NumericColumns(parts, table.height)

    def check(self) -> None:
        require(
            self.used and all(f.levels and f.name in self.used for f in self.factors), "columns"
        )

    def borrow(self, data: Data) -> tuple[NumericColumns, Table]:
        """As `read`, for a call that keeps nothing. An array is read where it lies."""
        table = borrowed_table(data)
        source = table.source
        # A table that the caller made may be a subset of its source.
        if table is not data and isinstance(source, ArraySource) and source.names == self.names:
            return NumericColumns(source.array.T, table.height), table
        return self.read(table), table

    def observed(self, values: NumericColumns, table: Table) -> tuple[Ints, Floats]:
        """The count and sum of each variable's observed values. Infinite ones are refused."""
        counts, sums, _ = values.observed()
        for at in np.flatnonzero(~np.isfinite(sums)).tolist():
            refuse_infinite(self.sources[at], values.by_column[at], table)
        return counts, sums

    def gaps(self, values: NumericColumns, table: Table) -> dict[str, Bools]:
        """The missing rows of each column that has any."""
        positions = np.flatnonzero(self.observed(values, table)[0] < values.height).tolist()
        return {self.sources[at]: np.isnan(values.by_column[at]) for at in positions}

    def require_gaps(self, values: NumericColumns, table: Table, rows: Ints) -> None:
        """These rows gave no finite answer, which only a missing value excuses."""
        table = table.take(rows, resampled=False)
        is_excused = np.logical_or.reduce(list(self.gaps(values.take(rows), table).values()))
        if not np.all(is_excused):
            row = table.row_number(int(np.argmin(is_excused)))
            raise DataError(f"Row {row:,} has a value that is too large to compute with.")

    def complete(self, table: Table) -> tuple[NumericColumns, Ints | None, Dropped]:
        """The complete rows, their positions unless they are all, and a count of the others."""
        values = self.read(table)
        gaps = self.gaps(values, table)
        if not gaps:
            return values, None, Dropped()
        kept = np.flatnonzero(~reduce(np.logical_or, gaps.values()))
        counts = Counter({name: int(np.count_nonzero(gap)) for name, gap in gaps.items()})
        return (
            values.take(kept),
            kept,
            Dropped(table.height - len(kept), dict(counts.most_common())),
        )


def learn_factors(names: Iterable[str], tally_of: Callable[[str], Tally]) -> tuple[Variable, ...]:
    factors = tuple(
        bind_levels(bare_variable(name), tally_of(name).without_unused(), None) for name in names
    )
    for factor in factors:
        if not factor.levels:
            raise DataError(f"'{factor.name}' has no observed values. Leave it out of columns=.")
    return factors


def table_tally(table: Table, name: str) -> Tally:
    column = as_factor(table.column(name))
    refuse_stray_text(name, column, table, _IF_LEVELS)
    return Tally.of(column)


def listed_names(option: str, names: Names, table: Table) -> tuple[str, ...]:
    """An option's column names, each of which the table has."""
    if names is None:
        return ()
    listed = [names] if isinstance(names, str) else checked(option, names, Sequence[str | int])
    # A pandas column may be named by a number.
    texts = tuple(map(str, listed))
    for name in texts:
        table.require(name)
    if len(set(texts)) < len(texts):
        raise OptionError(f"{option} names '{Counter(texts).most_common(1)[0][0]}' twice.")
    return texts


def choose_columns(
    table: Table,
    columns: Names,
    set_aside: Sequence[str] = (),
    tally_of: Callable[[str], Tally] | None = None,
) -> AnalysedColumns:
    """The columns named, or else every numeric one that is not set aside for another role.

    `tally_of` counts a factor's levels, where `table` does not hold all of the rows.
    """
    numeric, named = table.numeric_names(), listed_names("columns", columns, table)
    is_numeric, aside = set(numeric), {*set_aside}
    if columns is not None:
        used = tuple(name for name in named if name not in aside)
        if not used:
            raise OptionError("columns must name at least one column to analyse.")
        others = (name for name in used if name not in is_numeric)
        factors = [name for name in others if isinstance(table.column(name), Factor)]
        learned = learn_factors(factors, tally_of or partial(table_tally, table))
        return AnalysedColumns(used, learned, (), table.source.array_width)
    aside |= table.reserved
    used = tuple(name for name in numeric if name not in aside)
    left_out = tuple(name for name in table.names if name not in is_numeric and name not in aside)
    for name in left_out:
        _refuse_spoilt_numbers(name, table)
    if not used:
        raise DataError(
            "The data have no numeric column to analyse. To use factors, name them in columns=."
        )
    return AnalysedColumns(used, (), left_out, table.source.array_width)


def _refuse_spoilt_numbers(name: str, table: Table) -> None:
    """A slip in one cell must not take a whole column out of the analysis."""
    first = table.series(name).head(_PEEKED_ROWS)
    if first.dtype != pl.String:
        return
    texts = first.drop_nulls().to_list()
    spelled = spelled_numbers(Factor(np.arange(len(texts), dtype=np.int32), tuple(texts)))
    if np.isnan(spelled).sum() < len(texts) / 2:
        refuse_stray_text(name, as_factor(table.column(name)), table, _IF_LEVELS)


def require_rows(count: int, dropped: Dropped, analysis: str) -> None:
    if count < 2:
        have = "only one row" if count else "no rows"
        cause = f" left ({dropped})" if dropped else ""
        raise DataError(f"The data have {have}{cause}, and {analysis} needs at least two.")
