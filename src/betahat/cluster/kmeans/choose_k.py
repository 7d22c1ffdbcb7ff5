"""The elbow and silhouette table, for choosing the number of k-means clusters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from betahat.cluster.distances.metrics import MetricSpace
from betahat.cluster.kmeans.model import cluster_points, count_distinct, require_distinct
from betahat.cluster.kmeans.search import MOST_ROUNDS, best_of_starts
from betahat.cluster.silhouette import silhouette_of
from betahat.core.analysed_columns import Names
from betahat.core.analysis import left_out_note
from betahat.core.display import Summary, frame_grid
from betahat.core.result import Result
from betahat.core.storage import Saveable
from betahat.data.table import Data
from betahat.formula.blueprint import Dropped
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import OptionError
from betahat.runtime.executor import run_tasks
from betahat.runtime.records import Count, Seed, checked, require
from betahat.runtime.seeds import generator
from betahat.runtime.threads import serial_blas

_USUAL_MOST = 10
_SILHOUETTE_ROWS = 5_000


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class KChoice(Result, Saveable, tag="choose_k"):
    """k-means for each of several k."""

    ks: Ints
    total_within_ss: Floats
    total_ss: float
    # The mean width; NaN for one cluster.
    silhouettes: Floats
    nobs: int
    silhouette_rows: int
    left_out: tuple[str, ...]
    dropped: Dropped

    _documented = "table best_k"
    _plots = "`choose_k`"

    @property
    def table(self) -> pl.DataFrame:
        explained = np.maximum(1 - self.total_within_ss / (self.total_ss or np.nan), 0)
        columns = {"k": self.ks, "total_within_ss": self.total_within_ss}
        columns |= {"explained": explained.round(14), "silhouette": self.silhouettes}
        return pl.DataFrame(columns, nan_to_null=True)

    @property
    def best_k(self) -> int:
        """The k with the widest mean silhouette."""
        return int(self.ks[np.argmax(np.nan_to_num(self.silhouettes, nan=-2))])

    def tidy(self) -> pl.DataFrame:
        return self.table

    def glance(self) -> pl.DataFrame:
        return pl.DataFrame({"nobs": self.nobs, "best_k": self.best_k})

    def summary(self) -> Summary:
        sampled = f"Silhouettes are of {self.silhouette_rows:,} rows drawn at random."
        return Summary(
            f"K-means on {self.nobs:,} rows, for each k",
            left_out_note(self.left_out),
            str(self.dropped) if self.dropped else None,
            "",
            frame_grid(self.table),
            "",
            f"The mean silhouette is widest at k = {self.best_k}." if self.ks[-1] > 1 else None,
            sampled if self.silhouette_rows < self.nobs else None,
        )

    def check(self) -> None:
        require(self.ks.ndim == 1 and self.ks.size, "counts of clusters")
        require(self.ks.shape == self.total_within_ss.shape == self.silhouettes.shape, "table")


def choose_k(
    data: Data,
    ks: Sequence[int] | None = None,
    columns: Names = None,
    *,
    starts: int = 10,
    scale: bool = False,
    seed: int = 0,
) -> KChoice:
    """Run k-means for several numbers of clusters.

    Args:
        ks: Those numbers; by default 1 to 10.
        starts: The searches for each.

    Returns:
        A `table` of sums of squares and mean silhouettes, and the k with the widest as `best_k`.

    Examples:
        >>> bh.choose_k(bh.dataset("iris"), range(1, 6)).table
    """
    if isinstance(ks, int | np.integer):
        raise OptionError(f"ks lists the numbers of clusters to try, as in range(1, {ks + 1}).")
    listed = checked("ks", ks, Sequence[Count] | None)
    starts, seed = checked("starts", starts, Count), checked("seed", seed, Seed)
    points, shared = cluster_points(data, columns, scale)
    if listed is None:
        listed = range(1, count_distinct(points, min(_USUAL_MOST, len(points) - 1)) + 1)
    if not listed:
        raise OptionError("ks must hold at least one number of clusters.")
    counts = sorted(set(listed))
    require_distinct(points, counts[-1])
    rows = np.sort(generator(seed, "silhouette").permutation(len(points))[:_SILHOUETTE_ROWS])
    with serial_blas:
        results = run_tasks(_try_k, (points, rows, starts, seed), counts, "Choosing k")
    totals, widths = np.array(results).T
    return KChoice(
        ks=np.array(counts),
        total_within_ss=totals,
        total_ss=shared["total_ss"],
        silhouettes=widths,
        nobs=len(points),
        silhouette_rows=len(rows),
        left_out=shared["columns"].left_out,
        dropped=shared["dropped"],
    )


def _try_k(shared: tuple[Floats, Ints, int, int], k: int) -> tuple[float, float]:
    points, rows, starts, seed = shared
    total, clusters, _ = best_of_starts(np.require(points, None, "W"), k, starts, seed, MOST_ROUNDS)
    labels = clusters.labels[rows]
    if labels.min() == labels.max():
        return total, np.nan
    return total, silhouette_of(MetricSpace(points[rows]), labels).mean
