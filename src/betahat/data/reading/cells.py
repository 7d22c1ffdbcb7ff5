"""The cells of a regular text file: plain values in their types, and all else as text.

The first rows only suggest each column's type. polars refuses any later value that does not fit.
"""

import re
from functools import partial

import numpy as np
import polars as pl

from betahat.data.reading.layout import TextLayout
from betahat.data.reading.numerals import whole_if_it_is
from betahat.data.reading.options import Options
from betahat.data.reading.text import Text, over_blocks
from betahat.runtime.arrays import Array

_TEXT, _WHOLE, _DECIMAL = pl.String(), pl.Int64(), pl.Float64()
_SHAPES = {
    r"-?+(?:0|[1-9][0-9]{0,17}+)": _WHOLE,
    r"-?+(?:0|[1-9][0-9]{0,14}+)(?:MARK[0-9]++)?+(?:[eE][-+]?[0-9]++)?+": _DECIMAL,
    r"\d{4}-\d\d-\d\d": pl.Date(),
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?": pl.Datetime("us"),
    r"(?i:true|false)": pl.Boolean(),
}
_PATTERNS = {
    mark: [(re.compile(f"(?:{s.replace('MARK', f'[{mark}]')}\n)++"), t) for s, t in _SHAPES.items()]
    for mark in ".,"
}
_SCHEMA_ROWS = 20


def read_cells(
    text: Text, separator: str, skipped: int, layout: TextLayout, options: Options, mark: str
) -> pl.DataFrame:
    """Columns of decimals are typed here only if they have this `mark`."""
    rows = [row for row in layout.sample[:_SCHEMA_ROWS] if len(row) == layout.width]
    # As text, a last NA in one column can be told from an empty line after the table.
    missing = set(options.missing_texts) if layout.width > 1 else set()
    columns = zip(layout.names, zip(*rows or [[""] * layout.width], strict=True), strict=True)
    types = [
        _type([cell for cell in cells if cell not in missing], mark)
        if missing and options.type_of(name) != "text"
        else _TEXT
        for name, cells in columns
    ]
    # polars would read the code 007 as 7, and among decimal commas 1.234 as a decimal too.
    if _WHOLE in types and over_blocks(partial(_has_padding, separator), text, 2).any():
        types = [_TEXT if kind is _WHOLE else kind for kind in types]
    decimal: pl.DataType = _DECIMAL
    if mark == "," and over_blocks(_has_thousands_point, text, 4).any():
        types, decimal = [_TEXT if kind is _DECIMAL else kind for kind in types], _TEXT
    # Each spelling of a missing value slows polars down, so it is told of those that occur.
    spellings = [m for m in missing if m and any(m in row for row in layout.sample)]
    were_whole = [at for at, kind in enumerate(types) if kind is _WHOLE]
    while True:
        try:
            cells = pl.read_csv(
                text,
                has_header=False,
                schema={str(at): kind for at, kind in enumerate(types)},
                separator=separator,
                quote_char=None if options.quote is False else '"',
                skip_lines=skipped,
                null_values=spellings or None,
                decimal_comma=mark == ",",
                glob=False,
            )
        except pl.exceptions.ComputeError as error:
            found = re.search(r"`([^`]*)` as dtype .* at column '(\d+)'", str(error))
            if found is None or (refused := types[int(found[2])]) is _TEXT:
                raise
            # Where one column has a late surprise, others of its type are likely to.
            if found[1] in missing.difference(spellings):
                spellings.append(found[1])
            else:
                wider = decimal if refused is _WHOLE and mark in found[1] else _TEXT
                types = [wider if kind is refused else kind for kind in types]
            continue
        widened = [cells.to_series(at) for at in were_whole if types[at] is _DECIMAL]
        if not any(column.abs().ge(2**53).any() for column in widened):
            return cells.with_columns(map(whole_if_it_is, widened)) if widened else cells
        types = [_TEXT if at in were_whole else kind for at, kind in enumerate(types)]


def _type(cells: list[str], mark: str) -> pl.DataType:
    values = "\n".join(cells) + "\n"
    kind = next((kind for pattern, kind in _PATTERNS[mark] if pattern.fullmatch(values)), _TEXT)
    # Times that are all midnight may be dates.
    return _TEXT if values.count("00:00:00") == len(cells) else kind


def _has_padding(separator: str, block: Array) -> bool:
    """Whether a cell may begin with a zero and another digit."""
    # Line ends, tabs, spaces and quotes all come before the comma in ASCII.
    found = block[:-2] <= ord("," if separator == "," else '"')
    if separator != ",":
        found |= block[:-2] == ord(separator)
    found &= block[1:-1] == ord("0")
    found &= block[2:] - ord("0") < 10
    return bool(found.any())


def _has_thousands_point(block: Array) -> bool:
    """Whether a point comes before just three digits."""
    points = np.flatnonzero(block[:-3] == ord("."))
    digits = block.take(points + np.arange(1, 5)[:, None], mode="clip") - ord("0") < 10
    return bool((digits[:3].all(axis=0) & (~digits[3] | (points + 4 == len(block)))).any())
