"""Random forests (Breiman 2001) and bagging (Breiman 1996)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np

from betahat.core.capabilities import Capabilities
from betahat.core.fit_function import fit_function
from betahat.core.spec import Candidate, Model
from betahat.core.training import Training
from betahat.data.factor import Column
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.errors import OptionError, counted
from betahat.runtime.records import Count, NonNegative, Range, Seed
from betahat.runtime.seeds import task_seeds
from betahat.trees import out_of_bag
from betahat.trees.bagging import Bag, Sampler, Strata, bootstrap_of, forest_rule, grow_bag
from betahat.trees.depthwise.growing import as_target
from betahat.trees.depthwise.node import GrowthRule, TreeResponse
from betahat.trees.features import describe_features
from betahat.trees.fit import warn_if_unsplit
from betahat.trees.forest_fit import ForestFit
from betahat.trees.level_means import encode_frame
from betahat.trees.nodes import Ensemble
from betahat.trees.noise_factors import noise_factors
from betahat.trees.sampling import SampleSize, as_positions, check_sizes, given_counts, plan_strata
from betahat.trees.search.binning import Binned, bin_columns

_USUAL_TREES = 500
_TREES_TO_CHOOSE_MTRY, _PILOT_TREES = 40, 16
_MANY_ROWS = 10_000


@dataclass(frozen=True, kw_only=True, repr=False)
class Forest(Model[ForestFit], tag="forest"):
    """A random forest, with R's defaults.

    Args:
        trees: Their number.
        mtry: The predictors tried at each split: by default the square root of their number, or for
            a numeric response a third if that is more. "all" is bagging, and "oob" takes the best
            of a few values on out-of-bag rows.
        min_leaf: The fewest rows in a leaf. By default, nodes of numbers are split while they have
            over five rows, and nodes of classes while they are mixed.
        max_depth: The most splits from the root to a leaf.
        sample_size: The rows that each tree draws, with replacement: a count, a share up to 1.0, or
            a list or dict with one for each stratum.
        strata: The column to draw within; by default the response.
        samples: For each tree, the positions of its rows, in place of drawing them.
        weights: A column in proportion to which rows are drawn.

    Returns:
        A fit. What begins with `oob_` judges each row by the trees that did not draw it.

    Examples:
        >>> fit = bh.forest("medv ~ .", bh.dataset("Boston"), trees=100)
        >>> fit.oob_error, fit.importance()
    """

    trees: Annotated[int, Range(at_least=1, at_most=1_000_000)] = _USUAL_TREES
    mtry: Count | Literal["all", "oob"] | None = None
    min_leaf: Count | None = None
    max_depth: Count | None = None
    sample_size: SampleSize | None = None
    strata: str | None = None
    samples: Sequence[Ints] | None = None
    smoothing: NonNegative = 0.0
    weights: str | None = None
    seed: Seed = 0

    capabilities = Capabilities(missing=True)

    def __post_init__(self) -> None:
        if self.samples is not None:
            object.__setattr__(self, "samples", as_positions(self.samples))
        super().__post_init__()
        if self.sample_size is not None:
            check_sizes(self.sample_size)
        if self.samples is None:
            return
        for sample in self.samples:
            sample.setflags(write=False)
        if self.sample_size is not None or self.strata is not None:
            raise OptionError(
                "samples fixes each tree's rows, so leave out sample_size and strata."
            )
        if self.trees not in (_USUAL_TREES, len(self.samples)):
            raise OptionError(
                f"There must be a sample for each tree, but there are {len(self.samples):,} for "
                f"{counted(self.trees, 'tree')}."
            )

    def __eq__(self, other: object) -> bool:
        """Arrays do not compare as one value, so the samples are compared as bytes."""
        return isinstance(other, Forest) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash((self.formula, self.trees, self.mtry, self.seed))

    def _identity(self) -> dict[str, Any]:
        return {**vars(self), "samples": [sample.tobytes() for sample in self.samples or ()]}

    def __repr__(self) -> str:
        if self.samples is None:
            return super().__repr__()
        return f"{repr(replace(self, samples=None))[:-1]}, samples=<{len(self.samples):,} samples>)"

    def prepare(self, table: Table) -> Frame:
        if self.strata is not None:
            table.require(self.strata)
        frame = super().prepare(table)
        count = _feature_count(frame) if isinstance(self.mtry, int) else 0
        if isinstance(self.mtry, int) and self.mtry > count and not table.resampled:
            raise OptionError(
                f"mtry is {self.mtry:,}, but the formula has only {counted(count, 'predictor')}. "
                f"Use from 1 to {count:,}, or 'all'."
            )
        return frame

    def fit_frame(self, frame: Frame) -> ForestFit:
        assert frame.response is not None
        sampler = self._sampler(frame)
        # Weights that did not decide the draws count in the trees.
        target = as_target(frame.response, None if self.samples is None else frame.weights)
        noise = noise_factors(frame, target, frame.weights, self.seed, pilot_forest)
        means, columns = encode_frame(frame, target, frame.weights, self.seed, left_out=noise)
        binned = bin_columns(columns, frame.height, ranked=True)
        rule = self._rule(len(columns), target.classes)
        # Out-of-bag rows share groups and times with the rest, and would reward memorising them.
        if self.mtry == "oob" and not (frame.table.groups or frame.table.time):
            rule = _with_best_mtry(binned, target, rule, sampler, columns)
        bag = grow_bag(binned, target, rule, sampler)
        del binned  # It is larger than the table.
        limits = {"min_leaf": self.min_leaf, "sample_size": self.sample_size}
        too_few = sampler.most_draws < rule.min_split and self.min_leaf is None
        advice = "By default a node needs more than five rows to be split; min_leaf=1 lifts that."
        warn_if_unsplit(
            bag.ensemble, frame, limits, advice if too_few and not target.classes else ""
        )
        held_out = _oob_predictions(bag, target, columns)
        scores = out_of_bag.scores(held_out, target.response, frame.weights)
        return ForestFit(
            spec=self,
            training=Training.of(frame),
            ensemble=bag.ensemble,
            gains=bag.gains,
            mtry=rule.mtry,
            oob_error=scores.error,
            null_error=scores.null_error,
            oob_counts=scores.counts,
            level_means=means,
            cross_fitted=columns if means else None,
            held_out=held_out,
            in_bag=bag.in_bag,
            sampler=sampler,
        )

    def _sampler(self, frame: Frame) -> Sampler:
        if self.samples is None:
            plan: Strata | Codes = plan_strata(frame, self.sample_size, self.strata)
        else:
            plan = given_counts(self.samples, frame)
        trees = len(self.samples or ()) or self.trees
        return Sampler(frame.height, task_seeds(self.seed, 2 * trees, "forest"), plan)

    def _rule(self, features: int, classes: int) -> GrowthRule:
        if isinstance(self.mtry, int):
            mtry = self.mtry
        elif self.mtry == "all":
            mtry = features
        else:
            # A third of four or five predictors is one, which picks each split's at random.
            mtry = max(1, math.isqrt(features), 0 if classes else features // 3)
        return forest_rule(min(mtry, features), classes, self.min_leaf, self.max_depth)

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        if frame.offset is not None:
            return {}
        return {"forest": Candidate(cls(formula, trees=100, mtry="oob", smoothing=1))}

    def search_space(self, frame: Frame) -> dict[str, Sequence[Any]]:
        count = max(_feature_count(frame), 1)
        tries = {max(1, round(m)) for m in (count**0.5 / 2, count**0.5, count / 3, count * 2 / 3)}
        return {"mtry": sorted({*tries, count}), "min_leaf": [10, 3, 1]}

    def estimated_seconds(self, frame: Frame) -> float:
        mtry = self._rule(_feature_count(frame), len(frame.blueprint.classes or ())).mtry
        trees = self.trees + 4 * _TREES_TO_CHOOSE_MTRY * (self.mtry == "oob")
        return 2e-9 * trees * frame.height * math.log2(frame.height + 1) * (mtry + 3)


def pilot_forest(columns: Sequence[Column], y: Floats, weights: Floats) -> Ensemble:
    binned = bin_columns(columns, len(y), ranked=True)
    seeds = task_seeds(0, 2 * _PILOT_TREES, "pilot")
    sampler = Sampler(len(y), seeds, bootstrap_of(np.arange(len(y))))
    rule = forest_rule(math.ceil(len(columns) / 2), 0, min_leaf=3)
    return grow_bag(binned, as_target(y, weights), rule, sampler).ensemble


def _feature_count(frame: Frame) -> int:
    return len(describe_features(frame.blueprint))


def _oob_predictions(bag: Bag, target: TreeResponse, columns: Sequence[Column]) -> Floats:
    height = len(target.response)
    return out_of_bag.predictions(bag.ensemble, bag.in_bag, columns, height, target.classes)


def _with_best_mtry(
    binned: Binned,
    target: TreeResponse,
    rule: GrowthRule,
    sampler: Sampler,
    columns: Sequence[Column],
) -> GrowthRule:
    """Try small forests on the same samples, and judge them by squared error or Brier's score."""
    trees = _TREES_TO_CHOOSE_MTRY // (1 if sampler.height < _MANY_ROWS else 3)
    trial = replace(sampler, seeds=sampler.seeds[: 2 * trees])
    y = target.response
    truth = y[:, None] == np.arange(target.classes) if target.classes else y

    def error(candidate: GrowthRule) -> float:
        held_out = _oob_predictions(grow_bag(binned, target, candidate, trial), target, columns)
        return float(np.nansum(np.square(held_out - truth)))

    tries = (min(m, len(columns)) for m in (rule.mtry, max(rule.mtry // 2, 1), 2 * rule.mtry))
    return min((rule._replace(mtry=mtry) for mtry in dict.fromkeys(tries)), key=error)


forest = fit_function(Forest, "forest")
