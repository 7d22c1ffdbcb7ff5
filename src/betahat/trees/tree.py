"""A single classification or regression tree (CART; Breiman, Friedman, Olshen and Stone 1984)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np

from betahat.core.capabilities import Capabilities
from betahat.core.fit_function import fit_function
from betahat.core.folds import FoldsOption, Split, frame_folds
from betahat.core.prediction import Prediction
from betahat.core.spec import Candidate, Model
from betahat.core.training import Training
from betahat.data.factor import is_missing
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Codes, Floats
from betahat.runtime.errors import DataError
from betahat.runtime.progress import progress
from betahat.runtime.records import Count, NonNegative, Range, Seed
from betahat.runtime.threads import parallel_map
from betahat.trees import pruning
from betahat.trees.depthwise.growing import UNLIMITED_DEPTH, as_target, grow_trees
from betahat.trees.depthwise.node import GrowthRule
from betahat.trees.features import feature_columns
from betahat.trees.fit import warn_if_unsplit
from betahat.trees.forest import pilot_forest
from betahat.trees.level_means import Encoded, encode_frame, has_many_levels
from betahat.trees.nodes import Ensemble
from betahat.trees.noise_factors import noise_factors
from betahat.trees.pruning import NodeFigures
from betahat.trees.routing import leaves_of
from betahat.trees.search.binning import bin_columns
from betahat.trees.tree_fit import TreeFit

_USUAL_MIN_LEAF, _USUAL_MIN_SPLIT = 7, 20
# CART takes a subset's gain at face value, so fewer levels mislead it than a forest.
_FEW_LEVELS = 4


@dataclass(frozen=True, kw_only=True, repr=False)
class Tree(Model[TreeFit], tag="tree"):
    """A classification or regression tree with exact splits, and rpart's defaults.

    Args:
        min_leaf: The fewest rows in a leaf: 7, or a third of a given `min_split`.
        min_split: The fewest in a node that is split: 20, or twice a given `min_leaf`.
        max_depth: The most splits from the root to a leaf.
        cp: A split is kept if it lowers the error by this share of the root's. "cv" chooses it by
            cross-validation over `folds`.
        criterion: The impurity: "gini" or "entropy" for classes, and "squared_error" for numbers.
        rule: Which tree "cv" takes: the best ("min"), or the smallest within a standard error of it
            ("1se").
        risk: What a tree of classes is pruned by: the share misclassified ("error"), or "log_loss".
        level_means: Treat a factor with many levels as a forest does, so that it cannot fit noise.
        smoothing: Rows added to each node's class shares, divided as the root's are, so that no
            probability is zero (the m-estimate; Cestnik 1990).

    Returns:
        A fit, which prints its rules.

    Examples:
        >>> fit = bh.tree("medv ~ .", bh.dataset("Boston"), cp="cv", rule="1se")
        >>> fit.cp_table, fit.rules()
    """

    min_leaf: Count | None = None
    min_split: Annotated[int, Range(at_least=2)] | None = None
    max_depth: Count | None = None
    cp: NonNegative | Literal["cv"] = 0.01
    criterion: Literal["gini", "entropy", "squared_error"] | None = None
    folds: FoldsOption = 10
    rule: Literal["min", "1se"] = "min"
    risk: Literal["error", "log_loss"] = "error"
    level_means: bool = False
    smoothing: NonNegative = 0.0
    weights: str | None = None
    seed: Seed = 0

    capabilities = Capabilities(missing=True, path="cp")

    def read_response(self, frame: Frame) -> Frame:
        assert frame.blueprint.response is not None
        classifies = frame.blueprint.classes is not None
        if self.criterion is not None and classifies == (self.criterion == "squared_error"):
            holds = "classes" if classifies else "numbers"
            raise DataError(
                f"criterion='{self.criterion}' does not suit '{frame.blueprint.response.name}', "
                f"which holds {holds}. Leave the criterion out."
            )
        return frame

    def fit_frame(self, frame: Frame) -> TreeFit:
        assert frame.response is not None
        weights, noise = np.ones(frame.height) if frame.weights is None else frame.weights, []
        if self.level_means:
            target = as_target(frame.response)
            noise = noise_factors(frame, target, weights, self.seed, pilot_forest, _FEW_LEVELS)
        grower = _Grower(self, frame, weights, noise)
        cp = 0.0 if isinstance(self.cp, str) else self.cp
        tree, figures = pruning.prune(*grower.grow(grower.weights, cp)[:2], cp)
        sequence = pruning.nested_sequence(tree, figures, cp)
        if isinstance(self.cp, str):
            errors = grower.cross_validate(sequence[:, 0]) / (figures.risks[0] or 1)
            sequence = np.column_stack([sequence, *errors])
            best = int(np.argmin(errors[0]))
            bound = errors[0, best] + (errors[1, best] if self.rule == "1se" else 0)
            cp = float(sequence[np.argmax(errors[0] <= bound), 0])
            tree, figures = pruning.prune(tree, figures, cp)
        if not isinstance(self.cp, str) or len(sequence) == 1:
            limits = {"min_leaf": grower.rule.min_leaf, "min_split": grower.rule.min_split}
            warn_if_unsplit(tree, frame, {**limits, "cp": cp})
        return TreeFit(
            spec=self,
            training=Training.of(frame),
            ensemble=tree,
            gains=tree.gain_by_feature(figures.gains, len(grower.columns)),
            level_means=grower.means,
            cross_fitted=grower.columns if grower.means else None,
            figures=figures,
            cp=cp,
            sequence=sequence,
            incomplete=np.array(
                [is_missing(column).any() for column in grower.columns], dtype=bool
            ),
        )

    def predict_path(self, train: Table, test: Table, values: Sequence[Any]) -> list[Prediction]:
        numbers = [value for value in values if value != "cv"]
        largest = self.with_options(cp=min(numbers)).fit(train) if numbers else None
        fits = (
            largest.prune(cp) if largest and cp != "cv" else self.with_options(cp=cp).fit(train)
            for cp in values
        )
        return [fit.predict_for_scoring(test) for fit in fits]

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        if frame.offset is not None:
            return {}
        spec = cls(formula, cp="cv", folds=5, level_means=True, smoothing=2)
        classifies = frame.blueprint.classes is not None
        return {"tree": Candidate(replace(spec, risk="log_loss") if classifies else spec)}

    def search_space(self, frame: Frame) -> dict[str, Sequence[Any]]:
        return {"cp": [0.1, 0.03, 0.01, 0.003, 1e-3, 3e-4, 1e-4, 1e-5], "min_leaf": [20, 7, 2]}

    def estimated_seconds(self, frame: Frame) -> float:
        fits = 1 + (self.cp == "cv") * (self.folds if isinstance(self.folds, int) else 10)
        return 1e-7 * fits * frame.height * len(frame.predictors)


class _Grower:
    """Grows trees on some of a frame's rows. The columns are ranked once for all of them."""

    def __init__(self, spec: Tree, frame: Frame, weights: Floats, noise: list[int]) -> None:
        assert frame.response is not None
        self.spec, self.frame, self.weights, self.noise = spec, frame, weights, noise
        self.target = as_target(frame.response, frame.weights)
        self.means, self.columns = (
            encode_frame(frame, self.target, weights, spec.seed, _FEW_LEVELS, noise)
            if spec.level_means
            else Encoded((), feature_columns(frame))
        )
        # An exact search reads ranks, so a quantized column's bins may as well be few.
        self.binned = bin_columns(self.columns, frame.height, ranked=True, most=16)
        by_split = max(1, round(spec.min_split / 3)) if spec.min_split else _USUAL_MIN_LEAF
        min_split = spec.min_split or (2 * spec.min_leaf if spec.min_leaf else _USUAL_MIN_SPLIT)
        self.rule = GrowthRule(
            mtry=len(self.columns),
            min_leaf=min(spec.min_leaf or by_split, UNLIMITED_DEPTH),
            min_split=min(min_split, UNLIMITED_DEPTH),
            max_depth=min(spec.max_depth or UNLIMITED_DEPTH, UNLIMITED_DEPTH),
            entropy=spec.criterion == "entropy",
            exact=True,
        )

    def grow(self, weights: Floats, cp: float) -> tuple[Ensemble, NodeFigures, Codes]:
        """A tree that holds the one pruned at `cp`, and every row's leaf."""
        y, log_loss = self.target.response, self.spec.risk == "log_loss"
        if self.target.classes and log_loss:
            # Growing stops early only by the weight misclassified, which does not bound this.
            risk = 0.0
        elif self.target.classes:
            risk = weights.sum() - np.bincount(y.astype(np.int64), weights).max()
        else:
            risk = float(weights @ np.square(y - np.average(y, weights=weights)))
        # To tell every row apart, even a split that gains nothing may be needed, as in XOR.
        interpolates = cp == 0 and self.rule.min_leaf == 1
        rule = self.rule._replace(
            least_risk=float(cp * risk), least_gain=-1.0 if interpolates else 1e-14
        )
        sample, seeds = (weights > 0).astype(np.int32)[None], np.zeros(1, dtype=np.uint64)
        tree, gains = grow_trees(self.binned, self.target, rule, sample, seeds)
        leaves = leaves_of(tree, self.columns, self.frame.height)
        figures = pruning.measure(tree, gains, leaves, self.target, weights, log_loss)
        if self.target.classes:
            pull = self.spec.smoothing / (figures.rows[:, None] + self.spec.smoothing)
            shares = figures.means
            figures = replace(figures, means=shares + pull * (shares[0] - shares))
        return tree, figures, leaves

    def cross_validate(self, steps: Floats) -> Floats:
        """The held-out risk of the tree at each step of `cp`, and its standard error."""
        frame, asked = self.frame, self.spec.folds
        if frame.table.resampled and isinstance(asked, int):
            asked = min(asked, frame.height)
        folds = frame_folds(frame, asked, seed=self.spec.seed)
        # Each tree is the best over a range of cp, for which the geometric middle stands.
        typical = np.append(np.inf, np.sqrt(steps[1:] * steps[:-1]))

        def losses_in(split: Split) -> Floats:
            train, test, weights = folds.train(split), folds.test(split), np.zeros(frame.height)
            weights[train] = self.weights[train]
            if not weights.any():
                raise DataError("A fold holds every row of positive weight. Ask for other folds.")
            # Level means must not know the held-out rows.
            encodes = self.spec.level_means and has_many_levels(frame, _FEW_LEVELS)
            grower = _Grower(self.spec, frame, weights, self.noise) if encodes else self
            tree, figures, leaves = grower.grow(weights, 0.0)
            held = leaves[test], self.target.response[test], self.weights[test]
            by_node = pruning.held_out_losses(tree, figures, *held, self.spec.risk == "log_loss")
            advance(1)
            return np.array([pruning.sum_over_leaves(tree, figures, v, typical) for v in by_node])

        with progress("Pruning", len(folds.splits)) as advance:
            total, squares = np.sum(parallel_map(losses_in, folds.splits), axis=0)
        scored, whole = self.weights[folds.assignment[0] >= folds.in_time_order], self.weights.sum()
        mean = total / scored.sum()
        variance = np.maximum(squares / scored.sum() - mean**2, 0) / np.count_nonzero(scored)
        return whole * np.array([mean, np.sqrt(variance)])


tree = fit_function(Tree, "tree")
