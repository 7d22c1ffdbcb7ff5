"""A fitted forest: what its out-of-bag rows say, and its prediction intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.numbers import format_number
from betahat.core.prediction import PredictionType, most_probable, takes_new_levels, typed_predict
from betahat.data.factor import MISSING, Column, Factor, level_names
from betahat.data.table import Data
from betahat.explain.importance import ranked_terms
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import DataError, OptionError, counted
from betahat.runtime.records import UNSAVED, OpenShare, Share, checked, require
from betahat.trees import importance, out_of_bag
from betahat.trees.bagging import Sampler
from betahat.trees.fit import TreesFit
from betahat.trees.intervals import ErrorModel, fit_error_model, leaf_quantiles
from betahat.trees.new_levels import Unseen, at_each_level
from betahat.trees.routing import sum_trees

_HISTORY_POINTS = 100
_PRINTED_CLASSES = 12
# The quantiles that stand for a distribution in a mixture.
_DRAWS = 100


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ForestFit(TreesFit, tag="forest.fit"):
    """What `forest` gives.

    Examples:
        >>> bh.forest("Species ~ .", bh.dataset("iris"), trees=50).oob_confusion
    """

    mtry: int
    # The mean squared error, or the share misclassified, of the rows that were ever out of bag;
    # and the same for the best constant.
    oob_error: float
    null_error: float
    # Those rows by true class and predicted class.
    oob_counts: Ints
    # Of a numeric response, in a saved file; otherwise it is fitted when it is first needed.
    error_model: ErrorModel | None = None
    # In its place, files of version 1 have quantiles of the response. Each leaf's code picks the
    # one nearest to a random row of the leaf.
    quantiles: Floats = field(default_factory=lambda: np.zeros(0))
    held_out: Floats | None = field(default=None, metadata=UNSAVED)
    in_bag: Array | None = field(default=None, metadata=UNSAVED)
    sampler: Sampler | None = field(default=None, metadata=UNSAVED)

    _documented = (
        "mtry oob_error predict_quantiles oob_predictions oob_probabilities oob_confusion samples "
        "history"
    )
    _plots = "`error` as trees are added"

    def from_totals(self, totals: Floats, offset: Floats | None) -> Floats:
        means, votes = super().from_totals(totals, offset), getattr(self.spec, "smoothing", 0)
        if self.classes is None or not votes:
            return means
        rows = self.oob_counts.sum(axis=1) + 1
        return means + votes / (self.n_trees + votes) * (rows / rows.sum() - means)

    @typed_predict
    def predict(
        self,
        /,
        data: Data = None,
        type: PredictionType | None = None,
        *,
        interval: Literal["prediction"] | None = None,
        level: float = 0.95,
        **options: Any,
    ) -> Any:
        """One prediction for each row. For training rows, use `oob_predictions` instead.

        Args:
            interval: "prediction" for an interval that holds a new response.

        Examples:
            >>> bh.forest("medv ~ .", bh.dataset("Boston"), trees=50).predict(interval="prediction")
        """
        if checked("interval", interval, Literal["prediction"] | None) is None:
            return super().predict(data, type, **options)
        self._prediction_type(type)
        self._refuse_options(options)
        tail = (1 - checked("level", level, OpenShare)) / 2
        lines = self._means_and_quantiles(data, [tail, 1 - tail])
        return pl.DataFrame(dict(zip(("fit", "lower", "upper"), lines, strict=True)))

    @takes_new_levels
    def predict_quantiles(
        self, data: Data = None, probabilities: Sequence[float] = (0.1, 0.5, 0.9)
    ) -> pl.DataFrame:
        """A table of the response's quantiles given each row.

        Args:
            probabilities: One for each column of the table.

        Examples:
            >>> bh.forest("medv ~ .", bh.dataset("Boston"), trees=50).predict_quantiles()
        """
        wanted = checked("probabilities", probabilities, Sequence[Share])
        _, *lines = self._means_and_quantiles(data, wanted)
        return pl.DataFrame(dict(zip(map(str, wanted), lines, strict=True)))

    def _means_and_quantiles(self, data: Data, probabilities: Sequence[float]) -> Floats:
        if self.classes is not None:
            raise OptionError("Intervals and quantiles need a numeric response. Use type='prob'.")
        frame, wanted = self.frame_for(self.table_or_training(data)), np.array(probabilities)
        means, columns = self._predict(frame), self.feature_columns(frame)
        if len(self.quantiles):
            found = leaf_quantiles(self.ensemble, self.quantiles, columns, frame.height, wanted)
        elif self._errors is None:
            raise DataError("No row was ever out of bag, so the forest's errors are not known.")
        else:
            found = self._errors.quantiles(columns, means, wanted)
            if unseen := self.levels_to_average(frame):
                found = self._with_any_level(found, columns, unseen, wanted)
        return frame.spread(np.column_stack([means, found])).T

    def _with_any_level(
        self, found: Floats, columns: list[Column], unseen: dict[int, Unseen], wanted: Floats
    ) -> Floats:
        """A new level may be like any old one, so its quantiles are those of their mixture."""
        errors = self._errors
        assert errors is not None

        def draws(columns: Sequence[Column], height: int) -> Floats:
            means = sum_trees(self.ensemble, columns, height)[:, 0] / self.n_trees
            return errors.quantiles(columns, means, (np.arange(_DRAWS) + 0.5) / _DRAWS)

        for rows, said, shares in at_each_level(draws, columns, unseen, self.n_trees, _DRAWS):
            pooled, weights = said.reshape(len(rows), -1), shares.repeat(_DRAWS)
            found[rows] = np.quantile(pooled, wanted, 1, weights=weights, method="inverted_cdf").T
        return found

    @cached_property
    def _errors(self) -> ErrorModel | None:
        if self.held_out is None or self.classes is not None:
            return self.error_model
        frame, seed = self.training_frame(), getattr(self.spec, "seed", 0)
        return fit_error_model(self.training_columns(), frame.y, self.held_out, frame.weights, seed)

    def for_saving(self) -> Self:
        return replace(super().for_saving(), error_model=self._errors)

    @property
    def oob_predictions(self) -> Array:
        """For each row of the table, the mean or the class by the trees that did not draw it."""
        held_out, frame = self._unsaved(self.held_out), self.training_frame()
        if self.classes is None:
            return frame.spread(held_out).copy()
        return Factor(frame.spread(most_probable(held_out), MISSING), self.classes).labels()

    @property
    def oob_probabilities(self) -> pl.DataFrame:
        """The same, with a column per class."""
        shares = self.training_frame().spread(self._unsaved(self.held_out))
        return pl.DataFrame(dict(zip(self._class_names(), shares.T, strict=True)), nan_to_null=True)

    @property
    def oob_confusion(self) -> pl.DataFrame:
        """A row per true class: a count for each predicted class, and `class_error`."""
        names, counts = self._class_names(), self.oob_counts
        totals = np.where(counts.any(axis=1), counts.sum(axis=1), np.nan)
        truth, error = (_unused(name, names) for name in ("truth", "class_error"))
        by_class = dict(zip(names, counts.T, strict=True))
        columns = {truth: names, **by_class, error: 1 - counts.diagonal() / totals}
        return pl.DataFrame(columns, nan_to_null=True)

    @property
    def samples(self) -> Ints:
        """An array row per tree, with the positions in the table of the rows that it drew.

        Pass it as `samples=` to grow another forest on the same rows.
        """
        if (given := getattr(self.spec, "samples", None)) is not None:
            return np.array(given) if len(set(map(len, given))) == 1 else given
        sampler, rows = self._unsaved(self.sampler), self.training_frame().rows
        return np.array([rows.repeat(sampler.counts(t, t + 1)[0]) for t in range(self.n_trees)])

    @cached_property
    def history(self) -> pl.DataFrame:
        """`trees, oob_error`: the error as the forest grows, at up to 100 sizes."""
        in_bag, frame = self._unsaved(self.in_bag), self.training_frame()
        columns, height = self.training_columns(), frame.height
        sizes = np.unique(np.linspace(1, self.n_trees, _HISTORY_POINTS).round().astype(np.int64))
        totals, out_of_bag_counts, errors = np.zeros((height, 1)), np.zeros(height), []
        for first, stop in pairwise([0, *sizes]):
            some, drawn = self.ensemble.trees(first, stop), in_bag[first:stop]
            totals = totals + sum_trees(some, columns, height, skipped=drawn)
            out_of_bag_counts += out_of_bag.out_of_bag_counts(drawn, height)
            means = out_of_bag.as_means(totals, out_of_bag_counts, len(self.classes or ()))
            errors.append(out_of_bag.scores(means, frame.y, frame.weights).error)
        return pl.DataFrame({"trees": sizes, "oob_error": errors})

    def _permutation_importance(self, data: Data, metric: str | None, seed: int) -> pl.DataFrame:
        """Out-of-bag rows share groups and times with the others, so they do not stand for new."""
        if data is None and metric is None and self.in_bag is not None:
            table = self.training_frame().table
            if table.groups is None and table.time is None:
                return ranked_terms(self._terms, importance.out_of_bag(self, self.in_bag, seed))
        return super()._permutation_importance(data, metric, seed)

    def glance(self) -> pl.DataFrame:
        row = {"nobs": self.nobs, "trees": self.n_trees, "mtry": self.mtry}
        explained = {} if self.classes else {"oob_r_squared": self._explained}
        return pl.DataFrame({**row, "oob_error": self.oob_error, **explained})

    @property
    def _explained(self) -> float:
        return 1 - self.oob_error / self.null_error if self.null_error else np.nan

    def brief(self) -> Summary:
        kind = "Bagging" if self.mtry == len(self.features) else "Random forest"
        parts: list[Any] = [
            f"{kind}: {counted(self.n_trees, 'tree')} on {counted(self.nobs, 'row')}, trying "
            f"{self.mtry:,} of {counted(len(self.features), 'predictor')} at each split"
        ]
        if np.isnan(self.oob_error):
            parts.append("No row was ever out of bag, so there is no estimate of the error.")
        elif self.classes is None:
            parts.append(f"Out-of-bag mean squared error: {format_number(self.oob_error)}")
            parts.append(f"Variance explained: {self._explained:.2%}" if self.null_error else None)
        else:
            parts.append(f"Out-of-bag error: {self.oob_error:.2%}")
            if len(self.classes) <= _PRINTED_CLASSES:
                parts += ["", "Out-of-bag confusion:", frame_grid(self.oob_confusion)]
        return Summary(self.heading(), *parts)

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | ({"oob_confusion": self.oob_confusion} if self.classes else {})

    def _class_names(self) -> tuple[str, ...]:
        if self.classes is None:
            raise OptionError("This forest predicts numbers, not classes.")
        return level_names(self.classes)

    def _unsaved(self, value: Any) -> Any:
        if value is None:
            raise DataError(
                "A saved forest keeps nothing about single training rows. Fit it again to get this."
            )
        return value

    def check(self) -> None:
        classes = len(self.classes or ())
        self._check_trees(classes)
        require(self.oob_counts.shape == (classes, classes) and self.quantiles.ndim == 1, "forest")
        codes = len(self.quantiles) or np.inf
        require(classes or self.ensemble.greatest_leaf_code() < codes, "quantiles")
        if self.error_model is not None:
            levels = [len(feature.levels) * feature.nominal for feature in self.features]
            self.error_model.sizes.check_against(np.array([*levels, 0], dtype=np.int64), 0)


def _unused(name: str, taken: Sequence[str]) -> str:
    return _unused(f".{name}", taken) if name in taken else name
