"""Stata, SPSS and SAS files, in which numbers carry labels and formats."""

import re
from pathlib import Path
from typing import Any

import polars as pl

from betahat.data.reading.columns import blanked, stored_source, without_codes
from betahat.data.reading.dates import counted_time
from betahat.data.reading.options import Options
from betahat.data.sources import Source
from betahat.runtime.errors import OptionError, import_extra, listing, warn

_DAY = 86_400
# For each program: the start of its calendar in days before 1970, and its formats of time. Each
# has the kind of value, and the seconds in its unit. pyreadstat knows only some of them.
_STATA = 3653, {
    "%-?t?d.*": ("date", _DAY),
    "%-?t[cC][Hh][HhMmSs:._aA]*": ("clock", 0.001),
    "%-?t[cC].*": ("instant", 0.001),
}  # fmt: skip
_SPSS = 141_428, {
    "([AEJS]?DATE|MOYR|QYR|WKYR)": ("date", 1),
    "(DATETIME|YMDHMS)": ("instant", 1),
    "[DM]?TIME": ("clock", 1),
}  # fmt: skip
_SAS = 3653, {
    "(DATETIME|DATEAMPM|DT[A-Z]+|MDYAMPM|NLDATM[A-Z]*|(IS|[BE])8601D[NTXZ])": ("instant", 1),
    "(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|NLTIME|(IS|[BE])8601T[MZ])": ("clock", 1),
    "(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]|YEAR"
    "|JULIAN|NLDATE[A-Z]*|(IS|[BE])8601DA)": ("date", _DAY),
}  # fmt: skip
_READERS: dict[str, tuple[str, Any]] = {
    ".dta": ("read_dta", _STATA),
    **dict.fromkeys((".sav", ".zsav"), ("read_sav", _SPSS)),
    ".por": ("read_por", _SPSS),
    ".sas7bdat": ("read_sas7bdat", _SAS),
    ".xpt": ("read_xport", _SAS),
}
# Stata also counts months, quarters and half years from 1960, in so many months each.
_STATA_MONTHS = {"%tm": 1, "%tq": 3, "%th": 6}


def read(file: Path, options: Options) -> Source:
    function, (start, formats) = _READERS[file.suffix.lower()]
    if options.encoding and function == "read_por":
        raise OptionError("The option encoding= does not apply to a .por file.")
    table, about = getattr(import_extra("pyreadstat", "files"), function)(
        str(file),
        output_format="polars",
        disable_datetime_conversion=True,
        **({"encoding": options.encoding} if options.encoding else {}),
    )
    columns = []
    for name, column in table.to_dict().items():
        column = labelled(name, column, about.variable_value_labels.get(name, {}), options)
        spelling = about.original_variable_types.get(name) or ""
        if column.dtype.is_numeric():
            column = _as_time(column, spelling, start, formats)
        columns.append(column)
    return stored_source(table.columns, columns, options)


def _as_time(numbers: pl.Series, spelling: str, start: int, formats: dict[str, Any]) -> pl.Series:
    for pattern, (kind, unit) in formats.items():
        if re.fullmatch(rf"{pattern}[\d.]*", spelling):
            origin = 0 if kind == "clock" else start * _DAY
            return counted_time(numbers.cast(pl.Float64) * unit - origin, kind)
    if step := _STATA_MONTHS.get(spelling[:3]):
        months = pl.lit(numbers.cast(pl.Int64) * step)
        return pl.select(pl.date(1960 + months // 12, months % 12 + 1, 1)).to_series()
    return numbers


def labelled(name: str, column: pl.Series, labels: dict[Any, str], options: Options) -> pl.Series:
    """A column whose values all have labels becomes a factor, in the order of its codes."""
    column = without_codes(column.alias(""), options)
    if column.dtype == pl.String:
        column = blanked(column, column == "")
    if not labels or options.type_of(name) == "number":
        return column
    values = column.drop_nulls().unique().sort().to_list()
    named = [value for value in values if value in labels]
    if named and len(named) == len(values):
        names = [labels[value] for value in values]
        levels = pl.Enum(list(dict.fromkeys(names)))
        return column.replace_strict(values, names, return_dtype=levels)
    if named:
        shown = listing((f"{value} = {labels[value]}" for value in named), 4)
        warn(
            f"Column '{name}' has labels for only some values ({shown}), so it keeps its "
            "codes. If any mean missing, list them in missing=."
        )
    return column
