"""What the commands print and write."""

import errno
import glob
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import polars as pl

from betahat.cli.advice import in_flags
from betahat.core.display import Summary, printable
from betahat.core.fit import Fit
from betahat.core.result import Result
from betahat.data.table import Data
from betahat.runtime.errors import BetahatError, OptionError
from betahat.runtime.files import atomic_write

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ",", "": ","}
_ENDINGS = (*_SEPARATORS, ".json", ".parquet")
# What a spreadsheet would run. A number, or a sign by itself, is harmless.
_FORMULA = r"^\s*[=@]|^\s*[-+].|^[\t\r]"
_NUMBER = r"^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def check_targets(
    targets: Sequence[Path | None], inputs: Sequence[str | Path], report: Path | None = None
) -> None:
    """Before any work: each output has a place of its own, which is not an input's."""
    # A glob reads each file that it matches.
    sources = [Path(name).expanduser() for name in inputs if name != "-"]
    sources += [Path(match) for name in sources for match in glob.glob(str(name), recursive=True)]  # noqa: PTH207
    taken: set[Path] = set()
    for given in filter(None, [*targets, report]):
        target = given.expanduser().resolve()
        if not target.parent.is_dir():
            raise OptionError(f"Cannot write '{given}': there is no folder '{given.parent}'.")
        if target.is_dir():
            raise OptionError(f"Cannot write '{given}': it is a folder.")
        if not os.access(target.parent, os.W_OK):
            raise OptionError(f"Cannot write '{given}': its folder is read-only.")
        is_source = target.exists() and any(
            one.exists() and target.samefile(one) for one in sources
        )
        if is_source or ("-" in inputs and _is_redirected(sys.stdin, target)):
            raise OptionError(f"'{given}' is an input. Choose another name for the output.")
        if target in taken or _is_redirected(sys.stdout, target):
            raise OptionError(f"'{given}' is named for two outputs.")
        taken.add(target)
    if report is not None and report.suffix.lower() not in (".html", ".htm", ""):
        raise OptionError(f"--report writes HTML, not {report.suffix}. End its name with .html.")


def _is_redirected(stream: TextIO, file: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(stream.fileno()), file.stat())
    except (AttributeError, OSError):  # There is no such stream, or no such file.
        return False


def check_prediction_target(out: Path | None, as_json: bool) -> None:
    if out is not None and as_json and out.suffix.lower() not in (".json", ".txt", ""):
        raise OptionError(f"--json would write JSON to '{out}'. End its name with .json.")
    if out is not None and out.suffix.lower() not in _ENDINGS:
        raise OptionError(f"--out writes .csv, .tsv, .json or .parquet, not {out.suffix}.")


@contextmanager
def _printing() -> Iterator[BinaryIO]:
    """A reader that stops early, as `head` does, is no error, and any files are still written."""
    try:
        yield sys.stdout.buffer
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # Windows says that the argument is invalid.
        if error.errno not in (errno.EPIPE, errno.EINVAL):
            raise BetahatError(f"Cannot write the output: {error.strerror}.") from error


def show(
    command: str, results: Mapping[str, Result], as_json: bool, notes: Sequence[str] = ()
) -> None:
    """Print the summaries and then the notes. Beside JSON, notes go to standard error."""
    if as_json:
        for note in notes:
            print(_text(command, Summary(f"Note: {note}")), file=sys.stderr)
        tables = {
            name: {key: json.loads(table.write_json()) for key, table in result.tables().items()}
            for name, result in results.items()
        }
        text = json.dumps(tables, indent=2)
    else:
        summaries = [result.summary() for result in results.values()]
        said = {part for summary in summaries for part in summary.parts if isinstance(part, str)}
        summaries.append(Summary(*(note for note in notes if note not in said)))
        text = "\n\n".join(_text(command, summary) for summary in summaries).rstrip()
    with _printing():
        print(text)


def _text(command: str, summary: Summary) -> str:
    parts = (in_flags(command, part) if isinstance(part, str) else part for part in summary.parts)
    return str(Summary(*parts))


def save(fit: Fit, path: Path, read_options: Mapping[str, Any], data: Data) -> None:
    """With the options that its data were read with, for `predict` to read new files with."""
    width = len(data.columns) if read_options.get("header") is False else None
    training = replace(fit.training, read_options=dict(read_options), array_width=width)
    replace(fit, training=training).save(path)


@contextmanager
def table_writer(out: Path | None, as_json: bool) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that takes each block of rows. CSV is written as they come."""
    ending = ".json" if as_json else "" if out is None else out.suffix.lower()
    with _printing() if out is None else atomic_write(out) as stream:
        if ending in _SEPARATORS:
            yield partial(_write_text, stream, _SEPARATORS[ending], count())
            return
        blocks: list[pl.DataFrame] = []
        yield blocks.append
        table = pl.concat(blocks, how="vertical_relaxed")
        if ending == ".parquet":
            table.write_parquet(stream)
        else:
            stream.write(table.write_json().encode() + b"\n")


def _write_text(
    stream: BinaryIO, separator: str, blocks: Iterator[int], block: pl.DataFrame
) -> None:
    # An empty line would be lost by most readers, and the rows after it would shift.
    text = _inert(block).write_csv(
        include_header=not next(blocks), separator=separator, null_value="NA"
    )
    stream.write((printable(text) if stream.isatty() else text).encode())


def _inert(table: pl.DataFrame) -> pl.DataFrame:
    """Text that a spreadsheet would take for a formula gains a leading apostrophe."""

    def quoted(texts: pl.Series) -> pl.Series:
        texts = texts.alias("").cast(pl.String)
        risky = texts.str.contains(_FORMULA) & ~texts.str.contains(_NUMBER)
        return ("'" + texts).zip_with(risky, texts)

    names = quoted(pl.Series(table.columns))
    return pl.DataFrame(
        (quoted(column) if column.dtype in (pl.String, pl.Enum, pl.Categorical) else column).alias(
            name
        )
        for name, column in zip(names, table, strict=True)
    )
