"""Telling a distance matrix from data, and checking one that the user gives."""

import math
from typing import Any

import numpy as np

from betahat.data.table import Table, as_table
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, OptionError
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.unsupervised.analysis import Sample
from betahat.unsupervised.columns import ChosenColumns, Names, listed_names
from betahat.unsupervised.distances import LARGEST, Dist, Metric, Space, allocate, measure_space

# Differences this small beside the largest entry are rounding, even in float32.
_ROUNDING = 2e-7
_IF_DATA = "If these are data and not distances, name the variables in columns=."


def as_dist(distances: Any) -> Dist:
    """Check a square matrix or table of distances, or a condensed vector such as SciPy's."""
    if isinstance(distances, Dist):
        return distances
    source = _array_or_table(distances)
    if isinstance(source, np.ndarray) and source.ndim == 1:
        return _from_condensed(source)
    square = _square(source)
    if square is None:
        raise DataError("A distance matrix must be square, with at least two rows of numbers.")
    return _from_square(square, source, "")


def distances_or_space(
    source: Any, metric: Metric | None, columns: Names, scale: bool, row_labels: str | None
) -> Dist | Space:
    """Distances are a `Dist`, a vector, or a square of numbers with zeros down its diagonal.

    Anything else is data, as is any table whose `columns` are named.
    """
    source = source if isinstance(source, Dist) else _array_or_table(source)
    if row_labels is not None and not isinstance(source, Table):
        raise OptionError("row_labels names a column of a table, and no table was given.")
    if isinstance(source, Dist) or (isinstance(source, np.ndarray) and source.ndim == 1):
        given = as_dist(source)
    elif (
        columns is None
        and (square := _square(source, row_labels)) is not None
        and _is_pairwise(square)
    ):
        given = _from_square(square, source, f" {_IF_DATA}", row_labels)
    else:
        return measure_space(as_table(source), metric or "euclidean", columns, scale, row_labels)
    if metric is not None or scale or columns is not None:
        raise OptionError(f"These are distances, so metric and scale do not apply. {_IF_DATA}")
    return given


def _array_or_table(source: Any) -> Floats | Table:
    has_names = isinstance(source, np.ndarray) and source.dtype.names
    if has_names or not isinstance(source, np.ndarray | list | tuple):
        return as_table(source)
    try:
        if isinstance(source, np.ma.MaskedArray):
            return np.asarray(np.ma.filled(source.astype(np.float64), np.nan))
        return np.asarray(source, dtype=np.float64)
    except (TypeError, ValueError):
        raise DataError("An array must hold numbers, in rows of equal length.") from None


def _square(source: Floats | Table, row_labels: str | None = None) -> Floats | None:
    if isinstance(source, np.ndarray):
        return source if source.ndim == 2 and source.shape[0] == source.shape[1] > 1 else None
    names = [name for name in source.numeric_names() if name != row_labels]
    if source.height < 2 or len(names) not in (source.height, source.height + 1):
        return None
    square = np.asarray(source.numbers(names[-source.height :])).T
    if len(names) == source.height:
        return square
    # A saved matrix may lead with a column that numbers its rows.
    is_numbered = (np.diff(np.asarray(source.column(names[0]))) == 1).all()
    return square if is_numbered and source.height > 2 else None


def _tolerance(square: Floats) -> float:
    largest = float(np.fmax.reduce(square, axis=None))
    return _ROUNDING * largest if 0 < largest < np.inf else 0.0


def _is_pairwise(square: Floats) -> bool:
    """A symmetric matrix counts whatever its diagonal, lest similarities be taken for data."""
    tolerance = _tolerance(square)
    if (np.abs(square.diagonal()) <= _diagonal_tolerance(square)).all():
        return True
    return len(square) > 2 and _asymmetry(square, tolerance) is None


def _diagonal_tolerance(square: Floats) -> Floats:
    # By column: in data, one column of large numbers must not make the others look like zeros.
    return _ROUNDING * np.nan_to_num(np.fmax.reduce(square, axis=0), posinf=0).clip(min=0)


def _asymmetry(square: Floats, tolerance: float) -> tuple[int, int] | None:
    """A pair whose two entries differ, if there is one."""

    def search(part: tuple[int, int]) -> tuple[int, int] | None:
        start, stop = part
        upper, lower = square[start:stop, start:], square[start:, start:stop].T
        with np.errstate(invalid="ignore"):
            differs = (np.abs(upper - lower) > tolerance) | (np.isnan(upper) != np.isnan(lower))
        row, column = np.unravel_index(np.argmax(differs), differs.shape)
        return (start + int(row), start + int(column)) if differs[row, column] else None

    return next(filter(None, parallel_map(search, row_ranges(len(square), 64))), None)


def _from_square(
    square: Floats, source: Floats | Table, way_out: str, row_labels: str | None = None
) -> Dist:
    size, tolerance = len(square), _tolerance(square)
    if (pair := _asymmetry(square, tolerance)) is not None:
        i, j = pair
        raise DataError(
            f"The distance matrix is not symmetric: row {i + 1:,}, column {j + 1:,} holds "
            f"{square[i, j]:.9g}, but row {j + 1:,}, column {i + 1:,} holds {square[j, i]:.9g}. "
            f"Correct it, or average it with its transpose.{way_out}"
        )
    if not (is_zero := np.abs(square.diagonal()) <= tolerance).all():
        at = int(np.argmin(is_zero))
        raise DataError(
            f"The matrix is symmetric, but its diagonal is {square[at, at]:g} in row {at + 1:,}, "
            f"where a distance is zero. Turn similarities into distances, as in 1 - r.{way_out}"
        )
    condensed = allocate(size, math.comb(size, 2))
    np.concatenate([square[row, row + 1 :] for row in range(size)], out=condensed)
    labels = _labels(source, row_labels) if isinstance(source, Table) else None
    return _checked(Dist(condensed=_without_rounding(condensed, tolerance), row_labels=labels))


def _labels(table: Table, row_labels: str | None) -> tuple[str, ...]:
    """The rows' own labels, or else the columns' names."""
    listed_names("row_labels", row_labels, table)
    numeric = set(table.numeric_names())
    names = tuple(name for name in table.numeric_names() if name != row_labels)[-table.height :]
    others = tuple(name for name in table.names if name not in numeric)
    return Sample(table, None, row_labels).labels(ChosenColumns(names, {}, others)) or names


def _without_rounding(condensed: Floats, tolerance: float) -> Floats:
    if np.fmin.reduce(condensed) < 0:
        condensed[(condensed < 0) & (condensed >= -tolerance)] = 0
    return condensed


def _from_condensed(vector: Floats) -> Dist:
    distances = Dist(condensed=vector.copy())
    if not len(vector) or math.comb(distances.size, 2) != len(vector):
        raise DataError(
            f"A vector is read as condensed distances, but {len(vector):,} is not the number of "
            "pairs among any number of rows. If it is one variable, pass it as a table."
        )
    return _checked(distances)


def _checked(distances: Dist) -> Dist:
    condensed = distances.condensed
    if np.fmin.reduce(condensed) < 0 or np.fmax.reduce(condensed) > LARGEST:
        at = int(np.argmax((condensed < 0) | (condensed > LARGEST)))
        raise DataError(
            f"The distance between {name_pair(at, distances.size)} is {condensed[at]:g}. "
            f"Distances cannot be negative, infinite or above {LARGEST:g}."
        )
    return distances


def name_pair(position: int, size: int) -> str:
    """The rows, counted from 1, that a place in a condensed matrix belongs to."""
    ends = np.cumsum(np.arange(size - 1, 0, -1))
    first = int(np.searchsorted(ends, position, side="right"))
    return f"rows {first + 1:,} and {size - (ends[first] - position) + 1:,}"
