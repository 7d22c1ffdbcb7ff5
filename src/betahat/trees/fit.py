"""What the fits of a tree, a forest and boosting have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Fit
from betahat.data.factor import level_names
from betahat.data.table import Data
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import DataError, counted, warn
from betahat.runtime.records import Count, Range, Seed, checked, require
from betahat.trees import explain, rules
from betahat.trees.features import Feature, describe_features, feature_columns, feature_variables
from betahat.trees.importance import of_whole_model
from betahat.trees.nodes import Ensemble, as_prediction
from betahat.trees.routing import leaves_of, sum_trees

ImportanceMethod: TypeAlias = Literal["permutation", "gain"]

_PRINTED_TERMS = 20


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TreesFit(Fit):
    """It predicts the mean of its trees, unless a subclass says otherwise."""

    ensemble: Ensemble
    # The fall in impurity, or in loss, from the splits on each feature.
    gains: Floats

    usual_importance: ClassVar[ImportanceMethod] = "gain"

    @cached_property
    def features(self) -> list[Feature]:
        return describe_features(self.blueprint)

    @property
    def n_trees(self) -> int:
        return len(self.ensemble)

    @property
    def outputs(self) -> int:
        """The columns of the trees' totals."""
        return self.ensemble.shares.shape[1] or 1

    def _predict(self, frame: Frame) -> Floats:
        totals = sum_trees(self.ensemble, feature_columns(frame), frame.height)
        return self.from_totals(totals, frame.offset)

    def from_totals(self, totals: Floats, offset: Floats | None) -> Floats:
        """A mean for each row, or a column per class, from the sums of what the trees say."""
        return self._as_prediction(totals / self.n_trees)

    def _as_prediction(self, means: Floats) -> Floats:
        return as_prediction(means, len(self.classes or ()))

    def importance(
        self, method: ImportanceMethod | None = None, data: Data = None, *, seed: int = 0
    ) -> pl.DataFrame:
        """`term, importance`, largest first.

        "permutation" is the rise in mean squared error, or in the share misclassified, when a
        term's values are shuffled: on `data`, or else on the training rows (a forest's out of
        bag). "gain" is the fall in impurity, or loss, from its splits. The default is
        "permutation" for a forest or with `data`, and otherwise "gain".
        """
        usual = self.usual_importance if data is None else "permutation"
        if (checked("method", method, ImportanceMethod | None) or usual) == "gain":
            variables = feature_variables(self.blueprint)
            values: Array = np.bincount(variables, self.gains, len(self.blueprint.variables))
        else:
            values = self._permutation_importance(data, checked("seed", seed, Seed))
        order = np.argsort(-values, kind="stable")
        terms = pl.Series([self.blueprint.variables[at].name for at in order], dtype=pl.String)
        return pl.DataFrame({"term": terms, "importance": values[order].astype(np.float64)})

    def _permutation_importance(self, data: Data, seed: int) -> Floats:
        frame = self.training_frame(data)
        if not frame.height:
            raise DataError("The data have no rows with a response.")
        return of_whole_model(self, frame, seed)

    def partial_dependence(
        self,
        column: str,
        data: Data = None,
        *,
        values: Sequence[Any] | None = None,
        points: int = 50,
    ) -> pl.DataFrame:
        """The mean prediction when every row has each of `values` in the column.

        The values default to a factor's levels, or to `points` quantiles. Beside them stands
        `prediction` (of two classes, the positive one's probability), or `prob_<class>` for each.
        """
        return explain.partial_dependence(
            self,
            self.table_or_training(data),
            checked("column", column, str),
            checked("values", values, Sequence[Any] | None),
            checked("points", points, Count),
        )

    def nodes(self, tree: int = 0, max_depth: int | None = None) -> pl.DataFrame:
        """One tree, counted from 0: a row per node, each followed by its descendants."""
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
            sizes += np.bincount(leaves_of(tree, feature_columns(frame), frame.height), None, count)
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
        require(self.n_trees > 0 and self.gains.shape == (len(self.features),), "trees")
        require(self.spec.capabilities.missing and len(self.classes or "ab") >= 2, "spec")
        levels: Ints = np.array([len(f.levels) * f.nominal for f in self.features], dtype=np.int64)
        self.ensemble.check_against(levels, classes)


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
