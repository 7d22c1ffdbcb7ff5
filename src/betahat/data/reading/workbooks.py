"""Workbooks. A cell that holds a number, a date or a time keeps it; only text is interpreted."""

import re
from collections.abc import Sequence
from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from betahat.data.reading.grid import grid_source
from betahat.data.reading.layout import SAMPLE_ROWS, find_layout
from betahat.data.reading.numerals import grammar, whole_if_it_is
from betahat.data.reading.options import PLACEHOLDERS, Options
from betahat.data.sources import Source
from betahat.runtime.errors import import_extra, listing, warn


def read(file: Path, options: Options) -> Source:
    calamine = import_extra("python_calamine", "files")
    with file.open("rb") as stream:
        book = calamine.CalamineWorkbook.from_filelike(stream)
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    if options.sheet is None:
        visible = calamine.SheetVisibleEnum.Visible
        sheet = _first_table([load(s.name) for s in book.sheets_metadata if s.visible == visible])
    else:
        sheet = load(options.sheet_among(book.sheet_names, "sheet"))
    # Rows count from the top of the sheet, as the user sees them.
    margin = (sheet.start or (0, 0))[0]
    rows = [[""] * sheet.width] * margin + sheet.to_python()
    sample = rows[: SAMPLE_ROWS + margin + (options.skip or 0)]
    layout = find_layout([[_spelt(cell, "") for cell in row] for row in sample], options)
    body = rows[layout.first_row :]
    if layout.width > 1 and not options.keep_empty_rows:
        body = [row for row in body if any(type(c) is not str or c.strip() for c in row)]
    columns = zip(*body, strict=True) if body else [()] * layout.width
    cells = [_column(column, options).alias(str(at)) for at, column in enumerate(columns)]
    return grid_source(pl.DataFrame(cells), layout.names, options)


def _first_table(sheets: list[Any]) -> Any:
    # A sheet of one column is more likely to hold notes.
    filled = sorted((sheet for sheet in sheets if sheet.width), key=lambda sheet: sheet.width == 1)
    first, *others = filled or sheets[:1]
    if others:
        shown = listing(sheet.name for sheet in others)
        warn(f"Read the sheet '{first.name}'. Choose another with sheet=: {shown}.")
    return first


def _column(cells: Sequence[Any], options: Options) -> pl.Series:
    kinds = set(map(type, cells))
    if kinds <= {str}:
        return pl.Series([cell or None for cell in cells], dtype=pl.String)
    texts = {cell.strip() for cell in cells if type(cell) is str} if str in kinds else set()
    texts = {text for text in texts - {*options.missing_texts} if text.lower() not in PLACEHOLDERS}
    values = [None if type(cell) is str else cell for cell in cells] if str in kinds else cells
    kinds -= {str}
    if not texts and kinds <= {int, float}:
        return whole_if_it_is(pl.Series(values, dtype=pl.Float64))
    if not texts and (len(kinds) == 1 or kinds == {date, datetime}):
        return pl.Series(values, strict=False)
    # Among text, numbers are spelt with its decimal mark.
    has_commas = any(re.match(grammar(","), t) and not re.match(grammar("."), t) for t in texts)
    mark = options.decimal or ("," if has_commas else ".")
    return pl.Series([_spelt(cell, mark) or None for cell in cells], dtype=pl.String)


def _spelt(cell: Any, mark: str) -> str:
    """With a `mark`, 1.025 gains a zero, so that it cannot be taken for 1025."""
    if type(cell) is not float:
        return str(cell).upper() if type(cell) is bool else str(cell)
    text = repr(cell).removesuffix(".0")
    is_doubtful = bool(mark and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text))
    return text.replace(".", mark or ".") + "0" * is_doubtful
