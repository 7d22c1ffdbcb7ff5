"""Reading the true classes, and the scores or labels, that a caller passes as bare columns."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from betahat.data.factor import MISSING, Column, Factor, Level, as_factor, is_missing, level_name
from betahat.data.table import as_column
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import DataError, OptionError, counted, listing, suggestion, warn


@dataclass(frozen=True, eq=False)
class Scored:
    """Rows of two classes, each with a score for the positive one."""

    # The names of the negative class and the positive one.
    classes: tuple[str, str]
    is_positive: Bools
    scores: Floats
    weights: Floats | None = None

    @classmethod
    def of(
        cls, truth: Factor, scores: Floats, positive: Level | None, weights: Floats | None
    ) -> "Scored":
        """`scores` is the positive class's column, or has a column for each level."""
        code = positive_code(truth, positive)
        is_positive, name = truth.codes == code, truth.names[code]
        counts = is_positive if weights is None else is_positive[weights > 0]
        if counts.all() or not counts.any():
            raise one_class_error(name if counts.all() else f"not {name}")
        other = truth.names[1 - code] if len(truth.levels) == 2 else "the rest"
        column = scores if scores.ndim == 1 else scores[:, code]
        return cls((other, name), is_positive, column, weights)

    @classmethod
    def read(cls, truth: Any, score: Any, positive: Level | None, weights: Any) -> "Scored":
        columns = read_rows(truth=truth, score=score, weights=weights)
        classes, scores = read_classes(columns["truth"]), columns["score"]
        if isinstance(scores, Factor):
            if not scores.is_logical:
                raise DataError(
                    "The score must be numbers, such as predict(type='response') gives, not labels."
                )
            scores = scores.codes.astype(np.float64)
        if np.isinf(scores).any():
            raise DataError("The score has infinite values. Correct them, or make them missing.")
        if positive is None and len(classes.levels) > 2:
            raise DataError(
                f"The truth has {len(classes.levels):,} classes ({listing(classes.names, 4)}). "
                "Give it first and the score second, and name one class as positive=."
            )
        return cls.of(classes, scores, positive, read_weights(columns))


def read_rows(**given: Any) -> dict[str, Column]:
    """Columns of one length, without the rows in which any is missing."""
    columns = {
        name: as_column(name, values) for name, values in given.items() if values is not None
    }
    for name in list(given)[:2]:
        if name not in columns:
            raise DataError(f"The {name} must be a list, an array or a series, not None.")
    height = len(columns["truth"])
    for name, column in columns.items():
        if len(column) != height:
            raise DataError(f"The truth has {height:,} values, but {name} has {len(column):,}.")
    gaps = reduce(np.logical_or, map(is_missing, columns.values()))
    if gaps.all():
        raise DataError(f"There are no rows with all of: {listing(columns)}.")
    if not gaps.any():
        return columns
    warn(f"{counted(np.count_nonzero(gaps), 'row')} left out for missing values.")
    return {name: column[~gaps] for name, column in columns.items()}


def read_weights(columns: dict[str, Column]) -> Floats | None:
    weights = columns.get("weights")
    if weights is None:
        return None
    if isinstance(weights, Factor) or not (0 <= weights.min() <= weights.max() < np.inf):
        raise DataError("Weights must be numbers that are finite and not negative.")
    return np.array(weights)


def read_classes(column: Column) -> Factor:
    """The true classes, of which there must be two or more. The column has no gaps."""
    if isinstance(column, Factor):
        classes = column.without_unused()
    else:
        # Two values are the usual case, and need no sort.
        low, high = column.min(), column.max()
        is_high = column == high
        if (is_high != (column == low)).all():
            classes = Factor(is_high.astype(np.int32), as_factor(np.array([low, high])).levels)
        else:
            classes = as_factor(column)
    if len(classes.levels) < 2:
        raise one_class_error(classes.names[0])
    return classes


def positive_code(truth: Factor, positive: Level | None) -> int:
    """Of two classes the second is the positive one, unless another is named."""
    if positive is None:
        return 1
    name = level_name(positive.item() if isinstance(positive, np.generic) else positive)
    code = truth.names.index(name) if name in truth.names else MISSING
    if code == MISSING:
        raise OptionError(f"The truth has no class '{name}'. {suggestion(name, truth.names)}")
    return code


def one_class_error(name: str) -> DataError:
    return DataError(f"The truth has only one class ('{name}'), so there is nothing to tell apart.")
