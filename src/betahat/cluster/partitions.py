"""Clusterings as labels: numbering them, and comparing two by the adjusted Rand index (Hubert and
Arabie 1985)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.result import Result
from betahat.core.storage import Saveable
from betahat.data.dict_source import as_column
from betahat.data.factor import Factor, Level, as_factor, level_names
from betahat.runtime.arrays import Array, Ints
from betahat.runtime.errors import DataError, OptionError, counted
from betahat.runtime.limits import require_room
from betahat.runtime.records import require

_PRINTED_ROWS = 30
_PRINTED_COLUMNS = 20


def first_appearances(labels: Array) -> Ints:
    """The labels from 0 up, in the order in which they first occur."""
    first = np.full(labels.max() + 1, len(labels))
    np.minimum.at(first, labels, np.arange(len(labels)))
    return np.argsort(first, kind="stable")


def read_labels(name: str, labels: Any) -> Factor:
    """A clustering from a list, an array, a series, or a k-means fit."""
    if isinstance(labels, Result):
        if not hasattr(labels, "labels"):
            raise OptionError(f"{name} must be a label for each row. For a tree, pass its cut(k).")
        holds_rows = getattr(labels, "sample", None) is not None
        labels = labels.predict() if holds_rows else labels.labels  # type: ignore[attr-defined]
    return as_factor(as_column(name, labels)).without_unused()


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ClusterAgreement(Result, Saveable, tag="compare_clusters"):
    """Two clusterings of the same rows. Only the cells that have any rows are held."""

    first_levels: tuple[Level, ...]
    second_levels: tuple[Level, ...]
    # For each such cell: its place among the first levels, among the second, and its count.
    cells: Ints
    # Rows that lack a label in either.
    unlabelled: int

    _documented = "table rand adjusted_rand"

    @property
    def nobs(self) -> int:
        return int(self.cells[:, 2].sum())

    @property
    def table(self) -> pl.DataFrame:
        """A row for each cluster of the first, and a column for each of the second."""
        return self._corner(len(self.first_levels), len(self.second_levels))

    def _corner(self, height: int, width: int) -> pl.DataFrame:
        first, names = self.first_levels[:height], level_names(self.second_levels[:width])
        require_room(len(first), len(names))
        rows, columns, counts = self.cells[(self.cells[:, :2] < (height, width)).all(axis=1)].T
        matrix = np.zeros((len(names), len(first)), dtype=np.int64)
        matrix[columns, rows] = counts
        heading = "cluster"
        while heading in names:
            heading = f".{heading}"
        body = dict(zip(names, matrix, strict=True))
        return pl.DataFrame({heading: pl.Series(first, strict=False), **body})

    def _pairs(self) -> tuple[int, int, int, int]:
        """The pairs of rows in all, together in the first, in the second, and in both."""
        rows, columns, counts = self.cells.T
        groups = ([self.nobs], np.bincount(rows, counts), np.bincount(columns, counts), counts)
        sizes = (np.asarray(group, dtype=np.int64) for group in groups)
        every, first, second, both = (int((n * (n - 1) // 2).sum()) for n in sizes)
        return every, first, second, both

    @property
    def rand(self) -> float:
        """The share of pairs that both put together, or both apart."""
        every, first, second, both = self._pairs()
        return (every - first - second + 2 * both) / every

    @property
    def adjusted_rand(self) -> float:
        """Hubert and Arabie's index: 1 for the same clusters, and 0 on average by chance."""
        every, first, second, both = self._pairs()
        room = every * (first + second) - 2 * first * second
        return 2 * (every * both - first * second) / room if room else 1.0

    def tidy(self) -> pl.DataFrame:
        """A row for each pair of clusters that share any rows."""
        rows, columns, counts = self.cells.T
        first = pl.Series(self.first_levels, strict=False)[rows]
        second = pl.Series(self.second_levels, strict=False)[columns]
        return pl.DataFrame({"first": first, "second": second, "count": counts})

    def glance(self) -> pl.DataFrame:
        return pl.DataFrame({n: getattr(self, n) for n in ("nobs", "rand", "adjusted_rand")})

    def summary(self) -> Summary:
        height, width = len(self.first_levels), len(self.second_levels)
        is_cut = height > _PRINTED_ROWS or width > _PRINTED_COLUMNS
        return Summary(
            f"Two clusterings of {counted(self.nobs, 'row')}: the first down, the second across",
            f"{counted(self.unlabelled, 'row')} left out for missing labels"
            if self.unlabelled
            else None,
            "",
            frame_grid(self._corner(_PRINTED_ROWS, _PRINTED_COLUMNS)),
            f"... of {height:,} by {width:,} clusters" if is_cut else None,
            "",
            f"Adjusted Rand index: {self.adjusted_rand:.4g}",
        )

    def check(self) -> None:
        require(self.cells.ndim == 2 and self.cells.shape[1] == 3 and self.nobs > 1, "cells")
        shape = (len(self.first_levels), len(self.second_levels))
        require((self.cells >= 0).all() and (self.cells[:, :2] < shape).all(), "cells")


def compare_clusters(first: Any, second: Any) -> ClusterAgreement:
    """How far two clusterings of the same rows agree.

    Args:
        first: A label for each row, or a k-means fit.
        second: Another.

    Returns:
        Their cross-table, and the Rand index with and without adjustment for chance.

    Examples:
        >>> bh.compare_clusters([0, 0, 1, 1, 2], ["a", "a", "b", "c", "c"]).adjusted_rand
    """
    one, other = read_labels("first", first), read_labels("second", second)
    if len(one) != len(other):
        raise DataError(f"The clusterings differ in length: {len(one):,} and {len(other):,} rows.")
    both = (one.codes >= 0) & (other.codes >= 0)
    if both.sum() < 2:
        raise DataError("Comparing clusterings needs at least two rows that both have labelled.")
    width = np.int64(len(other.levels))
    cells, counts = np.unique(one.codes[both] * width + other.codes[both], return_counts=True)
    return ClusterAgreement(
        first_levels=one.levels,
        second_levels=other.levels,
        cells=np.column_stack([*np.divmod(cells, width), counts]),
        unlabelled=int((~both).sum()),
    )
