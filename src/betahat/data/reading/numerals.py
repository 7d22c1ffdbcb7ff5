"""Numbers as people write them: 1,234.5, 1.234,5, (12), −3, $5, 40%."""

import polars as pl

from betahat.data.reading.options import Options
from betahat.runtime.errors import DataError, warn

_OTHER_MARK = {".": ",", ",": "."}
_UNIT = r"[$€£¥₹%]|\s+[\p{L}°][\p{L}°/²³]*$"
_SPACES = " '’\u202f\u2009"
# With fewer values than this, "10 mg" and "20 mg" are more likely meant as levels.
_VALUES_OF_A_MEASURE = 5


class DecimalMarkError(DataError):
    """A column's values are numbers under either decimal mark."""


def usual_mark(separator: str | None) -> str:
    return "," if separator == ";" else "."


def whole_if_it_is(floats: pl.Series) -> pl.Series:
    whole = floats.cast(pl.Int64, strict=False)
    return whole if whole.cast(pl.Float64).equals(floats) else floats


def grammar(mark: str) -> str:
    """Digits, perhaps in groups of three (or, in India, of two), and a decimal part."""
    groups = rf"[1-9][0-9]{{0,2}}([{_OTHER_MARK[mark]}{_SPACES}][0-9]{{3}})+"
    groups += r"|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}" * (mark == ".")
    number = rf"({groups}|[0-9]+)([{mark}][0-9]*)?|[{mark}][0-9]+"
    return rf"^[-+]?(({number})([eE][-+]?[0-9]+)?|(?i:inf|infinity))$"


def as_numbers(
    name: str, values: pl.Series, options: Options, separator: str | None
) -> pl.Series | None:
    """Numbers; the text itself, if it has codes or strays; None if it is no numbers."""
    is_asked = options.type_of(name) == "number"
    numbers, plain, unit = values.cast(pl.Float64, strict=False), values, None
    is_plain = numbers.count() == values.count()
    if not is_plain or options.decimal == "," or separator in (";", None):
        bare, unit = _without_unit(values, is_asked)
        mark = options.decimal or _decimal_mark(name, bare, separator)
        fits = bare.str.contains(grammar(mark))
        if not fits.all():
            if 2 * fits.sum() < values.count() and not is_asked:
                return None
            if is_asked or bare.filter(fits).n_unique() >= 3:
                row = (~fits).arg_true()[0]
                reason = f"row {row + 1:,} has {values[row][:60]!r}, which is not a number."
                options.keep_as_text(name, reason)
            return values
        plain = bare.str.replace_all(f"[{_OTHER_MARK[mark]}{_SPACES}]", "").str.replace(",", ".")
        numbers = plain.cast(pl.Float64)
    whole = plain.cast(pl.Int64, strict=False)
    if not is_asked and is_plain and (code := _code(values, whole)):
        reason = f"values such as {code} look like codes. For numbers, write as.numeric({name})."
        options.keep_as_text(name, reason)
        return values
    if unit:
        warn(f"Column '{name}' was read as numbers, without its unit '{unit}'.")
    return whole if whole.count() == values.count() else numbers


def _without_unit(values: pl.Series, is_asked: bool) -> tuple[pl.Series, str | None]:
    """The values with their signs in front, and without the unit that they share."""
    if not values.str.contains(r"[^0-9.,-]|-$").any():
        return values, None
    units = values.str.extract(f"({_UNIT})").str.strip_chars().drop_nulls()
    unit: str | None = units[0] if units.n_unique() == 1 else None
    # A bare 5 is dollars beside $6, but beside 6% it may be 5% or 500%.
    if unit and unit not in "$€£¥₹":
        is_measure = unit == "%" or is_asked or values.n_unique() >= _VALUES_OF_A_MEASURE
        # Zero is zero in any unit.
        unit = unit if is_measure and len(units) == (values != "0").sum() else None
    text = values.str.replace(_UNIT, "") if unit else values
    text = text.str.normalize("NFKC").str.strip_chars().str.replace("^[−–]", "-")
    # 1, 1- and 2 are grades, and not a ledger's debts.
    are_grades = text.str.contains(r"^\d[-+]?$").all()
    return text if are_grades else text.str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}"), unit


def _decimal_mark(name: str, values: pl.Series, separator: str | None) -> str:
    """The mark under which more of the values are numbers. For 1,234, the usual one."""
    point, comma = (values.str.contains(grammar(mark)) for mark in ".,")
    if point.sum() != comma.sum():
        return "." if point.sum() > comma.sum() else ","
    usual, numbers = usual_mark(separator), values.filter(point & comma)
    marked = numbers.filter(numbers.str.contains("[.,]"))
    doubtful = marked.filter(~marked.str.contains(usual, literal=True))
    # Whoever writes 5.000 for five writes 3.000 too, so beside a bare 3 it suggests thousands.
    if marked.str.ends_with("0").any() and numbers.str.contains(r"^-?\d{1,3}$").any():
        # That settles 5,000. Text in a sheet has no separator to vouch for the point of 5.000.
        doubtful = marked if separator is None and doubtful.is_empty() else marked.clear()
    if doubtful.is_empty() or separator == "," or 2 * len(numbers) < values.count():
        return usual
    raise DecimalMarkError(
        f"{doubtful[0]} in column '{name}' could have a decimal mark or a thousands mark. "
        "Read the file with decimal='.' or decimal=','."
    )


def _code(values: pl.Series, whole: pl.Series) -> str | None:
    """Among digits alone, a value with a leading zero, or one too long for an integer."""
    if not values.head(100).str.contains("^[0-9]+$").all():
        return None
    codes = values.filter(values.str.contains("^0[0-9]") | whole.is_null())
    return codes[0] if len(codes) and values.str.contains("^[0-9]+$").all() else None
