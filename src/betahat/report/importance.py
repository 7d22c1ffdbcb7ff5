"""A fit's held-out importance, measured once for both the findings and the plot."""

from dataclasses import dataclass
from typing import Self

import polars as pl
from matplotlib.axes import Axes

from betahat.core.fit import Fit
from betahat.explain.importance import loss_name
from betahat.plots import marks
from betahat.plots.fits import importance_bars
from betahat.plots.registry import plot

_MOST_SHUFFLED = 100
# Of the largest importance.
_NEGLIGIBLE = 0.05


@dataclass(frozen=True, eq=False)
class Importance:
    # `term` and `importance`, largest first.
    table: pl.DataFrame
    loss: str

    @classmethod
    def of(cls, fit: Fit, metric: str) -> Self:
        table = pl.DataFrame(schema={"term": pl.String, "importance": pl.Float64})
        if fit.blueprint.columns:
            table = fit.importance(metric=metric, most_terms=_MOST_SHUFFLED)
        # An offset's effect is given, not learned.
        given = {column for offset in fit.blueprint.offsets for column in offset.columns}
        given -= {column for variable in fit.blueprint.variables for column in variable.columns}
        return cls(table.filter(~pl.col("term").is_in(list(given))), loss_name(fit, metric))

    @property
    def notable_terms(self) -> list[str]:
        size = pl.col("importance")
        return self.table.filter(size > 0, size > _NEGLIGIBLE * size.max())["term"].to_list()


@plot("importance", Importance, when=lambda result: result.table.height)
def importance(result: Importance, ax: Axes) -> None:
    measure = f"Rise in {result.loss} when it is shuffled"
    importance_bars(ax, result.table, marks.MOST_BARS, measure, "On held-out rows")
