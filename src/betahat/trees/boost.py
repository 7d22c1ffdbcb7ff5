"""Gradient boosting (Friedman 2001, "Greedy function approximation"), with Newton steps in the
leaves (Chen and Guestrin 2016) and sampled rows (Friedman 2002).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from betahat.core.capabilities import Capabilities, task_of
from betahat.core.class_weights import ClassWeights, row_class_weights
from betahat.core.fit_function import fit_function
from betahat.core.prediction import Prediction
from betahat.core.spec import Candidate, Model
from betahat.core.training import Training
from betahat.data.factor import Column, number_text
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.formula.learn import with_classes
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import DataError, FormulaError, OptionError, warn
from betahat.runtime.records import Count, NonNegative, OpenShare, Range, Seed
from betahat.trees.boost_fit import BoostFit
from betahat.trees.boost_setup import USUAL_LEAVES, Setup, in_smaller_steps
from betahat.trees.depthwise.growing import as_target, require_room_for_classes
from betahat.trees.fit import warn_if_unsplit
from betahat.trees.leafwise.booster import Booster, BoostingProblem
from betahat.trees.leafwise.losses import Family
from betahat.trees.leafwise.monotone import column_directions
from betahat.trees.leafwise.stopping import (
    FEW_ROWS,
    PLENTY_OF_ROWS,
    VERY_FEW_ROWS,
    run,
    signed_weights,
)
from betahat.trees.level_means import Encoded, encode_frame, has_many_levels
from betahat.trees.nodes import Ensemble
from betahat.trees.noise_factors import noise_factors

Fraction = Annotated[float, Range(above=0, at_most=1)]

_MOST_ROUNDS = 5_000
_PILOT_ROUNDS = 16
# The responses that a family takes, in words and as a test.
_DOMAINS = {
    "binomial": ("between 0 and 1", lambda y: (y >= 0) & (y <= 1)),
    "poisson": ("zero or more", lambda y: y >= 0),
    "tweedie": ("zero or more", lambda y: y >= 0),
    "gamma": ("above zero", lambda y: y > 0),
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Boost(Model[BoostFit], tag="boost"):
    """Gradient-boosted trees. Options left at None are chosen by the number of rows.

    Args:
        rounds: Given alone, exactly so many. By default rows are held out, to stop early.
        learning_rate: The share of each tree's step that is taken. By default it starts at 0.1.
        leaves: The most leaves in a tree.
        max_depth: The most splits from the root to a leaf.
        min_leaf: The fewest rows in a leaf.
        subsample: The share of the rows that each tree sees.
        colsample: The share of the predictors that each tree sees.
        l1: A penalty on the sizes of the leaves' values.
        l2: A penalty on their squares.
        min_gain: The least gain for which a leaf is split.
        min_child_weight: The least sum of hessians in a leaf.
        path_smoothing: A node's value is shrunk to its parent's, as if by so many more rows.
        symmetric: The leaves of a level split on one predictor.
        early_stopping: Stop after so many rounds without progress on held-out rows; or True or
            False.
        family: The loss: "gaussian", "binomial", "multinomial", "poisson", "tweedie", "gamma" or
            "quantile". By default the response decides.
        quantile: The one that the "quantile" family predicts; by default 0.5.
        power: That of the mean which the "tweedie" variance follows; by default 1.5.
        monotone: `{"x": 1, "z": -1}` keeps the prediction from falling as x rises, and from rising
            as z does.
        class_weights: A dict from classes to weights; "inverse" for one over each class's size; or
            "balanced" for that scaled to a mean of 1.

    Returns:
        A fit. `history` has the loss by round.

    Examples:
        >>> fit = bh.boost("medv ~ .", bh.dataset("Boston"), rounds=100, monotone={"rm": 1})
        >>> fit.importance("gain"), fit.partial_dependence("rm")
    """

    rounds: Count | None = None
    learning_rate: Annotated[float, Range(above=0, at_most=2)] | None = None
    leaves: Annotated[int, Range(at_least=2)] | None = None
    max_depth: Count | None = None
    min_leaf: Count | None = None
    subsample: Fraction | None = None
    colsample: Fraction | None = None
    l1: NonNegative = 0.0
    l2: NonNegative | None = None
    min_gain: NonNegative = 0.0
    min_child_weight: NonNegative | None = None
    path_smoothing: NonNegative | None = None
    symmetric: bool | None = None
    early_stopping: Count | bool | None = None
    family: Family | None = None
    quantile: OpenShare | None = None
    power: Annotated[float, Range(above=1, below=2)] | None = None
    monotone: Mapping[str, Literal[-1, 0, 1]] | None = None
    weights: str | None = None
    class_weights: ClassWeights = None
    seed: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.early_stopping is False and self.rounds is None:
            raise OptionError("Without early stopping, say how many rounds to run, as rounds=200.")
        for option, family in (("quantile", "quantile"), ("power", "tweedie")):
            if getattr(self, option) is not None and self.family != family:
                raise OptionError(f"{option} is for family='{family}'. Name that family too.")
        for option in ("monotone", "path_smoothing"):
            if getattr(self, option) and self.family == "quantile":
                raise OptionError(
                    f"{option} does not work with family='quantile', whose leaves are set to "
                    "their rows' quantiles. Leave one of them out."
                )

    @property
    def capabilities(self) -> Capabilities:
        offset = self.family not in (None, "multinomial")
        return Capabilities(missing=True, link=True, offset=offset, path="rounds")

    def read_response(self, frame: Frame) -> Frame:
        assert frame.blueprint.response is not None
        name, classes = frame.blueprint.response.name, frame.blueprint.classes
        if frame.offset is not None and self.family is None:
            raise FormulaError("An offset is on the scale of a link, so name the family too.")
        if classes is not None:
            suited = (
                ("multinomial", None) if len(classes) > 2 else ("binomial", "multinomial", None)
            )
            if self.family not in suited:
                raise DataError(
                    f"The {self.family} family does not suit '{name}', which has "
                    f"{len(classes):,} classes. Leave the family out."
                )
        elif self.family == "multinomial":
            return with_classes(frame)
        elif self.family in _DOMAINS and task_of(frame) != "trials":
            y, (allowed, holds) = frame.y, _DOMAINS[self.family]
            if not holds(y).all():
                at = int(np.argmin(holds(y)))
                raise DataError(
                    f"In the {self.family} family, '{name}' must be {allowed}, but row "
                    f"{frame.table.row_number(frame.rows[at]):,} has {number_text(y[at], 7)}."
                )
            if self.family == "binomial" and np.isin(y, (0, 1)).all():
                return with_classes(frame, (0, 1))
        return frame

    def fit_frame(self, frame: Frame) -> BoostFit:
        assert frame.response is not None
        # For the scores and the derivatives.
        require_room_for_classes(2 * frame.height, len(frame.blueprint.classes or ()))
        weights = self._row_weights(frame)
        stops_early = self.rounds is None or bool(self.early_stopping)
        signed = signed_weights(frame, weights, self.seed) if stops_early else [weights]
        family, encodes = self._family(frame, weights), has_many_levels(frame)
        directions = column_directions(frame, self.monotone or {})
        setup = Setup(self, family, as_target(frame.response), frame.offset, weights, directions)
        noise = []
        # With plenty of rows, boosted trees are too shallow to run out of real splits.
        if setup.rows < PLENTY_OF_ROWS:
            noise = noise_factors(frame, setup.less_offset(weights), weights, self.seed, _pilot)

        def problem_of(trained_on: Bools, never_held_out: Bools) -> BoostingProblem:
            training = weights * trained_on
            target = setup.less_offset(training)
            encoded = encode_frame(frame, target, training, self.seed, left_out=noise)
            return setup.problem(encoded, never_held_out)

        problem, boosters = None, []
        for each in signed:
            # Level means must not know the held-out rows, so with them each set has its own.
            if problem is None or encodes:
                problem = problem_of(each > 0, np.min(signed, axis=0) > 0)
            boosters.append(Booster(problem, each))
        assert problem is not None
        patience = self._patience(problem.options.learning_rate) if stops_early else None
        history = run(boosters, self.rounds or _MOST_ROUNDS, patience)
        rounds = 1 + int(np.argmin(history[:, 1])) if stops_early else len(history)
        if len(history) == _MOST_ROUNDS and self.rounds is None:
            warn(
                f"The held-out loss was still falling after {_MOST_ROUNDS:,} rounds. "
                "Raise learning_rate, or set rounds."
            )
        # In time order the held-out rows are the latest, which the future is most like.
        if stops_early and (setup.rows < PLENTY_OF_ROWS or frame.table.time):
            if encodes:
                problem = problem_of(weights > 0, weights > 0)
            if problem.schedule.learning_rate:
                problem = in_smaller_steps(problem, rounds)
            boosters = [Booster(problem, weights)]
            run(boosters, rounds)
        ensemble, gains = boosters[0].result(rounds)
        limits = ("min_leaf", "min_child_weight", "min_gain", "l1", "monotone")
        warn_if_unsplit(ensemble, frame, {name: getattr(self, name) for name in limits})
        return BoostFit(
            spec=self,
            training=Training.of(frame),
            ensemble=ensemble,
            gains=gains,
            level_means=problem.encoded.means,
            cross_fitted=problem.encoded.columns if problem.encoded.means else None,
            family=family,
            start=boosters[0].start,
            losses=history,
            trees_per_round=problem.trees_per_round,
        )

    def _row_weights(self, frame: Frame) -> Floats:
        weights = np.ones(frame.height) if frame.weights is None else np.array(frame.weights)
        if self.class_weights is None:
            return weights
        if frame.blueprint.classes is None and np.isin(frame.y, (0, 1)).all():
            frame = with_classes(frame, (0, 1))
        return weights * row_class_weights(frame, self.class_weights)

    def _patience(self, learning_rate: float) -> int:
        if isinstance(self.early_stopping, bool) or self.early_stopping is None:
            return max(10, round(2.5 / learning_rate))
        return self.early_stopping

    def _family(self, frame: Frame, weights: Floats) -> Family:
        if classes := frame.blueprint.classes:
            return "multinomial" if len(classes) > 2 else "binomial"
        y = frame.y[weights > 0]
        are_flags = y.min() == 0 and y.max() == 1 and np.array_equal(y, y > 0)
        return self.family or ("binomial" if are_flags else "gaussian")

    def predict_path(self, train: Table, test: Table, values: Sequence[Any]) -> list[Prediction]:
        specs = [self.with_options(rounds=value) for value in values]
        if self.early_stopping or None in values:
            return [spec.fit(train).predict_for_scoring(test) for spec in specs]
        fit = max(specs, key=lambda spec: spec.rounds or 0).fit(train)
        return [fit.predict_for_scoring(test, rounds=spec.rounds) for spec in specs]

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        if frame.offset is not None:
            return {}
        # Larger steps, and smaller trees where each round has one per class, keep it quick.
        light = len(frame.blueprint.classes or ()) > 5 or len(frame.predictors) > 500
        spec = cls(formula, learning_rate=0.2, leaves=12, colsample=0.5)
        return {"boost": Candidate(spec if light else cls(formula))}

    def search_space(self, frame: Frame) -> dict[str, Sequence[Any]]:
        return {"leaves": [4, 12, 31, 96], "colsample": [0.4, 1.0], "subsample": [0.7, 1.0]}

    def estimated_seconds(self, frame: Frame) -> float:
        classes, features = len(frame.blueprint.classes or ()), len(frame.predictors)
        rounds = self.rounds or 20 / (self.learning_rate or 0.1)
        stops_early = self.rounds is None or bool(self.early_stopping)
        passes = 1 + stops_early * (
            (frame.height < PLENTY_OF_ROWS)
            + 2 * (frame.height < FEW_ROWS)
            + 2 * (frame.height < VERY_FEW_ROWS)
        )
        searched = (
            min(self.leaves or USUAL_LEAVES, frame.height / 10)
            * min(frame.height, 256)
            * (self.colsample or 1)
        )
        per_tree = 3e-5 + 1e-9 * (features * (searched + 0.7 * frame.height) + 15 * frame.height)
        return passes * rounds * (classes if classes > 2 else 1) * per_tree


def _pilot(columns: Sequence[Column], y: Floats, weights: Floats) -> Ensemble:
    spec = Boost("y ~ .", rounds=_PILOT_ROUNDS, learning_rate=0.3, min_leaf=3, colsample=0.8)
    directions = np.zeros(len(columns), dtype=np.int64)
    setup = Setup(spec, "gaussian", as_target(y), None, weights, directions)
    booster = Booster(setup.problem(Encoded((), list(columns)), weights > 0), weights)
    for _ in range(_PILOT_ROUNDS):
        booster.advance()
    return booster.result(_PILOT_ROUNDS)[0]


boost = fit_function(Boost, "boost")
