"""What forward and best subset selection share: a least-squares model of each size, and the
criteria that compare sizes (Miller 2002, "Subset selection in regression")."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Fit
from betahat.core.prediction import PredictionType, typed_predict
from betahat.data.table import Data
from betahat.formula.blueprint import terms_of
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import OptionError
from betahat.runtime.records import Range, checked

Criterion: TypeAlias = Literal["bic", "cp", "adj_r_squared"]
Size: TypeAlias = Annotated[int, Range(at_least=0)] | None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class FitBySize(Fit):
    """A model's size counts its columns beside the intercept. The default is `best_size`."""

    # For every size, from zero.
    rss: Floats
    # The residual variance with every column in. Mallows' Cp is NaN without it.
    full_variance: float = np.nan

    has_linear_predictor = True
    predict_options = ("size",)
    _documented = "best_size steps coef coef_at selected_terms"
    _plots = "`coefficients`"

    @property
    def best_size(self) -> int:
        raise NotImplementedError

    @property
    def steps(self) -> pl.DataFrame:
        raise NotImplementedError

    def _of_size(self, size: int) -> tuple[Ints, Floats]:
        """Its columns, the intercept among them, and their coefficients."""
        raise NotImplementedError

    @np.errstate(divide="ignore", invalid="ignore")
    def criteria(self) -> dict[str, Floats]:
        """For every size from zero, as leaps defines them. Its BIC is measured from size zero."""
        counts = np.arange(len(self.rss)) + self.blueprint.intercept
        unexplained, rows = self.rss / self.rss[0], self.nobs
        return {
            "adj_r_squared": 1 - unexplained * (rows - counts[0]) / (rows - counts),
            "cp": self.rss / self.full_variance + 2 * counts - rows,
            "bic": rows * np.log(unexplained) + counts * np.log(rows),
        }

    @property
    def coef(self) -> dict[str, float]:
        return self.coef_at(None)

    def coef_at(self, size: Size) -> dict[str, float]:
        """The least-squares coefficients of the columns that are in, by name.

        Args:
            size: The number of columns beside the intercept.

        Examples:
            >>> bh.best_subset("medv ~ .", bh.dataset("Boston")).coef_at(3)
        """
        columns, values = self._model(size)
        return dict(zip(self._names(columns), values.tolist(), strict=True))

    @property
    def selected_terms(self) -> tuple[str, ...]:
        """The labels of the formula's terms that have a column in the best model."""
        return terms_of(self.blueprint, self._model(None)[0])

    def tidy(self, size: Size = None) -> pl.DataFrame:
        """A table of `term, estimate`.

        Args:
            size: The number of columns beside the intercept; by default `best_size`.

        Examples:
            >>> bh.best_subset("medv ~ .", bh.dataset("Boston")).tidy(3)
        """
        columns, values = self._model(size)
        return pl.DataFrame({"term": self._names(columns), "estimate": values})

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | {"steps": self.steps}

    def summary(self) -> Summary:
        return Summary(self.brief(), "", "Coefficients:", frame_grid(self.tidy()))

    def _names(self, columns: Ints) -> pl.Series:
        names = self.blueprint.layout.names
        return pl.Series([names[column] for column in columns.tolist()], dtype=pl.String)

    def _model(self, size: Size) -> tuple[Ints, Floats]:
        size = self.best_size if size is None else int(checked("size", size, Size))
        if size >= len(self.rss):
            raise OptionError(f"size must be at most {len(self.rss) - 1:,}, the largest fitted.")
        return self._of_size(size)

    @typed_predict
    def predict(
        self,
        /,
        data: Data = None,
        type: PredictionType | None = None,
        *,
        size: Size = None,
        **options: Any,
    ) -> Any:
        """One prediction for each row, missing where the row cannot be predicted.

        Args:
            size: The number of columns beside the intercept; by default `best_size`.

        Examples:
            >>> bh.best_subset("medv ~ .", bh.dataset("Boston")).predict(size=3)
        """
        return super().predict(data, type, size=size, **options)

    def _predict(self, frame: Frame, size: Size = None) -> Floats:
        coefficients, (columns, values) = np.zeros(frame.design.width), self._model(size)
        coefficients[columns] = values
        return frame.with_offset(frame.design.times(coefficients))
