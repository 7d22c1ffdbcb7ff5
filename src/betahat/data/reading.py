"""Reading a table from a file."""

from pathlib import Path

import polars as pl

from betahat.runtime.errors import DataError
from betahat.runtime.files import PathLike


def read(path: PathLike, missing: list[str] | None = None) -> pl.DataFrame:
    """Read a CSV or Parquet file. `missing` lists the spellings of a missing value."""
    file = Path(path)
    if not file.is_file():
        raise DataError(f"There is no file '{path}'.")
    try:
        if file.suffix.lower() == ".parquet":
            return pl.read_parquet(file)
        return pl.read_csv(file, infer_schema_length=None, null_values=missing or ["NA", ""])
    except pl.exceptions.PolarsError as error:
        raise DataError(f"Cannot read '{path}': {str(error).splitlines()[0]}") from error
