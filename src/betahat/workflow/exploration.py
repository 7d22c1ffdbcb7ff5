"""A first look at a table that needs no formula."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from betahat.cluster.kmeans.choose_k import KChoice, choose_k
from betahat.cluster.kmeans.model import KMeansFit, kmeans
from betahat.core.display import Summary, frame_grid
from betahat.core.result import Result
from betahat.data.factor import is_missing
from betahat.data.skim import skim
from betahat.data.table import Data, Table, as_table
from betahat.decomposition.pca.fit import PCAFit
from betahat.decomposition.pca.model import pca
from betahat.descriptive.correlation import Correlation, cor
from betahat.runtime.arrays import Bools, Ints
from betahat.runtime.errors import DataError, counted, listing
from betahat.runtime.files import PathLike
from betahat.runtime.records import Seed, checked

Part = TypeVar("Part")

MOST_CORRELATED_COLUMNS = 300
MOST_CLUSTERED_ROWS = 5_000
_MOST_CLUSTERS = 8
_PRINTED_ROWS = 50
# Kaufman and Rousseeuw's reading of a mean silhouette width.
_STRUCTURE = ((0.7, "well separated"), (0.5, "fairly distinct"), (0.25, "weakly separated"))


class MissingPatterns(NamedTuple):
    # The columns that have gaps, the emptiest first.
    columns: list[str]
    # A row for each pattern, the commonest first, and how many rows have it.
    patterns: Bools
    counts: Ints


@dataclass(frozen=True, eq=False, repr=False)
class Exploration(Result):
    """Each part is computed when it is first used, and is None if the table does not allow it."""

    table: Table
    seed: int
    _failures: dict[str, str] = field(default_factory=dict)

    _documented = "skim missing_patterns correlation pca k_choice clusters findings report"
    _plots = "`missing`, `distribution`, `pairs`"

    @cached_property
    def skim(self) -> pl.DataFrame:
        return skim(self.table)

    @cached_property
    def missing_patterns(self) -> MissingPatterns:
        gappy = self.skim.filter(pl.col("missing") > 0, pl.col("type") != "other")
        names = gappy.sort("missing", descending=True, maintain_order=True)["column"].to_list()
        if not names:
            return MissingPatterns([], np.zeros((1, 0), np.bool_), np.array([self.table.height]))
        gaps = pl.DataFrame([is_missing(self.table.column(name)) for name in names], orient="col")
        found = gaps.group_by(pl.all(), maintain_order=True).len()
        found = found.sort("len", descending=True, maintain_order=True)
        return MissingPatterns(names, found.drop("len").to_numpy(), found["len"].to_numpy())

    @cached_property
    def _unusable(self) -> dict[str, str]:
        """The columns of numbers that measure nothing, with the reason."""
        numbers = self.skim.filter(pl.col("type") == "number")
        height, span = self.table.height, pl.col("max") - pl.col("min")
        reason = (
            pl.when(pl.col("distinct") < 2)
            .then(pl.lit("constant or empty"))
            .when(~span.is_finite())
            .then(pl.lit("infinite values"))
            .when(pl.col("missing_share") > 0.5)
            .then(pl.lit("mostly missing"))
            .when(pl.col("distinct") == height, span == height - 1, height > 10)
            .then(pl.lit("numbers the rows"))
        )
        return dict(numbers.select("column", reason).drop_nulls().iter_rows())

    @cached_property
    def measures(self) -> list[str]:
        """The columns of numbers that the correlations, components and clusters are made from."""
        numbers = self.skim.filter(pl.col("type") == "number")["column"]
        return [name for name in numbers if name not in self._unusable]

    def _attempt(self, what: str, compute: Callable[[], Part]) -> Part | None:
        if len(self.measures) < 2:
            return None
        try:
            return compute()
        except DataError as error:
            self._failures[what] = str(error)
            return None

    @cached_property
    def correlation(self) -> Correlation | None:
        names = self.measures[:MOST_CORRELATED_COLUMNS]
        return self._attempt("correlations", lambda: cor(self.table, names))

    @cached_property
    def strongest(self) -> pl.DataFrame | None:
        """The ten pairs of columns that are most correlated."""
        if self.correlation is None:
            return None
        pairs = self.correlation.tidy().select("x", "y", "estimate").fill_nan(None).drop_nulls()
        return pairs.sort(-pl.col("estimate").abs(), maintain_order=True).head(10)

    @cached_property
    def pca(self) -> PCAFit | None:
        """Of the scaled columns, with means in place of missing values."""
        return self._attempt("components", lambda: pca(self.table, self.measures, missing="mean"))

    @cached_property
    def _sample(self) -> Table:
        if self.table.height <= MOST_CLUSTERED_ROWS:
            return self.table
        rows = np.random.default_rng(self.seed).choice(
            self.table.height, MOST_CLUSTERED_ROWS, False
        )
        return self.table.take(np.sort(rows), resampled=False)

    @cached_property
    def k_choice(self) -> KChoice | None:
        ks = range(1, max(2, min(_MOST_CLUSTERS, self._sample.height // 3)) + 1)
        return self._attempt(
            "clusters",
            lambda: choose_k(
                self._sample, ks=ks, columns=self.measures, scale=True, seed=self.seed
            ),
        )

    @cached_property
    def clusters(self) -> KMeansFit | None:
        """k-means on the scaled columns, at the k with the widest silhouettes."""
        if self.k_choice is None or self.k_choice.best_k is None:
            return None
        k = self.k_choice.best_k
        return kmeans(self._sample, k, columns=self.measures, scale=True, seed=self.seed)

    @property
    def findings(self) -> list[str]:
        """What stands out, in plain words."""
        sentences = [self._gaps_sentence(), self._pair_sentence(), self._axes_sentence()]
        sentences.append(self._clusters_sentence())
        if len(self.measures) < 2:
            sentences.append("Correlations, components and clusters need two columns of numbers.")
        if self._unusable:
            reasons = listing(f"{name} ({why})" for name, why in self._unusable.items())
            sentences.append(f"Left out of these analyses: {reasons}.")
        sentences += [f"There are no {what}. {why}" for what, why in self._failures.items()]
        return list(filter(None, sentences))

    def _gaps_sentence(self) -> str:
        names, patterns, counts = self.missing_patterns
        if not names:
            return "No value is missing."
        rows = int(counts[patterns.any(axis=1)].sum())
        share = rows / self.table.height
        return (
            f"Values are missing from {counted(rows, 'row')} ({share:.1%}), in {listing(names, 5)}."
        )

    def _pair_sentence(self) -> str | None:
        if self.strongest is None or self.strongest.is_empty():
            return None
        x, y, value = self.strongest.row(0)
        cut = len(self.measures) > MOST_CORRELATED_COLUMNS
        among = f" among the first {MOST_CORRELATED_COLUMNS} columns" if cut else ""
        return f"The strongest correlation{among} is {value:.2f}, between {x} and {y}."

    def _axes_sentence(self) -> str | None:
        if self.pca is None:
            return None
        totals = self.pca.eigenvalues["cumulative"].to_numpy()
        needed = int(np.searchsorted(totals, 90)) + 1
        return (
            f"The first principal component holds {totals[0]:.0f}% of the variance of "
            f"{len(self.measures):,} scaled columns, and it takes {needed:,} to reach 90%."
        )

    def _clusters_sentence(self) -> str | None:
        if self.clusters is None or self.k_choice is None:
            return None
        width = float(np.nanmax(self.k_choice.table["silhouette"].to_numpy()))
        verdict = next((word for least, word in _STRUCTURE if width > least), "hardly separated")
        rows = "" if self._sample is self.table else f" in a sample of {self._sample.height:,} rows"
        dropped = f" {self.clusters.dropped}." if self.clusters.dropped else ""
        return (
            f"k-means suggests {len(self.clusters.centers)} clusters{rows}, which are {verdict} "
            f"(mean silhouette {width:.2f}).{dropped}"
        )

    def tables(self) -> dict[str, pl.DataFrame]:
        tables = {
            "skim": self.skim,
            "correlations": self.strongest,
            "components": None if self.pca is None else self.pca.eigenvalues,
            "clusters": None if self.clusters is None else self.clusters.tidy(),
        }
        return {name: table for name, table in tables.items() if table is not None}

    @property
    def size(self) -> str:
        return f"{counted(self.table.height, 'row')} and {counted(len(self.table.names), 'column')}"

    def column_tables(self) -> list[pl.DataFrame]:
        """The skim in two narrower parts: the numbers, and the other columns."""
        is_number = pl.col("type") == "number"
        quantiles = ("min", "q25", "median", "q75", "max")
        parts = (
            self.skim.filter(is_number).select(
                "column", "missing", "mean", "sd", *quantiles, "histogram"
            ),
            self.skim.filter(~is_number).select("column", "type", "missing", "distinct", "top"),
        )
        return [part for part in parts if part.height]

    def summary(self) -> Summary:
        parts = [
            Summary(
                frame_grid(part.head(_PRINTED_ROWS), 3),
                f"... and {part.height - _PRINTED_ROWS:,} more"
                if part.height > _PRINTED_ROWS
                else None,
                "",
            )
            for part in self.column_tables()
        ]
        return Summary(self.size, "", *parts, *self.findings)

    def report(self, path: PathLike) -> None:
        """Write the findings, plots and tables as one HTML file, which loads nothing else.

        Examples:
            >>> bh.explore(bh.dataset("iris")[:, :2]).report("iris.html")
        """
        import_module("betahat.report").write_report(self, path)


def explore(data: Data, seed: int = 0) -> Exploration:
    """Skim a table, and look for gaps, correlations, principal components and clusters in it.

    Returns:
        Those parts, each computed when first used, and in `findings` what stands out.

    Examples:
        >>> bh.explore(bh.dataset("iris")).findings
    """
    table = as_table(data)
    if not table.height or not table.names:
        raise DataError("The table has no rows to explore.")
    return Exploration(table, checked("seed", seed, Seed))
