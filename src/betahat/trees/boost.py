"""Gradient boosting (Friedman 2001, "Greedy function approximation"), with Newton steps in the
leaves (Chen and Guestrin 2016) and sampled rows (Friedman 2002).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from betahat.core.fit import Prediction, Training
from betahat.core.folds import holdout, make_folds
from betahat.core.spec import Candidate, Capabilities, Model, fit_function, task_of
from betahat.data.factor import Factor, number_text
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.formula.learn import with_classes
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import DataError, FormulaError, OptionError, warn
from betahat.runtime.progress import progress
from betahat.runtime.records import Count, NonNegative, Range, Seed
from betahat.trees.boost_fit import BoostFit
from betahat.trees.depthwise.growing import UNLIMITED_DEPTH, as_target, require_room_for_classes
from betahat.trees.fit import warn_if_unsplit
from betahat.trees.leafwise.booster import Booster, BoostingProblem
from betahat.trees.leafwise.histograms import lay_out
from betahat.trees.leafwise.losses import LOSSES, Family, best_constant, means
from betahat.trees.leafwise.planning import TreeOptions
from betahat.trees.level_means import encode_frame, screens_levels, with_copies_grouped
from betahat.trees.search.binning import KEYS, ChangePointData, bin_columns

Fraction = Annotated[float, Range(above=0, at_most=1)]

_MOST_ROUNDS = 5_000
# Below this many rows, those held out are missed: the chosen rounds are run again on all of them.
_PLENTY_OF_ROWS = 20_000
# Below this many, one held-out set is too noisy, and the losses of several are averaged.
_FEW_ROWS = 2_000
# Below this many, a few rows can decide the rounds, so each row is held out just once, in folds.
_VERY_FEW_ROWS, _FOLDS = 500, 5
_ROWS_TO_SAMPLE = 80
_LEAST_ROWS_PER_BIN = 4
# Progress is a fall in the held-out loss by this share of it.
_LEAST_FALL = 5e-4
# And by this share of the first. The log loss of separable classes falls for ever, to no purpose;
# that of a number may hide any detail above rounding error under one large effect.
_LEAST_FALL_OF_FIRST = {"binomial": 2e-5, "multinomial": 2e-5, "poisson": 1e-12, "gaussian": 1e-20}


@dataclass(frozen=True, kw_only=True, repr=False)
class Boost(Model[BoostFit], tag="boost"):
    """Gradient-boosted trees, each grown by splitting the leaf that gains most.

    With `rounds` it runs that many. Without, or with `early_stopping`, it holds rows out and stops
    once `early_stopping` rounds in a row have not improved their loss. Options left at None are
    chosen by the number of rows.
    """

    rounds: Count | None = None
    learning_rate: Annotated[float, Range(above=0, at_most=2)] | None = None
    leaves: Annotated[int, Range(at_least=2)] = 31
    max_depth: Count | None = None
    min_leaf: Count | None = None
    subsample: Fraction | None = None
    colsample: Fraction | None = None
    l1: NonNegative = 0.0
    l2: NonNegative | None = None
    min_gain: NonNegative = 0.0
    min_child_weight: NonNegative | None = None
    early_stopping: Count | bool | None = None
    family: Family | None = None
    weights: str | None = None
    seed: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.early_stopping is False and self.rounds is None:
            raise OptionError("Without early stopping, say how many rounds to run, as rounds=200.")

    @property
    def capabilities(self) -> Capabilities:
        offset = self.family in ("gaussian", "binomial", "poisson")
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
        elif self.family in ("binomial", "poisson") and task_of(frame) != "trials":
            y, is_share = frame.y, self.family == "binomial"
            if (outside := (y < 0) | ((y > 1) & is_share)).any():
                at = int(np.argmax(outside))
                raise DataError(
                    f"In the {self.family} family, '{name}' must be "
                    f"{'between 0 and 1' if is_share else 'zero or more'}, but row "
                    f"{frame.table.row_number(frame.rows[at]):,} has {number_text(y[at], 7)}."
                )
            if is_share and np.isin(y, (0, 1)).all():
                return with_classes(frame, (0, 1))
        return frame

    def fit_frame(self, frame: Frame) -> BoostFit:
        # For the scores and the derivatives.
        require_room_for_classes(2 * frame.height, len(frame.blueprint.classes or ()))
        weights = np.ones(frame.height) if frame.weights is None else np.array(frame.weights)
        stops_early = self.rounds is None or bool(self.early_stopping)
        signed = self._hold_out(frame, weights) if stops_early else [weights]
        problem, boosters, encodes = None, [], screens_levels(frame)
        for each in signed:
            # Level means must not know the held-out rows, so with them each set has its own.
            if problem is None or encodes:
                problem = self._problem(frame, weights, each > 0, np.min(signed, axis=0) > 0)
            boosters.append(Booster(problem, each))
        assert problem is not None
        patience = self._patience(problem.options.learning_rate) if stops_early else None
        history = _run(boosters, self.rounds or _MOST_ROUNDS, patience)
        rounds = 1 + int(np.argmin(history[:, 1])) if stops_early else len(history)
        if len(history) == _MOST_ROUNDS and self.rounds is None:
            warn(
                f"The held-out loss was still falling after {_MOST_ROUNDS:,} rounds. "
                "Raise learning_rate, or set rounds."
            )
        # In time order the held-out rows are the latest, which the future is most like.
        if stops_early and (np.count_nonzero(weights) < _PLENTY_OF_ROWS or frame.table.time):
            if encodes:
                problem = self._problem(frame, weights, weights > 0, weights > 0)
            boosters = [Booster(problem, weights)]
            _run(boosters, rounds, None)
        ensemble, gains = boosters[0].result(rounds)
        limits = ("min_leaf", "min_child_weight", "min_gain", "l1")
        warn_if_unsplit(ensemble, frame, {name: getattr(self, name) for name in limits})
        return BoostFit(
            spec=self,
            training=Training.of(frame),
            ensemble=ensemble,
            gains=gains,
            level_means=problem.encoded.means,
            cross_fitted=problem.encoded.columns if problem.encoded.means else None,
            family=problem.family,
            start=boosters[0].start,
            losses=history,
        )

    def _hold_out(self, frame: Frame, weights: Floats) -> list[Floats]:
        """For each held-out set, the weights with its rows' made negative."""
        usable = np.flatnonzero(weights)
        if len(usable) < 2:
            raise DataError("Early stopping needs two rows or more. Set rounds.")
        table = with_copies_grouped(frame).table.take(frame.rows[usable], resampled=False)
        strata = frame.response[usable] if isinstance(frame.response, Factor) else None
        signed = []
        for held in _held_out_sets(table, strata, self.seed):
            signed.append(weights.copy())
            signed[-1][usable[held]] *= -1
        return signed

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

    def _problem(
        self, frame: Frame, weights: Floats, trained_on: Bools, never_held_out: Bools
    ) -> BoostingProblem:
        assert frame.response is not None
        target, family = as_target(frame.response), self._family(frame, weights)
        y, _, classes = target
        training = weights * trained_on
        if frame.offset is not None:
            # A level's mean is of what the offset leaves unexplained.
            start = best_constant(family, y, training, frame.offset, 1)
            target = target._replace(response=y - means(family, start + frame.offset[:, None]))
        encoded = encode_frame(frame, target, training, self.seed)
        rows = int(np.count_nonzero(weights))
        mean_weight = float(weights.sum()) / rows
        usual_leaf = min(max(rows // 40, 1), 20) if self.min_child_weight is None else 1
        # Few rows gain from small steps and from sampling, if the rounds can grow to suit.
        slow = self.rounds is None and rows < _PLENTY_OF_ROWS
        random = slow and rows >= _ROWS_TO_SAMPLE
        options = TreeOptions(
            leaves=min(self.leaves, rows + 1),
            max_depth=min(self.max_depth or UNLIMITED_DEPTH, UNLIMITED_DEPTH),
            min_leaf=min(self.min_leaf or usual_leaf, rows),
            learning_rate=self.learning_rate or (0.05 if slow else 0.1),
            longest_step=LOSSES[family].longest_step,
            subsample=self.subsample or (0.6 if random else 1.0),
            colsample=self.colsample or (0.8 if random else 1.0),
        )
        guide = ChangePointData(y, np.flatnonzero(never_held_out))
        # Every bin costs time at every split, so few rows get fewer.
        columns, most = encoded.columns, min(KEYS, frame.height // _LEAST_ROWS_PER_BIN)
        binned = bin_columns(columns, frame.height, ranked=False, most=most, guide=guide)
        return BoostingProblem(
            encoded=encoded,
            binned=binned,
            layout=lay_out(binned),
            family=family,
            y=y,
            offset=frame.offset,
            outputs=classes if classes > 2 else 1,
            options=options,
            l1=self.l1,
            l2=_or(self.l2, mean_weight),
            min_gain=self.min_gain,
            min_child_weight=_or(self.min_child_weight, 1e-3 * mean_weight * (family != "poisson")),
            seed=self.seed,
        )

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
        return {"boost": Candidate(spec if light else cls(formula, learning_rate=0.1))}

    def search_space(self, frame: Frame) -> dict[str, Sequence[Any]]:
        return {"leaves": [4, 12, 31, 96], "colsample": [0.4, 1.0], "subsample": [0.7, 1.0]}

    def estimated_seconds(self, frame: Frame) -> float:
        classes, features = len(frame.blueprint.classes or ()), len(frame.predictors)
        rounds = self.rounds or 20 / (self.learning_rate or 0.07)
        stops_early = self.rounds is None or bool(self.early_stopping)
        passes = 1 + stops_early * (
            (frame.height < _PLENTY_OF_ROWS)
            + 2 * (frame.height < _FEW_ROWS)
            + 2 * (frame.height < _VERY_FEW_ROWS)
        )
        searched = (
            min(self.leaves, frame.height / 10) * min(frame.height, 256) * (self.colsample or 1)
        )
        per_tree = 3e-5 + 1e-9 * (features * (searched + 0.7 * frame.height) + 15 * frame.height)
        return passes * rounds * (classes if classes > 2 else 1) * per_tree


def _held_out_sets(table: Table, strata: Factor | None, seed: int) -> list[Bools]:
    if table.height < _VERY_FEW_ROWS and table.time is None and table.groups is None:
        folds = make_folds(table, min(_FOLDS, table.height), strata=strata, seed=seed)
        return [folds.assignment[0] == fold for fold in range(folds.count)]
    share = 0.2 if table.height < _PLENTY_OF_ROWS else 0.1
    repeats = 3 if table.height < _FEW_ROWS and table.time is None else 1
    return [holdout(table, share, strata=strata, seed=3 * seed + at) for at in range(repeats)]


def _or(given: float | None, default: float) -> float:
    return default if given is None else given


def _run(boosters: list[Booster], most: int, patience: int | None) -> Floats:
    """Advance them together. Returns their mean losses after each round."""
    history = []
    lowest, last_progress = sum(booster.losses[1] for booster in boosters), 0
    least_fall = lowest * _LEAST_FALL_OF_FIRST[boosters[0].problem.family]
    with progress("Boosting", most) as advance:
        for done in range(1, most + 1):
            for booster in boosters:
                booster.advance()
            history.append([booster.losses for booster in boosters])
            advance(1)
            held_out = sum(loss for _, loss in history[-1])
            if held_out < lowest * (1 - _LEAST_FALL) - least_fall:
                lowest, last_progress = held_out, done
            if patience is not None and done - last_progress >= patience:
                break
    return np.mean(history, axis=1)


boost = fit_function(Boost, "boost")
