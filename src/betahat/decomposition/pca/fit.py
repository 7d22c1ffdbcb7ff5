"""The result of a principal component analysis."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import polars as pl

from betahat.core.analysis import Analysis, Sample, matrix_summary, rest_note
from betahat.core.display import Summary, frame_grid
from betahat.data.table import Data, Table, as_table, borrowed_table
from betahat.decomposition.pca.completion import expected_values, numbers_with_gaps, with_filled
from betahat.decomposition.pca.projections import Projection, component_names, ratio
from betahat.numerics.columns import NumericColumns
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import counted, listing
from betahat.runtime.limits import require_room
from betahat.runtime.records import UNSAVED, Range, checked, require
from betahat.runtime.threads import serial_blas
from betahat.streaming.predicting import by_blocks

_PRINTED_COMPONENTS = 10


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PCAFit(Analysis, tag="pca"):
    """Principal axes. `loadings` has a row per variable and a column per kept component."""

    scaled: bool
    ddof: int
    # Each variable's standard deviation, in its own units.
    deviations: Floats
    # The variance along each axis, kept or not, and along all those that were never found.
    variances: Floats
    unlisted_variance: float = 0.0
    loadings: Floats
    # How many of each column's values were filled with its mean; None if such rows are dropped.
    filled: dict[str, int] | None = None
    # Whether they are filled from the components instead.
    completes: bool = False
    supplementary: Projection | None = None
    supplementary_levels: Projection | None = None
    supplementary_individuals: Projection | None = field(default=None, metadata=UNSAVED)
    # With the loadings, the scores would give away the rows.
    training_scores: Floats | None = field(default=None, metadata=UNSAVED)
    # Each analysed row's squared distance from the centre.
    row_squares: Floats | None = field(default=None, metadata=UNSAVED)

    _documented = (
        "loadings loading_table components total_variance eigenvalues scores variables individuals "
        "supplementary supplementary_levels supplementary_individuals transform project "
        "reconstruct covariance complete"
    )
    _plots = (
        "`scree`, `cumulative`, `variables`, `contributions`, `individuals`, `biplot`, `loadings`"
    )

    @property
    def components(self) -> int:
        """How many were kept."""
        return self.loadings.shape[1]

    @property
    def loading_table(self) -> pl.DataFrame:
        """`loadings` with their names: `term`, `PC1`, `PC2` and so on."""
        loadings = dict(zip(component_names(self.components), self.loadings.T, strict=True))
        return pl.DataFrame({"term": self.names, **loadings})

    @property
    def total_variance(self) -> float:
        return float(self.variances.sum() + self.unlisted_variance)

    @property
    def eigenvalues(self) -> pl.DataFrame:
        """A row for every component, kept or not, unless a few were asked of a large table."""
        percent = 100 * self.variances / self.total_variance
        return pl.DataFrame(
            {
                "component": np.arange(1, len(percent) + 1),
                "eigenvalue": self.variances,
                "percent": percent,
                "cumulative": np.cumsum(percent),
            }
        )

    @property
    def scores(self) -> Floats:
        """A row for each of `rows`, and a column per kept component."""
        self._sample()
        assert self.training_scores is not None
        return self.training_scores

    @cached_property
    def variables(self) -> Projection:
        coord = self.loadings * np.sqrt(self.variances[: self.components])
        cor = ratio(coord, (self.deviations / self.scale)[:, None])
        contrib = 100 * self.loadings**2
        return Projection(names=self.names, coord=coord, cos2=cor**2, contrib=contrib, cor=cor)

    @cached_property
    def individuals(self) -> Projection:
        rows = self.project(None)
        return replace(rows, contrib=ratio(100 * rows.coord**2, self.squares))

    @property
    def squares(self) -> Floats:
        """The sum of the squared scores on each kept axis."""
        return self.variances[: self.components] * (self.nobs - self.ddof)

    @by_blocks
    def transform(self, data: Data) -> Floats:
        """An array of each row's scores; NaN for an incomplete row that is not filled.

        Args:
            data: A table, or a LazyFrame or Parquet glob to stream.
        """
        if data is None:
            return self._sample().spread(self.scores.copy())
        return self._times(data, self.loadings)[0]

    def project(self, data: Data) -> Projection:
        """The coordinates and cos² of the rows that can be scored.

        Args:
            data: A table with the columns that were analysed.
        """
        if data is None:
            sample, coord, squares = self._sample(), self.scores, self.row_squares
            assert squares is not None
        else:
            table = borrowed_table(data)
            scores, squares = self._times(table, self.loadings)
            kept = np.flatnonzero(np.isfinite(squares))
            sample = Sample(table, kept, self.sample.label_column if self.sample else None)
            coord, squares = scores[kept], squares[kept]
        cos2 = ratio(coord**2, squares[:, None])
        numbers = map(str, sample.table.row_numbers()[sample.rows].tolist())
        return Projection(
            names=sample.labels(self.columns) or tuple(numbers), coord=coord, cos2=cos2
        )

    def reconstruct(self, k: int | None = None, data: Data = None) -> Floats:
        """An array of the rows in their own units, as the first components give them.

        Args:
            k: The number of components; by default all that were kept.

        Examples:
            >>> bh.pca(bh.dataset("USArrests")).reconstruct(2)
        """
        k = self._first(k)
        scores = self.scores if data is None else self.transform(data)
        with serial_blas:
            rebuilt = scores[:, :k] @ (self.loadings[:, :k].T * self.scale)
        rebuilt += self.center
        return rebuilt

    def complete(self, data: Data = None) -> Any:
        """`data`, or the analysed table, with its missing numbers estimated from the components."""
        return self._completed(self.table if data is None else as_table(data)).export()

    def _completed(self, table: Table) -> Table:
        values = numbers_with_gaps(self.columns, table)
        with serial_blas:
            return with_filled(table, self.names, values, self.filled_in(values))

    def filled_in(self, values: Floats) -> Floats:
        """A copy of some rows of the variables, without gaps."""
        kept, others = self.variances[: self.components], len(self.names) - self.components
        noise = (self.total_variance - kept.sum()) / others if others else self.variances[-1]
        standard = expected_values((values - self.center) / self.scale, self.loadings, kept, noise)
        return np.where(np.isnan(values), standard * self.scale + self.center, values)

    def analysed(self) -> NumericColumns:
        if not self.completes:
            return super().analysed()
        return self.columns.read(self._completed(self._sample().taken))

    def _times(self, data: Data, matrix: Floats) -> tuple[Floats, Floats]:
        table = self._completed(borrowed_table(data)) if self.completes else data
        return super()._times(table, matrix)

    def covariance(self, k: int | None = None, *, scaled: bool = False) -> Floats:
        """The covariance matrix that the first components give.

        Args:
            k: The number of components; by default all that were kept.
            scaled: Of the columns as they were analysed, which gives correlations if they were
                scaled.

        Examples:
            >>> bh.pca(bh.dataset("USArrests")).covariance(2, scaled=True)
        """
        require_room(len(self.names), len(self.names))
        coord = self.variables.coord[:, : self._first(k)]
        coord = coord if checked("scaled", scaled, bool) else coord * self.scale[:, None]
        with serial_blas:
            return coord @ coord.T

    def _first(self, k: int | None) -> int:
        allowed = Annotated[int, Range(at_least=0, at_most=self.components)]
        return self.components if k is None else checked("k", k, allowed)

    @property
    def _fills(self) -> Floats | None:
        return None if self.filled is None else self.center

    def tidy(self) -> pl.DataFrame:
        """A row per variable and kept component."""
        table = self.variables.tidy().rename({"name": "term"})
        return table.insert_column(2, pl.Series("loading", self.loadings.ravel("F")))

    def glance(self) -> pl.DataFrame:
        total = self.total_variance
        return pl.DataFrame(
            {
                "nobs": self.nobs,
                "variables": len(self.names),
                "components": self.components,
                "total_variance": total,
                "percent": 100 * self.variances[: self.components].sum() / total,
            }
        )

    def augment(self, data: Data = None) -> Any:
        """Every row of `data`, or of the analysed table, with its scores as PC1, PC2, ..."""
        if data is None and self.supplementary_individuals is None:
            table, scores = self.table, self._sample().spread(self.scores)
        else:
            table = self.table if data is None else as_table(data)
            scores = self.transform(table)
        return table.export(dict(zip(component_names(self.components), scores.T, strict=True)))

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"eigenvalues": self.eigenvalues, **super().tables()}

    def brief(self) -> Summary:
        variables = counted(len(self.names), "scaled variable" if self.scaled else "variable")
        filled = listing(f"{name} ({count:,})" for name, count in (self.filled or {}).items())
        how = "from the components" if self.completes else "with the mean"
        table = self.eigenvalues.head(_PRINTED_COMPONENTS)
        return Summary(
            f"Principal components of {variables} on {counted(self.nobs, 'row')}",
            self._notes(),
            f"Missing values filled {how} in: {filled}" if filled else None,
            "",
            frame_grid(table.insert_column(1, table["eigenvalue"].sqrt().alias("std_dev"))),
            rest_note(len(self.variances), _PRINTED_COMPONENTS, "component"),
            "The other components were not computed." if self.unlisted_variance else None,
            self._matrix("Loadings:", self.names, self.loadings),
        )

    def summary(self) -> Summary:
        variables = self.variables
        assert variables.cor is not None and variables.contrib is not None
        extras = {
            "Supplementary variables:": self.supplementary,
            "Supplementary levels:": self.supplementary_levels,
            "Supplementary rows:": self.supplementary_individuals,
        }
        return Summary(
            self.brief(),
            self._matrix("Correlations with the components:", self.names, variables.cor),
            self._matrix("Contributions (%):", self.names, variables.contrib),
            *(self._matrix(title, p.names, p.coord) for title, p in extras.items() if p),
        )

    def _matrix(self, title: str, names: tuple[str, ...], matrix: Floats) -> Summary:
        return matrix_summary(title, names, component_names(self.components), matrix)

    def check(self) -> None:
        super().check()
        require(self.loadings.ndim == 2 and len(self.loadings) == len(self.names), "loadings")
        require(self.variances.ndim == 1 and 1 <= self.components <= len(self.variances), "axes")
        require((self.variances >= 0).all() and self.unlisted_variance >= 0, "variances")
        require(0 < self.total_variance < np.inf, "variances")
        require(self.deviations.shape == self.center.shape and self.ddof in (0, 1), "scaling")
        for extra in (self.supplementary, self.supplementary_levels):
            require(extra is None or extra.coord.shape[1] == self.components, "supplement")
