"""Rows at the foot of a table that are not data: notes and totals."""

import math
import re
from typing import Any, NoReturn

import polars as pl

from betahat.data.reading.options import Options
from betahat.runtime.errors import DataError, warn

_MOST_NOTES = 20
_TOTAL = re.compile(
    r"(?i)((grand|sub) ?)?(total[se]?|totaal|sum|summe|suma|gesamt|insgesamt|合计|合計)\b.{0,20}"
    r"|(mean|average|avg|all|overall)\W*"
)
_PLAIN_TOTAL = re.compile(r"(?i)(grand )?totals?\W*")
_SUBTOTAL = r"(?i)^(sub-? ?totals?\b.*|(grand )?totals?:?|.+ (sub)?total)$"


def is_note(text: str) -> bool:
    """Whether a row's only cell reads like "Source: ..." and not like a value."""
    return re.search(r"^[*#`(©]|[^\W\d]:|\S+ \S+ \S+ \S", text) is not None


def footer_rows(cells: pl.DataFrame, options: Options) -> int:
    """How many rows at the end to leave out: as many as asked, or else the notes."""
    if options.skip_footer is not None or cells.width == 1:
        return options.skip_footer or 0
    notes = []
    for at in reversed(range(cells.height)[-_MOST_NOTES:]):
        values = [value for value in cells.row(at) if value is not None]
        if len(values) != 1 or not isinstance(values[0], str) or not is_note(values[0]):
            break
        notes.append(values[0])
    if notes:
        warn(f"The note below the table ({notes[-1][:60]!r}) was left out.")
    return len(notes)


def without_totals(cells: pl.DataFrame, table: list[pl.Series], notes: int) -> pl.DataFrame:
    """Leave out a first or last row that surely holds totals. Raises if the last only may.

    `table` is the cells with their types, and `notes` the rows already taken off their end.
    """
    if cells.height < 3:
        return cells
    numbers = [column for column in table if column.dtype.is_numeric()]
    last, before = _label(cells, -1), _label(cells, -2)
    if last and before:
        rows = notes + 2 + bool(_label(cells, -3))
        _ask(f"its last rows are labelled {before!r} and {last!r}", rows)
    for row, rest, place in ((-1, slice(-1), "last"), (0, slice(1, None), "first")):
        if label := _label(cells, row):
            given = [(c[row], c[rest].cast(pl.Float64)) for c in numbers if c[row]]
            means = sum(_is_near(v, others.mean()) for v, others in given)
            if any(_is_near(v, others.sum()) for v, others in given) or 2 * means > len(given):
                warn(f"The {place} row ({label!r}) holds totals of the others, and was left out.")
                return cells[rest]
    if last and _PLAIN_TOTAL.fullmatch(last):
        _ask(f"its last row is labelled {last!r}", notes + 1)
    exact = all(not c[-1] or _is_near(c[-1], c[:-1].cast(pl.Float64).sum(), 1e-9) for c in numbers)
    if exact and sum(bool(c[-1]) and (c[:-1] != 0).sum() >= 4 for c in numbers) >= 2:
        _ask("its last row equals the sum of the others", notes + 1)
    return cells


def warn_of_subtotals(name: str, column: pl.Series) -> None:
    """Rows in mid-table are kept, since Total may as well be a level."""
    if len(rows := column[1:-1].str.contains(_SUBTOTAL).arg_true()):
        warn(
            f"Row {rows[0] + 2:,} has {column[rows[0] + 1]!r} in column '{name}'. If such "
            "rows add up the others, remove them, or they will count as data."
        )


def _label(cells: pl.DataFrame, row: int) -> str | None:
    """A word such as Total that is in this row alone."""
    for position, value in enumerate(cells.row(row)):
        is_label = isinstance(value, str) and _TOTAL.fullmatch(value)
        if is_label and (cells.to_series(position) == value).sum() == 1:
            return value
    return None


def _is_near(value: float, total: Any, tolerance: float = 2e-3) -> bool:
    """The tolerance allows for values that were rounded for show after they were added."""
    return math.isclose(value, total or 0, rel_tol=tolerance)


def _ask(clue: str, rows: int) -> NoReturn:
    raise DataError(
        f"{clue}, which suggests totals. Pass skip_footer={rows} to leave such rows out, or "
        "skip_footer=0 to keep them."
    )
