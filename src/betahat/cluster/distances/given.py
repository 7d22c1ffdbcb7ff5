"""Telling a distance matrix from data, and checking one that the user gives."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from betahat.cluster.distances.dist import (
    CACHED_VALUES,
    LARGEST,
    Dist,
    allocate,
    condensed_from,
    name_pair,
)
from betahat.cluster.distances.metrics import Metric, MetricSpace, measure_space
from betahat.cluster.distances.pair_kernels import compare_triangles
from betahat.core.analysed_columns import AnalysedColumns, Names, listed_names
from betahat.core.analysis import Sample
from betahat.data.table import Table, as_table
from betahat.runtime.arrays import Floats, frozen
from betahat.runtime.errors import DataError, OptionError
from betahat.runtime.threads import parallel_map, row_ranges

# Differences this small beside the largest entry are rounding, even in float32.
_ROUNDING = 2e-7
_IF_DATA = "If these are data and not distances, name the variables in columns=."
_TASK_ROWS = 128


# Each has a `size`, fills rows or a condensed matrix, and says where its distances came from.
DistanceSource: TypeAlias = Dist | MetricSpace


def as_dist(distances: Any) -> Dist:
    """Check distances that were computed elsewhere.

    Args:
        distances: A square matrix or table, or a condensed vector such as SciPy's.

    Returns:
        The distances, as `dist` gives them.

    Examples:
        >>> bh.hclust(bh.as_dist([2, 6, 5])).heights
    """
    if isinstance(distances, Dist):
        return distances
    source = _array_or_table(distances)
    if isinstance(source, np.ndarray) and source.ndim == 1:
        return condensed_from(_from_condensed(source))
    square = _square(source)
    if square is None:
        raise DataError("A distance matrix must be square, with at least two rows of numbers.")
    return _from_square(square, source, "")


def distances_or_space(
    source: Any, metric: Metric | None, columns: Names, scale: bool, row_labels: str | None
) -> DistanceSource:
    """Distances are a `Dist`, a vector, or a square of numbers with zeros down its diagonal.

    Anything else is data, as is any table whose `columns` are named. A given vector is not
    copied, so the result must not be kept.
    """
    source = source if isinstance(source, Dist) else _array_or_table(source)
    if row_labels is not None and not isinstance(source, Table):
        raise OptionError("row_labels names a column of a table, and no table was given.")
    given: DistanceSource
    if isinstance(source, Dist):
        given = source
    elif isinstance(source, np.ndarray) and source.ndim == 1:
        given = _from_condensed(source)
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


class _SymmetryCheck(NamedTuple):
    """The pair whose two entries differ most, and the range of the entries."""

    asymmetry: float
    row: int
    column: int
    least: float
    most: float

    @property
    def tolerance(self) -> float:
        return _ROUNDING * self.most if self.most < np.inf else 0.0


def _check_symmetry(square: Floats) -> _SymmetryCheck:
    stored = frozen(square.T if square.flags.f_contiguous else square)
    parts = parallel_map(
        lambda p: compare_triangles(stored, *p), row_ranges(len(square), _TASK_ROWS)
    )
    *_, lows, highs = zip(*parts, strict=True)
    return _SymmetryCheck(*max(parts, key=lambda found: found[0])[:3], min(lows), max(highs))


def _is_pairwise(square: Floats) -> bool:
    """A symmetric matrix counts whatever its diagonal, lest similarities be taken for data."""
    if not square.diagonal().any():
        return True
    # By column: in data, one column of large numbers must not make the others look like zeros.
    sizes = np.nan_to_num(np.fmax.reduce(square, axis=0), posinf=0).clip(min=0)
    if (np.abs(square.diagonal()) <= _ROUNDING * sizes).all():
        return True
    return len(square) > 2 and (found := _check_symmetry(square)).asymmetry <= found.tolerance


def _from_square(
    square: Floats, source: Floats | Table, way_out: str, row_labels: str | None = None
) -> Dist:
    found = _check_symmetry(square)
    if found.asymmetry > found.tolerance:
        i, j = found.row, found.column
        raise DataError(
            f"The distance matrix is not symmetric: row {i + 1:,}, column {j + 1:,} holds "
            f"{square[i, j]:.9g}, but row {j + 1:,}, column {i + 1:,} holds {square[j, i]:.9g}. "
            f"Correct it, or average it with its transpose.{way_out}"
        )
    if not (is_zero := np.abs(square.diagonal()) <= found.tolerance).all():
        at = int(np.argmin(is_zero))
        raise DataError(
            f"The matrix is symmetric, but its diagonal is {square[at, at]:g} in row {at + 1:,}, "
            f"where a distance is zero. Turn similarities into distances, as in 1 - r.{way_out}"
        )
    if found.least < -found.tolerance or found.most > LARGEST:
        i, j = np.argwhere((square < -found.tolerance) | (square > LARGEST))[0]
        raise _out_of_range(f"rows {i + 1:,} and {j + 1:,}", square[i, j])
    by_rows = square.T if square.flags.f_contiguous and not found.asymmetry else square
    size = len(square)
    condensed = np.concatenate(
        [by_rows[row, row + 1 :] for row in range(size)], out=allocate(size, math.comb(size, 2))
    )
    labels = _labels(source, row_labels) if isinstance(source, Table) else None
    # Rounding may have strayed below zero.
    return Dist(condensed=np.maximum(condensed, 0, out=condensed), row_labels=labels)


def _labels(table: Table, row_labels: str | None) -> tuple[str, ...]:
    """The rows' own labels, or else the columns' names."""
    listed_names("row_labels", row_labels, table)
    numeric = set(table.numeric_names())
    names = tuple(name for name in table.numeric_names() if name != row_labels)[-table.height :]
    others = tuple(name for name in table.names if name not in numeric)
    return Sample(table, None, row_labels).labels(AnalysedColumns(names, (), others)) or names


def _from_condensed(vector: Floats) -> Dist:
    distances = Dist(condensed=frozen(vector))
    if not len(vector) or math.comb(distances.size, 2) != len(vector):
        raise DataError(
            f"A vector is read as condensed distances, but {len(vector):,} is not the number of "
            "pairs among any number of rows. If it is one variable, pass it as a table."
        )
    parts = [vector[slice(*part)] for part in row_ranges(len(vector), CACHED_VALUES)]
    if any(parallel_map(lambda x: np.fmin.reduce(x) < 0 or np.fmax.reduce(x) > LARGEST, parts)):
        at = int(np.argmax((vector < 0) | (vector > LARGEST)))
        raise _out_of_range(name_pair(at, distances.size), vector[at])
    return distances


def _out_of_range(pair: str, distance: float) -> DataError:
    return DataError(
        f"The distance between {pair} is {distance:g}. "
        f"Distances cannot be negative, infinite or above {LARGEST:g}."
    )
