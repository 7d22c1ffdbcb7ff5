"""Reading the true classes, and the scores or labels, that a caller passes as bare columns.

Plain numbers are read where they lie and in their own type: converting them would take longer than
all that is done with them here.
"""

from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from betahat.core.ranking import Ranking
from betahat.data.dict_source import as_column
from betahat.data.factor import Factor, Level, as_factor, is_missing, level_name
from betahat.data.scans import all_finite
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import DataError, OptionError, counted, listing, suggestion, warn
from betahat.runtime.threads import parallel_map, row_ranges

Values: TypeAlias = Array | Factor

# Few enough to stay in the processor's cache from one pass to the next.
BLOCK_ROWS = 1 << 17


class Scored(NamedTuple):
    """Rows of two classes, ranked by a score for the positive one."""

    # The names of the negative class and the positive one.
    classes: tuple[str, str]
    ranking: Ranking

    @classmethod
    def of(
        cls, truth: Factor, scores: Floats, positive: Level | None, weights: Floats | None
    ) -> "Scored":
        """`scores` is the positive class's column, or has a column for each level."""
        code = positive_code(truth, positive)
        is_positive, name = truth.codes == code, truth.names[code]
        counted_rows = is_positive if weights is None else is_positive[weights > 0]
        if counted_rows.all() or not counted_rows.any():
            raise _one_class_error(name if counted_rows.all() else f"not {name}")
        other = truth.names[1 - code] if len(truth.levels) == 2 else "the rest"
        column = scores if scores.ndim == 1 else scores[:, code]
        return cls((other, name), Ranking.of(is_positive, column, weights))

    @classmethod
    def read(cls, truth: Any, score: Any, positive: Level | None, weights: Any) -> "Scored":
        classes, scores, weights = read_rows(truth, "score", score, weights)
        if isinstance(scores, Factor):
            if not scores.is_logical:
                raise DataError(
                    "The score must be numbers, such as predict(type='response') gives, not labels."
                )
            scores = scores.codes
        if positive is None and len(classes.levels) > 2:
            raise DataError(
                f"The truth has {len(classes.levels):,} classes ({listing(classes.names, 4)}). "
                "Give it first and the score second, and name one class as positive=."
            )
        return cls.of(classes, scores.astype(np.float64, copy=False), positive, weights)


def read_rows(
    truth: Any, name: str, predictions: Any, weights: Any
) -> tuple[Factor, Values, Floats | None]:
    """The classes, predictions and weights of the rows that have them all."""
    given = {"truth": truth, name: predictions} | ({} if weights is None else {"weights": weights})
    columns = {name: _borrowed(name, values) for name, values in given.items()}
    height = len(columns["truth"])
    for other, column in columns.items():
        if len(column) != height:
            raise DataError(f"The truth has {height:,} values, but {other} has {len(column):,}.")
    if not all(map(_is_finite, columns.values())):
        columns = _complete(columns)
    if not len(columns["truth"]):
        raise DataError(f"There are no rows with all of: {listing(columns)}.")
    classes = as_labels(columns["truth"])
    if len(classes.levels) < 2:
        raise _one_class_error(classes.names[0])
    return classes, columns[name], None if weights is None else _as_weights(columns["weights"])


def _borrowed(name: str, values: Any) -> Values:
    if values is None:
        raise DataError(f"The {name} must be a list, an array or a series, not None.")
    if isinstance(values, pl.Series):
        is_whole = values.dtype in (pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8)
        is_plain = is_whole and not values.has_nulls()
    else:
        dtype = getattr(values, "dtype", None)
        is_plain = isinstance(dtype, np.dtype) and (dtype.kind in "biu" or dtype == np.float64)
        is_plain = is_plain and values.ndim == 1 and not np.ma.isMaskedArray(values)
    column = np.asarray(values) if is_plain else as_column(name, values)
    return column if isinstance(column, Factor) else np.ascontiguousarray(column)


def _is_finite(column: Values) -> bool:
    if isinstance(column, Factor):
        return not column.has_missing
    return column.dtype.kind != "f" or bool(all_finite([column], len(column))[0])


def _complete(columns: dict[str, Values]) -> dict[str, Values]:
    gaps = reduce(np.logical_or, map(is_missing, columns.values()))
    columns = {name: column[~gaps] for name, column in columns.items()}
    for name in (name for name, column in columns.items() if not _is_finite(column)):
        raise DataError(f"There are infinite values in {name}. Correct them, or make them missing.")
    if not gaps.all():
        warn(f"{counted(np.count_nonzero(gaps), 'row')} left out for missing values.")
    return columns


def _as_weights(column: Values) -> Floats:
    if isinstance(column, Factor) or column.min() < 0:
        raise DataError("Weights must be numbers that are not negative.")
    return column.astype(np.float64)


def as_labels(column: Values) -> Factor:
    """A column without gaps as a factor of the levels that occur. Its codes may be single bytes."""
    if isinstance(column, Factor):
        return column.without_unused()
    # Two values are the usual case, and need no sort.
    parts = [slice(*part) for part in row_ranges(len(column), BLOCK_ROWS)]
    others = (rest[0] for at in parts if len(rest := column[at][column[at] != column[0]]))
    values, is_high = np.unique([column[0], next(others, column[0])]), np.empty(len(column), bool)

    def has_no_other(at: slice) -> bool:
        highs = np.count_nonzero(np.equal(column[at], values[-1], out=is_high[at]))
        return bool(highs + np.count_nonzero(column[at] == values[0]) == at.stop - at.start)

    is_logical = column.dtype == np.bool_
    levels = tuple(values.tolist()) if is_logical else as_factor(values.astype(np.float64)).levels
    if len(levels) == 2 and all(parallel_map(has_no_other, parts)):
        return Factor(is_high.view(np.int8), levels)
    if is_logical:
        return Factor(np.zeros(len(column), dtype=np.int32), levels)
    return as_factor(column.astype(np.float64, copy=False))


def positive_code(truth: Factor, positive: Level | None) -> int:
    """Of two classes the second is the positive one, unless another is named."""
    if positive is None:
        return 1
    name = level_name(positive.item() if isinstance(positive, np.generic) else positive)
    if name not in truth.names:
        raise OptionError(f"The truth has no class '{name}'. {suggestion(name, truth.names)}")
    return truth.names.index(name)


def _one_class_error(name: str) -> DataError:
    return DataError(f"The truth has only one class ('{name}'), so there is nothing to tell apart.")
