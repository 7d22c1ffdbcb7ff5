"""Polars frames that print whole, as a table of coefficients or of tests must."""

import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar

import polars as pl

Function = TypeVar("Function", bound=Callable[..., Any])

# A larger table is shortened as any polars frame is.
_MOST_ROWS, _MOST_COLUMNS, _MOST_CELLS = 200, 50, 3_000
_MOST_CHARACTERS = 500
_WIDTH_WITHOUT_TERMINAL = 120
_printing = threading.Lock()


class ResultTable(pl.DataFrame):
    """A polars frame in all but how it prints. The caller's own settings of polars still rule."""

    def __str__(self) -> str:
        if self.width > _MOST_COLUMNS:
            return super().__str__()
        is_wrapped = "POLARS_FMT_TABLE_FORMATTING" not in os.environ
        width = shutil.get_terminal_size((_WIDTH_WITHOUT_TERMINAL, 0)).columns
        with self._limits_lifted():
            texts = self._blocks(width) if is_wrapped and self.width else [super().__str__()]
        return "\n".join(texts)

    def _blocks(self, width: int) -> list[str]:
        """As in R, columns that do not fit the line follow below. Labels stand beside each."""
        first, *rest = self.columns
        labels = [] if self.dtypes[0].is_float() or self.height == 1 else [first]
        blocks = [[first]]
        for name in rest:
            if blocks[-1] != labels and _width(self[[*blocks[-1], name]]) > width:
                blocks.append([*labels])
            blocks[-1].append(name)
        if len(blocks) == 1:
            return [super().__str__()]
        return [f"shape: {self.shape}", *(_without_shape(self[block]) for block in blocks)]

    def _repr_html_(self, **options: Any) -> str:
        with self._limits_lifted():
            return super()._repr_html_(**options)

    @contextmanager
    def _limits_lifted(self) -> Iterator[None]:
        """Polars takes its limits from the whole process, so they are lifted just meanwhile."""
        config = pl.Config
        is_short = self.height <= _MOST_ROWS and self.height * self.width <= _MOST_CELLS
        limits: dict[str, tuple[Callable[[int | None], object], int | None]] = {
            "FMT_MAX_ROWS": (config.set_tbl_rows, -1 if is_short else None),
            "FMT_MAX_COLS": (config.set_tbl_cols, -1 if self.width <= _MOST_COLUMNS else None),
            "FMT_STR_LEN": (config.set_fmt_str_lengths, _MOST_CHARACTERS),
            "FMT_TABLE_CELL_LIST_LEN": (config.set_fmt_table_cell_list_len, _MOST_COLUMNS),
            "TABLE_WIDTH": (config.set_tbl_width_chars, -1),
        }
        with _printing:
            unset = [limit for name, limit in limits.items() if f"POLARS_{name}" not in os.environ]
            try:
                for set_limit, value in unset:
                    set_limit(value)
                yield
            finally:
                for set_limit, _ in unset:
                    set_limit(None)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle opens without betahat."""
        return pl.DataFrame, (), self.__getstate__()


def _without_shape(frame: pl.DataFrame) -> str:
    lines = pl.DataFrame.__str__(frame).splitlines()
    return "\n".join(line for line in lines if not line.startswith("shape: "))


def _width(frame: pl.DataFrame) -> int:
    return max(map(len, _without_shape(frame).splitlines()), default=0)


def result_table(value: Any) -> Any:
    """A plain polars frame as a `ResultTable` of the same columns. Anything else stays."""
    return ResultTable._from_pydf(value._df) if type(value) is pl.DataFrame else value


def printed_whole(function: Function) -> Function:
    """For a function that returns a table to read."""

    @wraps(function)
    def tabulating(*arguments: Any, **options: Any) -> Any:
        return result_table(function(*arguments, **options))

    return tabulating  # type: ignore[return-value]


# What readers do to a result before they look at it. Polars would return a plain frame.
for _name in ("sort", "filter", "select", "drop", "rename", "with_columns"):
    setattr(ResultTable, _name, printed_whole(getattr(pl.DataFrame, _name)))
