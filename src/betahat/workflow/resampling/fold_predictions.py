"""Held-out predictions of many specs on one study's folds, as a single set of parallel tasks."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat.core.folds import Folds, Split, stable_order
from betahat.core.prediction import Prediction
from betahat.core.scores import aligned
from betahat.core.spec import Spec
from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.clock import NEVER, Deadline, working_time
from betahat.runtime.errors import BetahatError, DataError, collect_warnings
from betahat.runtime.executor import run_tasks
from betahat.runtime.threads import serial_blas
from betahat.workflow.resampling.plan import ValidationPlan
from betahat.workflow.resampling.split_fits import (
    Entry,
    SplitFit,
    attempt,
    completed,
    is_complete,
    split_fit_notes,
)
from betahat.workflow.wrappers import Composition

# From so many values on, a pipeline's own loops keep the threads busy.
_MANY_VALUES = 2_000_000


class OutOfTimeError(BetahatError):
    """The time budget ran out before a fold began."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """What came of one spec, or of one value on its path."""

    # For each repeat, the predictions of the study's scored rows.
    held_out: tuple[Prediction, ...] = ()
    notes: tuple[str, ...] = ()
    # For each split, what the fit chose by tuning.
    choices: tuple[dict[str, Any], ...] = ()
    # Summed over the folds, without compiling.
    seconds: float = 0.0
    failure: Exception | None = None


class _FoldTask(NamedTuple):
    entries: Sequence[Entry]
    table: Table
    folds: Folds
    deadline: Deadline


def predict_held_out(
    entries: Sequence[Entry], study: ValidationPlan, label: str, deadline: Deadline = NEVER
) -> list[list[Outcome]]:
    """For each entry, an outcome per value. A failure is recorded, and stops no other.

    After `deadline`, only the first entry's folds begin. So list the quick entries first.
    """
    work = _FoldTask(entries, study.table, study.folds, deadline)
    count = len(study.folds.assignment) * study.folds.tested
    with serial_blas:
        found: list[Outcome | dict[int, SplitFit]] = [{} for _ in entries]
        if able := [at for at, entry in enumerate(entries) if _has_shortcut(entry)]:
            # In turn, since each has parallel loops of its own.
            shortcuts = run_tasks(_by_shortcut, work, able, label, light=True)
            for at, shortcut in zip(able, shortcuts, strict=True):
                found[at] = _known(shortcut, study)
        attempts = {at: known for at, known in enumerate(found) if isinstance(known, dict)}
        tasks = [(at, n) for at, known in attempts.items() for n in range(count) if n not in known]
        if not deadline.is_set:
            # Mixed, so that progress is even, and Python code runs beside compiled code.
            tasks.sort(key=lambda task: task[1])
        in_turn = all(_is_best_in_turn(entry.spec, study) for entry in entries)
        results = run_tasks(_by_refitting, work, tasks, label, light=in_turn) if tasks else []
    for (at, number), result in zip(tasks, results, strict=True):
        attempts[at][number] = result
    return [
        gather([known[n] for n in range(count)], study) if isinstance(known, dict) else [known]
        for known in found
    ]


def _is_best_in_turn(spec: Spec[Any], study: ValidationPlan) -> bool:
    """A pipeline's fold holds copies of its rows. Around lm or glm it is mostly Python, too."""
    is_large = study.table.height * len(study.frames[0].predictors) > _MANY_VALUES
    has_steps = isinstance(spec, Composition) and spec.has_steps
    return has_steps and (is_large or spec.capabilities.batches)


class _Shortcut(NamedTuple):
    predictions: Sequence[Prediction | None] | Floats | None
    warnings: list[str]
    seconds: float


def _has_shortcut(entry: Entry) -> bool:
    return entry.path is None and type(entry.spec).predict_held_out is not Spec.predict_held_out


def _by_shortcut(work: _FoldTask, at: int) -> _Shortcut:
    """What is wrong, a refit will tell."""
    started, predictions = working_time(), None
    with collect_warnings() as messages, suppress(BetahatError), serial_blas:
        if not work.deadline.has_passed:
            predictions = work.entries[at].spec.predict_held_out(work.table, work.folds)
    return _Shortcut(predictions, messages, working_time() - started)


def _known(shortcut: _Shortcut, study: ValidationPlan) -> Outcome | dict[int, SplitFit]:
    """The whole outcome, or the splits that need no refit."""
    predictions, messages, seconds = shortcut
    if isinstance(predictions, np.ndarray):
        means = predictions[:, study.scored]
        if np.isfinite(means).all():
            return Outcome(tuple(map(Prediction, means)), tuple(messages), seconds=seconds)
        predictions = _by_split(means, study)
    known = {at: one for at, one in enumerate(predictions or ()) if one is not None}
    return {at: SplitFit([one], messages, {}, seconds / len(known)) for at, one in known.items()}


def _by_split(means: Floats, study: ValidationPlan) -> list[Prediction | None]:
    parts = []
    for line, assignment in zip(means, study.folds.assignment[:, study.scored], strict=True):
        ends = np.cumsum(np.bincount(assignment)[int(study.folds.in_time_order) : -1])
        parts += np.split(line[stable_order(assignment)], ends)
    return [Prediction(part) if np.isfinite(part).all() else None for part in parts]


def _by_refitting(work: _FoldTask, task: tuple[int, int]) -> SplitFit:
    entry, split = work.entries[task[0]], work.folds.splits[task[1]]
    if task[0] and work.deadline.has_passed:
        return SplitFit([OutOfTimeError("the time budget ran out")] * len(entry.path or [None]))
    train, test = (work.table.take(rows(split)) for rows in (work.folds.train, work.folds.test))
    return attempt(entry, train, test)


def gather(attempts: Sequence[SplitFit], study: ValidationPlan) -> list[Outcome]:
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
                notes = tuple(split_fit_notes(attempts, unpredicted))
                outcomes.append(Outcome(held_out, notes, choices, seconds))
                continue
        outcomes.append(Outcome(seconds=seconds, failure=failure))
    return outcomes


def _by_repeat(
    by_split: Sequence[Prediction], study: ValidationPlan
) -> tuple[tuple[Prediction, ...], int]:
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


def _completed_fold(
    part: Prediction, split: Split, study: ValidationPlan
) -> tuple[Prediction, int]:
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
