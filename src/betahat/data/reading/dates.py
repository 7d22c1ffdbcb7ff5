"""Dates and times in their common spellings."""

import re
from itertools import product

import polars as pl

from betahat.runtime.errors import DataError, warn

# Each shape with its formats. Of two, the first has the day before the month.
_DAYS = {
    r"\d{4}-\d\d?-\d\d?": ["%Y-%m-%d"],
    r"\d{4}/\d\d?/\d\d?": ["%Y/%m/%d"],
    r"\d{4}\.\d\d\.\d\d": ["%Y.%m.%d"],
    r"\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y"],
    r"\d\d?/\d\d?/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d?/\d\d?/\d\d": ["%d/%m/%y", "%m/%d/%y"],
    r"\d\d? [A-Za-z]{3,9} \d{4}": ["%d %B %Y"],
    r"\d\d?-[A-Za-z]{3}-\d{4}": ["%d-%b-%Y"],
    r"\d\d?-[A-Za-z]{3}-\d\d": ["%d-%b-%y"],
    r"\d\d[A-Za-z]{3}\d{4}": ["%d%b%Y"],
    r"[A-Za-z]{3,9} \d\d?, \d{4}": ["%B %d, %Y"],
    r"[A-Za-z]{3,9} \d\d? \d{4}": ["%B %d %Y"],
}
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
_ZONE = r"Z|UTC|[-+]\d\d(?::?\d\d)?"
LIKE_A_DATE = f"^({'|'.join([*_DAYS, _CLOCK])})"
_CLOCK_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%p", "%I:%M%p")
_NAME_OF_A_DATE = re.compile(r"(?i:(?<![a-z])(date|datum|fecha|dob|day)(?![a-z]))|[a-z]Date$")
# Spreadsheets count days from the end of 1899. These are their 1970 and 2070.
_SERIAL_OF_1970, _SERIAL_OF_2070 = 25_569, 62_094
# From 2000 to 2035, which few columns of other numbers keep within.
_RECENT_SERIALS = 36_526, 49_310


class DayOrMonthError(DataError):
    """Every date in a column could have either first."""


def from_serials(name: str, numbers: pl.Series) -> pl.Series:
    """A spreadsheet's day numbers as dates, or as times if any has a fraction."""
    days = numbers.cast(pl.Float64).fill_nan(None) - _SERIAL_OF_1970
    if not days.is_between(61 - _SERIAL_OF_1970, 2_932_896).all():
        raise DataError(f"column '{name}' holds numbers that are not a spreadsheet's dates.")
    if (days == days.floor()).all():
        return days.cast(pl.Int32).cast(pl.Date)
    return ((days * 86_400_000).round().cast(pl.Int64) * 1000).cast(pl.Datetime("us"))


def warn_of_serials(name: str, numbers: pl.Series) -> None:
    is_named = _NAME_OF_A_DATE.search(name) is not None
    low, high = (_SERIAL_OF_1970, _SERIAL_OF_2070) if is_named else _RECENT_SERIALS
    if not numbers.dtype.is_numeric() or not numbers.count():
        return
    if not low <= (numbers[0] or low) <= high:
        return
    if numbers.is_between(low, high).all() and (is_named or numbers.n_unique() >= 4):
        first = numbers.drop_nulls().head(1)
        warn(
            f"Column '{name}' was read as numbers. If {first[0]} is a spreadsheet's way to write "
            f"{from_serials(name, first)[0]}, pass types={{{name!r}: 'date'}}."
        )


def as_dates(name: str, values: pl.Series, day_first: bool | None) -> pl.Series | None:
    """Dates, or times where any value has one, or None. Times with an offset are put in UTC."""
    present = values.drop_nulls()
    if present.is_empty():
        return None
    if re.fullmatch(_CLOCK, present[0]):
        times = _clock(values)
        return times if times.count() == len(present) else None
    for probe, (shape, formats) in product((present[0], present[-1]), _DAYS.items()):
        pattern = rf"^(?P<day>{shape})(?:[T ](?P<clock>{_CLOCK}) ?(?P<zone>{_ZONE})?)?$"
        if re.match(pattern, probe):
            distinct = present.unique()
            moments = _moments(name, distinct, pattern, formats, day_first)
            return _unless_stray(name, values, values.replace_strict(distinct, moments))
    return None


def _unless_stray(name: str, values: pl.Series, dates: pl.Series) -> pl.Series | None:
    stray = (dates.is_null() & values.is_not_null()).arg_true()
    if stray.is_empty():
        return dates
    if dates.count():
        warn(
            f"Column '{name}' is kept as text: it holds dates, but row "
            f"{stray[0] + 1:,} has {values[stray[0]][:60]!r}."
        )
    return None


def _moments(
    name: str, texts: pl.Series, pattern: str, formats: list[str], day_first: bool | None
) -> pl.Series:
    day, clock, zone = texts.str.extract_groups(pattern).struct.unnest()
    if day_first is not None and len(formats) == 2:
        formats = [formats[not day_first]]
    readings = [day.str.to_date(spelling, strict=False) for spelling in formats]
    days, *others = sorted(readings, key=pl.Series.null_count)
    if others and others[0].count() == days.count() and not others[0].equals(days):
        raise DayOrMonthError(
            f"{day.filter(others[0].ne_missing(days)).min()!s} in column '{name}' could "
            "have its day or its month first. Pass day_first=True or day_first=False."
        )
    times = _clock(clock.fill_null("0:00"))
    if not zone.count() and (times.to_physical() == 0).all(ignore_nulls=False):
        return days
    moments = pl.select(pl.lit(days).dt.combine(pl.lit(times))).to_series()
    if not zone.count():
        return moments
    digits = (
        zone.str.replace("Z|UTC", "+00").str.replace(":", "").str.pad_end(5, "0").cast(pl.Int64)
    )
    minutes = digits.sign() * (digits.abs() // 100 * 60 + digits.abs() % 100)
    return (moments - (minutes * 60_000_000).cast(pl.Duration("us"))).dt.replace_time_zone("UTC")


def _clock(texts: pl.Series) -> pl.Series:
    text = pl.lit(texts.str.replace(" ", ""))
    readings = (text.str.to_time(spelling, strict=False) for spelling in _CLOCK_FORMATS)
    return pl.select(pl.coalesce(readings)).to_series()
