"""One fit to some rows and its predictions of others. A failure is recorded, never raised."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from betahat.core.fit import Fit
from betahat.core.prediction import Prediction, most_probable
from betahat.core.scores import SCORES, Truth, aligned
from betahat.core.spec import Spec
from betahat.data.factor import Factor, is_missing
from betahat.data.table import Table
from betahat.runtime.arrays import Ints
from betahat.runtime.clock import working_time
from betahat.runtime.errors import BetahatError, DataError, collect_warnings, counted
from betahat.workflow.wrappers import Composition, choices_of

_WARNINGS_SHOWN = 3
_OPENING_WORDS = 3


class Entry(NamedTuple):
    """A spec, alone or with the values of its path option that one fit is to serve."""

    spec: Spec[Any]
    path: tuple[Any, ...] | None = None
    # Probabilities can cost far more than classes: an SVM refits itself for them.
    classes_only: bool = False


@dataclass
class SplitFit:
    """One entry on one split: for each of its values, a prediction or the reason for none."""

    results: list[Prediction | Exception]
    warnings: list[str] = field(default_factory=list)
    # What `inspect` found in the fit.
    findings: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0

    @property
    def failure(self) -> Exception | None:
        return next((result for result in self.results if isinstance(result, Exception)), None)


def attempt(
    entry: Entry, train: Table, test: Table, inspect: Callable[[Fit], dict[str, Any]] | None = None
) -> SplitFit:
    """Fit to some rows and predict others. Of the fit, only its choices are kept, or what
    `inspect` finds.
    """
    (spec, path, classes_only), started, made = entry, working_time(), SplitFit([])
    try:
        with collect_warnings() as made.warnings:
            if path is None:
                if inspect is None and isinstance(spec, Composition):
                    spec, train, test = spec.after_steps(train, test)
                fit = spec.fit(train)
                # The null model may stand in for a classifier that has no probabilities.
                classes_only |= bool(fit.classes) and not entry.spec.capabilities.probabilities
                predict = _predict_classes if classes_only else type(fit).predict_for_scoring
                made.results, made.findings = [predict(fit, test)], (inspect or choices_of)(fit)
            else:
                made.results = [*spec.predict_path(train, test, path)]
    except CancelledError:
        raise
    except Exception as error:  # A wrapped estimator can fail in any way.
        made.results = [error]
        if path is not None and len(path) > 1:
            # One bad value must not take the rest of its path with it.
            made.results = [attempt(Entry(spec, (one,)), train, test).results[0] for one in path]
    made.seconds = working_time() - started
    return made


def _predict_classes(fit: Fit, table: Table) -> Prediction:
    assert fit.classes is not None
    return Prediction(None, Factor(fit.predict_array(table, "class"), fit.classes))


def completed(prediction: Prediction, trained_on: Truth) -> tuple[Prediction, int]:
    """With the training rows' baseline wherever the model had no answer, and how often that was."""
    values, classes = prediction
    gaps = is_missing(classes if values is None else values)  # type: ignore[arg-type]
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


def take(prediction: Prediction, rows: Ints) -> Prediction:
    values, classes = prediction
    return Prediction(
        None if values is None else values[rows], None if classes is None else classes[rows]
    )


def is_complete(prediction: Prediction) -> bool:
    values, classes = prediction
    has_values = values is None or bool(np.isfinite(values).all())
    return has_values and (classes is None or classes.codes.min(initial=0) >= 0)


def split_fit_notes(
    attempts: Sequence[SplitFit], unpredicted: int, noun: str = "folds"
) -> list[str]:
    """The commonest warnings, and the rows that a model had no answer for."""
    # Those that begin alike differ only in the columns or numbers that they name.
    kinds = [
        {tuple(text.split()[:_OPENING_WORDS]): text for text in one.warnings} for one in attempts
    ]
    examples = {kind: text for own in reversed(kinds) for kind, text in own.items()}
    notes = [
        f"In {count} of {len(attempts)} {noun}: {examples[kind]}"
        for kind, count in Counter(chain(*kinds)).most_common(_WARNINGS_SHOWN)
    ]
    if unpredicted:
        notes.append(
            f"The model had no prediction for {counted(unpredicted, 'held-out row')}, where it is "
            "scored as the null model."
        )
    return notes


def describe_failure(error: Exception) -> str:
    return str(error) if isinstance(error, BetahatError) else f"{type(error).__name__}: {error}"
