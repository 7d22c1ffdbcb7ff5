"""Cross-validation."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Prediction
from betahat.core.folds import Folds, FoldsOption, Split
from betahat.core.result import Result
from betahat.core.scores import SCORES, Estimate, aligned, score_names, standard_error
from betahat.core.spec import Spec
from betahat.data.factor import MISSING, Factor
from betahat.data.table import Data, Table
from betahat.runtime.arrays import Array, Ints
from betahat.runtime.errors import DataError, collect_warnings, counted
from betahat.runtime.executor import run_tasks
from betahat.runtime.threads import serial_blas
from betahat.workflow.study import Study, plan_study, require_spec, table_with_roles


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Result):
    """Held-out predictions and their scores. With repeats, arrays have a column per repeat."""

    spec: Spec[Any]
    study: Study
    # For each repeat, the predictions of the rows in `scored`.
    held_out: tuple[Prediction, ...]
    # The positions in the study of the rows that were ever held out.
    scored: Ints
    # What the fits in the folds warned of.
    warnings: tuple[str, ...]

    @cached_property
    def estimates(self) -> dict[str, list[Estimate]]:
        """Each score in each repeat."""
        truth = self.study.truth.take(self.scored)
        return {
            name: [SCORES[name].compute(truth, prediction) for prediction in self.held_out]
            for name in score_names(truth, self.held_out[0].values is not None)
        }

    @property
    def scores(self) -> dict[str, float]:
        """From the pooled held-out predictions, averaged over repeats."""
        return {
            name: float(np.mean([estimate.value for estimate in estimates]))
            for name, estimates in self.estimates.items()
        }

    @property
    def std_errors(self) -> dict[str, float]:
        return {
            name: self.standard_error([estimate.contributions for estimate in estimates])
            for name, estimates in self.estimates.items()
        }

    def standard_error(self, contributions: list[Array]) -> float:
        """From the spread between folds. Repeats reuse the rows, so they do not shrink it."""
        folds = self.study.folds.assignment[:, self.scored]
        return float(np.sqrt(np.mean(np.square(list(map(standard_error, contributions, folds))))))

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
        return self._spread(list(folds.assignment[:, self.scored] - folds.in_time_order), -1)

    @property
    def notes(self) -> list[str]:
        return [*self.study.notes, *self.warnings]

    def _spread(self, by_repeat: list[Array], fill: float) -> Array:
        result = np.full((self.study.whole.height, len(by_repeat)), fill, dtype=by_repeat[0].dtype)
        result[self.study.rows[self.scored]] = np.column_stack(by_repeat)
        return result[:, 0] if len(by_repeat) == 1 else result

    def tidy(self) -> pl.DataFrame:
        scores, errors = self.scores, list(self.std_errors.values())
        return pl.DataFrame(
            {"score": list(scores), "value": list(scores.values()), "std_error": errors}
        )

    def summary(self) -> Summary:
        return Summary(
            describe_study(self.study),
            repr(self.spec),
            "",
            frame_grid(self.tidy()),
            "",
            *self.notes,
        )


def describe_study(study: Study) -> str:
    folds, truth = study.folds, study.truth
    count, repeats = folds.count - folds.in_time_order, len(folds.assignment)
    scheme = "Leave-one-out" if count == len(study.rows) else f"{count}-fold"
    text = f"{scheme} cross-validation of {truth.name} on {counted(len(study.rows), 'row')}"
    text += f", repeated {repeats} times" if repeats > 1 else ""
    if isinstance(truth.values, Factor) and len(truth.values.levels) == 2:
        text += f" (positive class: {truth.values.names[1]})"
    return text


def cv(
    spec: Spec[Any],
    data: Data,
    folds: FoldsOption = 10,
    repeats: int = 1,
    groups: str | None = None,
    time: str | None = None,
    seed: int = 0,
) -> Validation:
    """Score a spec on rows that it was not fitted to. Everything is learned anew in each fold.

    `folds` is a count, "loo", or the name of a column. Classes are stratified. Each of the `groups`
    stays in one fold. With `time`, each fold is predicted from earlier rows alone.
    """
    frame = require_spec(spec).prepare(table_with_roles(data, folds, groups, time))
    return validate(spec, plan_study([frame], folds, repeats, seed))


def validate(spec: Spec[Any], study: Study) -> Validation:
    folds, messages = study.folds, Counter[str]()
    with serial_blas:
        predictions = spec.predict_held_out(study.table, folds)
        if predictions is None:
            shared = (spec, study.table, folds)
            results = run_tasks(_fit_and_predict, shared, folds.splits, "Cross-validating")
            predictions = [prediction for prediction, _ in results]
            messages.update(message for _, warned in results for message in dict.fromkeys(warned))
    scored = np.flatnonzero(folds.assignment[0] >= folds.in_time_order)
    per_repeat = len(folds.splits) // len(folds.assignment)
    held_out = tuple(
        _pooled(
            predictions[repeat * per_repeat : (repeat + 1) * per_repeat], assignment[scored], study
        )
        for repeat, assignment in enumerate(folds.assignment)
    )
    warnings = tuple(
        f"In {count} of {len(folds.splits)} folds: {message}"
        for message, count in messages.most_common(3)
    )
    return Validation(spec, study, held_out, scored, warnings)


def _fit_and_predict(
    shared: tuple[Spec[Any], Table, Folds], split: Split
) -> tuple[Prediction, list[str]]:
    spec, table, folds = shared
    with collect_warnings() as messages:
        fit = spec.fit(table.take(folds.train(split)))
        return fit.predict_for_scoring(table.take(folds.test(split))), messages


def _pooled(by_fold: list[Prediction], assignment: Array, study: Study) -> Prediction:
    """The folds' predictions, back in the rows' order."""
    parts = [aligned(prediction, study.truth) for prediction in by_fold]
    position = np.empty(len(assignment), dtype=np.int64)
    position[np.argsort(assignment, kind="stable")] = np.arange(len(assignment))
    values = classes = None
    if arrays := [part.values for part in parts if part.values is not None]:
        values = np.concatenate(arrays)[position]
        if not np.isfinite(values).all():
            count = np.count_nonzero(~np.isfinite(values.reshape(len(values), -1)).all(axis=1))
            raise DataError(
                f"The model could not predict {counted(count, 'held-out row')}, so it has no fair "
                "score. A term such as cut(x, 3) is undefined past its training range."
            )
    if factors := [part.classes for part in parts if part.classes is not None]:
        classes = Factor(
            np.concatenate([part.codes for part in factors])[position], factors[0].levels
        )
    return Prediction(values, classes)
