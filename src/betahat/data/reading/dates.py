"""Dates and times in their common spellings."""

import re
from itertools import product

import polars as pl

from betahat.data.reading.options import Options
from betahat.runtime.errors import DataError, warn

_SHAPES = {"%Y": r"\d{4}", "%y": r"\d\d", "%m": r"\d\d?", "%d": r"\d\d?", "%B": "[A-Za-z]{3,9}"}
_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"),
    *("%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%d%B%Y", "%B %d, %Y", "%B %d %Y"),
)
# Each format, by the pattern of its text.
_DAYS = {re.sub("%.", lambda m: _SHAPES[m[0]], f.replace(".", r"\.")): f for f in _FORMATS}
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
_ZONE = r"Z|UTC|[-+]\d\d(?::?\d\d)?"
LIKE_A_DATE = f"^({'|'.join([*_DAYS, _CLOCK])})"
_CLOCK_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%p", "%I:%M%p")
_NAME_OF_A_DATE = re.compile(r"(?i:(?<![a-z])(date|datum|fecha|dob|day)(?![a-z]))|[a-z]Date$")
# Spreadsheets count days from the end of 1899. These are their 1970 and 2070.
_SERIAL_OF_1970, _SERIAL_OF_2070 = 25_569, 62_094
# From 2000 to 2035, which few columns of other numbers keep within.
_RECENT_SERIALS = 36_526, 49_310


def from_serials(name: str, numbers: pl.Series) -> pl.Series:
    """A spreadsheet's day numbers as dates, or as times if any has a fraction."""
    days = numbers.cast(pl.Float64).fill_nan(None) - _SERIAL_OF_1970
    if not days.is_between(61 - _SERIAL_OF_1970, 2_932_896).all():
        raise DataError(f"column '{name}' holds numbers that are not a spreadsheet's dates.")
    kind = "date" if (days == days.floor()).all() else "instant"
    return counted_time((days * 86_400).round(3), kind)


def counted_time(seconds: pl.Series, kind: str) -> pl.Series:
    """Seconds as a "date" or an "instant" since 1970, a "span", or a "clock" time if they can be.

    An infinite time is missing.
    """
    ticks = (seconds * 1e6).round().cast(pl.Int64, strict=False)
    if kind in ("date", "instant"):
        instants = ticks.cast(pl.Datetime("us"))
        return instants.cast(pl.Date) if kind == "date" else instants
    is_clock = kind == "clock" and ticks.is_between(0, 86_400_000_000, "left").all()
    return (ticks * 1000).cast(pl.Time) if is_clock else ticks.cast(pl.Duration("us"))


def warn_of_serials(name: str, numbers: pl.Series) -> None:
    first = numbers.first(ignore_nulls=True) if numbers.dtype.is_numeric() else None
    if not isinstance(first, int | float) or not _SERIAL_OF_1970 <= first <= _SERIAL_OF_2070:
        return
    is_named = _NAME_OF_A_DATE.search(name) is not None
    low, high = (_SERIAL_OF_1970, _SERIAL_OF_2070) if is_named else _RECENT_SERIALS
    if numbers.is_between(low, high).all() and (is_named or numbers.n_unique() >= 4):
        warn(
            f"Column '{name}' was read as numbers. If {first} is a spreadsheet's way to write "
            f"{from_serials(name, pl.Series([first]))[0]}, pass types={{{name!r}: 'date'}}."
        )


def as_dates(name: str, values: pl.Series, options: Options) -> pl.Series | None:
    """Dates or times; the text itself, if it is ambiguous or has strays; None if it is no dates.

    Times with an offset are put in UTC.
    """
    present = values.drop_nulls()
    if re.fullmatch(_CLOCK, present[0]):
        times = _clock(values)
        return times if times.count() == len(present) else None
    for probe, (shape, spelling) in product((present[0], present[-1]), _DAYS.items()):
        pattern = rf"^(?P<day>{shape})(?:[T ](?P<clock>{_CLOCK}) ?(?P<zone>{_ZONE})?)?$"
        if re.match(pattern, probe):
            distinct = present.unique(maintain_order=True)
            day, clock, zone = distinct.str.extract_groups(pattern).struct.unnest()
            days = _days(name, day, spelling, options)
            if days is None:
                return values
            dates = values.replace_strict(distinct, _moments(days, clock, zone))
            if dates.count() in (0, len(present)):
                return dates if dates.count() else None
            row = (dates.is_null() & values.is_not_null()).arg_true()[0]
            reason = f"it holds dates, but row {row + 1:,} has {values[row][:60]!r}."
            options.keep_as_text(name, reason)
            return values
    return None


def _days(name: str, texts: pl.Series, spelling: str, options: Options) -> pl.Series | None:
    """None if the century, or the order of day and month, is open."""
    full, doubts = texts, []
    if spelling.endswith("%y"):
        start = options.century or 2000
        years = (texts.str.tail(2).cast(pl.Int64) - start) % 100 + start
        full, spelling = texts.str.head(-2) + years.cast(pl.String), spelling.replace("y", "Y")
        doubts += [] if options.century else ["century=1900 or century=2000"]
    orders = [spelling, re.sub(r"^%d([-/])%m", r"%m\1%d", spelling)]
    orders = orders if options.day_first is None else [orders[not options.day_first]] * 2
    readings = (full.str.to_date(order, strict=False) for order in orders)
    days, other = sorted(readings, key=pl.Series.null_count)
    # 24/01/31 may also have its year first.
    if options.day_first is None and spelling == "%d/%m/%Y" and full is not texts:
        reverse = texts.str.to_date("%y/%m/%d", strict=False)
        other = reverse if reverse.count() > other.count() else other
    if other.count() == days.count() and not other.equals(days):
        texts = texts.filter(other.ne_missing(days))
        doubts.insert(0, "day_first=True or day_first=False")
    if not doubts or not days.count():
        return days
    reason = f"{texts.drop_nulls()[0]} in column '{name}' could be more than one date."
    options.keep_as_text(name, f"{reason} Pass {', and '.join(doubts)}.")
    return None


def _moments(days: pl.Series, clock: pl.Series, zone: pl.Series) -> pl.Series:
    times = _clock(clock.fill_null("0:00"))
    if not zone.count() and (times.to_physical() == 0).all(ignore_nulls=False):
        return days
    moments = pl.select(pl.lit(days).dt.combine(pl.lit(times))).to_series()
    if not zone.count():
        return moments
    zoned = moments.cast(pl.String) + zone.str.replace("UTC", "Z")
    return zoned.str.to_datetime("%F %T%.f%#z", time_zone="UTC", strict=False)


def _clock(texts: pl.Series) -> pl.Series:
    text = pl.lit(texts.str.replace(" ", ""))
    readings = (text.str.to_time(spelling, strict=False) for spelling in _CLOCK_FORMATS)
    return pl.select(pl.coalesce(readings)).to_series()
