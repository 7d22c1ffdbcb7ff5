"""k-means clustering (MacQueen 1967). The algorithms are in `search`."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import polars as pl

from betahat.cluster.distances.metrics import MetricSpace
from betahat.cluster.kmeans.nearest import nearest_centers
from betahat.cluster.kmeans.search import MOST_ROUNDS, best_of_starts, from_centers
from betahat.cluster.partitions import first_appearances
from betahat.cluster.silhouette import Silhouette, silhouette_of
from betahat.core.analysed_columns import AnalysedColumns, Names, choose_columns
from betahat.core.analysis import Analysis, Sample, complete_rows, matrix_summary, rest_note
from betahat.core.display import Summary, frame_grid
from betahat.data.factor import MISSING, Factor
from betahat.data.table import Data, as_table
from betahat.numerics.moments import column_moments, divisors
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import ConvergenceWarning, DataError, OptionError, counted, warn
from betahat.runtime.records import Count, Range, Seed, checked, require
from betahat.runtime.threads import row_ranges, serial_blas
from betahat.streaming.predicting import by_blocks

_PRINTED_CLUSTERS = 20


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class KMeansFit(Analysis, tag="kmeans"):
    """`labels` has a cluster for each of `rows`. Sums of squares are after any scaling."""

    scaled: bool
    labels: Ints
    # As (x - center) / scale.
    standardized_centers: Floats
    within_ss: Floats
    total_ss: float
    converged: bool

    _documented = (
        "k labels centers sizes within_ss total_within_ss between_ss total_ss converged points "
        "predict silhouette"
    )
    _plots = "`clusters`, `silhouette`"

    @property
    def k(self) -> int:
        return len(self.within_ss)

    @property
    def centers(self) -> Floats:
        """A row per cluster, in the data's own units."""
        return self.standardized_centers * self.scale + self.center

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.labels, minlength=self.k)

    @property
    def total_within_ss(self) -> float:
        return float(self.within_ss.sum())

    @property
    def between_ss(self) -> float:
        return max(self.total_ss - self.total_within_ss, 0.0)

    @property
    def explained(self) -> float:
        """The share of the total sum of squares that lies between the clusters."""
        return self.between_ss / self.total_ss if self.total_ss else 0.0

    def points(self) -> Floats:
        """The rows that were clustered, in the data's own units."""
        return self.analysed().points()

    @by_blocks
    def predict(self, data: Data = None) -> Array:
        """The nearest cluster for every row of `data`; None for a row that is incomplete."""
        clusters = self._clusters(data)
        return self._as_factor(clusters).labels() if clusters.min(initial=0) < 0 else clusters

    def _clusters(self, data: Data) -> Ints:
        if data is None:
            return self._sample().spread(self.labels.copy(), MISSING)
        values, table = self.columns.borrow(data)
        labels = nearest_centers(values, self.center, self.scale, self.standardized_centers)
        if labels.min(initial=0) < 0:
            self.columns.require_gaps(values, table, np.flatnonzero(labels < 0))
        return labels

    def _as_factor(self, clusters: Ints) -> Factor:
        return Factor(clusters.astype(np.int32), tuple(range(self.k)))

    def silhouette(self) -> Silhouette:
        """How well each clustered row sits in its cluster."""
        points = self.analysed().points(self.center, self.scale)
        return silhouette_of(MetricSpace(points, row_labels=self.row_labels), self.labels)

    def tidy(self) -> pl.DataFrame:
        """A row per cluster, with its centre."""
        own = as_table(self._per_cluster())
        return own.export(dict(zip(self.names, self.centers.T, strict=True)))

    def _per_cluster(self) -> pl.DataFrame:
        return pl.DataFrame(
            {"cluster": np.arange(self.k), "size": self.sizes, "within_ss": self.within_ss}
        )

    def glance(self) -> pl.DataFrame:
        names = ("nobs", "k", "total_ss", "total_within_ss", "between_ss", "explained", "converged")
        return pl.DataFrame({name: getattr(self, name) for name in names})

    def augment(self, data: Data = None) -> Any:
        """Every row of `data`, or of the clustered table, with its `cluster`."""
        table = self.table if data is None else as_table(data)
        clusters = self._clusters(None if data is None else table)
        return table.export({"cluster": self._as_factor(clusters)})

    def summary(self) -> Summary:
        variables = counted(len(self.names), "scaled variable" if self.scaled else "variable")
        numbers = [str(cluster) for cluster in range(self.k)]
        return Summary(
            f"K-means clustering of {counted(self.nobs, 'row')} on {variables}, "
            f"with {counted(self.k, 'cluster')}",
            self._notes(),
            None if self.converged else "It did not converge.",
            "",
            frame_grid(self._per_cluster().head(_PRINTED_CLUSTERS), 7),
            rest_note(self.k, _PRINTED_CLUSTERS, "cluster"),
            f"(between_SS / total_SS = {100 * self.explained:.1f} %)",
            matrix_summary("Cluster means:", numbers, self.names, self.centers),
        )

    def check(self) -> None:
        super().check()
        require(self.within_ss.ndim == 1 and self.labels.shape == (self.nobs,), "clusters")
        require(self.labels.min() >= 0 and self.labels.max() < self.k, "labels")
        require(self.standardized_centers.shape == (self.k, len(self.names)), "centres")
        require(np.isfinite(self.standardized_centers).all(), "centres")


def kmeans(
    data: Data,
    k: int | None = None,
    columns: Names = None,
    *,
    starts: int = 10,
    centers: Any = None,
    scale: bool = False,
    max_iter: int = MOST_ROUNDS,
    seed: int = 0,
) -> KMeansFit:
    """Split the complete rows into clusters with the least sum of squares.

    Args:
        k: Their number.
        starts: The searches from random centres, of which the best is kept.
        centers: An array or table, in the data's units, to start from instead. Its rows number the
            clusters, which are otherwise numbered from 0 in order of first appearance.
        max_iter: The most rounds of a search.

    Returns:
        A fit. `labels` has a cluster for each of `rows`, and sums of squares are after any scaling.

    Examples:
        >>> fit = bh.kmeans(bh.dataset("iris"), 3)
        >>> fit.centers, fit.sizes, fit.augment()
    """
    k = checked("k", k, Count | None)
    starts, seed = checked("starts", starts, Count), checked("seed", seed, Seed)
    max_iter = checked("max_iter", max_iter, Annotated[int, Range(at_least=1, at_most=10**9)])
    if k is None and centers is None:
        raise OptionError("kmeans needs k, the number of clusters, or centers to start from.")
    points, shared = cluster_points(data, columns, scale)
    with serial_blas:
        if centers is None:
            assert k is not None
            require_distinct(points, k)
            _, clusters, converged = best_of_starts(points, k, starts, seed, max_iter)
            order = first_appearances(clusters.labels)
        else:
            given = _given_centers(centers, shared["columns"], k)
            require_distinct(points, len(given))
            first = (given - shared["center"]) / shared["scale"]
            if not (np.abs(first) < 1e150).all():
                raise OptionError("centers has a value that is missing or too large to square.")
            _, clusters, converged = from_centers(points, first, max_iter)
            order = np.arange(len(given))
    if not clusters.sizes.all():
        raise DataError("The rows are too close together to tell k clusters apart. Rescale them.")
    if not converged:
        warn(
            f"k-means did not converge in {max_iter:,} rounds. Raise max_iter.", ConvergenceWarning
        )
    labels = np.argsort(order)[clusters.labels]
    return KMeansFit(
        **shared,
        labels=labels,
        standardized_centers=clusters.centers[order],
        within_ss=np.bincount(labels, clusters.distances).astype(np.float64),
        converged=converged,
    )


def cluster_points(data: Data, columns: Names, scale: bool) -> tuple[Floats, dict[str, Any]]:
    """The complete rows, near the origin, and the fields of a fit that are known already."""
    table, scaled = as_table(data), checked("scale", scale, bool)
    chosen, values, kept, dropped = complete_rows(table, choose_columns(table, columns), "k-means")
    found = column_moments(values)
    center, deviations = found.means, found.deviations(chosen.names, scaled)
    unit = divisors(deviations, scaled)
    if not scaled:
        # One wild value would drag the mean so far off that the other rows lost their digits.
        three = values.take(np.array([0, values.height // 2, values.height - 1]))
        center = np.sort(three.by_column, axis=1)[:, 1].copy()
    return values.points(center, unit), {
        "columns": chosen,
        "nobs": values.height,
        "dropped": dropped,
        "center": center,
        "scale": unit,
        "sample": Sample(table, kept),
        "scaled": scaled,
        "total_ss": float(np.square(deviations / unit).sum() * (values.height - 1)),
    }


def count_distinct(points: Floats, most: int) -> int:
    """How many different rows there are, counting no further than `most`."""
    seen: set[bytes] = set()
    for start, stop in row_ranges(len(points), 4 * most):
        # Adding zero makes the two zeros one.
        seen.update(map(np.ndarray.tobytes, points[start:stop] + 0.0))
        if len(seen) >= most:
            return most
    return len(seen)


def require_distinct(points: Floats, k: int) -> None:
    if (distinct := count_distinct(points, k)) < k:
        raise DataError(
            f"k is {k:,}, but the data have only {counted(distinct, 'distinct row')}. "
            "Ask for fewer clusters."
        )


def _given_centers(centers: Any, columns: AnalysedColumns, k: int | None) -> Floats:
    """An array is read by position, and a table by name."""
    width = len(columns.names)
    if isinstance(centers, np.ndarray | list | tuple):
        given = checked("centers", centers, Floats)
        given = given[:, None] if given.ndim == 1 and width == 1 else given
    elif isinstance(centers, int | np.integer):
        raise OptionError(f"centers holds starting points. For a count, write k={centers}.")
    else:
        given = AnalysedColumns(columns.names).read(as_table(centers)).points()
    if given.shape != (k or max(len(np.atleast_1d(given)), 1), width):
        raise OptionError(
            f"centers needs a row for each of {k or 'the'} clusters and a column for each of "
            f"{counted(width, 'variable')}, but its shape is {given.shape}."
        )
    return given
