"""Delimited text. polars reads a regular file as it is; any other is first made regular."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeAlias, TypeVar

import polars as pl

from betahat.data.reading.cells import Hints, read_cells
from betahat.data.reading.columns import finish_table
from betahat.data.reading.footer import is_note
from betahat.data.reading.layout import SAMPLE_ROWS, Layout, find_layout
from betahat.data.reading.options import Options
from betahat.data.reading.text import (
    Source,
    as_utf8,
    count_of,
    not_text,
    opened,
    sniffed_separator,
    whole,
)
from betahat.runtime.errors import DataError, counted, listing, warn

# With the number of the line that it starts on.
NumberedRow: TypeAlias = tuple[int, list[str]]
Line = TypeVar("Line")

_HEAD_BYTES = 1 << 20
_SAMPLE_BYTES = 200_000
_LEAST_SAMPLE_ROWS = 6


class _IrregularError(Exception):
    """polars alone would refuse this text, or misread it."""


def read_delimited(source: Source, options: Options) -> pl.DataFrame:
    source = as_utf8(source, options.encoding)
    with opened(source) as stream:
        head = stream.read(_HEAD_BYTES)
    if b"\0" in head:
        raise DataError(
            "it has NUL bytes, so it is damaged, or not text. If it is UTF-16 without a byte order "
            "mark, pass encoding='utf-16-le'. If it is a workbook or the like, correct its ending."
        )
    skip = options.skip or 0
    separator = options.separator or sniffed_separator(
        "".join(_first(islice(_lines(source), skip, None), len))
    )
    if b"\\" in head and b'\\"' in head:
        source = _with_quotes_doubled(whole(source), separator)
    rows = _rows(source, separator)
    sample = [*islice(rows, skip), *_first(rows, lambda row: 8 * len(row[1]))]
    layout = find_layout([row for _, row in sample], options)
    _require_names(layout, head, options)
    hints = Hints.of(layout, separator, options, head)
    try:
        _require_regular(head, separator, sample[layout.first_row :], layout.width)
        cells = _read_as_it_is(source, separator, sample[layout.first_row][0] - 1, hints, options)
    except (_IrregularError, pl.exceptions.PolarsError):
        regular = io.StringIO()
        body = islice(_rows(source, separator), layout.first_row, None)
        csv.writer(regular, delimiter=";", lineterminator="\n").writerows(
            _evened(body, layout.width, options)
        )
        cells = read_cells(regular.getvalue().encode(), ";", 0, hints)
    return finish_table(cells, layout, options, separator, hints.decimal)


def _lines(source: Source) -> Iterator[str]:
    try:
        with io.TextIOWrapper(opened(source), "utf-8-sig") as stream:
            yield from stream
    except UnicodeError:
        raise not_text() from None


def _rows(source: Source, separator: str) -> Iterator[NumberedRow]:
    lines = _lines(source)
    if separator == " ":
        lines = (line.strip(" \n") + "\n" for line in lines)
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


def _first(lines: Iterable[Line], size: Callable[[Line], int]) -> Iterator[Line]:
    """The lines to judge a file by. Of very long ones, a few are enough."""
    long_lines = 0
    for line in islice(lines, SAMPLE_ROWS):
        yield line
        long_lines += size(line) * SAMPLE_ROWS > _SAMPLE_BYTES
        if long_lines >= _LEAST_SAMPLE_ROWS and long_lines * size(line) > _SAMPLE_BYTES:
            return


def _with_quotes_doubled(content: bytes, separator: str) -> bytes:
    r"""R's write.table has \" within a cell, where CSV has two quotes."""
    edge = rb"[^\r\n%s]" % re.escape(separator.encode())
    cell = rb'(?<!%s)"(?:\\"|[^"\n])*+"(?!%s)' % (edge, edge)
    return re.sub(cell, lambda found: found[0].replace(b'\\"', b'""'), content)


def _require_names(layout: Layout, head: bytes, options: Options) -> None:
    """One name stands over two cells only where R wrote row names, and R would have quoted them."""
    names = [name.encode() for name in layout.names if name]
    if layout.width == 1 or len(names) != 1 or options.separator:
        return
    if re.match(rb'(\xef\xbb\xbf)?("?)%s\2\r?\n(?!")' % re.escape(names[0]), head):
        raise DataError(
            f"its header has one name, but its lines have {layout.width} cells. Name the "
            "separator, as in separator=';', or for one column a character that is not in it."
        )


def _require_regular(head: bytes, separator: str, body: Sequence[NumberedRow], width: int) -> None:
    start = head[: 1 << 16]
    padded = [b"  ", b"\n ", b" \n", b" \r"] if separator == " " else [f'{separator} "'.encode()]
    is_padded = any(text in start for text in padded)
    if is_padded or re.search(rb"\r[^\n]", start) or not body or len(body[0][1]) != width:
        raise _IrregularError


def _read_as_it_is(
    source: Source, separator: str, skipped: int, hints: Hints, options: Options
) -> pl.DataFrame:
    cells = read_cells(source, separator, skipped, hints)
    if cells.width == 1 or not cells[:, -1].has_nulls():
        return cells
    # polars fills empty and short lines with nulls, and says nothing.
    above = "".join(islice(_lines(source), skipped)).count(separator)
    is_blank = pl.all_horizontal(pl.all().is_null())
    blank = all(cells.null_count().row(0)) and cells.select(is_blank.any()).item()
    if not blank and count_of(separator, source) == above + cells.height * (cells.width - 1):
        return cells
    return _without_empty_lines(cells, source, separator, skipped, options.skip_footer or 0)


def _without_empty_lines(
    cells: pl.DataFrame, source: Source, separator: str, skipped: int, footer: int
) -> pl.DataFrame:
    """Warns of short lines. Raises if lines and rows do not correspond."""
    line = pl.first()
    marks = line.str.replace_all(r'"[^"]*"', "").str.count_matches(separator, literal=True)
    empty, marks_found = (
        pl.scan_lines(source, glob=False)
        .slice(skipped)
        .select(empty=line.str.strip_chars_start(f' \r\t"{separator}') == "", marks=marks)
        .collect()
    )
    if len(empty) != cells.height:
        raise _IrregularError
    filled = (~empty).arg_true()
    body = filled.head(max(0, len(filled) - footer))
    short = body.filter(marks_found.gather(body) < cells.width - 1)
    firsts = cells.to_series().gather(short).cast(pl.String).fill_null("")
    described = zip(short, marks_found.gather(short), firsts, strict=True)
    _warn_of_short_lines(
        [skipped + 1 + at for at, count, first in described if count or not is_note(first)],
        cells.width,
    )
    return cells.filter(~empty) if empty.any() else cells


def _evened(rows: Iterator[NumberedRow], width: int, options: Options) -> Iterator[list[str]]:
    """Rows of one width, without the empty ones."""
    short: list[int] = []
    body = ((line, row) for line, row in rows if width == 1 or "".join(row).strip())
    # The footer may have any shape. Its rows are emptied here, and taken off later.
    footer = list(islice(body, (options.skip_footer or 0) * (width > 1)))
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
        yield row if len(row) in (0, width) else (row + [""] * width)[:width]
    yield from (["NA"] * width for _ in footer)
    _warn_of_short_lines(short, width)


def _warn_of_short_lines(lines: Sequence[int], width: int) -> None:
    if lines:
        warn(
            f"Some lines have fewer than {width:,} cells, so their last values are missing: "
            f"line {listing(lines, 5)}."
        )
