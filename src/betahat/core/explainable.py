"""The methods by which any fit reaches `betahat.explain`: by name, as that is a later layer."""

import importlib
from collections.abc import Sequence
from typing import Any, ClassVar

import polars as pl

from betahat.data.table import Data, Table
from betahat.runtime.arrays import Floats


class Explainable:
    # Whether its link is coefficients times the formula's terms and parts, plus any offset.
    has_linear_predictor: ClassVar[bool] = False

    def importance(
        self,
        data: Data = None,
        *,
        metric: str | None = None,
        seed: int = 0,
        most_terms: int | None = None,
    ) -> pl.DataFrame:
        """How much worse the model predicts when a column is shuffled.

        Args:
            data: The rows to measure on. By default the model is fitted again, with folds of its
                training rows held out.
            metric: The name of a score; by default mean squared error or log loss.
            most_terms: Shuffle only so many columns, those that go most with the predictions.

        Returns:
            A table of `term, importance`, largest first.

        Examples:
            >>> bh.lm("medv ~ .", bh.dataset("Boston")).importance(metric="mae")
        """
        module = importlib.import_module("betahat.explain.importance")
        return module.importance(self, data, metric=metric, seed=seed, most_terms=most_terms)

    def partial_dependence(
        self,
        column: str | Sequence[str],
        data: Data = None,
        *,
        values: Sequence[Any] | None = None,
        points: int | None = None,
        individual: bool = False,
    ) -> pl.DataFrame:
        """The mean prediction when every row is given each value of a column.

        Args:
            column: A column's name, or a list of two. Every term that reads it follows.
            values: The values to try; for two columns, a list (or None) for each. By default a
                factor's levels, or a number's quantiles.
            points: The number of those quantiles.
            individual: Give each row's own curve, after a column `row`, in place of their mean.

        Returns:
            A table of the values, with `prediction` or, for three or more classes, `prob_<class>`.

        Examples:
            >>> bh.lm("medv ~ rm * lstat", bh.dataset("Boston")).partial_dependence("rm", points=5)
        """
        module = importlib.import_module("betahat.explain.dependence")
        options = {"values": values, "points": points, "individual": individual}
        return module.partial_dependence(self, column, data, **options)

    def shapley_values(self, table: Table, background: Any) -> tuple[Floats, Floats] | None:
        """A faster way than sampling, if it has one; see `explain.background.Attribution`."""
        if not self.has_linear_predictor:
            return None
        module = importlib.import_module("betahat.explain.additive")
        return module.linear_shapley(self, table, background)
