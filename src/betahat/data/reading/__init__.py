"""Reading a table from a file, as people really save it."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import polars as pl

from betahat.data.forks import require_polars_threads
from betahat.data.inputs import remember_input
from betahat.data.parquet import read_parquet
from betahat.data.reading import foreign
from betahat.data.reading.delimited import read_delimited
from betahat.data.reading.options import ColumnType, Options
from betahat.runtime.errors import BetahatError, DataError, suggestion
from betahat.runtime.files import PathLike
from betahat.runtime.records import checked, field_types

_DECOMPRESS = {".gz": gzip.decompress, ".bz2": bz2.decompress, ".xz": lzma.decompress}
_READERS: dict[str, Callable[[Path, Options], pl.DataFrame]] = {
    **dict.fromkeys((".parquet", ".pq"), lambda file, _: read_parquet(file)),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), foreign.read_arrow),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), foreign.read_workbook),
    **dict.fromkeys((".rds", ".rdata", ".rda"), foreign.read_r),
    **dict.fromkeys((".sav", ".zsav"), partial(foreign.read_labelled, "read_sav")),
    ".dta": partial(foreign.read_labelled, "read_dta"),
}
_NOT_TABLES = (".json", ".jsonl", ".ndjson", ".xml", ".html", ".zip", ".pdf", ".pkl", ".bh")


def read(
    path: PathLike,
    missing: Sequence[str | float] | str | float | None = None,
    *,
    header: bool | None = None,
    skip: int | None = None,
    skip_footer: int | None = None,
    row_names: str | None = None,
    types: Mapping[str, ColumnType] | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
) -> pl.DataFrame:
    """Read delimited text (also compressed), Parquet, Arrow, Excel, R, Stata or SPSS.

    Every option is worked out from the file unless it is given. Where the file is ambiguous, the
    error names the option that settles it.

    missing: the values that mean missing, in place of NA and ?. An empty cell always does.
    header: False if there is none; the columns are then V1, V2, ...
    skip, skip_footer: how many rows to leave out above the header, and at the end.
    row_names: keep R's row names, in a column of this name.
    types: "text", "number" or "date", by column. Numbers that are dates count days, as in Excel.
    separator, decimal, encoding: of a text file.
    day_first: whether 01/02/2024 is in February.
    sheet: a workbook's sheet or a table in an .RData file, by name or position from 0.
    """
    given = dict(locals(), missing=[missing] if isinstance(missing, str | int | float) else missing)
    hints = field_types(Options)
    options = Options(**{name: checked(name, given[name], hint) for name, hint in hints.items()})
    file = _existing(path)
    require_polars_threads("read a file")
    try:
        table = _without_missing_codes(_read(file, options), options)
    except DataError as error:
        raise DataError(f"Cannot read '{path}': {error}") from error
    except BetahatError:
        raise
    except (OSError, EOFError, zlib.error, lzma.LZMAError, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200]
        raise DataError(f"Cannot read '{path}': {cause}") from error
    remember_input(file)
    return table


def _existing(path: PathLike) -> Path:
    try:
        file = Path(path).expanduser()
        if file.is_dir():
            raise DataError(f"'{path}' is a folder. Name a file in it.")
        if file.exists():
            return file
        nearby = suggestion(file.name, (other.name for other in file.parent.glob("*")))
    except (OSError, TypeError) as error:
        raise DataError(f"{str(path)[:80]!r} is not the path of a file.") from error
    raise DataError(f"There is no file '{path}'. {nearby * nearby.startswith('Did')}".rstrip())


def _read(file: Path, options: Options) -> pl.DataFrame:
    ending = file.suffix.lower()
    if ending in _READERS:
        return _READERS[ending](file, options)
    if ending in _NOT_TABLES:
        raise DataError(f"betahat does not read {ending} files. Save the table as CSV or Parquet.")
    if ending in _DECOMPRESS:
        return read_delimited(_DECOMPRESS[ending](file.read_bytes()), options)
    # A pipe can be read only once.
    return read_delimited(file if file.is_file() else file.read_bytes(), options)


def _without_missing_codes(table: pl.DataFrame, options: Options) -> pl.DataFrame:
    """The caller's codes by value, so that -99 matches -99.0, and in files that carry types."""
    if options.missing is None:
        return table
    texts = pl.Series(options.missing_texts)
    numbers = texts.cast(pl.Float64, strict=False).drop_nulls()

    def blanked(column: pl.Series) -> pl.Series:
        if not column.dtype.is_numeric() and column.dtype not in (pl.String, pl.Enum):
            return column
        codes = numbers if column.dtype.is_numeric() else texts
        coded = column.alias("").cast(codes.dtype).is_in(codes.to_list())
        return column.clone().scatter(coded.arg_true(), None) if coded.any() else column

    return pl.DataFrame([blanked(column) for column in table])
