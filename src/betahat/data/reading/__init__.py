"""Reading a table from a file, as people really save it."""

from collections.abc import Mapping, Sequence
from glob import escape, has_magic
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import polars as pl

from betahat.data.column_types import POLARS_ERRORS
from betahat.data.conversions import frame_column
from betahat.data.forks import require_polars_threads
from betahat.data.inputs import remember_input
from betahat.data.reading.columns import without_codes
from betahat.data.reading.options import ColumnType, Options
from betahat.data.reading.piped import Piped
from betahat.data.sources import Source
from betahat.runtime.errors import BetahatError, DataError, OptionError, suggestion, warn
from betahat.runtime.files import PathLike
from betahat.runtime.records import checked, field_types

# Each module's `read` takes a path and the options. Any other ending is delimited text.
_MODULES = {
    **dict.fromkeys((".parquet", ".pq", ".arrow", ".arrows", ".feather", ".ipc"), "arrow_files"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbooks"),
    **dict.fromkeys((".rds", ".rdata", ".rda"), "r_files"),
    **dict.fromkeys((".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt"), "labelled"),
}
_UNUSABLE_OPTIONS = {
    "delimited": ("sheet",),
    "workbooks": ("separator", "quote", "encoding"),
    "r_files": ("separator", "quote", "header", "skip"),
    "labelled": ("separator", "quote", "header", "skip", "sheet", "row_names"),
    "arrow_files": ("separator", "quote", "header", "skip", "sheet", "encoding"),
}
_NOT_TABLES = (".json", ".jsonl", ".ndjson", ".xml", ".html", ".zip", ".pdf", ".pkl", ".bh")


def read(
    path: PathLike,
    missing: Sequence[str | float] | str | float | None = None,
    *,
    header: bool | None = None,
    skip: int | None = None,
    skip_footer: int | None = None,
    keep_empty_rows: bool | None = None,
    row_names: str | None = None,
    types: Mapping[str, ColumnType] | None = None,
    separator: str | None = None,
    quote: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    day_first: bool | None = None,
    century: int | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
) -> pl.DataFrame:
    """Read delimited text (also compressed), Parquet, Arrow, Excel, R, Stata, SPSS or SAS.

    Every option is worked out from the file unless it is given. Where the file is ambiguous, the
    message names the option that settles it.

    Args:
        path: A file, or a folder or glob of Parquet files.
        missing: The values that mean missing, in place of NA and ?. An empty cell always does.
        header: False if there is none; the columns are then V1, V2 and so on.
        skip: How many rows to leave out above the header.
        skip_footer: How many to leave out at the end.
        keep_empty_rows: Read a row of empty cells as missing values, and do not leave it out.
        row_names: Keep R's row names or pandas' index, in a column of this name.
        types: "text", "number", "date" or "auto", by column. Dates that are numbers count as in
            Excel.
        separator: That between cells. " " stands for any run of spaces and tabs.
        quote: False if quotes are characters like any other, and True if they surely enclose cells.
        decimal: The decimal mark, "." or ",".
        day_first: Whether 01/02/2024 is in February.
        century: The first of the hundred years that a two-digit year lies in, such as 1950.
        encoding: That of the text, such as "cp1251".
        sheet: A workbook's sheet or a table in an .RData file, by name or position from 0.

    Returns:
        A polars frame.

    Examples:
        >>> bh.dataset("iris").write_csv("iris.csv", separator=";")
        >>> bh.read("iris.csv", missing=-99)
    """
    missing = [missing] if isinstance(missing, str | float | int) else missing
    arguments = locals()
    hints = field_types(Options)
    given = {n: checked(n, arguments[n], hints[n]) for n in hints if arguments[n] is not None}
    for name in given.keys() - usable_options(path, given).keys():
        raise OptionError(f"The option {name}= does not apply to a file such as '{path}'.")
    options = Options(**given)
    source = file_source(path, options)
    for refusal in source.refusals.values():
        raise DataError(f"Cannot read '{path}': {refusal}")
    if row_names is not None and row_names not in source.names:
        warn(f"'{path}' has no row names to keep.")
    columns = (frame_column(name, source.typed(name)) for name in source.names)
    return pl.DataFrame([without_codes(column, options) for column in columns])


def usable_options(path: PathLike | Piped, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `read`'s options that apply to this file's format."""
    unusable = _UNUSABLE_OPTIONS[_module(_located(path))] if options else ()
    return {name: value for name, value in options.items() if name not in unusable}


def file_source(path: PathLike | Piped, options: Options | None = None) -> Source:
    """It keeps what a polars frame cannot: ordered factors, and refusals of single columns."""
    file = _located(path)
    if file.suffix.lower() in _NOT_TABLES:
        raise DataError(f"betahat does not read {file.suffix} files. Save it as CSV or Parquet.")
    require_polars_threads("read a file")
    try:
        module = import_module(f"{__name__}.{_module(file)}")
        source: Source = module.read(file, options or Options())
    except DataError as error:
        raise DataError(f"Cannot read '{path}': {error}") from error
    except (BetahatError, MemoryError, Warning):
        raise
    except (Exception, *POLARS_ERRORS) as error:
        # Each library fails on a damaged file in ways of its own.
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        reason = getattr(error, "strerror", 0) or f"it is damaged, or of another format ({cause})."
        raise DataError(f"Cannot read '{path}': {reason}") from error
    if isinstance(file, Path):
        remember_input(file)
    return source


def _module(file: Path | Piped) -> str:
    if isinstance(file, Piped):
        return "delimited"
    return _MODULES.get(file.suffix.lower(), "delimited") if file.exists() else "arrow_files"


def _located(path: PathLike | Piped) -> Path | Piped:
    """A file, or a pattern for Parquet files."""
    if isinstance(path, Piped):
        return path
    try:
        file = Path(path).expanduser()
        if file.is_dir():
            if not any(file.rglob("*.parquet")):
                raise DataError(f"'{path}' is a folder without Parquet files. Name a file in it.")
            return Path(escape(str(file)), "**", "*.parquet")
        if file.exists() or has_magic(str(path)):
            return file
        nearby = suggestion(file.name, (other.name for other in file.parent.glob("*")))
    except (OSError, TypeError) as error:
        raise DataError(f"{str(path)[:80]!r} is not the path of a file.") from error
    raise DataError(f"There is no file '{path}'. {nearby * nearby.startswith('Did')}".rstrip())
