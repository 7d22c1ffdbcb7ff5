"""Variables, rows and levels on principal axes, with FactoMineR's measures (Lê, Josse and Husson
2008)."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from betahat.core.analysis import matrix_summary
from betahat.core.display import Summary
from betahat.core.result import Result
from betahat.data.factor import Factor
from betahat.runtime.arrays import Floats
from betahat.runtime.records import Record, require

_MEASURES = ("coord", "cor", "cos2", "contrib", "v_test")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Projection(Result, Record, tag="pca.projection"):
    """Each array has a row per name and a column per component, or is None if it does not apply."""

    names: tuple[str, ...]
    coord: Floats
    # The share of a point's squared distance from the origin that lies along the axis.
    cos2: Floats
    # The percentage of the axis's variance that the point supplies.
    contrib: Floats | None = None
    # A variable's correlation with the scores.
    cor: Floats | None = None
    # How many standard errors a level's mean score lies from zero.
    v_test: Floats | None = None

    _documented = "names coord cos2 contrib cor v_test"

    def _measures(self) -> dict[str, Floats]:
        return {name: array for name in _MEASURES if (array := getattr(self, name)) is not None}

    def tidy(self) -> pl.DataFrame:
        """A row per point and component."""
        count, components = self.coord.shape
        return pl.DataFrame(
            {
                "name": pl.Series(self.names, dtype=pl.String)[
                    np.tile(np.arange(count), components)
                ],
                "component": np.arange(1, components + 1).repeat(count),
                **{name: array.ravel("F") for name, array in self._measures().items()},
            }
        )

    def summary(self) -> Summary:
        axes = component_names(self.coord.shape[1])
        measures = self._measures().items()
        return Summary(*(matrix_summary(f"{name}:", self.names, axes, a) for name, a in measures))

    def check(self) -> None:
        shape = (len(self.names), self.coord.shape[-1])
        require(all(array.shape == shape for array in self._measures().values()), "projection")


def component_names(count: int) -> list[str]:
    return [f"PC{number}" for number in range(1, count + 1)]


def ratio(top: Floats, bottom: Floats) -> Floats:
    """A quotient that is NaN where there is nothing to take a share of."""
    return top / np.where(bottom > 0, bottom, np.nan)


def project_variables(
    columns: dict[str, Floats], scores: Floats, scaled: bool, ddof: int
) -> Projection:
    """Columns that took no part, each on the rows where it is observed."""
    cor, deviations = np.full((len(columns), scores.shape[1]), np.nan), np.ones(len(columns))
    for position, column in enumerate(columns.values()):
        seen = ~np.isnan(column)
        if seen.sum() > 1 and (unit := np.ptp(column[seen])) > 0:
            own = (column[seen] - column[seen].mean()) / unit
            theirs = scores[seen] - scores[seen].mean(0)
            length = np.linalg.norm(own)
            cor[position] = ratio(own @ theirs, length * np.linalg.norm(theirs, axis=0))
            deviations[position] = 1 if scaled else unit * length / np.sqrt(len(own) - ddof)
    return Projection(names=tuple(columns), coord=cor * deviations[:, None], cos2=cor**2, cor=cor)


def project_levels(
    factors: dict[str, Factor], standardized: Floats, loadings: Floats, squares: Floats
) -> Projection:
    """The mean row of each level. `squares` is the sum of the squared scores on each axis."""
    names = tuple(name + level for name, factor in factors.items() for level in factor.names)
    sizes = np.concatenate([factor.counts for factor in factors.values()])[:, None]
    sums = [
        np.concatenate([np.bincount(factor.codes + 1, column)[1:] for factor in factors.values()])
        for column in standardized
    ]
    means, count = np.transpose(sums) / sizes, len(standardized[0])
    coord = means @ loadings
    errors = np.sqrt(squares / count / sizes * (count - sizes) / (count - 1))
    cos2 = ratio(coord**2, np.square(means).sum(axis=1, keepdims=True))
    return Projection(names=names, coord=coord, cos2=cos2, v_test=ratio(coord, errors))
