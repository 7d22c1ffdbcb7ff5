"""The files that a glob names, checked to be parts of one table before any is read in full."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pyarrow as pa
from pyarrow import parquet

from betahat.data.arrow_source import ArrowSource
from betahat.data.column_types import POLARS_ERRORS, common_order, has_offset
from betahat.data.conversions import frame_column
from betahat.data.factor import Factor
from betahat.data.parquet import matching_files, partition_keys
from betahat.runtime.errors import DataError, listing
from betahat.runtime.threads import parallel_map

_BATCH_ROWS = 1 << 20


class ParquetFile(NamedTuple):
    # Absolute, since a worker may have another working folder.
    path: str
    height: int
    schema: dict[str, pl.DataType]
    # The columns with declared levels, of which polars would lose the order.
    factors: list[str]
    # False if it has types that polars misreads or panics at.
    suits_polars: bool
    # The Hive partition that it lies in, as columns of one value.
    keys: Sequence[pl.Series] = ()


def scan(path: str) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


@contextmanager
def reading(what: str, advice: str = "") -> Iterator[None]:
    """Turn polars' failures into an error that names what was being read."""
    try:
        yield
    except (*POLARS_ERRORS, pa.ArrowException, OSError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataError(f"Cannot read {what}: {cause}.{advice}") from error


def described_files(pattern: str) -> list[ParquetFile]:
    paths = matching_files(pattern)
    files, keys = parallel_map(_described, paths), partition_keys(pattern, paths)
    for at, file in enumerate(files):
        own = [key[at : at + 1] for key in keys if key.name not in file.schema]
        files[at] = file._replace(keys=own, schema=file.schema | {k.name: k.dtype for k in own})
    return files


def batches(path: str, names: Sequence[str], size: int, start: int = 0) -> Iterator[ArrowSource]:
    """These columns from a row onwards, through pyarrow."""
    with parquet.ParquetFile(path) as file:
        for batch in file.iter_batches(size, columns=list(names)):
            if start < len(batch):
                yield ArrowSource(batch[max(start, 0) :])
            start -= len(batch)


def as_frame(source: ArrowSource) -> pl.DataFrame:
    return pl.DataFrame([frame_column(name, source.typed(name)) for name in source.names])


def _described(path: str) -> ParquetFile:
    advice = " The file is damaged, or not Parquet."
    if Path(path).suffix.lower() in (".csv", ".tsv", ".txt"):
        advice = " A glob is for Parquet files. To stream text files, pass pl.scan_csv(pattern)."
    with reading(f"'{path}'", advice), parquet.ParquetFile(path) as file:
        fields, empty = file.schema_arrow, ArrowSource(file.schema_arrow.empty_table())
        suits_polars = not any(map(_is_odd, fields))
        types = scan(path).collect_schema() if suits_polars else as_frame(empty).schema
        # A polars Enum has its levels in its type.
        factors = [
            name
            for name in empty.names
            if isinstance(empty.typed(name), Factor)
            and not (suits_polars and types[name] == pl.Enum)
        ]
        schema = {
            name: pl.Categorical() if name in factors else types[name] for name in empty.names
        }
        return ParquetFile(path, file.metadata.num_rows, schema, factors, suits_polars)


def _is_odd(field: pa.Field) -> bool:
    is_extension = isinstance(field.type, pa.BaseExtensionType)
    return (
        has_offset(field.type) or is_extension or b"ARROW:extension:name" in (field.metadata or ())
    )


def declared_factors(files: list[ParquetFile]) -> dict[str, Factor]:
    """Each factor with the levels of all files, and no rows."""
    seen: dict[str, list[Factor]] = {}
    for file in files:
        with reading(f"'{file.path}'"):
            for batch in batches(file.path, file.factors, _BATCH_ROWS) if file.factors else ():
                for name in batch.names:
                    if isinstance(factor := batch.typed(name), Factor):
                        seen.setdefault(name, []).append(
                            replace(factor, codes=factor.codes[:0].copy())
                        )
    return {
        name: replace(parts[0], levels=tuple(common_order(part.levels for part in parts)))
        for name, parts in seen.items()
    }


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
    return schema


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
