"""A column as the imputation models take it, and the way back from their draws to its values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.data.factor import Column, Factor, is_missing
from betahat.data.table import Table
from betahat.formula.blueprint import Variable
from betahat.formula.frame import evaluate_variable, refuse_infinite
from betahat.formula.inverse import response_inverse
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError

# Numbers with so few values, such as a score from 1 to 7, are drawn as levels.
_FEW_VALUES = 7
# Where one value has more than this share of the rows, gaps take only values that occur.
_HEAP = 0.25


class NumericScale(NamedTuple):
    """From standardised numbers back to a column's own."""

    centre: float
    spread: float
    # The transform whose values were standardised, such as `log(x)`.
    transform: Variable | None
    is_whole: bool
    least: float
    greatest: float

    def restore(self, numbers: Floats) -> Floats:
        """NaN for a value that the column cannot have."""
        undo = None if self.transform is None else response_inverse(self.transform)
        values = self.centre + self.spread * numbers
        values = values if undo is None else undo(values)
        values = values.round() if self.is_whole else values
        is_possible = (values >= self.least) & (values <= self.greatest) & np.isfinite(values)
        return np.where(is_possible, values, np.nan)


class EncodedColumn(NamedTuple):
    # Standardised, with an array row for each number or indicator. The gaps hold anything.
    values: Floats
    gaps: Ints
    seen: Ints
    # If it is drawn as levels: the seen rows', counted from 0 among those that occur.
    codes: Ints | None = None
    # If its gaps may take values that do not occur.
    scale: NumericScale | None = None

    def accept(self, donors: Ints, numbers: Floats | None) -> tuple[Floats, Floats | None]:
        """The gaps' standardised values; and the column's own, NaN where a donor's stands in."""
        if numbers is None or self.scale is None:
            return self.values[:, donors], None
        restored = self.scale.restore(numbers)
        return np.where(np.isnan(restored), self.values[:, donors], numbers), restored


def read_as_levels(table: Table, name: str, readers: Sequence[Variable]) -> Column:
    """The column; as a factor if the formula makes each of its values a level."""
    column = table.column(name)
    refuse_infinite(name, column, table)
    if isinstance(column, Factor) or not any(variable.is_factor for variable in readers):
        return column
    levels = table.factor(name)
    made = (evaluate_variable(variable, table) for variable in readers)
    counts = (len(each.levels) for each in made if isinstance(each, Factor))
    return levels if max(counts) >= len(levels.levels) else column


def encode(name: str, column: Column, readers: Sequence[Variable], table: Table) -> EncodedColumn:
    """`readers` are the formula's variables that read it."""
    missing = is_missing(column)
    gaps, seen = np.flatnonzero(missing), np.flatnonzero(~missing)
    if not len(seen):
        raise DataError(f"'{name}' has no values to impute it from. Leave it out.")
    if isinstance(column, Factor):
        levels, codes = np.unique(column.codes[seen], return_inverse=True)
        indicators = (column.codes == levels[1:, None]).astype(np.float64)
        return EncodedColumn(standardised(indicators, indicators[:, seen]), gaps, seen, codes)
    transform, numbers = _on_formulas_scale(column, readers, table)
    encoded = EncodedColumn(standardised(numbers[None], numbers[None, seen]), gaps, seen)
    if not len(gaps):
        return encoded
    distinct, codes, counts = np.unique(column[seen], return_inverse=True, return_counts=True)
    if len(distinct) <= min(_FEW_VALUES, len(seen) // 2):
        return encoded._replace(codes=codes)
    if counts.max() > _HEAP * len(seen):
        return encoded
    # An amount that is never negative stays so. Under other functions, only the range is safe.
    least, greatest = 0.0 if distinct[0] >= 0 else -np.inf, np.inf
    if transform is not None and distinct[0] > 0:
        least = float(np.finfo(np.float64).tiny)
    if transform is None and any(variable.state is not None for variable in readers):
        least, greatest = distinct[[0, -1]]
    centre, spread, is_whole = numbers[seen].mean(), numbers[seen].std(), not (distinct % 1).any()
    return encoded._replace(
        scale=NumericScale(centre, spread, transform, is_whole, least, greatest)
    )


def _on_formulas_scale(
    column: Floats, readers: Sequence[Variable], table: Table
) -> tuple[Variable | None, Floats]:
    """If the formula reads the column only through a function that can be undone, its values."""
    if len(readers) == 1 and response_inverse(readers[0]) is not None:
        values = np.ravel(evaluate_variable(readers[0], table))  # type: ignore[arg-type]
        if np.array_equal(np.isnan(values), np.isnan(column)):
            return readers[0], values
    return None, column


def standardised(values: Floats, known: Floats) -> Floats:
    spreads = known.std(axis=1, keepdims=True)
    is_constant = np.ptp(known, axis=1, keepdims=True) == 0
    return (values - known.mean(axis=1, keepdims=True)) / np.where(is_constant, np.inf, spreads)
