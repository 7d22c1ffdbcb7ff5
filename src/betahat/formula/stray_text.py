"""Text columns that were meant to be numbers or dates, which must not pass for factors."""

from typing import NoReturn

import numpy as np

from betahat.data.factor import Factor, ambiguous_date, as_factor, date_options, is_numeral
from betahat.data.table import Table
from betahat.formula.levels import spelled_numbers
from betahat.formula.syntax import Name
from betahat.formula.training_rows import Tally
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import DataError


def expect_numbers(name: str, column: Floats | Factor, table: Table) -> Floats:
    """A column that held numbers in training, as numbers."""
    if not isinstance(column, Factor):
        return column
    spelled = np.array([0.0, 1.0]) if column.is_logical else spelled_numbers(column)
    values = np.append(spelled, np.nan)[column.codes]
    stray = np.isnan(values) & (column.codes >= 0)
    if stray.any():
        _raise_stray(name, column, table, stray, "Correct it, or make it missing.")
    return values


def stray_levels(seen: Tally) -> set[str]:
    """A few words among numbers are a slip, and must not turn the numbers into levels.

    Few means up to a fifth of the rows among five or more different numbers, or else up to 2%.
    """
    if seen.declared:
        return set()
    if ambiguous_date(seen.names):
        return set(seen.names)
    is_number = ~np.isnan(spelled_numbers(seen))
    is_number[~is_number] = [is_numeral(seen.names[code]) for code in np.flatnonzero(~is_number)]
    if is_number.all() or not is_number.any():
        return set()
    allowed_share = 0.2 if is_number.sum() >= 5 else 0.02
    are_few = 0 < seen.counts[~is_number].sum() <= allowed_share * seen.counts.sum()
    return {seen.names[code] for code in np.flatnonzero(~is_number)} if are_few else set()


def refuse_stray_text(name: str, column: Factor, table: Table, if_levels: str = "") -> None:
    """`if_levels` is the way out for true levels, where there is no formula to say so in."""
    if not (column.declared or table.resampled) and (words := stray_levels(Tally.of(column))):
        refuse_words(name, words, table, if_levels)


def refuse_words(name: str, words: set[str], table: Table, if_levels: str = "") -> None:
    """Name the first row, if there is one, where a text column has one of these words."""
    column = as_factor(table.column(name))
    stray = np.array([*(text in words for text in column.names), False])[column.codes]
    if stray.any():
        way_out = f"Correct it or make it missing; {_as_levels(name, if_levels)}"
        _raise_stray(name, column, table, stray, way_out, if_levels)


def _as_levels(name: str, if_levels: str) -> str:
    return f"if these are levels, {if_levels or f'write factor({Name(name)})'}."


def _raise_stray(
    name: str, column: Factor, table: Table, stray: Bools, way_out: str, if_levels: str = ""
) -> NoReturn:
    if date := ambiguous_date(column.names):
        raise DataError(
            f"{date} in column '{name}' could be read as more than one date. Read the file with "
            f"{date_options(date)}; {_as_levels(name, if_levels)}"
        )
    row = int(np.argmax(stray))
    raise DataError(
        f"Column '{name}' should hold numbers, but row {table.row_number(row):,} has "
        f"{column.names[column.codes[row]][:60]!r}. {way_out}"
    )
