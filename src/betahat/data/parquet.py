"""Parquet files, one or many. pyarrow reads them, since polars loses the order of levels."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from betahat.data.arrow_source import ArrowSource
from betahat.runtime.errors import DataError

_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


def matching_files(pattern: str) -> list[str]:
    """In the order of their names. `**` reaches into folders at any depth."""
    found = map(Path, glob.glob(str(Path(pattern).expanduser()), recursive=True))  # noqa: PTH207
    # Spark leaves a file _SUCCESS beside the data.
    paths = {str(path.absolute()) for path in found if path.is_file() and path.name != "_SUCCESS"}
    if not paths:
        raise DataError(f"No file matches '{pattern}'.")
    return sorted(paths)


def partition_keys(pattern: str, paths: Sequence[str]) -> list[pl.Series]:
    """Hive's folders, such as year=2024, as columns with a value for each file.

    Only folders that the pattern leaves open count, and not those that all files lie in.
    """
    parts = Path(pattern).expanduser().absolute().parts
    start = next((at for at, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    rows = [
        dict(unquote(part).split("=", 1) for part in Path(path).parts[start:-1] if "=" in part)
        for path in paths
    ]
    names = dict.fromkeys(name for row in rows for name in row)
    return [_keys(name, [row.get(name, _NO_KEY) for row in rows]) for name in names]


def _keys(name: str, texts: list[str]) -> pl.Series:
    values = pl.Series(name, [None if text == _NO_KEY else text for text in texts], pl.String)
    if all(re.fullmatch(r"-?\d{1,18}", text) for text in values.drop_nulls()):
        return values.cast(pl.Int64)
    dates = values.str.to_date("%Y-%m-%d", strict=False)
    return dates if dates.count() == values.count() else values


def read_parquet(paths: Sequence[str], keys: Sequence[pl.Series] = ()) -> ArrowSource:
    tables = []
    for at, path in enumerate(paths):
        with ParquetFile(path) as file:
            table = file.read()
        for key in keys:
            if key.name not in table.column_names:
                table = table.append_column(key.name, pa.repeat(key.to_arrow()[at], len(table)))
        tables.append(table)
    if len({frozenset(ArrowSource(table).names) for table in tables}) > 1:
        raise DataError("its files have different columns.")
    whole = pa.concat_tables(tables, promote_options="permissive") if paths[1:] else tables[0]
    return ArrowSource(whole, exports_arrow=False)
