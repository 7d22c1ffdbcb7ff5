"""Delimited text. polars reads a regular file as it is; any other is first made regular."""

import bz2
import csv
import gzip
import io
import lzma
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
import polars as pl

from betahat.data.reading.cells import read_cells
from betahat.data.reading.footer import is_note
from betahat.data.reading.grid import grid_source
from betahat.data.reading.layout import SAMPLE_ROWS, TextLayout, find_layout
from betahat.data.reading.numerals import usual_mark
from betahat.data.reading.options import Options
from betahat.data.reading.piped import Piped
from betahat.data.reading.text import (
    Text,
    as_utf8,
    byte_array,
    find_separator,
    lines_of,
    not_text,
    over_blocks,
)
from betahat.data.sources import Source
from betahat.runtime.errors import DataError, counted, listing, warn

# With the number of the line that it starts on.
NumberedRow: TypeAlias = tuple[int, list[str]]

_DECOMPRESS = {".gz": gzip.decompress, ".bz2": bz2.decompress, ".xz": lzma.decompress}
_HEAD_BYTES = 1 << 20
_SAMPLE_BYTES = 4_000
_LEAST_SAMPLE_ROWS = 12


def read(file: Path | Piped, options: Options) -> Source:
    decompress = _DECOMPRESS.get(file.suffix.lower())
    # A named pipe, which can be read only once, has no size.
    if isinstance(file, Path) and decompress is None and file.stat().st_size > _HEAD_BYTES:
        text: Text = file
    else:
        text = (decompress or bytes)(file.read_bytes())
    try:
        return _read_utf8(as_utf8(text, options.encoding), options)
    except UnicodeError:
        raise not_text(options.encoding) from None


def _read_utf8(text: Text, options: Options) -> Source:
    head, skip = byte_array(text)[:_HEAD_BYTES].tobytes(), options.skip or 0
    if b"\0" in head:
        raise not_text(options.encoding, "it has NUL bytes, so ")
    with lines_of(text) as lines:
        first = [*islice(lines, skip, skip + _LEAST_SAMPLE_ROWS), *lines.readlines(_SAMPLE_BYTES)]
    first, quote = first[:SAMPLE_ROWS], options.quote is not False
    separator = options.separator or find_separator("".join(first), quote)
    if quote and b"\\" in head and b'\\"' in head:
        text = _with_quotes_doubled(byte_array(text).tobytes(), separator)
    sample = list(islice(_rows(text, separator, quote), skip + len(first)))
    layout = find_layout([row for _, row in sample], options)
    _require_names(layout, head, options)
    mark, cells = options.decimal or usual_mark(separator), None
    starts_whole = bool(layout.sample) and len(layout.sample[0]) == layout.width
    if starts_whole and _is_regular(head[:65_536], separator):
        with suppress(pl.exceptions.PolarsError):
            skipped = sample[layout.first_row][0] - 1
            cells = read_cells(text, separator, skipped, layout, options, mark)
            cells = _whole_rows(cells, text, separator, skipped, options)
    if cells is None:
        regular = io.StringIO()
        body = islice(_rows(text, separator, quote), layout.first_row, None)
        writer = csv.writer(regular, delimiter=";", lineterminator="\n")
        writer.writerows(_evened(body, layout.width, options))
        content = regular.getvalue().encode()
        cells = read_cells(content, ";", 0, layout, replace(options, quote=True), mark)
    return grid_source(cells, layout.names, options, separator)


def _rows(text: Text, separator: str, quote: bool) -> Iterator[NumberedRow]:
    with lines_of(text) as lines:
        spaced = (line.replace("\t", " ").strip() + "\n" for line in lines)
        reader = csv.reader(
            spaced if separator == " " else lines,
            delimiter=separator,
            quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        line = 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"line {line:,} opens a quote that is not closed where its cell ends ({error}). "
                "If quotes are part of the text, pass quote=False."
            ) from None


def _with_quotes_doubled(content: bytes, separator: str) -> bytes:
    r"""R's write.table has \" within a cell, where CSV has two quotes."""
    edge = rb"[^\r\n%s]" % re.escape(separator.encode())
    cell = rb'(?<!%s)"(?:\\"|[^"\n])*+"(?!%s)' % (edge, edge)
    return re.sub(cell, lambda found: found[0].replace(b'\\"', b'""'), content)


def _require_names(layout: TextLayout, head: bytes, options: Options) -> None:
    """One name stands over two cells only where R wrote row names, and R would have quoted them."""
    names = [name for name in layout.names if name]
    if layout.width == 1 or len(names) != 1 or options.separator:
        return
    if re.match(rb'(\xef\xbb\xbf)?("?)%s\2\r?\n(?!")' % re.escape(names[0].encode()), head):
        raise DataError(
            f"its header has one name, but its lines have {layout.width} cells. Name the "
            "separator, as in separator=';', or for one column a character that is not in it."
        )


def _is_regular(head: bytes, separator: str) -> bool:
    """polars knows neither padding around cells, nor lines that end in a carriage return alone."""
    spaces = [b"  ", b"\t", b"\n ", b" \n", b" \r"]
    padding = spaces if separator == " " else [f'{separator} "'.encode()]
    is_padded = any(text in b"\n" + head for text in padding)
    return not is_padded and not (b"\r" in head and re.search(rb"\r[^\n]", head))


def _whole_rows(
    cells: pl.DataFrame, text: Text, separator: str, skipped: int, options: Options
) -> pl.DataFrame | None:
    """Without empty lines, or None if any is short. polars fills both with nulls in silence."""
    if cells.width == 1 or not cells.to_series(-1).has_nulls():
        return cells
    if not all(cells.null_count().row(0)):
        with lines_of(text) as lines:
            above = "".join(islice(lines, skipped)).count(separator)
        marks = over_blocks(lambda block: np.count_nonzero(block == ord(separator)), text).sum()
        spare = marks - above - cells.height * (cells.width - 1)
        texts = (column.str for column in cells if column.dtype == pl.String)
        if not spare or spare == sum(t.count_matches(separator, literal=True).sum() for t in texts):
            return cells
    line = pl.first()
    unquoted = line if options.quote is False else line.str.replace_all(r'"[^"]*"', "")
    is_empty, is_short = (
        pl.scan_lines(text, glob=False)
        .slice(skipped)
        .select(
            empty=line.str.strip_chars_start(f' \r\t"{separator}') == "",
            short=unquoted.str.count_matches(separator, literal=True) < cells.width - 1,
        )
        .collect()
    )
    if len(is_empty) != cells.height or (is_short & ~is_empty).any():
        return None
    return cells.filter(~(is_short if options.keep_empty_rows else is_empty))


def _evened(rows: Iterator[NumberedRow], width: int, options: Options) -> Iterator[list[str]]:
    """Rows of one width, without the empty ones."""
    short: list[int] = []
    keeps = options.keep_empty_rows
    body = ((n, r) for n, r in rows if width == 1 or "".join(r).strip() or (keeps and len(r) > 1))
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
    yield from ([""] * width for _ in footer)
    if short:
        warn(
            f"Some lines have fewer than {width:,} cells, so their last values are missing: "
            f"line {listing(short, 5)}."
        )
