"""What the fits of a tree, a forest and boosting have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Fit
from betahat.core.marginals import reference_rows
from betahat.data.factor import Column, level_names
from betahat.data.table import Data, Table
from betahat.explain.background import Attribution, Background
from betahat.explain.dependence import partial_dependence
from betahat.explain.importance import permutation_importance, ranked_terms
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import OptionError, counted, listing, warn
from betahat.runtime.records import UNSAVED, Count, Range, Seed, checked, require
from betahat.trees import rules
from betahat.trees.dependence import means_through_trees
from betahat.trees.features import Feature, describe_features, feature_columns, feature_variables
from betahat.trees.importance import shuffled_terms
from betahat.trees.level_means import (
    LevelMeans,
    encode,
    feature_levels,
    source_columns,
    unseen_features,
)
from betahat.trees.new_levels import Unseen, averaged
from betahat.trees.nodes import Ensemble, as_prediction
from betahat.trees.routing import leaves_of, sum_trees
from betahat.trees.shap import leaf_covers, tree_shapley

ImportanceMethod: TypeAlias = Literal["permutation", "gain"]

_PRINTED_TERMS = 20


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TreesFit(Fit):
    """It predicts the mean of its trees, unless a subclass says otherwise."""

    ensemble: Ensemble
    # The fall in impurity, or in loss, from the splits on each feature.
    gains: Floats
    # What stands for the factors that have many levels, and the training rows' features if any do.
    level_means: tuple[LevelMeans, ...] = ()
    cross_fitted: list[Column] | None = field(default=None, metadata=UNSAVED)
    # `covers`, in a saved file. Those of version 1 do not have them.
    saved_covers: Array | None = None

    _documented = "n_trees nodes"
    _plots = "`importance`, one `tree`"

    @cached_property
    def features(self) -> list[Feature]:
        features = describe_features(self.blueprint)
        for means in reversed(self.level_means):
            factor, at = features[means.position], means.position
            numbers = [factor._replace(nominal=False, by_level=line) for line in means.values]
            features[at + means.keeps_factor : at + 1] = numbers
        return features

    @cached_property
    def feature_variables(self) -> Ints:
        """Each feature's position among the blueprint's variables."""
        return self._column_variables[source_columns(self.level_means, len(self._column_variables))]

    @cached_property
    def _column_variables(self) -> Ints:
        return feature_variables(self.blueprint)

    def _unseen(self, frame: Frame) -> dict[int, Unseen]:
        variables, first_column = self.blueprint.variables, self._column_variables.searchsorted
        return {
            int(first_column(at)): Unseen(rows, variables[at].shares)
            for at, rows in frame.unseen.items()
        }

    def feature_columns(self, frame: Frame) -> list[Column]:
        return encode(self.level_means, feature_columns(frame), self._unseen(frame))

    def training_columns(self) -> list[Column]:
        """The features as the trees were grown on them."""
        return self.cross_fitted or self.feature_columns(self.training_frame())

    def levels_to_average(self, frame: Frame) -> dict[int, Unseen]:
        """By feature, the rows whose level is new to splits that need one."""
        if not frame.unseen:
            return {}
        return unseen_features(self.level_means, len(self._column_variables), self._unseen(frame))

    @property
    def n_trees(self) -> int:
        return len(self.ensemble)

    @property
    def outputs(self) -> int:
        """The columns of the trees' totals."""
        return self.ensemble.shares.shape[1] or 1

    def _predict(self, frame: Frame) -> Floats:
        return self.from_totals(self._totals(self.ensemble, frame), frame.offset)

    def _totals(self, trees: Ensemble, frame: Frame) -> Floats:
        columns, unseen = self.feature_columns(frame), self.levels_to_average(frame)
        totals = partial(sum_trees, trees, outputs=self.outputs)
        return averaged(totals, columns, frame.height, unseen, len(trees))

    def from_totals(self, totals: Floats, offset: Floats | None) -> Floats:
        """A mean for each row, or a column per class, from the sums of what the trees say."""
        return self._as_prediction(totals / self.n_trees)

    def _as_prediction(self, means: Floats) -> Floats:
        return as_prediction(means, len(self.classes or ()))

    def importance(  # type: ignore[override]
        self,
        method: ImportanceMethod | Data = None,
        data: Data = None,
        *,
        metric: str | None = None,
        seed: int = 0,
        most_terms: int | None = None,
    ) -> pl.DataFrame:
        """How much the model relies on each term. The data may come first, as for any fit.

        Args:
            method: "permutation", the default, is the rise in `metric` when a term is shuffled.
                "gain" is the fall in impurity or loss from its splits, which flatters terms with
                many values; it is all that a loaded fit has without `data`.

        Examples:
            >>> bh.tree("medv ~ .", bh.dataset("Boston")).importance("gain")
        """
        if data is None and not (isinstance(method, str) and method.isalpha()):
            method, data = None, method
        method = checked("method", method, ImportanceMethod | None)
        has_rows = data is not None or self.training.frame is not None
        if method == "gain" or (method is None and metric is None and not has_rows):
            if metric is not None:
                raise OptionError("A metric is for method='permutation'. Leave one of them out.")
            gains = np.bincount(self.feature_variables, self.gains, len(self._terms))
            found = ranked_terms(self._terms, gains.astype(np.float64))
        else:
            found = self._permutation_importance(data, metric, checked("seed", seed, Seed))
        return found.head(checked("most_terms", most_terms, Count | None) or found.height)

    @property
    def _terms(self) -> list[str]:
        return [variable.name for variable in self.blueprint.variables]

    def _permutation_importance(self, data: Data, metric: str | None, seed: int) -> pl.DataFrame:
        return permutation_importance(self, data, self._terms, shuffled_terms, metric, seed)

    def partial_dependence(
        self, column: str | Sequence[str], data: Data = None, **options: Any
    ) -> pl.DataFrame:
        return partial_dependence(self, column, data, means_through_trees, **options)

    def shapley_values(self, table: Table, background: Background) -> Attribution:
        return tree_shapley(self, table, background)

    def additive_scale(self, totals: Floats) -> Floats:
        """What SHAP values add up to: an affine function of each column of the trees' totals."""
        means = self.from_totals(totals, None)
        return means.reshape(len(totals), -1)[:, -self.outputs :]

    @cached_property
    def covers(self) -> Array | None:
        """The training rows' weight in each leaf."""
        if self.training.frame is None:
            return self.saved_covers
        frame = reference_rows(self.training.frame)
        return leaf_covers(self, frame, frame.weights)

    def for_saving(self) -> Self:
        try:
            self.ensemble.check()
            self.check()
        except ValueError:
            # Rows cannot be sent down unsound trees. Saving goes on to refuse them.
            return self
        return replace(self, saved_covers=self.covers)

    def nodes(self, tree: int = 0, max_depth: int | None = None) -> pl.DataFrame:
        """One tree as a table: a row per node, each followed by its descendants.

        Args:
            tree: Which, counted from 0.
            max_depth: Leave out the nodes below this depth.

        Examples:
            >>> bh.forest("medv ~ .", bh.dataset("Boston"), trees=20).nodes(3, max_depth=2)
        """
        number = checked("tree", tree, Annotated[int, Range(at_least=0, below=self.n_trees)])
        one = self.ensemble.trees(number, number + 1)
        outline = rules.outline(one, self.features, checked("max_depth", max_depth, Seed | None))
        figures = self._node_figures(one)
        return outline.hstack(pl.DataFrame(figures, nan_to_null=True)[outline["node"]])

    def _node_figures(self, tree: Ensemble) -> dict[str, Any]:
        """The training rows that reach each node, and the mean of what the tree says of them."""
        frame, count = self.training.frame, len(tree.values)
        sizes = np.zeros(count)
        if frame is not None:
            sizes += np.bincount(
                leaves_of(tree, self.training_columns(), frame.height), None, count
            )
        said = tree.shares[tree.codes * tree.is_leaf] if tree.shares.size else tree.values[:, None]
        said = np.where(tree.is_leaf[:, None], said, 0)
        sums = rules.sum_upwards(tree.children, np.column_stack([sizes, sizes[:, None] * said]))
        means = sums[:, 1:] / np.where(sums[:, :1] > 0, sums[:, :1], np.nan)
        rows = pl.Series(sums[:, 0].astype(np.int64))
        return {
            "n": rows.clear(count) if frame is None else rows,
            "prediction": self._node_predictions(np.where(tree.is_leaf[:, None], said, means)),
        }

    def _node_predictions(self, means: Floats) -> Any:
        if self.classes is None:
            return means[:, 0]
        names = pl.Series(level_names(self.classes))[self._as_prediction(means).argmax(axis=1)]
        return names.scatter(np.flatnonzero(np.isnan(means[:, 0])), None)

    def tidy(self) -> pl.DataFrame:
        """Each term's gain."""
        return self.importance("gain")

    def heading(self) -> Summary:
        names = describe_features(self.blueprint) if self.level_means else []
        left_out = [names[means.position].name for means in self.level_means if not means.width]
        note = f"Left out, as their levels differ no more than by chance: {listing(left_out)}"
        return Summary(*super().heading().parts, *([note, ""] if left_out else []))

    def brief(self) -> Summary:
        raise NotImplementedError

    def summary(self) -> Summary:
        gains = self.tidy()
        rest = gains.height - _PRINTED_TERMS
        return Summary(
            self.brief(),
            "",
            "Importance, by gain:",
            frame_grid(gains.head(_PRINTED_TERMS)),
            f"and {counted(rest, 'more term')}" if rest > 0 else None,
        )

    def _check_trees(self, classes: int) -> None:
        columns = describe_features(self.blueprint)
        levels = feature_levels(self.level_means, [len(f.levels) * f.nominal for f in columns])
        require(self.n_trees > 0 and self.gains.shape == levels.shape, "trees")
        require(self.spec.capabilities.missing and len(self.classes or "ab") >= 2, "spec")
        self.ensemble.check_against(levels, classes)
        if (covers := self.saved_covers) is not None:
            require(covers.shape == (self.ensemble.is_leaf.sum(),) and covers.min() >= 0, "covers")


def warn_if_unsplit(
    ensemble: Ensemble, frame: Frame, limits: Mapping[str, object], cause: str = ""
) -> None:
    """Say why a model is a constant, unless its response is one or it has no predictors."""
    if len(ensemble.values) > len(ensemble) or frame.table.resampled or not frame.predictors:
        return
    y = frame.y if frame.weights is None else frame.y[frame.weights > 0]
    if np.ptp(y) == 0:
        return
    if settings := [f"{name}={value}" for name, value in limits.items() if value]:
        cause = f"These options limit the splits: {', '.join(settings)}. {cause}".strip()
    warn(
        f"No split was made in {counted(len(y), 'row')}, so every prediction is the same. "
        + (cause or "No predictor tells the rows apart.")
    )
