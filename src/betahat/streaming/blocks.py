"""A table that is only ever seen a block of rows at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import polars as pl

from betahat.data.conversions import series_to_column
from betahat.data.factor import Factor, as_factor
from betahat.data.forks import require_polars_threads
from betahat.data.sources import Source
from betahat.data.table import Data, Table
from betahat.runtime.errors import DataError
from betahat.runtime.executor import run_each
from betahat.runtime.folding import Running
from betahat.runtime.progress import progress
from betahat.runtime.threads import check_cancelled
from betahat.streaming.parquet_files import (
    ParquetFile,
    as_frame,
    batches,
    common_schema,
    declared_factors,
    described_files,
    reading,
    scan,
)

Measure = TypeVar("Measure")

# 16 MB as float64.
_BLOCK_VALUES = 2_000_000
_LEAST_BLOCK_ROWS = 2_000
_MOST_BLOCK_ROWS = 262_144
# A read may begin inside a row group, whose start is then wasted work. So it takes several blocks.
_BLOCKS_PER_READ = 4
# A longer file is shared out among several tasks.
_PART_ROWS = 1 << 22


@dataclass(frozen=True, eq=False)
class StreamPart:
    """What one thread or worker reads from end to end: rows of a file, or a whole LazyFrame."""

    source: str | pl.LazyFrame
    # None for a LazyFrame that has not been run yet.
    height: int | None = None
    first_row: int = 0
    file: ParquetFile | None = None


@dataclass(frozen=True, eq=False)
class Reader:
    """Which columns to read from a part, and how many rows at a time."""

    schema: dict[str, pl.DataType]
    block_rows: int
    # The declared levels of the files' factors.
    factors: dict[str, Factor]

    def tables(self, part: StreamPart) -> Iterator[Table]:
        """The part's blocks, none of them empty. Their rows are numbered within the file."""
        done = 0
        for frame in self._frames(part):
            check_cancelled()
            if frame.height:
                yield self.table(frame, part.first_row + done)
            done += frame.height
        if part.height not in (None, done):
            raise DataError(
                f"Expected {part.height:,} rows from {_named(part)}, but found {done:,}. "
                "Streaming reads the data several times, so they must stay the same."
            )

    def table(self, frame: pl.DataFrame, first_row: int = 0) -> Table:
        source = Source(frame.columns, frame.height, list(map(self._typed, frame)))
        source.origins = range(first_row, first_row + frame.height)
        return Table(source)

    def _typed(self, column: pl.Series) -> pl.Series | Factor:
        """Text must be text in every block, even where a file has none or stores it otherwise."""
        if (declared := self.factors.get(column.name)) is not None:
            codes = as_factor(series_to_column(column)).with_levels(declared.levels).codes
            return replace(declared, codes=codes)
        dtype, wanted = column.dtype, self.schema[column.name]
        is_fine = dtype == wanted or dtype.is_numeric() or dtype.is_temporal()
        return column if is_fine else column.cast(wanted)

    def _frames(self, part: StreamPart) -> Iterator[pl.DataFrame]:
        keys = {key.name: key for key in part.file.keys} if part.file else {}
        # One column is always read, to count the rows.
        stored = [name for name in self.schema if name not in keys]
        stored = stored or list(part.file.schema if part.file else ())[:1]
        for frame in self._stored_frames(part, stored):
            yield pl.DataFrame(
                keys[name].new_from_index(0, frame.height) if name in keys else frame[name]
                for name in self.schema
            )

    def _stored_frames(self, part: StreamPart, wanted: list[str]) -> Iterator[pl.DataFrame]:
        with reading(_named(part)):
            if part.file and not part.file.suits_polars:
                left = part.height or 0
                for batch in batches(part.file.path, wanted, self.block_rows, part.first_row):
                    yield as_frame(batch).head(left)
                    if (left := left - batch.height) <= 0:
                        break
                return
            query = scan(part.source) if isinstance(part.source, str) else part.source
            # By position among the names, since polars reads a name such as `^x$` as a pattern.
            names = query.collect_schema().names()
            positions = dict(zip(names, range(len(names)), strict=True))
            if absent := set(wanted) - positions.keys():
                raise DataError(f"The column '{absent.pop()}' has gone from {_named(part)}.")
            query = query.select(pl.nth([positions[name] for name in wanted]))
            if not isinstance(part.source, str) or part.height is None:
                yield from query.collect_batches(chunk_size=self.block_rows)
                return
            # Left to itself, polars reads several row groups ahead, however large they are.
            size = _BLOCKS_PER_READ * self.block_rows
            for start in range(0, part.height, size):
                rows = query.slice(part.first_row + start, min(size, part.height - start))
                yield from rows.collect().iter_slices(self.block_rows)

    def measures(self, part: StreamPart, measure: Callable[[Table], Measure]) -> Iterator[Measure]:
        for table in self.tables(part):
            try:
                result = measure(table)
            except DataError as error:
                if isinstance(part.source, str):
                    raise DataError(f"In '{part.source}': {error}") from None
                raise
            yield result


def _named(part: StreamPart) -> str:
    return f"'{part.source}'" if isinstance(part.source, str) else "the LazyFrame"


@dataclass(frozen=True, eq=False)
class Stream:
    """Each `reduce` or `each` is one pass over the rows.

    Parts of files are tasks for the executor, so what is passed in must pickle. Blocks depend on
    the data alone and are combined in their order, so no sum depends on who does the work.
    """

    parts: tuple[StreamPart, ...]
    schema: dict[str, pl.DataType]
    factors: dict[str, Factor] = field(default_factory=dict)

    @property
    def paths(self) -> list[str]:
        return [p.source for p in self.parts if isinstance(p.source, str) and not p.first_row]

    @cached_property
    def empty(self) -> Table:
        """The columns and their types, with no rows."""
        return self.reader.table(pl.DataFrame(schema=self.schema))

    @property
    def reader(self) -> Reader:
        rows = max(_BLOCK_VALUES // len(self.schema), _LEAST_BLOCK_ROWS)
        return Reader(self.schema, min(rows, _MOST_BLOCK_ROWS), self.factors)

    def select(self, names: Iterable[str]) -> "Stream":
        """Only these columns, as far as there are any. One is always read, to count the rows."""
        chosen = [name for name in names if name in self.schema] or list(self.schema)[:1]
        return replace(self, schema={name: self.schema[name] for name in chosen})

    def with_height(self, height: int) -> "Stream":
        """Once a LazyFrame's rows are counted, later passes show progress and check the count."""
        return (
            self if self.paths else replace(self, parts=(StreamPart(self.parts[0].source, height),))
        )

    def tables(self) -> Iterator[Table]:
        """The blocks, read by the caller."""
        for part in self.parts:
            yield from self.reader.tables(part)

    def reduce(
        self,
        measure: Callable[[Table], Measure | None],
        combine: Callable[[Measure, Measure], Measure],
        label: str = "Reading",
    ) -> Measure:
        """Measure each block, and combine the results. A block's None is passed over."""
        running = Running(combine)
        self._run(measure, combine, running.add, label)
        if not running.held:
            raise DataError("The data have no rows.")
        return running.held[0]

    def each(
        self,
        measure: Callable[[Table], Measure],
        deliver: Callable[[Measure], object],
        label: str = "Reading",
    ) -> None:
        """Deliver each block's result, in order. Those of a part are held until it is done."""
        self._run(measure, None, deliver, label)

    def _run(
        self, measure: Any, combine: Any, deliver: Callable[[Any], object], label: str
    ) -> None:
        if self.paths:
            shared = self.reader, measure, combine
            run_each(_measure_part, shared, self.parts, partial(_deliver_all, deliver), label)
            return
        # A LazyFrame may hold data or read local files, so it stays in this process.
        (part,), reader = self.parts, self.reader
        if part.height is None:
            _deliver_all(deliver, reader.measures(part, measure))
            return
        with progress(label, -(-part.height // reader.block_rows)) as advance:
            for result in reader.measures(part, measure):
                deliver(result)
                advance(1)


def _deliver_all(deliver: Callable[[Any], object], results: Iterable[Any]) -> None:
    for result in results:
        deliver(result)


def _measure_part(shared: tuple[Reader, Any, Any], part: StreamPart) -> list[Any]:
    reader, measure, combine = shared
    if combine is None:
        return list(reader.measures(part, measure))
    running: Running[Any] = Running(combine)
    running.extend(reader.measures(part, measure))
    return running.held


def as_stream(data: Data) -> Stream:
    """The stream of a LazyFrame, or of the Parquet files that a glob names."""
    require_polars_threads("stream")
    if isinstance(data, pl.LazyFrame):
        with reading("the LazyFrame"):
            stream = Stream((StreamPart(data),), dict(data.collect_schema()))
    else:
        files = described_files(os.fspath(data))
        parts = (
            StreamPart(file.path, min(_PART_ROWS, file.height - start), start, file)
            for file in files
            for start in range(0, max(file.height, 1), _PART_ROWS)
        )
        stream = Stream(tuple(parts), common_schema(files), declared_factors(files))
    if not stream.schema:
        raise DataError("The data have no columns.")
    return stream
