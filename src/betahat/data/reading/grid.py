"""From the cells of a text file or a sheet to a table."""

import unicodedata
from collections.abc import Sequence
from functools import partial

import polars as pl

from betahat.data.reading.columns import blanked, converted
from betahat.data.reading.dates import warn_of_serials
from betahat.data.reading.footer import footer_rows, warn_of_subtotals, without_totals
from betahat.data.reading.layout import distinct_names, require_typed_names, tidy_text
from betahat.data.reading.numerals import DecimalMarkError
from betahat.data.reading.options import PLACEHOLDERS, Options
from betahat.data.sources import Source
from betahat.runtime.errors import DataError, collect_warnings, warn
from betahat.runtime.threads import map_columns, parallel_map, row_ranges

_PROBE_ROWS = 1000
_CACHED_CELLS = 32_768
_ROWS_OF_A_REPORT = 10_000
_MOST_LEVELS = 200
_UNTIDY = r"^\s|\s$|[\u00a0\u0300-\u036f\u1100-\u11ff\u3099\u309a]"
# What pandas and readr call row names that they have read, and may have written again.
_ROW_NAME_HEADERS = ("", "Unnamed: 0", "...1")


def grid_source(
    cells: pl.DataFrame, names: Sequence[str], options: Options, separator: str | None = None
) -> Source:
    """`cells` has a column, typed or still text, for each of the header's names."""
    if cells.width == 1 and not options.keep_empty_rows:
        # An empty line within one column is a missing value, but not one after it.
        present = cells.to_series().is_not_null().arg_true()
        cells = cells.head(present[-1] + 1 if len(present) else 0)
    tidy = partial(_tidied, options=options, separator=separator, width=cells.width)
    cells = pl.DataFrame(map_columns(tidy, cells, cells.height))
    if notes := footer_rows(cells, options):
        cells = cells.head(max(0, cells.height - notes))
    with collect_warnings() as messages:
        source = _typed(cells, names, options, separator)
    columns = list(map(source.values, source.names))
    data = cells if options.skip_footer is not None else without_totals(cells, columns, notes)
    if data is not cells:
        source, messages = _typed(data, names, options, separator), []
    for message in messages:
        warn(message)
    for name, column in zip(source.names, map(source.values, source.names), strict=True):
        if options.type_of(name) is None and type(column.dtype) is pl.String:
            _warn_of_levels(name, column)
        elif options.type_of(name) is None:
            warn_of_serials(name, column)
    return source


def _tidied(column: pl.Series, options: Options, separator: str | None, width: int) -> pl.Series:
    """Text in one spelling, and null where it is missing."""
    if type(column.dtype) is not pl.String:
        return column
    repeats = len(column) > _PROBE_ROWS and 2 * column[:_PROBE_ROWS].n_unique() < _PROBE_ROWS
    values = column.unique() if repeats else column
    blocks = [values[start:stop] for start, stop in row_ranges(len(values), _CACHED_CELLS)]
    found = parallel_map(partial(_search, separator, options.missing_texts), blocks)
    has_separator, is_padded, is_beyond_ascii, has_missing = map(any, zip(*found, strict=True))
    if has_separator and separator and options.quote is None and width > 1:
        _refuse_swallowed_lines(column, separator, width)
    if is_padded or (is_beyond_ascii and column.str.contains(_UNTIDY).any()):
        column = column.str.strip_chars()
        untidy = column.filter(column.str.contains(_UNTIDY)).unique().to_list()
        column = column.replace(untidy, list(map(tidy_text, untidy))) if untidy else column
    elif not has_missing:
        return column
    return blanked(column, column.is_in(options.missing_texts))


def _search(separator: str | None, missing: Sequence[str], cells: pl.Series) -> tuple[bool, ...]:
    """Whether any cell has the separator, padding, more than ASCII, or a missing value's text."""
    # One long string is searched many times faster than a column.
    text = "\n" + cells.str.join("\n").item() + "\n"
    return (
        separator is not None and separator in text,
        "\t" in text or "\r" in text or (" " in text and ("\n " in text or " \n" in text)),
        not text.isascii(),
        any(mark[:1] in text and f"\n{mark}\n" in text for mark in missing),
    )


def _refuse_swallowed_lines(column: pl.Series, separator: str, width: int) -> None:
    """Two stray quotes make one cell of the rows between them, with just their separators."""
    if (rows := column.str.contains("\n", literal=True)).any():
        long = column.filter(rows).str
        marks, breaks = (long.count_matches(mark, literal=True) for mark in (separator, "\n"))
        if 2 * (marks == breaks * (width - 1)).sum() > len(marks):
            raise DataError(
                f"a quote in row {rows.arg_true()[0] + 1:,} encloses lines that look like rows. "
                "Pass quote=False if quotes are part of the text, or else quote=True."
            )


def _typed(
    cells: pl.DataFrame, header: Sequence[str], options: Options, separator: str | None
) -> Source:
    # Without blank margins, or row names.
    named = [pair for pair in zip(header, cells, strict=True) if pair[0] or pair[1].count()]
    if len(named) > 1 and named[0][0] in _ROW_NAME_HEADERS and _are_row_names(named[0][1]):
        named[:1] = [(options.row_names, named[0][1])] if options.row_names else []
    names = distinct_names([name for name, _ in named])
    require_typed_names(names, options)
    columns = [column for _, column in named]
    source = Source(names, cells.height, columns)
    for at, name in enumerate(names):
        try:
            columns[at] = converted(name, columns[at], options, separator)
        except DecimalMarkError as error:
            source.refusals[name] = str(error)
    return source


def _warn_of_levels(name: str, column: pl.Series) -> None:
    """Male and male are two levels, as in R, but are seldom meant to be."""
    first = column[:_ROWS_OF_A_REPORT]
    levels = set((first.unique() if len(first) > _PROBE_ROWS else first).to_list()) - {None}
    if "total" in "".join(levels).lower():
        warn_of_subtotals(name, first)
    if len(levels) <= _MOST_LEVELS and len(column) > len(first):
        levels |= set(column.gather_every(len(column) // _PROBE_ROWS).to_list()) - {None}
    spellings: dict[str, str] = {}
    for level in sorted(levels) if len(levels) <= _MOST_LEVELS else ():
        key = unicodedata.normalize("NFKC", level).casefold().rstrip(".")
        is_word = len(key) > 1 and key[0].isalpha() and key not in PLACEHOLDERS
        if is_word and (twin := spellings.setdefault(key, level)) != level:
            warn(f"Column '{name}' has both {twin!r} and {level!r}, as different levels.")
            return


def _are_row_names(column: pl.Series) -> bool:
    if column.dtype == pl.Float64 or column.null_count() > 1:
        return False
    if column.dtype == pl.String and column.str.contains(r"^-?\d+([.,]\d+)?$").all():
        # R numbers the copies of a row as 7.1, 7.2, so some decimals are in order.
        whole = column.str.contains(r"^\d+$")
        return 2 * whole.sum() > len(column) and column.is_unique().all()
    return column.n_unique() == len(column)
