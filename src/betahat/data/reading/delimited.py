"""Delimited text. polars reads a regular file as it is; any other is first made regular."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from betahat.data.reading.cells import Hints, Source, over_bytes, read_cells
from betahat.data.reading.columns import finish_table
from betahat.data.reading.footer import is_note
from betahat.data.reading.layout import SAMPLE_ROWS, Layout, find_layout, is_number
from betahat.data.reading.options import Options
from betahat.runtime.errors import DataError, OptionError, counted, listing, warn

_HEAD_BYTES = 1 << 20
_DIALECT_CHARACTERS = 20_000
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SEPARATORS = ",;\t| "
_PLAIN_CSV = re.compile(r'(?=.*,)(?!(?s:.*)" ")[^;\t|\\]*')
# ASCII's own field separator, for a file of one column.
_NO_SEPARATOR = "\x1f"


class _Dialect(NamedTuple):
    separator: str
    # R's write.table escapes a quote with a backslash.
    escapes: bool = False


class _IrregularError(Exception):
    """polars alone would refuse this text, or misread it."""


def read_delimited(source: Source, options: Options) -> pl.DataFrame:
    try:
        separator, layout, cells = _read_as_it_is(source, options)
    except (_IrregularError, UnicodeDecodeError, pl.exceptions.PolarsError):
        separator, layout, cells = _read_made_regular(source, options)
    return finish_table(cells, layout, options, separator)


def _read_as_it_is(source: Source, options: Options) -> tuple[str, Layout, pl.DataFrame]:
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as stream:
        start = stream.read(_HEAD_BYTES)
    head = codecs.getincrementaldecoder("utf-8-sig")().decode(start).replace("\r\n", "\n")
    if len(start) == _HEAD_BYTES:
        head = head[: head.rfind("\n") + 1]
    if options.encoding or "\0" in head or "\r" in head or head.count("\n") < 3:
        raise _IrregularError
    separator, escapes = _dialect(head, options.separator)
    if escapes or separator == " " or f'{separator} "' in head:
        raise _IrregularError
    try:
        lines, rows = zip(*islice(_rows(head, separator), _sample_size(options)), strict=True)
    except DataError:
        raise _IrregularError from None
    layout = find_layout(rows, options)
    if _is_one_column(head, separator, layout, options):
        raise _IrregularError
    if layout.first_row >= len(rows) or len(rows[layout.first_row]) != layout.width:
        raise _IrregularError
    skipped = lines[layout.first_row] - 1
    cells = read_cells(source, separator, skipped, Hints.of(layout, separator, options))
    if cells.width > 1 and cells[:, -1].has_nulls():
        # polars fills empty and short lines with nulls, and says nothing.
        above = "".join(head.split("\n", skipped)[:skipped]).count(separator)
        blank = cells.select(pl.all_horizontal(pl.all().is_null()).any()).item()
        if blank or _count(source, separator) != above + cells.height * (cells.width - 1):
            cells = _without_empty_lines(cells, source, separator, skipped)
    return separator, layout, cells


def _read_made_regular(source: Source, options: Options) -> tuple[str, Layout, pl.DataFrame]:
    text = _decoded(source.read_bytes() if isinstance(source, Path) else source, options.encoding)
    text = text.rstrip("\n") + "\n"
    separator, escapes = _dialect(text, options.separator)
    if separator == " ":
        text = re.sub(r"(?m)^ +| +$", "", text)
    if escapes or separator == " ":
        text = text.replace('\\"', '""')
    layout = _layout(text, separator, options)
    if _is_one_column(text, separator, layout, options):
        separator, layout = _NO_SEPARATOR, _layout(text, _NO_SEPARATOR, options)
    regular = io.StringIO()
    body = islice(_rows(text, separator), layout.first_row, None)
    csv.writer(regular, lineterminator="\n").writerows(_evened(body, layout.width, options))
    hints = Hints.of(layout, separator, options)
    return separator, layout, read_cells(regular.getvalue().encode(), ",", 0, hints)


def _layout(text: str, separator: str, options: Options) -> Layout:
    rows = islice(_rows(text, separator), _sample_size(options))
    return find_layout([row for _, row in rows], options)


def _sample_size(options: Options) -> int:
    return SAMPLE_ROWS + (options.skip or 0)


def _decoded(content: bytes, encoding: str | None) -> str:
    import chardet

    name = encoding or chardet.detect(
        content or b" ", max_bytes=len(content) + 1, include_encodings=_ENCODINGS
    ).get("encoding")
    if name is None:
        raise DataError("it is not text. If it is a workbook or the like, correct its ending.")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), name).read()
    except LookupError:
        raise OptionError(f"There is no encoding '{encoding}'.") from None
    except UnicodeError:
        raise DataError(
            f"it is not {name} text. Name its encoding, as in encoding=cp932."
        ) from None
    if not encoding and "1252" in name and (odd := re.search(r"[^\x00-\x7f]{4,20}", text)):
        warn(f"The text was read as cp1252. If {odd[0]!r} is garbled, name another with encoding=.")
    return text.removeprefix("\ufeff")


def _dialect(text: str, separator: str | None) -> _Dialect:
    sample = "\n".join(text[:_DIALECT_CHARACTERS].split("\n")[:SAMPLE_ROWS])
    if separator in (",", None) and _PLAIN_CSV.fullmatch(sample):
        # Importing the sniffer takes longer than reading and fitting a small table.
        return _Dialect(",")
    import clevercsv

    found = clevercsv.Sniffer().sniff(sample, delimiters=list(separator or _SEPARATORS))
    if found is not None:
        return _Dialect(separator or found.delimiter or _NO_SEPARATOR, found.escapechar == "\\")
    if separator is None:
        raise DataError("its separator is unclear. Name it, as in separator=','.")
    return _Dialect(separator)


def _is_one_column(text: str, separator: str, layout: Layout, options: Options) -> bool:
    """Whether values such as 1,5 or New York have been taken for two cells."""
    if options.separator or separator == _NO_SEPARATOR or text.startswith('"'):
        return False
    # R would have quoted one name that stands over row names and values.
    names = [name for name in layout.names if name]
    if len(names) == 1 and text.startswith(f"{names[0]}\n"):
        if mark := re.search(r"[;\t|]", names[0]):
            raise DataError(f"its separator is unclear. Name it, as in separator={mark[0]!r}.")
        return True
    return separator == " " and not any(
        len(r) > 1 and any(map(is_number, r)) for r in layout.sample
    )


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of the line that it starts on."""
    lines = io.StringIO(text)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"line {line:,} opens a quote that is not closed where its cell ends ({error})."
        ) from None


def _evened(
    rows: Iterator[tuple[int, list[str]]], width: int, options: Options
) -> Iterator[list[str]]:
    """Rows of one width, without the empty ones."""
    short: list[int] = []
    body = ((line, row) for line, row in rows if width == 1 or "".join(row).strip())
    # The footer may have any shape. Its rows are emptied here, and taken off later.
    footer = list(islice(body, options.skip_footer or 0))
    for entry in body:
        footer.append(entry)
        line, row = footer.pop(0)
        if len(row) > width and "".join(row[width:]).strip():
            raise DataError(
                f"line {line:,} has {len(row):,} cells, but the table has "
                f"{counted(width, 'column')}. A value that holds the separator needs quotes."
            )
        if 0 < len(row) < width and not (len(row) == 1 and is_note(row[0])):
            short.append(line)
        yield row if len(row) == width else (row + [""] * width)[:width]
    yield from (["NA"] * width for _ in footer)
    if short:
        warn(
            f"Some lines have fewer than {width:,} cells, so their last values are missing: "
            f"line {listing(short, 5)}."
        )


def _count(source: Source, character: str) -> int:
    return sum(over_bytes(lambda block: int(np.count_nonzero(block == ord(character))), source))


def _without_empty_lines(
    cells: pl.DataFrame, source: Source, separator: str, skipped: int
) -> pl.DataFrame:
    """Raises if a line is short, or if lines and rows do not correspond."""
    line = pl.first()
    empty, short = (
        pl.scan_lines(source, glob=False)
        .slice(skipped)
        .select(
            empty=line.str.strip_chars_start(f' \r\t"{separator}') == "",
            short=line.str.count_matches(separator, literal=True) < cells.width - 1,
        )
        .collect()
    )
    if len(empty) == cells.height and not (short & ~empty).any():
        return cells.filter(~empty) if empty.any() else cells
    raise _IrregularError
