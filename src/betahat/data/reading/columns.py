"""From cells to a table: the columns' names, and the type that each whole column has."""

import re
import unicodedata
from collections import Counter

import polars as pl

from betahat.data.reading.dates import (
    LIKE_A_DATE,
    DayOrMonthError,
    as_dates,
    from_serials,
    warn_of_serials,
)
from betahat.data.reading.footer import footer_rows, warn_of_subtotals, without_totals
from betahat.data.reading.layout import Layout, tidy_text
from betahat.data.reading.numerals import Numerals
from betahat.data.reading.options import PLACEHOLDERS, ColumnType, Options
from betahat.runtime.errors import DataError, collect_warnings, listing, suggestion, warn
from betahat.runtime.threads import parallel_map

_ROWS_WORTH_THREADS = 100_000
_PROBE_VALUES = 500
_TRUTH = "^(?i:true|false|t|f)$"
_PLACEHOLDER = f"^(?i:{'|'.join(map(pl.escape_regex, PLACEHOLDERS))})$"
# What every number, date and truth value begins with.
_BEGINS_AS_A_VALUE = re.compile(rf"\W{{0,5}}(\d|(?i:inf))|{_TRUTH}|{LIKE_A_DATE}")
_UNTIDY = r"^\s|\s$|[\u00a0\u0300-\u036f\u1100-\u11ff\u3099\u309a]"
# What pandas and readr call row names that they have read, and may have written again.
_ROW_NAME_HEADERS = ("", "Unnamed: 0", "...1")


def finish_table(
    cells: pl.DataFrame,
    layout: Layout,
    options: Options,
    separator: str | None = None,
    mark: str | None = None,
) -> pl.DataFrame:
    """`cells` has a column, typed or still text, for each of the layout's names.

    `mark` is the decimal mark of those that are typed.
    """
    if layout.subheader is not None:
        shown = listing(filter(None, layout.subheader), 4)
        warn(f"The row below the header ({shown}) holds no data, and was left out.")
    if cells.width == 1:
        # An empty line within one column is a missing value, but not one after it.
        present = cells.to_series().is_not_null().arg_true()
        cells = cells.head(present[-1] + 1 if len(present) else 0)
    each = parallel_map if cells.height > _ROWS_WORTH_THREADS else map
    named = [pair for pair in zip(layout.names, cells, strict=True) if _is_text(pair[1])]
    for column in each(lambda pair: _tidied(pair[0], pair[1], options), named):
        cells.replace_column(cells.get_column_index(column.name), column)
    notes = footer_rows(cells, options)
    cells = cells.head(max(0, cells.height - notes))
    with collect_warnings() as messages:
        table = _typed_table(cells, layout, options, separator, mark)
    data = cells if options.skip_footer is not None else without_totals(cells, table, notes)
    if data is not cells:
        table, messages = _typed_table(data, layout, options, separator, mark), []
    for message in messages:
        warn(message)
    warn_of_subtotals(table)
    return table


def _typed_table(
    cells: pl.DataFrame, layout: Layout, options: Options, separator: str | None, mark: str | None
) -> pl.DataFrame:
    columns = _named(cells, layout.names, options)
    if absent := [name for name in options.types or {} if name not in columns]:
        others = f" (nor {listing(absent[1:])})" if absent[1:] else ""
        raise DataError(f"it has no column '{absent[0]}'{others}. {suggestion(absent[0], columns)}")
    each = parallel_map if cells.height > _ROWS_WORTH_THREADS else map
    texts = [name for name, column in columns.items() if _is_text(column)]
    found = each(lambda name: _unless_words(name, columns[name], options.type_of(name)), texts)
    unsettled = list(filter(None, found))
    marks = {numerals.mark for numerals in unsettled if numerals.mark}
    marks |= {mark} if mark and pl.Float64 in cells.dtypes else set()
    for numerals in unsettled:
        typed = _as_truths(numerals.values)
        typed = _as_dates(numerals, options) if typed is None else typed
        typed = numerals.read(options.decimal, marks, separator) if typed is None else typed
        columns[numerals.name] = columns[numerals.name] if typed is None else typed
    for name, column in columns.items():
        if options.type_of(name) == "date" and column.dtype.is_numeric():
            columns[name] = from_serials(name, column)
        elif options.type_of(name) is None:
            warn_of_serials(name, column)
    # Named only now, since polars would take a name such as ^a$ for a pattern.
    return pl.DataFrame([column.alias(name) for name, column in columns.items()])


def _is_text(column: pl.Series) -> bool:
    return type(column.dtype) is pl.String


def _as_dates(numerals: Numerals, options: Options) -> pl.Series | None:
    """Dates that are ambiguous stay text, which a model refuses only if it uses them."""
    try:
        return as_dates(numerals.name, numerals.values, options.day_first)
    except DayOrMonthError as error:
        if options.type_of(numerals.name):
            raise
        warn(f"{error} The column is kept as text.")
        return numerals.values


def _probe(column: pl.Series) -> pl.Series:
    """Some values from all over a column."""
    values = column.drop_nulls()
    return values.gather_every(max(1, len(values) // _PROBE_VALUES))


def _tidied(name: str, column: pl.Series, options: Options) -> pl.Series:
    """Text in one spelling, and null where it is missing."""
    probe = _probe(column)
    distinct = column.unique() if 2 * probe.n_unique() < len(probe) else column
    if len(distinct) <= _PROBE_VALUES and options.type_of(name) is None:
        _warn_of_near_twins(name, distinct)
    # Only padded or non-ASCII text can be untidy, and lengths show that faster than a pattern.
    text = pl.first()
    is_suspect = text.str.len_bytes() != text.str.strip_chars().str.len_chars()
    query = distinct.to_frame().lazy().filter(is_suspect).filter(text.str.contains(_UNTIDY))
    untidy = query.collect().to_series()
    if len(untidy):
        column = column.str.strip_chars()
        inner = untidy.str.strip_chars()
        if texts := inner.filter(inner.str.contains(_UNTIDY)).unique().to_list():
            column = column.replace(texts, list(map(tidy_text, texts)))
    elif not distinct.is_in(options.missing_texts).any():
        return column
    return _blanked(column, column.is_in(options.missing_texts))


def _warn_of_near_twins(name: str, values: pl.Series) -> None:
    """Male and male are two levels, as in R, but are seldom meant to be."""
    spellings: dict[str, str] = {}
    for text in sorted(map(tidy_text, values.drop_nulls())):
        key = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        if len(key) < 2 or key in ("true", "false", *PLACEHOLDERS) or not key[0].isalpha():
            continue
        if spellings.setdefault(key, text) != text:
            warn(f"Column '{name}' has both {spellings[key]!r} and {text!r}, as different levels.")
            return


def _blanked(column: pl.Series, where: pl.Series) -> pl.Series:
    return pl.select(pl.when(~where).then(column)).to_series() if where.any() else column


def _unless_words(name: str, column: pl.Series, wanted: ColumnType | None) -> Numerals | None:
    """A column's values without placeholders, unless it is plainly one of words."""
    if wanted == "text" or (not wanted and column.count() and not _may_be_typed(_probe(column))):
        return None
    return Numerals(name, _blanked(column, column.str.contains(_PLACEHOLDER)), bool(wanted))


def _may_be_typed(probe: pl.Series) -> bool:
    if not any(map(_BEGINS_AS_A_VALUE.match, set(probe.to_list()))):
        return False
    probe = probe.filter(~probe.str.contains(_PLACEHOLDER))
    if 2 * probe.str.contains(rf"{_TRUTH}|{LIKE_A_DATE}").sum() >= len(probe):
        return True
    return bool(probe.str.contains(r"\d").any()) and Numerals("", probe, True).are_most_numbers


def _as_truths(values: pl.Series) -> pl.Series | None:
    if not _probe(values).str.contains(_TRUTH).all():
        return None
    lowered = values.str.to_lowercase()
    found = set(lowered.drop_nulls().unique())
    # F alone is more likely a sex.
    if found and (found <= {"true", "false"} or set(values.drop_nulls().unique()) == {"T", "F"}):
        return lowered.str.starts_with("t")
    return None


def _named(cells: pl.DataFrame, names: tuple[str, ...], options: Options) -> dict[str, pl.Series]:
    """The columns under distinct names, without row names or blank margins."""
    entries = [
        (name, column)
        for name, column in zip(names, cells, strict=True)
        if name or column.null_count() < len(column)
    ]
    if len(entries) > 1 and entries[0][0] in _ROW_NAME_HEADERS and _are_row_names(entries[0][1]):
        _, labels = entries.pop(0)
        entries[:0] = [(options.row_names, labels)] if options.row_names else []
    taken, repeats = {name for name, _ in entries}, Counter[str]()
    columns: dict[str, pl.Series] = {}
    renamed = []
    for position, (given, column) in enumerate(entries, 1):
        name = stem = given or f"V{position}"
        while name in columns or (name != given and name in taken):
            repeats[stem] += 1
            name = f"{stem}.{repeats[stem]}"
        columns[name] = column
        renamed += [f"column {position} is '{name}'"] * (name != given)
    if renamed:
        warn(f"The header has empty or repeated names, so {listing(renamed, 5)}.")
    return columns


def _are_row_names(column: pl.Series) -> bool:
    if column.dtype == pl.Float64 or column.null_count() > 1:
        return False
    if column.dtype == pl.String and column.str.contains(r"^-?\d+([.,]\d+)?$").all():
        # R numbers the copies of a row as 7.1, 7.2, so some decimals are in order.
        whole = column.str.contains(r"^\d+$")
        return 2 * whole.sum() > len(column) and column.is_unique().all()
    return column.n_unique() == len(column)
