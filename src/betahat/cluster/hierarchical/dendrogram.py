"""The tree that hierarchical clustering builds."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import polars as pl

from betahat.cluster.distances.dist import Dist, allocate, describe_distances
from betahat.cluster.distances.metrics import Metric
from betahat.cluster.hierarchical import dendrogram_kernels as kernels
from betahat.cluster.partitions import first_appearances
from betahat.core.display import Summary, frame_grid
from betahat.core.result import Result
from betahat.core.storage import Saveable
from betahat.data.factor import Factor
from betahat.data.table import Data, Table, as_table
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, OptionError, counted
from betahat.runtime.records import UNSAVED, NonNegative, Range, checked, require
from betahat.runtime.threads import parallel_map, row_ranges

_PRINTED_MERGES = 6


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Dendrogram(Result, Saveable, tag="hclust"):
    """`linkage` is in SciPy's format: for each merge its two clusters, its height and its size.

    Clusters below n are single rows, and merge m makes cluster n + m.
    """

    linkage: Floats
    method: str
    metric: Metric | None
    scaled: bool
    row_labels: tuple[str, ...] | None
    left_out: tuple[str, ...]
    incomplete: tuple[str, ...]
    table: Table | None = field(default=None, metadata=UNSAVED)

    _documented = "linkage method metric heights order cut cophenetic row_labels"
    _plots = "`dendrogram`"

    @property
    def nobs(self) -> int:
        return len(self.linkage) + 1

    @property
    def heights(self) -> Floats:
        """In the order of merging. Only "centroid" and "median" can make them fall."""
        return self.linkage[:, 2]

    @property
    def order(self) -> Ints:
        """The rows as the dendrogram shows them, from left to right."""
        return self._arrangement[0].copy()

    @cached_property
    def _arrangement(self) -> tuple[Ints, Ints]:
        """The order, and the merge that joins each of its leaves to the next."""
        starts, joins = np.empty(2 * self.nobs - 1, np.int64), np.empty(self.nobs - 1, np.int64)
        kernels.arrange(np.array(self.linkage), starts, joins)
        return np.argsort(starts[: self.nobs]), joins

    def cut(self, k: int | None = None, height: float | None = None) -> Ints:
        """An array with a label for each row, from 0 in order of first appearance.

        Args:
            k: The number of clusters.
            height: Or the height up to which every merge is made.

        Examples:
            >>> bh.hclust(bh.dataset("USArrests")).cut(k=4)
        """
        if (k is None) == (height is None):
            raise OptionError("Cut by either k or height: one of them, and not both.")
        if height is None:
            made = self.nobs - checked("k", k, Annotated[int, Range(at_least=1, at_most=self.nobs)])
        else:
            made = self._merges_up_to(checked("height", height, NonNegative))
        order, joins = self._arrangement
        labels = np.zeros(self.nobs, dtype=np.int64)
        labels[order[1:]] = np.cumsum(joins >= made)
        return np.argsort(first_appearances(labels))[labels]

    def _merges_up_to(self, height: float) -> int:
        highest = np.maximum.accumulate(self.heights)
        made = int(np.searchsorted(highest, height, side="right"))
        # A fall of no more than rounding is not one.
        if (self.heights[made:] < height * (1 - 1e-12)).any():
            raise OptionError(
                f"The heights of {self.method} linkage fall back below {height:g} after passing "
                "it, so that height does not define clusters. Cut by k."
            )
        return made

    def cophenetic(self) -> Dist:
        """For each pair of rows, the height at which they first share a cluster."""
        condensed, heights = allocate(self.nobs, math.comb(self.nobs, 2)), np.array(self.heights)
        order, joins = self._arrangement
        parallel_map(
            lambda part: kernels.fill_cophenetic(heights, order, joins, *part, condensed),
            row_ranges(self.nobs, 2_000_000 // self.nobs),
        )
        return Dist(condensed=condensed, row_labels=self.row_labels)

    def tidy(self) -> pl.DataFrame:
        """A row per merge, with the number of clusters that it leaves."""
        left, right, _, size = self.linkage.T
        whole = {"left": left, "right": right, "size": size}
        return pl.DataFrame(
            {
                "clusters": np.arange(self.nobs - 1, 0, -1),
                "height": self.heights,
                **{name: values.astype(np.int64) for name, values in whole.items()},
            }
        )

    def glance(self) -> pl.DataFrame:
        own = {name: getattr(self, name) for name in ("nobs", "method", "metric")}
        return pl.DataFrame({**own, "height": self.heights.max()})

    def augment(
        self, data: Data = None, *, k: int | None = None, height: float | None = None
    ) -> Any:
        """The clustered rows, with the `cluster` of each.

        Args:
            k: The number of clusters.
            height: Or the height up to which every merge is made.

        Examples:
            >>> bh.hclust(bh.dataset("USArrests")).augment(k=4)
        """
        table = self.table if data is None else as_table(data)
        if table is None:
            raise DataError("This tree does not hold its rows. Pass them as data=.")
        if table.height != self.nobs:
            raise DataError(f"The tree has {self.nobs:,} rows, and the data {table.height:,}.")
        labels = self.cut(k, height)
        clusters = Factor(labels.astype(np.int32), tuple(range(labels.max() + 1)))
        return table.export({"cluster": clusters})

    def summary(self) -> Summary:
        last = self.tidy().tail(_PRINTED_MERGES).select("clusters", "height", "size")
        return Summary(
            f"Hierarchical clustering of {counted(self.nobs, 'row')}",
            f"Cluster method: {self.method}",
            describe_distances(self),
            "",
            "The last merges:",
            frame_grid(last),
        )

    def check(self) -> None:
        linkage = self.linkage
        require(linkage.ndim == 2 and linkage.shape[1] == 4 and len(linkage), "linkage")
        require(np.isfinite(linkage).all() and (self.heights >= 0).all(), "heights")
        size = self.nobs
        require(np.array_equal(np.sort(linkage[:, :2], None), np.arange(2 * size - 2)), "merges")
        children = linkage[:, :2].astype(np.int64)
        require((children.max(axis=1) < size + np.arange(size - 1)).all(), "order of merges")
        sizes = np.concatenate([np.ones(size), linkage[:, 3]])
        require(np.array_equal(sizes[children].sum(axis=1), linkage[:, 3]), "sizes")
        require(self.row_labels is None or len(self.row_labels) == size, "row labels")
