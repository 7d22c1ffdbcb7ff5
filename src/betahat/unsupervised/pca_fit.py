"""The result of a principal component analysis."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.data.table import Data, Table, as_table
from betahat.formula.design import require_room
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import counted, listing
from betahat.runtime.records import UNSAVED, Range, checked, require
from betahat.runtime.threads import serial_blas
from betahat.streaming.predicting import by_blocks
from betahat.unsupervised.analysis import Analysis, matrix_summary
from betahat.unsupervised.gaps import read_filled
from betahat.unsupervised.projections import Projection, component_names, ratio
from betahat.unsupervised.values import Values

_PRINTED_COMPONENTS = 10


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PCAFit(Analysis):
    """Principal axes. `loadings` has a row per variable and a column per kept component."""

    scaled: bool
    ddof: int
    # Each variable's standard deviation, in its own units.
    deviations: Floats
    # The variance along every axis, kept or not.
    variances: Floats
    loadings: Floats
    # How many of each column's values were filled with its mean; None if such rows are dropped.
    filled: dict[str, int] | None = None
    supplementary: Projection | None = None
    supplementary_levels: Projection | None = None
    supplementary_individuals: Projection | None = field(default=None, metadata=UNSAVED)
    # With the loadings, the scores would give away the rows.
    training_scores: Floats | None = field(default=None, metadata=UNSAVED)

    @property
    def components(self) -> int:
        """How many were kept."""
        return self.loadings.shape[1]

    @property
    def eigenvalues(self) -> pl.DataFrame:
        """A row for every component, kept or not."""
        percent = 100 * self.variances / self.variances.sum()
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
        """The scores of every row of `data`; NaN for an incomplete one, unless means fill it."""
        values, sample = self._read(data)
        return sample.spread(values.times(self.center, self.scale, self.loadings))

    def project(self, data: Data) -> Projection:
        """The coordinates and cos² of those rows of `data` that can be scored."""
        values, sample = self._read(data)
        how = self.center, self.scale
        coord = self.scores if data is None else values.times(*how, self.loadings)
        cos2 = ratio(coord**2, values.mapped(*how, _squared_lengths, 1))
        numbers = (str(sample.table.row_number(row)) for row in sample.rows.tolist())
        return Projection(
            names=sample.labels(self.columns) or tuple(numbers), coord=coord, cos2=cos2
        )

    def reconstruct(self, k: int | None = None, data: Data = None) -> Floats:
        """The analysed rows, or those of `data`, in their own units from the first k components."""
        k = self._first(k)
        scores = self.scores if data is None else self.transform(data)
        with serial_blas:
            rebuilt = scores[:, :k] @ (self.loadings[:, :k].T * self.scale)
        rebuilt += self.center
        return rebuilt

    def covariance(self, k: int | None = None, *, scaled: bool = False) -> Floats:
        """The covariance matrix from the first k components: in the data's units, or `scaled`
        as the columns were analysed, which is the correlation matrix if they were scaled.
        """
        require_room(len(self.names), len(self.names))
        coord = self.variables.coord[:, : self._first(k)]
        coord = coord if checked("scaled", scaled, bool) else coord * self.scale[:, None]
        with serial_blas:
            return coord @ coord.T

    def _first(self, k: int | None) -> int:
        allowed = Annotated[int, Range(at_least=0, at_most=self.components)]
        return self.components if k is None else checked("k", k, allowed)

    def _usable(self, table: Table) -> tuple[Values, Ints | None]:
        if self.filled is None:
            return super()._usable(table)
        return read_filled(self.columns, self.center, table), None

    def tidy(self) -> pl.DataFrame:
        """A row per variable and kept component."""
        table = self.variables.tidy().rename({"name": "term"})
        return table.insert_column(2, pl.Series("loading", self.loadings.ravel("F")))

    def glance(self) -> pl.DataFrame:
        total = self.variances.sum()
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
        unprinted = len(self.variances) - _PRINTED_COMPONENTS
        table = self.eigenvalues.head(_PRINTED_COMPONENTS)
        return Summary(
            f"Principal components of {variables} on {counted(self.nobs, 'row')}",
            self._notes(),
            f"Missing values filled with the mean in: {filled}" if filled else None,
            "",
            frame_grid(table.insert_column(1, table["eigenvalue"].sqrt().alias("std_dev"))),
            f"... and {counted(unprinted, 'more component')}" if unprinted > 0 else None,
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
        require((self.variances >= 0).all() and 0 < self.variances.sum() < np.inf, "variances")
        require(self.deviations.shape == self.center.shape and self.ddof in (0, 1), "scaling")
        for extra in (self.supplementary, self.supplementary_levels):
            require(extra is None or extra.coord.shape[1] == self.components, "supplement")


def _squared_lengths(rows: Floats, out: Floats) -> None:
    np.einsum("ij,ij->i", rows, rows, out=out[:, 0])
