"""Held-out predictions of many specs on one study's folds, as a single set of parallel tasks."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from betahat.core.fit import Fit, Prediction, most_probable
from betahat.core.folds import Folds, Split, stable_order
from betahat.core.scores import SCORES, Truth, aligned
from betahat.core.spec import Spec
from betahat.data.factor import Factor, is_missing
from betahat.data.table import Table
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import BetahatError, DataError, collect_warnings, counted
from betahat.runtime.executor import run_tasks
from betahat.runtime.threads import serial_blas
from betahat.workflow.resampling.plan import Study
from betahat.workflow.wrappers import choices_of

_WARNINGS_SHOWN = 3


class OutOfTimeError(BetahatError):
    """The time budget ran out before a fold began."""


class Entry(NamedTuple):
    """A spec, alone or with the values of its path option that one fit is to serve."""

    spec: Spec[Any]
    path: tuple[Any, ...] | None = None
    # Probabilities can cost far more than classes: an SVM refits itself for them.
    classes_only: bool = False


@dataclass(frozen=True, eq=False)
class Outcome:
    """What came of one spec, or of one value on its path."""

    # For each repeat, the predictions of the study's scored rows.
    held_out: tuple[Prediction, ...] = ()
    notes: tuple[str, ...] = ()
    # For each split, what the fit chose by tuning.
    choices: tuple[dict[str, Any], ...] = ()
    # Summed over the folds.
    seconds: float = 0.0
    failure: Exception | None = None


@dataclass
class Attempt:
    """One entry on one split: for each of its values, a prediction or the reason for none."""

    results: list[Prediction | Exception]
    warnings: list[str] = field(default_factory=list)
    findings: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0


class _Work(NamedTuple):
    entries: Sequence[Entry]
    table: Table
    folds: Folds
    deadline: float


def predict_held_out(
    entries: Sequence[Entry], study: Study, label: str, deadline: float = np.inf
) -> list[list[Outcome]]:
    """For each entry, an outcome per value. A failure is recorded, and stops no other.

    After `deadline`, which is by `time.time`, only the first entry's folds begin. So list the quick
    entries first.
    """
    work = _Work(entries, study.table, study.folds, deadline)
    count = len(study.folds.assignment) * (study.folds.count - study.folds.in_time_order)
    with serial_blas:
        found = [_by_shortcut(entry, study, deadline) for entry in entries]
        attempts = {at: known for at, known in enumerate(found) if isinstance(known, dict)}
        tasks = [(at, n) for at, known in attempts.items() for n in range(count) if n not in known]
        if deadline == np.inf:
            # Mixed, so that progress is even, and Python code runs beside compiled code.
            tasks.sort(key=lambda task: task[1])
        results = run_tasks(_by_refitting, work, tasks, label) if tasks else []
    for (at, number), result in zip(tasks, results, strict=True):
        attempts[at][number] = result
    return [
        gather([known[n] for n in range(count)], study) if isinstance(known, dict) else [known]
        for known in found
    ]


def _by_shortcut(entry: Entry, study: Study, deadline: float) -> Outcome | dict[int, Attempt]:
    """The whole outcome, or the splits that need no refit. What is wrong, a refit will tell."""
    if entry.path is not None or time.time() > deadline:
        return {}
    started = time.perf_counter()
    try:
        with collect_warnings() as messages:
            predictions = entry.spec.predict_held_out(study.table, study.folds)
    except BetahatError:
        return {}
    seconds = time.perf_counter() - started
    if isinstance(predictions, np.ndarray):
        means = predictions[:, study.scored]
        if np.isfinite(means).all():
            return Outcome(tuple(map(Prediction, means)), tuple(messages), seconds=seconds)
        predictions = _by_split(means, study)
    known = {at: one for at, one in enumerate(predictions or ()) if one is not None}
    return {at: Attempt([one], messages, {}, seconds / len(known)) for at, one in known.items()}


def _by_split(means: Floats, study: Study) -> list[Prediction | None]:
    parts = []
    for line, assignment in zip(means, study.folds.assignment[:, study.scored], strict=True):
        ends = np.cumsum(np.bincount(assignment)[int(study.folds.in_time_order) : -1])
        parts += np.split(line[stable_order(assignment)], ends)
    return [Prediction(part) if np.isfinite(part).all() else None for part in parts]


def _by_refitting(work: _Work, task: tuple[int, int]) -> Attempt:
    entry, split = work.entries[task[0]], work.folds.splits[task[1]]
    if task[0] and time.time() > work.deadline:
        return Attempt([OutOfTimeError("the time budget ran out")] * len(entry.path or [None]))
    train, test = (work.table.take(rows(split)) for rows in (work.folds.train, work.folds.test))
    return attempt(entry, train, test)


def attempt(
    entry: Entry, train: Table, test: Table, inspect: Callable[[Fit], dict[str, Any]] = choices_of
) -> Attempt:
    """Fit to some rows and predict others. Of the fit, only what `inspect` finds is kept."""
    (spec, path, classes_only), started, made = entry, time.perf_counter(), Attempt([])
    try:
        with collect_warnings() as made.warnings:
            if path is None:
                fit = spec.fit(train)
                predict = _predict_classes if classes_only else type(fit).predict_for_scoring
                made.results, made.findings = [predict(fit, test)], inspect(fit)
            else:
                made.results = [*spec.predict_path(train, test, path)]
    except CancelledError:
        raise
    except Exception as error:  # A wrapped estimator can fail in any way.
        made.results = [error]
        if path is not None and len(path) > 1:
            # One bad value must not take the rest of its path with it.
            made.results = [attempt(Entry(spec, (one,)), train, test).results[0] for one in path]
    made.seconds = time.perf_counter() - started
    return made


def _predict_classes(fit: Fit, table: Table) -> Prediction:
    assert fit.classes is not None
    return Prediction(None, Factor(fit.predict_array(table, "class"), fit.classes))


def completed(prediction: Prediction, trained_on: Truth) -> tuple[Prediction, int]:
    """With the training rows' baseline wherever the model had no answer, and how often that was."""
    values, classes = prediction
    gaps = _gaps(prediction)
    if values is not None:
        if np.isinf(values).any():
            raise DataError("The model predicts an infinite value for a held-out row.")
        values = values.copy()
        values[gaps] = trained_on.baseline()
    if classes is not None:
        commonest = most_probable(np.atleast_2d(trained_on.baseline()))
        classes = Factor(np.where(gaps, commonest, classes.codes), classes.levels)
    return Prediction(values, classes), int(gaps.sum())


def scores_of(
    prediction: Prediction, truth: Truth, trained_on: Truth, names: Sequence[str]
) -> list[float]:
    """The scores of one fit's predictions."""
    prediction = aligned(prediction, truth)
    if not is_complete(prediction):
        prediction = completed(prediction, trained_on)[0]
    return [SCORES[name].compute(truth, prediction).value for name in names]


def is_complete(prediction: Prediction) -> bool:
    values, classes = prediction
    has_values = values is None or bool(np.isfinite(values).all())
    return has_values and (classes is None or classes.codes.min(initial=0) >= 0)


def _gaps(prediction: Prediction) -> Array:
    values, classes = prediction
    if values is not None:
        return is_missing(values)
    assert classes is not None
    return classes.codes < 0


def attempt_notes(attempts: Sequence[Attempt], unpredicted: int, noun: str = "folds") -> list[str]:
    """The commonest warnings, and the rows that a model had no answer for."""
    messages = Counter(message for one in attempts for message in dict.fromkeys(one.warnings))
    notes = [
        f"In {count} of {len(attempts)} {noun}: {message}"
        for message, count in messages.most_common(_WARNINGS_SHOWN)
    ]
    if unpredicted:
        notes.append(
            f"The model had no prediction for {counted(unpredicted, 'held-out row')}, where it is "
            "scored as the null model."
        )
    return notes


def describe_failure(error: Exception) -> str:
    return str(error) if isinstance(error, BetahatError) else f"{type(error).__name__}: {error}"


def gather(attempts: Sequence[Attempt], study: Study) -> list[Outcome]:
    """From an attempt on each of the study's splits, an outcome for each value."""
    seconds, outcomes = sum(one.seconds for one in attempts), []
    choices = tuple(one.findings for one in attempts)
    for results in zip(*(one.results for one in attempts), strict=True):
        failure = next((result for result in results if isinstance(result, Exception)), None)
        if failure is None:
            try:
                held_out, unpredicted = _by_repeat(results, study)
            except DataError as error:
                failure = error
            else:
                notes = tuple(attempt_notes(attempts, unpredicted))
                outcomes.append(Outcome(held_out, notes, choices, seconds))
                continue
        outcomes.append(Outcome(seconds=seconds, failure=failure))
    return outcomes


def _by_repeat(by_split: Sequence[Prediction], study: Study) -> tuple[tuple[Prediction, ...], int]:
    """For each repeat, the predictions back in the rows' order; and how many were missing."""
    parts = [aligned(prediction, study.truth) for prediction in by_split]
    each, pooled, unpredicted = len(parts) // len(study.places), [], 0
    for repeat, order in enumerate(study.places):
        own = slice(repeat * each, (repeat + 1) * each)
        whole = _pooled(parts[own], order)
        if not is_complete(whole):
            filled = [
                _completed_fold(part, split, study)
                for part, split in zip(parts[own], study.folds.splits[own], strict=True)
            ]
            whole = _pooled([part for part, _ in filled], order)
            unpredicted += sum(count for _, count in filled)
        pooled.append(whole)
    return tuple(pooled), unpredicted


def _completed_fold(part: Prediction, split: Split, study: Study) -> tuple[Prediction, int]:
    if is_complete(part):
        return part, 0
    return completed(part, study.truth.take(study.folds.train(split)))


def _pooled(parts: list[Prediction], places: Array) -> Prediction:
    values = classes = None
    if arrays := [part.values for part in parts if part.values is not None]:
        values = np.concatenate(arrays).take(places, axis=0)
    if factors := [part.classes for part in parts if part.classes is not None]:
        classes = Factor(np.concatenate([f.codes for f in factors])[places], factors[0].levels)
    return Prediction(values, classes)
