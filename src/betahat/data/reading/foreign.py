"""The files of other programs: Arrow, workbooks, R, Stata and SPSS."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from betahat.data.parquet import is_pandas_index
from betahat.data.reading.columns import finish_table
from betahat.data.reading.layout import SAMPLE_ROWS, find_layout
from betahat.data.reading.options import Options
from betahat.data.table import as_table
from betahat.runtime.errors import (
    BetahatError,
    DataError,
    import_extra,
    listing,
    suggestion,
    warn,
)
from betahat.runtime.threads import parallel_map


@contextmanager
def _opening(kind: str) -> Iterator[None]:
    """Other libraries fail on a damaged file in ways of their own."""
    try:
        yield
    except (BetahatError, PermissionError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise DataError(f"it is damaged, or not {kind} ({cause}).") from error


def _chosen(names: Sequence[str], wanted: str | int, noun: str) -> str:
    if str(wanted) in names:
        return str(wanted)
    if isinstance(wanted, int) and 0 <= wanted < len(names):
        return names[wanted]
    raise DataError(f"it has no {noun} '{wanted}'. {suggestion(str(wanted), names)}")


def read_arrow(file: Path, options: Options) -> pl.DataFrame:
    content = file.read_bytes()
    is_file = content.startswith(b"ARROW1")
    if find_spec("pyarrow"):
        from pyarrow import ipc

        with _opening("an Arrow file"):
            arrow = (ipc.open_file if is_file else ipc.open_stream)(content).read_all()
        # polars loses the order of their factors' levels, and so the baseline and positive class.
        if {b"pandas", b"r"} & set(arrow.schema.metadata or ()):
            names = (name for name in arrow.column_names if not is_pandas_index(name))
            return pl.DataFrame(list(map(as_table(arrow).series, names)))
    table = pl.read_ipc(content) if is_file else pl.read_ipc_stream(content)
    factors = [column.name for column in table if column.dtype == pl.Categorical]
    if factors and not find_spec("pyarrow"):
        warn(f"The levels of {listing(factors)} are sorted. To keep their order, install pyarrow.")
    return pl.DataFrame([column for column in table if not is_pandas_index(column.name)])


def read_workbook(file: Path, options: Options) -> pl.DataFrame:
    """A sheet's cells go the way of a text file's, so that no type is guessed from a sample."""
    fastexcel = import_extra("fastexcel", "files")
    with _opening("a workbook"):
        book = partial(fastexcel.read_excel, file.read_bytes())
        name = _sheet_name(book(), options.sheet)

        def load(kind: str) -> pl.DataFrame:
            return book().load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_polars()

        texts, numbers = parallel_map(load, ["string", "float"])
    cells = pl.DataFrame([_exact(*pair) for pair in zip(texts, numbers, strict=True)])
    sample = cells.head(SAMPLE_ROWS + (options.skip or 0)).fill_null("")
    layout = find_layout(sample.rows(), options)
    body = cells.slice(layout.first_row)
    filled = pl.any_horizontal(pl.all().str.strip_chars() != "")
    return finish_table(body.filter(filled) if body.width > 1 else body, layout, options)


def _sheet_name(book: Any, wanted: str | int | None) -> str:
    names: list[str] = book.sheet_names
    if wanted is not None or len(names) == 1:
        return _chosen(names, wanted or 0, "sheet")
    sheets = (book.load_sheet(name, header_row=None, n_rows=1, dtypes="string") for name in names)
    widths = {sheet.name: sheet.width for sheet in sheets if sheet.visible == "visible"}
    # A sheet of one column is more likely to hold notes.
    filled = sorted(filter(widths.__getitem__, widths), key=lambda name: widths[name] == 1)
    first, *others = filled or names
    if others:
        warn(f"Read the sheet '{first}'. Choose another with sheet=: {listing(others)}.")
    return first


def _exact(text: pl.Series, number: pl.Series) -> pl.Series:
    """As text, a number is cut to nine decimals. As a number, TRUE is 1 and '007 is 7."""
    rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    return number.cast(pl.String).zip_with(rounded, text).alias(text.name)


def read_r(file: Path, options: Options) -> pl.DataFrame:
    rdata = import_extra("rdata", "files")
    constructors = {
        "data.frame": lambda columns, attributes: _RFrame(columns, attributes["row.names"]),
        "factor": _r_factor,
        "haven_labelled": _r_labelled,
        "Date": lambda days, _: _r_vector(days).cast(pl.Int32).cast(pl.Date),
        "POSIXct": lambda seconds, _: (_r_vector(seconds) * 1e6).cast(pl.Datetime("us", "UTC")),
    }
    with _opening("an R data file"), warnings.catch_warnings():
        # It warns of each class that it passes over, such as a tibble's.
        warnings.simplefilter("ignore")
        parsed = rdata.parser.parse_file(file, extension=file.suffix)
        convert = partial(
            rdata.conversion.convert, constructor_dict=constructors, default_encoding="utf-8"
        )
        objects = _r_tables(parsed.object, convert, file.stem)
    frames = {str(name): item for name, item in objects.items() if isinstance(item, _RFrame)}
    if not frames:
        raise DataError("it holds no data frame. In R, save as.data.frame() of the object.")
    if len(frames) > 1 and options.sheet is None:
        raise DataError(f"it holds several tables ({listing(frames)}). Choose one with sheet=.")
    return frames[_chosen(list(frames), options.sheet or 0, "table")].table(options.row_names)


def _r_tables(node: Any, convert: Callable[[Any], Any], name: str) -> dict[str, Any]:
    """A workspace may also hold functions and models, which cannot be converted."""
    if node.info.type.name != "LIST":
        content = convert(node)
        return content if isinstance(content, dict) else {name: content}
    tables = {}
    while node.info.type.name == "LIST":
        item, rest = node.value
        is_list = item.info.type.name == "VEC" and item.attributes is not None
        if is_list and "data.frame" in _r_classes(item.attributes, convert):
            tables[convert(node.tag)] = convert(item)
        node = rest
    return tables


def _r_classes(attributes: Any, convert: Callable[[Any], Any]) -> list[str]:
    while attributes.info.type.name == "LIST":
        if convert(attributes.tag) == "class":
            return list(convert(attributes.value[0]))
        attributes = attributes.value[1]
    return []


class _Labelled(NamedTuple):
    codes: pl.Series
    labels: Mapping[Any, str]


class _RFrame:
    def __init__(self, columns: Mapping[str, Any], row_names: Any) -> None:
        self.columns, self.row_names = columns, np.asarray(row_names)

    def table(self, row_names: str | None) -> pl.DataFrame:
        columns = {
            name: _labelled(c.codes.alias(name), c.labels) if isinstance(c, _Labelled) else c
            for name, c in self.columns.items()
        }
        if row_names is not None and self.row_names.dtype.kind in "UO":
            columns = {row_names: self.row_names, **columns}
        plain = {
            str(name): _r_vector(values)
            for name, values in columns.items()
            if isinstance(values, pl.Series) or getattr(values, "shape", (0, 0))[1:] in ((), (1,))
        }
        if others := [name for name in columns if name not in plain]:
            warn(f"Columns that hold lists or matrices were left out: {listing(others)}.")
        return pl.DataFrame(plain)


def _r_vector(values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    array = np.asarray(values).ravel()
    if array.dtype.kind in "UO":
        return pl.Series(array.tolist(), dtype=pl.String)
    series = pl.Series(array.astype(array.dtype.newbyteorder("=")), nan_to_null=True)
    return series.scatter(np.flatnonzero(np.ma.getmask(values)), None)


def _r_factor(codes: Any, attributes: Mapping[str, Any]) -> pl.Series:
    levels = _r_vector(attributes["levels"])
    return levels.cast(pl.Enum(levels.drop_nulls())).gather(_r_vector(codes) - 1)


def _r_labelled(codes: Any, attributes: Mapping[str, Any]) -> pl.Series | _Labelled:
    """A column that haven read from Stata or SPSS, and that was saved without as_factor()."""
    if (labels := attributes.get("labels")) is None:
        return _r_vector(codes)
    names = labels.coords[labels.dims[0]].to_numpy().tolist()
    return _Labelled(_r_vector(codes), dict(zip(_r_vector(labels), names, strict=True)))


def read_labelled(function: str, file: Path, options: Options) -> pl.DataFrame:
    """Stata or SPSS. A column whose values all have labels becomes a factor, in their order."""
    pyreadstat = import_extra("pyreadstat", "files")
    with _opening("a Stata or SPSS file"):
        table, about = getattr(pyreadstat, function)(str(file), output_format="polars")
    return pl.DataFrame([_labelled(c, about.variable_value_labels.get(c.name, {})) for c in table])


def _labelled(column: pl.Series, labels: Mapping[Any, str]) -> pl.Series:
    if column.dtype == pl.String:
        column = column.replace("", None)
    values = column.drop_nulls().unique().sort().to_list() if labels else []
    named = [value for value in values if value in labels]
    if named and len(named) == len(values):
        names = [labels[value] for value in values]
        levels = pl.Enum(list(dict.fromkeys(names)))
        return column.replace_strict(values, names, return_dtype=levels)
    if named:
        shown = listing((f"{value} = {labels[value]}" for value in named), 4)
        warn(
            f"Column '{column.name}' has labels for only some values ({shown}), so it keeps its "
            "codes. If any mean missing, list them in missing=."
        )
    return column
