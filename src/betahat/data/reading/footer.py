"""Rows at the foot of a table that are not data: notes and totals."""

import math
import re

import polars as pl

from betahat.data.reading.options import Options
from betahat.runtime.errors import DataError, warn

_MOST_NOTES = 20
_TOTAL = re.compile(
    r"(?i)((grand|sub) ?)?(total[se]?|totaal|sum|summe|suma|gesamt|insgesamt|合计|合計)\b.{0,20}"
)
_OTHER_SUMMARY = re.compile(r"(?i)(mean|average|avg|all|overall)\W*")


def is_note(text: str) -> bool:
    """Whether a row's only cell reads like "Source: ..." and not like a value."""
    return re.search(r"^[*#`(©]|[^\W\d]:|\S+ \S+ \S+ \S", text) is not None


def footer_rows(cells: pl.DataFrame, options: Options) -> int:
    """How many rows at the end to leave out: as many as asked, or else the notes."""
    tail = cells.tail(_MOST_NOTES if cells.width > 1 else cells.height)
    if cells.width == 1:
        # An empty line within one column is a missing value, but not one after it.
        present = tail[:, 0].is_not_null().arg_true()
        return cells.height - (present[-1] + 1 if len(present) else 0) + (options.skip_footer or 0)
    if options.skip_footer is not None:
        return options.skip_footer
    notes = []
    for row in reversed(tail.rows()):
        values = [value for value in row if value is not None]
        if len(values) != 1 or not isinstance(values[0], str) or not is_note(values[0]):
            break
        notes.append(values[0])
    if notes:
        warn(f"The note below the table ({notes[-1][:60]!r}) was left out.")
    return len(notes)


def has_totals(table: pl.DataFrame, cells: pl.DataFrame) -> bool:
    """Whether the last row is surely a row of totals or means. Raises if it only may be."""
    if table.height < 3:
        return False
    labels = [
        column[-1]
        for column in cells
        if column.dtype == pl.String and column[-1] is not None
        if _TOTAL.fullmatch(column[-1]) or _OTHER_SUMMARY.fullmatch(column[-1])
        if (column == column[-1]).sum() == 1
    ]
    numbers = (column for column in table if column.dtype.is_numeric() and column[-1] is not None)
    if not labels:
        sums = 0
        for column in numbers:
            if not _is_summary(column, of_means=False):
                return False
            sums += (column.head(-1) != 0).sum() >= 4
        if sums < 2:
            return False
    elif any(_is_summary(column, of_means=True) for column in numbers):
        warn(f"The last row ({labels[0]!r}) holds totals of the others, and was left out.")
        return True
    elif not re.fullmatch(r"(?i)(grand )?totals?\W*", labels[0]):
        return False
    clue = f"is labelled {labels[0]!r}" if labels else "equals the sum of the others"
    raise DataError(
        f"its last row {clue}, so it may be a row of totals. "
        "Pass skip_footer=1 to leave it out, or skip_footer=0 to keep it."
    )


def _is_summary(column: pl.Series, of_means: bool) -> bool:
    last, above = float(column[-1]), column.head(-1).cast(pl.Float64)
    total = float(above.sum())
    # The values may have been rounded for show after they were added.
    candidates = [total, total / max(above.count(), 1)] if of_means else [total]
    tolerance = 2e-3 if of_means else 1e-9
    return last != 0 and any(math.isclose(last, value, rel_tol=tolerance) for value in candidates)
