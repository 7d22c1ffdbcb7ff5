"""The files that a glob names, checked to be parts of one table before any is read in full."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import polars as pl

from betahat.data.parquet import declared_types, is_pandas_index
from betahat.runtime.errors import DataError, listing
from betahat.runtime.threads import parallel_map


class ParquetFile(NamedTuple):
    # Absolute, since a worker may have another working folder.
    path: str
    height: int
    schema: dict[str, pl.DataType]


def scan(path: str) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


@contextmanager
def reading(what: str, advice: str = "") -> Iterator[None]:
    """Turn polars' failures into an error that names what was being read."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataError(f"Cannot read {what}: {cause}.{advice}") from error


def matching_files(pattern: str) -> list[ParquetFile]:
    """In the order of their names. `**` reaches into folders at any depth."""
    found = glob.glob(str(Path(pattern).expanduser()), recursive=True)  # noqa: PTH207
    paths = sorted({str(Path(path).absolute()) for path in found if Path(path).is_file()})
    if not paths:
        raise DataError(f"No file matches '{pattern}'.")
    return parallel_map(_described, paths)


def _described(path: str) -> ParquetFile:
    advice = " The file is damaged, or not Parquet."
    if Path(path).suffix.lower() in (".csv", ".tsv", ".txt"):
        advice = " A glob is for Parquet files. To stream text files, pass pl.scan_csv(pattern)."
    with reading(f"'{path}'", advice):
        query = scan(path)
        types = query.collect_schema().items()
        schema = {name: dtype for name, dtype in types if not is_pandas_index(name)}
        return ParquetFile(path, query.select(pl.len()).collect().item(), schema)


def common_schema(files: list[ParquetFile]) -> dict[str, pl.DataType]:
    """The first file's columns, in types that every file's fit.

    Types may differ where the meaning does not, as when one file's gaps turned integers into
    floats, or a column is empty throughout a file.
    """
    first = files[0]
    schema, typed_by = dict(first.schema), dict.fromkeys(first.schema, first.path)
    for file in files[1:]:
        if file.schema == schema:
            continue
        _require_same_names(first, file)
        for name, dtype in file.schema.items():
            if schema[name] == pl.Null:
                schema[name], typed_by[name] = dtype, file.path
            elif dtype != pl.Null and _meaning(dtype) != _meaning(schema[name]):
                raise DataError(
                    f"The files' schemas differ: column '{name}' is {dtype} in '{file.path}', "
                    f"but {schema[name]} in '{typed_by[name]}'."
                )
    return schema | declared_types([file.path for file in files], schema)


def _require_same_names(first: ParquetFile, other: ParquetFile) -> None:
    for having, lacking in ((first, other), (other, first)):
        if names := [f"'{name}'" for name in having.schema if name not in lacking.schema]:
            raise DataError(
                f"The files' schemas differ: '{lacking.path}' lacks {listing(names)}, "
                f"which '{having.path}' has."
            )


def _meaning(dtype: pl.DataType) -> object:
    if dtype.is_numeric():
        return "number"
    if dtype == pl.String or dtype == pl.Categorical:
        return "text"
    if dtype == pl.Date or dtype == pl.Datetime:
        return "instant"
    return "duration" if dtype == pl.Duration else dtype
