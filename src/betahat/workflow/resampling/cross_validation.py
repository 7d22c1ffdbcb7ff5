"""Cross-validation (Stone 1974), with everything that is learned learned anew in each fold."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.fold_ranking import comparable_scores
from betahat.core.folds import FoldsOption
from betahat.core.null import Null
from betahat.core.prediction import Prediction
from betahat.core.ranking import Ranking
from betahat.core.result import Result
from betahat.core.scores import (
    SCORES,
    Estimate,
    FunctionName,
    Measure,
    Metric,
    Truth,
    as_classified,
    chosen_score,
    constant_prediction,
    mean_over_classes,
    score_names,
)
from betahat.core.spec import Spec
from betahat.data.factor import MISSING, Factor
from betahat.data.table import Data
from betahat.runtime.arrays import Array
from betahat.runtime.clock import NEVER, Deadline
from betahat.runtime.errors import OptionError, suggestion
from betahat.workflow.classification.calibration import Calibration
from betahat.workflow.classification.confusion_table import Confusion
from betahat.workflow.classification.roc_curve import Roc
from betahat.workflow.classification.truth_and_scores import Scored, positive_code
from betahat.workflow.resampling.fold_predictions import Outcome, predict_held_out
from betahat.workflow.resampling.plan import (
    ValidationPlan,
    plan_validation,
    require_spec,
    table_with_roles,
)
from betahat.workflow.resampling.split_fits import Entry, take
from betahat.workflow.wrappers import settings_table

_FOLDS_SHOWN = 20
_ROUNDING = 1e-9
_MOST_PARTS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Result):
    """Held-out predictions and their scores. With repeats, arrays have a column per repeat."""

    spec: Spec[Any]
    study: ValidationPlan
    outcome: Outcome
    # A score to give beside the usual ones.
    metric: str | None = None
    _measured: dict[str, Measure] = field(default_factory=dict)

    _documented = "scores std_errors predictions folds chosen notes confusion roc calibration"
    _plots = (
        "`predicted` for numbers; for classes `confusion`, `roc`, `precision_recall`, `det`, "
        "`gain`, `lift`, `cost`, `calibration`"
    )

    @property
    def held_out(self) -> tuple[Prediction, ...]:
        """For each repeat, the predictions of `truth`."""
        return self.outcome.held_out

    @property
    def truth(self) -> Truth:
        """The response in the rows that were held out."""
        return self.study.scored_truth

    def measure(self, score: str) -> Measure:
        if score not in self._measured:
            estimates = [self._estimate(score, repeat) for repeat in range(len(self.held_out))]
            folds = self.study.folds.assignment[:, self.study.scored]
            self._measured[score] = Measure.of(estimates, folds)
        return self._measured[score]

    def _estimate(self, score: str, repeat: int) -> Estimate:
        if isinstance(score, FunctionName):
            return self._jackknifed(score, repeat)
        if (of_ranking := SCORES[score].of_ranking) is None:
            return SCORES[score].compute(self.truth, self.held_out[repeat])
        truth, prediction = as_classified(self.truth, self.held_out[repeat])
        return mean_over_classes(
            truth, lambda code: of_ranking(self._ranking(truth, prediction, repeat, code))
        )

    def _jackknifed(self, score: str, repeat: int) -> Estimate:
        """A function gives only a value, so each fold's part in it is found by leaving it out."""
        function, prediction = SCORES[score].function, self.held_out[repeat]
        folds = self.study.folds.assignment[repeat, self.study.scored]
        parts = (folds - folds.min() if np.ptp(folds) else np.arange(len(folds))) % _MOST_PARTS
        sizes = np.bincount(parts)
        others = (np.flatnonzero(parts != part) for part in range(len(sizes)))
        without = np.array(
            [function(self.truth.take(at), take(prediction, at))[0] for at in others]
        )
        by_part = (without.mean() - without) * (len(sizes) - 1) / len(sizes)
        return Estimate(function(self.truth, prediction).value, (by_part / sizes)[parts])

    def _ranking(self, truth: Truth, prediction: Prediction, repeat: int, code: int) -> Ranking:
        """One class against the rest, with no fold's base rate ranked against another's."""
        assert isinstance(truth.values, Factor) and prediction.values is not None
        study, is_positive = self.study, truth.values.codes == code
        scores, weights = comparable_scores(
            is_positive,
            prediction.values[:, code],
            truth.weights,
            study.folds.assignment[repeat, study.scored],
            partial(study.training_rates, repeat, code),
        )
        return Ranking.of(is_positive, scores, weights)

    def beats(self, other: "Validation", score: str, value: float) -> bool:
        """Whether `value`, in place of its own score, is clearly better than the other's."""
        theirs = other.measure(score)
        lead = SCORES[score].sign * (theirs.value - value)
        return lead > self.measure(score).less(theirs).margin + _ROUNDING * abs(theirs.value)

    @property
    def _gives_chances(self) -> bool:
        means = (one.values for one in self.held_out)
        return all(
            p is not None and -_ROUNDING <= p.min() <= p.max() <= 1 + _ROUNDING for p in means
        )

    @property
    def _measures(self) -> dict[str, Measure]:
        names = score_names(self.truth, self.held_out[0].values is not None)
        if (classes := self.truth.as_classes) not in (None, self.truth) and self._gives_chances:
            names += score_names(classes, probabilities=True)
        names += [self.metric] if self.metric else []
        return {name: self.measure(name) for name in names}

    @property
    def scores(self) -> dict[str, float]:
        """From the pooled held-out predictions, averaged over repeats."""
        return {name: measure.value for name, measure in self._measures.items()}

    @property
    def std_errors(self) -> dict[str, float]:
        """From the spread between folds."""
        return {name: measure.std_error for name, measure in self._measures.items()}

    @property
    def predictions(self) -> Array:
        """One per input row: the mean, the positive class's probability, or else the class."""
        values, classes = self.held_out[0]
        if classes is not None and (values is None or len(classes.levels) > 2):
            codes = self._spread([held.classes.codes for held in self.held_out], MISSING)  # type: ignore[union-attr]
            return Factor(codes.ravel(), classes.levels).labels().reshape(codes.shape)
        arrays = [held.values for held in self.held_out if held.values is not None]
        return self._spread([a if classes is None else a[:, 1] for a in arrays], np.nan)

    @property
    def folds(self) -> Array:
        """The fold in which each input row was held out, from 0; -1 if it never was."""
        folds = self.study.folds
        return self._spread(list(folds.assignment[:, self.study.scored] - folds.in_time_order), -1)

    @property
    def chosen(self) -> pl.DataFrame | None:
        """For a spec that tunes itself, what it chose in each fold."""
        if not any(self.outcome.choices):
            return None
        folds = self.study.folds
        where = pl.DataFrame(folds.splits, ["repeat", "fold"], orient="row")
        where = where.with_columns(pl.col("fold") - int(folds.in_time_order))
        where = where if len(folds.assignment) > 1 else where.drop("repeat")
        return where.hstack(settings_table(list(self.outcome.choices)))

    @property
    def notes(self) -> list[str]:
        return [*self.study.notes, *self.outcome.notes]

    def confusion(self) -> Confusion:
        """The held-out classes against the truth, in the first repeat."""
        truth, (_, predicted) = as_classified(self.truth, self.held_out[0])
        assert isinstance(truth.values, Factor) and predicted is not None
        return Confusion.of(truth.values, predicted, truth.weights)

    def roc(self, positive: str | None = None) -> Roc:
        """The ROC curve of the held-out probabilities, in the first repeat.

        Their mean over repeats would be that of an ensemble, and would flatter the model.

        Examples:
            >>> bh.cv(bh.LDA("Species ~ ."), bh.dataset("iris")).roc("virginica").auc
        """
        pooled = self._scored(positive)
        truth, prediction = as_classified(self.truth, self.held_out[0])
        assert isinstance(truth.values, Factor)
        ranking = self._ranking(truth, prediction, 0, positive_code(truth.values, positive))
        return Roc(pooled._replace(ranking=ranking), Roc(pooled))

    def calibration(self, bins: int = 10, positive: str | None = None) -> Calibration:
        """The held-out probabilities against how often the class came true, in the first repeat.

        Examples:
            >>> bh.cv(bh.LDA("class ~ V1"), bh.dataset("biopsy")).calibration(bins=5).table
        """
        return Calibration.of(self._scored(positive), bins)

    def _scored(self, positive: str | None) -> Scored:
        truth, (shares, _) = as_classified(self.truth, self.held_out[0])
        assert isinstance(truth.values, Factor)
        if shares is None:
            raise OptionError("This model gives no probabilities.")
        if positive is None and len(truth.values.levels) > 2:
            hint = suggestion("", truth.values.names)
            raise OptionError(f"Name the class to set against the rest as positive=. {hint}")
        return Scored.of(truth.values, shares, positive, truth.weights)

    def _spread(self, by_repeat: list[Array], fill: float) -> Array:
        result = np.full((self.study.whole.height, len(by_repeat)), fill, dtype=by_repeat[0].dtype)
        result[self.study.rows[self.study.scored]] = np.column_stack(by_repeat)
        return result[:, 0] if len(by_repeat) == 1 else result

    def tidy(self) -> pl.DataFrame:
        rows = [(name, one.value, one.std_error) for name, one in self._measures.items()]
        return pl.DataFrame(rows, ["score", "value", "std_error"], orient="row")

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | ({} if self.chosen is None else {"chosen": self.chosen})

    def summary(self) -> Summary:
        chosen, choices = self.chosen, None
        if chosen is not None and chosen.height > _FOLDS_SHOWN:
            options = chosen.drop("repeat", "fold", strict=False)
            counts = options.group_by(options.columns, maintain_order=True).len("times")
            chosen = counts.sort("times", descending=True, maintain_order=True).head(_FOLDS_SHOWN)
        if chosen is not None:
            choices = Summary("Chosen inside the folds:", frame_grid(chosen), "")
        return Summary(
            str(self.study), repr(self.spec), "", frame_grid(self.tidy()), "", choices, *self.notes
        )


def cv(
    spec: Spec[Any],
    data: Data,
    folds: FoldsOption = 10,
    repeats: int = 1,
    groups: str | None = None,
    time: str | None = None,
    seed: int = 0,
    *,
    metric: Metric | None = None,
) -> Validation:
    """Score a spec on rows that it was not fitted to. Everything is learned anew in each fold.

    Classes are stratified.

    Args:
        metric: A function of the true values and the predictions, to add to the scores.

    Returns:
        The `scores` with their `std_errors`, and each row's held-out prediction.

    Examples:
        >>> bh.cv(bh.LM("medv ~ ."), bh.dataset("Boston"), repeats=3).scores
        >>> bh.cv(bh.LM("lifeExp ~ log(gdpPercap)"), bh.dataset("gapminder"), groups="country")
    """
    frame = require_spec(spec).prepare(table_with_roles(data, folds, groups, time).borrowed())
    study = plan_validation([frame], folds, repeats, seed)
    if metric is not None:
        metric = chosen_score(metric, study.truth, spec.capabilities.probabilities)
    return replace(validate(spec, study), metric=metric)


def null_validation(study: ValidationPlan) -> Validation:
    """One constant for all the scored rows, as a yardstick that costs no fit."""
    constant = (constant_prediction(study.scored_truth),) * len(study.folds.assignment)
    return Validation(Null(study.frames[0].blueprint.formula), study, Outcome(constant))


def validate(spec: Spec[Any], study: ValidationPlan) -> Validation:
    return validate_each({"": spec}, study, "Cross-validating")[0][""]


def validate_each(
    specs: Mapping[str, Spec[Any]], study: ValidationPlan, label: str, deadline: Deadline = NEVER
) -> tuple[dict[str, Validation], dict[str, Exception]]:
    """Those that could be validated, and why the others failed. If all fail, it raises."""
    results = predict_held_out(list(map(Entry, specs.values())), study, label, deadline)
    validations, failures = {}, {}
    for (name, spec), (outcome,) in zip(specs.items(), results, strict=True):
        if outcome.failure is None:
            validations[name] = Validation(spec, study, outcome)
        else:
            failures[name] = outcome.failure
    if not validations:
        raise next(iter(failures.values()))
    return validations, failures
