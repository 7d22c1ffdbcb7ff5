"""The type of each column: by one rule that fits all of its own cells, or as the caller asks."""

import re
from collections.abc import Sequence

import polars as pl

from betahat.data.column_types import Typed
from betahat.data.conversions import frame_column
from betahat.data.reading.dates import LIKE_A_DATE, as_dates, from_serials
from betahat.data.reading.layout import distinct_names, require_typed_names, spelt_as
from betahat.data.reading.numerals import as_numbers
from betahat.data.reading.options import PLACEHOLDERS, Options
from betahat.data.sources import Source
from betahat.runtime.errors import DataError

_PROBE_VALUES = 40
_PLACEHOLDER = f"^(?i:{'|'.join(map(re.escape, PLACEHOLDERS))})$"
# How every number, date and truth value begins, and the placeholders among them.
_LIKE_A_VALUE = re.compile(
    rf"\W{{0,5}}(\d|(?i:inf(inity)?$))|(?i:true|false|t|f)$|{LIKE_A_DATE}|{_PLACEHOLDER}"
)


def stored_source(names: Sequence[str], columns: Sequence[Typed], options: Options) -> Source:
    """From a file that stores its columns' types. Only the caller changes any of them."""
    names = spelt_as(distinct_names(names), options)
    require_typed_names(names, options)
    height = max(0, max(map(len, columns), default=0) - (options.skip_footer or 0))
    kept = []
    for name, column in zip(names, columns, strict=True):
        column = column[:height]
        if wanted := options.type_of(name):
            column = without_codes(frame_column("", column), options).alias("")
            if wanted != "text" and column.dtype in (pl.Enum, pl.Categorical):
                column = column.cast(pl.String)
            column = converted(name, column, options)
        kept.append(column)
    return Source(names, height, kept)


def converted(
    name: str, column: pl.Series, options: Options, separator: str | None = None
) -> pl.Series:
    """`column` must not bear the name, since polars would take one such as ^a$ for a pattern."""
    wanted = options.type_of(name)
    if wanted == "text":
        return _as_text(column)
    if type(column.dtype) is pl.String and (wanted or _may_be_values(column)):
        column = _from_text(name, column, options, separator)
    if wanted == "date" and column.dtype.is_numeric():
        return from_serials(name, without_codes(column, options))
    if wanted and (wanted == "date") != (column.dtype in (pl.Date, pl.Datetime)):
        raise DataError(
            f"column '{name}' should hold {wanted}s, but has '{column.drop_nulls()[0]}'."
        )
    return column


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.String, pl.Enum, pl.Categorical):
        return column
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Boolean:
        return column.cast(pl.String).str.to_uppercase()
    return pl.Series([None if value is None else str(value) for value in column], dtype=pl.String)


def _may_be_values(column: pl.Series) -> bool:
    """False for a column that is plainly one of words, judged by values from all over it."""
    present = column.drop_nulls() if column.has_nulls() else column
    probe = present.gather_every(max(1, len(present) // _PROBE_VALUES)).to_list()
    return 3 * sum(_LIKE_A_VALUE.match(text) is not None for text in probe) >= len(probe)


def _from_text(name: str, column: pl.Series, options: Options, separator: str | None) -> pl.Series:
    values = blanked(column, column.str.contains(_PLACEHOLDER))
    if not values.count():
        return values.cast(pl.Float64)
    typed = _as_truths(values)
    typed = as_dates(name, values, options) if typed is None else typed
    typed = as_numbers(name, values, options, separator) if typed is None else typed
    return column if typed is None else typed


def _as_truths(values: pl.Series) -> pl.Series | None:
    if values.drop_nulls()[0].lower() not in ("true", "false", "t", "f"):
        return None
    found = set(values.drop_nulls().unique())
    # F alone is more likely a sex.
    if found == {"T", "F"} or set(map(str.lower, found)) <= {"true", "false"}:
        return values.str.contains("^[Tt]")
    return None


def without_codes(column: pl.Series, options: Options) -> pl.Series:
    """The caller's missing values by value, so that -99 matches -99.0."""
    if options.missing is None:
        return column
    values, codes = column.alias(""), pl.Series(options.missing_texts)
    if column.dtype.is_numeric():
        values = values.cast(pl.Float64) if column.dtype.is_decimal() else values
        codes = codes.cast(values.dtype, strict=False)
    elif column.dtype in (pl.String, pl.Enum, pl.Categorical, pl.Date):
        values = values.cast(pl.String)
    else:
        return column
    return blanked(column, values.is_in(codes.to_list()))


def blanked(column: pl.Series, where: pl.Series) -> pl.Series:
    if not where.any():
        return column
    return pl.select(pl.when(~where).then(column.alias(""))).to_series().alias(column.name)
